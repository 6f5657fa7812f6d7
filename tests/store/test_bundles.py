import json
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.reports.test_audits import build, contents, read_sheet, save_sheet
from tests.support import recap_reference
from tests.support.chat_server import KEY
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
    project.cli("split", "freeze", "d", "--name", "split", "--exclude", "development")
    project.run(dataset="development", name="not exported")
    project.run(dataset="split", name="frozen")
    project.run("--set", "reciprocal=true", "--set", "controls=all", model=TALKER)
    project.run("--set", "probes=vcd", method="recap", dataset="statements", name="claims")
    project.run("--grounder", "annotated", "--limit", 3, model=tiny("smolvlm"), name="local")
    lines = [line | {"image": f"{HOME}/a.jpg"} for line in recap_reference.as_lines(recap_reference.seeded_samples(9))]
    project.cli("load-scores", write_jsonl(project.folder / "cache.jsonl", lines), "--name", "loaded", "--model", "m")
    folder, _ = build(project, "grounding", "synthetic", 6)
    for annotator in "AB":
        save_sheet(folder, annotator, [row | {"grounding": "intended"} for row in read_sheet(folder, annotator)])
    project.cli("audit", "load", folder)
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
    assert report == contents(project.folder / "report") and {
        "audit_grounding.tex",
        "recap_main.csv",
        "sweep.pdf",
    } <= set(report)

    for each in (other, project):
        assert each.cli("load-bundle", bundle).stdout.count("nothing changed") == len(RUNS)
        each.cli("check")
    stored = (
        str([pq.read_table(file).to_pylist() for file in bundle.glob("*.parquet")])
        + (bundle / "manifest.json").read_text()
    )
    assert str(project.folder.parent) not in stored and HOME not in stored and "not exported" not in stored
    manifest = json.loads((bundle / "manifest.json").read_text())
    main = manifest["tables"][0]
    assert (main["table"], main["runs"], "seer_main" in main["views"]) == ("main", ["frozen", "local", "r"], True)
    assert [dataset["split"]["seed"] for dataset in manifest["datasets"] if dataset["split"]] == [0]


def test_merging_keeps_each_sides_answers(bundled, project):
    source, bundle = bundled
    project.add(images=8)
    project.run(model=TALKER, name="mine")
    with project.db.writing() as connection:  # as if another GPU had rounded otherwise
        connection.execute(
            "UPDATE _results SET logprobs = [[-1], [-2]], nll = [1, 2], best = 1, margin = 1 WHERE len(nll) = 2"
        )
    mine = project.content("mine")
    project.cli("load-bundle", bundle)
    assert project.content("mine") == mine and project.content() == source.content()
    project.cli("check")


def test_a_clash_or_a_wrong_checksum_refuses_the_whole_bundle(bundled, project, tmp_path):
    for name, change in (
        ("results.parquet", lambda data: data + b"x"),
        ("manifest.json", lambda data: data.replace(b'"seer"', b'"sear"', 1)),
    ):
        copy = shutil.copytree(bundled[1], tmp_path / name)
        (copy / name).write_bytes(change((copy / name).read_bytes()))
        assert f"{name}: missing, or not matching its checksum" in project.refused("load-bundle", copy)
    project.add(images=8)
    project.run()
    assert "run 'r' that differs" in project.refused("load-bundle", bundled[1])
    assert project.tuples("SELECT run FROM runs") == [("r",)] and project.tuples("SELECT dataset FROM datasets") == [
        ("d",)
    ]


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
        "run.sh": (f"cd {HOME}".encode(), "a private local path"),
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

    pq.write_table(
        pa.table({"image": [{"bytes": planted["photo.dat"][0]}], "path": ["/srv/data/x.jpg"]}),
        repository / "bundle/more.parquet",
    )
    errors = project.cli("audit", "release", repository / "bundle", code=1).stderr
    assert "more.parquet: a raw image" in errors and "more.parquet: a private local path" in errors


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a Git checkout")
def test_this_repository_is_fit_to_publish(project):
    assert "nothing found" in project.cli("audit", "release", ROOT).stdout


def test_text_that_only_looks_like_a_path_travels_whole(project, new_project):
    texts = {"label": "/m/01g317", "sound": "/kæt/", "command": "/usr/bin/env", "file": f"{HOME}/a.jpg"}
    project.add(rows=[row | texts | {"answer": "/m/0bt9lr"} for row in question_rows(project.folder, 2)])
    prompt = "/no_think {question} yes/no"
    project.run("--set", f"prompt.question={prompt}", "--set", "params.seed=/a/b", method="qa", model=TALKER)
    assert "in metadata (2 rows)" in project.cli("export", "bundle", "r", "--out", project.folder / "bundle").stderr
    (other := new_project()).cli("load-bundle", project.folder / "bundle")
    assert json.loads(other.rows("FROM samples")[0]["metadata"]) == texts | {"file": "a.jpg"}
    query = "SELECT settings, provenance, prompt, answer FROM runs JOIN answers USING (run) ORDER BY sample_id"
    assert other.rows(query) == project.rows(query) and prompt in other.rows(query)[0]["settings"]
