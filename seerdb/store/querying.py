"""Users' own queries: a check of joins, reading only a few runs or with other readings, and a read-only SQLAlchemy engine."""

import json
import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from seerdb.core.plans import Run
from seerdb.store.database import PATIENCE, Database, connect_to_read, id_of
from seerdb.store.flush import caught_up
from seerdb.store.sql import SAFE_SETTINGS, Connection, identifier, literal

if TYPE_CHECKING:
    from sqlalchemy import Engine, Table

log = logging.getLogger("seerdb")


_SHARED_ID = "SELECT sample_id FROM _samples GROUP BY sample_id HAVING count(*) > 1 LIMIT 1"
_BY_RUN = ("_plans", "_steps", "_waiting")
_OF_SOME_METHODS = "SELECT NULL::BOOLEAN AS hard, NULL::VARCHAR AS sample_status WHERE false"

_FILE = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"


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


class MethodsOnly(Database):
    """As if no other built-in method had decisions. Their views take time to plan and to run even where they give no row."""

    def __init__(self, database: Database, methods: Collection[str]) -> None:
        super().__init__(database.path)
        self._whole = database
        self._views = " UNION ALL BY NAME ".join(f"FROM _all_{method}_decisions" for method in sorted(methods))

    @contextmanager
    def open_to_read(self, patience: float = PATIENCE) -> Iterator[Connection]:
        with self._whole.open_to_read(patience) as connection:
            yield connection.execute(
                f"CREATE TEMP VIEW _all_built_in_decisions AS {self._views} UNION ALL BY NAME {_OF_SOME_METHODS}"
            )


class WithExcluded(Database):
    """As if no sample were excluded, to look at those that are."""

    def __init__(self, database: Database) -> None:
        super().__init__(database.path)
        self._whole = database

    @contextmanager
    def open_to_read(self, patience: float = PATIENCE) -> Iterator[Connection]:
        with self._whole.open_to_read(patience) as connection:
            connection.execute(
                "CREATE OR REPLACE TEMP VIEW _exclusions AS SELECT '' AS dataset, '' AS sample_id WHERE false"
            )
            yield connection


class WithReadings(Database):
    """One run, as it would be with these settings and readings, which are not stored."""

    def __init__(self, database: Database, run: Run, readings: pa.Table) -> None:
        super().__init__(database.path)
        self._whole, self._run, self._readings = database, run, readings

    @contextmanager
    def open_to_read(self, patience: float = PATIENCE) -> Iterator[Connection]:
        own, settings = f"run_id = {id_of(self._run.name)}", literal(json.dumps(self._run.settings))
        with self._whole.open_to_read(patience) as connection:
            [(catalog,)] = connection.execute("SELECT current_database()").fetchall()
            connection.register("regraded", self._readings)
            connection.execute(f"""
                CREATE TEMP VIEW _runs AS SELECT * REPLACE (if({own}, {settings}::JSON, settings) AS settings)
                FROM {identifier(catalog)}.main._runs;
                CREATE OR REPLACE TEMP VIEW _steps AS SELECT t.* REPLACE (n.reading.prediction AS reading, n.reading.rule AS rule)
                FROM {identifier(catalog)}.main._steps t JOIN regraded n USING (position, role) WHERE {own}
            """)
            yield connection


def read_only_engine(database: Database) -> "Engine":
    """It holds the file only while a connection is open."""
    import sqlalchemy as sa  # which is slow to import, and few commands need
    from duckdb_sqlalchemy import ConnectionWrapper

    def connect() -> ConnectionWrapper:
        """As seerdb's own: the dialect's settings would clash with this process's other connections."""
        with caught_up(database).open_to_read() as held:
            [(file,)] = held.execute(_FILE).fetchall()  # which may be a copy
            return ConnectionWrapper(connect_to_read(Path(file)).execute(SAFE_SETTINGS))

    with database.open_to_read():  # refuses a file that is not ours
        url = sa.URL.create("duckdb", database=str(database.path))
    return sa.create_engine(url, creator=connect, poolclass=sa.NullPool)


def reflected_views(database: Database) -> dict[str, "Table"]:
    from sqlalchemy import MetaData

    metadata = MetaData()
    metadata.reflect(read_only_engine(database), views=True, only=lambda name, _: not name.startswith("_"))
    return dict(metadata.tables)
