"""What every format's reader works with: the user's options, and a place for samples, their images and the rows left out."""

import hashlib
import os
import shutil
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from seerdb.core.errors import InputError
from seerdb.core.hashing import file_sha256
from seerdb.core.samples import Sample
from seerdb.core.settings import S, parse_settings
from seerdb.evidence.images import copy_picture

MAX_DEPTH = 100  # of JSON, YAML and a row's cells
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels. Check the file."


@dataclass
class Source:
    """What to import, with every option of the import."""

    format: str
    path: Path
    images: Path | None = None
    families: tuple[str, ...] | None = None
    seed: int = 0
    max_per_relation: int | None = None
    limit: int | None = None
    skip_missing: bool = False
    shuffle_options: bool = False
    params: dict[str, Any] = field(default_factory=dict)  # options of one format alone
    download: bool = False
    mirror: str | None = None
    # A seeded order of the samples, before any limit. Configs that have this option give a seed even where it is off.
    shuffle: bool | None = None
    rows: Any = None  # a user's dataset object, which `format` then only names
    encoding: str | None = None  # of its text files
    columns: dict[str, str] = field(default_factory=dict)  # by a table's column: the source's, with commas between
    literal_answers: bool = False  # an open answer's text is never a list, and 2.0 is not 2
    has_path: bool = True  # without one, a catalogue entry reads its own source

    def allows(self, family: str | None) -> bool:
        return self.families is None or family in self.families


class BadRow(ValueError):
    """Why a row cannot be used, and what to do. SampleCollector.row adds the file and the place."""


