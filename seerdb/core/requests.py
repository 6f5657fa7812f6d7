"""The two things that can be asked of a model, and its answers. This is the seam between methods and runners."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from seerdb.core.hashing import digest, seeded
from seerdb.core.markup import Layout, Speaker, laid_out, turns
from seerdb.core.samples import Picture
from seerdb.core.secrets import redacted, without_keys

# Raised when a fix changes how models are identified or replies are read. A run keeps what it stored under earlier rules.
# From 2, boxes and dark images are read as now. From 3, the scoring rule is in no reply's key.
RULES = 3

OPENING_TOKENS = 8
HIGHEST_LOGPROB = 1e-5  # zero, but for rounding
LOWEST_LOGPROB = -3.5e38  # float32's lowest, which some models use as a mask. Sums of lower ones overflow.


@dataclass(frozen=True, slots=True)
class View:
    """An image as the model is shown it: a picture and the recipe (canonical JSON) that redraws it."""

    picture: Picture
    recipe: str
    width: int | None  # unknown where a user's function draws it
    height: int | None
    png: bytes | None = field(default=None, compare=False, repr=False)  # on a worker, which may not have that function
    parts: tuple["View", ...] = field(default=(), compare=False, repr=False)  # the images that its recipe names
    frames: int | None = None  # how many it shows, if it is of a video


def shown_images(view: View | None) -> tuple[View, ...]:
    """A view of each image that the model is shown."""
    return (view.parts or (view,)) if view else ()


def _key(kind: str, model: str, view: View | None, *rest: object) -> str:
    image = (view.picture.sha256, view.recipe) if view else (None, None)
    return digest([kind, model, *image, *rest])


def stored_messages(conversation: Layout) -> list[dict[str, Any]]:
    """As keys and steps hold it. An image is its number in the request's view, from 1."""
    return [
        {"role": speaker.value, "content": [part if isinstance(part, str) else {"image": part + 1} for part in content]}
        for speaker, content in turns(conversation)
    ]


def _asked(request: "Request") -> object:
    return stored_messages(request.conversation) if request.conversation else request.prompt


@dataclass(slots=True)
class Score:
    """How likely each continuation is, as an answer to the prompt."""

    model: str  # ModelInfo.score_key
    view: View | None  # of all the images in its conversation
    prompt: str  # the user's last text
    continuations: tuple[str, ...]
    conversation: Layout = ()  # all messages, unless the prompt is the only one
    key: str = field(init=False)

    def __post_init__(self) -> None:
        self.key = _key("score", self.model, self.view, _asked(self), self.continuations)


class Sampling(NamedTuple):
    """How each token of a reply is chosen. At temperature 0 it is the likeliest."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0  # 0 keeps all
    repetition_penalty: float = 1.0
    seed: int = 0
    presence_penalty: float = 0.0

    def keyed(self) -> tuple[float, ...]:
        """Stored replies have keys from before there was a presence penalty."""
        return self if self.presence_penalty else self[:-1]


GREEDY = Sampling()


@dataclass(slots=True)
class Generate:
    """The model's own reply to the prompt."""

    model: str
    view: View | None
    prompt: str
    max_tokens: int
    sampling: Sampling = GREEDY
    repeat: int = 0  # which of several replies to the same prompt
    has_default_limit: bool = False  # which is for its answer, and not for reasoning that nothing announced
    wants_opening: bool = False  # whether its result should have one, where the model can give it
    conversation: Layout = ()
    stop: tuple[str, ...] = ()  # texts that end the reply, and are no part of it
    key: str = field(init=False)

    def __post_init__(self) -> None:
        draw = (self.sampling.keyed(), self.repeat) if self.repeat or self.sampling != GREEDY else ()
        leeway = ["default limit"] if self.has_default_limit else []
        stops = [{"stop": self.stop}] if self.stop else []
        self.key = _key("generate", self.model, self.view, _asked(self), self.max_tokens, *draw, *leeway, *stops)

    def before_stop(self, text: str) -> str | None:
        """The reply up to its first stop string, or None if it has none. The first is the one that ends first."""
        found = [(start + len(stop), start) for stop in self.stop if (start := text.find(stop)) >= 0]
        return text[: min(found)[1]] if found else None

    def seed(self, sampling_seed: int) -> int:
        """Of its own random numbers. Neither the model nor the limit enters, so a longer limit goes on with the same reply."""
        return seeded(_key("seed", "", self.view, _asked(self)), sampling_seed, self.repeat)


Request = Score | Generate


def layout_of(request: Request) -> Layout:
    """Placeholders count only in a view of several. In any other, `<image 1>` is text, as its stored answers took it."""
    if request.conversation:
        return request.conversation
    if request.view and request.view.parts:
        return laid_out(request.prompt, len(request.view.parts))
    return [0, request.prompt] if request.view else [request.prompt]


