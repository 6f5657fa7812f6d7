"""Stored runs: their samples, progress and failures, choosing them by name or tag, and keeping two processes off one."""

import difflib
import json
import os
import socket
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import InputError, SeerdbError, first_few, unknown
from seerdb.core.plans import Run
from seerdb.core.requests import Generate, Score
from seerdb.store.database import Database, id_of
from seerdb.store.labels import RunLabels, labels_by_run
from seerdb.store.spool import Spool
from seerdb.store.sql import literal

_MOST_LISTED = 12


def all_runs(database: Database) -> dict[str, Run]:
    """Every run by name, oldest first, those that are only spooled so far included."""
    spool = Spool(database)
    with database.open_to_read() as connection:
        datasets = dict(connection.execute("SELECT dataset_id, dataset FROM _datasets").fetchall())
        rows = connection.execute("FROM _runs ORDER BY created_at, run").to_arrow_table().to_pylist()
        rows += spool.read(spool.files(), "runs").to_pylist()
    return {
        row["run"]: Run(
            row["run"],
            row["method"],
            datasets[row["dataset_id"]],
            row["model"],
            row["n_samples"],
            json.loads(row["settings"]),
            json.loads(row["provenance"]),
            row["plan_version"],
            row["created_at"],
        )
        for row in rows
    }


def get_run(database: Database, name: str) -> Run:
    runs = all_runs(database)
    if name not in runs:
        raise _unknown_run(name, known_runs(database))
    return runs[name]


def _unknown_run(name: str, known: Mapping[str, RunLabels]) -> InputError:
    if renamed := [(own.former_names[name], run) for run, own in known.items() if name in own.former_names]:
        return InputError(f"Unknown run '{name}'. It was renamed to '{max(renamed)[1]}'; use that name.")
    return unknown("run", name, known, "Start one with `seerdb run`.")


def add_to_provenance(database: Database, run: str, findings: dict[str, Any]) -> None:
    with database.open_to_write(recount=False) as connection:
        update = "UPDATE _runs SET provenance = json_merge_patch(provenance, ?) WHERE run = ?"
        connection.execute(update, [json.dumps(findings), run])


def unfinished_samples(database: Database, run: Run, everything: bool = False) -> pa.Table:
    """The samples that still need work, those of one image side by side, with no gold answer among the columns."""
    return database.query(
        """
        WITH finished AS (
            SELECT position FROM _plans
            ANTI JOIN (SELECT position FROM _unanswered WHERE run_id = $run) USING (position)
            WHERE run_id = $run AND plan_version = $version AND final AND NOT $everything
        )
        SELECT
            position, sample_id, kind, image_path, image_sha256, width, height, subject, object, question, options,
            CASE WHEN kind = 'statement' THEN relation END AS claim, subject_box, object_box, crop,
            images, files, n_frames, lettered, own_prompt, options IS NULL AND _as_number(answer) IS NOT NULL AS numeric,
            CASE WHEN mask IS NOT NULL THEN 'points' WHEN min_iou IS NOT NULL THEN 'box' END AS asks_for,
            position IN (SELECT position FROM _plans WHERE run_id = $run) AS planned,
            min(position) OVER (PARTITION BY coalesce(image_sha256, sample_id)) AS image_group
        FROM _samples ANTI JOIN finished USING (position)
        WHERE dataset_id = $dataset AND position < $n
        ORDER BY image_group, position
        """,
        {
            "run": id_of(run.name),
            "version": run.plan_version,
            "dataset": id_of(run.dataset),
            "n": run.n_samples,
            "everything": everything,
        },
    )


def progress(database: Database, names: Sequence[str]) -> pa.Table:
    """In the order given. The query takes no parameter, for which DuckDB would import pandas."""
    chosen = f"[{', '.join(map(literal, names))}]::VARCHAR[]"
    return database.query(f"""
        SELECT
            run, CASE WHEN complete THEN 'complete' ELSE 'incomplete' END AS state, finished || '/' || n AS samples,
            planned, done, failed, pending, computed
        FROM run_progress WHERE list_contains({chosen}, run) ORDER BY list_position({chosen}, run)
    """)


def is_interrupted(database: Database, run: Run) -> bool:
    """Whether it has work that was never tried."""
    rows = database.rows(
        "SELECT pending > 0 OR (failed = 0 AND NOT complete) AS open FROM run_progress WHERE run = ?", [run.name]
    )
    return not rows or rows[0]["open"]


def kinds_asked(database: Database, name: str) -> set[type]:
    rows = database.rows("SELECT DISTINCT options IS NULL AS is_reply FROM _steps WHERE run_id = ?", [id_of(name)])
    return {Generate if row["is_reply"] else Score for row in rows}


