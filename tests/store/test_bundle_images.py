import base64
import hashlib
import json
import shutil

import pytest

from seerdb.evidence.images import load
from seerdb.reports.explorer.app import create_app
from tests.support.tables import write_image, write_jsonl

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
        cells = (
            [f"data:image/png;base64,{base64.b64encode(each).decode()}" for each in data] if name == "held" else paths
        )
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

    assert project.rows("FROM samples ORDER BY ALL") == source.rows(
        "FROM samples WHERE dataset <> 'private' ORDER BY ALL"
    )
    load.cache_clear()
    client = create_app(project.db).test_client()
    for name in SHOWN:
        assert client.get(f"/image?run={name}&position=0").mimetype == "image/jpeg"
    project.cli("resume", "several", "--limit", 2)
    assert len(project.calls()) == 1  # only the sample that is new
    project.cli("show", "several", "a", "--out", tmp_path / "views")
    assert len(files_in(tmp_path / "views")) == 2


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
