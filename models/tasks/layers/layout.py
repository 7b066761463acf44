"""The arrays that the compiled likelihood works on."""

from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.data.tasks.parts import Part
from forerun.models.compiled import allocating, inner
from forerun.models.packing import view, with_spares

PARTS = len(Part)
COMPUTE = int(Part.compute)
WRITE = int(Part.write)
READ_PARTS = 2  # local, then remote: the first two parts


class Parameters(NamedTuple):
    """What NUTS samples, in the order in which it is packed into one vector."""

    shape: Floats
    contention: Floats
    run_sd: Floats
    setting_sd: Floats
    amplitude: Floats
    r: Floats
    miss: Floats
    slope: Floats
    run_scale: Floats  # the factor on each run's noise, with spare entries
    noise: Floats  # for each drawn part: its weights, then settings, then runs


class Data(NamedTuple):
    """Sufficient statistics. Rates are relative to the prior's rate for the part."""

    # A cell holds the events that share a part, a run, streaming and a level of load.
    # An unlabelled read is shared out between two cells by the first guess at its locality.
    cell_index: Ints  # part, run
    cell_sums: Floats  # count, mean load, sum of rates, sum of log rates
    cell_design: Floats
    run_locality: Floats  # γ/N, reads labelled local, reads labelled remote
    setting_of_run: Ints
    node_of_setting: Ints  # part × setting
    # There is a regression for each part, then one for the writes at each further knot.
    trend: Floats  # regression × node × term, scaled by the priors
    cluster_factor: Floats
    compute_gaps: Floats
    # If any read is unlabelled, all reads are also held in pools of like ones, for the mixture.
    pool_index: Ints  # local cell, remote cell, label (a part, or -1)
    pool_sums: Floats  # count, then mean rate and mean log rate as local and as remote


class State(NamedTuple):
    """Everything between the parameters and the likelihood. Matrices are padded to be square."""

    cell_scale: Floats  # log of the factor between a cell's mean and its run's
    cell_total: Floats  # the sum of its rates, over that factor
    cell_mean: Floats  # for the mixture: log mean, 1 / mean, log chance of the cell's locality
    run_sums: Floats  # part × run: count, rescaled total
    run_sd: Floats
    setting_sd: Floats
    runs: Floats  # evidence, as are the next two
    settings: Floats
    nodes: Floats
    correlation: Floats  # of the compute GP
    factor: Floats  # its Cholesky factor
    basis: Floats  # regression × node × weight
    inverse: Floats  # of the Cholesky factor of the weights' posterior precision
    whitened: Floats  # inverse · basisᵀ · shift
    share: Floats  # the probability of a regression's knot, or 1
    weight_value: Floats  # draws, as are the next three
    node_value: Floats
    setting_value: Floats
    run_value: Floats
    scratch: Floats


@allocating
def unpack(x: Floats, data: Data, parts: int) -> Parameters:
    """Views of a packed vector, with the noise of at most this many parts."""
    n = PARTS
    miss = 5 * n + data.compute_gaps.shape[2]
    scale = miss + 1 + data.cell_design.shape[1]
    noise = scale + with_spares(len(data.run_locality))
    end = noise + parts * noise_layout(data)[2]
    return Parameters(
        x[:n], x[n : 2 * n], x[2 * n : 3 * n], x[3 * n : 4 * n], x[4 * n : 5 * n],
        x[5 * n : miss], x[miss : miss + 1], x[miss + 1 : scale], x[scale:noise], x[noise:end],
    )  # fmt: skip


@allocating
def unpack_data(floats: Floats, ints: Ints) -> Data:
    return Data(
        view(ints, ints, 0)[0], view(floats, ints, 1)[0], view(floats, ints, 2)[0],
        view(floats, ints, 3)[0], view(ints, ints, 4)[0, 0], view(ints, ints, 5)[0],
        view(floats, ints, 6), view(floats, ints, 7)[0], view(floats, ints, 8),
        view(ints, ints, 9)[0], view(floats, ints, 10)[0],
    )  # fmt: skip


@allocating
def blank(data: Data) -> State:
    regressions, nodes, terms = data.trend.shape
    cells, runs, settings = (
        len(data.cell_index),
        len(data.run_locality),
        data.node_of_setting.shape[1],
    )
    width = terms + nodes
    return State(
        np.zeros(cells), np.zeros(cells), np.zeros((cells, 3)), np.zeros((PARTS, runs, 2)),
        np.zeros((PARTS, runs)), np.zeros((PARTS, settings)),
        np.zeros((PARTS, runs, 2)), np.zeros((PARTS, settings, 2)), np.zeros((PARTS, nodes, 2)),
        np.zeros((width, width)), np.zeros((width, width)),
        np.zeros((regressions, width, width)), np.zeros((regressions, width, width)),
        np.zeros((regressions, width)), np.zeros(regressions),
        np.zeros((PARTS, width)), np.zeros((PARTS, nodes)), np.zeros((PARTS, settings)),
        np.zeros((PARTS, runs)), np.zeros((4, width, width)),
    )  # fmt: skip


@inner
def noise_layout(data: Data) -> tuple[int, int, int]:
    """Where one part's noise for weights, for settings and for runs ends."""
    weights = data.trend.shape[1] + data.trend.shape[2]
    settings = weights + data.node_of_setting.shape[1]
    return weights, settings, settings + len(data.run_locality)
