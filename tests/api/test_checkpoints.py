"""Evaluating a training folder's checkpoints, with tiny real models."""

import shutil

import pytest

from seerdb.reports.plots import catalog as plotting
from seerdb.reports.tables import catalog
from tests.support.fine_tunes import save_adapter
from tests.support.project import SCORER

LIKELIHOOD = ("--set", "answer=likelihood")


def evaluate(project, folder, *options, code=0):
    """What each run computed, in order, and the command's result."""
    result = project.cli("checkpoints", "qa", folder, "--dataset", "d", *LIKELIHOOD, *options, code=code)
    lines = [line.split() for line in result.stderr.splitlines() if line.startswith("Run '") and "computed" in line]
    return {words[1].strip("':"): int(words[3]) for words in lines}, result


def name(step, training="out"):
    return f"qa-d-{training}-checkpoint-{step}-answerlikelihood"


def curve(project):
    with catalog.reporting(project.db) as context:
        return plotting.figure(context, "curve")


@pytest.mark.parametrize("steps", [[50, 100], pytest.param([50, 100, 500, 1000, 2000], marks=pytest.mark.soak)])
def test_checkpoints_give_a_curve_in_step_order_and_a_new_one_computes_only_itself(project, tiny, steps):
    project.add(images=3, per_image=2)
    out = project.folder / "out"
    for seed, step in enumerate(steps, 1):
        shutil.copytree(tiny("smolvlm", seed), out / f"checkpoint-{step}")
    computed, _ = evaluate(project, out)
    assert list(computed.items()) == [(name(step), 6) for step in steps]

    shutil.rmtree(out / "checkpoint-50")
    save_adapter(tiny("smolvlm"), out / "checkpoint-10000")
    computed, result = evaluate(project, out, "--out", project.folder / "curve.pdf")
    assert computed == {name(step): 0 for step in steps[1:]} | {name(10000): 6}
    assert name(50) in result.stdout and (project.folder / "curve.pdf").read_bytes().startswith(b"%PDF")

    steps = [*steps, 10000]
    right = dict(project.tuples("SELECT run, count(*) FILTER (prediction = answer) FROM decisions GROUP BY run"))
    expected = [100 * right[name(step)] / 6 for step in steps]
    rows = project.report("curve")
    assert [(row["training"], row["step"], row["n"]) for row in rows] == [("out", step, 6) for step in steps]
    assert [row["accuracy"] for row in rows] == pytest.approx(expected) and len(set(expected)) > 1
    [axes] = curve(project).axes
    assert list(axes.lines[0].get_xdata()) == steps and list(axes.lines[0].get_ydata()) == pytest.approx(expected)
    band = {tuple(corner) for corner in axes.collections[0].get_paths()[0].vertices}
    assert band == {(row["step"], row[end]) for row in rows for end in ("accuracy_low", "accuracy_high")}


@pytest.mark.soak
def test_a_broken_or_unfinished_checkpoint_is_named_and_taken_up_once_it_is_whole(project, tiny):
    project.add(images=2, per_image=1)
    out = project.folder / "out"
    for step in (1, 2, 3):
        shutil.copytree(tiny("smolvlm", step), out / f"checkpoint-{step}")
    for step in (1, 2):
        (out / f"checkpoint-{step}/trainer_state.json").write_text("{}")
    (out / "checkpoint-3").touch()
    weights = out / "checkpoint-1/model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:5000])
    computed, result = evaluate(project, out, code=1)
    assert computed == {name(2): 2} and name(2) in result.stdout
    assert "checkpoint-3 has no trainer_state.json" in result.stderr and "Error: checkpoint-1: " in result.stderr

    weights.write_bytes(whole)
    (out / "checkpoint-3/trainer_state.json").write_text("{}")
    assert evaluate(project, out)[0] == {name(1): 2, name(2): 0, name(3): 2}


@pytest.mark.soak
def test_folders_of_one_name_other_settings_and_renamed_runs_stay_apart(project, tiny):
    project.add(images=2, per_image=1)
    first, second = project.folder / "a/out", project.folder / "b/out"
    for seed, folder in enumerate((first, second)):
        shutil.copytree(tiny("smolvlm", seed), folder / "checkpoint-5")
    assert "2 to compute" in evaluate(project, first, "--dry-run")[1].stdout and not project.rows("FROM runs")
    assert evaluate(project, first, "--tag", "lr=0.1")[0] == {name(5): 2}
    project.cli("rename", "run", name(5), "best")
    assert evaluate(project, second)[0] == {name(5, "b-out"): 2}
    assert evaluate(project, first)[0] == {"best": 0}
    assert evaluate(project, second)[0] == {name(5, "b-out"): 0}
    assert len(evaluate(project, first, "--set", "answer_tokens=authors")[0]) == 1
    assert [(row["training"], row["variant"]) for row in project.report("curve")] == [
        ("b-out", ""),
        ("out", "answer_tokens=authors"),
        ("out", "answer_tokens=spellings"),
    ]
    assert [row["run"] for row in project.report("curve", "--tag", "lr=0.1")] == ["best"]


@pytest.mark.soak
def test_a_run_of_a_checkpoint_by_hand_is_in_the_curve_and_is_not_made_twice(project, tiny):
    project.add(images=2, per_image=1)
    folder = shutil.copytree(tiny("smolvlm"), project.folder / "out/checkpoint-7")
    project.run(*LIKELIHOOD, method="qa", model=folder, name=None)
    assert [(row["training"], row["step"]) for row in project.report("curve")] == [("out", 7)]
    assert evaluate(project, folder.parent)[0] == {"qa-d-checkpoint-7-answerlikelihood": 0}


@pytest.mark.soak
def test_tagged_runs_give_a_line_for_the_final_policy_and_one_for_the_baseline(project):
    project.add(images=4)
    for step in (20, 3):
        options = ("--grounder", "annotated", "--set", f"params.seed={step}", "--tag", f"step={step}")
        project.run(*options, "--tag", "training=mine", model=SCORER, name=f"s{step}")
    main = {row["run"]: row for row in project.report("main") if row["family"] == "all"}
    assert [(row["step"], row["policy"], row["accuracy"]) for row in project.report("curve")] == [
        (step, policy, main[f"s{step}"][policy]) for step in (3, 20) for policy in ("seer", "full")
    ]
    [axes] = curve(project).axes
    assert [list(line.get_ydata()) for line in axes.lines] == [
        [main["s3"][policy], main["s20"][policy]] for policy in ("seer", "full")
    ]


def test_bad_input_gets_one_message_before_any_checkpoint_is_read(project):
    project.add(images=1)
    out = project.folder / "out"
    (out / "checkpoint-1").mkdir(parents=True)
    for folder, options, cause in (
        (out / "absent", (), "is no folder"),
        (out / "checkpoint-1", (), "Give its parent"),
        (out, ("--dataset", "e"), "Unknown dataset 'e'"),
        (out, ("--set", "dtyp=float32"), "Did you mean 'dtype'?"),
        (out, ("--tag", "step=3"), "Leave --tag step= out"),
        (out, ("--out", "curve.tex"), "ends in .pdf"),
    ):
        assert cause in project.refused("checkpoints", "qa", folder, "--dataset", "d", *options)
