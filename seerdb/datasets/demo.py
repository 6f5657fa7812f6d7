"""The demo's dataset: pairs of coloured shapes, as a `table` file with its images."""

import json
import random
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from seerdb.core.hashing import shuffled

_SIZE, _RADIUS = 384, 52
_COLOURS = {"green": (20, 160, 60), "yellow": (245, 200, 0), "purple": (130, 50, 180), "black": (15, 15, 15)}
_SHAPES = ("circle", "square", "triangle")
_AXES = (("left", "right"), ("above", "below"))


def write_shapes(folder: Path, images: int = 6, seed: int = 0) -> Path:
    """Draw the images, ask about each in both role orders, and return the table's path."""
    folder.mkdir(parents=True, exist_ok=True)
    chance = random.Random(seed)
    rows: list[dict[str, Any]] = []
    for number in range(images):
        image, axis = Image.new("RGB", (_SIZE, _SIZE), "white"), number % 2
        things = []
        for colour, shape, along in zip(
            chance.sample(list(_COLOURS), 2), chance.sample(_SHAPES, 2), (0.2, 0.8), strict=True
        ):
            across = chance.uniform(0.4, 0.6)
            x, y = (round(share * _SIZE) for share in ((along, across) if axis == 0 else (across, along)))
            box = [x - _RADIUS, y - _RADIUS, x + _RADIUS, y + _RADIUS]
            _draw(ImageDraw.Draw(image), shape, box, _COLOURS[colour])
            things.append((f"{colour} {shape}", box))
        image.save(folder / f"{number}.png")
        for (subject, object), answer in zip((things, things[::-1]), _AXES[axis], strict=True):
            sample_id = f"shapes-{len(rows)}"
            rows.append(
                {
                    "id": sample_id,
                    "image": f"{number}.png",
                    "subject": subject[0],
                    "object": object[0],
                    "options": shuffled(_AXES[axis], seed, sample_id),
                    "answer": answer,
                    "subject_bbox": subject[1],
                    "object_bbox": object[1],
                }
            )
    table = folder / "shapes.jsonl"
    table.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return table


def _draw(canvas: ImageDraw.ImageDraw, shape: str, box: list[int], colour: tuple[int, int, int]) -> None:
    x1, y1, x2, y2 = box
    if shape == "triangle":
        canvas.polygon([(x1, y2), (x2, y2), ((x1 + x2) // 2, y1)], fill=colour)
    else:
        (canvas.ellipse if shape == "circle" else canvas.rectangle)(box, fill=colour)
