"""SEER's tables. Each is a view of queries/, in a fixed order, with intervals where it shows a gain."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from seerdb.methods.seer.settings import POLICIES
from seerdb.reports.context import Context, RunFacts, TableSpec
from seerdb.reports.names import label_runs
from seerdb.reports.render.printed import LONG, Values, grouped, summary
from seerdb.reports.render.table import Table
from seerdb.reports.seer.audit_rates import audit_rates
from seerdb.reports.seer.pooled import marks_of_pools, pooled, pooled_runs
from seerdb.reports.statistics import GAIN_NOTE, add_interval, image_counts

# On a printed page: headings, and summaries of the long tables.

_HEADINGS = {
    "full": ("Accuracy", "Full"),
    "marker": ("Accuracy", "Marker"),
    "seer": ("Accuracy", "SEER"),
    "reciprocal": ("Accuracy", "Reciprocal"),
    "triggered": ("Samples", "Triggered"),
    "changed": ("Samples", "Changed"),
    "geometry_coverage": ("Geometry", "Coverage"),
    "geometry_precision": ("Geometry", "Precision"),
    "subject_iou": ("IoU", "Subject"),
    "object_iou": ("IoU", "Object"),
    "invalid_grounding": ("Put down to", "Invalid pair"),
    "wrong_box": ("Put down to", "Wrong box"),
    "swapped_roles": ("Put down to", "Swapped"),
    "decision": ("Put down to", "Decision"),
    "unannotated": ("Put down to", "Unannotated"),
    "n_options": ("Options",),
    "rate": ("Both annotators", "Rate"),
    "either": ("At least one", "Rate"),
    "calls_per_sample": ("Per sample", "Calls"),
    "encoder_passes_per_sample": ("Per sample", "Encoder passes"),
    "tokens_per_sample": ("Per sample", "Tokens"),
    "seconds_per_sample": ("Per sample", "Seconds"),
    **{f"{of}_{end}": (of.title(), end.title()) for of in ("confidence", "margin") for end in ("from", "below")},
}
_SWEEP_POINTS = (0.0, 0.25, 0.5, 0.75, 1.0)


def _for_print(context: Context, table: Table) -> None:
    label_runs(context, table)
    table.page_headings |= _HEADINGS
    if table.name == "sweep":
        table.summary = _sweep(context, table)
    elif table.name == "confusion":
        table.summary = _confusion(table)
    elif table.name == "margin" and len(table.rows) > LONG:
        table.summary = _margin(table)


def _sweep(context: Context, table: Table) -> Table | None:
    names, records = {tau: f"accuracy_at_{100 * tau:.0f}" for tau in _SWEEP_POINTS}, []
    has_tuned = any(context.facts(run).settings.get("tau_from") for run in table.runs)
    for head, points in grouped(table, "n", "answered"):
        best = max(points, key=lambda point: point["accuracy"] or 0)
        record = head | {names[point["tau"]]: point["accuracy"] for point in points if point["tau"] in names}
        if has_tuned:
            own = context.facts(head["run"]).settings["tau"]
            at_own = next((point["accuracy"] for point in points if point["tau"] == own), None)
            record |= {"accuracy_own": at_own, "own_tau": own}
        records.append(record | {"accuracy_best": best["accuracy"], "tau": best["tau"] if head["answered"] else None})
    headings = {name: ("Accuracy at τ", f"{tau:g}") for tau, name in names.items()}
    headings |= {"accuracy_best": ("Highest", "Accuracy"), "tau": ("Highest", "τ")}
    headings |= {"accuracy_own": ("As run", "Accuracy"), "own_tau": ("As run", "τ")}
    note = "The highest accuracy, at the least τ that gives it, is picked on these samples and so is optimistic."
    return summary(table, records, note, page_headings=headings, percent="accuracy.*")


def _confusion(table: Table) -> Table | None:
    records = []
    for head, cells in grouped(table, "tau", "policy"):
        wrong = [cell for cell in cells if cell["prediction"] not in (None, cell["answer"])]
        worst = max(wrong, key=lambda cell: cell["n"], default={})
        counts: Values = {"n": sum(cell["n"] for cell in cells), "wrong": sum(cell["n"] for cell in wrong)}
        counts["unanswered"] = sum(cell["n"] for cell in cells if cell["prediction"] is None)
        records.append(head | counts | {f"worst_{key}": worst.get(key) for key in ("answer", "prediction", "n")})
    words = {"answer": "Answer", "prediction": "Taken for", "n": "Times"}
    headings = {f"worst_{key}": ("Commonest mistake", word) for key, word in words.items()}
    return summary(table, records, "Of mistakes that are equally common, the first is shown.", page_headings=headings)


def _margin(table: Table) -> Table | None:
    records, headings = [], dict[str, tuple[str, str]]()
    for head, bins in grouped(table, "role"):
        for each in bins:
            low, high = each["margin_from"], each["margin_below"]
            group = f"{low:g} to {high:g}" if high is not None else f"{low:g} and more"
            headings |= {f"n_{low}": (group, "n"), f"accuracy_{low}": (group, "Acc.")}
            head |= {f"n_{low}": each["n"], f"accuracy_{low}": each["accuracy"]}
        records.append(head)
    return summary(table, records, "Margins are in columns.", page_headings=headings, percent="accuracy.*")


# The tables.

_SEER_GAIN = "seer_correct::INTEGER - full_correct::INTEGER"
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
_AUDIT_PERCENT = r"full|marker|seer|gain.*|agreement"
_STRICT = "Strict consensus: both annotators confirm the pair, choose the gold answer, and find no other valid."
_POOLED_NOTE = (
    "Every sample counts equally, and an image is one cluster in all datasets that have it. "
    "A question that several runs ask about one image counts once; repeated is the number left out."
)
_RATES_NOTE = (
    "Percent of the samples (for boxes, of the valid pairs), estimated from n cards, each weighted by its relation's share. "
    "The count of cards and the first rate need both annotators, and the second rate at least one. A card that cannot be "
    "judged stays in the denominator. The 95% intervals allow for the weights and for cards that share an image."
)
_IN_PERCENT = "Accuracies and rates in percent."


def _accuracy(view: str, slicing: str) -> Callable[[Context], Table]:
    def build(context: Context) -> Table:
        table = context.view(view, f"{slicing} <> 'all', {slicing}", "seer")
        table.drop_columns("oracle")  # the marks say it
        counts = image_counts(context, f"_seer_slices('{slicing}')", "slice", _SEER_GAIN)
        return add_interval(table, counts, ("run", slicing))

    return build


def scan_notes(runs: Iterable[RunFacts]) -> list[str]:
    return [_SCAN_NOTE] if any(run.settings["grounding"] == "scan" for run in runs) else []


def _finish(context: Context, table: Table) -> None:
    """Every row says at which tau it holds."""
    table.drop_columns("full_accuracy")  # which is `full` again
    if "run" in table.columns and "tau" not in table.columns:
        table.add_column(
            "tau", [context.facts(record["run"]).settings["tau"] for record in table.records()], after="dataset"
        )
    table.notes += scan_notes(map(context.facts, table.runs))
    _for_print(context, table)


def _finish_pooled(context: Context, table: Table) -> None:
    """A printed page has no room for the runs' names."""
    table.runs = pooled_runs(context)
    _finish(context, table)
    table.summary = replace(table)
    table.summary.drop_columns("runs", *(["answered"] if all(r["answered"] == r["n"] for r in table.records()) else []))


