"""Metrics, a benchmark's or a user's; the notes on how replies were graded; and the table of scores by category."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from seerdb.core.errors import USER_CODE_FAULTS, InputError, described, first_few, unknown
from seerdb.core.extensions import installed, is_extension, load_extension
from seerdb.core.tags import assigned
from seerdb.reports.base import scoring_reports
from seerdb.reports.context import Choices, Context, Counted, Metrics, TableSpec
from seerdb.reports.names import label_runs
from seerdb.reports.render.table import Table
from seerdb.reports.statistics import (
    Estimate,
    Ratio,
    accuracy_estimate,
    add_bounds,
    note_few_images,
    ratios_estimate,
    tallied,
)
from seerdb.reports.tables.marks import INCLUDED

# Splitting a table by a field of the samples, and users' own metrics, for runs of any method.

POINTING = "pointing"  # the metric of any dataset with masks
CREDIT = "credit"  # that of a run to whose samples another tool gave values between 0 and 1
PARTIAL_CREDIT = (POINTING, "mra", CREDIT)  # metrics beside which the share of wholly right answers would mislead
_WHOLE_CREDIT = 255 * 720720  # as the macro of that name has it
BUILT_IN = {
    "official": "the benchmark's own metric",
    "accuracy": "accuracy",
    "f1": "F1 of yes",
    "mra": "mean relative accuracy",
    "caa": "chance-adjusted accuracy",
    POINTING: "the share of points inside the mask",
    CREDIT: "the mean of another tool's values",
}
# For a user's metric, of decisions. The two are equal just where the sample is right, whichever accepted answer it gave.
PREDICTION_AND_ANSWER = (
    "coalesce(prediction, '') AS prediction, CASE WHEN correct THEN prediction ELSE answer END AS answer"
)


def built_in_metrics() -> list[str]:
    return [*BUILT_IN, *(metric for report in scoring_reports().values() for metric in report.cell_metrics)]


def metric_names(given: str | None) -> list[str]:
    """A method's own may be several, with commas between."""
    return list(dict.fromkeys(name.strip() for name in (given or "").split(",") if name.strip()))


def is_built_in(given: str) -> bool:
    return any(name in built_in_metrics() and not is_extension("metric", name) for name in metric_names(given))


def own_metrics(references: Sequence[str]) -> Metrics:
    named = assigned("--metric", [f"{name.rpartition(':')[2]}={name}" for name in references])
    for name in references:
        if not is_extension("metric", name):
            raise InputError(
                f"{unknown('metric', name, [*built_in_metrics(), *installed('metric')])} Give your own as module:name."
            )
    return {column: load_extension("metric", name) for column, name in named.items()}


def field_to_split_by(context: Context, method: str | None = None) -> str:
    """A label is `label.KEY`, or its key alone where no other field has that name."""
    keys = context.rows(f"""
        SELECT DISTINCT unnest(json_keys(metadata)) AS field FROM _run_samples WHERE {context.chosen(method)}
        UNION SELECT 'label.' || key FROM _sample_labels JOIN _run_settings USING (dataset_id) WHERE {context.chosen(method)}
    """)
    fields = {"answer", "relation", "family", *(row["field"] for row in keys)}
    if not (named := [field for field in (str(context.by), f"label.{context.by}") if field in fields]):
        raise unknown("field", str(context.by), fields)
    context.used.add("by")
    return named[0]


def name_the_slices(table: Table, field: str) -> None:
    taken = field in (*table.columns, "marks")
    table.columns[table.columns.index("slice")] = f"{field} (field)" if taken else field


def add_own_metrics(
    context: Context, table: Table, source: str, keys: Sequence[str], columns: str = PREDICTION_AND_ANSWER
) -> None:
    """A column for each. `source` has the samples, which stand in the row that has their `run` and `keys`."""
    context.used.add("metric")
    if not context.metrics:
        return
    keys, by_row = ["run", *(key for key in keys if key in table.columns)], defaultdict(list)
    answered = f"FROM {source} WHERE correct IS NOT NULL AND {context.chosen()} ORDER BY position"
    for sample in context.rows(f"SELECT {', '.join(keys)}, {columns} {answered}"):
        by_row[tuple(sample[key] for key in keys)].append(sample)
    samples = [by_row[tuple(record[key] for key in keys)] for record in table.records()]
    for name, metric in context.metrics.items():
        table.add_column(name, [measured(name, metric, own) if own else None for own in samples])


def measured(name: str, metric: Callable[..., Any], samples: Sequence[dict[str, Any]]) -> float:
    try:
        function: Any = metric() if inspect.isclass(metric) else metric
        return float(function([row["prediction"] for row in samples], [row["answer"] for row in samples]))
    except USER_CODE_FAULTS as error:
        raise InputError(
            f"Metric '{name}' failed ({described(error)}). It takes the predictions and the answers, and returns a number."
        ) from None


# What a table must say of how its runs were asked, graded and scored.


def grader_notes(context: Context) -> list[str]:
    rows = context.remembered(
        "SELECT if((settings ->> 'answer') = 'generate', grader, NULL) AS read_by, list(run ORDER BY run) AS runs "
        "FROM _run_settings JOIN (SELECT run_id, settings FROM _runs) USING (run_id) "
        f"WHERE {context.chosen()} AND method = 'qa' GROUP BY read_by ORDER BY read_by"
    )
    graded, notes = [row for row in rows if row["read_by"]], []
    if len(graded) > 1:
        listed = "; ".join(f"'{row['read_by']}' for {first_few(row['runs'])}" for row in graded)
        notes.append(f"These runs have different graders: {listed}. `seerdb regrade` makes them alike.")
    if 0 < len(graded) < len(rows):
        notes.append(f"The likeliest option is the answer in {first_few(rows[-1]['runs'])}; other runs wrote replies.")
    return notes


