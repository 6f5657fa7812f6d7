"""How a method's runs are shown, and finding the Report of a run."""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

from seerdb.core.errors import InputError
from seerdb.core.extensions import in_users_code, load_extension
from seerdb.methods.registry import METHODS, find_method
from seerdb.reports.context import Context, Counted, RunFacts
from seerdb.store.database import Database

if TYPE_CHECKING:
    import flask

    from seerdb.reports.plots.figures import Plot
    from seerdb.reports.sample import SampleTrace
    from seerdb.reports.tables.scores import ScoreSource


log = logging.getLogger("seerdb")

REASONS = {  # for a sample with no prediction, by its status
    "refused": "The service refused to reply, which counts as wrong.",
    "failed": "There is no answer, because a request failed.",
    "pending": "There is no answer yet.",
    "undecided": "The method gives no prediction, so the sample counts as wrong.",
}


class Report:
    """A method's own tables, explanation and explorer filters. Where its code is absent, the defaults are used.

    Attributes:
        tables: Functions of a `Context` that return a DataFrame or a query's text. Each is named as its function is.
        counted: By the name of a table, the `Counted` rows that it counts. In the explorer, its cells then open them.
        main_table: The one that `seerdb report` prints.
        filters: By name, conditions on `run_samples`. The explorer offers each as an outcome.
        policies: The order of its policies. No user's policy may take one of these names.
        risks: The order of its risks. No user's risk may take one of these names.
        options: Those of `by` and `metric` that its tables heed.
        leading_roles: The roles that a sample's page shows first.
        folded_roles: By title, the prefix of roles that it folds away.
        scores_title: What it calls the scores.
        sample_views: Views whose rows for a sample rest on its own steps alone. Its page computes no more of them.
        sample_columns: A query, for `$run`, of `position` and further columns that galleries can filter by.
        outcomes: By name, conditions on those columns.
        ranges: Those of them that galleries can bound, by NAME_from and NAME_below.
        choices: Those that galleries offer a choice of, each with its values.
        parameters: Further numbers that a gallery's URL may give, for `decisions_query`.
        grading_rules: A query, for `$run`, of each reply's `position`, `role` and, as `value`, the rule that read it.
        meanings: For a built-in method: by the kind of code, such as `policy` or `role`, what each means.
        panel: A template of `pages`, shown on a run's page.

    Example:
        class MirrorReport(seerdb.Report):
            filters = {"disagree": "predictions['full'] <> predictions['mirrored']"}

        class Mirror(seerdb.Method):
            report = MirrorReport
    """

    tables: ClassVar[Sequence[Any]] = ()
    counted: ClassVar[Mapping[str, Counted]] = {}
    main_table: ClassVar[str] = "policies"
    filters: ClassVar[Mapping[str, str]] = {}
    policies: ClassVar[Sequence[str]] = ()
    risks: ClassVar[Sequence[str]] = ()
    options: ClassVar[Sequence[str]] = ()
    leading_roles: ClassVar[Sequence[str]] = ()
    folded_roles: ClassVar[Mapping[str, str]] = {}
    scores_title: ClassVar[str] = "Scores"
    sample_views: ClassVar[Sequence[str]] = ()
    sample_columns: ClassVar[str | None] = None
    outcomes: ClassVar[Mapping[str, str]] = {}
    ranges: ClassVar[Sequence[str]] = ()
    choices: ClassVar[Mapping[str, Sequence[str]]] = {}
    parameters: ClassVar[Sequence[str]] = ()
    grading_rules: ClassVar[str | None] = None
    meanings: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    panel: ClassVar[str | None] = None

    def explain(self, trace: "SampleTrace") -> str:
        """Why a sample was decided so. The default is the `reason` that the method's SQL gives, or its source.

        Args:
            trace: All that the run knows of the sample.

        Example:
            return f"The margins were {trace.rows('step_answers')['margin'].to_pylist()}."
        """
        final = [row for row in trace.rows("_decisions").to_pylist() if row["is_final"]]
        if not final:
            return "The sample has no decision, because the method's SQL is set aside."
        [row] = final
        source = f" follows '{row['source']}', and" if row["source"] not in (None, row["policy"]) else ""
        return row["reason"] or REASONS.get(
            row["status"], f"Policy '{row['policy']}'{source} answers {row['prediction']}."
        )

    def policy_notes(self, runs: Sequence[RunFacts]) -> Iterable[str]:
        """Notes for a table of the policies of these runs of its method.

        Args:
            runs: Those that the table shows, each with its `run`, `model`, `dataset` and `settings`.

        Example:
            return ["mirrored is the answer on the mirror image, with left and right exchanged."]
        """
        return ()

    def plots(self) -> Mapping[str, "Plot"]:
        """Its figures.

        Returns:
            By name: a table's name, and the function that draws that table's rows as a matplotlib Figure.

        Example:
            return {"flips": ("flips", draw_flips)}
        """
        return {}

    def behind(self, table: str, record: Mapping[str, Any], column: str, row: dict[str, Any]) -> dict[str, Any] | None:
        """Which samples the explorer opens for a cell that `counted` does not cover.

        Args:
            table: The table's name.
            record: The cell's row, by column.
            column: The cell's column.
            row: The gallery filters that the row's own values give.

        Returns:
            The gallery filters that open the cell, or None for no link.

        Example:
            return row | {"outcome": "disagree"} if column == "flips" else None
        """
        return None

    def decisions_query(self, number: Callable[[str], float | None]) -> tuple[str, dict[str, Any]] | None:
        """What stands in for `decisions` in a gallery whose URL gives some of `parameters`.

        Args:
            number: Gives a parameter's value by its name, or None if the URL lacks it.

        Returns:
            A query for `$run` and its other parameters, or None for the stored decisions.

        Example:
            return (AT_TAU, {"tau": tau}) if (tau := number("tau")) is not None else None
        """
        return None

    def views_at(self, number: Callable[[str], float | None]) -> Mapping[str, tuple[str, dict[str, Any]]]:
        """What stands in for views on a sample's page, as `decisions_query` does in a gallery.

        Args:
            number: Gives a parameter's value by its name, or None if the URL lacks it.

        Returns:
            By the name of a view, a query for `$run` and its other parameters.

        Example:
            return {} if (tau := number("tau")) is None else {"decisions": (ALL_AT_TAU, {"tau": tau})}
        """
        return {}

    def pages(self) -> "flask.Blueprint | None":
        """Routes, templates and scripts of its own for the explorer.

        Example:
            return flask.Blueprint("mirror", __name__, template_folder="templates")
        """
        return None

    def result_file(self, database: Database, run: str, with_samples: bool) -> str:
        """The JSON that `seerdb run --output` writes. Without this method, that option is refused.

        Args:
            database: Its `rows(QUERY, PARAMETERS)` gives a query's rows as dictionaries.
            run: The run's name.
            with_samples: Whether the file is to list each sample's result.

        Example:
            return json.dumps(database.rows("FROM policy_accuracy WHERE run = ?", [run]))
        """
        raise NotImplementedError


