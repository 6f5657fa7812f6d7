"""A clip as a model's own video processor takes it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from transformers.video_utils import VideoMetadata

from seerdb.core.requests import Frame
from seerdb.evidence.video import Clip
from seerdb.runners.local.families import Family, size_within

_ON_TIME = 1e-3  # seconds; Matroska keeps times no finer


def fitted_clip(clip: Clip, family: Family, max_pixels: int | None) -> Clip:
    """`max_pixels` is of each frame. The processor then sizes them as it does any video's."""
    if max_pixels:
        size = size_within(clip.frames[0].size, max_pixels)
        clip = replace(clip, frames=[frame.resize(size) for frame in clip.frames])
    if family.sizing == "qwen" and len(clip.frames) == 1:  # it takes frames in pairs
        clip = replace(clip, frames=clip.frames * 2, indices=clip.indices * 2, seconds=clip.seconds * 2)
    return clip


def video_options(clips: Sequence[Clip]) -> dict[str, Any]:
    """The processor's keywords for frames that are already chosen."""
    return {
        "videos": [[np.array(clip.frames) for clip in clips]],
        "videos_kwargs": {"do_sample_frames": False, "video_metadata": [_metadata(clip) for clip in clips]},
    }


def _metadata(clip: Clip) -> VideoMetadata:
    """A processor takes a frame's time to be its index over the rate. Where the rate varies, the index is made to give it."""
    times = zip(clip.indices, clip.seconds, strict=True)
    indices: Any = [index if abs(index / clip.fps - at) <= _ON_TIME else at * clip.fps for index, at in times]
    width, height = clip.frames[0].size
    return VideoMetadata(clip.n_frames, clip.fps, width, height, clip.duration, frames_indices=indices)


def received_frame(clip: Clip, vision: Mapping[str, Any], processor: Any) -> Frame:
    """The size that the processor gave its frames, where its outputs show one."""
    if "video_grid_thw" in vision:
        _, height, width = (vision["video_grid_thw"][-1] * processor.video_processor.patch_size).tolist()
        return Frame.whole(width, height)
    pixels = vision.get("pixel_values_videos", vision.get("pixel_values"))
    if pixels.ndim > 3 and pixels.shape[-3] == 3:
        return Frame.whole(pixels.shape[-1], pixels.shape[-2])
    return Frame.whole(*clip.frames[0].size)
