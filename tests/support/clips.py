"""Small videos whose every frame says which it is and which way is up."""

import io
from fractions import Fraction

import av
import numpy as np
from PIL import Image, ImageOps

BITS = 12


def numbered_frame(number, size=(96, 64), tint=0):
    """Above, red on the left and green on the right. Below, its number in black and white stripes."""
    width, height = size
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[: height // 2, : width // 2], pixels[: height // 2, width // 2 :] = (255, 0, tint), (0, 255, tint)
    pixels[height // 2 :] = 255 * (number >> (np.arange(width) * BITS // width) & 1)[:, None]
    return Image.fromarray(pixels)


def number_of(frame):
    """None unless it is upright and not mirrored."""
    width, height = frame.size
    red, green, _ = frame.getpixel((width // 4, height // 4))
    if red < 200 or green > 60 or frame.getpixel((3 * width // 4, height // 4))[0] > 60:
        return None
    stripes = [frame.getpixel((int((bit + 0.5) * width / BITS), 3 * height // 4))[1] for bit in range(BITS)]
    return sum((stripe > 127) << bit for bit, stripe in enumerate(stripes))


def write_clip(
    path, n_frames=40, size=(96, 64), *, fps=10, tint=0, frames=None, times=None, rotation=0, hflip=False,
    stretch=None, codec="libx264", options=None, container_options=None,
):  # fmt: skip
    """`frames` are images in place of the numbered ones, `times` each one's in milliseconds, and `tint` tells clips apart.

    With `rotation` (anticlockwise) or `hflip` they are stored otherwise, and the metadata sets them upright.
    """
    frames = frames or (numbered_frame(number, size, tint) for number in range(n_frames))
    with av.open(str(path), "w", container_options=container_options or {}) as container:
        usual = {"g": "12", "bf": "2", "sc_threshold": "0", "preset": "veryfast"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate=fps, options=usual | (options or {}))
        stream.pix_fmt, stream.thread_count = "rgb8" if codec == "gif" else "yuv420p", 1
        stream.codec_context.time_base = Fraction(1, 1000 if times else fps)
        if rotation or hflip:
            stream.set_display_rotation(rotation, hflip=hflip)
        if stretch:
            stream.codec_context.sample_aspect_ratio = stretch
        for number, image in enumerate(frames):
            stored = (image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if hflip else image).rotate(
                -rotation, expand=True
            )
            if number == 0:
                stream.width, stream.height = stored.size
            frame = av.VideoFrame.from_image(stored)
            frame.pts, frame.time_base = times[number] if times else number, stream.codec_context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_frames(folder, n_frames=12, size=(96, 64), tint=0):
    """Their names are not padded, so only natural order is right."""
    folder.mkdir(parents=True)
    for number in range(n_frames):
        numbered_frame(number, size, tint).save(folder / f"frame{number}.png")
    return folder


class Watcher:
    """A model with no weights, which replies with the numbers of the frames that it is shown."""

    version = "1"

    def predict(self, image_path, question, image_bytes=None):
        return self.predict_several([image_path], question, [image_bytes]) if image_bytes else "nothing"

    def predict_several(self, image_paths, question, image_bytes):
        frames = [Image.open(io.BytesIO(data)).convert("RGB") for data in image_bytes]
        return " ".join(
            f"mirrored {number_of(ImageOps.mirror(frame))}" if number_of(frame) is None else str(number_of(frame))
            for frame in frames
        )
