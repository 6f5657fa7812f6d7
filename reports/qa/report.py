"""Question answering's tables, explanations and result files."""

import json
from collections.abc import Sequence

from seerdb.reports.base import Report
from seerdb.reports.context import Context
from seerdb.reports.qa import tables as checks
from seerdb.reports.qa import tables as repeats
from seerdb.reports.qa.tables import COUNTED, TABLES
from seerdb.reports.sample import SampleTrace
from seerdb.reports.tables.marks import as_text, stored_marks
from seerdb.store.database import Database

# Visual Reasoning Bench's result files.


def result_file(database: Database, run: str, with_samples: bool = True) -> str:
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
    shares = {name: totals[name] and totals[name] / 100 for name in ("accuracy", "f1", "yes_rate")}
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


# Question answering's tables, explanations and result files.

_REASONS = {
    "done": "The prediction is the model's own answer to the question.",
    "unparsed": "The reply cannot be read as an answer, so it counts as wrong.",
    "refused": "The service refused to reply, which counts as wrong.",
    "failed": "There is no answer, because the request failed.",
    "pending": "There is no answer yet.",
}
_MIRROR = "The mirror's prediction has left and right exchanged back, so it answers the original question."


class QaReport(Report):
    tables = (*TABLES, repeats.REPEATS, checks.CONTROLS, checks.RULES)
    counted = COUNTED
    main_table = "qa_main"
    policies = checks.POLICIES
    options = ("by", "metric")

    def after_main_table(self, context: Context) -> Sequence[str]:
        follows = {
            repeats.REPEATS.name: repeats.has_repeats,
            checks.CONTROLS.name: checks.has_controls,
        }
        return [name for name, is_wanted in follows.items() if is_wanted(context)]

    def explain(self, trace: SampleTrace) -> str:
        status = next(row["status"] for row in trace.decisions.records() if row["policy"] == "direct")
        rules = [step["rule"] for step in trace.steps if step["role"] == "answer" and step["rule"]]
        mirror = [_MIRROR] * any(step["role"] == "mirror" for step in trace.steps)
        return " ".join([_REASONS[status], *(f"The grader's rule: {rule}." for rule in rules), *mirror])

    def result_file(self, database: Database, run: str, with_samples: bool) -> str:
        return result_file(database, run, with_samples)
