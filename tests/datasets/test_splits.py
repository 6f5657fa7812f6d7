"""SEER's split protocols, and dev and test halves."""

import json
import random
import shutil
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from seerdb.core.samples import ImageFile, Sample
from seerdb.datasets import splits
from seerdb.datasets.splits import image_groups, partition
from tests.support.project import TALKER
from tests.support.tables import OPTION_SETS, question_rows, relation_rows, write_jsonl

STEPS = (
    ("complete", "gqa"),
    ("balance", "complete", "--per-relation", 15),
    ("freeze", "balance", "--per-relation", 2, "--exclude", "development"),
)


def split(project, *step, name, seed=7):
    """Returns its manifest."""
    project.cli("split", *step, "--name", name, "--seed", seed, "--manifest", file := project.folder / f"{name}.json")
    return json.loads(file.read_text())


def chain(project, graphs, images):
    for name, own in {"gqa": graphs, "development": {key: graphs[key] for key in sorted(graphs)[:15]}}.items():
        file = write_jsonl(project.folder / "graphs.json", [own])
        project.cli("import", "gqa", file, "--images", images, "--name", name)
    return [split(project, *step, name=step[0]) for step in STEPS]


def shuffled(mapping, chance):
    return dict(chance.sample(list(mapping.items()), len(mapping)))


def test_the_protocol_on_gqa(project, new_project, data, tmp_path):
    graphs, images = json.loads((data / "gqa/val_sceneGraphs.json").read_text()), data / "gqa/images"
    manifests = chain(project, graphs, images)
    assert project.rows("FROM split_audit WHERE NOT passed") == []
    unbalanced = "SELECT violations FROM split_audit WHERE dataset = 'gqa' AND invariant = 'targets_are_balanced'"
    assert project.value(unbalanced) == 3

    for name, manifest in zip(("complete", "balance", "freeze"), manifests, strict=True):
        samples = project.rows("FROM samples WHERE dataset = ?", name)
        counts = Counter(s["answer"] for s in samples)
        assert counts == manifest["relations"] and len(counts) == 9
        assert all(len({counts[option] for option in s["options"]}) == 1 for s in samples)
        project.cli("split", "rebuild", project.folder / f"{name}.json", "--name", f"{name} again")
        rebuilt = project.value("SELECT summary ->> 'content_sha256' FROM datasets WHERE dataset = ?", f"{name} again")
        assert rebuilt == manifest["sha256"]
    frozen = [s["image_id"][3:] for s in samples]
    assert len(set(frozen)) == len(frozen) and not set(frozen) & set(sorted(graphs)[:15])
    assert manifests[2]["overlap_images_removed"] > 0 == manifests[2]["overlap_images_left"]
    swapped = "SELECT count(*) FROM samples a, samples b WHERE (a.dataset, b.dataset) = ('complete', 'gqa')"
    swapped += " AND a.sample_id = b.sample_id || '-swapped'"
    swapped += " AND (a.subject, a.subject_bbox, a.answer, b.answer) = (b.object, b.object_bbox, 'contains', 'inside')"
    assert project.value(swapped) >= 20

    chance = random.Random(0)
    mixed = {
        key: graph | {"objects": shuffled(graph["objects"], chance)} for key, graph in shuffled(graphs, chance).items()
    }
    sums = [manifest["sha256"] for manifest in manifests]
    assert [manifest["sha256"] for manifest in chain(new_project(), mixed, images)] == sums
    for manifest, step in zip(manifests, STEPS, strict=True):
        assert split(project, *step, name=f"{step[0]} reseeded", seed=8)["sha256"] != manifest["sha256"]

    # One frozen image, planted in another dataset under another name.
    shutil.copy(images / f"{frozen[0]}.jpg", tmp_path / "renamed.jpg")
    planted = write_jsonl(tmp_path / "planted.jsonl", [{"image": "renamed.jpg", "question": "What?", "answer": "this"}])
    project.cli("import", "table", planted, "--name", "planted")
    audit = project.cli("split", "audit", "freeze", "--exclude", "planted", code=1)
    assert "breaks: no image of planted" in audit.stderr
    project.cli("delete", "dataset", "development")
    project.cli("import", "table", planted, "--name", "development")
    assert "breaks: no_shared_image" in project.cli("split", "audit", "freeze", code=1).stderr
    assert "does not give the split" in project.refused(
        "split", "rebuild", project.folder / "freeze.json", "--source", "planted", "--name", "x"
    )


