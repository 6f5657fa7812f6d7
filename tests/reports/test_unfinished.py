"""Runs with failed, pending and limited samples, in every table."""

import json
import random
from itertools import combinations, product
from statistics import fmean

import pytest

import seerdb
from seerdb.reports.explorer import gallery
from seerdb.reports.explorer.app import create_app
from seerdb.reports.explorer.data import current_data, let_go
from seerdb.reports.paper import NumberRequest, macro
from seerdb.reports.plots.figures import drawn
from seerdb.reports.plots.runs import PLOTS
from seerdb.reports.qa.report import QaReport
from seerdb.reports.render.table import Table
from seerdb.reports.tables import catalog
from seerdb.reports.tables.request import table_request
from tests.support.chat_server import ChatServer
from tests.support.fakes import Scorer
from tests.support.hosted_services import ask, quick_retries_and_a_key, said  # noqa: F401
from tests.support.reports import built, figure, forget, further
from tests.support.servers import serving
from tests.support.tables import question_rows, relation_rows

# Either side's score, by the names that a table with a gain gives them.
SIDES = (
    ("paired_mean", "baseline_mean"),
    ("paired_accuracy", "baseline_accuracy"),
    ("accuracy", "baseline_accuracy"),
    ("seer", "full"),
)
# What a run's row may owe to the runs beside it.
RELATIVE = {"rank", "best", "p_holm", "significant", "marks"}


class Flaky(Scorer):
    """Fails on a share of its requests."""

    def __init__(self, seed, fails):
        super().__init__(seed)
        self.fails = fails

    def score(self, image_path, question, image_bytes, options):
        if random.Random(f"{self.seed} {question} {image_bytes is None}").random() < self.fails:
            raise RuntimeError("made to fail")
        return super().score(image_path, question, image_bytes, options)


class Twice(seerdb.Method):
    policy, baseline = "again", "first"
    sql = "SELECT run, sample_id, role AS policy, prediction FROM step_answers"

    def plan(self, item, results):
        view, prompt = seerdb.views.full(item.picture), self.prompt_of(item)
        return [self.score(role, view, f"{role}: {prompt}", item.options) for role in ("first", "again")]


METHODS = {
    "qa": ("qa", "--set", "answer=likelihood", "--set", "controls=blind"),
    "own": (f"{__name__}:Twice",),
    "seer": ("seer", "--grounder", "annotated", "--set", "controls=auto_crop"),
    "recap": ("recap",),
}
RUNS = [*product(METHODS, ("whole", "failed")), *product(("qa", "own", "seer"), ["limited"])]


@pytest.fixture(scope="module", params=[0, *map(further, range(1, 4))])
def study(request, new_project):
    """Of each method, a finished run and one with failed and pending samples; and limited runs."""
    project, draw = new_project(), random.Random(request.param)
    rows = relation_rows(project.folder, images=6, seed=request.param, statements=1)
    project.add(rows=[row | {"category": draw.choice("ab")} for row in rows])
    for step, (name, kind) in enumerate(RUNS):
        method, *options = METHODS[name]
        fails = 0 if kind != "failed" else 0.05 if name == "recap" else 0.2
        options += ["--set", f"params.seed={draw.randrange(10**6)}", "--set", f"params.fails={fails}"]
        options += ["--tag", f"step={step}"]
        options += ["--limit", 3] if kind == "limited" else []
        project.run(*options, method=method, model=f"{__name__}:Flaky", name=f"{name}-{kind}", code=int(fails > 0))
    one_in = "CASE method WHEN 'recap' THEN 40 ELSE 8 END"
    forget(project, "%failed", f"hash(position, role, {request.param}) % ({one_in}) = 0")
    with project.db.open_to_read():
        yield project


def every_table(study, *runs):
    """By name."""
    with table_request({"runs": list(runs), "draws": 10}).opened(study.db) as context:
        tables = {table.name: table for table in catalog.every_table(context)}
    by_policy = {"rows": "run,policy", "baseline": "policy=full"}
    by_run = {"rows": "run", "baseline": "run=qa-whole", "cells": True}
    for name, options in {"pivot": by_policy, "cells": by_policy | {"cells": True}, "cells by run": by_run}.items():
        tables[name] = built(study, "pivot", runs=list(runs), **options)
    return tables


@pytest.fixture(scope="module")
def tables(study):
    return every_table(study)


def rows_of(tables):
    return [(name, row) for name, table in tables.items() for row in table.records()]


def right_answers(study):
    """By run and policy, of the samples that have a prediction."""
    rows = study.tuples("SELECT run, policy, sample_id, prediction = answer FROM decisions WHERE prediction NOTNULL")
    found = {}
    for name, policy, sample, is_right in rows:
        found.setdefault((name, policy), {})[sample] = is_right
    return found


