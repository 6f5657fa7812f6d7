"""What the explorer's pages read. Whole-run results are kept in memory until the database file changes."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import InputError, unknown
from seerdb.core.samples import Picture
from seerdb.reports import catalog
from seerdb.reports.marks import as_text, stored_marks
from seerdb.reports.render.table import Table
from seerdb.store.database import Database
from seerdb.store.datasets import dataset_info

T = TypeVar("T")
_MOST_KEPT = 48

# One row per sample under one policy. SEER's evidence columns are there for every run, NULL where they do not apply.
_SAMPLES = """
    SELECT
        s.position, s.sample_id, s.subject, s.object, s.question, s.relation, s.family, s.answer,
        CASE WHEN s.hard THEN 'hard' WHEN NOT s.hard THEN 'not hard' END AS subset,
        len(s.options) AS n_options, list_position(s.options, s.answer) AS answer_position,
        s.image_path, s.image_sha256, s.width, s.height, s.metadata,
        e.valid, e.triggered, CASE WHEN e.geometry_prediction IS NOT NULL THEN e.confidence END AS confidence,
        e.full_margin, e.marker_margin, e.full_correct, e.status AS sample_status
    FROM _run_samples s LEFT JOIN (FROM _seer_outcomes WHERE run = $run) e USING (position)
    WHERE s.run = $run ORDER BY position
"""
_DECISIONS = (
    "SELECT sample_id, source, prediction, correct, status FROM decisions WHERE run = $run AND policy = $policy"
)
_DECISIONS_AT = (
    "SELECT sample_id, source, prediction, correct, NULL::VARCHAR AS status FROM seer_at($tau) WHERE run = $run"
)


class Data:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()
        self._stamp: object = None
        self._lock = threading.RLock()

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if (stamp := self.database.stamp()) != self._stamp:
                self._kept.clear()
                self._stamp = stamp
            if key not in self._kept:
                self._kept[key] = make()
                if len(self._kept) > _MOST_KEPT:
                    self._kept.popitem(last=False)
            self._kept.move_to_end(key)
            return self._kept[key]

    def query(self, sql: str, **parameters: Any) -> pa.Table:
        return self.kept((sql, *parameters.items()), lambda: self.database.query(sql, parameters))

    def runs(self) -> dict[str, dict[str, Any]]:
        query = "SELECT run, method, model, dataset, n_samples AS n, tau, oracle, reciprocal, controls FROM _run_settings ORDER BY run"
        marks = self.kept("marks", self._marks)
        return {row["run"]: row | {"marks": marks.get(row["run"], "")} for row in self.query(query).to_pylist()}

    def _marks(self) -> dict[str, str]:
        with self.database.reading() as connection:
            marks = stored_marks(connection, but="incomplete")  # the progress beside them says that
        return {run: as_text(own) for run, own in marks.items()}

    def run(self, name: str) -> dict[str, Any]:
        if name not in self.runs():
            raise unknown("run", name, self.runs())
        return self.runs()[name]

    def progress(self) -> dict[str, dict[str, Any]]:
        return {row["run"]: row for row in self.query("FROM run_progress").to_pylist()}

    def table(self, run: str, name: str | None) -> Table:
        if name and name not in catalog.TABLES:  # a page may name a table, never a file
            raise unknown("table", name, catalog.TABLES)

        def build() -> Table:
            with catalog.reporting(self.database, [run]) as context:
                return catalog.named_tables(context, name)[0]

        return self.kept(("table", run, name), build)

    def samples(self, run: str) -> pa.Table:
        return self.query(_SAMPLES, run=run)

    def decisions(self, run: str, policy: str | None = None, tau: float | None = None) -> pa.Table:
        if tau is not None:
            return self.query(_DECISIONS_AT, run=run, tau=tau)
        return self.query(
            _DECISIONS, run=run, policy=policy or ("seer" if self.run(run)["method"] == "seer" else "direct")
        )

    def rows_of(self, view: str, run: str, sample_id: str) -> pa.Table:
        """One sample's rows of a view that is costly to compute for less than a whole run."""
        whole = self.query(f"FROM {view} WHERE run = $run", run=run)
        return whole.filter(pc.equal(whole["sample_id"], sample_id))

    def picture(self, run: str, position: int) -> Picture | None:
        samples, dataset = self.samples(run), self.run(run)["dataset"]
        if not 0 <= position < samples.num_rows:
            raise InputError(f"Run '{run}' has no sample at position {position}.")
        [row] = samples.slice(position, 1).to_pylist()
        root = self.kept(("root", dataset), lambda: dataset_info(self.database, dataset).image_root)
        return (
            Picture(str(root / row["image_path"]), row["image_sha256"], row["width"], row["height"])
            if row["image_path"]
            else None
        )
