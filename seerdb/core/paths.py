"""Paths in text: keeping a machine's own out of what is published, and making file names of users' names."""

import os
import re
from functools import lru_cache
from typing import Any

_ABSOLUTE = re.compile(r"(?:/|~/|[A-Za-z]:[\\/]|\\\\)[^\n]*[\\/]([^\\/\n]+)[\\/]?|/([^\\/\s]+)")
_WITHIN_TEXT = re.compile(r"""(?<![\w:/.<])(?:/|[A-Za-z]:\\)(?:[^/\\\n'"():]+[/\\])+""")
_OF_ANY_MACHINE = re.compile(
    r"/(home|Users|root|mnt|media|scratch|nfs|gpfs|lustre|tmp|work|workspace|Volumes|srv|data|content|opt|var)/\S"
    r"|~/|[A-Za-z]:[\\/]\S|\\\\[\w.-]+\\\w"
)
_SYSTEM_FOLDERS = ("bin", "boot", "dev", "etc", "lib", "proc", "run", "sbin", "sys", "usr")


def is_absolute_path(text: str) -> bool:
    """For a field that is known to hold a path or a name."""
    return bool(_ABSOLUTE.fullmatch(text))


def is_local_path(text: str) -> bool:
    """For any text. `/m/01g317` and `/no_think` only look like paths: they start in no folder that users' files do."""
    return is_absolute_path(text) and _starts_locally(text)


def _starts_locally(text: str) -> bool:
    top = re.match(r"/([\w.-]+)/", text)
    return bool(_OF_ANY_MACHINE.match(text) or (top and _is_top_folder_here(top[1])))


@lru_cache(maxsize=1024)
def _is_top_folder_here(name: str) -> bool:
    return name not in _SYSTEM_FOLDERS and os.path.isdir(f"/{name}")


def last_part(name: str) -> str:
    """Of a model or a file that may be named by its absolute path."""
    found = _ABSOLUTE.fullmatch(name)
    return found[1] or found[2] if found else name


def portable(value: Any) -> Any:
    """With every local path, at any depth of a JSON value, cut down to its last part."""
    if isinstance(value, dict):
        return {key: portable(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [portable(inner) for inner in value]
    return last_part(value) if isinstance(value, str) and is_local_path(value) else value


def without_folders(message: str) -> str:
    return _WITHIN_TEXT.sub(lambda folders: "" if _starts_locally(folders[0]) else folders[0], message)


def file_name(name: str) -> str:
    """A run's or a role's name as a file's: in no other folder, and not hidden."""
    return re.sub(r"[^\w.-]|^\.", "_", name)
