"""A user's own model: any class with `predict(image_path, question, image_bytes)`, and optionally `score`.

For a question with several images it needs `predict_several` or `score_several`, which take lists of paths and bytes.
For a conversation it needs `predict_conversation` or `score_conversation`, which take its messages.
"""

import dis
import inspect
import itertools
import re
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import CodeType
from typing import Any

from pydantic import Field

from seerdb.core.errors import USER_CODE_FAULTS, InputError, RequestError, SeerdbError, described
from seerdb.core.extensions import compiled, load_extension, reference_to
from seerdb.core.hashing import digest
from seerdb.core.markup import turns
from seerdb.core.models import ModelInfo, Runner
from seerdb.core.requests import Generate, Job, Request, Result, Score, View, layout_of_frames, shown_images
from seerdb.core.secrets import distinctive, is_secret, redacted_value, without_keys
from seerdb.core.settings import ModelSettings

_Version = str | int | float | None

_TOKEN = re.compile(r"(.*_)?token", re.IGNORECASE)
_UNSET_SECRET = re.compile(r"(.*_)?(api_?key|secret|password|token)", re.IGNORECASE)  # stored identities lack these
_MOST_SETTINGS = 1000  # a larger mapping is data
_DIGEST = re.compile(r"[0-9a-f]{32}")
_FOR_SEVERAL = {
    Generate: ("predict_several", "image_paths, question, image_bytes"),
    Score: ("score_several", "image_paths, question, image_bytes, options"),
}
_FOR_CONVERSATIONS = {
    Generate: ("predict_conversation", "messages"),
    Score: ("score_conversation", "messages, options"),
}


class CustomSettings(ModelSettings):
    params: dict[str, Any] = Field(
        default_factory=dict,
        description="Keyword arguments of your model's class. Give one as `params.NAME=VALUE`: JSON where it is JSON, else text.",
    )


class CustomModel:
    """Identified by its class's code, its arguments and its `version` attribute, if it has one."""

    def __init__(
        self, name: str, settings: CustomSettings, stored_identity: dict[str, Any] | None = None, instance: Any = None
    ) -> None:
        self._name, self.settings, self.instance = name, settings, instance
        self._class = type(instance) if instance is not None else load_extension("model", name)
        if not any(callable(getattr(self._class, method, None)) for method in ("predict", "score")):
            raise InputError(f"Model '{name}' has no method predict(image_path, question, image_bytes). Add one.")
        # Making the model may load weights, so it is made this early only where nothing else tells its version.
        self._made = self._make() if instance is None and _sets_version_when_made(self._class) else instance
        version = _version_of(name, self._class if self._made is None else self._made)
        identity = self._identity(version, stored_identity)
        self.info = ModelInfo(name, identity, "custom", writes_boxes=hasattr(self._class, "predict"))
        self.info.scores = hasattr(self._class, "score")
        self.info.has_version |= version is not None
        self.info.needs_for_several = self._lacking(_FOR_SEVERAL)
        self.info.needs_for_conversation = self._lacking(_FOR_CONVERSATIONS)

    def _lacking(self, methods: Mapping[Any, tuple[str, str]]) -> dict[type, str]:
        return {
            kind: f"a method {method}({parameters})"
            for kind, (method, parameters) in methods.items()
            if not hasattr(self._class, method)
        }

    def _identity(self, version: _Version, stored: dict[str, Any] | None) -> dict[str, Any]:
        instance, params, declared = self.instance, self.settings.params, self.settings.declared()
        is_argument = instance is None and "version" in params and params["version"] == version
        identity = {
            "class": reference_to(self._class),
            "code": _code_digest(self._class),
            "version": self._plain_version() if is_argument else version,
            "arguments": params if instance is None else _arguments(instance),
            **declared,
        }
        if stored is None and instance is not None and (version is not None or declared):
            identity |= _attributes(instance)
        elif stored and "attributes" in stored:  # they may change as it runs, so the recheck judges a stored run's
            identity["attributes"] = stored["attributes"]
        return identity

    def first_release_identity(self) -> dict[str, Any]:
        """That release saw only a plain version on what it was given, and none of an object's arguments named `*_token`."""
        identity: dict[str, Any] = self.info.identity | {"version": self._plain_version()}
        if self.instance is not None:
            identity["arguments"] = _without_tokens(identity["arguments"])
        return identity

    def _plain_version(self) -> _Version:
        found = getattr(self._class if self.instance is None else self.instance, "version", None)
        return found if isinstance(found, str | int | float) else None

    def open(self) -> Runner:
        model = self._make() if self._made is None else self._made
        self._made = self.instance  # so that its weights go when the runner does
        return _CustomRunner(model)

    def _make(self) -> Any:
        return _made_with(self._name, self._class, self.settings.params)


