"""Comparing the credit GP with its rivals."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from forerun.data.arguments import checks_arguments
from forerun.data.credit.classes import Naming
from forerun.data.credit.reader import read_survey
from forerun.data.errors import InputError, warn
from forerun.data.files import Location, check_writable, write_atomically
from forerun.data.tables import Source, to_csv
from forerun.inference.credit.forecast import check_rule
from forerun.inference.evaluation.mixture import check_goal
from forerun.inference.evaluation.protocol import choose_methods, plan_protocol
from forerun.inference.evaluation.running import Checkpoint, cross_validate, saved_seed
from forerun.inference.evaluation.scores import Results, Scored
from forerun.inference.seeds import check_whole, choose_seed

SCORES, MIXTURE, REPORT = "scores.csv", "mixture.csv", "report.html"


class Evaluation:
    """What `evaluate_credit` found.

    positive: the label of the adverse class, which is the positive one.
    scores: a row for each cut and method.
    mixture: for each cut, the one or two classifiers that together cost least.
    goal: the costs and the cap behind that mixture, in words.
    """

    positive: str
    scores: pd.DataFrame
    mixture: pd.DataFrame
    goal: str
    notes: Sequence[str]
    seed: int
    simulated: bool

    def __init__(self, results: Results) -> None:
        self._results = results
        self.positive = results.protocol.classes.adverse_label
        self.scores = results.scores()
        self.mixture = results.mixture()
        self.goal = str(results.goal)
        self.notes = results.notes
        self.seed = results.protocol.seed
        self.simulated = results.survey.simulated

    def __repr__(self) -> str:
        return f"<Evaluation on {self._results.survey.name}, seed {self.seed}>\n{self.scores}"

    def report(self, path: Location) -> None:
        """Write one HTML file with the findings, figures and tables."""
        from forerun.reports.evaluation import evaluation_page
        from forerun.reports.page import write_page

        check_writable(path, inputs=[self._results.survey.name])
        write_page(evaluation_page(self._results), path)


@checks_arguments
def evaluate_credit(
    table: Source,
    *,
    band: str | None = None,
    score: str | None = None,
    cuts: Sequence[float] | None = None,
    sweep: Sequence[Sequence[float]] | None = None,
    classes: Sequence[object] | None = None,
    ordered: bool | None = None,
    adverse: object = None,
    ignore: Collection[str] = (),
    group: str | None = None,
    full: bool = False,
    folds: int = 8,
    repeats: int | None = None,
    steps: int | None = None,
    methods: Collection[str] | None = None,
    sample: bool = False,
    labels: str = "population",
    costs: Sequence[float] = (1, 1),
    max_fnr: float | None = None,
    max_fpr: float | None = None,
    output: Location | None = None,
    restart: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> Evaluation:
    """Compare the methods by repeated cross-validation, on folds that they share.

    The outcome is a `band` column, or a `score` column with either `cuts` or a `sweep` of `steps`
    sets of cuts, such as `((420, 750), (820, 850))`. A score alone is swept between its quantiles.
    `classes`, `ordered` and `adverse` are as in `fit_credit`.
    The run is short unless it is `full`, and the GP is variational unless asked to `sample`.

    `costs` are those of a miss and of a false alarm. With a cap (`max_fnr` or `max_fpr`) they
    decide the mixture. The folder `output` gets the progress, from which the same call resumes,
    and at the end the two tables and the report.
    """
    goal, naming = check_goal(costs, max_fnr, max_fpr), Naming.checked(classes, ordered, adverse)
    check_rule(labels)
    if workers is not None:
        check_whole("workers", workers, 1, 1024)
        if scheduler is not None:
            raise InputError("Give either a number of workers or a Dask scheduler, not both.")
    survey = read_survey(
        table, band=band, score=score, cuts=cuts, naming=naming, ignore=ignore, group=group
    )
    chosen, method_notes = choose_methods(methods, sample, len(survey.answers))
    folder = None if output is None else Path(output)
    if folder:
        for name in (SCORES, MIXTURE, REPORT):
            check_writable(folder / name, inputs=[survey.name])
        if seed is None and not restart:
            seed = saved_seed(folder)

    protocol, protocol_notes = plan_protocol(
        survey,
        naming=naming,
        sweep=sweep,
        methods=chosen,
        folds=folds,
        repeats=repeats,
        steps=steps,
        effort="full" if full else "short",
        seed=choose_seed(seed),
    )
    checkpoint = Checkpoint.open(folder, protocol, restart=restart) if folder else None
    notes = (*survey.notes, *method_notes, *protocol_notes)
    for note in notes:
        warn(note)
    probabilities = cross_validate(
        protocol, checkpoint, workers=workers, scheduler=scheduler, progress=progress
    )

    by_cut = tuple(Scored.at(protocol, cut, at_cut) for cut, at_cut in enumerate(probabilities))
    evaluation = Evaluation(Results(survey, protocol, by_cut, goal, labels, notes))
    if folder:
        write_atomically(folder / SCORES, to_csv(evaluation.scores).encode())
        write_atomically(folder / MIXTURE, to_csv(evaluation.mixture).encode())
        evaluation.report(folder / REPORT)
    return evaluation
