"""Counting what a run would compute, without loading a model or writing anything."""

from dataclasses import dataclass

from seerdb.core.plans import Plan
from seerdb.engine.scheduler import Scheduler, image_groups
from seerdb.runs.naming import run_name
from seerdb.runs.setup import run_images, set_up
from seerdb.runs.spec import RunSpec
from seerdb.store.cache import ResultCache
from seerdb.store.database import Database
from seerdb.store.runs import unfinished_samples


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
    samples, cache = unfinished_samples(database, setup.run, everything=True), ResultCache(database)
    images = run_images(database, setup)
    for _ in range(1 + setup.planner.needs_all_pairs):
        counts, requests = Forecast(setup.run.name, setup.run.n_samples), set[str]()

        def record(plan: Plan, counts: Forecast = counts, requests: set[str] = requests) -> None:
            requests.update(step.request.key for step in plan.steps)
            counts.undecided_samples += not plan.final

        groups = image_groups(samples, images)
        scheduler = Scheduler(groups, setup.planner, cache, lambda step: True, record)
        while (job := scheduler.next_job()) or not scheduler.exhausted:
            if job:
                counts.to_compute += len(job.requests)
                counts.image_encodings += job.view is not None
        counts.cached = len(requests) - counts.to_compute
        setup.planner.all_grounded()
    return counts
