"""GQA scene graphs: `val_sceneGraphs.json` or `train_sceneGraphs.json`."""

from seerdb.datasets.collector import SampleCollector
from seerdb.datasets.files.json_files import json_members
from seerdb.datasets.formats.scene_graphs import Scene, add_scene, entity, order_images


def read(collector: SampleCollector) -> None:
    file = collector.open(collector.source.path)
    collector.unit = "relations"
    collector.default_images(file.parent / "images", file.parent.parent / "images")
    for number, graph in json_members(file):
        with collector.row(f"image {number}"):
            objects = graph["objects"]
            entities = {key: entity(key, fields["name"], fields) for key, fields in objects.items()}
            edges = [(key, edge["name"], str(edge["object"])) for key in objects for edge in objects[key]["relations"]]
            whole = [
                (entities[subject], name, entities[object]) for subject, name, object in edges if object in entities
            ]
            collector.read += len(edges) - len(whole)
            collector.left_out["its object is not in the graph"] += len(edges) - len(whole)
            add_scene(collector, Scene(number, int(graph["width"]), int(graph["height"])), entities.values(), whole)
    order_images(collector)
