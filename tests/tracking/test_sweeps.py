"""Names, tags and sweeps in experiment files."""

import json
import re
from unittest import mock

import pytest

import seerdb
from seerdb.core.errors import InputError
from seerdb.engine.loop import execute
from seerdb.engine.signals import Interrupted
from seerdb.experiments.experiment_file import read_experiment
from seerdb.reports.explorer.app import create_app
from seerdb.reports.names import natural_key
from seerdb.reports.plots.figures import Sheet
from seerdb.reports.tables.catalog import TABLES, reporting
from tests.support.faults import patch_runs
from tests.support.project import TALKER


def written(folder, runs):
    path = folder / "grid.yaml"
    path.write_text(f"tags: {{paper: 1.10}}\ndatasets: [d]\nmodels: [{{model: '{TALKER}', name: T}}]\nruns: [{runs}]\n")
    return path


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            "settings: {padding: [0.3, 0.7], tau: [0.1, 0.2], controls: [auto_crop, text_bbox], params.seed: [1, 2]}",
            [
                {"padding": padding, "tau": tau, "controls": ["auto_crop", "text_bbox"], "params.seed": [1, 2]}
                for padding in (0.3, 0.7)
                for tau in (0.1, 0.2)
            ],
        ),
        ("settings: {controls: [[auto_crop], []]}", [{"controls": ["auto_crop"]}, {"controls": []}]),
        ("settings: {grounder: [self, annotated]}", [{"grounder": "self"}, {"grounder": "annotated"}]),
        ("settings: {version: [1.10, 1.2]}", [{"version": "1.10"}, {"version": "1.2"}]),
        ("sweep: {params.seed: [1, 2]}", [{"params.seed": 1}, {"params.seed": 2}]),
    ],
)
def test_a_list_is_swept_unless_its_setting_takes_one(tmp_path, entry, expected):
    experiment = read_experiment(written(tmp_path, f"{{method: seer, {entry}}}"))
    assert [spec.settings for spec in experiment.runs] == expected


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("name: '{model}', settings: {padding: [0.3, 0.7]}", "2 runs would be named 'T'"),
        ("name: '{datset}'", "Did you mean '{dataset}'?"),
        ("settings: {padding: [0.3, wide]}", "padding=wide is not valid"),
    ],
)
def test_a_wrong_grid_is_refused_before_anything_runs(tmp_path, entry, message):
    with pytest.raises(InputError) as refusal:
        read_experiment(written(tmp_path, f"{{method: seer, {entry}}}"))
    assert message in str(refusal.value)


def test_a_sweep_names_and_tags_its_runs_and_finds_one_that_was_renamed(study):
    labels = "name: '{model}-{max_tokens}', display_name: 'At {max_tokens}', note: 'See {x}', tags: {data: '{dataset}'}"
    path = written(study.folder, f"{{method: qa, {labels}, settings: {{max_tokens: [3, 4]}}}}")
    study.cli("run", path, "--tag", "by=me")
    study.cli("rename", "run", "T-4", "T-four")
    assert "Run 'T-four': computed 0" in study.cli("run", path).stderr
    query = """
        SELECT run, settings ->> 'max_tokens', display_name, note, tags
        FROM runs JOIN run_labels USING (run) WHERE run LIKE 'T-%' ORDER BY run
    """
    tags = '{"by":"me","data":"d","paper":"1.10"}'
    assert study.tuples(query) == [("T-3", "3", "At 3", "See {x}", tags), ("T-four", "4", "At 4", "See {x}", tags)]


def test_running_a_file_again_keeps_what_was_set_by_hand(study):
    def run(word, typed):
        labels = f"tags: {{kept: {word}, gone: {word}, own: {word}}}, note: {word}, display_name: {word}"
        path = written(study.folder, f"{{method: qa, name: t, {labels}}}")
        seerdb.connect(study.db.path).run_experiment(path, tags={"typed": typed})
        [(note, name, tags)] = study.tuples("SELECT note, display_name, tags FROM run_labels WHERE run = 't'")
        return note, name, json.loads(tags)

    run("a", 1)
    study.cli("tag", "t", "kept=mine", "typed=mine", "--remove", "gone", "--note", "Mine.")
    by_hand = {"kept": "mine", "typed": "mine", "paper": "1.10"}
    assert run("a", 1) == ("Mine.", "a", by_hand | {"own": "a"})
    assert run("b", 2) == ("Mine.", "b", by_hand | {"own": "b", "typed": "2"})


