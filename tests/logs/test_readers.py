"""Each tool's layouts, its published scores, and logs that are damaged."""

import json
import pickle
import random
import shutil
from statistics import fmean

import pytest
from pytest import approx

from seerdb import InputError, SeerDB
from seerdb.logs.finding import find_logs
from seerdb.logs.staging import stage
from tests.support.logs import inspect_sample, write_inspect, write_lmms, write_table

# As in each tool's own score file.
PUBLISHED = {
    "CV-Bench-2D": 78.8693297224103,
    "CCBench": 33.92156862745098,
    "MMStar": 41.66666666666667,
    "POPE": 83.33951762523192,
    "RealWorldQA": 46.5359477124183,
    "scienceqa_img": 69.50917203767972,
    "vsibench": 25.0,
    "mmlu_0_shot": 0.0,
    "guess_number": 0.0,
    "popularity": None,
}


def read(path, tmp_path, metric=None):
    [found], _ = find_logs([path])
    log = found.open(metric)
    staged = stage(log, tmp_path / "staged.parquet")
    return log, staged, [row for batch in staged.batches() for row in batch.to_pylist()]


def choices(count=4):
    return [
        {"prompt": f"Where is thing {n}?\nA. left\nB. right\nGive a letter.", "target": "AB"[n % 2], "reply": "A"}
        | {"metrics": {"exact_match": float(n % 2 == 0)}}
        for n in range(count)
    ]


def test_every_real_log_gives_its_published_score(project, data):
    result = project.cli("load-logs", data / "logs", code=1)
    assert "20260218_234435_samples_pope.jsonl is absent" in result.stderr and "1 of 11 logs" in result.stderr
    rows = project.rows(
        "SELECT t.*, provenance ->> '$.loaded.benchmark' AS name FROM tool_scores t JOIN runs USING (run)"
    )
    found = {row["name"]: row for row in rows}
    assert {name: row["published"] for name, row in found.items()} == approx(PUBLISHED, abs=1e-12)
    logged = PUBLISHED | {"CV-Bench-2D": None, "CCBench": None}
    assert {name: row["logged"] for name, row in found.items()} == approx(logged, abs=1e-12)
    assert (found["CCBench"]["n"], found["CCBench"]["direct_policy"]) == (510, "circular")
    assert found["CCBench"]["direct"] == approx(PUBLISHED["CCBench"], abs=1.5)
    assert found["CV-Bench-2D"]["direct"] == approx(PUBLISHED["CV-Bench-2D"])  # the mean of its two sources
    query = "SELECT category, score, plain_accuracy FROM benchmark_scores WHERE benchmark = 'POPE' ORDER BY ALL LIMIT 2"
    adversarial, overall = project.tuples(query)
    assert (*adversarial[1:], overall[2]) == approx((81.82149362477233, 83.36666666666666, 85.03333333333333))
    assert not project.value("SELECT count(*) FROM _samples s WHERE s::VARCHAR LIKE '%/home/%'")


@pytest.mark.parametrize("layout", ["0.1", "0.2", "0.2.4", "0.3", "0.7"])
def test_each_layout_of_lmms_eval(tmp_path, layout):
    rows = choices()
    rows[3]["reply"] = "B, since it is on the right"
    log, staged, texts = read(write_lmms(tmp_path, rows, {"exact_match": 0.5}, layout), tmp_path)
    assert (log.model, log.benchmark, log.max_tokens, log.scores) == ("org/small", "places", 16, {"exact_match": 0.5})
    assert [(row["prompt"], row["reply"]) for row in texts] == [(row["prompt"], row["reply"]) for row in rows]
    assert [(s.question, s.options, s.answer) for s in staged.samples][1] == (
        "Where is thing 1?",
        ("left", "right"),
        "right",
    )
    assert [said.credit for said in staged.said.values()] == [1, 0, 1, 0]
    assert texts[3]["cut_off"] is (True if layout == "0.7" else None)


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("x/Qwen2_VL_MMBench_DEV_EN_V11.tsv", ("Qwen2_VL", "MMBench_DEV_EN_V11")),
        ("GPT4o_MINI/T20250101_Gab/GPT4o_MINI_my_own_set.tsv", ("GPT4o_MINI", "my_own_set")),
    ],
)
def test_vlmevalkits_file_names(tmp_path, path, names):
    file = write_table(tmp_path / path, [{"index": 0, "question": "Is it?", "answer": "Yes", "prediction": "Yes"}])
    log, _, _ = read(file, tmp_path)
    assert (log.model, log.benchmark) == names


