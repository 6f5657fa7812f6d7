"""Holding the database file briefly and cheaply, and telling who else holds it."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import duckdb

from seerdb.store.sql import Connection, identifier, literal

HOLD_SECONDS = 0.3  # from the opening, however many reads follow, so that a writer's turn comes

_held: ContextVar[dict[Path, "_Hold"] | None] = ContextVar("held", default=None)
_idle: dict[int, tuple[Path, Connection]] = {}  # by process, since a forked one must leave its parent's alone
being_written: list[Path] = []  # by this process's threads


class _Hold(threading.Thread):
    """DuckDB shares an open file among a process's connections, so one idle connection makes the next ones quick."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(daemon=True)
        self._connection, self._is_over = connection, threading.Event()
        self.start()

    def run(self) -> None:
        self._is_over.wait(HOLD_SECONDS)
        self._connection.close()

    def end(self) -> None:
        self._is_over.set()
        self.join()


@contextmanager
def shared_openings() -> Iterator[None]:
    """Within it, this thread's reads share an opening if they come close together. Nothing stays open after it.

    Opening the file costs more than most queries do.
    """
    if _held.get() is not None:
        yield
        return
    token = _held.set({})
    try:
        yield
    finally:
        let_go()
        _held.reset(token)


def hold_open(path: Path, connect: Callable[[], Connection]) -> None:
    held = _held.get()
    if held is not None and not (path in held and held[path].is_alive()):
        held[path] = _Hold(connect())


def let_go() -> None:
    held = _held.get()
    while held:
        held.popitem()[1].end()


@contextmanager
def attached(path: Path, when_free: Callable[[Callable[[], Connection]], Connection]) -> Iterator[Connection]:
    """Write through a DuckDB that outlives the write, since starting one takes a fifth of a flush.

    The file is locked just while it is attached. After any error, the next write starts a new DuckDB.
    """
    last_path, engine = _idle.pop(os.getpid(), (None, None))
    if engine is None or last_path != path:
        engine = duckdb.connect(config={"temp_directory": f"{path}.tmp"})
        # A file may be named `memory`.
        engine.execute("""ATTACH ':memory:' AS "seerdb.idle"; USE "seerdb.idle"; DETACH memory""")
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


def seerdb_command(pid: int, spool: Path) -> str | None:
    """The command that a process is running, if it is one of seerdb's, or a run made through the Python API.

    Those hold the database briefly, where a notebook keeps it.
    """
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        words = process.cmdline()
        for place, word in enumerate(words[:4]):
            if Path(word).name in ("seerdb", "seerdb.exe"):
                return " ".join(["seerdb", *(word for word in words[place + 1 :][:1] if word.isalpha())])
        if any(
            re.fullmatch(r"\d+\.lock", Path(file.path).name) and Path(file.path).parent == spool
            for file in process.open_files()
        ):
            return "db.run"
    return None
