"""SEER's tables. Each is a view of queries/, in a fixed order, with intervals where it shows a gain."""

from collections.abc import Callable, Iterable

from seerdb.methods.seer.settings import POLICIES
from seerdb.reports.context import Context, RunFacts, TableSpec
from seerdb.reports.gains import GAIN_NOTE, add_interval, image_counts
from seerdb.reports.render.table import Table
from seerdb.reports.seer.printing import for_print

SEER_GAIN = "seer_correct::INTEGER - full_correct::INTEGER"
_PERCENT = r"full|marker|seer|reciprocal|accuracy|gain.*|geometry_.*|valid_rate|both_found|share|reused"
_POLICY_ORDER = f"list_position({list(POLICIES)}, policy), policy"
_SCAN_NOTE = (
    "Scan boxes give a place and no size: their crops are nearly the whole image, and topology has no geometry."
)
_BLAME_NOTE = (
    "Counts of samples. A box is right at an IoU of 0.5 with its annotation; one from a scan or a point, if either holds the "
    "other's centre. Boxes are wrong too where geometry erred and the annotated ones would not have. "
    "A wrong box is the first fault, and not always the cause: with right boxes the answer may still be wrong."
)
_IN_PERCENT = "Accuracies and rates in percent."


def _accuracy(view: str, slicing: str) -> Callable[[Context], Table]:
    def build(context: Context) -> Table:
        table = context.view(view, f"{slicing} <> 'all', {slicing}", "seer")
        table.drop_columns("oracle")  # the marks say it
        counts = image_counts(context, f"_seer_slices('{slicing}')", "slice", SEER_GAIN)
        return add_interval(table, counts, ("run", slicing))

    return build


def scan_notes(runs: Iterable[RunFacts]) -> list[str]:
    return [_SCAN_NOTE] if any(run.settings["grounding"] == "scan" for run in runs) else []


def finish(context: Context, table: Table) -> None:
    """Every row says at which tau it holds."""
    table.drop_columns("full_accuracy")  # which is `full` again
    if "run" in table.columns and "tau" not in table.columns:
        table.add_column(
            "tau", [context.facts(record["run"]).settings["tau"] for record in table.records()], after="dataset"
        )
    table.notes += scan_notes(map(context.facts, table.runs))
    for_print(context, table)


def _tested(name: str, title: str, build: Callable[[Context], Table]) -> TableSpec:
    return TableSpec(name, title, "seer", build, _PERCENT, (GAIN_NOTE,), finish=finish)


def _plain(name: str, title: str, view: str, order: str = "", note: str = _IN_PERCENT) -> TableSpec:
    return TableSpec(
        name, title, "seer", lambda context: context.view(view, order, "seer"), _PERCENT, (note,), finish=finish
    )


TABLES = [
    _tested("main", "Full, Marker and SEER", _accuracy("seer_main", "family")),
    _tested("relation", "Full, Marker and SEER by relation", _accuracy("seer_by_relation", "relation")),
    _tested("hard", "Full, Marker and SEER on the hard subset", _accuracy("seer_by_subset", "subset")),
    _plain("sweep", "Threshold sweep", "seer_sweep", "tau"),
    _plain("grounding", "Valid boxes and their overlap with annotations", "seer_grounding"),
    _plain("blame", "Errors by the first stage that failed", "seer_blame", note=_BLAME_NOTE),
    _plain("source", "Accuracy by source of evidence", "seer_by_source", "source <> 'geometry', source"),
    _plain("confidence", "Geometry's precision by confidence", "seer_by_confidence", "confidence_from"),
    _plain("margin", "Accuracy by margin", "seer_by_margin", "role, margin_from"),
    _plain(
        "reciprocal",
        "Reciprocal check",
        "seer_reciprocal",
        note="Accuracy in percent. Fixed and broken are against SEER.",
    ),
    _plain(
        "efficiency",
        "Cost of each policy",
        "seer_efficiency",
        _POLICY_ORDER,
        "What each policy needs if it stops as soon as it can, grounding included. "
        "reused is the percent of those requests that another run paid for. Seconds are shares of the batches that ran.",
    ),
    _plain(
        "confusion", "Confusion between relations", "seer_confusion", "policy, answer, prediction", "Counts of samples."
    ),
    _plain("position", "Accuracy by the answer's position", "seer_by_position", "n_options, answer_position"),
]
