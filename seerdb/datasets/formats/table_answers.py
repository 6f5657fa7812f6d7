"""A table's options and answers: their letters, their list in a question's text, and which option an answer means."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from seerdb.core.errors import InputError
from seerdb.core.hashing import shuffled
from seerdb.core.samples import LETTERS, YES_NO, Sample
from seerdb.datasets.collector import BadRow, SampleCollector, shortened
from seerdb.datasets.files import cells

# The letters that name a table's options, as Latin text writes them and as Chinese and Japanese do.

WIDE_LETTERS = "ＡＢＣＤＥＦＧＨＩＪＫＬＭＮＯＰＱＲＳＴＵＶＷＸＹＺ"
ALPHABETS = (LETTERS, LETTERS.lower(), WIDE_LETTERS, WIDE_LETTERS.lower())
PLACES = {letter: place for alphabet in ALPHABETS for place, letter in enumerate(alphabet)}

_ANY = "([A-Za-zＡ-Ｚａ-ｚ])"
_CJK = "[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]"  # scripts that put no space after a letter's punctuation
_LETTER = re.compile(rf"[(（]{_ANY}[)）][.．。]?|{_ANY}[.):．）：、。]?")
_PREFIXED = re.compile(rf"(?:[(（]{_ANY}[)）] ?|{_ANY}(?:[.):](?: |(?![A-Z]\.)(?=.*{_CJK}))|[．）：、] ?))(\S.*)")
# Options such as A、B and B、C are about things with those names.
_TWO_NAMES = re.compile(r"([A-ZＡ-Ｚ])[、：](?!\1)[A-ZＡ-Ｚ](?![A-Za-z])")


def _place_of(found: re.Match[str] | None) -> int | None:
    return PLACES[found[1] or found[2]] if found else None


def letter_place(text: str) -> int | None:
    """From 0, if the text is only a letter, as `B` or `(B)`."""
    return _place_of(_LETTER.fullmatch(text))


def without_letter(option: str) -> str:
    return match[3] if (match := _PREFIXED.fullmatch(option)) else option


def _unprefixed(options: Sequence[str]) -> Sequence[str]:
    """Without their letters, if each starts with its own."""
    texts = []
    for place, option in enumerate(options):
        match = _PREFIXED.fullmatch(option)
        if option and _place_of(match) != place:
            return options
        texts.append(match[3] if match else "")
    return options if all(map(_TWO_NAMES.match, filter(None, options))) else texts


def by_letter(answer: str, options: Sequence[str]) -> str | None:
    """The option that `B`, `(B)` or `B. right` names."""
    prefixed = _PREFIXED.fullmatch(answer)
    place = _place_of(prefixed or _LETTER.fullmatch(answer))
    if place is None or place >= len(options) or (prefixed and prefixed[3] != _unprefixed(options)[place]):
        return None
    return options[place] or None


# A list of options within a question's text. A label is a letter with its punctuation, as `(B)` or `B.`.

# At a line's start, a letter may touch its option, unless that makes it an abbreviation such as A.M.
_LATIN_LABEL = r"(?<![\w(])(?:\([A-Z]\)|[A-Z][.):])(?=[\s<]|$)|^[A-Z][.):](?![A-Z]\.)"
# A full-width label needs no space. A、B is a list of names, not the start of one of options.
_WIDE_LABEL = r"（[A-ZＡ-Ｚ]）|(?<![\w(（])(?![AＡ][、：][B-ZＢ-Ｚ](?![A-Za-z]))(?:[A-ZＡ-Ｚ][．）：、]|[Ａ-Ｚ][.):])"
_LABEL = re.compile(f"{_LATIN_LABEL}|{_WIDE_LABEL}", re.MULTILINE)
_MOST_LABELS = 300  # the last of a text; the search for its list grows with their square
_HEADING = re.compile(r"(\b(options|choices)|选项) ?[:：]\s*$", re.IGNORECASE)


class _Label(NamedTuple):
    start: int
    end: int
    letter: str
    style: str  # what stands around the letter
    opens_line: bool  # or follows a heading
    follows_stop: bool


def split_options(text: str) -> tuple[str, list[str]]:
    """The question without its list, and the options without their letters. An option with no text is its letter."""
    labels = [_label(text, found) for found in list(_LABEL.finditer(text))[-_MOST_LABELS:]]
    lists = [_list_from(label, labels) for label in labels if label.letter == "A"]
    lists = [own for own in lists if len(own) > 1]
    if not lists:
        return text.strip(), []
    # A question can speak of point A. and point B. before its list begins.
    best = max(lists, key=lambda own: (own[0].opens_line, sum(map(bool, _options(text, own))), own[0].start))
    options = [option or label.letter for option, label in zip(_options(text, best), best, strict=True)]
    return _HEADING.sub("", text[: best[0].start]).strip(), options


def _label(text: str, found: re.Match[str]) -> _Label:
    letter, before = found[0].strip("().:（）．：、"), text[: found.start()].rstrip(" \t")
    opens_line = before[-1:] in ("", "\n") or bool(_HEADING.search(before[-20:]))
    follows_stop = opens_line or before[-1] in ".,;>。，；"
    return _Label(*found.span(), LETTERS[PLACES[letter]], found[0].replace(letter, ""), opens_line, follows_stop)


def _list_from(first: _Label, labels: Sequence[_Label]) -> list[_Label]:
    found = [first]
    for letter in LETTERS[1:]:
        end = found[-1].end
        later = [label for label in labels if label.letter == letter and label.start >= end]
        later = [label for label in later if label.opens_line or label.style == first.style]
        if not later:
            break
        # In "A. B. B. A." the first B is an option's text.
        found.append(max(later, key=lambda label: (label.opens_line, label.follows_stop, label.start > end + 1)))
    return found


def _options(text: str, labels: Sequence[_Label]) -> list[str]:
    between = [text[label.end : following.start] for label, following in pairwise(labels)]
    last = text[labels[-1].end :].lstrip(" ").partition("\n")[0]
    return [re.sub(r"\s*[.,;。，；]+$", "", option.strip()) for option in (*between, last)]


# Which option an answer means, and whether the questions are asked with letters.

AnswersAre = Literal["auto", "letter", "index", "text", "yes_no"]

_POINT_OR_INTERVAL = re.compile(r"""\[[^'"(,]*,[^'"]*\]""")
_ZERO_OR_ONE = re.compile(r"[01０１]([.,]00?)?")  # but not 1,000
_WORD_FOR = {"1": "yes", "0": "no"}


def listed(options: Sequence[str]) -> str:
    return shortened("|".join(map(shortened, options)), 240)


def _is_yes_no(options: Sequence[str]) -> bool:
    return len(options) == 2 and {cells.maybe_yes_no(o) for o in options if not o[:1].isdigit()} == set(YES_NO)


def _is_binary(answer: str) -> bool:
    return bool(_ZERO_OR_ONE.fullmatch(answer) if answer[:1].isdigit() else cells.maybe_yes_no(answer))


def by_index(answer: str, options: Sequence[str]) -> str | None:
    return {str(place): option for place, option in enumerate(options) if option}.get(cells.whole(answer))


def _by_text(answer: str, options: Sequence[str]) -> str | None:
    if answer in options:
        return answer
    if _is_yes_no(given := [option for option in options if option]):
        return next((option for option in given if cells.maybe_yes_no(option) == cells.maybe_yes_no(answer)), None)
    loose = cells.whole(answer).casefold()
    for texts in (options, _unprefixed(options)):
        found = {option for option, text in zip(options, texts, strict=True) if cells.whole(text).casefold() == loose}
        if len(found) == 1:
            return found.pop()
    return None


def _accept(sample: Sample, answers: Sequence[str]) -> None:
    distinct = tuple(dict.fromkeys(answers))
    sample.answer, sample.accepted = distinct[0], distinct if len(distinct) > 1 else None


class Answers:
    """Options stay as published until `finish`, since any row can show that the table is lettered."""

    def __init__(self, collector: SampleCollector, answers_are: AnswersAre, lettered: bool | None) -> None:
        self._collector, self._are, self._lettered = collector, answers_are, lettered
        self._has_columns = self._has_letters = self._has_texts = False
        self._two_ways: list[tuple[Sample, list[str], bool]] = []  # with its answers as letters; whether in columns
        self._with_gaps: list[Sample] = []
        self.with_nan: list[Sample] = []  # in a column of one option

    def read(self, sample: Sample, given: Any, options: list[str], in_columns: bool) -> None:
        """`options` has an empty text in a place that has no option, which keeps the later ones' letters."""
        if self._are == "yes_no" and not options:
            sample.answer = cells.yes_no(given)
            return
        if self._collector.source.literal_answers and not options and isinstance(given, str):
            sample.answer = cells.name(given)
            return
        answers = self._listed_answers(given, options)
        if not answers:
            raise BadRow("'answer' is an empty list. Give at least one.")
        if not options:
            _accept(sample, [cells.whole(answer) for answer in answers])
            return
        if any(option.endswith(".0") for option in options):
            numbers = [cells.whole(option) for option in options]
            if all(re.fullmatch(r"(-?\d+|nan)?", n) for n in numbers) and len(set(numbers)) == len(set(options)):
                options = numbers
        sample.options = tuple(filter(None, options))
        if len(sample.options) < 2:
            raise BadRow(
                f"options '{listed(sample.options)}' has only one. Give a list, or separate them as in left|right."
            )
        if len(sample.options) < len(options):
            self._with_gaps.append(sample)
        self._has_columns |= in_columns
        meanings = [self._meanings(answer, options) for answer in answers]
        as_texts = [text or letter for text, letter in meanings]
        as_letters = [letter or text for text, letter in meanings]
        _accept(sample, as_texts)
        if as_letters != as_texts:
            self._two_ways.append((sample, as_letters, in_columns))

    def _listed_answers(self, given: Any, options: list[str]) -> list[str]:
        if isinstance(given, list | tuple):
            return cells.options(given)
        answer = cells.name(given)
        if ("[" not in answer and "|" not in answer) or (options and _by_text(answer, options)):
            return [answer]
        if options:
            return cells.options(answer)
        # With no options to tell by, [1, 2] and a|b may be the answer itself.
        parts = answer if _POINT_OR_INTERVAL.fullmatch(answer) else cells.written_list(answer)
        is_flat = isinstance(parts, list) and parts and not any(isinstance(p, list | tuple | dict) for p in parts)
        return cells.options(parts) if is_flat else [answer]

    def _meanings(self, answer: str, options: list[str]) -> tuple[str, str]:
        """The option that it is, and the one that it names. One of them may be empty."""
        if self._are == "index":
            text, letter = by_index(answer, options), None
        else:
            text = _by_text(answer, options) if self._are != "letter" else None
            letter = by_letter(answer, options) if self._are != "text" else None
        if not text and not letter:
            cause = {"letter": "is not the letter of one of", "index": "is not the index from 0 of one of"}
            could_be_index = self._are in ("auto", "yes_no") and by_index(answer, options)
            advice = (
                "If answers count from 0, add --set answers=index." if could_be_index else "Correct one or the other."
            )
            raise BadRow(
                f"the answer '{shortened(answer)}' {cause.get(self._are, 'is not among')} the options {listed(options)}. {advice}"
            )
        self._has_letters |= not text
        self._has_texts |= not letter
        return text or "", letter or ""

    def take_listed_options(self) -> None:
        """A question that lists its own options, and has a letter of that list as its answer, is still asked as written."""
        if self._lettered is False or self._are == "text":
            return
        for sample in self._collector.samples:
            if sample.kind != "question" or sample.options or sample.accepted or letter_place(sample.answer) is None:
                continue
            asked = sample.own_prompt or sample.question or ""
            options = split_options(asked)[1]
            if meant := by_letter(sample.answer, options):
                sample.options, sample.answer, sample.own_prompt = tuple(options), meant, asked
                self._has_letters = True

    def settle(self) -> None:
        """What the other rows tell of each row's options and answer. Call it before `finish`."""
        for sample, as_letters, in_columns in self._two_ways:
            if self._has_texts and not self._has_letters:
                continue
            if self._has_texts or not (self._has_letters or in_columns):  # beside columns A, B, C, it names one
                raise self._refusal(
                    sample,
                    f"its answer is one option's text and another's letter, among {listed(sample.options or ())}. "
                    "Add --set answers=text or --set answers=letter, or write both letter and text, as in 'B. right'.",
                )
            _accept(sample, as_letters)
        self._drop_pandas_gaps()

    def _drop_pandas_gaps(self) -> None:
        """In a table where it is never the right answer, an option `nan` is an empty cell."""
        gap = cells.PANDAS_GAP
        if any(gap in (sample.accepted or [sample.answer]) for sample in self.with_nan):
            return
        for sample in self.with_nan:
            written = sample.options or ()
            if len(options := tuple(option for option in written if option != gap)) > 1:
                sample.options = options
                if options != written[: len(options)]:
                    self._with_gaps.append(sample)

    def finish(self) -> None:
        questions = [sample for sample in self._collector.samples if sample.kind == "question"]
        choices = [sample for sample in questions if sample.options]
        lettered = self._has_columns or self._has_letters if self._lettered is None else self._lettered
        for sample in choices:
            if lettered:
                self._ask_with_letters(sample)
            else:
                self._ask_with_texts(sample)
        repeats = [sample for sample in choices if len(set(sample.options or ())) < len(sample.options or ())]
        if repeats and not lettered:
            raise self._refusal(
                repeats[0], f"two of the options {listed(repeats[0].options or ())} mean the same. Remove one."
            )
        self._collector.note_rows(repeats, "repeat an option. Either letter of a repeated answer is right")
        if lettered:
            self._check_gaps()
        self._finish_open([sample for sample in questions if not sample.options])

    def _check_gaps(self) -> None:
        for sample in self._with_gaps:
            if sample.own_prompt and sample.sample_id in self._collector.places:
                raise self._refusal(
                    sample, "an option before the last is empty, so its prompt's letters would not fit. Fill it in."
                )
        self._collector.note_rows(self._with_gaps, "have an empty option before the last. Later ones move up a letter")

    def _ask_with_letters(self, sample: Sample) -> None:
        options = sample.options or ()
        if len(options) > len(LETTERS):
            raise self._refusal(
                sample, f"{len(options)} options are more than there are letters. Add --set lettered=false."
            )
        if (texts := _unprefixed(options)) is not options:
            _accept(sample, [texts[options.index(answer)] for answer in sample.accepted or [sample.answer]])
        sample.options, sample.lettered = tuple(texts), True
        # Options that are only their letters refer to the question's own list.
        has_texts = (letter_place(text) != place for place, text in enumerate(texts))
        if self._collector.source.shuffle_options and any(has_texts):
            self._shuffle(sample)

    def _ask_with_texts(self, sample: Sample) -> None:
        if _is_yes_no(sample.options or ()):
            _accept(sample, [cells.yes_no(answer) for answer in sample.accepted or [sample.answer]])
            sample.options = YES_NO
        elif self._collector.source.shuffle_options:
            self._shuffle(sample)

    def _shuffle(self, sample: Sample) -> None:
        if sample.own_prompt:
            raise self._refusal(
                sample, "its own prompt fixes the options' order. Leave out the prompt, or --shuffle-options."
            )
        sample.options = shuffled(sample.options or (), self._collector.source.seed, sample.sample_id)

    def _finish_open(self, questions: list[Sample]) -> None:
        is_binary = all(_is_binary(sample.answer) for sample in questions)
        numbers = []
        for sample in questions:
            if sample.accepted:
                continue
            if is_binary and _ZERO_OR_ONE.fullmatch(sample.answer):  # a count or a label: either reply is right
                digit = str(int(sample.answer[0]))
                _accept(sample, [sample.answer, digit, _WORD_FOR[digit]])
                numbers.append(sample)
            elif is_binary or sample.answer.lower() in (*YES_NO, "true", "false"):  # among others, a Y is a letter
                sample.answer, sample.options = cells.yes_no(sample.answer), YES_NO
        self._collector.note_rows(
            numbers,
            "have the answer 1 or 0, for which yes or no is also right. For F1, force_binary or answer=likelihood, "
            "make them yes/no questions: add --set answers=yes_no, or give them the options yes|no",
        )
        places = {letter_place(sample.answer) for sample in questions}
        if None not in places and places & {0, 1, 2, 3}:  # X, or Y and N, are answers in themselves
            self._collector.note_rows(
                questions, "have a letter as the answer, but no options. If a column holds them: --column options=NAME"
            )

    def _refusal(self, sample: Sample, cause: str) -> InputError:
        return InputError(f"{self._collector.where(sample.sample_id)}: {cause}")
