"""Visual Genome's `relationships.json`, with `image_data.json` beside it where there is one."""

from typing import Any

from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files.json_files import json_list
from seerdb.datasets.formats.scene_graphs import Entity, Scene, add_scene, entity, order_images


def read(collector: SampleCollector) -> None:
    file = collector.source.path
    collector.unit = "relationships"
    collector.default_images(file.parent / "images")
    scenes = {}
    if (sizes := file.with_name("image_data.json")).is_file():
        collector.file = sizes
        for number, image in enumerate(json_list(sizes), 1):
            with collector.row(f"entry {number}"):
                scene = Scene(
                    str(image.get("image_id", image.get("id"))),
                    int(image["width"]),
                    int(image["height"]),
                    image.get("coco_id"),
                )
                scenes[scene.number] = scene
    for number, graph in enumerate(json_list(collector.open(file)), 1):
        with collector.row(f"entry {number}"):
            image_id = str(graph["image_id"])
            edges = [
                (_entity(row["subject"]), row["predicate"], _entity(row["object"])) for row in graph["relationships"]
            ]
            entities = [thing for subject, _, object in edges for thing in (subject, object)]
            add_scene(collector, scenes.get(image_id) or Scene(image_id, None, None), entities, edges)
    order_images(collector)


def _entity(fields: dict[str, Any]) -> Entity:
    return entity(fields["object_id"], fields["name"] if "name" in fields else next(iter(fields["names"]), ""), fields)
