"""Samples pair by content, whatever their dataset's name, their images' paths, their ids and their order."""

import html
import random
import shutil
from collections import Counter

import pytest

import seerdb
from seerdb.reports.explorer.app import create_app
from tests.support.faults import edit
from tests.support.tables import relation_rows

SQL = "SELECT run, sample_id, correct FROM run_samples"


@pytest.fixture(scope="module")
def study(new_project):
    """`copy` has the rows of `d` backwards, so that its ids mean other samples. `edited` changes four, and repeats one."""
    project = new_project()
    rows = project.add(rows=relation_rows(project.folder, images=4))
    (project.folder / "elsewhere").mkdir()
    for number in range(4):
        shutil.copy(project.folder / f"{number}.png", project.folder / f"elsewhere/x{number}.png")
    moved = [row | {"image": f"elsewhere/x{row['image']}"} for row in rows]
    project.add("copy", [row | {"id": f"s{place}"} for place, row in enumerate(reversed(moved))])
    wrong = next(option for option in rows[0]["options"] if option != rows[0]["answer"])
    swapped = {"subject": rows[2]["object"], "object": rows[2]["subject"]}
    changes = {0: {"id": "new", "answer": wrong}, 1: {"image": "3.png"}, 2: swapped}
    changes[3] = {"options": [*rows[3]["options"], "near"]}
    project.add("edited", [*(row | changes.get(n, {}) for n, row in enumerate(rows)), rows[4] | {"id": "again"}])
    project.run("--set", "answer=likelihood", method="qa", name="ours")
    for dataset, name in (("d", "control"), ("copy", "theirs"), ("edited", "edited")):
        project.run("--set", "answer=likelihood", "--set", "params.seed=5", method="qa", dataset=dataset, name=name)
    return project


def test_a_copy_compares_as_the_dataset_itself_does(study):
    assert study.tuples("SELECT baseline_sample_id, sample_id FROM paired_samples('ours', 'theirs')") == [
        (f"s{11 - n}", f"s{n}") for n in range(12)
    ]
    control, theirs = study.report("compare", "--run", "ours", "--run", "control", "--run", "theirs")
    assert theirs == control | {"run": "theirs"} and theirs["n"] == 12 and theirs["fixed"] + theirs["broken"] > 0
    assert [(row["baseline"], row["run"]) for row in study.report("compare")] == [
        ("control", "ours"),
        ("control", "theirs"),
    ]
    stats = seerdb.connect(study.db.path).stats(SQL, against="run=ours").set_index("run")
    assert stats.loc["theirs", ["paired", "fixed", "broken"]].tolist() == [12, control["fixed"], control["broken"]]


def test_one_benchmark_under_two_names_is_one_column(study):
    options = ("pivot", "--run", "ours", "--run", "control", "--run", "theirs", "--rows", "run", "--baseline", "ours")
    cells = {cell["run"]: cell for cell in study.report(*options, "--cells")}
    assert cells["theirs"] == cells["control"] | {"run": "theirs"} and cells["theirs"]["paired"] == 12
    assert "copy has the same samples as d." in study.cli("report", *options).stdout
    [row] = study.report("pivot", "--run", "control", "--run", "theirs")  # one model on each
    assert row["copy"] == row["d"]


def test_a_number_that_is_quoted_on_either_name_stands_in_that_column(study, project):
    shutil.copy(study.db.path, project.db.path)
    (file := project.folder / "paper.csv").write_text("model,dataset,score,source\nBig,copy,61.5,smith2025\n")
    project.cli("add", "reported", file)
    assert 61.5 in [
        row["d"] for row in project.report("pivot", "--run", "ours", "--run", "theirs", "--rows", "model,run")
    ]


def test_a_sample_stands_beside_its_partner_of_another_id(study):
    client = create_app(study.db).test_client()
    assert 'run=theirs&amp;id=s9"' in client.get("/sample?run=ours&id=s2&beside=theirs").text
    shown = seerdb.connect(study.db.path).show("ours", "s2", beside="theirs")
    assert shown.beside.sample["sample_id"] == "s9"
    cards = [client.get(f"/samples?run=ours&differs={run}").text.count("/sample?") for run in ("control", "theirs")]
    assert cards[0] == cards[1] > 0
    assert "asks 0 of" not in client.get("/samples?run=control&differs=theirs").text
    assert "/sample?" not in client.get("/samples?run=control&differs=theirs").text
    page = html.unescape(client.get("/sample?run=ours&id=s0&beside=edited").text)
    assert "Its 'new' differs in the answer." in page
    study.cli("export", "figure", "ours", "s2", "--beside", "theirs", "--out", figure := study.folder / "figure.svg")
    assert "no answer" not in figure.read_text()


def test_what_does_not_pair_is_named(study):
    assert study.tuples("SELECT baseline_sample_id, sample_id, differs_in FROM unpaired_samples('ours', 'edited')") == [
        ("s0", "new", "answer"),
        ("s1", "s1", "image"),
        ("s2", "s2", "question"),
        ("s3", "s3", "options"),
    ]
    assert study.value("SELECT n FROM compare_runs('ours', 'edited')") == 8
    for command in (("report", "compare", "--run", "ours", "--run", "edited"), ("stats", SQL, "--against", "run=ours")):
        assert "1 in answer (new); 1 in image (s1)" in " ".join(study.cli(*command).stdout.split())


def test_repeated_rows_pair_once_and_only_where_that_is_unambiguous(study, project):
    shutil.copy(study.db.path, project.db.path)
    draw = random.Random(0)
    sides = {
        dataset: dict(zip(draw.sample(range(330), 300), draw.choices(range(200), k=300), strict=True))
        for dataset in ("d", "copy")
    }
    sides["copy"] |= dict(draw.sample(sorted(sides["d"].items()), 100))
    rows = ", ".join(
        f"('{dataset}', {place}, '{sample}', 'Is it {content}?')"
        for dataset, own in sides.items()
        for place, (sample, content) in enumerate(own.items())
    )
    edit(project, f"""
        DELETE FROM _samples;
        INSERT INTO _samples (dataset_id, position, sample_id, question, kind, answer, image_sha256)
        SELECT dataset_id, place, id, text, 'question', 'yes', 'pixels'
        FROM (VALUES {rows}) t(dataset, place, id, text) JOIN _datasets USING (dataset);
        UPDATE _runs SET n_samples = 250
    """)  # fmt: skip
    counts = [Counter(own.values()) for own in sides.values()]
    ours, theirs = (list(own.items())[:250] for own in sides.values())
    expected = [
        (str(a), str(b))
        for b, content in theirs
        for a, other in ours
        if content == other and (a == b or counts[0][content] == counts[1][content] == 1)
    ]
    query = "SELECT baseline_sample_id, sample_id FROM paired_samples('ours', 'theirs')"
    assert project.tuples(query) == expected and len(dict(expected)) == len({b for _, b in expected}) == len(expected)
    edit(project, "UPDATE _samples SET image_sha256 = NULL")  # the same words may then be about other pictures
    assert project.tuples(query) == [(a, b) for a, b in expected if a == b] != expected
