"""SEER and RECAP on datasets of which only some rows suit them."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import seerdb
from seerdb.core.boxes import Box
from seerdb.core.datasets import Dataset
from seerdb.core.hashing import file_sha256
from seerdb.core.models import ModelInfo
from seerdb.core.samples import Sample
from seerdb.methods.seer.grounding import BoxGrounder
from seerdb.store.datasets import save_dataset
from tests.support import published
from tests.support.fakes import chance
from tests.support.project import SCORER
from tests.support.tables import relation_rows, write_image, write_jsonl

QUESTIONS = [
    ("How many cups are in the image?", ("2", "3"), "3"),
    ("Where is the cup located relative to the plate?", ("right", "left"), "left"),
    ("Is the cat beneath the table?", ("Yes", "No"), "No"),
    ("Is the cat touching the table?", ("Yes", "No"), "Yes"),
    ("If you were the dog, where would the cat be located relative to you?", ("left of", "right of"), "left of"),
    ("Where is the lamp located relative to the desk?", ("on/above", "below"), "below"),
]


def store(project, questions):
    samples = []
    for n, (question, options, answer) in enumerate(questions):
        sha256 = file_sha256(write_image(project.folder / f"{n}.png", seed=n))
        image = {"image_id": f"i{n}", "image_path": f"{n}.png", "image_sha256": sha256, "width": 64, "height": 48}
        asked = {"question": question, "options": options, "lettered": True, "own_prompt": f"{question} (A) (B)"}
        samples.append(Sample(f"q{n}", "question", answer, metadata={"task": f"t{n % 2}"}, **image, **asked))
    entry = {"title": "Bench", "categories": ["task"], "official": {"mean_over": ["task"]}}
    save_dataset(project.db, Dataset("d", "table", samples, project.folder, {"left_out": {}, "benchmark": entry}))


def datasets(project):
    return dict(project.tuples("SELECT dataset, n FROM datasets"))


def test_a_run_takes_the_rows_that_qualify_and_grows_with_its_source(project):
    store(project, QUESTIONS[:4])
    assert "needs boxes" in project.run("--grounder", "annotated", code=2).stderr
    assert datasets(project) == {"d": 4}

    said = project.run("--limit", 2, name=None, table=True)
    assert "3 of the 4 rows of 'd' qualify" in said.stderr and "named things: 1." in said.stderr
    assert "Run 'seer-d-Scorer'" in said.stderr and "d:relations" in said.stdout
    assert project.tuples(
        """
        SELECT r.sample_id, r.subject, r.relation, r.answer, s.answer AS published, r.metadata ->> 'task'
        FROM run_samples r JOIN samples s ON s.dataset = 'd' AND s.sample_id = (r.metadata ->> 'derived_from') ORDER BY ALL
        """
    ) == [("q1", "cup", "left_of", "left_of", "left", "t1"), ("q2", "cat", "below", "no", "No", "t0")]
    assert project.tuples("SELECT DISTINCT prompt FROM option_scores WHERE role = 'full' ORDER BY ALL") == [
        ("Is it true that the cat is beneath the table? Answer yes or no.",),
        ("Where is the cup relative to the plate? Answer with one of: right, left.",),
    ]
    entry = json.loads(project.value("SELECT summary -> 'benchmark' FROM datasets WHERE dataset = 'd:relations'"))
    assert entry == {"title": "Bench (relations)", "categories": ["task"]}

    store(project, QUESTIONS[:5])
    said = project.run("--limit", 2, name=None, table=True)
    assert "qualifying rows 3 of 5" in said.stdout and "computed 0 requests" in said.stderr
    store(project, QUESTIONS)
    assert "4 of the 6 rows" in project.run(name=None).stderr
    assert project.tuples("SELECT dataset, runs.n, complete FROM run_progress, runs") == [("d:relations", 4, True)]

    project.cli("delete", "dataset", "d")
    store(project, QUESTIONS[::-1])
    assert "exists with other samples than 'd' gives now" in project.run(name="other", code=2).stderr
    assert "computed 0 requests" in project.cli("resume", "seer-d-Scorer").stderr


def test_a_catalogue_import_is_marked_and_gives_no_official_score(project):
    pair = "the rug (annotated by the red box) and the pillow in the image provided"
    question = (
        f"Considering the relative positions of {pair}, where is the rug (annotated by the red box) located "
        "with respect to the pillow?"
    )
    rows = [
        published.cvbench_row(0, "ADE20K", "Relation", question, ["above", "below"], "B"),
        published.cvbench_row(0, "Omni3D", "Depth", "Which object is closer to the camera?", ["rug", "lamp"], "A"),
    ]
    project.cli("import", "cvbench", published.cvbench(project.folder / "cv", rows))
    assert "qualifying rows 1 of 2" in project.run(dataset="cvbench", table=True).stdout
    assert project.tuples("SELECT subject, answer, object FROM run_samples") == [
        ("rug (annotated by the red box)", "below", "pillow")
    ]
    project.run("--set", "answer=likelihood", method="qa", dataset="cvbench:relations", name="qa")
    assert project.tuples(
        "SELECT category, official, count(*) FROM benchmark_scores WHERE field = 'task' OR field IS NULL GROUP BY ALL ORDER BY ALL"
    ) == [("Relation", False, 2), ("overall", False, 2)]


def test_choices_as_statements_from_python_a_split_and_an_experiment(project):
    rows = project.add(rows=relation_rows(project.folder, images=2, per_image=2))
    seerdb.connect(project.db.path).run("recap", "d", SCORER, name="r", quiet=True)
    found = project.tuples("SELECT sample_id, image_id FROM run_samples WHERE answer = 'yes' ORDER BY position")
    assert found == [(f"{row['id']}:{row['answer']}", row["image"]) for row in rows]
    assert project.value("SELECT n FROM risk_metrics WHERE risk = 'recap_selector'") == 2 * len(rows)

    manifest = project.folder / "manifest.json"
    said = project.cli("split", "statements", "d", "--name", "s", "--manifest", manifest).stdout
    assert "qualified 4 of 4 rows" in said
    project.cli("split", "rebuild", manifest, "--name", "again")
    assert project.value("SELECT count(DISTINCT summary ->> 'content_sha256') FROM datasets WHERE dataset <> 'd'") == 1

    (grid := project.folder / "grid.yaml").write_text(f"datasets: [d]\nmodels: ['{SCORER}']\nruns: [recap]\n")
    assert "Run 'recap-d-Scorer' on 8 samples" in project.cli("run", grid, "--dry-run").stdout
    assert "Run 'recap-d-Scorer': computed 0 requests" in project.cli("run", grid).stderr


def test_a_crop_is_treated_as_its_own_image_would_be(project):
    """ARO's rows, against the same questions on files that were cropped beforehand."""
    whole = write_image(project.folder / "7.png", (200, 150))
    Image.open(whole).crop((30, 20, 130, 100)).save(project.folder / "cut.png")
    box = {"bbox_x": 30, "bbox_y": 20, "bbox_w": 100, "bbox_h": 80, "image_path": "7.png", "relation_name": "above"}
    captions = {"true_caption": "the cup is above the mat", "false_caption": "the mat is above the cup"}
    (file := project.folder / "aro.json").write_text(json.dumps([box | captions]))
    project.cli("import", "aro", file, "--name", "d")
    assert "this sample is a crop" in project.run("--set", "probes=vcd", method="recap", code=2).stderr
    assert datasets(project) == {"d": 1}

    class Looking:
        """Its answers depend on the pixels, however they are encoded."""

        def score(self, image_path, question, image_bytes, options):
            pixels = Image.open(io.BytesIO(image_bytes)).tobytes() if image_bytes else b""
            return [[-chance(pixels, question, option).random()] for option in options]

        def predict(self, image_path, question, image_bytes):
            width, height = Image.open(io.BytesIO(image_bytes)).size
            return f"cup: [0, 0, {width / 2}, {height / 4}]\nmat: [10, {height / 2}, {width}, {height}]"

    db = seerdb.connect(project.db.path)
    db.run("recap", "d", Looking(), name="recap d", quiet=True)
    assert project.tuples("SELECT DISTINCT recipe FROM evidence_views") == [('{"crop":[30,20,130,100],"kind":"crop"}',)]
    for grounding in ("scan", "boxes"):
        settings = {"grounding": grounding, "controls": "text_bbox", "quiet": True}
        settings |= {"box_format": "pixels"} if grounding == "boxes" else {}
        db.run("seer", "d", Looking(), name=f"{grounding} d", **settings)
        if grounding == "scan":
            [asked] = project.rows("SELECT subject, object, options, answer FROM samples WHERE dataset = 'd:relations'")
            project.add("cut", [asked | {"id": "c", "image": "cut.png"}])
        db.run("seer", "cut", Looking(), name=f"{grounding} cut", **settings)
        query = "SELECT prompt, nll FROM option_scores WHERE run = ? AND role <> 'marker' ORDER BY ALL"
        assert project.tuples(query, f"{grounding} d") == project.tuples(query, f"{grounding} cut")
        query = "SELECT p.subject_box, p.object_box FROM _plans p JOIN _runs USING (run_id) WHERE run = ? AND valid"
        [cropped], [cut] = (project.tuples(query, f"{grounding} {name}") for name in ("d", "cut"))
        for ours, theirs in zip(cropped, cut, strict=True):
            assert Box(**ours) == pytest.approx(np.add(Box(**theirs), (30, 20, 30, 20)))


