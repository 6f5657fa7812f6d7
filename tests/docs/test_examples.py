"""The manual's examples, followed as a reader would."""

import ast
import json
import re
import shlex
import shutil
from pathlib import Path

import duckdb
import pytest
from typer.testing import CliRunner

import seerdb
from scripts.tutorial_notebook import NOTEBOOK, notebook
from seerdb.cli.main import app
from seerdb.experiments.experiment_file import read_experiment
from tests.support.project import ROOT, SCORER, SMOLVLM
from tests.support.tables import relation_rows, write_image, write_jsonl

EXAMPLES = {file.name: file for file in (ROOT / "examples").glob("*/*.*")}


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)


def run_cell(code, names):
    """What a notebook would show for it."""
    *statements, last = ast.parse(code).body
    exec(compile(ast.Module(statements, []), "cell", "exec"), names)
    if isinstance(last, ast.Expr):
        return repr(eval(ast.unparse(last), names))
    exec(ast.unparse(last), names)
    return ""


def run_commands(block):
    printed = ""
    for line in block.splitlines():
        result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
        assert result.exit_code == 0 and "Warning" not in result.stderr, f"{line}\n{result.output}"
        printed += result.stdout
    return printed


def follow(page, user, languages=("python", "sh", "sql", "text")):
    """Save each file, and run all else. A quoted output's columns must be among those of the block before it."""
    printed, names = "", {"__name__": "notebook"}
    for language, block in blocks(page):
        if language not in languages:
            continue
        if saved := re.match(r"(?:#|--) (\w+\.(?:py|sql))\n", block):
            code = block[saved.end() :]
            user.write(saved[1], code)
            assert saved[1] not in EXAMPLES or EXAMPLES[saved[1]].read_text().endswith(code), saved[1]
        elif language == "python":
            printed = run_cell(block, names)
        elif language == "sh":
            printed = run_commands(block)
        elif language == "sql":
            assert len(seerdb.connect().sql(block).columns) > 1
        else:
            assert set(block.splitlines()[0].split()) <= set(printed.split()), block


def test_the_notebook_is_the_tutorial():
    assert json.loads(NOTEBOOK.read_text()) == notebook(), "run scripts/tutorial_notebook.py"


def test_the_tutorial_needs_no_shell_and_the_guides_go_on_from_it(user, tiny):
    shutil.copytree(tiny("smolvlm"), SMOLVLM)  # a folder comes before a Hub id
    follow("tutorial", user, ("python", "text"))
    assert all(Path(file).exists() for file in ("main.tex", "paper/index.html", "bundle/manifest.json"))

    db = seerdb.connect()
    stored = "SELECT run, count(*) FROM steps GROUP BY run ORDER BY run"
    in_python = db.sql(stored)
    follow("tutorial", user, ("sh",))
    assert db.sql(stored).equals(in_python)

    follow("guides/sql", user)
    follow("guides/extending", user)
    follow("guides/conversations", user)
    policies = set(db.sql("SELECT DISTINCT policy FROM decisions WHERE status = 'done'").policy)
    assert {"auto_crop", "mirror", "told", "blur:all_but_the_pair", "cautious"} <= policies


def test_your_own_data_model_and_metric(user):
    write_image(user.path / "kitchen.jpg")
    write_image(user.path / "photos/kitchen.jpg")
    follow("guides/python", user)
    duckdb.connect("study.duckdb").close()  # nothing holds the file
    assert list(seerdb.connect().report().accuracy) == [100]


def test_a_papers_file_quotes_the_stored_gain(user):
    db = seerdb.connect()
    db.import_dataset("table", write_jsonl(user.path / "coco.jsonl", relation_rows(user.path, images=7)), name="coco")
    db.run("seer", "coco", SCORER, grounder="annotated", tags={"paper": "cvpr"})
    user.write("paper.yaml", dict(blocks("guides/paper"))["yaml"].replace(SMOLVLM, f'"{SCORER}"'))
    follow("guides/paper", user)

    written = {file.name for file in Path("generated").iterdir()}
    assert written == {"results.tex", "ablation.tex", "sweep.pdf", "numbers.tex"}
    gain = db.sql("SELECT 100 * avg(correct::INTEGER - baseline_correct::INTEGER) AS gain FROM run_samples").gain[0]
    quoted = f"{gain:.1f}".replace("-", r"\ensuremath{-}")
    assert gain and rf"\newcommand{{\CocoGain}}{{{quoted}}}" in Path("generated/numbers.tex").read_text()


@pytest.mark.parametrize(("page", "runs"), [("guides/experiments", 4), ("results", 9)])
def test_a_pages_grid_is_valid(page, runs, user):
    assert len(read_experiment(user.write("study.yaml", dict(blocks(page))["yaml"])).runs) == runs


@pytest.mark.parametrize(("name", "runs"), [("seer-paper", 18), ("recap-paper", 15)])
def test_a_papers_grid_is_valid(name, runs):
    assert len(read_experiment(ROOT / f"docs/{name}.yaml").runs) == runs


def test_the_example_tables_and_entry_import(user):
    write_image(user.path / "kitchen.jpg")
    db = seerdb.connect()
    tables = [block for language, block in blocks("guides/datasets") if language == "csv"]
    kept = [
        db.import_dataset("table", user.write("t.csv", text), name=f"t{n}")["kept"] for n, text in enumerate(tables)
    ]
    assert kept == [2, 1]

    write_image(user.path / "photos/1.jpg")
    user.write("rooms.csv", "image,query,gold,room\n1.jpg,Is there a cup?,yes,kitchen\n")
    user.write("rooms.yaml", dict(blocks("guides/benchmarks"))["yaml"])
    assert db.import_dataset("rooms.yaml")["kept"] == 1
