"""Reading a few runs as if no other had done any work, so that a query's cost follows them and not the file."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from seerdb.store.database import PATIENCE, Database, id_of
from seerdb.store.sql import Connection, identifier

_BY_RUN = ("_plans", "_steps", "_waiting")


class Narrowed(Database):
    """A condition on `run` does not reach the tables under a view's joins, but a temporary view of their name does."""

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
        self._conditions |= {} if borrow_results else {"_results": f"paid_by IN ({ids})"}

    @contextmanager
    def reading(self, patience: float = PATIENCE) -> Iterator[Connection]:
        with self._whole.reading(patience) as connection:
            [(catalog,)] = connection.execute("SELECT current_database()").fetchall()
            for table, condition in self._conditions.items():
                connection.execute(
                    f"CREATE TEMP VIEW {table} AS FROM {identifier(catalog)}.main.{table} WHERE {condition}"
                )
            yield connection
