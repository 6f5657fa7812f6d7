"""What a table is built from: an open database and the chosen runs."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from seerdb.core.errors import InputError, first_few
from seerdb.core.paths import last_part
from seerdb.reports.names import natural_key
from seerdb.reports.render.table import RUN_COLUMNS, Table
from seerdb.reports.tables.marks import Mark, add_marks, over_all_samples, stored_marks
from seerdb.store.database import as_frame, id_of, run_query
from seerdb.store.labels import stored_labels
from seerdb.store.plugins import Plugin, stored_plugins
from seerdb.store.runs import choose
from seerdb.store.sample_labels import EXCLUDED
from seerdb.store.sql import Connection, literal

if TYPE_CHECKING:
    import pandas as pd


_OF_A_CHECKPOINT = "weights checkpoint base_url server_args code version declared_version arguments uncut".split()
_EXCLUDED = """
    SELECT run, count(*) AS n, count(*) = any_value(r.n_samples) AS is_all
    FROM _runs r JOIN _datasets USING (dataset_id) JOIN _samples USING (dataset_id) JOIN _exclusions USING (dataset, sample_id)
    WHERE position < r.n_samples GROUP BY run
"""
Metrics = Mapping[str, Callable[..., Any]]  # users' own, by column name
Record = Mapping[str, Any]  # a table's row, by column


class NotApplicable(InputError):
    """The chosen runs cannot fill a table. A whole report leaves it out."""


class Choices:
    """The options that a user gives a table. None leaves a table's own default.

    One that no table reads is refused, so a table reads one only where it takes effect.
    """

    def __init__(self, used: set[str] | None = None, **given: Any) -> None:
        self._given, self._used = given, set() if used is None else used

    def unrecorded(self) -> "Choices":
        """To quote them, which is no use of them."""
        return Choices(**self._given)

    def including(self, **given: Any) -> "Choices":
        return Choices(self._used, **(self._given | given))

    def read(self, option: str, default: Any = None) -> Any:
        self._used.add(option)
        return default if self._given.get(option) is None else self._given[option]

    @property
    def draws(self) -> int | None:
        """Of a bootstrap."""
        return self.read("draws")

    @property
    def seed(self) -> int | None:
        return self.read("seed")

    @property
    def coverage(self) -> float | None:
        """The share of answers that selective prediction accepts."""
        return self.read("coverage")


@dataclass(frozen=True)
class RunFacts:
    """What tables know of a run without a query."""

    run: str
    method: str
    model: str
    dataset: str
    reference: str  # by which its method is found
    settings: dict[str, Any] = field(compare=False)
    identity: str | None  # of its model, as JSON; a loaded cache has none
    recomputed: str | None  # the label of its model's answers, if they were asked afresh
    tags: dict[str, str] = field(default_factory=dict, compare=False)
    display_name: str | None = None
    model_name: str | None = None  # its experiment file's
    benchmark: str | None = None  # of a run from a log, whose dataset is its own: the stored one, or the log's name

    @property
    def model_label(self) -> str:
        return self.model_name or self.model

    def has_model_of(self, other: "RunFacts") -> bool:
        """One name can stand for several checkpoints, told apart by their weights, arguments, version or server."""
        if self.model != other.model or not (self.identity and other.identity):
            return self.model == other.model
        return self._checkpoint == other._checkpoint

    @cached_property
    def _checkpoint(self) -> list[Any]:
        return list(map(json.loads(self.identity or "{}").get, _OF_A_CHECKPOINT))


class Context:
    """What a table is built from: one moment of the database, and the chosen runs.

    Attributes:
        runs: The chosen runs. Each has its `run` (its name), `method`, `model`, `dataset`, `settings` and `tags`.

    Example:
        def families(context):
            return context.sql("SELECT run, family, count(*) AS n FROM run_samples GROUP BY ALL ORDER BY ALL")
    """

    def __init__(
        self,
        connection: Connection,
        names: Sequence[str] = (),
        by: str | None = None,
        risks: Sequence[str] = (),
        metrics: Metrics | None = None,
        tags: Sequence[str] = (),
    ) -> None:
        """`names` may be globs, and `tags` are KEY=VALUE texts."""
        self.connection, self.by, self._risks = connection, by, risks
        self.metrics, self.choices = metrics or {}, Choices()
        self.used: set[str] = set()  # the options that a table has used. Its copies share it
        self._passed_over: dict[str, str] = {}  # by run, why a table has no place for it. Shared likewise
        self._remembered: dict[str, list[dict[str, Any]]] = {}
        query = """
            SELECT s.run, s.method, s.model, dataset, reference, settings,
                provenance -> 'model', provenance -> 'answers' ->> 'model', provenance -> 'loaded' ->> 'benchmark'
            FROM _run_settings s JOIN _runs USING (run_id) ORDER BY s.run
        """
        rows, annotations = connection.execute(query).fetchall(), stored_labels(connection)
        said = {run: annotations[id_of(run)] for run, *_ in rows}
        self._known: dict[str, RunFacts] = {}
        for run, method, model, dataset, reference, settings, identity, recomputed, benchmark in rows:
            labels = (said[run].tags, said[run].display_name, said[run].model_name, benchmark)
            self._known[run] = RunFacts(
                run, method, model, dataset, reference, json.loads(settings), identity, recomputed, *labels
            )
        self.runs = [self._known[name] for name in choose(said, names, tags)]
        self.named, self.every_run = bool(names or tags), list(self._known)
        self._queries: list[str] = []

    @property
    def risks(self) -> Sequence[str]:
        self.used.add("risks")
        return self._risks

    def sql(self, query: str) -> "pd.DataFrame":
        """The rows of a read-only query.

        Args:
            query: A SELECT statement. It sees every run, unless `chosen()` is among its conditions.

        Returns:
            A pandas DataFrame.

        Example:
            context.sql(f"SELECT run, avg(correct::INTEGER) FROM run_samples WHERE {context.chosen()} GROUP BY run")
        """
        return as_frame(self.connection, self.arrow(query))

    @cached_property
    def plugins(self) -> list[Plugin]:
        return stored_plugins(self.connection)

    def added(self, kind: str) -> list[str]:
        """The names of the users' policies, risks or tables that work."""
        return [plugin.name for plugin in self.plugins if plugin.kind == kind and not plugin.problem]

    def with_runs(self, runs: Iterable[RunFacts]) -> "Context":
        """The same, with only these runs chosen."""
        fewer = copy(self)
        fewer.marks = self.marks  # computed once for all
        fewer.runs = list(runs)
        return fewer

    def facts(self, run: str) -> RunFacts:
        return self._known[run]

    def why_not_shown(self, run: str) -> str:
        if self.facts(run) not in self.runs:
            return "does not have the chosen tags"
        return self._passed_over.get(run, f"is a {self.facts(run).method} run, which this does not show")

    def of_method(self, method: str | None) -> list[RunFacts]:
        return [run for run in self.runs if method in (None, run.method)]

    def chosen(self, method: str | None = None) -> str:
        """A SQL condition on the column `run` that holds for the chosen runs.

        Args:
            method: Only the chosen runs of this method.
        """
        return f"run IN ({', '.join(literal(run.run) for run in self.of_method(method)) or 'NULL'})"

    def run_order(self) -> str:
        """For ORDER BY: the chosen runs by name, with the numbers in names by size."""
        names = sorted((run.run for run in self.runs), key=natural_key)
        return "run" if names == sorted(names) else f"list_position([{', '.join(map(literal, names))}], run)"

    def rows(self, sql: str) -> list[dict[str, Any]]:
        return self.arrow(sql).to_pylist()

    def remembered(self, sql: str) -> list[dict[str, Any]]:
        """Rows that several tables of one report need."""
        if sql not in self._remembered:
            self._remembered[sql] = run_query(self.connection, sql).to_pylist()
        self._queries.append(sql)
        return self._remembered[sql]

    def table(self, sql: str) -> Table:
        return Table.of("", "", self.arrow(sql))

    def arrow(self, sql: str) -> pa.Table:
        self._queries.append(sql)
        return run_query(self.connection, sql)

    def view(self, view: str, order: str = "", method: str | None = None) -> Table:
        """The chosen runs' rows of a view, by run and then in this order."""
        by = ", ".join(filter(None, [self.run_order(), order]))
        return self.table(f"SELECT * FROM {view} WHERE {self.chosen(method)} ORDER BY {by}")

    @cached_property
    def marks(self) -> dict[str, list[Mark]]:
        """By run."""
        return stored_marks(self.connection)

    def marks_of(self, run: str) -> list[Mark]:
        return self.marks.get(run, [])

    def has_mark(self, run: str, kind: str) -> bool:
        return any(mark.kind == kind for mark in self.marks_of(run))

    @cached_property
    def _exclusions(self) -> dict[str, dict[str, Any]]:
        return {row["run"]: row for row in run_query(self.connection, _EXCLUDED).to_pylist()}

    def excluded_count(self, run: str) -> int:
        return self._exclusions[run]["n"] if self.has_mark(run, EXCLUDED) else 0

    def _emptied_notes(self, spec: "TableSpec") -> list[str]:
        """A run with no sample left has no row or cell to carry its mark."""
        runs = (run for run in self.of_method(spec.method) if self.has_mark(run.run, EXCLUDED))
        emptied = [
            run.run for run in runs if self._exclusions[run.run]["is_all"] and not spec.over_all_samples(self, run)
        ]
        return [f"No sample is left of {first_few(emptied)}: all are excluded."] if emptied else []

    def build(self, spec: "TableSpec") -> Table:
        """The table, with its title, notes and SQL, and its runs' marks and names."""
        self._queries = []
        table = spec.build(self)
        table.name, table.title, table.percent = spec.name, table.title or spec.title, table.percent or spec.percent
        table.sql = "".join(f"{query.strip().rstrip(';')};\n" for query in self._queries)
        table.notes = [*spec.notes, *table.notes, *self._emptied_notes(spec)]
        if not table.is_laid_out:
            self._add_marks(table, spec)
            if spec.finish:
                spec.finish(self, table)
            self._add_names(table)
        for run in (each.run for each in self.of_method(spec.method)):
            if spec.passes_over and run not in table.runs:
                self._passed_over[run] = spec.passes_over
            else:
                self.used.add(f"runs.{run}")
        return table

    def _add_marks(self, table: Table, spec: "TableSpec") -> None:
        places = [place for place, column in enumerate(table.columns) if column in RUN_COLUMNS]
        named = [[row[p] for p in places if isinstance(row[p], str) and row[p] in self._known] for row in table.rows]
        by_run = self.marks | {
            run.run: over_all_samples(self.marks_of(run.run))
            for run in self.runs
            if self.has_mark(run.run, EXCLUDED) and spec.over_all_samples(self, run)
        }
        marks = [[mark for run in runs for mark in by_run.get(run, [])] for runs in named]
        if spec.marks_of:
            marks = [own + more for own, more in zip(marks, spec.marks_of(self, table), strict=True)]
        add_marks(table, marks, by_run)
        table.runs = sorted({run for runs in named for run in runs})

    def _add_names(self, table: Table) -> None:
        # A checkpoint's folder is this machine's business; its name is the table's.
        for place in (place for place, column in enumerate(table.columns) if column in ("model", "grounder")):
            for row in table.rows:
                row[place] = last_part(row[place]) if isinstance(row[place], str) else row[place]
        for shown in filter(None, (table, table.summary)):
            if "run" in shown.columns:
                facts = [self._known.get(str(row[shown.columns.index("run")])) for row in shown.rows]
                _name_models(shown, facts)
                _add_display_names(shown, facts)


