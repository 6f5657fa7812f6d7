"""Benchmarks' tables as they are published: letters, several images, embedded images and other column names."""

import base64
import csv
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import seerdb
from seerdb.core.datasets import content_sha256, link_clusters
from seerdb.core.errors import InputError
from seerdb.core.samples import ImageFile, Sample
from seerdb.datasets.collector import Source
from seerdb.datasets.files import encodings
from seerdb.datasets.formats.table_columns import parse_columns
from seerdb.datasets.importing import build_dataset
from seerdb.store.datasets import image_identities, save_dataset
from tests.support.project import TALKER
from tests.support.servers import serving
from tests.support.tables import write_image, write_jsonl

LONG = "word " * 5000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("published")
    for number in range(5):
        write_image(made / f"{number}.png", (20 + number, 10), number)
    return made


def image(folder, number):
    return (folder / f"{number}.png").read_bytes()


def encoded(folder, number):
    return base64.b64encode(image(folder, number)).decode()


def build(path, columns=(), **options):
    return build_dataset("d", Source("table", path, columns=parse_columns(columns), **options), path.parent / "bytes")


def from_rows(folder, *rows, **options):
    rows = [{"image": "0.png", "question": "Which?", **row} for row in rows]
    return build(write_jsonl(folder / "rows.jsonl", rows), **options)


def shown(folder, dataset):
    """Each sample's images, by their numbers, as read from where the dataset says that they are."""
    numbers = {image(folder, number): number for number in range(5)}
    root = dataset.image_root or folder / "bytes"
    paths = ([each.path for each in s.images] if s.images else [s.image_path] for s in dataset.samples)
    return [[numbers[(root / path).read_bytes()] for path in own] for own in paths]


@pytest.mark.parametrize(
    ("row", "options", "answers", "lettered"),
    [
        ({"options": "left|right", "answer": "B"}, "left|right", "right", True),
        ({"choices": ["left", "right"], "answer": "(B)"}, "left|right", "right", True),
        ({"choices": ["left", "right"], "answer": "b."}, "left|right", "right", True),
        ({"choices": ["left", "right"], "answer": "B. right"}, "left|right", "right", True),
        ({"choices": ["left", "right"], "answer": "Right"}, "left|right", "right", None),
        ({"options": {"A": "left", "B": "right"}, "answer": "B"}, "left|right", "right", True),
        ({"A": "None", "B": "NA", "C": "nan", "D": None, "answer": "C", "x": 1}, "None|NA|nan", "nan", True),
        ({"A": "left", "B": "right", "answer": "right"}, "left|right", "right", True),
        ({"A": "up", "B": "", "C": "down", "D": "in", "answer": "C"}, "up|down|in", "down", True),
        ({"A": "B", "B": "A", "answer": "A"}, "B|A", "B", True),
        ({"options": "B|A", "answer": "B. A"}, "B|A", "A", True),
        ({"A": "up", "B": "in", "C": "nan", "D": "nan", "answer": "B"}, "up|in", "in", True),
        ({"A": "1.0", "B": "nan", "C": "3.0", "answer": "C"}, "1|3", "3", True),
        ({"options": "0|inf|nan", "answer": "inf"}, "0|inf|nan", "inf", None),
        ({"options": "Aa|AA|aa", "answer": "AA"}, "Aa|AA|aa", "AA", None),
        ({"options": "*|+|*.", "answer": "*"}, "*|+|*.", "*", None),
        ({"options": "cat|dog|cat", "answer": "C"}, "cat|dog|cat", "cat", True),
        ({"options": ["(A) cat", "(B) dog"], "answer": "(B)"}, "cat|dog", "dog", True),
        ({"options": ["A. cat", "B. dog"], "answer": "A"}, "cat|dog", "cat", True),
        ({"options": ["A. thaliana", "E. coli"], "answer": "B"}, "A. thaliana|E. coli", "E. coli", True),
        ({"options": ["(A)", "(B)"], "answer": "B"}, "(A)|(B)", "(B)", True),
        ({"options": "No|Yes", "answer": "A"}, "No|Yes", "No", True),
        ({"options": "No|Yes", "answer": True}, "yes|no", "yes", None),
        ({"options": "a1|a2|a3", "answer": ["C", "A"]}, "a1|a2|a3", "a3|a1", True),
        ({"options": "a1|a2|a3", "answer": "['a3', 'a1']"}, "a1|a2|a3", "a3|a1", None),
        ({"options": "a1|a2|a3", "answer": "A|B"}, "a1|a2|a3", "a1|a2", True),
        ({"options": "1|2|3.0", "answer": "2.0"}, "1|2|3", "2", None),
        ({"options": "1.5|2.0", "answer": 2}, "1.5|2.0", "2.0", None),
        ({"answer": "2.0"}, "", "2", None),
        ({"answer": ["007", "3.50", "007"]}, "", "007|3.50", None),
        ({"answer": "['sofa', 'couch']"}, "", "sofa|couch", None),
        ({"answer": "[1, 2]"}, "", "[1, 2]", None),
    ],
    ids=str,
)
def test_what_an_answer_means(folder, row, options, answers, lettered):
    [sample] = from_rows(folder, row).samples
    assert ("|".join(sample.options or ()), "|".join(sample.accepted or [sample.answer])) == (options, answers)
    assert (sample.sample_id, sample.lettered, sample.answer) == ("1", lettered, answers.split("|")[0])


