"""Changes that no run makes: deleting, tagging, renaming, snapshots, and loading audits' labels or scores from elsewhere."""

import logging
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.hashing import digest
from seerdb.core.plans import Run, now
from seerdb.core.tags import checked_text
from seerdb.store.database import Database, DatabaseBusy, id_of
from seerdb.store.datasets import dataset_info, image_files, image_roots, insert_dataset
from seerdb.store.flush import flush
from seerdb.store.labels import LabelChanges, label_changes
from seerdb.store.plugins import follow_runs
from seerdb.store.runs import RunInUse, all_runs, choose, get_run, known_runs, live_runs, no_match
from seerdb.store.spool import Spool, as_table, run_row
from seerdb.store.sql import Connection, literal
from seerdb.store.tallies import recount

log = logging.getLogger("seerdb")


# With a run_id, and not derived.
RUN_TABLES = ("_steps", "_plans", "_support_weights", "_gradings", "_verdicts", "_annotations", "_runs")
_OWN_FOLDER = "[0-9a-f]{2}|.*-[0-9a-f]{8}"  # in DATABASE.images: of images that came as bytes, or in a bundle
BRIEF_PATIENCE = 2.0  # seconds; the spool keeps what cannot be stored by then


def delete_run(database: Database, name: str, purge: bool = False) -> int:
    """Delete a run that the caller has claimed. Its results stay as a cache unless `purge`, which spares shared ones.

    Returns the number of results deleted.
    """
    with live_runs(database) as claims:
        if purge and (others := [claim.run for claim in claims if claim.run != name]):
            raise InputError(
                f"--purge could take results that a live run is reusing ({first_few(others)}). "
                "Wait for it to end, or delete without --purge. Nothing was deleted."
            )
        flush(database)
        get_run(database, name)
        return _delete_rows(database, id_of(name), purge)


def _delete_rows(database: Database, run_id: int, purge: bool) -> int:
    with database.open_to_write(recount=False) as connection:
        connection.execute(
            """
            CREATE TEMP TABLE unshared AS
            (SELECT request FROM _steps WHERE run_id = $1 UNION SELECT request FROM _results WHERE paid_by = $1)
            EXCEPT SELECT request FROM _steps WHERE run_id <> $1
            """,
            [run_id],
        )
        connection.execute("DELETE FROM _failures WHERE request IN (FROM unshared)")
        [(purged,)] = connection.execute(
            "DELETE FROM _results WHERE ? AND request IN (FROM unshared)", [purge]
        ).fetchall()
        connection.execute("UPDATE _results SET paid_by = NULL WHERE paid_by = ?", [run_id])
        for table in RUN_TABLES:
            connection.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])
        recount(connection, [run_id])  # the results that went were no other run's
        follow_runs(connection)
    return purged


def delete_dataset(database: Database, name: str, with_labels: bool = False) -> None:
    dataset_info(database, name)
    with live_runs(database) as claims:
        if users := sorted({user.run for user in claims if user.dataset == name} | _runs_on(database, name)):
            raise InputError(f"Dataset '{name}' is used by {first_few(users)}. Delete those runs first.")
        flush(database)  # or a spooled label could go to a later dataset of this name
        if not with_labels and database.rows("FROM _unshared_labels WHERE dataset_id = ? LIMIT 1", [id_of(name)]):
            raise InputError(
                f"Samples of '{name}' have labels or notes, which would go with it. To delete those too, add --yes."
            )
        files = _extracted_for(database, name)
        with database.open_to_write(recount=False) as connection:
            for table in ("_audit_labels", "_sample_labels", "_samples", "_datasets"):
                connection.execute(f"DELETE FROM {table} WHERE dataset_id = ?", [id_of(name)])
    with database.explaining_disk_errors():
        for file in files:
            file.unlink(missing_ok=True)
    store = database.beside("images").resolve()
    folders = {folder for file in files for folder in file.parents} - {store, *store.parents}
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()  # only if it is empty


def _runs_on(database: Database, dataset: str) -> set[str]:
    return {run.name for run in all_runs(database).values() if dataset in run.datasets}


def _extracted_for(database: Database, name: str) -> set[Path]:
    """The image files that seerdb put beside the database, and that only this dataset uses."""
    store, roots = database.beside("images").resolve(), image_roots(database)
    if not roots[name].resolve().is_relative_to(store):
        return set()
    images = image_files(database, name)
    files, contents = {(roots[name] / path).resolve() for path, _ in images}, {sha256 for _, sha256 in images}
    for other in roots.keys() - {name}:
        files -= {
            (roots[other] / path).resolve() for path, sha256 in image_files(database, other) if sha256 in contents
        }
    inside = (file for file in files if store in file.parents and file.is_file())  # a bundle's path may lead anywhere
    return {file for file in inside if re.fullmatch(_OWN_FOLDER, file.relative_to(store).parts[0])}


