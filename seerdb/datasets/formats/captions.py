"""The `aro` and `sugarcrepe` formats: a choice between a true and a false caption."""

from pathlib import Path, PurePosixPath
from typing import Any

from seerdb.core.boxes import Box
from seerdb.core.hashing import digest, shuffled
from seerdb.core.relations import family_of
from seerdb.core.samples import Sample
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.text import json_list, json_members
from seerdb.datasets.formats.table import relation_name

_QUESTION = "Which caption describes the image?"
_SUGARCREPE_FILES = [
    f"{edit}.json"
    for edit in ("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")
]


def read_aro(collector: SampleCollector) -> None:
    """ARO's Visual Genome Relation task, whose captions are for a crop."""
    file = collector.open(collector.source.path)
    collector.default_images(file.parent / "images")
    for number, row in enumerate(json_list(file), 1):
        with collector.row(f"entry {number}"):
            collector.read += 1
            path, relation = cells.path(row["image_path"]), relation_name(row["relation_name"])
            crop = Box.from_corner(row["bbox_x"], row["bbox_y"], row["bbox_w"], row["bbox_h"])
            if not crop.area:
                raise BadRow("its box is empty. Correct or remove it.")
            image, captions = PurePosixPath(path).stem, (row["true_caption"], row["false_caption"])
            if collector.wants(family := family_of([relation])):
                _add_caption_choice(
                    collector,
                    f"{image}-{digest([sorted(captions), crop])[:6]}",
                    captions,
                    f"vg:{image}",
                    image_path=collector.locate(path, f"images/{path}"),
                    crop=crop,
                    relation=relation,
                    family=family,
                )


def read_sugarcrepe(collector: SampleCollector) -> None:
    """COCO captions and hard negatives. A folder imports each of its files."""
    for file in collector.files_named(_SUGARCREPE_FILES):
        for key, row in json_members(collector.open(file)):
            with collector.row(f"entry {key}"):
                collector.read += 1
                name = cells.path(row["filename"])
                _add_caption_choice(
                    collector,
                    f"{file.stem}-{key}",
                    (row["caption"], row["negative_caption"]),
                    f"coco:{int(Path(name).stem)}",
                    image_path=collector.locate(name, f"val2017/{name}"),
                    metadata={"subset": file.stem},
                )


def _add_caption_choice(
    collector: SampleCollector, sample_id: str, captions: tuple[str, str], key: str, **fields: Any
) -> None:
    """The true caption comes first here, and at a seeded place in the sample."""
    true, false = map(cells.name, captions)
    if not true or not false or true.casefold() == false.casefold():
        collector.left_out["the two captions are the same, or one is empty"] += 1
        return
    options = shuffled((true, false), collector.source.seed, sample_id)
    sample = Sample(
        collector.free_id(sample_id), "question", true, image_id=key, image_keys=(key,), options=options, **fields
    )
    sample.question = _QUESTION
    collector.keep(sample)
