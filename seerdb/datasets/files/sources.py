"""Rows from wherever a table is published: a file, a folder of Parquet shards, or a Hugging Face dataset."""

import glob
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError, first_few, first_line, unknown
from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files.sheets import Rows, named_rows, numbered_rows, whole_rows

# Hugging Face datasets, from the Hub or from a folder in its layout, streamed by the `datasets` library.

_BATCH_ROWS = 16


def is_hub_id(path: Path) -> bool:
    """`org/name` or `org/name-v1.5`, but not `folder/file.csv`."""
    return bool(re.fullmatch(r"[\w-]+/[\w.-]+", path.as_posix())) and not path.suffix[1:2].isalpha()


def hub_rows(
    path: Path, config: str | None, split: str | None, cache_dir: str | None = None, label_names: bool = False
) -> Iterator[tuple[str, Any]]:
    """Images are left as they are stored: a dict of `bytes` and `path`."""
    if not path.is_dir() and not is_hub_id(path):
        raise InputError(f"{path} is not a file, a folder or a Hugging Face dataset such as org/name. Check the path.")
    try:
        import datasets
    except ImportError:
        raise InputError(
            f"{path} is not a file. Reading it as a Hugging Face dataset needs an extra: "
            "in seerdb's folder, pip install '.[datasets]'."
        ) from None
    try:
        splits = datasets.load_dataset(path.as_posix(), config, cache_dir=cache_dir, streaming=True)
        if split is None and len(splits) > 1:
            raise InputError(f"{path} has the splits {first_few(splits, 12)}. Choose one with --set split=NAME.")
        if split is not None and split not in splits:
            raise InputError(f"{path}: {unknown('split', split, map(str, splits))}")
        rows = splits[split or next(iter(splits))]
        features = rows.features.to_dict() if label_names and rows.features else {}
        for place, row in numbered_rows(rows.with_format("arrow").iter(_BATCH_ROWS), features):
            yield place, {column: _fetched(value) for column, value in row.items()}
    except InputError:
        raise
    except Exception as error:  # the library's, the Hub client's and the network's faults have no common base
        part = ", ".join(filter(None, (config, split)))
        is_not_here = "" if path.is_dir() else " It is not a file or folder here either."
        raise InputError(
            f"{path}{part and f' ({part})'} cannot be loaded as a Hugging Face dataset: "
            f"{' '.join(str(error).split())[:500] or first_line(error)}{is_not_here}"
        ) from None


def _fetched(value: Any) -> Any:
    """A streamed image may be only an address, on the Hub or within an archive."""
    if isinstance(value, list):
        return [_fetched(inner) for inner in value]
    if isinstance(value, dict) and value.get("bytes", b"") is None and re.match("(hf|zip)://", value.get("path") or ""):
        from datasets.utils.file_utils import xopen

        with xopen(value["path"], "rb") as file:
            return {"bytes": file.read(), "path": None}
    return value


# Rows from wherever a table is published: a file, a folder or pattern of Parquet shards, or a Hugging Face dataset.

_SHARD_NUMBER = re.compile(r"[-_.]?\d+(-of-\d+(-[0-9a-f]+)?)?$")


def source_rows(
    collector: SampleCollector,
    path: Path,
    is_header: Callable[[set[str]], bool],
    needed: str,
    config: str | None = None,
    split: str | None = None,
    cache_dir: str | None = None,
) -> Rows:
    """Each row's place and cells, the empty ones too. The collector is told which file they are from."""
    if path.is_file() and (config or split):
        raise InputError(f"{path} is one file, which has no config or split to choose. Leave the setting out.")
    if files := [path] if path.is_file() else _shards(path, config, split):
        for file in files:
            yield from whole_rows(collector.open(file), is_header, needed, label_names=True)
    elif path.is_dir() or is_hub_id(path):
        collector.file = path / config if config else path
        yield from named_rows(collector.file, hub_rows(path, config, split, cache_dir, label_names=True))
    else:
        raise InputError(f"{path} is not a file, a folder or a Hugging Face dataset such as org/name. Check the path.")


def _shards(path: Path, config: str | None, split: str | None) -> list[Path]:
    """Empty for a folder whose dataset card says which files belong together."""
    if not path.is_dir():
        return sorted((Path(file) for file in glob.glob(str(path)) if Path(file).is_file()), key=_in_order)
    card = path / "README.md"
    if card.is_file() and re.search(rb"^configs:", card.read_bytes(), re.MULTILINE):
        return []
    parts: dict[tuple[str, ...], list[Path]] = {}
    for file in sorted(path.rglob("*.parquet"), key=_in_order):
        words = (*file.parent.relative_to(path).parts, _SHARD_NUMBER.sub("", file.stem))
        if not any(word.startswith(".") for word in words):
            parts.setdefault(tuple(filter(None, words)), []).append(file)
    chosen = [words for words in parts if {config, split} - {None, "default"} <= set(words)]
    if parts and len(chosen) != 1:
        raise InputError(
            f"{path} holds the Parquet files {first_few(('/'.join(words) for words in chosen or parts), 12)}. "
            "Choose one with --set config=NAME and --set split=NAME, or give a pattern such as 'FOLDER/test*.parquet'."
        )
    return parts[chosen[0]] if parts else []


def _in_order(file: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), file.as_posix())
