"""RECAP's tables on a printed page: their headings, and summaries of the long ones."""

from collections.abc import Callable
from statistics import fmean, pstdev

from seerdb.reports.context import Context
from seerdb.reports.page_names import label_runs
from seerdb.reports.recap.selective import COVERAGE
from seerdb.reports.render.table import Table
from seerdb.reports.summaries import LONG, Record, grouped, subset, summary

_HEADINGS = {
    "direct_accuracy": ("Direct", "Accuracy"),
    "direct_fpr": ("Direct", "FPR"),
    "selective_accuracy": ("Accepted answers", "Accuracy"),
    "selective_error": ("Accepted answers", "Error"),
    "hallucination_fpr": ("Accepted answers", "FPR"),
    "error_auroc": ("AUROC", "Error"),
    "hallucination_auroc": ("AUROC", "Halluc."),
    "confidence_hallucination_auroc": ("Hallucination AUROC", "Confidence"),
    "recap_calls": ("Calls", "RECAP"),
    "other_calls": ("Calls", "Other"),
}
_CURVE_POINTS = (0.2, 0.4, 0.6, 0.8, 1.0)
_OVER_SPLITS = {
    "selective_accuracy": "Selective accuracy",
    "hallucination_auroc": "Halluc. AUROC",
    "confidence_hallucination_auroc": "Confidence's halluc. AUROC",
}


def for_print(context: Context, table: Table) -> None:
    label_runs(context, table)
    table.page_headings |= _HEADINGS
    if table.name in _ALWAYS:
        table.summary = _ALWAYS[table.name](table)
    elif table.name in _IF_LONG and len(table.rows) > LONG:
        table.summary = _IF_LONG[table.name](table)


def _veto(table: Table) -> Table | None:
    records = []
    for head, splits in grouped(table, "evidence"):
        record = head | {"splits": len(splits), "selector": sum(each["risk"] != head["evidence"] for each in splits)}
        for metric in _OVER_SPLITS:
            values = [split[metric] for split in splits if split[metric] is not None]
            record[f"{metric}_mean"], record[f"{metric}_sd"] = (
                (fmean(values), pstdev(values)) if values else (None, None)
            )
        records.append(record)
    headings = {"splits": ("Splits", "All"), "selector": ("Splits", "Selector chosen")} | {
        f"{metric}_{word.lower()}": (group, word) for metric, group in _OVER_SPLITS.items() for word in ("Mean", "SD")
    }
    note = "Mean and population SD over the splits that have the metric."
    if short := summary(table, records, note, page_headings=headings):
        said = tuple(f"{run}: the selector is chosen" for run in table.runs)  # now in its columns
        short.notes = [note for note in short.notes if not note.startswith(said)]
    return short


def _curves(table: Table) -> Table | None:
    names = {share: f"error_at_{100 * share:.0f}" for share in _CURVE_POINTS}
    records = [
        head | {names[point["coverage"]]: point["selective_error"] for point in curve if point["coverage"] in names}
        for head, curve in grouped(table, "risk", "n")
    ]
    headings = {name: ("Selective error at coverage", f"{share:.0%}") for share, name in names.items()}
    return summary(table, records, "Five points of each curve.", page_headings=headings)


def _agreement(table: Table) -> Table | None:
    records = []
    for head, pairs in grouped(table, "risk"):
        found = [pair["spearman"] for pair in pairs if pair["spearman"] is not None]
        spread: Record = {"least": min(found), "mean": fmean(found), "most": max(found)} if found else {}
        records.append(head | {"pairs": len(found)} | spread)
    headings = {name: ("Spearman", name.capitalize()) for name in ("least", "mean", "most")}
    return summary(table, records, "Over the pairs of templates.", page_headings=headings)


def _at_usual_coverage(table: Table) -> Table | None:
    if len({record["coverage"] for record in table.records()} - {None}) < 2:
        return None
    short = subset(table, lambda record: record["coverage"] in (COVERAGE, None), "One of three coverages.")
    if short:
        short.title = short.title.replace("70, 80 and 90%", f"{COVERAGE:.0%}")
    return short


def _headline_metrics(table: Table) -> Table | None:
    shown = ("selective_accuracy", "hallucination_auroc")
    return subset(table, lambda record: record["metric"] in shown, "Two of five metrics.")


_Summariser = Callable[[Table], Table | None]
_ALWAYS: dict[str, _Summariser] = {"recap_veto": _veto, "recap_curves": _curves}
_IF_LONG: dict[str, _Summariser] = {
    **dict.fromkeys(("recap_main", "recap_family", "recap_relation"), _at_usual_coverage),
    **dict.fromkeys(("recap_intervals", "recap_paired", "recap_prompts"), _headline_metrics),
    "recap_prompt_agreement": _agreement,
    "recap_ablation": lambda table: subset(table, lambda row: row["direct_answer"] == "all", "On all samples only."),
}
