"""What is known of a model without loading it, and the interface of one that is loaded."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from seerdb.core.hashing import digest
from seerdb.core.requests import Job, Result, Sampling

if TYPE_CHECKING:
    from seerdb.core.settings import Settings

# How a model writes coordinates: pixels of its input, 0-1000, InternVL's tagged 0-1000, 0-1, Google's 0-1000 with
# y first, or Molmo's points in place of boxes.
BoxFormat = Literal["pixels", "thousandths", "tagged", "fractions", "box_2d", "points"]


@dataclass(slots=True)
class ModelInfo:
    name: str
    identity: dict[str, Any]  # all that can change an answer
    device: str
    box_format: BoxFormat = "thousandths"
    writes_boxes: bool = True
    reply_tokens: int = 256  # the default limit of a reply
    scores: bool = True  # whether it can answer a Score
    # By the kind of request that it answers on one image only: what it would need for several.
    needs_for_several: dict[type, str] = field(default_factory=dict, kw_only=True)
    # Of its replies, and no part of its identity, so that scores serve every temperature. None if seerdb does not choose.
    sampling: Sampling | None = field(default=None, kw_only=True)
    thinks: bool = field(default=False, kw_only=True)  # whether its replies begin with reasoning, as far as is known
    detects: bool = field(default=False, kw_only=True)  # whether it takes only a name, and replies with its boxes
    # As the first release saw it, which missed some versions and arguments.
    first_identity: dict[str, Any] | None = None
    key: str = field(init=False)  # its part of a request's key

    def __post_init__(self) -> None:
        self.key = digest(self.identity)

    @property
    def weights_are_seen(self) -> bool:
        """False for a hosted model or a user's class, which can change with nothing in its identity changing."""
        return "weights" in self.identity


class Runner(Protocol):
    """Answers jobs. A request that fails comes back as a Result with an error."""

    @property
    def capacity(self) -> int:
        """How many unanswered jobs keep it busy."""

    def submit(self, job: Job) -> None: ...

    def collect(self) -> list[Result]:
        """Work or wait for a short while, and return the results of the jobs that finished."""

    def close(self) -> None: ...


class Model(Protocol):
    """A model that has been found and identified. Only `open` loads weights."""

    info: ModelInfo

    @property
    def settings(self) -> "Settings":
        """Its settings, with every default resolved."""

    def open(self) -> Runner: ...
