"""Reading text files. An encoding is never guessed: the same bytes are other words in each code page."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from seerdb.core.errors import InputError

MAX_LINE = 250_000_000  # characters; a row can hold many photographs
_BLOCK = 1 << 16
_BY_BOM = {codecs.BOM_UTF8[:2]: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}

_named: ContextVar[str | None] = ContextVar("encoding", default=None)

# No text has a NUL, so one search finds the line of a bad byte, and binary files too.
codecs.register_error("seerdb_nul", lambda error: ("\0", error.end))


@contextmanager
def reading_as(encoding: str | None) -> Iterator[None]:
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
