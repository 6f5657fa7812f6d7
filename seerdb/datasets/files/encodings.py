"""Text files in the encodings that editors and spreadsheets save."""

import codecs
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from seerdb.core.errors import InputError

log = logging.getLogger("seerdb")

MAX_LINE = 16_000_000  # characters
_GUESS = "cp1252"
_NOT_ASCII = re.compile(rb"[\x80-\xff][^\r\n]*")
_REMEDY = "Save it as UTF-8, or give its encoding: --encoding NAME, where the command takes it."

_named: ContextVar[str | None] = ContextVar("encoding", default=None)
_warned: ContextVar[set[Path] | None] = ContextVar("warned", default=None)


@contextmanager
def reading_as(encoding: str | None) -> Iterator[None]:
    """Within it, a file with no Unicode mark is read in the encoding that the user named, if any."""
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"Unknown encoding '{encoding}'. Give one such as utf-8, cp1251, shift_jis or gbk.") from None
    named, warned = _named.set(encoding and codecs.lookup(encoding).name), _warned.set(set())
    try:
        yield
    finally:
        _named.reset(named)
        _warned.reset(warned)


def likely_encodings(start: bytes) -> list[str]:
    """Those to try on a file with these first bytes, in order."""
    marked = json.detect_encoding(start)  # also knows UTF-16 and UTF-32 without a mark
    if marked != "utf-8":
        return [marked.removesuffix("-sig")]
    return [named] if (named := _named.get()) else ["utf-8", _GUESS]


def _decoded(path: Path, data: bytes) -> str:
    encodings = likely_encodings(data[:4])
    # The first line that is not ASCII decides, so that one damaged byte later does not turn UTF-8 into another encoding.
    if len(encodings) > 1 and not data.isascii() and (sample := _NOT_ASCII.search(data)):
        from bs4.dammit import UnicodeDammit

        found = UnicodeDammit(sample[0], encodings).original_encoding
        encodings = [_GUESS] if found == _GUESS else encodings
    try:
        text = data.decode(encodings[0])
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not valid {encodings[0]}. {_REMEDY}") from None
    if encodings == [_GUESS] and _named.get() is None and "\0" not in text:
        _warn_of_guess(path, text)
    return text


def _warn_of_guess(path: Path, text: str) -> None:
    warned = _warned.get()
    if warned is None or path not in warned:
        place = next(place for place, character in enumerate(text) if not character.isascii())
        line, excerpt = (
            text.count("\n", 0, place) + 1,
            text[max(0, place - 15) : place].split("\n")[-1] + text[place : place + 30].splitlines()[0],
        )
        log.warning(
            f"{path} is not Unicode, and was read as Windows-1252. Line {line} has {excerpt!r}. If that is wrong: {_REMEDY}"
        )
    if warned is not None:
        warned.add(path)


def read_text(path: Path) -> str:
    """The file's text with plain newlines."""
    try:
        text = _decoded(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise InputError(f"{path} is not a text file. {_REMEDY}")
    return (
        text.replace("\ufeff", "")
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace("\r", "\n")
        .removesuffix("\x1a")
    )


def split_lines(path: Path, text: str) -> list[str]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise InputError(
                f"{path}, line {number}: longer than the limit of {MAX_LINE:,} characters. Check the file."
            )
    return lines
