"""The training survey and the GP's basis, as a fit keeps them."""

import json
from dataclasses import fields

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.credit.encoding import Encoder
from forerun.data.credit.survey import BANDS, Survey
from forerun.models.credit.basis import CONTRAST_NAMES, Basis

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


def store_basis(basis: Basis) -> xr.Dataset:
    return xr.Dataset(
        {name: (dims, getattr(basis, name)) for name, dims in BASIS_DIMS.items()},
        coords={"contrast": list(CONTRAST_NAMES), "level": list(BANDS)},
    )


def stored_basis(trace: xr.DataTree, answers: pd.DataFrame) -> tuple[Encoder, Basis]:
    """`answers` are the stored ones. The encoder is learned from them again."""
    encoder = Encoder.learn(answers)
    arrays = (trace["basis"][field.name].to_numpy() for field in fields(Basis)[1:])
    return encoder, Basis(encoder.encode(answers), *arrays)


def store_survey(survey: Survey) -> xr.Dataset:
    """Categories are kept as codes, beside a JSON list for each question (null for numbers)."""
    codes, categories = [], []
    for _, column in survey.answers.items():
        values, words = (column, None) if column.dtype.kind == "f" else pd.factorize(column)
        codes.append(values)
        categories.append(json.dumps(None if words is None else list(words)))
    given = {"band": survey.band, "score": survey.score, "group": survey.group}
    return xr.Dataset(
        {
            "answers": (("person", "question"), np.column_stack(codes).astype(float)),
            "categories": ("question", categories),
            **{name: ("person", values) for name, values in given.items() if values is not None},
        },
        coords={"question": list(survey.answers)},
    )


def stored_answers(trace: xr.DataTree) -> pd.DataFrame:
    survey = trace["survey"]
    lists = map(json.loads, survey["categories"].to_numpy())
    columns = zip(survey["question"].to_numpy(), survey["answers"].to_numpy().T, lists, strict=True)
    return pd.DataFrame(
        {
            str(name): codes if words is None else np.array(words, object)[codes.astype(int)]
            for name, codes, words in columns
        }
    )
