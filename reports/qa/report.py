"""Question answering's tables, explanations and result files."""

import json
from collections.abc import Sequence
from typing import Any

from seerdb.reports.base import REASONS, Report
from seerdb.reports.context import Context, Counted, NotApplicable, Record, TableSpec
from seerdb.reports.names import label_runs
from seerdb.reports.qa import tool_scores
from seerdb.reports.render.table import Table
from seerdb.reports.sample import SampleTrace
from seerdb.reports.statistics import GAIN, GAIN_NOTE, add_interval, drop_repeated_baseline, image_counts
from seerdb.reports.tables.benchmarks import (
    PARTIAL_CREDIT,
    add_own_metrics,
    field_to_split_by,
    grader_notes,
    name_the_slices,
    official_score_notes,
    reply_notes,
    tool_notes,
)
from seerdb.reports.tables.marks import as_text, stored_marks
from seerdb.reports.tables.partial_credit import with_scores
from seerdb.store.database import Database
from seerdb.store.sql import literal

_NOTE = (
    "In percent; cost in US dollars. The 95% interval is a modified Wilson's, which allows for samples that share an image. "
    "An unparsed or refused reply is wrong. F1 and the yes-rate are over yes/no questions."
)


def _with_interval(context: Context, table: Table, by: str | None = None) -> Table:
    field = literal(by) if by else "NULL::VARCHAR"
    counts = image_counts(context, f"_qa_slices({field})", "slice", "correct::INTEGER")
    whole = "slice" not in table.columns
    if whole:
        table.add_column("slice", ["all"] * len(table.rows))
    add_interval(table, counts, ("run", "slice"), "accuracy")
    columns = "coalesce(prediction, '') AS prediction, graded_answer AS answer"
    add_own_metrics(context, table, f"_qa_slices({field})", ["slice"], columns)
    table.drop_if_zero("refused")
    table.notes += tool_notes(context, is_theirs=False)
    table.notes += reply_notes(context) + grader_notes(context) + official_score_notes(context)
    with_scores(context, table, by)
    if whole:
        table.drop_columns("slice")
    return table


def _main(context: Context) -> Table:
    return _by(context) if context.by else _with_interval(context, context.view("qa_main", method="qa"))


def _by(context: Context) -> Table:
    if not context.by:
        raise NotApplicable("This table needs --by FIELD: a metadata column, label.KEY, or answer, relation or family.")
    field = field_to_split_by(context, "qa")
    table = _with_interval(context, context.view(f"qa_by({literal(field)})", "slice", "qa"), field)
    name_the_slices(table, field)
    return table


_PERCENT = r"accuracy.*|score.*|f1|yes_rate"
_MAIN = TableSpec("qa_main", "Question answering", "qa", _main, _PERCENT, (_NOTE,), finish=label_runs)
_BY_FIELD = TableSpec(
    "qa_by", "Question answering by a field", "qa", _by, _PERCENT, (_NOTE,), finish=label_runs, across_runs=True
)
_POLICIES = ("direct", "circular", "blind", "mirror", "single_frame", "majority")


def _has_controls(context: Context) -> bool:
    return any(run.settings.get("controls") for run in context.of_method("qa"))


def _controls(context: Context) -> Table:
    if not _has_controls(context):
        raise NotApplicable("No chosen run has a control. To add them: seerdb resume RUN --set controls=all")
    table = context.view("qa_controls", f"list_position({list(_POLICIES)}, policy)", "qa")
    table.drop_if_zero("refused")
    drop_repeated_baseline(table)
    controls = "(FROM _counted('_qa_decisions') WHERE NOT is_baseline)"
    counts = image_counts(context, controls, "policy", GAIN)
    table.notes += official_score_notes(context)
    return with_scores(context, add_interval(table, counts, ("run", "policy")))


_CONTROLS = TableSpec(
    "qa_controls",
    "Does the model look?",
    "qa",
    _controls,
    r".*accuracy|gain.*|score.*",
    (
        GAIN_NOTE,
        "circular is right only if every rotation of the options is, so its gain is at most 0, whatever its interval. "
        "`changed` counts the samples that a control asks differently; the others keep their direct answer.",
    ),
    finish=label_runs,
    passes_over="has no control",
    is_wanted=_has_controls,
)
_RULES = TableSpec(
    "qa_rules",
    "How replies were read",
    "qa",
    lambda context: context.view("qa_rules", "status, n DESC, rule", "qa"),
    "accuracy",
    ("For an unparsed reply, the rule says why.",),
    finish=label_runs,
    is_wanted=lambda context: any(run.settings.get("grader", "exact") != "exact" for run in context.of_method("qa")),
)


def _has_repeats(context: Context) -> bool:
    return any(run.settings.get("repeats", 1) > 1 for run in context.of_method("qa"))


def _repeats(context: Context) -> Table:
    table = context.view("qa_repeats", method="qa")
    table.drop_if_zero("refused_replies")
    counts = image_counts(context, "_qa_repeats", "repeats", "accuracy::INTEGER")
    return add_interval(table, counts, ("run", "repeats"), "mean_accuracy")


