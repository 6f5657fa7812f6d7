"""A card's pictures. Marks are drawn after scaling and outside their boxes, so a small object stays as clear as a large one."""

import math
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageStat

from seerdb.core.boxes import Box

COLOURS = {"S": (230, 0, 0), "O": (0, 90, 255)}
WHOLE, DETAIL = 720, 360  # the longer side of the photograph, in pixels
MARGIN, FRAME = 26, 5
_COLOURED = 3  # the rest of a frame is white, so that red shows on red
_SLIGHT = 0.05  # of a box's area; enough for two of scan's boxes to keep whole frames
_LARGEST = 2000
_DARK, _STRONGEST_GAMMA = 0.25, 0.55  # a detail darker than this share of white is lifted towards it
_LEAST_CONTEXT = 16  # pixels of the original on each side of a detail's box


def unmarked(image: Image.Image) -> Image.Image:
    """With the pixels of a large photograph, for an annotator who enlarges it."""
    return _scaled(image, Box(0, 0, *image.size), min(max(*image.size, WHOLE), _LARGEST))


def marked(image: Image.Image, boxes: Mapping[str, Box]) -> Image.Image:
    """The whole image, with the boxes of S and O. Their letters stand in the margin, on bars as long as the boxes' sides."""
    whole = Box(0, 0, *image.size)
    panel, places = _framed(_scaled(image, whole, WHOLE), whole, boxes, MARGIN)
    canvas, font = ImageDraw.Draw(panel), ImageFont.load_default(16)
    for role, place in places.items():
        x, y = (10, 10) if role == "S" else (panel.width - 11, panel.height - 11)
        canvas.rectangle((place.x1, y - 2, place.x2 - 1, y + 2), COLOURS[role])
        canvas.rectangle((x - 2, place.y1, x + 2, place.y2 - 1), COLOURS[role])
        for centre in ((place.centre[0], y), (x, place.centre[1])):
            canvas.circle(centre, 10, COLOURS[role])
            canvas.text(centre, role, "white", font, anchor="mm")
    return panel


def detail(image: Image.Image, role: str, box: Box) -> Image.Image:
    """One box alone, enlarged, with enough around it to tell what it is on."""
    box = box.clipped(*image.size)
    longer = max(box.width, box.height)
    side = longer + 2 * max(longer / 4, max(image.size) / 20, _LEAST_CONTEXT)
    width, height = (min(side, limit) for limit in image.size)
    left = min(max(box.centre[0] - width / 2, 0), image.width - width)
    top = min(max(box.centre[1] - height / 2, 0), image.height - height)
    region = Box.from_corner(left, top, width, height).clipped(*image.size)
    return _framed(_brightened(_scaled(image, region, DETAIL)), region, {role: box}, FRAME)[0]


def _brightened(image: Image.Image) -> Image.Image:
    mean = max(ImageStat.Stat(image.convert("L")).mean[0], 1) / 255
    gamma = max(math.log(_DARK) / math.log(min(mean, _DARK)), _STRONGEST_GAMMA)
    return image.point(lambda value: round(255 * (value / 255) ** gamma))


def _scaled(image: Image.Image, region: Box, longer_side: int) -> Image.Image:
    scale = longer_side / max(region.width, region.height)
    size = (max(1, round(region.width * scale)), max(1, round(region.height * scale)))
    return image.resize(size, Image.Resampling.LANCZOS, region)


def _framed(
    photograph: Image.Image, region: Box, boxes: Mapping[str, Box], margin: int
) -> tuple[Image.Image, dict[str, Box]]:
    """A region's photograph within a white margin, which has room for a frame at the image's edge, and each box's place on it."""
    pixels = np.pad(np.asarray(photograph), ((margin, margin), (margin, margin), (0, 0)), constant_values=255)
    across, down = photograph.width / region.width, photograph.height / region.height
    places = {}
    for role, box in boxes.items():
        x1, y1, x2, y2 = box.clipped(region.x2, region.y2)
        left, top = math.floor((x1 - region.x1) * across), math.floor((y1 - region.y1) * down)
        right = min(math.ceil((x2 - region.x1) * across), photograph.width)
        bottom = min(math.ceil((y2 - region.y1) * down), photograph.height)
        edges = (left, top, max(right, left + 1), max(bottom, top + 1))
        places[role] = Box(*(margin + edge for edge in edges))

    def within(place: Box, reach: int = 0) -> np.ndarray:
        x1, y1, x2, y2 = place.pixels()
        mask = np.zeros(pixels.shape[:2], bool)
        mask[max(y1 - reach, 0) : y2 + reach, max(x1 - reach, 0) : x2 + reach] = True
        return mask

    clear = np.any([within(place) for place in places.values()], axis=0)
    by_size = sorted(places, key=lambda role: -places[role].area)
    for role, other in zip(by_size, by_size[::-1], strict=True):
        inside = within(places[role])
        frame = within(places[role], FRAME) & ~inside
        # A frame crosses the other box only if it hides next to nothing, or is the smaller's and would be mostly lost.
        crossing = (frame & clear).sum()
        if crossing > _SLIGHT * places[other].area and (role != by_size[-1] or crossing <= frame.sum() / 2):
            frame &= ~clear
        pixels[frame] = 255
        pixels[frame & within(places[role], _COLOURED)] = COLOURS[role]
    return Image.fromarray(pixels), places
