"""Exporting runs, loading them elsewhere, and keeping private text out of what is published."""

import json
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.reports.test_audits import build, contents, read_sheet, save_sheet
from tests.support import recap_reference
from tests.support.chat_server import KEY
from tests.support.faults import edit, patch_runs
from tests.support.project import ROOT, TALKER
from tests.support.tables import question_rows, write_image, write_jsonl

RUNS = ("claims", "frozen", "loaded", "local", "qa", "r")
HOME = "/".join(["", "home", "someone", "data"])  # in parts, so that this file passes the check that it tests


@pytest.fixture(scope="module")
def bundled(new_project, tiny):
    project = new_project()
    project.add(images=8)
    project.add("statements", images=8, statements=1)
    project.add("development", images=2)
    project.cli("split", "freeze", "d", "--name", "split", "--exclude", "development", "--allow-short")
    project.run("--limit", 1, dataset="development", name="not exported")
    project.run(dataset="split", name="frozen")
    project.run("--set", "reciprocal=true", "--set", "controls=all", model=TALKER)
    project.run("--set", "probes=vcd", method="recap", dataset="statements", name="claims")
    project.run("--grounder", "annotated", "--limit", 3, model=tiny("smolvlm"), name="local")
    lines = [line | {"image": f"{HOME}/a.jpg"} for line in recap_reference.as_lines(recap_reference.seeded_samples(9))]
    project.cli("load-scores", write_jsonl(project.folder / "cache.jsonl", lines), "--name", "loaded", "--model", "m")
    folder, _ = build(project, "grounding", "synthetic", 6)
    for annotator in "AB":
        save_sheet(folder, annotator, [row | {"grounding": "intended"} for row in read_sheet(folder, annotator)])
    project.cli("audit", "load", folder, "--allow-identical")
    (project.folder / "7.png").unlink()
    project.run(method="qa", model=TALKER, name="qa", code=1)  # its error names the missing file
    project.cli("export", "bundle", *RUNS, "--out", project.folder / "bundle")
    return project, project.folder / "bundle"


def test_a_bundle_gives_the_same_report_with_no_images_or_model(bundled, new_project):
    (project, bundle), other = bundled, new_project()
    project.cli("report", *(part for run in RUNS for part in ("--run", run)), "--out", project.folder / "report")
    assert other.cli("load-bundle", bundle).stdout.count("loaded\n") == len(RUNS)
    other.cli("report", *(part for run in RUNS for part in ("--run", run)), "--out", other.folder / "report")
    report = contents(other.folder / "report")
    assert report == contents(project.folder / "report")
    assert {"audit_grounding.tex", "recap_main.csv", "sweep.pdf"} <= set(report)

    for each in (other, project):
        assert each.cli("load-bundle", bundle).stdout.count("nothing changed") == len(RUNS)
        each.cli("check")
    stored = written(bundle)
    assert str(project.folder.parent) not in stored and HOME not in stored and "not exported" not in stored
    manifest = json.loads((bundle / "manifest.json").read_text())
    main = manifest["tables"][0]
    assert (main["table"], main["runs"], "seer_main" in main["views"]) == ("main", ["frozen", "local", "r"], True)
    assert [dataset["split"]["seed"] for dataset in manifest["datasets"] if dataset["split"]] == [0]


def test_merging_keeps_each_sides_answers(bundled, project):
    source, bundle = bundled
    project.add(images=8)
    project.run(model=TALKER, name="mine")
    # As if another GPU had rounded otherwise.
    edit(project, "UPDATE _results SET logprobs = [[-1], [-2]], nll = [1, 2], best = 1, margin = 1 WHERE len(nll) = 2")
    mine = project.content("mine")
    project.cli("load-bundle", bundle)
    assert project.content("mine") == mine and project.content() == source.content()
    project.cli("check")


def test_a_wrong_checksum_refuses_the_whole_bundle(bundled, project, tmp_path):
    for name, change in (
        ("results.parquet", lambda data: data + b"x"),
        ("manifest.json", lambda data: data.replace(b'"seer"', b'"sear"', 1)),
    ):
        copy = shutil.copytree(bundled[1], tmp_path / name)
        (copy / name).write_bytes(change((copy / name).read_bytes()))
        assert f"{name}: missing, or not matching its checksum" in project.refused("load-bundle", copy)
    assert not project.rows("FROM runs")


def test_the_release_check_names_each_file(bundled, project, tmp_path):
    source, bundle = bundled
    project.cli("audit", "release", bundle)
    repository = shutil.copytree(bundle, tmp_path / "repository/bundle").parent
    planted = {
        "photo.dat": (write_image(tmp_path / "a.jpg").read_bytes(), "a raw image"),
        "model.safetensors": (b"x", "model weights"),
        "paper/main.tex": (b"x", "a paper's source"),
        ".env": (f"KEY={KEY}".encode("utf-16"), "an API key"),
        "renamed.json": ((source.folder / "synthetic.key.json").read_bytes(), "a private audit key"),
        "run.sh": (f"cd {HOME}".encode(), "a home folder"),
        "results.db": (source.db.path.read_bytes(), "a run cache"),
    }
    for name, (data, _) in planted.items():
        (repository / name).parent.mkdir(exist_ok=True)
        (repository / name).write_bytes(data)
    subprocess.run(["git", "init", "-q", repository], check=True)
    errors = project.cli("audit", "release", repository, code=1).stderr
    assert all(f"{name}: {finding}" in errors for name, (_, finding) in planted.items()) and KEY not in errors
    (repository / ".gitignore").write_text("\n".join(planted))
    project.cli("audit", "release", repository)

    more = pa.table({"image": [{"bytes": planted["photo.dat"][0]}], "path": [f"{HOME}/x.jpg"]})
    pq.write_table(more, repository / "bundle/more.parquet")
    errors = project.cli("audit", "release", repository / "bundle", code=1).stderr
    assert "more.parquet: a raw image" in errors and "more.parquet: a home folder" in errors


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a Git checkout")
def test_this_repository_is_fit_to_publish(project):
    assert "nothing found" in project.cli("audit", "release", ROOT).stdout