def test_a_split_that_cannot_be_filled_is_refused_unless_allowed_and_its_audit_fails(project):
    rows = relation_rows(project.folder, images=2, per_image=6, statements=0)
    project.add(rows=rows)
    due = 100 * len({row["answer"] for row in rows})
    for protocol in ("balance", "freeze"):
        split = ("split", protocol, "d", "--name", protocol, "--per-relation", 100)
        assert "cannot fill the split with 100 of each target" in project.refused(*split)
        project.cli(*split, "--allow-short")
        assert "breaks: every_target_is_filled." in project.cli("split", "audit", protocol, code=1).stderr
        lacking = "SELECT violations FROM split_audit WHERE dataset = ? AND NOT passed"
        assert project.value(lacking, protocol) == due - len(project.rows("FROM samples WHERE dataset = ?", protocol))
    assert " has 0" in project.refused("split", "freeze", "d", "--name", "x")  # two images hold two relations
    assert "cannot fill" in project.refused("split", "complete", "d", "--name", "x", "--per-relation", 100)
    assert "have 6 samples in place of 11" in project.refused("split", "partition", "d", "--dev-share", 0.1)


ROWS = st.lists(
    st.tuples(st.integers(0, 5), st.permutations("abc"), st.sampled_from(OPTION_SETS), st.integers(0, 2)), max_size=60
)


@settings(max_examples=75)
@given(ROWS, st.randoms(use_true_random=False))
def test_target_complete_holds_for_any_rows_in_any_order(rows, chance):
    samples = []
    for n, (image, names, options, pick) in enumerate(rows):
        answer = options[pick % len(options)]
        asked = {"subject": names[0], "object": names[1], "relation": answer, "options": tuple(options)}
        samples.append(Sample(f"s{n}", "choice", answer, f"i{image}", image_sha256=f"h{image}", **asked))
    complete = splits.in_seeded_order(splits.target_complete(samples, 1), 1)
    assert complete == splits.in_seeded_order(splits.target_complete(chance.sample(samples, len(samples)), 1), 1)
    counts = Counter((frozenset(s.options), s.answer) for s in complete)
    assert all(len({counts[frozenset(s.options), option] for option in s.options}) == 1 for s in complete)
    assert len({(s.image_id, s.subject, s.object, s.answer) for s in complete}) == len(complete)


def images_of(samples):
    further = {image.sha256 for s in samples for image in s.images or ()}
    return further | {part for s in samples for part in (s.image_id, s.image_sha256, *s.image_keys)}


def ids(samples):
    return {sample.sample_id for sample in samples}


@given(
    st.lists(st.tuples(*[st.integers(0, 40)] * 4), min_size=2, max_size=25), st.floats(0.01, 0.99), st.integers(0, 9)
)
def test_no_sample_is_lost_and_no_image_is_on_both_sides(rows, share, seed):
    samples = []
    for at, (name, content, key, second) in enumerate(rows):
        sample = Sample(f"s{at}", "question", "yes", f"id{name}", image_sha256=f"sha{content}")
        if key < 8:
            sample.image_keys = (f"coco:{key}",)
        if second < 8:
            sample.images = (ImageFile("a", f"sha{content}", 1, 1), ImageFile("b", f"sha{second}", 1, 1))
        samples.append(sample)
    if len(groups := image_groups(samples)) < 2:
        return
    dev, test = partition(groups, share, seed).values()
    assert dev and test and sorted(s.sample_id for s in dev + test) == sorted(ids(samples))
    assert not images_of(dev) & images_of(test)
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
