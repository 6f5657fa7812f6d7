"""Quoted numbers, chance and the commonest answer in the main table."""

import random
from statistics import fmean, stdev

import pytest

import seerdb
from seerdb.core.errors import InputError
from seerdb.core.quotes import citation_key
from seerdb.datasets.catalogue.entries import BUILT_IN
from seerdb.datasets.quoted_scores import read_quotes
from seerdb.reports.render.formats import FORMATS, render
from tests.support import published
from tests.support.logs import write_table
from tests.support.project import Project
from tests.support.reports import built, further, latex_log
from tests.support.tables import question_rows, write_image

HEADER = "model,dataset,score,source\n"
PROSE = r"Smith & Co. 100% #1 \input{x} [@other]"
QUOTED = f"""{HEADER}Big_1,CV-Bench,99.5,smith_2024:big
Big_1,pope,98.5%,smith_2024:big
Ours,cvbench,12,{PROSE}
Twice,pope,50,one2020
Twice,pope,60,two2021
Big_1,MMMU,70,smith_2024:big
Big_1,mixed,-,smith_2024:big
"""
# By source, each question's number of options and its right letter.
CV = {"ADE20K": ["2A", "2A", "4B"], "COCO": ["4C", "4C", "4C", "2B"], "Omni3D": ["2A", "2B"]}
POPE = {"adversarial": "yyyn", "popular": "yn", "random": "yyn"}


class Ours:
    def predict(self, image_path, question, image_bytes=None):
        return "A"


def add(project, text, *options, name="papers"):
    (path := project.folder / f"{name}.csv").write_text(text)
    return project.cli("add", "reported", path, *options)


@pytest.fixture(scope="module")
def study(new_project):
    project = new_project()
    rows = [
        published.cvbench_row(f"{source}{n}", source, "Count", f"How many {n}?", list("1234")[: int(size)], letter)
        for source, own in CV.items()
        for n, (size, letter) in enumerate(own)
    ]
    asked = [(c, n, f"{c} {n}", "yes" if a == "y" else "no") for c, own in POPE.items() for n, a in enumerate(own)]
    folders = {
        "cvbench": published.cvbench(project.folder / "cv", rows),
        "pope": published.pope(project.folder / "p", asked),
    }
    for name, folder in folders.items():
        project.cli("import", BUILT_IN[name], folder)
    project.add(
        "mixed", [row | {"answer": "7" if n else "3"} for n, row in enumerate(question_rows(project.folder, 4))]
    )
    for name in (*folders, "mixed"):
        project.run(method="qa", dataset=name, model=f"{__name__}:Ours", name=name)
    added = add(project, QUOTED)
    assert "6 added. LaTeX will cite smith_2024:big, one2020, two2021" in added.stdout
    assert added.stderr.count("No dataset is called") == 1 and "'MMMU'" in added.stderr
    return project


def rows_of(table):
    return {row[0]: row[1:-1] for row in table.rows}


def test_quoted_numbers_stand_beside_the_runs_and_are_neither_bold_nor_tested(study):
    table = built(study, "pivot", runs=["cvbench", "pope"])
    *quoted, (_, ours) = rows_of(table).items()
    assert dict(quoted) == {
        "Big_1 (quoted from [@smith_2024:big])": [99.5, 98.5, 99],
        "Ours (quoted)": [12, None, None],
        "Twice (quoted from [@one2020])": [None, 50, None],
        "Twice (quoted from [@two2021])": [None, 60, None],
    }
    assert None not in ours and not any(accent.is_bold for accent in table.accents.values())
    assert all("Ours (quoted)" in render([table], format) and "Smith" in render([table], format) for format in FORMATS)
    cell = built(study, "pivot", runs=["pope"], cells=True).records()[0]
    assert (cell["source"], cell["n"], cell["accuracy_low"], cell["p"]) == ("smith_2024:big", None, None, None)
    for baseline in ("Big_1", "model=Big_1"):
        with pytest.raises(InputError, match="only quoted"):
            built(study, "pivot", baseline=baseline)


