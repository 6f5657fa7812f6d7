"""A table's values as text."""

import json
import math
import re
from decimal import Decimal
from typing import Any

from seerdb.reports.render.table import Table

DASH = "-"
P_VALUES = ("p", "p_holm")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def shown(table: Table, column: str, value: Any) -> str:
    """A value as people read it."""
    if value is None:
        return DASH
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and (table.rounds or table.layout.decimals is not None):
        if column in ("tau", "own_tau"):
            return f"{value:g}"
        if column in P_VALUES:
            return "<0.001" if value < 0.001 else "<0.05" if 0.0495 <= value < 0.05 else f"{value:.3f}"
        usual = 1 if re.fullmatch(table.percent, column) else 3
        text = f"{value:.{usual if table.layout.decimals is None else table.layout.decimals}f}"
        if float(text) == 0 != value and column in ("gain_low", "gain_high"):
            return f"{value:.1g}"  # which side of zero it is on is the point
        return text.removeprefix("-") if float(text) == 0 else text
    return printable(as_text(value))


def printable(text: str) -> str:
    """With control characters, which a terminal would obey, spelt out."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral() else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def as_text(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False) if isinstance(value, list | dict) else str(value)


def is_numeric(table: Table, place: int) -> bool:
    values = [row[place] for row in table.rows if row[place] is not None]
    return all(isinstance(value, int | float | Decimal) and not isinstance(value, bool) for value in values)
