"""Listing, tagging and comparing runs, and choosing them by glob and tag."""

import json
from datetime import timedelta

import duckdb
import pytest

import seerdb
from seerdb.core.plans import now
from seerdb.reports.render.table import Table
from seerdb.reports.tracking import differences_for_terminal
from seerdb.store.labels import RunLabels
from seerdb.store.runs import choose, claimed
from tests.support.project import TALKER

RECAP = "recap-d-Scorer"
KNOWN = {
    name: RunLabels({("tag", key): value for key, value in tags.items()})
    for name, tags in {"b2": {"k": "y"}, "b1": {"k": "x", "n": "1"}, "b*": {}, "a[1]x": {"k": "x"}, "a1x": {}}.items()
}


def listed(study, *args):
    return json.loads(study.cli("list", *args, "--format", "json").stdout)


@pytest.mark.parametrize(
    ("names", "tags", "expected"),
    [
        (["b*"], [], ["b*"]),
        (["b2", "b?", "a1x"], [], ["b2", "b*", "b1", "a1x"]),
        (["a[1]*"], [], ["a[1]x"]),
        (["b[12]"], [], ["b1", "b2"]),
        ([], ["k=x"], ["a[1]x", "b1"]),
        ([], ["k=x", "n"], ["b1"]),
        (["b2", "b1", "a1x"], ["k=x", "k=y"], ["b2", "b1"]),
    ],
)
def test_names_globs_and_tags_choose_runs(names, tags, expected):
    assert choose(KNOWN, names, tags) == expected


@pytest.mark.parametrize(
    ("names", "tags", "message"),
    [
        (["b1", "c1x*"], [], "No run matches 'c1x*'. The nearest are: a1x,"),
        ([], ["k=xx"], "Did you mean 'k=x'? Known: k=x, k=y."),
        ([], ["nn=1"], "Did you mean 'n=1'?"),
        (["b2"], ["k=x"], "No run among b2 has k=x. Those runs have k=y"),
    ],
)
def test_what_matches_nothing_is_told_with_the_nearest(names, tags, message):
    with pytest.raises(seerdb.InputError) as refusal:
        choose(KNOWN, names, tags)
    assert message in str(refusal.value)


def test_list_filters_and_sorts(study):
    with study.db.open_to_write() as connection:
        connection.execute("UPDATE _runs SET created_at = '2020-03-01 23:30' WHERE run = 'qa1'")
    [row] = listed(study, "--tag", "phase=final")
    assert (row["run"], row["state"], row["finished"], row["note"]) == (RECAP, "complete", 4, "The one.")
    assert row["command"].startswith(
        "seerdb run recap --dataset d --model tests.support.fakes:Scorer --tag phase=final"
    )
    db = seerdb.connect(study.db.path)
    assert list(db.runs(sort="tag:step").run) == ["qa[1]", RECAP, "qa1"]
    assert list(db.runs(until="2020-03-01").run) == ["qa1"]
    assert list(db.runs(model="Talker", since=now() - timedelta(days=1)).run) == ["qa[1]"]
    assert "2020-03-01 23:30  complete  2/2" in study.cli("list", "--method", "qa").stdout
    assert "Give a day" in study.refused("list", "--since", "March")


def test_a_live_run_is_tagged_though_the_file_is_held_and_is_not_renamed_or_deleted(study, monkeypatch):
    monkeypatch.setattr("seerdb.store.upkeep.BRIEF_PATIENCE", 0)
    with claimed(study.db, "qa1"):
        with duckdb.connect(str(study.db.path), read_only=True):
            study.cli("tag", "qa*", "by=o'x", "--remove", "phase")
            assert len(study.report("qa_main", "--tag", "by")) == 2
            assert [(row["state"], row["tags"]) for row in listed(study, "--tag", "by")] == [
                ("complete", {"by": "o'x", "step": "500"}),
                ("running", {"by": "o'x"}),
            ]
        assert "is in use" in study.refused("rename", "run", "qa1", "other")
        assert "is in use" in study.refused("delete", "run", RECAP, "qa1")
    assert len(listed(study)) == 3
    assert study.tuples("FROM run_tags WHERE run <> ? ORDER BY ALL", RECAP) == [
        ("qa1", "by", "o'x"),
        ("qa[1]", "by", "o'x"),
        ("qa[1]", "step", "500"),
    ]


def test_deleting_by_tag_asks_first_and_takes_the_tags_along(study):
    assert "qa[1]\nNothing was deleted" in study.refused("delete", "run", "--tag", "phase=pilot")
    study.cli("delete", "run", "--tag", "phase=pilot", "--yes")
    study.run(name="qa[1]", method="qa", model=TALKER)
    assert study.tuples("SELECT DISTINCT run FROM run_tags") == [(RECAP,)]


def test_diff_shows_only_what_differs(original):
    rows = json.loads(original.cli("diff", "qa1", "qa[1]", "--format", "json").stdout)
    assert {row["name"] for row in rows if row["part"] != "git"} == {"max_tokens", "phase", "step"}
    assert {"part": "tag", "name": "step", "qa1": None, "qa[1]": "500"} in rows
    assert "two runs or more" in original.refused("diff", "qa1")


def test_diff_shows_long_values_where_they_part():
    prompts = [f"{'Look. ' * 20}Answer {how}." for how in ("briefly", "at length")]
    table = Table("diff", "", ["part", "name", "a", "b", "c"], [["setting", "prompts.full", *prompts, None]])
    assert differences_for_terminal(table).rows[0][2:] == ["...ook. Answer briefly.", "...ook. Answer at length.", None]


def test_a_table_has_display_names_only_where_a_chosen_run_has_one(original):
    db, query = seerdb.connect(original.db.path), "SELECT run, sample_id, correct FROM run_samples"
    assert list(db.stats(query, "qa1").iloc[0][:2]) == ["qa1", "Short"]
    tagged = db.stats(query, tags={"phase": "pilot"})
    assert list(tagged.run) == ["qa[1]"] and "display_name" not in tagged


def test_a_methods_own_setting_called_note_stays_its_own(study):
    db = seerdb.connect(study.db.path)
    run = db.run(Noting, "d", TALKER, note="Look closely.", tags={"lr": 0.5}, quiet=True)
    assert study.tuples("SELECT DISTINCT prompt FROM steps WHERE run = ?", run) == [("Look closely.",)]
    assert study.tuples("SELECT note, tags FROM run_labels WHERE run = ?", run) == [(None, '{"lr":"0.5"}')]
    study.run("--note", "Mine.", "--set", "note=Look closely.", method=f"{__name__}:Noting", model=TALKER)
    assert study.tuples("SELECT note, settings ->> 'note' FROM run_labels JOIN runs USING (run) WHERE run = 'r'") == [
        ("Mine.", "Look closely.")
    ]


class Noting(seerdb.Method):
    name, policy, baseline = "noting", "full", "full"

    class Settings(seerdb.Settings):
        note: str = ""

    def plan(self, item, results):
        return [self.score("full", seerdb.views.full(item.picture), self.settings.note, item.options)]


def test_a_key_is_refused_as_a_label_or_a_setting_and_is_not_repeated(study):
    key = "sk-" + "a1B2" * 8
    run = ("run", "qa", "--dataset", "d", "--model", TALKER)
    for command in (("tag", "qa1", "--note", f"With {key}"), (*run, "--set", f"params.key={key}")):
        message = study.refused(*command)
        assert "would be stored" in message and key not in message