def test_no_other_run_changes_a_finished_runs_own_rows(study, tables):
    alone, checked = every_table(study, "*-whole"), set()
    for name, table in alone.items():
        if "run" in table.columns and name != "compare":
            own = [column for column in table.columns if column in tables[name].columns and column not in RELATIVE]
            rows = [
                sorted(repr([row[c] for c in own]) for row in each.records() if str(row["run"]).endswith("whole"))
                for each in (table, tables[name])
            ]
            assert rows[0] == rows[1], name
            checked.add(name)
    assert checked > {"main", "qa_main", "recap_main", "policies", "leaderboard", "benchmark_scores", "curve", "cells"}


def test_a_gain_is_the_difference_of_the_two_scores_beside_it(tables):
    checked = set()
    for name, row in rows_of(tables):
        if row.get("gain") is not None:
            ours, theirs = next(sides for sides in SIDES if set(sides) <= set(row))
            assert row["gain"] == pytest.approx(row[ours] - row[theirs]), (name, row)
            checked.add(name)
    assert checked > {"main", "ablation", "policies", "qa_controls", "compare", "cells", "cells by run"}


def test_no_unfinished_run_is_ranked_bold_or_official(study, tables):
    assert study.tuples("SELECT DISTINCT status FROM decisions ORDER BY ALL") == [("done",), ("failed",), ("pending",)]
    for name, row in rows_of(tables):
        if str(row.get("run")).endswith("failed"):
            assert "incomplete" in row["marks"] or row.get("status") == "unfinished", (name, row)
            assert not any(row.get(column) for column in ("rank", "best", "official")), (name, row)
    pivot = tables["pivot"]
    bold = {pivot.rows[number][0] for (number, _), accent in pivot.accents.items() if accent.is_bold}
    assert bold and bold <= {"qa-whole", "own-whole", "recap-whole"}  # and no oracle
    ranked = {row["run"] for row in tables["leaderboard"].records() if row["rank"]}
    assert ranked == {"qa-whole", "own-whole", "recap-whole", "qa-limited", "own-limited"}
    assert study.tuples("SELECT run FROM qa_leaderboard WHERE rank IS NULL") == [("qa-failed",)]


def test_a_score_is_over_the_answered_samples(study, tables):
    right = right_answers(study)
    assert study.value("SELECT bool_and((correct IS NULL) = (status <> 'done')) FROM decisions")
    for name, policy in (("qa-failed", "direct"), ("own-failed", "again"), ("recap-failed", "direct")):
        own, seen = right[name, policy].values(), set()
        for table, row in rows_of(tables):
            is_overall = row.get("run") == name and row.get("policy", policy) == policy and not row.get("field")
            if is_overall and table in ("qa_main", "policies", "leaderboard", "benchmark_scores", "curve", "cells"):
                assert (row["n"], row["answered"]) == (18, len(own)), table
                assert row.get("score", row.get("accuracy")) == pytest.approx(100 * fmean(own)), table
                seen.add(table)
        assert len(seen) >= 5
    own = set.intersection(*(set(right["seer-failed", policy]) for policy in ("seer", "full", "marker")))
    [row] = [row for row in tables["main"].records() if (row["run"], row["family"]) == ("seer-failed", "all")]
    assert row["answered"] == len(own)
    assert row["seer"] == pytest.approx(100 * fmean(map(right["seer-failed", "seer"].get, own)))
    own, result = (
        right["qa-failed", "direct"].values(),
        json.loads(QaReport().result_file(study.db, "qa-failed", False))["metrics"],
    )
    assert (result["accuracy"], result["total"], result["complete"]) == (pytest.approx(fmean(own)), len(own), False)


def test_a_comparison_is_on_the_samples_that_both_answered(study, tables):
    right, db = right_answers(study), seerdb.connect(study.db.path)
    ours, theirs = right["qa-failed", "direct"], right["qa-whole", "direct"]
    expected = pytest.approx((len(ours), 100 * fmean(ours.values()), 100 * fmean(theirs[sample] for sample in ours)))
    [row] = study.report("compare", "--run", "qa-whole", "--run", "qa-failed")
    assert (row["answered"], row["accuracy"], row["baseline_accuracy"]) == expected and len(ours) < row["n"]
    [cell] = [cell for cell in tables["cells by run"].records() if cell["run"] == "qa-failed"]
    assert (cell["paired"], cell["paired_accuracy"], cell["baseline_accuracy"]) == expected
    found = db.stats("SELECT run, sample_id, correct FROM run_samples", against="run=qa-whole").set_index("run")
    assert tuple(found.loc["qa-failed", ["paired", "paired_mean", "baseline_mean"]]) == expected
    assert row["p"] == pytest.approx(cell["p"]) == found.p["qa-failed"]
    assert found["mean"]["qa-whole"] == pytest.approx(100 * fmean(theirs.values()))


