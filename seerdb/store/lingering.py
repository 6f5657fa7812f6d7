"""Keeping a file open for a moment after a read, since opening it costs more than most queries do."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from seerdb.store.sql import Connection

SECONDS = 0.3  # from the opening, however many reads follow, so that a writer's turn comes

_held: ContextVar[dict[Path, "_Hold"] | None] = ContextVar("held", default=None)


class _Hold(threading.Thread):
    """DuckDB shares an open file among a process's connections, so one idle connection makes the next ones quick."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(daemon=True)
        self._connection, self._is_over = connection, threading.Event()
        self.start()

    def run(self) -> None:
        self._is_over.wait(SECONDS)
        self._connection.close()

    def end(self) -> None:
        self._is_over.set()
        self.join()


@contextmanager
def lingering() -> Iterator[None]:
    """Within it, this thread's reads share an opening if they come close together. Nothing stays open after it."""
    if _held.get() is not None:
        yield
        return
    token = _held.set({})
    try:
        yield
    finally:
        let_go()
        _held.reset(token)


def hold(path: Path, connect: Callable[[], Connection]) -> None:
    held = _held.get()
    if held is not None and not (path in held and held[path].is_alive()):
        held[path] = _Hold(connect())


def let_go() -> None:
    held = _held.get()
    while held:
        held.popitem()[1].end()
