"""What every import does: its options, its clusters of images, and importing again."""

import hashlib
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import seerdb
from seerdb.core.datasets import content_sha256, link_clusters
from seerdb.core.errors import InputError
from seerdb.core.samples import ImageFile, Sample
from seerdb.store.datasets import image_identities, save_dataset
from tests.datasets.building import build, encoded, from_rows, image
from tests.support.tables import write_jsonl


def test_an_option_with_no_effect_is_refused(folder, tmp_path):
    rows = [{"image": image(folder, 0), "question": "?", "answer": "x"}]
    pq.write_table(pa.Table.from_pylist(rows), file := tmp_path / "held.parquet")
    for option, value in {"encoding": "cp1251", "images": folder, "seed": 3}.items():
        with pytest.raises(InputError, match=f"--{option} has no effect"):
            build(file, **{option: value})
    for uses_it in ({"shuffle_options": True}, {"max_per_relation": 1}, {"shuffle": False}):
        assert build(file, seed=3, **uses_it).samples
    with pytest.raises(InputError, match="--download is for vsr, whatsup, gsrbench"):
        build(folder, format="mine", rows=rows, download=True)
    with pytest.raises(InputError, match="--shuffle-options is for the table format"):
        build(tmp_path, format="pathfinder", shuffle_options=True)
    file = write_jsonl(folder / "swap.json", [{"0": {"filename": "0.png", "caption": "a", "negative_caption": "b"}}])
    with pytest.raises(InputError, match="--families"):
        build(file, format="sugarcrepe", families=("depth",))


@given(st.lists(st.lists(st.sampled_from("abcdefghij"), min_size=1, max_size=3), min_size=1, max_size=8))
def test_samples_share_a_cluster_just_when_images_link_them(rows):
    samples = [
        Sample(str(n), "question", "x", own[0], own[0], own[0], images=tuple(ImageFile(name, name) for name in own))
        for n, own in enumerate(rows)
    ]
    link_clusters(samples)
    for sample, own in zip(samples, rows, strict=True):
        reached = set(own)
        for _ in rows:
            reached.update(*(other for other in rows if reached.intersection(other)))
        together = [(other.cluster or other.image_id) == (sample.cluster or sample.image_id) for other in samples]
        assert together == [other[0] in reached for other in rows]


def test_an_extension_joins_clusters_and_a_refusal_stores_no_image(project, folder):
    def rows(*lists):
        return [{"pics": [encoded(folder, n) for n in own], "question": "?", "answer": "x"} for own in lists]

    file, clusters = project.folder / "d.jsonl", "SELECT count(DISTINCT image_id) FROM samples"
    project.cli("import", "table", write_jsonl(file, rows([0, 1], [2])), "--name", "d", "--column", "images=pics")
    assert project.value(clusters) == 2
    write_jsonl(file, rows([0, 1], [2], [3, 2, 1]))
    seerdb.connect(project.db.path).import_dataset("table", file, name="d", columns={"images": ["pics"]})
    assert project.value(clusters) == 1
    hashes = {hashlib.sha256(image(folder, number)).hexdigest() for number in range(4)}
    assert image_identities(project.db, ["d"]) == hashes
    write_jsonl(file, rows([4]))
    assert "already exists" in project.refused("import", "table", file, "--name", "d", "--column", "images=pics")
    assert {path.name for path in project.db.beside("images").rglob("*") if path.is_file()} == hashes


def test_importing_again_refreshes_what_is_said_of_a_benchmark(project, folder):
    dataset = from_rows(folder, {"answer": "x"})
    for grader, saved in (("first", "new"), ("second", "unchanged")):
        dataset.summary["benchmark"] = {"grader": grader}
        assert save_dataset(project.db, dataset) == saved
    assert project.value("SELECT summary ->> '$.benchmark.grader' FROM datasets") == "second"


def test_a_stored_table_that_reads_otherwise_is_refused_and_stays(project, folder):
    dataset = from_rows(folder, {"A": "up", "B": "down", "answer": "B"})
    dataset.samples = [replace(dataset.samples[0], options=None, lettered=None, answer="B")]
    save_dataset(project.db, dataset)
    before = project.rows("FROM datasets JOIN samples USING (dataset)")
    assert "another --name" in project.refused("import", "table", folder / "rows.jsonl", "--name", "d")
    assert project.rows("FROM datasets JOIN samples USING (dataset)") == before


def test_a_tables_content_digest_is_stable(tmp_path):
    (tmp_path / "p.pgm").write_bytes(b"P5 1 1 255 \x80")
    (file := tmp_path / "t.csv").write_text(
        "id,index,image,question,options,answer,hint,prompt,x\n1,5,p.pgm,Q?,(A) up|(B) in,(B) in,H,P,1\n"
        "2,6,p.pgm,Q?,B|A,a,,,\n3,7,p.pgm,Q?,No|Yes,TRUE,,,\n4,8,p.pgm,Q?,1.5|2.0,2.0,,,\n5,9,p.pgm,Q?,,3.50,,,\n"
    )
    assert content_sha256(build(file).samples).startswith("dab1435deea775ad")
