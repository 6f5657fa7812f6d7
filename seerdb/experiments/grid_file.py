"""Experiment files in seerdb's own shape: datasets, models and runs."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from seerdb.core.errors import InputError, unknown
from seerdb.core.labels import checked_text
from seerdb.core.relations import parse_families
from seerdb.core.settings import Settings
from seerdb.datasets.catalogue.entries import is_entry_path
from seerdb.datasets.collector import Source
from seerdb.datasets.files.sources import is_hub_id
from seerdb.datasets.files.yaml_files import validated
from seerdb.datasets.formats.table_columns import parse_columns
from seerdb.datasets.splits import DEV_SHARE, SIDES
from seerdb.experiments.experiment import DatasetEntry, Experiment, beside, check_grid_size
from seerdb.experiments.sweeps import filled, last_word, swept_settings
from seerdb.runners.registry import is_remote
from seerdb.runs.spec import RunSpec
from seerdb.store.annotations import label_changes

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
