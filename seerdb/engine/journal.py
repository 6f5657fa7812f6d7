"""Committing a run's work: results to the spool at once, and the spool to the database every few seconds."""

import logging
import time
from collections.abc import Sequence

from seerdb.core.plans import Plan, Run
from seerdb.core.requests import Result
from seerdb.engine.signals import StopSignals
from seerdb.store.database import PATIENCE, Database, DatabaseBusy
from seerdb.store.flush import flush
from seerdb.store.labels import LabelChanges
from seerdb.store.results import ResultCache, ResultIndex
from seerdb.store.spool import Spool

log = logging.getLogger("seerdb")

_FLUSH_EVERY = 5.0  # seconds
_MOST_UNSPOOLED_PLANS = 5000
_BRIEF_PATIENCE = 0.15  # a GPU should not wait for a reader
_LOCKED_OUT_AFTER = 2  # flushes in a row


class Journal:
    def __init__(self, database: Database, run: Run, signals: StopSignals, tentative: bool = False) -> None:
        """If `tentative`, the run and its plans stay as they are stored until `confirm`. Results are always kept."""
        self._database, self._spool, self._run, self._signals = database, Spool(database), run, signals
        aside = self._spool.aside(run)
        self._changes = aside if tentative else self._spool
        self._plans: dict[int, Plan] = {}  # these can be made again, so they wait for the next flush
        self._last_flush = time.monotonic()
        self._index: ResultIndex | None = None  # first read outside a flush, which would keep readers out meanwhile
        self._misses = 0
        self._told = False
        self.computed = 0
        self.failed = 0
        self.last_error: str | None = None

    def results_so_far(self) -> ResultCache:
        self._index = self._index or ResultIndex()
        return ResultCache(self._database, self._index)

    def add_run(self) -> None:
        self._changes.add_run(self._run)

    def add_labels(self, changes: LabelChanges) -> None:
        self._changes.add_labels({self._run.name: changes})

    def confirm(self) -> None:
        if self._changes is not self._spool:
            with self._signals.held_back():
                self._spool.take(self._changes)
                self._changes = self._spool

    def withdraw(self) -> None:
        if self._changes is not self._spool:
            self._plans.clear()
            self._changes.discard()

    def add_plan(self, plan: Plan) -> None:
        self._plans[plan.position] = plan
        if len(self._plans) >= _MOST_UNSPOOLED_PLANS:
            self._spool_plans()

    def add_results(self, results: Sequence[Result]) -> None:
        with self._signals.held_back():
            self._spool.add_results(self._run, results)
            errors = [result.error for result in results if result.error is not None]
            self.failed += len(errors)
            self.computed += len(results) - len(errors)
            if errors:
                self.last_error = errors[-1]

    def flush_if_due(self) -> None:
        if time.monotonic() - self._last_flush >= _FLUSH_EVERY:
            self.try_flush()

    def try_flush(self) -> None:
        try:
            self.flush(_BRIEF_PATIENCE)
            self._misses = 0
        except DatabaseBusy as busy:
            if not busy.passing:
                self._misses += 1
            if self._misses >= _LOCKED_OUT_AFTER and not self._told:
                log.warning(f"{busy} The run goes on, and keeps its results in {self._spool.folder} meanwhile.")
                self._told = True
        self._last_flush = time.monotonic()

    def flush(self, patience: float = PATIENCE) -> None:
        with self._signals.held_back():
            self._spool_plans()
            flush(self._database, patience, self._index)

    def _spool_plans(self) -> None:
        self._changes.add_plans(self._run, self._plans.values())
        self._plans.clear()
