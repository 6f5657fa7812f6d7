"""Importing generated scene graphs of the real files' sizes, and of a tenth of them.

Each has about as many images and relations per image as the real one. The images are links to one small stand-in, so
reading and hashing real photographs comes on top.
"""

import json
import random

from tests.benchmarks.common import command_cost, scratch_project
from tests.support.tables import write_image

PREDICATES = ["on"] * 7 + [
    "in",
    "in",
    "behind",
    "under",
    "has",
    "has",
    "has",
    "wearing",
    "of",
    "with",
    "near",
    "holding",
    "by",
]
NAMES = [f"thing{number}" for number in range(150)]


def thing(draw):
    return {"name": draw.choice(NAMES), **{key: draw.randint(2, 30) for key in "xywh"}}


def vg_graph(draw):
    things = [thing(draw) | {"object_id": 1_000_000 + n, "synsets": ["something.n.01"]} for n in range(18)]
    rows = [
        {"predicate": draw.choice(PREDICATES), "relationship_id": 3_000_000 + n, "synsets": ["along.r.01"]}
        | dict(zip(("subject", "object"), draw.sample(things, 2), strict=True))
        for n in range(21)
    ]
    return '{"image_id": NUMBER, "relationships": ' + json.dumps(rows) + "}"


def gqa_graph(draw):
    things = {str(1_000_000 + n): thing(draw) | {"attributes": ["small"], "relations": []} for n in range(16)}
    for _ in range(26):
        first, second = draw.sample(sorted(things), 2)
        names = ("to the left of", "to the right of") if draw.random() < 0.82 else draw.sample(PREDICATES, 2)
        things[first]["relations"].append({"name": names[first > second], "object": second})
        things[second]["relations"].append({"name": names[first < second], "object": first})
    return '"NUMBER": ' + json.dumps({"width": 64, "height": 48, "objects": things})


def bench(format, graph, brackets, megabytes):
    draw = random.Random(0)
    graphs = [graph(draw) for _ in range(500)]
    count = round(megabytes * 1e6 / (sum(map(len, graphs)) / len(graphs)))
    with scratch_project() as project:
        image = write_image(project.folder / "images/stand-in.jpg")
        with (file := project.folder / "graphs.json").open("w") as out:
            for number in range(count):
                out.write(
                    (",\n" if number else brackets[0]) + graphs[number % len(graphs)].replace("NUMBER", str(number))
                )
                image.with_name(f"{number}.jpg").symlink_to(image)
            out.write(brackets[1])
        seconds, memory = command_cost(project, "import", format, file, "--name", "d")
        kept = project.value("SELECT n FROM datasets")
    print(f"{format:4}{megabytes:4} MB, {count:7,} images, {kept:9,} samples kept   {seconds:6.1f} s  {memory:.2f} GB")
    return seconds


if __name__ == "__main__":
    for *kind, megabytes in (("vg", vg_graph, "[]", 700), ("gqa", gqa_graph, "{}", 300)):
        tenth, whole = bench(*kind, megabytes // 10), bench(*kind, megabytes)
        print(f"    ten times the file takes {whole / tenth:.1f} times as long (targets: under 120 s and 4 GB, linear)")
