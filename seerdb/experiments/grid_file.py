"""Experiment files in seerdb's own shape: datasets, models and runs, expanded into a grid with its sweeps."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from seerdb.core.errors import InputError, unknown
from seerdb.core.paths import last_word
from seerdb.core.relations import parse_families
from seerdb.core.settings import Settings
from seerdb.core.tags import checked_text
from seerdb.datasets.catalogue.entries import BUILT_IN, is_entry_path
from seerdb.datasets.collector import Source
from seerdb.datasets.files.sources import is_hub_id
from seerdb.datasets.files.yaml_files import validated
from seerdb.datasets.formats.table_columns import parse_columns
from seerdb.datasets.splits import DEV_SHARE, SIDES, SPLIT_OPTIONS
from seerdb.experiments.experiment import DatasetEntry, Experiment, Given, beside, check_grid_size
from seerdb.methods.registry import find_method
from seerdb.runners.registry import is_remote, settings_class
from seerdb.runs.spec import RunSpec, other_models, take_params
from seerdb.store.labels import label_changes

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
_OF_SPLITS = {protocol: {"split", "source", *options} for protocol, options in SPLIT_OPTIONS.items()}
_OF_SPLITS["rebuild"] = {"split", "source", "manifest"}
_OF_IMPORTS = DatasetEntry.model_fields.keys() - set().union(*_OF_SPLITS.values()) | {"seed"}
_FOLDER_SETTINGS = ("base_model", "processor", "checkpoint")


class _ModelEntry(Settings):
    model: str
    name: str | None = None  # what tables call it, and what {model} stands for
    tags: dict[str, str] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)


class _RunEntry(Settings):
    method: str
    name: str | None = Field(None, min_length=1)
    display_name: str | None = None
    note: str | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    sweep: dict[str, list[Any]] = Field(default_factory=dict)  # for settings that would take a list as it is
    datasets: list[str] | None = None
    models: list[str] | None = None
    grounder: str | None = None
    limit: int | None = Field(None, ge=1)
    settings: dict[str, Any] = Field(default_factory=dict)


class _Grid(Settings):
    datasets: list[DatasetEntry] = Field(min_length=1)
    models: list[_ModelEntry] = Field(default_factory=list)
    runs: list[_RunEntry] = Field(min_length=1)
    tags: dict[str, str] = Field(default_factory=dict)
    table: dict[str, Any] | None = None  # the options of a report, to end with

    @field_validator("datasets", "models", "runs", mode="before")
    @classmethod
    def _written_out(cls, entries: Any, about: Any) -> Any:
        """An entry may be a name alone, and a benchmark's needs no name."""
        if not isinstance(entries, list):
            return entries
        key = {"datasets": "name", "models": "model", "runs": "method"}[about.field_name]
        entries = [{key: entry} if isinstance(entry, str) else entry for entry in entries]
        return list(map(_with_default_name, entries)) if about.field_name == "datasets" else entries


def _with_default_name(entry: Any) -> Any:
    format = entry.get("format") if isinstance(entry, dict) else None
    if isinstance(format, str) and (format in BUILT_IN or is_entry_path(format)):
        return {"name": Path(format).stem} | entry
    return entry


def from_grid_file(content: dict[str, Any], path: Path, given: Given) -> Experiment:
    grid, folder = validated(_Grid, content), path.parent
    _take_given(grid, given)
    if grid.table:
        from seerdb.reports.tables.request import TableRequest

        validated(TableRequest, grid.table, "table")
    _check_halves(grid.datasets)
    runs = _expanded(grid, folder)
    for name, count in Counter(spec.name for spec in runs if spec.name).items():
        if count > 1:
            raise InputError(
                f"{count:,} runs would be named '{name}'. Put what sets them apart into the name, "
                "such as {model}, {dataset} or a swept setting."
            )
    for entry in grid.datasets:
        _check_keys(entry)
        if entry.manifest:
            entry.manifest = str(beside(folder, entry.manifest))
    written = Counter(entry.manifest for entry in grid.datasets if entry.manifest and entry.split != "rebuild")
    if shared := [file for file, count in written.items() if count > 1]:
        raise InputError(f"several splits would write the manifest {shared[0]}. Give each a file of its own.")
    return Experiment([(entry, _source(entry, folder)) for entry in grid.datasets], runs)