def test_other_rows_tell_whether_an_answer_is_a_letter_or_a_text(folder):
    doubtful, letter, text = ({"options": "B|A|up", "answer": answer} for answer in ("A", "C", "up"))
    assert [(s.answer, s.lettered) for s in from_rows(folder, doubtful, letter).samples] == [("B", True), ("up", True)]
    assert [(s.answer, s.lettered) for s in from_rows(folder, doubtful, text).samples] == [("A", None), ("up", None)]
    assert [s.lettered for s in from_rows(folder, letter, text, {"answer": "7"}).samples] == [True, True, None]
    for rows in ([doubtful], [doubtful, letter, text]):
        with pytest.raises(InputError, match=r" 1: its answer .* --set answers=letter"):
            from_rows(folder, *rows)


def test_nan_is_an_empty_cell_unless_it_is_ever_the_answer(folder):
    gap, word = ({"A": "0", "B": "inf", "C": "nan", "hint": "nan", "answer": answer} for answer in "AC")
    assert [(s.question, s.options) for s in from_rows(folder, gap).samples] == [("Which?", ("0", "inf"))]
    assert {s.options for s in from_rows(folder, gap, word).samples} == {("0", "inf", "nan")}


def test_a_column_of_files_that_is_not_read_is_refused_unless_it_is_metadata(folder):
    def from_python(row, **params):
        source = Source("mine", folder, folder, rows=[{"question": "?", "answer": "x"} | row], params=params)
        return build_dataset("d", source, folder / "bytes").samples[0]

    picture = Image.new("RGB", (4, 4))
    for blind in ({"video": "fFjv93"}, {"clip": folder / "a.MP4"}, {"photo": "1.png"}, {"frames": [picture]}):
        with pytest.raises(
            InputError, match=f"sample 1: '{next(iter(blind))}' has a file that no model would be shown"
        ):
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
    for dataset in (
        build(file, ["metadata=Video,mask"]),
        build_dataset("d", Source(str(entry), folder, has_path=False), folder),
    ):
        assert dataset.samples[0].metadata == {"video": "gone.mp4", "mask": "1.png"}


@pytest.mark.parametrize(
    ("params", "row", "answer", "lettered"),
    [
        ({"answers": "letter"}, {"options": "B|A", "answer": "A"}, "B", True),
        ({"answers": "text"}, {"A": "B", "B": "A", "answer": "A"}, "A", True),
        ({"answers": "index"}, {"options": "1|0", "answer": 0}, "1", None),
        ({"lettered": "true"}, {"options": "up|down", "answer": "up"}, "up", True),
        ({"lettered": "false"}, {"options": "up|down", "answer": "B"}, "down", None),
        (
            {},
            {"question": "", "subject": "cup", "object": "cat", "A": "left", "B": "right", "answer": "B"},
            "right_of",
            None,
        ),
    ],
)
def test_settings_say_how_answers_are_given_and_asked(folder, params, row, answer, lettered):
    [sample] = from_rows(folder, row, params=params).samples
    assert (sample.answer, sample.lettered) == (answer, lettered)


