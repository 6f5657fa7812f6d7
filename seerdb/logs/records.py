"""What each tool's reader gives: a log, and its rows as seerdb's samples."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from seerdb.core.samples import LETTERS, YES_NO, Sample
from seerdb.datasets.files import cells
from seerdb.datasets.formats.table_answers import by_index, by_letter, letter_place, split_options, without_letter

NO_ANSWER = "(none)"
_LONGEST_FIELD = 300  # characters; a longer one is an image or a passage, and describes nothing


class Said(NamedTuple):
    """A tool's verdict on a sample."""

    credit: float | None  # from 0 to 1; None if its value is no such number
    prediction: str | None = None
    given: Any = None


@dataclass(slots=True)
class Row:
    """One reply. A sample's rotations and repeats are further rows with its id."""

    sample: Sample  # with its options in the order of this asking
    reply: str
    role: str = "answer"
    prompt: str | None = None
    cut_off: bool | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    said: Said | None = None  # on the row of role `answer`


@dataclass
class Log:
    """One model on one benchmark. Its reader may fill in any field while `rows` is read."""

    tool: str
    file: Path
    model: str
    benchmark: str
    rows: Iterable[Row] = ()
    settings: dict[str, Any] = field(default_factory=dict)  # in the tool's words
    max_tokens: int | None = None
    system: str | None = None
    scores: dict[str, float] = field(default_factory=dict)  # as published
    metric: str | None = None  # the one of them that is the benchmark's score
    is_share: bool = False  # whether that is known to be out of 1
    counted_in: Path | None = None  # the file of that score, if it is known to only count right answers
    measure: str = "accuracy"  # seerdb's metric that it is likely to be
    leave_out: dict[str, list[str]] = field(default_factory=dict)  # groups that it does not cover
    has_values: bool = False  # whether its rows were graded, be it with values that only its own code can read
    is_inferred: bool = False  # whether its credits were worked out here, and so count only if they give its score
    notes: list[str] = field(default_factory=list)


class Found(NamedTuple):
    """A log that has not been opened."""

    files: Sequence[Path]  # any of which stands for it
    open: Callable[[str | None], Log]  # given the metric that the user chose


def number(value: Any) -> float | None:
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def credit(value: Any) -> float | None:
    found = number(value)
    return found if found is not None and 0 <= found <= 1 else None


def sample_of(
    id: str,
    question: str,
    options: Sequence[str],
    answers: Sequence[str],
    image: str = "",
    fields: Mapping[str, Any] | None = None,
) -> Sample:
    """A row that the tool scored is never refused: an answer that is none of its options makes it an open question."""
    answers = [cells.name(answer) for answer in answers if cells.name(answer)] or [NO_ANSWER]
    if not any(options) and letter_place(answers[0]) is not None:
        question, options = split_options(question)
    options = _lettered(options, answers)
    meant = [_option_meant(answer, options) or "" for answer in answers]
    sample = Sample(id, "question", "", question=question.strip() or None)
    if len(options) > 1 and all(meant):
        sample.options, sample.lettered, answers = tuple(options), True, meant
    elif len(answers) == 1 and answers[0].lower() in YES_NO:
        sample.options, answers = YES_NO, [answers[0].lower()]
    accepted = tuple(dict.fromkeys(answers))
    sample.answer, sample.accepted = accepted[0], accepted if len(accepted) > 1 else None
    # The folders above an image's own differ between machines.
    sample.image_id = "/".join(PurePosixPath(cells.path(image)).parts[-2:]).lstrip("/") or f"no-image:{id}"
    sample.metadata = {name: value for name, value in (fields or {}).items() if _describes(value)} or None
    return sample


def _lettered(options: Sequence[str], answers: Sequence[str]) -> list[str]:
    """Each keeps its letter. pandas reads an option such as "None" as an empty cell, even the right one."""
    texts = [cells.name(option) for option in options]
    if not any(texts) or len(texts) > len(LETTERS):
        return []
    if all(without_letter(text) != text for text in texts if text):
        texts = list(map(without_letter, texts))
    last = max(place for place, text in enumerate(texts) if text)
    named = (place for answer in answers if (place := letter_place(answer)) is not None and place < len(texts))
    return [text or f"(empty {LETTERS[place]})" for place, text in enumerate(texts[: max([last, *named]) + 1])]


def _option_meant(answer: str, options: Sequence[str]) -> str | None:
    by_text = (option for option in options if option.casefold() == answer.casefold())
    return by_letter(answer, options) or next(by_text, None) or by_index(answer, options)


def _describes(value: Any) -> bool:
    if isinstance(value, str):
        return 0 < len(value) <= _LONGEST_FIELD
    return isinstance(value, int | float) and number(value) is not None


def as_answer(given: Any, sample: Sample) -> str | None:
    """What a tool read from a reply, in the sample's own words where it is one of its options."""
    if not isinstance(given, str | int | float) or not _describes(text := cells.name(given)):
        return None
    if sample.lettered and sample.options:
        return by_letter(text, sample.options) or text
    return text.lower() if text.lower() in YES_NO else text
