"""What a method offers so that its stored replies can be read again, with no model and no image."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

from seerdb.core.plans import Reading
from seerdb.core.requests import Result
from seerdb.core.samples import Item


class Regraded(NamedTuple):
    role: str
    reading: Reading | None
    is_settled: bool = True  # false while its reading waits for a request


@runtime_checkable
class Regrades(Protocol):
    def take_grader(self, name: str | None) -> str:
        """Use this grader, or the one that the run should have. Returns its name."""

    def readings(self, item: Item, replies: Mapping[str, Result]) -> Iterator[Regraded]:
        """One for each step that the sample still needs, given its replies by role."""
