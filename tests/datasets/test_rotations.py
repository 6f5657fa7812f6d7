"""Circular tables, which repeat a question with its options rotated."""

import base64
import shutil

import pytest

from seerdb.datasets.files.sheets import read_rows
from seerdb.datasets.formats.table import ROTATED
from tests.datasets.building import CASES, build
from tests.support.tables import write_jsonl

MILLION = 1_000_000


class AlwaysA:
    def predict(self, image_path, question, image_bytes=None):
        return "A"


def rotations(index, image="x.png", options=("up", "down", "in"), step=MILLION):
    """As VLMEvalKit moves them: each option one letter on."""
    return [
        {"index": index + by * step, "image": image, "question": "Where?", "answer": "ABC"[by], "category": "c"}
        | dict(zip("ABC", options[-by:] + options[:-by], strict=True))
        for by in range(3)
    ]


def read(tmp_path, rows, format="table", **options):
    return build(write_jsonl(tmp_path / "Bench.jsonl", rows), format=format, images=CASES, **options)


def ids(dataset):
    return [sample.sample_id for sample in dataset.samples]


def test_always_a_has_a_circular_score_of_zero(project):
    imported = project.cli("import", "table", CASES / "circular-rows.csv", "--name", "d")
    assert f"left out  4: {ROTATED}" in imported.stdout and not imported.stderr
    project.run("--set", "controls=circular", method="qa", model=f"{__name__}:AlwaysA")
    scores = project.tuples("SELECT benchmark, metric, n, score, plain_accuracy, official FROM benchmark_scores")
    assert scores == [("circular-rows", "circular accuracy", 2, 0, 100, True)]


def test_a_part_keeps_the_whole_benchmarks_size(tmp_path):
    dataset = read(tmp_path, rotations(0) + rotations(1), limit=1, shuffle_options=True)
    about = dataset.summary["benchmark"]
    assert (about["title"], about["categories"], about["official"]["samples"]) == ("Bench", ["category"], [2])
    assert dataset.summary["left_out"] == {ROTATED: 4, "over --limit": 1}


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        (rotations(7)[::-1], "7"),
        (rotations(5 * MILLION, step=10 * MILLION), "5000000"),
        ([row | {"index": f"{row['index']}.0"} for row in rotations(7)], "7.0"),
        ([row | {"id": f"q{n}"} for n, row in enumerate(rotations(7))], "q0"),
        (rotations(7, options=("B", "C", "A")), "7"),
        (rotations(7, options=("up", "in", "in")), "7"),
        (rotations(7, options=("A.上", "B.下", "C.里")), "7"),
        ([row | {"question": f"Where{gap}now?"} for row, gap in zip(rotations(7), "\xa0 \n", strict=True)], "7"),
        ([row | {letter: f"({letter}) {row[letter]}" for letter in "ABC"} for row in rotations(7)], "7"),
    ],
)
def test_rotations_in_other_spellings(tmp_path, rows, kept):
    dataset = read(tmp_path, rows)
    assert ids(dataset) == [kept] and "other_orders" not in dataset.summary["benchmark"]


@pytest.mark.parametrize(
    "change",
    [
        {"index": MILLION + 8},
        {"question": "Where else?"},
        {"image": "y.png"},
        {"answer": "A"},
        {"C": "out"},
        {"A": "down", "C": "in"},
        {"A": "up", "B": "down", "C": "in", "answer": "A"},
    ],
    ids=str,
)
def test_a_large_id_is_not_enough(tmp_path, change):
    first, second, _ = rotations(7)
    dataset = read(tmp_path, [first, second | change])
    assert len(dataset.samples) == 2 and "benchmark" not in dataset.summary


def test_what_departs_from_rotation_in_a_circular_table_is_named(tmp_path):
    first, second, third = rotations(2)
    dataset = read(tmp_path, [*rotations(1), first, second | {"A": "down", "C": "in"}, third | {"answer": "A"}])
    assert ids(dataset) == ["1", "2", "2000002"]
    [unlike] = dataset.summary["notes"]
    assert "other options, answers or images" in unlike and "line 6" in unlike
    assert dataset.summary["benchmark"]["other_orders"] == 2


def test_images_by_index_and_as_copies(tmp_path):
    x, y = (base64.b64encode((CASES / name).read_bytes()).decode() for name in ("x.png", "y.png"))
    copy = str(shutil.copy(CASES / "y.png", tmp_path))
    images = {1: [x, 1, 1], 2: [1, 1, 2], 3: [1000003, y, 3], 4: ["y.png", copy, 4]}
    rows = [row | {"image": image} for n, own in images.items() for row, image in zip(rotations(n), own, strict=True)]
    dataset = read(tmp_path, rows)
    shown = [(tmp_path / "bytes" / sample.image_path).read_bytes() for sample in dataset.samples]
    assert ids(dataset) == ["1", "2", "3", "4"] and shown == [base64.b64decode(each) for each in (x, x, y, y)]


def test_an_entrys_own_record_wins(tmp_path):
    (entry := tmp_path / "own.yaml").write_text("title: Own\nofficial: {samples: 9}")
    dataset = read(tmp_path, rotations(1), str(entry))
    about = dataset.summary["benchmark"]
    assert ids(dataset) == ["1"]
    assert (about["title"], about["official"]["policy"], about["official"]["samples"]) == ("Own", None, [9])


def test_ccbench_as_published(tmp_path, data):
    rows = read_rows(data / "logs/vlmevalkit/vila_8b_CCBench.xlsx", lambda names: "index" in names, "index")
    dataset = read(tmp_path, [row | {"image": "x.png"} for _, row in rows])
    assert (len(dataset.samples), dataset.summary["left_out"]) == (510, {ROTATED: 1530})
    assert "other_orders" not in dataset.summary["benchmark"]
