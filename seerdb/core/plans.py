"""What a method wants computed for a sample, and the record of a run."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, NamedTuple

from seerdb.core.boxes import Pair
from seerdb.core.datasets import Protocol
from seerdb.core.messages import Message, messages_of
from seerdb.core.requests import Request


class Reading(NamedTuple):
    """The answer that is read from a reply.

    Args:
        prediction: The answer, or None if the reply is unparsed.
        rule: The name of the rule that decided. It is stored with the step.

    Example:
        Reading(reply.options[0], "first word")
    """

    prediction: str | None
    rule: str


@dataclass(slots=True)
class Step:
    """A request, and the role that it fills for its sample. `Method.score` and `Method.generate` make them.

    Attributes:
        role: Its name among the sample's steps.
        request: What the model is asked.
        options: For a score, the options' canonical names, in the order of the texts that are scored.
        reading: For a reply, the answer that was read from it, once there is one.

    Example:
        step = self.score("full", views.full(item.picture), prompt, item.options)
        step.role  # "full"
    """

    role: str
    request: Request
    options: tuple[str, ...] | None = None
    reading: Reading | None = None

    def followed_by(self, reply: str) -> list[Message]:
        """Its messages and then the model's answer: the `history` of the next turn.

        Args:
            reply: What the model said. It is joined to any answer that the step had begun.

        Example:
            self.generate("check", None, "Are you sure?", history=step.followed_by(result.reply))
        """
        messages = messages_of(self.request)
        begun = messages.pop().parts if messages[-1].role == "assistant" else ()
        # A space before the whole answer is its chat template's, which would write it a second time.
        return [*messages, Message("assistant", *begun, reply if begun else reply.lstrip(" "))]


@dataclass(slots=True)
class Plan:
    """Every step that a sample is known to need.

    A method returns one, in place of a list of steps, to store the boxes that it found or to say itself what is final.

    Args:
        position: The item's `position`.
        steps: All of its steps so far, answered or not.
        final: Whether no result that is still to come can add a step.
        pair: The subject's and object's boxes, to be stored with the sample.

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

    Args:
        name: What the progress bar calls it.
        roles: Shell patterns for the roles of its steps.
        model: `model` for the evaluated one, or one of the method's `other_models`.
        whole_run: Whether later stages wait until every sample has been through it.

    Example:
        [Stage("captions", roles=("caption_*",), model="captioner"), Stage()]
    """

    name: str = ""
    roles: tuple[str, ...] = ("*",)
    model: str = "model"
    whole_run: bool = False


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
        stored = self.provenance.get("protocol")
        return Protocol(**stored) if stored else None

    @property
    def examples_dataset(self) -> str | None:
        return self.provenance.get("examples", {}).get("dataset")

    @property
    def datasets(self) -> list[str]:
        """All that it shows samples of."""
        return list(filter(None, [self.dataset, self.examples_dataset]))

    @property
    def method_reference(self) -> str:
        """The name by which its method is found."""
        return self.provenance.get("plugin", {}).get("reference", self.method)

    def identity(self, role: str) -> dict[str, Any]:
        """Of its `model` or another, with any part that was overlooked when it began and has been watched since."""
        return self.provenance.get("watched", {}).get(role) or self.provenance.get(role, {})
