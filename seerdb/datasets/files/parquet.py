"""Parquet files, read a few rows at a time, since their cells may be images."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from seerdb.core.errors import InputError, first_line

_BATCH_BYTES, _MOST_BATCH_ROWS = 1 << 24, 256


def parquet_rows(path: Path, label_names: bool = False) -> Iterator[tuple[str, Any]]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
            rows = max(1, min(_MOST_BATCH_ROWS, _BATCH_BYTES * file.metadata.num_rows // (size + 1)))
            about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}")) if label_names else {}
            yield from numbered_rows(file.iter_batches(rows), about.get("info", {}).get("features") or {})
    except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file ({first_line(error)}). Write or download it again."
        ) from None


def numbered_rows(batches: Iterable[Any], features: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The rows of Arrow batches. A column that Hugging Face's `features` call a ClassLabel gets its labels' names."""
    labels = {column: dict(enumerate(names)) for column, feature in features.items() if (names := _names(feature))}
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        for column in labels.keys() & row.keys():
            value, name = row[column], labels[column].get  # -1, a withheld label, has no name
            row[column] = list(map(name, value)) if isinstance(value, list) else name(value)
        yield f"row {number}", row


def _names(feature: Any) -> list[str] | None:
    if isinstance(feature, list) and feature:
        return _names(feature[0])
    if not isinstance(feature, dict):
        return None
    return feature.get("names") if feature.get("_type") == "ClassLabel" else _names(feature.get("feature"))
