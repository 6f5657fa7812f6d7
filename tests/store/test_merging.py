"""A co-author's bundle, whose names, paths and answers clash with ours."""

import json
import shutil

import pytest

import seerdb
from seerdb.store.bundles import write_bundle
from tests.support.faults import edit
from tests.support.tables import relation_rows

QA = {"method": "qa", "model": "tests.support.chatter:Chatter"}
AUDIT = """
INSERT INTO _audit_labels SELECT 'a', 'semantic', dataset_id, 1, 'c1', 'pair', '{}', 'yes', NULL, 2 FROM _datasets WHERE dataset = '{}'
"""
COUNTS = "SELECT " + ", ".join(
    f"(SELECT count(*) FROM _{table}) AS {table}"
    for table in ("datasets", "samples", "runs", "steps", "results", "annotations", "audit_labels", "plugins")
)


def export(project, *runs):
    """Without the manifest's report, which takes most of an export's time."""
    with project.db.open_to_read() as connection:
        write_bundle(connection, list(runs), project.folder / "bundle", [])


def rows_of(project, seed, folder="."):
    rows = relation_rows(project.folder / folder, images=2, per_image=2, seed=seed)
    sides = {"options": ["above", "below"], "answer": "above"}
    return [row | sides | {"image": f"{folder}/{row['image']}"} for row in rows]


@pytest.fixture(scope="module")
def theirs(new_project):
    project = new_project()
    project.add("bench", rows_of(project, 0, "a"))
    project.add("d", rows_of(project, 1, "b"))
    project.run(dataset="d", name="dev")
    project.run("--set", "tau_from=dev", "--tag", "by=ann", dataset="bench")
    project.run("--set", "shots=1", "--set", "shots_from=bench", "--limit", 3, dataset="d", name="shots", **QA)
    edit(project, AUDIT.format("yes", "bench"))
    sql = "SELECT run, count(*) AS n FROM run_samples WHERE run IN ('r', 'dev') AND dataset = 'bench' GROUP BY ALL"
    seerdb.connect(project.db.path).add("table", sql, name="mine")
    export(project, "dev", "r", "shots")
    return project


@pytest.fixture(scope="module")
def prepared(new_project):
    """Their `bench` is our `ours`, under other file names. Our `d` has their images, and differs in three samples."""
    project = new_project()
    rows = rows_of(project, 0, "x")
    for number in range(2):
        (project.folder / f"x/{number}.png").rename(project.folder / f"x/own{number}.png")
    project.add("ours", [row | {"image": row["image"].replace("/", "/own")} for row in rows])
    first, second, third, _ = rows_of(project, 1, "y")
    wrong = next(option for option in first["options"] if option != first["answer"])
    project.add("d", [first | {"answer": wrong}, second | {"colour": "red"}, third])
    project.run("--set", "tau=0.3", dataset="ours")
    edit(project, "UPDATE _results SET logprobs = [[-1], [-2]], nll = [1, 2], best = 1, margin = 1 WHERE len(nll) = 2")
    edit(project, AUDIT.format("no", "ours"))
    seerdb.connect(project.db.path).add("table", "SELECT run FROM runs", name="mine")
    return project


@pytest.fixture
def ours(prepared, project):
    shutil.copy(prepared.db.path, project.db.path)
    return project


def test_clashes_are_renamed_and_explained_and_each_run_keeps_its_numbers(theirs, ours):
    before = ours.content()
    loaded = ours.cli("load-bundle", theirs.folder / "bundle")
    assert loaded.stdout == "Run 'dev': loaded\nRun 'r-2': loaded\nRun 'shots': loaded\n"
    for line in (
        "'bench' is here already, as 'ours'",
        "dataset 'd' is stored as 'd-2'",
        "1 sample only there: s3\n",
        "1 sample with another answer: s0\n",
        "1 sample with another metadata: s1\n",
        "there, 0.3 here\n",
        "tau_from: 'dev' there, None here",
        "audit 'a' is stored as 'a-2'. It differs from that here in cards c1",
        "table 'mine' is stored as 'mine_2'",
        "requests have other answers here",
    ):
        assert line in loaded.stderr
    assert ours.content() == before != ours.content("r-2") == theirs.content()
    assert ours.tuples("SELECT dataset FROM datasets ORDER BY ALL") == [("d",), ("d-2",), ("ours",)]
    assert ours.value("SELECT n FROM compare_runs('r', 'r-2') WHERE policy = 'seer'") == 4
    ours.cli("check")


def test_references_follow_a_prefix_and_loading_again_adds_nothing(theirs, ours):
    db, bundle = seerdb.connect(ours.db.path), theirs.folder / "bundle"
    names = ["ann-dev", "ann-r", "ann-shots"]
    assert db.load_bundle(bundle, prefix="ann-") == dict.fromkeys(names, "loaded")
    assert ours.tuples("SELECT run, dev_run, dev_dataset FROM run_tuning") == [("ann-r", "ann-dev", "ann-d")]
    settings = {run: json.loads(text) for run, text in ours.tuples("SELECT run, settings FROM runs")}
    assert (settings["ann-r"]["tau_from"], settings["ann-shots"]["shots_from"]) == ("ann-dev", "ours")
    assert ours.tuples("FROM run_tags") == [("ann-r", "by", "ann")]
    audits = ours.tuples("SELECT audit, dataset, sample_id, label_a FROM audit_labels ORDER BY ALL")
    assert audits == [("a", "ours", "s1", "no"), ("ann-a", "ours", "s1", "yes")]
    assert [(row["run"], row["n"]) for row in ours.report("ann_mine")] == [("ann-r", 4)]

    counts = ours.rows(COUNTS)
    for prefix in ("ann-", ""):
        assert db.load_bundle(bundle, prefix=prefix) == dict.fromkeys(names, "unchanged")
    # With our images, of both its dataset and its examples.
    assert ours.rows(COUNTS) == counts and "computed 1 request" in ours.cli("resume", "ann-shots", "--limit", 4).stderr


@pytest.mark.soak
def test_a_run_that_comes_back_is_known_and_one_that_went_on_stands_beside_it(theirs, ours, new_project):
    ours.cli("load-bundle", theirs.folder / "bundle", "--prefix", "ann-")
    ours.cli("resume", "ann-shots", "--limit", 4)
    export(ours, "ann-dev", "ann-r", "ann-shots")
    shutil.copy(theirs.db.path, (home := new_project()).db.path)
    before, loaded = home.content("shots"), home.cli("load-bundle", ours.folder / "bundle")
    assert loaded.stdout.count("nothing changed") == 2 and "Run 'ann-shots': loaded" in loaded.stdout
    assert "samples: 4 there, 3 here" in loaded.stderr and "1 of its answers are new" in loaded.stderr
    assert home.content("shots") == before and home.value("SELECT count(*) FROM datasets") == 2
    assert "loaded\n" not in home.cli("load-bundle", ours.folder / "bundle").stdout
