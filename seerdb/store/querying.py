"""What a user's or the explorer's query needs beyond the views: a check of joins, and reading only a few runs."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from seerdb.store.database import PATIENCE, Database, id_of
from seerdb.store.sql import Connection, identifier

log = logging.getLogger("seerdb")

_SHARED_ID = "SELECT sample_id FROM _samples GROUP BY sample_id HAVING count(*) > 1 LIMIT 1"
_BY_RUN = ("_plans", "_steps", "_waiting")


def warn_of_loose_join(connection: Connection, sql: str) -> None:
    """Such a join silently repeats rows: a sample's id is unique only within its dataset."""

    def has(pattern: str) -> bool:
        return bool(re.search(pattern, sql, re.IGNORECASE))

    reads_both = has(r"(from|join|,)\s+samples\b") and has(
        r"\b(decisions|boxes|risks|steps|step_answers|option_scores|probes)\b"
    )
    names_dataset = has(r"using\s*\([^)]*\bdataset\b|\bdataset\s*(=|in\b)|=\s*(\w+\.)?dataset\b|\bnatural\b.*\bruns\b")
    if reads_both and not names_dataset and connection.execute(_SHARED_ID).fetchall():
        log.warning(
            "Several datasets here have the same sample ids, so joining `samples` without `dataset` repeats rows. "
            "`run_samples` has one row per run and sample, and needs no join."
        )


class RunsOnly(Database):
    """A few runs, as if no other had done any work, so that a query's cost follows them and not the file.

    A condition on `run` does not reach the tables under a view's joins, but a temporary view of their name does.
    """

    def __init__(
        self, database: Database, runs: Collection[str], borrow_results: bool, position: int | None = None
    ) -> None:
        """`borrow_results` says whether any of the runs uses a result that it did not pay for.

        With a `position`, their other samples seem not to have been planned.
        """
        super().__init__(database.path)
        self._whole = database
        ids = ", ".join(str(id_of(run)) for run in runs)
        place = "" if position is None else f" AND position = {position}"
        self._conditions = dict.fromkeys(_BY_RUN, f"run_id IN ({ids}){place}")
        if not borrow_results:
            self._conditions["_results"] = f"paid_by IN ({ids})"

    @contextmanager
    def open_to_read(self, patience: float = PATIENCE) -> Iterator[Connection]:
        with self._whole.open_to_read(patience) as connection:
            [(catalog,)] = connection.execute("SELECT current_database()").fetchall()
            for table, condition in self._conditions.items():
                connection.execute(
                    f"CREATE TEMP VIEW {table} AS FROM {identifier(catalog)}.main.{table} WHERE {condition}"
                )
            yield connection
