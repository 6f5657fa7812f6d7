"""What tables and figures call runs, where their own names would be too long to read."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from seerdb.core.hashing import canonical_json, digest
from seerdb.core.paths import is_absolute_path, portable, short_names
from seerdb.methods.registry import METHODS, settings_as_run
from seerdb.reports.context import Context, RunFacts
from seerdb.reports.render.table import RunLabel, Table
from seerdb.runners.local.checkpoint import LocalSettings

# Short texts that tell models and runs apart, where a run's name would be too long to read.

_CHECKPOINT = re.compile(r"(.+)[\\/]checkpoint-([0-9]{1,18})[\\/]?")
_LONGEST_VALUE = 24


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
            labels[run.run] = ", ".join([method] * has_methods + settings)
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
    text = portable(value) if isinstance(value, str) else json.dumps(portable(value), ensure_ascii=False)
    text = (
        re.split("[/:]", text)[-1] if isinstance(value, str) and len(text) > _LONGEST_VALUE else text
    )  # a model's name
    return f"{key}={text if len(text) <= _LONGEST_VALUE else digest(value)[:6]}"


# What a printed page calls a table's runs.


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
