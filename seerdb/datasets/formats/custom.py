"""A user's own dataset: anything that yields dicts with `id`, `image_path` or `image_bytes`, `question` and `answer`."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seerdb.core.errors import USER_CODE_FAULTS, InputError, SeerdbError, described
from seerdb.core.extensions import load_extension
from seerdb.core.samples import LETTERS
from seerdb.datasets.collector import BadRow, SampleCollector, Source
from seerdb.datasets.formats.table import Table
from seerdb.datasets.formats.table_columns import ALIASES, COLUMNS, parse_columns
from seerdb.datasets.formats.table_images import holds_file

# Within a sample's `metadata`, these only describe it, and must not change what is asked.
_ONLY_METADATA = frozenset(
    {"choices", "index", "images", "video", "hint", "own_prompt", "files", *LETTERS, *LETTERS.lower()}
)
_READ = frozenset({*COLUMNS, *ALIASES, "image_bytes"})


def read_custom(collector: SampleCollector) -> None:
    source = collector.source
    collector.file = Path("The rows" if source.format.startswith("builtins:") else source.format)
    collector.default_images(Path.cwd())  # the dataset's paths are as it would open them itself
    table = Table(collector, columns=source.columns or _own_columns(source), needs_image=False)
    for number, row in enumerate(_rows(collector), 1):
        with collector.row(f"sample {number}"):
            if not isinstance(row, Mapping):
                raise BadRow(
                    f"it is a {type(row).__name__}. Yield dicts with id, image_path or image_bytes, question and answer."
                )
            extra = row.get("metadata")
            fields = {**extra, **row, "metadata": None} if isinstance(extra, Mapping) else row
            cells = {name: _plain(value, name not in row) for name, value in fields.items() if value is not None}
            inner = [name for name in cells if name not in row and (name in _ONLY_METADATA or name not in _READ)]
            table.add(cells, metadata={name: cells.pop(name) for name in inner})
    table.finish()


def _is_maker(rows: Any) -> bool:
    return inspect.isclass(rows) or inspect.isroutine(rows)


def _arguments(source: Source) -> dict[str, Any]:
    return source.params | {"encoding": source.encoding} if source.encoding else source.params


def _own_columns(source: Source) -> dict[str, str]:
    """A class or function gets the arguments of the import. Rows that are already made can use only `columns`."""
    if source.rows is None or _is_maker(source.rows):
        return {}
    if unused := [name for name in _arguments(source) if name != "columns"]:
        raise InputError(f"The rows are already made, so '{unused[0]}' has no effect on them. Leave it out.")
    return parse_columns(source.params.get("columns", {}))


def _plain(value: Any, is_metadata: bool) -> Any:
    """NumPy's values as Python's, as pandas gives a Parquet file's lists. Outside metadata, a large array is pixels."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM":
        value = value.tolist() if is_metadata or not holds_file(value) else value
    if isinstance(value, dict):
        return {key: _plain(inner, is_metadata) for key, inner in value.items()}
    return [_plain(inner, is_metadata) for inner in value] if isinstance(value, list) else value


def _rows(collector: SampleCollector) -> Iterator[Any]:
    source = collector.source
    try:
        rows = load_extension("dataset", source.format) if source.rows is None else source.rows
        if _is_maker(rows):
            paths = [] if source.path == Path() else [str(source.path)]
            rows = rows(*paths, **_arguments(source))
        if not isinstance(rows, Iterable) and hasattr(rows, "samples"):
            rows = rows.samples
        yield from rows.to_dict("records") if hasattr(rows, "iterrows") else rows  # a DataFrame yields its columns
    except SeerdbError:
        raise
    except USER_CODE_FAULTS as error:
        raise InputError(
            f"Dataset '{source.format}' failed after {collector.read:,} samples: {described(error)}"
        ) from None
