"""Writing through a DuckDB that outlives the write, since starting one takes a fifth of a flush."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from seerdb.store.sql import Connection, identifier, literal

_idle: dict[int, tuple[Path, Connection]] = {}  # by process, since a forked one must leave its parent's alone
being_written: list[Path] = []  # by this process's threads


@contextmanager
def attached(path: Path, when_free: Callable[[Callable[[], Connection]], Connection]) -> Iterator[Connection]:
    """The file is locked just while it is attached. After any error, the next write starts a new DuckDB."""
    last_path, engine = _idle.pop(os.getpid(), (None, None))
    if engine is None or last_path != path:
        engine = duckdb.connect(config={"temp_directory": f"{path}.tmp"})
        engine.execute(
            'ATTACH \':memory:\' AS "seerdb.idle"; USE "seerdb.idle"; DETACH memory'
        )  # a file may have that name
    being_written.append(path)
    try:
        when_free(lambda: engine.execute(f"ATTACH {literal(f'duckdb:{path}')}"))
        [(name,)] = engine.execute("SELECT database_name FROM duckdb_databases() WHERE path IS NOT NULL").fetchall()
        with engine.cursor() as connection:
            yield connection.execute(f"USE {identifier(name)}.main")
        engine.execute(f"DETACH {identifier(name)}")
    except BaseException:
        engine.close()
        raise
    finally:
        being_written.remove(path)
    _idle[os.getpid()] = (path, engine)
