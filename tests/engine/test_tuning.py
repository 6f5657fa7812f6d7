"""Choosing tau on a development run."""

import json
import shutil

import pytest

import seerdb
from tests.support import seer_reference as reference
from tests.support.fakes import Talker
from tests.support.faults import patch_runs
from tests.support.project import SCORER, TALKER
from tests.support.tables import relation_rows

FROM_DEV = ("--set", "tau_from=d-dev")
ON_TEST = {"dataset": "d-test", "model": TALKER}


class Unversioned(Talker):
    version = None


def best_tau(project, run, default):
    samples = reference.load(project, run)
    right = {step: sum(reference.correct(s, "seer", step / 100) for s in samples) for step in range(101)}
    return min(right, key=lambda step: (-right[step], abs(step - 100 * default))) / 100


@pytest.fixture(scope="module")
def developed(new_project):
    project = new_project()
    project.add(rows=relation_rows(project.folder, images=16, per_image=4, seed=1))
    project.cli("split", "partition", "d")
    project.run(dataset="d-dev", model=TALKER, name="dev")
    return project


@pytest.fixture
def study(developed, project):
    shutil.copy(developed.db.path, project.db.path)
    return project


def test_tau_comes_from_dev_and_stays_whatever_becomes_of_it(study):
    tau = best_tau(study, "dev", 0.5)
    said = study.run(*FROM_DEV, "--set", "reciprocal=true", **ON_TEST).stderr
    assert tau != 0.5 and f"has tau {tau}, chosen on run 'dev' (32 samples)" in said
    assert study.tuples("FROM run_tuning") == [("r", f'{{"tau":{tau}}}', "dev", TALKER, "d-dev", 32, 32, [], 0)]
    samples, [overall, *_] = reference.load(study, "r"), study.report("main", "--run", "r")
    assert (overall["tau"], overall["marks"]) == (tau, "tuned on d-dev")
    assert overall["seer"] == pytest.approx(100 * sum(reference.correct(s, "seer", tau) for s in samples) / 32)
    assert all(("reverse_full" in s.nll) == reference.triggered(s, tau) for s in samples)
    sweep = study.cli("report", "sweep", "--run", "r", "--format", "latex").stdout
    assert f"& {overall['seer']:.1f} & {tau:.2f} &" in sweep

    study.cli("delete", "run", "dev")
    study.run("--limit", "1", dataset="d-dev", model=TALKER, name="tiny")
    again = study.run(*FROM_DEV, **ON_TEST).stderr
    assert f"keeps tau {tau}, though run 'tiny' would now give" in again and "computed 0 requests" in again
    study.cli("delete", "run", "tiny")
    assert "computed 0 requests" in study.cli("resume", "r").stderr
    assert "does not go with tau_from" in study.refused("resume", "r", "--set", "tau=0.99")


def test_shared_images_are_refused_and_a_stored_run_with_them_is_marked(study):
    for dataset in ("d", "d-dev"):
        said = study.run("--set", "tau_from=dev", "--limit", "2", dataset=dataset, model=TALKER, code=2)
        assert "shares 8 images with 'd-dev'" in said.stderr
    study.run(*FROM_DEV, "--limit", 1, **ON_TEST)
    study.cli("delete", "run", "dev")
    patch_runs(study, "provenance", {"tuned": {"shared_images": 8}})
    study.cli("resume", "r")
    assert "tuned on d-dev, leak of 8 images" in study.report("main", "--run", "r")[0]["marks"]


def test_a_development_run_that_does_not_fit(study, monkeypatch):
    def refusal(*settings, model=TALKER):
        return study.run(*settings, dataset="d-test", model=model, code=2).stderr

    assert "padding: 0.7 there, 0.2 here" in refusal(*FROM_DEV, "--set", "padding=0.2")
    assert "no run with this model" in refusal(*FROM_DEV, model=SCORER)
    assert "Did you mean 'd-dev'" in refusal("--set", "tau_from=d-dew")
    assert "does not go with tau_from" in refusal(*FROM_DEV, "--set", "tau=0.99")
    monkeypatch.setenv("FAKE_FAIL", "Where is")
    study.run("--limit", "2", dataset="d-dev", name="broken", code=1)
    assert "'broken' is incomplete" in refusal(*FROM_DEV, model=SCORER)


def test_a_development_run_of_another_model_under_the_same_name_is_not_taken(study):
    def refusal(*settings):
        return study.run(*FROM_DEV, *settings, **ON_TEST, code=2).stderr

    assert "'dev', differs in:\n  model's arguments.seed: not set there, 4 here" in refusal("--set", "params.seed=4")
    patch_runs(study, "settings", {"version": None})  # as in a run from before that setting
    assert "version: None there, 'b' here" in refusal("--set", "version=b")
    patch_runs(study, "provenance", {"model": {"code": "before an edit", "arguments": {"seed": 4}}})
    assert all(part in refusal() for part in ("code: 'before an edit' there", "seed: 4 there, not set here"))


