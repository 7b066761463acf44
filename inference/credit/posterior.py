"""A stored credit fit as plain arrays, and the NumPy forward pass from them to probabilities.

Forecasts go through this module, so it needs no PyMC. A fit stores the encoder, the basis and the
survey beside its draws. The functions that write those groups are here too, next to the ones that
read them.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.credit.classes import Classes
from forerun.data.credit.reader import Survey
from forerun.inference.fits.draws import by_chain, flatten
from forerun.inference.parallel import batches
from forerun.inference.seeds import stream
from forerun.models.credit.ard import ArdBasis
from forerun.models.credit.contrasts import contrast_matrix, contrast_names, mixing
from forerun.models.credit.inputs import Basis, Training
from forerun.models.credit.isotropic import IsotropicBasis
from forerun.models.credit.observations import Encoder, Question

BATCH_VALUES = 500_000

# For each kernel, its basis and the dimensions of the arrays that a fit stores.
BASES: dict[str, tuple[type[Basis], dict[str, tuple[str, ...]]]] = {
    "ard": (
        ArdBasis,
        {
            "question": ("input",),
            "cosine_input": ("cosine",),
            "cosine_terms": ("term", "cosine"),
            "metric": ("input",),
            "landmarks": ("landmark", "input"),
            "eigenvectors": ("landmark", "joint"),
            "offset": ("joint",),
            "log_lengths": ("node",),
            "log_spectrum": ("node", "joint"),
        },
    ),
    "isotropic": (
        IsotropicBasis,
        {
            "directions": ("person", "direction"),
            "log_lengths": ("node",),
            "whitening": ("node", "direction", "other_direction"),
            "offset": ("node", "direction"),
            "kernel_mean": ("node",),
            "left_out": ("node",),
            "components": ("node", "component"),
        },
    ),
}


class LatentDraws(NamedTuple):
    """Draws of the logits, (intercept + B(log_length_scale) · coefficients) · contrasts."""

    log_length_scale: Floats
    mixing: Floats  # draw × contrast × contrast
    intercept: Floats  # draw × contrast
    coefficients: Floats  # draw × direction × contrast, in single precision
    contrasts: Floats  # contrast × class, the same in every draw

    def thinned(self, max_draws: int) -> "LatentDraws":
        step = math.ceil(len(self.intercept) / max_draws)
        return LatentDraws._make([*(values[::step] for values in self[:-1]), self.contrasts])


def as_latent(posterior: xr.Dataset, basis: Basis, contrasts: Floats) -> LatentDraws:
    names = [name for name in ("amplitude", "second_scale", "correlation") if name in posterior]
    lower = mixing(len(contrasts), **{name: flatten(posterior[name]) for name in names})
    log_length_scale = flatten(posterior["log_length_scale"])
    coefficients = flatten(posterior["weights"].transpose(..., "direction", "contrast")) @ lower.mT
    if isinstance(basis, ArdBasis):
        part_scale, relevance = flatten(posterior["part_scale"]), flatten(posterior["relevance"])
        coefficients *= basis.scales(part_scale, relevance, log_length_scale)[..., None]
    intercept = flatten(posterior["intercept"])
    return LatentDraws(
        log_length_scale, lower, intercept, coefficients.astype(np.float32), contrasts
    )


def probability_draws(
    basis: Basis, latent: LatentDraws, x: Floats | None, seed: int = 0
) -> Iterator[Floats]:
    """Class probabilities as row × draw × class, a batch of rows at a time.

    They are for new people with inputs `x`, or for the training rows if that is None.
    """
    rows = batches(len(basis.x if x is None else x), BATCH_VALUES // len(latent.intercept))
    if isinstance(basis, ArdBasis):
        outputs = _ard_outputs(basis, latent, x, rows)
    else:
        outputs = _isotropic_outputs(basis, latent, x, rows, seed)
    for f in outputs:
        odds = np.exp(np.clip(f @ latent.contrasts, -200, 200))
        yield odds / (odds @ np.ones(odds.shape[-1]))[..., None]


def _ard_outputs(
    basis: ArdBasis, latent: LatentDraws, x: Floats | None, rows: list[slice]
) -> Iterator[Floats]:
    coefficients = latent.coefficients.transpose(1, 0, 2).reshape(basis.size, -1)
    for batch in rows:
        design = basis.training[batch] if x is None else basis.new_rows(x[batch])
        yield (design @ coefficients).reshape(-1, *latent.intercept.shape) + latent.intercept


def _isotropic_outputs(
    basis: IsotropicBasis, latent: LatentDraws, x: Floats | None, rows: list[slice], seed: int
) -> Iterator[Floats]:
    """A new person's output also has the variance that the training rows' basis leaves out."""
    node_weights, shape = basis.node_weights(latent.log_length_scale), latent.intercept.shape
    component_weights = basis.component_weights(latent.log_length_scale).astype(np.float32)
    coefficients = np.einsum("sj,src->jrsc", component_weights, latent.coefficients, order="C")
    # All rows share this noise, so that no row's result depends on which others were asked for.
    noise = (latent.mixing @ stream(seed, "people").standard_normal((*shape, 1)))[..., 0]
    for batch in rows:
        if x is None:
            at_nodes, residual = basis.training[:, batch], None
        else:
            at_nodes, residual = basis.new_rows(x[batch])
        design = basis.design(at_nodes).reshape(at_nodes.shape[1], -1)
        products = design @ coefficients.reshape(design.shape[1], -1)
        f = products.reshape(-1, *shape) + latent.intercept
        if residual is not None:
            f += np.sqrt(np.maximum(residual.T @ node_weights.T, 0))[..., None] * noise
        yield f


def log_likelihoods(basis: Basis, latent: LatentDraws, band: Ints) -> Iterator[Floats]:
    """The log likelihood of the training rows, as row × draw, a batch of rows at a time."""
    start = 0
    for draws in probability_draws(basis, latent, None):
        rows = np.arange(len(draws))
        yield np.log(draws[rows, :, band[start + rows]])
        start += len(draws)


def probabilities(basis: Basis, latent: LatentDraws, x: Floats, seed: int = 0) -> Floats:
    """The posterior mean of each class's probability, as row × class."""
    parts = probability_draws(basis, latent, x, seed)
    return np.concatenate([batch.mean(axis=1) for batch in parts])


