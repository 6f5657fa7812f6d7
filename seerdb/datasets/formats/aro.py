"""ARO's Visual Genome Relation task: a choice between two captions for a crop."""

from pathlib import PurePosixPath

from seerdb.core.boxes import Box
from seerdb.core.hashing import digest
from seerdb.core.relations import family_of
from seerdb.datasets.collector import BadRow, SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.json_files import json_list
from seerdb.datasets.formats.captions import add_caption_choice
from seerdb.datasets.formats.table import relation_name


def read(collector: SampleCollector) -> None:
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
                add_caption_choice(
                    collector,
                    f"{image}-{digest([sorted(captions), crop])[:6]}",
                    captions,
                    f"vg:{image}",
                    image_path=collector.locate(path, f"images/{path}"),
                    crop=crop,
                    relation=relation,
                    family=family,
                )
