"""Views as recipes, which `draw` turns into pixels. Coordinates are whole pixels of the upright original."""

import json
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from seerdb.core.boxes import Box
from seerdb.core.errors import InputError, RequestError
from seerdb.core.extensions import fingerprint, load_extension, loadable_reference
from seerdb.core.hashing import canonical_json
from seerdb.core.requests import View
from seerdb.core.samples import Picture

_FULL = canonical_json({"kind": "full"})


def full(picture: Picture) -> View:
    """The whole image, or 32 frames of a video.

    Args:
        picture: The image, such as `item.picture`.

    Example:
        self.score("full", views.full(item.picture), prompt, item.options)
    """
    if picture.n_frames:
        return video(picture)
    return View(picture, _recipe(picture, "full") if picture.white else _FULL, picture.width, picture.height)


def crop(picture: Picture, region: Box) -> View:
    """The part of the image within a box, which is clipped to it.

    Args:
        picture: The image, such as `item.picture`.
        region: The box, in pixels of the image.

    Example:
        views.crop(item.picture, Box(0, 0, item.picture.width / 2, item.picture.height))
    """
    return _cropped(picture, "crop", region)


def strip(picture: Picture, axis: str, start: float, end: float) -> View:
    """The band of the image between two shares of its width (axis x) or height (axis y)."""
    band = Box(start, 0, end, 1) if axis == "x" else Box(0, start, 1, end)
    return _cropped(picture, "strip", band.scaled(picture.width, picture.height))


def marker(picture: Picture, subject: Box, object: Box, padding: float, kind: str = "marker") -> View:
    """The part of the image around two boxes, with a red outline on the first and a blue one on the second.

    Args:
        picture: The image, such as `item.picture`.
        subject: The first box, in pixels of the image.
        object: The second box.
        padding: How far the view reaches past the union of the boxes on each side, as a share of that union's size.
        kind: `marker` labels them S and O. `graph` labels them 1 and 2, and draws an arrow between them.

    Example:
        views.marker(item.picture, Box(10, 10, 60, 80), Box(90, 20, 150, 70), padding=0.7)
    """
    region = subject.union(object).padded(padding)
    return _cropped(picture, kind, region, subject=subject.pixels(), object=object.pixels())


def noise(picture: Picture, sigma: float, seed: int) -> View:
    """The image with Gaussian noise.

    Args:
        picture: The image, such as `item.picture`.
        sigma: The noise's standard deviation, as a share of the 0-255 range.
        seed: The same seed gives an image the same noise.

    Example:
        views.noise(item.picture, sigma=0.5, seed=0)
    """
    recipe = _recipe(picture, "noise", sigma=sigma, seed=seed)
    return View(picture, recipe, picture.width, picture.height)


def mirrored(picture: Picture, region: Box | None = None) -> View:
    """The image with left and right exchanged.

    Args:
        picture: The image, such as `item.picture`.
        region: The part to show, in pixels of the image before it is mirrored. Default: all of it.

    Example:
        views.mirrored(item.picture)
    """
    if picture.n_frames and not region:
        return video(picture, mirrored=True)
    return _cropped(picture, "mirror", region or Box(0, 0, picture.width, picture.height))


def several(views: Sequence[View]) -> View:
    """Views of a sample's images, shown together. The prompt places them by `<image 1>`; the others come before it.

    Args:
        views: One or more views, each of one image, in the order of their numbers.

    Example:
        views.several([views.full(picture) for picture in item.pictures])
    """
    if not views or any(view.parts for view in views):
        raise InputError("views.several takes one or more views, each of one image.")
    named = [{"sha256": view.picture.sha256, "view": json.loads(view.recipe)} for view in views]
    return View(views[0].picture, canonical_json({"kind": "several", "images": named}), None, None, parts=tuple(views))


def stored(recipe: str, width: int | None, height: int | None, pictures: Sequence[Picture]) -> View:
    """A step's view, from its recipe and its sample's images. One that is not understood stays whole, and is not drawn."""
    fields, by_sha256 = json.loads(recipe), {picture.sha256: picture for picture in pictures}
    named = fields["images"] if fields.keys() == {"kind", "images"} and fields["kind"] == "several" else []
    if named and all(each.keys() == {"sha256", "view"} and each["sha256"] in by_sha256 for each in named):
        return several(
            [stored(canonical_json(each["view"]), None, None, [by_sha256[each["sha256"]]]) for each in named]
        )
    return View(pictures[0], recipe, width, height, frames=fields.get("frames"))


def _recipe(picture: Picture, kind: str, **fields: Any) -> str:
    if picture.n_frames:
        raise InputError(f"A view of the kind '{kind}' needs an image. Show a video by views.video or views.frame.")
    if picture.white:
        fields["white"] = picture.white
    return canonical_json({"kind": kind, **fields})


