"""`forerun demo credit`: a simulated survey."""

import warnings
from pathlib import Path

import forerun
from forerun.cli.output import Format, show_table, show_text, tell
from forerun.cli.predict import PROBABILITIES
from forerun.data.errors import ForerunWarning
from forerun.data.files import write_atomically
from forerun.data.tables import to_csv
from forerun.inference.credit.forecast import FittedCredit
from forerun.inference.credit.metrics import held_out_forecasts
from forerun.reports.credit.contents import finding

CUTS = (620, 800)
FITTED_PEOPLE = 800
SHOWN_PEOPLE = 10


def run(output: Path, seed: int | None, form: Format) -> None:
    cohort = forerun.simulate_cohort(seed=seed)
    training, held_out = output / "simulated-training.csv", output / "simulated-held-out.csv"
    write_atomically(training, to_csv(cohort[:FITTED_PEOPLE]).encode())
    write_atomically(held_out, to_csv(cohort[FITTED_PEOPLE:]).encode())
    tell(f"Simulated {len(cohort):,} people. Fitting {training}, and testing on {held_out}.")
    with warnings.catch_warnings():
        # Every result below says that it is simulated.
        warnings.filterwarnings("ignore", r".* simulated( data)?\.", ForerunWarning)
        fit = forerun.fit_credit(training, score="score", cuts=CUTS, group="gender", seed=seed)
        fit.save(output / "fit.nc")
        people = fit.predict(held_out, labels="population")
        people = people[["source", *PROBABILITIES, "label", "score"]]
        fit.report(output / "report.html", against=held_out)

    if form is not Format.table:
        show_table(people, form)
        return
    show_text(f"Simulated people whom the fit has not seen. A score up to {CUTS[0]} is low.\n")
    show_table(people.head(SHOWN_PEOPLE), form, rounded=PROBABILITIES)
    show_text("\n" + "\n".join(finding(held_out_forecasts(FittedCredit(fit._record), held_out))))
