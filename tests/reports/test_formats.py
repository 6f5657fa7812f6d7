"""Headings, accents and layout in each format for reading, and LaTeX's fit as TeX itself measures it."""

import re
from dataclasses import replace

import pytest
from bs4 import BeautifulSoup

from seerdb.core.errors import InputError
from seerdb.reports.render.formats import render
from seerdb.reports.render.table import Accent, Layout, RunLabel, Table
from tests.support.reports import latex_log

NAMES = [
    "Ünï-ą-ő",
    "модель",
    "模型 τ",
    "モデル 한국",
    "نموذج 🙂",
    "W" * 150,
    "a/very-long_name:" * 9,
    r"[x]*\y{&%$#^~--",
]


def main_table(datasets=("coco", "gqa"), models=("A", "B"), **layout):
    cells = [(dataset, policy) for dataset in datasets for policy in ("Full", "SEER")]
    columns = ["model", *(f"{dataset} {policy}" for dataset, policy in cells), "marks"]
    rows = [
        [model, *(50.04 + place + number for place in range(len(cells))), "oracle"]
        for number, model in enumerate(models)
    ]
    rows[0][1] = None
    return Table(
        "pivot",
        "Accuracy",
        columns,
        rows,
        ["† and a: see ‡ § ¶ ↓."],
        percent=".*",
        headings={"model": ("Model",)} | dict(zip(columns[1:], cells, strict=False)),
        accents={(1, columns[2]): Accent(True, "*†a"), (0, columns[1]): Accent(remark="unfinished")},
        row_labels=1,
        layout=Layout(**layout),
    )


def run_table(*runs):
    columns = ["run", "model", "dataset", "family", "n", "gain", "gain_low", "gain_high", "failed", "marks"]
    rows = [[*run, family, 9, 2.0, -1.0, 5.0, 0, ""] for run in runs for family in ("all", "depth")]
    return Table("main", "Main", columns, rows, ["A 95% interval."], percent="gain.*")


def test_the_terminal_groups_headings_and_keeps_digits_in_line():
    assert render([main_table()], "table").splitlines()[1:7] == [
        "       coco                   gqa",
        "       ---------------------  ----------",
        "Model        Full   SEER      Full  SEER",
        "-----  ----------  ---------  ----  ----",
        "A      unfinished   51.0      52.0  53.0",
        "B            51.0  [52.0]*†a  53.0  54.0",
    ]


def test_markdown_and_html_show_groups_and_accents():
    text = render([main_table(decimals=2)], "md")
    assert "| Model | coco / Full | coco / SEER |" in text and r"| **52.04**<sup>\*†a</sup> |" in text
    page = BeautifulSoup(render([main_table(caption="<i>")], "html"), "html.parser")
    assert [(th.text, th["colspan"]) for th in page.select("th.group")] == [("coco", "2"), ("gqa", "2")]
    assert (page.b.text, page.sup.text, page.h2.text) == ("52.0", "*†a", "<i>")


def test_signs_stand_for_the_marks_but_in_csv_and_json():
    has_marks = {f for f in ("table", "md", "latex", "html", "csv", "json") if "oracle" in render([main_table()], f)}
    assert has_marks == {"csv", "json"}
    assert render([main_table(decimals=0, caption="x")], "csv") == render([main_table()], "csv")


def test_decimals_leave_p_and_tau():
    table = Table("t", "", ["share", "p", "p_holm", "tau"], [[0.12345, 0.0312, 8e-7, 0.25]], layout=Layout(decimals=1))
    assert "| 0.1 | 0.031 | &lt;0.001 | 0.25 |" in render([table], "md")


def test_latex_has_groups_a_caption_and_a_label():
    text = render([main_table()], "latex")
    for part in (r"\begin{table}", r"\label{tab:pivot}", r"\multicolumn{2}{c}{gqa}", r"\cmidrule(lr){2-3}"):
        assert part in text
    assert r"\textbf{52.0}\rlap{$^{*\dagger\mathrm{a}}$}" in text
    text = render([main_table(caption="5% & up", label="tab:x", width="page")], "latex")
    assert r"\begin{table*}" in text and "\\caption{5\\% \\& up.}\n\\label{tab:x}" in text
    assert r"\begin{table*}" in render([main_table(datasets="abcdefg")], "latex")
    with pytest.raises(InputError, match="holds '}'"):
        render([main_table(label="a}")], "latex")


def test_a_run_is_called_by_the_least_that_tells_it_from_the_others():
    def titles(table):
        return re.findall(r"\\textbf\{(.*)\}\}", render([table], "latex"))

    table = run_table(("r1", "Qwen/Qwen3", "vsr"), ("r2", "openai:gpt", "vsr"), ("r3", "openai:gpt", "vsr"))
    assert titles(table) == ["Qwen3, vsr", "r2 (openai:gpt, vsr)", "r3 (openai:gpt, vsr)"]
    labels = {"r1": RunLabel("Qwen/Qwen3", "vsr", "", "Ours")}
    labels |= {run: RunLabel("openai:gpt", "vsr", f"seed={run[1]}") for run in ("r2", "r3")}
    assert titles(replace(table, run_labels=labels)) == ["Ours, vsr", "gpt, vsr, seed=2", "gpt, vsr, seed=3"]
    assert r"all & 9 & 2.0 & {[}$-$1.0, 5.0{]} \\" in render([table], "latex")


def test_bounds_of_no_stated_level_are_not_called_a_95_percent_interval():
    assert "CI" not in render([replace(run_table(("r", "m", "d")), notes=[])], "latex")


def test_a_split_table_has_every_value_once_and_its_labels_in_each_part():
    table = main_table(datasets=[f"set{number}" for number in range(9)], width="column")
    parts = render([table], "latex").split(r"\toprule")[1:]
    rows = [next(line for line in part.splitlines() if line.startswith("B & ")) for part in parts]
    assert len(parts) > 1
    assert re.findall(r"\d+\.\d", " ".join(rows)) == [f"{value:.1f}" for value in table.rows[1][1:-1]]


def test_no_name_is_dropped_where_its_script_cannot_print():
    text = render([main_table(models=NAMES[:3])], "latex")
    assert r"\seerdbtext{модель}{model'}" in text and r"\seerdbtext{模型}{{[}U+6A21{]}{[}U+578B{]}}" in text


@pytest.mark.parametrize("options", ["twocolumn", "onecolumn"])
def test_awkward_tables_fit_the_page_without_being_scaled(options, tmp_path):
    """Without graphicx nothing can be scaled, so a table too wide for its type would be an overfull box."""
    many = [f"dataset-{number}" for number in range(14)]
    tables = [
        *(main_table(many, NAMES, width=width, caption=" ".join(NAMES)) for width in ("column", "page")),
        main_table(NAMES, width="column"),
        main_table(models=[f"model {number}" for number in range(130)]),
        replace(run_table(*((name, name, name) for name in NAMES)), notes=[" ".join(NAMES) * 20]),
        Table("query", "", ["reply", "reply"], [["word " * 900, None]], rounds=False),
        Table("empty", "Empty", ["run", "marks"], []),
    ]
    body = "\\clearpage\n".join(render([table], "latex") for table in tables)
    opening = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}\begin{{document}}\listoftables"
    log = latex_log(tmp_path, rf"{opening}{body}\end{{document}}", times=2)  # the second reads the list of tables
    assert re.findall(r"^!.*|Overfull.*|Float too large.*|Missing character.*", log, re.MULTILINE) == []
    assert set(re.findall(r"\\fontsize\{(\d+)", body)) == {"7", "8"}
