"""How numbers and their units are written."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Context
from fractions import Fraction
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pint


# How a number is written: in figures, in words, with a sign, or as a fraction.

_ONES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
NUMBER_WORDS = {word: value for value, word in enumerate(_ONES)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"百": 100, "千": 10**3, "万": 10**4, "百万": 10**6, "千万": 10**7, "亿": 10**8}
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8, "tenth": 10}

_WORD = rf"(?:{'|'.join(NUMBER_WORDS)})\b"
_LARGE = r"(?:hundred|thousand|million|billion)\b"
_PART = rf"(?:{'|'.join(_PARTS)})"
_FIGURES = r"(?:[0-9]{1,3}(?:(?:,|\{,\}|\\,|[\u2009\u202f])[0-9]{3}){1,12}(?![0-9])|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+"
_FRACTION = (
    r"(?P<over>[0-9]{1,9}) ?[/⁄] ?(?P<under>[0-9]{1,9})(?![0-9]|[/.][0-9])"
    r"|\\[dt]?frac\{?(?P<above>(?<=\{)-?[0-9]{1,9}|[0-9])\}?\{?(?P<below>(?<=\{)[0-9]{1,9}(?=\})|[0-9])\}?"
    rf"|(?P<sign_for>[¼-¾⅐-⅞])|(?:(?P<count>{_WORD})[- ]|an? (?=half|quarter|{_PART} of)|(?<= and )an? |(?<!the )(?=half))"
    rf"(?P<part>{_PART})s?\b(?: (?:of )?an?\b)?"
)
_WHOLE = (
    rf"(?P<figures>{_FIGURES})(?:(?:e| ?(?:[x×*]|\\times|\\cdot) ?10\^\{{?)(?P<exponent>[-+]?[0-9]{{1,2}})\b\}}?)?"
    rf"|(?P<words>(?:{_WORD}|a {_LARGE})(?:(?:[- ]|(?<=hundred) and |(?<=thousand) and | point ){_WORD}"
    rf"| {_LARGE}(?= (?:and )?{_WORD})| hundred\b){{0,16}})"
    r"|a(?= dozen)"
)
_SIGN = r"(?P<minus>[-−‐‑‒–]|(?<!\S)—|(?<=is )[-−] |(?:^|(?<=: ))[−–] |minus |negative |负 |零下 )|\+"
_STARTS = re.compile(
    rf"(?:(?<![\w.])|(?=[负零]))(?:{_SIGN})?(?:\\?[$€£¥])?(?=\.?[0-9]|[¼-¾⅐-⅞]|\\[dt]?frac|{_WORD}|half\b|an? (?:{_LARGE}|dozen|{_PART}))"
)
_ONLY_A_FRACTION = re.compile(_FRACTION)
_WHOLE_PART = re.compile(_WHOLE)
_AND_A_FRACTION = re.compile(rf"(?: and |[ -]|(?![0-9]))(?:{_FRACTION})")
_TIMES = re.compile(rf" ?({'|'.join(sorted(_SCALES, key=len, reverse=True))})(?![a-z0-9米克分])")  # 千米 is a unit
_BELOW_ZERO = re.compile(r"(?: ?°[cf]?| degrees?(?: \w+)?)? below(?: zero|(?=[.!]|$))")
_CODE = re.compile(r"0[0-9]")
_MOST_FIGURES = 60
_EXACT, _ROUNDED = Context(prec=2 * _MOST_FIGURES), Context(prec=10)


class Number(NamedTuple):
    start: int
    end: int
    value: Fraction | None  # None for what is no one number: 007, 1/0, "one two"
    is_fraction: bool = False


def numbers_in(lower: str, question: str = "") -> Iterator[Number]:
    """To a question "in millions", 2 million is 2."""
    place = 0
    while start := _STARTS.search(lower, place):
        end, value, is_fraction = _unsigned(lower, start.end())
        place = max(end, start.end() + 1)
        if end == start.end():
            continue
        while value is not None and (times := _TIMES.match(lower, end)) and end < place + 20:
            end, value = times.end(), value if f"{times[1]}s" in question else value * _SCALES[times[1]]
        below_zero = _BELOW_ZERO.match(lower, end)
        is_a_dash = start[0].endswith(("- ", "– ")) and question.startswith("how many")
        is_negative = (start["minus"] and not is_a_dash) or below_zero
        yield Number(start.start(), end, -value if value and is_negative else value, is_fraction)


def starts_at(lower: str, place: int) -> bool:
    return bool(_STARTS.match(lower, place))


def _unsigned(lower: str, start: int) -> tuple[int, Fraction | None, bool]:
    if fraction := _ONLY_A_FRACTION.match(lower, start):
        return fraction.end(), _fraction(fraction), True
    if not (whole := _WHOLE_PART.match(lower, start)):
        return start, None, False
    if whole["figures"]:
        value = _in_figures(whole)
    else:
        value = _in_words(whole["words"] or "one")  # the "a" of "a dozen"
    if value is not None and (more := _AND_A_FRACTION.match(lower, whole.end())):
        part = _fraction(more)
        if part and part < 1 and value.denominator == 1 and not (more["part"] and " and " not in more[0]):
            return more.end(), value + part, True
    return whole.end(), value, False


def _in_figures(found: re.Match[str]) -> Fraction | None:
    figures = re.sub(r"[^0-9.]", "", found["figures"])
    if len(figures) > _MOST_FIGURES or _CODE.match(figures):
        return None
    return Fraction(f"{figures}e{found['exponent'] or 0}")


def _in_words(words: str) -> Fraction | None:
    if words in NUMBER_WORDS:
        return Fraction(NUMBER_WORDS[words])
    from text_to_num import alpha2digit

    figures = alpha2digit(re.sub("^a ", "one ", words), "en", threshold=0)
    return Fraction(figures) if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", figures) and not _CODE.match(figures) else None


def _fraction(found: re.Match[str]) -> Fraction | None:
    if found["sign_for"]:
        return Fraction(unicodedata.numeric(found["sign_for"])).limit_denominator(10)
    if found["part"]:
        return Fraction(NUMBER_WORDS.get(found["count"], 1), _PARTS[found["part"]])
    over, under = int(found["over"] or found["above"]), int(found["under"] or found["below"])
    return Fraction(over, under) if under else None


def written(value: Fraction) -> str:
    """In figures, and to ten of them if they would not end."""
    if value.denominator == 1:
        return str(value.numerator)
    figures = _EXACT.divide(value.numerator, value.denominator)
    return f"{figures if figures == value else _ROUNDED.normalize(figures):f}"


def as_number(text: str) -> str | None:
    """`3` for 3.0, +3 and three. A code such as 007 is none."""
    lower = text.lower()
    number = next(numbers_in(lower), None) if starts_at(lower, 0) else None
    is_all = number and (number.start, number.end) == (0, len(lower))
    return written(number.value) if number and is_all and number.value is not None else None


# The unit that a question asks for, the one that follows a number, and converting between them.

PERCENT = "percent"
# Pint knows far more, but also takes cups, bars and cats for units, and is slow to load. These are known without it.
_SPELLINGS = {
    "millimeter": "mm millimetre 毫米", "centimeter": "cm centimetre 厘米 см", "meter": "m metre metro 米 м",
    "kilometer": "km kilometre 公里 千米", "inch": 'inches in " ″', "foot": "feet ft ' ′", "yard": "yd", "mile": "mi",
    "gram": "g", "kilogram": "kg kilo", "pound": "lb", "ounce": "oz", "liter": "l litre", "milliliter": "ml millilitre",
    "second": "sec s", "minute": "min", "hour": "hr h", "day": "", "week": "", "year": "", "pixel": "px",
    "degree": "deg ° \\circ", "radian": "rad", "degC": "celsius c", "degF": "fahrenheit f", "kelvin": "", PERCENT: "%",
    "dollar": "usd",
}  # fmt: skip
_NAMES = {
    spelling + plural: name
    for name, others in _SPELLINGS.items()
    for spelling in (name, *others.split())
    for plural in ("", "s")
    if len(spelling) > 1 or not plural
}
_POWERS = {"sq": 2, "cu": 3, "2": 2, "3": 3, "²": 2, "³": 3}
_TEMPERATURES = ("degC", "degF", "kelvin")

_GAP = r"(?:[ \u00a0\u202f*$~{}^-]|\\[,;! ]|\\(?:text|mathrm|\))){0,8}"
_UNIT = re.compile(
    rf"{_GAP}(?:(?P<before>square|sq\.?|cubic|cu\.?) ?)?(?:(?:degrees? |(?:°|\\circ){_GAP})(?=(?:c|f|celsius|fahrenheit)\b))?"
    r"""(?P<word>\\circ|\\?%|per cent|(?<! )["'′″]|°|[^\W\d²³]{1,20})"""
    r"(?:(?:\}?\^\{?| (?=[sc]))?(?P<after>[²³]|[23]\b|squared|cubed))?(?:(?: per | an |/)(?P<per>[a-z]{1,10}))?\}?"
)
_BRACKET = re.compile(r" \((?=[a-z°%])")
_ASKS_IN = re.compile(r"\b(?:many|in|into|nearest)(?= )|\((?=[^()]{1,20}\))")
_ASKS_FOR_PERCENT = re.compile(r"\bwhat percent|\bpercentage\b")
_NO_INCH = re.compile(r" (?!(?:or|and|long|wide|tall|high|deep|away|apart|from)\b)\w")


class Unit(NamedTuple):
    name: str
    power: int = 1
    per: str | None = None

    @property
    def is_known(self) -> bool:
        return self.name in _SPELLINGS


def unit_at(lower: str, place: int) -> tuple[Unit, int] | None:
    """The word after a number, which may be a unit, and where it ends."""
    if _BRACKET.match(lower, place) and (inner := unit_at(lower, place + 2)) and lower.startswith(")", inner[1]):
        return (inner[0], inner[1] + 1) if inner[0].is_known else None
    if not (found := _UNIT.match(lower, place)):
        return None
    word = found["word"].replace("\\%", "%").replace("per cent", "%")
    closes_a_quote = word in "\"'" and word in lower[max(0, place - 40) : place]
    if closes_a_quote or (word == "in" and _NO_INCH.match(lower, found.end("word"))):
        return None
    power = _POWERS.get((found["before"] or found["after"] or "")[:2], 1)
    per = _NAMES.get(found["per"])
    return Unit(_NAMES.get(word, word), power, per), found.end() if per or not found["per"] else found.end("word")


@lru_cache(maxsize=256)
def asked_unit(question: str) -> Unit | None:
    """As in "How many meters", "in square feet" and "(cm)". None if the question has several."""
    lower, asked = question.lower(), set()
    for lead in _ASKS_IN.finditer(lower):
        unit, end = unit_at(lower, lead.end()) or (None, 0)
        word = lower[lead.end() : end].strip()
        if unit and unit.is_known and word not in ("second", "c", "f", "g", "h", "l", "s"):  # "in second place", "(c)"
            if lead[0] == "many":
                return unit
            asked.add(unit)
    if not asked and _ASKS_FOR_PERCENT.search(lower):
        return Unit(PERCENT)
    return asked.pop() if len(asked) == 1 else None


def is_same(unit: Unit, asked: Unit) -> bool:
    """Mere degrees are those of whichever scale the other one names."""
    names = {unit.name, asked.name}
    return unit == asked or ("degree" in names and not names.isdisjoint(_TEMPERATURES))


def converted(value: Fraction, unit: Unit, asked: Unit) -> Fraction | None:
    """None if the unit is none, or measures something else."""
    # To Pint an angle is a mere number, as are a percentage and a decibel, and it fails on a power of the last.
    is_plain_measure = unit == Unit(unit.name) and asked.name not in ("degree", "radian")
    if PERCENT in (unit.name, asked.name) or not (unit.is_known or is_plain_measure):
        return None
    import pint

    registry = _registry()
    if not registry.parse_unit_name(unit.name):
        return None
    try:
        amount = registry.Quantity(float(value), _expression(unit)).m_as(_expression(asked))
    except (pint.PintError, ArithmeticError, ValueError):
        return None
    return Fraction(f"{amount:.10g}") if abs(amount) < 1e99 else None


def _expression(unit: Unit) -> str:
    return unit.name + (f"**{unit.power}" if unit.power > 1 else "") + (f"/{unit.per}" if unit.per else "")


@cache
def _registry() -> "pint.UnitRegistry":
    import pint

    return pint.UnitRegistry()