@pytest.mark.parametrize("options", [{}, further({"rows": ["dataset"], "columns": ["model"], "chance": True})])
def test_keys_are_cited_and_text_stays_text(study, tmp_path, options):
    text = render([built(study, "pivot", **options)], "latex")
    assert r"\cite{smith_2024:big}" in text and r"\cite{other}" not in text and "U+F" not in text
    items = "".join(rf"\bibitem{{{key}}} A." for key in ("smith_2024:big", "one2020", "two2021"))
    body = rf"{text}\begin{{thebibliography}}{{9}}{items}\end{{thebibliography}}"
    log = latex_log(
        tmp_path, rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}", 2
    )
    assert "undefined" not in log and r"Smith \& Co. 100\% \#1 \textbackslash{}input" in text


@pytest.mark.parametrize(
    ("options", "count"),
    [
        further({"quoted": False}, 0),
        ({"metric": "accuracy"}, 0),  # they are F1
        further({"rows": ["method"]}, 0),
        further({"rows": ["method"], "quoted": True}, 3),
        ({"where": [f"model=Twice,{__name__}:Ours"]}, 2),
    ],
)
def test_which_tables_have_them(study, options, count):
    assert len(built(study, "pivot", runs=["pope"], **options).rows) == 1 + count


def test_chance_and_the_commonest_answer_are_in_each_benchmarks_metric(study):
    found = rows_of(built(study, "pivot", chance=True, quoted=False))
    ade, coco, omni = (fmean(100 / int(size) for size, _ in own) for own in CV.values())
    # Half of the yes are found, and half of all answers are yes.
    f1 = fmean(100 * own.count("y") / (own.count("y") + len(own) / 2) for own in POPE.values())
    assert found["chance"] == [pytest.approx(((ade + coco) / 2 + omni) / 2), None, pytest.approx(f1), None]
    always_yes = fmean(200 * own.count("y") / (own.count("y") + len(own)) for own in POPE.values())
    commonest = [100 * ((2 / 3 + 3 / 4) / 2 + 1 / 2) / 2, 75, always_yes]
    assert found["commonest answer"] == pytest.approx([*commonest, fmean(commonest)])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"metric": "caa"}, [0, 100 * (3 - 3.5) / (9 - 3.5)]),  # A and C are each right 3 times of 9
        further({"metric": "accuracy"}, [100 * 3.5 / 9, 100 / 3]),
    ],
)
def test_they_follow_a_chosen_metric(study, options, expected):
    table = built(study, "pivot", runs=["cvbench"], chance=True, **options)
    assert [row[1] for row in table.rows[:2]] == pytest.approx(expected)


def test_a_guess_must_be_right_in_every_rotation(project):
    write_image(project.folder / "0.png")
    rows = [
        {"id": n, "image": "0.png", "question": "Which?", "A": "x", "B": "y", "C": "z", "answer": "B"} for n in "12"
    ]
    project.add(rows=rows)
    project.run("--set", "controls=circular", method="qa", model=f"{__name__}:Ours")
    table = built(project, "pivot", columns=["policy"], chance=True)
    assert table.columns[1:3] == ["direct", "circular"]
    assert [row[1:3] for row in table.rows[:2]] == [pytest.approx([100 / 3, 100 / 27]), [100, 0]]


class Seeded(Ours):
    def __init__(self, seed):
        self.seed = seed

    def predict(self, image_path, question, image_bytes=None):
        return ["yes", "no"][self.seed]


@pytest.fixture(scope="module")
def rivals(new_project):
    """Two runs of ours on POPE, and a log that is always right and pools the categories."""
    project = new_project()
    asked = [(c, n, f"{c} {n}", "yes" if a == "y" else "no") for c, own in POPE.items() for n, a in enumerate(own)]
    project.cli("import", "pope", published.pope(project.folder / "p", asked))
    db = seerdb.connect(project.db.path)
    for seed in (0, 1):
        db.run("qa", "pope", Seeded(seed), name=f"s{seed}")
    rows = [
        {
            "index": n,
            "question": row["question"],
            "answer": row["answer"],
            "category": "random",
            "prediction": row["answer"],
        }
        for n, row in enumerate(project.rows("FROM samples"))
    ]
    write_table(project.folder / "logs/Theirs_POPE.tsv", rows)
    project.cli("load-logs", project.folder / "logs", "--name", "theirs")
    return project


def test_a_score_that_is_aggregated_otherwise_is_not_ranked(rivals):
    cells = {cell["run"]: cell for cell in built(rivals, "pivot", cells=True).records()}
    assert cells["theirs"]["accuracy"] == 100 and {cell["dataset"] for cell in cells.values()} == {"pope"}
    assert [run for run, cell in cells.items() if cell["best"]] == ["s0"] and "not ranked" in cells["theirs"]["marks"]
    assert {row["run"]: row["rank"] for row in rivals.report("leaderboard")} == {"s0": 1, "s1": 2, "theirs": None}


