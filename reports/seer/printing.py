"""SEER's tables on a printed page: their headings, and summaries of the long ones."""

from seerdb.reports.context import Context
from seerdb.reports.page_names import label_runs
from seerdb.reports.render.table import Table
from seerdb.reports.summaries import LONG, Record, grouped, summary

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
    "calls_per_sample": ("Per sample", "Calls"),
    "encoder_passes_per_sample": ("Per sample", "Encoder passes"),
    "tokens_per_sample": ("Per sample", "Tokens"),
    "seconds_per_sample": ("Per sample", "Seconds"),
    **{f"{of}_{end}": (of.title(), end.title()) for of in ("confidence", "margin") for end in ("from", "below")},
}
_SWEEP_POINTS = (0.0, 0.25, 0.5, 0.75, 1.0)


def for_print(context: Context, table: Table) -> None:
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
        worst = max(wrong, key=lambda cell: cell["n"], default=None)
        counts: Record = {"n": sum(cell["n"] for cell in cells), "wrong": sum(cell["n"] for cell in wrong)}
        counts["unanswered"] = sum(cell["n"] for cell in cells if cell["prediction"] is None)
        records.append(head | counts | {f"worst_{key}": worst and worst[key] for key in ("answer", "prediction", "n")})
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
