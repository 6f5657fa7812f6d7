"""In a table of accuracies, the scores of runs whose answers may be partly right: points, and estimates of numbers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from seerdb.reports.context import Context
from seerdb.reports.render.table import Table
from seerdb.reports.statistics import add_bounds
from seerdb.reports.tables.benchmarks import CREDIT, PARTIAL_CREDIT, POINTING, aggregation_note
from seerdb.reports.tables.measures import Compared, Measure
from seerdb.store.sql import literal

_OF_ACCURACY = re.compile(r"(baseline_)?accuracy(_low|_high)?|gain(_low|_high)?|p|fixed|broken|f1|yes_rate")
_NOTES = {
    POINTING: "For points, score is the mean over samples of the share of their points that lie inside the mask; any p is of its gain.",
    "mra": "For estimates, score is mean relative accuracy, which for a choice is its accuracy; any p is of its gain.",
    CREDIT: "Where another tool gave partial credit, score is the mean of its values, or the accuracy under any other policy.",
}
# Groups weigh as in `_benchmark_cells`. A table with no policies is of seerdb's grading.
_SAMPLES = """
WITH chosen AS (FROM _counted_decisions WHERE correct IS NOT NULL AND run IN ({runs}))
SELECT
    run, policy, if(run IN (SELECT run FROM _tool_gradings), is_baseline, is_final) AS is_final, is_baseline,
    _slice({field}, metadata, answer, relation, family, label_value) AS slice,
    position, image_id AS image, points, out_of, chance,
    _metadata_field(metadata, CASE WHEN {field} IS NULL THEN mean_over[1] END) AS major,
    _metadata_field(metadata, CASE WHEN {field} IS NULL OR {field} = mean_over[1] THEN mean_over[2] END) AS minor
FROM _with_points('chosen', NULL::VARCHAR) LEFT JOIN _labelled({field}) USING (dataset, sample_id)
WHERE in_overall OR {field} IS NOT NULL ORDER BY run, policy, position"""


def _credited_runs(context: Context) -> dict[str, dict[str, Any]]:
    """With their benchmarks."""
    rows = context.remembered(
        "SELECT run, metric, benchmark, mean_over, leave_out FROM _benchmark_runs "
        f"WHERE {context.chosen()} AND metric IN {PARTIAL_CREDIT} ORDER BY run"
    )
    return {row["run"]: row for row in rows}


def drop_accuracies(context: Context, table: Table) -> bool:
    """Of the runs with partial credit, and says whether it has any. A column that is then empty goes."""
    runs, place = _credited_runs(context), table.columns.index("run")
    if not (rows := [row for row in table.rows if row[place] in runs]):
        return False
    names = list(filter(_OF_ACCURACY.fullmatch, table.columns))
    for row in rows:
        row[:] = [None if name in names else value for name, value in zip(table.columns, row, strict=True)]
    if len(rows) == len(table.rows):
        table.drop_columns(*names)
    shown = [runs[row[place]] for row in rows]
    table.notes += dict.fromkeys(_NOTES[run["metric"]] for run in shown)
    table.notes += dict.fromkeys(filter(None, map(aggregation_note, shown)))
    return True


def with_scores(context: Context, table: Table, field: str | None = None) -> Table:
    """Its rows are by `run`, and perhaps by `policy` and by the `slice` of a field."""
    records, credited = table.records(), _credited_runs(context)
    if not (runs := sorted({record["run"] for record in records}.intersection(credited))):
        return table
    drop_accuracies(context, table)
    samples: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    baselines = {}
    query = _SAMPLES.format(runs=", ".join(map(literal, runs)), field=literal(field) if field else "NULL::VARCHAR")
    for sample in context.rows(query):
        if sample["is_baseline"]:
            baselines[sample["run"]] = sample["policy"]
        if "policy" in table.columns or sample["is_final"]:
            samples[sample["run"], sample["policy"] if "policy" in table.columns else None, sample["slice"]].append(
                sample
            )

    def measure(record: dict[str, Any], policy: str | None) -> Measure:
        metric = credited.get(record["run"], {}).get("metric", POINTING)  # any other run has no samples here
        return Measure(samples[record["run"], policy, record.get("slice", "all")], metric, context.choices)

    measures = [measure(record, record.get("policy")) for record in records]
    table.add_column("score", [None if each.value is None else 100 * each.value for each in measures], after="answered")
    add_bounds(table, "score", [each.interval for each in measures])
    gains = [
        own.against(measure(record, baseline))
        if (baseline := baselines.get(record["run"])) != record.get("policy")
        else None
        for own, record in zip(measures, records, strict=True)
    ]
    if any(gains):
        table.add_column("score_gain", [each.gain if each else None for each in gains], after="score_high")
        add_bounds(table, "score_gain", [each.test if each else None for each in gains])
        add_p_values(context, table, gains)
    return table


def add_p_values(context: Context, table: Table, gains: Sequence[Compared | None]) -> None:
    """In the rows of runs with partial credit, `p` is that of `score_gain`."""
    if "p" not in table.columns:
        table.add_column("p", [None] * len(gains), after="score_gain_high")
    runs, run, p = _credited_runs(context), table.columns.index("run"), table.columns.index("p")
    for row, gain in zip(table.rows, gains, strict=True):
        if gain and row[run] in runs:
            row[p] = gain.test.p