@runtime_checkable
class Scoring(Protocol):
    """A built-in report that gives the main table scores of its own: several for a run, told apart by `cell_field`."""

    cell_metrics: Sequence[str]
    cell_field: str

    def cell_scores(self, context: Context, metrics: Sequence[str]) -> "ScoreSource":
        """Of the context's runs, which are its method's. With no `metrics`, its usual ones."""


def scoring_reports() -> dict[str, Scoring]:
    """By method."""
    return {method: report for method, report in built_in_reports().items() if isinstance(report, Scoring)}


def writes_result_files(report: Report) -> bool:
    return type(report).result_file is not Report.result_file


def report_of(reference: str) -> Report:
    """The default one where a user's method is absent: its runs hold all that their numbers need."""
    if reference in METHODS:
        return built_in_reports()[reference]
    try:
        declared = find_method(reference).kind.report
    except InputError:
        return Report()
    try:
        return _made(reference, declared)
    except InputError as error:
        log.warning(f"{error} Its runs are shown in the default way.")
        return Report()


@cache
def built_in_reports() -> dict[str, Report]:
    return {name: _made(name, entry.kind.report) for name, entry in METHODS.items()}


def _made(reference: str, declared: type | str | None) -> Report:
    kind = load_extension("report", declared) if isinstance(declared, str) else declared or Report
    if not (inspect.isclass(kind) and issubclass(kind, Report)):
        raise InputError(f"The `report` of method '{reference}' is not a subclass of seerdb.Report.")
    with in_users_code(f"Method '{reference}'", "while making its report"):
        return kind()
