"""Every option that is given is used or refused, and none takes two values in silence."""

import pytest
import typer.main

import seerdb
from seerdb.cli.main import app
from seerdb.reports.context import NotApplicable
from seerdb.reports.tables.catalog import PIVOT, TABLES
from tests.support.project import SCORER, TALKER

OF_STATISTICS = {"risks": "recap_pair_delta", "coverage": 0.35, "seed": 5, "draws": 11, "by": "family"}


@pytest.fixture(scope="module")
def study(new_project):
    project = new_project()
    project.add(images=64, per_image=1, statements=1)
    project.run("--grounder", "annotated", "--set", "reciprocal=true", "--tag", "step=1", "--limit", 6, name="seer")
    project.run("--limit", 6, method="qa", model=TALKER, name="qa")
    project.run(method="recap", name="recap")
    return project


def commands(group=None, path=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        yield from commands(command, (*path, name)) if hasattr(command, "commands") else [((*path, name), command)]


def test_every_command_refuses_an_option_that_is_given_twice(study):
    for path, command in commands():
        for option in command.params:
            if option.param_type_name == "option" and not option.multiple:
                twice = [option.opts[0]] * 2 if option.is_flag else [option.opts[0], 1, option.opts[0], 2]
                assert f"{option.opts[0]} is given twice" in study.refused(*path, *twice)


@pytest.fixture(scope="module")
def taken(study):
    """By table, the options that it does not refuse. One that these runs cannot fill is absent."""
    found = {}
    with study.db.open_to_read():
        for table in TABLES:
            try:
                report(study, table, OF_STATISTICS)
                found[table] = set(OF_STATISTICS)
            except NotApplicable:
                continue
            except seerdb.InputError as error:
                assert "Leave" in str(error)
                found[table] = {key for key in OF_STATISTICS if f"--{key.removesuffix('s')}" not in str(error)}
    return found


def report(study, table, options):
    runs = getattr(TABLES.get(table), "method", None) or ["seer", "qa"]
    return seerdb.connect(study.db.path).report(table, runs, rows="run" if table == PIVOT else None, **options)


def test_every_table_refuses_the_options_that_are_not_its_own(taken):
    own = {
        ("risks",): "recap_mechanism recap_aurc recap_curves recap_prompt_agreement",
        ("risks", "coverage"): "recap_main recap_family recap_relation recap_scale recap_ablation recap_prompts",
        ("risks", "coverage", "draws", "seed"): "recap_intervals recap_paired recap_veto",
        ("by",): "main policies qa_main qa_by",
    }
    expected = {table: set(options) for options, tables in own.items() for table in tables.split()}
    assert {table: options for table, options in taken.items() if options} == expected and len(taken) > 35


@pytest.mark.soak
def test_every_option_that_a_table_takes_changes_it(study, taken):
    for table in (table for table in taken if taken[table] and table != "qa_by"):  # which cannot do without `by`
        options = {key: OF_STATISTICS[key] for key in taken[table]}
        whole = report(study, table, options)
        for key in options:
            assert whole.empty or not report(study, table, options | {key: None}).equals(whole), (table, key)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report qa_main --label x", "--label is for the format latex"),
        (
            "report qa_main --format csv --caption x --decimals 2",
            "--caption is for the formats table, md, latex and html. --decimals",
        ),
        ("report qa_main --format md --width page", "--width is for figures"),
        ("report qa_main --format latex --name-as dd=D", "Nothing here prints the name 'dd'"),
        ("report pivot --run qa --name-as d=D --name-as d=E", "--name-as d is given two values"),
        ("report qa_main --run qa --run seer", "Run 'seer' is a seer run"),
        ("report curve --run qa --run seer --tag step=1", "Run 'qa' does not have the chosen tags"),
        ("report curve --run qa --run seer", "Run 'qa' has no training step"),
        ("report ablation --run qa --run seer", "Run 'qa' has only one policy"),
        ("report ablation --run qa", "none is chosen"),
        ("report recap_main --risk confidence --risk vcd_selector", "Run 'recap' lacks the probes of"),
        ("report recap_paired --risk prompt_sc", "lacks the probes of the risk 'prompt_sc'"),
        ("report recap_veto --risk prompt_sc", "lacks the probes of the risk 'prompt_sc'"),
        ("report --caption x", "--run"),
        ("report qa_main --show-sql --format csv", "--format has no effect with --show-sql"),
        ("report --list --run qa", "--run has no effect with --list"),
        ("report qa_main --list", "has no effect with --list"),
        ("report --metric a:f --metric b:f", "--metric f is given two values"),
        ("resume seer --set tau=0.1 --set tau=0.2", "--set tau is given two values"),
        ("run seer --dataset d --model m --grounder self --set grounder=annotated", "grounder is given two values"),
        (f"run qa --dataset d --model {TALKER} --set params={{}} --set params.a=1", "both whole and as params.a"),
        (f"run qa --dataset d --model {SCORER} --set answer=likelihood --set max_tokens=5", "without answer=generate"),
        (
            f"run seer --dataset d --model {SCORER} --grounder annotated --set box_format=pixels",
            "without grounding=boxes",
        ),
        (f"run seer --dataset d --model {SCORER} --set seed=1", "without --controls random_boxes"),
        ("run qa --dataset d --model m --tag a=1 --tag a=2", "Tag a is given two values"),
        ("run qa --dataset d --model m --dry-run --output x", "--output has no effect with --dry-run"),
        ("audit load x --check A --replace", "--replace has no effect with --check"),
        ("import vsr x --name x --mirror y", "--mirror is where --download"),
        ("--db other status", "--db is given twice"),
        ("audit release x --db other", "No such option"),
        ("report main --draws 5", "Setting --draws=5 is not valid"),
    ],
)
def test_an_idle_option_is_refused(study, line, message, monkeypatch):
    monkeypatch.setenv("SEERDB_DB", "")  # which a leading --db sets
    assert message in study.refused(*line.split())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nnames: {d: D}\ntables: {qa_main: {}, recap_intervals: {draws: 10}}", None),
        ("seed: 1\ntables: [qa_main]", "at the top: --seed is for a bootstrap"),
        ("tables: {qa_main: {seed: 1}}", "tables.qa_main: --seed is for a bootstrap"),
        ("names: {dd: D}\ntables: [qa_main]", "Nothing here prints the name 'dd'"),
    ],
)
def test_a_papers_default_must_serve_some_entry(study, text, message):
    (path := study.folder / "paper.yaml").write_text(text)
    assert message in study.refused("paper", path) if message else "qa_main.tex" in study.cli("paper", path).stderr


def test_main_with_a_caption_is_seers_table_among_runs_of_any_method(study):
    assert "Mine" in study.cli("report", "main", "--caption", "Mine", "--format", "latex").stdout


def test_the_ablation_and_the_curve_take_a_tag(study):
    assert {row["run"] for table in ("ablation", "curve") for row in study.report(table, "--tag", "step=1")} == {"seer"}


def test_a_baseline_run_with_no_rows_is_not_called_unknown(study):
    stats = ("stats", "SELECT run, sample_id, true AS value FROM steps WHERE role = 'answer'", "--against", "run=seer")
    assert "gives no rows of run 'seer'" in study.refused(*stats)
    assert "Run 'seer' is not among those" in study.refused(*stats, "--run", "qa")


def test_an_experiments_dataset_takes_only_its_kinds_keys(study):
    entry = "{name: x, split: freeze, source: d, limit: 3}"
    (path := study.folder / "grid.yaml").write_text(f"datasets: [{entry}]\nmodels: ['{TALKER}']\nruns: [qa]")
    assert "`limit` has no effect on the split freeze" in study.refused("run", path)
