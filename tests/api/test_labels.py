"""Labels on samples: how they are set, kept, carried and counted."""

import json
import random
import shutil
from collections import Counter, defaultdict

import duckdb
import pytest

import seerdb
from seerdb.store import sample_labels
from seerdb.store.spool import Spool
from tests.support.pointing import POINTER, masked_rows, plain_score, reply_to, scene
from tests.support.project import TALKER, Project, wait_until
from tests.support.tables import question_rows

STORED = "SELECT sample_id, label, label_value FROM sample_labels ORDER BY ALL"
AWKWARD = 'it\'s <b>"深"</b> = 100%; --'


@pytest.fixture(scope="module")
def original(new_project):
    project = new_project()
    project.add(images=4, per_image=3)
    project.run(model=TALKER, name="seer")
    project.run(method="qa", model=TALKER, name="qa")
    return project


@pytest.fixture
def study(original, tmp_path):
    shutil.copy(original.db.path, tmp_path)
    return Project(tmp_path)


def test_labels_are_set_changed_and_taken_off_and_bad_input_changes_none(study):
    study.cli("label", "d", "s0", "s1", "failure=depth", "sure=1", "--note", AWKWARD)
    assert seerdb.connect(study.db.path).label("d", "s1", {"failure": AWKWARD}, remove="sure", note="") == ["s1"]
    expected = [("s0", "failure", "depth"), ("s0", "note", AWKWARD), ("s0", "sure", "1"), ("s1", "failure", AWKWARD)]
    assert study.tuples(STORED) == expected
    for words, message in [
        (("e", "s0", "a=b"), "Unknown dataset 'e'"),
        (("d", "s0", "s99", "a=b"), "no sample 's99'"),
        (("d", "a=b"), "No sample is chosen"),
        (("d", "s0"), "nothing to change"),
        (("d", "s0", "a="), "Label 'a' needs one value"),
        (("d", "s0", "a=b", "s1"), "Label s1 is not valid"),
        (("d", "s0", "--remove", "failur"), "Did you mean 'failure'"),
        (("d", "s0", "sure=2", "--remove", "sure"), "both given and removed"),
        (("d", "s0", "--disputed"), "only lists"),
    ]:
        assert message in study.refused("label", *words)
    assert study.tuples(STORED) == expected


def test_a_label_splits_the_tables_of_its_own_dataset_alone(study, original):
    study.cli("import", "table", original.folder / "d.jsonl", "--name", "twin")
    db, draw = seerdb.connect(study.db.path), random.Random(0)
    values = {f"s{n}": draw.choice(["depth", AWKWARD, "(none)"]) for n in range(12)}
    for value in ("depth", AWKWARD):
        db.label("d", [sample for sample in values if values[sample] == value], {"failure": value})
    db.label("twin", list(values), {"failure": "other"})
    db.label("d", list(values), {"second": "x"})
    for run, table, by in (("qa", "main", "failure"), ("seer", "policies", "label.failure")):
        verdicts = defaultdict(list)
        for sample, correct in study.tuples("SELECT sample_id, correct FROM run_samples WHERE run = ?", run):
            verdicts[values[sample]].append(correct)
        rows = [row for row in study.report(table, "--run", run, "--by", by) if row.get("policy", "seer") == "seer"]
        assert {row["label.failure"]: (row["n"], row["accuracy"]) for row in rows} == {
            value: (len(own), pytest.approx(100 * sum(own) / len(own))) for value, own in verdicts.items()
        }


def test_labels_wait_in_the_spool_while_the_file_is_held(study, monkeypatch):
    monkeypatch.setattr(sample_labels, "BRIEF_PATIENCE", 0)
    study.cli("label", "d", "s0", "s1", "failure=depth")
    with duckdb.connect(str(study.db.path), read_only=True):
        study.cli("label", "d", "s0", "failure=size")
        study.cli("label", "d", "s1", "--remove", "failure")
        assert len(Spool(study.db).files()) == 2
        assert [label[:3] for label in sample_labels.labels_of(study.db, "d")] == [("s0", "failure", "size")]
    study.cli("check")
    assert study.tuples(STORED) == [("s0", "failure", "size")]


def test_labels_follow_their_dataset_through_a_bundle_and_go_with_it(study, original, project):
    study.cli("label", "d", "s0", "s1", "failure=depth")
    study.cli("export", "bundle", "qa", "--out", study.folder / "bundle")
    project.cli("import", "table", original.folder / "d.jsonl", "--name", "mine")
    project.cli("label", "mine", "s1", "failure=size")
    for _ in range(2):
        assert "label 'failure' on sample 's1' of 'mine'" in project.cli("load-bundle", study.folder / "bundle").stderr
    assert project.tuples("SELECT dataset, sample_id, label_value FROM sample_labels ORDER BY ALL") == [
        ("mine", "s0", "depth"),
        ("mine", "s1", "size"),
    ]
    project.cli("delete", "run", "qa", "--yes")
    assert len(project.tuples(STORED)) == 2
    Spool(project.db).add_sample_labels("mine", ["s2"], {"failure": "late"})
    assert "have labels or notes" in project.refused("delete", "dataset", "mine") and len(project.tuples(STORED)) == 3
    project.cli("delete", "dataset", "mine", "--yes")
    assert not project.rows("FROM _sample_labels") and not Spool(project.db).files()


def having(project, value):
    return set(project.tuples("SELECT dataset, sample_id FROM sample_labels WHERE label_value = ?", value))