def test_shuffled_options_keep_their_answer(folder):
    samples = from_rows(folder, *[{"options": "a1|a2|a3", "answer": "B"}] * 20, shuffle_options=True).samples
    assert {s.answer for s in samples} == {"a2"} and {s.options.index("a2") for s in samples} == {0, 1, 2}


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
    rows = [
        {"image": encoded(folder, 1), "question": "Which?", "answer": "x"},
        {"image": "0.png", "question": "?"} | row,
    ]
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


@given(st.text("aé猫\r\n", max_size=30), st.sampled_from(["utf-8-sig", "utf-16"]), st.integers(4, 9))
def test_lines_do_not_depend_on_where_blocks_end(folder, text, encoding, block):
    (folder / "lines.txt").write_bytes(text.encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encodings, "_BLOCK", block)
        lines = list(encodings.read_lines(folder / "lines.txt"))
    assert lines == io.StringIO(text, newline=None).read().split("\n")


def test_skip_missing_leaves_out_a_row_for_any_of_its_images(folder):
    rows = [
        {"image": None, "images": images, "answer": "x"} for images in (["0.png", "no.png"], [], ["2.png", "1.png"])
    ]
    dataset = from_rows(folder, *rows, skip_missing=True)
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
        ([], "seem to be qid, pic_1, .*--column"),
    ]:
        with pytest.raises(InputError, match=message):
            build(file, wrong)
    with pytest.raises(InputError, match="row 2: its own prompt fixes the options' order"):
        build(file, [*columns, "prompt=prompt"], shuffle_options=True)


@pytest.fixture(scope="module")
def release(folder):
    """Shards as the `datasets` library writes them."""
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(
        question=datasets.Value("string"),
        images=[datasets.Image()],
        depth_map=datasets.Image(),
        choices=[datasets.Value("string")],
        answer=datasets.ClassLabel(names=["A", "B"]),
    )
    for name, numbers in (("test-00000-of-00002", [0, 1]), ("test-00001-of-00002", [2]), ("val-00000-of-00001", [3])):
        pictures = [{"bytes": image(folder, number), "path": "x.png"} for number in numbers]
        row = {"question": name, "images": pictures, "depth_map": pictures[0], "choices": ["up", "down"], "answer": 1}
        (folder / "release/count").mkdir(parents=True, exist_ok=True)
        datasets.Dataset.from_list([row], features).to_parquet(folder / f"release/count/{name}.parquet")
    return folder / "release"


def test_shards_and_the_datasets_library_give_the_same(folder, release, tmp_path):
    params = {"config": "count", "split": "test", "cache_dir": str(tmp_path)}
    with pytest.raises(InputError, match="row 1: 'depth_map' has a file"):
        build(release, params=params)
    shards = build(release, unread := ["metadata=depth_map"], params=params)
    assert shown(folder, shards) == [[0, 1], [2]]
    assert [(s.sample_id, s.answer, s.metadata) for s in shards.samples] == [("1", "down", None), ("2", "down", None)]
    assert build(release / "count/test-*.parquet", unread).samples == shards.samples
    with pytest.raises(InputError, match=r"count/test, count/val\. Choose one"):
        build(release)

    files = [{"split": split, "path": f"count/{split}-*"} for split in ("test", "val")]
    (release / "README.md").write_text(
        f"---\nconfigs: {json.dumps([{'config_name': 'count', 'data_files': files}])}\n---\n"
    )
    assert build(release, unread, params=params).samples == shards.samples
    for wrong, message in (
        ({"split": None}, "splits test, val"),
        ({"split": "tst"}, "'test'"),
        ({"config": "x"}, "count"),
    ):
        with pytest.raises(InputError, match=message):
            build(release, params=params | wrong)


