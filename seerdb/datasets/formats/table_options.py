"""A table's options as benchmarks write them: their letters, and their list within the question's text."""

import re
from collections.abc import Sequence
from itertools import count, pairwise
from typing import NamedTuple

from seerdb.core.samples import LETTERS

# The letters that name a table's options, as Latin text writes them and as Chinese and Japanese do.

WIDE_LETTERS = "ＡＢＣＤＥＦＧＨＩＪＫＬＭＮＯＰＱＲＳＴＵＶＷＸＹＺ"
ALPHABETS = (LETTERS, LETTERS.lower(), WIDE_LETTERS, WIDE_LETTERS.lower())
PLACES = {letter: place for alphabet in ALPHABETS for place, letter in enumerate(alphabet)}

_ANY = "([A-Za-zＡ-Ｚａ-ｚ])"
_CJK = "[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]"  # scripts that put no space after the letter's mark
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


def unprefixed(options: Sequence[str]) -> Sequence[str]:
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
    if place is None or place >= len(options) or (prefixed and prefixed[3] != unprefixed(options)[place]):
        return None
    return options[place] or None


# What benchmarks write into a question's text: its list of options, and the places of its images.

# At a line's start, a letter may touch its option, unless that makes it an abbreviation such as A.M.
_LATIN_MARK = r"(?<![\w(])(?:\([A-Z]\)|[A-Z][.):])(?=[\s<]|$)|^[A-Z][.):](?![A-Z]\.)"
# A full-width mark needs no space. A、B is a list of names, not the start of one of options.
_WIDE_MARK = r"（[A-ZＡ-Ｚ]）|(?<![\w(（])(?![AＡ][、：][B-ZＢ-Ｚ](?![A-Za-z]))(?:[A-ZＡ-Ｚ][．）：、]|[Ａ-Ｚ][.):])"
_MARK = re.compile(f"{_LATIN_MARK}|{_WIDE_MARK}", re.MULTILINE)
_MOST_MARKS = 300  # the last of a text; the search for its list grows with their square
_HEADING = re.compile(r"(\b(options|choices)|选项) ?[:：]\s*$", re.IGNORECASE)


class _Mark(NamedTuple):
    start: int
    end: int
    letter: str
    style: str  # what stands around the letter
    opens_line: bool  # or follows a heading
    follows_stop: bool


def split_options(text: str) -> tuple[str, list[str]]:
    """The question without its list, and the options without their letters. An option with no text is its letter."""
    marks = [_mark(text, found) for found in list(_MARK.finditer(text))[-_MOST_MARKS:]]
    lists = [listed for mark in marks if mark.letter == "A" and len(listed := _list_from(mark, marks)) > 1]
    if not lists:
        return text.strip(), []
    # A question can speak of point A. and point B. before its list begins.
    best = max(lists, key=lambda own: (own[0].opens_line, sum(map(bool, _options(text, own))), own[0].start))
    options = [option or mark.letter for option, mark in zip(_options(text, best), best, strict=True)]
    return _HEADING.sub("", text[: best[0].start]).strip(), options


def _mark(text: str, found: re.Match[str]) -> _Mark:
    letter, before = found[0].strip("().:（）．：、"), text[: found.start()].rstrip(" \t")
    opens_line = before[-1:] in ("", "\n") or bool(_HEADING.search(before[-20:]))
    follows_stop = opens_line or before[-1] in ".,;>。，；"
    return _Mark(*found.span(), LETTERS[PLACES[letter]], found[0].replace(letter, ""), opens_line, follows_stop)


def _list_from(first: _Mark, marks: Sequence[_Mark]) -> list[_Mark]:
    listed = [first]
    for letter in LETTERS[1:]:
        later = [mark for mark in marks if mark.letter == letter and mark.start >= listed[-1].end]
        if not (later := [mark for mark in later if mark.opens_line or mark.style == first.style]):
            break
        # In "A. B. B. A." the first B is an option's text.
        listed.append(
            max(later, key=lambda mark: (mark.opens_line, mark.follows_stop, mark.start > listed[-1].end + 1))
        )
    return listed


def _options(text: str, marks: Sequence[_Mark]) -> list[str]:
    between = [text[mark.end : following.start] for mark, following in pairwise(marks)]
    last = text[marks[-1].end :].lstrip(" ").partition("\n")[0]
    return [re.sub(r"\s*[.,;。，；]+$", "", option.strip()) for option in (*between, last)]


def with_images_at(text: str, places: Sequence[int]) -> str:
    """Each image at its number of characters into the text. As in ERQA's harness, one past the end follows the last."""
    if not any(places):
        return text
    parts, last = [], 0
    for place, number in sorted(zip(places, count(1))):
        place = place if last <= place <= len(text) else last
        parts += [text[last:place], f"<image {number}>"]
        last = place
    return "".join(parts) + text[last:]


def with_numbered_images(text: str, images: int) -> str:
    """Each bare <image> takes the next image, and goes if there is none."""
    numbers = count(1)
    return re.sub("<image>", lambda _: f"<image {number}>" if (number := next(numbers)) <= images else "", text)
