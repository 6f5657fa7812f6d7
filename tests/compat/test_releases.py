"""What a release stored opens whole, and resumes or is refused with a remedy. Each release made its own study."""

import re
import shutil
from pathlib import Path
from unittest import mock

import pytest

import seerdb
from seerdb.store.database import Database
from seerdb.store.spool import Spool
from tests.compat import observe
from tests.compat.keep import RELEASES
from tests.compat.observe import command, select

# These say what today's seerdb thinks of a run, not what the run stored.
_VERDICTS = ("FROM run_marks", "FROM benchmark_scores", "FROM qa_leaderboard", "FROM seer_efficiency")
_NEW_CHECKS = (
    "every_target_is_filled",
    "verdicts stored twice",
    "verdicts on no sample",
    "labels stored twice",
    "labels on unknown samples",
)
# Releases up to 4b53dd4 guessed these files' encodings.
_ENCODINGS = {
    "import table windows.csv --name windows": " --encoding cp1252",
    "import table unmarked.csv --name unmarked": " --encoding utf-16-le",
}
_FIRST = RELEASES / "2948cd4.tar.xz"
# What each release stored is opened in every run of the tests. Going on with the first one's is left to `make soak`.
going_on = pytest.mark.parametrize(
    "release",
    [
        pytest.param(each, marks=pytest.mark.soak if each == _FIRST else ())
        for each in sorted(RELEASES.glob("*.tar.xz"))
    ],
    indirect=True,
    ids=lambda path: path.name.split(".")[0],
)


def assert_rows(expected, db=observe.DATABASE):
    select("SELECT 1", db)  # which upgrades the file and stores its spool
    with Database(db).open_to_read():  # which spares each query an opening
        for query, rows in expected.items():
            if not any(verdict in query for verdict in _VERDICTS):
                assert [row for row in select(query, db) if not any(new in str(row) for new in _NEW_CHECKS)] == rows, (
                    query
                )


def assert_done_or_refused(line, done):
    result = command(line, code=None)
    is_refused = result.exit_code == 2 and re.search("--name|--allow-short", result.stderr)
    assert is_refused or (result.exit_code == 0 and re.search(done, result.output)), f"{line}\n{result.output}"


def test_the_database_opens_whole(pins):
    assert_rows(pins["rows"])
    command("check")
    for run, sample, pixels in pins["pixels"]:
        assert observe.view_pixels(run, sample) == pixels, (run, sample)
    drawn = {role for *_, pixels in pins["pixels"] for role in pixels}
    assert {"full", "marker", "auto_crop", "graph_of_mark", "scan_object_y2"} <= drawn
    assert any(role.startswith("recap_vcd") for role in drawn)


@going_on
def test_every_run_resumes_with_its_stored_answers(pins):
    command("check")
    misread = "SELECT run FROM run_marks WHERE mark IN ('earlier boxes', 'dark images')"
    runs = select(f"SELECT run FROM runs WHERE run NOT IN ('loaded', 'half-done', 'token') EXCEPT {misread}")
    db = seerdb.connect(observe.DATABASE)
    with mock.patch.object(Spool, "add_results", side_effect=AssertionError("it computed something")):
        for row in runs:
            db.resume(row["run"])  # which prints no table, as each command of the next test does
    assert_rows({query: rows for query, rows in pins["rows"].items() if query.endswith(("steps", "decisions"))})
    [state] = select("SELECT failed FROM run_progress WHERE run = 'half-done'")
    assert state["failed"] and f"computed {state['failed']} requests" in command("resume half-done").stderr


@going_on
def test_each_command_finds_what_it_stored_or_is_refused_with_a_remedy(pins):
    for line in pins["imports"]:
        assert_done_or_refused(line + _ENCODINGS.get(line, ""), "nothing changed")
    for line in (*pins["runs"], *pins.get("stored_runs", ())):
        assert_done_or_refused(line, "computed 0 requests")
    command("audit load cards")
    assert_rows({query: rows for query, rows in pins["rows"].items() if query.endswith(("samples", "decisions"))})


def test_the_spool_is_stored_whole(pins):
    shutil.copytree("spool", f"{observe.DATABASE}.spool", dirs_exist_ok=True)
    assert_rows(pins["spool"]["rows"])
    assert_done_or_refused("resume spooled", "computed 0 requests")


def test_the_bundle_loads_whole(pins):
    command("load-bundle bundle", db="loaded.duckdb")
    assert_rows(pins["bundle_rows"], "loaded.duckdb")
    assert "loaded\n" not in command("load-bundle bundle").stdout


@pytest.mark.parametrize("release", [_FIRST], indirect=True, ids=["2948cd4"])
def test_what_was_stored_under_a_fault_stays_and_is_named(pins):
    boxes = "SELECT sample_id, entity, x1, y1, x2, y2, valid FROM boxes WHERE run = 'y-first'"
    before = select(boxes)
    assert "new --name" in command("resume y-first --set controls=auto_crop", code=2).stderr
    assert select(boxes) == before and "earlier boxes" in command("report ablation --run y-first").stdout
    [dark] = select("SELECT run FROM runs WHERE dataset = 'deep'")
    assert "new --name" in command(f"resume {dark['run']}", code=2).stderr
    assert "dark images in 1" in command(f"report qa_main --run {dark['run']}").stdout
    checked = command("check").stdout
    assert "'y-first' is marked 'earlier boxes'" in checked and "is marked 'dark images'" in checked
    again = "run qa --dataset deep --model kept_models:Writer --name bright"
    assert "computed 1 request" in command(again).stderr

    command("resume late-version")
    Path("weights.txt").write_text("second")
    assert "version: was 'first', now 'second'" in command("resume late-version", code=2).stderr

    from kept_models import Tok

    db = seerdb.connect(observe.DATABASE)  # that release overlooked the argument, which is watched from now on
    db.resume("token", model=Tok("no"))
    with pytest.raises(seerdb.InputError, match="answer_token: was 'no', now 'yes'"):
        db.resume("token", model=Tok("yes"))
