"""The loop: plan, execute, commit, until nothing is left. Starting, resuming and retrying are all this."""

import logging
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.models import Model, Runner
from seerdb.core.plans import Step
from seerdb.core.requests import Job
from seerdb.engine.budget import Budget
from seerdb.engine.images import changed_images
from seerdb.engine.journal import Journal
from seerdb.engine.models import ModelSlot
from seerdb.engine.naming import run_name
from seerdb.engine.progress import Progress
from seerdb.engine.scheduler import Scheduler, image_groups
from seerdb.engine.setup import Setup, set_up
from seerdb.engine.signals import Interrupted, StopSignals
from seerdb.engine.spec import RunSpec
from seerdb.store import runs
from seerdb.store.cache import ResultCache
from seerdb.store.claims import claimed
from seerdb.store.database import Database, DatabaseBusy
from seerdb.store.flush import flush
from seerdb.store.housekeeping import delete_run

log = logging.getLogger("seerdb")

_MOST_ERRORS_SHOWN = 5


@dataclass(frozen=True)
class Outcome:
    run: str
    computed: int  # requests, by this call
    problems: list[str]  # empty when the run is complete


@dataclass(frozen=True)
class Pass:
    label: str
    model: Model
    wanted: Callable[[Step], bool]


def passes(setup: Setup) -> list[Pass]:
    """One pass, or grounding first where another model does it or a control needs all of it."""
    name = setup.run.name
    if setup.grounder is setup.model and not setup.planner.needs_all_pairs:
        return [Pass(name, setup.model, lambda step: True)]
    return [
        Pass(f"{name} (grounding)", setup.grounder, lambda step: step.grounds),
        Pass(name, setup.model, lambda step: not step.grounds),
    ]


def open_samples(database: Database, setup: Setup) -> pa.Table:
    samples = runs.unfinished_samples(database, setup.run)
    if samples.num_rows and setup.planner.needs_all_pairs:
        return runs.unfinished_samples(database, setup.run, everything=True)
    return samples


def resume_command(database: Database, name: str) -> str:
    return shlex.join(["seerdb", "resume", name, "--db", str(database.path)])


def execute(
    database: Database, spec: RunSpec, slot: ModelSlot, quiet: bool = False, grounding_only: bool = False
) -> Outcome:
    """Bring the run to completion, as far as it can be. The slot keeps its model for the caller's next run."""
    name = run_name(database, spec)
    database.warn_if_on_network()
    signals = StopSignals()
    with claimed(database, name):
        with suppress(DatabaseBusy):
            flush(database, patience=0.5)
        setup = set_up(database, spec, name)
        if slot.device and not setup.stored and setup.model.info.device != "hosted":
            setup.run.provenance["device"] = slot.device
        execution = _Execution(database, setup, slot, signals, quiet, passes(setup)[: 1 if grounding_only else None])
        try:
            with signals.caught():
                return execution.complete()
        except BaseException as error:
            execution.save_what_is_left()
            slot.release()
            if isinstance(error, Interrupted):
                error.args = (f"Stopped; finished work is saved. To go on: {resume_command(database, name)}",)
            raise


class _Execution:
    def __init__(
        self, database: Database, setup: Setup, slot: ModelSlot, signals: StopSignals, quiet: bool, passes: list[Pass]
    ) -> None:
        self._database, self._setup, self._slot, self._signals, self._quiet = database, setup, slot, signals, quiet
        self._journal = Journal(database, setup.run, signals)
        self._passes, self._model_refused = passes, False
        self._budget = Budget(database, setup)

    def complete(self) -> Outcome:
        database, run, journal = self._database, self._setup.run, self._journal
        problems = changed_images(database, self._setup.dataset, run.n_samples)
        if run != self._setup.stored:
            journal.add_run()
        while True:
            self._work_through(open_samples(database, self._setup))
            try:
                journal.flush()
            except DatabaseBusy as busy:
                held = f"{busy} The results are safe in the spool; to store them: {resume_command(database, run.name)}"
                return Outcome(run.name, journal.computed, [*problems, held])
            stored_version = runs.get_run(database, run.name).plan_version
            if stored_version == run.plan_version:
                break
            run.plan_version = stored_version  # another process's answers were stored first: plan from those
        if failures := runs.failures(database, run.name):
            lines = [f"  {failure.requests:,} x {failure.error}" for failure in failures[:_MOST_ERRORS_SHOWN]]
            total = sum(failure.requests for failure in failures)
            retry = f"To retry them: {resume_command(database, run.name)}"
            problems.append("\n".join([f"{total:,} of the run's requests failed:", *lines, retry]))
        return Outcome(run.name, journal.computed, problems)

    def save_what_is_left(self) -> None:
        """Store what can be stored. Whatever cannot is in the spool, and the first error is the one to tell."""
        with suppress(SeerdbError):
            self._journal.flush(patience=2)
            if self._model_refused and not self._setup.stored and not self._journal.computed:
                delete_run(self._database, self._setup.run.name)  # so that the name is free once the model is mended

    def _work_through(self, samples: pa.Table) -> None:
        if not samples.num_rows:
            return
        setup = self._setup
        # The first round of every sample is stored now, so that progress shows the whole job.
        for items in image_groups(samples.filter(pc.invert(samples["planned"])), setup.dataset.image_root):
            for item in items:
                self._journal.add_plan(setup.planner.plan(item, {}))
            self._journal.flush_if_due()
        for each in self._passes:
            self._journal.try_flush()
            groups = image_groups(samples, setup.dataset.image_root)
            scheduler = Scheduler(
                groups, setup.planner, ResultCache(self._database), each.wanted, self._journal.add_plan
            )
            with Progress(
                each.label, setup.run.n_samples, setup.run.n_samples - samples.num_rows, self._quiet
            ) as progress:
                self._drive(scheduler, each.model, progress)
            setup.planner.all_grounded()

    def _drive(self, scheduler: Scheduler, model: Model, progress: Progress) -> None:
        journal = self._journal
        computed_before = journal.computed
        runner: Runner | None = None
        in_flight = _InFlight()
        while not scheduler.done:
            self._signals.check()
            refusal = self._budget.refusal(model)
            room = 0 if refusal else runner.capacity if runner else 1
            if not room and not in_flight and scheduler.next_job():
                raise SeerdbError(refusal)
            while len(in_flight) < room and (job := scheduler.next_job()):
                if runner is None:
                    runner = self._open(model)
                    room = runner.capacity
                    progress.start_clock(scheduler.ended)
                in_flight.add(job)
                runner.submit(job)
            if runner and in_flight:
                results = runner.collect()
                journal.add_results(results)
                self._budget.add(model, results)
                in_flight.remove([result.key for result in results])
                scheduler.accept(results)
            journal.flush_if_due()
            progress.update(scheduler.ended, journal.computed - computed_before, journal.failed)

    def _open(self, model: Model) -> Runner:
        try:
            return self._slot.runner(model)
        except InputError:
            self._model_refused = True
            raise


class _InFlight:
    """Counts the jobs that still have an unanswered request."""

    def __init__(self) -> None:
        self._keys_of_job: dict[str, set[str]] = {}
        self._jobs = 0

    def __len__(self) -> int:
        return self._jobs

    def add(self, job: Job) -> None:
        keys = {request.key for request in job.requests}
        self._keys_of_job |= dict.fromkeys(keys, keys)
        self._jobs += 1

    def remove(self, answered: list[str]) -> None:
        for key in answered:
            keys = self._keys_of_job.pop(key)
            keys.remove(key)
            self._jobs -= not keys
