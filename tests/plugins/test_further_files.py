"""Files that a row names beside its image, shown by a user's method."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

import seerdb
from seerdb.reports.explorer.app import create_app
from tests.support.tables import question_rows, write_jsonl

COMPARER = "tests.support.fakes:Comparer"
DEEP = """
    from seerdb import Method, views

    class Deep(Method):
        def plan(self, item, results):
            both = views.several([views.full(item.picture), views.full(item.files["depth"])])
            return [self.score("direct", both, item.question, item.options)]
"""
MILLIMETRES = np.array([[0, 1000], [4000, 5000]], np.uint16)
GREYS = [[0, 51], [204, 255]]


@pytest.fixture
def table(project, user):
    """Depth in 16 bits, in metres with an infinite sky, and none."""
    user.write("deep.py", DEEP)
    rows = question_rows(folder := project.folder / "data", 3)
    Image.fromarray(MILLIMETRES).save(folder / "near.png")
    Image.fromarray(np.array([[0, 1, 4], [5, 5, np.inf]], np.float32)).save(folder / "far.tiff")
    depths = ("near.png", "far.tiff", "")
    return write_jsonl(folder / "rows.jsonl", [row | {"depth": name} for row, name in zip(rows, depths, strict=True)])


def greys(file):
    return np.asarray(Image.open(file))[..., 0].tolist()


def test_a_depth_map_is_shown_drawn_again_moved_and_bundled(project, table, new_project):
    assert "--column files=depth" in project.refused("import", "table", table, "--name", "d")
    project.cli("import", "table", table, "--name", "d", "--column", "files=depth")
    moved = shutil.move(table.parent, project.folder / "moved")
    project.cli("relocate", "d", "--images", moved)
    assert "1 x the sample has no file 'depth'" in project.run(method="deep:Deep", model=COMPARER, code=1).stderr
    assert project.tuples("SELECT status FROM steps ORDER BY sample_id") == [("done",), ("done",), ("failed",)]

    project.cli("show", "r", "q1", "--out", "far")
    assert greys("far/direct-image2.png") == [[0, 51, 204], [255, 255, 255]]
    assert "has no file 'depth'" in project.cli("show", "r", "q2", "--out", "none", code=1).stderr
    project.cli("export", "bundle", "r", "--out", "bundle", "--images")
    shutil.rmtree(moved)
    (elsewhere := new_project()).cli("load-bundle", "bundle")
    drawn = create_app(elsewhere.db).test_client().get("/image?run=r&position=0&role=direct&number=2")
    assert greys(io.BytesIO(drawn.data)) == GREYS


def test_a_file_counts_by_its_bytes_however_it_is_given(project, table):
    db, folder = seerdb.connect(project.db.path), table.parent
    row = {"id": "q0", "image": str(folder / "0.png"), "question": "Is it near?", "answer": "yes"}
    depths = {
        "path": str(folder / "near.png"),
        "bytes": (folder / "near.png").read_bytes(),
        "other": str(folder / "far.tiff"),
    }
    hashes = [
        db.import_dataset([row | {"files": {"depth": given}}], name=name)["content_sha256"]
        for name, given in depths.items()
    ]
    assert hashes[0] == hashes[1] != hashes[2]
    for name in depths:
        project.run(method="deep:Deep", model=COMPARER, dataset=name, name=name)
    assert len(project.calls()) == 2
    with pytest.raises(seerdb.InputError, match=r"lost\.png is missing"):
        db.import_dataset([row | {"files": {"depth": str(folder / "lost.png")}}], name="lost")


@pytest.mark.soak
def test_workers_get_the_file_and_a_lost_one_fails_its_sample_alone(project, table):
    project.cli("import", "table", table, "--name", "d", "--column", "files=depth", "--limit", 2)
    (table.parent / "far.tiff").unlink()
    said = project.run("--workers", 1, method="deep:Deep", model=COMPARER, code=1).stderr
    assert "far.tiff cannot be read" in said
    assert project.tuples("SELECT status FROM steps ORDER BY sample_id") == [("done",), ("failed",)]
