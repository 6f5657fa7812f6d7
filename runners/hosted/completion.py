"""What a chat completion holds: its reply, its reasoning, its options' scores and its cost."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from seerdb.core.errors import InputError, RequestError
from seerdb.core.markup import CLOSES_THOUGHT, OPENS_THOUGHT
from seerdb.core.requests import OPENING_TOKENS, Generate, Result, Spelling
from seerdb.runners.hosted.retries import Refused
from seerdb.runners.spellings import fill_in_summed, forms_of, lead_in_texts

log = logging.getLogger("seerdb")

_LONGEST_REFUSAL = 300
NO_SCORES = "Score with a local model; this one can still answer questions (`run qa`) or ground (--grounder)."
SPELLED_TOKENS = 8  # the longest lead-in, an opening symbol and the option
_PLACEHOLDER_LOGPROB = -9999.0  # what servers write for a token that they did not score
_MOST_TOKENS, _MOST_DOLLARS = 10**8, 1e5  # of one request
_TEST = Generate("", None, "Reply with the one word: ready", 1024)  # its reply shows whether the model thinks

Place = dict[str, Any]  # a token of the reply, with the likeliest there as its `top_logprobs`


@dataclass(frozen=True)
class Completion:
    text: str
    reasoning: str  # as far as the server has set it apart from the text
    reasoning_tokens: bool  # whether any were counted, which is all that OpenAI shows
    cut_off: bool
    tokens: list[dict[str, Any]]  # each with its `top_logprobs`, where they were asked for
    prompt_tokens: float | None
    opening: list[tuple[str, float]] | None = None

    @classmethod
    def read(cls, choice: dict[str, Any], usage: dict[str, Any], limit: int) -> "Completion":
        message, ending = choice.get("message") or {}, str(choice.get("finish_reason"))
        if refusal := message.get("refusal"):
            raise Refused(f"the model refused: {' '.join(str(refusal).split())[:_LONGEST_REFUSAL]}")
        if ending.startswith(("content_filter", "refusal")):  # Gemini adds its reason
            cause = choice.get("native_finish_reason") or ending
            raise Refused(f"the service's content filter stopped the reply ({cause})")
        text = message.get("content") or ""
        if isinstance(text, list):
            text = "".join(part.get("text") or "" for part in text)
        reasoning = str(message.get("reasoning") or message.get("reasoning_content") or "")
        counted = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        scored = (choice.get("logprobs") or {}).get("content") or []
        tokens = [each for each in scored if each.get("top_logprobs")]
        opening = [
            (ascii(each.get("token")), each["logprob"])  # a token may be half a character
            for each in scored[:OPENING_TOKENS]
            if isinstance(each.get("logprob"), int | float) and -math.inf < each["logprob"] <= 0
        ]
        prompt_tokens = usage.get("prompt_tokens")
        known = prompt_tokens if isinstance(prompt_tokens, int | float) and prompt_tokens > 0 else None
        cut_off = ending == "length" or (not choice.get("finish_reason") and usage.get("completion_tokens") == limit)
        return cls(text, reasoning.strip(), bool(counted), cut_off, tokens, known, opening or None)

    @property
    def has_tag(self) -> bool:
        return bool(OPENS_THOUGHT.search(self.text) or CLOSES_THOUGHT.search(self.text))

    @property
    def shows_reasoning(self) -> bool:
        """An empty thought, which some models write when they do not think, is none."""
        before, *after = CLOSES_THOUGHT.split(self.text)
        is_thought = bool(after or OPENS_THOUGHT.search(before))
        return bool(self.reasoning) or (is_thought and bool(OPENS_THOUGHT.sub("", before).strip()))


# Asks the model, on the bill of the request in hand.
Ask = Callable[[Generate], Completion]


class Thinking:
    """Tells a model's reasoning from its answer, where the server does not.

    A chat template may open the thought itself. Then, unless the server parses reasoning, only a closing tag shows
    it, and neither a first token nor a cut-off reply has that. So this learns from finished replies, or asks for one.

    `asked` is what the settings ask of the model, and `presumed` what to believe if its replies do not tell.
    """

    def __init__(self, slug: str, asked: bool | None, presumed: bool) -> None:
        self._slug, self._asked, self._presumed = slug, asked, presumed
        self._writes_thoughts: bool | None = None
        self._has_scored = False
        self._lock = threading.Lock()

    def reply_of(self, completion: Completion, ask: Ask) -> str:
        """The text, with an opening tag if it is all reasoning, so that no answer is read from it."""
        text = completion.text
        is_set_apart = completion.reasoning not in ("", text.strip()) or completion.reasoning_tokens
        is_thought = completion.cut_off and not completion.has_tag and not is_set_apart and self._thinks(ask)
        if self._asked is False and (is_thought or completion.shows_reasoning or completion.reasoning_tokens):
            raise RequestError("the model reasoned, though the settings turn thinking off; it may not be able to stop")
        if completion.shows_reasoning or not (completion.cut_off or self._writes_thoughts):
            self._writes_thoughts = completion.shows_reasoning
        return f"<think>\n{text}" if is_thought else text

    def spent_on_reasoning(self, completion: Completion, ask: Ask) -> bool:
        """Of a reply that was cut off."""
        return self._asked is not False and (
            completion.reasoning_tokens or completion.shows_reasoning or self._thinks(ask)
        )

    def refuse_to_score(self) -> InputError:
        return InputError(
            f"'{self._slug}' reasons before it answers, so its first token says nothing of the options. "
            f"{NO_SCORES} If it can stop thinking, it can score with --set thinking=off."
        )

    def check_first_token(self, completion: Completion, ask: Ask) -> None:
        """Raises unless the answer begins at the completion's first token."""
        if completion.reasoning or completion.reasoning_tokens or completion.has_tag:
            if self._has_scored:
                raise RequestError("the model began to reason, so its first token is no score of the options")
            raise self.refuse_to_score()
        if completion.tokens and self._thinks(ask):
            raise self.refuse_to_score()
        self._has_scored = True

    def _thinks(self, ask: Ask) -> bool:
        with self._lock:
            if self._writes_thoughts is None:
                try:
                    test = ask(_TEST)
                    self._writes_thoughts = test.shows_reasoning or (test.cut_off and self._presumed)
                except RequestError:
                    self._writes_thoughts = self._presumed
            return self._writes_thoughts