def _take_given(grid: _Grid, given: Given) -> None:
    if grid.models and given.model:
        raise InputError("it names its models. Add this one to them, or leave `models` out of the file.")
    if given.model:
        # Unlike the file's folders, the command's is found from the current one.
        grid.models = [_ModelEntry(model=os.path.abspath(given.model) if os.path.isdir(given.model) else given.model)]
    if not grid.models:
        raise InputError("it names no model. Give --model, or add `models`.")
    for entry in grid.runs:
        entry.limit, entry.settings = given.limit or entry.limit, entry.settings | given.settings


# Datasets.


def _check_halves(entries: list[DatasetEntry]) -> None:
    """Halves of two different partitions would share images."""
    dev, test = ({(e.source, e.seed, e.dev_share or DEV_SHARE) for e in entries if e.split == side} for side in SIDES)
    if sources := {str(each[0]) for each in dev - test} & {str(each[0]) for each in test - dev}:
        raise InputError(
            f"the dev and test halves of '{min(sources)}' would overlap. Give both the same `seed` and `dev_share`."
        )


def _check_keys(entry: DatasetEntry) -> None:
    if entry.split == "rebuild" and not entry.manifest:
        raise InputError(f"dataset '{entry.name}' needs the `manifest` to rebuild it from.")
    is_half_a_split = entry.split != "rebuild" and bool(entry.split) != bool(entry.source)
    if is_half_a_split or (entry.split and entry.format) or (entry.path and not entry.format):
        raise InputError(
            f"dataset '{entry.name}' needs `format` and `path`, or `split` and `source`, or only its name."
        )
    if entry.split:
        kind, taken = f"the split {entry.split}", _OF_SPLITS[entry.split]
    elif entry.format:
        kind, taken = "an import", _OF_IMPORTS
    else:
        kind, taken = "a stored dataset", set()
    if idle := entry.model_dump(exclude={"name", *taken}, exclude_defaults=True):
        raise InputError(f"dataset '{entry.name}': `{min(idle)}` has no effect on {kind}. Leave it out.")


def _source(entry: DatasetEntry, folder: Path) -> Source | None:
    """None for a split, or for a dataset that is already in the database."""
    if not entry.format:
        return None
    path = beside(folder, entry.path) if entry.path else Path()
    if entry.path and entry.format in ("vpt", "table") and is_hub_id(Path(entry.path)) and not path.exists():
        path = Path(entry.path)
    settings = dict(entry.settings)
    return Source(
        str(beside(folder, entry.format)) if is_entry_path(entry.format) else entry.format,
        path,
        images=beside(folder, entry.images) if entry.images else None,
        families=parse_families(entry.families) if entry.families else None,
        seed=entry.seed,
        max_per_relation=entry.max_per_relation,
        limit=entry.limit,
        skip_missing=entry.skip_missing,
        shuffle_options=entry.shuffle_options,
        params=take_params(settings) | settings,
        download=entry.download,
        mirror=entry.mirror,
        encoding=entry.encoding,
        columns=parse_columns(entry.columns),
        has_path=bool(entry.path),
    )


# Runs.


def _expanded(grid: _Grid, folder: Path) -> list[RunSpec]:
    datasets, models = [entry.name for entry in grid.datasets], [entry.model for entry in grid.models]
    entries_of = Counter(models)  # a model may be listed again with other settings
    check_grid_size(
        sum(
            len(entry.datasets or datasets) * sum(entries_of[name] for name in set(entry.models or models))
            for entry in grid.runs
        )
    )
    runs: list[RunSpec] = []
    for index, entry in enumerate(grid.runs):
        for kind, chosen, known in (("dataset", entry.datasets, datasets), ("model", entry.models, models)):
            if absent := set(chosen or []) - set(known):
                raise InputError(f"runs[{index}].{kind}s: {unknown(kind, min(absent), known)}")
        services = {name.partition(":")[0] for name in entry.models or models if is_remote(name)}
        if len(services) > 1 and "base_url" in entry.settings | entry.sweep:
            raise InputError(
                f"runs[{index}].settings.base_url would get the keys of both services. Give it under each model."
            )
        try:
            for model in grid.models:
                if not entry.models or model.model in entry.models:
                    runs += _runs_of(entry, model, entry.datasets or datasets, grid.tags, folder, len(runs))
        except InputError as error:
            raise InputError(f"runs[{index}]: {error}") from None
    return runs


