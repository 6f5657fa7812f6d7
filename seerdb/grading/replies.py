"""A reply as a grader gets it, the part of it that can hold the answer, and the answers that its question allows."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from seerdb.core.markup import CLOSES_THOUGHT, OPENS_THOUGHT
from seerdb.grading.language import lower_in_place

_CONTROL_TOKEN = re.compile(
    r"<[|｜][^<>\s]{1,40}>|<[^<>\s]{1,40}[|｜]>|</?s>|<(?:pad|unk|bos|eos|end_of_\w+|start_of_\w+|unused\d+)>|\[/?INST\]"
)
_ENDS_THE_TURN = re.compile(
    r"<\|(?:im_end|eot_id|endoftext|end_of_text|user)\|>|<(?:end_of_turn|end_of_utterance|eos|/s)>|<｜(?:end▁of▁sentence|User)｜>"
    r"|<(?:\|im_start\||start_of_turn|\|start_header_id\|)>user|\[INST\]"
)
_ANSWER_TAGS = (
    *((f"<{name}>", f"</{name}>") for name in ("answer", "conclusion", "final_answer")),
    ("<|begin_of_box|>", "<|end_of_box|>"),
)
_STRAY_TAG = re.compile(r"</?(?:answer|conclusion|final_answer)>", re.I)

_NEXT_SPEAKER = re.compile(
    r"\n[ \t*#>]{0,8}(?:(?:(?:Next |New )?[Qq]uestion|QUESTION|Q|Problem|问题) ?[0-9]{0,3}|User|USER|Human|user(?=\n))"
    r"\*{0,2}[:：\n]\s?(.{0,400})"
)
# With no such label, a question counts only if options or an answer come straight after it.
_NEXT_QUESTION = re.compile(
    r"(?:\n| Question:| Q:| USER:)(?![^\n?]{0,200}\b(?:I|[Ww]ait|So|But|that|sure|really)\b)([^\n?]{8,200}\?)"
    r"[\s*]{0,8}(?:Options|Choices|Answer|The (?:correct )?answer|ASSISTANT|\(?A[.):])"
)
_WORD = re.compile(r"\w{3,}")


@dataclass(slots=True)
class Reply:
    """What a grader is given. It returns one of the `options`, any text if there are none, or None if it cannot tell.

    Attributes:
        text: The reply as the model wrote it, with any reasoning.
        options: The options as they were shown, in that order. Empty for an open question.
        lettered: Whether the options were shown as A, B, C.
        numeric: Whether the question has no options and asks for a number.
        cut_off: Whether the token limit ended the reply.
        question: The question that it answers, which tells the unit or the thing that is asked for.

    Example:
        def last_line(reply):
            return seerdb.read_reply(dataclasses.replace(reply, text=reply.text.splitlines()[-1]))
    """

    text: str
    options: tuple[str, ...] = ()
    lettered: bool = False
    numeric: bool = False
    cut_off: bool = False
    question: str = ""


class Spoken(NamedTuple):
    text: str  # without thoughts and control tokens
    enclosed: str | None = None  # within its last pair of answer tags
    has_thought: bool = False  # whether it came after a finished thought


class RunOn(NamedTuple):
    own: str  # the reply up to the next question
    is_surely_over: bool  # otherwise the reply may only be repeating the question that it is about to answer


def spoken(text: str) -> Spoken | None:
    """None if the reply ends in the middle of a thought."""
    if ">" not in text and "▷" not in text and "THINK]" not in text and "INST]" not in text:
        return Spoken(text.strip())
    *thoughts, text = CLOSES_THOUGHT.split(first_turn(text) or text)
    if OPENS_THOUGHT.search(text):
        return None
    return Spoken(_untagged(text), _enclosed(text), bool(thoughts))


def first_turn(text: str) -> str | None:
    """What the model said before it ended its turn, if it did."""
    for turn in _ENDS_THE_TURN.split(text)[:-1]:
        if _untagged(turn):
            return turn
    return None


def run_on(text: str, question: str) -> RunOn | None:
    """Where a reply goes on to a question of its own making. What it asks itself in a thought is none."""
    labelled = _NEXT_SPEAKER.search(text)
    unlabelled = _NEXT_QUESTION.search(text) if "?" in text else None
    found = min(filter(None, (labelled, unlabelled)), key=re.Match.start, default=None)
    if not found:
        return None
    own = text[: found.start()]
    if not (said := spoken(own)) or not said.text:
        return None
    if not said.has_thought and CLOSES_THOUGHT.search(text) and not OPENS_THOUGHT.search(text):
        return None  # the prompt opened the thought
    is_new = bool(question) and not set(_WORD.findall(found[1].lower())) <= set(_WORD.findall(question.lower()))
    return RunOn(own, found is labelled and is_new and not said.text.rstrip("*").endswith(":"))


def _enclosed(text: str) -> str | None:
    lower, pairs = lower_in_place(text), []
    for opening, closing in _ANSWER_TAGS:
        if (start := lower.rfind(opening, 0, max(0, lower.rfind(closing)))) >= 0:
            pairs.append((lower.find(closing, start), start + len(opening)))
    if not pairs:
        return None
    end, start = max(pairs)
    return _untagged(text[start:end])


def _untagged(text: str) -> str:
    return _STRAY_TAG.sub(" ", _CONTROL_TOKEN.sub("", text)).strip()


# What the rules need to know of the answers that a question allows.

SEVERAL = "\0several"  # in place of an answer, where a text gives more than one


class Mention(NamedTuple):
    start: int
    end: int
    answer: str
    decides: bool = True  # one that may be something else, as the C of "vitamin C", only casts doubt on others


# A text that names answers more often is going round in circles. The limit also bounds the work that one reply takes.
MOST_MENTIONS = 300
TOO_MANY = [Mention(0, 0, SEVERAL)]


class Answers(Protocol):
    def exactly(self, text: str) -> str | None:
        """The answer that the whole text is."""

    def at_start(self, line: str) -> Mention | None:
        """The answer with which a line opens."""

    def mentions(self, text: str) -> list[Mention]:
        """Every place that names an answer, in order."""

    def may_go_on(self, text: str) -> bool:
        """Whether a text that was cut off may be the beginning of another answer."""
