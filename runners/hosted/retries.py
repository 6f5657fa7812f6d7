"""The retry rules of hosted and served models, and the sending of their requests, a few at a time.

`fault` says what a server's error means: try again, fail this request, or stop. An error is never taken for an answer.
"""

import json
import logging
import random
import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from queue import SimpleQueue
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from seerdb.core.errors import InputError, RequestError, SeerdbError, described
from seerdb.core.requests import Job, Request, Result
from seerdb.core.secrets import redacted
from seerdb.core.settings import Added, Settings
from seerdb.runners import drained

log = logging.getLogger("seerdb")

_LONGEST_MESSAGE = 400
_NO_CREDIT_CODES = {"insufficient_quota", "budget_exceeded"}  # OpenAI's, under 429, and LiteLLM's
_FILTER_CODES = {"content_filter", "content_policy_violation", "invalid_prompt"}  # Azure's and OpenAI's
_NO_CREDIT = re.compile(r"^(key|budget) limit exceeded|credit balance is too low", re.I)
_TOO_LARGE = re.compile(r"image.{0,40}(exceed|too.large)", re.I)
_NO_PROVIDER = re.compile(r"no endpoints found that can handle the requested parameters", re.I)

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_WAIT = 0.5, 30.0, 600.0  # seconds
_LONGEST_SILENT_WAIT = 5.0
_MOST_SENT_ALONE = 3  # while none is answered
_PARTICULARS = re.compile(r"\S*\d\S*")  # sizes, times and ids of requests
_PATIENCE_ONCE_ANSWERED = 5  # a dataset's awkward samples often lie together


class ConnectionSettings(Settings):
    """What any model that is reached over HTTP takes."""

    concurrency: int = Field(8, ge=1, le=512, description="How many requests are sent at once.")
    timeout: float = Field(
        120,
        gt=0,
        description="The seconds that one attempt at a request may take. By default 1,800 for a model that is known to think.",
    )
    retries: int = Field(
        5, ge=0, description="How many more times a request is sent after a fault that may pass, such as a rate limit."
    )
    stop_after: Annotated[int, Added(20)] = Field(
        20,
        ge=0,
        description="How many samples may fail in the same way, with no answer between them, before the run stops. 0 never stops it.",
    )

    operational: ClassVar[frozenset[str]] = frozenset({"concurrency", "timeout", "retries", "stop_after"})


class TryAgain(Exception):
    """A fault that may pass. `if_lasting` is raised in its place when the retries are spent."""

    def __init__(self, reason: str, wait: float | None = None, if_lasting: SeerdbError | None = None) -> None:
        super().__init__(reason)
        self.wait, self.if_lasting = wait, if_lasting


class Rejected(RequestError):
    """The server will not take the request as it is written. `parameter` is the one at fault, if it says."""

    def __init__(self, reason: str, parameter: str | None = None) -> None:
        super().__init__(reason)
        self.parameter = parameter


class Refused(RequestError):
    """The model or the service's filter will not reply. Where a reply was asked for, that is its answer."""


class NoProvider(Rejected):
    """None of OpenRouter's providers of the model takes all of the request's parameters."""


class NoSuchModel(InputError):
    pass


@dataclass(frozen=True)
class Complaint:
    """An error as a server states it."""

    message: str
    codes: frozenset[str]
    parameter: str | None = None
    limit_source: str | None = None  # which of OpenRouter's limits was met
    is_flagged: bool = False  # by a content filter

    @classmethod
    def read(cls, body: Any) -> "Complaint":
        error = _error_in(body)
        metadata = error["metadata"] if isinstance(error.get("metadata"), dict) else {}
        upstream = _error_in(metadata.get("raw") or {})  # OpenRouter's own message is only "Provider returned error"
        causes = [_message_of(error), _message_of(upstream), metadata.get("reasons")]
        message = " ".join(redacted(": ".join(str(cause) for cause in causes if cause)).split())
        codes = frozenset(str(error.get(name)) for name in ("code", "type"))
        parameter = error.get("param") or upstream.get("param")
        is_flagged = bool(
            metadata.get("reasons")
            or _FILTER_CODES & {*codes, str(upstream.get("code")), str(metadata.get("error_type"))}
        )
        limit_source = metadata.get("limit_source")
        return cls(message[:_LONGEST_MESSAGE], codes, str(parameter) if parameter else None, limit_source, is_flagged)