def written(folder):
    tables = [pq.read_table(file).to_pylist() for file in folder.glob("*.parquet")]
    return str(tables) + (folder / "manifest.json").read_text()


@pytest.fixture(scope="module")
def labelled(new_project):
    """Two runs, and a bundle of them, in which much looks like a path."""
    project = new_project()
    texts = {"label": "/m/01g317", "sound": "/kæt/", "mount": "/mnt/data/a.jpg", "hint": "password=swordfish"}
    rows = [
        row | texts | {"id": f"/data/{side}/1", "group": f"/data/{side}/cats", "answer": "/m/0bt9lr"}
        for row, side in zip(question_rows(project.folder, 2), ("train", "test"), strict=True)
    ]
    project.add(rows=rows)
    for side in ("train", "test"):
        labels = ("--tag", f"on=/data/{side}/cats", "--note", f"See /mnt/data/{side}/a.txt, or D:\\data\\b.")
        settings = ("--set", "prompt.question=/data/{question} yes/no", "--set", f"params.seed=/data/{side}/weights")
        project.run(*labels, *settings, method="qa", model=TALKER, name=side)
    project.cli("export", "bundle", "*", "--out", project.folder / "bundle")
    return project, project.folder / "bundle"


def test_a_round_trip_changes_no_text_of_the_users(labelled, project):
    source, bundle = labelled
    project.cli("audit", "release", bundle)
    project.cli("load-bundle", bundle)
    for rows in ("samples", "run_labels", "run_tags", "answers", "(SELECT run, settings -> 'prompts' FROM runs)"):
        assert project.rows(f"FROM {rows} ORDER BY ALL") == source.rows(f"FROM {rows} ORDER BY ALL") != []
    groups = project.tuples("SELECT metadata ->> 'group' FROM samples ORDER BY ALL")
    assert groups == [("/data/test/cats",), ("/data/train/cats",)]
    recorded = project.tuples("SELECT settings ->> '$.params.seed' FROM runs ORDER BY ALL")
    assert recorded == [("test/weights",), ("train/weights",)] and str(source.folder) not in written(bundle)


def test_private_text_of_the_users_is_refused_by_its_place(labelled, project):
    shutil.copy(labelled[0].db.path, project.db.path)
    before = contents(earlier := shutil.copytree(labelled[1], project.folder / "bundle"))
    with project.db.open_to_write() as connection:
        connection.execute("UPDATE _samples SET metadata = ? WHERE position = 1", [json.dumps({"at": [f"x\n{HOME}"]})])
        connection.execute("UPDATE _samples SET question = ? WHERE position = 0", [f"Is {KEY} a key?"])
    project.cli("tag", "test", "on=C:" + HOME.replace("home", "Users"))
    message = project.refused("export", "bundle", "*", "--out", earlier)
    assert "the metadata of sample '/data/test/1' in dataset 'd' holds a home folder" in message
    assert "the question of sample '/data/train/1' in dataset 'd' holds an API key" in message
    assert "the tag on in run 'test' holds a home folder" in message
    assert KEY not in message and contents(earlier) == before


def test_secrets_that_an_earlier_release_stored_are_found_and_not_exported(labelled, project, monkeypatch):
    shutil.copy(labelled[0].db.path, project.db.path)
    monkeypatch.setenv("LAB_API_KEY", "made-up-of-the-lab")
    address = "https:/" + "/ann:made-up-word@example.org/v1?" + "api_key=made-up-too"
    params, digest = {"url": address, "key": "sk-made-up"}, "0123456789abcdef" * 2
    patch_runs(project, "settings", {"params": params})
    patch_runs(project, "provenance", {"model": {"arguments": params | {"token": digest}}})
    with project.db.open_to_write() as connection:
        launch = json.dumps({"command": f"seerdb run --set params.key=sk-made-up '{address}'"})
        connection.execute("UPDATE _annotations SET value = ? WHERE kind = 'launch'", [launch])
        error = f"401 for made-up-of-the-lab with password=made-up-here in {HOME}"
        connection.execute("INSERT INTO _failures SELECT min(request), ?, now() FROM _results", [error])
        connection.execute("DELETE FROM _results WHERE request IN (SELECT request FROM _failures)")
        connection.execute("UPDATE _results SET reply = 'I got made-up-of-the-lab'")
    project.cli("export", "bundle", "*", "--out", bundle := project.folder / "bundle")
    assert "made-up" not in written(bundle) and "someone" not in written(bundle) and digest in written(bundle)
    assert "401 for HIDDEN with password=HIDDEN" in written(bundle)
    project.cli("audit", "release", bundle)

    planted = {
        "failures": ({"error": ["password=made-up"]}, "a secret in an error"),
        "plans": ({"problem": ["made-up-of-the-lab"]}, "an API key"),
        "runs": ({"settings": [json.dumps({"params": {"key": "sk-made-up"}})]}, "a secret in a run's settings"),
        "steps": ({"prompt": [address]}, "a password in a URL"),
    }
    for name, (columns, _) in planted.items():
        pq.write_table(pa.table(columns), bundle / f"{name}.parquet")
    errors = project.cli("audit", "release", bundle, code=1).stderr
    assert all(f"{name}.parquet: {kind}" in errors for name, (_, kind) in planted.items()) and "made-up" not in errors
