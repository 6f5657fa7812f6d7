"""What a method wants computed for a sample, and the record of a run."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, NamedTuple

from seerdb.core.boxes import Pair
from seerdb.core.datasets import Protocol
from seerdb.core.requests import Request


class Reading(NamedTuple):
    """The answer that a reply gives, or None if it is unparsed, and the rule that decided.

    Example:
        Reading(reply.options[0], "first word")
    """

    prediction: str | None
    rule: str


@dataclass(slots=True)
class Step:
    """A request, and the role that it fills for its sample. `Method.score` and `Method.generate` make them.

    Example:
        step = self.score("full", views.full(item.picture), prompt, item.options)
        step.role  # "full"
    """

    role: str
    request: Request
    options: tuple[str, ...] | None = None  # canonical names, in the order of the request's continuations
    reading: Reading | None = None  # of its reply, once there is one


@dataclass(slots=True)
class Plan:
    """Every step that a sample is known to need. It is final when no result still to come can add one.

    A method returns one, in place of a list of steps, to store the boxes that it found or to say itself what is final.

    Example:
        Plan(item.position, steps, pair=Pair(subject_box, object_box))
    """

    position: int
    steps: list[Step]
    final: bool = True
    pair: Pair | None = None
    as_published: bool | None = field(default=None, init=False)  # whether it asks as its benchmark's authors do


@dataclass(frozen=True)
class Stage:
    """Steps that one model answers. A step belongs to the first stage that matches its role.

    Example:
        [Stage("captions", roles=("caption_*",), model="captioner"), Stage()]
    """

    name: str = ""
    roles: tuple[str, ...] = ("*",)  # shell patterns
    model: str = "model"  # or one of the method's `other_models`
    whole_run: bool = False  # whether later stages wait until every sample has been through it


def now() -> datetime:
    return datetime.now(timezone.utc).replace(tzinfo=None)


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

    @property
    def protocol(self) -> Protocol | None:
        """Of its benchmark, as that was when the run began."""
        return Protocol(**stored) if (stored := self.provenance.get("protocol")) else None

    @property
    def method_reference(self) -> str:
        """The name by which its method is found."""
        return self.provenance.get("plugin", {}).get("reference", self.method)

    def identity(self, role: str) -> dict[str, Any]:
        """Of its `model` or another, with any part that was overlooked when it began and has been watched since."""
        return self.provenance.get("watched", {}).get(role) or self.provenance.get(role, {})