@contextmanager
def _as_files(view: View, stem: Path) -> Iterator[list[tuple[str, bytes]]]:
    """An image, or a video's frames. Any that are written have paths that begin with `stem`."""
    from seerdb.evidence.draw import encoded, encoded_frames

    files = encoded_frames(view) if view.frames else [encoded(view, stays_here=True)]
    data, media_type, is_original = files[0]
    if is_original and view.picture.data is None:
        yield [(view.picture.path, data)]
        return
    names = [f"frame{number:04}" for number in range(len(files))] if view.frames else ["view"]
    paths = [Path(f"{stem}-{name}.{media_type.rpartition('/')[2]}") for name in names]
    with ExitStack() as written:
        for path, (data, _, _) in zip(paths, files, strict=True):
            written.callback(path.unlink, missing_ok=True)
            path.write_bytes(data)
        yield [(str(path), data) for path, (data, _, _) in zip(paths, files, strict=True)]


class _CustomRunner:
    capacity = 1

    def __init__(self, model: Any) -> None:
        self._model = model
        self._jobs: deque[Job] = deque()
        self._open, self._files = ExitStack(), list[tuple[str, bytes]]()  # of the job in hand
        self._folder = tempfile.TemporaryDirectory(prefix="seerdb-")
        self._stems = (
            Path(self._folder.name, str(number)) for number in itertools.count()
        )  # a model may cache by path

    def submit(self, job: Job) -> None:
        self._jobs.append(job)

    def collect(self) -> list[Result]:
        """A reply may be slow and paid for, so each is committed on its own. Its job's files stay until the last."""
        job = self._jobs.popleft()
        count = 1 if isinstance(job.requests[0], Generate) else len(job.requests)
        try:
            self._files = self._files or [
                file
                for view in shown_images(job.view)
                for file in self._open.enter_context(_as_files(view, next(self._stems)))
            ]
        except RequestError as error:
            self._open.close()
            return [Result(request.key, str(error)) for request in job.requests]
        results = [self._answer(request, self._files) for request in job.requests[:count]]
        if rest := job.requests[count:]:
            self._jobs.appendleft(Job(job.view, rest))
        else:
            self._drop_files()
        return results

    def close(self) -> None:
        self._jobs.clear()
        self._drop_files()
        self._folder.cleanup()

    def _drop_files(self) -> None:
        self._files = []
        self._open.close()

    def _answer(self, request: Request, files: list[tuple[str, bytes]]) -> Result:
        started = time.perf_counter()
        method, arguments = _call(request, files)
        try:
            if isinstance(request, Generate):
                reply = getattr(self._model, method)(*arguments)
                if not isinstance(reply, str):
                    raise TypeError(f"{method} returned {type(reply).__name__}, not text")
                if (stopped := request.before_stop(reply)) is not None:
                    reply = stopped
                result = Result(request.key, reply=reply.encode(errors="replace").decode())
            else:
                scores = getattr(self._model, method)(*arguments, list(request.continuations))
                logprobs = _token_lists(scores, len(request.continuations))
                result = Result(request.key, continuations=list(request.continuations), logprobs=logprobs)
        except SeerdbError:
            raise
        except USER_CODE_FAULTS as error:
            return Result(request.key, without_keys(described(error), _secrets_of(self._model)))
        result.seconds = time.perf_counter() - started
        return result


