"""A user's own model: any class with `predict(image_path, question, image_bytes)`, and optionally `score`.

For a question with several images it needs `predict_several` or `score_several`, which take lists of paths and bytes.
"""

import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from seerdb.core.errors import USER_CODE_FAULTS, InputError, RequestError, SeerdbError, described
from seerdb.core.extensions import load_extension, reference_to
from seerdb.core.models import ModelInfo, Runner
from seerdb.core.requests import Generate, Job, Request, Result, Score, View, layout_of, shown_images
from seerdb.core.secrets import without_keys
from seerdb.core.settings import ModelSettings
from seerdb.runners import classes

_FOR_SEVERAL = {
    Generate: ("predict_several", "image_paths, question, image_bytes"),
    Score: ("score_several", "image_paths, question, image_bytes, options"),
}


class CustomSettings(ModelSettings):
    params: dict[str, Any] = Field(default_factory=dict)  # the class's keyword arguments


class CustomModel:
    """Identified by its class's code, its arguments and its `version` attribute, if it has one."""

    def __init__(
        self, name: str, settings: CustomSettings, kept: dict[str, Any] | None = None, instance: Any = None
    ) -> None:
        self.settings, self.instance = settings, instance
        self._class = type(instance) if instance is not None else load_extension("model", name)
        if not any(callable(getattr(self._class, method, None)) for method in ("predict", "score")):
            raise InputError(f"Model '{name}' has no method predict(image_path, question, image_bytes). Add one.")
        self._name = name
        # Making the model may load weights, so it is made this early only where nothing else tells its version.
        self._made = self._make() if instance is None and classes.sets_version_when_made(self._class) else instance
        holder, params = self._class if instance is None else instance, settings.params
        first: dict[str, Any] = {
            "class": reference_to(self._class),
            "code": classes.code_digest(self._class),
            "version": classes.simple_version(holder),
            "arguments": params if instance is None else classes.arguments(instance),
        }
        version = classes.version(name, holder if self._made is None else self._made)
        is_argument = instance is None and "version" in params and params["version"] == version
        identity = first | ({} if is_argument else {"version": version}) | settings.declared()
        if kept is not None:  # attributes may change as it runs, so the recheck judges a stored run's
            identity |= {"attributes": kept["attributes"]} if "attributes" in kept else {}
        elif instance is not None and (version is not None or settings.declared()):
            identity |= classes.attributes(instance)
        if instance is not None:
            first["arguments"] = classes.without_tokens(first["arguments"])
        self.info = ModelInfo(name, identity, "custom", writes_boxes=hasattr(self._class, "predict"))
        self.info.scores, self.info.first_identity = hasattr(self._class, "score"), first | settings.declared()
        self.info.has_version |= version is not None
        self.info.needs_for_several = {
            kind: f"a method {method}({parameters})"
            for kind, (method, parameters) in _FOR_SEVERAL.items()
            if not hasattr(self._class, method)
        }

    def open(self) -> Runner:
        model, self._made = self._make() if self._made is None else self._made, self.instance
        return _CustomRunner(model)

    def _make(self) -> Any:
        return classes.make(self._name, self._class, self.settings.params)


@contextmanager
def _as_file(view: View) -> Iterator[tuple[str, bytes]]:
    from seerdb.evidence.draw import encoded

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
            with ExitStack() as stack:
                files = [stack.enter_context(_as_file(view)) for view in shown_images(job.view)]
                return [self._answer(request, files) for request in job.requests]
        except RequestError as error:
            return [Result(request.key, str(error)) for request in job.requests]

    def close(self) -> None:
        self._jobs.clear()

    def _answer(self, request: Request, files: list[tuple[str, bytes]]) -> Result:
        started = time.perf_counter()
        method, arguments = _call(request, files)
        try:
            if isinstance(request, Generate):
                reply = getattr(self._model, method)(*arguments)
                if not isinstance(reply, str):
                    raise TypeError(f"{method} returned {type(reply).__name__}, not text")
                result = Result(request.key, reply=reply.encode(errors="replace").decode())
            else:
                scores = getattr(self._model, method)(*arguments, list(request.continuations))
                logprobs = _token_lists(scores, len(request.continuations))
                result = Result(request.key, continuations=list(request.continuations), logprobs=logprobs)
        except SeerdbError:
            raise
        except USER_CODE_FAULTS as error:
            return Result(request.key, without_keys(described(error), classes.secrets_of(self._model)))
        result.seconds = time.perf_counter() - started
        return result


def _call(request: Request, files: list[tuple[str, bytes]]) -> tuple[str, tuple[Any, str, Any]]:
    """The method's name and its first arguments. With several images, the question places each exactly once."""
    if len(files) > 1:
        question = "".join(part if isinstance(part, str) else f"<image {part + 1}>" for part in layout_of(request))
        return _FOR_SEVERAL[type(request)][0], ([path for path, _ in files], question, [data for _, data in files])
    path, data = files[0] if files else (None, None)
    return "predict" if isinstance(request, Generate) else "score", (path, request.prompt, data)


def _token_lists(scores: Any, options: int) -> list[list[float]]:
    with suppress(TypeError, ValueError):
        if len(logprobs := [[float(value) for value in tokens] for tokens in scores]) == options:
            return logprobs
    raise TypeError(
        "score must return one list of token log-probabilities for each option, such as [[-0.1], [-2.3, -0.4]]"
    )
