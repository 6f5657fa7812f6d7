"""A text as it holds for the mirror image."""

import re

from seerdb.grading.language import NOT_A_SIDE

_OPPOSITE = {"left": "right", "right": "left", "east": "west", "west": "east", "clockwise": "counterclockwise"}
_SIDED = re.compile(
    rf"(?P<idiom>{NOT_A_SIDE.pattern})|(?<![a-z])(?P<compass>north|south)?"
    r"(?P<word>left|right|east|west|(?:(?:counter|anti)[- ]?)?clockwise)(?=(?:most|wards?|hand(?:ed)?|ern|side)?(?![a-z]))",
    re.I,
)


def exchanged(text: str) -> str:
    """With left and right, east and west, and the two senses of turning exchanged."""
    return _SIDED.sub(_opposite, text)


def _opposite(found: re.Match[str]) -> str:
    if not (word := found["word"]):
        return found[0]
    other = _OPPOSITE.get(word.lower(), "clockwise")
    return (found["compass"] or "") + (
        other.upper() if word.isupper() else other.capitalize() if word[0].isupper() else other
    )
