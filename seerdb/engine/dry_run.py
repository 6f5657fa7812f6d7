"""Planning a run with no model: to count what it would compute, and to see what changed code would ask."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from seerdb.core.errors import InputError, first_few
from seerdb.core.markup import up_to_last_image
from seerdb.core.plans import Plan, Step
from seerdb.core.requests import Job, layout_of, shown_images
from seerdb.engine.planning import Planner
from seerdb.engine.scheduler import Scheduler
from seerdb.runs.continuing import changed_code
from seerdb.runs.naming import following_rename, run_name
from seerdb.runs.reuse import OtherLimits
from seerdb.runs.samples import ImageFiles, check_images, image_groups
from seerdb.runs.setup import Setup, set_up
from seerdb.runs.spec import RunSpec, WorkersDtype
from seerdb.store.database import Database
from seerdb.store.flush import flush_if_free
from seerdb.store.results import ResultCache
from seerdb.store.runs import stored_steps, unfinished_samples


@dataclass
class Forecast:
    run: str
    samples: int
    cached: int = 0  # distinct requests
    to_compute: int = 0
    image_encodings: int = 0
    undecided_samples: int = 0  # whose later rounds depend on results still to come


def forecast(database: Database, spec: RunSpec, workers_dtype: WorkersDtype | None = None) -> Forecast:
    spec = following_rename(database, spec, workers_dtype)
    setup = set_up(database, spec, run_name(database, spec), workers_dtype)
    planner, images = Planner(setup), check_images(database, setup.dataset, setup.run.n_samples)
    check_stored_plans(database, setup, images)
    counts, requests = Forecast(setup.run.name, setup.run.n_samples), set[str]()

    def record(plan: Plan) -> None:
        requests.update(step.request.key for step in plan.steps)
        if not plan.final:
            counts.undecided_samples += 1

    samples = unfinished_samples(database, setup.run, everything=True)
    for job in _missing_jobs(database, samples, planner, images, record):
        counts.to_compute += len(job.requests)
        openings = {up_to_last_image(layout_of(request)) for request in job.requests}
        counts.image_encodings += len(openings) * len(shown_images(job.view))
    counts.cached = len(requests) - counts.to_compute
    return counts


def check_stored_plans(database: Database, setup: Setup, images: ImageFiles) -> None:
    """A run that rests on a user's code goes on only if that still asks everything that the run has an answer to.

    A method may read files, so its plans are compared even where its code is the same. If it asks more, all are made again.
    """
    stored = setup.stored
    if not stored or setup.afresh or "code" not in stored.provenance:
        return
    if not (changed := changed_code(stored, setup.run)) and "plugin" not in stored.provenance:
        return
    flush_if_free(database)
    planner = Planner(replace(setup, run=stored, method=setup.new_method()))
    if planner.needs_whole_run and unfinished_samples(database, stored).num_rows:
        return  # every sample is about to be planned again, so nothing can be mixed
    before, now = stored_steps(database, stored.name), dict[tuple[int, str, str], tuple[str, ...]]()

    def record(plan: Plan) -> None:
        now.update({(plan.position, step.role, step.request.key): step.options or () for step in plan.steps})

    plan_dry(database, unfinished_samples(database, stored, everything=True), planner, images, record)
    if lost := [key for key, (_, is_answered) in before.items() if is_answered and key not in now]:
        cause = f"'{changed[0]}' has changed" if changed else f"something that '{stored.method}' reads has changed"
        raise InputError(
            f"Run '{stored.name}' exists, and {cause}: it no longer asks {len(lost):,} of the run's answered steps "
            f"({first_few(sorted({role for _, role, _ in lost}))}). Give a new --name, or delete the run; "
            "results that still hold are reused."
        )
    finished = set(range(stored.n_samples)) - set(unfinished_samples(database, stored)["position"].to_pylist())
    if any(key[0] in finished and (key not in before or before[key][0] != options) for key, options in now.items()):
        setup.run.plan_version = stored.plan_version + 1


def plan_dry(
    database: Database, samples: pa.Table, planner: Planner, images: ImageFiles, record: Callable[[Plan], None]
) -> None:
    """Give `record` the samples' plans, as far as stored results allow. Of some samples, no whole-run stage ends."""
    for _ in _missing_jobs(database, samples, planner, images, record):
        pass


def _missing_jobs(
    database: Database, samples: pa.Table, planner: Planner, images: ImageFiles, record: Callable[[Plan], None]
) -> Iterator[Job]:
    cache, other_limits = ResultCache(database), OtherLimits(database, planner.setup)

    def jobs(record: Callable[[Plan], None], wanted: Callable[[Step], bool]) -> Iterator[Job]:
        groups = image_groups(samples, images, planner.setup.metadata)
        scheduler = Scheduler(groups, planner, cache, other_limits, wanted, record)
        while (job := scheduler.next_job()) or not scheduler.exhausted:
            if job:
                yield job

    for each in planner.passes:
        if each.stages[-1].whole_run and samples.num_rows == planner.setup.run.n_samples:
            if list(jobs(lambda plan: None, partial(planner.is_in, each))):
                break  # what comes after it is not known yet
            planner.after(each)
    yield from jobs(record, lambda step: True)
