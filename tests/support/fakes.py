"""Models with no weights, whose answers are a seeded function of the request. They load through `module:Class`."""

import hashlib
import json
import math
import os
import random
import time
from pathlib import Path


def chance(*parts):
    return random.Random(hashlib.sha256(repr(parts).encode()).digest())


class Scorer:
    """Knobs come from the environment, so that they are no part of the model's identity."""

    version = "1"  # so that runs share its answers, as those of a checkpoint

    def __init__(self, seed=0, ties=False):
        self.seed, self.ties = seed, ties
        self._log("load")

    def score(self, image_path, question, image_bytes, options):
        image = image_bytes and hashlib.sha256(image_bytes).hexdigest()
        self._called(image, question)
        if os.environ.get("FAKE_NAN", "\0") in question:
            return [[math.nan] for _ in options]
        draw = chance(self.seed, image, question)
        if self.ties:
            return [[-draw.randint(1, 4) / 2] * draw.randint(1, 2) for _ in options]
        return [[-3 * draw.random() for _ in range(draw.randint(1, 3))] for _ in options]

    def _called(self, image, question):
        self._log(json.dumps([image, question]))
        time.sleep(float(os.environ.get("FAKE_LATENCY", 0)))
        if any(part in question for part in os.environ.get("FAKE_FAIL", "\0").split("|")):
            raise RuntimeError("made to fail")
        if os.environ.get("FAKE_CRASH", "\0") in question:
            os._exit(9)

    def _log(self, line):
        if path := os.environ.get("FAKE_LOG"):
            with Path(path).open("a") as log:
                log.write(line + "\n")


class Talker(Scorer):
    """Also writes boxes on a coarse grid, some of them invalid, and answers questions."""

    def predict(self, image_path, question, image_bytes=None):
        image = image_bytes and hashlib.sha256(image_bytes).hexdigest()
        self._called(image, question)
        draw = chance(self.seed, image, question)
        if "bbox_2d" not in question:
            return draw.choice(["Yes.", "no", "NO!", "yes", "It is hard to say."])
        if draw.random() < 0.15:
            return "I cannot see them."
        names = [part.split('"')[0] for part in question.split('"label": "')[1:]]
        corners = [[125 * draw.randint(0, 5) for _ in "xy"] for _ in names]
        boxes = [[x, y, x + 125 * draw.randint(1, 3), y + 125 * draw.randint(1, 3)] for x, y in corners]
        return json.dumps([{"label": name, "bbox_2d": box} for name, box in zip(names, boxes, strict=True)])


class Comparer(Talker):
    """Also takes several images. What it is asked is logged with each one's hash."""

    def predict_several(self, image_paths, question, image_bytes):
        return self._draw(image_paths, question, image_bytes).choice(["A", "B"])

    def score_several(self, image_paths, question, image_bytes, options):
        draw = self._draw(image_paths, question, image_bytes)
        return [[-3 * draw.random()] for _ in options]

    def _draw(self, image_paths, question, image_bytes):
        assert [Path(path).read_bytes() for path in image_paths] == image_bytes
        images = [hashlib.sha256(data).hexdigest() for data in image_bytes]
        self._called(images, question)
        return chance(self.seed, images, question)


class Parrot:
    """Replies with whatever follows the first colon of the question."""

    def predict(self, image_path, question, image_bytes=None):
        return question.partition(":")[2].removesuffix(" Answer yes or no.").partition(" Answer with one of")[0]


class Told:
    """Scores every option as FAKE_SCORE says, and calls sys.exit(0) on a question that has FAKE_EXIT."""

    def score(self, image_path, question, image_bytes, options):
        if os.environ.get("FAKE_EXIT", "\0") in question:
            raise SystemExit(0)
        return [[float(os.environ.get("FAKE_SCORE", -1)) * (1 + place / 10)] for place in range(len(options))]
