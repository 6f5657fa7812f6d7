"""Visual Spatial Reasoning: true and false captions on COCO images."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from seerdb.core import relations
from seerdb.core.errors import InputError
from seerdb.core.hashing import digest
from seerdb.core.settings import Settings
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import read_rows
from seerdb.datasets.files.sources import COCO_IMAGES, Downloader
from seerdb.datasets.formats.statements import add_statement

_REPOSITORY = "https://raw.githubusercontent.com/cambridgeltl/visual-spatial-reasoning/master/data"


class Params(Settings):
    captions: Literal["canonical", "own"] = "canonical"


def read(collector: SampleCollector) -> None:
    file, is_own = collector.open(collector.source.path), collector.params(Params).captions == "own"
    collector.default_images(*(folder / "images" for folder in file.absolute().parents[:3]))
    for place, row in _rows(file):
        with collector.row(place):
            collector.read += 1
            caption, words = cells.name(row["caption"]), cells.name(row["relation"]).lower()
            parts = re.fullmatch(rf"The (.+?) (?:is |are )?{re.escape(words)} the (.+?)\.?", caption, re.IGNORECASE)
            if not parts:
                raise BadRow(f"the caption '{caption}' does not read \"The X is {words} the Y\". Correct or remove it.")
            number = int(Path(row["image"]).stem)
            add_statement(
                collector,
                f"{number}-{digest(caption)[:6]}",
                (parts[1], relations.canonical(words) or words, parts[2]),
                cells.yes_no(row["label"], "label"),
                f"coco:{number}",
                own_words=f"the {caption[4:].removesuffix('.')}" if is_own else None,
                image_path=collector.locate(*_image_paths(row)),
                metadata={
                    "caption": caption,
                    "source_relation": words,
                    "reference_frame": cells.text(row.get("reference_frame")) or None,
                },
            )


def _rows(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    return read_rows(file, {"caption", "relation", "label"}.issubset, "image, caption, label and relation")


def _image_paths(row: dict[str, Any]) -> tuple[str, str]:
    """In a flat folder, or in COCO's own train2017 or val2017."""
    name = PurePosixPath(cells.path(row["image"])).name
    return name, f"{'val2017' if '/val2017/' in row.get('image_link', '') else 'train2017'}/{name}"


def download(collector: SampleCollector, downloader: Downloader) -> None:
    file = collector.file
    if not file.exists():
        if file.name not in ("train.jsonl", "dev.jsonl", "test.jsonl"):
            raise InputError(f"{file}: to download VSR, name the file train.jsonl, dev.jsonl or test.jsonl.")
        split = "zeroshot" if file.parent.name == "zeroshot" else "random"
        downloader.fetch(f"{_REPOSITORY}/splits/{split}/{file.name}", file)
    collector.image_root = file.parent / "images"
    collector.default_images(*(folder / "images" for folder in file.absolute().parents[:3]))
    root, missing = collector.source.images or collector.image_root, {}
    for place, row in _rows(file):
        with collector.row(place):
            flat, nested = _image_paths(row)
            family = relations.FAMILY_OF.get(relations.canonical(row["relation"]) or "")
            if family in (collector.source.families or [family]) and not any(
                (root / path).is_file() for path in (flat, nested)
            ):
                missing[root / flat] = f"{COCO_IMAGES}/{nested}"
    downloader.fetch_all(missing)
