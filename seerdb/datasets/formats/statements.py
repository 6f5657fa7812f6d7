"""The `vsr`, `whatsup`, `gsrbench` and `spatialsense` formats: true and false statements of one relation."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic import Field

from seerdb.core import relations
from seerdb.core.boxes import Box
from seerdb.core.errors import InputError
from seerdb.core.hashing import digest
from seerdb.core.samples import YES_NO, Sample, ask_in_own_words
from seerdb.core.settings import Settings
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.sheets import read_rows
from seerdb.datasets.files.sources import COCO_IMAGES, Downloader, drive_url
from seerdb.datasets.files.text import json_list
from seerdb.datasets.formats.table import relation_name

# Visual Spatial Reasoning: true and false captions on COCO images.


_VSR_REPOSITORY = "https://raw.githubusercontent.com/cambridgeltl/visual-spatial-reasoning/master/data"


class VsrSettings(Settings):
    captions: Literal["canonical", "own"] = Field(
        "canonical", description="`own` asks each row in its own caption's words, and `canonical` in seerdb's."
    )


def read_vsr(collector: SampleCollector) -> None:
    file, is_own = collector.open(collector.source.path), collector.params(VsrSettings).captions == "own"
    collector.default_images(*(folder / "images" for folder in file.absolute().parents[:3]))
    for place, row in _vsr_rows(file):
        with collector.row(place):
            collector.read += 1
            caption, words = cells.name(row["caption"]), cells.name(row["relation"]).lower()
            parts = re.fullmatch(rf"The (.+?) (?:is |are )?{re.escape(words)} the (.+?)\.?", caption, re.IGNORECASE)
            if not parts:
                raise BadRow(f"the caption '{caption}' does not read \"The X is {words} the Y\". Correct or remove it.")
            number = int(Path(row["image"]).stem)
            _add_statement(
                collector,
                f"{number}-{digest(caption)[:6]}",
                (parts[1], relations.canonical(words) or words, parts[2]),
                cells.yes_no(row["label"], "label"),
                f"coco:{number}",
                own_words=f"the {caption[4:].removesuffix('.')}" if is_own else None,
                image_path=collector.locate(*_vsr_paths(row)),
                metadata={
                    "caption": caption,
                    "source_relation": words,
                    "reference_frame": cells.text(row.get("reference_frame")) or None,
                },
            )


def _vsr_rows(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    return read_rows(file, {"caption", "relation", "label"}.issubset, "image, caption, label and relation")


def _vsr_paths(row: dict[str, Any]) -> tuple[str, str]:
    """In a flat folder, or in COCO's own train2017 or val2017."""
    name = PurePosixPath(cells.path(row["image"])).name
    return name, f"{'val2017' if '/val2017/' in row.get('image_link', '') else 'train2017'}/{name}"


def download_vsr(collector: SampleCollector, downloader: Downloader) -> None:
    file = collector.file
    if not file.exists():
        if file.name not in ("train.jsonl", "dev.jsonl", "test.jsonl"):
            raise InputError(f"{file}: to download VSR, name the file train.jsonl, dev.jsonl or test.jsonl.")
        split = "zeroshot" if file.parent.name == "zeroshot" else "random"
        downloader.fetch(f"{_VSR_REPOSITORY}/splits/{split}/{file.name}", file)
    collector.image_root = file.parent / "images"
    collector.default_images(*(folder / "images" for folder in file.absolute().parents[:3]))
    root, missing = collector.source.images or collector.image_root, {}
    for place, row in _vsr_rows(file):
        with collector.row(place):
            flat, nested = _vsr_paths(row)
            family = relations.FAMILY_OF.get(relations.canonical(row["relation"]) or "")
            if collector.source.allows(family) and _is_missing(root, (flat, nested)):
                missing[root / flat] = f"{COCO_IMAGES}/{nested}"
    downloader.fetch_all(missing)


# What'sUp's controlled photographs, subsets A and B: each of four captions becomes a statement.


# By file: the Google Drive ids of the file and of its images' archive, from the authors' loader.
_WHATSUP_FILES = {
    "controlled_images_dataset.json": ("1ap8mmmpQjLIjPGuplkpBgc1hoEHCj4hm", "19KGYVQjrV3syb00GgcavB2nZTW5NXX0H"),
    "controlled_clevr_dataset.json": ("1unNNosLbdy9NDjgj4l8fsQP3WiAAGA6z", "13jdBpg8t3NqW3jrL6FK8HO93vwsUjDxG"),
}


