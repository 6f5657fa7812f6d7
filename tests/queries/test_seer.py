"""SEER's policies and tables against plain Python, on seeded scores with ties, invalid boxes and failures."""

import json
from collections import Counter
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from seerdb.core.relations import INVERSE, family_of
from seerdb.methods.seer.settings import CONTROLS
from seerdb.store.sql import _connection
from tests.support import seer_reference as reference
from tests.support.project import SCORER, TALKER
from tests.support.tables import OPTION_SETS, relation_rows

TAU = 0.5
FAILING = (
    "Find the cat and the dog|S is the cup. The blue box labelled O is the lamp|Where is the kite relative to the v"
)
POLICIES = ("full", "marker", "margin", "geometry_full", "seer", "seer_reciprocal", *CONTROLS)


@pytest.fixture(scope="module")
def seeded(new_project):
    project = new_project()
    rows = relation_rows(project.folder, images=40, per_image=4, statements=0.3)
    project.add(rows=[row | {"hard": index % 3 == 0} for index, row in enumerate(rows)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAKE_FAIL", FAILING)
        settings = ("--set", "controls=all", "--set", "reciprocal=true", "--set", "params.ties=true")
        project.run(*settings, model=TALKER, code=1)
    project.run("--limit", "60", model=SCORER, name="scan")
    with project.db.open_to_read():
        yield project, reference.load(project, "r")


def percent(values):
    values = list(values)
    return pytest.approx(100 * mean(values)) if values else None


def test_the_seeded_run_has_every_hard_case(seeded):
    _, samples = seeded
    assert {s.valid for s in samples} == {True, False, None}
    assert sum(s.margin.get("full", -1) == s.margin.get("marker") for s in samples) > 5
    assert sum(s.margin.get("full") == 0 for s in samples) > 5
    assert any(s.confidence == TAU for s in samples)
    assert any(s.valid and not s.says["marker"] for s in samples)
    assert {s.kind for s in samples if reference.triggered(s, TAU)} == {"choice", "statement"}


def test_every_policy(seeded):
    project, samples = seeded
    stored = {(row["sample_id"], row["policy"]): row for row in project.rows("FROM decisions WHERE run = 'r'")}
    assert len(stored) == len(samples) * len(POLICIES)
    for sample in samples:
        for policy in POLICIES:
            row, source = stored[sample.sample_id, policy], reference.source(sample, policy, TAU)
            assert (row["source"], row["prediction"]) == (source, sample.says[source])
            judged = ("done", sample.says[source] == sample.answer)
            is_answered = reference.answered(sample, TAU, policy)
            assert (row["status"], row["correct"]) == (judged if is_answered else ("failed", None))


def test_the_reciprocal_is_scored_only_where_triggered_with_roles_and_boxes_swapped(seeded):
    project, samples = seeded
    steps = {
        (row["sample_id"], row["role"]): row
        for row in project.rows("FROM steps LEFT JOIN evidence_views USING (run, sample_id, role) WHERE run = 'r'")
    }
    for s in samples:
        assert ((s.sample_id, "reverse_full") in steps) == reference.triggered(s, TAU)
        if reference.triggered(s, TAU):
            forward, backward = (steps[s.sample_id, role] for role in ("marker", "reverse_marker"))
            assert f"S is the {s.object}." in backward["prompt"]
            assert json.loads(backward["recipe"])["subject"] == json.loads(forward["recipe"])["object"]
            if s.claim:
                assert reference.OPPOSITE[s.claim].replace("_", " ") in backward["prompt"]
            else:
                assert backward["prompt"].partition("one of")[2] == forward["prompt"].partition("one of")[2]


def test_controls_show_what_they_claim(seeded):
    project, samples = seeded
    recipes = {
        (row["sample_id"], row["role"]): json.loads(row["recipe"])
        for row in project.rows("FROM evidence_views WHERE run = 'r'")
    }
    pairs = {(s.image_id, str(recipes[s.sample_id, "marker"])): {s.subject, s.object} for s in samples if s.valid}
    for s in filter(lambda s: s.valid, samples):
        marker, of = recipes[s.sample_id, "marker"], {control: recipes[s.sample_id, control] for control in CONTROLS}
        assert of["auto_crop"].get("crop", [0, 0, 64, 48]) == marker["crop"] and "subject" not in of["auto_crop"]
        assert of["text_bbox"] == {"kind": "full"} and of["graph_of_mark"] == marker | {"kind": "graph"}
        assert (of["swapped_marks"]["subject"], of["swapped_marks"]["object"]) == (marker["object"], marker["subject"])
        for entity in ("subject", "object"):
            (a, b, c, d), (e, f, g, h) = of["random_boxes"][entity], marker[entity]
            assert (c - a, d - b) == pytest.approx((g - e, h - f), abs=1) and c <= 64 and d <= 48
        assert pairs.get((s.image_id, str(of["wrong_pair"]))) != {s.subject, s.object}
        assert any(recipe == str(of["wrong_pair"]) for _, recipe in pairs)


def test_scan_boxes_are_the_softmax_of_the_strips(seeded):
    project, _ = seeded
    sources = dict(project.tuples("SELECT sample_id, source FROM seer_evidence WHERE run = 'scan'"))
    for s in reference.load(project, "scan"):
        for entity in ("subject", "object"):
            for offset, axis, side in ((0, "x", 64), (1, "y", 48)):
                strips = [s.nll[f"scan_{entity}_{axis}{i}"] for i in range(4)]
                weights = softmax([nll["no"] - nll["yes"] for nll in strips])
                start = side * weights @ [0, 0.2, 0.4, 0.6]
                assert s.boxes[entity][offset::2] == pytest.approx([start, start + 0.4 * side])
        assert sources[s.sample_id] == reference.source(s, "seer", 0.25)


def test_seer_at_the_runs_own_tau_equals_its_decisions(seeded):
    project, _ = seeded
    columns = "sample_id, source, prediction, correct"
    for run, tau in project.tuples("SELECT run, tau FROM runs"):
        stored = project.tuples(f"SELECT {columns} FROM decisions WHERE run = ? AND policy = 'seer' ORDER BY ALL", run)
        assert project.tuples(f"SELECT {columns} FROM seer_at({tau}) WHERE run = ? ORDER BY ALL", run) == stored
    for tau in (0, 0.3, 1):
        assert project.value(f"SELECT 100 * avg(correct::INT) FROM seer_at({tau}) WHERE run = 'r'") == pytest.approx(
            project.value("SELECT accuracy FROM seer_sweep WHERE run = 'r' AND tau = ?", tau)
        )


@pytest.mark.parametrize(
    ("table", "column", "slices"),
    [
        ("main", "family", lambda s: ("all", s.family)),
        ("relation", "relation", lambda s: [s.relation]),
        ("hard", "subset", lambda s: ["hard" if s.hard else "not hard"]),
    ],
)
def test_accuracy_tables(seeded, table, column, slices):
    project, samples = seeded
    rows = project.report(table, "--run", "r")
    assert {row[column] for row in rows} == {name for s in samples for name in slices(s)}
    for row in rows:
        members = [s for s in samples if row[column] in slices(s)]
        right = {policy: reference.counted(members, policy, TAU) for policy in ("full", "marker", "seer")}
        moves = Counter(zip(right["full"], right["seer"], strict=True))
        assert [row[policy] for policy in right] == [percent(values) for values in right.values()]
        assert (row["n"], row["answered"], row["tau"]) == (len(members), moves.total(), TAU)
        assert (row["fixed"], row["broken"]) == (moves[False, True], moves[True, False])
        assert row["gain_low"] <= row["gain"] <= row["gain_high"]
        assert row["gain"] == pytest.approx(row["seer"] - row["full"])
        assert row["failed"] == sum(
            any(s.says[reference.source(s, policy, TAU)] is None for policy in right) for s in members
        )


def test_ablation_sweep_and_reciprocal(seeded):
    project, samples = seeded
    ablation = {row["policy"]: row["accuracy"] for row in project.report("ablation", "--run", "r")}
    assert ablation == {policy: percent(reference.counted(samples, policy, TAU)) for policy in POLICIES}

    sweep = project.report("sweep", "--run", "r")
    assert [row["tau"] for row in sweep] == [step / 100 for step in range(101)]
    for row in sweep:
        assert row["accuracy"] == percent(reference.counted(samples, "seer", row["tau"]))
        decided = [s for s in samples if reference.eligible(s, row["tau"]) and reference.answered(s, TAU)]
        assert row["answered"] == sum(reference.answered(s, TAU) for s in samples) < row["n"]
        assert row["geometry_coverage"] == pytest.approx(100 * len(decided) / row["answered"])
        assert row["geometry_precision"] == percent(s.says["geometry"] == s.answer for s in decided)

    [row] = project.report("reciprocal")
    pairs = [
        [s.says[reference.source(s, policy, TAU)] for policy in ("seer", "seer_reciprocal")] + [s.answer]
        for s in samples
        if reference.answered(s, TAU, "seer_reciprocal")
    ]
    assert (row["answered"], row["seer"]) == (len(pairs), percent(old == gold for old, _, gold in pairs))
    assert row["reciprocal"] == percent(new == gold for _, new, gold in pairs)
    assert row["triggered"] == sum(reference.triggered(s, TAU) for s in samples)
    assert row["changed"] == sum(bool(new) and old != new for old, new, _ in pairs) > 0
    assert row["fixed"] == sum(old != new == gold for old, new, gold in pairs)
    assert row["broken"] == sum(new != old == gold for old, new, gold in pairs)


def test_reliability_confusion_and_position(seeded):
    project, samples = seeded

    def iou(a, b):
        shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
        return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)

    [row] = project.report("grounding", "--run", "r")
    assert row["valid_rate"] == percent(s.valid for s in samples if s.valid is not None)
    assert row["subject_iou"] == pytest.approx(
        mean(iou(s.boxes["subject"], s.subject_bbox) for s in samples if s.valid)
    )
    answered = [s for s in samples if reference.answered(s, TAU)]
    for row in project.report("source", "--run", "r"):
        assert row["share"] == percent(reference.source(s, "seer", TAU) == row["source"] for s in answered)
        assert row["seer"] == percent(
            reference.correct(s, "seer", TAU) for s in answered if reference.source(s, "seer", TAU) == row["source"]
        )
    for row in project.report("confidence", "--run", "r"):
        low, high = row["confidence_from"], row["confidence_below"] or 9
        right = [s.says["geometry"] == s.answer for s in answered if s.says["geometry"] and low <= s.confidence < high]
        assert (row["n"], row["geometry_precision"]) == (len(right), percent(right))
    for row in project.report("margin", "--run", "r"):
        members = [
            s for s in samples if row["margin_from"] <= s.margin.get(row["role"], -1) < (row["margin_below"] or 99)
        ]
        assert (row["n"], row["accuracy"]) == (len(members), percent(s.says[row["role"]] == s.answer for s in members))
    for row in project.report("position", "--run", "r"):
        place = (row["n_options"], row["answer_position"])
        members = [s for s in samples if (len(s.options), s.options.index(s.answer) + 1) == place]
        assert row["full"] == percent(reference.counted(members, "full", TAU))
    cells = project.report("confusion", "--run", "r")
    confusion = {(row["answer"], row["prediction"]): row["n"] for row in cells if row["policy"] == "seer"}
    assert confusion == Counter(
        (s.answer, s.says[reference.source(s, "seer", TAU)] if s in answered else None) for s in samples
    )


def test_efficiency_comparison_and_integrity(seeded):
    project, samples = seeded
    scanned = reference.load(project, "scan")
    steps = project.rows("FROM steps WHERE run = 'scan'")
    decided = {s.sample_id for s in scanned if reference.eligible(s, 0.25)}
    needed = {
        "full": {step["request"] for step in steps if step["role"] == "full"},
        "seer": {
            step["request"] for step in steps if step["role"].startswith("scan") or step["sample_id"] not in decided
        },
    }
    calls = {row["policy"]: row["calls_per_sample"] for row in project.report("efficiency", "--run", "scan")}
    assert {policy: calls[policy] * 60 for policy in needed} == pytest.approx(
        {policy: len(keys) for policy, keys in needed.items()}
    )

    answered = [s for s in samples if reference.answered(s, TAU)]
    [full] = project.rows("FROM seer_efficiency WHERE run = 'r' AND policy = 'full'")
    assert full["encoder_passes_per_sample"] == len({s.image_id for s in answered}) / len(answered)

    row = project.report("compare", "--run", "r", "--run", "scan")[-1]
    moves = Counter(
        (reference.correct(a, "seer", TAU), reference.correct(b, "seer", 0.25))
        for a, b in zip(samples, scanned, strict=False)
        if reference.answered(a, TAU)
    )
    assert (row["policy"], row["n"]) == ("seer", 60)
    assert (row["fixed"], row["broken"]) == (moves[False, True], moves[True, False])

    found = {row["finding"]: row["count"] for row in project.report("integrity", "--run", "r")}
    assert found["invalid pairs"] == sum(s.valid is False for s in samples)
    assert found["failed requests"] == project.value("SELECT failed FROM run_progress WHERE run = 'r'") > 0


def test_a_shared_answers_tokens_count_once_and_unknown_ones_are_no_zero(project):
    [row] = relation_rows(project.folder, images=1, per_image=1)
    project.add(rows=[row | {"id": name} for name in "ab"])
    project.run("--grounder", "annotated")
    for tokens, expected in ((90, 50), (0, None)):
        with project.db.open_to_write() as connection:
            connection.execute("UPDATE _results SET input_tokens = ?, output_tokens = 10", [tokens])
        assert project.value("SELECT tokens_per_sample FROM seer_efficiency WHERE policy = 'full'") == expected


EDGES = st.lists(st.integers(0, 12), min_size=2, max_size=2, unique=True).map(sorted)
BOXES = st.tuples(EDGES, EDGES).map(lambda axes: (axes[0][0], axes[1][0], axes[0][1], axes[1][1]))


@given(
    BOXES, BOXES, st.sampled_from([*OPTION_SETS, ["above", "on"], ["left_of", "above"]]), st.booleans(), st.booleans()
)
def test_geometry_macros(subject, object, options, as_statement, sized):
    claim = options[-1] if as_statement else None
    query = """
        SELECT geometry_answer(geometry_relation($1, lean), $5::VARCHAR, $6), geometry_confidence(lean)
        FROM (SELECT geometry_lean($1, $2, $3, $4) AS lean)
    """
    boxes = [dict(zip(("x1", "y1", "x2", "y2"), map(float, box), strict=True)) for box in (subject, object)]
    family = family_of([claim] if claim else options)
    answer, confidence = _connection().execute(query, [family, *boxes, sized, claim, options]).fetchone()
    assert (answer, confidence if answer else 0) == reference.geometry(subject, object, options, claim, sized)


def test_sql_and_python_agree_on_inverses():
    assert dict(
        _connection().execute("SELECT r, inverse_relation(r) FROM unnest(?) t(r)", [[*INVERSE, "on"]]).fetchall()
    ) == INVERSE | {"on": None}
