"""The table by category, with a benchmark's official score."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from seerdb.reports.context import Choices, Context, TableSpec
from seerdb.reports.counted import Counted
from seerdb.reports.gains import drop_if_zero, note_few_images
from seerdb.reports.graders import grader_notes, reply_notes
from seerdb.reports.page_names import label_runs
from seerdb.reports.render.table import Table
from seerdb.reports.statistics import Estimate, Images, Ratio, accuracy_estimate, ratios_estimate

_NOTE = (
    "In percent. An unparsed or refused reply is wrong. The 95% interval allows for samples that share an image: a modified Wilson's "
    "for an accuracy, and a bootstrap over images for any other score. plain_accuracy is the share of right answers."
)


def _runs(context: Context) -> list[dict[str, Any]]:
    return context.rows(
        f"SELECT run, benchmark, is_split, mean_over, leave_out FROM _benchmark_runs WHERE {context.chosen()} ORDER BY run"
    )


def _build(context: Context) -> Table:
    table = context.table(
        "SELECT s.* FROM benchmark_scores s JOIN _benchmark_runs USING (run) "
        f"WHERE {context.chosen()} ORDER BY {context.run_order()}, list_position(fields, field) NULLS LAST, category"
    )
    _add_intervals(context, table)
    table.notes += dict.fromkeys(filter(None, map(_aggregation_note, _runs(context))))
    table.notes += dict.fromkeys(
        f"{row['run']} does not give {row['benchmark']}'s official score: {row['caveat']}."
        for row in table.records()
        if row["benchmark"] and row["caveat"]
    )
    table.notes += wording_notes(context) + reply_notes(context) + grader_notes(context)
    table.drop_columns("benchmark", "caveat")
    drop_if_zero(table, "refused")
    return table


def _aggregation_note(run: dict[str, Any]) -> str | None:
    rules = [f"is the mean over {' of the mean over '.join(run['mean_over'])}"] if run["mean_over"] else []
    rules += [f"leaves out {field} {', '.join(values)}" for field, values in run["leave_out"]]
    return f"{run['benchmark']}'s overall score {', and '.join(rules)}." if rules else None


def official_score_notes(context: Context) -> list[str]:
    """For tables of plain accuracy."""
    rows = context.remembered(
        f"SELECT DISTINCT benchmark FROM _benchmark_runs WHERE {context.chosen()} "
        "AND (NOT is_plain OR control IS NOT NULL) ORDER BY benchmark"
    )
    return [f"{row['benchmark']}'s official score is not this accuracy: see benchmark_scores." for row in rows]


def wording_notes(context: Context) -> list[str]:
    rows = context.remembered(
        "SELECT DISTINCT benchmark FROM _benchmark_runs b JOIN _runs USING (run_id, run) "
        f"WHERE {context.chosen()} AND (provenance ->> '$.protocol.authors_wording') IS NOT NULL AND EXISTS ("
        "FROM _steps t WHERE t.run_id = b.run_id AND contains(prompt, provenance ->> '$.protocol.instruction')) ORDER BY ALL"
    )
    named = " and ".join(row["benchmark"] for row in rows)
    return [f"For {named}, the instruction on how to answer is seerdb's wording of the authors'."] if rows else []


def _add_intervals(context: Context, table: Table) -> None:
    totals = context.rows(
        "SELECT run, field, category, major, minor, image_id AS image, "
        "sum(points)::BIGINT AS points, sum(out_of)::BIGINT AS out_of "
        f"FROM _benchmark_cells WHERE {context.chosen()} AND answered "
        "GROUP BY run, field, category, major, minor, image_id"
    )
    by_row = defaultdict(list)
    for total in totals:
        by_row[total["run"], total["field"], total["category"]].append(total)
    found = [
        score_estimate(by_row[row["run"], row["field"], row["category"]], row["metric"], context.choices)
        for row in table.records()
    ]
    table.add_column("score_high", [each and 100 * each.high for each in found], after="score")
    table.add_column("score_low", [each and 100 * each.low for each in found], after="score")
    note_few_images(table, (len({total["image"] for total in own}) for own in by_row.values()))


def score_estimate(totals: list[dict[str, Any]], metric: str, choices: Choices) -> Estimate | None:
    """From the `points` and `out_of` of each `image` in each `major` and `minor` group."""
    if not (ratios := as_ratios(totals)):
        return None
    if len(ratios) == 1 and metric.endswith("accuracy"):
        kinds = Counter((total["out_of"], total["points"]) for total in totals)
        return accuracy_estimate([Images(size, right, 0, count) for (size, right), count in kinds.items()])
    return ratios_estimate(list(ratios.values()), choices.draws, choices.seed)


def as_ratios(totals: Iterable[dict[str, Any]]) -> dict[tuple[str, str], Ratio]:
    """By group. A score is the mean over its major groups of the mean over their minor ones."""
    groups: dict[tuple[str, str], dict[str, tuple[int, int]]] = defaultdict(dict)
    for total in totals:
        groups[total["major"], total["minor"]][total["image"]] = total["points"], total["out_of"]
    minors = Counter(major for major, _ in groups)
    return {key: Ratio(1 / (len(minors) * minors[key[0]]), groups[key]) for key in sorted(groups)}


def follows_main_table(context: Context) -> bool:
    """Only for a dataset with an entry or with letters: programs expect the main table alone of any other."""
    return not context.by and bool(
        context.rows(
            f"SELECT run FROM _benchmark_runs WHERE {context.chosen()} "
            f"AND is_split AND (len(sizes) > 0 OR {context.chosen('qa')} "
            "AND (benchmark IS NOT NULL OR dataset_id IN (SELECT dataset_id FROM _samples WHERE lettered)))"
        )
    )


COUNTED = Counted(
    "FROM _benchmark_cells",
    ["field", "category"],
    ["answered", "plain_accuracy", "unparsed", "refused", "failed", "pending"],
)
TABLE = TableSpec(
    "benchmark_scores",
    "Scores by category",
    None,
    _build,
    r"score.*|plain_accuracy",
    (_NOTE,),
    finish=label_runs,
    is_wanted=lambda context: any(run["is_split"] for run in _runs(context)),
)
