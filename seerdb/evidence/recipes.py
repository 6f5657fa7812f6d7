"""Evidence views as recipes. Coordinates are whole pixels of the upright original."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from PIL import Image

from seerdb.core.boxes import Box
from seerdb.core.errors import USER_CODE_FAULTS, InputError, RequestError, described
from seerdb.core.extensions import load_extension, loadable_reference, place_of
from seerdb.core.fingerprints import fingerprint
from seerdb.core.hashing import canonical_json
from seerdb.core.requests import View
from seerdb.core.samples import Picture
from seerdb.evidence.images import opaque_rgb

# Views that a user's function draws. A recipe holds its name and its fingerprint, so other code never passes for it.

KIND = "drawn"
Drawing = Callable[..., Image.Image]

_by_fingerprint: dict[str, Drawing] = {}


@cache
def identified(function: Drawing | str) -> tuple[str, str]:
    """Its name and its fingerprint."""
    name = function if isinstance(function, str) else loadable_reference("view", function)
    if not callable(found := load_extension("view", name)):
        raise InputError(f"The view '{name}' is not a function. It must take an image, and return one.")
    _by_fingerprint[code := fingerprint(found)] = found
    return name, code


def look_again() -> None:
    """Before each command: in a notebook, the values that a function refers to change between them."""
    identified.cache_clear()
    _by_fingerprint.clear()


def apply(recipe: Mapping[str, Any], image: Image.Image) -> Image.Image:
    name, code = recipe["function"], recipe["code"]
    try:
        if code not in _by_fingerprint and identified(name)[1] != code:
            raise RequestError(f"the code of view '{name}' has changed since this run was made")
    except InputError as error:
        raise RequestError(str(error)) from None
    try:
        options = {key: _with_tuples(value) for key, value in recipe["options"].items()}
        drawn = _by_fingerprint[code](image, *_with_tuples(recipe["arguments"]), **options)
    except USER_CODE_FAULTS as error:
        raise RequestError(f"view '{name}' failed ({described(error)}{place_of(error)})") from None
    if not isinstance(drawn, Image.Image) or not all(drawn.size):
        what = "an empty image" if isinstance(drawn, Image.Image) else f"{type(drawn).__name__}, not a PIL image"
        raise RequestError(f"view '{name}' returned {what}")
    return opaque_rgb(drawn)


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


# Evidence views as recipes. Coordinates are whole pixels of the upright original.

_FULL = canonical_json({"kind": "full"})


def _recipe(picture: Picture, kind: str, **fields: Any) -> str:
    return canonical_json({"kind": kind, **fields, **({"white": picture.white} if picture.white else {})})


def _cropped(picture: Picture, kind: str, region: Box, **rest: Any) -> View:
    x1, y1, x2, y2 = region.clipped(picture.width, picture.height).pixels()
    x1, y1 = min(x1, picture.width - 1), min(y1, picture.height - 1)
    x2, y2 = max(x2, x1 + 1), max(y2, y1 + 1)
    if kind == "crop" and (x2 - x1, y2 - y1) == (picture.width, picture.height):
        return full(picture)  # the same pixels, so the same requests
    return View(picture, _recipe(picture, kind, crop=[x1, y1, x2, y2], **rest), x2 - x1, y2 - y1)


def full(picture: Picture) -> View:
    """The whole image.

    Example:
        self.score("full", views.full(item.picture), prompt, item.options)
    """
    return View(picture, _recipe(picture, "full") if picture.white else _FULL, picture.width, picture.height)


def crop(picture: Picture, region: Box) -> View:
    """The part of the image within a box, which is clipped to it.

    Example:
        views.crop(item.picture, Box(0, 0, item.picture.width / 2, item.picture.height))
    """
    return _cropped(picture, "crop", region)


def strip(picture: Picture, axis: str, start: float, end: float) -> View:
    """The band of the image between two shares of its width (axis x) or height (axis y)."""
    band = Box(start, 0, end, 1) if axis == "x" else Box(0, start, 1, end)
    return _cropped(picture, "strip", band.scaled(picture.width, picture.height))


def marker(picture: Picture, subject: Box, object: Box, padding: float, kind: str = "marker") -> View:
    """The padded union of the boxes, marked S and O, or for the kind `graph` 1 and 2 with an arrow.

    Example:
        views.marker(item.picture, Box(10, 10, 60, 80), Box(90, 20, 150, 70), padding=0.7)
    """
    region = subject.union(object).padded(padding)
    return _cropped(picture, kind, region, subject=subject.pixels(), object=object.pixels())


def noise(picture: Picture, sigma: float, seed: int) -> View:
    """The image with seeded Gaussian noise, whose deviation is `sigma` of the 0-255 range.

    Example:
        views.noise(item.picture, sigma=0.5, seed=0)
    """
    recipe = _recipe(picture, "noise", sigma=sigma, seed=seed)
    return View(picture, recipe, picture.width, picture.height)


def mirrored(picture: Picture, region: Box | None = None) -> View:
    """The image, or the part of it within a box, with left and right exchanged.

    Example:
        views.mirrored(item.picture)
    """
    return _cropped(picture, "mirror", region or Box(0, 0, picture.width, picture.height))


def several(views: Sequence[View]) -> View:
    """Views of a sample's images, shown together. The prompt places them by `<image 1>`; the others come before it.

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
        return several([View(by_sha256[each["sha256"]], canonical_json(each["view"]), None, None) for each in named])
    return View(pictures[0], recipe, width, height)


def drawn(function: Drawing | str, picture: Picture, /, *arguments: Any, **options: Any) -> View:
    """What `function(image, *arguments, **options)` returns, given the image as PIL. Its code is in the cache key.

    The arguments must be JSON values. Lists and boxes arrive as tuples.

    Example:
        views.drawn(PIL.ImageOps.solarize, item.picture, threshold=100)
    """
    name, code = identified(function)
    try:
        json.dumps([arguments, options], allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"The arguments of view '{name}' must be numbers, texts or lists of them ({error}).") from None
    recipe = _recipe(picture, KIND, function=name, code=code, arguments=arguments, options=options)
    return View(picture, recipe, None, None)
