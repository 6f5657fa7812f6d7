"""What a method wants computed for a sample, and the record of a run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from seerdb.core.boxes import Box, Pair
from seerdb.core.models import ModelInfo
from seerdb.core.requests import Request, Result
from seerdb.core.samples import Item

if TYPE_CHECKING:  # pydantic takes a tenth of a second to import, and `seerdb status` needs none of it
    from seerdb.core.settings import Settings


@dataclass(slots=True)
class Step:
    role: str
    request: Request
    options: tuple[str, ...] | None = None  # canonical names, in the order of the request's continuations
    grounds: bool = False


@dataclass(slots=True)
class Plan:
    """Every step that a sample is known to need. It is final when no result still to come can add one."""

    position: int
    steps: list[Step]
    final: bool = True
    pair: Pair | None = None


class Planner(ABC):
    settings: "Settings"  # with every default resolved
    scorers: Sequence[ModelInfo] = ()  # the models that it will send Score requests
    needs_all_pairs = False  # whether the whole run must be grounded before any sample can finish
    kept_pairs: Mapping[int, Pair] = {}  # by position: those that a stored run read from replies under earlier rules

    @abstractmethod
    def plan(self, item: Item, results: Mapping[str, Result]) -> Plan:
        """The sample's steps, given the results so far."""

    def all_grounded(self) -> None:  # noqa: B027
        """Called once the grounding pass is over, if there is one."""


class Rules(Protocol):
    """The SQL macros that a planner needs, so that it does not restate them."""

    def needs_reciprocal(
        self,
        item: Item,
        boxes: tuple[Box, Box],
        sized: bool,
        tau: float,
        full: Sequence[Sequence[float]],
        marker: Sequence[Sequence[float]],
    ) -> bool:
        """Whether the reciprocal check is triggered, given Full's and Marker's token log-probabilities."""


def now() -> datetime:
    return datetime.now(timezone.utc).replace(tzinfo=None)


# Raised when a fix changes how models are identified or replies are read. A run keeps what it stored under earlier rules.
RULES = 2


@dataclass(slots=True)
class Run:
    """A method applied with one model to the first `n_samples` samples of a dataset."""

    name: str
    method: str
    dataset: str
    model: str
    n_samples: int
    settings: dict[str, Any]
    provenance: dict[str, Any]
    plan_version: int = 1  # raised whenever plans stored earlier may no longer be whole
    created_at: datetime = field(default_factory=now)

    @property
    def rules(self) -> int:
        return self.provenance.get("rules", 1)

    def identity(self, role: str) -> dict[str, Any]:
        """Of its `model` or `grounder`, with any part that was overlooked when it began and has been watched since."""
        return self.provenance.get("watched", {}).get(role) or self.provenance.get(role, {})


class LoadedProbe(NamedTuple):
    """A RECAP probe that was scored elsewhere."""

    role: str
    yes_loss: float
    no_loss: float
    beta: float | None  # of a support probe
    prompt: str | None
