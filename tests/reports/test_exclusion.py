"""Excluded samples: every table is as if the dataset had never had them, and official scores are as if none were excluded."""

import json
import shutil

import duckdb
import pytest
from bs4 import BeautifulSoup
from pytest import approx

import seerdb
from seerdb.datasets.catalogue.entries import BUILT_IN
from seerdb.methods.seer.settings import default_tau
from seerdb.reports.explorer.app import create_app
from seerdb.reports.tables import catalog
from tests.logs.test_loaded_runs import RUN, add_benchmark, log_rows
from tests.reports.test_explorer_cells import Own
from tests.reports.test_official_scores import Replay, reply_to
from tests.support import published
from tests.support.logs import write_lmms
from tests.support.project import SCORER, TALKER, Project
from tests.support.reports import built, number, page
from tests.support.tables import question_rows, relation_rows

GONE = {
    "d": ["s0", "s6", "s7", "s13"],
    "claims": ["s1", "s2", "s10"],
    "questions": ["q0", "q5", "q8"],
    "gsr": ["s4", "s18"],
}
OF_ALL_SAMPLES = {"tool_scores", "audit_rates", "audit_agreement"}
FURTHER = {"pivot": {"cells": True, "chance": True, "rows": ["run"], "columns": ["dataset"]}}
RECORDS = {  # of what was imported, asked and answered
    *("datasets", "samples", "runs", "run_progress", "run_marks", "run_launches", "sample_labels", "split_audit"),
    *(
        "steps",
        "step_answers",
        "step_messages",
        "option_scores",
        "option_spellings",
        "evidence_views",
        "boxes",
        "probes",
    ),
    *("audit_labels", "dataset_overlap"),
}
AUDITS = """
    INSERT INTO _audit_labels BY NAME
    SELECT kind AS audit, kind, dataset_id, position, sample_id AS card, question, 'yes' AS label_a,
        if(hash(sample_id) % 3 = 0, 'no', 'yes') AS label_b, _edges(s, o) AS boxes, n_samples AS drawn_from
    FROM (
        SELECT dataset_id, position, sample_id, n_samples, subject_found AS s, object_found AS o
        FROM _seer_evidence WHERE valid AND run = 'seer'
    ), unnest(['semantic', 'grounding']) t(kind), unnest(['pair_correct', 'supported_answer', 'another_valid']) u(question)
    WHERE kind = 'semantic' OR question = 'pair_correct'
"""


def make_study(project, without):
    def add(name, rows):
        project.add(name, [row for row in rows if row["id"] not in without.get(name, ())])

    rows = relation_rows(project.folder, images=6, per_image=3)
    add("d", [row | {"hard": n % 3 == 0} for n, row in enumerate(rows)])
    claim = [
        {"relation": ("left_of", "above", "touching")[n % 3], "answer": ("yes", "no")[n % 4 < 2]} for n in range(18)
    ]
    add("claims", [row | {"options": None} | own for row, own in zip(rows, claim, strict=True)])
    others = relation_rows(project.folder / "g", images=7, per_image=3, seed=1)[3:]
    add(
        "gsr",
        [row | {"options": None, "image": f"g/{row['image']}"} | own for row, own in zip(others, claim, strict=True)],
    )
    questions = question_rows(project.folder / "q", 12)
    add("questions", [row | {"image": f"q/{n}.png", "category": "ab"[n % 3 == 0]} for n, row in enumerate(questions)])
    db, asked = seerdb.connect(project.db.path), {"grader": "standard", "quiet": True}
    db.run("seer", "d", TALKER, name="seer", reciprocal=True, controls="auto_crop", quiet=True)
    db.run("seer", "d", TALKER, name="oracle", grounder="annotated", quiet=True)
    db.run("seer", "gsr", TALKER, name="pooled", reciprocal=True, controls="auto_crop", quiet=True)
    db.run(Own, "d", SCORER, name="own", quiet=True)
    db.run("recap", "claims", SCORER, name="recap", probes="all", quiet=True)
    db.run("recap", "gsr", SCORER, name="transfer", quiet=True)
    db.run("qa", "questions", TALKER, name="qa", controls="blind", repeats=2, tags="step=1", **asked)
    db.run("qa", "questions", TALKER, name="qa2", params={"seed": 1}, tags="step=2", **asked)
    db.add("policy", "SELECT run, sample_id, options[1] AS prediction FROM run_samples", name="first_option")
    with project.db.open_to_write() as connection:
        connection.execute(AUDITS)
    return db