def test_tables_and_figures_call_a_model_by_its_name_in_the_file(study):
    models = [{"model": TALKER, "name": name, "settings": {"version": name[0]}} for name in ("alpha", "beta")]
    path = study.folder / "grid.yaml"
    path.write_text(json.dumps({"datasets": ["d"], "models": models, "runs": ["qa"], "tags": {"named": "yes"}}))
    seerdb.connect(study.db.path).run_experiment(path)
    for table in ("qa_main", "leaderboard", "pivot"):
        assert sorted(row["model"] for row in study.report(table, "--tag", "named")) == ["alpha", "beta"]
    latex = study.cli("report", "qa_main", "--tag", "named", "--format", "latex", "--name-as", "alpha=Ours").stdout
    assert re.findall(r"^(\w+) &", latex, re.MULTILINE)[-2:] == ["Ours", "beta"] and "Talker" not in latex
    with reporting(study.db, tags=["named"]) as context:
        sheet = Sheet(facts={run.run: run for run in context.runs})
        assert [each.name for each in sheet.series(context.build(TABLES["qa_main"]).records())] == ["alpha", "beta"]
    for model in ("*a", TALKER):
        listed = seerdb.connect(study.db.path).runs(tags="named", model=model)
        assert sorted(listed.model) == ["alpha", "beta"]
    assert "<td>beta</td>" in create_app(study.db).test_client().get("/").text
    for name, rate in zip(listed.run, ("lr0.5", "lr1e-4"), strict=True):
        study.cli("rename", "run", name, rate)
    for table in ("qa_main", "policies", "benchmark_scores"):
        assert [row["run"] for row in study.report(table, "--tag", "named")] == ["lr1e-4", "lr0.5"]


def test_numbers_within_names_sort_by_size():
    ordered = ["b=-2", "b=-1", "b=1", "lr1e-5", "lr3e-4", "lr0.25", "lr0.5", "lr2", "step-500", "step-2000"]
    ordered += ["torch2.9.1", "torch2.10.0", "v1", "v1.9", "v1.10", "x"]
    assert sorted(set(ordered), key=natural_key) == ordered


@pytest.mark.parametrize(
    ("more", "carried_out"), [("controls: [auto_crop]", 1), pytest.param("reciprocal: true", 3, marks=pytest.mark.soak)]
)
def test_runs_that_differ_only_in_tau_are_stored_as_each_would_be_alone(project, more, carried_out):
    project.add(images=2)
    entry = f"{{method: seer, name: 'at-{{tau}}', tags: {{tau: '{{tau}}'}}, settings: {{tau: [0, 0.3, 1], {more}}}}}"
    with mock.patch("seerdb.engine.loop.execute", side_effect=execute) as executed:
        assert seerdb.connect(project.db.path).run_experiment(written(project.folder, entry)) == [
            "at-0",
            "at-0.3",
            "at-1",
        ]
    assert executed.call_count == carried_out
    project.run("--set", "tau=1", "--set", re.sub(r"[][ ]", "", more).replace(":", "="), model=TALKER, name="alone")
    assert project.content("at-1") == project.content("alone") != project.content("at-0")
    query = """
        SELECT settings, provenance, planned, done, finished, complete FROM runs JOIN run_progress USING (run) WHERE run = ?
    """
    assert project.rows(query, "at-1") == project.rows(query, "alone")
    query = "SELECT tags FROM run_labels JOIN run_launches USING (run) WHERE run = 'at-0.3'"
    assert json.loads(project.value(query)) == {"paper": "1.10", "tau": "0.3"}
    project.cli("check")


@pytest.mark.soak
def test_a_sweep_of_tau_is_relabelled_grown_and_refused_as_its_runs_would_be(project):
    project.add(images=1, per_image=2)
    db = seerdb.connect(project.db.path)
    path = written(project.folder, "{method: seer, name: 'at-{tau}', settings: {tau: [0.2, 0.4]}}")
    db.run_experiment(path, limit=1)
    with mock.patch("seerdb.engine.loop.execute", side_effect=execute) as executed:
        db.run_experiment(path, limit=1, note="again")
    assert executed.call_count == 1 and project.tuples("SELECT note FROM run_labels") == [("again",)] * 2
    db.run_experiment(path)
    assert project.tuples("SELECT finished FROM run_progress") == [(2,)] * 2
    patch_runs(project, "settings", {"tau": 0.2})
    with pytest.raises(InputError, match=r"tau: was 0\.2"):
        db.run_experiment(path)


def test_a_stopped_sweep_says_how_all_of_it_goes_on(project):
    project.add(images=1, per_image=1)
    path = written(project.folder, "{method: seer, settings: {tau: [0.2, 0.4], grounder: annotated}}")
    with mock.patch("tests.support.fakes.Scorer.score", side_effect=Interrupted(2)):
        said = project.cli("run", path, code=130).stderr
    assert "run the same command again" in said and "seerdb resume" not in said
    project.cli("run", path)
    assert project.tuples("SELECT finished FROM run_progress") == [(1,)] * 2


def test_each_run_of_a_sweep_asks_a_model_that_shares_no_answers(project):
    project.add(images=1, per_image=1)
    path = written(project.folder, "{method: seer, settings: {tau: [0.2, 0.4], grounder: annotated}}")
    with mock.patch("tests.support.fakes.Scorer.version", None):
        seerdb.connect(project.db.path).run_experiment(path)
    assert project.tuples("SELECT computed FROM run_progress") == [(2,), (2,)]