def _call(request: Request, files: list[tuple[str, bytes]]) -> tuple[str, tuple[Any, ...]]:
    """The method's name and its first arguments. With several images, the question places each exactly once."""
    spoken = turns(layout_of_frames(request))
    if request.conversation:
        messages = [
            {"role": speaker.value, "content": [_part(part, files) for part in content]} for speaker, content in spoken
        ]
        return _FOR_CONVERSATIONS[type(request)][0], (messages,)
    if len(files) > 1:
        question = "".join(part if isinstance(part, str) else f"<image {part + 1}>" for part in spoken[0][1])
        return _FOR_SEVERAL[type(request)][0], ([path for path, _ in files], question, [data for _, data in files])
    path, data = files[0] if files else (None, None)
    return "predict" if isinstance(request, Generate) else "score", (path, request.prompt, data)


def _part(part: str | int, files: list[tuple[str, bytes]]) -> dict[str, Any]:
    """As transformers' chat templates take it."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    path, data = files[part]
    return {"type": "image", "path": path, "bytes": data}


def _token_lists(scores: Any, options: int) -> list[list[float]]:
    with suppress(TypeError, ValueError):
        if len(logprobs := [[float(value) for value in tokens] for tokens in scores]) == options:
            return logprobs
    raise TypeError(
        "score must return one list of token log-probabilities for each option, such as [[-0.1], [-2.3, -0.4]]"
    )


# What can be known of a user's model class or object: its code, its version and its arguments.


def _made_with(name: str, kind: Any, arguments: Mapping[str, Any], advice: str = "") -> Any:
    try:
        return kind(**arguments)
    except USER_CODE_FAULTS as error:
        raise InputError(f"Model '{name}' cannot be created: {described(error)}{advice}") from None


def _code_digest(kind: type) -> str:
    sources: list[Any] = []
    for base in kind.__mro__[:-1]:
        try:
            sources.append(inspect.getsource(base))
        except (OSError, TypeError):  # as in a notebook, which keeps no source for a class
            sources += [compiled(member.__code__) for member in vars(base).values() if inspect.isfunction(member)]
    return digest(sources)


def _sets_version_when_made(kind: type) -> bool:
    declared = inspect.getattr_static(kind, "version", None)
    is_property = hasattr(declared, "__get__") and not callable(getattr(kind, "version", None))
    is_field = "version" in getattr(kind, "model_fields", ())  # of a pydantic class
    return is_property or is_field or any(map(_assigns_version, _method_codes(kind)))


def _method_codes(kind: type) -> Iterator[CodeType]:
    members = (member for base in kind.__mro__[:-1] for member in vars(base).values() if inspect.isfunction(member))
    return (getattr(inspect.unwrap(member), "__code__", member.__code__) for member in members)


def _assigns_version(code: CodeType) -> bool:
    if "version" in code.co_consts and {"setattr", "__setattr__"} & set(code.co_names):
        return True
    steps = dis.get_instructions(code) if "version" in code.co_names else ()
    return any((step.opname, step.argval) == ("STORE_ATTR", "version") for step in steps)


def _version_of(name: str, holder: Any) -> _Version:
    try:
        found = getattr(holder, "version", None)
    except USER_CODE_FAULTS as error:
        raise InputError(f"The `version` of model '{name}' cannot be read: {described(error)}") from None
    if isinstance(found, str | int | float | None):
        return found
    return None if callable(found) or " at 0x" in str(found) else str(found)  # an address differs in each process


def _held(instance: Any) -> Iterator[tuple[str, Any]]:
    """Each argument of the object's class, with the attribute of that name, or Ellipsis if it has none."""
    with suppress(ValueError, TypeError):
        for name in inspect.signature(type(instance)).parameters:
            yield name, getattr(instance, name, getattr(instance, f"_{name}", ...))


def _arguments(instance: Any) -> dict[str, Any]:
    """What the object was made with, as far as it shows. Two that differ must not share results."""
    found: dict[str, Any] = {}
    for argument, value in _held(instance):
        if argument == "token" and isinstance(value, str) and not is_secret("key", value):
            found[argument] = digest(value)  # it may be a word or a password
        elif is_secret(argument, value) or (value is None and _UNSET_SECRET.fullmatch(argument)):
            continue
        elif isinstance(value, str) and (hidden := redacted_value(value)) != value:
            found[argument] = digest(hidden)
        elif _is_plain(value):
            found[argument] = value if isinstance(value, str | int | float | None) else digest(value)
    return found