def score_as_written(result: Result, options: Sequence[str], places: Sequence[Place]) -> None:
    """Each option must be listed at the first place, all with a leading space or all without."""
    known = _listed(places[0])
    forms = [[lead + option for option in options] for lead in ("", " ")]
    if not (whole := [tokens for tokens in forms if all(token in known for token in tokens)]):
        raise _absent(next((o for o in options if o not in known and f" {o}" not in known), options[0]))
    result.continuations = max(whole, key=lambda tokens: max(known[token] for token in tokens))
    result.logprobs = [[known[token]] for token in result.continuations]


def score_spellings(result: Result, options: Sequence[str], places: Sequence[Place]) -> None:
    """A service continues no answer, so the only lead-in that can be scored after is the one that the model wrote."""
    forms = [form for lead_in in ("", *lead_in_texts()) for form in forms_of(options, lead_in)]
    spellings: list[dict[str, Spelling]] = [{} for _ in options]
    written, logprobs = "", list[float]()
    for place in places:
        known = _listed(place)
        if not (forms := [(opening, texts) for opening, texts in forms if opening.startswith(written)]):
            break
        for opening, texts in forms:
            for own, text in zip(spellings, texts, strict=True):
                if text and (token := opening[len(written) :] + text) in known:
                    path = [*logprobs, known[token]]
                    own[written + token] = Spelling(written + token, path, sum(path))
        if place.get("token") not in known:
            break
        written, logprobs = written + place["token"], [*logprobs, known[place["token"]]]
    if not all(spellings):
        raise _absent(options[spellings.index({})])
    fill_in_summed(result, [list(own.values()) for own in spellings], [1] * len(options))


def _absent(option: str) -> RequestError:
    return RequestError(
        f"option '{option}' is not a single token among the server's likeliest, so it has no score. "
        "Let this model write its answers, or score with a local one"
    )


def _listed(place: Place) -> dict[str, float]:
    listed = [entry for entry in place["top_logprobs"][::-1] if entry["logprob"] > _PLACEHOLDER_LOGPROB]
    return {entry["token"]: float(entry["logprob"]) for entry in listed}


class Meter:
    """Counts the tokens and dollars that a service reports. The prices, per million tokens, are for one that gives no cost."""

    def __init__(self, input_price: float | None, output_price: float | None) -> None:
        self._prices = (input_price, output_price)
        self._told_of_nonsense = False

    def add(self, usage: dict[str, Any], result: Result) -> None:
        counts = [self._amount(usage, name, _MOST_TOKENS) for name in ("prompt_tokens", "completion_tokens")]
        tokens = [int(count or 0) for count in counts]
        # Gemini counts reasoning only in the total.
        tokens[1] = max(tokens[1], int(self._amount(usage, "total_tokens", _MOST_TOKENS) or 0) - tokens[0])
        result.input_tokens += tokens[0]
        result.output_tokens += tokens[1]
        priced = None
        if counts != [None, None] and self._prices != (None, None):
            priced = sum(count * (price or 0) / 1e6 for count, price in zip(tokens, self._prices, strict=True))
        cost = self._cost(usage, priced)
        if cost is not None:
            result.cost = (result.cost or 0) + cost

    def _cost(self, usage: dict[str, Any], priced: float | None) -> float | None:
        """With the user's own provider key, OpenRouter's `cost` is only its fee. Without, the provider's is within it."""
        charged = self._amount(usage, "cost", _MOST_DOLLARS)
        details = usage.get("cost_details")
        upstream = (
            self._amount(details, "upstream_inference_cost", _MOST_DOLLARS) if isinstance(details, dict) else None
        )
        if not usage.get("is_byok", upstream not in (None, charged)):
            return priced if charged is None else charged
        upstream = priced if upstream is None else upstream
        return None if upstream is None else upstream + (charged or 0)

    def _amount(self, usage: dict[str, Any], name: str, most: float) -> float | None:
        """None where the service gave none, or nonsense. The answer beside it is good all the same."""
        if (given := usage.get(name)) is None:
            return None
        with suppress(ValueError, TypeError, OverflowError):
            if 0 <= float(given) <= most:
                return float(given)
        if not self._told_of_nonsense:
            self._told_of_nonsense = True
            log.warning(f"The service reports usage.{name} as {str(given)[:30]}. Such values are stored as unknown.")
        return None