def test_vsr_in_its_own_captions(project):
    write_image(project.folder / "1.jpg")
    rows = [{"image": "1.jpg", "caption": "The cat is beneath the table.", "relation": "beneath", "label": 1}]
    project.cli("import", "vsr", write_jsonl(project.folder / "v.jsonl", rows), "--name", "d", "--set", "captions=own")
    for method, settings in (("qa", "answer=likelihood"), ("recap", "probes=prompt_sc"), ("seer", "reciprocal=all")):
        project.run("--set", settings, method=method, name=method)
    prompts = dict(project.tuples("SELECT role, prompt FROM option_scores"))
    own = "Is it true that the cat is beneath the table? Answer yes or no."
    assert [prompts[role] for role in ("answer", "orig", "text_only", "full")] == [own] * 4
    assert "beneath" in prompts["prompt_sc_1"] and "beneath" in prompts["marker"]
    assert prompts["reverse_full"] == prompts["recap_img__claim__above"]
    assert "table is above the cat" in prompts["reverse_full"]


def test_a_label_may_leave_out_the_note_on_a_marked_thing():
    picture, names = seerdb.Picture("a.png", "0" * 64, 500, 500), ("rug (annotated by the red box)", "pillow")
    grounder = BoxGrounder(ModelInfo("model", {}, "cpu"), "{subject}, {object}", "pixels", 99)
    [step], _ = grounder.ground(picture, names, seerdb.Results({}))
    for label in (names[0], "rug"):
        boxes = [{"label": "pillow", "bbox_2d": [1, 1, 99, 99]}, {"label": label, "bbox_2d": [200, 200, 400, 400]}]
        results = seerdb.Results({step.request.key: seerdb.Result(step.request.key, reply=json.dumps(boxes))})
        assert grounder.ground(picture, names, results)[1].boxes() == ((200, 200, 400, 400), (1, 1, 99, 99))