def test_inspects_epochs_and_scorers(project):
    draw = random.Random(0)
    replies = {(id, epoch): draw.choice(["ANSWER: A", "ANSWER: B", ""]) for id in range(6) for epoch in (1, 2, 3)}
    grades = {key: draw.choice("CPI") for key in replies}
    samples = [
        inspect_sample(*key, reply, {"choice": "C" if reply.endswith("A") else "I", "judge": grades[key]})
        for key, reply in replies.items()
    ]
    samples.append(inspect_sample("broken", 1, "", {}, error={"message": "timeout"}))
    scores = {
        "choice": fmean(reply.endswith("A") for reply in replies.values()),
        "judge": fmean({"C": 1, "P": 0.5, "I": 0}[grade] for grade in grades.values()),
    }
    file = write_inspect(project.folder / "a.eval", samples, scores)
    assert "1 replies failed" in project.cli("load-logs", file).stderr
    assert project.tuples("SELECT n, logged FROM tool_scores") == [(6, approx(100 * scores["choice"]))]
    stored = project.tuples("SELECT prompt, reply, cut_off FROM steps WHERE sample_id = '2' ORDER BY role")
    prompt = "Choose. Where is thing 2?\nA) left\nB) right"
    assert stored == [(prompt, replies[2, epoch], not replies[2, epoch]) for epoch in (1, 2, 3)]
    project.cli("load-logs", file, "--metric", "judge")
    assert "nothing changed" in project.cli("load-logs", file).stderr
    assert project.tuples("SELECT metric, score FROM benchmark_scores") == [("credit", approx(100 * scores["judge"]))]


@pytest.mark.soak
def test_circular_verdicts_and_splits(project):
    """The verdicts are of whole questions, and each split has its own score."""
    rows, judged = [], []
    for n, replies in enumerate(["AB", "AA", "AB", "BA", "AA"]):
        row = {"question": f"Where is {n}?", "split": "validation" if n else "dev"}
        rows.append(row | {"index": n + 10**6, "A": "right", "B": "left", "answer": "B", "prediction": replies[1]})
        rows.append(row | {"index": n, "A": "left", "B": "right", "answer": "A", "prediction": replies[0]})
        judged.append(rows[-1] | {"hit": int(replies == "AB")})
    write_table(project.folder / "m_MMBench_DEV.tsv", rows)
    write_table(project.folder / "m_MMBench_DEV_gpt-4o_result.xlsx", judged)
    write_table(
        project.folder / "m_MMBench_DEV_acc.csv",
        [{"split": "dev", "Overall": 1}, {"split": "validation", "Overall": 0.25}],
    )
    project.cli("load-logs", project.folder / "m_MMBench_DEV_acc.csv")
    query = "SELECT n, published, logged, direct, direct_policy, disagreements FROM tool_scores"
    assert project.tuples(query) == [(5, 25, 25, 25, "circular", 0)]
    project.cli("regrade", "vlmevalkit-*")
    assert project.tuples(query) == [(5, 25, 25, 25, "circular", 0)]
    assert [row["policy"] for row in project.report("qa_controls")] == ["direct", "circular"]


def test_a_score_file_of_another_run_is_not_taken(project):
    rows = [
        {"index": n, "question": f"Is {n}?", "A": "l", "B": "r", "answer": "A", "prediction": "A"} for n in range(4)
    ]
    log = write_table(project.folder / "m_B.tsv", rows)
    write_table(project.folder / "m_B_acc.csv", [{"split": "none", "Overall": 4 / 7}])
    assert "of other rows" in project.cli("load-logs", log).stderr
    assert project.tuples("SELECT published, direct FROM tool_scores") == [(None, 100)]
    write_table(project.folder / "m_B_openai_result.tsv", [row | {"hit": 1} for row in rows])
    assert "m_B_acc.csv has a score of 57.14" in project.refused("load-logs", log)


