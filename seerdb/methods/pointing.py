"""From a reply about a view to points or a box in pixels of the sample's image. Only SQL sees the gold region."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from seerdb.core.boxes import Box
from seerdb.core.datasets import DatasetProfile
from seerdb.core.errors import InputError
from seerdb.core.models import BoxFormat
from seerdb.core.plans import Reading
from seerdb.core.requests import Frame, Result, View, shown_images
from seerdb.core.samples import Item
from seerdb.grading.places import as_edges, as_pixels, in_view, read_box, read_points

_UNDISTORTED = ("full", "crop", "strip", "mirror", "noise")  # kinds of view that show a region and nothing else
# Words that describe the coordinates, and not the scene.
ABOUT_COORDINATES = re.compile(
    r"(left, top, right|top, left, bottom"
    r"|(?:\borigin\b|\(0, ?0\)|\b[xy]_?(?:[12]|min|max)\b)[^.?!\n]*?(?:top|upper|bottom|lower)[- ](?:left|right)"
    r"(?:[^.?!\n]*?(?:bottom|lower)[- ]right)?"
    r"|(?:top|upper)[- ]left(?=[^.?!\n]{0,30}(?:\borigin\b|\(0, ?0\)))"
    r"|(?:top|upper)[- ]left and (?:the )?(?:bottom|lower)[- ]right corners?)",
    re.I,
)

# By setting: the values that cannot work, and why.
_UNSUITED: dict[str, tuple[Callable[[Any], Any], str]] = {
    "answer": (lambda value: value == "likelihood", "they have no options to score"),
    "grader": (lambda value: value == "exact", "no text equals a region"),
    "judge": (bool, "they have no options to choose from"),
    "repeats": (lambda value: value > 1, "points have no majority; make a run for each sampling_seed"),
    "shots": (bool, "a region is no reply to show as an example, and the points would have several images"),
}


def refuse_for_regions(data: DatasetProfile, settings: Mapping[str, Any]) -> None:
    if not data.with_regions:
        if settings.get("box_format"):
            raise InputError(
                f"Setting box_format would change nothing: '{data.dataset}' has no mask or box. Leave it out."
            )
        return
    for name, (is_unsuited, why) in _UNSUITED.items():
        if name in settings and is_unsuited(settings[name]):
            raise InputError(
                f"{data.with_regions:,} samples of '{data.dataset}' have a mask or a box as their answer, which does not "
                f"go with {name}={settings[name]}: {why}. Leave the setting out."
            )


def located(item: Item, prompt: str, view: View | None, result: Result, box_format: BoxFormat) -> Reading:
    """As JSON: `[[x, y], ...]`, or `[x1, y1, x2, y2]`."""
    assert item.picture, "a sample with a gold region has one image"
    recipes = [json.loads(each.recipe) for each in shown_images(view)] or [{"kind": "full"}]
    if len(recipes) > 1 or recipes[0]["kind"] not in _UNDISTORTED:
        return Reading(None, "its view has no one place in the image, so the method needs a `locate` of its own")
    read = read_points if item.asks_for == "points" else read_box
    placed = read(result.reply or "", prompt, box_format)
    if not placed.points:
        return Reading(None, "the reply was cut off" if result.cut_off else placed.rule)
    region = Box(*recipes[0].get("crop", (0, 0, item.picture.width, item.picture.height)))
    size = int(region.width), int(region.height)
    # A prompt that states the image's size asks for pixels of that size, and not of the model's input.
    is_sized = placed.scale is None and all(re.search(rf"(?<!\d){side}(?!\d)", prompt) for side in size)
    frame = result.frame if result.frame and not is_sized else Frame.whole(*size)
    place = as_pixels if item.asks_for == "points" else as_edges
    return Reading(json.dumps(place(in_view(placed, frame, size), region, recipes[0]["kind"] == "mirror")), placed.rule)
