"""Rows with masks, a model that points, and the benchmarks' scoring in plain Python."""

import io
import random
import re

import numpy as np
from PIL import Image

POINTER = "tests.support.pointing:Pointer"
SIZE = (64, 48)
FORMAT = "Write [(x1, y1), ...], each between 0 and 1. The origin is at the top left."


def saved(pixels, format="PNG", **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def scene(number):
    """Noise, with a white patch that is its mask."""
    chance = np.random.default_rng(number)
    mask = np.zeros(SIZE[::-1], np.uint8)
    left, top = chance.integers(0, 30), chance.integers(0, 20)
    mask[top : top + 24, left : left + 30] = 255
    return np.maximum(chance.integers(0, 200, (*mask.shape, 3), np.uint8), mask[..., None]), mask


def reply_to(number, seed=0):
    chance = random.Random(f"{number} {seed}")
    points = [(round(chance.uniform(0.2, 1.05), 3), round(chance.uniform(0.2, 0.8), 3)) for _ in range(number % 5)]
    return str(points) if points else "I see no free space."


class Pointer:
    """At chance; or, if it `looks`, at the patch's top left pixel."""

    def __init__(self, seed=0, looks=False):
        self.seed, self.looks = seed, looks

    def predict(self, image_path, question, image_bytes=None):
        if not self.looks or not (image_path or image_bytes):
            return reply_to(int(re.search(r"\d+", question)[0]), self.seed)
        pixels = np.asarray(Image.open(io.BytesIO(image_bytes) if image_bytes else image_path).convert("RGB"))
        y, x = np.argwhere(pixels.min(axis=-1) == 255)[0]
        return f"[({(x + 0.5) / SIZE[0]:.4f}, {(y + 0.5) / SIZE[1]:.4f})]"


def plain_score(reply, credits):
    """As RoboPoint and RoboRefer score fractions, with `credits` from 0 to 1."""
    height, width = credits.shape
    pixels = [(int(float(x) * width), int(float(y) * height)) for x, y in re.findall(r"\(([\d.]+), ([\d.]+)\)", reply)]
    return sum(credits[y, x] for x, y in pixels if x < width and y < height) / len(pixels) if pixels else 0.0


def masked_rows(folder, count):
    rows = []
    for number in range(count):
        for name, pixels in zip(("image", "mask"), scene(number), strict=True):
            (folder / f"{name}{number}.png").write_bytes(saved(pixels))
        files = {name: f"{name}{number}.png" for name in ("image", "mask")}
        question = f"Point left of cup {number}. {FORMAT}"
        rows.append({"id": str(number), **files, "question": question, "room": "ab"[number % 2]})
    return rows
