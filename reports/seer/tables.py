"""SEER's tables. Each is a view of queries/, in a fixed order, with intervals where it shows a gain."""

from collections.abc import Callable

from seerdb.reports.context import Context, TableSpec
from seerdb.reports.gains import GAIN_NOTE, SEER_GAIN, add_interval, image_counts
from seerdb.reports.marks import KEPT_IN_N, LEFT_OUT
from seerdb.reports.render.table import Table

_PERCENT = r"full|marker|seer|reciprocal|accuracy|gain.*|geometry_.*|valid_rate|both_found|share|reused"
_POLICY_ORDER = (
    "list_position(['full', 'marker', 'margin', 'geometry_full', 'seer', 'seer_reciprocal'], policy), policy"
)
_IN_PERCENT = "Accuracies and rates in percent."
_UNANSWERED = {
    **dict.fromkeys(("sweep", "reciprocal", "position", "confusion"), KEPT_IN_N),
    **dict.fromkeys(("source", "confidence", "margin"), LEFT_OUT),
    "grounding": "A sample that is not grounded stays in n, and is not valid.",
    "efficiency": "Only answered requests are counted, over the whole n.",
}


def _accuracy(view: str, slicing: str) -> Callable[[Context], Table]:
    def build(context: Context) -> Table:
        table = context.view(view, f"{slicing} <> 'all', {slicing}", "seer")
        table.drop_columns("oracle")  # the marks say it
        counts = image_counts(context, f"_seer_slices('{slicing}')", "slice", SEER_GAIN)
        return add_interval(table, counts, ("run", slicing))

    return build


def _ablation(context: Context) -> Table:
    table = context.view("seer_ablation", _POLICY_ORDER, "seer")
    gains = image_counts(
        context,
        "(FROM _counted_decisions WHERE full_correct IS NOT NULL AND policy <> 'full')",
        "policy",
        "correct::INTEGER - full_correct::INTEGER",
    )
    return add_interval(table, gains, ("run", "policy"))


def _tested(name: str, title: str, build: Callable[[Context], Table], *notes: str) -> TableSpec:
    return TableSpec(name, title, "seer", build, _PERCENT, (GAIN_NOTE, *notes), KEPT_IN_N)


def _plain(name: str, title: str, view: str, order: str = "", note: str = _IN_PERCENT) -> TableSpec:
    return TableSpec(
        name,
        title,
        "seer",
        lambda context: context.view(view, order, "seer"),
        _PERCENT,
        (note,),
        _UNANSWERED.get(name, ""),
    )


TABLES = [
    _tested("main", "Full, Marker and SEER", _accuracy("seer_main", "family")),
    _tested("relation", "Full, Marker and SEER by relation", _accuracy("seer_by_relation", "relation")),
    _tested("hard", "Full, Marker and SEER on the hard subset", _accuracy("seer_by_subset", "subset")),
    _tested(
        "ablation",
        "Mechanism ablation and controls",
        _ablation,
        "margin is SEER without geometry; geometry_full is SEER without Marker. An invalid pair keeps the Full answer.",
    ),
    _plain("sweep", "Threshold sweep", "seer_sweep", "tau"),
    _plain("grounding", "Valid boxes and their overlap with annotations", "seer_grounding"),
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
