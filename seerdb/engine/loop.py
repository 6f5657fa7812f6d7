"""The loop: plan, execute, commit, until nothing is left. Starting, resuming and retrying are all this."""

import logging
import shlex
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from seerdb.core.errors import InputError, SeerdbError, first_few, one_per_line
from seerdb.core.extensions import in_users_code
from seerdb.core.models import Runner
from seerdb.core.requests import Generate, Job
from seerdb.engine.dry_run import check_stored_plans
from seerdb.engine.journal import Journal
from seerdb.engine.models import Budget, ModelLoader
from seerdb.engine.planning import Pass, Planner
from seerdb.engine.progress import Progress
from seerdb.engine.rechecking import RECHECKED, ModelChanged, recheck
from seerdb.engine.scheduler import Scheduler
from seerdb.engine.signals import Interrupted, StopSignals
from seerdb.engine.task_scores import grade_by_task
from seerdb.runs.naming import claimed_name, following_rename
from seerdb.runs.reuse import OtherLimits, new_label
from seerdb.runs.samples import check_images, image_groups
from seerdb.runs.setup import Setup, set_up
from seerdb.runs.spec import RunSpec
from seerdb.runs.tuning import tell_of_tuning
from seerdb.store import runs
from seerdb.store.database import Database, DatabaseBusy, id_of, let_go, shared_openings
from seerdb.store.flush import flush
from seerdb.store.labels import GivenLabels, labels_by_run, launch_change
from seerdb.store.plugins import set_aside_message, settle
from seerdb.store.upkeep import delete_run

log = logging.getLogger("seerdb")


_MOST_ERRORS_SHOWN = 5


@dataclass(frozen=True)
class Outcome:
    run: str
    computed: int  # requests, by this call
    problems: list[str]  # empty when the run is complete
    is_stored: bool = True  # false while its results wait in the spool


def resume_command(database: Database, name: str) -> str:
    return shlex.join(["seerdb", "resume", name, "--db", str(database.path)])


@shared_openings()
def execute(
    database: Database, spec: RunSpec, loader: ModelLoader, quiet: bool = False, first_pass_only: bool = False
) -> Outcome:
    """Bring the run to completion, as far as it can be. The loader keeps its model for the caller's next run."""
    try:
        return _execute(database, spec, loader, quiet, first_pass_only)
    except ModelChanged:
        if not spec.recompute:
            raise
    # It was stopped while recomputing, and the answers since then are stale too.
    spec.recompute = new_label()
    return _execute(database, spec, loader, quiet, first_pass_only)


def _execute(database: Database, spec: RunSpec, loader: ModelLoader, quiet: bool, first_pass_only: bool) -> Outcome:
    signals, spec = StopSignals(), following_rename(database, spec, loader.workers_dtype)
    with claimed_name(database, spec) as name:
        database.warn_if_on_network()
        with suppress(DatabaseBusy):
            flush(database, patience=0.5)
        setup = set_up(database, spec, name, loader.workers_dtype)
        if loader.device and (not setup.stored or setup.afresh) and setup.models["model"].info.device != "hosted":
            setup.run.provenance["device"] = loader.device
        execution = _Execution(database, setup, loader, signals, quiet, first_pass_only)
        try:
            with signals.caught():
                return execution.complete(spec.labels())
        except BaseException as error:
            execution.save_what_is_left(error)
            loader.release()
            if isinstance(error, Interrupted):
                error.args = (f"Stopped; finished work is saved. To go on: {resume_command(database, name)}",)
            raise


