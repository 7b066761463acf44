"""Running NUTS through nutpie. The sampler is imported only when it is used."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from forerun.inference.seeds import check_whole

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

# Each of a fit's models, by name, with the draws that were made from it.
type Sampled = Mapping[str, tuple["pm.Model", "xr.DataTree"]]

DRAWS = 1000
TUNE = 400
CHAINS = 4
# The statistics that a fit keeps, under ArviZ's names, and what nutpie calls them.
STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "tree_depth": "depth",
    "reached_max_treedepth": "maxdepth_reached",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "lp": "logp",
}


@dataclass(frozen=True)
class Sampler:
    """How long to sample. `draws` and `tune` are for each chain."""

    draws: int = DRAWS
    tune: int = TUNE
    chains: int = CHAINS

    def __post_init__(self) -> None:
        for name, limit in [("draws", 20_000), ("tune", 100_000), ("chains", 16)]:
            object.__setattr__(self, name, check_whole(name, getattr(self, name), 1, limit))


def sample(
    model: "pm.Model",
    sampler: Sampler,
    seed: int,
    *,
    progress: bool = False,
    initial: Mapping[str, float] | None = None,
    **options: Any,
) -> "xr.DataTree":
    """Draw from a model whose data are all in `pm.Data`. `options` go to nutpie.

    `initial` says where chains start in some value variables, such as "noise_log__".
    """
    import nutpie
    from threadpoolctl import threadpool_limits

    from forerun.inference.parallel import progress_bar
    from forerun.inference.sampling.compiling import for_nutpie

    with progress_bar(progress) as bar, threadpool_limits(1):
        step = bar.add_task("Compiling the model", total=None)
        compiled = for_nutpie(model, initial or {})
        total = sampler.chains * (sampler.tune + sampler.draws)
        bar.update(step, description=f"Sampling {sampler.chains} chains", total=total)
        # In the foreground nutpie would swallow Ctrl-C and hand back half a posterior.
        running = nutpie.sample(
            compiled,
            draws=sampler.draws,
            tune=sampler.tune,
            chains=sampler.chains,
            seed=seed,
            save_warmup=False,
            blocking=False,
            progress_bar=False,
            progress_callback=lambda chains: bar.update(
                step, completed=sum(chain.finished_draws for chain in chains)
            ),
            **options,
        )
        try:
            draws: xr.DataTree = running.wait()
        except BaseException:
            running.cancel()
            raise
    return draws


def sample_stats(draws: "xr.DataTree") -> "xr.Dataset | None":
    """The statistics worth keeping from any of PyMC's samplers. An approximation has none."""
    if "sample_stats" not in draws.children or not draws["sample_stats"].data_vars:
        return None
    given = draws["sample_stats"].to_dataset()
    names = {old: new for new, alias in STATS.items() for old in (new, alias) if old in given}
    return given[["chain", "draw", *names]].rename(names)