def numbers(records):
    """Less what says that samples are excluded, where they stand, and how long they took."""
    apart = ("marks", "position", "seconds_per_sample")
    return [
        {
            key: float(f"{value:.9g}") if isinstance(value, float) else value
            for key, value in row.items()
            if key not in apart
        }
        for row in records
    ]


@pytest.fixture(scope="module")
def studies(new_project):
    ours, never = new_project(), new_project()
    db = make_study(ours, {})
    before = {name: built(ours, name).records() for name in ("audit_rates", "audit_agreement")}
    for dataset, ids in GONE.items():
        db.label(dataset, ids, exclude=True)
    make_study(never, GONE)
    return ours, never, before


def test_every_table_is_that_of_a_study_which_never_had_the_excluded_samples(studies):
    ours, never, before = studies

    def tables(project):
        with catalog.reporting(project.db, by="answer") as context:
            found = {table.name: table for table in catalog.every_table(context)}
        return found | {name: built(project, name, **options) for name, options in FURTHER.items()}

    found, expected = tables(ours), tables(never)
    assert found.keys() == expected.keys() >= catalog.TABLES.keys() - {"tool_scores"}
    for name in found.keys() - OF_ALL_SAMPLES:
        assert numbers(found[name].records()) == numbers(expected[name].records()), name
        said = " ".join(found[name].notes)
        assert any(f"xcluded {len(ids)} samples of {dataset}: " in said for dataset, ids in GONE.items()), name
        assert "official score" in said and "xcluded" not in " ".join(expected[name].notes)
    for name, records in before.items():
        assert numbers(found[name].records()) == numbers(records)
    for words in (("qa", "qa2", "--gap"), ("seer", "oracle", "--gap"), ("qa", "qa2", "--part", "replies")):
        gaps = [json.loads(project.cli("diff", *words, "--format", "json").stdout) for project in (ours, never)]
        assert gaps[0] and numbers(gaps[0]) == numbers(gaps[1])
    assert "Excluded 3 samples of questions" in " ".join(ours.cli("diff", "qa", "qa2").stdout.split())
    query = "SELECT run, sample_id, margin AS value FROM step_answers WHERE role = 'full'"
    means = [seerdb.connect(project.db.path).stats(query).to_dict("records") for project in (ours, never)]
    assert numbers(means[0]) == numbers(means[1])


def test_every_public_view_but_the_records_is_without_them(studies):
    ours, never, _ = studies
    views = ours.tuples(
        "SELECT view_name FROM duckdb_views() WHERE NOT internal AND view_name NOT LIKE '\\_%' ESCAPE '\\'"
    )
    queries = [view for (view,) in views if view not in RECORDS | OF_ALL_SAMPLES]
    for query in [*queries, "seer_at(0.3)", "compare_runs('qa', 'qa2')", "paired_samples('seer', 'own')"]:
        rows = [sorted(map(repr, numbers(project.rows(f"FROM {query}")))) for project in (ours, never)]
        assert rows[0] == rows[1], query


NAMES = [f"{category}{n}{'yn'[n % 2]}" for category in ("popular", "random") for n in range(4)]


@pytest.fixture(scope="module")
def original(new_project):
    project = new_project()
    asked = [(name[:-2], n, f"#{name}", ["yes", "no"][n % 2]) for n, name in enumerate(NAMES)]
    entry = BUILT_IN["pope"].read_text().replace("9000", "8").replace("metric: f1", "metric: accuracy")
    (project.folder / "pope.yaml").write_text(entry)
    project.cli("import", project.folder / "pope.yaml", published.pope(project.folder / "pope", asked))
    seerdb.connect(project.db.path).run("qa", "pope", Replay(0.7), name="r", quiet=True)
    ids = [sample for (sample,) in project.tuples("SELECT sample_id FROM samples ORDER BY position")]
    right = {sample: reply_to(name, 0.7)[0] == name[-1] for sample, name in zip(ids, NAMES, strict=True)}
    return project, right, next(sample for sample in right if not right[sample])


@pytest.fixture
def study(original, tmp_path):
    shutil.copy(original[0].db.path, tmp_path)
    (tmp_path / "test.duckdb.images").symlink_to(original[0].db.beside("images"))
    return Project(tmp_path), *original[1:]


def score(right, without=None):
    """The mean over two categories."""
    halves = [[right[each] for each in own if each != without] for own in (list(right)[:4], list(right)[4:])]
    return approx(sum(50 * sum(own) / len(own) for own in halves))


