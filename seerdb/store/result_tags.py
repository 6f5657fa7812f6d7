"""A short tag of every stored result, kept in memory, which tells new work from old without reading the file."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from seerdb.store.sql import Connection

_DIGITS = 12  # of a key; its tag's other 16 bits say which block of rows holds its result
_BLOCK_BITS = 16
_MOST_RECENT = 100_000
_NONE = np.empty(0, np.uint64)


class ResultTags:
    """For a process that has claimed a run: no result is deleted meanwhile."""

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
                ('0x' || right(request::VARCHAR, {_DIGITS}))::UBIGINT * {1 << _BLOCK_BITS} + (rowid >> {_BLOCK_BITS})::UBIGINT AS tag
            FROM _results WHERE rowid >= {self._next_row}
        """).fetchnumpy()
        self._next_row = int(np.max(rows["rowid"], initial=self._next_row - 1)) + 1
        self._recent = np.sort(np.concatenate([self._recent, rows["tag"]]))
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