def reply_notes(context: Context) -> list[str]:
    """For a table of each sample's first reply."""
    cut_off = context.remembered(
        f"SELECT run, count(*) AS n FROM _qa_answers WHERE cut_off AND {context.chosen('qa')} GROUP BY run ORDER BY run"
    )
    return [f"In {row['run']}, the token limit cut off {row['n']:,} of the replies." for row in cut_off] + [
        f"This is the first of {run.run}'s {repeats} repeats; the table qa_repeats has their mean and their vote."
        for run in context.of_method("qa")
        if (repeats := run.settings.get("repeats", 1)) > 1
    ]


def tool_notes(context: Context, is_theirs: bool) -> list[str]:
    """Whose grading a table shows that has no column for the policy. `is_theirs` if that is of final answers."""
    rows = context.remembered(
        "SELECT tool, has_verdicts, stands, list(run ORDER BY run) AS runs "
        f"FROM _tool_gradings WHERE {context.chosen()} GROUP BY ALL ORDER BY ALL"
    )
    whose: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        words = f"{row['tool']}'s" if is_theirs and row["has_verdicts"] else "seerdb's"
        if is_theirs and row["stands"]:
            words += f", and the overall score is as {row['tool']} gave it"
        whose[words] += row["runs"]
    return [f"For {first_few(runs)} the grading is {words}; tool_scores has both." for words, runs in whose.items()]


def official_score_notes(context: Context) -> list[str]:
    """For tables of plain accuracy."""
    rows = context.remembered(
        f"SELECT DISTINCT benchmark FROM _benchmark_runs WHERE {context.chosen()} "
        f"AND (NOT is_plain OR control IS NOT NULL) AND metric NOT IN {PARTIAL_CREDIT} ORDER BY benchmark"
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


# The table by category, with a benchmark's official score.

_NOTE = (
    "In percent. An unparsed or refused reply is wrong. The 95% interval allows for samples that share an image: a modified Wilson's "
    "for an accuracy or for points, and a bootstrap over images for any other score. plain_accuracy is the share of right answers."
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
    table.notes += dict.fromkeys(filter(None, map(aggregation_note, _runs(context))))
    table.notes += dict.fromkeys(
        f"{row['run']} does not give {row['benchmark']}'s official score: {row['caveat']}."
        for row in table.records()
        if row["benchmark"] and row["caveat"]
    )
    table.notes += (
        tool_notes(context, is_theirs=True) + wording_notes(context) + reply_notes(context) + grader_notes(context)
    )
    table.drop_columns("benchmark", "caveat")
    if all(row["metric"] == POINTING for row in table.records()):
        table.drop_columns("plain_accuracy")
    table.drop_if_zero("refused")
    return table


def _aggregation(benchmark: dict[str, Any]) -> tuple[str, list[str]]:
    """In words: the means that its overall score takes, and the groups that it leaves out."""
    means = " of ".join(f"the mean over {field}" for field in benchmark["mean_over"])
    return means, [f"{field} {', '.join(values)}" for field, values in benchmark["leave_out"]]


def aggregation_note(benchmark: dict[str, Any]) -> str | None:
    means, left_out = _aggregation(benchmark)
    rules = ([f"is {means}"] if means else []) + [f"leaves out {group}" for group in left_out]
    return f"{benchmark['benchmark']}'s overall score {', and '.join(rules)}." if rules else None


def described_metric(benchmark: dict[str, Any], metric: str) -> str:
    """Its overall score as a phrase, such as "the mean over category of F1 of yes"."""
    means, left_out = _aggregation(benchmark)
    words = [f"{means} of" if means else "", benchmark["control"], metric, *(f"without {group}" for group in left_out)]
    return " ".join(filter(None, words))


def _add_intervals(context: Context, table: Table) -> None:
    totals = context.rows(
        "SELECT run, field, category, major, minor, image_id AS image, "
        "sum(points)::BIGINT AS points, sum(out_of)::BIGINT AS out_of "
        f"FROM _benchmark_cells WHERE {context.chosen()} AND answered "
        "AND (field IS NOT NULL OR run NOT IN (SELECT run FROM _tool_gradings WHERE stands)) "
        "GROUP BY run, field, category, major, minor, image_id"
    )
    by_row = defaultdict(list)
    for total in totals:
        by_row[total["run"], total["field"], total["category"]].append(total)
    found = [
        score_estimate(by_row[row["run"], row["field"], row["category"]], row["metric"], context.choices)
        for row in table.records()
    ]
    add_bounds(table, "score", found)
    note_few_images(table, (len({total["image"] for total in own}) for own in by_row.values()))


def score_estimate(totals: list[dict[str, Any]], metric: str, choices: Choices) -> Estimate | None:
    """From the `points` and `out_of` of each `image` in each `major` and `minor` group."""
    if not (ratios := as_ratios(totals)):
        return None
    if len(ratios) == 1 and metric.endswith("accuracy"):
        return accuracy_estimate(tallied((total["out_of"], total["points"], 0) for total in totals))
    if len(ratios) == 1 and metric in (POINTING, CREDIT):  # a bootstrap's is too narrow for a low score
        whole = [(total["out_of"] // _WHOLE_CREDIT, total["points"] / _WHOLE_CREDIT, 0) for total in totals]
        return accuracy_estimate(tallied(whole))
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
    shown_as=lambda record, _: {"gold": "any"} if INCLUDED in record.get("marks", "") else {},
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
    over_all_samples=lambda context, run: {"dataset": run.dataset} in context.remembered("FROM _whole_benchmarks"),
)
