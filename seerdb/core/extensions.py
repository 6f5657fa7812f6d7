"""Finding users' own datasets, models and metrics: as `module:Name`, or through an entry point."""

import importlib
import os
import re
import sys
from importlib.metadata import entry_points
from typing import Any

from seerdb.core.errors import USER_CODE_FAULTS, InputError, described

_REFERENCE = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


def installed(kind: str) -> list[str]:
    """The names in the entry-point group seerdb.datasets, seerdb.models or seerdb.metrics."""
    return sorted(entry_points(group=f"seerdb.{kind}s").names)


def is_extension(kind: str, name: str) -> bool:
    return bool(_REFERENCE.fullmatch(name)) or ("/" not in name and name in installed(kind))


def load_extension(kind: str, name: str) -> Any:
    try:
        if not _REFERENCE.fullmatch(name):
            return entry_points(group=f"seerdb.{kind}s")[name].load()
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # last, so that a stray file there shadows no library
        module, _, attributes = name.partition(":")
        found: Any = importlib.import_module(module)
        for attribute in attributes.split("."):
            found = getattr(found, attribute)
        return found
    except USER_CODE_FAULTS as error:
        raise InputError(
            f"The {kind} '{name}' cannot be loaded ({described(error)}). "
            "Its module must be installed or in the current folder."
        ) from None


def reference_to(thing: Any) -> str:
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"
