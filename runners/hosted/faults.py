"""What a server's error means for the run: try again, fail this request, or stop."""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from seerdb.core.errors import InputError, RequestError, SeerdbError
from seerdb.core.secrets import redacted

_LONGEST_MESSAGE = 400
_NO_CREDIT_CODES = {"insufficient_quota", "budget_exceeded"}  # OpenAI's, under 429, and LiteLLM's
_FILTER_CODES = {"content_filter", "content_policy_violation", "invalid_prompt"}  # Azure's and OpenAI's
_NO_CREDIT = re.compile(r"^(key|budget) limit exceeded|credit balance is too low", re.I)
_TOO_LARGE = re.compile(r"image.{0,40}(exceed|too.large)", re.I)
_NO_PROVIDER = re.compile(r"no endpoints found that can handle the requested parameters", re.I)


class TryAgain(Exception):
    """A fault that may pass. `if_lasting` is raised in its place when the retries are spent."""

    def __init__(self, reason: str, wait: float | None = None, if_lasting: SeerdbError | None = None) -> None:
        super().__init__(reason)
        self.wait, self.if_lasting = wait, if_lasting


class Rejected(RequestError):
    """The server will not take the request as it is written. `parameter` is the one that it blames, if it says."""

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
        return cls(message[:_LONGEST_MESSAGE], codes, parameter and str(parameter), limit_source, is_flagged)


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
    for parse in (float, lambda date: parsedate_to_datetime(date).timestamp() - time.time()):
        with suppress(ValueError, TypeError):
            return max(0.0, parse(retry_after))  # type: ignore[arg-type]
    return None