def cut_off_replies(database: Database, name: str) -> int:
    query = (
        "SELECT count(*) AS n FROM _results WHERE cut_off AND request IN (SELECT request FROM _steps WHERE run_id = ?)"
    )
    return database.rows(query, [id_of(name)])[0]["n"]


def stored_steps(database: Database, name: str) -> dict[tuple[int, str, str], tuple[tuple[str, ...], bool]]:
    """By position, role and request: each step's options, and whether it has a result."""
    query = """
        SELECT position, role, replace(t.request::VARCHAR, '-', ''), options, r.request IS NOT NULL
        FROM _steps t LEFT JOIN _results r ON r.request = t.request WHERE run_id = ?
    """
    with database.open_to_read() as connection:
        rows = connection.execute(query, [id_of(name)]).fetchall()
    return {
        (position, role, key): (tuple(options or ()), is_answered) for position, role, key, options, is_answered in rows
    }


@dataclass(frozen=True)
class Failure:
    error: str
    requests: int
    samples: list[str]


def failures(database: Database, name: str) -> list[Failure]:
    """The run's distinct errors, the most frequent first."""
    rows = database.rows(f"""
        SELECT error, count(DISTINCT request) AS requests, list(DISTINCT sample_id ORDER BY sample_id) AS samples
        FROM _unanswered JOIN _all_run_samples USING (run_id, position)
        WHERE run_id = {id_of(name)} AND error IS NOT NULL GROUP BY error ORDER BY requests DESC, error
    """)
    return [Failure(**row) for row in rows]


def grader_failures(database: Database, name: str) -> list[dict[str, Any]]:
    """Each distinct `error`, with its `samples`."""
    query = """
        SELECT error, list(DISTINCT sample_id ORDER BY sample_id) AS samples FROM _ungraded JOIN _all_run_samples USING (run_id, position)
        WHERE run_id = ? GROUP BY error ORDER BY len(samples) DESC, error
    """
    return database.rows(query, [id_of(name)])


def failed_requests(database: Database, name: str) -> frozenset[str]:
    query = (
        "SELECT replace(request::VARCHAR, '-', '') AS key FROM _waiting JOIN _failures USING (request) WHERE run_id = ?"
    )
    return frozenset(row["key"] for row in database.rows(query, [id_of(name)]))


def answered_requests(database: Database, run: Run) -> frozenset[str]:
    """A killed run may have paid for answers whose steps were never stored, or that are still in the spool."""
    query = """
        SELECT replace(request::VARCHAR, '-', '') AS key FROM _results
        WHERE paid_by = $1 OR request IN (SELECT request FROM _steps WHERE run_id = $1)
    """
    with database.open_to_read():
        return frozenset(database.query(query, [id_of(run.name)])["key"].to_pylist()) | spooled_answers(
            database, run.name
        )


def spooled_answers(database: Database, name: str) -> set[str]:
    """The requests whose answers the run has paid for, and that wait in the spool."""
    spool = Spool(database)
    spooled = spool.read(spool.files(), "results")
    return set(
        spooled.filter(pc.field("error").is_null() & (pc.field("paid_by") == id_of(name)))["request"].to_pylist()
    )


def money_spent(database: Database, name: str) -> float:
    """US dollars that the run has paid for its results, the spooled ones included."""
    spool = Spool(database)
    with database.open_to_read() as connection:
        connection.register("spooled", spool.read(spool.files(), "results"))
        paid = "SELECT coalesce(exact_sum(cost), 0) FROM (SELECT paid_by, cost FROM _results UNION ALL SELECT paid_by, cost FROM spooled)"
        return connection.execute(f"{paid} WHERE paid_by = ?", [id_of(name)]).fetchall()[0][0]


def choose(known: Mapping[str, RunLabels], names: Sequence[str] = (), tags: Sequence[str] = ()) -> list[str]:
    """The runs that any of `names` matches, in the order given, and that have the tags. No names means every run.

    A tag is KEY=VALUE, where the value may be a glob, or KEY alone. Different keys must all hold; of one key's values, any.
    """
    chosen: list[str] = [] if names else sorted(known)
    for name in names:
        if not (found := matching(name, known)):
            raise no_match("run", name, known) if _is_glob(name) and known else _unknown_run(name, known)
        chosen += found
    by_key = defaultdict[str, set[str]](set)
    for tag in tags:
        key, runs = _tagged(known, tag)
        by_key[key] |= runs
    tagged_runs = [name for name in dict.fromkeys(chosen) if all(name in tagged for tagged in by_key.values())]
    if tags and not tagged_runs:
        theirs = sorted({f"{k}={v}" for name in chosen for k, v in known[name].tags.items() if k in by_key})
        raise InputError(
            f"No run{' among ' + first_few(names) if names else ''} has {' and '.join(tags)}. "
            f"{'Those runs' if names else 'Runs'} have {first_few(theirs, _MOST_LISTED) or 'no such tag'}; "
            "`seerdb list` shows which."
        )
    return tagged_runs