def shortened(text: str, most: int = 60) -> str:
    """For a message: a cell can hold a whole image."""
    return text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[-most // 3 :]}"


class SampleCollector:
    """A reader opens each file with `open`, and within `row` gives each sample to `keep`."""

    def __init__(self, source: Source, byte_store: Path) -> None:
        self.source = source
        self.file = source.path  # the one being read
        self.files: list[Path] = []
        self.image_root = source.images or (source.path if source.path.is_dir() else source.path.parent)
        self.archives: str | None = None  # a pattern of zip files in the image folder, which may hold the images
        self.where_to_get = ""  # a sentence for one who lacks them
        self.unit = "rows"
        self.read = 0
        self.left_out: Counter[str] = Counter()
        self.notes: list[str] = []
        self.samples: list[Sample] = []
        self.summary: dict[str, Any] = {}  # what a reader adds to the stored one
        self.held = HeldImages(byte_store)
        self.after_images: Callable[[], None] = lambda: None  # a reader's work that needs the images' sizes
        self.places: dict[str, str] = {}  # by sample id
        self._place = ""
        self._files_from: list[tuple[int, Path]] = []  # each with the number of samples before it
        self._located: dict[Sequence[str], str] = {}

    def open(self, file: Path) -> Path:
        """Name the file that the rows now come from, for messages and for the checksum."""
        if not file.is_file():
            raise InputError(f"{file} is not a file. Give the path of the {self.source.format} file.")
        self.file = file
        self.files.append(file)
        return file

    @contextmanager
    def row(self, place: str) -> Iterator[None]:
        """Turn a row's faults into one message that says where it is."""
        self._place = place
        try:
            yield
        except BadRow as error:
            raise InputError(f"{self.file}, {place}: {error}") from None
        except RecursionError:
            raise InputError(f"{self.file}, {place}: {TOO_DEEP}") from None
        except (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
            cause = (
                f"it has no field {error}" if isinstance(error, KeyError) else f"it has an unexpected shape ({error})"
            )
            raise InputError(
                f"{self.file}, {place}: {cause}. Check that this is a {self.source.format} file."
            ) from None

    def keep(self, sample: Sample) -> None:
        if sample.sample_id in self.places:
            first = self.where(sample.sample_id).removeprefix(f"{self.file}, ")
            raise BadRow(f"duplicate id '{shortened(sample.sample_id)}', first used in {first}. Make ids unique.")
        if not self._files_from or self._files_from[-1][1] is not self.file:
            self._files_from.append((len(self.places), self.file))
        self.places[sample.sample_id] = self._place
        self.samples.append(sample)

    def where(self, sample_id: str) -> str:
        """A kept sample's file and place, for one message: it takes a search."""
        number = list(self.places).index(sample_id)
        file = next(file for start, file in reversed(self._files_from) if start <= number)
        return f"{file}, {self.places[sample_id]}"

    def note_rows(self, samples: Iterable[Sample], what: str) -> None:
        """Say how many of these were kept, and where the first is."""
        if ids := [sample.sample_id for sample in samples if sample.sample_id in self.places]:
            self.notes.append(f"{len(ids):,} rows {what} (first: {self.where(ids[0])}).")

    def free_id(self, wanted: str) -> str:
        """For ids that seerdb makes up, where a publisher's file may repeat a row."""
        while wanted in self.places:
            wanted += "+"
        return wanted

    def params(self, kind: type[S]) -> S:
        """The --set options of this format."""
        return parse_settings(kind, self.source.params)

    def files_named(self, names: Collection[str]) -> list[Path]:
        """The given file, or those of the publisher's that the given folder holds."""
        path = self.source.path
        files = [path / name for name in names if (path / name).is_file()] if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path} holds none of {', '.join(names)}. Give the file, or its folder.")
        return files

    def files_to_download(self, names: Collection[str]) -> list[Path]:
        path = self.source.path
        if path.suffix and path.name not in names and not path.is_dir():
            raise InputError(f"{path}: to download, give a folder, or name the file {' or '.join(names)}.")
        return [path] if path.name in names else [path / name for name in names]

    def wants(self, family: str | None, what: str = "relation") -> bool:
        """Whether --families lets a family in. If not, it is counted as left out."""
        if self.source.allows(family):
            return True
        self.left_out[f"{what} outside the chosen families"] += 1
        return False

    def locate(self, *candidates: str) -> str:
        """The first of these paths that exists in the image folder, else the first, to be reported as missing."""
        if candidates not in self._located:
            root = self.image_root
            self._located[candidates] = next(
                (path for path in candidates if os.path.isfile(os.path.join(root, path))), candidates[0]
            )
        return self._located[candidates]

    def default_images(self, *folders: Path) -> None:
        """Without --images, take the first of the publisher's usual folders that exists."""
        if self.source.images is None:
            self.image_root = next((folder for folder in folders if folder.is_dir()), self.image_root)


class HeldImages:
    """Images that come as bytes. They wait on disk, and enter the byte store only when their import has succeeded."""

    def __init__(self, store: Path) -> None:
        self.paths: set[str] = set()  # as they will be in the store
        self._store = store
        self._waiting = store / f"incoming-{uuid.uuid4().hex}"
        self._lock = FileLock(self._waiting.with_suffix(".lock"))
        self._made_store = False

    def add(self, data: bytes | Path) -> str:
        """Returns its content-addressed path."""
        sha256 = file_sha256(data) if isinstance(data, Path) else hashlib.sha256(data).hexdigest()
        path = f"{sha256[:2]}/{sha256}"
        if not self.paths:
            self._begin()
        if path not in self.paths:
            if isinstance(data, Path):
                copy_picture(data, self.file(path))
            else:
                self.file(path).write_bytes(data)
            self.paths.add(path)
        return path

    def file(self, path: str) -> Path:
        return self._waiting / os.path.basename(path)

    def store(self, path: str) -> None:
        if not (target := self._store / path).exists():
            target.parent.mkdir(exist_ok=True)
            self.file(path).replace(target)

    def discard(self) -> None:
        """Remove all that was not stored."""
        if self._lock.is_locked:
            _remove(self._lock)
        if self._made_store:
            with suppress(OSError):
                self._store.rmdir()  # only if it is empty

    def _begin(self) -> None:
        self._made_store = not self._store.exists()
        self._store.mkdir(parents=True, exist_ok=True)
        for folder in self._store.glob("incoming-" + "?" * 32):  # what a killed import left has a free lock
            with suppress(Timeout, OSError):
                lock = FileLock(folder.with_suffix(".lock"))
                lock.acquire(blocking=False)
                _remove(lock)
        self._lock.acquire()
        self._waiting.mkdir()


def _remove(lock: FileLock) -> None:
    shutil.rmtree(Path(lock.lock_file).with_suffix(""), ignore_errors=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
