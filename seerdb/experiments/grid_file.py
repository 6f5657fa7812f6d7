"""Experiment files in seerdb's own shape: datasets, models and runs."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from seerdb.core.errors import InputError, unknown
from seerdb.core.relations import parse_families
from seerdb.core.settings import Settings
from seerdb.core.tags import checked_text
from seerdb.datasets.catalogue.entries import is_entry_path
from seerdb.datasets.collector import Source
from seerdb.datasets.files.sources import is_hub_id
from seerdb.datasets.files.yaml_files import validated
from seerdb.datasets.formats.table_columns import parse_columns
from seerdb.datasets.splits import DEV_SHARE, SIDES
from seerdb.experiments.experiment import DatasetEntry, Experiment, beside, check_grid_size
from seerdb.methods.registry import find_method
from seerdb.runners.registry import is_remote, settings_class
from seerdb.runs.spec import RunSpec, other_models
from seerdb.store.tags import label_changes

# Sweeps: a list where a setting takes one value makes a run of each. Also the placeholders that tell those runs apart.

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


def swept_settings(spec: RunSpec) -> dict[str, list[Any]]:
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
    except KeyError:  # from one that reads a setting which this trial leaves out
        return False
    return False


def _are_lists(values: list[Any]) -> bool:
    return all(isinstance(value, list) for value in values)


def filled(template: str, values: Mapping[str, Any], is_strict: bool = True) -> str:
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


def last_word(model: str) -> str:
    return re.split(r"[/\\:]", model.rstrip("/\\"))[-1]


# Experiment files in seerdb's own shape: datasets, models and runs.

_OF_HALVES = {"split", "source", "seed", "dev_share", "allow_short"}
_OF_SPLITS = {"split", "source", "seed", "per_relation", "exclude", "allow_short"}
_OF_IMPORTS = DatasetEntry.model_fields.keys() - _OF_HALVES - _OF_SPLITS | {"seed"}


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
    models: list[_ModelEntry] = Field(min_length=1)
    runs: list[_RunEntry] = Field(min_length=1)
    tags: dict[str, str] = Field(default_factory=dict)

    @field_validator("datasets", "models", "runs", mode="before")
    @classmethod
    def _names_alone(cls, entries: Any, about: Any) -> Any:
        key = {"datasets": "name", "models": "model", "runs": "method"}[about.field_name]
        return (
            [{key: entry} if isinstance(entry, str) else entry for entry in entries]
            if isinstance(entries, list)
            else entries
        )


def _folder_or_name(folder: Path, written: str) -> str:
    return str(beside(folder, written)) if beside(folder, written).is_dir() else written


def _with_folders(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """A fine-tune's base and processor may lie beside the file too."""
    places = [
        key
        for key in settings
        if key.rpartition(".")[2] in ("base_model", "processor", "checkpoint") and not key.startswith("params.")
    ]
    return settings | {key: _folder_or_name(folder, settings[key]) for key in places if isinstance(settings[key], str)}


def _check_halves(entries: list[DatasetEntry]) -> None:
    """Halves of two different partitions would share images."""
    dev, test = ({(e.source, e.seed, e.dev_share or DEV_SHARE) for e in entries if e.split == side} for side in SIDES)
    for source in sorted({str(each[0]) for each in dev - test} & {str(each[0]) for each in test - dev}):
        raise InputError(
            f"the dev and test halves of '{source}' would overlap. Give both the same `seed` and `dev_share`."
        )