def label_runs(
    database: Database,
    names: Sequence[str],
    tags: Mapping[str, Any] | None = None,
    remove: Sequence[str] = (),
    note: str | None = None,
    display_name: str | None = None,
    having: Sequence[str] = (),
) -> list[str]:
    """Change the runs that `names` and the tags in `having` choose, and return their names."""
    changes = label_changes(tags, note, display_name)
    if not changes and not remove:
        raise InputError("There is nothing to change. Give KEY=VALUE, --remove KEY, --note or --display-name.")
    for key in remove:
        if changes.setdefault(("tag", key), None) is not None:
            raise InputError(f"Tag '{key}' is both given and removed. Do one of the two.")
    choose(known_runs(database), names, having)  # before a lock makes a folder beside a database that is not there
    with live_runs(database):  # so that none is renamed meanwhile
        known = known_runs(database)
        chosen = choose(known, names, having)
        keys = {key for name in chosen for key in known[name].tags}
        if absent := [key for key in remove if key not in keys]:
            raise no_match("tag key", absent[0], keys)
        Spool(database).add_labels({name: known[name].news(changes) for name in chosen})
    with suppress(DatabaseBusy):
        flush(database, BRIEF_PATIENCE)
    return chosen


def rename_run(database: Database, old: str, new: str) -> None:
    """A run's id is made from its name, so every row that has the id moves with it."""
    get_run(database, old)
    if not checked_text("name", new).strip():
        raise InputError("A run's name cannot be empty. Give a new name.")
    with live_runs(database) as claims:
        for claim in claims:
            if claim.run in (old, new):
                raise RunInUse(claim.run, claim)
        flush(database)
        get_run(database, old)
        taken = all_runs(database)
        if new in taken:
            free = next(f"{new}-{number}" for number in count(2) if f"{new}-{number}" not in taken)
            raise InputError(
                f"The name '{new}' is taken. Choose another, such as '{free}', or rename or delete that run first."
            )
        with database.open_to_write(recount=False) as connection:
            _rename_rows(connection, old, new)


def copy_run(database: Database, original: Run, copies: Sequence[tuple[Run, LabelChanges]]) -> list[str]:
    """Store new runs with the plans of a complete one. Returns their names, less any that is taken."""
    with live_runs(database) as claims:
        flush(database)
        with database.open_to_read():
            stored = all_runs(database)
            is_complete = database.rows(f"FROM _completion WHERE run_id = {id_of(original.name)} AND complete")
        taken = {*stored, *(claim.run for claim in claims)}
        copies = [(run, labels) for run, labels in copies if run.name not in taken]
        if not copies or not is_complete or stored[original.name] != original:
            return []
        said = [
            (id_of(run.name), *place, value) for run, own in copies for place, value in own.items() if value is not None
        ]
        with database.open_to_write(recount=False) as connection:
            connection.register("copies", as_table("runs", [run_row(run) for run, _ in copies]))
            connection.register("said", as_table("annotations", said))
            connection.execute("INSERT INTO _runs BY NAME FROM copies; INSERT INTO _annotations BY NAME FROM said")
            for table, order in (("_plans", "position"), ("_steps", "position, role")):
                connection.execute(f"""
                    INSERT INTO {table} SELECT t.* REPLACE (c.run_id AS run_id) FROM {table} t, copies c
                    WHERE t.run_id = {id_of(original.name)} ORDER BY c.run_id, {order}
                """)
            recount(connection, [id_of(run.name) for run, _ in copies])
    return [run.name for run, _ in copies]


def _rename_rows(connection: Connection, old: str, new: str) -> None:
    ids = [id_of(old), id_of(new)]
    # A bundle's results may have been paid for by a run of the new name that was left behind.
    connection.execute("UPDATE _results SET paid_by = nullif($2, paid_by) WHERE paid_by IN ($1, $2)", ids)
    for table in RUN_TABLES:
        connection.execute(f"UPDATE {table} SET run_id = $2 WHERE run_id = $1", ids)
    recount(connection, ids)
    connection.execute("UPDATE _runs SET run = ? WHERE run_id = ?", [new, id_of(new)])
    connection.execute(
        "DELETE FROM _annotations WHERE run_id = ? AND kind = 'former_name' AND key = ?", [id_of(new), new]
    )
    connection.execute("INSERT INTO _annotations VALUES (?, 'former_name', ?, ?)", [id_of(new), old, now().isoformat()])
    query = "SELECT kind, name FROM plugins WHERE contains(sql, ?) ORDER BY ALL"
    for kind, name in connection.execute(query, [literal(old)]).fetchall():
        log.warning(
            f"The SQL of {kind} '{name}' has '{old}' in it. If that means this run, correct it and add it again."
        )


