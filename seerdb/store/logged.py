"""Storing a run that another tool made, as ordinary steps and results."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError
from seerdb.core.plans import Run
from seerdb.store.database import Database, id_of
from seerdb.store.datasets import insert_dataset
from seerdb.store.spool import as_table, run_row
from seerdb.store.sql import Connection, literal
from seerdb.store.tallies import recount
from seerdb.store.verdicts import Grading, Verdict, save_verdicts

_TEXT = pa.string()
_STEP = pa.struct({"position": pa.int32(), "role": _TEXT, "options": pa.list_(_TEXT), "reading": _TEXT, "rule": _TEXT})
_MEMORY = "300MB"  # for DuckDB, which would hold all of a log's replies until they are committed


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
    texts: Callable[[], Iterator[pa.RecordBatch]],
    grading: Grading,
    verdicts: Sequence[Verdict],
    replaces: bool,
) -> None:
    """Whole or not at all. `texts` gives the steps' prompts and replies in their order, a few at a time."""
    with database.open_to_write(recount=False, memory=_MEMORY) as connection:
        if not replaces and connection.execute("FROM _runs WHERE run = ?", [run.name]).fetchall():
            raise InputError(f"Run '{run.name}' was made meanwhile. Load the log again.")
        _delete_former(connection, run)
        insert_dataset(connection, dataset)
        connection.register("new_run", as_table("runs", [run_row(run)])).execute(
            "INSERT INTO _runs BY NAME FROM new_run"
        )
        save_verdicts(connection, run.name, grading, verdicts)
        _insert_steps(connection, run, steps, texts())
        recount(connection, [id_of(run.name)])


def _delete_former(connection: Connection, run: Run) -> None:
    """Its tags and notes stay. Its dataset goes, if it has another now and nothing else needs that one."""
    unused = """
        SELECT dataset_id FROM _runs WHERE run_id = $run AND dataset_id <> $dataset
        EXCEPT SELECT dataset_id FROM _runs WHERE run_id <> $run EXCEPT SELECT dataset_id FROM _audit_labels
    """
    ids = {"run": id_of(run.name), "dataset": id_of(run.dataset)}
    for table in ("_samples", "_datasets"):
        connection.execute(f"DELETE FROM {table} WHERE dataset_id IN ({unused})", ids)
    for table in ("_steps", "_plans", "_runs"):
        connection.execute(f"DELETE FROM {table} WHERE run_id = ?", [ids["run"]])


def _insert_steps(
    connection: Connection, run: Run, steps: Sequence[LoggedStep], texts: Iterator[pa.RecordBatch]
) -> None:
    """Their keys name the log, so that no run of a model can reuse a reply."""
    run_id, limit = id_of(run.name), run.settings.get("max_tokens")
    key = f"md5(concat('logged', {literal(run.provenance['loaded']['replies'])}, position, role))::UUID AS request"
    connection.register("logged", read := pa.Table.from_struct_array(pa.array(steps, _STEP)))
    # Results outlive their run, as a cache.
    is_cached = connection.execute(
        f"FROM (SELECT {key} FROM logged) SEMI JOIN _results USING (request) LIMIT 1"
    ).fetchall()
    fresh = "ANTI JOIN (SELECT request FROM _results) USING (request)" if is_cached else ""
    connection.execute(
        f"INSERT INTO _plans BY NAME SELECT {run_id} AS run_id, range AS position, 1 AS plan_version, true AS final FROM range(?)",
        [run.n_samples],
    )
    start = 0
    for batch in texts:
        own = read.slice(start, len(batch)).drop_columns(["position", "role"])
        connection.register("texts", pa.table([*batch.columns, *own.columns], [*batch.schema.names, *own.column_names]))
        connection.execute(
            f"INSERT INTO _steps BY NAME SELECT {run_id} AS run_id, position, role, {key}, prompt, options, reading, rule FROM texts"
        )
        connection.execute(
            "INSERT INTO _results BY NAME SELECT *, ?::INTEGER AS max_tokens "
            f"FROM (SELECT {key}, reply, cut_off, input_tokens, output_tokens FROM texts) {fresh}",
            [limit],
        )
        start += len(batch)
