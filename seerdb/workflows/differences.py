"""`seerdb diff`: what sets runs apart."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.plans import Run
from seerdb.methods.registry import settings_as_run
from seerdb.reports.render.table import Table
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info
from seerdb.store.runs import all_runs, choose, known_runs
from seerdb.store.tags import Annotations

_PARTS = ("run", "setting", "model", "versions", "provenance", "git", "tag")
_OF_THE_COMMAND = ("watched", "versions", "model")  # provenance that is shown under another part
_WIDEST, _LEAD = 48, 12  # characters of a value for reading, and of those, before the place where the runs part


def differences(database: Database, names: Sequence[str], tags: Sequence[str] = (), with_equal: bool = False) -> Table:
    """One row for each thing that differs, and one column for each run."""
    with database.reading():
        runs, known = all_runs(database), known_runs(database)
        chosen = choose(known, names, tags)
        if len(chosen) < 2:
            found = f"only '{chosen[0]}' is" if chosen else "none is"
            raise InputError(f"A diff needs two runs or more, and {found} chosen. `seerdb list` shows the others.")
        facts = [_facts(database, runs[name], known[name]) for name in chosen]
    keys = sorted({key for own in facts for key in own}, key=lambda key: (_PARTS.index(key[0]), key[1]))
    rows = [[*key, *(own.get(key) for own in facts)] for key in keys]
    rows = [row for row in rows if with_equal or any(value != row[2] for value in row[3:])]
    columns = ["part", "name", *(f"{name} (run)" if name in ("part", "name") else name for name in chosen)]
    notes = [] if rows else ["These runs differ in nothing but their names."]
    return Table("diff", "How the runs differ", columns, rows, notes, rounds=False)


def for_reading(table: Table) -> Table:
    """Long values, such as prompts, are cut around the place where they begin to differ."""
    rows = [[*row[:2], *_excerpts(row[2:])] for row in table.rows]
    notes = ["Long values are cut; --format json has them whole."] if rows != table.rows else []
    return replace(table, rows=rows, notes=[*table.notes, *notes])


def _excerpts(values: list[Any]) -> list[Any]:
    texts = list({value for value in values if isinstance(value, str)})
    if all(len(text) <= _WIDEST for text in texts):
        return values
    shared = list(takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False)))
    start = max(0, len(shared) - _LEAD) if len(texts) > 1 else 0
    end = start + _WIDEST
    return [
        "..." * (start > 0) + value[start:end] + "..." * (len(value) > end) if isinstance(value, str) else value
        for value in values
    ]


def _facts(database: Database, run: Run, said: Annotations) -> dict[tuple[str, str], Any]:
    content = dataset_info(database, run.dataset).summary.get("content_sha256")
    launch = next(iter(said.launches), {})
    parts = {
        "run": {"method": run.method, "model": run.model, "n": run.n_samples}
        | {"dataset": run.dataset, "dataset_sha256": content and content[:12]},
        "setting": settings_as_run(run.method_reference, run.model, run.settings),
        "model": run.identity("model"),
        "versions": run.provenance.get("versions", {}),
        "provenance": {key: value for key, value in run.provenance.items() if key not in _OF_THE_COMMAND},
        "git": {"commit": launch.get("git_commit"), "dirty": launch.get("git_dirty")},
        "tag": said.tags,
    }
    return {(part, name): value for part, values in parts.items() for name, value in _flat(values) if value is not None}


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", json.dumps(value, ensure_ascii=False) if isinstance(value, list | tuple) else value
