"""A table's columns and images: several, embedded, under other names, or from a user's own dataset."""

import base64
import csv
import hashlib
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seerdb
from seerdb.core.errors import InputError
from tests.datasets.building import CASES, build, encoded, from_rows, image, shown
from tests.support.tables import write_jsonl

LONG = "word " * 5000


def test_a_column_of_files_that_is_not_read_is_refused_unless_it_is_metadata(folder):
    def from_python(row, **params):
        rows = [{"question": "?", "answer": "x"} | row]
        return build(folder, format="mine", images=folder, rows=rows, params=params).samples[0]

    picture = Image.new("RGB", (4, 4))
    for blind in ({"audio": "fFjv93"}, {"clip": folder / "a.MP4"}, {"photo": "1.png"}, {"frames": [picture]}):
        with pytest.raises(InputError, match=f"sample 1: '{next(iter(blind))}' has a file that no model"):
            from_python(blind)
    for value in (np.asarray(picture), b"video", encoded(folder, 1), {"path": "1.png"}, "['0.png', '1.png']"):
        with pytest.raises(InputError, match="'other' has a file"):
            from_python({"image": "0.png", "other": value})
    assert from_python({"metadata": {"video": "a.mp4"}}).metadata == {"video": "a.mp4"}
    assert from_python({"photo": "1.png"}, columns={"image": "photo"}).image_path == "1.png"
    with pytest.raises(InputError, match="'answers' has no effect"):
        from_python({}, answers="index")

    sources = {"filename": "val/7.jpg", "source_video": "walk.mp4", "copy": "./0.png", "url": "http://a.example/7.png"}
    assert from_rows(folder, {"answer": "x"} | sources).samples[0].metadata == sources
    assert from_rows(folder, {"answer": "x", "image": encoded(folder, 1), "filename": "1.png"}).summary["kept"] == 1
    (file := folder / "unread.csv").write_text("image,question,answer,Video,mask\n0.png,?,x,gone.mp4,1.png\n")
    (entry := folder / "unread.yaml").write_text("source: {path: unread.csv}\ncolumns: {metadata: [video, mask]}")
    for columns, unread in (([], "video"), (["metadata=video"], "mask")):
        with pytest.raises(InputError, match=f"row 2: '{unread}' has a file .* --column metadata={unread}"):
            build(file, columns)
    for dataset in (build(file, ["metadata=Video,mask"]), build(folder, format=entry, has_path=False)):
        assert dataset.samples[0].metadata == {"video": "gone.mp4", "mask": "1.png"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"options": "up|down", "answer": "C"}, "line 2: the answer 'C' is not among the options up|down"),
        ({"options": "up|down", "answer": 1}, "--set answers=index"),
        ({"options": "up|down", "answer": "A. down"}, "is not among"),
        ({"options": "Aa|AA", "answer": "aa"}, "is not among"),
        ({"A": "up", "B": "", "C": "down", "answer": "B"}, "is not among"),
        ({"A": "up", "B": "in", "D": "down", "answer": "B"}, "an option D but no column C"),
        ({"options": "up|up", "answer": "up"}, "line 2: two of the options up|up"),
        ({"answer": []}, "empty list"),
        ({"options": ["<image 1>", "<image 2>"], "answer": "A"}, "line 2: <image 2> has no image: the row has 1"),
        ({"image": ["0.png", "1.png"], "question": "<image>" * 3, "answer": "x"}, "line 2: <image 3> has no image"),
        ({"image": ["0.png", "1.png"], "question": "<image 2> <image>", "answer": "x"}, "line 2: it has 2 images"),
        ({"image": None, "images": ["0.png", "gone.png"], "answer": "x"}, "gone.png is missing (line 2)"),
        ({"image": None, "answer": "x"}, "line 2: 'image' is empty"),
        ({"image": "/9j/" + "A" * 9001, "answer": "x"}, "an embedded image is not an image (line 2)"),
        ({"image": "x" * 3000, "answer": "x"}, "(line 2)"),
        ({"options": [LONG, LONG + "x"], "answer": LONG + "y"}, "is not among"),
        ({"subject": "a", "object": "b", "relation": "on", "answer": LONG}, "is not yes/no"),
        ({"subject": "a", "object": "b", "options": "on|in", "relation": LONG, "answer": "on"}, "Make them agree"),
        ({"question": [LONG], "answer": "x"}, "not a single value"),
        ({LONG: 1}, "'answer' is empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_rows_get_a_short_message_and_leave_no_images(folder, tmp_path, row, message):
    rows = [{"image": encoded(folder, 1), "question": "?", "answer": "x"}, {"image": "0.png", "question": "?"} | row]
    with pytest.raises(InputError) as refusal:
        build(write_jsonl(tmp_path / "rows.jsonl", rows), images=folder)
    assert message in str(refusal.value) and "rows.jsonl" in str(refusal.value) and len(str(refusal.value)) < 700
    assert not (tmp_path / "bytes").exists()


@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
def test_vlmevalkit_tsv(folder, quoting):
    frame = pd.DataFrame(
        {
            "index": [10, 11, 12, 13.0],
            "question": ['"Open" is where?\nLook.', "<image 2> or <image 1>?", "How many?", "Again?"],
            "hint": ["A door.", None, None, None],
            "A": ["None", "first", 1, "x"],
            "B": ["left", "second", 2, "y"],
            "C": [None, None, 3, None],
            "answer": ["A", "B", "C", "B"],
            "category": "door",
            "image": [12, [encoded(folder, 1), encoded(folder, 2)], encoded(folder, 0), 11],
            "image_path": "never/read.jpg",
        }
    )
    frame.to_csv(folder / "kit.tsv", sep="\t", index=False, quoting=quoting)
    dataset = build(folder / "kit.tsv")
    assert shown(folder, dataset) == [[0], [1, 2], [0], [1, 2]]
    assert [(s.sample_id, s.options, s.answer) for s in dataset.samples[::2]] == [
        ("10.0", ("None", "left"), "None"),
        ("12.0", ("1", "2", "3"), "3"),
    ]
    assert dataset.samples[0].question == 'Hint: A door.\n"Open" is where?\nLook.'
    assert dataset.samples[0].metadata == {"category": "door", "image_path": "never/read.jpg"}
    assert dataset.samples[1].images[1][1:] == (hashlib.sha256(image(folder, 2)).hexdigest(), 22, 10)
    assert dataset.summary["images"] == 3


def test_a_cell_may_be_very_long_and_a_killed_imports_images_are_cleared(folder, tmp_path):
    data = image(folder, 0) + bytes(13_000_000)
    (tmp_path / "big.tsv").write_text(f"image\tquestion\tanswer\n{base64.b64encode(data).decode()}\tWhat?\tx\n")
    (left := tmp_path / f"bytes/incoming-{'0' * 32}").mkdir(parents=True)
    (left / "half").touch()
    [sample] = build(tmp_path / "big.tsv").samples
    assert [file.read_bytes() == data for file in (tmp_path / "bytes").rglob("*") if file.is_file()] == [True]
    assert sample.image_sha256 == hashlib.sha256(data).hexdigest()


def test_skip_missing_leaves_out_a_row_for_any_of_its_images(folder):
    lists = (["0.png", "no.png"], [], ["2.png", "1.png"])
    dataset = from_rows(folder, *({"image": None, "images": own, "answer": "x"} for own in lists), skip_missing=True)
    assert shown(folder, dataset) == [[2, 1]] and dataset.summary["skipped_images"] == ["no.png"]


def test_files_and_bytes_may_be_mixed_and_a_placed_image_is_listed(folder):
    rows = [{"image": [str(folder / "3.png"), encoded(folder, 4)]}, {"question": "Is <image 1> red?"}]
    dataset = from_rows(folder, *(row | {"answer": "x"} for row in rows))
    assert shown(folder, dataset) == [[3, 4], [0]] and len(dataset.samples[1].images) == 1


def test_other_spellings_of_placeholders_are_numbered(folder):
    rows = [
        {"question": "Which is like <image>?", "options": ["<image>", "<image>", "neither"], "answer": "B"},
        {"question": "<Image_3>, <image1> or <image\xa02>?"},
        {"question": "<image> Which is first?"},
    ]
    dataset = from_rows(folder, *({"image": ["0.png", "1.png", "2.png"], "answer": "x"} | row for row in rows))
    assert [(s.question, s.options, s.answer) for s in dataset.samples] == [
        ("Which is like <image 1>?", ("<image 2>", "<image 3>", "neither"), "<image 3>"),
        ("<image 3>, <image 1> or <image 2>?", None, "x"),
        ("<image 1><image 2><image 3> Which is first?", None, "x"),
    ]


def test_columns_are_mapped_and_a_prompt_is_used_only_then(folder):
    (file := folder / "own.csv").write_text(
        "Qid,Pic 1,Pic 2,question,Text,o1,o2,o3,gt,prompt\n7,,1.png,x,Where?,up,down,,B,P\n"
    )
    columns = ["id=qid", "images=Pic 1,Pic 2", "question=Text", "options=o1,o2,o3", "answer=gt"]
    [sample] = build(file, columns).samples
    assert (sample.sample_id, sample.image_path, sample.question, sample.answer) == ("7", "1.png", "Where?", "down")
    assert (sample.own_prompt, sample.metadata) == (None, {"source_question": "x", "prompt": "P"})
    assert build(file, [*columns, "prompt=prompt"]).samples[0].own_prompt == "P"
    for wrong, message in [
        (["question=txt"], "own.csv has no column 'txt', .* nearest first: text, "),
        ([*columns[1:], "id=quid"], "own.csv has no column 'quid', .* nearest first: qid, "),
        ([*columns[:-1], "answer=gtt"], "own.csv has no column 'gtt'"),
        (["text=question"], "Unknown column 'text'"),
        (["question"], "OURS=THEIRS"),
        (["images=a", "images=b"], "write images=one,two"),
        ([], "seem to be qid, pic_1, .*--column"),
    ]:
        with pytest.raises(InputError, match=message):
            build(file, wrong)
    with pytest.raises(InputError, match="row 2: its own prompt fixes the options' order"):
        build(file, [*columns, "prompt=prompt"], shuffle_options=True)


def test_a_users_dataset_may_be_lettered_and_its_metadata_stays_metadata(folder):
    common = {"image_path": str(folder / "0.png"), "question": "?", "answer": "B"}
    rows = [common | {"A": "up", "B": "down"}, common | {"metadata": {"choices": ["up", "down"], "index": 9}}]
    first, second = build(folder, format="mine", rows=rows).samples
    assert (first.answer, second.sample_id, second.options, second.metadata) == ("down", "2", None, rows[1]["metadata"])


def test_numpy_metadata_arrives_whole_and_an_address_or_pixels_are_no_image(project):
    db, row = seerdb.connect(project.db.path), {"question": "Which?", "answer": "a"}
    metadata = {"track": np.ones((600, 2), int), "seen": np.True_, "inner": {"size": np.int64(3)}}
    db.import_dataset([row | {"metadata": metadata, "pose": np.eye(2)}], name="d")
    expected = {"track": [[1, 1]] * 600, "seen": True, "inner": {"size": 3}, "pose": [[1, 0], [0, 1]]}
    assert json.loads(project.value("SELECT metadata FROM samples")) == expected
    for more, cause in [
        ({"image_url": "https://a.example/1"}, "no model"),
        ({"image": Image.new("L", (2, 2))}, "pixels"),
    ]:
        with pytest.raises(InputError, match=f"The rows.*{cause}"):
            db.import_dataset([row | more], name="e")


def test_a_range_in_doubt_is_named():
    [note] = build(CASES / "dark.csv").summary["notes"]
    assert "in doubt" in note and "twelve-bit.png" in note and "int32.tiff" in note
