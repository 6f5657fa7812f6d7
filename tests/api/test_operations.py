"""Each operation from Python. What it does in hard cases is tested with its subject, through its command."""

import csv
import json
import logging
import shutil
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import pytest

import seerdb
from seerdb.reports.audits.cards import COLUMNS, GROUNDING_LABELS
from tests.support.project import SCORER, TALKER


@pytest.fixture(scope="module")
def original(new_project):
    project = new_project()
    project.add(images=4, per_image=2)
    db = seerdb.connect(project.db.path)
    db.run("seer", "d", TALKER, name="seer", tags={"phase": "final"})
    db.run("recap", "d", SCORER, name="recap", limit=2)
    return project


@pytest.fixture
def db(original, tmp_path, monkeypatch):
    """A copy to change, in the current folder."""
    monkeypatch.chdir(tmp_path)
    return seerdb.connect(shutil.copy(original.db.path, "study.duckdb"))


def test_a_benchmark_or_an_entry_needs_no_name(
    db,
    original,
):
    benchmarks = db.benchmarks().set_index("name")
    assert benchmarks.samples["cvbench"] == 2638 and benchmarks.entry["cvbench"].is_file()
    with pytest.raises(seerdb.InputError, match=r"absent"):  # its path, and not its lack of a name
        db.import_dataset("cvbench", "absent")
    with pytest.raises(seerdb.InputError, match="needs a name"):
        db.import_dataset("table", original.folder / "d.jsonl")
    summary = db.import_dataset("table", original.folder / "d.jsonl", name="d")
    assert (summary.name, summary.state, summary["kept"]) == ("d", "unchanged", 8)


def test_relocating(db, original, tmp_path):
    with pytest.raises(seerdb.InputError, match="4 images of 'd' are missing"):
        db.relocate("d", ".")
    for image in original.folder.glob("*.png"):
        shutil.copy(image, tmp_path)
    assert db.relocate("d", ".") == ["d", "d:statements"]


def test_a_split_is_made_audited_and_rebuilt(db):
    even = db.split("balance", "d", name="f", per_relation=1, manifest="f.json")
    assert set(even["relations"].values()) == {1} and db.audit_split("f").passed.all()
    assert db.rebuild_split("f.json", name="again")["content_sha256"] == even["content_sha256"]
    with pytest.raises(seerdb.SeerdbError, match="breaks: no image of d") as failure:
        db.audit_split("f", exclude="d")
    assert failure.value.result.set_index("invariant").violations["no image of d"] == even["images"]

    halves = db.split("partition", "d", manifests="halves")
    assert [half.name for half in halves.values()] == ["d-dev", "d-test"]
    assert db.split("test", "d", name="t")["content_sha256"] == halves["test"]["content_sha256"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda db: db.split("balanse", "d", name="x"), "Did you mean 'balance'?"),
        (lambda db: db.split("balance", "d"), "needs a `name`"),
        (lambda db: db.split("balance", "d", name="x", per_relation=0), "must be 1 or more"),
        (lambda db: db.split("relations", "d", name="x", seed=1), "`seed` has no effect on the split relations"),
        (lambda db: db.resume("seer", tau=0.1, settings={"tau": 0.2}), "both in `settings` and as a keyword"),
        (lambda db: db.run("qa", "d", TALKER, dry_run=True, output="x"), "no effect with `dry_run`"),
        (lambda db: db.report(format="csv", show_sql=True), "no effect with `show_sql`"),
        (lambda db: db.export_bundle([], "x"), "No run is chosen"),
        (lambda db: db.delete("run"), "No run is chosen"),
        (lambda db: db.delete("run", "*"), "Nothing was deleted"),
        (lambda db: db.delete("dataset", "d", purge=True), "are for runs"),
        (lambda db: db.remove("run", "seer"), "Unknown kind 'run'"),
        (lambda db: db.view(port=70_000), "no port 70000"),
    ],
)
def test_bad_input_is_refused(db, call, message):
    with pytest.raises(seerdb.InputError) as refusal:
        call(db)
    assert message in str(refusal.value)


