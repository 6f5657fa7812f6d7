"""SpatialSense: true and false relations between two boxed objects."""

from seerdb.core.boxes import Box
from seerdb.core.settings import Settings
from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.json_files import json_list
from seerdb.datasets.formats.statements import add_statement
from seerdb.datasets.formats.table import relation_name


class Params(Settings):
    split: str | None = None


def read(collector: SampleCollector) -> None:
    file, split = collector.open(collector.source.path), collector.params(Params).split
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
                add_statement(
                    collector,
                    cells.text(row["_id"]),
                    (
                        cells.name(row["subject"]["name"]),
                        relation_name(row["predicate"]),
                        cells.name(row["object"]["name"]),
                    ),
                    cells.yes_no(row["label"], "label"),
                    f"{origin}:{name}",
                    image_path=collector.locate(f"{origin}/{name}", f"images/{origin}/{name}", name),
                    width=int(image["width"]),
                    height=int(image["height"]),
                    subject_box=_box(*row["subject"]["bbox"]),
                    object_box=_box(*row["object"]["bbox"]),
                    metadata={"split": image["split"]},
                )


def _box(y1: float, y2: float, x1: float, x2: float) -> Box:
    return Box(float(x1), float(y1), float(x2), float(y2))
