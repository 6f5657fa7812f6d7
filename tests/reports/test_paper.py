"""From a grid's YAML file and a paper's to a two-column article."""

import re

import pytest

import seerdb
from seerdb.reports.tables.request import table_request
from tests.support.project import SCORER
from tests.support.reports import latex_log
from tests.support.tables import relation_rows, write_jsonl

GRID = f"""
datasets: [{{name: coco, format: table, path: coco.jsonl}}, {{name: gqa, format: table, path: gqa.jsonl}}]
models: [{{model: "{SCORER}"}}]
runs: [{{method: seer, grounder: annotated, tags: {{paper: cvpr}}}}]
"""
PAPER = """
out: generated
tags: {paper: cvpr}
names: {"MODEL": SmolVLM-256M, coco: COCO}
tables:
  results:
    table: pivot
    rows: model
    columns: [dataset, policy]
    where: {policy: [full, seer]}
    baseline: policy=full
    caption: Accuracy in percent, from the full image and with SEER.
  ablation:
    runs: seer-coco-*
    columns: [model, policy, accuracy, gain, p]
figures:
  sweep: {width: page}
numbers:
  CocoGain: {table: results, where: {model: SmolVLM-256M, dataset: COCO, policy: seer}, column: gain}
  CocoSamples: {table: results, where: {model: SmolVLM-256M, dataset: COCO, policy: seer}, column: n}
""".replace("MODEL", SCORER)
ARTICLE = r"""\documentclass[10pt,twocolumn]{article}
\usepackage[textwidth=6.875in,textheight=8.875in,columnsep=0.3125in]{geometry}
\usepackage{booktabs,graphicx}
\input{generated/numbers}
\begin{document}
It gains \CocoGain{} points, $n = \CocoSamples$ (Tables~\ref{tab:results} and~\ref{tab:ablation}).
\input{generated/results}\input{generated/ablation}
\begin{figure*}\includegraphics{generated/sweep}\end{figure*}
\end{document}
"""


@pytest.fixture(scope="module")
def study(new_project):
    project = new_project()
    for seed, name in enumerate(("coco", "gqa")):
        write_jsonl(project.folder / f"{name}.jsonl", relation_rows(project.folder, images=4, seed=seed))
    (project.folder / "grid.yaml").write_text(GRID)
    project.cli("run", project.folder / "grid.yaml")
    with project.db.open_to_read():
        yield project


def paper_file(study, text):
    (path := study.folder / "paper.yaml").write_text(text)
    return path


def test_a_paper_compiles_and_quotes_the_stored_figures(study):
    path = paper_file(study, PAPER)
    assert "Changed: results.tex, ablation.tex, sweep.pdf, numbers.tex." in study.cli("paper", path).stderr

    rows = study.tuples("SELECT policy, correct FROM decisions WHERE run LIKE '%coco%'")
    full, seer = ([correct for policy, correct in rows if policy == name] for name in ("full", "seer"))
    macros = dict(re.findall(r"newcommand\{\\(\w+)\}\{(.*)\} %", (study.folder / "generated/numbers.tex").read_text()))
    gain = f"{100 * (sum(seer) - sum(full)) / len(full):.1f}".replace("-", r"\ensuremath{-}")
    assert macros == {"CocoGain": gain, "CocoSamples": "12"} and sum(seer) != sum(full)
    assert "Overfull" not in latex_log(study.folder, ARTICLE)


def test_chosen_columns_keep_runs_apart_and_take_the_printed_names(study):
    rows = study.report("ablation", "--columns", "model,policy,accuracy", "--name-as", f"{SCORER}=Ours")
    assert list(rows[0]) == ["dataset", "model", "policy", "accuracy", "marks"] and rows[0]["model"] == "Ours"


def test_a_main_table_of_one_policy_names_it(study):
    assert "Accuracy of full," in study.cli("report", "pivot", "--where", "policy=full").stdout


def test_a_report_reads_a_tag_as_it_was_stored():
    assert table_request({"tags": {"final": True, "step": 500}}).tags == ["final=true", "step=500"]


def test_a_file_that_would_not_change_is_left_alone(study):
    number = "{table: integrity, column: count, where: {dataset: gqa, finding: invalid pairs}}"
    path = paper_file(study, f"out: again\nnumbers:\n  N: {number}")
    [written] = seerdb.connect(study.db.path).paper(path)
    stamp = written.stat().st_mtime_ns
    assert "Changed: none" in study.cli("paper", path).stderr and written.stat().st_mtime_ns == stamp
    assert r"\newcommand{\N}{0} % count of integrity, dataset=gqa, finding=invalid pairs; oracle" in written.read_text()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tables: [integrity, ablatoin]", "tables.ablatoin: Unknown table 'ablatoin'. Did you mean 'ablation'?"),
        ("figures: [sweeep]", "Did you mean 'sweep'?"),
        ("tables: {a: {table: integrity, captoin: x}}", "Did you mean 'caption'?"),
        ("tables: {integrity: {columns: [cuont]}}", "Did you mean 'count'?"),
        ("tables: {integrity: {baseline: policy=full}}", "`baseline` is for the table pivot"),
        ("tables: {../up: {table: integrity}}", "it names a file"),
        ("numbers: {Top1: {table: integrity, column: count}}", "only letters"),
        ("numbers: {N: {table: integrity, column: count}}", "Add to its `where`: run, dataset, finding"),
        ("numbers: {N: {table: integrity, column: count, where: {dataset: cocoa}}}", "Did you mean 'coco'?"),
        ("- results", "must be a mapping"),
    ],
)
def test_a_wrong_entry_gets_one_message_and_nothing_is_written(study, text, said):
    assert said in study.refused("paper", paper_file(study, text), "--out", study.folder / "unwritten")
    assert not (study.folder / "unwritten").exists()


def test_a_report_goes_to_a_folder_whose_name_has_a_dot_and_keeps_its_overall_table(project):
    project.add(images=2)
    project.run("--set", "answer=likelihood", method="qa")
    project.cli("report", "--by", "answer", "--out", project.folder / "qwen2.5")
    overall, split = (
        (project.folder / f"qwen2.5/{name}.csv").read_text().splitlines() for name in ("qa_main", "qa_by")
    )
    assert len(overall) == 2 < len(split)
    assert "no known suffix" in project.refused("report", "--out", project.folder / "table.xlsx")


def test_show_calls_a_model_what_its_experiment_file_does(project):
    project.add(images=1)
    grid = f"datasets: [d]\nmodels: [{{model: '{SCORER}', name: Ours}}]\nruns: [{{method: qa, name: r, settings: {{answer: likelihood}}}}]"
    (project.folder / "grid.yaml").write_text(grid)
    project.cli("run", project.folder / "grid.yaml")
    assert "r (Ours)" in project.cli("show", "r", "s0").stdout
