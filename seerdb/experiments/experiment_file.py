"""Reading an experiment file, in seerdb's own shape or in Visual Reasoning Bench's. Nothing runs until all of it is valid."""

from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.extensions import look_in
from seerdb.datasets.files.yaml_files import read_yaml
from seerdb.datasets.importing import check_source
from seerdb.experiments.bench_file import from_bench_file
from seerdb.experiments.experiment import Experiment, Given
from seerdb.experiments.grid_file import from_grid_file
from seerdb.runs.spec import sort_settings

_BENCH_KEYS = ("dataset", "model", "evaluation", "output")
_VERSIONS = ("version", "grounder.version")
_AS_WRITTEN = [  # places where 1.10 or `no` is text
    *((part, "settings", key) for part in ("models", "runs") for key in _VERSIONS),
    *(("runs", "sweep", key) for key in _VERSIONS),
    *((*part, "tags", "*") for part in ((), ("models",), ("runs",))),
    *(("runs", key) for key in ("name", "note", "display_name")),
    ("models", "name"),
    ("table", "names", "*"),
]


def _content(path: Path) -> Any:
    """A file that comes with seerdb is found by its name, unless the user has one of that name."""
    shipped = Path(__file__).with_name(path.name or "none")
    return read_yaml(
        shipped if str(path) == path.name and not path.exists() and shipped.is_file() else path, _AS_WRITTEN
    )


def table_of(path: Path) -> dict[str, Any] | None:
    """The options of the table that a valid experiment ends with, if it names one."""
    return _content(path).get("table")


def read_experiment(path: Path, given: Given | None = None) -> Experiment:
    content, given = _content(path), given or Given()
    for folder in (Path.cwd(), path.resolve().parent):
        look_in(folder)
    try:
        if not isinstance(content, dict):
            raise InputError("it must be a mapping with the keys datasets, models and runs.")
        is_bench = content.keys().isdisjoint({"datasets", "runs"}) and not content.keys().isdisjoint(_BENCH_KEYS)
        if is_bench and given != Given():
            raise InputError("a file of Visual Reasoning Bench's takes no model, limit or settings. Put them in it.")
        experiment = from_bench_file(content, path) if is_bench else from_grid_file(content, path, given)
        for _, source in experiment.datasets:
            if source:
                check_source(source)
        for spec in experiment.runs:
            sort_settings(spec)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return experiment
