"""Text files in the encodings that editors and spreadsheets save."""

import codecs
import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from seerdb.core.errors import InputError

log = logging.getLogger("seerdb")

MAX_LINE = 16_000_000  # characters
MAX_SHEET_LINE = 250_000_000  # a row of a TSV file can hold many photographs
_BLOCK = 1 << 20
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


def _guessed(encodings: list[str], data: bytes) -> list[str]:
    """The first line that is not ASCII decides, so that one damaged byte later does not turn UTF-8 into another encoding."""
    if len(encodings) == 1 or data.isascii() or not (sample := _NOT_ASCII.search(data)):
        return encodings
    from bs4.dammit import UnicodeDammit

    return [_GUESS] if UnicodeDammit(sample[0], encodings).original_encoding == _GUESS else encodings[:1]


def _decoded(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        encodings, lines = likely_encodings(file.peek(4)[:4]), 0
        decoder = codecs.getincrementaldecoder(encodings[0])()
        while data := file.read(_BLOCK) + file.readline(_BLOCK):
            is_guess = len(encodings) > 1 and (encodings := _guessed(encodings, data)) == [_GUESS]
            decoder = codecs.getincrementaldecoder(_GUESS)() if is_guess else decoder
            try:
                text = decoder.decode(data, final=not file.peek(1))
            except UnicodeDecodeError as error:
                line = lines + error.object.count(b"\n", 0, error.start) + 1
                raise InputError(f"{path}, line {line}: the text is not valid {encodings[0]}. {_REMEDY}") from None
            if "\0" in text:
                raise InputError(f"{path} is not a text file. {_REMEDY}")
            if is_guess:
                _warn_of_guess(path, text, lines)
            lines += text.count("\n")
            yield text


def _warn_of_guess(path: Path, text: str, lines_before: int) -> None:
    warned = _warned.get()
    if warned is None or path not in warned:
        place = next(place for place, character in enumerate(text) if not character.isascii())
        line, excerpt = (
            lines_before + text.count("\n", 0, place) + 1,
            text[max(0, place - 15) : place].split("\n")[-1] + text[place : place + 30].splitlines()[0],
        )
        log.warning(
            f"{path} is not Unicode, and was read as Windows-1252. Line {line} has {excerpt!r}. If that is wrong: {_REMEDY}"
        )
    if warned is not None:
        warned.add(path)


def _blocks(path: Path) -> Iterator[str]:
    """The file's text in pieces, with plain newlines."""
    end = ""
    try:
        for block in _decoded(path):
            block = end + block.replace("\ufeff", "")
            text = block.rstrip("\r\x1a")  # what these are depends on what follows
            end = block[len(text) :]
            yield _plain(text)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    yield _plain(end).removesuffix("\x1a")


def _plain(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: Path) -> str:
    """The file's text with plain newlines."""
    return "".join(_blocks(path))


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a file that may not fit in memory."""
    pieces: list[str] = []
    number = 1
    for block in _blocks(path):
        first, *others = block.split("\n")
        pieces.append(first)
        if sum(map(len, pieces)) > MAX_SHEET_LINE:
            raise _too_long(path, number, MAX_SHEET_LINE)
        if others:
            line, pieces = "".join(pieces), [others[-1]]
            number += len(others)
            yield line
            yield from others[:-1]
    yield "".join(pieces)


def within_limit(path: Path, lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise _too_long(path, number, MAX_LINE)
        yield line


def split_lines(path: Path, text: str) -> list[str]:
    return list(within_limit(path, text.split("\n")))


def _too_long(path: Path, number: int, limit: int) -> InputError:
    return InputError(f"{path}, line {number}: longer than the limit of {limit:,} characters. Check the file.")