def test_an_official_score_stays_over_all_samples_and_an_exclusion_can_be_taken_back(study):
    project, right, wrong = study
    assert "seerdb's own" in project.refused("label", "pope", wrong, "excluded=no")
    assert project.cli("label", "pope", wrong, "--exclude").stdout == "Excluded 1 sample of 'pope'.\n"
    official = built(project, "benchmark_scores")
    overall = official.records()[-1]
    assert (overall["n"], overall["score"], overall["official"]) == (8, score(right), True)
    assert any(note.startswith("Including the excluded 1 sample of pope: ") for note in official.notes)
    main = built(project, "pivot", cells=True)
    assert [(row["n"], row["accuracy"]) for row in main.records()] == [(7, score(right, wrong))]
    assert "excluded 1 sample of pope: " in (notes := " ".join(main.notes)) and "not the official score" in notes
    project.cli("label", "pope", wrong, "--include")
    assert project.tuples("SELECT n FROM qa_main") == [(8,)] and not project.rows("FROM run_marks")


def test_the_explorer_leaves_an_excluded_sample_out_and_still_shows_it(study):
    project, right, wrong = study
    client, own = create_app(project.db).test_client(), {"Origin": "http://localhost"}
    assert number("total", page(client, run="r")) == 8
    assert (
        client.post("/label", data={"dataset": "pope", "id": wrong, "exclude": "true"}, headers=own).status_code == 204
    )
    gallery = page(client, run="r")
    options = [each.text for each in BeautifulSoup(gallery, "html.parser").select("[name=gold] option")]
    assert number("total", gallery) == 7 and [each[-3:] for each in options[2:]] == ["(1)", "(8)"]
    assert number("total", page(client, run="r", gold="excluded")) == 1
    shown = page(client, "/sample", run="r", id=wrong, outcome="wrong")
    assert 'id="is-excluded"' in shown and "Wrong." in shown and f"1 of {8 - sum(right.values())}" in shown


@pytest.mark.soak
def test_the_list_of_runs_and_the_links_of_an_official_score_follow_an_exclusion(study):
    project, right, wrong = study
    client = create_app(project.db).test_client()
    assert f"{score(right).expected:.1f}" in page(client, "/")
    project.cli("label", "pope", wrong, "--exclude")
    assert (
        f"{score(right, wrong).expected:.1f}" in (listed := page(client, "/")) and "excluded 1 sample of pope" in listed
    )
    for table, n in (("qa_main", "7"), ("benchmark_scores", "8")):
        link = BeautifulSoup(page(client, "/run", run="r", table=table), "html.parser").select("[data-column=n] a")[-1]
        assert link.text == str(number("total", page(client, link["href"]))) == n
    assert "(excluded from tables)" in project.cli("show", "r", wrong).stdout
    project.cli("export", "figure", "r", wrong, "--out", project.folder / "figure.png")


@pytest.mark.soak
def test_a_split_is_without_them_in_every_table_and_so_is_its_bundle(study, new_project):
    project, right, _ = study
    db, elsewhere = seerdb.connect(project.db.path), new_project()
    db.label("pope", list(right)[::2], exclude=True)
    db.split("test", "pope", name="half", allow_short=True)
    db.run("qa", "half", Replay(0.7), name="on-half", quiet=True)
    held = [sample for (sample,) in project.tuples("SELECT sample_id FROM samples WHERE dataset = 'half'")]
    kept = set(held) - set(list(right)[::2])
    assert (
        project.value("SELECT count(*) FROM steps WHERE run = 'on-half' AND status = 'done'") == len(held) > len(kept)
    )
    project.cli("export", "bundle", "on-half", "--out", project.folder / "bundle")
    elsewhere.cli("load-bundle", project.folder / "bundle")
    for each in (project, elsewhere):
        assert each.value("SELECT n FROM benchmark_scores WHERE run = 'on-half' AND field IS NULL") == len(kept)
        each.cli("check")


@pytest.mark.soak
def test_a_matched_log_is_without_them_but_for_the_comparison_with_its_tool(project):
    add_benchmark(project)
    db = seerdb.connect(project.db.path)
    db.label("d", "q2", exclude=True)
    db.load_logs(write_lmms(project.folder / "log", log_rows([9, 2, 3, 4, 5, 6]), {"exact_match": 0.5}))
    db.label("d", "q4", exclude=True)
    assert [(row["run"], row["n"], row["accuracy"]) for row in project.report("leaderboard")] == [(RUN, 4, 75)]
    assert project.tuples("SELECT n, published, logged FROM tool_scores") == [(6, 50, 50)]


