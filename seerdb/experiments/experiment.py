"""What an experiment file of either shape comes to, and the checks that both shapes share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from seerdb.core.errors import InputError
from seerdb.core.settings import Settings
from seerdb.datasets.collector import Source

if TYPE_CHECKING:
    from seerdb.runs.spec import RunSpec

MOST_RUNS = 10_000


class DatasetEntry(Settings):
    """An import, a split, or the name of a stored dataset."""

    name: str
    format: str | None = None
    path: str | None = None
    images: str | None = None
    families: str | list[str] | None = None
    max_per_relation: int | None = Field(None, ge=1)
    limit: int | None = Field(None, ge=1)
    skip_missing: bool = False
    shuffle_options: bool = False
    download: bool = False
    mirror: str | None = None
    encoding: str | None = None
    columns: dict[str, str | list[str]] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)
    split: Literal["complete", "balance", "freeze", "dev", "test", "relations", "statements", "rebuild"] | None = None
    dev_share: float | None = Field(None, gt=0, lt=1)
    source: str | None = None
    per_relation: int | None = Field(None, ge=1)
    exclude: list[str] = Field(default_factory=list)
    allow_short: bool = False
    manifest: str | None = None  # which a split writes, and `rebuild` reads
    seed: int = 0


@dataclass(frozen=True)
class Given:
    """What the command adds to a file: the model that it lacks, and a limit and settings for every run."""

    model: str | None = None
    limit: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass
class Experiment:
    datasets: list[tuple[DatasetEntry, Source | None]]
    runs: list["RunSpec"]
    names_by_content: bool = False  # whether a dataset's name gets its digest, since the file gives it none
    results_dir: Path | None = None
    save_predictions: bool = True
    save_leaderboard: bool = False
    quiet: bool = False


def beside(folder: Path, written: str) -> Path:
    """A path of the file's, which is relative to the file."""
    return folder / Path(written).expanduser()


def check_grid_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise InputError(f"its grid has {runs:,} runs, and the limit is {MOST_RUNS:,}. Split it into several files.")