def test_a_circular_log_that_ends_early_is_cut_short(tmp_path):
    asked = {"A": "l", "B": "r", "C": "up", "answer": "A", "prediction": "A"}
    rows = [{"index": turn * 10**6 + n, "question": f"Is {n}?"} | asked for turn in range(3) for n in range(3)]
    for kept in range(4, 9):
        with pytest.raises(InputError, match=f"cut short: it lacks {9 - kept} rotations"):
            read(write_table(tmp_path / "m_B.tsv", rows[:kept]), tmp_path)
    log, *_ = read(write_table(tmp_path / "m_B.tsv", rows[:6] + rows[7:]), tmp_path)
    assert "lacks 1 rotations" in log.notes[0]


def test_a_bad_log_is_named_and_the_others_load(project, data):
    folder = project.folder / "logs"
    write_lmms(folder / "good", choices(), {"exact_match": 0.5})
    for name, keep in (("mid-line", lambda text: text[:-20]), ("at-a-line", lambda text: text[: text.index("\n") + 1])):
        file = write_lmms(folder / name, choices(), {"exact_match": 0.5})
        file.write_text(keep(file.read_text()))
    write_lmms(folder / "absent", choices(), {"exact_match": 0.5}).unlink()
    write_lmms(folder / "shape", choices(), {"exact_match": 0.5}).write_text("[1]\n")
    for real in (*data.glob("logs/inspect/mmlu*"), data / "logs/vlmevalkit/vila_8b_RealWorldQA.xlsx"):
        (folder / real.name).write_bytes(real.read_bytes()[:3000])
    row = {"index": 0, "question": "Is it?", "answer": "Yes", "prediction": "Yes, it is"}
    cut = write_table(folder / "m_Cut.tsv", [row])
    cut.write_text(cut.read_text()[:-1])
    write_table(folder / "m_Stale.tsv", [row])
    write_table(folder / "m_Stale_auxmatch.tsv", [row | {"prediction": "No", "score": False}])
    write_table(folder / "m_Other.tsv", [{"name": "a", "size": 1}])
    write_table(folder / "m_Test.tsv", [{"index": 0, "question": "Is it?", "prediction": "Yes"}])
    (pickled := folder / "m_result.pkl").write_bytes(pickle.dumps({}))
    (unknown := folder / "notes.json").write_text(json.dumps({"a": 1}))
    outcomes = SeerDB(project.db.path).load_logs([folder, pickled, unknown, folder / "none"])
    problems = {str(each["file"].relative_to(folder)).split("/")[0]: each.get("problem") for each in outcomes}
    expected = {
        "mid-line": "line 4: cut off",
        "at-a-line": "it has 1 samples, and its results file says 4",
        "absent": "samples_places.jsonl is absent",
        "shape": "line 1: it lacks doc_id",
        "mmlu-summary-choices.eval": "is cut short",
        "vila_8b_RealWorldQA.xlsx": "is not an Excel workbook",
        "m_Cut.tsv": "is cut short",
        "m_Stale.tsv": "is of another reply",
        "m_Other.tsv": "lacks the columns index and prediction, and has name, size",
        "m_Test.tsv": "has no right answers",
        "m_result.pkl": "is never opened",
        "notes.json": "is of no known layout",
        "none": "does not exist",
    }
    assert problems.pop("good") is None and problems.keys() == expected.keys()
    for name, cause in expected.items():
        assert cause in problems[name] and str(folder / name) in problems[name]
    assert project.tuples("SELECT count(*), (SELECT count(*) FROM _results) FROM runs") == [(1, 4)]
    shutil.rmtree(folder / "good")
    assert "No log was loaded" in project.refused("load-logs", folder)
