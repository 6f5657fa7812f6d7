"""Keeping a machine's own paths out of what is published."""

import re
from typing import Any

_ABSOLUTE = re.compile(r"(?:/|~/|[A-Za-z]:[\\/]|\\\\)[^\n]*[\\/]([^\\/\n]+)[\\/]?|/([^\\/\s]+)")
_WITHIN_TEXT = re.compile(r"""(?<![\w:/.<])(?:/|[A-Za-z]:\\)(?:[^/\\\n'"():]+[/\\])+""")


def is_absolute_path(text: str) -> bool:
    return bool(_ABSOLUTE.fullmatch(text))


def portable(value: Any) -> Any:
    """With every absolute path, at any depth of a JSON value, cut down to its last part."""
    if isinstance(value, dict):
        return {key: portable(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [portable(inner) for inner in value]
    found = _ABSOLUTE.fullmatch(value) if isinstance(value, str) else None
    return found[1] or found[2] if found else value


def without_folders(message: str) -> str:
    return _WITHIN_TEXT.sub("", message)
