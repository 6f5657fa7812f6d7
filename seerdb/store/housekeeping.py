"""Deleting runs and datasets."""

import re
from contextlib import suppress
from pathlib import Path

from seerdb.core.errors import InputError, first_few
from seerdb.store.claims import live_runs
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import dataset_info, image_files, image_roots
from seerdb.store.flush import flush
from seerdb.store.runs import all_runs, get_run
from seerdb.store.slots import follow_runs
from seerdb.store.tallies import recount

RUN_TABLES = ("_steps", "_plans", "_support_weights", "_annotations", "_runs")  # with a run_id, and not derived
_OWN_FOLDER = "[0-9a-f]{2}|.*-[0-9a-f]{8}"  # in DATABASE.images: of images that came as bytes, or in a bundle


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
    with database.writing(recount=False) as connection:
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


def delete_dataset(database: Database, name: str) -> None:
    dataset_info(database, name)
    with live_runs(database) as claims:
        if users := sorted({user.run for user in claims if user.dataset == name} | _runs_on(database, name)):
            raise InputError(f"Dataset '{name}' is used by {first_few(users)}. Delete those runs first.")
        files = _extracted_for(database, name)
        with database.writing(recount=False) as connection:
            for table in ("_audit_labels", "_samples", "_datasets"):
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
    return {run.name for run in all_runs(database).values() if run.dataset == dataset}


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
