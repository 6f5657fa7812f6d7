"""Finished work waits here, in files beside the database, until a flush can take the write lock.

File names sort in the order written and end in their kind and format version. A released format must stay readable.
They are Arrow streams in gzip, for its checksum. Format v1 was Parquet, which takes ten times as long for a few rows.
"""

import gzip
import itertools
import json
import logging
import os
import shutil
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from seerdb.core.boxes import Box
from seerdb.core.errors import InputError
from seerdb.core.plans import Plan, Run, Step, now
from seerdb.core.requests import Generate, Result, stored_messages
from seerdb.store.database import Database, id_of

log = logging.getLogger("seerdb")

FORMAT, _FIRST_FORMAT = "v2.arrow.gz", "v1.parquet"
_TEXT, _REAL, _FLAG = pa.string(), pa.float64(), pa.bool_()
_INT, _ID, _TIME = pa.int32(), pa.int64(), pa.timestamp("us")
_BOX = pa.struct(dict.fromkeys(Box._fields, _REAL))
_STEP = pa.struct(
    {
        "role": _TEXT,
        "request": _TEXT,
        "recipe": _TEXT,
        "width": _INT,
        "height": _INT,
        "prompt": _TEXT,
        "options": pa.list_(_TEXT),
        "reading": _TEXT,  # a file that lacks these and the next is read with NULL in them
        "rule": _TEXT,
        "messages": _TEXT,
        "stop": pa.list_(_TEXT),
    }
)
_SCHEMAS = {
    "runs": pa.schema(
        {
            "run_id": _ID,
            "run": _TEXT,
            "method": _TEXT,
            "dataset_id": _ID,
            "model": _TEXT,
            "n_samples": _INT,
            "plan_version": _INT,
            "settings": _TEXT,
            "provenance": _TEXT,
            "created_at": _TIME,
        }
    ),
    "plans": pa.schema(
        {
            "run_id": _ID,
            "position": _INT,
            "plan_version": _INT,
            "final": _FLAG,
            "valid": _FLAG,
            "problem": _TEXT,
            "subject_box": _BOX,
            "object_box": _BOX,
            "steps": pa.list_(_STEP),
            "as_published": _FLAG,
        }
    ),
    "results": pa.schema(
        {
            "request": _TEXT,
            "paid_by": _ID,
            "error": _TEXT,
            "continuations": pa.list_(_TEXT),
            "logprobs": pa.list_(pa.list_(_REAL)),
            "reply": _TEXT,
            "cut_off": _FLAG,
            "frame": pa.list_(_INT),
            "seconds": _REAL,
            "encoder_passes": _REAL,
            "input_tokens": _INT,
            "output_tokens": _INT,
            "cost": _REAL,
            "option_logprobs": pa.list_(_REAL),
            "option_lengths": pa.list_(_INT),
            "spellings": pa.list_(pa.list_(pa.struct({"text": _TEXT, "logprobs": pa.list_(_REAL), "logprob": _REAL}))),
            "max_tokens": _INT,
            "refusal": _TEXT,
            "answered_by": _TEXT,
            "opening": pa.list_(pa.struct({"token": _TEXT, "logprob": _REAL})),
            "computed_at": _TIME,
        }
    ),
    "annotations": pa.schema({"run_id": _ID, "kind": _TEXT, "key": _TEXT, "value": _TEXT}),  # no value: removed
    "sample_labels": pa.schema(
        {"dataset_id": _ID, "sample_id": _TEXT, "key": _TEXT, "value": _TEXT, "labelled_at": _TIME}  # likewise
    ),
}
_RESULT_FIELDS = _SCHEMAS["results"].names[2:-1]
_sequence = itertools.count()


def _step_row(step: Step) -> tuple[Any, ...]:
    request, view = step.request, step.request.view
    drawn = (view.recipe, view.width, view.height) if view else (None, None, None)
    messages = json.dumps(stored_messages(request.conversation), ensure_ascii=False) if request.conversation else None
    stop = (request.stop or None) if isinstance(request, Generate) else None
    return (
        step.role,
        request.key,
        *drawn,
        request.prompt,
        step.options,
        *(step.reading or (None, None)),
        messages,
        stop,
    )


def run_row(run: Run) -> tuple[Any, ...]:
    stored = (run.n_samples, run.plan_version, json.dumps(run.settings), json.dumps(run.provenance), run.created_at)
    return (id_of(run.name), run.name, run.method, id_of(run.dataset), run.model, *stored)


def as_table(kind: str, rows: Sequence[tuple[Any, ...]]) -> pa.Table:
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(_SCHEMAS[kind])))


