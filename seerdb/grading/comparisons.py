"""A reply that answers "Which is closer?" with "The cup is closer than the plate" names two options, and gives one."""

import re

from seerdb.grading.answers import Answers
from seerdb.grading.language import SENTENCE_END, is_denied, lower_in_place

_STEMS = "clos near farth furth larg bigg small high low tall short long wid narrow dark bright".split()
_ASKS = re.compile(
    rf"\bwhich\b[^.?]*?\b(?P<word>(?:more|most|less|least) \w+|better|best|(?:{'|'.join(_STEMS)})e(?:r|st))\b"
    r"(?P<target>(?: away)? (?:to|from) (?:the )?\w+)?"
)
_TARGET = re.compile(r"(?: away)? (?:to|from) (?:the )?\w+")
_CLAUSE = re.compile(r"[;:]|\b(?:while|whereas|but|although|because|since)\b")
_LINK = re.compile(
    r"\)?(?: \([^()]*\))?\**(?: (?:is|are|has|appears|seems|looks|to|be|a|the|located|positioned|much|slightly|clearly))* "
)


def compared(text: str, answers: Answers, question: str) -> str | None:
    """The one option of which the reply says what the question asks, in the question's own word."""
    if not (asked := _ASKS.search(question.lower())):
        return None
    said = set()
    for sentence in SENTENCE_END.split(text) if "?" not in text else ():
        for clause in _CLAUSE.split(sentence):
            lower = lower_in_place(clause)
            for found in re.finditer(rf"\b{asked['word']}\b", lower):
                target = _TARGET.match(lower, found.end())
                before = [each for each in answers.mentions(clause) if each.start < found.start()]
                if not before or (target and target[0] != asked["target"]):
                    continue
                *others, last = before
                is_its_subject = last.decides and (
                    last.end > found.start() or _LINK.fullmatch(lower, last.end, found.start())
                )
                is_plain = all(each.answer == last.answer for each in others) and not is_denied(
                    lower, last.start, last.end
                )
                said.add(last.answer if is_its_subject and is_plain else None)
    return said.pop() if len(said) == 1 else None
