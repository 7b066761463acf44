"""The kernel that learns which answers matter, as a linear model with fixed basis functions.

ARD stands for automatic relevance determination. The kernel has three parts:

    k(x, x′) = a² Σ_q r_q² x_q·x′_q / Q              linear
             + b² Σ_q r_q² curve(x_q, x′_q) / Q      a curve in each answer
             + c² exp(−d² / 2ℓ²)                     joint

Each of the Q answers has a relevance r_q. The first two kernels have no length scale of their own,
so multiplying by r_q is the same as shortening that answer's length scale. Each part is written as
basis functions with independent Normal weights, and all the hyperparameters enter through the
weights' scales. So the matrix of basis functions is computed once, and its cost is linear in rows.

curve: Brownian motion less its straight line. Its basis functions are cosines, with scales that
    fall as one over their frequency.
joint: a squared exponential, for what the answers do together. Its basis functions are its leading
    eigenfunctions at one length scale, by Nyström's method. At any other ℓ each has the variance
    that the kernel has along it, and their covariances are dropped. In the distance d, each answer
    is weighted by its communality: the share of its variance that the other answers explain.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import eigh

from forerun.data.arrays import Floats, Ints
from forerun.models.credit.nodes import Nodes, chebyshev_nodes

PARTS = ("linear", "curve", "joint")
MAX_COSINES = 6  # for one answer
COSINES = (150, 600)  # for all answers: one for each ROWS_PER_COSINE, within this range
ROWS_PER_COSINE = 25
LANDMARKS = 800
RANK = 100
CENTRAL_LOG_LENGTH = -0.3
NODES = 7
MIN_EIGENVALUE = 1e-6  # as a share of the largest
MIN_COMMUNALITY = 0.04
BLOCK_ROWS = 2_000


@dataclass(frozen=True)
class ArdBasis(Nodes):
    """The basis functions, or directions, are the inputs, then the cosines, then the joint ones.

    A cosine is weight · cos(frequency · z + phase) − slope · z − offset, for its input z.
    """

    x: Floats  # the training inputs, standardised
    question: Ints  # of each input
    cosine_input: Ints
    cosine_terms: Floats  # (weight, frequency, phase, slope, offset) × cosine
    metric: Floats  # each input's factor in the distance, at the central length scale
    landmarks: Floats  # landmark × input
    eigenvectors: Floats  # landmark × joint direction, scaled to give functions of variance 1
    offset: Floats  # the means of those functions before centring
    log_lengths: Floats
    log_spectrum: Floats  # node × joint direction: the log of its standard deviation

    @classmethod
    def build(cls, x: Floats, question: Ints) -> "ArdBasis":
        """The basis depends on the answers alone, and never on the outcome."""
        weighted = np.sqrt(communalities(x, question) + MIN_COMMUNALITY)[question]
        metric = weighted / np.sqrt(weighted**2 @ x.var(axis=0)) / np.exp(CENTRAL_LOG_LENGTH)
        landmarks = x[np.random.default_rng(0).permutation(len(x))[:LANDMARKS]]
        log_lengths = chebyshev_nodes(NODES)
        joint = _eigenfunctions(_squared_distances(landmarks, landmarks, metric), log_lengths)
        eigenvectors, offset, log_spectrum = joint
        arrays = metric, landmarks, eigenvectors, offset, log_lengths, log_spectrum
        return cls(x, question, *_cosines(x), *arrays)

    @property
    def size(self) -> int:
        return len(self.part)

    @cached_property
    def part(self) -> Ints:
        """For each direction, its position in `PARTS`."""
        sizes = len(self.question), len(self.cosine_input), len(self.offset)
        return np.repeat(np.arange(len(PARTS)), sizes)

    @cached_property
    def membership(self) -> Floats:
        """Question × direction: 1 where the direction belongs to that question alone."""
        joint = np.full(len(self.offset), -1)
        owner = np.concatenate([self.question, self.question[self.cosine_input], joint])
        questions = np.arange(self.question.max() + 1)
        return np.array(questions[:, None] == owner, float)

    @cached_property
    def node_log_scales(self) -> Floats:
        """Node × direction: the log of its standard deviation within its part, at relevance 1."""
        additive = self.size - len(self.offset)
        each_answer = np.full((len(self.log_lengths), additive), -np.log(len(self.membership)) / 2)
        return np.hstack([each_answer, self.log_spectrum])

    def scales(self, part_scale: Floats, relevance: Floats, log_length_scale: Any) -> Floats:
        """Each direction's standard deviation, as a multiple of the amplitude."""
        within_part = self.node_weights(log_length_scale) @ self.node_log_scales
        by_answer = np.log(relevance) @ self.membership
        scales: Floats = part_scale[..., self.part] * np.exp(within_part + by_answer)
        return scales

    @cached_property
    def training(self) -> Floats:
        return self.new_rows(self.x)

    def at(self, log_length_scale: float) -> Floats:
        """The basis at the training inputs. It is the same at every length scale."""
        return self.training

    def new_rows(self, x: Floats) -> Floats:
        """The basis functions at these inputs, as row × direction in single precision."""
        weight, frequency, phase, slope, offset = self.cosine_terms
        rows = np.empty((len(x), self.size), np.float32)
        for start in range(0, len(x), BLOCK_ROWS):
            block = x[start : start + BLOCK_ROWS]
            z = block[:, self.cosine_input]
            cosines = weight * np.cos(frequency * z + phase) - slope * z - offset
            kernel = np.exp(-0.5 * _squared_distances(block, self.landmarks, self.metric))
            joint = kernel @ self.eigenvectors - self.offset
            rows[start : start + BLOCK_ROWS] = np.hstack([block, cosines, joint])
        return rows  # type: ignore[return-value]