def test_a_model_objects_argument_is_a_field(rivals):
    [cell] = built(rivals, "pivot", runs=["s0", "s1"], over="params.seed", metric="accuracy", cells=True).records()
    assert (cell["accuracy"], cell["sd"]) == pytest.approx((50, stdev([600 / 9, 300 / 9])))


def test_a_file_is_replaced_listed_bundled_and_deleted(study, tmp_path):
    listed = "SELECT model, score FROM reported WHERE name = 'more' ORDER BY ALL"
    add(study, f"{HEADER}A,pope,0.5,k1\nB,pope,0.07,k1\nC,pope,0.3,k1", "--shares", name="more")
    again = add(study, f"{HEADER}A,pope,51,k1\nB,pope,7,k1\nD,pope,0.5%,k1", name="more")
    assert "1 added, 1 corrected, 1 removed, 1 unchanged" in again.stdout
    (study.folder / "more.csv").write_text(f"{HEADER}A,pope,52,k1\nB,pope,x,k1")
    assert "row 3: the score 'x'" in study.refused("add", "reported", study.folder / "more.csv")
    (study.folder / "copy.csv").write_text(f"{HEADER}A,POPE,52,k1")
    assert "already quoted with 51" in study.refused("add", "reported", study.folder / "copy.csv")
    assert study.tuples(listed) == [("A", 51), ("B", 7), ("D", 0.5)]
    seerdb.connect(study.db.path).export_bundle("mixed", tmp_path / "bundle")
    other = Project(tmp_path)
    for is_new in (True, False):
        assert ("'more': 3 added" in other.cli("load-bundle", tmp_path / "bundle").stderr) == is_new
    assert other.tuples("FROM reported ORDER BY ALL") == study.tuples("FROM reported ORDER BY ALL")
    add(other, f"{HEADER}A,pope,1%,k1", name="more")
    assert "other scores of A on pope" in other.cli("load-bundle", tmp_path / "bundle").stderr
    assert other.tuples(listed.replace("name = 'more'", "source = 'k1'")) == [("A", 1), ("B", 7), ("D", 0.5)]
    study.cli("delete", "reported", "more")
    assert study.tuples(listed) == [] and "Known: papers" in study.refused("delete", "reported", "more")


@pytest.mark.parametrize(
    ("rows", "shares", "message"),
    [
        ("m,d,0.61,k", False, "row 2: .* a share or a percentage. Give --shares"),
        ("m,d,61,k", True, "leave out --shares"),
        ("m,d,1500,k", False, "beyond 100"),
        ('m,d,"1,234",k', False, "may be a decimal one"),
        ("m,d,61 ± 2,k", False, "not a number"),
        ("m,d,nan,k", False, "not a number"),
        ("m,d,61,", False, "no source"),
        ("m,d-1,61,k\nm,D1,62,@k", False, "row 3: row 2 has another score"),
        ("m,d,,k", False, "has no score"),
    ],
)
def test_bad_rows(tmp_path, rows, shares, message):
    (path := tmp_path / "q.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=message):
        read_quotes(path, shares)


def test_a_score_is_read_however_it_is_written(tmp_path):
    draw = random.Random(0)
    scores = [draw.randint(-1000, 10000) / 100 for _ in range(200)]
    forms = ["{:.2f}%", "{:.2f} %", r"{:.2f}\%", "{:+.2f}%"]
    texts = [draw.choice(forms).format(score).replace(".", draw.choice(".,")) for score in scores]
    (path := tmp_path / "q.csv").write_text(
        "Source;Model;Score;Dataset\n" + "".join(f"k;m{n};{t};d\n" for n, t in enumerate(texts))
    )
    assert [quote.score for quote in read_quotes(path)] == scores


def test_what_is_a_citation_key():
    keys = {"liu2023": "liu2023", "@a_b": "a_b", r"\citep{a, b}": "a,b", "DBLP:conf/cvpr/X23": "DBLP:conf/cvpr/X23"}
    texts = ["Liu et al.", "https://x.org/a", "arXiv:2401.1", "2401.1", "a}b", "a%b", r"\cite{a}\bye", "müller"]
    assert {source: citation_key(source) for source in (*keys, *texts)} == keys | dict.fromkeys(texts)
