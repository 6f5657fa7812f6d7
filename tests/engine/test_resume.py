"""Caching, resuming, retrying and stopping."""

import json
import shutil
import signal

import pytest

from seerdb.engine.rechecking import RECHECKED
from seerdb.store.spool import Spool
from tests.support.faults import RUN
from tests.support.project import SCORER, TALKER, wait_until
from tests.support.tables import relation_rows, write_image


@pytest.mark.parametrize("shares", [[0.5], pytest.param([0.2, 0.5, 0.8], marks=pytest.mark.soak)])
def test_kills_end_as_one_run_and_lose_only_the_batch_in_flight(project, new_project, shares):
    clean = new_project()
    clean.add(images=3)
    clean.run()
    needed = project.calls()
    project.log.unlink()
    project.add(images=3)

    for calls in (int(len(needed) * share) for share in shares):
        process = project.spawn(*RUN, env={"FAKE_LATENCY": "0.01"})
        wait_until(lambda calls=calls: len(project.calls()) >= calls)
        process.kill()
        process.communicate()
        assert "incomplete" in project.cli("report").stdout
    project.cli("resume", "r")

    assert project.content() == clean.content()
    largest_batch = project.value(
        "SELECT max(n) FROM (SELECT count(DISTINCT request) n FROM _steps "
        "JOIN _run_samples USING (run_id, position) GROUP BY image_id, recipe)"
    )
    assert set(project.calls()) == set(needed)
    assert len(project.calls()) <= len(needed) + len(shares) * (largest_batch + RECHECKED)
    assert project.tuples("SELECT planned, done, computed, complete FROM run_progress") == [(*[len(needed)] * 3, True)]


@pytest.mark.parametrize(
    ("stop", "code"), [pytest.param(signal.SIGINT, 130, marks=pytest.mark.soak), (signal.SIGTERM, 143)]
)
def test_a_signal_flushes_and_says_how_to_resume(project, stop, code):
    project.add(images=8)
    process = project.spawn(*RUN, env={"FAKE_LATENCY": "0.01"})
    wait_until(lambda: len(project.calls()) > 60)
    process.send_signal(stop)
    _, errors = process.communicate()

    assert process.returncode == code
    assert "seerdb resume r" in errors and "Traceback" not in errors
    assert not Spool(project.db).files()
    done, finished, n = project.tuples("SELECT done, finished, n FROM run_progress")[0]
    assert done >= 50 and 0 < finished < n


def test_repeating_computes_nothing_and_changing_tau_loads_nothing(project):
    project.add()
    project.run()
    assert "computed 0 requests" in project.run().stderr
    project.log.unlink()
    project.run("--set", "tau=0.05", name="other")

    assert not project.log.exists()
    assert project.tuples("SELECT computed, complete FROM run_progress WHERE run = 'other'") == [(0, True)]
    columns = "sample_id, source, prediction, correct"
    swept = project.tuples(f"SELECT {columns} FROM seer_at(0.05) WHERE run = 'r' ORDER BY ALL")
    decided = project.tuples(f"SELECT {columns} FROM decisions WHERE run = 'other' AND policy = 'seer' ORDER BY ALL")
    assert swept == decided


def test_the_same_name_with_other_settings_is_refused_with_the_difference(project):
    project.add(images=1, per_image=1)
    project.run()
    assert "tau: was 0.25, now 0.6" in project.refused(*RUN, "--set", "tau=0.6")
    assert "prompts.full: was" in project.refused(*RUN, "--set", "prompt.full={subject} or {object}?")
    assert "params.seed" in project.refused(*RUN, "--set", "params.seed=2")


def test_unnamed_runs_resume_by_command_and_differ_by_setting(project):
    project.add(images=1, per_image=1)
    for extra in ((), ("--set", "tau=0.6"), ("--grounder", "annotated"), ("--set", "controls=auto_crop")):
        project.run(*extra, name=None)
    names = [name for (name,) in project.tuples("SELECT run FROM runs ORDER BY run")]
    assert names == ["seer-d-Scorer", "seer-d-Scorer-annotated", "seer-d-Scorer-tau0.6"]


def test_raising_the_limit_and_appending_rows_compute_only_what_is_new(project):
    rows = relation_rows(project.folder, images=4)
    project.add(rows=rows[:9])
    project.run("--limit", "4")
    project.cli("resume", "r", "--limit", "9")
    project.add(rows=rows)
    project.run()
    assert project.value("SELECT n FROM runs") == 12
    planned = project.value("SELECT planned FROM run_progress")
    assert len(project.calls()) - 2 * RECHECKED == len(set(project.calls())) == planned


@pytest.mark.parametrize("knob", ["FAKE_FAIL", "FAKE_NAN"])
def test_failures_are_recorded_left_unscored_and_retried(project, monkeypatch, knob):
    project.add(images=4)
    with monkeypatch.context() as failing:
        failing.setenv(knob, "a cat in")
        errors = project.run(code=1).stderr
    assert "seerdb resume r" in errors and ("made to fail" in errors or "not a finite number" in errors)

    with_cat = project.value("SELECT count(*) FROM samples WHERE 'cat' IN (subject, object)")
    main = project.report()[0]
    assert (main["n"], main["failed"], main["pending"], main["marks"]) == (12, with_cat, 0, "incomplete")
    unscored = "SELECT count(*) FROM decisions WHERE policy = 'seer' AND prediction IS NULL AND correct IS NULL"
    assert project.value(unscored) == with_cat > 0
    assert "failed: " in project.cli("status", "r").stdout

    project.cli("resume", "r")
    assert project.tuples("SELECT failed, pending, complete FROM run_progress") == [(0, 0, True)]


