"""What another tool made of a run's replies: a verdict on each sample, and its own aggregate."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from seerdb.store.database import id_of
from seerdb.store.sql import Connection

_VERDICT = pa.struct({"position": pa.int32(), "prediction": pa.string(), "credit": pa.float64(), "given": pa.string()})


class Grading(NamedTuple):
    tool: str
    policy: str  # under which its verdicts are decisions
    metric: str | None  # the tool's name for `score`
    score: float | None  # in percent if it is a share
    scores: dict[str, float]  # all of its aggregates
    n: int  # the samples that they cover
    stands: bool = False  # whether `score` is the run's, since only the tool's code can give it


class Verdict(NamedTuple):
    position: int
    prediction: str | None
    credit: float  # from 0 to 1
    given: Any = None  # all that the tool said of the sample, as a JSON value


def save_verdicts(connection: Connection, run: str, grading: Grading, verdicts: Iterable[Verdict]) -> None:
    """In place of any that the run had."""
    rows = [(*verdict[:-1], json.dumps(verdict.given) if verdict.given else None) for verdict in verdicts]
    connection.register("verdicts", pa.Table.from_struct_array(pa.array(rows, _VERDICT)))
    for table in ("_gradings", "_verdicts"):
        connection.execute(f"DELETE FROM {table} WHERE run_id = ?", [id_of(run)])
    connection.execute("INSERT INTO _verdicts BY NAME SELECT ? AS run_id, * FROM verdicts", [id_of(run)])
    row = grading._asdict() | {"scores": json.dumps(grading.scores)}
    connection.execute("INSERT INTO _gradings VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [id_of(run), *row.values()])
