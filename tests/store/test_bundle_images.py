"""Images that travel in a bundle, move with a study, or go with their dataset."""

import base64
import hashlib
import json
import shutil

import pytest

import seerdb
from seerdb.evidence.images import load
from seerdb.reports.explorer.app import create_app
from tests.support.project import Project
from tests.support.tables import question_rows, write_image, write_jsonl

COMPARER = "tests.support.fakes:Comparer"
SHOWN = {"several": ["0.png", "../up.png", "deep/1.png"], "namesake": ["0.png", "2.png"], "held": ["3.png", "4.png"]}


def files_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def study(new_project):
    """Two datasets with one path for different images, one whose images came as bytes, and one that is not exported."""
    project, hashes = new_project(), set()
    for name, paths in (SHOWN | {"private": ["5.png", "6.png"]}).items():
        folder = project.folder / "data" / name
        data = [write_image(folder / path, seed=(name, path)).read_bytes() for path in paths]
        hashes |= {hashlib.sha256(each).hexdigest() for each in data if name in SHOWN}
        embedded = [f"data:image/png;base64,{base64.b64encode(each).decode()}" for each in data]
        cells = embedded if name == "held" else paths
        rows = [{"id": "a", "images": cells[:-1]}, {"id": "b", "images": cells[-1:]}]
        table = write_jsonl(folder / "rows.jsonl", [row | {"question": "Is it?", "answer": "yes"} for row in rows])
        project.cli("import", "table", table, "--name", name)
        if name in SHOWN:
            project.run("--limit", 1, method="qa", dataset=name, model=COMPARER, name=name)
    project.cli("export", "bundle", "*", "--images", "--out", project.folder / "bundle")
    return project, project.folder / "bundle", hashes


def test_a_co_author_sees_and_resumes_with_no_relocating(study, project, tmp_path):
    source, bundle, hashes = study
    assert {hashlib.sha256(data).hexdigest() for data in files_in(bundle / "images").values()} == hashes
    assert not any(str(source.folder.parent).encode() in data for data in files_in(bundle).values())
    assert project.cli("audit", "release", bundle, code=1).stderr.count(": a raw image") == len(hashes)

    sent = shutil.copytree(bundle, tmp_path / "sent")
    damaged = sent / "images" / min(hashes)
    damaged.write_bytes(b"x")
    assert f"{min(hashes)}: missing, or not matching" in project.refused("load-bundle", sent)
    assert not project.rows("FROM runs") and not project.db.beside("images").exists()
    shutil.copy(bundle / "images" / damaged.name, damaged)
    project.cli("load-bundle", sent)
    unpacked = files_in(project.db.beside("images"))
    (project.db.beside("images") / min(unpacked)).unlink()
    assert project.cli("load-bundle", sent).stderr.count("are now in") == 1  # the dataset that lost one
    assert files_in(project.db.beside("images")) == unpacked
    shutil.rmtree(sent)

    sent_samples = source.rows("FROM samples WHERE dataset <> 'private' ORDER BY ALL")
    assert project.rows("FROM samples ORDER BY ALL") == sent_samples
    load.cache_clear()
    client = create_app(project.db).test_client()
    for name in SHOWN:
        assert client.get(f"/image?run={name}&position=0").mimetype == "image/jpeg"
    assert "computed 1 request" in project.cli("resume", "several", "--limit", 2).stderr  # only the sample that is new
    project.cli("show", "several", "a", "--out", tmp_path / "views")
    assert len(files_in(tmp_path / "views")) == 2

    (own := project.db.beside("images") / "own.png").write_bytes(b"the user's")
    project.cli("delete", "run", "*", "--yes")
    for name in SHOWN:
        project.cli("delete", "dataset", name)
    assert list(own.parent.iterdir()) == [own]


def test_deleting_a_dataset_takes_the_images_that_were_extracted_for_it_alone(project):
    def extracted():
        return set(files_in(project.db.beside("images")).values())

    rows = question_rows(project.folder, 3)
    project.add("files", rows)
    data = [(project.folder / row.pop("image")).read_bytes() for row in rows]
    held = [row | {"image_bytes": each} for row, each in zip(rows, data, strict=True)]
    for name, own in (("first", held[:2]), ("second", held[1:])):
        seerdb.connect(project.db.path).import_dataset(own, name=name)
    assert extracted() == set(data)
    for name, left in (("files", data), ("first", data[1:]), ("second", [])):
        project.cli("delete", "dataset", name)
        assert extracted() == set(left)
    assert len(list(project.folder.glob("*.png"))) == 3


def test_a_study_moves_with_its_images(tmp_path):
    def run(project, limit):
        project.run("--limit", limit, method="qa", model=COMPARER)
        assert project.value("SELECT count(*) FROM answers WHERE status = 'done'") == limit

    def roots():
        return {root for (root,) in after.tuples("SELECT image_root FROM datasets")}

    table = write_jsonl(tmp_path / "study/data/rows.jsonl", question_rows(tmp_path / "study/data", 6))
    (before := Project(tmp_path / "study/out")).cli("import", "table", table, "--name", "d")
    before.cli("import", "table", table, "--name", "part", "--limit", 2)
    run(before, 1)

    (tmp_path / "archive").mkdir()
    moved = (tmp_path / "study").rename(tmp_path / "archive/renamed")
    write_image(tmp_path / "study/data/0.png", seed="of a new study in the old place")
    after = Project(moved / "out")
    assert str(moved / "data/0.png") in after.cli("show", "r", "q0").stdout
    run(after, 2)
    assert str(moved / "data") in roots()

    elsewhere = shutil.copytree(moved / "data", tmp_path / "elsewhere")
    for state in ("read from their new place", "nothing changed"):
        assert state in after.cli("import", "table", elsewhere / "rows.jsonl", "--name", "d").stdout
    shutil.rmtree(moved / "data")
    assert roots() == {str(elsewhere)}
    run(after, 3)


@pytest.mark.soak
def test_a_lost_image_is_named_and_a_users_folder_is_never_written(study, project, tmp_path):
    source, bundle, _ = study
    folder, out = source.folder / "data/namesake", shutil.copytree(bundle, tmp_path / "out")
    own = shutil.copytree(folder, project.folder / "images")
    project.cli("import", "table", own / "rows.jsonl", "--name", "namesake")
    (own / "0.png").unlink()
    before, kept = files_in(own), (folder / "2.png").read_bytes()
    write_image(folder / "2.png", seed="changed")
    errors = source.cli("export", "bundle", "namesake", "--images", "--out", out, code=1).stderr
    (folder / "2.png").write_bytes(kept)
    assert "lacks 1 images" in errors and "2.png" in errors and len(files_in(out / "images")) == 1

    assert "2 of its 2 images" in project.cli("load-bundle", out).stderr  # one from each side
    project.cli("resume", "namesake", "--limit", 2)
    assert files_in(own) == before

    (tmp_path / "mine").mkdir()
    shutil.copytree(own, tmp_path / "mine/images")
    assert "is not a bundle" in source.refused("export", "bundle", "namesake", "--out", tmp_path / "mine")
    source.cli("export", "bundle", "namesake", "--out", out)
    assert not (out / "images").exists() and "images" not in json.loads((out / "manifest.json").read_text())
    project.cli("audit", "release", out)