def test_one_model_is_known_as_an_object_and_through_a_bundle(study):
    seerdb.connect(study.db.path).run("seer", "d-dev", Talker(seed=4), name="object", limit=2)
    study.run("--set", "params.seed=4", "--set", "params.ties=false", *FROM_DEV, "--limit", 1, **ON_TEST)
    assert study.tuples("SELECT dev_run, dev_differences FROM run_tuning") == [("object", [])]

    local = ("--set", f"params.seed={study.folder}/weights", "--limit", 1)
    study.run(*local, dataset="d-dev", model=TALKER, name="local")
    study.cli("export", "bundle", "local", "--out", study.folder / "bundle")
    study.cli("delete", "run", "local", "r")
    study.cli("load-bundle", study.folder / "bundle")
    study.run(*local, *FROM_DEV, **ON_TEST)
    assert study.tuples("SELECT detail FROM run_marks WHERE mark = 'tuned'") == [("on 1 of 32 in d-dev",)]


def test_tau_follows_recomputed_answers(study):
    def chosen(run):
        query = "SELECT dev_run, tau, detail FROM run_tuning JOIN runs USING (run) JOIN run_marks USING (run)"
        return study.tuples(f"{query} WHERE mark = 'tuned' AND run = ?", run)

    old = best_tau(study, "dev", 0.5)
    said = study.run(*FROM_DEV, "--limit", 1, "--recompute", **ON_TEST).stderr
    assert "answers: the first there" in said and chosen("r") == [("dev", old, "on d-dev with another model")]
    study.run("--limit", 1, "--recompute", dataset="d-dev", model=TALKER, name="fresh")
    new = best_tau(study, "fresh", 0.5)
    study.run(*FROM_DEV, "--limit", 1, name="later", **ON_TEST)
    assert new != old and chosen("later") == [("fresh", new, "on 1 of 32 in d-dev")]
    study.cli("delete", "run", "dev")
    study.cli("resume", "r", "--recompute")
    assert chosen("r")[0][:2] == ("fresh", new)


def test_the_mark_says_when_the_development_run_is_small_or_another(study):
    study.run("--limit", "3", dataset="d-dev", name="pilot")
    test = {"dataset": "d-test"}
    assert "only 3 of the 32" in study.run(*FROM_DEV, "--limit", "1", name="small", **test).stderr
    study.run("--set", "tau_from=dev", "--limit", "1", name="model", **test)
    other = study.run("--set", "tau_from=dev", "--grounder", "annotated", "--limit", "1", model=TALKER, **test)
    assert "grounder: 'self' there, 'annotated' here" in other.stderr
    assert dict(study.tuples("SELECT run, detail FROM run_marks WHERE mark = 'tuned'")) == {
        "small": "on 3 of 32 in d-dev",
        "model": "on d-dev with another model",
        "r": "on d-dev with other settings",
    }


def test_an_experiment_tunes_each_run_on_its_own_twin(project):
    project.add(rows=relation_rows(project.folder, images=8, per_image=4, seed=1))
    halves = [{"name": side, "split": side, "source": "d", "dev_share": 0.6} for side in ("dev", "test")]
    runs = [
        {"method": "seer", "name": f"{side}-{label}", "grounder": grounder, "datasets": [side], "settings": settings}
        for side, settings in (("test", {"tau_from": "dev"}), ("dev", {}))
        for label, grounder in (("scan", "self"), ("boxes", TALKER))
    ]
    grid = project.folder / "grid.yaml"
    grid.write_text(json.dumps({"datasets": halves, "models": [SCORER], "runs": runs}))
    assert project.cli("run", grid, "--dry-run").stdout.count("dry run") == 4
    project.cli("run", grid)
    assert project.tuples("SELECT run, dev_run, dev_n, tau FROM run_tuning JOIN runs USING (run) ORDER BY run") == [
        (f"test-{label}", f"dev-{label}", 20, best_tau(project, f"dev-{label}", default))
        for label, default in (("boxes", 0.5), ("scan", 0.25))
    ]
    assert project.cli("run", grid).stderr.count("computed 0 requests") == 4
    project.cli("run", grid, "--recompute")
    assert project.tuples("SELECT DISTINCT dev_differences FROM run_tuning") == [([],)]
    grid.write_text(grid.read_text().replace("0.6", "0.7", 1))
    assert "halves of 'd' would overlap" in project.refused("run", grid)


def test_a_run_from_before_a_prompt_was_added_does_not_differ_in_it(study):
    patch_runs(study, "settings", {"tau_from": None, "prompts": {"detect": None}})
    study.run("--set", "tau=0.9", dataset="d-dev", model=TALKER)
    rows = json.loads(study.cli("diff", "dev", "r", "--format", "json").stdout)
    assert [row["name"] for row in rows if row["part"] == "setting"] == ["tau"]
    assert "prompts" not in study.refused("report", "pivot") + study.cli("report", "--format", "latex").stdout


def test_two_runs_of_a_model_with_no_version_do_not_differ_in_their_answers(study):
    for dataset, more in (("d-dev", ()), ("d-test", FROM_DEV)):
        study.run(*more, "--limit", 1, dataset=dataset, model=f"{__name__}:Unversioned", name=dataset + "!")
    assert study.value("SELECT count(DISTINCT provenance ->> '$.answers.model') FROM runs") == 2
    assert study.tuples("SELECT dev_run, dev_differences FROM run_tuning") == [("d-dev!", [])]
