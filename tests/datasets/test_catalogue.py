"""Every entry of the catalogue on its published layouts, a user's own entry, and bad input."""

import hashlib
import json
import re
from unittest.mock import ANY
from urllib.parse import unquote, urlsplit

import pytest
from typer.testing import CliRunner

import seerdb
from seerdb.cli.main import app
from seerdb.datasets.catalogue.entries import BUILT_IN, read_entry
from seerdb.datasets.formats.table_answers import split_options
from tests.datasets.building import build
from tests.support import published
from tests.support.project import TALKER
from tests.support.published import FOR_A_LETTER, with_choices
from tests.support.servers import serving
from tests.support.tables import write_image

SIDES, WAYS = ("front", "left", "back", "right"), ("Directly left", "Diagonally forward and left", "TV")
RELATIONS = ("on/above", "below", "in front of", "behind", "left of", "right of")
THINGS, YES_NO = ("door", "cabinet", "table", "cart"), ("yes", "no")
_3DSR = [
    ("VIN6MS3J", YES_NO, "yes", 1, "orientation", "orientation_on_the_left"),
    ("VIN6MS3J-flip", YES_NO, "no", 1, "orientation", "orientation_on_the_left"),
    ("K2B81QZ1", SIDES, "back", 1, "multi_object", "multi_object_viewpoint_towards_object"),
]
_MINDCUBE = [
    ("among_group002_q0_1_1", WAYS, WAYS[1], 2, "among"),
    ("aroundnew_9f_q1", WAYS, WAYS[0], 2, "around"),
    ("translation_group1_q2", WAYS, "TV", 2, "translation"),
]
_REFSPATIAL = ("location", "placement", "unseen")
_POPE = [("adversarial/1", YES_NO, "yes", 1, "adversarial"), ("popular/1", YES_NO, "yes", 1, "popular")]
# By layout: each sample's id, options, answer, number of images and categories.
LAYOUTS = {
    "cvbench": [
        ("2D/0", ("3", "2", "1", "0", "4", "5"), "0", 1, "2D", "ADE20K", "Count"),
        ("3D/0", ("table", "lamp"), "lamp", 1, "3D", "Omni3D", "Depth"),
    ],
    "blink": [
        ("val_Art_Style_1", ("the second image", "the third image"), "the third image", 3, "Art Style"),
        ("val_Relative_Depth_1", ("A is closer", "B is closer"), "A is closer", 1, "Relative Depth"),
    ],
    "threedsr": _3DSR,
    "threedsr_circular": _3DSR,
    "embspatial": [
        ("mp3d_0", THINGS, "door", 1, "close", "mp3d"),
        ("ai2thor_0", THINGS, "table", 1, "close", "ai2thor"),
    ],
    "mmsi": [("0", ("Left, then up", "Right", "Towards shelf B", "Nowhere"), "Towards shelf B", 2, "Motion (Cam.)")],
    "mindcube": _MINDCUBE,
    "mindcube_zip": _MINDCUBE,
    "erqa": [
        ("ERQA_1", ("It falls", "It stays on top", "Both"), "It stays on top", 1, "Action Reasoning"),
        ("ERQA_2", ("Yes", "No"), "Yes", 2, "Multi-view Reasoning"),
        ("ERQA_3", tuple("ABCD"), "D", 1, "Pointing"),
    ],
    "realworldqa": [("1", ("Left", "Straight", "Right"), "Right", 1), ("2", None, "1", 1), ("3", YES_NO, "no", 1)],
    "refspatial": [(f"{split}/0", None, ANY, 1, split, 1 + place) for place, split in enumerate(_REFSPATIAL)],
    "where2place": [("0", None, ANY, 1, "unseen"), ("1", None, ANY, 1, "seen")],
    "spatialmqa": [("1", RELATIONS, "on/above", 1, "y"), ("2", RELATIONS[4:], "right of", 1, "x")],
    "vsibench": [
        ("0", None, "4", 1, "object count", "object_counting"),
        ("7", ("right", "left"), "left", 1, "relative direction", "object_rel_direction_easy"),
        ("9", None, "2", 1, "absolute distance", "object_abs_distance"),
    ],
    "viewspatial": [
        ("1", ("back", "left"), "left", 1, "Facing"),
        ("2", ("right", "front-up", "back-left", "front"), "back-left", 2, "Scene"),
    ],
    "site": [
        ("1", ("Inward", "Outward"), "Outward", 1, "spatial relationship reasoning", "image"),
        ("2", ("<image 2>", "<image 3>", "None"), "<image 3>", 3, "spatial relationship reasoning", "image"),
        ("3", ("<image 1>", "<image 2>"), "<image 1>", 2, "spatial relationship reasoning", "image"),
        ("4", ("7", "3"), "7", 2, "counting & existence", "image"),
        ("5", ("up", "down", "away"), "away", 1, "movement prediction & navigation", "video"),
    ],
    "pope": [*_POPE, ("random/1", YES_NO, "no", 1, "random")],
    "pope_authors": [*_POPE, ("random/1", YES_NO, "no", 1, "random")],
    "pope_vlmevalkit": [*_POPE, ("random/2", YES_NO, "no", 1, "random")],
}
OWN_ENTRY = """
title: Rooms
source: {path: rooms.csv, images: photos}
columns: {question: Query, hint: Tip, answer: Gold}
categories: Room
official: {mean_over: Room, leave_out: {Room: no}}
"""
OWN_ROWS = "image,Query,Tip,A,B,Gold,Room\n1.png,Where?,Look up.,left,right,B,hall\n1.png,And now?,,left,right,A,no\n"


