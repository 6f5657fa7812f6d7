"""A renamed run is the same run, and what is said about it travels."""

import json
import subprocess

import pytest

from seerdb.store import tallies
from seerdb.store.labels import without_secrets
from seerdb.store.upkeep import RUN_TABLES
from tests.support.project import TALKER, Project

RECAP = "recap-d-Scorer"


def test_a_renamed_run_keeps_everything_and_both_commands_find_it(study):
    def kept(run):
        views = ("steps", "option_scores", "run_progress", "runs", "run_tags", "run_launches")
        with study.db.open_to_read():
            return [study.tuples(f"SELECT * EXCLUDE (run) FROM {v} WHERE run = ? ORDER BY ALL", run) for v in views]

    before = kept(RECAP)
    assert "is taken. Choose another, such as 'qa1-2'" in study.refused("rename", "run", RECAP, "qa1")
    study.cli("rename", "run", RECAP, "ours")
    assert "Run 'ours': computed 0 requests" in study.cli("resume", "ours").stderr
    assert "Run 'ours': computed 0 requests" in study.run(name=None, method="recap").stderr
    assert kept("ours") == before and all(before)
    assert study.value("SELECT count(*) FROM runs") == 3
    assert "was renamed to 'ours'" in study.refused("resume", RECAP)


def test_renaming_and_deleting_reach_every_table_that_has_a_run(original):
    query = "SELECT table_name FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (table_name) WHERE column_name = 'run_id'"
    assert {table for (table,) in original.tuples(query)} == {*RUN_TABLES, *tallies.TABLES}


@pytest.mark.parametrize(
    "other",
    [
        ["--set", "max_tokens=70"],
        pytest.param([], marks=pytest.mark.soak),
        pytest.param(["--set", "max_tokens=7", "--recompute"], marks=pytest.mark.soak),
    ],
)
def test_another_command_takes_the_freed_name(study, other):
    study.cli("rename", "run", "qa1", "kept")
    before = study.tuples("FROM steps WHERE run = 'kept' ORDER BY ALL")
    assert "Run 'qa1': computed" in study.run(*other, name="qa1", method="qa", model=TALKER).stderr
    assert study.tuples("FROM steps WHERE run = 'kept' ORDER BY ALL") == before


def test_tags_and_notes_travel_whole_in_a_bundle(study, tmp_path):
    note = "From /mnt/data/ckpt and 1/2 of https://example.org/a/b"
    study.cli("tag", "qa1", "weights=/mnt/data/best", "--note", note)
    study.cli("export", "bundle", "--tag", "weights", "--out", tmp_path / "bundle")
    (tmp_path / "other").mkdir()
    other = Project(tmp_path / "other")
    other.cli("load-bundle", tmp_path / "bundle")
    assert other.tuples("SELECT run, display_name, note, tags FROM run_labels") == [
        ("qa1", "Short", note, '{"weights":"/mnt/data/best"}')
    ]
    assert other.value("SELECT command FROM run_launches").endswith("--display-name Short --db test.duckdb")
    study.cli("rename", "run", "qa1", "short")
    assert study.cli("load-bundle", tmp_path / "bundle").stdout == "Run 'short': already here; nothing changed\n"


def test_a_run_records_the_commit_and_a_resume_with_nothing_to_do_records_nothing(study, monkeypatch):
    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True).stdout.strip()

    monkeypatch.chdir(study.folder)
    (study.folder / "train.py").write_text("first")
    for words in (["init"], ["add", "train.py"], ["commit", "-m", "First"]):
        git(*words)
    study.run("--limit", 1, method="qa", model=TALKER)
    (study.folder / "train.py").write_text("second")
    study.run("--limit", 1, "--verbose", method="qa", model=TALKER)
    study.run(method="qa", model=TALKER)
    query = "SELECT git_commit, git_dirty FROM run_launches WHERE run = 'r' ORDER BY launched_at"
    assert study.tuples(query) == [(git("rev-parse", "HEAD"), is_dirty) for is_dirty in (False, True)]


@pytest.mark.parametrize(
    "words",
    [
        ["--set", "params.api_key=s3cr3t"],
        ["--set=params.hf_token=s3cr3t"],
        ["--api-key", "s3cr3t"],
        ["--set", f"params={json.dumps({'size': 1, 'password': 'a s3cr3t'})}"],
        ["--set", "base_url=https://me:s3cr3t@example.org/v1?sig=s3cr3t"],
        ["--set", "params.who=long-s3cr3t"],
    ],
)
def test_a_command_is_recorded_without_its_secrets(words, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "long-s3cr3t")
    harmless = ["--set", "max_tokens=7", "--set", "params.answer_token=yes", "--tag", "monkey=1"]
    recorded = without_secrets([*words, *harmless])
    assert "s3cr3t" not in " ".join(recorded) and recorded[len(words) :] == harmless