def unseen_arguments(instance: Any) -> list[str]:
    """Those that it keeps under other names, or that are not plain data."""
    return [name for name, value in _held(instance) if not _is_plain(value) and not is_secret(name, value)]


def likely_settings(instance: Any) -> dict[str, Any]:
    """Its attributes that may hold unseen arguments. Counts and lists are left out, since they change as it runs."""
    held = getattr(instance, "__dict__", {})
    kinds = str | float | bool | dict | tuple | Path
    plain = {name: _plain_entries(value) for name, value in held.items() if isinstance(value, kinds)}
    return redacted_value({name: value for name, value in plain.items() if _is_plain(value)})


def _plain_entries(value: Any) -> Any:
    return {key: inner for key, inner in value.items() if _is_plain({key: inner})} if isinstance(value, dict) else value


def _attributes(instance: Any) -> dict[str, str]:
    """For its identity. A version tells its weights, and not the arguments that it keeps under other names."""
    settings = likely_settings(instance) if unseen_arguments(instance) else {}
    settings.pop("version", None)
    return {"attributes": digest(settings)} if settings else {}


def _secrets_of(instance: Any) -> list[str]:
    """The keys that it was given, which need not be in the environment."""
    held = getattr(instance, "__dict__", {})
    settings = [held, *(value for value in held.values() if isinstance(value, dict) and len(value) < _MOST_SETTINGS)]
    named = [value for each in settings for name, value in each.items() if is_secret(str(name), value)]
    parts = (part for value in named for part in (value if isinstance(value, list | tuple) else [value]))
    return distinctive(part for part in parts if isinstance(part, str))


def _without_tokens(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if not _TOKEN.fullmatch(name)}


def _is_plain(value: Any, allows_paths: bool = True) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(inner, allows_paths) for key, inner in value.items())
    if isinstance(value, list | tuple):
        return all(_is_plain(inner, allows_paths) for inner in value)
    return isinstance(value, str | int | float | None) or (allows_paths and isinstance(value, Path))


def recipe(instance: Any, has_version: bool) -> dict[str, list[Any]]:
    """The type and value of each argument that its identity holds only as a digest, where that is safe to store."""
    found: dict[str, list[Any]] = {} if has_version else {name: ["unseen", None] for name in unseen_arguments(instance)}
    for name, value in _held(instance):
        if is_secret(name, value):
            found[name] = ["secret", None]
        elif isinstance(value, Path):
            found[name] = ["path", str(value)]
        elif isinstance(value, list | tuple | dict) and _is_plain(value, False) and redacted_value(value) == value:
            found[name] = ["tuple" if isinstance(value, tuple) else "json", value]
    return found


def make_again(run: str, identity: Mapping[str, Any], stored_recipe: Mapping[str, list[Any]]) -> Any:
    """The object that a run was made with, from its class and its stored arguments."""
    advice = f"\nRun '{run}' was made with a model object. Give that again: db.resume({run!r}, model=OBJECT)."
    kinds: dict[str, Any] = {"path": Path, "tuple": tuple, "json": lambda value: value}
    known = {name: kinds[kind](value) for name, (kind, value) in stored_recipe.items() if kind in kinds}
    name, stored = identity["class"], identity["arguments"]
    digested = {key for key, value in stored.items() if isinstance(value, str) and _DIGEST.fullmatch(value)}
    if absent := sorted((digested | stored_recipe.keys()) - known.keys()):
        raise InputError(f"The argument '{absent[0]}' of model '{name}' was not stored.{advice}")
    try:
        kind = load_extension("model", name)
    except InputError as error:
        raise InputError(f"{error}{advice}") from None
    values = stored | known
    for parameter in inspect.signature(kind).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            values |= values.pop(parameter.name, {})
    made = _made_with(name, kind, values, advice)
    found = _arguments(made)
    has_attributes = identity.get("attributes") in (None, _attributes(made).get("attributes"))
    if stored not in (found, _without_tokens(found)) or not has_attributes:  # as when __init__ changes an argument
        raise InputError(f"Model '{name}' comes out differently when it is made from its stored arguments.{advice}")
    return made
