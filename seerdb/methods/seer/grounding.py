"""Finding the subject and object. A grounder is given the picture and the two names, and nothing else."""

import json
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from seerdb.core.boxes import Box, Pair, checked_pair
from seerdb.core.models import BoxFormat, ModelInfo
from seerdb.core.plans import Step
from seerdb.core.requests import Frame, Result, View
from seerdb.core.samples import YES_NO, Picture
from seerdb.datasets.relation_questions import without_box_note
from seerdb.evidence import recipes
from seerdb.grading.box_labels import same_name
from seerdb.grading.box_replies import Found, parse_pair, read_boxes, read_points
from seerdb.methods.base import Results

_REFUSED = "the service refused"

_STRIPS = ((0.0, 0.4), (0.2, 0.6), (0.4, 0.8), (0.6, 1.0))

_parsed_pair = lru_cache(maxsize=2048)(parse_pair)  # a page of samples is planned again in every round


def region_of(picture: Picture, crop: Box | None) -> Box:
    """The part of the image that a sample is about, in whole pixels."""
    whole = Box(0, 0, picture.width, picture.height)
    return Box(*(crop or whole).clipped(picture.width, picture.height).pixels())


def shifted(box: Box, across: float, down: float) -> Box:
    return Box(box.x1 + across, box.y1 + down, box.x2 + across, box.y2 + down)


def _within(region: Box, shares: Box) -> Box:
    return shifted(shares.scaled(region.width, region.height), region.x1, region.y1)


class Grounder(Protocol):
    def ground(
        self, picture: Picture, names: tuple[str, str], results: Results, crop: Box | None = None
    ) -> tuple[list[Step], Pair | None]:
        """The steps that it needs, and the pair once they are all answered. It looks only within `crop`."""


class ScanGrounder:
    """For models that cannot write coordinates: ask of each strip whether the entity is in it."""

    def __init__(self, model: ModelInfo, prompt: str) -> None:
        self._model, self._prompt = model, prompt
        self._steps = lru_cache(maxsize=4096)(self._entity_steps)

    def _entity_steps(self, picture: Picture, crop: Box | None, name: str, entity: str) -> list[Step]:
        prompt = self._prompt.format(name=name)
        steps = []
        for axis in "xy":
            for index, strip in enumerate(_STRIPS):
                request = self._model.score(_strip(picture, crop, axis, *strip), prompt, YES_NO)
                steps.append(Step(f"scan_{entity}_{axis}{index}", request, YES_NO))
        return steps

    def ground(
        self, picture: Picture, names: tuple[str, str], results: Results, crop: Box | None = None
    ) -> tuple[list[Step], Pair | None]:
        subject = self._steps(picture, crop, names[0], "subject")
        object = self._steps(picture, crop, names[1], "object")
        steps = subject + object
        answers = [answer for step in steps if (answer := results.get(step))]
        if len(answers) < len(steps):
            return steps, None
        region = region_of(picture, crop)
        first, second = _scan_box(region, answers[: len(subject)]), _scan_box(region, answers[len(subject) :])
        return steps, checked_pair(first, second, picture.width, picture.height, "the scan gave no number")


def _strip(picture: Picture, crop: Box | None, axis: str, start: float, end: float) -> View:
    if crop is None:
        return recipes.strip(picture, axis, start, end)
    band = Box(start, 0, end, 1) if axis == "x" else Box(0, start, 1, end)
    return recipes.crop(picture, _within(region_of(picture, crop), band))


def _scan_box(region: Box, answers: list[Result]) -> Box:
    margins = [no - yes for yes, no in (answer.nll() for answer in answers)]
    (x1, x2), (y1, y2) = _expected_strip(margins[: len(_STRIPS)]), _expected_strip(margins[len(_STRIPS) :])
    return _within(region, Box(x1, y1, x2, y2))


