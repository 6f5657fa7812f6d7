"""Deleting runs and datasets, and moving a dataset's images."""

from pathlib import Path

from seerdb.core.errors import InputError, first_few
from seerdb.store.claims import live_runs
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import dataset_info
from seerdb.store.flush import flush
from seerdb.store.runs import all_runs, get_run
from seerdb.store.slots import follow_runs
from seerdb.store.tallies import recount

RUN_TABLES = ("_steps", "_plans", "_support_weights", "_annotations", "_runs")  # with a run_id, and not derived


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
        with database.writing(recount=False) as connection:
            for table in ("_audit_labels", "_samples", "_datasets"):
                connection.execute(f"DELETE FROM {table} WHERE dataset_id = ?", [id_of(name)])


def _runs_on(database: Database, dataset: str) -> set[str]:
    return {run.name for run in all_runs(database).values() if run.dataset == dataset}


def set_image_root(database: Database, names: list[str], folder: Path) -> None:
    with database.writing(recount=False) as connection:
        connection.execute("UPDATE _datasets SET image_root = ? WHERE list_contains(?, dataset)", [str(folder), names])
