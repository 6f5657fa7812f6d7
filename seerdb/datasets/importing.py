"""Running an importer, and the steps that all of them share."""

from collections import Counter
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
from seerdb.datasets.files.download import Downloader
from seerdb.datasets.files.encodings import reading_as
from seerdb.datasets.formats import custom
from seerdb.datasets.images import attach_images, store_image_bytes
from seerdb.datasets.intake import Intake, Source
from seerdb.datasets.splits import at_most_per_relation, ranked

FORMATS = (
    "table", "gqa", "vg", "coco", "vsr", "whatsup", "gsrbench", "spatialsense",
    "aro", "sugarcrepe", "hallusionbench", "pathfinder", "vpt",
)  # fmt: skip
_MOST_SKIPPED_RECORDED = 1000


def check_source(source: Source) -> ModuleType:
    """The source's importer, if it takes the source's options."""
    if source.rows is not None or (source.format not in FORMATS and is_extension("dataset", source.format)):
        return custom
    if source.format not in FORMATS:
        raise unknown("format", source.format, [*FORMATS, *installed("dataset")])
    importer = import_module(f"seerdb.datasets.formats.{source.format}")
    if hasattr(importer, "Params"):
        parse_settings(importer.Params, source.params)
    elif source.params:
        raise InputError(f"The {source.format} format has no settings, so '{next(iter(source.params))}' is unknown.")
    if source.download and not hasattr(importer, "download"):
        raise InputError("--download is for vsr, whatsup and gsrbench. docs/datasets.md says where to get the others.")
    return importer


def build_dataset(name: str, source: Source, byte_store: Path) -> Dataset:
    """Read, check and summarise a source. Images that come as bytes are saved in `byte_store`."""
    importer = check_source(source)
    if source.download:
        with reading_as(source.encoding):
            importer.download(Intake(source), Downloader(source.mirror))
    intake = Intake(source)
    with without_collection(), reading_as(None if importer is custom else source.encoding):
        importer.read(intake)
        if source.shuffle:
            intake.samples = ranked(intake.samples, source.seed, "shuffle")
        if source.max_per_relation:
            _narrow(
                intake, at_most_per_relation(intake.samples, source.max_per_relation, source.seed), "--max-per-relation"
            )
        if source.limit:
            _narrow(intake, intake.samples[: source.limit], "--limit")
        if not intake.samples:
            reasons = "; ".join(f"{reason}: {count:,}" for reason, count in (+intake.left_out).items())
            advice = f"All were left out ({reasons})." if reasons else f"Check that it is a {source.format} file."
            raise InputError(f"{source.path} gives no samples from its {intake.read:,} {intake.unit}. {advice}")
        skipped = attach_images(intake)
    if intake.image_bytes:
        store_image_bytes(intake, byte_store)
    root = None if intake.image_bytes else intake.image_root.resolve()
    return Dataset(name, source.format, intake.samples, root, _summary(intake, skipped))


def _narrow(intake: Intake, kept: list[Sample], option: str) -> None:
    intake.left_out[f"over {option}"] += len(intake.samples) - len(kept)
    intake.samples = kept


def _summary(intake: Intake, skipped: list[str]) -> dict[str, Any]:
    source = intake.source
    sums = [file_sha256(file) for file in intake.files]
    return {
        "source": source.path.name or source.format,
        "source_sha256": sums[0] if len(sums) == 1 else digest(sums) if sums else None,
        "options": {"families": source.families, "seed": source.seed, "max_per_relation": source.max_per_relation},
        "unit": intake.unit,
        "read": intake.read,
        "left_out": dict((+intake.left_out).most_common()),
        **sample_counts(intake.samples),
        "skipped_images": skipped[:_MOST_SKIPPED_RECORDED],
        "notes": intake.notes,
    }


def sample_counts(samples: list[Sample]) -> dict[str, Any]:
    return {
        "kept": len(samples),
        "relations": dict(sorted(Counter(sample.relation for sample in samples if sample.relation).items())),
        "images": len({sample.image_sha256 for sample in samples} - {None}),
        "hard": sum(bool(sample.hard) for sample in samples),
    }
