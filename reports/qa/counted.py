"""The rows that each question-answering table is counted from."""

from typing import Any

from seerdb.reports.counted import Counted, Record

_STATES = ("answered", "unparsed", "refused", "failed", "pending")
# With one repeat, that is the vote. The table's other cells count replies, and a gallery shows samples.
_VOTED = """
    SELECT run, position, answered, accuracy AS majority_accuracy FROM _flagged('_qa_decisions')
    WHERE policy = CASE WHEN $repeats > 1 THEN 'majority' ELSE 'direct' END
"""


def _as_voted(record: Record, column: str) -> dict[str, Any]:
    return {"policy": "majority"} if record["repeats"] > 1 else {}


COUNTED = {
    "qa_main": Counted("FROM _qa_flags", flags=["accuracy", "yes_rate", *_STATES]),
    "qa_rules": Counted("FROM _qa_flags", ["rule", "status"], ["accuracy"]),
    "qa_controls": Counted(
        "FROM _qa_controlled", ["policy"], ["changed", "accuracy", "baseline_accuracy", "fixed", "broken", *_STATES]
    ),
    "qa_repeats": Counted(_VOTED, ["repeats"], ["answered", "majority_accuracy"], shown_as=_as_voted),
}
