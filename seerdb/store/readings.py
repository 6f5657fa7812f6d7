"""A run's stored replies, and replacing how they were read."""

import json
from collections.abc import Sequence

import pyarrow as pa

from seerdb.core.plans import Reading, Run
from seerdb.store.database import Database, id_of
from seerdb.store.tallies import recount

ReadingRow = tuple[int, str, Reading | None, bool]
_READING = pa.struct(dict.fromkeys(Reading._fields, pa.string()))
_ROW = pa.struct({"position": pa.int32(), "role": pa.string(), "reading": _READING, "is_settled": pa.bool_()})


def stored_replies(database: Database, run: Run) -> pa.Table:
    return database.query(
        "SELECT position, role, reply, cut_off FROM _steps JOIN _results USING (request) WHERE run_id = ?",
        [id_of(run.name)],
    )


def reading_table(rows: Sequence[ReadingRow]) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(rows, _ROW))


def replace_readings(database: Database, run: Run, rows: pa.Table) -> int:
    """All at once, with the run's settings. A step with no row goes. Samples that are not settled are opened, and counted."""
    own = [id_of(run.name)]
    with database.writing(recount=False) as connection:
        connection.register("regraded", rows)
        connection.execute(
            "DELETE FROM _steps WHERE rowid IN "
            "(SELECT _steps.rowid FROM _steps ANTI JOIN regraded USING (position, role) WHERE run_id = ?)",
            own,
        )
        connection.execute(
            "UPDATE _steps t SET reading = n.reading.prediction, rule = n.reading.rule FROM regraded n "
            "WHERE run_id = ? AND t.position = n.position AND t.role = n.role",
            own,
        )
        connection.execute(
            "UPDATE _plans SET final = position NOT IN (SELECT position FROM regraded WHERE NOT is_settled) WHERE run_id = ?",
            own,
        )
        connection.execute(
            "UPDATE _runs SET settings = ?, provenance = ? WHERE run_id = ?",
            [json.dumps(run.settings), json.dumps(run.provenance), *own],
        )
        recount(connection, own)
        return len(connection.execute("SELECT DISTINCT position FROM regraded WHERE NOT is_settled").fetchall())