def from_grid_file(content: dict[str, Any], path: Path) -> Experiment:
    grid, folder = validated(_Grid, content), path.parent
    datasets, models = [entry.name for entry in grid.datasets], [entry.model for entry in grid.models]
    entries_of = Counter(models)  # a model may be listed again with other settings
    check_grid_size(
        sum(
            len(entry.datasets or datasets) * sum(entries_of[name] for name in set(entry.models or models))
            for entry in grid.runs
        )
    )
    _check_halves(grid.datasets)
    runs: list[RunSpec] = []
    for index, entry in enumerate(grid.runs):
        for kind, chosen, known in (("dataset", entry.datasets, datasets), ("model", entry.models, models)):
            for name in set(chosen or []) - set(known):
                raise InputError(f"runs[{index}].{kind}s: {unknown(kind, name, known)}")
        services = {name.partition(":")[0] for name in entry.models or models if is_remote(name)}
        if len(services) > 1 and "base_url" in entry.settings | entry.sweep:
            raise InputError(
                f"runs[{index}].settings.base_url would get the keys of both services. Give it under each model."
            )
        try:
            for model in (model for model in grid.models if not entry.models or model.model in entry.models):
                runs += _runs_of(entry, model, entry.datasets or datasets, grid.tags, folder, len(runs))
        except InputError as error:
            raise InputError(f"runs[{index}]: {error}") from None
    for name, count in Counter(spec.name for spec in runs if spec.name).items():
        if count > 1:
            raise InputError(
                f"{count:,} runs would be named '{name}'. Put what sets them apart into the name, "
                "such as {model}, {dataset} or a swept setting."
            )
    return Experiment([(entry, _source(entry, folder)) for entry in grid.datasets], runs)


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
    swept = swept_settings(RunSpec(entry.method, "", reference, settings=unswept)) | entry.sweep
    check_grid_size(earlier + len(datasets) * math.prod(map(len, swept.values())))
    for dataset, *point in product(datasets, *swept.values()):
        own = settings | dict(zip(swept, point, strict=True))
        words = own | {"model": model.name or last_word(model.model), "dataset": dataset}
        words |= {"method": last_word(entry.method)}
        if isinstance(grounder := own.get("grounder"), str):
            words["grounder"] = last_word(grounder)
            if entry.grounder or "grounder" in swept:
                own["grounder"] = _folder_or_name(folder, grounder)
        labels = label_changes(
            {key: filled(text, words) for key, text in (tags | model.tags | entry.tags).items()},
            entry.note and filled(entry.note, words, is_strict=False),
            entry.display_name and filled(entry.display_name, words),
        )
        yield RunSpec(
            entry.method,
            dataset,
            reference,
            entry.name and filled(entry.name, words),
            entry.limit,
            _with_folders(folder, own),
            file_labels=labels | {("model_name", ""): model.name and checked_text("name", model.name)},
        )


def _source(entry: DatasetEntry, folder: Path) -> Source | None:
    """None for a split, or for a dataset that is already in the database."""
    if bool(entry.split) != bool(entry.source) or (entry.split and entry.format) or (entry.path and not entry.format):
        raise InputError(
            f"dataset '{entry.name}' needs `format` and `path`, or `split` and `source`, or only its name."
        )
    taken = (
        _OF_HALVES if entry.split in SIDES else _OF_SPLITS if entry.split else _OF_IMPORTS if entry.format else set()
    )
    for key in sorted(entry.model_dump(exclude={"name", *taken}, exclude_defaults=True)):
        kind = f"the split {entry.split}" if entry.split else "an import" if entry.format else "a stored dataset"
        raise InputError(f"dataset '{entry.name}': `{key}` has no effect on {kind}. Leave it out.")
    if not entry.format:
        return None
    on_hub = (
        entry.path
        and is_hub_id(Path(entry.path))
        and entry.format in ("vpt", "table")
        and not beside(folder, entry.path).exists()
    )
    return Source(
        str(beside(folder, entry.format)) if is_entry_path(entry.format) else entry.format,
        Path(entry.path or "") if on_hub or not entry.path else beside(folder, entry.path),
        beside(folder, entry.images) if entry.images else None,
        parse_families(entry.families) if entry.families else None,
        entry.seed,
        entry.max_per_relation,
        entry.limit,
        entry.skip_missing,
        params=entry.settings,
        download=entry.download,
        encoding=entry.encoding,
        columns=parse_columns(entry.columns),
        has_path=bool(entry.path),
    )
