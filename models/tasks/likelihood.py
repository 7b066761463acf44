"""The task model's likelihood and its gradient, with the Gaussian layers integrated out.

For each part, with θ a run's log rate:

    event rate ~ Gamma(shape, mean = exp(θ + slopes · x) · (1 + contention · load))
    θ          ~ Normal(setting, run_sd · run_scale)
    setting    ~ Normal(node, setting_sd)
    node       = basis · weights, the trend and the GP together, with weights ~ Normal(0, I)

Evidence about a quantity u is a function exp(shift·u − precision·u²/2), stored as the pair
(precision, shift); zeros mean that nothing was seen. Evidence climbs the layers to give the
likelihood, and draws descend them. `d` and names that start with `d_` hold derivatives of the
log likelihood, and each `_back` function is the reverse pass of its namesake. The same graph
in PyTensor's own operations takes minutes to compile.
"""

from forerun.data.arrays import Floats, Ints
from forerun.models.compiled import compiled, inner
from forerun.models.tasks.layers.effects import (
    climb,
    climb_back,
    descend,
    descend_back,
    spread,
    spread_back,
)
from forerun.models.tasks.layers.events import event_terms, label_terms, mixture_terms, run_evidence
from forerun.models.tasks.layers.layout import (
    PARTS,
    READ_PARTS,
    WRITE,
    Data,
    Parameters,
    State,
    blank,
    noise_layout,
    unpack,
    unpack_data,
)
from forerun.models.tasks.layers.trends import (
    correlate,
    correlate_back,
    draw_nodes,
    regress,
    regress_back,
    sum_over_knots,
)

# Numba recompiles only when this file changes, so it carries a checksum of the code that it calls.
# A test says when to update it.
CALLED_CODE = "19be2ca3"


@compiled
def draw_latents(packed: Floats, floats: Floats, ints: Ints, uniform: float) -> tuple[int, State]:
    """Which knot, and a state with draws of every part that `packed` has noise for."""
    data = unpack_data(floats, ints)
    s = blank(data)
    return _forward(unpack(packed, data, PARTS), data, s, uniform)[0], s


def log_likelihood(packed: Floats, floats: Floats, ints: Ints, gradient: Floats) -> float:
    """The log likelihood, up to a constant. `gradient` comes in as zeros and is filled.

    The mixture needs the reads' θ itself. It is drawn from its posterior under the first guess
    at the labels, and that guess is divided out again: the model is unchanged, and NUTS sees
    noise that is close to standard normal.
    """
    data = unpack_data(floats, ints)
    p, d_p = unpack(packed, data, READ_PARTS), unpack(gradient, data, READ_PARTS)
    s, d = blank(data), blank(data)
    _, value = _forward(p, data, s, 0.0)
    weights, settings, size = noise_layout(data)
    drawn = len(p.noise) // size
    value += label_terms(p, data, d_p)
    if drawn:
        value += mixture_terms(p, data, s, d, d_p)
    for part in range(drawn):
        noise, d_noise = p.noise[part * size :], d_p.noise[part * size :]
        descend_back(
            s.runs[part], s.run_sd[part], data.setting_of_run, s.setting_value[part],
            noise[settings:], d.run_value[part], d.runs[part], d.run_sd[part],
            d.setting_value[part], d_noise[settings:],
        )  # fmt: skip
        descend_back(
            s.settings[part], s.setting_sd[part], data.node_of_setting[part], s.node_value[part],
            noise[weights:], d.setting_value[part], d.settings[part], d.setting_sd[part],
            d.node_value[part], d_noise[weights:],
        )  # fmt: skip
    for own in range(len(s.share)):
        first = min(own, drawn) * size
        last = first + weights * (own < drawn)
        regress_back(own, p, data, s, p.noise[first:last], d, d_p, d_p.noise[first:last])
    correlate_back(data, s, d, d_p)
    for part in range(PARTS):
        climb_back(
            s.settings[part], s.setting_sd[part], data.node_of_setting[part],
            d.nodes[part], d.settings[part], d.setting_sd[part],
        )  # fmt: skip
        climb_back(
            s.runs[part], s.run_sd[part], data.setting_of_run,
            d.settings[part], d.runs[part], d.run_sd[part],
        )  # fmt: skip
    spread_back(p, d, d_p)
    return value + event_terms(p, data, s, drawn, d, d_p)


@inner
def _forward(p: Parameters, data: Data, s: State, uniform: float) -> tuple[int, float]:
    """Climb all the layers, choose a knot by `uniform`, and descend where there is noise."""
    run_evidence(p, data, s)
    spread(p, s)
    correlate(p, data, s)
    value = 0.0
    for part in range(PARTS):
        value += climb(s.runs[part], s.run_sd[part], data.setting_of_run, s.settings[part])
        value += climb(
            s.settings[part], s.setting_sd[part], data.node_of_setting[part], s.nodes[part]
        )
    for own in range(len(s.share)):
        s.share[own] = regress(own, p, data, s)
    knot, marginal = sum_over_knots(s.share, uniform)

    weights, settings, size = noise_layout(data)
    for part in range(len(p.noise) // size):
        noise = p.noise[part * size :]
        draw_nodes(PARTS - 1 + knot if part == WRITE and knot else part, part, s, noise)
        descend(
            s.settings[part], s.setting_sd[part], data.node_of_setting[part], s.node_value[part],
            noise[weights:], s.setting_value[part],
        )  # fmt: skip
        descend(
            s.runs[part], s.run_sd[part], data.setting_of_run, s.setting_value[part],
            noise[settings:], s.run_value[part],
        )  # fmt: skip
    return knot, value + marginal