def fault(status: int, complaint: Complaint, retry_after: str | None, model: str, key_variable: str) -> Exception:
    message, said = complaint.message, f"HTTP {status}: {complaint.message}"
    if status == 401:
        return InputError(f"The service refused the key ({said}). Put a valid one in {key_variable}, and run again.")
    if complaint.limit_source == "openrouter_in_flight_budget":
        return TryAgain(said, _seconds(retry_after))
    is_spent = complaint.codes & _NO_CREDIT_CODES or (status in (400, 403) and _NO_CREDIT.search(message))
    if status == 402 or is_spent or (status == 403 and complaint.limit_source):
        return SeerdbError(
            f"The account or key has no credit ({said}). Add some, or raise its limit, and run the command again to resume."
        )
    if complaint.is_flagged and status in (400, 403):
        return Refused(said)
    if _NO_PROVIDER.search(message):
        return NoProvider(said)
    if status == 404 or "model_not_found" in complaint.codes or "is not a valid model ID" in message:
        return NoSuchModel(
            f"The service has no model '{model}' for this request ({said}). Check its name and base_url."
        )
    if status in (408, 409, 429) or status >= 500:
        return TryAgain(said, _seconds(retry_after))
    if status == 413 or _TOO_LARGE.search(message):
        return RequestError(f"{said}; to send smaller images, set max_pixels in a new run")
    return Rejected(said, complaint.parameter)


def _error_in(body: Any) -> dict[str, Any]:
    """Services wrap it in `error` or not, Gemini in a list too, and OpenRouter quotes its provider's as text."""
    if isinstance(body, str):
        with suppress(ValueError):
            body = json.loads(body)
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"] if isinstance(body["error"], dict) else {"message": body["error"]} | body
    return body if isinstance(body, dict) else {"message": body}


def _message_of(error: dict[str, Any]) -> Any:
    return error["message"] if "message" in error else error.get("detail") or error


def _seconds(retry_after: str | None) -> float | None:
    """Retry-After is a number of seconds or a date."""
    if retry_after:
        with suppress(ValueError):
            return max(0.0, float(retry_after))
        with suppress(ValueError, TypeError):
            return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None


class _RepeatedFailures:
    """The failures since the last answer. It counts images, since all questions on a bad one fail."""

    def __init__(self, stop_after: int) -> None:
        self._stop_after = stop_after
        self._images: defaultdict[str, set[str]] = defaultdict(set)
        self._has_answer = False
        self.failed_before: set[str] = set()  # a resume meets these first, and must get past them

    def add(self, request: Request, error: str | None, may_pass: bool) -> str | None:
        """Why the run should stop, if it should."""
        if error is None:
            self._has_answer = True
            self._images.clear()
            return None
        if request.key in self.failed_before and not may_pass:
            return None
        images = self._images[_PARTICULARS.sub("", error)]
        images.add(request.view.picture.sha256 if request.view else request.key)
        most = self._stop_after
        if self._has_answer and not may_pass:
            most *= _PATIENCE_ONCE_ANSWERED
        if not most or len(images) < most:
            return None
        return (
            f"Stopped, since at least {most:,} samples failed the same way with no answer between them: {error.rstrip('.')}. "
            "Finished work is saved. If the fault lies in just these samples, resume with --set stop_after=0."
        )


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
        self._failures = _RepeatedFailures(settings.stop_after)
        self._waiting: SimpleQueue[Request | None] = SimpleQueue()
        self._answered: SimpleQueue[_Outcome] = SimpleQueue()
        self._stopping = threading.Event()
        self._fatal: SeerdbError | None = None
        self._unanswered = 0
        self._told_of_wait_until = 0.0
        for _ in range(settings.concurrency):
            threading.Thread(target=self._work, daemon=True).start()  # a pool would make Ctrl-C wait for slow replies

    def submit(self, job: Job) -> None:
        self._failures.failed_before |= job.failed_before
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
                if reason := self._failures.add(request, result.error, may_pass):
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
