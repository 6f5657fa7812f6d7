"""Lettered questions of three kinds from COCO's annotations: ANNOTATIONS IMAGES OUT.jsonl."""

import json
import random
import sys
from collections import defaultdict
from pathlib import Path

from tests.support.tables import write_jsonl

PER_CATEGORY = 12
LEAST_SHARE = 0.01  # of the image, that each object covers


def scenes(annotations, folder):
    """By image: each kind of object's boxes, or None if one of them is small or a crowd."""
    coco = json.loads(annotations.read_text())
    names = {kind["id"]: kind["name"] for kind in coco["categories"]}
    images = {image["id"]: image for image in coco["images"]}
    found = defaultdict(lambda: defaultdict(list))
    for thing in coco["annotations"]:
        image = images[thing["image_id"]]
        is_clear = not thing["iscrowd"] and thing["area"] >= LEAST_SHARE * image["width"] * image["height"]
        found[str(folder.resolve() / image["file_name"])][names[thing["category_id"]]].append(
            thing["bbox"] if is_clear else None
        )
    return {
        path: {name: boxes if all(boxes) else None for name, boxes in things.items()}
        for path, things in sorted(found.items())
    }


def questions(by_image, draw):
    """At most one of each kind an image: its category, images, text, options and answer."""
    for path, things in by_image.items():
        clear = {name: boxes for name, boxes in things.items() if boxes}
        single = [(name, boxes[0]) for name, boxes in clear.items() if len(boxes) == 1]
        if apart := [(a, b) for a, box in single for b, other in single if box[0] + box[2] < other[0]]:
            side = draw.randrange(2)
            left, right = draw.choice(apart)
            subject, other = (right, left) if side else (left, right)
            text = f"Is the {subject} to the left or to the right of the {other}?"
            yield "side", [path], text, ["left", "right"], side
        if countable := [name for name, boxes in clear.items() if len(boxes) <= 4]:
            name = max(countable, key=lambda name: len(clear[name]))
            text = f"How many of these are in the image: {name}?"
            yield "count", [path], text, ["1", "2", "3", "4"], len(clear[name]) - 1
        if clear:
            name, place = draw.choice(sorted(clear)), draw.randrange(2)
            without = draw.choice([other for other, own in by_image.items() if name not in own])
            pair = [without, path] if place else [path, without]
            text = f"First image: <image 1> Second image: <image 2> Which image shows a {name}?"
            yield "two images", pair, text, ["the first image", "the second image"], place


if __name__ == "__main__":
    annotations, folder, out = map(Path, sys.argv[1:])
    draw, rows = random.Random(0), defaultdict(list)
    for category, images, question, options, right in questions(scenes(annotations, folder), draw):
        rows[category].append(
            {"category": category, "images": images, "question": question, "options": options, "answer": "ABCD"[right]}
        )
    write_jsonl(out, [row for own in rows.values() for row in draw.sample(own, PER_CATEGORY)])
