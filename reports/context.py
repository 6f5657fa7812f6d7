"""What a table is built from: an open database and the chosen runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from seerdb.core.errors import InputError, unknown
from seerdb.core.paths import last_part
from seerdb.reports.table import Table
from seerdb.store.database import run_query
from seerdb.store.schema import Connection, literal

_MARK_NOTES = {
    "incomplete": "Incomplete: failed and pending samples stay in n and count as not correct.",
    "oracle": "Oracle: the boxes are the dataset's own annotations, from which its labels may be derived.",
    "scan": "Scan boxes give a place and no size: their crops are nearly the whole image, and topology has no geometry.",
}


Metrics = Mapping[str, Callable[..., Any]]  # users' own, by column name


class NotApplicable(InputError):
    """The chosen runs cannot fill a table. A whole report leaves it out."""


@dataclass(frozen=True)
class RunFacts:
    run: str
    method: str
    model: str
    dataset: str
    tau: float | None
    grounding: str | None
    oracle: bool


class Context:
    def __init__(
        self,
        connection: Connection,
        names: Sequence[str] = (),
        by: str | None = None,
        risks: Sequence[str] = (),
        metrics: Metrics | None = None,
    ) -> None:
        self.connection, self.by, self.risks = connection, by, risks
        self.metrics = metrics or {}
        self._remembered: dict[str, list[dict[str, Any]]] = {}
        query = "SELECT run, method, model, dataset, tau, grounding, oracle FROM _run_settings ORDER BY run"
        self._known = {row[0]: RunFacts(*row) for row in connection.execute(query).fetchall()}
        for name in names:
            if name not in self._known:
                raise unknown("run", name, self._known, "Start one with `seerdb run`.")
        self.runs = [self._known[name] for name in dict.fromkeys(names or self._known)]
        self.named = bool(names)
        self._queries: list[str] = []

    def of_method(self, method: str | None) -> list[RunFacts]:
        return [run for run in self.runs if method in (None, run.method)]

    def chosen(self, method: str | None = None) -> str:
        """A SQL condition for the chosen runs."""
        return f"run IN ({', '.join(literal(run.run) for run in self.of_method(method)) or 'NULL'})"

    def rows(self, sql: str) -> list[dict[str, Any]]:
        self._queries.append(sql)
        return run_query(self.connection, sql).to_pylist()

    def remembered(self, sql: str) -> list[dict[str, Any]]:
        """Rows that several tables of one report need."""
        if sql not in self._remembered:
            self._remembered[sql] = run_query(self.connection, sql).to_pylist()
        self._queries.append(sql)
        return self._remembered[sql]

    def table(self, sql: str) -> Table:
        self._queries.append(sql)
        return Table.of("", "", run_query(self.connection, sql))

    def view(self, view: str, order: str = "", method: str | None = None) -> Table:
        return self.table(
            f"SELECT * FROM {view} WHERE {self.chosen(method)} ORDER BY {', '.join(filter(None, ['run', order]))}"
        )

    def build(self, spec: "TableSpec") -> Table:
        self._queries = []
        table = spec.build(self)
        table.name, table.title, table.percent = spec.name, spec.title, spec.percent
        table.sql = "".join(f"{query.strip().rstrip(';')};\n" for query in self._queries)
        table.notes = [*spec.notes, *table.notes]
        if spec.method == "seer" and "run" in table.columns and "tau" not in table.columns:
            table.add_column("tau", [self._known[record["run"]].tau for record in table.records()], after="dataset")
        # A checkpoint's folder is this machine's business; its name is the table's.
        for place in (place for place, column in enumerate(table.columns) if column in ("model", "grounder")):
            for row in table.rows:
                row[place] = last_part(row[place]) if isinstance(row[place], str) else row[place]
        self._mark(table, spec.method == "seer")
        return table

    @cached_property
    def _incomplete(self) -> set[str]:
        return {run for (run,) in self.connection.execute("SELECT run FROM _completion WHERE NOT complete").fetchall()}

    def marks(self, *names: object) -> list[str]:
        runs = [self._known[name] for name in names if isinstance(name, str) and name in self._known]
        marks = {
            "incomplete": any(run.run in self._incomplete for run in runs),
            "oracle": any(run.oracle for run in runs),
        }
        return [mark for mark, applies in marks.items() if applies]

    def _mark(self, table: Table, about_seer: bool) -> None:
        """Marks are a column, so that they survive in CSV and JSON, and in a row copied on its own."""
        keys = [key for key in ("run", "baseline", "source_run") if key in table.columns]
        everyone = [run.run for run in self.runs]
        named = [[record[key] for key in keys] if keys else everyone for record in table.records()]
        marks = [self.marks(*names) for names in named]
        table.drop_columns("marks")
        if keys or any(marks):
            table.add_column("marks", [", ".join(found) for found in marks])
        used = {mark for found in marks for mark in found}
        if about_seer and keys and any(self._known[name].grounding == "scan" for names in named for name in names):
            used.add("scan")
        table.notes += [note for mark, note in _MARK_NOTES.items() if mark in used]


@dataclass(frozen=True)
class TableSpec:
    name: str
    title: str
    method: str | None  # whose runs it is about; None for any
    build: Callable[[Context], Table]
    percent: str = ""  # a pattern for its columns of percentages
    notes: Sequence[str] = field(default=())
