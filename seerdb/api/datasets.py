"""Importing datasets, and following their images when they move."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seerdb.api.arguments import PathLike
from seerdb.api.base import Subject
from seerdb.core.datasets import Dataset
from seerdb.core.errors import InputError, first_few
from seerdb.core.extensions import reference_to
from seerdb.core.relations import parse_families
from seerdb.datasets.collector import Source
from seerdb.store.database import Database
from seerdb.store.datasets import Saved, check_fits, dataset_info, missing_images, move_images, save_dataset

if TYPE_CHECKING:
    import pandas as pd


class DatasetSummary(dict[str, Any]):
    """What was read, kept and left out. The dataset's `name`, `state` and `manifest` are attributes."""

    def __init__(self, dataset: Dataset, state: Saved) -> None:
        super().__init__(dataset.summary)
        self.name, self.state, self.manifest = dataset.name, state, dataset.manifest


class Datasets(Subject):
    def import_dataset(
        self,
        format: str | Any,
        path: PathLike = "",
        *,
        name: str | None = None,
        images: PathLike | None = None,
        families: str | Iterable[str] | None = None,
        seed: int = 0,
        max_per_relation: int | None = None,
        limit: int | None = None,
        skip_missing: bool = False,
        shuffle_options: bool = False,
        download: bool = False,
        mirror: str | Any = None,  # or an argument of the user's class
        encoding: str | None = None,
        columns: Mapping[str, str | Sequence[str]] | Sequence[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        **params: Any,
    ) -> DatasetSummary:
        """Check a dataset and its images, and store it, as `seerdb import` does.

        Args:
            format: A format such as "table", a benchmark's name, "lmms-eval:TASK", your own entry's .yaml file,
                "module:Class", a DataFrame, or any object that yields samples.
            path: The file or folder to import. Without it, a benchmark is downloaded.
            name: The new dataset's name. A benchmark has its own.
            images: The folder that image paths are relative to.
            families: Keep only these families of relations, such as "left_right".
            seed: Seeds option orders and every choice of samples.
            max_per_relation: Keep a seeded choice of this many samples of each relation.
            limit: Keep only the first samples.
            skip_missing: Leave out rows with a missing or bad image.
            shuffle_options: Shuffle a table's options.
            download: Fetch what is missing of vsr, whatsup or gsrbench.
            mirror: Download from MIRROR/HOST/PATH instead. Default: $SEERDB_MIRROR.
            encoding: That of a table that is not Unicode, such as "cp1252".
            columns: By our name for a column, the table's name for it.
            settings: The same as `params`, for names that this method also has, such as `seed`.
            **params: The format's settings, or the arguments of your class.

        Returns:
            The summary, a dict with counts such as `read` and `kept`. Its attribute `name` is the dataset's, and
            `state` is "new", "extended", "unchanged" or "moved".

        Example:
            db.import_dataset("cvbench")
            db.import_dataset("table", "questions.csv", name="mine", columns={"question": "text"})
        """
        from seerdb.datasets.formats import FORMATS
        from seerdb.datasets.formats.table_columns import parse_columns
        from seerdb.datasets.importing import default_name, is_from_catalogue
        from seerdb.runs.spec import take_params

        given, format = dict(settings or {}), os.fspath(format) if isinstance(format, os.PathLike) else format
        source = Source(
            format if isinstance(format, str) else reference_to(format),
            Path(path),
            images=Path(images) if images else None,
            families=None if families is None else parse_families(families),
            seed=seed,
            max_per_relation=max_per_relation,
            limit=limit,
            skip_missing=skip_missing,
            shuffle_options=shuffle_options,
            params=take_params(given) | given | params,
            download=download,
            mirror=mirror,
            rows=None if isinstance(format, str) else format,
            encoding=encoding,
            has_path=path != "",
        )
        if settings is None and source.format not in FORMATS and not is_from_catalogue(source):
            # A user's own class may take arguments of these names.
            if columns is not None:
                source.params["columns"], columns = columns, None
            if mirror is not None:
                source.params["mirror"], source.mirror = mirror, None
        source.columns = parse_columns(columns or {})
        return import_source(self._database, default_name(source) if name is None else name, source)

    def benchmarks(self) -> "pd.DataFrame":
        """The benchmarks that can be imported by name, as `seerdb import --list` shows them.

        Returns:
            A row for each, with its `name`, `title`, `samples`, `source`, `licence`, and the file of its `entry`.

        Example:
            db.benchmarks()[["name", "samples"]]
        """
        import pandas as pd

        from seerdb.datasets.catalogue.entries import BUILT_IN, read_entry

        rows = []
        for name, file in BUILT_IN.items():
            entry = read_entry(file)
            rows.append([name, entry.title, entry.official.samples[0], entry.source.hub, entry.licence, file])
        return pd.DataFrame(rows, columns=["name", "title", "samples", "source", "licence", "entry"])

    def fields(self, dataset: str) -> "pd.DataFrame":
        """A dataset's metadata fields, and which are withheld from methods and why, as `seerdb fields` shows them.

        Args:
            dataset: The dataset's name.

        Returns:
            A row for each `field`. Its `state` is "shown", "withheld", or "annotation" if only a method that
            `reads_annotations` sees it, and `reason` says why.

        Example:
            db.fields("mine").query("state != 'shown'")
        """
        import pandas as pd

        from seerdb.runs.metadata import DatasetMetadata

        rows = [
            [name, "annotation" if why.is_annotation else "withheld", why.reason] if why else [name, "shown", ""]
            for name, why in DatasetMetadata(self._database, dataset).fields.items()
        ]
        return pd.DataFrame(rows, columns=["field", "state", "reason"])

    def relocate(self, dataset: str, images: PathLike) -> list[str]:
        """Point a dataset at the new place of its images, as `seerdb relocate` does. No score is computed again.

        Args:
            dataset: The dataset whose images moved.
            images: Their new folder.

        Returns:
            The names of all datasets that moved: this one, its splits, and others that shared the old folder.

        Example:
            db.relocate("mine", "/data/photos")
        """
        folder, old = Path(images).resolve(), dataset_info(self._database, dataset).image_root
        if wrong := missing_images(self._database, dataset, folder):
            raise InputError(
                f"{len(wrong):,} images of '{dataset}' are missing from {folder} or differ there: {first_few(wrong)}. "
                "Give the folder that holds those paths. Nothing was changed."
            )
        return move_images(self._database, dataset, old, folder)


def import_source(database: Database, name: str, source: Source) -> DatasetSummary:
    """If the name holds other samples, it is refused before any of the source's images is stored."""
    from seerdb.datasets.importing import build_dataset

    if source.mirror and not source.download:
        raise InputError("--mirror is where --download fetches from. Give both, or neither.")
    source.mirror = source.mirror or os.environ.get("SEERDB_MIRROR")
    dataset = build_dataset(name, source, database.beside("images"), partial(check_fits, database))
    return DatasetSummary(dataset, save_dataset(database, dataset))
