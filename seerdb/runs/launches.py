"""Recording how a run was started: the command line without its secrets, and the user's git commit."""

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from pathlib import Path
from typing import Any

from seerdb.core.plans import now
from seerdb.core.secrets import HIDDEN, is_secret, redacted
from seerdb.store.tags import LabelChanges, RunLabels

_GIT_PATIENCE = 10  # seconds
_typed = ContextVar[Sequence[str] | None]("typed", default=None)


@contextmanager
def typed_as(words: Sequence[str]) -> Iterator[None]:
    """Within it, runs record this command line, and not the interpreter's."""
    token = _typed.set(words)
    try:
        yield
    finally:
        _typed.reset(token)


def launch_change(earlier: RunLabels) -> LabelChanges:
    """Nothing if the run's last launch was the same."""
    launch = {"command": shlex.join(without_secrets(_typed.get() or _python_command())), **_git_state()}
    if earlier.launches[-1:] == [launch]:
        return {}
    return {("launch", f"{now():%Y-%m-%d %H:%M:%S.%f}"): json.dumps(launch)}


def _python_command() -> list[str]:
    return [Path(sys.executable or "python").name, *filter(None, sys.argv)]


def without_secrets(words: Sequence[str]) -> list[str]:
    cleaned = []
    for before, word in pairwise(["", *words]):
        name, equals, value = word.partition("=")
        if before.startswith("-") and is_secret(before.lstrip("-"), word):
            word = HIDDEN
        elif equals and is_secret(name.lstrip("-"), value):
            word = f"{name}={HIDDEN}"
        cleaned.append(redacted(word).encode(errors="replace").decode())  # a file's name need not be Unicode
    return cleaned


def _git_state() -> dict[str, Any]:
    """Of the current folder. Untracked files, such as the database, do not make it dirty."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status", "--porcelain=v2", "--branch"]
    try:
        done = subprocess.run(
            [*command, "--untracked-files=no", "--no-ahead-behind"], capture_output=True, timeout=_GIT_PATIENCE
        )
    except (OSError, subprocess.TimeoutExpired):
        return {}
    if done.returncode or not (commit := re.search(rb"^# branch\.oid ([0-9a-f]+)$", done.stdout, re.MULTILINE)):
        return {}
    is_dirty = any(not line.startswith(b"#") for line in done.stdout.splitlines())
    return {"git_commit": commit[1].decode(), "git_dirty": is_dirty}
