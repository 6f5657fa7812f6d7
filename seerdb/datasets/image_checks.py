"""Checking and hashing the images of the samples that were kept."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from seerdb.core.errors import InputError, first_few
from seerdb.core.machine import usable_cores
from seerdb.core.samples import ImageFile, Sample
from seerdb.datasets.collector import SampleCollector, shortened
from seerdb.evidence.images import MAX_BYTES, UnreadableImage, has_doubtful_range, upright_size

_MOST_LISTED = 3
_CHUNK = 64
_MOST_THREADS_FOR_BYTES = 4  # each has a decoded image in memory, and such files can be very large


class _Found(NamedTuple):
    sha256: str
    size: tuple[int, int]
    has_doubtful_range: bool


def attach_images(collector: SampleCollector) -> list[str]:
    """Fill in each sample's hash and size. Returns the paths that --skip-missing passed over."""
    if collector.source.images and not collector.source.images.is_dir():
        raise InputError(f"{collector.source.images} is not a folder. Give --images the folder that holds the images.")
    _make_relative(collector)
    paths = list(dict.fromkeys(_paths(collector.samples)))
    with ThreadPoolExecutor(min(_MOST_THREADS_FOR_BYTES if collector.held.paths else 16, usable_cores())) as pool:
        chunks = [paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)]
        inspected = pool.map(lambda chunk: [_inspect(collector, path) for path in chunk], chunks)
        found = dict(zip(paths, (result for chunk in inspected for result in chunk), strict=True))

    kept, faults, resized = [], dict[str, tuple[str, str]](), set()
    # Copies of one image are one image to the statistics.
    first_paths = {image.sha256: path for path, image in sorted(found.items())[::-1] if isinstance(image, _Found)}
    for sample in collector.samples:
        if path := sample.image_path:
            image = found[path]
            if isinstance(image, _Found) and image.size[::-1] == (sample.width, sample.height) != image.size:
                image = "is turned a quarter from how it was annotated"
            further = sample.images and _attach_several(sample, found)
            if isinstance(image, str) or further:
                for bad, cause in (further or {path: str(image)}).items():
                    faults.setdefault(bad, (cause, sample.sample_id))
                collector.left_out["its image is missing or unreadable"] += 1
                continue
            if sample.width and (sample.width, sample.height) != image.size:
                resized.add(path)
                _rescale(sample, image.size)
            sample.image_sha256, (sample.width, sample.height) = image.sha256, image.size
            sample.image_id = sample.image_id or first_paths[image.sha256]
        kept.append(sample)
    if faults and (not collector.source.skip_missing or not kept):
        listed = "".join(f"\n  {_fault(collector, path, *faults[path])}" for path in list(faults)[:_MOST_LISTED])
        raise InputError(
            f"{collector.file}: {len(faults):,} of {len(paths):,} images are missing or unreadable, such as:{listed}\n"
            "Point --images at their folder, or add --skip-missing to import the rest."
        )
    if collector.source.images and paths and collector.held.paths.issuperset(paths):
        raise InputError(f"--images has no effect on {collector.file}, which holds its images. Leave it out.")
    if resized:
        collector.notes.append(
            f"{len(resized):,} images differ in size from their annotations; their boxes were scaled."
        )
    if doubtful := [path for path, image in found.items() if isinstance(image, _Found) and image.has_doubtful_range]:
        collector.notes.append(
            f"The range of values is in doubt in {len(doubtful):,} images of more than 8 bits: {first_few(doubtful)}. "
            "Grey ones that fit 1, 8, 10 or 12 bits are each shown on that scale; others may be dark. "
            "Look at one with `seerdb show --out`, or save them as 8-bit."
        )
    collector.samples = kept
    return list(faults)


def _paths(samples: list[Sample]) -> Iterator[str]:
    for sample in samples:
        if sample.images:
            yield from (image.path for image in sample.images)
        elif sample.image_path:
            yield sample.image_path


def _move(sample: Sample, paths: Mapping[str, str]) -> None:
    sample.image_path = sample.image_path and paths.get(sample.image_path, sample.image_path)
    if sample.images:
        sample.images = tuple(image._replace(path=paths.get(image.path, image.path)) for image in sample.images)


def _attach_several(sample: Sample, found: Mapping[str, _Found | str]) -> dict[str, str]:
    """Returns what is wrong with any of the sample's images."""
    own = [(image.path, found[image.path]) for image in sample.images or ()]
    if faults := {path: image for path, image in own if isinstance(image, str)}:
        return faults
    sample.images = tuple(
        ImageFile(path, image.sha256, *image.size) for path, image in own if isinstance(image, _Found)
    )
    # As keys, the further images count wherever datasets are checked for overlap.
    sample.image_keys += tuple(image.sha256 for image in sample.images[1:] if image.sha256)
    return {}


def _fault(collector: SampleCollector, path: str, cause: str, sample_id: str) -> str:
    image = "an embedded image" if path in collector.held.paths else collector.image_root / shortened(path, 200)
    return f"{image} {cause} ({collector.where(sample_id).removeprefix(f'{collector.file}, ')})"


def _inspect(collector: SampleCollector, path: str) -> _Found | str:
    """The image's hash and size, or what is wrong with it."""
    try:
        file = collector.held.file(path) if path in collector.held.paths else collector.image_root / path
        if not file.is_file():
            return "is missing"
        if file.stat().st_size > MAX_BYTES:
            return f"is larger than the limit of {MAX_BYTES:,} bytes"
        data = file.read_bytes()
        return _Found(hashlib.sha256(data).hexdigest(), upright_size(data), has_doubtful_range(data))
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    except UnreadableImage as error:
        return str(error)


def _rescale(sample: Sample, size: tuple[int, int]) -> None:
    scale = (size[0] / (sample.width or size[0]), size[1] / (sample.height or size[1]))
    sample.subject_box = sample.subject_box and sample.subject_box.scaled(*scale)
    sample.object_box = sample.object_box and sample.object_box.scaled(*scale)


def _make_relative(collector: SampleCollector) -> None:
    """Move what absolute paths share into the image folder, so that one `relocate` moves them all."""
    paths = set(_paths(collector.samples)) - collector.held.paths
    if not any(map(os.path.isabs, paths)):
        return
    whole = {path: Path(os.path.abspath(collector.image_root / path)) for path in paths}
    root = Path(os.path.abspath(collector.image_root))
    if not all(file.is_relative_to(root) for file in whole.values()):
        root = Path(os.path.commonpath([file.parent for file in whole.values()]))
    collector.image_root = root
    relative = {path: file.relative_to(root).as_posix() for path, file in whole.items()}
    for sample in collector.samples:
        _move(sample, relative)


def hold_all_images(collector: SampleCollector) -> set[str]:
    """A dataset has one image folder, so where it mixes files and bytes, its files go to the byte store too."""
    files = set(_paths(collector.samples)) - collector.held.paths
    copies = {path: collector.hold((collector.image_root / path).read_bytes()) for path in files}
    for sample in collector.samples:
        _move(sample, copies)
    return set(_paths(collector.samples))