def test_a_hub_id_is_streamed(project, folder, release):
    files, commit = {file.name: file.read_bytes() for file in release.glob("count/*.parquet")}, "c" * 40

    def hub(request):
        path = unquote(urlsplit(request.path).path)
        tree = [{"type": "file", "path": name, "size": len(data), "oid": commit} for name, data in files.items()]
        if path.endswith(f"/tree/{commit}") or "/paths-info/" in path:
            asked = [file for file in tree if not request.body or file["path"].encode() in request.body]
            return request.reply(200, json.dumps(asked).encode())
        if path.startswith("/api/") and "/tree/" not in path:
            return request.reply(200, json.dumps({"id": "lab/bench", "sha": commit}).encode())
        if (data := files.get(path.rpartition("/")[2])) is None:
            return request.reply(404, b"{}", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        start, end = re.findall(r"\d+", request.headers.get("Range", f"0-{len(data)}"))
        return request.reply(200, data[int(start) : int(end) + 1])

    # The library's download counter and dataset viewer are on hosts of their own, so both are off.
    main = "import datasets, runpy; datasets.config.USE_PARQUET_EXPORT = False; runpy.run_module('seerdb', None, '__main__')"
    command = ["import", "table", "lab/bench", "--set", "split=test", "--name", "d", "--db", project.db.path]
    command += ["--column", "metadata=depth_map"]
    with serving(hub) as address:
        env = {"HF_ENDPOINT": address, "HF_HOME": str(project.folder / "home"), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        env |= {
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "*",
        }
        env["USE_TORCH"] = "0"  # which it would take seconds to import
        subprocess.run([sys.executable, "-c", main, *command], env=os.environ | env, check=True)
    first, second = (hashlib.sha256(image(folder, number)).hexdigest() for number in (0, 2))
    assert project.tuples("SELECT sample_id, image_sha256, answer FROM samples ORDER BY ALL") == [
        ("1", first, "down"),
        ("2", second, "down"),
    ]


def test_an_image_folder_in_an_archive(folder, tmp_path):
    pytest.importorskip("datasets")
    (folder / "zipped").mkdir()
    with zipfile.ZipFile(folder / "zipped/test.zip", "w") as archive:
        archive.write(folder / "3.png", "3.png")
        archive.writestr("metadata.jsonl", json.dumps({"file_name": "3.png", "question": "What?", "answer": "x"}))
    assert shown(folder, build(folder / "zipped", params={"cache_dir": str(tmp_path)})) == [[3]]


def test_an_option_with_no_effect_is_refused(folder, tmp_path):
    rows = [{"image": image(folder, 0), "question": "?", "answer": "x"}]
    pq.write_table(pa.Table.from_pylist(rows), file := tmp_path / "held.parquet")
    for option, value in {"encoding": "cp1251", "images": folder, "seed": 3}.items():
        with pytest.raises(InputError, match=f"--{option} has no effect"):
            build(file, **{option: value})
    for uses_it in ({"shuffle_options": True}, {"max_per_relation": 1}, {"shuffle": False}):
        assert build(file, seed=3, **uses_it).samples
    with pytest.raises(InputError, match="--download is for vsr, whatsup, gsrbench"):
        build_dataset("d", Source("mine", folder, rows=rows, download=True), tmp_path)
    (tmp_path / "annotations.txt").write_text("1\t0.png\tJoined?\tyes")
    with pytest.raises(InputError, match="--shuffle-options is for the table format"):
        build_dataset("d", Source("pathfinder", tmp_path, folder, shuffle_options=True), tmp_path)
    (file := tmp_path / "swap_obj.json").write_text(
        '{"0": {"filename": "0.png", "caption": "a", "negative_caption": "b"}}'
    )
    with pytest.raises(InputError, match="--families"):
        build_dataset("d", Source("sugarcrepe", file, folder, families=("depth",)), tmp_path)


def test_a_fault_names_its_shard(folder, tmp_path):
    for number, question in enumerate(["<image 2>?", "Fine?"]):
        rows = [{"image": image(folder, 0), "question": question, "answer": "x"}]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"test-{number}.parquet")
    with pytest.raises(InputError, match=r"test-0\.parquet, row 1: <image 2> has no image"):
        build(tmp_path)


@given(st.lists(st.lists(st.sampled_from("abcdefghij"), min_size=1, max_size=3), min_size=1, max_size=8))
def test_samples_share_a_cluster_just_when_images_link_them(rows):
    samples = [
        Sample(str(n), "question", "x", own[0], own[0], own[0], images=tuple(ImageFile(name, name) for name in own))
        for n, own in enumerate(rows)
    ]
    link_clusters(samples)
    for sample, own in zip(samples, rows, strict=True):
        reached = set(own)
        for _ in rows:
            reached.update(*(other for other in rows if reached.intersection(other)))
        together = [(other.cluster or other.image_id) == (sample.cluster or sample.image_id) for other in samples]
        assert together == [other[0] in reached for other in rows]


def test_an_extension_joins_clusters_and_a_refusal_stores_no_image(project, folder):
    def rows(*lists):
        return [{"pics": [encoded(folder, n) for n in own], "question": "?", "answer": "x"} for own in lists]

    file, clusters = project.folder / "d.jsonl", "SELECT count(DISTINCT image_id) FROM samples"
    project.cli("import", "table", write_jsonl(file, rows([0, 1], [2])), "--name", "d", "--column", "images=pics")
    assert project.value(clusters) == 2
    write_jsonl(file, rows([0, 1], [2], [3, 2, 1]))
    seerdb.connect(project.db.path).import_dataset("table", file, name="d", columns={"images": ["pics"]})
    assert project.value(clusters) == 1
    hashes = {hashlib.sha256(image(folder, number)).hexdigest() for number in range(4)}
    assert image_identities(project.db, ["d"]) == hashes
    write_jsonl(file, rows([4]))
    assert "already exists" in project.refused("import", "table", file, "--name", "d", "--column", "images=pics")
    assert {path.name for path in project.db.beside("images").rglob("*") if path.is_file()} == hashes


def test_options_in_columns_reach_the_prompt(project, folder):
    (file := folder / "paths.tsv").write_text(
        "index\timage_path\tquestion\tA\tB\tanswer\n0\t0.png\tWhere?\tup\tin\tB\n"
    )
    project.cli("import", "table", file, "--name", "d")
    project.run(method="qa", model=TALKER)
    [call] = project.calls()
    assert r"Where?\nA. up\nB. in\n" in call


def test_options_in_the_questions_text_are_read_and_it_is_asked_as_written(project, folder):
    question = "Where is it?\nA. left\nB. right"
    write_jsonl(file := folder / "listed.jsonl", [{"image": "0.png", "question": question, "answer": "B"}])
    project.cli("import", "table", file, "--name", "d")
    project.cli("import", "table", file, "--name", "open", "--set", "lettered=false")
    stored = project.tuples("SELECT options, answer FROM samples ORDER BY dataset")
    assert stored == [(["left", "right"], "right"), (None, "B")]
    project.run(method="qa", model=TALKER)
    assert project.tuples("SELECT prompt FROM steps") == [(question,)]


def test_importing_again_refreshes_what_is_said_of_a_benchmark(project, folder):
    dataset = from_rows(folder, {"answer": "x"})
    for grader, saved in (("first", "new"), ("second", "unchanged")):
        dataset.summary["benchmark"] = {"grader": grader}
        assert save_dataset(project.db, dataset) == saved
    assert project.value("SELECT summary ->> '$.benchmark.grader' FROM datasets") == "second"


def test_a_stored_table_that_reads_otherwise_is_refused_and_stays(project, folder):
    dataset = from_rows(folder, {"A": "up", "B": "down", "answer": "B"})
    dataset.samples = [replace(dataset.samples[0], options=None, lettered=None, answer="B")]
    save_dataset(project.db, dataset)
    before = project.rows("FROM datasets JOIN samples USING (dataset)")
    assert "another --name" in project.refused("import", "table", folder / "rows.jsonl", "--name", "d")
    assert project.rows("FROM datasets JOIN samples USING (dataset)") == before


def test_a_tables_content_digest_is_stable(tmp_path):
    (tmp_path / "p.pgm").write_bytes(b"P5 1 1 255 \x80")
    (file := tmp_path / "t.csv").write_text(
        "id,index,image,question,options,answer,hint,prompt,x\n1,5,p.pgm,Q?,(A) up|(B) in,(B) in,H,P,1\n"
        "2,6,p.pgm,Q?,B|A,a,,,\n3,7,p.pgm,Q?,No|Yes,TRUE,,,\n4,8,p.pgm,Q?,1.5|2.0,2.0,,,\n5,9,p.pgm,Q?,,3.50,,,\n"
    )
    assert content_sha256(build(file).samples).startswith("dab1435deea775ad")


def test_a_users_dataset_may_be_lettered_and_its_metadata_stays_metadata(folder):
    common = {"image_path": str(folder / "0.png"), "question": "?", "answer": "B"}
    rows = [common | {"A": "up", "B": "down"}, common | {"metadata": {"choices": ["up", "down"], "index": 9}}]
    first, second = build_dataset("d", Source("mine", folder, rows=rows), folder / "bytes").samples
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
