"""From a source to a dataset: running its format's reader, then checking the images and summarising."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from seerdb.core.datasets import Dataset, without_collection
from seerdb.core.errors import InputError, first_few, unknown
from seerdb.core.extensions import installed, is_extension
from seerdb.core.hashing import digest, file_sha256
from seerdb.core.machine import usable_cores
from seerdb.core.samples import FurtherFile, ImageFile, Sample
from seerdb.core.settings import parse_settings
from seerdb.datasets.catalogue.entries import BUILT_IN, entry_file, read_entry
from seerdb.datasets.collector import SampleCollector, Source, shortened
from seerdb.datasets.files.cells import VIDEO_ENDING
from seerdb.datasets.files.sources import Downloader, unzip_missing
from seerdb.datasets.files.text import with_encoding
from seerdb.datasets.formats import CATALOGUE_ENTRY, CUSTOM, FORMATS, LMMS_PREFIX, LMMS_TASK, Format
from seerdb.datasets.splits import at_most_per_relation, ranked
from seerdb.evidence.images import MAX_BYTES, UnreadableImage, has_doubtful_range, upright_size

_BINARY = (".parquet", ".xlsx", ".ods")
_MOST_SKIPPED_RECORDED = 1000
_LONGEST_MESSAGE = 1500


def _is_custom(source: Source) -> bool:
    return source.rows is not None or (source.format not in FORMATS and is_extension("dataset", source.format))


def is_from_catalogue(source: Source) -> bool:
    """An installed dataset keeps its name, even if the catalogue has it too."""
    return not _is_custom(source) and entry_file(source.format) is not None


def default_name(source: Source) -> str:
    if source.format.startswith(LMMS_PREFIX):
        return source.format.removeprefix(LMMS_PREFIX)
    if not is_from_catalogue(source):
        check_source(source)  # a misspelt entry is the likelier fault
        raise InputError("A dataset needs a name: give --name. Only a catalogue entry has one of its own.")
    return Path(source.format).stem


def check_source(source: Source) -> Format:
    """The source's format, if it can use the source's options."""
    if _is_custom(source):
        format = CUSTOM
    elif source.format.startswith(LMMS_PREFIX):
        format = LMMS_TASK
    elif file := entry_file(source.format):
        read_entry(file)
        format = CATALOGUE_ENTRY
    elif source.format in FORMATS:
        format = FORMATS[source.format]
    else:
        raise unknown("format", source.format, [*FORMATS, *BUILT_IN, f"{LMMS_PREFIX}TASK", *installed("dataset")])
    _check_options(source, format)
    return format


def _check_options(source: Source, format: Format) -> None:
    name = source.format
    if format.settings:
        parse_settings(format.load(format.settings), source.params)
    elif source.params and format is not CUSTOM:
        raise InputError(f"The {name} format has no settings, so '{next(iter(source.params))}' is unknown.")
    if source.columns and not format.is_table:
        raise InputError(f"--column is for the table format; the {name} format knows its own columns.")
    if source.shuffle_options and not format.is_table:
        raise InputError(f"--shuffle-options is for the table format; the {name} format orders its own options.")
    uses_seed = format.orders_by_seed or source.shuffle_options or source.max_per_relation or source.shuffle is not None
    if source.seed and not uses_seed:
        needed = "--shuffle-options or --max-per-relation" if format.is_table else "--max-per-relation"
        raise InputError(f"--seed has no effect on the {name} format without {needed}. Leave it out.")
    if source.download and format is CATALOGUE_ENTRY:
        raise InputError("A catalogue entry needs no --download: leave out PATH, and it fetches its own files.")
    if source.download and not format.downloader:
        others = ", ".join(other for other, its in FORMATS.items() if its.downloader)
        raise InputError(f'--download is for {others}. The manual\'s page "Datasets" says where to get the others.')


def build_dataset(
    name: str, source: Source, byte_store: Path, check: Callable[[Dataset], None] | None = None
) -> Dataset:
    """Read, check and summarise a source. Images that come as bytes are saved in `byte_store`, unless `check` raises."""
    format = check_source(source)
    if source.download and format.downloader:
        with with_encoding(source.encoding):
            format.load(format.downloader)(SampleCollector(source, byte_store), Downloader(source.mirror))
    collector = SampleCollector(source, byte_store)
    try:
        skipped = _collect(format, collector)
        held = _hold_all_images(collector) if collector.held.paths else set()
        root = None if held else collector.image_root.resolve()
        format_name = Path(source.format).name if format is CATALOGUE_ENTRY else source.format
        dataset = Dataset(name, format_name, collector.samples, root, _summary(collector, skipped))
        if held and check:
            check(dataset)
        for path in held:
            collector.held.store(path)
        return dataset
    except InputError as error:  # a library's or a publisher's own words may quote a whole cell
        raise InputError(shortened(str(error), _LONGEST_MESSAGE)) from None
    finally:
        collector.held.discard()


def _collect(format: Format, collector: SampleCollector) -> list[str]:
    """Leaves the checked samples in the collector, and returns the images that --skip-missing passed over."""
    source = collector.source
    encoding = None if format is CUSTOM else source.encoding  # a user's dataset gets it as an argument
    with without_collection(), with_encoding(encoding):
        format.load(format.reader)(collector)
        if source.families and any(sample.family not in source.families for sample in collector.samples):
            raise InputError(f"--families has no effect on the {source.format} format. Leave it out.")
        if encoding and all(file.suffix in _BINARY for file in collector.files):
            raise InputError(f"--encoding has no effect on {collector.file}, which is no text file. Leave it out.")
        _choose_samples(collector)
        skipped = _attach_images(collector)
        collector.after_images()
        return skipped


def _choose_samples(collector: SampleCollector) -> None:
    source = collector.source
    if source.shuffle:
        collector.samples = ranked(collector.samples, source.seed, "shuffle")
    if source.max_per_relation:
        chosen = at_most_per_relation(collector.samples, source.max_per_relation, source.seed)
        _keep_only(collector, chosen, "--max-per-relation")
    if source.limit:
        _keep_only(collector, collector.samples[: source.limit], "--limit")
    if not collector.samples:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in (+collector.left_out).items())
        advice = f"All were left out ({reasons})." if reasons else f"Check that it is a {source.format} file."
        raise InputError(f"{source.path} gives no samples from its {collector.read:,} {collector.unit}. {advice}")


def _keep_only(collector: SampleCollector, chosen: list[Sample], option: str) -> None:
    collector.left_out[f"over {option}"] += len(collector.samples) - len(chosen)
    collector.samples = chosen


def _summary(collector: SampleCollector, skipped: list[str]) -> dict[str, Any]:
    source = collector.source
    sums = [file_sha256(file) for file in collector.files]
    sha256 = digest(sums) if len(sums) > 1 else next(iter(sums), None)
    return {
        "source": source.path.name or source.format,
        "source_sha256": sha256,
        "options": {"families": source.families, "seed": source.seed, "max_per_relation": source.max_per_relation},
        "unit": collector.unit,
        "read": collector.read,
        "left_out": dict((+collector.left_out).most_common()),
        **sample_counts(collector.samples),
        "skipped_images": [shortened(path, 300) for path in skipped[:_MOST_SKIPPED_RECORDED]],
        "notes": [shortened(note, _LONGEST_MESSAGE) for note in collector.notes],
        **collector.summary,
    }


def sample_counts(samples: list[Sample]) -> dict[str, Any]:
    further = {image.sha256 for sample in samples if sample.images for image in sample.images}
    videos = {sample.image_sha256 for sample in samples if sample.n_frames is not None}
    return {
        "kept": len(samples),
        "relations": dict(sorted(Counter(sample.relation for sample in samples if sample.relation).items())),
        "images": len(({sample.image_sha256 for sample in samples} | further) - videos - {None}),
        **({"videos": len(videos)} if videos else {}),
        "hard": sum(bool(sample.hard) for sample in samples),
    }


# Checking and hashing the images of the samples that were chosen.

_MOST_LISTED = 3
_CHUNK = 64
_MOST_THREADS_FOR_BYTES = 4  # each has a decoded image in memory, and such files can be very large


class _ImageFacts(NamedTuple):
    sha256: str
    size: tuple[int, int]
    has_doubtful_range: bool = False
    n_frames: int | None = None


def _attach_images(collector: SampleCollector) -> list[str]:
    """Fill in each sample's hash and size. Returns the paths that --skip-missing passed over."""
    source = collector.source
    if source.images and not source.images.is_dir():
        raise InputError(f"{source.images} is not a folder. Give --images the folder that holds the images.")
    _make_relative(collector)
    if collector.archives:
        unzip_missing(collector.image_root, collector.archives, _paths(collector.samples))
    found = _inspect_all(collector)
    faults = _leave_out_faulty(collector, found)
    if source.images and found and collector.held.paths.issuperset(found):
        raise InputError(f"--images has no effect on {collector.file}, which holds its images. Leave it out.")
    readable = {path: image for path, image in found.items() if isinstance(image, _ImageFacts)}
    _describe_images(collector, readable)
    further = {file.path for sample in collector.samples if sample.files for file in sample.files}
    if doubtful := [path for path, image in readable.items() if image.has_doubtful_range and path not in further]:
        collector.notes.append(
            f"The range of values is in doubt in {len(doubtful):,} images of more than 8 bits: {first_few(doubtful)}. "
            "Grey ones that fit 1, 8, 10 or 12 bits are each shown on that scale; others may be dark. "
            "Look at one with `seerdb show --out`, or save them as 8-bit."
        )
    return faults


