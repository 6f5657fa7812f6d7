"""Dev and test halves."""

import json
import random
import shutil

from hypothesis import given
from hypothesis import strategies as st

from seerdb.core.samples import ImageFile, Sample
from seerdb.datasets.splits import image_groups, partition
from tests.support.project import TALKER
from tests.support.tables import question_rows, relation_rows


def ids(samples):
    return {sample.sample_id for sample in samples}


@given(
    st.lists(st.tuples(*[st.integers(0, 40)] * 4), min_size=2, max_size=25), st.floats(0.01, 0.99), st.integers(0, 9)
)
def test_no_sample_is_lost_and_no_image_is_on_both_sides(rows, share, seed):
    samples = [
        Sample(
            f"s{at}",
            "question",
            "yes",
            f"id{name}",
            image_sha256=f"sha{content}",
            image_keys=(f"coco:{key}",) if key < 8 else (),
            images=(ImageFile("a", f"sha{content}", 1, 1), ImageFile("b", f"sha{second}", 1, 1))
            if second < 8
            else None,
        )
        for at, (name, content, key, second) in enumerate(rows)
    ]
    if len(groups := image_groups(samples)) < 2:
        return
    dev, test = partition(groups, share, seed).values()
    assert dev and test and sorted(s.sample_id for s in dev + test) == sorted(ids(samples))
    seen = [
        {
            part
            for s in half
            for part in (s.image_id, s.image_sha256, *s.image_keys, *(i.sha256 for i in s.images or ()))
        }
        for half in (dev, test)
    ]
    assert not seen[0] & seen[1]
    assert abs(len(dev) - share * len(samples)) <= max(map(len, groups))
    random.Random(0).shuffle(samples)
    assert ids(partition(image_groups(samples), share, seed)["dev"]) == ids(dev)


def test_the_halves_are_splits_that_rebuild(project):
    rows = relation_rows(project.folder, images=10, per_image=3)
    shutil.copy(project.folder / "0.png", project.folder / "1.png")  # one photograph under two names
    project.add(rows=[*rows, rows[5] | {"id": "repeat"}])
    project.cli("split", "partition", "d", "--dev-share", "0.3", "--manifests", project.folder / "manifests")
    sizes = dict(project.tuples("SELECT dataset, n FROM datasets"))
    assert sizes["d-dev"] + sizes["d-test"] == 31 and 8 <= sizes["d-dev"] <= 10
    project.cli("split", "audit", "d-test", "--exclude", "d-dev")
    project.cli("split", "rebuild", project.folder / "manifests/d-test.json", "--name", "again")
    of = "SELECT sample_id FROM samples WHERE dataset = ? ORDER BY position"
    assert project.tuples(of, "again") == project.tuples(of, "d-test")

    project.add("x-test", rows[:3])
    assert "'x-test' already exists" in project.refused("split", "partition", "d", "--name", "x")
    assert not project.rows("FROM datasets WHERE dataset = 'x-dev'")
    assert "cannot be divided by image" in project.refused("split", "partition", "x-test")
    assert "between 0 and 1" in project.refused("split", "partition", "d", "--dev-share", "30")


def test_half_a_benchmark_is_graded_as_the_whole_and_is_not_official(project):
    project.add(rows=question_rows(project.folder, 8))
    entry = {"title": "Mine", "grader": "exact", "official": {"metric": "accuracy"}}
    with project.db.open_to_write() as connection:
        connection.execute(
            "UPDATE _datasets SET summary = json_merge_patch(summary, ?)", [json.dumps({"benchmark": entry})]
        )
    project.cli("split", "partition", "d")
    project.run(method="qa", dataset="d-test", model=TALKER)
    assert project.value("SELECT settings ->> 'grader' FROM runs") == "exact"
    assert project.tuples("SELECT DISTINCT benchmark, official, caveat FROM benchmark_scores") == [
        ("Mine", False, "it has 4 samples, and the benchmark 8")
    ]