def test_a_dry_run_counts_and_status_tells_the_errors(db, monkeypatch):
    assert db.resume("seer", dry_run=True)["to_compute"] == 0
    assert db.run("qa", "d", TALKER, name="qa", dry_run=True)["to_compute"] == 8
    monkeypatch.setenv("FAKE_FAIL", "")
    with pytest.raises(seerdb.SeerdbError, match="made to fail"):
        db.run("qa", "d", TALKER, name="qa", limit=2)
    status = db.status(["seer", "qa"])
    assert list(status.state) == ["complete", "incomplete"]
    assert list(status.errors) == [{}, {"RuntimeError: made to fail": 2}]


def test_the_demo_prints_nothing_and_logs_its_progress(db, capsys, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("seerdb"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "seerdb"):
        run = db.demo(TALKER, quiet=True)
    assert "Drew 12 questions" in caplog.text and f"Run '{run}': computed" in caplog.text
    assert capsys.readouterr() == ("", "")


def test_a_sample_prints_as_the_command_does_and_displays_with_its_views(db, original, tmp_path):
    shown = db.show("seer", "s0", out="views")
    assert str(shown) == original.cli("show", "seer", "s0").stdout and (tmp_path / "views/full.png").is_file()
    html = shown._repr_html_()
    assert "<figcaption>" in html and "data:image/png" in html and '"bbox_2d' not in html.partition("<pre>")[2]


def test_a_report_as_text_and_as_files(db, tmp_path):
    assert {"main", "pivot"} <= set(db.tables().name)
    assert db.report("main", "seer", show_sql=True).startswith("-- main\n")
    [file] = db.write_report("tables/main.tex", "main", "seer", caption="Mine")
    assert file.read_text() == db.report("main", "seer", format="latex", caption="Mine")
    files = db.write_report("folder", "policies", "seer", format="csv")
    assert [file.name for file in files] == ["policies.csv"] and (tmp_path / files[0]).is_file()
    assert db.write_report("sweep.pdf", "sweep", "seer")[0].read_bytes().startswith(b"%PDF")
    file = db.stats("SELECT run, sample_id, correct FROM run_samples", "seer", out="stats.json")
    assert json.loads(file.read_text())[0]["n"] == 8


def test_bundles_and_scores_travel(db):
    other, bundle = seerdb.connect("other.duckdb"), db.export_bundle([], "bundle", tags={"phase": "final"})
    assert db.audit_release(bundle) > 1
    assert (other.load_bundle(bundle), db.load_bundle(bundle)) == ({"seer": "loaded"}, {"seer": "unchanged"})
    [file] = db.export_scores("recap", "probe_scores.jsonl")
    loaded = other.load_scores(file, name="theirs", model="m")
    assert (loaded["run"], loaded["probes"], loaded["is_new"]) == ("theirs", len(file.read_text().splitlines()), True)


def test_an_audit_is_built_loaded_and_deleted(db):
    audit = db.build_audit("grounding", "seer", "synthetic", n=3)
    for sheet in audit["folder"].glob("sheet_?.csv"):
        rows = [
            row | dict.fromkeys(COLUMNS["grounding"], GROUNDING_LABELS[0])
            for row in csv.DictReader(sheet.read_text("utf-8-sig").splitlines())
        ]
        sheet.write_text("".join(",".join(cells) + "\n" for cells in (rows[0], *map(dict.values, rows))))
    assert db.load_audit("synthetic", check="A")["cards"] == sum(audit["cards"].values()) == 3
    assert set(db.load_audit("synthetic", allow_identical=True).agreement) == {100}
    db.delete("audit", "synthetic")
    assert db.sql("FROM audit_agreement").empty


def test_deleting_checking_and_a_snapshot(db):
    copy = seerdb.connect(db.snapshot("copy.duckdb"))
    db.delete("table", db.add("table", "SELECT 1 AS one", name="one"))
    assert db.delete("run", tags="phase", purge=True, yes=True)["seer"] > 0
    assert list(db.runs().run) == ["recap"] and len(copy.runs()) == 2
    assert not db.check()["count"].any()


def test_the_explorer_serves_in_the_background_while_the_study_changes(db):
    fetch = build_opener(ProxyHandler({})).open
    with db.view(port=0) as explorer:
        assert explorer.url.startswith("http://127.0.0.1:") and b"recap" in fetch(explorer.url).read()
        db.rename("recap", "renamed")
        assert b"renamed" in fetch(explorer.url).read()
    with pytest.raises(OSError, match="refused"):
        fetch(explorer.url)


def test_arguments_mean_what_they_would_on_the_command_line(db):
    seeds = (1, 1.0, np.int64(1), "1")
    drawn = {db.split("dev", "d", name=f"s{n}", seed=seed)["content_sha256"] for n, seed in enumerate(seeds)}
    assert len(drawn) == 1
    db.resume("recap", limit=np.int64(3))
    assert set(db.status(None).run) == set(db.status(db.runs().run).run) == {"seer", "recap"}
    assert list(db.status(tags={"phase": ["final", "fin*"]}).run) == ["seer"]
    Path("mine.sql").write_text("SELECT run, n FROM runs WHERE run = 'recap'")
    assert db.report(Path("mine.sql"), "recap").n[0] == 3
    rows = pd.DataFrame({"question": ["Day?", "Night?"], "answer": ["yes", "no"], "room": ["hall", None]})
    assert db.import_dataset(rows, name="frame")["kept"] == 2
    for call, message in (
        (lambda: db.split("test", "d", name="t", seed=None), "`seed` cannot be None"),
        (lambda: db.delete("run", "*", yes="no"), "--yes"),
        (lambda: db.resume(["seer"]), "`run` cannot be a list"),
        (lambda: db.report("main", metrics=len), "`metrics` cannot be"),
        (lambda: db.import_dataset("table", rows, name="x"), "`path` cannot be a DataFrame"),
        (lambda: db.import_dataset(Path("q.csv"), name="x"), "Unknown format 'q.csv'"),
        (lambda: db.runs(since=7), "--since 7 is not valid"),
    ):
        with pytest.raises(seerdb.InputError, match=message):
            call()


def test_no_output_replaces_a_database_and_no_manifest_another_file(db):
    Path("source.csv").write_text("id,question\n")
    Path("folder").mkdir()
    halves = [{"name": side, "split": side, "source": "d", "manifest": "same.json"} for side in ("dev", "test")]
    Path("grid.yaml").write_text(json.dumps({"datasets": halves, "models": [SCORER], "runs": [{"method": "recap"}]}))
    for call, message in (
        (lambda: db.export_scores("recap", db.path), "is a database"),
        (lambda: db.write_report(db.path, "main", format="csv"), "is a database"),
        (
            lambda: db.stats("SELECT run, sample_id, correct FROM run_samples", out=db.path, format="csv"),
            "is a database",
        ),
        (lambda: db.build_audit("semantic", "seer", "cards", key=db.path), "exists"),
        (lambda: db.split("dev", "d", name="s", manifest=db.path), "no split's manifest"),
        (lambda: db.split("dev", "d", name="s", manifest="source.csv"), "no split's manifest"),
        (lambda: db.split("dev", "d", name="s", manifest="folder"), "no split's manifest"),
        (lambda: db.run_experiment("grid.yaml"), "several splits would write"),
    ):
        with pytest.raises(seerdb.InputError, match=message):
            call()
    assert "s" not in set(db.sql("FROM datasets").dataset) and Path("source.csv").read_text() == "id,question\n"
    for _ in range(2):
        db.split("dev", "d", name="s", manifest="s.json")
