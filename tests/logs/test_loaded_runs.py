"""A loaded run among seerdb's own: its match, its aggregation, its tables and its travels."""

import random
from collections import defaultdict
from statistics import fmean

import pytest
from pytest import approx

from seerdb import SeerDB
from seerdb.core.samples import YES_NO, Sample
from seerdb.logs.aggregation import aggregation_of
from seerdb.logs.matching import _pairs
from seerdb.logs.records import Log
from seerdb.reports.explorer.app import create_app
from seerdb.store.verdicts import Verdict
from tests.support import reports
from tests.support.logs import write_lmms
from tests.support.project import SCORER
from tests.support.tables import write_image

RUN, KEY = "lmms-eval-small-places", "sk-" + "a1B2c3D4" * 4


def log_rows(numbers):
    """Two questions, each asked of many images. The tool marks a wordy reply wrong."""
    replies = {n: ["A", "B", "On the left."][n % 3] for n in numbers}
    return [
        {"id": n, "prompt": f"Where is the {['cat', 'dog'][n % 2]}?\nA. left\nB. right\nGive a letter.", "target": "A"}
        | {"reply": reply, "metrics": {"exact_match": float(reply == "A")}}
        for n, reply in replies.items()
    ]


def add_benchmark(project, count=12):
    for n in range(count):
        write_image(project.folder / f"{n}.png", seed=n)
    rows = [
        {"id": f"q{n}", "image": f"{n}.png", "question": f"Where is the {['cat', 'dog'][n % 2]}?"}
        | {"A": "Right", "B": "Left", "answer": "B"}
        for n in range(count)
    ]
    project.add(rows=rows)


def cells(project, *options):
    return {row["run"]: row for row in project.report("pivot", "--cells", *options) if row["run"]}


def test_a_log_gains_its_match_when_it_is_loaded_again(project):
    db, numbers = SeerDB(project.db.path), [9, 2, 3, 4, 5, 6]
    file = write_lmms(project.folder / "log", log_rows(numbers), {"exact_match": 0.5})
    assert [(each["state"], each["matched"]) for each in db.load_logs(file)] == [("loaded", 0)]
    project.cli("tag", RUN, "phase=old")
    project.cli("rename", "run", RUN, "theirs")
    stamp = project.db.stamp()
    assert db.load_logs(file.parent)[0]["state"] == "unchanged" and project.db.stamp() == stamp
    add_benchmark(project)
    assert [(each["run"], each["state"], each["matched"]) for each in db.load_logs(file)] == [("theirs", "updated", 6)]
    own = project.tuples("SELECT sample_id, image_path FROM samples WHERE dataset <> 'd' ORDER BY position")
    assert own == [(f"q{n}", f"{n}.png") for n in numbers]
    assert project.tuples("SELECT logged, direct, disagreements FROM tool_scores") == [(50, approx(500 / 6), 2)]
    assert project.tuples("SELECT tag_value, (SELECT count(*) FROM _results) FROM run_tags") == [("old", 6)]
    assert "was loaded from" in project.refused("resume", "theirs")
    project.run("--set", "answer=likelihood", method="qa")
    found = cells(project, "--baseline", f"model={SCORER}")
    assert (found["theirs"]["dataset"], found["theirs"]["accuracy"], found["theirs"]["paired"]) == ("d", 50, 6)
    assert "loaded from lmms-eval, graded by lmms-eval" in found["theirs"]["marks"]