def _runs_of(
    entry: _RunEntry, model: _ModelEntry, datasets: list[str], tags: dict[str, str], folder: Path, earlier: int
) -> Iterator[RunSpec]:
    """For each dataset, one run for each combination of the swept settings."""
    for key, values in entry.sweep.items():
        if not values or key in entry.settings:
            raise InputError(f"sweep.{key} needs one value or more, and must not be under `settings` too.")
    if entry.grounder and "grounder" in entry.settings | entry.sweep:
        raise InputError("`grounder` is given twice. Keep one.")
    settings = model.settings | entry.settings | ({"grounder": entry.grounder} if entry.grounder else {})
    reference = _folder_or_name(folder, model.model)
    unswept = {key: value for key, value in settings.items() if key not in entry.sweep}
    swept = _swept_settings(RunSpec(entry.method, "", reference, settings=unswept)) | entry.sweep
    check_grid_size(earlier + len(datasets) * math.prod(map(len, swept.values())))
    for dataset, *point in product(datasets, *swept.values()):
        own = settings | dict(zip(swept, point, strict=True))
        words = own | {"model": model.name or _last_word(model.model), "dataset": dataset}
        words |= {"method": _last_word(entry.method)}
        if isinstance(grounder := own.get("grounder"), str):
            words["grounder"] = _last_word(grounder)
            if entry.grounder or "grounder" in swept:
                own["grounder"] = _folder_or_name(folder, grounder)
        labels = label_changes(
            {key: _filled(text, words) for key, text in (tags | model.tags | entry.tags).items()},
            entry.note and _filled(entry.note, words, is_strict=False),
            entry.display_name and _filled(entry.display_name, words),
        )
        yield RunSpec(
            entry.method,
            dataset,
            reference,
            entry.name and _filled(entry.name, words),
            entry.limit,
            _with_folders(folder, own),
            file_labels=labels | {("model_name", ""): model.name and checked_text("name", model.name)},
        )


def _folder_or_name(folder: Path, written: str) -> str:
    return str(beside(folder, written)) if beside(folder, written).is_dir() else written


def _with_folders(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """A fine-tune's base and processor may lie beside the file too."""
    places = [key for key in settings if key.rpartition(".")[2] in _FOLDER_SETTINGS and not key.startswith("params.")]
    return settings | {key: _folder_or_name(folder, settings[key]) for key in places if isinstance(settings[key], str)}


# Sweeps: a list where a setting takes one value makes a run of each. Placeholders tell those runs apart.


def _swept_settings(spec: RunSpec) -> dict[str, list[Any]]:
    """Only a list that its setting would refuse is a sweep, so `controls: [a, b]` is one run."""
    lists = {key: value for key, value in spec.settings.items() if isinstance(value, list) and value}
    if not lists:
        return {}
    single = replace(spec, settings=spec.settings | {key: values[0] for key, values in lists.items()})
    others = {role: settings_class(name) for role, name in other_models(single).items()}
    owners = [find_method(spec.method).settings, settings_class(spec.model), *others.values()]
    swept = {}
    for key, values in lists.items():
        role, _, rest = key.partition(".")
        kinds, name = ([others[role]], rest) if rest and role in others else (owners, key)
        owner = next((kind for kind in kinds if name in kind.model_fields), None)
        if name.startswith(("prompt.", "prompts.")) or (owner and _refuses(owner, name, values)):
            swept[key] = values
    return swept


def _refuses(kind: type[Settings], name: str, values: list[Any]) -> bool:
    try:
        kind.model_validate({name: values})
    except ValidationError as error:
        # A fault of one member, such as a word among numbers, is the list's own and makes no sweep.
        places = [problem["loc"] for problem in error.errors() if problem["loc"][:1] == (name,)]
        has_bad_member = any(isinstance(step, int) for place in places for step in place)
        return bool(places) and (not has_bad_member or _are_lists(values))
    except InputError:
        return _are_lists(values)
    except (TypeError, AttributeError):  # from a validator that never expected a list
        return True
    except KeyError:  # from one that reads a setting which is left out here
        return False
    return False


def _are_lists(values: list[Any]) -> bool:
    return all(isinstance(value, list) for value in values)


def _filled(template: str, values: Mapping[str, Any], is_strict: bool = True) -> str:
    """With each {NAME} replaced. `{{` is a brace. Unless `is_strict`, other text in braces stays."""

    def value_of(found: re.Match[str]) -> str:
        if found[1] in values:
            return _as_text(values[found[1]])
        if is_strict and found[1] is not None:
            raise unknown("placeholder", found[0], (f"{{{name}}}" for name in values))
        return found[0][0] if is_strict else found[0]

    return _PLACEHOLDER.sub(value_of, template)


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(_as_text, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _last_word(model: str) -> str:
    return last_word(model.rstrip("/\\"))
