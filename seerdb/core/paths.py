"""Paths in text: keeping a machine's own out of what is published, and making file names of users' names."""

import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

_ABSOLUTE = re.compile(r"(?:/|~/|[A-Za-z]:[\\/]|\\\\)[^\n]*[\\/]([^\\/\n]+)[\\/]?|/([^\\/\s]+)")
_WITHIN_TEXT = re.compile(r"""(?<![\w:/.<])(?:~?/|[A-Za-z]:\\)(?:[^/\\\n'"():]+[/\\])+""")
_OF_ANY_MACHINE = re.compile(
    r"/(home|Users|root|mnt|media|scratch|nfs|gpfs|lustre|tmp|work|workspace|Volumes|srv|data|content|opt|var)/\S"
    r"|~/|[A-Za-z]:[\\/]\S|\\\\[\w.-]+\\\w"
)
_SYSTEM_FOLDERS = ("bin", "boot", "dev", "etc", "lib", "proc", "run", "sbin", "sys", "usr")

_STARTS = r"(?:(?<![\w./~}>)*])|(?<=file://))"  # not within a relative path or a web address
_NAME = r"\w[\w.@-]*"
_HOMES = r"(?:(?:net|user)?homes?\d*|Users(?!/Shared\b))"
_HOME = re.compile(
    rf"{_STARTS}/(?:{_HOMES}/{_NAME}|root(?=/[\w.]))"
    # A cluster's or a mounted disk's. A dataset's `home/1.jpg` and a service's `users/12` are none.
    rf"|{_STARTS}(?:/{_NAME}){{0,3}}/(?:{_HOMES}/|users?/(?=[a-z]))(?:{_NAME}(?=/)|[\w@-]+(?![\w@-]|\.\w))"
    rf"|(?i:(?:\b[a-z]:|\\\\[\w.-]+(?:\\+[\w.$-]+)?)[\\/]+(?:users|homes?|documents and settings)\$?[\\/]+{_NAME})"
)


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


def last_word(name: str) -> str:
    """Of a model's or a method's name: what follows its folder, owner, service or module."""
    return re.split(r"[/\\:]", name)[-1]


def short_names(
    names: Iterable[str],
    is_path: Callable[[str], bool] = is_absolute_path,
    fewest_parts: Callable[[str], int] = lambda _: 1,
) -> dict[str, str]:
    """Each path's last part, with as many of its folders as tell it from the others. Any other name stays whole."""
    every = dict.fromkeys(names)
    parts = {name: re.split(r"[\\/]", name.rstrip("\\/")) for name in every if is_path(name)}

    def shortest(name: str) -> str:
        for depth in range(fewest_parts(name), len(parts[name])):
            tail = parts[name][-depth:]
            if "/".join(tail) not in every and sum(own[-depth:] == tail for own in parts.values()) == 1:
                return "/".join(tail)
        return name

    return {name: shortest(name) if name in parts else name for name in every}


def portable(value: Any) -> Any:
    """With every local path, at any depth of a JSON value, cut down to its last part."""
    if isinstance(value, dict):
        return {key: portable(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [portable(inner) for inner in value]
    return last_part(value) if isinstance(value, str) and is_local_path(value) else value


def home_in(text: str) -> str | None:
    """The first home folder in any text, of any system. It names a person, as a shared mount does not."""
    if "/" not in text and "\\" not in text:  # which is far quicker to tell, in all the prompts of a bundle
        return None
    found = _HOME.search(text) or _own_home(os.path.expanduser("~")).search(text)
    return found[0] if found else None


def without_homes(text: str) -> str:
    return _own_home(os.path.expanduser("~")).sub("~", _HOME.sub("~", text))


@lru_cache(maxsize=1)
def _own_home(home: str) -> re.Pattern[str]:
    """It may be anywhere. A container's, at the top of the disk, is nobody's."""
    return re.compile(rf"{_STARTS}{re.escape(home)}(?![\w-])" if len(Path(home).parts) > 2 else "(?!)")


def without_folders(message: str) -> str:
    return _WITHIN_TEXT.sub(lambda folders: "" if _starts_locally(folders[0]) else folders[0], without_homes(message))


def file_name(name: str) -> str:
    """A run's or a role's name as a file's: in no other folder, and not hidden."""
    return re.sub(r"[^\w.-]|^\.", "_", name)
