"""Checking and hashing the images of the samples that were kept."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from seerdb.core.errors import InputError, first_few
from seerdb.core.samples import Sample
from seerdb.datasets.collector import SampleCollector
from seerdb.evidence.images import UnreadableImage, has_doubtful_range, upright_size

_MOST_LISTED = 3
_CHUNK = 64


class _Found(NamedTuple):
    sha256: str
    size: tuple[int, int]
    has_doubtful_range: bool


def attach_images(collector: SampleCollector) -> list[str]:
    """Fill in each sample's hash and size. Returns the paths that --skip-missing passed over."""
    if collector.source.images and not collector.source.images.is_dir():
        raise InputError(f"{collector.source.images} is not a folder. Give --images the folder that holds the images.")
    _make_relative(collector)
    paths = list(dict.fromkeys(sample.image_path for sample in collector.samples if sample.image_path))
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        chunks = [paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)]
        inspected = pool.map(lambda chunk: [_inspect(collector, path) for path in chunk], chunks)
        found = dict(zip(paths, (result for chunk in inspected for result in chunk), strict=True))

    kept, faults, resized = [], dict[str, str](), set()
    # Copies of one image are one image to the statistics.
    first_paths = {image.sha256: path for path, image in sorted(found.items())[::-1] if isinstance(image, _Found)}
    for sample in collector.samples:
        if path := sample.image_path:
            image = found[path]
            if isinstance(image, _Found) and image.size[::-1] == (sample.width, sample.height) != image.size:
                image = "is turned a quarter from how it was annotated"
            if isinstance(image, str):
                faults.setdefault(path, f"{collector.image_root / path} {image} ({collector.places[sample.sample_id]})")
                collector.left_out["its image is missing or unreadable"] += 1
                continue
            if sample.width and (sample.width, sample.height) != image.size:
                resized.add(path)
                _rescale(sample, image.size)
            sample.image_sha256, (sample.width, sample.height) = image.sha256, image.size
            sample.image_id = sample.image_id or first_paths[image.sha256]
        kept.append(sample)
    if faults and (not collector.source.skip_missing or not kept):
        listed = "".join(f"\n  {fault}" for fault in list(faults.values())[:_MOST_LISTED])
        raise InputError(
            f"{collector.file}: {len(faults):,} of {len(paths):,} images are missing or unreadable, such as:{listed}\n"
            "Point --images at their folder, or add --skip-missing to import the rest."
        )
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


def _inspect(collector: SampleCollector, path: str) -> _Found | str:
    """The image's hash and size, or what is wrong with it."""
    try:
        file = collector.image_root / path
        if path not in collector.image_bytes and not file.is_file():
            return "is missing"
        data = collector.image_bytes.get(path) or file.read_bytes()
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
    paths = {sample.image_path for sample in collector.samples if sample.image_path} - collector.image_bytes.keys()
    if not any(map(os.path.isabs, paths)):
        return
    whole = {path: Path(os.path.abspath(collector.image_root / path)) for path in paths}
    root = Path(os.path.abspath(collector.image_root))
    if not all(file.is_relative_to(root) for file in whole.values()):
        root = Path(os.path.commonpath([file.parent for file in whole.values()]))
    collector.image_root = root
    for sample in collector.samples:
        if sample.image_path in whole:
            sample.image_path = whole[sample.image_path].relative_to(root).as_posix()


def store_image_bytes(collector: SampleCollector, folder: Path) -> None:
    """Put every image in the content-addressed folder, those of a dataset that mixes files and bytes included."""
    for sample in collector.samples:
        if sample.image_path and sample.image_sha256:
            path = f"{sample.image_sha256[:2]}/{sample.image_sha256}"
            if not (target := folder / path).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                draft = target.with_suffix(f".{os.getpid()}.partial")
                draft.write_bytes(
                    collector.image_bytes.get(path) or (collector.image_root / sample.image_path).read_bytes()
                )
                draft.replace(target)
            sample.image_path = path
