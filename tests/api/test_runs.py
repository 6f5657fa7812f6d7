"""Runs from Python, and on a user's own datasets, models and metrics."""

import duckdb
import pytest

import seerdb
from tests.support.project import SCORER, TALKER
from tests.support.tables import question_rows, write_image


class Fixed:
    def __init__(self, reply):
        self.reply, self.calls = reply, 0

    def predict(self, image_path, question, image_bytes):
        self.calls += 1
        return self.reply


class Opaque(Fixed):
    def __init__(self, client):
        super().__init__("yes")


class Photos:
    def __init__(self, folder, seed=0, mirror=False):
        self.rows = [{"id": f"{seed}-{mirror}", "image_path": f"{folder}/a.png", "question": "What?", "answer": "a"}]

    def __iter__(self):
        return iter(self.rows)


def answered(predictions, answers):
    return sum(map(bool, predictions)) / len(answers)


def test_a_dataset_a_model_and_a_metric_are_found_by_their_entry_points(project, monkeypatch):
    write_image(project.folder / "a.png")
    (about := project.folder / "site/mine-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        f"[seerdb.datasets]\nphotos = {__name__}:Photos\n[seerdb.models]\ntalker = {TALKER}\n"
        f"[seerdb.metrics]\ngiven = {__name__}:answered\n"
    )
    monkeypatch.syspath_prepend(about.parent)
    project.cli("import", "photos", project.folder, "--name", "d")
    project.run(method="qa", model="talker", name=None)
    assert [(row["run"], row["given"]) for row in project.report("--metric", "given")] == [("qa-d-talker", 1)]


def test_a_datasets_own_arguments_may_have_the_names_of_options(project):
    write_image(project.folder / "a.png")
    db = seerdb.connect(project.db.path)
    db.import_dataset(f"{__name__}:Photos", project.folder, name="a", mirror=True)
    project.cli("import", f"{__name__}:Photos", project.folder, "--name", "b", "--set", "params.seed=3")
    assert project.tuples("SELECT sample_id FROM samples ORDER BY dataset") == [("0-True",), ("3-False",)]


def test_objects_with_other_arguments_never_share_answers(project):
    project.add(rows=question_rows(project.folder, 4))
    db, yes = seerdb.connect(project.db.path), Fixed("yes")
    runs = [db.run("qa", "d", model) for model in (yes, yes, Fixed("no"))]
    assert yes.calls == 4 + 4 and runs[0] == runs[1] != runs[2]
    assert list(db.sql("SELECT yes_rate FROM qa_main ORDER BY ALL").yes_rate) == [0, 100]
    assert db.run("qa", "d", Opaque(object())) not in runs
    with pytest.raises(seerdb.SeerdbError, match="predict returned int"):
        db.run("qa", "d", Fixed(3))


def test_settings_are_keywords_and_sums_are_numbers(project):
    project.add()
    db = seerdb.connect(project.db.path)
    run = db.run("seer", "d", SCORER, limit=3, grounder="annotated", tau=0.1, controls=["auto_crop"])
    db.resume(run, limit=5)
    assert db.report(runs=run)[["n", "tau", "marks"]].values.tolist()[0] == [5, 0.1, "oracle, limited to 5 of 9"]
    assert db.sql("SELECT sum(n) AS total FROM runs").total.dtype.kind in "if"
    duckdb.connect(project.db.path).close()  # nothing holds the file
