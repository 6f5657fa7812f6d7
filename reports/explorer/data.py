"""What the explorer's pages read. A run's results are kept in memory until that run changes."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, TypeVar

import flask
import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import InputError, unknown
from seerdb.core.samples import Picture
from seerdb.reports.base import Report, built_in_reports, report_of
from seerdb.reports.context import Context, TableSpec
from seerdb.reports.plots.catalog import figure
from seerdb.reports.plots.figures import saved
from seerdb.reports.render.table import Table
from seerdb.reports.sample import pictures_of
from seerdb.reports.tables import catalog
from seerdb.reports.tables.marks import Mark, as_text, stored_marks
from seerdb.store.database import Database, id_of, run_query
from seerdb.store.datasets import dataset_info
from seerdb.store.querying import MethodsOnly, RunsOnly, WithExcluded

T = TypeVar("T")
_MOST_CACHED = 64
_PLOT_DPI = 170
_RUNS = "SELECT run, n_samples AS n, created_at FROM _runs ORDER BY run"
_SAMPLES = """
    SELECT
        s.position, sample_id, subject, object, question, relation, family, answer,
        CASE WHEN hard THEN 'hard' WHEN NOT hard THEN 'not hard' END AS subset,
        len(options) AS n_options, list_position(options, answer) AS answer_position,
        image_path, image_sha256, width, height, images, n_frames, valid
    FROM _all_run_samples s LEFT JOIN _plans USING (run_id, position)
    WHERE run = $run ORDER BY position
"""
# Methods' own views lack some of the columns.
_DECISIONS = """
    SELECT sample_id, policy, is_final, is_baseline, source, prediction, correct, status, baseline_correct, sample_status, reason
    FROM (
        FROM {view} WHERE run = $run
        UNION ALL BY NAME SELECT NULL::VARCHAR AS sample_status, NULL::VARCHAR AS reason WHERE false
    )
"""
# All that a run's numbers rest on. A step changes only with its plan or its reading, and a result never.
_VERSIONS = """
    WITH own AS MATERIALIZED (SELECT run_id, run, dataset_id, hash(_runs) AS state FROM _runs WHERE {own}),
    parts AS (
        SELECT run_id, state FROM own
        UNION ALL SELECT run_id, hash(_run_tallies) FROM _run_tallies WHERE {own}
        UNION ALL SELECT run_id, hash(position, role, error) FROM _unanswered WHERE {own}
        UNION ALL SELECT run_id, hash(position, plan_version, final, valid) FROM _plans WHERE {own}
        UNION ALL SELECT run_id, hash(position, role, reading, rule) FROM _steps WHERE {own} AND rule IS NOT NULL
        UNION ALL SELECT run_id, hash(_annotations) FROM _annotations WHERE {own}
        UNION ALL SELECT run_id, hash(_gradings) FROM _gradings WHERE {own}
        UNION ALL SELECT run_id, hash(_verdicts) FROM _verdicts WHERE {own}
    ),
    of_datasets AS (
        SELECT dataset_id, hash(position, sample_id, answer, image_path) AS state FROM _samples
        UNION ALL SELECT dataset_id, hash(key, sample_id) FROM _sample_labels WHERE key = 'excluded'
    ),
    of_all AS (SELECT hash(_datasets) AS state FROM _datasets UNION ALL SELECT hash(_audit_labels) FROM _audit_labels)
    SELECT run, done > computed AS borrows_results, hash(of_run, of_dataset, (SELECT sum(state) FROM of_all)) AS state
    FROM own
    JOIN (SELECT run_id, sum(state) AS of_run FROM parts GROUP BY ALL) USING (run_id)
    LEFT JOIN (
        SELECT dataset_id, sum(state) AS of_dataset FROM of_datasets SEMI JOIN own USING (dataset_id) GROUP BY ALL
    ) USING (dataset_id)
    LEFT JOIN _run_tallies USING (run_id)