def built(layout, tmp_path):
    return build(published.writer(layout)(tmp_path / layout), format=published.entry_of(layout))


def own_entry(folder, entry=OWN_ENTRY, rows=OWN_ROWS):
    write_image(folder / "photos/1.png")
    (folder / "rooms.csv").write_text(rows)
    (folder / "rooms.yaml").write_text(entry)
    return folder / "rooms.yaml"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_entry_imports_its_published_layout(layout, tmp_path):
    dataset = built(layout, tmp_path)
    fields = dataset.summary["benchmark"]["categories"]
    assert [
        (s.sample_id, s.options, s.answer, len(s.images or [s.image_path]), *(s.metadata[field] for field in fields))
        for s in dataset.samples
    ] == LAYOUTS[layout]
    assert "so its scores will not be official" in dataset.summary["notes"][-1]


def test_every_entry_has_a_layout_here_and_a_line_in_the_list():
    listed = CliRunner().invoke(app, ["import", "--list"]).stdout
    assert set(BUILT_IN) == set(map(published.entry_of, LAYOUTS))
    assert re.findall(r"^(\w+) +\S+: [\d,]+ samples from", listed, re.MULTILINE) == list(BUILT_IN)


def test_a_benchmarks_own_prompt_is_kept_with_its_images_in_their_places(tmp_path):
    counting = built("cvbench", tmp_path).samples[0]
    assert counting.own_prompt == with_choices(counting.question, counting.options)
    moved = built("erqa", tmp_path).samples[1]
    assert moved.question == "Before: <image 1> After: <image 2> Did it move?"
    assert moved.own_prompt == f"{moved.question} Choices: A. Yes. B. No. {FOR_A_LETTER}"
    prompted = built("mindcube", tmp_path).samples[0]
    assert prompted.own_prompt.startswith("<image 1>\n<image 2>\n[Answer")
    assert "grounded_output" not in prompted.metadata


def test_a_question_that_does_not_say_how_to_answer_is_no_prompt_and_keeps_its_list(tmp_path):
    for layout, ending in (("mmsi", "D: Nowhere"), ("mindcube_zip", "C. TV")):
        sample = built(layout, tmp_path).samples[0]
        assert sample.lettered and sample.own_prompt is None and sample.question.endswith(ending)


def test_a_mirrored_row_has_its_own_pixels_and_counts_as_the_same_photograph(tmp_path):
    plain, flipped, other = built("threedsr", tmp_path).samples
    assert plain.image_sha256 != flipped.image_sha256 and plain.image_id == flipped.image_id != other.image_id


