"""SEER's rounds of scores on the real SmolVLM-256M: on new views, and on the same views again."""

import sys
from functools import partial

from PIL import Image

from seerdb.core.boxes import Box
from seerdb.core.hashing import file_sha256
from seerdb.core.requests import Job, Score
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from tests.benchmarks.common import DATA, time_in, timed
from tests.support.project import SMOLVLM
from tests.support.running import answer_all, open_runner

PHOTOGRAPHS = DATA / "coco/val2017"
THINGS = ("cat", "red cup", "bicycle", "old wooden chair")


def job(view, relative_to):
    prompts = [
        f"Where is the {thing} relative to the {relative_to}? Answer with one of: left, right." for thing in THINGS
    ]
    return Job(view, [Score("m", view, prompt, ("left", "right")) for prompt in prompts])


def main():
    if not PHOTOGRAPHS.is_dir():
        return f"no photographs at {PHOTOGRAPHS}; set SEERDB_TEST_DATA"
    runner = open_runner(SMOLVLM, device="cpu")
    spans = time_in(runner._model.model.vision_model)
    paths = sorted(PHOTOGRAPHS.glob("*.jpg"))[:12]
    pictures = [Picture(str(path), file_sha256(path), *Image.open(path).size) for path in paths]
    answer = partial(answer_all, runner, close=False)
    answer([job(recipes.crop(pictures[0], Box(0, 0, 99, 99)), "lamp")])  # the check against the plain path
    for name, relative_to in (("new views", "table"), ("the same views again", "door")):
        spans.clear()
        seconds, _ = timed(answer, [job(recipes.full(picture), relative_to) for picture in pictures])
        print(f"{name:21}{seconds:6.1f} s ({seconds - sum(spans):.1f} outside the encoder)")


if __name__ == "__main__":
    sys.exit(main())
