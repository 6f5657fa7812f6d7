"""A table row's images or video: paths, bytes, base64, lists of those, or the id of the row that holds them."""

import base64
import binascii
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import PurePath
from typing import Any

from PIL import Image

from seerdb.core.errors import InputError
from seerdb.core.markup import placed_numbers
from seerdb.core.samples import FurtherFile, ImageFile, Sample
from seerdb.datasets.collector import BadRow, SampleCollector, shortened
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import column_name, is_empty

# How JPEG, PNG, GIF, WebP, BMP and TIFF files start in base64.
_BASE64_IMAGE = re.compile(
    r"data:(?:image|video)/[\w.+-]+;base64,|(?=(/9j/|iVBORw0KGg|R0lGOD|UklGR|Qk|SUkq|TU0A)[\w+/\s]{40})"
)
_LONGEST_PATH = 4096
_PLACEHOLDER = re.compile(r"<image[\s_]?([0-9]{0,4})>", re.IGNORECASE)
_BASE64_FILE = re.compile(r"""[\['"]*(data:(image|video|audio)/|(/9j/|iVBORw0KGg|AAAA\w\wZ0eXB)[\w+/]{40})""")
_FILE_ENDING = re.compile(
    r"\.(jpe?g|png|gif|webp|bmp|tiff?|heic|avif|jp2|p[bgfp]m|exr|dcm|nii(\.gz)?|svg|pdf|np[yz]|ply|pcd|glb"
    r"|mp4|m4[av]|mov|avi|mkv|webm|mpe?g|wmv|flv|og[gv]|wav|mp3|flac)(?!\w)",
    re.IGNORECASE,
)
_LIST_PUNCTUATION = re.compile(r"""[|,;'"\[\]]""")
_INPUT_COLUMN = re.compile(r"(image|img|video|audio)s?(_?\d+|_(path|file)s?)?")
_ADDRESS_COLUMN = re.compile(r"(image|img|video|audio)s?_?(url|uri|link)s?")
_VIDEO_READERS = ("VideoDecoder", "VideoReader")  # as Hugging Face's datasets give a video
_SOURCE_COLUMNS = ("image_path", "filename", "file_name")  # where benchmarks say what an embedded image was called


def holds_file(value: Any) -> bool:
    """Whether it is a file's content or pixels, and not only a name."""
    if isinstance(value, str):
        is_long = len(value) > _LONGEST_PATH
        return bool(_BASE64_FILE.match(value) or (is_long and _BASE64_IMAGE.match(value.lstrip("['\""))))
    if isinstance(value, list | tuple | dict):
        return any(map(holds_file, _members(value)))
    shape = getattr(value, "shape", ())  # a small matrix is more likely boxes or a pose
    return isinstance(value, bytes | Image.Image) or len(shape) > 2 or (len(shape) == 2 and math.prod(shape) > 1000)


def _members(collection: Iterable[Any]) -> Iterable[Any]:
    return collection.values() if isinstance(collection, dict) else collection


def _named_files(value: Any) -> Iterator[str]:
    if isinstance(value, str | PurePath):
        if _FILE_ENDING.search(text := str(value)):
            parts = {text, *_LIST_PUNCTUATION.split(text)}  # it may be a list, written out
            yield from (cells.path(part) for part in parts if _FILE_ENDING.search(part))
    elif isinstance(value, list | tuple | dict):
        for inner in _members(value):
            yield from _named_files(inner)


def _embedded(cell: str) -> bytes | None:
    start = _BASE64_IMAGE.match(cell)
    if len(cell) <= _LONGEST_PATH and (not start or "." in cell[start.end() :]):
        return None
    try:
        return base64.urlsafe_b64decode(cell[start.end() if start else 0 :] + "==")
    except (binascii.Error, ValueError):
        return cell.encode()  # the check of images reports it, and --skip-missing can pass over it


