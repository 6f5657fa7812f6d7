"""A user's own model: any class with `predict(image_path, question, image_bytes)`, and optionally `score`."""

import inspect
import re
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from seerdb.core.errors import InputError, RequestError, SeerdbError, first_line
from seerdb.core.extensions import load_extension, reference_to
from seerdb.core.hashing import digest
from seerdb.core.models import ModelInfo, Runner
from seerdb.core.requests import Generate, Job, Request, Result, View
from seerdb.core.settings import Settings

_SECRET = re.compile(r"(.*_)?(api_?key|secret|password|token)", re.IGNORECASE)


class CustomSettings(Settings):
    params: dict[str, Any] = Field(default_factory=dict)  # the class's keyword arguments

    @field_validator("params")
    @classmethod
    def _no_secrets(cls, params: dict[str, Any]) -> dict[str, Any]:
        if secret := next(filter(_SECRET.fullmatch, params), None):
            raise InputError(
                f"params.{secret} would be stored with the run. Have the model read it from the environment."
            )
        return params


class CustomModel:
    """Identified by its class's code, its arguments and its `version` attribute, if it has one."""

    def __init__(self, name: str, settings: CustomSettings, instance: Any = None) -> None:
        self.settings, self.instance = settings, instance
        self._class = type(instance) if instance is not None else load_extension("model", name)
        if not any(callable(getattr(self._class, method, None)) for method in ("predict", "score")):
            raise InputError(f"Model '{name}' has no method predict(image_path, question, image_bytes). Add one.")
        holder = self._class if instance is None else instance
        version = getattr(holder, "version", None)
        identity = {
            "class": reference_to(self._class),
            "code": _code_digest(self._class),
            "version": version if isinstance(version, str | int | float) else None,
            "arguments": settings.params if instance is None else _arguments(name, instance),
        }
        self.info = ModelInfo(name, identity, "custom", writes_boxes=hasattr(self._class, "predict"))
        self.info.scores = hasattr(self._class, "score")

    def open(self) -> Runner:
        try:
            return _CustomRunner(self._class(**self.settings.params) if self.instance is None else self.instance)
        except Exception as error:
            raise InputError(
                f"Model '{self.info.name}' cannot be created: {type(error).__name__}: {first_line(error)}"
            ) from None


def _code_digest(kind: type) -> str:
    sources: list[Any] = []
    for base in kind.__mro__[:-1]:
        try:
            sources.append(inspect.getsource(base))
        except (OSError, TypeError):  # as in a notebook, which keeps no source for a class
            sources += [_compiled(member.__code__) for member in vars(base).values() if inspect.isfunction(member)]
    return digest(sources)


def _compiled(code: Any) -> list[Any]:
    constants = [
        _compiled(c) if inspect.iscode(c) else sorted(map(repr, c)) if isinstance(c, frozenset) else repr(c)
        for c in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]


def _arguments(name: str, instance: Any) -> dict[str, Any]:
    """What the object was made with, read from its attributes of the same names. Two that differ must not share results."""
    parameters: list[inspect.Parameter] = []
    with suppress(ValueError, TypeError):
        parameters = list(inspect.signature(type(instance)).parameters.values())
    arguments = {}
    for parameter in parameters:
        value = getattr(instance, parameter.name, getattr(instance, f"_{parameter.name}", parameter))
        if _SECRET.fullmatch(parameter.name):
            continue
        if _is_plain(value):
            arguments[parameter.name] = value if isinstance(value, str | int | float | None) else digest(value)
        elif getattr(instance, "version", None) is None:
            raise InputError(
                f"Model '{name}' does not show what its argument '{parameter.name}' was, so its stored answers could be "
                "taken for another's. Give it a `version` attribute: any text that changes when its answers would."
            )
    return arguments


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(inner) for key, inner in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | Path | None)


@contextmanager
def _as_file(view: View | None) -> Iterator[tuple[str | None, bytes | None]]:
    from seerdb.evidence.draw import encoded

    if view is None:
        yield None, None
        return
    data, media_type, is_original = encoded(view)
    if is_original and view.picture.data is None:
        yield view.picture.path, data
        return
    with tempfile.TemporaryDirectory(prefix="seerdb-") as folder:
        (path := Path(folder) / f"view.{media_type.rpartition('/')[2]}").write_bytes(data)
        yield str(path), data


class _CustomRunner:
    capacity = 1

    def __init__(self, model: Any) -> None:
        self._model = model
        self._jobs: deque[Job] = deque()

    def submit(self, job: Job) -> None:
        # A reply may be slow and paid for, so each is committed on its own.
        generates = isinstance(job.requests[0], Generate)
        self._jobs += [Job(job.view, [request]) for request in job.requests] if generates else [job]

    def collect(self) -> list[Result]:
        job = self._jobs.popleft()
        try:
            with _as_file(job.view) as (path, data):
                return [self._answer(request, path, data) for request in job.requests]
        except RequestError as error:
            return [Result(request.key, str(error)) for request in job.requests]

    def close(self) -> None:
        self._jobs.clear()

    def _answer(self, request: Request, path: str | None, data: bytes | None) -> Result:
        started = time.perf_counter()
        try:
            if isinstance(request, Generate):
                reply = self._model.predict(path, request.prompt, data)
                if not isinstance(reply, str):
                    raise TypeError(f"predict returned {type(reply).__name__}, not text")
                result = Result(request.key, reply=reply.encode(errors="replace").decode())
            else:
                scores = self._model.score(path, request.prompt, data, list(request.continuations))
                logprobs = [
                    [float(value) for value in tokens] for _, tokens in zip(request.continuations, scores, strict=True)
                ]
                result = Result(request.key, continuations=list(request.continuations), logprobs=logprobs)
        except SeerdbError:
            raise
        except Exception as error:
            return Result(request.key, f"{type(error).__name__}: {first_line(error)}")
        result.seconds = time.perf_counter() - started
        return result
