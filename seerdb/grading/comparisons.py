"""A reply that answers "Which is closer?" with "The cup is closer than the plate" names two options, and gives one."""

import re

from seerdb.grading.answers import Answers
from seerdb.grading.language import SENTENCE_END, is_denied, lower_in_place

_POLES = (
    ("clos near", "farth furth"), ("larg bigg", "small"), ("high tall", "low short"), ("long", "short"), ("wid", "narrow"),
    ("dark", "bright"),
)  # fmt: skip
_STEMS = sorted({stem for poles in _POLES for pole in poles for stem in pole.split()})
_ASKS = re.compile(
    rf"\bwhich\b[^.?]*?\b(?P<word>(?:more|most|less|least) \w+|better|best|(?:{'|'.join(_STEMS)})e(?:r|st))\b"
    r"(?P<target>(?: away)? (?:to|from) (?:the )?\w+)?"
)
_TARGET = re.compile(r"(?: away)? (?:to|from) (?:the )?\w+")
_CLAUSE = re.compile(r"[;:]|^[Cc]ompared (?:to|with) [^,]+,|\b(?:while|whereas|but|although|because|since)\b")
_LINK = re.compile(
    r"\)?(?: \([^()]*\))?\**(?: (?:is|are|has|appears|seems|looks|to|be|a|the|located|positioned|much|slightly|clearly))* "
)


def compared(text: str, answers: Answers, question: str) -> str | None:
    """The one option of which the reply says what the question asks, in the question's own word."""
    if not (asked := _ASKS.search(question.lower())):
        return None
    said = set[str | None]()
    for sentence in SENTENCE_END.split(text) if "?" not in text else ():
        is_answered = len(said) == 1 and None not in said  # what follows explains, and may only contradict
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
                if is_its_subject and is_plain:
                    said.add(last.answer)
                elif not is_answered or (is_its_subject and is_denied(lower, last.start, last.end)):
                    said.add(None)
    return said.pop() if len(said) == 1 else None


def says_the_opposite(text: str, answers: Answers, question: str, answer: str) -> bool:
    """Whether the reply only says of this answer the opposite of what is asked: "The cup is farther"."""
    if not (asked := _ASKS.search(question.lower())) or asked["word"] in (lower := lower_in_place(text)):
        return False
    sides = [(one, other) for poles in _POLES for one, other in (poles, poles[::-1])]
    stems = [stem for one, other in sides if asked["word"].startswith(tuple(one.split())) for stem in other.split()]
    places = [found.start() for found in re.finditer(rf"\b(?:{'|'.join(stems)})e(?:r|st)\b", lower)] if stems else []
    named = [each for each in answers.mentions(text) if each.answer == answer] if places else []
    return bool(named) and all(any(_LINK.fullmatch(lower, each.end, place) for place in places) for each in named)
