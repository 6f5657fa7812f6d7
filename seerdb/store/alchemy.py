"""A read-only SQLAlchemy engine that holds the file only while a connection is open."""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from seerdb.core.errors import SeerdbError
from seerdb.store.database import Database
from seerdb.store.sql import SAFE_READING


def read_only_engine(database: Database) -> sa.Engine:
    is_current = database.readable_path() == database.path  # which also refuses a file that is not ours
    engine = sa.create_engine(
        sa.URL.create("duckdb", database=str(database.path)), connect_args={"read_only": True}, poolclass=sa.NullPool
    )

    @sa.event.listens_for(engine, "do_connect")
    def wait_for_a_flush(dialect: Any, _record: Any, arguments: Any, options: Any) -> Any:
        if not is_current:
            options["database"] = str(database.readable_path())
        with suppress(SeerdbError):
            return database.when_free(lambda: dialect.connect(*arguments, **options))
        return dialect.connect(*arguments, **options)  # so that the caller gets SQLAlchemy's own error

    sa.event.listen(engine, "connect", lambda connection, _record: connection.execute(SAFE_READING))
    return engine


def reflected_views(database: Database) -> dict[str, sa.Table]:
    metadata = sa.MetaData()
    metadata.reflect(read_only_engine(database), views=True, only=lambda name, _: not name.startswith("_"))
    return dict(metadata.tables)
