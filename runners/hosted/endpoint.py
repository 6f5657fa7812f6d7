"""Talking to a server: one JSON exchange, and whether it serves the model that was asked for."""

import base64
import json
import logging
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import takewhile
from queue import Empty, SimpleQueue
from typing import Any

import openai

from seerdb.core.errors import InputError, RequestError, SeerdbError, described, first_few, first_line
from seerdb.runners.hosted.retries import Complaint, TryAgain, fault

log = logging.getLogger("seerdb")

_UNREAD: dict[str, Any] = {"cast_to": object, "stream": True, "stream_cls": openai.Stream[object]}
_LASTING_STATUSES = (400, 401, 402, 403, 413, 422)
_MOST_MEGABYTES = 64  # of one response
_ANSWER_TO_ANY_NAME = ("llamacpp", "sglang")  # as they call themselves in `owned_by`


def data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _limit_size(response: Any) -> None:
    """On the response itself, since the client reads an error's body before seerdb sees it."""
    unlimited = response.iter_bytes

    def limited() -> Iterator[bytes]:
        size = 0
        for chunk in unlimited():
            if (size := size + len(chunk)) > _MOST_MEGABYTES << 20:
                response.close()
                raise RequestError(f"the server's response passes the limit of {_MOST_MEGABYTES} MB")
            yield chunk

    response.iter_bytes = limited


class Endpoint:
    """`get` and `post` make one attempt, from any thread, and raise TryAgain, RequestError or a fatal SeerdbError.

    `model` and `key_variable` are for messages. Only OpenAI's own models are sent its organisation and project.
    One that `is_direct` is reached past any proxy that the environment names.
    """

    def __init__(
        self,
        base_url: str,
        *,
        model: str,
        timeout: float,
        key: str,
        key_variable: str,
        headers: Mapping[str, str] | None = None,
        is_direct: bool = False,
    ) -> None:
        self.base_url, self._model, self._timeout = base_url, model, timeout
        self._key_variable = key_variable
        self._client = openai.OpenAI(
            api_key=key or "none",
            base_url=base_url,
            timeout=timeout,
            max_retries=0,  # its own retries would miss an error inside a 200 reply
            default_headers=headers,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_limit_size]}, trust_env=not is_direct),
        )
        if key_variable != "OPENAI_API_KEY":
            self._client.organization = self._client.project = None  # which the client reads from OpenAI's variables
        self._reached = False

    def get(self, path: str) -> Any:
        return self._exchange(partial(self._client.get, path, **_UNREAD))

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        """The reply's JSON. It may hold an error in spite of its status: pass that to `inner_fault`."""
        return self._exchange(partial(self._client.post, path, body=body, **_UNREAD))

    def inner_fault(self, error: Any) -> Exception:
        """What to raise for the `error` member of a 200 reply."""
        complaint = Complaint.read(error)
        for status in _LASTING_STATUSES:
            if str(status) in complaint.codes:
                return self._fault(status, complaint)
        return TryAgain(f"error inside a 200 reply: {complaint.message}")

    def _exchange(self, send: Callable[[], Any]) -> Any:
        try:
            text = self._within_timeout(send).decode(errors="replace")
        except openai.APIStatusError as error:
            self._reached = True
            complaint = Complaint.read(error.body or error.message)
            raise self._fault(error.status_code, complaint, error.response.headers.get("Retry-After")) from None
        except (Empty, openai.APITimeoutError):
            raise TryAgain(f"no reply within {self._timeout:g} s; see the timeout setting") from None
        except openai.APIConnectionError as error:
            reason = f"connection failed: {first_line(error.__cause__ or error)}"
            down = SeerdbError(f"Cannot reach {self.base_url} ({reason}). Check base_url and the server.")
            raise TryAgain(reason, if_lasting=None if self._reached else down) from None
        self._reached = True
        try:
            return json.loads(text)
        except ValueError:
            raise TryAgain("the reply is not JSON") from None

    def _within_timeout(self, send: Callable[[], Any]) -> bytes:
        """The client's own timeout starts again with every byte, so a thread reads the reply and can be left behind."""
        outcome: SimpleQueue[bytes | Exception] = SimpleQueue()
        abandoned = threading.Event()

        def read() -> None:
            try:
                with send() as stream:
                    outcome.put(b"".join(takewhile(lambda _: not abandoned.is_set(), stream.response.iter_bytes())))
            except (openai.APIError, RequestError) as error:
                outcome.put(error)
            except Exception as error:  # in the middle of the body, the client passes on its HTTP library's own
                outcome.put(TryAgain(f"the reply broke off: {described(error)}"))

        threading.Thread(target=read, daemon=True).start()
        try:
            reply = outcome.get(timeout=self._timeout)
        finally:
            abandoned.set()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _fault(self, status: int, complaint: Complaint, retry_after: str | None = None) -> Exception:
        return fault(status, complaint, retry_after, self._model, self._key_variable)


def listed_models(endpoint: Endpoint) -> dict[str, Any]:
    """The owner of each model. Empty if the server does not say."""
    try:
        return {str(model["id"]): model.get("owned_by") for model in endpoint.get("/models")["data"]}
    except (SeerdbError, TryAgain, LookupError, TypeError, AttributeError):
        return {}


def check_served(endpoint: Endpoint, name: str, answered_as: Any) -> None:
    """Some servers answer to any name. But a gateway may list only some of its own, so one that is unlisted may be right."""
    listed = listed_models(endpoint)
    if not listed or any(_is_called(name, served) for served in listed):
        return
    is_another = bool(answered_as) and not _is_called(name, str(answered_as))
    if is_another or any(owner in _ANSWER_TO_ANY_NAME for owner in listed.values()):
        raise InputError(
            f"The server at {endpoint.base_url} serves {first_few(listed)}, not '{name}'. Check the model's name and "
            f"base_url. If it is the same model, add --set served_as={next(iter(listed))}."
        )
    log.warning(
        f"The server at {endpoint.base_url} answers to '{name}', but lists only {first_few(listed)}. "
        "Check that it is the model that you mean."
    )


def _is_called(name: str, served: str) -> bool:
    """A server may add a path, a date or a quantisation to the name."""
    return _letters(name.rstrip("/").rpartition("/")[2]) in _letters(served)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
