"""Where two runs' settings, or their models' identities, differ."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class _Absent:
    def __repr__(self) -> str:
        return "not set"


_ABSENT = _Absent()


class Change(NamedTuple):
    name: str  # with dots, for a part of a mapping
    before: Any
    after: Any


def changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[Change]:
    for key in {**old, **new}:
        before, after = old.get(key, _ABSENT), new.get(key, _ABSENT)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from changes(before, after, f"{prefix}{key}.")
        elif before != after:
            yield Change(f"{prefix}{key}", before, after)
