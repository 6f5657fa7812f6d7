"""Text files, JSON and JSON Lines. An encoding is never guessed, and large JSON is streamed."""

import codecs
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import ijson
import numpy as np

from seerdb.core.errors import InputError, first_line
from seerdb.datasets.collector import MAX_DEPTH, TOO_DEEP

MAX_LINE = 250_000_000  # characters; a row can hold many photographs
_BLOCK = 1 << 16
_BY_BOM = {codecs.BOM_UTF8[:2]: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}

_named: ContextVar[str | None] = ContextVar("encoding", default=None)

# No text has a NUL, so one search finds the line of a bad byte, and binary files too.
codecs.register_error("seerdb_nul", lambda error: ("\0", error.end))


@contextmanager
def with_encoding(encoding: str | None) -> Iterator[None]:
    """Within it, data with no BOM is read in the encoding that the user named, if any."""
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(f"Unknown encoding '{encoding}'. Give one such as utf-8, cp1251, shift_jis or gbk.") from None
    token = _named.set(encoding)
    try:
        yield
    finally:
        _named.reset(token)


def _blocks(path: Path, encoding: str, remedy: str) -> Iterator[str]:
    line = 1
    try:
        with path.open("rb") as file:
            encoding = _BY_BOM.get(file.peek(2)[:2], encoding)
            text = io.TextIOWrapper(file, encoding, errors="seerdb_nul")
            while block := text.read(_BLOCK):
                good, bad, _ = block.partition("\0")
                line += good.count("\n")
                if bad:
                    raise UnicodeError
                yield block
    except UnicodeError:
        name = encoding.removesuffix("-sig")
        raise InputError(f"{path}, line {line}: the text is not {name}, or has a NUL. {remedy}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_text(path: Path) -> str:
    """A file of settings or SQL, to which --encoding does not apply, with plain newlines."""
    return "".join(_blocks(path, "UTF-8", "Save the file as UTF-8."))


def read_blocks(path: Path) -> Iterator[str]:
    """A file of data, which may not fit in memory, in pieces with plain newlines."""
    remedy = (
        "Save the file as UTF-8, or name its encoding: --encoding cp1252 for Western European Windows, cp1251 for "
        "Cyrillic, and so on. In Python and in experiment files, that is `encoding`."
    )
    return _blocks(path, _named.get() or "UTF-8", remedy)


def read_lines(path: Path) -> Iterator[str]:
    """Without what joining files leaves: a BOM at a line's start, and Ctrl-Z at the end."""
    pieces: list[str] = []
    number, size = 1, 0
    for block in read_blocks(path):
        first, *others = block.split("\n")
        pieces.append(first)
        size += len(first)
        if size > MAX_LINE:
            raise InputError(
                f"{path}, line {number}: longer than the limit of {MAX_LINE:,} characters. Check the file."
            )
        if others:
            lines, pieces = ["".join(pieces), *others[:-1]], others[-1:]
            number, size = number + len(others), len(others[-1])
            yield from (line.removeprefix("\ufeff") for line in lines)
    yield "".join(pieces).removeprefix("\ufeff").removesuffix("\x1a")


_BRACKETS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class _DepthGuard:
    """Refuses runaway nesting before the parser spends memory on it, by how far the depth climbs within one block."""

    def __init__(self, path: Path) -> None:
        self._path, self._blocks = path, read_blocks(path)

    def read(self, size: int) -> bytes:
        block = next(self._blocks, "").encode() if size else b""
        depths = np.frombuffer(block.translate(_BRACKETS, _NOT_BRACKETS), np.int8).cumsum()
        if depths.size and depths.max() > MAX_DEPTH:
            raise InputError(f"{self._path}: {TOO_DEEP}")
        return block


def _stream(path: Path, parse: Callable[..., Iterator[Any]], prefix: str) -> Iterator[Any]:
    count = 0
    try:
        for entry in parse(_DepthGuard(path), prefix, use_float=True):
            count += 1
            yield entry
    except (ijson.JSONError, UnicodeError) as error:
        raise InputError(
            f"{path}, after entry {count}: not valid JSON ({first_line(error)}). If it was cut off, download it again."
        ) from None


def json_list(path: Path, key: str | None = None) -> Iterator[Any]:
    """The entries of the file's list, or of the list under one key of its object."""
    return _stream(path, ijson.items, f"{key}.item" if key else "item")


def json_members(path: Path) -> Iterator[tuple[str, Any]]:
    return _stream(path, ijson.kvitems, "")


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{repeated[:60]}' is given twice")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_no_repeats)


def _check(value: Any, room: int = MAX_DEPTH) -> None:
    if isinstance(value, str):
        value.encode()  # a lone surrogate escape is not text
    elif isinstance(value, dict | list):
        if not room:
            raise RecursionError
        members = [*value, *value.values()] if isinstance(value, dict) else value
        for inner in members:
            _check(inner, room - 1)


def parse_json(path: Path, text: str, line: int | None = None) -> Any:
    """One JSON value: a whole file's, or that on a given line of it."""
    place = f"{path}, line {line}" if line else str(path)
    try:
        value = _DECODER.decode(text)
        _check(value)
        return value
    except RecursionError:
        raise InputError(f"{place}: {TOO_DEEP}") from None
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        cause = "cut off before its end" if cut else f"not valid JSON ({error.msg} at column {error.colno})"
        raise InputError(f"{path}, line {line or error.lineno}: {cause}. Complete, correct or remove it.") from None
    except ValueError as error:
        raise InputError(f"{place}: {error}. Correct it.") from None


def json_lines(path: Path, lines: Iterable[str] | None = None) -> Iterator[tuple[str, Any]]:
    """Each line's place and value. Empty lines are passed over."""
    for number, line in enumerate(read_lines(path) if lines is None else lines, 1):
        if line.strip():
            yield f"line {number}", parse_json(path, line, number)
