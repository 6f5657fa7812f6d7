"""Recipes to pixels. Stored results rest on these exact pixels: to draw differently, add a row to `KINDS`."""

import io
import json
import math
import struct
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from seerdb.core.boxes import Box
from seerdb.core.errors import USER_CODE_FAULTS, RequestError, described
from seerdb.core.extensions import place_of
from seerdb.core.hashing import seeded
from seerdb.core.requests import View
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from seerdb.evidence.images import decode, load, opaque_rgb, plain_media_type, read_bytes
from seerdb.evidence.video import clip, contact_sheet, still

RED, BLUE, YELLOW = (255, 0, 0), (0, 0, 255), (255, 200, 0)

# Bitmaps, because a font renders differently from one FreeType build to the next.
_GLYPHS = {
    "S": (".###.", "#...#", "#....", ".###.", "....#", "#...#", ".###."),
    "O": (".###.", "#...#", "#...#", "#...#", "#...#", "#...#", ".###."),
    "1": ("..#..", ".##..", "..#..", "..#..", "..#..", "..#..", ".###."),
    "2": (".###.", "#...#", "....#", "...#.", "..#..", ".#...", "#####"),
}
_TAG_COLUMNS, _TAG_ROWS = 7, 9  # a glyph and its border
# In pixels. A smaller view is quick to compress, and a larger one might be too big for a service that it is passed on to.
_LEFT_UNCOMPRESSED = range(2**14, 2**20)

Recipe = dict[str, Any]


def is_drawn_by_user(view: View) -> bool:
    return f'"kind":"{recipes.DRAWN}"' in view.recipe


def draw(view: View) -> Image.Image:
    if view.png:
        return decode(view.png)
    recipe = _recipe(view)
    if recipe["kind"] == recipes.FRAME:
        return still(view.picture, recipe["index"], tuple(recipe["size"])).copy()
    original = load(view.picture, recipe.get("white"))
    image = original.crop(tuple(recipe["crop"])) if "crop" in recipe else original.copy()
    paint = KINDS[recipe["kind"]].paint
    return paint(image, recipe, view.picture) if paint else image


def preview(view: View) -> Image.Image:
    """For people, who see a video as a sheet of its frames."""
    return contact_sheet(clip(view).frames) if view.frames else draw(view)


def encoded(view: View, stays_here: bool = False) -> tuple[bytes, str, bool]:
    """The view as a file for another program, its media type, and whether those are the original's own bytes."""
    if _recipe(view) == {"kind": "full"}:
        data = read_bytes(view.picture)
        if media_type := plain_media_type(data):
            return data, media_type, True
    image = draw(view)
    if stays_here and image.width * image.height in _LEFT_UNCOMPRESSED:
        return _uncompressed_png(image), "image/png", False
    return _as_png(image)


def encoded_frames(view: View) -> list[tuple[bytes, str, bool]]:
    return [_as_png(frame) for frame in clip(view).frames]


def _as_png(image: Image.Image) -> tuple[bytes, str, bool]:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue(), "image/png", False


def _uncompressed_png(image: Image.Image) -> bytes:
    """Pillow tries filters on every row even where it does not compress, which takes ten times as long as this."""
    rows = np.zeros((image.height, 1 + 3 * image.width), np.uint8)  # each begins with its filter, which is none
    rows[:, 1:] = np.asarray(image).reshape(image.height, -1)
    header = struct.pack(">IIBBBBB", *image.size, 8, 2, 0, 0, 0)  # 8-bit RGB
    parts = [b"\x89PNG\r\n\x1a\n"]
    for kind, data in ((b"IHDR", header), (b"IDAT", zlib.compress(rows.data, 0)), (b"IEND", b"")):
        parts += [len(data).to_bytes(4), kind, data, zlib.crc32(data, zlib.crc32(kind)).to_bytes(4)]
    return b"".join(parts)


def _recipe(view: View) -> Recipe:
    """Drawing only the known part of a recipe would show another image under its name."""
    if view.frames:
        raise RequestError(f"{view.picture.path} is a video, and this model takes only single images")
    recipe = json.loads(view.recipe)
    kind = KINDS.get(recipe.get("kind"))
    if kind is None or recipe.keys() - {"kind", "white"} != kind.fields:
        raise RequestError(f"this seerdb cannot draw the view {view.recipe}; if a newer one stored it, upgrade seerdb")
    return recipe


def _mirror(image: Image.Image, recipe: Recipe, picture: Picture) -> Image.Image:
    return ImageOps.mirror(image)


