"""The layers of runs and of settings, where each child ~ Normal(its parent, its own sd)."""

import math

from forerun.data.arrays import Floats, Ints
from forerun.models.compiled import inner
from forerun.models.tasks.layers.layout import PARTS, Parameters, State


@inner
def spread(p: Parameters, s: State) -> None:
    """A disturbed run is noisier in all its parts."""
    for part in range(PARTS):
        for run in range(s.run_sd.shape[1]):
            s.run_sd[part, run] = p.run_sd[part] * p.run_scale[run]
        for setting in range(s.setting_sd.shape[1]):
            s.setting_sd[part, setting] = p.setting_sd[part]


@inner
def spread_back(p: Parameters, d: State, d_p: Parameters) -> None:
    for part in range(PARTS):
        for run in range(d.run_sd.shape[1]):
            d_p.run_sd[part] += d.run_sd[part, run] * p.run_scale[run]
            d_p.run_scale[run] += d.run_sd[part, run] * p.run_sd[part]
        for setting in range(d.setting_sd.shape[1]):
            d_p.setting_sd[part] += d.setting_sd[part, setting]


@inner
def climb(evidence: Floats, sds: Floats, parent: Ints, above: Floats) -> float:
    """Pass the evidence up to the parents, and return the log factor that is left."""
    log_factor = 0.0
    for i in range(len(parent)):
        precision, shift, sd = evidence[i, 0], evidence[i, 1], sds[i]
        kept = 1 / (1 + precision * sd * sd)
        above[parent[i], 0] += precision * kept
        above[parent[i], 1] += shift * kept
        log_factor += (math.log(kept) + kept * (shift * sd) ** 2) / 2
    return log_factor


@inner
def climb_back(
    evidence: Floats, sds: Floats, parent: Ints, d_above: Floats, d_evidence: Floats, d_sds: Floats
) -> None:
    for i in range(len(parent)):
        precision, shift, sd = evidence[i, 0], evidence[i, 1], sds[i]
        d_precision, d_shift = d_above[parent[i], 0], d_above[parent[i], 1]
        kept = 1 / (1 + precision * sd * sd)
        d_kept = d_precision * precision + d_shift * shift + (1 / kept + (shift * sd) ** 2) / 2
        d_evidence[i, 0] += kept * (d_precision - d_kept * kept * sd * sd)
        d_evidence[i, 1] += kept * (d_shift + shift * sd * sd)
        d_sds[i] += kept * sd * (shift * shift - 2 * d_kept * kept * precision)


@inner
def descend(
    evidence: Floats, sds: Floats, parent: Ints, above: Floats, noise: Floats, child: Floats
) -> None:
    """Draw each child, given its parent's value and its own evidence."""
    for i in range(len(parent)):
        sd = sds[i]
        kept = 1 / (1 + evidence[i, 0] * sd * sd)
        child[i] = (
            kept * (above[parent[i]] + evidence[i, 1] * sd * sd) + math.sqrt(kept) * sd * noise[i]
        )


@inner
def descend_back(
    evidence: Floats, sds: Floats, parent: Ints, above: Floats, noise: Floats,
    d_child: Floats, d_evidence: Floats, d_sds: Floats, d_above: Floats, d_noise: Floats,
) -> None:  # fmt: skip
    for i in range(len(parent)):
        precision, shift, sd = evidence[i, 0], evidence[i, 1], sds[i]
        kept = 1 / (1 + precision * sd * sd)
        root = math.sqrt(kept)
        d_kept = d_child[i] * (above[parent[i]] + shift * sd * sd + sd * noise[i] / (2 * root))
        d_above[parent[i]] += d_child[i] * kept
        d_noise[i] = d_child[i] * root * sd
        d_evidence[i, 0] -= d_kept * (kept * sd) ** 2
        d_evidence[i, 1] += d_child[i] * kept * sd * sd
        d_sds[i] += (
            d_child[i] * (2 * kept * shift * sd + root * noise[i])
            - 2 * d_kept * kept * kept * precision * sd
        )
