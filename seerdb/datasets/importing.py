"""Running an importer, and the steps that all of them share."""

from collections import Counter
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from seerdb.core.datasets import Dataset, without_collection
from seerdb.core.errors import InputError, unknown
from seerdb.core.extensions import installed, is_extension
from seerdb.core.hashing import digest, file_sha256
from seerdb.core.samples import Sample
from seerdb.core.settings import parse_settings
from seerdb.datasets.catalogue import importer as from_entry
from seerdb.datasets.catalogue.entries import BUILT_IN, entry_file, read_entry
from seerdb.datasets.collector import SampleCollector, Source, shortened
from seerdb.datasets.files.download import Downloader
from seerdb.datasets.files.encodings import reading_as
from seerdb.datasets.formats import custom
from seerdb.datasets.image_checks import attach_images, hold_all_images
from seerdb.datasets.splits import at_most_per_relation, ranked

FORMATS = (
    "table", "gqa", "vg", "coco", "vsr", "whatsup", "gsrbench", "spatialsense",
    "aro", "sugarcrepe", "hallusionbench", "pathfinder", "vpt",
)  # fmt: skip
_BINARY = (".parquet", ".xlsx", ".ods")
_MOST_SKIPPED_RECORDED = 1000
_LONGEST_MESSAGE = 1500


def _is_custom(source: Source) -> bool:
    return source.rows is not None or (source.format not in FORMATS and is_extension("dataset", source.format))


def is_from_catalogue(source: Source) -> bool:
    """An installed dataset keeps its name, even if the catalogue has it too."""
    return not _is_custom(source) and entry_file(source.format) is not None


def default_name(source: Source) -> str:
    if not is_from_catalogue(source):
        check_source(source)  # a misspelt entry is the likelier fault
        raise InputError("A dataset needs a name: give --name. Only a catalogue entry has one of its own.")
    return Path(source.format).stem


def check_source(source: Source) -> ModuleType:
    """The source's importer, if it takes the source's options."""
    if _is_custom(source):
        return custom
    if file := entry_file(source.format):
        read_entry(file)
    elif source.format not in FORMATS:
        raise unknown("format", source.format, [*FORMATS, *BUILT_IN, *installed("dataset")])
    importer = from_entry if file else import_module(f"seerdb.datasets.formats.{source.format}")
    if hasattr(importer, "Params"):
        parse_settings(importer.Params, source.params)
    elif source.params:
        raise InputError(f"The {source.format} format has no settings, so '{next(iter(source.params))}' is unknown.")
    if source.columns and source.format != "table" and not file:
        raise InputError(f"--column is for the table format; the {source.format} format knows its own columns.")
    if source.shuffle_options and source.format != "table" and not file:
        raise InputError(
            f"--shuffle-options is for the table format; the {source.format} format orders its own options."
        )
    if source.download and file:
        raise InputError("A catalogue entry needs no --download: leave out PATH, and it fetches its own files.")
    if source.download and not hasattr(importer, "download"):
        raise InputError("--download is for vsr, whatsup and gsrbench. docs/datasets.md says where to get the others.")
    return importer


def build_dataset(
    name: str, source: Source, byte_store: Path, check: Callable[[Dataset], None] | None = None
) -> Dataset:
    """Read, check and summarise a source. Images that come as bytes are saved in `byte_store`, unless `check` raises."""
    importer = check_source(source)
    if source.download:
        with reading_as(source.encoding):
            importer.download(SampleCollector(source, byte_store), Downloader(source.mirror))
    collector = SampleCollector(source, byte_store)
    try:
        skipped = _collect(importer, collector)
        held = hold_all_images(collector) if collector.held.paths else set()
        root = None if held else collector.image_root.resolve()
        format = Path(source.format).name if importer is from_entry else source.format
        dataset = Dataset(name, format, collector.samples, root, _summary(collector, skipped))
        if held and check:
            check(dataset)
        for path in held:
            collector.held.store(path)
        return dataset
    except InputError as error:  # a library's or a publisher's own words may quote a whole cell
        raise InputError(shortened(str(error), _LONGEST_MESSAGE)) from None
    finally:
        collector.held.discard()


def _collect(importer: ModuleType, collector: SampleCollector) -> list[str]:
    """Leaves the checked samples in the collector, and returns the images that --skip-missing passed over."""
    source = collector.source
    with without_collection(), reading_as(None if importer is custom else source.encoding):
        importer.read(collector)
        if source.families and any(sample.family not in source.families for sample in collector.samples):
            raise InputError(f"--families has no effect on the {source.format} format. Leave it out.")
        if source.encoding and importer is not custom and all(file.suffix in _BINARY for file in collector.files):
            raise InputError(f"--encoding has no effect on {collector.file}, which is no text file. Leave it out.")
        if source.shuffle:
            collector.samples = ranked(collector.samples, source.seed, "shuffle")
        if source.max_per_relation:
            _narrow(
                collector,
                at_most_per_relation(collector.samples, source.max_per_relation, source.seed),
                "--max-per-relation",
            )
        if source.limit:
            _narrow(collector, collector.samples[: source.limit], "--limit")
        if not collector.samples:
            reasons = "; ".join(f"{reason}: {count:,}" for reason, count in (+collector.left_out).items())
            advice = f"All were left out ({reasons})." if reasons else f"Check that it is a {source.format} file."
            raise InputError(f"{source.path} gives no samples from its {collector.read:,} {collector.unit}. {advice}")
        return attach_images(collector)


def _narrow(collector: SampleCollector, kept: list[Sample], option: str) -> None:
    collector.left_out[f"over {option}"] += len(collector.samples) - len(kept)
    collector.samples = kept


def _summary(collector: SampleCollector, skipped: list[str]) -> dict[str, Any]:
    source = collector.source
    sums = [file_sha256(file) for file in collector.files]
    return {
        "source": source.path.name or source.format,
        "source_sha256": sums[0] if len(sums) == 1 else digest(sums) if sums else None,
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
    return {
        "kept": len(samples),
        "relations": dict(sorted(Counter(sample.relation for sample in samples if sample.relation).items())),
        "images": len(({sample.image_sha256 for sample in samples} | further) - {None}),
        "hard": sum(bool(sample.hard) for sample in samples),
    }
