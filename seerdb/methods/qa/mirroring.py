"""A question as it holds for the mirror image."""

import re
from collections.abc import Callable
from dataclasses import replace

from seerdb.grading.language import NOT_A_SIDE
from seerdb.methods.asking import Asking
from seerdb.methods.pointing import ABOUT_COORDINATES

_OPPOSITE = {"left": "right", "right": "left", "east": "west", "west": "east", "clockwise": "counterclockwise"}
_SIDED = re.compile(
    rf"(?P<idiom>{NOT_A_SIDE.pattern})|(?<![a-z])(?P<compass>north|south)?"
    r"(?P<word>left|right|east|west|(?:(?:counter|anti)[- ]?)?clockwise)(?=(?:most|wards?|hand(?:ed)?|ern|side)?(?![a-z]))",
    re.I,
)
_HOUR = re.compile(r"(?<![\w:.])(?:1[01]|[1-9])(?=[ -]?o['’]clock)", re.I)
_POINT = re.compile(r"\b[NS][EW]\b")


def mirrored(asking: Asking, exchange: Callable[[str], str]) -> Asking:
    """Options that only change places keep theirs, so that a model cannot stay right by repeating a letter."""
    question, own_prompt = exchange(asking.question), exchange(asking.own_prompt)
    words = tuple(map(exchanged, asking.words))
    seen = replace(asking, question=question, own_prompt=own_prompt, words=words, unmirrored=exchanged)
    if words == asking.words or set(words) != set(asking.words):
        return seen
    return seen.showing(asking.words, tuple(asking.options[words.index(word)] for word in asking.words)) or seen


def exchanged(text: str) -> str:
    """With left and right, east and west, the two senses of turning, and the two halves of a dial exchanged."""
    text = _HOUR.sub(lambda hour: str(12 - int(hour[0])), _SIDED.sub(_opposite, text))
    return _POINT.sub(lambda point: point[0].translate(str.maketrans("EW", "WE")), text)


def scene_exchanged(text: str) -> str:
    """The mirror image's origin is still at its top left."""
    return "".join(part if place % 2 else exchanged(part) for place, part in enumerate(ABOUT_COORDINATES.split(text)))


def _opposite(found: re.Match[str]) -> str:
    if not (word := found["word"]):
        return found[0]
    other = _OPPOSITE.get(word.lower(), "clockwise")
    if word.isupper():
        other = other.upper()
    elif word[0].isupper():
        other = other.capitalize()
    return (found["compass"] or "") + other