def _noise(image: Image.Image, recipe: Recipe, picture: Picture) -> Image.Image:
    # RandomState's stream is frozen across NumPy releases; Generator's is not.
    chance = np.random.RandomState(seeded(recipe["seed"], picture.sha256) % 2**32)
    noise = chance.normal(0, recipe["sigma"] * 255, (image.height, image.width, 3))
    return Image.fromarray(np.clip(np.rint(np.asarray(image) + noise), 0, 255).astype(np.uint8))


def _by_users_function(image: Image.Image, recipe: Recipe, picture: Picture) -> Image.Image:
    name = recipe["function"]
    function = recipes.function_of(name, recipe["code"])
    try:
        options = {key: _with_tuples(value) for key, value in recipe["options"].items()}
        drawn = function(image, *_with_tuples(recipe["arguments"]), **options)
    except USER_CODE_FAULTS as error:
        raise RequestError(f"view '{name}' failed ({described(error)}{place_of(error)})") from None
    if not isinstance(drawn, Image.Image) or not all(drawn.size):
        what = "an empty image" if isinstance(drawn, Image.Image) else f"{type(drawn).__name__}, not a PIL image"
        raise RequestError(f"view '{name}' returned {what}")
    return opaque_rgb(drawn)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _marker(image: Image.Image, recipe: Recipe, picture: Picture) -> Image.Image:
    left, top = recipe["crop"][:2]
    subject, object = (
        Box(x1 - left, y1 - top, x2 - left, y2 - top) for x1, y1, x2, y2 in (recipe["subject"], recipe["object"])
    )
    graph = recipe["kind"] == "graph"
    canvas = ImageDraw.Draw(image)
    unit = max(1, round(max(image.size) / 170))
    for box, colour in ((object, BLUE), (subject, RED)):
        canvas.rectangle((box.x1, box.y1, max(box.x1, box.x2 - 1), max(box.y1, box.y2 - 1)), outline=colour, width=unit)
    if graph:
        _arrow(canvas, subject.centre, object.centre, unit)
    first = _tag_place(image, subject, unit)
    second = _tag_place(image, object, unit, avoid=first)
    _tag(canvas, second, "2" if graph else "O", BLUE, unit)
    _tag(canvas, first, "1" if graph else "S", RED, unit)
    return image


def _tag_place(image: Image.Image, box: Box, unit: int, avoid: Box | None = None) -> Box:
    """A place for a label: above the box, where it hides none of the entity, else in one of its corners."""
    width, height = _TAG_COLUMNS * unit, _TAG_ROWS * unit
    corners = [(box.x1, box.y1 - height), (box.x2 - width, box.y1 - height), (box.x1, box.y2), (box.x2, box.y2)]
    places = [
        Box.from_corner(max(0, min(x, image.width - width)), max(0, min(y, image.height - height)), width, height)
        for x, y in corners
    ]
    return next((place for place in places if avoid is None or place.iou(avoid) == 0), places[0])


def _tag(canvas: ImageDraw.ImageDraw, place: Box, label: str, colour: tuple[int, int, int], unit: int) -> None:
    canvas.rectangle((place.x1, place.y1, place.x2 - 1, place.y2 - 1), fill=colour)
    for row, cells in enumerate(_GLYPHS[label], 1):
        for column, cell in enumerate(cells, 1):
            if cell == "#":
                x, y = place.x1 + column * unit, place.y1 + row * unit
                canvas.rectangle((x, y, x + unit - 1, y + unit - 1), fill="white")


def _arrow(canvas: ImageDraw.ImageDraw, start: tuple[float, float], end: tuple[float, float], unit: int) -> None:
    heading = math.atan2(end[1] - start[1], end[0] - start[0])
    barbs = [
        (end[0] - 6 * unit * math.cos(heading + turn), end[1] - 6 * unit * math.sin(heading + turn))
        for turn in (-0.45, 0.45)
    ]
    canvas.line([start, end], fill=YELLOW, width=unit)
    canvas.polygon([end, *barbs], fill=YELLOW)


class Kind(NamedTuple):
    fields: set[str]  # of its recipe. Where `crop` is one, the image is cropped first
    paint: Callable[[Image.Image, Recipe, Picture], Image.Image] | None = None  # it may draw on the image that it gets


KINDS = {
    "full": Kind(set()),
    "crop": Kind({"crop"}),
    "strip": Kind({"crop"}),
    "mirror": Kind({"crop"}, _mirror),
    "marker": Kind({"crop", "subject", "object"}, _marker),
    "graph": Kind({"crop", "subject", "object"}, _marker),
    "noise": Kind({"sigma", "seed"}, _noise),
    recipes.FRAME: Kind({"index", "size"}),
    recipes.DRAWN: Kind({"function", "code", "arguments", "options"}, _by_users_function),
}