@pytest.mark.parametrize(
    ("text", "question", "options"),
    [
        ("Is point A. nearer than B. here?\nA. Yes\nB. No", "Is point A. nearer than B. here?", ["Yes", "No"]),
        ("When?\nA.9 A.M.\nB.Noon", "When?", ["9 A.M", "Noon"]),
        ("Which? Choices: A. A. B. B. C. C.", "Which?", ["A", "B", "C"]),
        ("Which? Choices: A. B. B. A.", "Which?", ["B", "A"]),
        ("Which? Choices: A. Left of B. B. Right of B.", "Which?", ["Left of B", "Right of B"]),
        ("Which? A) [1 2] B) [3 4]", "Which?", ["[1 2]", "[3 4]"]),
        ("Which?\n(A) 1.5 m\n(B) 2 m\nThink first.", "Which?", ["1.5 m", "2 m"]),
        ("Is plan A. good?", "Is plan A. good?", []),
    ],
)
def test_options_are_told_from_letters_that_the_text_speaks_of(text, question, options):
    assert split_options(text) == (question, options)


def test_a_large_json_list_is_not_read_as_one_line(tmp_path, monkeypatch):
    file = published.embspatial(tmp_path) / "embspatial_bench.json"
    monkeypatch.setattr("seerdb.datasets.files.sheets._LARGE_JSON", 1000)
    monkeypatch.setattr("seerdb.datasets.files.text.MAX_LINE", 1000)
    file.write_text(file.read_text().replace("YVUC4", "x" * 1_000_000))
    assert [sample.answer for sample in build(file, format="embspatial").samples] == ["door", "table"]


@pytest.mark.parametrize("part", ["raw", "raw/MindCube_tinybench.jsonl"])
def test_the_path_may_be_the_file_or_its_own_folder(part, tmp_path):
    assert len(build(published.mindcube_zip(tmp_path) / part, format="mindcube").samples) == 3


def test_the_name_is_the_whole_command_and_fetches_only_the_benchmarks_files(study, tmp_path, monkeypatch):
    repository, fetched = published.cvbench(tmp_path / "hub"), []
    commit = read_entry(BUILT_IN["cvbench"]).source.revision
    files = {file.name: file.read_bytes() for file in repository.iterdir()}
    tags = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}

    def hub(request):
        path = unquote(urlsplit(request.path).path)
        if path.startswith("/api/datasets/nyu-visionx/CV-Bench/tree/"):
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": tags[name]} for name in files]
            return request.reply(200, json.dumps(tree).encode())
        if path.startswith("/api/datasets/nyu-visionx/CV-Bench"):
            about = {"id": "nyu-visionx/CV-Bench", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return request.reply(200, json.dumps(about).encode())
        if (name := path.removeprefix(f"/datasets/nyu-visionx/CV-Bench/resolve/{commit}/")) not in files:
            return request.reply(404, b"{}")
        fetched.append(name)
        return request.reply(200, files[name], {"X-Repo-Commit": commit, "ETag": f'"{tags[name]}"'})

    with serving(hub) as address:
        env = {"HF_ENDPOINT": address, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "no_proxy": "*"}
        env |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "cache")}
        printed, errors = study.spawn("import", "cvbench", env=env).communicate()
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        absent = study.refused("import", "mmsi", "--set", f"cache_dir={tmp_path / 'cache'}")
    assert "Dataset 'cvbench': stored" in printed and "2 rows of nyu-visionx/CV-Bench" in printed, errors
    assert "licence   Apache-2.0" in printed and "citation  Tong et al." in printed
    assert set(fetched) == {"test_2d.parquet", "test_3d.parquet"}
    assert "RunsenXu/MMSI-Bench cannot be downloaded" in absent and "get MMSI_Bench.parquet another way" in absent
    assert "nothing changed" in study.cli("import", "cvbench", repository).stdout


def test_the_current_folder_and_python_give_a_local_copy(study, tmp_path, monkeypatch):
    monkeypatch.chdir(published.spatialmqa(tmp_path))
    assert "Dataset 'spatialmqa': stored" in study.cli("import", "spatialmqa", ".").stdout
    db, copy = seerdb.connect(study.db.path), published.cvbench(tmp_path / "cv")
    summary = db.import_dataset("cvbench", copy, name="deep", files="*3d.parquet", columns={"id": "filename"})
    assert study.tuples("SELECT sample_id FROM samples WHERE dataset = 'deep'") == [("3D/img/Depth/0.png",)]
    assert summary["benchmark"]["grader"] == "standard" and summary["benchmark"]["official"]["samples"] == [2638]


