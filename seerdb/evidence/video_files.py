"""Reading a video, which is a file or a folder of frames: what it holds, and some of its frames as upright RGB."""

import io
import struct
import zipfile
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from PIL import Image

from seerdb.core.errors import first_line
from seerdb.core.hashing import frame_files
from seerdb.evidence.images import UnreadableImage, decode
from seerdb.evidence.recipes import FRAMES, evenly_spaced

FOLDER_FPS = 1.0  # a folder has no times

# No playlists: FFmpeg would open the files and addresses that they name, and no hash covers those.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,gif,h264,hevc,m4v,ivf,mxf,nut,yuv4mpegpipe"
_LEEWAY = 0.25  # seconds, by which a whole file's packets may end before its stated duration
_MOST_BETWEEN_PACKETS = 512  # bytes, of Matroska's own headers
# By the signs of a display matrix's a, b, c and d.
_TURNS: dict[tuple[int, ...], Image.Transpose] = {
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}

Source = Path | bytes  # a folder's bytes are a zip file of its frames, in order
Size = tuple[int, int]


class Decoded(NamedTuple):
    frames: dict[int, Image.Image]  # by index
    seconds: list[float]  # of every frame of the video, from the first
    duration: float


def inspect_video(path: Path) -> tuple[Size, int]:
    """Its upright size and its number of frames."""
    indices = evenly_spaced(len(frame_files(path)), FRAMES) if path.is_dir() else [0]
    decoded = read_frames(path, indices)
    return decoded.frames[0].size, len(decoded.seconds)


def read_frames(source: Source, indices: Sequence[int], size: Size | None = None) -> Decoded:
    """No other frames are kept. Without a size, each has its own."""
    if isinstance(source, Path) and source.is_dir():
        return _from_folder(frame_files(source), indices, size)
    if isinstance(source, bytes) and source.startswith(b"PK"):
        return _from_folder(list(zipfile.Path(io.BytesIO(source)).iterdir()), indices, size)
    with _opened(source) as container:
        packets = _packets(container)
        has_true_times = _has_true_times(container, packets)
    if has_true_times:
        with _opened(source) as container:
            if decoded := _from_keyframes(container, packets, indices, size):
                return decoded
    with _opened(source) as container:
        decoded = _from_start(container, indices, size)
    if has_true_times and len(decoded.seconds) != sum(packet.is_shown for packet in packets):
        raise UnreadableImage("cannot be decoded (some of its frames are damaged)")
    return decoded


def _from_folder(files: Sequence[Path | zipfile.Path], indices: Sequence[int], size: Size | None) -> Decoded:
    if not files:
        raise UnreadableImage("has no frames: it is a folder with no image files")
    frames, sizes = {}, set()
    for index in indices:
        try:
            image = decode(files[index].read_bytes())
        except UnreadableImage as error:
            raise UnreadableImage(f"has a frame, {files[index].name}, that {error}") from None
        sizes.add(image.size)
        if len(sizes) > 1:
            raise UnreadableImage(f"has a frame, {files[index].name}, of another size than those before it")
        frames[index] = image.resize(size or image.size)
    return Decoded(frames, [index / FOLDER_FPS for index in range(len(files))], len(files) / FOLDER_FPS)


@contextmanager
def _opened(source: Source) -> Iterator[InputContainer]:
    file = io.BytesIO(source) if isinstance(source, bytes) else f"file:{source}"
    try:
        container = av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}, metadata_errors="ignore")
    except av.FFmpegError:
        raise UnreadableImage("is not a video, or is cut short") from None
    try:
        with container:
            if not container.streams.video or not _stream(container).codec_context:
                raise UnreadableImage("has no frames that FFmpeg can decode")
            yield container
    except av.FFmpegError as error:
        raise UnreadableImage(f"cannot be decoded ({error.strerror or first_line(error)})") from None
    except IndexError:  # PyAV's, for a packet of no stream
        raise UnreadableImage("cannot be decoded (it is damaged)") from None


def _stream(container: InputContainer) -> av.VideoStream:
    """Not a cover picture, if there is another."""
    return min(container.streams.video, key=lambda stream: av.stream.Disposition.attached_pic in stream.disposition)


class _Packet(NamedTuple):
    pts: int
    duration: int
    is_keyframe: bool
    is_shown: bool  # an edit list can hide frames that others are decoded from


def _packets(container: InputContainer) -> list[_Packet]:
    """In decoding order. Counting them is quick, while the count that a container states may be missing or wrong."""
    stream, packets = _stream(container), []
    ends, is_cut = dict[int, int](), False  # the ends of all streams, since the sound may go on for longer
    before, is_matroska = None, container.format.name.startswith("matroska")
    for packet in container.demux():
        if not packet.size:
            continue
        if is_matroska and before is not None and _is_lost_between(before, packet):
            raise UnreadableImage(f"is damaged, after {len(packets):,} frames")
        before = packet
        pts, duration, index = packet.pts or 0, packet.duration or 0, packet.stream_index
        ends[index] = max(ends.get(index, 0), pts + duration)
        if index == stream.index:
            packets.append(_Packet(pts, duration, packet.is_keyframe, not packet.is_discard))
            is_cut = packet.is_corrupt
    if not any(packet.is_shown for packet in packets):
        raise UnreadableImage("has no frames")
    end = max(float(last * (container.streams[index].time_base or 0)) for index, last in ends.items())
    if is_cut or _ends_early(container, len(packets), end):
        raise UnreadableImage(f"is cut short, after {len(packets):,} frames")
    return packets


