"""Reading one value the way that people and spreadsheets write it."""

import ast
import json
import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

from seerdb.core.boxes import Box
from seerdb.datasets.collector import BadRow, shortened

PANDAS_GAP = "nan"  # an empty cell, after astype(str)
VIDEO_ENDING = re.compile(r"\.(mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv|flv|ogv|ts)$", re.IGNORECASE)
# With what spreadsheets write for TRUE and FALSE in other languages.
_YES = {"yes", "y", "true", "wahr", "vrai", "verdadero", "vero", "waar"}
_NO = {"no", "n", "false", "falsch", "faux", "falso", "onwaar"}


def text(value: Any) -> str:
    """A cell as trimmed text. A whole number stays whole, whichever type the file gave it."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | dict | bytes):
        raise BadRow(f"{shortened(str(value))} is not a single value. Give text or a number.")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def name(value: Any) -> str:
    """Text that goes into a prompt: one spelling for accents and for white space."""
    return " ".join(unicodedata.normalize("NFC", text(value)).split())


def path(value: Any) -> str:
    return re.sub(r"^(\./)+", "", text(value).replace("\\", "/"))


def maybe_yes_no(value: Any) -> str | None:
    word = text(value).lower().rstrip(".")
    if word in _YES or re.fullmatch(r"1([.,]0+)?", word):
        return "yes"
    return "no" if word in _NO or re.fullmatch(r"0([.,]0+)?", word) else None


def yes_no(value: Any, column: str = "answer") -> str:
    answer = maybe_yes_no(value)
    if answer is None:
        raise BadRow(f"{column} '{shortened(text(value))}' is not yes/no, true/false or 1/0. Correct it.")
    return answer


def written_list(value: Any) -> Any:
    """The list that a cell writes out, or else the value as it is."""
    if isinstance(value, str) and _LIST_OPENING.match(value) and (values := _parse_list(value.strip())) is not None:
        return values
    return value


def places(value: Any) -> list[str]:
    """A list, a list written out in a cell, or `a|b`, with its empty places."""
    value = written_list(value)
    return [name(part) for part in (value if isinstance(value, list | tuple) else text(value).split("|"))]


def options(value: Any) -> list[str]:
    return [part for part in places(value) if part]


def whole(number: str) -> str:
    """pandas writes 2 as 2.0 in a column that has a fraction or a gap. It never writes 007 or 3.50."""
    return number[:-2] if number.endswith(".0") and re.fullmatch(r"-?(0|[1-9][0-9]*)\.0", number) else number


def box(value: Any, column: str) -> Box | None:
    if isinstance(value, str) and "(" in value:  # as in array([1, 2, 3, 4]); the rest is quicker to split
        value = written_list(value)
    if not isinstance(value, list | tuple):
        inner = text(value).strip("[]() ")
        if not inner:
            return None
        value = re.split(r"\s*[;|]\s*|,\s+|\s+", inner)  # first as if commas were decimal points
        value = [part.replace(",", ".") for part in value] if len(value) == 4 else re.split(r"\s*,\s*", inner)
    try:
        found = Box(*map(float, value))
    except (TypeError, ValueError):
        raise BadRow(f"{column} is not four numbers. Write it as [x1, y1, x2, y2].") from None
    if not all(map(math.isfinite, found)) or found.width < 0 or found.height < 0:
        raise BadRow(f"{column} {list(found)} is not [x1, y1, x2, y2]. If it is [x, y, width, height], convert it.")
    if 0 < max(found) <= 1:
        raise BadRow(f"{column} {list(found)} seems to be in shares of the image. Give it in pixels.")
    return found


# Lists as JSON, Python or NumPy print them, which is how pandas saves a column of lists as text.

_LIST_OPENING = re.compile(r"\s*(\[|(np\.)?array\(\[|tensor\(\[)")

_STRING = r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*["]"""
# A value's end, and the gap if another value follows with no comma. Strings match whole, so their spaces are no gaps.
_VALUE_END = re.compile(rf"""({_STRING}|[\w.]+|[\])}}])((?<=['"])(?=['"])|\s+(?=[\w.'"\[({{]|[-+][\d.]))?""")
_WRAPPER = re.compile(r"array|tensor|str_|u?int\d+|float\d+")


def _parse_list(text: str) -> list[Any] | None:
    """None if the text is no list."""
    with suppress(ValueError, RecursionError):
        return list(json.loads(text))
    try:
        values = _value(ast.parse(_VALUE_END.sub(_with_comma, text), mode="eval").body)
    except (ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
        return None
    if not isinstance(values, list) or values == [...]:
        return None
    if ... in values:
        raise BadRow(
            f"the list {shortened(' '.join(text.split()))} has '...' in place of some values. "
            "Save the table as Parquet or JSON Lines, or call .tolist() on each array first."
        )
    return values


def _with_comma(found: re.Match[str]) -> str:
    """Without it, Python would join 'sofa' 'couch' into one word."""
    if found[2] == "":
        raise ValueError("two strings touch, as in 'it''s'")
    return f"{found[1]}," if found[2] else found[1]


def _value(node: ast.expr) -> Any:
    """As `ast.literal_eval`, with NumPy's wrappers taken off."""
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items):
            return [_value(item) for item in items]
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [inner]) if _WRAPPER.fullmatch(name):
            return _value(inner)
        case ast.Name("nan"):
            return None
    return ast.literal_eval(node)
