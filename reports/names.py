"""What tables and figures call models, runs and settings, and the order in which they list them."""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from seerdb.core.hashing import canonical_json, digest
from seerdb.core.paths import is_absolute_path, last_part, portable, short_names
from seerdb.methods.registry import METHODS, settings_as_run
from seerdb.reports.render.table import RunLabel, Table
from seerdb.runners.local.checkpoint import LocalSettings

if TYPE_CHECKING:
    from seerdb.reports.context import Context, RunFacts

NONE = "(none)"
_DECLARED = ("declared_version", "version", "arguments")
_DIGESTS = ("weights", "code")
_CHECKPOINT = re.compile(r"(.+)[\\/]checkpoint-([0-9]{1,18})[\\/]?")
_LONGEST_VALUE = 24
_NUMBERS = re.compile(
    r"(?P<version>(?<=v)(?<![a-z]v)\d+(?:\.\d+)*|\d+(?:\.\d+){2,})|(?P<number>(?:(?<==)-)?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
)


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


@lru_cache(maxsize=10_000)
def natural_key(text: str) -> tuple[Any, ...]:
    """Numbers first, by size. Within other texts too, where v1.10 and 2.1.0 are versions and a hyphen is no minus.

    No one mode of natsort puts both lr0.25 before lr0.5 and v1.9 before v1.10.
    """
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
    """Runs of one identity go together, so only the first of them is compared."""
    alike = defaultdict(list)
    for run in sorted(runs, key=lambda run: natural_key(run.run)):
        alike[run.model, run.identity].append(run)
    groups: list[list[RunFacts]] = []
    for run, *_ in alike.values():
        if same := next((group for group in groups if all(map(run.has_model_of, group))), None):
            same.append(run)
        else:
            groups.append([run])
    return [[run for first in group for run in alike[first.model, first.identity]] for group in groups]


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


def checkpoint_of(model: str) -> tuple[str, int | None]:
    """The training folder and step of a `checkpoint-N`. Any other model stands for itself, and has no step."""
    found = _CHECKPOINT.fullmatch(model) if is_absolute_path(model) else None
    return (found[1], int(found[2])) if found else (model, None)


def folder_names(models: Iterable[str]) -> dict[str, str]:
    """Short names, in which a checkpoint keeps its training's."""
    return short_names(models, fewest_parts=lambda model: 1 if checkpoint_of(model)[1] is None else 2)


def variants(runs: Sequence[RunFacts], ignored: Collection[str] = (), as_one_model: bool = False) -> dict[str, str]:
    """By run: its method, and as few settings as tell apart the runs of one model on one dataset."""
    runs = [replace(run, settings=settings_as_run(run.reference, run.model, run.settings)) for run in runs]
    has_methods, labels = len({run.method for run in runs}) > 1, {}
    for method in {run.method for run in runs}:
        own, rivals = [run for run in runs if run.method == method], defaultdict(list)
        for run in own:
            rivals[run.dataset, as_one_model or run.model_label].append(run)
        known = {key for run in own for key in run.settings}.difference(LocalSettings.operational, ignored)
        additive = METHODS[own[0].reference].settings.additive if own[0].reference in METHODS else ()
        keys = _telling_keys(list(rivals.values()), known, additive)
        for run in own:
            settings = [_setting(key, run.settings[key]) for key in keys if run.settings.get(key) is not None]
            labels[run.run] = ", ".join(filter(None, [method, *settings] if has_methods else settings))
    return labels


def _telling_keys(groups: list[list[RunFacts]], known: set[str], additive: Collection[str]) -> list[str]:
    """Settings that follow from another say nothing more, and are left out. Those that change no answer come last."""

    def kinds(keys: list[str]) -> int:
        return sum(len({canonical_json([run.settings.get(key) for key in keys]) for run in group}) for group in groups)

    def unset(key: str) -> int:
        return sum(run.settings.get(key) is None for group in groups for run in group)

    chosen: list[str] = []
    # Of those that tell as much, one that is always set and not a number is the likelier cause.
    is_number = {key: any(type(run.settings.get(key)) in (int, float) for g in groups for run in g) for key in known}
    candidates = sorted(known, key=lambda key: (unset(key), is_number[key], key))
    for offered in ([key for key in candidates if key not in additive], candidates):
        while kinds(chosen) < kinds(offered):
            chosen.append(max(offered, key=lambda key: kinds([*chosen, key])))
    return sorted(chosen)


def _setting(key: str, value: Any) -> str:
    if key == "params" and isinstance(value, dict):  # a class's arguments, by their own names
        return ", ".join(_setting(name, inner) for name, inner in sorted(value.items()))
    text = (
        value_text(portable(value))
        if isinstance(value, str | list)
        else json.dumps(portable(value), ensure_ascii=False)
    )
    if isinstance(value, str) and len(text) > _LONGEST_VALUE:
        text = re.split("[/:]", text)[-1]  # a model's name
    return f"{key}={text if len(text) <= _LONGEST_VALUE else digest(value)[:6]}"


def label_runs(context: Context, table: Table, names: Mapping[str, str] | None = None) -> None:
    """`names` has the user's own for runs, models and datasets."""
    runs, own = list(map(context.facts, table.runs)), names or {}
    folders, variant_of = folder_names({run.model for run in runs if is_absolute_path(run.model)}), variants(runs)
    for run in runs:
        name = own.get(run.run) or run.display_name
        model = own.get(run.model_label) or own.get(run.model) or run.model_name or folders.get(run.model)
        table.run_labels[run.run] = RunLabel(
            run.model, own.get(run.dataset, run.dataset), variant_of[run.run], name, model
        )