def _is_lost_between(before: av.Packet, after: av.Packet) -> bool:
    """FFmpeg passes over a damaged stretch of Matroska in silence. Unlike a pause, that skips bytes as well as time."""
    unread = (after.pos or 0) - (before.pos or 0) - before.size - sum(data.data_size for data in before.iter_sidedata())
    ended = ((before.pts or 0) + (before.duration or 0)) * (before.time_base or 0)
    return unread > _MOST_BETWEEN_PACKETS and (after.pts or 0) * (after.time_base or 0) > ended + _LEEWAY


def _ends_early(container: InputContainer, n_packets: int, end: float) -> bool:
    stream, name = _stream(container), container.format.name
    if name.startswith("mov"):
        return n_packets < sum(entry.size > 0 for entry in stream.index_entries)
    if name == "avi":  # its count is of clock ticks
        stated = float(stream.frames * (stream.time_base or 0))
    else:
        stated = (container.duration or 0) / av.time_base if name.startswith(("matroska", "flv")) else 0
    return stated > end + max(_LEEWAY, end / n_packets)


def _has_true_times(container: InputContainer, packets: list[_Packet]) -> bool:
    """Whether each packet is one frame, and says when it is shown. VP8 has packets that are none."""
    first = packets[0]
    return (
        container.format.name.startswith(("mov", "matroska"))
        and _stream(container).codec_context.name != "vp8"
        and len({packet.pts for packet in packets}) == len(packets)
        and first.is_keyframe
        and all(packet.pts >= first.pts for packet in packets if packet.is_shown)
    )


def _from_keyframes(
    container: InputContainer, packets: list[_Packet], indices: Sequence[int], size: Size | None
) -> Decoded | None:
    """Decodes only from each frame's keyframe to it. Passing over packets is exact, which seeking is not.

    None if a frame needs more than that, as where a camera refreshes its picture strip by strip.
    """
    shown = sorted((packet.pts, place) for place, packet in enumerate(packets) if packet.is_shown)
    keyframes = sorted((packet.pts, place) for place, packet in enumerate(packets) if packet.is_keyframe)
    if max(indices) >= len(shown):
        raise UnreadableImage(f"cannot be decoded (it gives {len(shown):,} frames)")
    wanted, needed = {}, set[int]()
    for index in indices:
        wanted[shown[index][0]] = index
        needed.update(range(keyframes[bisect_right(keyframes, shown[index]) - 1][1], shown[index][1] + 1))
    stream, frames = _stream(container), {}
    for frame in _decoded(container, needed):
        if frame.pts in wanted:
            frames[wanted[frame.pts]] = _upright(frame, stream, size)
    if frames.keys() != set(indices):
        return None
    tick = float(stream.time_base or 0)
    return _timed(frames, [pts * tick for pts, _ in shown], packets[shown[-1][1]].duration * tick)


def _decoded(container: InputContainer, needed: set[int]) -> Iterator[av.VideoFrame]:
    stream, last = _stream(container), max(needed)
    stream.thread_type = "AUTO" if last else "NONE"  # an import reads many first frames at once
    for place, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
        if place in needed:
            yield from _sound(stream.decode(packet))
            if place + 1 not in needed:
                yield from _sound(stream.decode(None))
                stream.codec_context.flush_buffers()
        if place == last:
            return


def _sound(frames: list[av.VideoFrame]) -> list[av.VideoFrame]:
    """A decoder paints over what is damaged, and later frames inherit that."""
    if any(frame.is_corrupt for frame in frames):
        raise UnreadableImage("cannot be decoded (some of its frames are damaged)")
    return frames


def _from_start(container: InputContainer, indices: Sequence[int], size: Size | None) -> Decoded:
    stream, wanted = _stream(container), set(indices)
    frames, times, last = {}, list[float](), 0.0
    tick, step = float(stream.time_base or 0), 1 / float(stream.guessed_rate or 25)
    for packet in container.demux(stream):
        for frame in _sound(stream.decode(packet)):
            if len(times) in wanted:
                frames[len(times)] = _upright(frame, stream, size)
            times.append(len(times) * step if frame.pts is None else frame.pts * tick)
            last = step if frame.pts is None else frame.duration * tick
    if len(frames) < len(wanted):
        raise UnreadableImage(f"cannot be decoded (it gives {len(times):,} frames)")
    return _timed(frames, sorted(times), last)  # AVI has its times in decoding order


def _timed(frames: dict[int, Image.Image], times: list[float], last_lasts: float) -> Decoded:
    seconds = [time - times[0] for time in times]
    usual = seconds[-1] / (len(seconds) - 1) if seconds[-1] else 1 / FOLDER_FPS
    return Decoded(frames, seconds, seconds[-1] + (last_lasts or usual))


def _upright(frame: av.VideoFrame, stream: av.VideoStream, size: Size | None) -> Image.Image:
    """As a player shows it: with square pixels, and turned as its metadata says."""
    image, stretch = Image.fromarray(frame.to_ndarray(format="rgb24")), stream.sample_aspect_ratio or 1
    if not 0.2 < stretch < 5:
        raise UnreadableImage(f"says that its pixels have the impossible shape {stretch}")
    image = image.resize((max(1, round(image.width * stretch)), image.height))
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        if (turn := _TURNS.get(tuple(np.sign([a, b, c, d]).tolist()))) is not None:
            image = image.transpose(turn)
    return image.resize(size or image.size)