def _name_models(table: Table, of_rows: Sequence[RunFacts | None]) -> None:
    if "model" in table.columns:
        place = table.columns.index("model")
        for row, run in zip(table.rows, of_rows, strict=True):
            if run and run.model_name and row[place] in (run.model, last_part(run.model)):
                row[place] = run.model_name


def _add_display_names(table: Table, of_rows: Sequence[RunFacts | None]) -> None:
    """Beside `run`, which programs read and so stays as it is."""
    names = [run.display_name if run else None for run in of_rows]
    if any(names) and "display_name" not in table.columns:
        table.add_column("display_name", names, after="run")


@dataclass(frozen=True)
class TableSpec:
    """A table's entry in the catalogue."""

    name: str
    title: str
    method: str | None  # whose runs it is about; None for any
    build: Callable[[Context], Table]
    percent: str = ""  # a pattern for its columns of percentages
    notes: Sequence[str] = field(default=())
    marks_of: Callable[[Context, Table], list[list[Mark]]] | None = None  # beyond those of the runs that a row names
    finish: Callable[[Context, Table], None] | None = None  # once its rows have their marks
    across_runs: bool = False  # whether it says nothing of one run alone
    passes_over: str = ""  # why it has no place for some of its method's runs, and so refuses one that is named
    is_wanted: Callable[[Context], bool] = lambda _: True  # in a whole report
    over_all_samples: Callable[[Context, RunFacts], bool] = lambda *_: False  # whether it counts a run's excluded ones
    only_by_name: bool = False  # whether it has no one form that a whole report could hold


