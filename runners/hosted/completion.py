"""Reading a chat completion."""

import math
from dataclasses import dataclass
from typing import Any

from seerdb.core.markup import CLOSES_THOUGHT, OPENS_THOUGHT
from seerdb.core.requests import OPENING_TOKENS
from seerdb.runners.hosted.faults import Refused

_LONGEST_REFUSAL = 300
NO_SCORES = "Score with a local model; this one can still answer questions (`run qa`) or ground (--grounder)."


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
