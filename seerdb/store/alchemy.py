"""A read-only SQLAlchemy engine that holds the file only while a connection is open."""

import time
from typing import Any

import duckdb
import sqlalchemy as sa

from seerdb.store.database import PATIENCE, Database, is_lock_conflict


def read_only_engine(database: Database) -> sa.Engine:
    is_current = database.readable_path() == database.path  # which also refuses a file that is not ours
    engine = sa.create_engine(
        sa.URL.create("duckdb", database=str(database.path)), connect_args={"read_only": True}, poolclass=sa.NullPool
    )

    @sa.event.listens_for(engine, "do_connect")
    def wait_for_a_flush(dialect: Any, _record: Any, arguments: Any, options: Any) -> Any:
        if not is_current:
            options["database"] = str(database.readable_path())
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return dialect.connect(*arguments, **options)
            except duckdb.Error as error:
                if not is_lock_conflict(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    return engine


def reflected_views(database: Database) -> dict[str, sa.Table]:
    metadata = sa.MetaData()
    metadata.reflect(read_only_engine(database), views=True, only=lambda name, _: not name.startswith("_"))
    return dict(metadata.tables)
