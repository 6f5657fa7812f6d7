"""RECAP's tables."""

import re
from collections.abc import Callable, Sequence
from itertools import product
from statistics import fmean, pstdev

from seerdb.reports.context import Context, TableSpec
from seerdb.reports.names import label_runs, natural_key
from seerdb.reports.recap import resampling
from seerdb.reports.recap.resampling import Chosen, at_coverage, chosen_risks, with_choices
from seerdb.reports.recap.selective import COVERAGE
from seerdb.reports.render.printed import LONG, Values, grouped, subset, summary
from seerdb.reports.render.table import Table
from seerdb.store.sql import identifier, literal

# On a printed page: headings, and summaries of the long tables.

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


def _for_print(context: Context, table: Table) -> None:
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
        spread: Values = {"least": min(found), "mean": fmean(found), "most": max(found)} if found else {}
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


# The tables.

RISKS = (
    "confidence", "prompt_sc", "vcd_claim_contrast", "vcd_visual_contrast", "vcd_selector",
    "constraint_bidirectional", "constraint_bidirectional_flip", "constraint_combined", "constraint_combined_flip",
    "recap_claim_delta", "recap_anti_delta", "recap_img_pair", "recap_text_pair", "recap_pair_delta",
    "recap_evidence", "recap_no_claim_only", "recap_answer_conditioned",
    "selector_claim_delta", "selector_pair_delta", "selector_answer_conditioned", "recap_selector",
)  # fmt: skip
_VCD = ("vcd_visual_contrast", "vcd_selector")
MECHANISMS = (
    "confidence", "recap_claim_delta", "recap_img_pair", "recap_pair_delta",
    "recap_evidence", "recap_answer_conditioned", "recap_selector",
)  # fmt: skip
_BY_SCALE = {"selective_accuracy": "Selective accuracy", "hallucination_auroc": "Hallucination AUROC"}
RISK_ORDER = f"list_position({list(RISKS)}, risk), risk"
_SHARES = "Metrics are shares from 0 to 1. A hallucination is a yes where the truth is no; n counts the samples that have the risk."
_RESAMPLED = "At {coverage} coverage. The 95% intervals resample images ({draws}), with each sample's risks held fixed."


def headline_risks(context: Context) -> Sequence[str]:
    """With the VCD rows only when every chosen run has them."""
    if risks := chosen_risks(context):
        return risks
    having = context.remembered(f"SELECT run FROM recap_cost WHERE variant = 'vcd' AND {context.chosen('recap')}")
    return (
        "confidence",
        *(_VCD if len(having) == len(context.of_method("recap")) else ()),
        "recap_evidence",
        "recap_selector",
        *context.added("risk"),
    )


def _of_risks(context: Context, view: str, risks: Sequence[str], order: str) -> Table:
    wanted = ", ".join(map(literal, risks))
    return context.table(
        f"SELECT * FROM {at_coverage(context, view)} WHERE {context.chosen('recap')} AND risk IN ({wanted}) "
        f"ORDER BY {context.run_order()}, {order}"
    )


def _headline(view: str, order: str) -> Callable[[Context], Table]:
    return lambda context: _of_risks(context, view, headline_risks(context), order.format(risk=RISK_ORDER))


def _main(context: Context) -> Table:
    table = _headline("recap_main", "coverage, {risk}")(context)
    shown = {record["run"] for record in table.records()}
    for run in context.of_method("recap"):
        if run.run not in shown:  # so that a run with no answer yet is seen, and marked
            table.rows.append([run.run, run.model, run.dataset, None, None, 0, *[None] * (len(table.columns) - 6)])
    left_out = context.rows(
        f"SELECT run, relation, count(*) AS n FROM _run_samples WHERE {context.chosen('recap')} AND NOT has_probes(family) "
        "GROUP BY ALL ORDER BY run, n DESC, relation"
    )
    for name in dict.fromkeys(row["run"] for row in left_out):
        counts = ", ".join(f"{row['relation']} {row['n']:,}" for row in left_out if row["run"] == name)
        table.notes.append(f"{name} leaves out the relations that RECAP has no probes for: {counts}.")
    return table


def _matrix(metric: str) -> Callable[[Context], Table]:
    def build(context: Context) -> Table:
        risks = chosen_risks(context) or MECHANISMS
        cells = ", ".join(
            f"any_value({metric}) FILTER (risk = {literal(risk)}) AS {identifier(risk)}" for risk in risks
        )
        return context.table(
            f"SELECT run, model, dataset, n, {cells} FROM _metrics_together([{', '.join(map(literal, risks))}]) "
            f"WHERE {context.chosen('recap')} GROUP BY run, model, dataset, n ORDER BY {context.run_order()}"
        )

    return build


def _billions(model: str) -> float:
    """A model's size as its name states it, or infinity."""
    size = re.search(r"(?<![a-z\d.])(\d+(?:\.\d+)?)([bm])(?![a-z])", model.rpartition("/")[2].lower())
    return float(size[1]) / (1000 if size[2] == "m" else 1) if size else float("inf")


