"""The Python API and extensions, mostly by running the manual's examples."""

import os
import re
import shlex
import subprocess
import sys

import duckdb
import pytest

import seerdb
from tests.support.project import ROOT, SCORER
from tests.support.tables import question_rows, write_image

PAGE = (ROOT / "docs/python.md").read_text()


def command(folder, line, **env):
    arguments = [sys.executable, "-m", *shlex.split(line, comments=True)]
    environment = {name: value for name, value in os.environ.items() if name != "SEERDB_DB"} | env
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_manuals_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(tmp_path / "kitchen.jpg")
    write_image(tmp_path / "photos/kitchen.jpg")
    *examples, module = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    names = {"__name__": "notebook"}
    for example in examples * 2:  # the second time, everything is already stored
        exec(example, names)
    assert len(names["db"].sql("FROM runs")) == 1
    duckdb.connect("study.duckdb").close()  # nothing holds the file

    (tmp_path / "mine.py").write_text(module)
    *_, report = (command(tmp_path, line) for line in re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines())
    assert "answered" in report and "100.0" in report

    (metadata := tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1\n")
    points = {
        "datasets": "photos = mine:Photos",
        "models": "guesser = mine:Guesser",
        "metrics": "given = mine:answered",
    }
    (metadata / "entry_points.txt").write_text(
        "".join(f"[seerdb.{group}]\n{point}\n" for group, point in points.items())
    )
    lines = ("import photos photos --name again", "run qa --dataset again --model guesser", "report --metric given")
    *_, report = (command(tmp_path, f"seerdb {line}", PYTHONPATH=str(metadata.parent)) for line in lines)
    assert "given" in report and "qa-again-guesser" in report


class Fixed:
    def __init__(self, reply):
        self.reply, self.calls = reply, 0

    def predict(self, image_path, question, image_bytes):
        self.calls += 1
        return self.reply


class Opaque(Fixed):
    def __init__(self, client):
        super().__init__("yes")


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
