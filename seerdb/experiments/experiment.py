"""What an experiment file of either shape comes to, and the checks that both shapes share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, Field, ValidationError

from seerdb.core.errors import InputError, unknown
from seerdb.core.settings import Settings
from seerdb.datasets.collector import Source
from seerdb.runs.spec import RunSpec

Shape = TypeVar("Shape", bound=BaseModel)
MOST_RUNS = 10_000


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
    columns: dict[str, str | list[str]] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)
    split: Literal["complete", "balance", "freeze"] | None = None
    source: str | None = None
    per_relation: int | None = Field(None, ge=1)
    exclude: list[str] = Field(default_factory=list)
    seed: int = 0


@dataclass
class Experiment:
    datasets: list[tuple[DatasetEntry, Source | None]]
    runs: list[RunSpec]
    names_by_content: bool = False  # whether a dataset's name gets its digest, since the file gives it none
    results_dir: Path | None = None
    save_predictions: bool = True
    save_leaderboard: bool = False
    quiet: bool = False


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


def check_grid_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"its grid has {runs:,} runs, and the limit is {MOST_RUNS:,}. Split it into several files.")
