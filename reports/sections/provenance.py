"""The data, settings, seed and versions behind a fit."""

from collections.abc import Iterator, Mapping
from typing import Any

from forerun.reports.page import Section, Table, about
from forerun.reports.reviewed import Reviewed
from forerun.reports.words import number

HEADER, WORDS = ("Item", "Value"), (0, 1)


def provenance(fit: Reviewed) -> Section:
    record = fit.record
    facts = [("model family", record.family), ("data", ", ".join(record.sources))]
    for model, own in fit.contents.items():
        listed = {**own.facts, "data fingerprint": own.fingerprint}
        facts += [(about(model, name), value) for name, value in listed.items()]
    groups = {name: value for name, value in record.settings.items() if isinstance(value, Mapping)}
    facts += _rows({name: value for name, value in record.settings.items() if name not in groups})
    facts.append(("seed", str(record.seed)))
    if fit.seed != record.seed:
        facts.append(("seed of this report", str(fit.seed)))
    facts += _rows(fit.options, "forecasts")
    facts.append(("versions", ", ".join(map(" ".join, record.versions.items()))))
    folded = [
        Table(name.capitalize(), HEADER, list(_rows(group)), WORDS, folded=True)
        for name, group in groups.items()
    ]
    tables = [Table("Data and settings", HEADER, facts, WORDS), *folded]
    return Section("Where this fit came from", tables=tables)


def _rows(settings: Mapping[str, Any], within: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _rows(value, about(within, name))
        else:
            yield about(within, name), _spell(value)


def _spell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_spell, value))
    return number(value, 4) if isinstance(value, float) else str(value)