def file_in(value: Any, column: str) -> bytes | str:
    """The bytes of a cell's one file, or its path."""
    if isinstance(value, dict):  # as Hugging Face's files hold images
        value = value["bytes"] if isinstance(value.get("bytes"), bytes) else value.get("path")
    if isinstance(value, str) and len(value) > 40:
        value = _embedded(value) or value
    if not isinstance(value, str | bytes) and (holds_file(value) or type(value).__name__ in _VIDEO_READERS):
        kind = "Video" if column == "video" else "Image"
        raise BadRow(
            f"its {column} is decoded pixels. Give the file's path or bytes; for a Hugging Face dataset, "
            f"call cast_column('{column}', datasets.{kind}(decode=False))."
        )
    return value if isinstance(value, bytes) else cells.path(value)


class RowImages:
    def __init__(self, collector: SampleCollector) -> None:
        self._collector = collector
        self._held_by: dict[str, list[str]] = {}  # by row id

    def read(self, sample: Sample, row: dict[str, Any]) -> bool:
        """Takes the row's images out of it, and says whether it had any."""
        value = row.pop("image_bytes", None) or row.get("image")
        row.pop("image", None)
        paths = self._paths(value)
        if "images" in row:
            several = self._paths(row["images"]) if not paths or _is_list(row["images"]) else []
            if set(paths) <= set(several):
                paths = several
                del row["images"]
        if not paths and (paths := self._paths(row.get("video"), "video")):
            if len(paths) > 1:
                raise BadRow(f"'video' has {len(paths)} files. Give one video, or the folder that holds its frames.")
            del row["video"]
            sample.n_frames = 0
        if not paths:
            return False
        _give(sample, paths)
        if paths[0] in self._collector.held.paths:
            self._held_by[cells.whole(sample.sample_id)] = paths
        if "image_id" in row:
            given = row.pop("image_id")
            ids = cells.options(given) if sample.images and _is_list(given) else [cells.text(given)]
            sample.image_id = next(iter(ids), None) or None
            sample.image_keys = tuple(key for key in ids if re.fullmatch(r"[a-z][\w-]+:\S+", key))
        return True

    def read_further(self, sample: Sample, row: dict[str, Any], named: dict[str, Any]) -> None:
        """Gives the sample those files, and any that the row's `files` maps names to."""
        own = row.get("files")
        if isinstance(own, dict) and own and all(holds_file(each) or any(_named_files(each)) for each in own.values()):
            named |= row.pop("files")
        files = []
        for name, value in named.items():
            paths = [] if is_empty(value) else self._paths(value)
            if len(paths) > 1 or (paths and not sample.image_path):
                raise BadRow(f"'{shortened(str(name))}' must name one further file, beside the row's own image.")
            files += [FurtherFile(str(name), path) for path in paths]
        sample.files = tuple(files) or None

    def check_unread(self, sample: Sample, row: Mapping[str, Any]) -> None:
        """Refuse files that are left in the row, since the model would be asked without them."""
        for column, value in row.items():
            if is_empty(value):
                continue
            is_metadata = column == "metadata" and isinstance(value, dict)
            if holds_file(value) or (not is_metadata and self._names_input(sample, column_name(column), value)):
                name = shortened(str(column))
                raise BadRow(
                    f"'{name}' has a file that no model would be shown. A row has images or one video: name their "
                    f"columns, as in --column images=one,two or --column video=clip. "
                    f"If a method of yours is to show it, add --column files={name}. "
                    f"If it only describes the row, add --column metadata={name}, "
                    "or in Python put it in the row's `metadata`."
                    + (
                        " To score points on it, in place of the answer, add --column mask=mask."
                        if name == "mask"
                        else ""
                    )
                )

    def _names_input(self, sample: Sample, column: str, value: Any) -> bool:
        """Beside an image that is read, a name that leads to no other file only records where the image came from."""
        names, is_input = list(_named_files(value)), bool(_INPUT_COLUMN.fullmatch(column))
        if not sample.image_path:
            return bool(names) or ((is_input or bool(_ADDRESS_COLUMN.fullmatch(column))) and value != [])
        root = str(self._collector.image_root)
        if not names:
            is_folder = column == "video" and isinstance(value, str) and os.path.isdir(os.path.join(root, value))
            return is_folder and not PurePath(sample.image_path).is_relative_to(value)
        own = [os.path.join(root, image.path) for image in sample.images or [ImageFile(sample.image_path)]]
        files = [file for name in names if os.path.isfile(file := os.path.join(root, name))]
        if not files:
            return is_input and column not in _SOURCE_COLUMNS
        if column in _SOURCE_COLUMNS and not os.path.isfile(own[0]):
            return False
        return not set(map(os.path.realpath, files)) <= set(map(os.path.realpath, own))

    def _paths(self, value: Any, column: str = "image") -> list[str]:
        value = cells.written_list(value)
        if isinstance(value, list | tuple):
            return [path for inner in value for path in self._paths(inner, column)]
        if isinstance(found := file_in(value, column), bytes):
            return [self._collector.held.add(found)]
        return [found] if found else []

    def numbered(self, sample: Sample, texts: list[str]) -> list[str]:
        """Among several images, `<image2>` and the second bare `<image>` become `<image 2>`."""
        if not sample.images or not (written := _PLACEHOLDER.findall("\n".join(texts))):
            return texts
        if written == [""]:  # as LLaVA's files have it: the one place of all
            every = "".join(f"<image {number}>" for number in range(1, len(sample.images) + 1))
            return [_PLACEHOLDER.sub(every, text) for text in texts]
        if not all(written) and (any(written) or len(written) < len(sample.images)):
            raise BadRow(
                f"it has {len(sample.images)} images, and which of them a bare <image> means is not clear. "
                "Number each, as <image 1>."
            )
        numbers = count(1)
        return [_PLACEHOLDER.sub(lambda found: f"<image {found[1] or next(numbers)}>", text) for text in texts]

    def finish(self) -> None:
        for sample in self._collector.samples:
            # VLMEvalKit writes an image once, and in other rows the index of that one, which may come later.
            if self._held_by and not sample.images and sample.image_path in self._held_by:
                _give(sample, self._held_by[sample.image_path])
            if sample.question:
                self._place(sample)

    def _place(self, sample: Sample) -> None:
        text = f"{sample.question}\n{sample.own_prompt}\n{sample.options}"
        if "<image " not in text or not (numbers := placed_numbers(text)):
            return
        if sample.image_path and not sample.images:
            sample.images = (ImageFile(sample.image_path),)
        given = len(sample.images or ())
        if wrong := [number for number in numbers if not 0 < number <= given]:
            raise InputError(
                f"{self._collector.where(sample.sample_id)}: <image {wrong[0]}> has no image: the row has {given}, "
                "and they are numbered from 1. List all in `images`, or name their columns: --column images=one,two."
            )


def _is_list(value: Any) -> bool:
    return isinstance(cells.written_list(value), list | tuple)


def _give(sample: Sample, paths: list[str]) -> None:
    sample.image_path = paths[0]
    sample.images = tuple(map(ImageFile, paths)) if len(paths) > 1 else None


def with_images_at(text: str, places: Sequence[int]) -> str:
    """Each image at its number of characters into the text. As in ERQA's harness, one past the end follows the last."""
    if not any(places):
        return text
    parts, last = [], 0
    for place, number in sorted(zip(places, count(1))):
        place = place if last <= place <= len(text) else last
        parts += [text[last:place], f"<image {number}>"]
        last = place
    return "".join(parts) + text[last:]


def with_numbered_images(texts: Sequence[str], images: int) -> list[str]:
    """Each bare <image> takes the next image, and goes if there is none."""
    numbers = count(1)
    return [re.sub("<image>", lambda _: f"<image {n}>" if (n := next(numbers)) <= images else "", t) for t in texts]
