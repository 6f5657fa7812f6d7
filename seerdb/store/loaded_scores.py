"""Storing RECAP scores that were computed elsewhere."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError
from seerdb.core.hashing import digest
from seerdb.core.plans import Run
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import insert_dataset
from seerdb.store.spool import as_table, run_row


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
    with database.writing() as connection:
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
