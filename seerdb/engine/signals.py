"""Stopping cleanly on Ctrl-C and SIGTERM: at once, except in the middle of a commit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int, message: str = "") -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


class StopSignals:
    def __init__(self) -> None:
        self.received: int | None = None
        self._holds = 0

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Turn either signal into Interrupted, whatever a library makes of the exception on its way out."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        except Exception:
            if self.received:
                raise Interrupted(self.received) from None
            raise
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def held_back(self) -> Iterator[None]:
        earlier = self.received
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
        if self.received and not earlier and not self._holds:
            raise Interrupted(self.received)

    def check(self) -> None:
        """Raise for a signal whose exception was swallowed on its way out."""
        if self.received:
            raise Interrupted(self.received)

    def _handle(self, number: int, _frame: object) -> None:
        self.received = number
        if not self._holds:
            raise Interrupted(number)
