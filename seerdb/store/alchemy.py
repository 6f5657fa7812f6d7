"""A read-only SQLAlchemy engine."""

from pathlib import Path
from typing import TYPE_CHECKING

from seerdb.store.database import Database, connect_to_read
from seerdb.store.flush import caught_up
from seerdb.store.sql import SAFE_SETTINGS

if TYPE_CHECKING:
    from sqlalchemy import Engine, Table

_FILE = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"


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
