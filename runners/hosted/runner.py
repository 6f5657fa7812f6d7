"""Sending requests to a hosted model: a few at a time, with retries. An error is never taken for an answer."""

import base64
import json
import logging
import random
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import takewhile
from queue import Empty, SimpleQueue
from typing import Any

import openai

from seerdb.core.errors import InputError, RequestError, SeerdbError, described, first_line
from seerdb.core.requests import Generate, Job, Request, Result, Score, View, layout_of, shown_images
from seerdb.evidence.draw import encoded
from seerdb.runners.hosted.model import HostedSettings
from seerdb.runners.queues import drained

log = logging.getLogger("seerdb")

_TOP_LOGPROBS = 20  # the most that OpenRouter and OpenAI give
_PLACEHOLDER_LOGPROB = -9999.0  # what servers write for a token that they did not score
_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED_WAIT = 0.5, 30.0, 600.0  # seconds
_LONGEST_SILENT_WAIT = 5.0
_MOST_TOKENS, _MOST_DOLLARS = 10**8, 1e5  # of one request


class _TryAgain(Exception):
    def __init__(self, reason: str, wait: float | None = None, unreachable: bool = False) -> None:
        super().__init__(reason)
        self.wait, self.unreachable = wait, unreachable


class HostedRunner:
    def __init__(self, slug: str, settings: HostedSettings, key: str, key_variable: str, is_openrouter: bool) -> None:
        self._slug, self._settings, self._is_openrouter = slug, settings, is_openrouter
        self._key, self._key_variable = key, key_variable
        headers = {"HTTP-Referer": settings.http_referer, "X-Title": settings.x_title}
        self._client = openai.OpenAI(
            api_key=key or "none",
            base_url=settings.base_url,
            timeout=settings.timeout,
            max_retries=0,  # its own retries would miss an error inside a 200 reply
            default_headers={name: value for name, value in headers.items() if value},
        )
        if is_openrouter:
            self._client.organization = self._client.project = None  # which the client reads from OpenAI's variables
        self._completions = self._client.chat.completions.with_streaming_response
        # Under a cap nothing waits in line, so that the overshoot is at most the requests already sent.
        self.capacity = settings.concurrency * (1 if settings.max_cost is not None else 2)
        self._waiting: SimpleQueue[tuple[Request, View | None] | None] = SimpleQueue()
        self._answered: SimpleQueue[Result | None] = SimpleQueue()
        self._stopping = threading.Event()
        self._fatal: SeerdbError | None = None
        self._unanswered = 0
        self._reached = False
        self._told_of_wait_until, self._told_of_usage = 0.0, False
        for _ in range(settings.concurrency):
            threading.Thread(target=self._work, daemon=True).start()  # a pool would make Ctrl-C wait for slow replies

    def submit(self, job: Job) -> None:
        for request in job.requests:
            self._unanswered += 1
            self._waiting.put((request, job.view))

    def collect(self) -> list[Result]:
        """After a fatal error, replies that are already paid for are still handed over before it is raised."""
        if self._fatal and not self._unanswered:
            raise self._fatal
        arrived = drained(self._answered, 0.5)
        self._unanswered -= len(arrived)
        results = [result for result in arrived if result]
        if self._fatal and not results and not self._unanswered:
            raise self._fatal
        return results

    def close(self) -> None:
        self._stopping.set()
        for _ in range(self._settings.concurrency):
            self._waiting.put(None)

    def _work(self) -> None:
        while task := self._waiting.get():
            request, view = task
            result, bill = None, Result(request.key)
            try:
                result = self._answer(request, view, bill)
            except (RequestError, _TryAgain) as error:
                result = Result(request.key, self._without_key(str(error)), cost=bill.cost)
            except SeerdbError as error:
                self._fatal = self._fatal or type(error)(self._without_key(str(error)))
                self._stopping.set()
            except Exception as error:
                result = Result(request.key, self._without_key(described(error)), cost=bill.cost)
            self._answered.put(result)

    def _answer(self, request: Request, view: View | None, result: Result) -> Result | None:
        """`result` gathers the tokens and cost of every attempt. None if the run is stopping."""
        body, attempt = self._body(request, view), 0
        while not self._stopping.is_set():
            started = time.perf_counter()
            try:
                choice = self._send(body, result)
                (self._read_reply if isinstance(request, Generate) else self._read_scores)(request, choice, result)
                result.seconds = time.perf_counter() - started
                return result
            except _TryAgain as error:
                if attempt >= self._settings.retries:
                    if error.unreachable and not self._reached:
                        raise SeerdbError(
                            f"Cannot reach {self._settings.base_url} ({error}). Check base_url and the server."
                        ) from None
                    raise
                self._wait(error, attempt)
                attempt += 1
        return None

    def _wait(self, error: _TryAgain, attempt: int) -> None:
        backoff = min(_FIRST_WAIT * 2 ** min(attempt, 16), _LONGEST_WAIT) * random.uniform(0.5, 1)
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

    def _body(self, request: Request, view: View | None) -> dict[str, Any]:
        body = {
            "model": self._slug,
            "messages": [{"role": "user", "content": _content(request, view)}],
            "temperature": self._settings.temperature,
        }
        limit = "max_completion_tokens" if "//api.openai.com" in str(self._settings.base_url) else "max_tokens"
        if isinstance(request, Generate):
            return body | {limit: self._settings.max_output_tokens or request.max_tokens}
        # Without this, OpenRouter may route to a provider that ignores the request for log-probabilities.
        routing = {"provider": {"require_parameters": True}} if self._is_openrouter else {}
        return body | {limit: 1, "logprobs": True, "top_logprobs": _TOP_LOGPROBS, "extra_body": routing}

    def _send(self, body: dict[str, Any], result: Result) -> dict[str, Any]:
        """One attempt. Returns the reply's first choice."""
        try:
            text = self._post(body).decode(errors="replace")
        except openai.APIStatusError as error:
            self._reached = True
            detail = error.body.get("message") if isinstance(error.body, dict) else error.body
            raise self._fault(
                error.status_code, str(detail or error.message), error.response.headers.get("Retry-After")
            ) from None
        except (Empty, openai.APITimeoutError):
            raise _TryAgain(f"no reply within {self._settings.timeout:g} s; see the timeout setting") from None
        except openai.APIConnectionError as error:
            raise _TryAgain(f"connection failed: {first_line(error.__cause__ or error)}", unreachable=True) from None
        self._reached = True
        try:
            reply = json.loads(text)
            self._add_usage(reply.get("usage") or {}, result)
            choice = (reply.get("choices") or [{}])[0]
            problem = (
                reply.get("error")
                or choice.get("error")
                or (choice.get("finish_reason") == "error" and "the provider failed")
            )
        except (ValueError, AttributeError, TypeError, KeyError):
            raise _TryAgain("the reply is not a chat completion") from None
        if problem:
            code, message = (
                (problem.get("code"), problem.get("message")) if isinstance(problem, dict) else (None, problem)
            )
            if str(code) in ("401", "402"):
                raise self._fault(int(str(code)), str(message), None)
            raise _TryAgain(f"error inside a 200 reply: {self._without_key(str(message))[:300]}")
        if not choice:
            raise _TryAgain("the reply has no choices")
        return choice

    def _post(self, body: dict[str, Any]) -> bytes:
        """The client's own timeout starts again with every byte, so a thread reads the reply and can be left behind."""
        outcome: SimpleQueue[bytes | Exception] = SimpleQueue()
        abandoned = threading.Event()

        def read() -> None:
            try:
                with self._completions.create(**body) as response:
                    outcome.put(b"".join(takewhile(lambda _: not abandoned.is_set(), response.iter_bytes())))
            except openai.APIError as error:
                outcome.put(error)
            except Exception as error:  # in the middle of the body, the client passes on its HTTP library's own
                outcome.put(_TryAgain(f"the reply broke off: {described(error)}"))

        threading.Thread(target=read, daemon=True).start()
        try:
            reply = outcome.get(timeout=self._settings.timeout)
        finally:
            abandoned.set()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _fault(self, status: int, message: str, retry_after: str | None) -> Exception:
        said = f"HTTP {status}: {' '.join(self._without_key(message).split())[:300]}"
        if status == 401:
            return InputError(
                f"The service refused the key ({said}). Put a valid one in {self._key_variable}, and run again."
            )
        if status == 402:
            return SeerdbError(f"The account has no credit ({said}). Add some, and run the command again to resume.")
        if status == 404:
            return InputError(
                f"The service has no model '{self._slug}' for this request ({said}). Check its name and base_url."
            )
        return (
            _TryAgain(said, _seconds(retry_after)) if status in (408, 409, 429) or status >= 500 else RequestError(said)
        )

    def _add_usage(self, usage: dict[str, Any], result: Result) -> None:
        counts = [self._amount(usage, name, _MOST_TOKENS) for name in ("prompt_tokens", "completion_tokens")]
        tokens = [int(count or 0) for count in counts]
        result.input_tokens += tokens[0]
        result.output_tokens += tokens[1]
        cost, prices = (
            self._amount(usage, "cost", _MOST_DOLLARS),
            (self._settings.input_price, self._settings.output_price),
        )
        if cost is None and counts != [None, None] and prices != (None, None):
            cost = sum(count * (price or 0) / 1e6 for count, price in zip(tokens, prices, strict=True))
        if cost is not None:
            result.cost = (result.cost or 0) + cost

    def _amount(self, usage: dict[str, Any], name: str, most: float) -> float | None:
        """None where the service gave none, or nonsense. The answer beside it is good all the same."""
        if (given := usage.get(name)) is None:
            return None
        with suppress(ValueError, TypeError, OverflowError):
            if 0 <= float(given) <= most:
                return float(given)
        if not self._told_of_usage:
            self._told_of_usage = True
            log.warning(f"The service reports usage.{name} as {str(given)[:30]}. Such values are stored as unknown.")
        return None

    def _read_reply(self, request: Request, choice: dict[str, Any], result: Result) -> None:
        content = (choice.get("message") or {}).get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text") or "" for part in content)
        result.cut_off = choice.get("finish_reason") == "length"
        if not content.strip():
            if result.cut_off:
                raise RequestError("the model used all of its tokens before answering; raise max_output_tokens")
            raise _TryAgain("the reply is empty")
        result.reply = self._without_key(content).encode(errors="replace").decode()

    def _read_scores(self, request: Request, choice: dict[str, Any], result: Result) -> None:
        """Each option must be one token of the top list, all with a leading space or all without."""
        assert isinstance(request, Score)
        top = ((choice.get("logprobs") or {}).get("content") or [{}])[0].get("top_logprobs")
        if not top:
            raise InputError(
                f"The server gives no log-probabilities for '{self._slug}', and this run scores options by them. "
                "Score with a local model; this one can still answer questions (`run qa`) or ground (--grounder)."
            )
        known = {
            entry["token"]: float(entry["logprob"]) for entry in top[::-1] if entry["logprob"] > _PLACEHOLDER_LOGPROB
        }
        forms = [[lead + option for option in request.continuations] for lead in ("", " ")]
        listed = [tokens for tokens in forms if all(token in known for token in tokens)]
        if not listed:
            raise RequestError(
                f"an option is not a single token among the server's top {_TOP_LOGPROBS}, so it has no score"
            )
        result.continuations = max(listed, key=lambda tokens: max(known[token] for token in tokens))
        result.logprobs = [[known[token]] for token in result.continuations]

    def _without_key(self, text: str) -> str:
        # A local server's stand-in key, such as "no", is no secret and would garble replies.
        return text.replace(self._key, "[API key]") if len(self._key) >= 8 else text


def _content(request: Request, view: View | None) -> list[dict[str, Any]]:
    content: list[dict[str, Any]] = []
    for part in layout_of(request):
        if isinstance(part, int):
            data, media_type, _ = encoded(shown_images(view)[part])
            url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
            content.append({"type": "image_url", "image_url": {"url": url}})
        elif part.strip() or part == request.prompt:  # some services refuse a blank part, as between two images
            content.append({"type": "text", "text": part})
    return content


def _seconds(retry_after: str | None) -> float | None:
    """Retry-After is a number of seconds or a date."""
    for parse in (float, lambda date: parsedate_to_datetime(date).timestamp() - time.time()):
        with suppress(ValueError, TypeError):
            return max(0.0, parse(retry_after))  # type: ignore[arg-type]
    return None
