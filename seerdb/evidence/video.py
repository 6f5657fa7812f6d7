"""Views of videos to pixels. The last few that were decoded are kept, so a video's questions and controls share one decoding."""

import io
import json
import math
import threading
import zipfile
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image, ImageOps

from seerdb.core.errors import RequestError
from seerdb.core.hashing import frame_files, remembered_sha256
from seerdb.core.requests import View
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from seerdb.evidence.images import UnreadableImage

if TYPE_CHECKING:
    from seerdb.evidence.video_files import Decoded, Size

_recent: deque[tuple[str, "Size", "Decoded"]] = deque(maxlen=4)
_decoding = threading.Lock()  # one at a time, however many threads ask
_GAP = 4  # pixels between a sheet's frames


@dataclass(frozen=True)
class Clip:
    """The frames that a view shows, and what a processor may ask about the video that they are from."""

    frames: list[Image.Image]  # shared between callers: copy one before drawing on it
    indices: list[int]
    seconds: list[float]
    n_frames: int
    fps: float  # the mean
    duration: float


def clip(view: View) -> Clip:
    recipe = json.loads(view.recipe)
    if recipe.keys() != {"kind", "frames", "size"} or recipe["kind"] not in (recipes.VIDEO, recipes.MIRRORED_VIDEO):
        raise RequestError(f"this seerdb cannot play the view {view.recipe}; if a newer one stored it, upgrade seerdb")
    indices = recipes.frame_indices(view)
    decoded = _decoded(view.picture, indices, tuple(recipe["size"]))
    frames = [decoded.frames[index] for index in indices]
    if recipe["kind"] == recipes.MIRRORED_VIDEO:
        frames = [ImageOps.mirror(frame) for frame in frames]
    n_frames, seconds = len(decoded.seconds), [decoded.seconds[index] for index in indices]
    return Clip(frames, indices, seconds, n_frames, n_frames / decoded.duration, decoded.duration)


def still(picture: Picture, index: int, size: "Size") -> Image.Image:
    """It is shared between callers."""
    return _decoded(picture, [index], size).frames[index]


def contact_sheet(frames: Sequence[Image.Image], width: int = 1600) -> Image.Image:
    """For people: all frames in rows, on a sheet that is about as wide as high."""
    columns = min(len(frames), math.ceil(math.sqrt(len(frames) * frames[0].height / frames[0].width)))
    scale = min(1, width / columns / frames[0].width)
    across, down = (max(1, round(side * scale)) + _GAP for side in frames[0].size)
    sheet = Image.new("RGB", (columns * across - _GAP, math.ceil(len(frames) / columns) * down - _GAP), "white")
    for place, frame in enumerate(frames):
        row, column = divmod(place, columns)
        sheet.paste(frame.resize((across - _GAP, down - _GAP)), (column * across, row * down))
    return sheet


def video_bytes(picture: Picture) -> bytes:
    """As `Picture.data`, for a worker."""
    path = _unchanged(picture)
    if not path.is_dir():
        return path.read_bytes()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for file in frame_files(path):
            archive.writestr(file.name, file.read_bytes())
    return packed.getvalue()


def _decoded(picture: Picture, indices: list[int], size: "Size") -> "Decoded":
    from seerdb.evidence.video_files import read_frames

    source = picture.data or _unchanged(picture)
    with _decoding:
        for sha256, its_size, decoded in _recent:
            if (sha256, its_size) == (picture.sha256, size) and decoded.frames.keys() >= set(indices):
                return decoded
        try:
            decoded = read_frames(source, indices, size)
        except UnreadableImage as error:
            raise UnreadableImage(f"video {picture.path} {error}; mend it, and import it under a new name") from None
        _recent.append((picture.sha256, size, decoded))
    return decoded


def _unchanged(picture: Picture) -> Path:
    path = Path(picture.path)
    try:
        sha256 = remembered_sha256(path)
    except OSError as error:
        raise UnreadableImage(
            f"video {path} cannot be read ({error.strerror}); put it back, or run `seerdb relocate`"
        ) from None
    if sha256 != picture.sha256:
        raise UnreadableImage(
            f"video {path} has changed since it was imported; put it back, or import it under a new name"
        )
    return path