def layout_of_frames(request: Request) -> Layout:
    """For a model that has no video input: each of a video's frames is an image, in the video's place."""
    counts = [view.frames or 1 for view in shown_images(request.view)]
    spread: list[str | int | Speaker] = []
    for part in layout_of(request):
        spread += range(sum(counts[:part]), sum(counts[: part + 1])) if isinstance(part, int) else [part]
    return spread


def has_video(view: View | None) -> bool:
    return any(each.frames for each in shown_images(view))


def is_framed(request: Request) -> bool:
    """Whether its result has the frame of its last image: for a reply's coordinates, or as the size of a video's frames."""
    is_of_one = bool(request.conversation) or len(shown_images(request.view)) == 1
    return has_video(request.view) or (isinstance(request, Generate) and is_of_one)


@dataclass(slots=True)
class Job:
    """Requests of one kind on one view, handed to a runner together so that the view is encoded once."""

    view: View | None
    requests: list[Request]
    failed_before: frozenset[str] = frozenset()  # the keys of those that an earlier command tried


class Frame(NamedTuple):
    """The size of the image that the model received, and where the view lay in it after resizing and padding."""

    width: int
    height: int
    left: int
    top: int
    inner_width: int
    inner_height: int

    @classmethod
    def whole(cls, width: int, height: int) -> "Frame":
        """Of a model that does not say: the view as it was sent."""
        return cls(width, height, 0, 0, width, height)


class Spelling(NamedTuple):
    """One way of writing an option, with any lead-in."""

    text: str
    logprobs: list[float]  # of its tokens
    logprob: float  # their sum, less what goes on into a longer spelling


@dataclass(slots=True)
class Result:
    """The answer to one request, or the error that took its place.

    Attributes:
        key: The request's key.
        error: Why the request failed, or None.
        continuations: The exact texts that were scored: each option's likeliest spelling, where it has several.
        logprobs: The log-probabilities of each one's tokens.
        reply: The model's text, for a step from `generate`.
        cut_off: Whether the reply ended at its limit.
        frame: The size of the image that the model received, and where the view lay in it. In a conversation, of the last.
        seconds: This request's share of its batch's time.
        encoder_passes: Its share of its batch's image encodings, so that sums are true totals.
        input_tokens: The tokens of its prompt and images.
        output_tokens: The tokens of its reply.
        cost: US dollars, where a service reports it.
        option_logprobs: Where an option's probability is summed over its spellings, the log of that sum.
        option_lengths: The number of tokens to divide each of those by.
        spellings: Each option's spellings, with their log-probabilities.
        max_tokens: The limit that its reply was written under.
        refusal: Why a service would not reply. The reply is then empty.
        answered_by: "NAME: MODEL at PROVIDER", as a service that was asked for NAME says.
        opening: Its reply's first tokens with their log-probabilities, if they were asked for.

    Example:
        result.reply  # of a step from `generate`
        min(zip(result.nll(), step.options))[1]  # the best option of one from `score`
    """

    key: str
    error: str | None = None
    continuations: list[str] | None = None
    logprobs: list[list[float]] | None = None
    reply: str | None = None
    cut_off: bool | None = None
    frame: Frame | None = None
    seconds: float = 0.0
    encoder_passes: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None

    option_logprobs: list[float] | None = None
    option_lengths: list[int] | None = None
    spellings: list[list[Spelling]] | None = None
    max_tokens: int | None = None
    refusal: str | None = None
    answered_by: str | None = None
    opening: list[tuple[str, float]] | None = None

    def checked(self) -> "Result":
        """Fit to be stored: without secrets, and with scores that cannot be log-probabilities turned into an error."""
        self.error, self.refusal = (redacted(text) if text else text for text in (self.error, self.refusal))
        if self.reply and (cleaned := without_keys(self.reply)) != self.reply:
            self.reply, self.opening = cleaned, None
        if self.error or not self.logprobs:
            return self
        fault = _fault_in(self.logprobs + [[total] for total in self.option_logprobs or ()])
        return replace(self, error=fault, logprobs=None, option_logprobs=None) if fault else self

    def nll(self) -> list[float]:
        """Each option's negative log-likelihood per token. The lowest is the model's choice.

        Example:
            best, second, *_ = sorted(result.nll())
        """
        if self.option_logprobs and self.option_lengths:
            return [-total / length for total, length in zip(self.option_logprobs, self.option_lengths, strict=True)]
        return [-sum(tokens) / len(tokens) for tokens in self.logprobs or []]


def _fault_in(logprobs: list[list[float]]) -> str | None:
    values = [value for tokens in logprobs for value in tokens]
    if not all(logprobs) or not all(map(math.isfinite, values)):
        return "the model gave a score that is not a finite number"
    if max(values) > HIGHEST_LOGPROB:
        return "the model gave a positive score; it must give log-probabilities, not NLLs, logits or probabilities"
    if min(values) < LOWEST_LOGPROB:
        return "the model gave a score too low to be a log-probability; for an impossible option, give -1e9"
    return None