class _Execution:
    def __init__(
        self,
        database: Database,
        setup: Setup,
        loader: ModelLoader,
        signals: StopSignals,
        quiet: bool,
        first_pass_only: bool,
    ) -> None:
        self._database, self._setup, self._loader, self._signals, self._quiet = database, setup, loader, signals, quiet
        self._planner, self._first_pass_only = Planner(setup), first_pass_only
        self._passes = self._planner.passes[: 1 if first_pass_only else None]
        self._budget = Budget(database, setup)
        self._images = check_images(database, setup.dataset, setup.run.n_samples)
        check_stored_plans(database, setup, self._images)
        self._journal = Journal(database, setup.run, signals, tentative=setup.stored not in (None, setup.run))
        self._under_way = False  # until then, a refusal leaves the run as it was
        self._had_work = False
        self._failed_before = frozenset[str]()

    def complete(self, labels: GivenLabels) -> Outcome:
        database, run, journal = self._database, self._setup.run, self._journal
        problems = [*self._images.problems, *self._rechecked()]
        samples = self._begin(labels)
        while True:
            self._work_through(samples)
            if self._setup.afresh and journal.failed and not journal.computed:
                raise SeerdbError(
                    f"No request was answered ({journal.last_error}), so run '{run.name}' keeps its earlier answers."
                )
            self._get_under_way()
            try:
                journal.flush()
            except DatabaseBusy as busy:
                held = f"{busy} The results are safe in the spool; to store them: {resume_command(database, run.name)}"
                return Outcome(run.name, journal.computed, [*problems, held], is_stored=False)
            with database.open_to_read():  # opening the file costs more than these queries
                stored_version = runs.get_run(database, run.name).plan_version
                if stored_version != run.plan_version:  # another process's answers were stored first: plan from those
                    run.plan_version = stored_version
                    samples = self._open_samples()
                    continue
                if self._first_pass_only:
                    return Outcome(run.name, journal.computed, problems)
                self._review()
                problems += self._shortfall()
                has_plugins = bool(database.rows("SELECT name FROM plugins"))
            if has_plugins:
                self._try_plugins()
            if self._setup.dataset.summary.get("benchmark", {}).get("lmms_eval"):
                problems += grade_by_task(database, run)
            return Outcome(run.name, journal.computed, problems)

    def _begin(self, labels: GivenLabels) -> pa.Table:
        """Record the run, its labels and its launch. Returns the samples to work through."""
        database, run, stored = self._database, self._setup.run, self._setup.stored
        upgrades = run.provenance.get("upgrades")
        if upgrades and stored and upgrades != stored.provenance.get("upgrades"):
            listed = one_per_line(upgrades[-1]["changes"])
            log.warning(f"Run '{run.name}' keeps its stored answers, and goes on under other libraries:{listed}")
        if not self._first_pass_only:
            tell_of_tuning(run)
        if run != stored:
            self._journal.add_run()
        with database.open_to_read():  # opening the file costs more than these queries
            samples, said = self._open_samples(), labels_by_run(database)[id_of(run.name)]
            if stored and samples.num_rows:
                self._failed_before = runs.failed_requests(database, run.name)
        changes = said.relabelled(run.name, labels)
        if samples.num_rows or run != stored:  # a resume with nothing to do leaves no trace
            changes |= launch_change(said)
        self._journal.add_labels(changes)
        return samples

    def _rechecked(self) -> list[str]:
        """A finished run whose model is away stops no experiment, since its models may be served one at a time."""
        database, setup = self._database, self._setup
        try:
            recheck(database, setup, self._images, self._loader, self._signals)
        except ModelChanged:
            raise
        except SeerdbError as error:
            if runs.unfinished_samples(database, setup.run).num_rows:
                raise
            self._loader.release()
            if not all(model.info.shares_answers for model in setup.models.values()):
                return [
                    f"Run '{setup.run.name}' is finished, but seerdb cannot check that its model is still the same. "
                    f"{error} Reports need no model."
                ]
        return []

    def _review(self) -> None:
        """Give the method's warnings, if the run's numbers may not be what they seem."""
        with in_users_code(self._setup.label, "while reviewing the run"):
            for warning in self._setup.method.review(self._database, self._setup.run) or ():
                log.warning(warning)

    def _try_plugins(self) -> None:
        """Set aside any SQL that fails on the new rows. A run is not done if its own method's does."""
        own = self._setup.run.provenance.get("plugin", {}).get("digest")
        with suppress(DatabaseBusy):  # a query that fails then names it
            for plugin in settle(self._database):
                if plugin.digest == own:
                    raise InputError(f"{set_aside_message(plugin)} The model's answers are stored.")

    def _open_samples(self) -> pa.Table:
        samples = runs.unfinished_samples(self._database, self._setup.run)
        if samples.num_rows and self._planner.needs_whole_run:
            return runs.unfinished_samples(self._database, self._setup.run, everything=True)
        return samples

    def _shortfall(self) -> list[str]:
        """What the stored run lacks, so that success is never claimed from this process's own count."""
        database, run = self._database, self._setup.run
        if failures := runs.failures(database, run.name):
            lines = [
                f"  {each.requests:,} x {each.error} (in {first_few(each.samples)})"
                for each in failures[:_MOST_ERRORS_SHOWN]
            ]
            total = sum(failure.requests for failure in failures)
            retry = f"To retry them: {resume_command(database, run.name)}"
            return ["\n".join([f"{total:,} of the run's requests failed:", *lines, retry])]
        if self._had_work and (unfinished := runs.unfinished_samples(database, run).num_rows):
            if ungraded := runs.grader_failures(database, run.name)[:_MOST_ERRORS_SHOWN]:
                lines = [f"  {first_few(each['samples'])}: {each['error']}" for each in ungraded]
                again = f"Their replies are stored. Once it is mended: {resume_command(database, run.name)}"
                return ["\n".join(["The grader failed on some samples:", *lines, again])]
            return [f"{unfinished:,} samples are not finished. To go on: {resume_command(database, run.name)}"]
        return []

    def _get_under_way(self) -> None:
        self._journal.confirm()
        self._under_way = True

    def save_what_is_left(self, error: BaseException) -> None:
        """Store what can be stored. Whatever cannot is in the spool, and the first error is the one to tell."""
        is_refusal = isinstance(error, SeerdbError if self._setup.afresh else InputError)
        undo = is_refusal and not self._under_way
        with suppress(SeerdbError):
            if undo:
                self._journal.withdraw()
            else:
                self._journal.confirm()
            self._journal.flush(patience=2)
            if undo and not self._setup.stored:
                delete_run(self._database, self._setup.run.name)  # so that the name is free once the cause is mended

    def _work_through(self, samples: pa.Table) -> None:
        if not samples.num_rows:
            return
        setup, self._had_work = self._setup, True
        other_limits = OtherLimits(self._database, setup)
        # The first round of every sample is stored now, so that progress shows the whole job.
        unplanned = samples if setup.afresh else samples.filter(pc.invert(samples["planned"]))
        for items in image_groups(unplanned, self._images, setup.metadata):
            for item in items:
                self._journal.add_plan(self._planner.plan(item, {}))
            self._journal.flush_if_due()
        for each in self._passes:
            cache = self._journal.results_so_far()
            self._journal.try_flush()
            groups = image_groups(samples, self._images, setup.metadata)
            wanted = partial(self._planner.is_in, each)
            scheduler = Scheduler(groups, self._planner, cache, other_limits, wanted, self._journal.add_plan)
            stage = each.stages[-1].name
            label = f"{setup.run.name} ({stage})" if stage else setup.run.name
            with Progress(label, setup.run.n_samples, setup.run.n_samples - samples.num_rows, self._quiet) as progress:
                self._drive(scheduler, each, progress)
            self._planner.after(each)

    def _drive(self, scheduler: Scheduler, this_pass: Pass, progress: Progress) -> None:
        journal, model = self._journal, this_pass.model
        may_be_refused = this_pass.stages[-1].whole_run
        computed_before, openings = journal.computed, RECHECKED if model.info.may_change else 0
        runner: Runner | None = None
        in_flight, portions = _InFlight(), deque[Job]()

        def next_job() -> Job | None:
            if not portions and (job := scheduler.next_job()):
                portions.extend(self._budget.portions(model, job))
            return portions.popleft() if portions else None

        while not scheduler.done:
            self._signals.check()
            refusal = self._budget.refusal(model)
            room = 0 if refusal else runner.capacity if runner else 1
            if not room and not in_flight and next_job():
                raise SeerdbError(refusal)
            while len(in_flight) < room and (job := next_job()):
                let_go()  # a model may fork, or open the file itself
                if runner is None:
                    runner = self._loader.runner(model)
                    room = runner.capacity
                    progress.start_clock(scheduler.ended)
                job.failed_before = self._failed_before.intersection(request.key for request in job.requests)
                for request in job.requests:
                    if openings and isinstance(request, Generate) and request.key not in job.failed_before:
                        request.wants_opening, openings = True, openings - 1
                in_flight.add(job)
                runner.submit(job)
            if runner and in_flight:
                results = [result.checked() for result in runner.collect()]
                for result in results:
                    result.max_tokens = result.max_tokens or getattr(scheduler.request(result.key), "max_tokens", None)
                journal.add_results(results)
                if journal.computed and not may_be_refused:
                    self._get_under_way()
                self._budget.add(model, results)
                in_flight.remove([result.key for result in results])
                scheduler.accept(results)
            journal.flush_if_due()
            progress.update(scheduler.ended, journal.computed - computed_before, journal.failed)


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
            if not keys:
                self._jobs -= 1
