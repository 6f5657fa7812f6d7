"""The tables that track runs: `seerdb list` and `seerdb diff`."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta, timezone
from itertools import takewhile
from typing import Any

from seerdb.core.errors import InputError, unknown
from seerdb.core.paths import last_part, last_word
from seerdb.core.plans import Run, now
from seerdb.methods.registry import settings_as_run
from seerdb.reports.names import natural_key
from seerdb.reports.render.table import Table
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info
from seerdb.store.labels import RunLabels
from seerdb.store.runs import all_runs, choose, known_runs, live_names, matching, no_match

Row = dict[str, Any]
Moment = str | date | None

_BRIEF = ("run", "display_name", "created_at", "state", "finished", "n", "method", "model", "dataset", "tags")
_COLUMNS = (*_BRIEF, "last_computed_at", "note", "git_commit", "git_dirty", "command")
_STATES = ("running", "complete", "failed", "incomplete")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_PARTS = ("run", "log", "setting", "model", "versions", "provenance", "git", "tag")  # of a diff
_SHOWN_ELSEWHERE = ("watched", "versions", "model", "loaded")  # provenance that is under another part
_WIDEST, _LEAD = 48, 12  # characters of a value for reading, and of those, before the place where the runs part


@dataclass(frozen=True)
class Filters:
    names: Sequence[str] = ()
    tags: Sequence[str] = ()
    methods: Sequence[str] = ()
    models: Sequence[str] = ()
    datasets: Sequence[str] = ()
    states: Sequence[str] = ()
    since: Moment = None
    until: Moment = None


def list_runs(database: Database, filters: Filters, sort: str = "created_at", reverse: bool = False) -> Table:
    """With every column, and values as programs want them."""
    since, until = _moment("--since", filters.since), _moment("--until", filters.until, is_end=True)
    for state in filters.states:
        if state not in _STATES:
            raise unknown("state", state, _STATES)
    every = _rows(database, filters)
    rows = [row for row in every if row["is_chosen"] and since <= row["created_at"] <= until]
    rows = [row for row in rows if row["state"] in (filters.states or _STATES)]
    for column, patterns in (("method", filters.methods), ("model", filters.models), ("dataset", filters.datasets)):
        if patterns:
            keys = (column, "stored_model") if column == "model" else (column,)
            wanted = _matches(column, patterns, {row[key] for row in every for key in keys})
            rows = [row for row in rows if any(row[key] in wanted for key in keys)]
    value_of = _sort_value(sort, every)
    ranked = sorted(
        (row for row in rows if value_of(row) is not None),
        key=lambda row: natural_key(value) if isinstance(value := value_of(row), str) else value,
    )
    rows = [*(reversed(ranked) if reverse else ranked), *(row for row in rows if value_of(row) is None)]
    return Table("runs", "Runs (times in UTC)", list(_COLUMNS), [[row[column] for column in _COLUMNS] for row in rows])


def list_for_terminal(table: Table, is_long: bool) -> Table:
    """Shorter values, and no column that is empty."""
    records = table.records()
    for record in records:
        if commit := record["git_commit"]:
            record["git_commit"] = f"{commit[:10]} (dirty)" if record["git_dirty"] else commit[:10]
        record["tags"] = ", ".join(f"{key}={value}" for key, value in record["tags"].items()) or None
        record["model"], record["samples"] = last_part(record["model"]), f"{record['finished']}/{record['n']}"
        for column in ("created_at", "last_computed_at"):
            if record[column]:
                record[column] = f"{record[column]:%Y-%m-%d %H:%M}"
    columns = ["samples" if column == "n" else column for column in (_COLUMNS if is_long else _BRIEF)]
    columns = [column for column in columns if column not in ("finished", "git_dirty")]
    columns = [column for column in columns if not records or any(record[column] for record in records)]
    return Table(table.name, table.title, columns, [[record[column] for column in columns] for record in records])


def _rows(database: Database, filters: Filters) -> list[Row]:
    query = """
        SELECT run, finished, complete, failed, pending, last_computed_at
        FROM run_progress JOIN (SELECT run, last_computed_at FROM runs) USING (run)
    """
    with database.open_to_read():
        runs, known = all_runs(database), known_runs(database)
        progress = {row["run"]: row for row in database.rows(query)}
    chosen, live, rows = set(choose(known, filters.names, filters.tags)), live_names(database), []
    for name, annotations in known.items():
        run, counts = runs[name], progress.get(name, {})  # a run that is only spooled has none
        first = next(iter(annotations.launches), {})
        rows.append(
            {
                "run": name,
                "display_name": annotations.display_name,
                "created_at": run.created_at,
                "state": "running" if name in live else state_of(counts),
                "finished": counts.get("finished", 0),
                "n": run.n_samples,
                "method": run.method,
                "model": annotations.model_name or run.model,
                "stored_model": run.model,
                "dataset": run.dataset,
                "tags": annotations.tags,
                "last_computed_at": counts.get("last_computed_at"),
                "note": annotations.note,
                **{key: first.get(key) for key in ("git_commit", "git_dirty", "command")},
                "is_chosen": name in chosen,
            }
        )
    return rows


def state_of(counts: Row) -> str:
    """Of a run that no process works on, from its row of `run_progress`."""
    if counts.get("complete"):
        return "complete"
    return "failed" if counts.get("failed") and not counts["pending"] else "incomplete"


def _matches(kind: str, patterns: Sequence[str], known: set[str]) -> set[str]:
    """A model may also be given by the last part of its name."""
    found = set()
    for pattern in patterns:
        own = matching(pattern, known) or [name for name in known if matching(pattern, [last_word(name)])]
        if not own:
            raise no_match(kind, pattern, known)
        found.update(own)
    return found


def _sort_value(sort: str, rows: list[Row]) -> Callable[[Row], Any]:
    columns = [column for column in _COLUMNS if column != "tags"]
    known = {*columns, *(f"tag:{key}" for row in rows for key in row["tags"])}
    if sort not in known:
        raise unknown("column to sort by", sort, known)
    return lambda row: row[sort] if sort in columns else row["tags"].get(sort.removeprefix("tag:"))


def _moment(flag: str, given: Moment, is_end: bool = False) -> datetime:
    """In UTC. As an end, a day takes in all of that day."""
    if given is None:
        return datetime.max if is_end else datetime.min
    text = given.isoformat() if isinstance(given, date) else given.strip()
    try:
        if age := re.fullmatch(r"(\d+)([mhdw])", text):
            return now() - timedelta(**{_UNITS[age[2]]: int(age[1])})
        moment = datetime.fromisoformat(re.sub("Z$", "+00:00", text))
    except (ValueError, OverflowError):
        raise InputError(
            f"{flag} {given} is not valid. Give a day (2026-03-01), a time (2026-03-01T14:30) or an age (12h, 3d, 2w)."
        ) from None
    if is_end and len(text) <= len("2026-03-01"):
        return datetime.combine(moment, datetime.max.time())
    return moment.astimezone(timezone.utc).replace(tzinfo=None) if moment.tzinfo else moment


def differences(database: Database, names: Sequence[str], tags: Sequence[str] = (), with_equal: bool = False) -> Table:
    """One row for each thing that differs, and one column for each run."""
    with database.open_to_read():
        runs, known = all_runs(database), known_runs(database)
        chosen = choose(known, names, tags)
        if len(chosen) < 2:
            found = f"only '{chosen[0]}' is" if chosen else "none is"
            raise InputError(f"A diff needs two runs or more, and {found} chosen. `seerdb list` shows the others.")
        facts = [_facts(database, runs[name], known[name]) for name in chosen]
    keys = sorted({key for own in facts for key in own}, key=lambda key: (_PARTS.index(key[0]), key[1]))
    rows = [[*key, *(own.get(key) for own in facts)] for key in keys]
    rows = [row for row in rows if with_equal or any(value != row[2] for value in row[3:])]
    logs = [own for own in facts if ("log", "tool") in own]
    unrecorded = [row for row in rows if logs and not with_equal and _is_unrecorded(str(row[0]), str(row[1]), logs)]
    rows = [row for row in rows if row not in unrecorded]
    columns = ["part", "name", *(f"{name} (run)" if name in ("part", "name") else name for name in chosen)]
    notes = [] if rows else ["These runs differ in nothing but their names."]
    notes += ["What no log records, such as libraries' versions, is left out; --all has it."] if unrecorded else []
    return Table("diff", "How the runs differ", columns, rows, notes, rounds=False)


def _is_unrecorded(part: str, name: str, logs: Sequence[Mapping[tuple[str, str], Any]]) -> bool:
    is_seerdbs_own = part in ("model", "versions", "provenance", "git") or name.startswith("prompts.")
    return is_seerdbs_own and not any((part, name) in facts for facts in logs)


def differences_for_terminal(table: Table) -> Table:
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

    def cut(text: str) -> str:
        return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")

    return [cut(value) if isinstance(value, str) else value for value in values]


def _facts(database: Database, run: Run, annotations: RunLabels) -> dict[tuple[str, str], Any]:
    content = dataset_info(database, run.dataset).summary.get("content_sha256")
    launch, loaded = next(iter(annotations.launches), {}), run.provenance.get("loaded", {})
    parts = {
        "run": {"method": run.method, "model": run.model, "n": run.n_samples}
        | {"dataset": run.dataset, "dataset_sha256": content[:12] if content else None},
        "log": {key: loaded.get(key) for key in ("tool", "file")},
        "setting": settings_as_run(run.method_reference, run.model, run.settings) | loaded.get("settings", {}),
        "model": run.identity("model"),
        "versions": run.provenance.get("versions", {}),
        "provenance": {key: value for key, value in run.provenance.items() if key not in _SHOWN_ELSEWHERE},
        "git": {"commit": launch.get("git_commit"), "dirty": launch.get("git_dirty")},
        "tag": annotations.tags,
    }
    return {(part, name): value for part, values in parts.items() for name, value in _flat(values) if value is not None}


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", json.dumps(value, ensure_ascii=False) if isinstance(value, list | tuple) else value