def _cropped(picture: Picture, kind: str, region: Box, **rest: Any) -> View:
    x1, y1, x2, y2 = region.clipped(picture.width, picture.height).pixels()
    x1, y1 = min(x1, picture.width - 1), min(y1, picture.height - 1)
    x2, y2 = max(x2, x1 + 1), max(y2, y1 + 1)
    if kind == "crop" and (x2 - x1, y2 - y1) == (picture.width, picture.height):
        return full(picture)  # the same pixels, so the same requests
    return View(picture, _recipe(picture, kind, crop=[x1, y1, x2, y2], **rest), x2 - x1, y2 - y1)


# Views of a video. A recipe holds the frames' number and size, since both decide a score.

VIDEO, MIRRORED_VIDEO, FRAME = "video", "mirrored_video", "frame"
FRAMES = 32
_MOST_VIDEO_PIXELS = 2**27  # of all frames of a view, which then take half a gigabyte


def video(picture: Picture, frames: int = FRAMES, mirrored: bool = False) -> View:
    """Evenly spaced frames of a video, from its first to its last.

    Args:
        picture: The video, such as `item.picture`.
        frames: How many to show. A video that has fewer shows all of its own.
        mirrored: Whether left and right are exchanged.

    Example:
        views.video(item.picture, frames=16)
    """
    if not picture.n_frames or frames < 1:
        raise InputError("views.video takes a video, which is a picture that has `n_frames`, and 1 frame or more.")
    frames = min(frames, picture.n_frames)
    size = _frame_size(picture, frames)
    recipe = canonical_json({"kind": MIRRORED_VIDEO if mirrored else VIDEO, "frames": frames, "size": size})
    return View(picture, recipe, *size, frames=frames)


def frame(picture: Picture, index: int, among: int = 1) -> View:
    """One frame of a video, as an image.

    Args:
        picture: The video, such as `item.picture`.
        index: Which frame, from 0.
        among: It has the size of the frames in a view of this many, which are scaled down if they are very large.

    Example:
        views.frame(item.picture, item.picture.n_frames - 1)
    """
    if not 0 <= index < (picture.n_frames or 0):
        raise InputError(f"views.frame takes a video, and one of its frames: this picture has no frame {index}.")
    size = _frame_size(picture, among)
    return View(picture, canonical_json({"kind": FRAME, "index": index, "size": size}), *size)


def middle_frame(picture: Picture, frames: int = FRAMES) -> View:
    """The middle one of those that `video` shows."""
    indices = evenly_spaced(picture.n_frames or 0, frames)
    return frame(picture, indices[len(indices) // 2], len(indices))


def frame_indices(view: View) -> list[int]:
    """Which of a video's frames a view shows."""
    if view.frames:
        return evenly_spaced(view.picture.n_frames or 0, view.frames)
    return [json.loads(view.recipe)["index"]]


def evenly_spaced(n_frames: int, frames: int) -> list[int]:
    """lmms-eval's rule, with its rounding, except that no frame is shown twice."""
    return np.linspace(0, n_frames - 1, min(frames, n_frames), dtype=int).tolist()


def _frame_size(picture: Picture, frames: int) -> tuple[int, int]:
    scale = min(1, math.sqrt(_MOST_VIDEO_PIXELS / (frames * picture.width * picture.height)))
    return max(1, int(picture.width * scale)), max(1, int(picture.height * scale))


# Views that a user's function draws. A recipe holds its name and its fingerprint, so other code never passes for it.

DRAWN = "drawn"
Drawing = Callable[..., Image.Image]

_by_fingerprint: dict[str, Drawing] = {}


def drawn(function: Drawing | str, picture: Picture, /, *arguments: Any, **options: Any) -> View:
    """What `function(image, *arguments, **options)` returns. The function's code is in the cache key.

    Args:
        function: A top-level function, or its `module:name`, that takes a PIL image and returns one.
        picture: The image, such as `item.picture`.
        *arguments: JSON values for the function. Lists and boxes arrive as tuples.
        **options: The same, by name.

    Example:
        views.drawn(PIL.ImageOps.solarize, item.picture, threshold=100)
    """
    name, code = identified(function)
    try:
        json.dumps([arguments, options], allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"The arguments of view '{name}' must be numbers, texts or lists of them ({error}).") from None
    recipe = _recipe(picture, DRAWN, function=name, code=code, arguments=arguments, options=options)
    return View(picture, recipe, None, None)


@cache
def identified(function: Drawing | str) -> tuple[str, str]:
    """Its name and its fingerprint."""
    name = function if isinstance(function, str) else loadable_reference("view", function)
    if not callable(found := load_extension("view", name)):
        raise InputError(f"The view '{name}' is not a function. It must take an image, and return one.")
    code = fingerprint(found)
    _by_fingerprint[code] = found
    return name, code


def look_again() -> None:
    """Before each command: in a notebook, the values that a function refers to change between them."""
    identified.cache_clear()
    _by_fingerprint.clear()


def function_of(name: str, code: str) -> Drawing:
    """The function that a recipe names, as long as it has the recipe's fingerprint."""
    try:
        if code not in _by_fingerprint and identified(name)[1] != code:
            raise RequestError(f"the code of view '{name}' has changed since this run was made")
    except InputError as error:
        raise RequestError(str(error)) from None
    return _by_fingerprint[code]
