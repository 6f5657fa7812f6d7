"""What every importer works with: the user's options, and a place to keep samples and count the rows left out."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seerdb.core.errors import InputError
from seerdb.core.samples import Sample
from seerdb.core.settings import S, parse_settings
from seerdb.datasets.held_images import HeldImages

MAX_DEPTH = 100  # of JSON, YAML and a row's cells
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels. Check the file."


@dataclass
class Source:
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
    shuffle: bool = False  # a seeded order of the samples, before any limit
    rows: Any = None  # a user's dataset object, which `format` then only names
    encoding: str | None = None  # of its text files
    columns: dict[str, str] = field(default_factory=dict)  # by a table's column: the source's, with commas between
    literal_answers: bool = False  # an open answer's text is never a list, and 2.0 is not 2
    has_path: bool = True  # without one, a catalogue entry reads its own source


class BadRow(ValueError):
    """Why a row cannot be used, and what to do. SampleCollector.row adds the file and the place."""


def shortened(text: str, most: int = 60) -> str:
    """For a message: a cell can hold a whole image."""
    return text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[-most // 3 :]}"


class SampleCollector:
    def __init__(self, source: Source, byte_store: Path) -> None:
        self.source = source
        self.file = source.path  # the one being read
        self.files: list[Path] = []
        self.image_root = source.images or (source.path if source.path.is_dir() else source.path.parent)
        self.unit = "rows"
        self.read = 0
        self.left_out: Counter[str] = Counter()
        self.notes: list[str] = []
        self.samples: list[Sample] = []
        self.summary: dict[str, Any] = {}  # what a reader adds to the stored one
        self.held = HeldImages(byte_store)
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
        return f"{next(file for start, file in self._files_from[::-1] if start <= number)}, {self.places[sample_id]}"

    def note_rows(self, samples: Iterable[Sample], what: str) -> None:
        """Say how many of these were kept, and where the first is."""
        if kept := [sample.sample_id for sample in samples if sample.sample_id in self.places]:
            self.notes.append(f"{len(kept):,} rows {what} (first: {self.where(kept[0])}).")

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

    def hold(self, data: bytes) -> str:
        """Take an image that came as bytes, and return its content-addressed path."""
        return self.held.add(data)

    def wants(self, family: str | None, what: str = "relation") -> bool:
        """Whether --families lets a family in. If not, it is counted as left out."""
        if self.source.families is None or family in self.source.families:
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
