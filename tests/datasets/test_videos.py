"""Videos from a table to a report."""

import html
import io
import re
import shutil

import pytest
from PIL import Image

import seerdb
from seerdb.evidence import video, video_files
from seerdb.reports.explorer.app import create_app
from tests.support.clips import number_of, write_clip, write_frames
from tests.support.project import TALKER, Project
from tests.support.reports import page
from tests.support.tables import write_image, write_jsonl

WATCHER = "tests.support.clips:Watcher"


def rows_on(*videos, column="video"):
    return [
        {"id": f"q{place}", column: name, "question": f"Frames {place}?", "answer": "0 13 26 39"}
        for place, name in enumerate(videos)
    ]


@pytest.fixture
def filmed(project):
    """A file with two questions, and a folder."""
    (folder := project.folder / "videos").mkdir()
    write_clip(folder / "a.mp4", 40)
    write_frames(folder / "b", 3)
    project.add(rows=rows_on("videos/a.mp4", "videos/b", "videos/a.mp4"))
    video._recent.clear()
    return project


def ask(project, *settings, frames=4, **options):
    given = [part for setting in (f"frames={frames}", *settings) for part in ("--set", setting)]
    return project.run(*given, method="qa", model=WATCHER, **options)


def replies(project, role="answer"):
    return [reply for (reply,) in project.tuples("SELECT reply FROM steps WHERE role = ? ORDER BY sample_id", role)]


def test_a_videos_questions_are_one_cluster(filmed):
    assert filmed.tuples("SELECT image_id, n_frames, width, height FROM samples ORDER BY position") == [
        ("videos/a.mp4", 40, 96, 64),
        ("videos/b", 3, 96, 64),
        ("videos/a.mp4", 40, 96, 64),
    ]


def test_bad_videos_are_named_with_their_causes_or_skipped(project):
    whole = write_clip(project.folder / "a.mp4", container_options={"movflags": "faststart"}).read_bytes()
    (project.folder / "cut.mp4").write_bytes(whole[:-200])
    (project.folder / "text.mp4").write_text("not found")
    (project.folder / "empty").mkdir()
    table = write_jsonl(project.folder / "t.jsonl", rows_on("a.mp4", "cut.mp4", "text.mp4", "empty"))
    message = project.refused("import", "table", table, "--name", "d")
    for part in ("3 of 4 videos", "cut.mp4 is cut short", "text.mp4 is not a video", "empty has no frames", "line 2"):
        assert part in message
    skipping = project.cli("import", "table", table, "--name", "d", "--skip-missing")
    assert "Sample 'q1' is left out: cut.mp4 is cut short" in skipping.stderr
    assert project.tuples("SELECT sample_id FROM samples") == [("q0",)]


def test_a_video_is_not_taken_for_an_image_or_left_beside_one(project):
    write_clip(project.folder / "a.mp4", 3)
    write_frames(project.folder / "b", 3)
    write_image(project.folder / "c.png")
    table = write_jsonl(project.folder / "t.jsonl", rows_on("a.mp4", column="image"))
    assert "goes in the column `video`" in project.refused("import", "table", table, "--name", "d")
    project.cli("import", "table", table, "--name", "d", "--column", "video=image")
    for name in ("a.mp4", "b"):
        write_jsonl(table, [row | {"image": "c.png"} for row in rows_on(name)])
        assert "images or one video" in project.refused("import", "table", table, "--name", "e")


def test_rows_may_hold_a_videos_bytes_as_hugging_face_gives_them(project):
    held = {"bytes": write_clip(project.folder / "a.mp4").read_bytes(), "path": "a.mp4"}
    seerdb.connect(project.db.path).import_dataset(rows_on(held, write_frames(project.folder / "b", 3)), name="d")
    shutil.rmtree(project.folder / "b")
    ask(project)
    assert replies(project) == ["0 13 26 39", "0 1 2"]


def test_all_controls_share_one_decoding_and_the_table_says_what_was_shown(filmed, monkeypatch):
    calls, read_frames = [], video_files.read_frames
    monkeypatch.setattr(video_files, "read_frames", lambda *given: calls.append(given) or read_frames(*given))
    ask(filmed, "controls=all")
    assert len(calls) == 2
    assert replies(filmed) == ["0 13 26 39", "0 1 2", "0 13 26 39"]
    assert replies(filmed, "mirror")[1] == "mirrored 0 mirrored 1 mirrored 2"
    assert (replies(filmed, "single_frame"), replies(filmed, "blind")) == (["26", "1", "26"], ["nothing"] * 3)
    assert filmed.tuples("SELECT changed, broken FROM qa_controls WHERE policy = 'single_frame'") == [(3, 2)]
    ask(filmed, frames=2, name="fewer")
    assert filmed.tuples("FROM run_videos ORDER BY run") == [("fewer", "images", 2, 96, 64), ("r", "images", 4, 96, 64)]
    table = filmed.cli("report", "qa_main", "--format", "csv").stdout
    assert "frames 2 at 96x64 as images" in table and "frames 4 at 96x64 as images" in table