def known_runs(database: Database) -> dict[str, RunLabels]:
    with database.open_to_read():
        runs, labels = all_runs(database), labels_by_run(database)
    return {name: labels[id_of(name)] for name in runs}


def choose_runs(database: Database, names: Sequence[str] = (), tags: Sequence[str] = ()) -> list[str]:
    """`choose` among the database's runs, those that are only spooled so far included."""
    return choose(known_runs(database), names, tags)


def choose_one(database: Database, name: str) -> str:
    found = choose_runs(database, [name])
    if len(found) > 1:
        raise InputError(f"'{name}' matches {len(found):,} runs: {first_few(found, _MOST_LISTED)}. Name one of them.")
    return found[0]


def matching(pattern: str, known: Collection[str]) -> list[str]:
    """An exact name wins, since names may hold stars and brackets. So do brackets read as they are written."""
    if pattern in known:
        return [pattern]
    for glob in (pattern.replace("[", "[[]"), pattern):
        if found := sorted(name for name in known if fnmatchcase(name, glob)):
            return found
    return []


def no_match(kind: str, pattern: str, known: Collection[str]) -> InputError:
    if not _is_glob(pattern) or not known:
        return unknown(kind, pattern, known)
    letters = pattern.replace("*", "").replace("?", "")
    nearest = difflib.get_close_matches(letters, known, n=len(known), cutoff=0)
    return InputError(f"No {kind} matches '{pattern}'. The nearest are: {first_few(nearest, _MOST_LISTED)}.")


def _is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def _tagged(known: Mapping[str, RunLabels], tag: str) -> tuple[str, set[str]]:
    """The filter's key, and the runs that it chooses. Unlike an assignment, it may be a key alone."""
    key, equals, pattern = (part.strip() for part in tag.partition("="))
    values = {name: own.tags[key] for name, own in known.items() if key in own.tags}
    wanted = set(matching(pattern, set(values.values())) if equals else values.values())
    if not wanted:
        every = {f"{k}={v}" for own in known.values() for k, v in own.tags.items() if k == key or not values}
        if not every:
            raise InputError(f"Unknown tag '{tag}'. No run has a tag yet; give one with `seerdb tag RUN KEY=VALUE`.")
        raise no_match("tag", tag, every)
    return key, {name for name, value in values.items() if value in wanted}


@dataclass(frozen=True)
class Claim:
    run: str = "?"
    model: str | None = None
    dataset: str | None = None
    holder: str = "another process"


class RunInUse(InputError):
    def __init__(self, name: str, claim: Claim) -> None:
        super().__init__(f"Run '{name}' is in use by {claim.holder}. Wait for it to end, or stop it.")
        self.claim = claim


@contextmanager
def claimed(database: Database, name: str, model: str | None = None, dataset: str | None = None) -> Iterator[None]:
    """Hold the run for this process. The system frees the lock however the process ends."""
    from filelock import FileLock, Timeout

    owner = database.beside("spool") / f"{id_of(name)}.owner"
    lock = FileLock(owner.with_suffix(".lock"), timeout=0)
    with _no_new_claims(database), database.explaining_disk_errors():
        try:
            lock.acquire()
        except Timeout:
            raise RunInUse(name, _claim_in(owner)) from None
        owner.write_text(
            json.dumps(asdict(Claim(name, model, dataset, f"process {os.getpid()} on {socket.gethostname()}")))
        )
    try:
        yield
    finally:
        owner.unlink(missing_ok=True)
        lock.release()


@contextmanager
def live_runs(database: Database) -> Iterator[list[Claim]]:
    """The runs that some process holds. No other can start until the block ends."""
    with _no_new_claims(database):
        yield [_claim_in(owner) for owner in sorted(database.beside("spool").glob("*.owner")) if _is_held(owner)]


def live_names(database: Database) -> set[str]:
    """For those who only read."""
    if any(database.beside("spool").glob("*.owner")):
        with suppress(SeerdbError), live_runs(database) as claims:  # a read-only folder refuses its locks
            return {claim.run for claim in claims}
    return set()


@contextmanager
def _no_new_claims(database: Database) -> Iterator[None]:
    from filelock import FileLock

    with ExitStack() as stack:
        with database.explaining_disk_errors():
            database.beside("spool").mkdir(exist_ok=True)
            stack.enter_context(FileLock(database.beside("spool") / "claims.lock"))
        yield


def _is_held(owner: Path) -> bool:
    from filelock import FileLock, Timeout

    with suppress(Timeout), FileLock(owner.with_suffix(".lock"), timeout=0):
        return False
    return True


def _claim_in(owner: Path) -> Claim:
    with suppress(OSError, ValueError, TypeError):
        return Claim(**json.loads(owner.read_text()))
    return Claim()
