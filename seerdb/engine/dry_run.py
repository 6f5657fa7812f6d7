"""Planning a run with no model: to count what it would compute, and to see what changed code would ask."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from seerdb.core.errors import InputError, first_few
from seerdb.core.plans import Plan
from seerdb.core.requests import Job
from seerdb.engine.planning import Planner
from seerdb.engine.scheduler import Scheduler, image_groups
from seerdb.runs.continuing import changed_code
from seerdb.runs.image_files import ImageFiles
from seerdb.runs.naming import run_name
from seerdb.runs.setup import Setup, run_images, set_up
from seerdb.runs.spec import RunSpec
from seerdb.store.cache import ResultCache
from seerdb.store.database import Database
from seerdb.store.flush import flush_if_free
from seerdb.store.runs import answered_steps, unfinished_samples


@dataclass
class Forecast:
    run: str
    samples: int
    cached: int = 0  # distinct requests
    to_compute: int = 0
    image_encodings: int = 0
    undecided_samples: int = 0  # whose later rounds depend on results still to come


def forecast(database: Database, spec: RunSpec) -> Forecast:
    setup = set_up(database, spec, run_name(database, spec))
    planner, images = Planner(setup), run_images(database, setup)
    refuse_other_requests(database, setup, planner, images)
    counts, requests = Forecast(setup.run.name, setup.run.n_samples), set[str]()

    def record(plan: Plan) -> None:
        requests.update(step.request.key for step in plan.steps)
        counts.undecided_samples += not plan.final

    for job in _missing_jobs(database, setup, planner, images, record):
        counts.to_compute += len(job.requests)
        counts.image_encodings += job.view is not None
    counts.cached = len(requests) - counts.to_compute
    return counts


def refuse_other_requests(database: Database, setup: Setup, planner: Planner, images: ImageFiles) -> None:
    """A run goes on with changed code only if that still asks everything that the run has an answer to."""
    changed = setup.stored and not setup.afresh and changed_code(setup.stored, setup.run)
    if not changed:
        return
    flush_if_free(database)
    answered = answered_steps(database, setup.run.name)

    def record(plan: Plan) -> None:
        answered.difference_update((plan.position, step.role, step.request.key) for step in plan.steps)

    deque(_missing_jobs(database, setup, planner, images, record), maxlen=0)
    if answered:
        roles = first_few(sorted({role for _, role, _ in answered}))
        raise InputError(
            f"Run '{setup.run.name}' exists, and '{changed[0]}' has changed: it no longer asks {len(answered):,} of the "
            f"run's answered steps ({roles}). Give a new --name, or delete the run; results that still hold are reused."
        )


def _missing_jobs(
    database: Database, setup: Setup, planner: Planner, images: ImageFiles, record: Callable[[Plan], None]
) -> Iterator[Job]:
    """Plan every sample as far as stored results allow."""
    samples, cache = unfinished_samples(database, setup.run, everything=True), ResultCache(database)

    def jobs(record: Callable[[Plan], None]) -> Iterator[Job]:
        scheduler = Scheduler(image_groups(samples, images), planner, cache, lambda step: True, record)
        while (job := scheduler.next_job()) or not scheduler.exhausted:
            yield from [job] if job else []

    for each in planner.passes:
        if each.stages[-1].whole_run:
            deque(jobs(lambda plan: None), maxlen=0)
            planner.after(each)
    yield from jobs(record)
