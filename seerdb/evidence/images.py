"""Reading image files as upright RGB."""

import hashlib
import io
import shutil
import warnings
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from seerdb.core.errors import RequestError, first_line
from seerdb.core.hashing import frame_files
from seerdb.core.samples import Picture

MAX_PIXELS = 150_000_000
MAX_SIDE = 65_535  # JPEG's own. Each row of pixels takes memory, however short it is
MAX_BYTES = 1_000_000_000
_WHITE_LEVELS = (1, 255, 1023, 4095)
_ORIENTATION_TAG = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)

# Pillow's own warning starts below MAX_PIXELS.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(RequestError):
    pass


def _open(data: bytes, smallest: bool = False) -> tuple[Image.Image, tuple[int, int]]:
    """The decoded image and its full size. `smallest` lets a JPEG decode at an eighth of it."""
    try:
        image = Image.open(io.BytesIO(data))
        size = image.size
        if size[0] * size[1] > MAX_PIXELS:
            raise Image.DecompressionBombError
        if max(size) > MAX_SIDE:
            raise UnreadableImage(f"has a side of more than the limit of {MAX_SIDE:,} pixels")
        if smallest and image.format == "JPEG":
            image.draft(None, (1, 1))
            image.load()
            return image, size
        image.load()  # a TIFF turns itself upright here, which changes its size
        return image, image.size
    except Image.DecompressionBombError:
        raise UnreadableImage(f"has more than the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage("is not an image") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImage(f"is corrupt ({first_line(error)})") from None


def upright_size(data: bytes) -> tuple[int, int]:
    """The size as a person sees a still image. It decodes all of the data, so a cut-off file is caught."""
    image, (width, height) = _open(data, smallest=True)
    is_turned = image.getexif().get(_ORIENTATION_TAG) in _QUARTER_TURNS
    if _has_frames(data):
        raise UnreadableImage("is animated or has several pages, and a model would see only the first")
    return (height, width) if is_turned else (width, height)


def _has_frames(data: bytes) -> bool:
    """A phone's JPEG may carry a depth map, a Photoshop file its layers and a TIFF smaller copies: each is one still."""
    image = Image.open(io.BytesIO(data))
    size = image.size
    try:
        image.seek(1)
    except (EOFError, OSError, ValueError, SyntaxError, TypeError, Image.DecompressionBombError):
        return False
    return image.format not in ("MPO", "PSD") and image.size == size


def upright(data: bytes) -> Image.Image:
    return ImageOps.exif_transpose(_open(data)[0])


def decode(data: bytes, white: float | str | None = None) -> Image.Image:
    return opaque_rgb(upright(data), white)


def opaque_rgb(image: Image.Image, white: float | str | None = None) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image, white)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()
    return image


def white_level(data: bytes | Path) -> int | None:
    """The value to show as white, where integer pixels would be nearly black on a 16-bit scale.

    A file does not say how many of its bits are in use, so this takes the fewest usual ones that hold its values.
    """
    with Image.open(data if isinstance(data, Path) else io.BytesIO(data)) as header:
        if not header.mode.startswith("I"):
            return None
    brightest = np.asarray(_open(data.read_bytes() if isinstance(data, Path) else data)[0]).max()
    return next((white for white in _WHITE_LEVELS if 0 < brightest <= white), None)


def with_white_level(picture: Picture) -> Picture:
    data = read_bytes(picture)
    return replace(picture, data=data, white=white_level(data))


def has_doubtful_range(data: bytes) -> bool:
    """Whether it has more than 8 bits a value, and values that leave open which of them is white."""
    header = Image.open(io.BytesIO(data))
    is_deep_colour = any(";16" in str(tile.args) for tile in getattr(header, "tile", ()))  # Pillow keeps the top 8 bits
    if not header.mode.startswith(("I", "F")) and not is_deep_colour:
        return False
    image = _open(data)[0]
    if image.mode == "F":
        values, top = np.nan_to_num(np.asarray(image)), 1
    elif image.mode.startswith("I"):
        values, top = np.asarray(image), 65535
    else:
        values, top = np.asarray(image.convert("RGB")), 255
    return bool(values.min() < 0 or not top / 4 < values.max() <= top)


def plain_media_type(data: bytes) -> str | None:
    """The type of an upright, opaque, 8-bit JPEG or PNG, which any program decodes as seerdb does; else None."""
    image = Image.open(io.BytesIO(data))
    plain = (
        image.mode in ("RGB", "L") and not image.has_transparency_data and image.getexif().get(_ORIENTATION_TAG, 1) == 1
    )
    return {"JPEG": "image/jpeg", "PNG": "image/png"}.get(image.format or "") if plain else None


def _eight_bit(image: Image.Image, white: float | str | None) -> Image.Image:
    # Pillow's own conversion clips at 255, which turns a 16-bit photograph white.
    values = np.nan_to_num(np.asarray(image, dtype=np.float64))
    if isinstance(white, str):  # its brightest, since a depth map's unit is not known. It may mark the sky as infinite
        white = float(np.max(values, where=np.isfinite(np.asarray(image)), initial=0)) or 1.0
        values = np.minimum(values, white)
    elif white is None and image.mode == "F":
        white = 1.0 if values.max() <= 1 else max(255.0, values.max())
    elif white is None:
        white = max(65535.0, values.max())
    return Image.fromarray(np.rint(np.clip(values / white, 0, 1) * 255).astype(np.uint8))


def read_bytes(picture: Picture) -> bytes:
    """The file's bytes, which must be the ones that were imported."""
    if picture.data is not None:
        return picture.data
    if not picture.path:
        raise UnreadableImage(
            f"the sample has no file '{picture.sha256}'; an import names a table's further files by --column files=NAME"
        )
    try:
        data = Path(picture.path).read_bytes()
    except OSError as error:
        raise UnreadableImage(
            f"image {picture.path} cannot be read ({error.strerror}); put it back, or run `seerdb relocate`"
        ) from None
    if hashlib.sha256(data).hexdigest() != picture.sha256:
        raise UnreadableImage(
            f"image {picture.path} has changed since it was imported; put it back, or import it under a new name"
        )
    return data


def copy_picture(source: Path, target: Path) -> None:
    """A file, or a folder's frames."""
    if source.is_dir():
        target.mkdir()
        for file in frame_files(source):
            shutil.copyfile(file, target / file.name)
    else:
        shutil.copyfile(source, target)


@lru_cache(maxsize=4)
def load(picture: Picture, white: float | str | None = None) -> Image.Image:
    """The upright picture. It is shared between callers: copy it before drawing on it."""
    return decode(read_bytes(picture), white)