def test_single_frame_is_no_control_of_images(project):
    project.add(images=1)
    ask(project, "controls=all")
    assert project.value("SELECT controls FROM _run_settings") == ["circular", "blind", "mirror"]
    assert "is for videos" in ask(project, "controls=single_frame", name="other", code=2).stderr


def test_a_damaged_video_fails_only_its_own_samples(project):
    data = bytearray(write_clip(project.folder / "bad.mp4", options={"g": "100", "bf": "0"}).read_bytes())
    middle = data.index(b"moov") - 300
    data[middle : middle + 100] = b"\xff" * 100
    (project.folder / "bad.mp4").write_bytes(data)
    write_clip(project.folder / "a.mp4")
    project.add(rows=rows_on("bad.mp4", "a.mp4"))
    assert "bad.mp4 cannot be decoded" in ask(project, code=1).stderr
    assert project.tuples("SELECT status FROM steps ORDER BY sample_id") == [("failed",), ("done",)]


def test_a_changed_frame_is_found_and_a_moved_folder_is_relocated(filmed, tmp_path_factory):
    moved = tmp_path_factory.mktemp("moved")
    shutil.copytree(filmed.folder / "videos", moved / "videos")
    (filmed.folder / "videos/b/frame1.png").unlink()
    assert "changed after dataset 'd' was imported" in ask(filmed, code=1).stderr
    filmed.cli("relocate", "d", "--images", moved)
    ask(filmed)
    assert replies(filmed)[1] == "0 1 2"


def test_a_bundle_carries_files_and_folders(filmed, tmp_path_factory):
    ask(filmed)
    other = Project(tmp_path_factory.mktemp("other"))
    for images in (["--images"], [], ["--images"]):
        filmed.cli("export", "bundle", "r", "--out", filmed.folder / "bundle", *images)
    other.cli("load-bundle", filmed.folder / "bundle")
    shutil.rmtree(filmed.folder / "videos")
    other.cli("show", "r", "q1", "--out", other.folder / "views")
    assert sorted(file.name for file in (other.folder / "views").iterdir()) == [
        f"answer-frame{n}.png" for n in range(3)
    ]
    other.cli("check")


@pytest.mark.parametrize("method", ["seer", "recap"])
def test_methods_of_still_images_say_so(filmed, method):
    assert "has a video: 3" in filmed.run(method=method, code=2).stderr


def test_a_model_of_single_images_is_refused_before_the_run(filmed):
    assert "predict_several" in filmed.run(method="qa", model=TALKER, code=2).stderr


class Ends(seerdb.Method):
    takes_video = True

    def plan(self, item, results):
        last = seerdb.views.frame(item.picture, item.picture.n_frames - 1)
        both = seerdb.views.several([seerdb.views.video(item.picture, frames=2), last])
        return [self.generate("direct", both, item.question)]


def test_a_users_method_shows_a_video_if_it_says_that_it_can(filmed, monkeypatch):
    filmed.run(method=f"{__name__}:Ends", model=WATCHER)
    assert replies(filmed, "direct") == ["0 39 39", "0 2 2", "0 39 39"]
    monkeypatch.setattr(Ends, "takes_video", False)
    assert "takes_video = True" in filmed.run(method=f"{__name__}:Ends", model=WATCHER, name="other", code=2).stderr


def test_the_explorer_and_show_give_the_frames_that_the_model_saw(filmed):
    ask(filmed, "controls=single_frame")
    client = create_app(filmed.db).test_client()

    def numbers_on(url, **query):
        sources = re.findall(r'src="(/image[^"]+)"', page(client, url, **query))
        return [number_of(Image.open(io.BytesIO(client.get(html.unescape(each)).data))) for each in sources]

    assert numbers_on("/sample", run="r", id="q0") == [0, 13, 26, 39, 26]
    assert numbers_on("/samples", run="r") == [20, 1, 20]
    assert "Frames, of 40\n  answer: 0, 13, 26, 39\n  single_frame: 26\n" in filmed.cli("show", "r", "q0").stdout
    assert seerdb.connect(filmed.db.path).show("r", "q0")._repr_html_().count("<img") == 2
    assert "without an image" not in filmed.cli("export", "figure", "r", "q0", "--out", filmed.folder / "a.png").stderr


def test_a_run_that_grows_from_images_to_videos_says_how_it_shows_them(project):
    write_clip(project.folder / "a.mp4", 3)
    write_image(project.folder / "c.png")
    project.add(rows=[rows_on("c.png", column="image")[0], rows_on("", "a.mp4")[1]])
    project.run("--limit", 1, method="qa", model=WATCHER)
    project.run("--set", "controls=single_frame", method="qa", model=WATCHER)
    assert project.tuples("FROM run_videos") == [("r", "images", 3, 96, 64)]
    assert project.tuples("SELECT n, changed FROM qa_controls WHERE policy = 'single_frame'") == [(2, 1)]