def read_whatsup(collector: SampleCollector) -> None:
    for file in collector.files_named(_WHATSUP_FILES):
        for number, row in enumerate(json_list(collector.open(file)), 1):
            with collector.row(f"entry {number}"):
                collector.read += 1
                paths = _whatsup_paths(row["image_path"])
                subset = "B" if "clevr" in paths[0] else "A"
                key = f"whatsup:{paths[0].rpartition('.')[0]}"
                prefix = f"{subset}-{Path(paths[0]).stem}"
                _add_captions(collector, prefix, row["caption_options"], key, collector.locate(*paths), subset)


def _whatsup_paths(written: str) -> tuple[str, ...]:
    """The file's paths start with `data/`, which is the dataset's own folder."""
    path = cells.path(written).removeprefix("data/")
    return path, f"data/{path}", Path(path).name


def download_whatsup(collector: SampleCollector, downloader: Downloader) -> None:
    for file in collector.files_to_download(_WHATSUP_FILES):
        listing, archive = _WHATSUP_FILES[file.name]
        downloader.fetch(drive_url(listing), file)
        root = collector.source.images or file.parent
        with collector.row("image paths"):
            wanted = [_whatsup_paths(row["image_path"]) for row in json_list(file)]
        missing = [paths[0] for paths in wanted if _is_missing(root, paths)]
        downloader.fetch_from_archive(drive_url(archive), root, missing)


# GSR-Bench's two-object splits, which are What'sUp's COCO and GQA files: each caption becomes a statement.


# Google Drive ids, from the loader of What'sUp's authors.
_GSRBENCH_FILES = {
    "coco_qa_two_obj.json": "1TCEoM0mgFmz8T4cF7PQ3XJmO6JjtiQ-s",
    "vg_qa_two_obj.json": "1sjVG5O3QMY8s118k7kQM8zzDZH12i_95",
}
_VG_IMAGES = "1idW7Buoz7fQm4-670n-oERw9U-2JLJvE"


def read_gsrbench(collector: SampleCollector) -> None:
    for file in collector.files_named(_GSRBENCH_FILES):
        origin = _origin(collector.open(file))
        for number, row in enumerate(json_list(file), 1):
            with collector.row(f"entry {number}"):
                collector.read += 1
                image = int(row[0])
                path = collector.locate(*_gsrbench_paths(origin, image))
                _add_captions(collector, f"{origin}-{image}", row[1:], f"{origin}:{image}", path, origin)


def _origin(file: Path) -> str:
    """Rows hold a bare number, so only the file's name says whose image it is."""
    name = file.name.lower()
    if ("coco" in name) == ("vg" in name or "gqa" in name):
        raise InputError(f"{file}: its name must say whose images it uses. Name it {' or '.join(_GSRBENCH_FILES)}.")
    return "coco" if "coco" in name else "vg"


def _gsrbench_paths(origin: str, image: int) -> list[str]:
    if origin == "coco":
        return [f"val2017/{image:012d}.jpg", f"{image:012d}.jpg"]
    return [f"{folder}{image}.jpg" for folder in ("vg_images/", "", "images/", "VG_100K/", "VG_100K_2/")]


def download_gsrbench(collector: SampleCollector, downloader: Downloader) -> None:
    for file in collector.files_to_download(_GSRBENCH_FILES):
        downloader.fetch(drive_url(_GSRBENCH_FILES[file.name]), file)
        root, origin = collector.source.images or file.parent, _origin(file)
        with collector.row("image ids"):
            wanted = [_gsrbench_paths(origin, int(row[0])) for row in json_list(file)]
        missing = [paths[0] for paths in wanted if _is_missing(root, paths)]
        if origin == "coco":
            downloader.fetch_all({root / path: f"{COCO_IMAGES}/{path}" for path in missing})
        else:
            downloader.fetch_from_archive(drive_url(_VG_IMAGES), root, missing)


# SpatialSense: true and false relations between two boxed objects.


class SpatialSenseSettings(Settings):
    split: str | None = Field(None, description="The one split to import, such as `test`. Default: all of them.")


