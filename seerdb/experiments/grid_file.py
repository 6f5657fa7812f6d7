"""Reading an experiment file, in seerdb's own shape or in Visual Reasoning Bench's. Nothing runs until all of it is valid."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, Field, ValidationError, field_validator

from seerdb.core.errors import InputError, unknown
from seerdb.core.relations import parse_families
from seerdb.core.settings import Settings
from seerdb.datasets.collector import Source
from seerdb.datasets.importing import check_source
from seerdb.experiments.yaml_files import read_yaml
from seerdb.runners.hosted.model import is_hosted
from seerdb.runs.spec import RunSpec, sort_settings

Shape = TypeVar("Shape", bound=BaseModel)
MOST_RUNS = 10_000
_VERSIONS = [(part, "settings", key) for part in ("models", "runs") for key in ("version", "grounder.version")]


class DatasetEntry(Settings):
    name: str
    format: str | None = None
    path: str | None = None
    images: str | None = None
    families: str | list[str] | None = None
    max_per_relation: int | None = Field(None, ge=1)
    limit: int | None = Field(None, ge=1)
    skip_missing: bool = False
    download: bool = False
    encoding: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    split: Literal["complete", "balance", "freeze"] | None = None
    source: str | None = None
    per_relation: int | None = Field(None, ge=1)
    exclude: list[str] = Field(default_factory=list)
    seed: int = 0


class _ModelEntry(Settings):
    model: str
    settings: dict[str, Any] = Field(default_factory=dict)


class _RunEntry(Settings):
    method: str
    datasets: list[str] | None = None
    models: list[str] | None = None
    grounder: str | None = None
    limit: int | None = Field(None, ge=1)
    settings: dict[str, Any] = Field(default_factory=dict)


class _Grid(Settings):
    datasets: list[DatasetEntry] = Field(min_length=1)
    models: list[_ModelEntry] = Field(min_length=1)
    runs: list[_RunEntry] = Field(min_length=1)

    @field_validator("datasets", "models", "runs", mode="before")
    @classmethod
    def _names_alone(cls, entries: Any, about: Any) -> Any:
        key = {"datasets": "name", "models": "model", "runs": "method"}[about.field_name]
        return (
            [{key: entry} if isinstance(entry, str) else entry for entry in entries]
            if isinstance(entries, list)
            else entries
        )


@dataclass
class Experiment:
    datasets: list[tuple[DatasetEntry, Source | None]]
    runs: list[RunSpec]
    names_by_content: bool = False  # whether a dataset's name gets its digest, since the file gives it none
    results_dir: Path | None = None
    save_predictions: bool = True
    save_leaderboard: bool = False
    quiet: bool = False


def read_experiment(path: Path) -> Experiment:
    from seerdb.experiments.bench_file import from_bench_file

    content = read_yaml(path, _VERSIONS)
    try:
        if not isinstance(content, dict):
            raise InputError("it must be a mapping with the keys datasets, models and runs.")
        is_bench = not content.keys() & {"datasets", "runs"} and content.keys() & {
            "dataset",
            "model",
            "evaluation",
            "output",
        }
        experiment = from_bench_file(content, path) if is_bench else _from_grid(validated(_Grid, content), path.parent)
        for _, source in experiment.datasets:
            if source:
                check_source(source)
        for spec in experiment.runs:
            sort_settings(spec)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return experiment


def validated(shape: type[Shape], content: Any, place: str = "") -> Shape:
    try:
        return shape.model_validate(content)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is what helps.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        steps = problem["loc"]
        where = (place + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)).lstrip(".")
        if problem["type"] == "extra_forbidden":
            raise InputError(
                f"{where}: {unknown('key', str(steps[-1]), _shape_at(shape, steps[:-1]).model_fields)}"
            ) from None
        cause = "this key is required" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{where}: {cause}.") from None


def _shape_at(shape: type[BaseModel], steps: tuple[int | str, ...]) -> type[BaseModel]:
    for step in steps:
        if isinstance(step, str):
            kinds = [shape.model_fields[step].annotation]
            while not (
                shapes := [
                    kind
                    for kind in kinds
                    if isinstance(kind, type) and not get_args(kind) and issubclass(kind, BaseModel)
                ]
            ):
                kinds = [inner for kind in kinds for inner in get_args(kind)]
            shape = shapes[0]
    return shape


def beside(folder: Path, written: str) -> Path:
    """A path of the file's, which is relative to the file."""
    return folder / Path(written).expanduser()


def _folder_or_name(folder: Path, written: str) -> str:
    return str(beside(folder, written)) if beside(folder, written).is_dir() else written


def check_grid_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"its grid has {runs:,} runs, and the limit is {MOST_RUNS:,}. Split it into several files.")


def _from_grid(grid: _Grid, folder: Path) -> Experiment:
    datasets, models = [entry.name for entry in grid.datasets], [entry.model for entry in grid.models]
    entries_of = Counter(models)  # a model may be listed again with other settings
    check_grid_size(
        sum(
            len(entry.datasets or datasets) * sum(entries_of[name] for name in set(entry.models or models))
            for entry in grid.runs
        )
    )
    runs = []
    for index, entry in enumerate(grid.runs):
        for kind, chosen, known in (("dataset", entry.datasets, datasets), ("model", entry.models, models)):
            for name in set(chosen or []) - set(known):
                raise InputError(f"runs[{index}].{kind}s: {unknown(kind, name, known)}")
        services = {name.partition(":")[0] for name in entry.models or models if is_hosted(name)}
        if len(services) > 1 and "base_url" in entry.settings:
            raise InputError(
                f"runs[{index}].settings.base_url would get the keys of both services. Give it under each model."
            )
        grounder = {"grounder": _folder_or_name(folder, entry.grounder)} if entry.grounder else {}
        runs += [
            RunSpec(
                entry.method,
                dataset,
                _folder_or_name(folder, model.model),
                None,
                entry.limit,
                model.settings | entry.settings | grounder,
            )
            for model in grid.models
            if not entry.models or model.model in entry.models
            for dataset in entry.datasets or datasets
        ]
    return Experiment([(entry, _source(entry, folder)) for entry in grid.datasets], runs)


def _source(entry: DatasetEntry, folder: Path) -> Source | None:
    """None for a split, or for a dataset that is already in the database."""
    if bool(entry.split) != bool(entry.source) or (entry.split and entry.format) or (entry.path and not entry.format):
        raise InputError(
            f"dataset '{entry.name}' needs `format` and `path`, or `split` and `source`, or only its name."
        )
    if not entry.format:
        return None
    on_hub = entry.format == "vpt" and entry.path and not beside(folder, entry.path).exists()
    return Source(
        entry.format,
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
    )
