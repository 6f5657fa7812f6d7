"""The kinds of argument that `SeerDB` takes, and holding a call to them as the command line holds its options."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError

from seerdb.core.errors import InputError

PathLike = str | os.PathLike[str]
Names = str | Sequence[str]
Tags = Mapping[str, Any] | Names  # a mapping, or KEY=VALUE texts
Function = Callable[..., Any]
Metrics = Mapping[str, Function]

_CHECKED = (bool, int, float, str, PathLike, Names, Metrics, str | date, str | Function)


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def with_checked_arguments(method: Function) -> Function:
    """Unchecked, `seed=1.0` would draw another split than `seed=1`, and `yes="no"` would be true."""
    signature = inspect.signature(method)

    @functools.wraps(method)
    def checked(*args: Any, **keywords: Any) -> Any:
        call = signature.bind(*args, **keywords)
        for name, value in call.arguments.items():
            call.arguments[name] = _converted(value, signature.parameters[name])
        return method(*call.args, **call.kwargs)

    return checked


def _converted(value: Any, parameter: inspect.Parameter) -> Any:
    kind = parameter.annotation
    may_be_a_setting = parameter.default is ...
    is_checked = any(kind in (each, each | None) for each in _CHECKED)
    if not is_checked or may_be_a_setting or parameter.kind is parameter.VAR_POSITIONAL:
        return value
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if type(value) in (kind, *get_args(kind)) or (isinstance(value, date) and date in get_args(kind)):
        return value
    if value is None and kind in (Names, bool):
        return () if kind == Names else False
    if kind == Names:
        kind = str | list[str]  # which a pandas column or a set becomes too
    try:
        return TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True)).validate_python(value)
    except ValidationError as error:
        shown = repr(value) if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
        raise InputError(f"`{parameter.name}` cannot be {shown}. {error.errors()[0]['msg']}.") from None