@pytest.mark.soak
def test_a_threshold_is_chosen_without_them_and_then_kept(project):
    rows = relation_rows(project.folder, images=10, per_image=3)
    project.add("test", rows[24:])
    project.add("dev", rows[:24])
    db = seerdb.connect(project.db.path)

    def tuned(name):
        db.run("seer", "test", TALKER, name=name, tau_from="on-dev", quiet=True)
        return project.value("SELECT tau FROM runs WHERE run = ?", name)

    db.run("seer", "dev", TALKER, name="on-dev", quiet=True)
    first = tuned("first")
    query = "SELECT sample_id FROM seer_evidence WHERE run = 'on-dev' AND geometry_prediction IS NOT NULL"
    db.label("dev", [sample for (sample,) in project.tuples(query)], exclude=True)
    assert tuned("first") == first != tuned("second") == default_tau("boxes")  # as no threshold is better than another
    db.label("dev", [row["id"] for row in rows[:24]], exclude=True)
    with pytest.raises(seerdb.SeerdbError, match="are excluded"):
        tuned("third")
    project.cli("report", "--run", "on-dev", "--out", project.folder / "report")


@pytest.mark.soak
def test_a_score_that_only_another_tool_can_aggregate_says_that_it_includes_them(project):
    add_benchmark(project)
    db = seerdb.connect(project.db.path)
    db.load_logs(write_lmms(project.folder / "log", log_rows([9, 2, 3, 4, 5, 6]), {"exact_match": 0.123}))
    db.label("d", "q2", exclude=True)
    [cell] = project.report("pivot", "--cells")
    assert cell["accuracy"] == approx(12.3) and "including the excluded 1 sample" in cell["marks"]
    assert (cell["n"], cell["answered"]) == (6, 6) and "n = 6 " in built(project, "pivot").notes[0]
    assert [row["n"] for row in project.report("leaderboard")] == [6]


def test_pages_say_that_an_exclusion_waits_for_the_file_and_count_it_once_that_is_free(study, monkeypatch):
    project, _, wrong = study
    monkeypatch.setattr("seerdb.store.sample_labels.BRIEF_PATIENCE", 0)
    client = create_app(project.db).test_client()
    with duckdb.connect(str(project.db.path), read_only=True):
        seerdb.connect(project.db.path).label("pope", wrong, {"failure": "<depth>"}, exclude=True)
        assert "before you excluded or included 1 sample." in (held := page(client, run="r"))
        assert number("total", held) == 8
    assert number("total", free := page(client, run="r")) == 7 and 'id="unstored"' not in free
    for view in ("gallery", "list"):
        soup = BeautifulSoup(page(client, run="r", gold="any", view=view), "html.parser")
        assert [each.text for each in soup.select(".own-labels")] == ["failure: <depth>"]
    assert "answer on the whole image" in page(client, "/sample", run="r", id=wrong)


def test_a_bundle_says_when_its_exclusions_change_the_runs_here(study):
    project, _, wrong = study
    (quoted := project.folder / "quoted.csv").write_text("model,dataset,score,metric,source\nm,pope,50,f1,A paper\n")
    project.cli("add", "reported", quoted)
    assert "another metric" in project.cli("report", "pivot").stderr
    assert "are opposites" in project.refused("label", "pope", wrong, "--exclude", "--include")
    project.cli("label", "pope", wrong, "--exclude")
    assert "another metric" not in project.cli("export", "bundle", "r", "--out", project.folder / "b").stderr
    assert "excludes" not in project.cli("load-bundle", project.folder / "b").stderr
    project.cli("label", "pope", wrong, "--include")
    assert f"seerdb label pope {wrong} --include" in project.cli("load-bundle", project.folder / "b").stderr


def test_tables_and_splits_say_that_every_sample_is_excluded(study):
    project, right, _ = study
    project.cli("label", "pope", *right, "--exclude")
    for name in ("qa_main", "pivot", "benchmark_scores"):
        is_said = "No sample is left of r: all are excluded." in built(project, name).notes
        assert is_said == (name != "benchmark_scores")
    assert "of 'pope-dev' as excluded" in project.cli("split", "partition", "pope", "--allow-short").stderr