@pytest.mark.soak
def test_a_loaded_run_goes_everywhere(project, new_project):
    add_benchmark(project)
    rows = log_rows(range(12))
    home, login = "/".join(["", "home", "ann"]), "ann:pw123456@"  # in pieces, for the audit of this repository
    rows[0]["prompt"] += f" See {home}/notes.txt"
    rows[1]["reply"] += f" {KEY}"
    arguments = f"pretrained={home}/small,api_key=hunter2hunter2,base_url=http://{login}127.0.0.1,k={KEY}"
    file = write_lmms(project.folder / "log", rows, {"exact_match": 1 / 3}, model_args=arguments)
    project.cli("load-logs", file)
    everything = str([project.rows(f"FROM {table}") for table in ("_runs", "_steps", "_results", "_samples")])
    assert not any(private in everything for private in (home, "hunter2", "pw123456", KEY))
    text = project.cli("report").stdout
    assert "the grading is seerdb's" in text and "Other tools' grading" in text and "loaded from lmms-eval" in text
    by_policy = project.report("pivot", "--cells", "--columns", "policy")
    assert [("graded by seerdb" in row["marks"], row["policy"]) for row in by_policy] == [
        (True, "direct"),
        (False, "logged"),
    ]
    project.cli("report", "--out", project.folder / "report")
    assert "another tool's verdict" in project.cli("show", RUN, "q2", "--out", project.folder / "shown").stdout
    client = create_app(project.db).test_client()
    assert "logged" in reports.page(client, "/sample", run=RUN, id="q2")
    for url in ("/", "/run", "/samples"):
        assert RUN in reports.page(client, url, run=RUN)
    before = project.tuples("FROM tool_scores")
    project.cli("regrade", RUN, "--grader", "exact")
    assert project.tuples("SELECT logged, direct FROM tool_scores") == [approx((100 / 3, 100 / 3))]
    project.cli("regrade", RUN, "--grader", "standard")
    project.cli("export", "bundle", RUN, "--out", project.folder / "bundle")
    other = new_project()
    other.cli("load-bundle", project.folder / "bundle")
    assert other.tuples("FROM tool_scores") == before
    assert "already here" in other.cli("load-logs", file).stderr
    project.cli("delete", "run", RUN, "--yes")
    assert project.tuples("SELECT count(*) FROM (SELECT run_id FROM _verdicts UNION SELECT run_id FROM _gradings)") == [
        (0,)
    ]
    project.cli("load-logs", file)
    assert project.tuples("FROM tool_scores") == before
    project.cli("check")


@pytest.mark.parametrize("has_numbers", [True, pytest.param(False, marks=pytest.mark.soak)])
def test_a_score_that_only_its_task_can_give_is_shown_as_published(project, has_numbers):
    rows = log_rows(range(6))
    for row in rows:
        row["metrics"] = {
            "points": {"score": float(row["reply"] == "A")} if has_numbers else {"pred": "x", "answer": "x"}
        }
    project.cli("load-logs", write_lmms(project.folder / "log", rows, {"points": 1510.25}))
    [cell] = cells(project, "--baseline", "direct").values()
    assert (cell["policy"], cell["accuracy"], cell["accuracy_low"], cell["p"]) == ("logged", 1510.25, None, None)
    assert project.value("SELECT count(*) FROM _verdicts") == (6 if has_numbers else 0)
    if not has_numbers:
        [row] = project.report("benchmark_scores")
        assert (row["metric"], row["score"], row["score_low"]) == ("lmms-eval's points", 1510.25, None)
        [row] = project.report("leaderboard")
        assert (row["policy"], row["score"], row["accuracy"]) == ("logged", 1510.25, None)


@pytest.mark.parametrize("seed", range(12))
def test_the_way_of_aggregating_is_found(seed):
    draw = random.Random(seed)
    fields = [{name: draw.choices("xyz", [1, 3, 7])[0] for name in "abc"} for _ in range(200)]
    credits = [float(draw.random() < 0.6) for _ in fields]
    over = tuple(draw.sample("abc", seed % 3))
    groups = defaultdict(lambda: defaultdict(list))
    for own, credit in zip(fields, credits, strict=True):
        groups[own[over[0]] if over else ""][own[over[1]] if over[1:] else ""].append(credit)
    share = fmean(fmean(map(fmean, minors.values())) for minors in groups.values())
    log = Log("tool", None, "m", "b", scores={"score": round(share * draw.choice([1, 100]), 6)}, metric="score")
    samples = [Sample(str(n), "question", "yes", metadata=own) for n, own in enumerate(fields)]
    way = aggregation_of(log, samples, [Verdict(n, None, credit) for n, credit in enumerate(credits)])
    assert way.is_recovered and set(way.mean_over) == set(over) and way.score == approx(100 * share, abs=1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_no_sample_is_matched_to_another_image(seed):
    """Questions repeat, and the log is a shuffled subset whose index may be its own."""
    draw = random.Random(seed)
    keys = [draw.randrange(40) for _ in range(120)]
    stored = [Sample(str(n), "question", "yes", f"val/im{n}.jpg", options=YES_NO) for n in range(120)]
    chosen, telling = draw.sample(range(120), draw.randint(30, 120)), ["id", "image", "nothing"][seed % 3]
    logged = [
        Sample(str(n if telling == "id" else place), "question", "yes", f"x/im{n}.png" if telling == "image" else None)
        for place, n in enumerate(chosen)
    ]
    pairs = _pairs(logged, [keys[n] for n in chosen], stored, keys)
    assert pairs == {place: n for place, n in enumerate(chosen) if telling != "nothing" or keys.count(keys[n]) == 1}