def test_a_missing_or_changed_image_fails_its_requests_until_it_is_back(project):
    project.add()
    images = [project.folder / name for name in ("0.png", "1.png")]
    originals = [image.read_bytes() for image in images]
    images[0].unlink()
    write_image(images[1], seed="another")
    errors = project.run(code=1).stderr
    assert "0.png cannot be read" in errors and "1.png has changed" in errors
    assert project.value("SELECT finished FROM run_progress") == 3

    for image, data in zip(images, originals, strict=True):
        image.write_bytes(data)
    project.run()
    write_image(images[1], seed="another")
    assert "changed after dataset 'd' was imported" in project.run(name="cached", code=1).stderr


def test_moved_images_are_found_again_with_nothing_recomputed(project, tmp_path):
    project.add()
    project.cli("split", "balance", "d", "--name", "part")
    project.run("--limit", "3")
    for image in project.folder.glob("*.png"):
        shutil.move(image, tmp_path)
    assert "missing" in project.refused("relocate", "d", "--images", project.folder)
    assert "d, part" in project.cli("relocate", "d", "--images", tmp_path).stdout
    project.run()
    assert len(project.calls()) == len(set(project.calls())) + RECHECKED


def test_dry_run_counts_and_writes_nothing(project):
    project.add()
    forecast = project.run("--grounder", "annotated", "--dry-run").stdout
    assert not project.rows("FROM runs") and not project.log.exists()
    project.run("--grounder", "annotated")
    planned = project.value("SELECT planned FROM run_progress")
    assert f"to compute       {planned} requests" in forecast and "image encodings  12" in forecast
    forecast = project.run("--grounder", "annotated", "--dry-run", name="new").stdout
    assert f"cached           {planned} requests" in forecast


def test_gold_answers_change_no_request_and_options_no_grounding_request(project):
    rows = relation_rows(project.folder, images=2, statements=0.3)
    assert {"options" in row for row in rows} == {True, False}

    def other_answer(row):
        return row | {"answer": next(o for o in row.get("options", ["yes", "no"]) if o != row["answer"])}

    def other_options(row):
        return row | ({"options": ["near", "far"], "answer": "far"} if "options" in row else {"relation": "near"})

    requests = {}
    for name, change in (("d", dict), ("gold", other_answer), ("options", other_options)):
        project.add(name, [change(row) for row in rows])
        for model in (SCORER, TALKER):
            run = f"{name}-{model}"
            project.run("--set", "controls=all", "--set", "reciprocal=true", dataset=name, model=model, name=run)
            requests[name, model] = set(project.tuples("SELECT sample_id, role, request FROM steps WHERE run = ?", run))
    for model in (SCORER, TALKER):
        grounding = {step for step in requests["d", model] if step[1].startswith(("scan", "ground"))}
        assert requests["gold", model] == requests["d", model]
        assert requests["options", model] & requests["d", model] == grounding != set()


def test_a_transfer_grounder_serves_every_model(project):
    project.add()
    for seed in (1, 2):
        project.run("--grounder", TALKER, "--set", f"params.seed={seed}", name=f"r{seed}")
    assert project.log.read_text().splitlines().count("load") == 3
    assert project.tuples("SELECT DISTINCT run FROM steps WHERE role = 'ground' AND computed") == [("r1",)]
    assert project.content("r1")["boxes"] == project.content("r2")["boxes"]
    assert project.content("r1")["option_scores"] != project.content("r2")["option_scores"]
    project.cli("resume", "r2")


def test_adding_controls_to_a_finished_run_computes_only_what_is_new(project):
    project.add(images=4)
    project.run(model=TALKER)
    project.run("--set", "controls=auto-crop", model=TALKER)
    project.cli("resume", "r", "--set", "controls=wrong_pair", "--set", "reciprocal=true")
    assert project.value("SELECT computed FROM run_progress") == len(project.calls()) - 2 * RECHECKED
    assert json.loads(project.value("SELECT settings FROM runs"))["controls"] == ["auto_crop", "wrong_pair"]

    project.run("--set", "controls=auto_crop,wrong_pair", "--set", "reciprocal=true", model=TALKER, name="at once")
    assert project.content("at once") == project.content()
    assert project.value("SELECT computed FROM run_progress WHERE run = 'at once'") == 0


def test_parsing_replies_again_needs_no_new_grounding(project):
    project.add()
    project.run(model=TALKER)
    prompt = json.loads(project.value("SELECT settings FROM runs"))["prompts"]["boxes_thousandths"]
    settings = ("--set", "box_format=fractions", "--set", f"prompt.boxes_fractions={prompt}")
    project.run(*settings, model=TALKER, name="again")
    assert project.tuples("SELECT DISTINCT valid FROM boxes WHERE run = 'again'") == [(False,)]
    assert project.value("SELECT computed FROM run_progress WHERE run = 'again'") == 0
