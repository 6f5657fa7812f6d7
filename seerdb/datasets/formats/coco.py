"""The `coco` format, COCO-Geom: left/right and above/below questions derived from COCO's instance boxes."""

from collections import Counter, defaultdict
from itertools import combinations
from typing import Any, NamedTuple

from seerdb.core.boxes import Box
from seerdb.core.hashing import shuffled
from seerdb.core.samples import Sample
from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files import cells
from seerdb.datasets.files.text import json_list

_MIN_AREA = 0.01  # of the image, by the box: COCO's own `area` is the mask's
_MIN_DISTANCE = 0.2  # between centres, as a share of the image's side
_AXES = (("left_right", ("left_of", "right_of")), ("vertical", ("above", "below")))


class _Thing(NamedTuple):
    id: int
    name: str
    box: Box
    crowd: bool


def read_coco(collector: SampleCollector) -> None:
    file = collector.open(collector.source.path)
    collector.unit = "annotations"
    split = file.stem.rpartition("_")[2]
    collector.default_images(file.parent / split, file.parent.parent / split, file.parent.parent / "images" / split)
    with collector.row("categories"):
        names = {category["id"]: cells.name(category["name"]) for category in json_list(file, "categories")}
    things = defaultdict(list)
    for number, entry in enumerate(json_list(file, "annotations"), 1):
        with collector.row(f"annotation {number}"):
            collector.read += 1
            thing = _Thing(
                entry["id"], names[entry["category_id"]], Box.from_corner(*entry["bbox"]), bool(entry.get("iscrowd"))
            )
            things[entry["image_id"]].append(thing)
    for number, image in enumerate(json_list(file, "images"), 1):
        with collector.row(f"image {number}"):
            _add_pairs(collector, image, sorted(things.pop(image["id"], [])))
    collector.left_out["its image is not listed"] += sum(map(len, things.values()))


def _usable(collector: SampleCollector, things: list[_Thing], size: tuple[int, int]) -> list[_Thing]:
    counts = Counter(thing.name for thing in things)
    usable = []
    for thing in things:
        if thing.crowd:
            collector.left_out["a crowd"] += 1
        elif counts[thing.name] > 1:
            collector.left_out["not the only one of its category"] += 1
        elif thing.box.area < _MIN_AREA * size[0] * size[1]:
            collector.left_out["under 1% of the image"] += 1
        else:
            usable.append(thing)
    return usable


def _add_pairs(collector: SampleCollector, image: dict[str, Any], things: list[_Thing]) -> None:
    size = (int(image["width"]), int(image["height"]))
    usable = _usable(collector, things, size)
    paired: set[_Thing] = set()
    for pair in combinations(usable, 2):
        for axis, (family, options) in enumerate(_AXES):
            apart = abs(pair[0].box.centre[axis] - pair[1].box.centre[axis]) >= _MIN_DISTANCE * size[axis]
            if not apart or not collector.source.allows(family):
                continue
            paired.update(pair)
            for subject, object in (pair, pair[::-1]):
                sample_id = f"{image['id']}-{subject.id}-{object.id}-{family}"
                target = options[subject.box.centre[axis] > object.box.centre[axis]]
                collector.keep(
                    Sample(
                        sample_id,
                        "choice",
                        target,
                        image_id=f"coco:{image['id']}",
                        image_keys=(f"coco:{image['id']}",),
                        image_path=cells.path(image["file_name"]),
                        width=size[0],
                        height=size[1],
                        subject=subject.name,
                        object=object.name,
                        relation=target,
                        family=family,
                        options=shuffled(options, collector.source.seed, sample_id),
                        subject_box=subject.box,
                        object_box=object.box,
                    )
                )
    collector.left_out["far enough from no other object"] += len(usable) - len(paired)
