"""seerdb's own reading of a log's replies, each with the options in the order that the tool showed them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from seerdb.core.errors import InputError
from seerdb.core.plans import Run
from seerdb.grading.graders import EXACT, find_grader, has_failed
from seerdb.grading.replies import Reply
from seerdb.store.database import Database, id_of
from seerdb.store.results import ReadingRow

_STORED = """
SELECT position, role, sample_id, reply, t.options, lettered, s.options IS NULL AND _as_number(answer) IS NOT NULL, cut_off, question
FROM _steps t JOIN _all_run_samples s USING (run_id, position) JOIN _results USING (request) WHERE run_id = ?"""


class Replied(NamedTuple):
    position: int
    role: str
    sample_id: str
    reply: Reply


def readings(grader_name: str, replies: Iterable[Replied]) -> Iterator[ReadingRow]:
    grader = None if grader_name == EXACT else find_grader(grader_name)  # which is SQL
    for position, role, sample_id, reply in replies:
        reading = grader(reply) if grader else None
        if reading and has_failed(reading):
            raise InputError(f"On sample '{sample_id}' the grader {reading.rule}. Nothing was changed; mend it.")
        yield position, role, reading, True


def logged_replies(database: Database, run: Run) -> Iterator[Replied]:
    for batch in database.query(_STORED, [id_of(run.name)]).to_batches(1000):
        rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
        for position, role, sample_id, text, options, lettered, numeric, cut_off, question in rows:
            reply = Reply(text, tuple(options or ()), bool(lettered), numeric, bool(cut_off), question or "")
            yield Replied(position, role, sample_id, reply)
