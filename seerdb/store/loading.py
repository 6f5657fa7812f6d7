"""Storing what was made elsewhere: an audit's labels, and RECAP's scores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.hashing import digest
from seerdb.core.plans import Run
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import dataset_info, insert_dataset
from seerdb.store.spool import as_table, run_row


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
            SELECT $1, $2, dataset_id, position, card, labels.question, label_a, label_b, boxes::DOUBLE[]
            FROM labels JOIN _datasets USING (dataset) JOIN _samples USING (dataset_id, sample_id, image_sha256)
        """
        parameters = [audit, kind]
        if len(connection.execute(placed, parameters).fetchall()) != len(rows):
            raise InputError(
                f"Dataset {first_few(map(repr, datasets))} here lacks samples of this audit. "
                "Load it into the database that it was built from."
            )
        lost = f"SELECT DISTINCT card FROM (FROM _audit_labels WHERE audit = $1 EXCEPT {placed}) ORDER BY card"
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