def _leave_out_faulty(collector: SampleCollector, found: Mapping[str, _ImageFacts | str]) -> list[str]:
    """Returns the paths at fault. Without --skip-missing, they end the import."""
    usable = []
    faults: dict[str, tuple[str, str]] = {}  # by path: the cause, and the first sample that shows it
    for sample in collector.samples:
        if own := _faults_of(sample, found):
            for path, cause in own.items():
                faults.setdefault(path, (cause, sample.sample_id))
            collector.left_out["its image is missing or unreadable"] += 1
        else:
            usable.append(sample)
    if faults and (not collector.source.skip_missing or not usable):
        listed = "".join(f"\n  {_fault_line(collector, path, *faults[path])}" for path in list(faults)[:_MOST_LISTED])
        what = "videos" if all(sample.n_frames is not None for sample in collector.samples) else "images"
        raise InputError(
            f"{collector.file}: {len(faults):,} of {len(found):,} {what} are missing or unreadable, such as:{listed}\n"
            f"{collector.where_to_get}Point --images at their folder, or add --skip-missing to import the rest."
        )
    for path, (cause, sample_id) in list(faults.items())[:_MOST_LISTED]:
        file = "an embedded image" if path in collector.held.paths else shortened(Path(path).name, 200)
        collector.notes.append(f"Sample '{shortened(sample_id)}' is left out: {file} {cause}.")
    collector.samples = usable
    return list(faults)


