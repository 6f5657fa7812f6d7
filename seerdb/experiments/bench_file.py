"""Visual Reasoning Bench's own configuration files, as experiments."""

from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from seerdb.core.errors import InputError, unknown
from seerdb.core.extensions import is_extension
from seerdb.core.settings import Settings
from seerdb.datasets.collector import Source
from seerdb.datasets.files.yaml_files import validated
from seerdb.experiments.experiment import DatasetEntry, Experiment, beside, check_grid_size
from seerdb.runs.spec import RunSpec

_DEFAULT_LLAVA = "llava-hf/llava-1.5-7b-hf"
_SPLIT_ALIASES = {"val": "validation", "dev": "validation", "training": "train"}


class _Section(Settings):
    @field_validator("params", "evaluation", "output", mode="before", check_fields=False)
    @classmethod
    def _empty_section(cls, value: Any) -> Any:
        return value or {}


class _DatasetParams(Settings):
    hf_dataset: str = "3D-PC/3D-PC"
    hf_config: str = "depth"
    split: str = "validation"
    hf_cache_dir: str | None = None
    limit: int | None = Field(None, ge=1)
    question_template: str | None = None
    positive_answer: str = "yes"
    negative_answer: str = "no"
    shuffle_samples: bool = False
    shuffle_seed: int | None = None

    @field_validator("positive_answer", "negative_answer", mode="before")
    @classmethod
    def _unquoted_yes(cls, value: Any) -> Any:
        return ("yes" if value else "no") if isinstance(value, bool) else value


class _Dataset(_Section):
    name: str
    data_dir: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)


class _Model(_Section):
    name: str
    model_path: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)


class _Evaluation(Settings):
    batch_size: int = 1  # batches are sized by tokens
    num_workers: int = 1
    verbose: bool = True


class _Output(Settings):
    results_dir: str = "results"
    save_predictions: bool = True
    save_visualizations: bool = False


class _File(_Section):
    dataset: _Dataset
    model: _Model | None = None
    models: list[_Model] | None = None
    evaluation: _Evaluation = _Evaluation()
    output: _Output = _Output()


def from_bench_file(content: dict[str, Any], path: Path) -> Experiment:
    file = validated(_File, content)
    models = file.models or ([file.model] if file.model else [])
    if not models:
        raise InputError("model: this key, or a list `models`, is required.")
    if file.model and file.model not in models:
        raise InputError("model: it would not be run, since there is a list `models`. Move it there, or remove it.")
    check_grid_size(len(models))
    name, source = _dataset(file.dataset, path.parent)
    source.literal_answers = True  # its grading compares a reply with the answer's very text
    return Experiment(
        [(DatasetEntry(name=name), source)],
        [_graded_exactly(_run(model, name, file.evaluation, path.parent)) for model in models],
        names_by_content=True,
        results_dir=Path(file.output.results_dir),
        save_predictions=file.output.save_predictions,
        save_leaderboard=file.output.save_visualizations,
        quiet=not file.evaluation.verbose,
    )


def _found(written: str, folder: Path) -> Path:
    """Its paths are relative to the current folder; one that is not there may be beside the file."""
    here = Path(written).expanduser()
    return beside(folder, written) if not here.exists() and beside(folder, written).exists() else here


def _dataset(dataset: _Dataset, folder: Path) -> tuple[str, Source]:
    path = _found(dataset.data_dir or ".", folder)
    if dataset.name not in ("pathfinder", "vpt"):
        if not is_extension("dataset", dataset.name):
            raise InputError(f"dataset.name: {unknown('dataset', dataset.name, ('pathfinder', 'vpt'))}")
        return dataset.name.rpartition(":")[2], Source(dataset.name, path, params=dataset.params)
    params = validated(_DatasetParams, dataset.params, "dataset.params")
    source = Source(
        dataset.name, path, seed=params.shuffle_seed or 0, limit=params.limit, shuffle=params.shuffle_samples
    )
    if dataset.name == "pathfinder":
        if idle := [*params.model_dump(exclude={"limit", "shuffle_samples", "shuffle_seed"}, exclude_defaults=True)]:
            raise InputError(f"dataset.params.{idle[0]} is for vpt, and has no effect on pathfinder. Leave it out.")
        return "pathfinder", source
    split = _SPLIT_ALIASES.get(params.split.lower(), params.split.lower())
    source.path = _found(params.hf_dataset, folder)
    source.params = params.model_dump(include={"question_template", "positive_answer", "negative_answer"})
    source.params |= {"config": params.hf_config, "split": split, "cache_dir": params.hf_cache_dir}
    return f"vpt-{params.hf_config}-{split}", source


def _graded_exactly(spec: RunSpec) -> RunSpec:
    """As Visual Reasoning Bench grades."""
    spec.settings.setdefault("grader", "exact")
    return spec


def _run(model: _Model, dataset: str, evaluation: _Evaluation, folder: Path) -> RunSpec:
    settings = {key: value for key, value in model.params.items() if value is not None}
    if model.name == "openrouter":
        if not (slug := settings.pop("model_slug", None) or model.model_path):
            near = [key for key in settings if "slug" in key or "model" in key]
            raise InputError(
                str(unknown("key", near[0], ["model_slug"])) if near else "an openrouter model needs params.model_slug."
            )
        concurrency = {"concurrency": evaluation.num_workers} if evaluation.num_workers > 1 else {}
        return RunSpec("qa", dataset, f"openrouter:{slug}", settings=concurrency | settings)
    if model.name == "llava":
        if not settings.get("temperature"):
            settings.pop("temperature", None)  # so that its run keeps its name
        if "max_output_tokens" in settings:
            settings["max_tokens"] = settings.pop("max_output_tokens")
        written = model.model_path or _DEFAULT_LLAVA
        checkpoint = _found(written, folder)
        return RunSpec("qa", dataset, str(checkpoint) if checkpoint.is_dir() else written, settings=settings)
    if not is_extension("model", model.name):
        raise InputError(f"name: {unknown('model', model.name, ('llava', 'openrouter'))}")
    grading = {key: settings.pop(key) for key in ("force_binary",) if key in settings}
    arguments = settings | ({"model_path": model.model_path} if model.model_path else {})
    return RunSpec("qa", dataset, model.name, settings=grading | {"params": arguments})