def _tested(name: str, title: str, build: Callable[[Context], Table]) -> TableSpec:
    return TableSpec(name, title, "seer", build, _PERCENT, (GAIN_NOTE,), finish=_finish)


def _plain(name: str, title: str, view: str, order: str = "", note: str = _IN_PERCENT) -> TableSpec:
    return TableSpec(
        name, title, "seer", lambda context: context.view(view, order, "seer"), _PERCENT, (note,), finish=_finish
    )


def _agreement(context: Context) -> Table:
    datasets = f"SELECT dataset FROM _run_settings WHERE {context.chosen('seer')}"
    return context.table(f"SELECT * FROM audit_agreement WHERE dataset IN ({datasets}) ORDER BY audit, question")


def _audited_accuracy(kind: str) -> Callable[[Context], Table]:
    def build(context: Context) -> Table:
        table = context.view(f"audit_{kind}", "audit, consensus", "seer")
        counts = image_counts(context, "_audited", "audit || '/' || consensus", _SEER_GAIN)
        table.add_column("slice", [f"{record['audit']}/{record['consensus']}" for record in table.records()])
        add_interval(table, counts, ("run", "slice")).drop_columns("slice")
        return table

    return build


TABLES = [
    _tested("main", "Full, Marker and SEER", _accuracy("seer_main", "family")),
    _tested("relation", "Full, Marker and SEER by relation", _accuracy("seer_by_relation", "relation")),
    _tested("hard", "Full, Marker and SEER on the hard subset", _accuracy("seer_by_subset", "subset")),
    TableSpec(
        "pooled",
        "Full, Marker and SEER, pooled over datasets",
        "seer",
        pooled,
        _PERCENT,
        (GAIN_NOTE, _POOLED_NOTE),
        marks_of=marks_of_pools,
        finish=_finish_pooled,
        across_runs=True,
    ),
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
    TableSpec(
        "audit_agreement",
        "Agreement between annotators",
        "seer",
        _agreement,
        _AUDIT_PERCENT,
        ('Agreement in percent; Cohen\'s kappa. Both take "cannot tell" as a label like any other.',),
    ),
    TableSpec(
        "audit_rates",
        "What the audits estimate",
        "seer",
        audit_rates,
        r"(rate|either).*",
        (_RATES_NOTE,),
        finish=_for_print,
        across_runs=True,  # the other runs tell from which the cards were drawn
        over_all_samples=lambda context, run: True,
    ),
    TableSpec(
        "audit_semantic",
        "SEER on the semantically audited samples",
        "seer",
        _audited_accuracy("semantic"),
        _AUDIT_PERCENT,
        (GAIN_NOTE, _STRICT),
        finish=_finish,
    ),
    TableSpec(
        "audit_grounding",
        "Accuracy by grounding consensus",
        "seer",
        _audited_accuracy("grounding"),
        _AUDIT_PERCENT,
        (GAIN_NOTE,),
        finish=_finish,
    ),
]
