"""Image files after import: changed, in more folders, or of more than 8 bits."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.support.faults import edit
from tests.support.project import TALKER
from tests.support.tables import question_rows, relation_rows, write_image, write_jsonl


def test_a_folder_of_older_files_moved_into_place_is_noticed_by_splits_too(project, monkeypatch):
    monkeypatch.setattr("seerdb.runs.samples._SETTLED_AFTER", -1)
    relation_rows(project.folder / "older", seed=1)
    project.add(rows=[row | {"image": f"images/{row['image']}"} for row in relation_rows(project.folder / "images")])
    edit(project, "UPDATE _datasets SET imported_at = imported_at + INTERVAL 1 DAY")
    project.run()
    (project.folder / "images").rename(project.folder / "newer")
    (project.folder / "older").rename(project.folder / "images")
    project.cli("split", "balance", "d", "--name", "part")
    for dataset in ("d", "part"):
        assert "of the images changed" in project.run(dataset=dataset, name=dataset, code=1).stderr


@pytest.mark.parametrize("with_ids", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_rows_added_from_another_folder(project, with_ids):
    rows = []
    for number, folder in enumerate(("first", "second", ".")):
        image = write_image(project.folder / "pictures" / folder / "a.png", seed=folder)
        rows.append({"id": number, "image": str(image), "question": "Yes?", "answer": "yes"})
        rows[-1] |= {"image_id": f"image {number}"} if with_ids else {}
        table = write_jsonl(project.folder / "tables/d.jsonl", rows)
        project.cli("import", "table", table, "--name", "d")
        project.run("--set", f"params.seed={number}", method="qa", model=TALKER, name=str(number))
        assert "nothing changed" in project.cli("import", "table", table, "--name", "d").stdout
    assert project.value("SELECT count(DISTINCT image_id) FROM samples") == 3
    project.cli("check")


def test_images_that_use_only_their_low_bits_keep_their_greys(project, tmp_path):
    greys = np.linspace(20, 230, 256).reshape(16, 16).round()
    files = {"twelve.png": (greys * 16).astype(np.uint16), "int32.tiff": greys.astype(np.int32)}
    files |= {"ten.png": (greys * 4).astype(np.uint16), "sixteen.png": (greys * 257).astype(np.uint16)}
    for name, values in files.items():
        Image.fromarray(values).save(project.folder / name)
    rows = [{"id": name, "image": name, "question": "What?", "answer": "x"} for name in files]
    note = project.cli("import", "table", write_jsonl(project.folder / "d.jsonl", rows), "--name", "d").stderr
    assert "in doubt in 3 images" in note and "sixteen" not in note
    project.run(method="qa", model=TALKER)
    for name in files:
        project.cli("show", "r", name, "--out", tmp_path)
        assert np.asarray(Image.open(tmp_path / "answer.png").convert("L")) == pytest.approx(greys, abs=1)
    recipes = dict(project.tuples("SELECT sample_id, recipe FROM evidence_views"))
    assert json.loads(recipes["sixteen.png"]) == {"kind": "full"} != json.loads(recipes["twelve.png"])


@pytest.mark.parametrize("recipe", ['{"kind":"blur"}', '{"kind":"full","mirrored":true}'])
def test_an_unknown_recipe_is_never_drawn(project, tmp_path, recipe):
    project.add(rows=question_rows(project.folder, 1))
    project.run(method="qa", model=TALKER)
    edit(project, "UPDATE _steps SET recipe = ?", recipe)
    assert "cannot draw the view" in project.cli("show", "r", "q0", "--out", tmp_path, code=1).stderr
    assert not list(tmp_path.iterdir())
