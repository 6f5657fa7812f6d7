"""Short texts for models and settings that still tell them apart, and the order that people expect of them."""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from seerdb.core.paths import last_part, short_names

if TYPE_CHECKING:
    from seerdb.reports.context import RunFacts

NONE = "(none)"
_DECLARED = ("declared_version", "version", "arguments")
_DIGESTS = ("weights", "code")
_NUMBERS = re.compile(
    r"(?P<version>(?<=v)(?<![a-z]v)\d+(?:\.\d+)*|\d+(?:\.\d+){2,})|(?P<number>(?:(?<==)-)?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
)


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def natural_key(text: str) -> tuple[Any, ...]:
    """Numbers first, by size. Within other texts too, where v1.10 and 2.1.0 are versions and a hyphen is no minus."""
    if (number := as_number(text)) is not None:
        return 1, number, text
    parts: list[Any] = _NUMBERS.split(text.casefold())  # text, version, number, text, ...
    sizes = [
        [float(step) for step in version.split(".")] if version else [float(amount)]
        for version, amount in zip(parts[1::3], parts[2::3], strict=True)
    ]
    return 0 if text == NONE else 2, list(zip_longest(parts[::3], sizes, fillvalue=[])), text


def value_text(value: Any) -> str:
    """Of a setting. A list has no commas, since those separate the values to keep."""
    if value is None or value == [] or value == {}:
        return NONE
    if isinstance(value, list):
        return "+".join(map(value_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def model_labels(runs: Sequence[RunFacts], shown: Callable[[RunFacts], Hashable]) -> dict[str, str]:
    """By run. Checkpoints under one name each get a word more, unless what else is `shown` of runs tells them apart."""
    short = short_names(run.model_label for run in runs)
    labels: dict[str, str] = {}
    for model in short:
        checkpoints = _by_checkpoint([run for run in runs if run.model_label == model])
        seen = [value for own in checkpoints for value in set(map(shown, own))]
        words = [""] * len(checkpoints) if len(seen) == len(set(seen)) else _differences(checkpoints)
        for own, word in zip(checkpoints, words, strict=True):
            labels |= {run.run: f"{short[model]} ({word})" if word else short[model] for run in own}
    return labels


def _by_checkpoint(runs: Sequence[RunFacts]) -> list[list[RunFacts]]:
    groups: list[list[RunFacts]] = []
    for run in sorted(runs, key=lambda run: natural_key(run.run)):
        if same := next((group for group in groups if all(map(run.has_model_of, group))), None):
            same.append(run)
        else:
            groups.append([run])
    return groups


def _differences(checkpoints: Sequence[Sequence[RunFacts]]) -> list[str]:
    """For each, the first thing in which all of them differ; failing that, its number."""
    found: dict[str, list[str]] = defaultdict(list)
    for runs in checkpoints:
        identity = json.loads(next((run.identity for run in runs if run.identity), "{}"))
        for key in _DECLARED:
            found[key].append(_declared_text(identity.get(key)))
        for key in _DIGESTS:
            found[key].append(str(identity.get(key) or "")[:7])
    distinct = (words for words in found.values() if len(set(words)) == len(checkpoints))
    return next(distinct, [str(number + 1) for number in range(len(checkpoints))])


def _declared_text(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={last_part(value_text(inner))}" for name, inner in sorted(value.items()))
    return "" if value is None else str(value)