def whole_log_likelihood(idata: xr.DataTree) -> xr.Dataset:
    """The pointwise log likelihood of every training row. A fit stores only a subsample."""
    _, basis, band, _ = stored_training(idata, stored_answers(idata))
    parts = log_likelihoods(basis, stored_latent(idata, basis), band)
    values = np.concatenate([batch.astype(np.float32) for batch in parts])
    by_row = by_chain(idata["posterior"].to_dataset(), values.T, "row")
    return xr.Dataset({"band": by_row}, {"row": np.arange(len(band))})


def stored_latent(idata: xr.DataTree, basis: Basis) -> LatentDraws:
    contrasts = idata["basis"]["contrasts"].to_numpy()
    return as_latent(idata["posterior"].to_dataset(), basis, contrasts)


def store_basis(basis: Basis, classes: Classes) -> xr.Dataset:
    """The basis, with the classes and the contrasts that turn its outputs into their logits."""
    kernel = "ard" if isinstance(basis, ArdBasis) else "isotropic"
    arrays = {name: (dims, getattr(basis, name)) for name, dims in BASES[kernel][1].items()}
    contrasts = ("contrast", "level"), contrast_matrix(len(classes))
    return xr.Dataset(
        {**arrays, "contrasts": contrasts, "ordered": classes.ordered},
        coords={"contrast": list(contrast_names(classes)), "level": list(classes.labels)},
        attrs={"kernel": kernel, "adverse": classes.adverse_label},
    )


def stored_classes(idata: xr.DataTree) -> Classes:
    group = idata["basis"]
    labels = tuple(group["level"].to_numpy().tolist())
    return Classes(labels, bool(group["ordered"]), labels.index(group.attrs["adverse"]))


def stored_training(idata: xr.DataTree, answers: pd.DataFrame) -> Training:
    """What the model was built from, given the fit's `stored_answers`."""
    encoder = stored_encoder(idata)
    kind, names = BASES[idata["basis"].attrs["kernel"]]
    basis = kind(encoder.encode(answers), **{n: idata["basis"][n].to_numpy() for n in names})
    return Training(encoder, basis, idata["survey"]["band"].to_numpy(), stored_classes(idata))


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
