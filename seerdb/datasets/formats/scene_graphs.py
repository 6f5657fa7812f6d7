"""The `gqa` and `vg` formats: each relation of a scene graph becomes a choice within its family."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import permutations
from operator import itemgetter
from typing import Any, NamedTuple

from seerdb.core import relations
from seerdb.core.boxes import Box
from seerdb.core.hashing import seeded
from seerdb.core.samples import Sample
from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files.text import json_list, json_members

_FAMILIES = ("left_right", "vertical", "topology", "depth")
_ORDERS = {family: list(permutations(relations.FAMILIES[family])) for family in _FAMILIES}


class _Entity(NamedTuple):
    id: str
    name: str
    corner_and_size: tuple[float, ...]  # made a Box only if a sample needs it; most of the millions do not


class _Scene(NamedTuple):
    number: str  # the image's Visual Genome id, which GQA shares
    width: int | None
    height: int | None
    coco_id: int | None = None


def read_gqa(collector: SampleCollector) -> None:
    """`val_sceneGraphs.json` or `train_sceneGraphs.json`."""
    file = collector.open(collector.source.path)
    collector.unit = "relations"
    collector.default_images(file.parent / "images", file.parent.parent / "images")
    for number, graph in json_members(file):
        with collector.row(f"image {number}"):
            objects = graph["objects"]
            entities = {key: _entity(key, fields["name"], fields) for key, fields in objects.items()}
            edges = [(key, edge["name"], str(edge["object"])) for key in objects for edge in objects[key]["relations"]]
            whole = [
                (entities[subject], name, entities[object]) for subject, name, object in edges if object in entities
            ]
            collector.read += len(edges) - len(whole)
            collector.left_out["its object is not in the graph"] += len(edges) - len(whole)
            _add_scene(collector, _Scene(number, int(graph["width"]), int(graph["height"])), entities.values(), whole)
    _order_images(collector)


def read_vg(collector: SampleCollector) -> None:
    """Visual Genome's `relationships.json`, with `image_data.json` beside it where there is one."""
    file = collector.source.path
    collector.unit = "relationships"
    collector.default_images(file.parent / "images")
    scenes = {}
    if (sizes := file.with_name("image_data.json")).is_file():
        collector.file = sizes
        for number, image in enumerate(json_list(sizes), 1):
            with collector.row(f"entry {number}"):
                image_id = str(image.get("image_id", image.get("id")))
                scenes[image_id] = _Scene(image_id, int(image["width"]), int(image["height"]), image.get("coco_id"))
    for number, graph in enumerate(json_list(collector.open(file)), 1):
        with collector.row(f"entry {number}"):
            image_id = str(graph["image_id"])
            edges = [
                (_vg_entity(row["subject"]), row["predicate"], _vg_entity(row["object"]))
                for row in graph["relationships"]
            ]
            entities = [thing for subject, _, object in edges for thing in (subject, object)]
            _add_scene(collector, scenes.get(image_id) or _Scene(image_id, None, None), entities, edges)
    _order_images(collector)


def _vg_entity(fields: dict[str, Any]) -> _Entity:
    return _entity(fields["object_id"], fields["name"] if "name" in fields else next(iter(fields["names"]), ""), fields)


_corner_and_size = itemgetter("x", "y", "w", "h")


@lru_cache(maxsize=1 << 17)
def _tidy(name: str) -> str:
    return " ".join(name.lower().split())


def _entity(id: object, name: str, fields: dict[str, Any]) -> _Entity:
    return _Entity(str(id), _tidy(name), _corner_and_size(fields))


def _askable(
    collector: SampleCollector, edges: Iterable[tuple[_Entity, str, _Entity]]
) -> dict[tuple[str, str, str], list[tuple[_Entity, _Entity, str]]]:
    """By the two names and the family: each subject, object and relation."""
    askable: dict[tuple[str, str, str], list[tuple[_Entity, _Entity, str]]] = {}
    for subject, predicate, object in edges:
        collector.read += 1
        relation = relations.canonical(predicate, True)
        if relation is None or (family := relations.FAMILY_OF[relation]) not in _ORDERS:
            collector.left_out["relation outside the four families"] += 1
        elif not collector.wants(family):
            pass
        elif not subject.name or not object.name:
            collector.left_out["an entity has no name"] += 1
        elif subject.name == object.name:
            collector.left_out["subject and object have the same name"] += 1
        else:
            askable.setdefault((subject.name, object.name, family), []).append((subject, object, relation))
    return askable


def _add_scene(
    collector: SampleCollector,
    scene: _Scene,
    entities: Iterable[_Entity],
    edges: Iterable[tuple[_Entity, str, _Entity]],
) -> None:
    askable = _askable(collector, edges)
    namesakes = Counter(name for _, name in {each[:2] for each in entities})
    keys = (f"vg:{scene.number}", f"coco:{scene.coco_id}") if scene.coco_id else (f"vg:{scene.number}",)
    file = f"{scene.number}.jpg"
    path = collector.locate(file, f"VG_100K/{file}", f"VG_100K_2/{file}") if askable else file
    boxes: dict[_Entity, Box] = {}

    def box_of(thing: _Entity) -> Box:
        return boxes.get(thing) or boxes.setdefault(thing, Box.from_corner(*thing.corner_and_size))

    for (_, _, family), rows in sorted(askable.items()):
        if len(rows) > 1:
            if len({relation for _, _, relation in rows}) > 1:
                collector.left_out["the same names have two targets"] += len(rows)
                continue
            collector.left_out["repeats another row's names and target"] += len(rows) - 1
        subject, object, relation = min(rows)
        sample_id = collector.free_id(f"{scene.number}-{subject.id}-{object.id}-{family}")
        orders = _ORDERS[family]
        collector.keep(
            Sample(
                sample_id,
                "choice",
                relation,
                image_id=keys[0],
                image_keys=keys,
                image_path=path,
                width=scene.width,
                height=scene.height,
                subject=subject.name,
                object=object.name,
                relation=relation,
                family=family,
                options=orders[seeded(collector.source.seed, sample_id) % len(orders)],
                subject_box=box_of(subject),
                object_box=box_of(object),
                hard=namesakes[subject.name] > 1 or namesakes[object.name] > 1,
            )
        )


def _order_images(collector: SampleCollector) -> None:
    """A seeded order of images, whatever the file's was, so that a run's --limit takes a fair few."""
    ranks = {image: seeded(collector.source.seed, image) for image in {sample.image_id for sample in collector.samples}}
    collector.samples.sort(key=lambda sample: ranks[sample.image_id])
