"""Finding the results that earlier work has already paid for."""

import copy
import logging
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.requests import Frame, Result
from seerdb.store.database import Database, DatabaseBusy
from seerdb.store.result_tags import ResultTags, stored_results
from seerdb.store.spool import Spool

log = logging.getLogger("seerdb")

_COLUMNS = [
    "request",
    "logprobs",
    "option_logprobs",
    "option_lengths",
    "reply",
    "cut_off",
    "output_tokens",
    "refusal",
    "opening",
    "frame",
]


class ResultCache:
    """The results that existed when this object was made, in the database or the spool.

    It keeps a short tag of each in memory, so new work never needs the file, and goes on while a notebook holds it.
    """

    def __init__(self, database: Database, tags: ResultTags | None = None) -> None:
        self._database, tags = database, tags or ResultTags()
        spool = Spool(database)
        with database.reading() as connection:  # no flush can move a file while this is open
            spooled = spool.read(spool.files(), "results")
            tags.catch_up(connection)
        self._tags = copy.copy(tags)  # which later flushes leave as it is
        self._spooled = spooled.filter(pc.is_null(spooled["error"])).select(_COLUMNS)

    def find(self, keys: Collection[str]) -> dict[str, Result]:
        rows = []
        if keys and self._spooled.num_rows:
            rows += self._spooled.filter(pc.is_in(self._spooled["request"], pa.array(keys))).to_pylist()[::-1]
        if likely := self._tags.likely(keys):
            rows += self._stored(likely)
        return {
            row["request"]: Result(
                row["request"],
                frame=row["frame"] and Frame(*row["frame"]),
                opening=row["opening"] and [(each["token"], each["logprob"]) for each in row["opening"]],
                **{name: row[name] for name in _COLUMNS[1:-2]},
            )
            for row in rows
        }

    def _stored(self, blocks: dict[str, int]) -> list[dict]:
        told = False
        while True:
            try:
                with self._database.reading() as connection:
                    columns = f"key AS request, {', '.join(_COLUMNS[1:])}"
                    return stored_results(connection, columns, blocks.keys(), blocks.values()).to_pylist()
            except DatabaseBusy as busy:
                if not told:
                    log.warning(f"Waiting to read stored results. {busy}")
                    told = True
