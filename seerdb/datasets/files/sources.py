"""Where data is published: files, folders of Parquet shards, the Hugging Face Hub, and publishers' own servers."""

import glob
import http.client
import logging
import os
import re
import shutil
import tarfile
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import IO, Any

from seerdb.core.errors import InputError, SeerdbError, first_few, first_line, unknown
from seerdb.core.hashing import digest
from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files.sheets import Rows, named_rows, numbered_rows, whole_rows
from seerdb.evidence.images import MAX_BYTES

log = logging.getLogger("seerdb")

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
    else:
        collector.file = path / config if config else path
        yield from named_rows(collector.file, hub_rows(path, config, split, cache_dir, label_names=True))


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
    """Rows with no id are numbered in this order, so stored datasets rest on it."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), file.as_posix())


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
        name = f"{path} ({part})" if part else path
        is_not_here = "" if path.is_dir() else " It is not a file or folder here either."
        raise InputError(
            f"{name} cannot be loaded as a Hugging Face dataset: "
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


# Publishers' files, for --download.

COCO_IMAGES = "http://images.cocodataset.org"
_ATTEMPTS = 4
_TIMEOUT = 60


def drive_url(file_id: str) -> str:
    return f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"


class Downloader:
    """A file that is already there is kept, and a cut-off one is resumed."""

    def __init__(self, mirror: str | None = None) -> None:
        if mirror and not mirror.startswith(("http://", "https://")):
            raise InputError(f"The mirror '{mirror}' is not an http or https address.")
        self._mirror = (mirror or "").rstrip("/")

    def fetch(self, url: str, target: Path) -> None:
        if target.is_file():
            return
        url = f"{self._mirror}/{url.partition('://')[2]}" if self._mirror else url
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{target.name}.partial")
        for attempt in range(_ATTEMPTS):
            time.sleep(0.25 * (2**attempt - 1))
            try:
                _continue(url, partial)
                partial.replace(target)
                _validator_file(partial).unlink(missing_ok=True)
                return
            except urllib.error.HTTPError as error:
                problem = f"HTTP {error.code}"
                if error.code == 416:  # what we have is not a start of this file
                    partial.unlink()
                elif error.code < 500 and error.code != 429:
                    break
            except (OSError, http.client.HTTPException) as error:
                problem = first_line(error)
        raise SeerdbError(
            f"Cannot download {url} ({problem}). Run the command again to resume, or save it as {target}."
        )

    def fetch_all(self, urls: Mapping[Path, str]) -> None:
        if urls:
            log.info(f"Downloading {len(urls):,} images")
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.fetch, urls.values(), urls))

    def fetch_from_archive(self, url: str, root: Path, wanted: Collection[str]) -> None:
        paths = {PurePosixPath(path) for path in wanted}
        if unsafe := [path for path in paths if path.is_absolute() or ".." in path.parts]:
            raise InputError(f"The image path {unsafe[0]} points outside {root}. Check the file that lists it.")
        if not paths:
            return
        archive = root / f"download-{digest(url)[:8]}.tar.gz"
        log.info(f"Downloading an archive for {len(paths):,} images")
        self.fetch(url, archive)
        try:
            _unpack(archive, root, paths)
        except (tarfile.TarError, EOFError, zlib.error) as error:
            archive.unlink()
            raise SeerdbError(
                f"The archive from {url} is damaged ({first_line(error)}). Run the command again."
            ) from None
        archive.unlink()


def _unpack(archive: Path, root: Path, paths: Collection[PurePosixPath]) -> None:
    """Only these paths, and as plain files, so that no name or link in the archive decides where to write."""
    with tarfile.open(archive) as members:
        for member in members:
            path = PurePosixPath(member.name)
            if path in paths and member.isfile() and member.size <= MAX_BYTES and (data := members.extractfile(member)):
                _save(data, root / path)


def unzip_missing(root: Path, pattern: str, wanted: Iterable[str]) -> None:
    """Those of the wanted files that a folder has only within its zip archives are unpacked beside them."""
    inside = (path for path in wanted if not os.path.isabs(path) and ".." not in Path(path).parts)
    missing = {path for path in inside if not os.path.exists(root / path)}
    for archive in sorted(root.glob(pattern)):
        if not missing:
            return
        try:
            with zipfile.ZipFile(archive) as members:
                if names := [name for name in members.namelist() if name in missing]:
                    log.info(f"Unpacking {len(names):,} files of {archive.name}")
                for name in names:
                    with members.open(name) as data:
                        _save(data, root / name)
        except (zipfile.BadZipFile, EOFError, zlib.error) as error:
            raise InputError(f"{archive} is damaged ({first_line(error)}). Download it again.") from None
        except OSError as error:
            raise InputError(
                f"{archive} cannot be unpacked: {first_line(error)}. Unpack it elsewhere, and give that folder as --images."
            ) from None
        missing.difference_update(names)


def _save(data: IO[bytes], target: Path) -> None:
    """Whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.partial")
    with partial.open("wb") as out:
        shutil.copyfileobj(data, out)
    partial.replace(target)


def _validator_file(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.version")


def _continue(url: str, partial: Path) -> None:
    """Fetch the rest of a file, or all of it if it has changed since the first part came."""
    validator, headers = _validator_file(partial), {}
    if partial.exists() and partial.stat().st_size:
        headers["Range"] = f"bytes={partial.stat().st_size}-"
        if validator.exists():
            headers["If-Range"] = validator.read_text()
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=_TIMEOUT) as response:
        if response.headers.get_content_type() == "text/html":
            raise SeerdbError(
                f"{url} gave a web page and not the file, as Google Drive does over its quota. "
                f"Try later, or download it in a browser to {partial.with_suffix('')}."
            )
        if version := response.headers.get("ETag") or response.headers.get("Last-Modified"):
            validator.write_text(version)
        with partial.open("ab" if response.status == 206 else "wb") as out:
            start = out.tell()
            shutil.copyfileobj(response, out)
            if out.tell() - start < int(response.headers.get("Content-Length", 0)):
                raise ConnectionError("the connection closed early")
