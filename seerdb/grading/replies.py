"""A reply as a grader gets it, and the part of it that can hold the answer."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from seerdb.core.thoughts import CLOSES_THOUGHT, OPENS_THOUGHT

_CONTROL_TOKEN = re.compile(
    r"<[|｜][^<>\s]{1,40}>|<[^<>\s]{1,40}[|｜]>|</?s>|<(?:pad|unk|bos|eos|end_of_\w+|start_of_\w+|unused\d+)>|\[/?INST\]"
)
_ENCLOSED = re.compile(
    r"<(answer|conclusion|final_answer)>((?:(?!<\1>).)*?)</\1>|<\|begin_of_box\|>(.*?)<\|end_of_box\|>", re.I | re.S
)
_STRAY_TAG = re.compile(r"</?(?:answer|conclusion|final_answer)>", re.I)


@dataclass(slots=True)
class Reply:
    """What a grader is given. It returns one of the `options`, any text if there are none, or None if it cannot tell.

    Example:
        def last_line(reply):
            return seerdb.read_reply(dataclasses.replace(reply, text=reply.text.splitlines()[-1]))
    """

    text: str  # as the model wrote it
    options: tuple[str, ...] = ()  # as they were shown, in that order
    lettered: bool = False  # whether they were shown as A, B, C
    numeric: bool = False  # whether the question has no options and asks for a number
    cut_off: bool = False
    question: str = ""


class Spoken(NamedTuple):
    text: str  # without thoughts and control tokens
    enclosed: str | None = None  # within its last pair of answer tags
    has_thought: bool = False  # whether it came after a finished thought


def spoken(text: str) -> Spoken | None:
    """None if the reply ends in the middle of a thought."""
    if ">" not in text and "▷" not in text and "THINK]" not in text and "INST]" not in text:
        return Spoken(text.strip())
    *thoughts, text = CLOSES_THOUGHT.split(text)
    if OPENS_THOUGHT.search(text):
        return None
    enclosed = [_plain(inner or boxed) for _, inner, boxed in _ENCLOSED.findall(text)]
    return Spoken(_plain(text), enclosed[-1] if enclosed else None, bool(thoughts))


def _plain(text: str) -> str:
    return _STRAY_TAG.sub(" ", _CONTROL_TOKEN.sub("", text)).strip()