def _faults_of(sample: Sample, found: Mapping[str, _ImageFacts | str]) -> dict[str, str]:
    if not sample.image_path:
        return {}
    if faults := {path: cause for path in _paths([sample]) if isinstance(cause := found[path], str)}:
        return faults
    image = found[sample.image_path]
    if isinstance(image, _ImageFacts) and image.size[::-1] == (sample.width, sample.height) != image.size:
        return {sample.image_path: "is turned a quarter from how it was annotated"}
    return {}


def _fault_line(collector: SampleCollector, path: str, cause: str, sample_id: str) -> str:
    image = "an embedded image" if path in collector.held.paths else collector.image_root / shortened(path, 200)
    return f"{image} {cause} ({collector.where(sample_id).removeprefix(f'{collector.file}, ')})"


def _describe_images(collector: SampleCollector, images: Mapping[str, _ImageFacts]) -> None:
    # Copies of one image are one image to the statistics.
    first_paths = {images[path].sha256: path for path in sorted(images, reverse=True)}
    resized = set()
    for sample in collector.samples:
        if not sample.image_path:
            continue
        image = images[sample.image_path]
        if sample.width and (sample.width, sample.height) != image.size:
            resized.add(sample.image_path)
            _rescale(sample, image.size)
        sample.image_sha256, (sample.width, sample.height) = image.sha256, image.size
        sample.n_frames = image.n_frames
        sample.image_id = sample.image_id or first_paths[image.sha256]
        if sample.files:
            found = ((file, images[file.path]) for file in sample.files)
            sample.files = tuple(FurtherFile(file.name, file.path, own.sha256, *own.size) for file, own in found)
        if sample.images:
            paths = [image.path for image in sample.images]
            sample.images = tuple(ImageFile(path, images[path].sha256, *images[path].size) for path in paths)
            # As keys, the further images count wherever datasets are checked for overlap.
            sample.image_keys += tuple(images[path].sha256 for path in paths[1:])
    if resized:
        collector.notes.append(
            f"{len(resized):,} images differ in size from their annotations; their boxes were scaled."
        )


