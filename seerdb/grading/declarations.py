"""Where a reply says outright what its answer is."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from seerdb.grading.answers import Mention
from seerdb.grading.comparisons import compared
from seerdb.grading.foreign import ANSWER_WORDS, IS
from seerdb.grading.language import is_denied
from seerdb.grading.passages import LONGEST_ANSWER, Passage

_BOXED = "\\boxed{"
_IS = (
    r"(?: (?:to|for|from|here|among)\b[^.:\n]{0,60}?)? (?:is|are|(?:would|will|should|must|seems to|appears to) be)"
    r"(?: (?:most likely|likely|probably|therefore|clearly|indeed|actually))?\b[*:]*"
)
# Each is looked for by its first word, which is far quicker than one pattern for all.
_DECLARING = {
    "answer": re.compile(rf"""answer[*"']*(?: ?(?:[-=]>|[:：=←-⇿➔-➿👉]|[-–—] )|{_IS}|[ \t\r]*\n)"""),
    "choice": re.compile(rf"choice\**(?::|{_IS})"),
    "option": re.compile(rf"option\**(?::|{_IS})"),
    "guess": re.compile(rf"guess\**(?::|{_IS})"),
    _BOXED: re.compile(re.escape(_BOXED)),
}
_DECLARING_ABROAD = {word: re.compile(rf"{word}(?: \w{{4,20}})??\** ?(?:(?:{IS}):?|:|[-–—] )") for word in ANSWER_WORDS}
# The word before tells whose answer it is: the reply's own, or another, as in "a tempting answer" and "my first guess".
_OWN = frozenset(
    "the my our so correct corrected revised updated final right best true actual real appropriate accurate likely".split()
)
_OF_ANOTHER = re.compile(
    r"\b(?:(?:an?|one) (?!(?:good|reasonable|better|final|short|best) )(?:\w+ ){1,2}"
    r"|(?:another|other|second|third|last|(?:next|second)[ -]best|possible|alternative|worst|least \w+|each|first|your"
    r"|initial|previous|earlier|original|obvious|naive|intuitive) )$"
)
_NOTE = re.compile(r"\bnote\**:")
_MOST_DECLARATIONS = 50  # a reply with more that give no answer is going round in circles


class Declaration(NamedTuple):
    line: str
    place: int
    is_firm: bool = True


def declarations(text: str, lower: str) -> Iterator[Declaration]:
    """What follows each "the answer is", or stands in each box, and where. The last comes first."""
    places = []
    patterns = _DECLARING if lower.isascii() and " the " in lower else _DECLARING | _DECLARING_ABROAD
    for word, pattern in patterns.items():
        if (start := lower.find(word)) >= 0:
            places += [(*found.span(), word) for found in pattern.finditer(lower, start)]
    for start, end, word in sorted(places, reverse=True)[:_MOST_DECLARATIONS]:
        rest = text[end : end + LONGEST_ANSWER]
        if word == _BOXED:
            yield Declaration(_to_closing_brace(rest), end)
            continue
        before, words = lower[max(0, start - LONGEST_ANSWER) : start].rpartition("\n")[2], lower[start:end]
        if before and (is_denied(before + words, len(before), len(before + words)) or _OF_ANOTHER.search(before[-30:])):
            continue
        if _NOTE.search(before):  # an aside, as on another point of view
            continue
        line = rest.lstrip()
        line = line[2:].lstrip() if line.startswith("**") and (before + words).count("**") % 2 else line
        qualifier = before.rstrip().rpartition(" ")[2].lstrip("*")
        is_firm = word not in _DECLARING or (
            (qualifier in _OWN or not qualifier[-1:].isalpha()) and " would " not in words
        )
        yield Declaration(line.partition("\n")[0], end + len(rest) - len(line), is_firm)


def declared(passage: Passage) -> Mention | None:
    """The last declaration that gives an answer, a firm one first. After "the answer is not", earlier ones no longer hold."""
    loose = None
    for text, place, is_firm in declarations(passage.text, passage.lower):
        line = passage.of(text)
        if found := line.whole() or line.leading() or compared(line):
            if _begins_a_list(passage, place, text, found):
                continue
            found = Mention(place + found.start, place + found.end, found.answer)
            if is_firm:
                return found
            loose = loose or found
        elif line.lower.startswith(("not ", "none ", "neither ", "either ")):
            break
    return None if loose and passage.line_at(0).whole() else loose


def _begins_a_list(passage: Passage, place: int, line: str, found: Mention) -> bool:
    """Below "Answer:", a reply may only repeat the options."""
    if not passage.text.endswith("\n", 0, place) or not passage.text.startswith("\n", end := place + len(line)):
        return False
    following = passage.line_at(end + 1).leading()
    return bool(following and following.answer != found.answer)


def _to_closing_brace(text: str) -> str:
    depth = 1
    for place, character in enumerate(text):
        depth += (character == "{") - (character == "}")
        if not depth:
            return text[:place]
    return ""