def test_a_users_entry_needs_no_code_and_is_corrected_by_importing_again(study, tmp_path):
    entry = own_entry(tmp_path)
    study.cli("import", entry)
    samples = study.tuples("SELECT question, answer FROM samples WHERE dataset = 'rooms' ORDER BY ALL")
    assert samples == [("And now?", "left"), ("Hint: Look up.\nWhere?", "right")]
    stored = "SELECT format, summary ->> '$.benchmark.official.leave_out' FROM datasets WHERE dataset = 'rooms'"
    assert study.tuples(stored) == [("rooms.yaml", '{"room":["no"]}')]
    entry.write_text(OWN_ENTRY.replace("Room: no", "Room: hall"))
    study.cli("import", entry)
    assert study.tuples(stored) == [("rooms.yaml", '{"room":["hall"]}')]


def test_an_experiment_finds_entries_and_copies_beside_its_file(study, tmp_path):
    own_entry(tmp_path / "mine")
    published.pope(tmp_path / "pope")
    experiment = {
        "datasets": [{"name": "e1", "format": "mine/rooms.yaml"}, {"name": "e2", "format": "pope", "path": "pope"}],
        "models": [TALKER],
        "runs": ["qa"],
    }
    (tmp_path / "experiment.yaml").write_text(json.dumps(experiment))
    study.cli("run", tmp_path / "experiment.yaml", "--dry-run")
    assert study.tuples("SELECT dataset, n FROM datasets WHERE dataset LIKE 'e_' ORDER BY 1") == [("e1", 2), ("e2", 3)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("categories", "catgories", r"rooms.yaml: catgories: .*categories"),
        (
            "title: Rooms",
            "derive: {kind: {column: Room, cases: {a: b}, els: c}}",
            r"derive.kind.els: Unknown key 'els'",
        ),
        ("question: Query", "Query: question", r"rooms.yaml: columns: .*OURS: THEIRS"),
        ("Query", "Qery", r"rooms.csv has no column 'qery', which --column or the entry rooms.yaml gives"),
        ("categories: Room", "categories: Floor", r"rooms.csv has no column 'floor', which the entry rooms.yaml gr"),
        ("mean_over: Room", "metric: f1", r"rooms.csv, row 2: it is no yes/no question"),
        ("title: Rooms", "grader: lenient", r"rooms.yaml: grader: 'lenient' is not standard, exact or module:f"),
        ("path: rooms.csv", "path: my/rooms", r"rooms is not a file or a folder"),
        ("path: rooms.csv, ", "", r"rooms.yaml names no source"),
        ("right,B", "right,C", r"rooms.csv, row 2: the answer 'C' is not among the options left\|right"),
        ("A,no", "A,", r"rooms.csv, row 3: it has no 'room'"),
        ("1.png,And", "2.png,And", r"(?s)rooms.csv: 1 of 2 images.*2.png is missing \(row 3\)"),
        ("And now?", "And <image 2>?", r"rooms.csv, row 3: <image 2> has no image"),
    ],
)
def test_a_fault_in_an_entry_or_its_rows_names_the_file_and_the_cause(old, new, message, tmp_path):
    entry = own_entry(tmp_path, OWN_ENTRY.replace(old, new), OWN_ROWS.replace(old, new) if old != "Query" else OWN_ROWS)
    with pytest.raises(seerdb.SeerdbError, match=message):
        build(tmp_path, format=entry, has_path=False)


def test_a_copy_that_cannot_be_graded_is_refused_and_nothing_is_stored(study, tmp_path):
    blink = published.blink(tmp_path / "b")
    addresses = published.threedsr(tmp_path) / "3dsrbench_v1-00000-of-00001.parquet"
    for arguments, message in (
        (("blink", blink, "--set", "files=*/test-*.parquet"), "row 1: its answer is 'hidden': the authors withhold"),
        (("blink", blink, "--set", "split=test"), "Choose other files with --set files=PATTERN"),
        (("3dsrbench", addresses), "row 1: 'image' is empty or missing"),
        (("erqa", blink), f"{blink} holds no data/test-*.parquet"),
        (("erqa", "--download"), "needs no --download"),
        (("cv-bench",), "cvbench"),
        (("table", addresses), "give --name"),
    ):
        assert message in study.refused("import", *arguments)
    assert not study.rows("FROM datasets WHERE dataset IN ('blink', '3dsrbench', 'erqa')")
