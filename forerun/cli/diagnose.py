"""`forerun diagnose`."""

from typer import Exit

import forerun
from forerun.cli import options
from forerun.cli.output import NOT_MET, Format, show_json, show_table, show_text


def diagnose(fit: options.FitFile, form: options.Form = Format.table) -> None:
    """Check whether a fit can be trusted. Exits with 3 if it fails."""
    found = forerun.load(fit).diagnose()
    if form is Format.json:
        checks = found.to_frame().to_dict("records")
        show_json({"verdict": found.verdict, "headline": found.headline, "checks": checks})
    elif form is Format.csv:
        show_table(found.to_frame(), form)
    else:
        show_text(str(found))
    if found.verdict == "FAIL":
        raise Exit(NOT_MET)
