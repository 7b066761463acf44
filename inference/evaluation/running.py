"""Running a protocol's splits on local cores or a Dask cluster, with checkpoints to resume from.

A checkpoint is a folder with the run's settings, and one small file for each finished split.
"""

import hashlib
import io
import json
import sys
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.data.files import write_atomically
from forerun.inference.evaluation.protocol import Protocol, Split
from forerun.inference.workers import on_workers, with_progress

PROGRESS, SETTINGS = "progress", "settings.json"
_REMEDY = "Name another folder, or discard that run with --restart."


@dataclass(frozen=True)
class Checkpoint:
    """Saved splits. File names carry `key`, a digest of the settings, so runs are never mixed."""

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
                f"{output} holds an evaluation with {_differences(saved, settings)}. {_REMEDY}"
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
        protocol = self.protocol
        shape = len(protocol.methods), protocol.test_rows(split).sum(), len(protocol.classes)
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
        "kernel": "ard",
        "ordered": protocol.classes.ordered,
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
        raise InputError(f"{path} cannot be read as the settings of an evaluation. {_REMEDY}")
    return settings


def _differences(saved: dict[str, Any], wanted: dict[str, Any]) -> str:
    in_words = {"answers": "other answers", "bands": "other cuts or outcomes"}
    if "kernel" not in saved:
        return "an earlier credit model"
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


def cross_validate(
    protocol: Protocol,
    checkpoint: Checkpoint | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Floats:
    """Everyone's held-out probabilities, as cuts × methods × repeats × people × classes."""
    sizes = len(protocol.cuts), len(protocol.methods), protocol.repeats, len(protocol.answers)
    probabilities = np.empty((*sizes, len(protocol.classes)))
    splits, pending = protocol.splits(), []
    for split in splits:
        if checkpoint and (saved := checkpoint.load(split)) is not None:
            probabilities[split.cut, :, split.repeat][:, protocol.test_rows(split)] = saved
        else:
            pending.append(split)
    done = len(splits) - len(pending)
    if progress and done:
        print(f"Resuming: {done:,} of {len(splits):,} folds were saved.", file=sys.stderr)
    if not pending:
        return probabilities

    with closing(on_workers(protocol.predict, pending, workers, scheduler)) as results:
        shown = with_progress(results, done, len(splits), "Cross-validating", "folds")
        for split, result in shown if progress else results:
            if checkpoint:
                checkpoint.save(split, result)
            probabilities[split.cut, :, split.repeat][:, protocol.test_rows(split)] = result
    return probabilities