def _scale(context: Context) -> Table:
    risks, cells, headings = chosen_risks(context) or ("confidence", "recap_selector"), [], {}
    for (metric, group), risk in product(_BY_SCALE.items(), risks):
        label = "selector" if risk == "recap_selector" else risk
        cells.append(f"any_value({metric}) FILTER (risk = {literal(risk)}) AS {identifier(f'{label}_{metric}')}")
        headings[f"{label}_{metric}"] = (group, label.replace("_", " ").capitalize())
    table = context.table(
        f"SELECT run, model, dataset, n, direct_accuracy, direct_fpr, {', '.join(cells)} "
        f"FROM _metrics_together([{', '.join(map(literal, risks))}], share := {Chosen(context.choices).coverage!r}) "
        f"WHERE {context.chosen('recap')} GROUP BY ALL"
    )
    table.page_headings |= headings
    table.rows.sort(key=lambda row: (row[2], _billions(row[1]), natural_key(row[0])))
    return table


def _view(view: str, order: str = "") -> Callable[[Context], Table]:
    return lambda context: context.view(view, order, "recap")


def _add_progress(context: Context, table: Table) -> None:
    """RECAP's `n` has only the answered samples, so an unfinished run's rows say of how many."""
    if unfinished := [run for run in table.runs if context.has_mark(run, "incomplete")]:
        rows = context.remembered(
            "SELECT run, count(prediction) FILTER (waits IS NULL) AS answered, count(*) AS n FROM _recap_direct "
            "LEFT JOIN (SELECT DISTINCT run_id, position, true AS waits FROM _waiting) USING (run_id, position) GROUP BY run"
        )
        counts = {row["run"]: f"{row['answered']:,} of {row['n']:,}" for row in rows if row["run"] in unfinished}
        table.add_column("run_answered", [counts.get(row["run"]) for row in table.records()], after=table.columns[-2])


def _spec(name: str, title: str, build: Callable[[Context], Table], note: str = _SHARES) -> TableSpec:
    """The title and the note may name what a user chooses, as `with_choices` reads it."""

    def finish(context: Context, table: Table) -> None:
        table.title, table.notes[0] = with_choices(title, context), with_choices(note, context)
        if name in ("family", "relation", "ablation", "prompts") and context.choices.coverage is not None:
            table.notes.insert(1, with_choices("At {coverage} coverage.", context))
        _add_progress(context, table)
        _for_print(context, table)

    return TableSpec(
        f"recap_{name}",
        with_choices(title),
        "recap",
        build,
        notes=(with_choices(note),),
        finish=finish,
        across_runs=name in ("scale", "transfer"),
    )


TABLES = [
    _spec("main", "RECAP against confidence, at {coverages} coverage", _main),
    _spec("family", "RECAP by family", _headline("recap_by_family", "family, coverage, {risk}")),
    _spec("relation", "RECAP by relation", _headline("recap_by_relation", "relation, coverage, {risk}")),
    _spec(
        "scale",
        "RECAP by model size, at {coverage} coverage",
        _scale,
        _SHARES.replace("the risk.", "all of the row's risks."),
    ),
    _spec(
        "ablation",
        "Every risk, also by direct answer",
        lambda context: _of_risks(
            context,
            "recap_ablation",
            chosen_risks(context) or (*RISKS, *context.added("risk")),
            f"{RISK_ORDER}, direct_answer",
        ),
    ),
    _spec(
        "mechanism",
        "Hallucination AUROC of each mechanism",
        _matrix("hallucination_auroc"),
        "n counts the samples that have all of the row's risks.",
    ),
    _spec(
        "aurc",
        "Area under the risk-coverage curve",
        _matrix("aurc"),
        "Lower is better. n counts the samples that have all of the row's risks.",
    ),
    _spec("curves", "Risk-coverage curves", _headline("recap_curves", "{risk}, coverage")),
    _spec("intervals", "Intervals of RECAP's metrics", resampling.intervals, _RESAMPLED),
    _spec(
        "paired",
        "RECAP's selector minus each baseline",
        resampling.paired,
        f"{_RESAMPLED} Calls are likelihood calls per sample.",
    ),
    _spec(
        "flips",
        "Answers that constrained prompts change",
        _view("recap_flips", "variant"),
        "Rates are shares from 0 to 1.",
    ),
    _spec(
        "cost",
        "Cost of the probes",
        _view("recap_cost", "variant"),
        "A likelihood call scores one continuation; a call is a distinct request.",
    ),
    _spec(
        "low_cost",
        "Low-cost check",
        _view("recap_low_cost"),
        "The smaller count is shown only where every risk equals the full cache's.",
    ),
    _spec(
        "veto",
        "Confidence veto on image-disjoint splits",
        resampling.veto,
        "The selector is used when, on the calibration half, direct hallucination FPR is below 0.5 and confidence's "
        "hallucination AUROC above it (one-sided 97.5% bounds, {draws}). Metrics are of the test half, at {coverage} coverage.",
    ),
    _spec(
        "prompts",
        "Robustness to the prompt",
        _headline("recap_prompts", "{risk}, metric"),
        "Mean and population SD over four fixed templates.",
    ),
    _spec(
        "prompt_agreement",
        "Agreement between prompts",
        _headline("recap_prompt_agreement", "{risk}, template, other_template"),
        "Spearman correlation of the samples' risks.",
    ),
    _spec(
        "transfer",
        "Image-disjoint transfer",
        resampling.transfer,
        "removed counts the target's samples whose image a source dataset shares. "
        "frozen takes its ranks and its {coverage} threshold from the source run.",
    ),
]
