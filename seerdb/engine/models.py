"""The models that a command asks: one in memory at a time, here or on a cluster's workers, and a cap on what they cost."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.models import Model, Runner
from seerdb.core.requests import Job, Result
from seerdb.core.settings import DecodingSettings
from seerdb.runners.registry import is_remote
from seerdb.runs.identities import ON_WORKERS
from seerdb.runs.setup import Setup
from seerdb.runs.spec import RunSpec, WorkersDtype, other_models
from seerdb.store.database import Database
from seerdb.store.runs import money_spent

log = logging.getLogger("seerdb")


class ModelLoader:
    """Opens a model when it is first needed, and keeps it until another is."""

    def __init__(
        self,
        opener: Callable[[Model], Runner] = lambda model: model.open(),
        device: str | None = None,
        workers_dtype: WorkersDtype | None = None,
    ) -> None:
        self._opener = opener
        self.device = device  # where models run, if not where they were identified
        self.workers_dtype = workers_dtype  # if they are other machines
        # A command checks a run's models only when it first meets the run, and asks no stored request twice for that.
        self.runs_met, self.requests_rechecked = set[str](), set[str]()
        self._held: tuple[object, Runner] | None = None

    def runner(self, model: Model) -> Runner:
        # Requests to known weights carry their own sampling, so a sweep of seeds loads them once.
        carried = set(DecodingSettings.model_fields) if "weights" in model.info.identity else set()
        wanted = (model.info.identity, {name: value for name, value in model.settings if name not in carried})
        if self._held is None or self._held[0] != wanted:
            self.release()
            if model.info.device != "hosted":
                log.info(f"Loading {model.info.name} ({self.device or model.info.device})")
            self._held = (wanted, self._opener(model))
        return self._held[1]

    def release(self) -> None:
        if self._held:
            runner, self._held = self._held[1], None
            runner.close()


@contextmanager
def model_loader(
    workers: int | None = None, scheduler: str | None = None, specs: Sequence[RunSpec] = ()
) -> Iterator[ModelLoader]:
    """A loader for one command and its runs. A cluster is started, or joined, only once it is needed."""
    if workers and scheduler:
        raise InputError("Give --workers for a local cluster or --scheduler for an existing one, not both.")
    models = [name for spec in specs for name in (spec.model, *other_models(spec).values())]
    if (workers or scheduler) and models and all(map(is_remote, models)):
        raise InputError(
            "Workers do nothing for a model at a server. Leave them out; --set concurrency=N sends more at once."
        )
    with ExitStack() as stack:

        @cache
        def client() -> Any:
            from seerdb.runners import cluster

            return stack.enter_context(cluster.connected(workers, scheduler))

        @cache
        def workers_dtype(device: str) -> str:
            from seerdb.runners import cluster

            return cluster.workers_dtype(client(), device)

        def on_cluster(model: Model) -> Runner:
            if model.info.device == "hosted":
                return model.open()  # it waits on a network, and has its own concurrency
            from seerdb.runners import cluster

            return cluster.ClusterRunner(client(), model, workers)

        loader = ModelLoader()
        if workers or scheduler:
            loader = ModelLoader(on_cluster, ON_WORKERS, workers_dtype if scheduler else None)
        try:
            yield loader
        finally:
            loader.release()


class Budget:
    """The spending cap of a run with a hosted model.

    It counts what the run has paid in all of its attempts, so that resuming does not spend the cap again.
    """

    def __init__(self, database: Database, setup: Setup) -> None:
        caps = [getattr(model.settings, "max_cost", None) for model in setup.models.values()]
        self._cap = min((cap for cap in caps if cap is not None), default=None)
        self._spent = 0.0 if self._cap is None else money_spent(database, setup.run.name)
        self._unpriced = False

    def add(self, model: Model, results: Sequence[Result]) -> None:
        self._spent += sum(result.cost or 0 for result in results)
        if model.info.device == "hosted":
            self._unpriced |= any(result.cost is None and not result.error for result in results)

    def portions(self, model: Model, job: Job) -> list[Job]:
        """Under a cap requests go singly, or an image with many questions would take the run far past it."""
        is_capped = self._cap is not None and model.info.device == "hosted"
        return [Job(job.view, [request]) for request in job.requests] if is_capped else [job]

    def refusal(self, model: Model) -> str | None:
        """Why no more requests may be sent to this model."""
        if model.info.device != "hosted":
            return None
        if self._cap is not None and self._spent >= self._cap - 1e-12:
            return f"The run has spent ${self._spent:.4g} of its cap of ${self._cap:g}. To go on, resume it with a higher --set max_cost."
        if self._cap is not None and self._unpriced:
            return "The server reports no cost, so max_cost cannot be kept. Set input_price and output_price ($ per million tokens)."
        return None
