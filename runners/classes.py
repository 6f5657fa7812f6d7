"""What can be known of a user's model class or object: its code, its version and its arguments."""

import dis
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any

from seerdb.core.errors import USER_CODE_FAULTS, InputError, described
from seerdb.core.extensions import load_extension
from seerdb.core.fingerprints import compiled
from seerdb.core.hashing import digest

_SECRET = re.compile(
    r"(.*_)?(api_?key|secret|password|(access|api|auth|bearer|github|hf|hub|huggingface|oauth|refresh|secret|session)_token)|token",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"(.*_)?token", re.IGNORECASE)
# Long and random, unlike words joined by underscores.
_CREDENTIAL = re.compile(r"(?=.*([A-Za-z0-9]{16}|(\d.*){8}))[A-Za-z0-9_.~+/=:-]{20,}")
_DIGEST = re.compile(r"[0-9a-f]{32}")


def is_secret(name: str, value: Any) -> bool:
    """`answer_token="no"` shapes a model's answers. `hf_token`, or any token that looks like a credential, does not."""
    return bool(_SECRET.fullmatch(name) or (_TOKEN.fullmatch(name) and _is_credential(value)))


def _is_credential(value: Any) -> bool:
    return isinstance(value, str) and bool(_CREDENTIAL.fullmatch(value))


def make(name: str, kind: Any, arguments: Mapping[str, Any], advice: str = "") -> Any:
    try:
        return kind(**arguments)
    except USER_CODE_FAULTS as error:
        raise InputError(f"Model '{name}' cannot be created: {described(error)}{advice}") from None


def code_digest(kind: type) -> str:
    sources: list[Any] = []
    for base in kind.__mro__[:-1]:
        try:
            sources.append(inspect.getsource(base))
        except (OSError, TypeError):  # as in a notebook, which keeps no source for a class
            sources += [compiled(member.__code__) for member in vars(base).values() if inspect.isfunction(member)]
    return digest(sources)


def sets_version_when_made(kind: type) -> bool:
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


def simple_version(holder: Any) -> str | int | float | None:
    with suppress(*USER_CODE_FAULTS):
        if isinstance(found := getattr(holder, "version", None), str | int | float):
            return found
    return None


def version(name: str, holder: Any) -> str | int | float | None:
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


def arguments(name: str, instance: Any, declared_version: str | None) -> dict[str, Any]:
    """What the object was made with. Two that differ must not share results."""
    found: dict[str, Any] = {}
    for argument, value in _held(instance):
        if argument == "token" and isinstance(value, str) and not _is_credential(value):
            found[argument] = digest(value)  # it may be a word or a password
        elif is_secret(argument, value) or (value is None and _TOKEN.fullmatch(argument)):
            continue
        elif _is_plain(value):
            found[argument] = value if isinstance(value, str | int | float | None) else digest(value)
        elif declared_version is None and version(name, instance) is None:
            raise InputError(
                f"Model '{name}' does not show what its argument '{argument}' was, so its stored answers could be "
                "taken for another's. Give it a `version` attribute: any text that changes when its answers would."
            )
    return found


def without_tokens(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if not _TOKEN.fullmatch(name)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(inner) for key, inner in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | Path | None)


def recipe(instance: Any) -> dict[str, list[Any]]:
    """The type and value of each argument that its identity holds only as a digest, where that is safe to store."""
    found: dict[str, list[Any]] = {}
    for name, value in _held(instance):
        if value is not None and is_secret(name, value):
            found[name] = ["secret", None]
        elif isinstance(value, Path):
            found[name] = ["path", str(value)]
        elif isinstance(value, list | tuple | dict) and _is_storable(name, value):
            found[name] = ["tuple" if isinstance(value, tuple) else "json", value]
    return found


def _is_storable(name: str, value: Any) -> bool:
    if is_secret(name, value) or (isinstance(value, str) and any(map(_is_credential, value.split()))):
        return False
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_storable(key, inner) for key, inner in value.items())
    if isinstance(value, list | tuple):
        return all(_is_storable(name, inner) for inner in value)
    return isinstance(value, str | int | float | None)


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
        values |= values.pop(parameter.name, {}) if parameter.kind is parameter.VAR_KEYWORD else {}
    made = make(name, kind, values, advice)
    found = arguments(name, made, identity.get("declared_version"))
    if stored not in (found, without_tokens(found)):  # as when __init__ changes an argument before it keeps it
        raise InputError(f"Model '{name}' comes out differently when it is made from its stored arguments.{advice}")
    return made
