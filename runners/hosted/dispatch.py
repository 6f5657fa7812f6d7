"""Sending requests to a server: a few at a time, with retries. An error is never taken for an answer."""

import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import NamedTuple

from seerdb.core.errors import RequestError, SeerdbError, described
from seerdb.core.requests import Job, Request, Result
from seerdb.runners.hosted.connection import ConnectionSettings
from seerdb.runners.hosted.faults import TryAgain
from seerdb.runners.hosted.streak import Streak
from seerdb.runners.queues import drained

log = logging.getLogger("seerdb")

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_WAIT = 0.5, 30.0, 600.0  # seconds
_LONGEST_SILENT_WAIT = 5.0
_MOST_SENT_ALONE = 3  # while none is answered

# One attempt at a request, from any thread. It fills in the Result, which is the same for all attempts, so that it gathers
# their tokens and cost. It raises TryAgain, RequestError (this request fails) or another SeerdbError (the run stops).
Attempt = Callable[[Request, Result], None]


class _Outcome(NamedTuple):
    request: Request
    result: Result | None  # None if the run is stopping
    may_pass: bool = False  # whether its failure is the server's, and not the request's


class Dispatcher:
    """A Runner. It sends its first request alone, and stops the run when all requests fail alike.

    Without `queued`, it is handed only what it can send at once.
    """

    def __init__(self, attempt: Attempt, settings: ConnectionSettings, queued: bool = True) -> None:
        self._attempt, self._settings = attempt, settings
        self.capacity = settings.concurrency * (2 if queued else 1)
        self._held: deque[Request] = deque()
        self._tries_alone = _MOST_SENT_ALONE
        self._streak = Streak(settings.stop_after)
        self._waiting: SimpleQueue[Request | None] = SimpleQueue()
        self._answered: SimpleQueue[_Outcome] = SimpleQueue()
        self._stopping = threading.Event()
        self._fatal: SeerdbError | None = None
        self._unanswered = 0
        self._told_of_wait_until = 0.0
        for _ in range(settings.concurrency):
            threading.Thread(target=self._work, daemon=True).start()  # a pool would make Ctrl-C wait for slow replies

    def submit(self, job: Job) -> None:
        self._streak.failed_before |= job.failed_before
        self._held.extend(job.requests)
        self._release()

    def collect(self) -> list[Result]:
        """After a fatal error, replies that are already paid for are still handed over before it is raised."""
        if self._fatal and not self._unanswered:
            raise self._fatal
        arrived = drained(self._answered, 0.5)
        self._unanswered -= len(arrived)
        results = []
        for request, result, may_pass in arrived:
            if result:
                results.append(result)
                self._tries_alone = max(self._tries_alone - 1, 0) if result.error else 0
                if reason := self._streak.add(request, result.error, may_pass):
                    self._stop(SeerdbError(reason))
        self._release()
        if self._fatal and not results and not self._unanswered:
            raise self._fatal
        return results

    def close(self) -> None:
        self._stopping.set()
        for _ in range(self._settings.concurrency):
            self._waiting.put(None)

    def _release(self) -> None:
        while self._held and not self._fatal and not (self._tries_alone and self._unanswered):
            self._unanswered += 1
            self._waiting.put(self._held.popleft())

    def _stop(self, error: SeerdbError) -> None:
        self._fatal = self._fatal or error
        self._stopping.set()

    def _work(self) -> None:
        while request := self._waiting.get():
            result, bill, may_pass = None, Result(request.key), False
            try:
                result = self._answer(request, bill)
            except (RequestError, TryAgain) as error:
                result = Result(request.key, str(error), cost=bill.cost)
                may_pass = isinstance(error, TryAgain)
            except SeerdbError as error:
                self._stop(error)
            except Exception as error:
                result = Result(request.key, described(error), cost=bill.cost)
            self._answered.put(_Outcome(request, result, may_pass))

    def _answer(self, request: Request, result: Result) -> Result | None:
        """None if the run is stopping."""
        retries = 0
        while not self._stopping.is_set():
            started = time.perf_counter()
            try:
                self._attempt(request, result)
                result.seconds = time.perf_counter() - started
                return result
            except TryAgain as error:
                if retries >= self._settings.retries:
                    raise error.if_lasting or error from None
                self._wait(error, retries)
                retries += 1
        return None

    def _wait(self, error: TryAgain, retries: int) -> None:
        backoff = min(_FIRST_WAIT * 2 ** min(retries, 16), _LONGEST_WAIT) * random.uniform(0.5, 1)
        seconds = backoff if error.wait is None else error.wait
        if seconds > _LONGEST_ASKED_WAIT:
            raise SeerdbError(
                f"The service asks for a wait of {seconds:,.0f} s ({error}). Run the command again after it."
            )
        if seconds > _LONGEST_SILENT_WAIT and time.monotonic() > self._told_of_wait_until:
            self._told_of_wait_until = time.monotonic() + seconds
            why = "before trying again" if error.wait is None else "as the service asks in Retry-After"
            log.warning(f"Waiting {seconds:.0f} s, {why} ({error}). Ctrl-C stops, and keeps what is finished.")
        self._stopping.wait(seconds)