def snapshot(database: Database, out: Path, overwrite: bool = False) -> None:
    """A consistent copy for a notebook to hold open, with what is still in the spool.

    An earlier snapshot that is unchanged is replaced.
    """
    target = Database(out)
    stamp = target.beside("snapshot")
    if target.path == database.path or target.path.is_dir():
        raise InputError(
            f"{out} is {'a folder' if target.path.is_dir() else 'the database itself'}. Give --out a new file."
        )
    if target.exists() and not overwrite and not (stamp.exists() and stamp.read_text() == _stamp(target)):
        raise InputError(f"{out} exists and is not an untouched snapshot. Give another --out, or add --overwrite.")
    target.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.path.parent, prefix=".snapshot-") as folder:
        draft = Database(Path(folder) / "draft.duckdb")
        with database.open_to_read():  # keeps every writer out while the three parts are copied
            database.copy_to(draft, Spool(database).files())
            roots = image_roots(database)
        flush(draft)
        with draft.open_to_write(recount=False) as connection:
            for name, root in roots.items():
                if root.exists():
                    connection.execute("UPDATE _datasets SET image_root = ? WHERE dataset = ?", [str(root), name])
        target.beside("wal").unlink(missing_ok=True)
        draft.path.replace(target.path)
    stamp.write_text(_stamp(target))


def _stamp(database: Database) -> str:
    status = database.path.stat()
    return f"{status.st_size} {status.st_mtime_ns}\n"


def save_audit_labels(
    database: Database, audit: str, kind: str, rows: list[dict[str, Any]], replace: bool = False
) -> None:
    """Labels that are stored under this name stay, unless `replace` is set."""
    datasets = sorted({row["dataset"] for row in rows})
    for dataset in datasets:
        dataset_info(database, dataset)
    with database.open_to_write(recount=False) as connection:
        connection.register("labels", pa.Table.from_pylist(rows))
        placed = """
            SELECT $1, $2, dataset_id, position, card, labels.question, label_a, label_b, boxes::DOUBLE[], drawn_from::INTEGER AS drawn_from
            FROM labels JOIN _datasets USING (dataset) JOIN _samples USING (dataset_id, sample_id, image_sha256)
        """
        parameters = [audit, kind]
        if len(connection.execute(placed, parameters).fetchall()) != len(rows):
            raise InputError(
                f"Dataset {first_few(map(repr, datasets))} here lacks samples of this audit. "
                "Load it into the database that it was built from."
            )
        lost = f"""
            SELECT DISTINCT card FROM (
                SELECT * EXCLUDE (drawn_from) FROM _audit_labels WHERE audit = $1 EXCEPT SELECT * EXCLUDE (drawn_from) FROM ({placed})
            ) ORDER BY card
        """
        changed = [card for (card,) in connection.execute(lost, parameters).fetchall()]
        if set(changed) - {row["card"] for row in rows}:
            raise InputError(f"Another audit named '{audit}' is already loaded. Give this one another --name.")
        if changed and not replace:
            raise InputError(
                f"Audit '{audit}' is already loaded, with other labels for {first_few(changed)}. Nothing was changed. "
                "Give --name NAME to keep both, as for a second pair of annotators, or --replace to discard the stored ones."
            )
        connection.execute("DELETE FROM _audit_labels WHERE audit = ?", [audit])
        connection.execute(f"INSERT INTO _audit_labels {placed}", parameters)


def delete_audit_labels(database: Database, audit: str) -> None:
    known = [row["audit"] for row in database.rows("SELECT DISTINCT audit FROM _audit_labels")]
    if audit not in known:
        raise unknown("audit", audit, known)
    with database.open_to_write(recount=False) as connection:
        connection.execute("DELETE FROM _audit_labels WHERE audit = ?", [audit])


class LoadedProbe(NamedTuple):
    """A RECAP probe that was scored elsewhere."""

    role: str
    yes_loss: float
    no_loss: float
    beta: float | None  # of a support probe
    prompt: str | None


def save_loaded_scores(database: Database, run: Run, dataset: Dataset, probes: Sequence[Sequence[LoadedProbe]]) -> None:
    """They become ordinary steps and results, under keys that name the run, so that no other run can reuse them."""
    rows = [
        {**probe._asdict(), "position": position, "request": digest(["loaded", run.name, position, probe])}
        for position, own in enumerate(probes)
        for probe in own
    ]
    with database.open_to_write() as connection:
        if connection.execute("FROM _runs WHERE run = ?", [run.name]).fetchall():
            raise InputError(f"Run '{run.name}' already exists. Choose another --name.")
        insert_dataset(connection, dataset)
        connection.register("new_run", as_table("runs", [run_row(run)]))
        connection.register("loaded", pa.Table.from_pylist(rows))
        connection.execute(f"""
            INSERT INTO _runs BY NAME FROM new_run;
            CREATE TEMP VIEW probes_here AS
            SELECT {id_of(run.name)} AS run_id, * REPLACE (request::UUID AS request), [yes_loss, no_loss] AS nll FROM loaded;

            INSERT INTO _plans BY NAME SELECT DISTINCT run_id, position, 1 AS plan_version, true AS final FROM probes_here;
            INSERT INTO _steps BY NAME SELECT run_id, position, role, request, prompt, ['yes', 'no'] AS options FROM probes_here;
            INSERT INTO _support_weights SELECT run_id, position, role, beta FROM probes_here WHERE beta IS NOT NULL;
            INSERT INTO _results BY NAME
            SELECT request, nll, best_option(nll) AS best, nll_margin(nll) AS margin FROM probes_here ANTI JOIN _results USING (request);
        """)
