"""Resizing and padding a view for a family, and remembering where it went so that boxes can be mapped back."""

import math
from typing import Any

from PIL import Image

from seerdb.core.requests import Frame
from seerdb.runners.local.families import Family

_QWEN_MAX_RATIO = 200


def fit(image: Image.Image, family: Family, image_processor: Any, max_pixels: int | None) -> tuple[Image.Image, Frame]:
    if family.sizing == "qwen":
        return _fit_qwen(image, image_processor, max_pixels)
    if max_pixels and image.width * image.height > max_pixels:
        scale = math.sqrt(max_pixels / (image.width * image.height))
        image = image.resize((max(1, int(image.width * scale)), max(1, int(image.height * scale))))
    side = max(image.size)
    return _padded(image, (side, side) if family.sizing == "square" else image.size, image_processor)


def _padded(image: Image.Image, size: tuple[int, int], image_processor: Any) -> tuple[Image.Image, Frame]:
    left, top = (size[0] - image.width) // 2, (size[1] - image.height) // 2
    frame = Frame(*size, left, top, *image.size)
    if size == image.size:
        return image, frame
    canvas = Image.new("RGB", size, tuple(int(255 * mean) for mean in image_processor.image_mean))
    canvas.paste(image, (left, top))
    return canvas, frame


def _fit_qwen(image: Image.Image, image_processor: Any, max_pixels: int | None) -> tuple[Image.Image, Frame]:
    from qwen_vl_utils import smart_resize

    # Qwen refuses a very thin image, so pad it rather than lose the sample.
    thinnest = math.ceil(max(image.size) / _QWEN_MAX_RATIO)
    image, frame = _padded(image, (max(image.width, thinnest), max(image.height, thinnest)), image_processor)
    factor = image_processor.patch_size * image_processor.merge_size
    most = max_pixels or image_processor.size["longest_edge"]
    least = min(image_processor.size["shortest_edge"], most)
    height, width = (max(side, factor) for side in smart_resize(image.height, image.width, factor, least, most))
    scales = (width / image.width, height / image.height) * 3
    frame = Frame(*(round(value * scale) for value, scale in zip(frame, scales, strict=True)))
    return image.resize((width, height)), frame._replace(
        inner_width=max(1, frame.inner_width), inner_height=max(1, frame.inner_height)
    )
