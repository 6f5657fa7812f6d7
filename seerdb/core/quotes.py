"""A number quoted from other work, and how its source is cited."""

import re
from typing import NamedTuple

_KEY = r"(?!(?i:https?:|www\.|arxiv:|doi:))[A-Za-z][A-Za-z0-9_:./+-]*"
_KEYS = re.compile(rf"@?({_KEY})|\[@({_KEY})\]|\\cite[pt]?\{{({_KEY}(?:, *{_KEY})*)\}}")


class Quote(NamedTuple):
    model: str
    dataset: str
    score: float  # in percent
    source: str
    metric: str | None = None  # None for its benchmark's own

    @property
    def subject(self) -> tuple[str | None, ...]:
        """What can have only one score."""
        return self.model, comparable(self.dataset), cited(self.source), self.metric


def citation_key(source: str) -> str | None:
    """One word is a key, unless it is an address. So is what stands in a \\cite. All else is text."""
    found = _KEYS.fullmatch(source)
    return next(filter(None, found.groups())).replace(" ", "") if found else None


def cited(source: str) -> str:
    """A key as Pandoc writes it, which LaTeX tables turn into a citation."""
    return f"[@{key}]" if (key := citation_key(source)) else source


def comparable(dataset: str) -> str:
    """Papers write CV-Bench for cvbench."""
    return re.sub(r"[\s_-]", "", dataset.casefold())
