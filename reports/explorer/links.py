"""The gallery filters behind the rows and cells of any method's tables."""

from collections.abc import Mapping
from typing import Any

EQUAL = ("relation", "family", "subset", "source", "answer", "prediction", "n_options", "answer_position")
_BY_COLUMN: dict[str, dict[str, str]] = {
    "n": {},
    "accuracy": {"outcome": "right"},
    **{outcome: {"outcome": outcome} for outcome in ("fixed", "broken", "failed", "pending", "unparsed")},
}


def row_filters(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: record[name] for name in (*EQUAL, "policy", "risk") if record.get(name) not in (None, "all")}


def cell_filters(row: dict[str, Any], column: str) -> dict[str, Any] | None:
    """None if no set of samples is behind the column."""
    return row | _BY_COLUMN[column] if column in _BY_COLUMN else None
