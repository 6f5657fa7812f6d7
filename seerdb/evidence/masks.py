"""A gold mask: from its file to the credit of each pixel, and that as the runs which a sample stores."""

from array import array
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from seerdb.evidence.images import opaque_rgb, upright

FULL_CREDIT = 255
INSIDE = 128  # the least credit of a pixel that counts as inside
_LEVELS = 256

Credits = NDArray[np.uint8]


def is_jpeg(data: bytes) -> bool:
    return data.startswith(b"\xff\xd8\xff")


def credits_in(data: bytes, by_grey: bool) -> Credits:
    """By row and column of the upright mask."""
    image = upright(data)
    if by_grey:
        return np.asarray(_on_black(image).convert("L"))
    return _inside(image).astype(np.uint8) * np.uint8(FULL_CREDIT)


def _on_black(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return opaque_rgb(image)


def _inside(image: Image.Image) -> NDArray[np.bool_]:
    if len(image.getbands()) == 1 and image.mode != "P":
        return np.nan_to_num(np.asarray(image)) != 0
    pixels = np.asarray(image.convert("RGBA"))
    is_seen = pixels[..., 3] > 0
    is_lit = pixels[..., :3].any(axis=-1) & is_seen
    if image.mode == "P" and is_lit.all():  # a map of labels, whose background has a colour too
        return np.asarray(image) != 0
    return is_lit if is_lit.any() or is_seen.all() else is_seen  # the second is black ink on nothing


def as_runs(credits: Credits) -> Sequence[int]:
    """Row by row, each run of equal pixels as 256 times its first pixel's place, plus their credit."""
    flat = credits.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1]).astype(np.int64)
    return array("q", (starts * _LEVELS + flat[starts]).tobytes())


def pixels_inside(runs: Sequence[int], width: int, height: int) -> NDArray[np.bool_]:
    starts, credits = np.divmod(np.asarray(runs), _LEVELS)
    return np.repeat(credits >= INSIDE, np.diff(starts, append=width * height)).reshape(height, width)


def stretches_inside(runs: Sequence[int], width: int, height: int) -> Iterator[tuple[int, int, int]]:
    """The x, y and length of each stretch of a row that is inside."""
    rows, edges = np.nonzero(np.diff(pixels_inside(runs, width, height), axis=1, prepend=False, append=False))
    return zip(edges[::2].tolist(), rows[::2].tolist(), (edges[1::2] - edges[::2]).tolist(), strict=True)