def _paths(samples: list[Sample]) -> Iterator[str]:
    for sample in samples:
        if sample.images:
            yield from (image.path for image in sample.images)
        elif sample.image_path:
            yield sample.image_path
        if sample.files:
            yield from (file.path for file in sample.files)


def _move(sample: Sample, paths: Mapping[str, str]) -> None:
    sample.image_path = sample.image_path and paths.get(sample.image_path, sample.image_path)
    if sample.images:
        sample.images = tuple(image._replace(path=paths.get(image.path, image.path)) for image in sample.images)
    if sample.files:
        sample.files = tuple(file._replace(path=paths.get(file.path, file.path)) for file in sample.files)


def _inspect_all(collector: SampleCollector) -> dict[str, _ImageFacts | str]:
    paths = list(dict.fromkeys(_paths(collector.samples)))
    videos = {sample.image_path for sample in collector.samples if sample.n_frames is not None}
    size = 1 if videos else _CHUNK
    chunks = [paths[start : start + size] for start in range(0, len(paths), size)]
    with ThreadPoolExecutor(min(_MOST_THREADS_FOR_BYTES if collector.held.paths else 16, usable_cores())) as pool:
        inspected = pool.map(lambda chunk: [_inspect(collector, path, path in videos) for path in chunk], chunks)
        return dict(zip(paths, chain.from_iterable(inspected), strict=True))


def _inspect(collector: SampleCollector, path: str, is_video: bool) -> _ImageFacts | str:
    """The image's hash and size, or what is wrong with it."""
    try:
        file = collector.held.file(path) if path in collector.held.paths else collector.image_root / path
        if not file.is_file() and not file.is_dir():
            return "is missing"
        if is_video:
            from seerdb.evidence.video_files import inspect_video

            size, n_frames = inspect_video(file)
            return _ImageFacts(file_sha256(file), size, n_frames=n_frames)
        if file.is_dir() or VIDEO_ENDING.search(path):
            return "is not an image: a video or a folder of frames goes in the column `video`"
        if file.stat().st_size > MAX_BYTES:
            return f"is larger than the limit of {MAX_BYTES:,} bytes"
        data = file.read_bytes()
        return _ImageFacts(hashlib.sha256(data).hexdigest(), upright_size(data), has_doubtful_range(data))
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


def _hold_all_images(collector: SampleCollector) -> set[str]:
    """A dataset has one image folder, so where it mixes files and bytes, its files go to the byte store too."""
    files = set(_paths(collector.samples)) - collector.held.paths
    copies = {path: collector.held.add(collector.image_root / path) for path in files}
    for sample in collector.samples:
        _move(sample, copies)
    return set(_paths(collector.samples))
