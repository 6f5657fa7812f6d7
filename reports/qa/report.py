"""Question answering's tables, explanations and result files."""

from collections.abc import Sequence

from seerdb.reports.base import Report
from seerdb.reports.context import Context
from seerdb.reports.qa import checks, repeats
from seerdb.reports.qa.counted import COUNTED
from seerdb.reports.qa.result_files import result_file
from seerdb.reports.qa.tables import TABLES
from seerdb.reports.sample import SampleTrace
from seerdb.store.database import Database

_REASONS = {
    "done": "The prediction is the model's own answer to the question.",
    "unparsed": "The reply cannot be read as an answer, so it counts as wrong.",
    "refused": "The service refused to reply, which counts as wrong.",
    "failed": "There is no answer, because the request failed.",
    "pending": "There is no answer yet.",
}
_MIRROR = "The mirror's prediction has left and right exchanged back, so it answers the original question."


class QaReport(Report):
    tables = (*TABLES, repeats.TABLE, checks.CONTROLS, checks.RULES)
    counted = COUNTED
    main_table = "qa_main"
    policies = checks.POLICIES
    options = ("by", "metric")

    def after_main_table(self, context: Context) -> Sequence[str]:
        follows = {
            repeats.TABLE.name: repeats.has_repeats,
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
