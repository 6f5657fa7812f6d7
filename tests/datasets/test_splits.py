import json
import random
import shutil
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from seerdb.core.samples import Sample
from seerdb.datasets import splits
from tests.support.tables import OPTION_SETS, relation_rows, write_jsonl


def chain(project, graphs, images, seed=7):
    """import, complete, balance and freeze; returns the three manifests."""
    (file := project.folder / "graphs.json").write_text(json.dumps(graphs))
    project.cli("import", "gqa", file, "--images", images, "--name", "gqa")
    (file := project.folder / "development.json").write_text(
        json.dumps({key: graphs[key] for key in sorted(graphs)[:15]})
    )
    project.cli("import", "gqa", file, "--images", images, "--name", "development")
    steps = (
        ("complete", "gqa"),
        ("balance", "complete", "--per-relation", 15),
        ("freeze", "balance", "--per-relation", 2, "--exclude", "development"),
    )
    for protocol, *arguments in steps:
        project.cli(
            "split",
            protocol,
            *arguments,
            "--name",
            protocol,
            "--seed",
            seed,
            "--manifest",
            project.folder / f"{protocol}.json",
        )
    return [json.loads((project.folder / f"{step[0]}.json").read_text()) for step in steps]


def shuffled(mapping, chance):
    return dict(chance.sample(list(mapping.items()), len(mapping)))


def test_the_protocol_on_gqa(project, new_project, data, tmp_path):
    graphs, images = json.loads((data / "gqa/val_sceneGraphs.json").read_text()), data / "gqa/images"
    manifests = chain(project, graphs, images)
    assert project.rows("FROM split_audit WHERE NOT passed") == []
    assert (
        project.value("SELECT violations FROM split_audit WHERE dataset = 'gqa' AND invariant = 'targets_are_balanced'")
        == 3
    )

    for name, manifest in zip(("complete", "balance", "freeze"), manifests, strict=True):
        samples = project.rows("FROM samples WHERE dataset = ?", name)
        counts = Counter(s["answer"] for s in samples)
        assert counts == manifest["relations"] and len(counts) == 9
        assert all(len({counts[option] for option in s["options"]}) == 1 for s in samples)
        project.cli("split", "rebuild", project.folder / f"{name}.json", "--name", f"{name} again")
        assert (
            project.value("SELECT summary ->> 'content_sha256' FROM datasets WHERE dataset = ?", f"{name} again")
            == manifest["sha256"]
        )
    frozen = [s["image_id"][3:] for s in samples]
    assert len(set(frozen)) == len(frozen) and not set(frozen) & set(sorted(graphs)[:15])
    assert manifests[2]["overlap_images_removed"] > 0 == manifests[2]["overlap_images_left"]
    swapped = "SELECT count(*) FROM samples a, samples b WHERE (a.dataset, b.dataset) = ('complete', 'gqa')"
    swapped += " AND a.sample_id = b.sample_id || '-swapped'"
    assert (
        project.value(
            swapped
            + " AND (a.subject, a.subject_bbox, a.answer, b.answer) = (b.object, b.object_bbox, 'contains', 'inside')"
        )
        >= 20
    )

    chance = random.Random(0)
    mixed = {
        key: graph | {"objects": shuffled(graph["objects"], chance)} for key, graph in shuffled(graphs, chance).items()
    }
    sums = [manifest["sha256"] for manifest in manifests]
    assert [manifest["sha256"] for manifest in chain(new_project(), mixed, images)] == sums
    assert not {manifest["sha256"] for manifest in chain(new_project(), graphs, images, seed=8)} & set(sums)

    # One frozen image, planted in another dataset under another name.
    shutil.copy(images / f"{frozen[0]}.jpg", tmp_path / "renamed.jpg")
    planted = write_jsonl(
        tmp_path / "planted.jsonl", [{"id": 1, "image": "renamed.jpg", "question": "What?", "answer": "this"}]
    )
    project.cli("import", "table", planted, "--name", "planted")
    assert (
        "breaks: no image of planted" in project.cli("split", "audit", "freeze", "--exclude", "planted", code=1).stderr
    )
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


@given(ROWS, st.randoms(use_true_random=False))
def test_target_complete_holds_for_any_rows_in_any_order(rows, chance):
    samples = [
        Sample(
            f"s{n}",
            "choice",
            answer,
            f"i{image}",
            image_sha256=f"h{image}",
            subject=names[0],
            object=names[1],
            relation=answer,
            options=tuple(options),
        )
        for n, (image, names, options, pick) in enumerate(rows)
        for answer in [options[pick % len(options)]]
    ]
    complete = splits.in_seeded_order(splits.target_complete(samples, 1), 1)
    assert complete == splits.in_seeded_order(splits.target_complete(chance.sample(samples, len(samples)), 1), 1)
    counts = Counter((frozenset(s.options), s.answer) for s in complete)
    assert all(len({counts[frozenset(s.options), option] for option in s.options}) == 1 for s in complete)
    assert len({(s.image_id, s.subject, s.object, s.answer) for s in complete}) == len(complete)
