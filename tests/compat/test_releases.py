"""The two promises, against studies that each release made itself."""

import shutil
from pathlib import Path

import pytest

import seerdb
from tests.compat import observe
from tests.compat.observe import command, select

REQUESTS = "SELECT run, sample_id, role, request, prompt FROM steps"


def assert_rows(expected, db=observe.DATABASE):
    for query, rows in expected.items():
        assert select(query, db) == rows, query


def assert_computes_nothing(line):
    forecasts = [text for text in command(f"{line} --dry-run").stdout.splitlines() if "to compute" in text]
    assert {text.split()[2] for text in forecasts} == {"0"}, line
    assert command(line).stderr.count("computed 0 requests") == len(forecasts), line


def test_the_database_opens_with_the_same_rows(pins):
    assert_rows(pins["rows"])
    command("check")


def test_each_command_finds_its_dataset_or_run_and_computes_nothing(pins):
    for line in pins["imports"]:
        assert "nothing changed" in command(line).stdout, line
    for line in (*pins["runs"], *pins["stored_runs"]):
        assert_computes_nothing(line)
    for run in pins["runs"].values():
        assert "computed 0 requests" in command(f"resume {run}").stderr
    from kept_models import Writer

    assert seerdb.connect().run("qa", "questions", Writer(4)) == pins["run_of_object"]
    command("audit load cards")
    unchanged = {query: rows for query, rows in pins["rows"].items() if not query.endswith("FROM runs")}
    assert_rows(unchanged)
    assert len(select("SELECT run FROM runs")) == len(
        next(rows for q, rows in pins["rows"].items() if q not in unchanged)
    )


def test_new_runs_have_the_same_default_names_and_request_keys(pins):
    before = select(REQUESTS)
    for run in pins["runs"].values():
        command(f"delete run {run}")
    for line, run in pins["runs"].items():
        assert f"Run '{run}': computed 0 requests" in command(line).stderr, line
    assert select(REQUESTS) == before


def test_new_imports_have_the_same_digests(pins):
    query = "SELECT dataset, summary ->> 'content_sha256' AS digest FROM datasets"
    kept = select(query)
    command("run grid.yaml --dry-run", db="new.duckdb")
    for line in pins["imports"]:
        if not line.endswith(("letters", "choices")):  # a new import may read more of their columns
            command(line, db="new.duckdb")
    assert [row for row in select(query, "new.duckdb") if row not in kept] == []


def test_a_half_done_run_computes_only_the_rest(pins):
    [state] = select("SELECT failed FROM run_progress WHERE run = 'half-done'")
    assert state["failed"] and f"computed {state['failed']} requests" in command(pins["failing"]).stderr


def test_every_stored_view_redraws_with_the_same_pixels(pins):
    for run, sample, pixels in pins["pixels"]:
        assert observe.view_pixels(run, sample) == pixels, (run, sample)
    drawn = {role for *_, pixels in pins["pixels"] for role in pixels}
    assert {"full", "marker", "auto_crop", "graph_of_mark", "scan_object_y2"} <= drawn
    assert any(role.startswith("recap_vcd") for role in drawn)


def test_the_spool_is_stored_whole(pins):
    shutil.copytree("spool", f"{observe.DATABASE}.spool", dirs_exist_ok=True)
    assert_rows(pins["spool"]["rows"])
    assert_computes_nothing(pins["spool"]["command"])


def test_the_bundle_loads_whole(pins):
    command("load-bundle bundle", db="loaded.duckdb")
    assert_rows(pins["bundle_rows"], "loaded.duckdb")
    assert "loaded\n" not in command("load-bundle bundle").stdout


def test_every_public_name_is_still_there(pins):
    assert set(pins["names"]) - set(observe.public_names()) == set()
    assert [module for module in pins["modules"] if not observe.is_importable(module)] == []
    columns = observe.report_columns()
    for table, released in pins["report_columns"].items():
        if table == "audit_agreement":
            released = released[:-1]  # its marks, which were other runs'
        assert [column for column in columns[table] if column in released] == released, table


def test_runs_whose_models_the_release_saw_only_in_part_go_on_and_are_watched(pins):
    assert "version: was '1', now 'first'" in command("resume late-version").stderr
    assert "Warning" not in command("resume late-version").stderr
    Path("weights.txt").write_text("second")
    assert "version: was 'first', now 'second'" in command("resume late-version", code=2).stderr
    assert "computed 3 requests" in command("resume late-version --recompute").stderr

    from kept_models import Tok

    db, before = seerdb.connect(), select(REQUESTS)
    db.run("qa", "questions", Tok("no"), name="token")
    db.resume(pins["run_of_object"])
    assert select(REQUESTS) == before
    with pytest.raises(seerdb.InputError, match="answer_token: was 'no', now 'yes'"):
        db.run("qa", "questions", Tok("yes"), name="token")


def test_stored_boxes_stay_and_check_names_those_that_would_now_be_read_differently(pins):
    boxes = "SELECT sample_id, entity, x1, y1, x2, y2, valid FROM boxes WHERE run = '{}'"
    before = select(boxes.format("y-first"))
    command("resume y-first --set controls=auto_crop")
    assert select(boxes.format("y-first")) == before
    command("run seer --dataset pairs --model kept_models:YFirst --name afresh")
    assert select("SELECT bool_or(computed) AS any FROM steps WHERE run = 'afresh' AND role = 'ground'") == [
        {"any": False}
    ]
    moved = {row["sample_id"] for row in select(boxes.format("afresh")) if row["valid"] and row not in before}
    named = command("check").stdout.partition("read differently")[2].partition("These runs")[0].splitlines()[3:]
    assert moved and {tuple(line.split()[:2]) for line in named} == {("y-first", sample) for sample in moved}


def test_only_the_requests_on_images_that_were_drawn_black_have_new_keys(pins):
    line = "run qa --dataset deep --model kept_models:Writer"
    assert "nearly black" in command(line).stderr and "nearly black" in command("check").stdout
    assert "nearly black" not in command(f"{line} --name grey").stderr
    assert select("SELECT sample_id FROM steps WHERE run = 'grey' AND computed") == [{"sample_id": "twelve"}]
