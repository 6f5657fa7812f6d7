"""What is known of a model without loading it, and the interface of one that is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from seerdb.core.hashing import digest
from seerdb.core.markup import Layout
from seerdb.core.requests import GREEDY, RULES, Generate, Job, Result, Sampling, Score, View

if TYPE_CHECKING:
    from seerdb.core.settings import Settings

# How a model writes coordinates: pixels of its input, 0-1000, InternVL's tagged 0-1000, 0-1, Google's 0-1000 with
# y first, or Molmo's points in place of boxes.
BoxFormat = Literal["pixels", "thousandths", "tagged", "fractions", "box_2d", "points"]


# Default limits of a reply, which it should reach only by looping. The second is that of Qwen's own evaluations.
REPLY_TOKENS, THINKING_TOKENS = 4096, 40_960
# Those of runs that stored no limit with their replies: by whether the model is hosted, and whether it thinks.
UNSTORED_LIMITS = {(False, False): 256, (False, True): 4096, (True, False): 1024, (True, True): 16_384}
OWN = "own"  # begins the label of answers that no other run may take
_OF_SCORES = ("spellings", "head", "space_before_answer")


def default_limit(thinks: bool) -> int:
    return THINKING_TOKENS if thinks else REPLY_TOKENS


def unstored_limit(model: "ModelInfo") -> int:
    return UNSTORED_LIMITS["max_output_tokens" in model.identity, model.thinks]


def reply_identity(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Without what only scores rest on. Stored replies have the literal rule in their keys, so all replies do."""
    literal = {"answer_tokens": "option"} if "answer_tokens" in identity else {}
    return {key: value for key, value in identity.items() if key not in _OF_SCORES} | literal


def request_keys(identity: Mapping[str, Any], label: str | None = None, rules: int = RULES) -> tuple[str, str]:
    """A model's part of the keys of its replies and of its scores. `label` sets answers apart from the model's others."""
    scores = digest(identity)
    replies = digest(reply_identity(identity)) if rules > 2 else scores
    return (digest([replies, label]), digest([scores, label])) if label else (replies, scores)


@dataclass(slots=True)
class ModelInfo:
    name: str
    identity: dict[str, Any]  # all that can change an answer
    device: str
    box_format: BoxFormat = "thousandths"
    writes_boxes: bool = True
    reply_tokens: int = 256  # the default limit of a reply. This one is for models that heed none
    scores: bool = True  # whether it can answer a Score
    # By the kind of request that it answers on one image only: what it would need for several.
    needs_for_several: dict[type, str] = field(default_factory=dict, kw_only=True)
    needs_for_conversation: dict[type, str] = field(default_factory=dict, kw_only=True)  # likewise
    takes_begun_answers: bool = field(default=True, kw_only=True)
    takes_video: bool = field(default=False, kw_only=True)  # if not, it gets a video's frames as images
    # Of its replies, and no part of its identity, so that scores serve every temperature. None if seerdb does not choose.
    sampling: Sampling | None = field(default=None, kw_only=True)
    thinks: bool = field(default=False, kw_only=True)  # whether its replies begin with reasoning, as far as is known
    detects: bool = field(default=False, kw_only=True)  # whether it takes only a name, and replies with its boxes
    # Whether `reply_tokens` may be raised or left out, as a hosted model turns out to need.
    adapts_limit: bool = field(default=False, kw_only=True)
    is_public: bool = field(default=False, kw_only=True)  # whether a public service stands behind its name
    # Whether it is in the caller's memory, where a hook or a patched function changes its answers and no weight.
    is_callers: bool = field(default=False, kw_only=True)
    has_version: bool = field(init=False)  # whether the user has said which weights it has
    key: str = field(init=False)  # its part of a reply's key
    score_key: str = field(init=False)  # and of a score's

    def __post_init__(self) -> None:
        self.key, self.score_key = request_keys(self.identity)
        self.has_version = "declared_version" in self.identity

    def score(self, view: View | None, prompt: str, continuations: tuple[str, ...], conversation: Layout = ()) -> Score:
        return Score(self.score_key, view, prompt, continuations, conversation)

    def generate(
        self,
        view: View | None,
        prompt: str,
        max_tokens: int | None = None,
        repeat: int = 0,
        conversation: Layout = (),
        stop: tuple[str, ...] = (),
    ) -> Generate:
        limit = max_tokens or self.reply_tokens
        is_default = self.adapts_limit and limit == self.reply_tokens
        sampling = self.sampling or GREEDY
        return Generate(
            self.key, view, prompt, limit, sampling, repeat, is_default, conversation=conversation, stop=stop
        )

    @property
    def may_change(self) -> bool:
        """A user's own server, class or loaded model can become another model with nothing in its identity changing."""
        return self.is_callers or ("weights" not in self.identity and not self.is_public)

    @property
    def shares_answers(self) -> bool:
        """Whether one run may take the answers that it gave to another."""
        return self.has_version or not self.may_change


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