def _expected_strip(margins: list[float]) -> list[float]:
    """The strips' two edges, averaged with the softmax of their yes margins."""
    weights = [math.exp(margin - max(margins)) for margin in margins]
    return [sum(w * strip[edge] for w, strip in zip(weights, _STRIPS, strict=True)) / sum(weights) for edge in (0, 1)]


@dataclass(frozen=True)
class _ReplyGrounder:
    """What the grounders that read replies share."""

    model: ModelInfo
    prompt: str
    box_format: BoxFormat
    max_tokens: int

    def _step(self, role: str, picture: Picture, region: Box, **names: str) -> Step:
        view, prompt = recipes.crop(picture, region), self.prompt.format(**names)
        return Step(role, self.model.generate(view, prompt, self.max_tokens))


class BoxGrounder(_ReplyGrounder):
    """SEER's own way: ask for both boxes, and parse the reply."""

    def ground(
        self, picture: Picture, names: tuple[str, str], results: Results, crop: Box | None = None
    ) -> tuple[list[Step], Pair | None]:
        region = region_of(picture, crop)
        steps = [self._step("ground", picture, region, subject=names[0], object=names[1])]
        if (result := results.get(steps[0])) is None:
            return steps, None
        if result.refusal:
            return steps, Pair(None, None, _REFUSED)
        size = _size_of(region)
        frame = result.frame or Frame.whole(*size)
        # A label may leave out a name's "(annotated by the red box)".
        for labels in dict.fromkeys([names, (without_box_note(names[0]), without_box_note(names[1]))]):
            pair = _parsed_pair(result.reply or "", labels, self.box_format, frame, size, bool(result.cut_off))
            if pair.boxes() or without_box_note(names[0]) == without_box_note(names[1]):
                break
        return steps, _in_picture(pair, region)


class OneByOneGrounder(_ReplyGrounder):
    """For models that are trained to find one thing a request."""

    def ground(
        self, picture: Picture, names: tuple[str, str], results: Results, crop: Box | None = None
    ) -> tuple[list[Step], Pair | None]:
        region = region_of(picture, crop)
        steps = [
            self._step("ground_subject", picture, region, name=names[0]),
            self._step("ground_object", picture, region, name=names[1]),
        ]
        first, second = map(results.get, steps)
        if first is None or second is None:
            return steps, None
        size = _size_of(region)
        of_subject, of_object = self._read(first, names[0], size), self._read(second, names[1], size)
        # Two of a kind are the first and the second that it finds.
        subject, object = of_subject.at(0), of_object.at(1 if same_name(*names) else 0)
        why = (of_object if subject else of_subject).why_missing
        return steps, _in_picture(checked_pair(subject, object, *size, why), region)

    def _read(self, result: Result, name: str, size: tuple[int, int]) -> Found:
        reply, frame, cut_off = result.reply or "", result.frame or Frame.whole(*size), bool(result.cut_off)
        if result.refusal:
            return Found([], _REFUSED)
        if self.box_format == "points":
            return read_points(reply, frame, size, cut_off)
        found = read_boxes(reply, (name, name), self.box_format, frame, size, cut_off)
        if found.at(0):
            return found
        return read_boxes(
            reply, (without_box_note(name), without_box_note(name)), self.box_format, frame, size, cut_off
        )


class DetectorGrounder(OneByOneGrounder):
    """The baseline: an object detector's best box for each name."""

    def _step(self, role: str, picture: Picture, region: Box, **names: str) -> Step:
        return super()._step(role, picture, region, name=without_box_note(names["name"]))

    def _read(self, result: Result, name: str, size: tuple[int, int]) -> Found:
        return Found(
            [Box(*each["bbox_2d"]) for each in json.loads(result.reply or "[]")], "the detector found only one"
        )


def _size_of(region: Box) -> tuple[int, int]:
    return max(int(region.width), 1), max(int(region.height), 1)


def _in_picture(pair: Pair, region: Box) -> Pair:
    subject, object = (shifted(box, region.x1, region.y1) if box else None for box in (pair.subject, pair.object))
    return Pair(subject, object, pair.problem)
