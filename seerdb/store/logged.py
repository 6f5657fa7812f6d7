"""Storing a run that another tool made, as ordinary steps and results."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError
from seerdb.core.plans import Run
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import insert_dataset
from seerdb.store.shared_labels import inherit_labels
from seerdb.store.spool import as_table, run_row
from seerdb.store.sql import Connection, literal
from seerdb.store.tallies import recount
from seerdb.store.verdicts import Grading, Verdict, save_verdicts

_TEXT = pa.string()
_STEP = pa.struct({"position": pa.int32(), "role": _TEXT, "options": pa.list_(_TEXT), "reading": _TEXT, "rule": _TEXT})
_MEMORY = "256MB"  # for DuckDB, which would hold all of a log's replies until they are committed


class LoggedStep(NamedTuple):
    position: int
    role: str
    options: tuple[str, ...] | None  # in the order shown
    reading: str | None
    rule: str | None


def save_log(
    database: Database,
    run: Run,
    dataset: Dataset,
    steps: Sequence[LoggedStep],
    texts: Path,
    grading: Grading,
    verdicts: Sequence[Verdict],
    replaces: bool,
) -> None:
    """Whole or not at all. `texts` is a Parquet file of the steps' prompts and replies, by position and role."""
    with database.open_to_write(recount=False, memory=_MEMORY) as connection:
        if not replaces and connection.execute("FROM _runs WHERE run = ?", [run.name]).fetchall():
            raise InputError(f"Run '{run.name}' was made meanwhile. Load the log again.")
        _delete_former(connection, run)
        insert_dataset(connection, dataset)
        connection.register("new_run", as_table("runs", [run_row(run)])).execute(
            "INSERT INTO _runs BY NAME FROM new_run"
        )
        inherit_labels(connection, id_of(dataset.name))  # its run names the dataset that it matches
        save_verdicts(connection, run.name, grading, verdicts)
        _insert_steps(connection, run, steps, texts)
        recount(connection, [id_of(run.name)])


def _delete_former(connection: Connection, run: Run) -> None:
    """Its tags and notes stay. Its dataset goes, if it has another now and nothing else needs that one."""
    unused = """
        SELECT dataset_id FROM _runs WHERE run_id = $run AND dataset_id <> $dataset
        EXCEPT SELECT dataset_id FROM _runs WHERE run_id <> $run EXCEPT SELECT dataset_id FROM _audit_labels
        EXCEPT SELECT dataset_id FROM _unshared_labels
    """
    ids = {"run": id_of(run.name), "dataset": id_of(run.dataset)}
    for (dataset_id,) in connection.execute(unused, ids).fetchall():
        for table in ("_sample_labels", "_samples", "_datasets"):
            connection.execute(f"DELETE FROM {table} WHERE dataset_id = ?", [dataset_id])
    for table in ("_steps", "_plans", "_runs"):
        connection.execute(f"DELETE FROM {table} WHERE run_id = ?", [ids["run"]])


def _insert_steps(connection: Connection, run: Run, steps: Sequence[LoggedStep], texts: Path) -> None:
    """Their keys name the log, so that no run of a model can reuse a reply. Results outlive their run, so some may be here."""
    key = f"md5(concat('logged', {literal(run.provenance['loaded']['replies'])}, position, role))::UUID AS request"
    own, limit = f"{id_of(run.name)} AS run_id", int(run.settings.get("max_tokens", 0))
    connection.register("logged", pa.Table.from_struct_array(pa.array(steps, _STEP)))
    connection.execute(f"""
        CREATE TEMP VIEW texts AS SELECT *, {key} FROM read_parquet({literal(glob.escape(str(texts)))});
        CREATE TEMP TABLE cached AS SELECT request FROM _results SEMI JOIN (SELECT {key} FROM logged) USING (request);

        INSERT INTO _plans BY NAME SELECT {own}, range AS position, 1 AS plan_version, true AS final FROM range({run.n_samples});
        INSERT INTO _steps BY NAME
        SELECT {own}, position, role, request, prompt, options, reading, rule FROM texts JOIN logged USING (position, role);
        INSERT INTO _results BY NAME
        SELECT request, reply, cut_off, input_tokens, output_tokens, nullif({limit}, 0) AS max_tokens
        FROM texts ANTI JOIN cached USING (request);
    """)
