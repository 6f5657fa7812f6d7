"""A request as the content of a chat message, and the size at which its images are sent."""

import base64
import io
import math
from typing import Any, NamedTuple

from PIL import Image

from seerdb.core.errors import RequestError
from seerdb.core.requests import Frame, Request, View, layout_of, shown_images
from seerdb.evidence.draw import draw, encoded

# A request as the content of a chat message.


def data_url(view: View) -> str:
    data, media_type, _ = encoded(view)
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def chat_content(request: Request, urls: list[str] | None = None) -> list[dict[str, Any]]:
    """`urls` has one for each image shown. By default they are the images at their own size."""
    urls = urls or [data_url(view) for view in shown_images(request.view)]
    content: list[dict[str, Any]] = []
    for part in layout_of(request):
        if isinstance(part, int):
            content.append({"type": "image_url", "image_url": {"url": urls[part]}})
        elif part.strip() or part == request.prompt:  # some services refuse a blank part, as between two images
            content.append({"type": "text", "text": part})
    return content


# The size at which a hosted model is sent each image, so that its boxes can be mapped back.

# Qwen2.5-VL's side of a token, and its checkpoints' limits in pixels.
_QWEN_TOKEN = 28
_QWEN_LEAST, _QWEN_MOST = 4 * _QWEN_TOKEN**2, 16384 * _QWEN_TOKEN**2
_LARGEST_PNG = 1280 * _QWEN_TOKEN**2  # pixels. Far beyond, a photograph as PNG is more than services take

Size = tuple[int, int]


class Sent(NamedTuple):
    url: str
    frame: Frame | None  # None where the model is taken to see the view as it is


def sent(view: View, max_pixels: int | None, is_qwen: bool) -> Sent:
    """Qwen2.5-VL writes pixels of its resized input, so it gets the size that its server would give the image."""
    if not max_pixels and not is_qwen:
        return Sent(data_url(view), None)
    size = (view.width, view.height) if view.width and view.height else draw(view).size
    if is_qwen:
        # Twice, since a low limit can round the image down to less than the server's least.
        wanted = _as_qwen_resizes(_as_qwen_resizes(size, max_pixels or _QWEN_MOST), _QWEN_MOST)
        leave_to_server = math.prod(wanted) > _LARGEST_PNG and wanted == _as_qwen_resizes(size, _QWEN_MOST)
    else:
        wanted, leave_to_server = _within(size, max_pixels or math.prod(size)), False
    frame = Frame.whole(*wanted)
    if wanted == size or leave_to_server:
        return Sent(data_url(view), frame)
    file = io.BytesIO()
    draw(view).resize(wanted, Image.Resampling.BICUBIC).save(file, "PNG", compress_level=3)
    return Sent(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}", frame)


def check_seen_whole(frame: Frame, prompt_tokens: float | None) -> None:
    """A server with a lower limit than Qwen's own shrinks the image, which shows only in its count of tokens."""
    if prompt_tokens and prompt_tokens < frame.width * frame.height / _QWEN_TOKEN**2:
        raise RequestError(
            f"the server shrank the image, so boxes in its pixels cannot be placed; set max_pixels={_LARGEST_PNG} "
            "or less in a new run"
        )


def _within(size: Size, most: int) -> Size:
    scale = min(1, math.sqrt(most / math.prod(size)))
    return max(1, int(size[0] * scale)), max(1, int(size[1] * scale))


def _as_qwen_resizes(size: Size, most: int) -> Size:
    """qwen-vl-utils would do this too, but it imports PyTorch, which a hosted model does not need."""
    tokens = [round(side / _QWEN_TOKEN) for side in size]
    area = math.prod(tokens) * _QWEN_TOKEN**2
    if area > most:
        tokens = [math.floor(side / math.sqrt(math.prod(size) / most) / _QWEN_TOKEN) for side in size]
    elif area < _QWEN_LEAST:
        tokens = [math.ceil(side * math.sqrt(_QWEN_LEAST / math.prod(size)) / _QWEN_TOKEN) for side in size]
    return max(1, tokens[0]) * _QWEN_TOKEN, max(1, tokens[1]) * _QWEN_TOKEN
