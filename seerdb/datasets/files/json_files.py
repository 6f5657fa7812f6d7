"""JSON and JSON Lines. Publishers' files are streamed, since some are larger than a laptop's spare memory."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import ijson
import numpy as np

from seerdb.core.errors import InputError, first_line
from seerdb.datasets.collector import MAX_DEPTH, TOO_DEEP
from seerdb.datasets.files.encodings import read_blocks, read_lines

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