def _of_its_row(record: Record, column: str) -> dict[str, Any]:
    return {name: record[name] for name in ("policy", "risk") if record.get(name) is not None}


@dataclass(frozen=True)
class Counted:
    """The rows that a table is counted from. The explorer opens a cell by reading the same rows.

    Attributes:
        rows: A query with `run`, `position`, the keys and the flags. `$KEY` in it stands for a row's value of a key.
        keys: The table's columns that say which row a sample counts in.
        flags: Those that count samples. In `rows`, each is true for the samples that it counts, false for the rest of
            its denominator, and NULL for any other.
        whole: Those that rest on all of their row's samples.
        shown_as: For a row and a column, the gallery's filters that show its samples as the cell sees them.

    Example:
        ROWS = "SELECT run, position, family, predictions['full'] <> predictions['mirrored'] AS flipped FROM run_samples"

        def flips(context):
            return f"SELECT run, family, count(*) AS n, count_if(flipped) AS flipped FROM ({ROWS}) GROUP BY ALL"

        class MirrorReport(seerdb.Report):
            tables = [flips]
            counted = {"flips": seerdb.Counted(ROWS, keys=["family"], flags=["flipped"])}
    """

    rows: str
    keys: Sequence[str] = ()
    flags: Sequence[str] = ()
    whole: Sequence[str] = ("n",)
    shown_as: Callable[[Record, str], Mapping[str, Any]] = _of_its_row
