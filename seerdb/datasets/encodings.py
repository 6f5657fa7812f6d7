"""Text files in the encodings that editors and spreadsheets save."""

import codecs
import re
from pathlib import Path

from seerdb.core.errors import InputError

MAX_LINE = 16_000_000  # characters
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, from a file's first bytes: by its mark, or by the zeros in its ASCII."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0:200:2].count(0), start[1:200:2].count(0)
    if max(even, odd) > len(start[:200]) / 4 > min(even, odd) * 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def read_text(path: Path) -> str:
    """The file's text with plain newlines. What is not Unicode is taken as Windows-1252."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    wide = wide_encoding(data)
    try:
        text = data.decode(wide or "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        if (
            wide
            or data.startswith(codecs.BOM_UTF8)
            or _UTF8_SEQUENCE.search(data)
            or re.search(rb"[\x81\x8d\x8f\x90\x9d]", data)
        ):
            raise InputError(
                f"{path}, line {line}: the text is binary, damaged or in a mix of encodings. Save it as UTF-8."
            ) from None
        text = data.decode("cp1252")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text.")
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