_REPEATS = TableSpec(
    "qa_repeats",
    "Repeats",
    "qa",
    _repeats,
    r".*accuracy.*|repeat_sd",
    (
        "In percent. The 95% interval of the mean allows for replies that share a question or an image. repeat_sd is the "
        "standard deviation of the repeats' accuracies. In the vote an unparsed reply has no say, and a tie goes to the earliest.",
    ),
    finish=label_runs,
    is_wanted=_has_repeats,
)


# The rows that each table is counted from.

_STATES = ("answered", "unparsed", "refused", "failed", "pending")
# With one repeat, that is the vote. The table's other cells count replies, and a gallery shows samples.
_VOTED = """
    SELECT run, position, answered, accuracy AS majority_accuracy FROM _flagged('_qa_decisions')
    WHERE policy = CASE WHEN $repeats > 1 THEN 'majority' ELSE 'direct' END
"""


def _as_voted(record: Record, column: str) -> dict[str, Any]:
    return {"policy": "majority"} if record["repeats"] > 1 else {}


_COUNTED = {
    "qa_main": Counted("FROM _qa_flags", flags=["accuracy", "yes_rate", *_STATES]),
    "qa_rules": Counted("FROM _qa_flags", ["rule", "status"], ["accuracy"]),
    "qa_controls": Counted(
        "FROM _qa_controlled", ["policy"], ["changed", "accuracy", "baseline_accuracy", "fixed", "broken", *_STATES]
    ),
    "qa_repeats": Counted(_VOTED, ["repeats"], ["answered", "majority_accuracy"], shown_as=_as_voted),
}


_REASONS = REASONS | {
    "done": "The prediction is the model's own answer to the question.",
    "unparsed": "The reply cannot be read as an answer, so it counts as wrong.",
    "failed": "There is no answer, because the request failed.",
}
_MIRROR = "The mirror's prediction has left and right exchanged back, so it answers the original question."


class QaReport(Report):
    tables = (_MAIN, _BY_FIELD, _REPEATS, _CONTROLS, _RULES, tool_scores.TABLE)
    counted = _COUNTED
    main_table = "qa_main"
    policies = _POLICIES
    options = ("by", "metric")
    grading_rules = "SELECT position, role, rule AS value FROM _qa_askings WHERE run = $run AND rule IS NOT NULL"

    def after_main_table(self, context: Context) -> Sequence[str]:
        return [spec.name for spec in (_REPEATS, _CONTROLS, tool_scores.TABLE) if spec.is_wanted(context)]

    def explain(self, trace: SampleTrace) -> str:
        status = next(row["status"] for row in trace.decisions.records() if row["policy"] == "direct")
        rules = [step["rule"] for step in trace.steps if step["role"] == "answer" and step["rule"]]
        sentences = [_REASONS[status], *(f"The grader's rule: {rule}." for rule in rules)]
        if any(step["role"] == "mirror" for step in trace.steps):
            sentences.append(_MIRROR)
        if any(row["is_final"] and not row["is_baseline"] for row in trace.rows("_decisions").to_pylist()):
            sentences.append("That is the policy direct. The final answer is another tool's verdict on the same reply.")
        return " ".join(sentences)

    def result_file(self, database: Database, run: str, with_samples: bool) -> str:
        """A run in the shape of Visual Reasoning Bench's results, where metrics are shares of the answered samples."""
        [about] = database.rows(
            "SELECT model, dataset, settings, complete FROM runs JOIN _completion USING (run) WHERE run = ?", [run]
        )
        [totals] = database.rows("SELECT * EXCLUDE (run, model, dataset) FROM qa_main WHERE run = ?", [run])
        samples = database.rows(
            """
            SELECT sample_id AS id, coalesce(question, prompt) AS question, prediction, reply AS raw_output,
                answer AS ground_truth, correct, status
            FROM _qa_answers WHERE run = ? ORDER BY position
            """,
            [run],
        )
        with database.open_to_read() as connection:
            marks = as_text(stored_marks(connection)[run])
        if not about["complete"]:
            totals |= database.rows("SELECT failed, pending FROM _unfinished_samples WHERE run = ?", [run])[0]
        size = totals.pop("n")
        shares = {name: None if totals[name] is None else totals[name] / 100 for name in ("accuracy", "f1", "yes_rate")}
        scored = (
            f"SELECT score FROM _category_scores(false) WHERE run = ? AND field IS NULL AND metric IN {PARTIAL_CREDIT}"
        )
        for row in database.rows(scored, [run]):
            shares["score"] = row["score"] and row["score"] / 100
        counts = {
            "correct": sum(sample["correct"] is True for sample in samples),
            "total": totals["answered"],
            "complete": about["complete"],
        }
        result = {
            "model": {"name": about["model"], "run": run, "settings": json.loads(about["settings"])},
            "dataset": about["dataset"],
            "dataset_size": size,
            "marks": marks,
            "metrics": totals | shares | counts,
            "sample_results": samples if with_samples else [],
        }
        return json.dumps(result, indent=2, ensure_ascii=False) + "\n"
