import hashlib
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import av
import pytest
from PIL import ImageOps

from seerdb import views
from seerdb.core.errors import InputError, RequestError
from seerdb.core.hashing import file_sha256
from seerdb.core.samples import Picture
from seerdb.evidence import recipes, video, video_files
from seerdb.evidence.draw import draw
from seerdb.evidence.video import clip, video_bytes
from tests.support.clips import number_of, numbered_frame, write_clip, write_frames


@pytest.fixture(autouse=True)
def _nothing_decoded():
    video._recent.clear()


def picture_of(path):
    size, n_frames = video_files.inspect_video(path)
    return Picture(str(path), file_sha256(path), *size, n_frames=n_frames)


def numbers(view):
    return [number_of(frame) for frame in clip(view).frames]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("b-frames.mp4", {}),
        ("open-groups.mp4", {"options": {"x264-params": "open-gop=1:b-adapt=0"}}),
        ("fragments.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("no-count.mkv", {}),
        ("no-duration.mkv", {"container_options": {"live": "1"}}),
        ("no-true-times.avi", {}),
        ("late-start.ts", {}),
        ("no-times.h264", {}),
        ("vp8.webm", {"codec": "libvpx"}),
        ("vp9.webm", {"codec": "libvpx-vp9"}),
        ("mpeg4.mov", {"codec": "mpeg4"}),
        ("moving.gif", {"codec": "gif"}),
    ],
)
def test_frames_are_evenly_spaced_in_any_container(tmp_path, name, how):
    picture = picture_of(write_clip(tmp_path / name, 48, **how))
    shown = clip(views.video(picture, 5))
    assert (picture.n_frames, picture.width, picture.height) == (48, 96, 64)
    assert [number_of(frame) for frame in shown.frames] == shown.indices == [0, 11, 23, 35, 47]
    assert shown.seconds == pytest.approx([0, 1.1, 2.3, 3.5, 4.7])
    assert (shown.n_frames, shown.fps, shown.duration) == pytest.approx((48, 10, 4.8))


@pytest.mark.parametrize("coding", ["open-gop=1:b-adapt=0", "intra-refresh=1"])
def test_any_choice_of_frames_equals_a_plain_decoding(tmp_path, coding):
    path = write_clip(tmp_path / "a.mp4", 70, options={"x264-params": coding, "bf": "3"})
    with av.open(str(path)) as container:
        plain = [frame.to_image() for frame in container.decode(video=0)]
    chance = random.Random(0)
    for _ in range(20):
        indices = sorted(chance.sample(range(70), chance.randint(1, 8)))
        assert video_files.read_frames(path, indices).frames == {index: plain[index] for index in indices}


@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_turned_video_is_shown_upright(tmp_path, rotation, hflip):
    picture = picture_of(write_clip(tmp_path / "a.mp4", 3, rotation=rotation, hflip=hflip))
    assert (picture.width, picture.height) == (96, 64)
    assert numbers(views.video(picture)) == [0, 1, 2]


def test_pixels_are_made_square(tmp_path):
    picture = picture_of(write_clip(tmp_path / "a.mp4", 3, stretch=Fraction(3, 2)))
    assert clip(views.video(picture)).frames[0].size == (picture.width, picture.height) == (144, 64)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_frames_have_their_true_times_at_a_variable_rate(tmp_path, name):
    times = [0, 40, 80, 120, 160, 1000, 2500, 2600, 5000]
    shown = clip(views.video(picture_of(write_clip(tmp_path / name, 9, times=times, options={"bf": "0"})), 5))
    assert [number_of(frame) for frame in shown.frames] == [0, 2, 4, 6, 8]
    assert shown.seconds == pytest.approx([0, 0.08, 0.16, 2.5, 5])


def test_frames_that_an_edit_list_hides_are_not_counted_or_shown(tmp_path):
    picture = picture_of(write_clip(tmp_path / "a.mp4", 20, times=[100 * (n - 5) for n in range(20)]))
    assert picture.n_frames == 15
    assert numbers(views.video(picture, 3)) == [5, 12, 19]


def test_a_folder_is_in_natural_order_and_travels_as_bytes(tmp_path):
    folder = write_frames(tmp_path / "walk", 12)
    picture = picture_of(folder)
    (folder / ".DS_Store").write_text("no frame")
    (folder / "._frame1.png").write_text("no frame")
    on_worker = replace(picture, path="/nowhere", data=video_bytes(picture))
    assert numbers(views.video(on_worker)) == list(range(12))
    numbered_frame(99).save(folder / "frame3.png")
    with pytest.raises(RequestError, match="walk has changed since it was imported"):
        clip(views.video(picture, 2))


def test_a_file_travels_as_bytes(tmp_path):
    picture = picture_of(write_clip(tmp_path / "a.mp4", 9))
    assert picture.sha256 == hashlib.sha256(video_bytes(picture)).hexdigest()
    assert numbers(views.video(replace(picture, path="/nowhere", data=video_bytes(picture)), 3)) == [0, 4, 8]


def test_a_video_is_decoded_once_for_all_its_views(tmp_path, monkeypatch):
    picture, calls, read_frames = picture_of(write_clip(tmp_path / "a.mp4")), [], video_files.read_frames
    monkeypatch.setattr(video_files, "read_frames", lambda *given: calls.append(given) or read_frames(*given))
    with ThreadPoolExecutor(4) as pool:
        plain, mirrored, *_ = pool.map(clip, [views.video(picture, 4), views.video(picture, 4, mirrored=True)] * 4)
    assert [ImageOps.mirror(frame) for frame in mirrored.frames] == plain.frames
    assert number_of(draw(recipes.middle_frame(picture, 4))) == 26
    assert len(calls) == 1


def test_very_large_frames_are_scaled_down_and_the_recipe_says_so(tmp_path, monkeypatch):
    assert views.video(Picture("4k.mp4", "0", 3840, 2160, n_frames=999)).recipe == (
        '{"frames":32,"kind":"video","size":[2730,1536]}'
    )
    monkeypatch.setattr(recipes, "_MOST_VIDEO_PIXELS", 4 * 48 * 32)
    assert {frame.size for frame in clip(views.video(picture_of(write_clip(tmp_path / "a.mp4")), 4)).frames} == {
        (48, 32)
    }


def test_views_of_images_refuse_a_video():
    with pytest.raises(InputError, match=r"views\.frame"):
        views.noise(Picture("a.mp4", "0", 96, 64, n_frames=9), 0.5, 0)


@pytest.mark.parametrize("share", [0.02, 0.7, 0.9])
@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.flv", {})]
)
def test_a_video_that_is_cut_short_is_refused(tmp_path, name, options, share):
    path = write_clip(tmp_path / name, 100, container_options=options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(RequestError, match=r"cut short|has no frames"):
        video_files.inspect_video(path)


def test_a_playlist_is_no_video(tmp_path):
    write_clip(tmp_path / "a.mp4", 3)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(RequestError, match="is not a video"):
        video_files.inspect_video(tmp_path / "list.mp4")


def test_a_stretch_that_is_lost_from_matroska_is_no_pause(tmp_path):
    times = [100 * number + 5000 * (number > 70) for number in range(100)]
    path = write_clip(tmp_path / "a.mkv", 100, times=times)
    assert picture_of(path).n_frames == 100
    with av.open(str(path)) as container:
        start = list(container.demux())[5].pos
    data = bytearray(path.read_bytes())
    data[start - 2 : start + 50] = bytes(52)
    path.write_bytes(data)
    with pytest.raises(RequestError, match="is damaged, after 5 frames"):
        picture_of(path)
