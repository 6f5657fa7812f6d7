"""Finding users' own code, as `module:Name` or through an entry point, and naming it when it fails."""

import importlib
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Any

from seerdb.core.errors import USER_CODE_FAULTS, InputError, SeerdbError, described
from seerdb.core.fingerprints import is_library

_REFERENCE = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


def _entry_points(kind: str) -> EntryPoints:
    return entry_points(group="seerdb.policies" if kind == "policy" else f"seerdb.{kind}s")


def installed(kind: str) -> list[str]:
    """The names in the entry-point group of a kind: seerdb.datasets for `dataset`."""
    return sorted(_entry_points(kind).names)


def is_extension(kind: str, name: str) -> bool:
    return bool(_REFERENCE.fullmatch(name)) or ("/" not in name and name in installed(kind))


def look_in(folder: Path) -> None:
    """For users' modules. It comes last, so that a stray file there shadows no library."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def load_extension(kind: str, name: str) -> Any:
    try:
        if not _REFERENCE.fullmatch(name):
            return _entry_points(kind)[name].load()
        look_in(Path.cwd())
        module, _, attributes = name.partition(":")
        found: Any = importlib.import_module(module)
        for attribute in attributes.split("."):
            found = getattr(found, attribute)
        return found
    except USER_CODE_FAULTS as error:
        place = place_of(error)
        is_found = place or isinstance(error, SyntaxError)
        advice = "Mend it" if is_found else "Its module must be installed or in the current folder"
        raise InputError(f"The {kind} '{name}' cannot be loaded ({described(error)}{place}). {advice}.") from None


def reference_to(thing: Any) -> str:
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def loadable_reference(kind: str, thing: Any) -> str:
    """The `module:Name` of a class or function, by which a later command finds it again."""
    name = reference_to(thing)
    with suppress(InputError):
        if is_extension(kind, name) and load_extension(kind, name) is thing:
            return name
    raise InputError(
        f"The {kind} '{name}' cannot be found again by its name. "
        "Give a class or function that is defined at the top level of a module or notebook."
    )


def place_of(error: BaseException) -> str:
    """The last line of the user's own that an error passed through, such as ", at mine.py line 3"."""
    own = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not is_library(frame.f_globals.get("__name__"))
    ]
    return f", at {Path(own[-1][0]).name} line {own[-1][1]}" if own else ""


@contextmanager
def in_users_code(label: str, doing: str) -> Iterator[None]:
    """Turn whatever a plug-in raises into one message that names it."""
    try:
        yield
    except USER_CODE_FAULTS as error:
        raise failure(label, doing, error) from None


def failure(label: str, doing: str, error: BaseException) -> SeerdbError:
    if isinstance(error, SeerdbError):
        return InputError(f"{label}: {error}") if isinstance(error, InputError) and place_of(error) else error
    return InputError(
        f"{label} failed {doing} ({described(error)}{place_of(error)}). Mend it, and run the command again."
    )
