"""Which metadata fields give the answer away: by their names, by what is known of their source, and by their values."""

import json
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from seerdb.core.hashing import canonical_json
from seerdb.core.samples import YES_NO
from seerdb.datasets.catalogue.entries import BUILT_IN, read_entry
from seerdb.grading.replies import Reply
from seerdb.grading.standard import read_reply
from seerdb.methods.prompts import option_word

_OF_ANSWERS = re.compile(
    r"(answer|label|solution|target|truth|rationale|explanation|justification|reasoning|reason|thought|response|output"
    r"|completion|conversation|message|prediction|vote|distractor|foil|relation|predicate)s?"
    r"|ans|gt|gts|gold|golden|groundtruth|correct|incorrect|wrong|true|false|positive|negative|cot|think|thinking"
    r"|details|process|analysis|derivation|proof"
)
_OF_ANNOTATIONS = re.compile(
    r"(bbox|box)(es|s)?|(mask|polygon|segmentation|keypoint|point|annotation|cogmap)s?|objects|graph"
)
_WORD_OF_A_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NUMBERS = re.compile(r"(?<![\w.])\d+(\.\d+)?(?![\w.])")  # and not the digits in a name
_BY_FORMAT = {
    "vsr": {"reference_frame": "VSR records it only for true statements"},
    "hallusionbench": dict.fromkeys(("visual_input", "figure_id"), "it tells whether the figure was edited"),
}
_MOST_COMPARED = 2000  # rows of a field
_MOST_READ = 200  # of those, by the grader
_BY_CHANCE = 1e-6


class Row(NamedTuple):
    metadata: dict[str, Any]
    answer: str
    options: tuple[str, ...]
    has_region: bool = False  # a mask or a box, as its answer

    @property
    def place(self) -> int | None:
        return self.options.index(self.answer) if self.answer in self.options else None


class Withheld(NamedTuple):
    reason: str
    is_annotation: bool = False  # which a method that `reads_annotations` sees, as an oracle


Cell = tuple[Any, Row]  # a field's value in a row


def withheld_fields(rows: Sequence[Row], format: str, benchmark: Mapping[str, Any]) -> dict[str, Withheld | None]:
    """Every field, with None for those that a method sees. The rows must be in an order that says nothing of them."""
    having: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        for field in row.metadata:
            if len(having[field]) < _MOST_COMPARED:
                having[field].append(row)
    entry = read_entry(BUILT_IN[benchmark["name"]]) if benchmark.get("name") in BUILT_IN else None
    derived = [field for field, rule in entry.derive.items() if "answer" in rule.column] if entry else []
    known = _BY_FORMAT.get(format, {}) | dict.fromkeys(derived, "its catalogue entry derives it from the answer")

    def verdict(field: str) -> Withheld | None:
        parts: dict[str, list[Cell]] = defaultdict(list)
        for row in having[field]:
            for path, value in _parts(field, row.metadata[field]):
                parts[path].append((value, row))
        words = {word.lower() for path in parts for word in _WORD_OF_A_NAME.findall(path)}
        if reason := known.get(field):
            return Withheld(reason)
        if word := min(filter(_OF_ANSWERS.fullmatch, words), default=None):
            return Withheld(f"its name, or that of a part, has the word '{word}'")
        if reason := _leak_in(parts, [(row.metadata.get(field), row) for row in rows[:_MOST_COMPARED]]):
            return Withheld(reason)
        if any(map(_OF_ANNOTATIONS.fullmatch, words)):
            return Withheld("by its name it annotates the scene", is_annotation=True)
        if entry and field not in entry.fields():
            return Withheld("it is none of the benchmark's categories, and may annotate the scene", is_annotation=True)
        if not entry and any(row.has_region and _NUMBERS.search(str(row.metadata[field])) for row in having[field]):
            return Withheld("its numbers may give the place that is asked for", is_annotation=True)
        return None

    return {field: verdict(field) for field in sorted(having)}


def _parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The values within mappings, each under its dotted name. A table's cell may hold them as JSON."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, list):
        yield f"{path}.length", len(value)  # which may be the count that is asked for
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _parts(f"{path}.{key}", inner)
    elif isinstance(value, list) and value and all(isinstance(inner, dict) for inner in value):
        for place, inner in enumerate(value):
            yield from _parts(f"{path}.{place}", inner)
    elif value not in (None, ""):
        yield path, value