def test_a_paper_quotes_an_unfinished_number_with_its_count(study):
    number = "{table: leaderboard, column: accuracy, where: {run: qa-failed}}"
    (path := study.folder / "paper.yaml").write_text(f"runs: qa-*\nnumbers: {{Mine: {number}}}")
    [written], own = seerdb.connect(study.db.path).paper(path), right_answers(study)["qa-failed", "direct"].values()
    assert rf"{{{100 * fmean(own):.1f}\mbox{{ ({len(own)} of 18 answered)}}}}" in written.read_text()


def test_a_failed_probe_or_control_counts_wherever_a_whole_run_is_shown(study, tables):
    board = {row["run"]: row for row in tables["leaderboard"].records()}
    for name in ("recap-failed", "qa-failed"):
        failed = study.value("SELECT count(DISTINCT sample_id) FROM steps WHERE run = ? AND status = 'failed'", name)
        left = study.value("SELECT n - finished FROM run_progress WHERE run = ?", name)
        assert (board[name]["failed"], board[name]["pending"]) == (failed, left - failed)
        with create_app(study.db).app_context():
            found = [gallery.matching(current_data(), name, {"outcome": each}) for each in ("failed", "unfinished")]
            let_go(None)
        assert [each.num_rows for each in found] == [failed, left] and left > 18 - board[name]["answered"]
    result = json.loads(QaReport().result_file(study.db, "qa-failed", False))["metrics"]
    assert (result["failed"], result["pending"]) == (failed, left - failed)
    request = NumberRequest(table="t", column="accuracy")
    table = Table("t", "", ["n", "answered", "accuracy", "marks"], [[18, 18, 0.5, "incomplete"]])
    assert "(unfinished)" in macro("Mine", request, table, {})


def test_recaps_numbers_and_figure_say_how_many_samples_are_answered(study, tables):
    count = f"{study.value('SELECT finished FROM run_progress WHERE run = ?', 'recap-failed')} of 18 answered"
    where = {"run": "recap-failed", "risk": "confidence", "coverage": "0.8"}
    request = NumberRequest(table="t", column="selective_accuracy", where=where)
    assert f"({count})" in macro("Mine", request, tables["recap_main"], {})
    assert count in figure(study, "risk_coverage", ["recap-failed"]).axes[0].get_title().replace("\n", " ")


def test_no_count_in_the_ablation_figure_covers_another(tables):
    rows = [row for row in tables["ablation"].records() if row["run"] == "seer-failed"]
    rows = [row | {"run": name, "model": name} for name in "abc" for row in rows]
    made = drawn(PLOTS["ablation"], {"ablation": Table.of_records(rows)})
    made.draw_without_rendering()
    boxes = [text.get_window_extent() for text in made.axes[0].texts]
    assert len(boxes) > 6 and not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_an_unfinished_run_is_not_exported_as_scores(study):
    out = study.folder / "scores"
    assert "recap-failed" in study.cli("export", "scores", "recap-*", "--out", out, code=1).stderr and not out.exists()


def test_smoke_tests_take_no_bold_from_the_fewer_full_runs(study):
    cells = built(study, "pivot", rows="run", cells=True, runs=["*-limited", "qa-whole", "own-whole"]).records()
    assert {cell["n"] for cell in cells if cell["best"]} == {18} and sum(cell["n"] == 3 for cell in cells) == 3


def test_a_grounders_refusals_are_counted_apart(project):
    project.add(images=3, per_image=1)
    replies = iter([said(None, refusal="No.")])
    with serving(ChatServer(lambda *_: next(replies, said("I see nothing.")))) as address:
        project.run("--grounder", "openrouter:lab/model", "--set", f"base_url={address}/v1")
    assert project.tuples("SELECT answered, valid_rate, refused FROM seer_grounding") == [(3, 0, 1)]
    assert project.value("SELECT count(DISTINCT sample_id) FROM boxes WHERE problem = 'the service refused'") == 1


def test_a_service_that_refuses_shares_answers_and_changes_its_model(project):
    def script(prompt, *_):
        reply = said(None, refusal="No.") if "number 1" in prompt else said("Yes.")
        return reply | {"model": "lab/new" if "number 2" in prompt else "lab/old", "provider": "Lab"}

    first, *others = question_rows(project.folder, 3)
    project.add(rows=[first, first | {"id": "again"}, *others])
    with serving(server := ChatServer(script)) as address:
        ask(project, address)
    [row], sent = project.report("qa_main"), len(server.requests)
    assert (row["answered"], row["accuracy"], row["refused"], row["unparsed"], row["failed"]) == (4, 75, 1, 0, 0)
    assert (sent, row["cost"], row["tokens"]) == (3, pytest.approx(sent * 0.01), sent * 102)
    assert row["marks"] == "mixed models lab/new at Lab and lab/old at Lab"
    assert project.tuples("SELECT sample_id FROM steps WHERE refusal LIKE '%No.'") == [("q1",)]
    [row] = project.report("benchmark_scores", "--run", "r")  # its dataset has no categories
    assert (row["score"], row["refused"], row["official"]) == (75, 1, False)
