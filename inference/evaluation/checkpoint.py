"""Saved progress: the settings of a run, and one small file for each finished split."""

import hashlib
import io
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.credit.survey import BANDS
from forerun.data.errors import InputError
from forerun.data.files import write_atomically
from forerun.inference.evaluation.protocol import Protocol, Split

PROGRESS, SETTINGS = "progress", "settings.json"
_WAY_OUT = "Name another folder, or discard that run with --restart."


@dataclass(frozen=True)
class Checkpoint:
    """File names carry `key`, a digest of the settings, so two runs can never be mixed."""

    folder: Path
    protocol: Protocol
    key: str

    @classmethod
    def open(cls, output: Path, protocol: Protocol, *, restart: bool) -> "Checkpoint":
        folder, settings = output / PROGRESS, _settings(protocol)
        if restart:
            _discard(folder)
        elif (saved := _read_settings(output)) and saved != settings:
            raise InputError(
                f"{output} holds an evaluation with {_differences(saved, settings)}. {_WAY_OUT}"
            )
        text = json.dumps(settings, indent=2).encode()
        write_atomically(folder / SETTINGS, text)
        return cls(folder, protocol, _digest(text))

    def load(self, split: Split) -> Floats | None:
        """None if the split is not done, or its file is damaged."""
        try:
            with self._path(split).open("rb") as file:
                saved = np.lib.format.read_array(file)
        except (OSError, ValueError):
            return None
        shape = len(self.protocol.methods), self.protocol.test_rows(split).sum(), len(BANDS)
        return saved if saved.shape == shape and np.allclose(saved.sum(axis=-1), 1) else None

    def save(self, split: Split, probabilities: Floats) -> None:
        content = io.BytesIO()
        np.save(content, probabilities)
        write_atomically(self._path(split), content.getvalue())

    def _path(self, split: Split) -> Path:
        return self.folder / f"split-{self.key}-{split.cut}-{split.repeat}-{split.fold}.npy"


def saved_seed(output: Path) -> int | None:
    """The seed of the run in this folder, if there is one."""
    return _read_settings(output).get("seed")


def _settings(protocol: Protocol) -> dict[str, Any]:
    """All that a split's result depends on. The number of repeats is no part of that."""
    return {
        "answers": _digest(protocol.answers.to_csv(index=False).encode(errors="backslashreplace")),
        "bands": _digest(b"".join(cut.band.tobytes() for cut in protocol.cuts)),
        "methods": ",".join(protocol.methods),
        "folds": protocol.folds,
        "tuning": protocol.effort,
        "seed": protocol.seed,
        "forerun": version("forerun"),
        "scikit-learn": version("scikit-learn"),
    }


def _read_settings(output: Path) -> dict[str, Any]:
    path = output / PROGRESS / SETTINGS
    try:
        settings = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError):
        settings = None
    if not isinstance(settings, dict) or not isinstance(settings.get("seed"), int):
        raise InputError(f"{path} cannot be read as the settings of an evaluation. {_WAY_OUT}")
    return settings


def _differences(saved: dict[str, Any], wanted: dict[str, Any]) -> str:
    in_words = {"answers": "other answers", "bands": "other cuts or outcomes"}
    differences = [
        in_words.get(name, f"{name} {saved.get(name)} (now {value})")
        for name, value in wanted.items()
        if saved.get(name) != value
    ]
    return " and ".join(differences) or "other settings"


def _discard(folder: Path) -> None:
    try:
        for path in folder.glob("split-*-*-*-*.npy"):
            path.unlink()
    except OSError as error:
        raise InputError(f"{folder} could not be cleared: {error.strerror}.") from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
