"""A stored credit fit as plain arrays, and the NumPy forward pass from them to probabilities.

Forecasts go through this module, so it needs no PyMC. A GP forecasts from its training rows, so a
fit stores the survey and the basis beside its draws. The functions that write those two groups
are here too, next to the ones that read them.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.credit.reader import BANDS, Survey
from forerun.inference.fits.draws import by_chain, flatten
from forerun.inference.parallel import batches
from forerun.inference.seeds import stream
from forerun.models.credit.basis import CONTRAST_NAMES, Basis
from forerun.models.credit.observations import Encoder, Question
from forerun.models.credit.priors import mixing

BATCH_VALUES = 500_000

BASIS_DIMS = {
    "directions": ("person", "direction"),
    "log_lengths": ("node",),
    "whitening": ("node", "direction", "other_direction"),
    "offset": ("node", "direction"),
    "kernel_mean": ("node",),
    "left_out": ("node",),
    "components": ("node", "component"),
    "contrasts": ("contrast", "level"),
}


class LatentDraws(NamedTuple):
    """Draws of the latent f = intercept + B(log_length_scale) · weights · Lᵀ, on the first axis."""

    log_length_scale: Floats
    amplitude: Floats
    second_scale: Floats
    correlation: Floats
    intercept: Floats  # draw × contrast
    weights: Floats  # draw × direction × contrast

    def thinned(self, max_draws: int) -> "LatentDraws":
        step = math.ceil(len(self.amplitude) / max_draws)
        return LatentDraws(*(values[::step] for values in self))


def as_latent(posterior: xr.Dataset) -> LatentDraws:
    ordered = posterior.transpose(..., "direction", "contrast")
    return LatentDraws(*(flatten(ordered[name]) for name in LatentDraws._fields))


def probability_draws(
    basis: Basis, latent: LatentDraws, x: Floats | None, seed: int = 0
) -> Iterator[Floats]:
    """Band probabilities as row × draw × band, a batch of rows at a time.

    They are for new people with inputs `x`, or for the training rows if that is None.
    """
    lower = mixing(latent.amplitude, latent.second_scale, latent.correlation)
    node_weights, draws = basis.node_weights(latent.log_length_scale), len(lower)
    mixed = (latent.weights @ lower.mT).astype(np.float32)
    component_weights = basis.component_weights(latent.log_length_scale).astype(np.float32)
    coefficients = np.einsum("sj,src->jrsc", component_weights, mixed, order="C")
    # All rows share this noise, so that no row's result depends on which others were asked for.
    noise = (lower @ stream(seed, "people").standard_normal((draws, 2, 1)))[..., 0]
    for batch in batches(len(basis.x if x is None else x), BATCH_VALUES // draws):
        if x is None:
            rows, residual = basis.training[:, batch], None
        else:
            rows, residual = basis.new_rows(x[batch])
        design = basis.design(rows).reshape(rows.shape[1], -1)
        products = design @ coefficients.reshape(design.shape[1], -1)
        contrasts = products.reshape(-1, draws, 2) + latent.intercept
        if residual is not None:
            contrasts += np.sqrt(np.maximum(residual.T @ node_weights.T, 0))[..., None] * noise
        odds = np.exp(np.clip(contrasts @ basis.contrasts, -200, 200))
        yield odds / (odds @ np.ones(odds.shape[-1]))[..., None]


def log_likelihoods(basis: Basis, latent: LatentDraws, band: Ints) -> Iterator[Floats]:
    """The log likelihood of the training rows, as row × draw, a batch of rows at a time."""
    start = 0
    for draws in probability_draws(basis, latent, None):
        rows = np.arange(len(draws))
        yield np.log(draws[rows, :, band[start + rows]])
        start += len(draws)


def probabilities(basis: Basis, latent: LatentDraws, x: Floats) -> Floats:
    """The posterior mean of each band's probability, as row × band."""
    return np.concatenate([batch.mean(axis=1) for batch in probability_draws(basis, latent, x)])


def whole_log_likelihood(idata: xr.DataTree) -> xr.Dataset:
    """The pointwise log likelihood of every training row. A fit stores only a subsample."""
    _, basis = stored_basis(idata, stored_answers(idata))
    posterior, band = idata["posterior"].to_dataset(), idata["survey"]["band"].to_numpy()
    parts = log_likelihoods(basis, as_latent(posterior), band)
    values = np.concatenate([batch.astype(np.float32) for batch in parts])
    return xr.Dataset({"band": by_chain(posterior, values.T, "row")}, {"row": np.arange(len(band))})


def store_basis(basis: Basis) -> xr.Dataset:
    return xr.Dataset(
        {name: (dims, getattr(basis, name)) for name, dims in BASIS_DIMS.items()},
        coords={"contrast": list(CONTRAST_NAMES), "level": list(BANDS)},
    )


def stored_basis(idata: xr.DataTree, answers: pd.DataFrame) -> tuple[Encoder, Basis]:
    """The encoder, and the basis over the fit's stored `answers`."""
    encoder = stored_encoder(idata)
    arrays = (idata["basis"][field.name].to_numpy() for field in fields(Basis)[1:])
    return encoder, Basis(encoder.encode(answers), *arrays)


def store_encoder(encoder: Encoder) -> xr.Dataset:
    questions = json.dumps([asdict(question) for question in encoder.questions])
    return xr.Dataset(
        {"mean": ("column", encoder.mean), "scale": ("column", encoder.scale)}
        | {"limit": encoder.limit},
        attrs={"questions": questions},
    )


def stored_encoder(idata: xr.DataTree) -> Encoder:
    group = idata["encoder"]
    questions = tuple(Question(**entry) for entry in json.loads(group.attrs["questions"]))
    mean, scale = group["mean"].to_numpy(), group["scale"].to_numpy()
    return Encoder(questions, mean, scale, float(group["limit"]))


def store_survey(survey: Survey) -> xr.Dataset:
    """Categories are kept as codes, beside a JSON list for each question (null for numbers)."""
    codes, categories = [], []
    for _, column in survey.answers.items():
        values, words = (column, None) if column.dtype.kind == "f" else pd.factorize(column)
        codes.append(values)
        categories.append(json.dumps(None if words is None else list(words)))
    per_person = {"band": survey.band, "score": survey.score, "group": survey.group}
    return xr.Dataset(
        {
            "answers": (("person", "question"), np.column_stack(codes).astype(float)),
            "categories": ("question", categories),
            **{
                name: ("person", values)
                for name, values in per_person.items()
                if values is not None
            },
        },
        coords={"question": list(survey.answers)},
    )


def stored_answers(idata: xr.DataTree) -> pd.DataFrame:
    survey = idata["survey"]
    lists = map(json.loads, survey["categories"].to_numpy())
    columns = zip(survey["question"].to_numpy(), survey["answers"].to_numpy().T, lists, strict=True)
    return pd.DataFrame(
        {
            str(name): codes if words is None else np.array(words, object)[codes.astype(int)]
            for name, codes, words in columns
        }
    )
