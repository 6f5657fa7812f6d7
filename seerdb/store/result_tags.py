"""A short tag of every stored result, kept in memory, which tells new work from old without reading the file."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from seerdb.store.sql import Connection

_DIGITS = 12
_MOST_RECENT = 100_000


class ResultTags:
    """For a process that has claimed a run: no result is deleted meanwhile."""

    def __init__(self) -> None:
        self._most = self._recent = np.empty(0, np.int64)  # both sorted, and apart so that adding a few is quick
        self._next_row = 0

    def catch_up(self, connection: Connection) -> None:
        """Read just the results that were stored since the last call."""
        self._add_later_rows(connection)
        [(stored,)] = connection.execute("SELECT count(*) FROM _results").fetchall()
        if stored != len(self._most) + len(self._recent):  # DuckDB has closed a gap that a purge left, so rows moved
            self._most = self._recent = np.empty(0, np.int64)
            self._next_row = 0
            self._add_later_rows(connection)

    def likely(self, keys: Collection[str]) -> list[str]:
        """The keys that may have a result. The others have none."""
        tags = np.array([int(key[-_DIGITS:], 16) for key in keys], np.int64)
        hits = _is_in(tags, self._most) | _is_in(tags, self._recent)
        return [key for key, hit in zip(keys, hits, strict=True) if hit]

    def _add_later_rows(self, connection: Connection) -> None:
        rows = connection.execute(
            f"SELECT rowid, ('0x' || right(request::VARCHAR, {_DIGITS}))::BIGINT AS tag "
            f"FROM _results WHERE rowid >= {self._next_row}"
        ).fetchnumpy()
        self._next_row = int(np.max(rows["rowid"], initial=self._next_row - 1)) + 1
        self._recent = np.sort(np.concatenate([self._recent, rows["tag"]]))
        if len(self._recent) > _MOST_RECENT:
            self._most = np.insert(self._most, np.searchsorted(self._most, self._recent), self._recent)
            self._recent = np.empty(0, np.int64)


def _is_in(tags: NDArray[np.int64], known: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.searchsorted(known, tags, "right") > np.searchsorted(known, tags, "left")