def _conformed(table: pa.Table, kind: str) -> pa.Table:
    """A file from before a column was added has NULL in it."""
    if table.schema == _SCHEMAS[kind]:
        return table
    for place, column in enumerate(_SCHEMAS[kind]):
        if column.name not in table.column_names:
            table = table.add_column(place, column, pa.nulls(len(table), column.type))
    return table.cast(_SCHEMAS[kind])


def _encoded(table: pa.Table) -> bytes:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write(table)
    return gzip.compress(sink.getvalue(), compresslevel=1, mtime=0)


def _decoded(name: str, data: bytes) -> pa.Table:
    if name.endswith(FORMAT):
        return pa.ipc.open_stream(gzip.decompress(data)).read_all()
    import pyarrow.parquet as pq

    return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()


class Spool:
    def __init__(self, database: Database, folder: Path | None = None) -> None:
        self._database = database
        self.folder = folder or database.beside("spool")

    def aside(self, run: Run) -> "Spool":
        """An empty spool that no flush sees, for changes to a claimed run that may yet be refused."""
        held = Spool(self._database, self.folder / f"{id_of(run.name)}.aside")
        held.discard()
        return held

    def take(self, aside: "Spool") -> None:
        with self._database.explaining_disk_errors():
            for file in aside.files():
                file.replace(self.folder / file.name)
        aside.discard()

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def add_run(self, run: Run) -> None:
        self._write("runs", [run_row(run)])

    def add_plans(self, run: Run, plans: Iterable[Plan]) -> None:
        run_id = id_of(run.name)
        rows = []
        for plan in plans:
            pair = plan.pair
            grounding = (not pair.problem, pair.problem, pair.subject, pair.object) if pair else (None,) * 4
            steps = [_step_row(step) for step in plan.steps]
            rows.append((run_id, plan.position, run.plan_version, plan.final, *grounding, steps, plan.as_published))
        self._write("plans", rows)

    def add_results(self, run: Run, results: Iterable[Result]) -> None:
        run_id, time = id_of(run.name), now()
        self._write("results", [(r.key, run_id, *[getattr(r, name) for name in _RESULT_FIELDS], time) for r in results])

    def add_labels(self, changes: Mapping[str, Mapping[tuple[str, str], str | None]]) -> None:
        """By run, then by kind and key."""
        rows = [(id_of(run), *place, value) for run, own in changes.items() for place, value in own.items()]
        self._write("annotations", rows)

    def add_sample_labels(self, dataset: str, sample_ids: Iterable[str], changes: Mapping[str, str | None]) -> None:
        dataset_id, time = id_of(dataset), now()
        rows = [(dataset_id, sample_id, *change, time) for sample_id in sample_ids for change in changes.items()]
        self._write("sample_labels", rows)

    def files(self) -> list[Path]:
        files = sorted(file for file in self.folder.glob("[0-9]*.v[0-9]*") if file.suffix not in (".partial", ".torn"))
        for file in files:
            if not file.name.endswith((FORMAT, _FIRST_FORMAT)):
                raise InputError(f"{file} was written by a newer seerdb. Upgrade seerdb to store it.")
        return files

    def read(self, files: Sequence[Path], kind: str) -> pa.Table:
        """The rows of one kind, oldest first. A file that cannot be read is set aside."""
        tables = [pa.Table.from_batches([], _SCHEMAS[kind])]  # empty_table() would import pandas
        for file in files:
            if f".{kind}." in file.name:
                try:
                    data = file.read_bytes()
                except FileNotFoundError:
                    continue  # another process stored it meanwhile
                try:
                    tables.append(_conformed(_decoded(file.name, data), kind))
                except (pa.ArrowException, OSError, ValueError, EOFError, zlib.error):
                    file.replace(file.with_suffix(".torn"))
                    log.warning(f"{file} is damaged and was set aside. A resume computes its contents again.")
        return pa.concat_tables(tables)

    def _write(self, kind: str, rows: Sequence[tuple[Any, ...]]) -> None:
        if not rows:
            return
        name = f"{time.time_ns():020d}-{os.getpid()}-{next(_sequence):09d}.{kind}.{FORMAT}"
        draft = self.folder / f"{name}.partial"
        with self._database.explaining_disk_errors():
            self.folder.mkdir(exist_ok=True)
            try:
                with draft.open("wb") as stream:
                    stream.write(_encoded(as_table(kind, rows)))
                    stream.flush()
                    os.fsync(stream.fileno())
                draft.replace(self.folder / name)
            finally:
                draft.unlink(missing_ok=True)
