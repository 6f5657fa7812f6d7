"""The labels of runs: tags, notes, display names, former names, and launches with their command and git commit.

Changes go through the spool, so they need neither the write lock nor the run's claim.
"""

import json
import logging
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from seerdb.core.hashing import digest
from seerdb.core.plans import now
from seerdb.core.secrets import HIDDEN, is_secret, redacted
from seerdb.core.tags import checked_tags, checked_text
from seerdb.store.database import Database
from seerdb.store.spool import Spool
from seerdb.store.sql import Connection

log = logging.getLogger("seerdb")


LabelChanges = dict[tuple[str, str], str | None]  # by kind and key; None removes
GivenLabels = dict[
    Literal["file", "command"], LabelChanges
]  # by what gives them: an experiment file, or a command's options

_GIT_PATIENCE = 10  # seconds
_typed = ContextVar[Sequence[str] | None]("typed", default=None)


@dataclass
class RunLabels:
    """Of one run."""

    values: LabelChanges = field(default_factory=dict)

    def of_kind(self, kind: str) -> dict[str, str]:
        return {key: value for (own, key), value in sorted(self.values.items()) if own == kind and value is not None}

    @property
    def tags(self) -> dict[str, str]:
        return self.of_kind("tag")

    @property
    def note(self) -> str | None:
        return self.values.get(("note", ""))

    @property
    def display_name(self) -> str | None:
        return self.values.get(("display_name", ""))

    @property
    def model_name(self) -> str | None:
        """What the run's experiment file calls its model."""
        return self.values.get(("model_name", ""))

    @property
    def former_names(self) -> dict[str, str]:
        """With the time at which each was given up."""
        return self.of_kind("former_name")

    @property
    def launches(self) -> list[dict[str, Any]]:
        """Oldest first."""
        return [json.loads(value) for value in self.of_kind("launch").values()]

    def news(self, changes: LabelChanges) -> LabelChanges:
        return {place: value for place, value in changes.items() if self.values.get(place) != value}

    def relabelled(self, run: str, labels: GivenLabels) -> LabelChanges:
        """The changes of a command that runs it. What was set by hand stays, unless the command has a new option for it.

        That is known from a digest of the value that the file, and the command, last gave each label.
        """
        changes: LabelChanges = {}
        for giver, given in labels.items():
            for (kind, key), value in given.items():
                record, held = (f"{kind} from {giver}", key), self.values.get((kind, key))
                last = self.values.get(record, digest(None))
                changes[record] = digest(value)
                is_new_option = giver == "command" and (record not in self.values or last != digest(value))
                if last == digest(held) or is_new_option:
                    changes[kind, key] = value
                elif held != value:
                    what = f"{kind.replace('_', ' ')} {key}".strip()
                    log.info(f"Run '{run}' keeps its {what} as it was set by hand. `seerdb tag` changes it.")
        return self.news(changes)


def label_changes(tags: Mapping[str, Any] | None, note: str | None, display_name: str | None) -> LabelChanges:
    """None leaves a note or a display name as it is, and empty text removes it."""
    changes: LabelChanges = {("tag", key): value for key, value in checked_tags(tags).items()}
    for kind, text in (("note", note), ("display_name", display_name)):
        if text is not None:
            changes[kind, ""] = checked_text(kind.replace("_", " "), text).strip() or None
    return changes


def stored_labels(connection: Connection) -> defaultdict[int, RunLabels]:
    """By run id."""
    found = defaultdict[int, RunLabels](RunLabels)
    for run_id, kind, key, value in connection.execute("SELECT run_id, kind, key, value FROM _annotations").fetchall():
        found[run_id].values[kind, key] = value
    return found


def labels_by_run(database: Database) -> defaultdict[int, RunLabels]:
    """By run id, with the changes that are only spooled so far."""
    spool = Spool(database)
    with database.open_to_read() as connection:
        found = stored_labels(connection)
        for row in spool.read(spool.files(), "annotations").to_pylist():
            found[row["run_id"]].values[row["kind"], row["key"]] = row["value"]
    return found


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