def test_a_split_has_its_sources_labels_whenever_they_are_given_and_gives_its_own_back(study):
    db, ids = seerdb.connect(study.db.path), [f"s{n}" for n in range(12)]
    db.label("d", ids, "when=before")
    db.split("partition", "d")
    db.split("statements", "d-test", name="claims")
    db.label("d", ids, "also=after")
    every = set(study.tuples("SELECT dataset, sample_id FROM samples"))
    assert having(study, "before") == having(study, "after") == every
    claim = min(sample for dataset, sample in every if dataset == "claims" and ":" in sample)
    row = claim.partition(":")[0]
    db.label("claims", claim, "own=reworded")
    db.label("d-test", row, "from=half", remove="when")
    assert having(study, "reworded") == {("claims", claim)}
    of_row = {each for each in every if each[1].partition(":")[0] == row}
    assert len(of_row) == 4 and having(study, "half") == of_row == every - having(study, "before")
    study.cli("delete", "dataset", "d-dev")  # whose labels all stay with its source
    assert "have labels" in study.refused("delete", "dataset", "claims")


def test_a_bundles_labels_reach_the_splits_here_and_those_here_reach_its_splits(study, original, project):
    db = seerdb.connect(study.db.path)
    db.split("test", "d", name="half")
    study.run(method="qa", dataset="half", model=TALKER, name="on-half")
    [(first,), (second,)] = study.tuples("SELECT sample_id FROM samples WHERE dataset = 'half' LIMIT 2")
    db.label("d", first, "by=them")
    study.cli("export", "bundle", "on-half", "--out", study.folder / "bundle")
    project.cli("import", "table", original.folder / "d.jsonl", "--name", "mine")
    project.cli("label", "mine", second, "by=us")
    project.cli("load-bundle", study.folder / "bundle")
    assert having(project, "them") == {("half", first), ("mine", first)}
    assert having(project, "us") == {("half", second), ("mine", second)}


def test_check_finds_labels_that_are_stored_twice_or_of_no_sample(study):
    with study.db.open_to_write() as connection:
        connection.execute("INSERT INTO _sample_labels SELECT 1, 'gone', 'a', 'b', '2026-01-01' FROM range(2)")
    found = study.tuples("FROM store_check WHERE count > 0")
    assert found == [("labels stored twice", 1), ("labels on unknown samples", 2)]


class Voter:
    """Of question N, the first N voters say no, the next is unreadable, and the rest say yes."""

    def __init__(self, place):
        self.place = place

    def predict(self, image_path, question, image_bytes=None):
        number = int(question.partition("number ")[2].partition("?")[0])
        return "no" if self.place < number else "Hmm." if self.place == number else "yes"


@pytest.mark.soak
def test_disputed_samples_are_those_on_which_nearly_all_runs_give_one_other_answer(project):
    project.add(rows=[row | {"answer": "yes"} for row in question_rows(project.folder, 6)])
    found = {}
    for place in range(5):
        project.run("--set", f"params.place={place}", method="qa", model=f"{__name__}:Voter", name=f"r{place}")
        if place in (1, 4):
            rows = json.loads(project.cli("label", "d", "--disputed", "--format", "json").stdout)
            found[place + 1] = [tuple(row.values())[:5] for row in rows]
    assert found == {2: [], 5: [("q5", "yes", "no", 5, 5), ("q4", "yes", "no", 4, 5)]}


@pytest.mark.soak
def test_labels_that_are_given_during_a_run_are_all_kept_and_change_no_request(project):
    project.add(images=40, per_image=3)
    job = project.spawn("run", "qa", "--dataset", "d", "--model", TALKER, "--name", "r", env={"FAKE_LATENCY": "0.1"})
    wait_until(project.calls)
    db, given = seerdb.connect(project.db.path), {}
    for step in range(10_000):
        if job.poll() is not None:
            break
        given[f"s{step % 120}"] = f"v{step}"
        db.label("d", f"s{step % 120}", {"failure": f"v{step}"}, exclude=step % 2 == 0)
    job.communicate()
    project.cli("check")
    assert job.returncode == 0 and len(given) > 5
    excluded = [(sample, "excluded", "true") for sample in given if int(sample[1:]) % 2 == 0]
    assert project.tuples(STORED) == sorted(
        [*excluded, *((sample, "failure", value) for sample, value in given.items())]
    )
    assert project.tuples("SELECT finished, q.n FROM run_progress, qa_main q") == [(120, 120 - len(excluded))]
    asked = Counter(project.calls())
    project.run(method="qa", model=TALKER, name="again")
    assert Counter(project.calls()) == asked


@pytest.mark.soak
def test_a_label_splits_scores_with_partial_credit(project):
    project.add(rows=masked_rows(project.folder, 8))
    project.run(method="qa", model=POINTER)
    seerdb.connect(project.db.path).label("d", range(3), "failure=depth")
    scores = [plain_score(reply_to(number, 0), scene(number)[1] / 255) for number in range(8)]
    for table in ("qa_by", "policies"):
        found = {row["label.failure"]: row["score"] for row in project.report(table, "--by", "failure")}
        assert found == pytest.approx({"depth": 100 * sum(scores[:3]) / 3, "(none)": 100 * sum(scores[3:]) / 5})


def test_a_policy_cannot_read_labels(study):
    file = study.folder / "peek.sql"
    file.write_text(
        "SELECT run, sample_id, label_value AS prediction FROM run_samples JOIN sample_labels USING (dataset, sample_id)"
    )
    assert "`sample_labels`, whose labels can give the gold answer away" in study.refused("add", "policy", file)


def test_a_join_with_labels_may_repeat_a_columns_name(study):
    db = seerdb.connect(study.db.path)
    db.label("d", "s0", {"failure": "depth"})
    frame = db.sql("SELECT a.label, b.label_value AS label FROM sample_labels a, sample_labels b")
    assert list(frame.columns) == ["label", "label"] and frame.to_numpy().tolist() == [["failure", "depth"]]