def communalities(x: Floats, question: Ints) -> Floats:
    """For each question, the adjusted R² of a regression of its inputs on all the other inputs."""
    rows, inputs = x.shape
    covariance = x.T @ x / rows
    precision = np.linalg.inv(covariance + 1e-3 * np.eye(inputs))
    explained = []
    for columns in (np.flatnonzero(question == each) for each in range(question.max() + 1)):
        block = np.ix_(columns, columns)
        unexplained = np.linalg.inv(precision[block]).trace() / covariance[block].trace()
        explained.append(1 - unexplained * (rows - 1) / max(rows - 1 - inputs + len(columns), 1))
    return np.array(explained, float).clip(0, 1)


def _cosines(x: Floats) -> tuple[Ints, Floats]:
    """Each cosine's input and terms. An input's cosines have a total variance of 1."""
    levels = np.array([len(np.unique(z)) for z in x.T])
    curved = np.flatnonzero(levels > 2)
    total = np.clip(len(x) // ROWS_PER_COSINE, *COSINES)
    each = np.clip(total // max(len(curved), 1), 1, MAX_COSINES)
    inputs: list[int] = []
    terms = [np.empty((5, 0))]
    for column in curved:
        z = x[:, column]
        # Half a wave across the range is nearly the straight line, so the first is a whole wave.
        half_waves = np.arange(2, min(each + 2, levels[column]))
        frequency = np.pi * half_waves / np.ptp(z)
        phase = -frequency * z.min()
        cosines = np.cos(np.outer(z, frequency) + phase)
        slope, offset = np.polyfit(z, cosines, 1)
        variance = (cosines - np.outer(z, slope) - offset).var(axis=0)
        weight = 1 / half_waves / np.sqrt(variance @ half_waves**-2.0 + 1e-3)
        inputs += [int(column)] * len(half_waves)
        terms.append(np.array([weight, frequency, phase, weight * slope, weight * offset]))
    return np.array(inputs, np.int64), np.hstack(terms)


def _eigenfunctions(squared: Floats, log_lengths: Floats) -> tuple[Floats, Floats, Floats]:
    """`eigenvectors`, `offset` and `log_spectrum`, from the landmarks' squared distances."""
    count, kernel = len(squared), np.exp(-0.5 * squared)
    means = kernel.mean(axis=0)
    centred = kernel - means - means[:, None] + means.mean()
    values, vectors = eigh(centred, subset_by_index=(max(count - RANK, 0), count - 1))
    kept = np.flatnonzero(values > MIN_EIGENVALUE * values[-1])[::-1]
    values, vectors = values[kept], vectors[:, kept]
    vectors -= vectors.mean(axis=0)

    spectrum = np.empty((len(log_lengths), len(values)))
    for node, log_length in enumerate(log_lengths):
        at_node = np.exp(-0.5 * squared * np.exp(2 * (CENTRAL_LOG_LENGTH - log_length)))
        variances = (vectors * (at_node @ vectors)).sum(axis=0)
        spectrum[node] = variances / variances.sum() + MIN_EIGENVALUE**2
    eigenvectors = vectors * np.sqrt(count) / values
    return eigenvectors, means @ eigenvectors, np.log(spectrum) / 2


def _squared_distances(new: Floats, landmarks: Floats, metric: Floats) -> Floats:
    a, b = new * metric, landmarks * metric
    squared: Floats = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    return squared