def _leak_in(parts: Mapping[str, list[Cell]], in_every_row: list[Cell]) -> str | None:
    most = max(map(len, parts.values()), default=0)
    for cells in parts.values():
        if 10 * len(cells) < most:  # such as a key that is an object's id
            continue
        if _states_it(cells[:_MOST_READ]):
            return "it states the answer"
        if _explains(cells, _value, _answer) or _explains(cells, _value, lambda cell: cell[1].place) or _scales(cells):
            return "its value determines the answer"
        choices = [cell for cell in cells if cell[1].options]
        if _explains(choices, _answer, _value, among=lambda cell: frozenset(cell[1].options)):
            return "its value follows from the answer, and so rules out options"
    return "one of its values always goes with the same answer" if _has_telling_value(in_every_row) else None


def _value(cell: Cell) -> tuple[float, str]:
    """In the order of numbers, which a CSV file has as text."""
    text = canonical_json(cell[0]).strip('"')
    return (float(text), "") if re.fullmatch(r"-?\d{1,300}(\.\d*)?(e[-+]?\d\d?)?", text) else (math.inf, text)


def _answer(cell: Cell) -> str:
    return cell[1].answer


def _spaced(value: Any) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", str(value).casefold()), ""])


def _states_it(cells: list[Cell]) -> bool:
    """Whether it names the right option nearly whenever it names one, or else holds the open answer in half of the rows."""
    holds = [_spaced(row.answer) in _spaced(value) for value, row in cells if not row.options]
    if holds and 2 * sum(holds) >= len(holds):
        return True
    choices = [(value, row) for value, row in cells if row.options]
    for naming in (_by_the_grader, _by_its_words, _by_index(0), _by_index(1)):
        hits = [place == row.place for value, row in choices if (place := naming(value, row)) is not None]
        if hits and sum(hits) >= max(0.9 * len(hits), min(10, (len(choices) + 1) / 2)):
            return True
    return False


def _by_the_grader(value: Any, row: Row) -> int | None:
    words = tuple(map(option_word, row.options))
    said = read_reply(Reply(str(value), words, lettered=words != YES_NO)).prediction
    return words.index(said) if said in words else None


def _by_its_words(value: Any, row: Row) -> int | None:
    """As `left` picks "The cup is left of the lamp"."""
    places = [place for place, option in enumerate(row.options) if _spaced(value) in _spaced(option)]
    return places[0] if len(places) == 1 else None


def _by_index(first: int) -> Callable[[Any, Row], int | None]:
    return lambda value, _: int(str(value)) - first if re.fullmatch("[0-9]{1,9}", str(value)) else None


def _explains(
    cells: list[Cell],
    cause: Callable[[Cell], Any],
    effect: Callable[[Cell], Hashable],
    among: Callable[[Cell], Hashable] = lambda _: None,
) -> bool:
    """Whether, in the order of `cause`, `effect` changes less than a fifth as often as in a random order.

    That finds a code for each answer, a number whose sign or size decides, and a folder for each class in a file's name.
    """
    groups: dict[Hashable, list[Hashable]] = defaultdict(list)
    for cell in sorted(cells, key=cause):
        groups[among(cell)].append(effect(cell))
    changes = sum(one != other for group in groups.values() for one, other in pairwise(group))
    by_chance = sum(len(group) - sum(n * n for n in Counter(group).values()) / len(group) for group in groups.values())
    return 5 * changes < by_chance


def _scales(cells: list[Cell]) -> bool:
    """Whether it is a numeric answer in another unit."""
    pairs = {(_value((value, row))[0], _value((row.answer, row))[0]) for value, row in cells}
    numbers = [pair for pair in pairs if max(map(abs, pair)) < 1e50]
    values, answers = ([round(pair[side], 9) for pair in numbers] for side in (0, 1))
    return min(len(set(values)), len(set(answers))) >= 6 and abs(statistics.correlation(values, answers)) > 0.99


def _has_telling_value(cells: list[Cell]) -> bool:
    """Among rows with the same options. To be absent is a value too, as of a note that only true statements have."""
    answers: dict[Hashable, Counter[str]] = defaultdict(Counter)
    by_value: dict[tuple[Hashable, str], Counter[str]] = defaultdict(Counter)
    for value, row in cells:
        if options := frozenset(row.options):
            answers[options][row.answer] += 1
            by_value[options, canonical_json(value)][row.answer] += 1
    return any(
        (answers[options][answer] / answers[options].total()) ** n < _BY_CHANCE
        for (options, _), own in by_value.items()
        for answer, n in own.items()
        if len(own) == 1
    )
