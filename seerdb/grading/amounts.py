"""Which of a reply's numbers may answer the question, each in the unit that it asks for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice, takewhile

from seerdb.grading.language import CLAUSE_ENDS, after_markup, bare, lower_in_place
from seerdb.grading.numbers import (
    PERCENT,
    Number,
    Unit,
    asked_unit,
    converted,
    is_same,
    numbers_in,
    starts_at,
    unit_at,
    written,
)
from seerdb.grading.replies import MOST_MENTIONS, SEVERAL, TOO_MANY, Mention

# After a number, these neither count nor measure anything.
_NO_NOUNS = frozenset(
    "a an the and or but so plus minus times equals of in on at by to for from with near next behind beside under above below "
    "around along across against between is are was were it that which as because since if more other others further additional "
    "extra each per x total altogether overall here there away apart left right no not instead".split()
)
_ASKS_HOW_MANY = re.compile(r"\b(?:how many|number of) ((?:[a-z-]+(?:\(s\))? ?){1,4})")
_ENDS_THE_THING = _NO_NOUNS - {"left", "right"} | {"do", "does", "did", "can", "have", "has", "appear", "you"}
_ASKS_FOR_A_SHARE = re.compile(r"\b(?:fraction|proportion|probability|ratio|share|decimal)\b")

# It is not an amount at all: 3D, 3rd, image 2, the one, a list's number.
_NAMES_A_THING = re.compile(r"(?:st|nd|rd|th|-?d)\b|-[a-z]+er\b")
_LABELLED = re.compile(r"\b(?:image|picture|figure|frame|view|step|box|point|option|row|below) #?$")
_PRONOUN = re.compile(r"\b(?:the|this|that|which|each|no|any|other|(?:is|do|see)n't|not) (?:\w+ )?$")
_AFTER_A_PRONOUN = re.compile(r" (?:of|another|might|(?:on|in|at|for) each)\b")
_LIST_NUMBER = re.compile(r"^[ *]{0,6}([0-9]{1,2})[.)] +\S", re.M)
# It is a bound, or only a part of the amount: at least 4, √2, 2π, 2 + 1, 2 pairs.
_BOUND_OR_PART = re.compile(
    r"(?:\bat (?:least|most)|\b(?:more|less|fewer) than|\bover|\bunder|\bup to|[<>≤≥±√∛^+×÷/π]|\b(?:sqrt|root of|log|ln)[({]?"
    r"|\\(?:times|cdot|[dt]?frac\{)|\}\{|\b(?:half|third|quarter|rows|pairs|groups|sets|stacks) of) ?\(?$"
)
_PART = re.compile(
    r"[!^²³⁰-⁹]\S*[0-9}]|\^[0-9]|[²³]|[kx]\b|e[-+]?[0-9]|m(?![23]\b)[0-9]|\+"
    r"| ?(?:[+×÷π√]|\\(?:pi|sqrt|times|cdot)|(?:pi|pairs?|hundreds|thousands|squared|cubed|or (?:more|less|fewer)|point)\b)"
)
_OPERATOR = re.compile(r"[ ()a-z²^{}\\]{0,30}?(?:[-−+×x*÷/]|plus|minus|times|\\times|\\cdot)[ (]{0,3}")
_EQUALS = re.compile(r"[ ()a-z²^{}\\]{0,30}?(?:[=≈]|equals|\\approx)[ *$]{0,4}")
_BREAKS_DOWN = re.compile(r"[^.\n]{0,60}?(?:[:(—]|\s[-–]\s|\b(?:including|of which|total|altogether|in all)\b)")
_NOT_ALL = re.compile(r" (?:per|each)\b|[^.:(]{0,60}\b(?:and|plus) another\b")
_MORE_OF_THEM = re.compile(r" (?:\w+ )?(?:ones?|\w+(?:ed|ing))\b")
_IN_THE_SCENE = re.compile(
    r"(?: (?:is|are|can be))?(?: (?:visible|present|seen|here|at all))?"
    r"(?: in (?:the|this) (?:image|picture|photo|scene|room|video))?\**(?:[.,;:!\n]| \(|$)"
)
_NONE_OR_ONE = re.compile(r"\b(?:no(?:ne| visible)?|a single)\b")
_ALTERS = re.compile(
    r"\b(?:(?<!and )another|more|also|plus|addition\w*|but|however|only|actually|wait|so|total|answer|or)\b"
)
_HEDGE = re.compile(
    r"(?:(?:about|around|approximately|approx\.|roughly|exactly|there (?:are|is)|[~≈]|\\approx)[ *$]{0,4}){0,2}"
)
_ENDS = re.compile(rf"{CLAUSE_ENDS.pattern}|\** \(")
_IS_FINISHED = re.compile(r"(?:[^0-9][.!]|[)}\]]|\w\*\*)$")

# What a number is of, from the surest to be the answer.
_ASKED, _CONVERTED, _UNSAID, _OTHER = range(4)


@dataclass(slots=True)
class _Amount:
    start: int
    end: int
    value: Fraction | None
    of: int = _UNSAID
    decides: bool = True
    unit: Unit | None = None
    suffix: str = ""


class Amounts:
    def __init__(self, question: str) -> None:
        self._question, self._unit = question.lower(), asked_unit(question)
        self._asks_for_a_share = not self._unit and bool(_ASKS_FOR_A_SHARE.search(self._question))
        self._stem = "" if self._unit else _counted_in(self._question)

    def exactly(self, text: str) -> str | None:
        inner = bare(text)
        first = self.at_start(inner)
        return first.answer if first and not inner[first.end :].strip("}") else None

    def at_start(self, line: str) -> Mention | None:
        """The number must end its clause: "2 cups and a plate" has not answered yet."""
        lower = lower_in_place(line)
        start = _HEDGE.match(lower, after_markup(lower)).end()  # type: ignore[union-attr]
        if lower[start : start + 3] == "1. " or not starts_at(lower, start) or not (mentions := self.mentions(line)):
            return None
        first = mentions[0]
        return first if first.start <= start and first.decides and _ENDS.match(lower, first.end) else None

    def mentions(self, text: str) -> list[Mention]:
        lower = lower_in_place(text)
        numbers = list(islice(numbers_in(lower, self._question), MOST_MENTIONS + 1))
        if len(numbers) > MOST_MENTIONS:
            return TOO_MANY
        items = {item.start(1) for item in _LIST_NUMBER.finditer(lower)} if "\n" in lower else set()
        amounts: list[_Amount] = []
        for number in numbers:
            is_in_a_unit = amounts and number.start < amounts[-1].end  # the 2 of m^2
            if not is_in_a_unit and not (len(items) > 1 and number.start in items) and _is_an_amount(lower, number):
                amounts.append(self._amount(lower, number))
        amounts = _without_parts(_to_the_point([*_joined(amounts, lower), *self._counted_in_words(lower)]), lower)
        return [
            Mention(
                each.start, each.end, SEVERAL if each.value is None else written(each.value) + each.suffix, each.decides
            )
            for each in amounts
        ]

    def may_go_on(self, text: str) -> bool:
        """More figures may follow, or a unit."""
        return not _IS_FINISHED.search(text[-3:])

    def _amount(self, lower: str, number: Number) -> _Amount:
        start, end, value, is_fraction = number
        is_part = _BOUND_OR_PART.search(lower, max(0, start - 16), start) or _PART.match(lower, end, end + 30)
        is_a_rest = is_fraction and lower.endswith(" and ", 0, start)  # a meter and a half
        amount = _Amount(start, end, value, decides=value is not None and not is_part and not is_a_rest)
        if thing := self._thing_at(lower, end):
            decides = (amount.decides or "pair" in thing[0]) and not _NOT_ALL.match(lower, thing.end())
            return replace(amount, end=thing.end(), of=_ASKED, decides=decides)
        unit, unit_end = unit_at(lower, end) or (None, end)
        if value is None or unit is None or unit.name in _NO_NOUNS:
            is_a_share = value and is_fraction and value < 1 and self._unit == Unit(PERCENT)
            return replace(amount, value=value * 100, of=_CONVERTED) if value and is_a_share else amount
        amount.end, amount.unit = unit_end, unit
        if self._unit and is_same(unit, self._unit):
            amount.of = _ASKED
        elif self._unit and (same := converted(value, unit, self._unit)) is not None:
            amount.value, amount.of = same, _CONVERTED
        elif self._unit:
            amount.of, amount.decides = _OTHER, False
        elif unit.name == PERCENT and self._asks_for_a_share:
            amount.suffix = "%"  # whether the right answer is 20 or 0.2, only the comparison with it can tell
        elif self._stem and self._stem not in unit.name and not _MORE_OF_THEM.match(lower, end):
            amount.of = _UNSAID if self._thing_at(lower, unit_end) else _OTHER  # "1 red chair" may be one more
        return amount

    def _thing_at(self, lower: str, place: int) -> re.Match[str] | None:
        return re.compile(rf"\** \**{self._stem}(?:ies|es|s|y|e)?\b").match(lower, place) if self._stem else None

    def _counted_in_words(self, lower: str) -> Iterator[_Amount]:
        """As "no chairs" and "a single chair" are, unless they go on to say where."""
        if not self._stem:
            return
        for found in islice(_NONE_OR_ONE.finditer(lower), MOST_MENTIONS):
            words = found if found[0] == "none" else self._thing_at(lower, found.end())
            if words and _IN_THE_SCENE.match(lower, words.end()):
                yield _Amount(found.start(), words.end(), Fraction(1 if found[0] == "a single" else 0), _ASKED)


def _counted_in(question: str) -> str:
    """What the question counts, without the ending of its plural."""
    found = _ASKS_HOW_MANY.search(question)
    words = takewhile(lambda word: word not in _ENDS_THE_THING, found[1].replace("(s)", " ").split() if found else ())
    return re.sub(r"(?:ies|es|s|y|e)$", "", " ".join(words))


def _is_an_amount(lower: str, number: Number) -> bool:
    start, end = number.start, number.end
    before = lower[max(0, start - 24) : start]
    is_pronoun = lower[start:end] == "one" and (_PRONOUN.search(before) or _AFTER_A_PRONOUN.match(lower, end))
    return not is_pronoun and not _LABELLED.search(before) and not _NAMES_A_THING.match(lower, end)


def _joined(amounts: list[_Amount], lower: str) -> list[_Amount]:
    """One amount for "2 + 1 = 3", and one for "5 feet 6 inches"."""
    joined = amounts[:1]
    for amount in amounts[1:]:
        last = joined[-1]
        if amount.decides and _EQUALS.fullmatch(lower, last.end, amount.start):
            first = joined.pop()
            while joined and _OPERATOR.fullmatch(lower, joined[-1].end, first.start):
                first = joined.pop()
            amount.start = first.start
        elif amount.of == _CONVERTED or (last.of, amount.of) == (_CONVERTED, _ASKED):
            is_next = last.of in (_ASKED, _CONVERTED) and lower[last.end : amount.start] in ("", " ", " and ")
            if is_next and last.value and amount.value and amount.value < last.value and last.unit != amount.unit:
                amount = replace(joined.pop(), end=amount.end, value=last.value + amount.value, of=_CONVERTED)
        joined.append(amount)
    return joined


def _to_the_point(amounts: list[_Amount]) -> list[_Amount]:
    """Beside an amount of what is asked, one of something else is no rival, nor is the same in another unit."""
    in_other_units = [each.value for each in amounts if each.of == _CONVERTED]
    asked = [each.value for each in amounts if each.of == _ASKED] or in_other_units[:1]
    relevant: list[_Amount] = []
    for each in sorted(amounts, key=lambda each: each.start):
        if not asked or each.of in (_ASKED, _UNSAID):
            relevant.append(each)
        elif each.of == _CONVERTED:
            same = next(
                (value for value in asked[:3] if value and each.value and abs(each.value / value - 1) < 0.1), each.value
            )
            relevant.append(replace(each, value=same))
    return relevant


def _without_parts(amounts: list[_Amount], lower: str) -> list[_Amount]:
    """As in "3 chairs: 2 at the table and 1 by the wall", or "There are 3 chairs in the room. One is red"."""
    if len(amounts) < 2 or (whole := amounts[0].value) is None:
        return amounts
    total, parts = amounts[0], [each.value or 0 for each in amounts[1:]]
    scene = _IN_THE_SCENE.match(lower, total.end) if total.of == _ASKED else None
    is_all = (
        scene and not scene[0].endswith((",", ";")) and max(parts) <= whole and not _ALTERS.search(lower, total.end)
    )
    is_broken_down = _BREAKS_DOWN.match(lower, total.end, amounts[1].start) or "total" in lower[: total.start][-24:]
    return [total] if is_all or (is_broken_down and whole == sum(parts)) else amounts
