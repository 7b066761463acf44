"""How hard the rivals are tuned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    folds: int  # of the inner cross-validation
    mixes: tuple[float, ...]  # elastic net: the lasso's shares of the penalty
    penalties: int  # elastic net: steps along each path
    grid: int  # SVM: points on a side of the first grid
    refinements: int  # SVM: finer grids around the best point
    shapes: int  # SVM: degrees of the polynomial kernel, or offsets of the sigmoid


EFFORTS = {
    "short": Effort(folds=3, mixes=(0.1, 0.9), penalties=10, grid=3, refinements=1, shapes=1),
    "full": Effort(
        folds=5, mixes=(0.05, 0.25, 0.5, 1.0), penalties=20, grid=4, refinements=2, shapes=2
    ),
}
