"""The spending cap of a run with a hosted model."""

from collections.abc import Sequence

from seerdb.core.models import Model
from seerdb.core.requests import Job, Result
from seerdb.runs.setup import Setup
from seerdb.store.database import Database
from seerdb.store.runs import money_spent


class Budget:
    """Counts what the run has paid in all of its attempts, so that resuming does not spend the cap again."""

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
