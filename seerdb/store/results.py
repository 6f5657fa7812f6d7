"""Stored results: finding those that are paid for, and replacing the answers that were read from replies."""

import copy
import json
import logging
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.plans import Reading, Run
from seerdb.core.requests import Frame, Result
from seerdb.store.database import Database, DatabaseBusy, id_of
from seerdb.store.spool import Spool
from seerdb.store.sql import Connection
from seerdb.store.tallies import recount

log = logging.getLogger("seerdb")

_DIGITS = 12  # of a key; its entry's other 16 bits say which block of rows holds its result
_BLOCK_BITS = 16
_MOST_RECENT = 100_000
_NONE = np.empty(0, np.uint64)

_PLAIN_FIELDS = "logprobs option_logprobs option_lengths reply cut_off output_tokens refusal".split()  # of a Result
_COLUMNS = [*_PLAIN_FIELDS, "opening", "frame"]

ReadingRow = tuple[int, str, Reading | None, bool]
_READING = pa.struct(dict.fromkeys(Reading._fields, pa.string()))
_ROW = pa.struct({"position": pa.int32(), "role": pa.string(), "reading": _READING, "is_settled": pa.bool_()})


class ResultIndex:
    """A short entry in memory for every stored result, which tells new work from old without reading the file.

    It is for a process that has claimed a run: no result is deleted meanwhile.
    """

    def __init__(self) -> None:
        self._most = self._recent = _NONE  # both sorted, and apart so that adding a few is quick
        self._next_row = 0

    def catch_up(self, connection: Connection) -> None:
        """Read just the results that were stored since the last call."""
        self._add_later_rows(connection)
        [(stored,)] = connection.execute("SELECT count(*) FROM _results").fetchall()
        if stored != len(self._most) + len(self._recent):  # DuckDB has closed a gap that a purge left, so rows moved
            self._most, self._recent, self._next_row = _NONE, _NONE, 0
            self._add_later_rows(connection)

    def likely(self, keys: Collection[str]) -> dict[str, int]:
        """The keys that may have a result, each with its block of rows. The others have none."""
        ordered, blocks = list(keys), dict[str, int]()
        wanted = np.array([int(key[-_DIGITS:], 16) << _BLOCK_BITS for key in ordered], np.uint64)
        for known in filter(len, (self._most, self._recent)):
            rest = known[np.searchsorted(known, wanted).clip(max=len(known) - 1)] ^ wanted
            blocks |= {ordered[place]: int(rest[place]) for place in np.flatnonzero(rest < 1 << _BLOCK_BITS)}
        return blocks

    def _add_later_rows(self, connection: Connection) -> None:
        rows = connection.execute(f"""
            SELECT
                rowid,
                ('0x' || right(request::VARCHAR, {_DIGITS}))::UBIGINT * {1 << _BLOCK_BITS} + (rowid >> {_BLOCK_BITS})::UBIGINT AS entry
            FROM _results WHERE rowid >= {self._next_row}
        """).fetchnumpy()
        self._next_row = int(np.max(rows["rowid"], initial=self._next_row - 1)) + 1
        self._recent = np.sort(np.concatenate([self._recent, rows["entry"]]))
        if len(self._recent) > _MOST_RECENT:
            self._most = np.insert(self._most, np.searchsorted(self._most, self._recent), self._recent)
            self._recent = _NONE


def stored_results(
    connection: Connection, columns: str, keys: Collection[str], blocks: Collection[int] = ()
) -> pa.Table:
    """From those blocks of rows if all are there, and else from the whole table. `key` is among the columns to choose from."""
    connection.register("wanted", pa.table({"key": list(keys)}))
    query = f"SELECT {columns} FROM wanted JOIN _results r ON request = key::UUID"
    if blocks:
        near = f"r.rowid >= {min(blocks) << _BLOCK_BITS} AND r.rowid < {(max(blocks) + 1) << _BLOCK_BITS}"
        if len(found := connection.execute(f"{query} WHERE {near}").to_arrow_table()) == len(keys):
            return found
    return connection.execute(query).to_arrow_table()


class ResultCache:
    """The results that existed when this object was made, in the database or the spool.

    It keeps an index of them in memory, so new work never needs the file, and goes on while a notebook holds it.
    """

    def __init__(self, database: Database, index: ResultIndex | None = None) -> None:
        self._database, index = database, index or ResultIndex()
        spool = Spool(database)
        with database.open_to_read() as connection:  # no flush can move a file while this is open
            spooled = spool.read(spool.files(), "results")
            index.catch_up(connection)
        self._index = copy.copy(index)  # which later flushes leave as it is
        self._spooled = spooled.filter(pc.is_null(spooled["error"])).select(["request", *_COLUMNS])

    def find(self, keys: Collection[str]) -> dict[str, Result]:
        rows = []
        if keys and self._spooled.num_rows:
            rows += self._spooled.filter(pc.is_in(self._spooled["request"], pa.array(keys))).to_pylist()[::-1]
        if likely := self._index.likely(keys):
            rows += self._stored(likely)
        return {row["request"]: _result(row) for row in rows}

    def _stored(self, blocks: dict[str, int]) -> list[dict]:
        told = False
        while True:
            try:
                with self._database.open_to_read() as connection:
                    columns = f"key AS request, {', '.join(_COLUMNS)}"
                    return stored_results(connection, columns, blocks.keys(), blocks.values()).to_pylist()
            except DatabaseBusy as busy:
                if not told:
                    log.warning(f"Waiting to read stored results. {busy}")
                    told = True


def _result(row: dict[str, Any]) -> Result:
    result = Result(row["request"], **{name: row[name] for name in _PLAIN_FIELDS})
    if row["frame"]:
        result.frame = Frame(*row["frame"])
    if row["opening"] is not None:
        result.opening = [(each["token"], each["logprob"]) for each in row["opening"]]
    return result


def stored_replies(database: Database, run: Run) -> pa.Table:
    return database.query(
        "SELECT position, role, reply, cut_off, frame FROM _steps JOIN _results USING (request) WHERE run_id = ?",
        [id_of(run.name)],
    )


def reading_table(rows: Sequence[ReadingRow]) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(rows, _ROW))


def replace_readings(database: Database, run: Run, rows: pa.Table) -> int:
    """All at once, with the run's settings. A step with no row goes. Samples that are not settled are opened, and counted."""
    own = [id_of(run.name)]
    with database.open_to_write(recount=False) as connection:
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
