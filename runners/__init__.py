"""Models that answer requests. They know nothing of methods or the database."""

from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")


def drained(queue: SimpleQueue[T], timeout: float) -> list[T]:
    """All that the queue holds, after waiting up to `timeout` seconds for the first."""
    arrived = []
    with suppress(Empty):
        arrived.append(queue.get(timeout=timeout))
        while True:
            arrived.append(queue.get_nowait())
    return arrived