def read_spatialsense(collector: SampleCollector) -> None:
    file, split = collector.open(collector.source.path), collector.params(SpatialSenseSettings).split
    collector.unit = "annotations"
    collector.default_images(file.parent / "images")
    for number, image in enumerate(json_list(file), 1):
        with collector.row(f"image {number}"):
            origin, name = "flickr" if image["url"].startswith("http") else "nyu", image["url"].rpartition("/")[2]
            for row in image["annotations"]:
                collector.read += 1
                if split not in (None, image["split"]):
                    collector.left_out["in another split"] += 1
                    continue
                subject, object = row["subject"], row["object"]
                _add_statement(
                    collector,
                    cells.text(row["_id"]),
                    (cells.name(subject["name"]), relation_name(row["predicate"]), cells.name(object["name"])),
                    cells.yes_no(row["label"], "label"),
                    f"{origin}:{name}",
                    image_path=collector.locate(f"{origin}/{name}", f"images/{origin}/{name}", name),
                    width=int(image["width"]),
                    height=int(image["height"]),
                    subject_box=_box(*subject["bbox"]),
                    object_box=_box(*object["bbox"]),
                    metadata={"split": image["split"]},
                )


def _box(y1: float, y2: float, x1: float, x2: float) -> Box:
    return Box(float(x1), float(y1), float(x2), float(y2))


# From a caption to a statement.


_ARTICLE = r"(?:an?|the) "
_OPENING = rf"(?:a photo of )?(?!a photo of )(?:{_ARTICLE}|(?!{_ARTICLE}))"
_SIDED = r"(?:(?:to|on|at|in) (?:the )?)?(?P<word>left|right|front|behind|back|top|bottom)(?: side)?(?: of)?"
_PLAIN = r"(?P<word>above|below|under|underneath|beneath|over|on|inside|in)"
# Most specific first, so that the "top" of "a tank top on a bed" is not taken for the relation.
_CAPTIONS = [
    re.compile(
        rf"{_OPENING}(?P<subject>.+?) (?:is |are )?{relation} {article}(?P<object>.+?)\.?",
        re.IGNORECASE,
    )
    for article in (_ARTICLE, "")
    for relation in (_SIDED, _PLAIN)
]
_SIDES = {"top": "above", "bottom": "below", "back": "behind"}


def parse_caption(caption: str) -> tuple[str, str, str]:
    """The subject, canonical relation and object of a caption such as "A photo of a cup to the left of a plate"."""
    for pattern in _CAPTIONS:
        if found := pattern.fullmatch(cells.name(caption)):
            word = found["word"].lower()
            return found["subject"], _SIDES.get(word) or relations.canonical(word) or word, found["object"]
    raise BadRow(f"the caption '{caption}' does not read as subject, relation and object. Correct or remove it.")


def _add_statement(
    collector: SampleCollector,
    sample_id: str,
    claim: tuple[str, str, str],
    answer: str,
    key: str,
    own_words: str | None = None,
    **fields: Any,
) -> None:
    """`key` is the image's source-qualified id, and `own_words` the statement as it is to be asked."""
    subject, relation, object = claim
    family = relations.family_of([relation])
    if collector.wants(family, "statement"):
        sample = Sample(
            collector.free_id(sample_id), "statement", answer, image_id=key, image_keys=(key,), options=YES_NO, **fields
        )
        sample.subject, sample.relation, sample.object, sample.family = subject, relation, object, family
        if own_words:
            ask_in_own_words(sample, own_words)
        collector.keep(sample)


def _add_captions(
    collector: SampleCollector, prefix: str, captions: Sequence[str], key: str, path: str, subset: str
) -> None:
    """One statement per caption: the first is true, and the others false."""
    if isinstance(captions, str) or len(captions) < 2:
        raise BadRow("it needs a true caption and at least one false one. Check the file.")
    claims = [parse_caption(caption) for caption in captions]
    if claims[0] in claims[1:]:
        raise BadRow(f"its true caption, '{captions[0]}', is also among the false ones. Correct or remove it.")
    for place, (caption, claim) in enumerate(zip(captions, claims, strict=True)):
        sample_id = "-".join([prefix, *claim]).replace(" ", "_")
        metadata = {"caption": caption, "subset": subset}
        _add_statement(collector, sample_id, claim, "no" if place else "yes", key, image_path=path, metadata=metadata)


def _is_missing(root: Path, paths: Sequence[str]) -> bool:
    """Whether an image is at none of the paths that it may have."""
    return not any((root / path).is_file() for path in paths)
