"""Finding the subject and object. A grounder is given the picture and the two names, and nothing else."""

import math
from functools import lru_cache
from typing import Protocol

from seerdb.core.boxes import Box, Pair, checked_pair
from seerdb.core.models import BoxFormat
from seerdb.core.plans import Step
from seerdb.core.requests import Frame, Generate, Result, Score
from seerdb.core.samples import YES_NO, Picture
from seerdb.evidence import recipes
from seerdb.methods.base import Results
from seerdb.methods.seer.box_replies import parse_pair

STRIPS = ((0.0, 0.4), (0.2, 0.6), (0.4, 0.8), (0.6, 1.0))


class Grounder(Protocol):
    def ground(self, picture: Picture, names: tuple[str, str], results: Results) -> tuple[list[Step], Pair | None]:
        """The steps that it needs, and the pair once they are all answered."""


class ScanGrounder:
    """For models that cannot write coordinates: ask of each strip whether the entity is in it."""

    def __init__(self, model: str, prompt: str) -> None:
        self._model, self._prompt = model, prompt
        self._steps = lru_cache(maxsize=4096)(self._entity_steps)

    def _entity_steps(self, picture: Picture, name: str, entity: str) -> list[Step]:
        prompt = self._prompt.format(name=name)
        return [
            Step(f"scan_{entity}_{axis}{index}", Score(self._model, view, prompt, YES_NO), YES_NO)
            for axis in "xy"
            for index, strip in enumerate(STRIPS)
            for view in [recipes.strip(picture, axis, *strip)]
        ]

    def ground(self, picture: Picture, names: tuple[str, str], results: Results) -> tuple[list[Step], Pair | None]:
        subject, object = self._steps(picture, names[0], "subject"), self._steps(picture, names[1], "object")
        steps = subject + object
        answers = [answer for step in steps if (answer := results.get(step))]
        if len(answers) < len(steps):
            return steps, None
        first, second = _scan_box(picture, answers[: len(subject)]), _scan_box(picture, answers[len(subject) :])
        return steps, checked_pair(first, second, picture.width, picture.height, "the scan gave no number")


def _scan_box(picture: Picture, answers: list[Result]) -> Box:
    margins = [no - yes for yes, no in (answer.nll() for answer in answers)]
    (x1, x2), (y1, y2) = _expected_strip(margins[: len(STRIPS)]), _expected_strip(margins[len(STRIPS) :])
    return Box(x1, y1, x2, y2).scaled(picture.width, picture.height)


def _expected_strip(margins: list[float]) -> list[float]:
    """The strips' two edges, averaged with the softmax of their yes margins."""
    weights = [math.exp(margin - max(margins)) for margin in margins]
    return [sum(w * strip[edge] for w, strip in zip(weights, STRIPS, strict=True)) / sum(weights) for edge in (0, 1)]


class BoxGrounder:
    """SEER's own way: ask for both boxes, and parse the reply."""

    def __init__(self, model: str, prompt: str, box_format: BoxFormat, max_tokens: int) -> None:
        self._model, self._prompt, self._max_tokens = model, prompt, max_tokens
        self._box_format: BoxFormat = box_format

    def ground(self, picture: Picture, names: tuple[str, str], results: Results) -> tuple[list[Step], Pair | None]:
        prompt = self._prompt.format(subject=names[0], object=names[1])
        request = Generate(self._model, recipes.full(picture), prompt, self._max_tokens)
        steps = [Step("ground", request)]
        if (result := results.get(steps[0])) is None:
            return steps, None
        size = (picture.width, picture.height)
        frame = result.frame or Frame.whole(*size)
        return steps, parse_pair(result.reply or "", names, self._box_format, frame, size, bool(result.cut_off))