"""


class Cache:
    """Results that stay in memory for as long as they are true."""

    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, tuple[object, Any]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, version: Callable[[], object], make: Callable[[], T]) -> T:
        """Made again once `version` gives another value. That is read first, so a value is never older than it says."""
        with self._lock:
            now = version()
            if key not in self._values or self._values[key][0] != now:
                self._values[key] = (now, make())
            self._values.move_to_end(key)
            while len(self._values) > _MOST_CACHED:
                self._values.popitem(last=False)
            return self._values[key][1]


class Data:
    """The database as pages see it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.keyed_labels: dict[str, list[tuple[str, str]]] = {}  # by dataset, in the order of their digits
        self._cache = Cache()
        self._by_run: dict[tuple[str, str], tuple[object, Any]] = {}  # by kind and run: a version, and a value
        self._making_by_run = threading.Lock()  # apart from the cache's, so that other pages need not wait

    @cached_property
    def with_excluded(self) -> "Data":
        """For the pages that show excluded samples."""
        return self if isinstance(self.database, WithExcluded) else Data(WithExcluded(self.database))

    def cached(self, key: Hashable, make: Callable[[], T], runs: Sequence[str] = ()) -> T:
        """Until the file changes; or, if it rests on some runs alone, until they do."""

        def version() -> object:
            return self._versions(runs) if self._stand_alone(runs) else self.database.stamp()

        def made() -> T:
            self._hold()
            return make()

        return self._cache.get(key, version, made)

    def cached_by_run(
        self, kind: str, runs: Sequence[str], make: Callable[[Context], dict[str, T]], most_samples: float = math.inf
    ) -> dict[str, T]:
        """`make` gives a value for each chosen run. It is asked only about those that have changed.

        If they have over `most_samples` together, they are left out instead.
        """

        def versions() -> dict[str, object]:
            return dict.fromkeys(runs, self.database.stamp()) | self._versions(self._standing_alone(runs))

        def current(now: dict[str, object]) -> dict[str, T]:
            return {run: own[1] for run in runs if (own := self._by_run.get((kind, run))) and own[0] == now[run]}

        found = current(versions())
        if len(found) == len(runs) or self._size({*runs} - found.keys()) > most_samples:
            return found
        with self._making_by_run:  # by when another request may have made them
            self._hold()
            now = versions()
            if changed := sorted({*runs} - current(now).keys()):
                with catalog.reporting(self.database_of(changed), changed) as context:
                    self._by_run |= {(kind, run): (now[run], value) for run, value in make(context).items()}
            return current(now)

    def query(self, sql: str, **parameters: Any) -> pa.Table:
        """With `$run`, it may read no run but that and `$other`."""
        runs = [parameters[name] for name in ("run", "other") if name in parameters]
        return self.cached((sql, *parameters.items()), lambda: self.database_of(runs).query(sql, parameters), runs)

    def database_of(self, runs: Sequence[str]) -> Database:
        """The quickest way to read these runs, until the request ends."""
        self._hold()
        if not self._stand_alone(runs):
            return self.database
        rows, every = self.database if self._are_most(runs) else self._only(runs), self.runs()
        return MethodsOnly(rows, {every[run]["method"] for run in runs})

    def _are_most(self, runs: Sequence[str]) -> bool:
        """Of the file's samples. To leave the others out would then cost more than it saves."""
        return 2 * self._size(runs) > self._size(self.runs())

    def _size(self, runs: Iterable[str]) -> int:
        every = self.runs()
        return sum(every[run]["n"] for run in runs if run in every)

    def _only(self, runs: Sequence[str], position: int | None = None) -> RunsOnly:
        borrows_results = any(version["borrows_results"] for version in self._versions(runs).values())
        return RunsOnly(self.database, runs, borrows_results, position)

    def _hold(self) -> None:
        """Opening the file is much of a page's time, and while it stays open the page shows one moment."""
        if "held" not in flask.g:
            with ExitStack() as stack:
                stack.enter_context(self.database.open_to_read())
                flask.g.held = stack.pop_all()

    def _stand_alone(self, runs: Sequence[str]) -> bool:
        return bool(runs) and len(self._standing_alone(runs)) == len(runs)

    def _standing_alone(self, runs: Sequence[str]) -> list[str]:
        """Those whose numbers rest on no other run. Users' code and SQL may read any."""
        if not runs:
            return []
        every, references = self.runs(), built_in_reports()
        built_in = [run for run in runs if (every.get(run) or self.listed(run))["reference"] in references]
        return [] if self.query("FROM _plugins WHERE kind IN ('policy', 'risk')") else built_in

    def _versions(self, runs: Sequence[str]) -> dict[str, Any]:
        """By run. Each is read once after a change to the file."""
        known: dict[str, dict[str, Any]] = self.cached("versions", dict)
        if unread := [run for run in runs if run not in known]:
            self._hold()
            own = "true" if self._are_most(unread) else f"run_id IN ({', '.join(str(id_of(run)) for run in unread)})"
            known |= {row["run"]: row for row in self.database.rows(_VERSIONS.format(own=own))}
        return {run: known[run] for run in runs if run in known}

    def runs(self) -> dict[str, dict[str, Any]]:
        def listed() -> dict[str, dict[str, Any]]:
            with self.database.open_to_read() as connection:
                context, rows = Context(connection), run_query(connection, _RUNS).to_pylist()
            for row in rows:
                facts = context.facts(row["run"])
                row.update(
                    method=facts.method,
                    reference=facts.reference,
                    dataset=facts.dataset,
                    model_id=facts.model,
                    model=facts.model_label,
                    settings=facts.settings,
                    identity=facts.identity,
                    tags=facts.tags,
                    display_name=facts.display_name,
                )
            return {row["run"]: row for row in rows}

        return self.cached("runs", listed)

    def listed(self, name: str) -> dict[str, Any]:
        if name not in self.runs():
            raise unknown("run", name, self.runs())
        return self.runs()[name]

    def run(self, name: str) -> dict[str, Any]:
        """As it is listed, and with its marks, which take longer."""
        return self.listed(name) | {"marks": as_text(self._marks().get(name, []))}

    def _marks(self) -> dict[str, list[Mark]]:
        def read() -> dict[str, list[Mark]]:
            with self.database.open_to_read() as connection:
                return stored_marks(connection)

        return self.cached("marks", read)

    def report(self, run: str) -> Report:
        reference = self.listed(run)["reference"]
        return self.cached(("report", reference), lambda: report_of(reference))

    def progress(self) -> dict[str, dict[str, Any]]:
        return {row["run"]: row for row in self.query("FROM run_progress").to_pylist()}

    def tables(self, run: str) -> dict[str, TableSpec]:
        """Those that a run's page can show."""

        def known() -> dict[str, TableSpec]:
            with catalog.reporting(self.database, [run]) as context:
                specs = catalog.known_tables(context).values()
                own = [spec for spec in specs if context.of_method(spec.method) and not spec.across_runs]
                return {spec.name: spec for spec in own if spec.is_wanted(context)}

        return self.cached(("tables", run), known)

    def table(self, run: str, name: str | None) -> Table:
        if name and name not in catalog.TABLES and name not in self.tables(run):  # never a file or a module
            raise unknown("table", name, self.tables(run))

        runs = [run] if (name or "main") in catalog.TABLES else []  # a user's table may read any

        def build() -> Table:
            with catalog.reporting(self.database_of(runs), [run]) as context:
                context.marks = self._marks()
                return catalog.named_tables(context, name)[0]

        return self.cached(("table", run, name), build, runs)

    def plot(self, run: str, name: str) -> bytes:
        def draw() -> bytes:
            with catalog.reporting(self.database_of([run]), [run]) as context:
                made = figure(context, name)
            return saved(made, "png", _PLOT_DPI)

        return self.cached(("plot", run, name), draw, [run])

    def samples(self, run: str) -> pa.Table:
        """By position, and so with the excluded ones, which have no decisions."""
        return self.query(_SAMPLES, run=run)

    def decisions(self, run: str, policy: str | None = None) -> pa.Table:
        """Under one policy, by default the final one."""
        every = self._every_decision(run)
        return every.filter(pc.equal(every["policy"], policy) if policy else every["is_final"])

    def _every_decision(self, run: str) -> pa.Table:
        """From its method's own view where that has them all, since planning the others' takes as long as reading it."""
        view = f"_{self.listed(run)['method']}_decisions" if self._stand_alone([run]) else "_decisions"
        return self.query(_DECISIONS.format(view=view), run=run)

    def policies(self, run: str) -> list[str]:
        """The final one first."""

        def ordered() -> list[str]:
            order = [*self.decisions(run)["policy"].unique().to_pylist(), *self.report(run).policies]
            present = sorted(self._every_decision(run)["policy"].unique().to_pylist())
            return [policy for policy in dict.fromkeys([*order, *present]) if policy in present]

        return self.cached(("policies", run), ordered, [run])

    def risks(self, run: str) -> list[str]:
        """Those that some of its samples have."""
        if not (own := self.report(run).risks):
            return []
        present = sorted(self.risk_values(run)["risk"].unique().to_pylist())
        return [risk for risk in dict.fromkeys([*own, *present]) if risk in present]

    def risk_values(self, run: str) -> pa.Table:
        return self.query("SELECT sample_id, risk, value FROM risks WHERE run = $run", run=run)

    def rows_of(self, view: str, run: str, sample_id: str) -> pa.Table:
        """One sample's rows of a view. Most views cost as much for one sample as for its whole run."""
        if view in self.report(run).sample_views:
            alone = self._only([run], pc.index(self.samples(run)["sample_id"], sample_id).as_py())
            return alone.query(f"FROM {view} WHERE run = ? AND sample_id = ?", [run, sample_id])
        if view in ("decisions", "_decisions") and self._stand_alone([run]):
            whole = self._every_decision(run)
        else:
            whole = self.query(f"FROM {view} WHERE run = $run", run=run)
        return whole.filter(pc.equal(whole["sample_id"], sample_id))

    def pictures(self, run: str, position: int) -> tuple[Picture, ...]:
        samples, dataset = self.samples(run), self.listed(run)["dataset"]
        if not 0 <= position < samples.num_rows:
            raise InputError(f"Run '{run}' has no sample at position {position}.")
        [row] = samples.slice(position, 1).to_pylist()
        root = self.cached(("root", dataset), lambda: dataset_info(self.database, dataset).image_root)
        return pictures_of(row, root)


def current_data() -> Data:
    return flask.g.get("data") or flask.current_app.extensions["data"]


def let_go(_: BaseException | None) -> None:
    """Of the file, as a request ends."""
    flask.g.pop("held", ExitStack()).close()


def chosen_run() -> dict[str, Any]:
    return current_data().listed(flask.request.args.get("run", ""))
