"""RECAP's probes and baselines, and scores that are loaded from a file."""

import json
import math

import pytest

from seerdb.engine.rechecking import RECHECKED
from seerdb.methods.recap import BASELINES
from seerdb.reports.recap.tables import RISKS, TABLES
from tests.support import recap_reference as reference
from tests.support.project import SCORER
from tests.support.tables import question_rows, write_image, write_jsonl


def statements(project, relations):
    write_image(project.folder / "a.png")
    row = {"image": "a.png", "subject": "cat", "object": "dog", "answer": "yes"}
    return project.add(rows=[row | {"id": relation, "relation": relation} for relation in relations])


PROBES = {
    "right_of": {"claim__left_of": "dog is to the left of the cat", "anti__right_of": "dog is to the right of the cat"},
    "contains": {"claim__inside": "dog is inside the cat", "anti__contains": "dog contains the cat"},
    "far": {"claim__far": "cat is far from the dog", "anti__near": "cat is near the dog"},
    "on": {
        "claim__on": "cat is on the dog",
        "anti__below": "cat is below the dog",
        "support__above": "cat is above the dog",
    },
}


def test_the_probes_of_a_statement(project):
    statements(project, PROBES)
    project.run(method="recap")
    for relation, expected in PROBES.items():
        prompts = dict(project.tuples("SELECT probe, prompt FROM probes WHERE sample_id = ?", relation))
        assert prompts.pop("orig") == prompts.pop("text_only")
        assert prompts == {
            f"recap_{shown}__{name}": f"Is it true that the {text}? Answer yes or no."
            for name, text in expected.items()
            for shown in ("img", "text")
        }
        assert project.value("SELECT count(*) FROM evidence_views WHERE sample_id = ?", relation) == 1 + len(expected)


def test_equal_probes_are_computed_once_and_other_relations_are_counted(project):
    statements(project, ["above", "on", "touching"])
    printed = project.run(method="recap", table=True).stdout
    assert len(project.calls()) == 2 * 3  # above, below and on, with the image and without
    assert "no probes for: touching 1" in printed and project.value("SELECT no_probes FROM recap_direct") == 1
    assert project.value("SELECT complete FROM run_progress")


def test_each_baseline_adds_only_its_requests_and_together_they_fill_every_table(project):
    project.add(images=6, statements=1)
    project.run(method="recap")
    for done, baseline in enumerate(BASELINES, 1):
        before = len(set(project.calls()))
        project.run("--set", f"probes={baseline}", method="recap")
        assert before < len(set(project.calls())) == len(project.calls()) - done * RECHECKED
    assert {risk for (risk,) in project.tuples("SELECT risk FROM risk_metrics WHERE n = 18")} == set(RISKS)
    project.cli("report", "--out", project.folder / "report", "--format", "csv")
    written = {file.name for file in (project.folder / "report").iterdir()}
    assert written >= {f"{table.name}.csv" for table in TABLES if table.name != "recap_transfer"} | {
        "risk_coverage.pdf"
    }
    assert project.report("recap_low_cost")[0]["verified"]
    assert "recap_selector" in project.cli("show", "r", "s0").stdout

    project.cli("export", "scores", "r", "--out", project.folder / "scores.jsonl")
    project.cli("load-scores", project.folder / "scores.jsonl", "--name", "loaded", "--model", SCORER)
    for view in ("risks", "recap_prompts"):
        query = f"SELECT COLUMNS(c -> c NOT IN ('run', 'dataset')) FROM {view} WHERE run = ? ORDER BY ALL"
        assert project.tuples(query, "r") == project.tuples(query, "loaded")
    assert "was loaded from" in project.refused("resume", "loaded")


def test_a_failed_probe_leaves_its_sample_out_of_every_risk(project, monkeypatch):
    statements(project, ["on", "left_of"])
    monkeypatch.setenv("FAKE_FAIL", "cat is above")
    project.run(method="recap", code=1)
    assert project.tuples("SELECT DISTINCT n FROM risk_metrics") == [(1,)]
    [(sample,)] = project.tuples("SELECT sample_id FROM samples WHERE relation = 'on'")
    assert "It has no risks yet" in project.cli("show", "r", sample).stdout
    assert {(row["risk"], row["missing"], row["marks"].split(", ")[0]) for row in project.report()} >= {
        ("recap_selector", 1, "incomplete")
    }


def test_other_datasets_are_told_what_recap_needs(project):
    project.add(rows=question_rows(project.folder, 2))
    assert "between two named things" in project.refused("run", "recap", "--dataset", "d", "--model", SCORER)


def test_every_fault_of_a_cache_is_reported_with_its_line(project):
    lines = reference.as_lines(reference.seeded_samples(3))
    no_orig = next(index for index, line in enumerate(lines) if line["sample_id"] == "s1")
    del lines[no_orig]
    lines[2]["yes_loss"] = math.nan
    lines += [lines[3], lines[4] | {"no_loss": 0.1}]
    file = write_jsonl(project.folder / "cache.jsonl", lines)
    file.write_text(file.read_text() + json.dumps(lines[0])[:40])
    message = project.refused("load-scores", file, "--name", "r", "--model", "m")
    assert message.count("\n  line") == 4
    assert "line 3: yes_loss is NaN" in message and f"line {no_orig + 1}: sample 's1' has no `orig`" in message
    assert f"line {len(lines)}: probe '{lines[4]['probe']}' of sample 's0' has other values on line 5" in message
    assert f"line {len(lines) + 1}: cut off" in message
    assert not project.rows("FROM datasets")


def test_loading_again_changes_nothing_and_other_scores_are_refused(project):
    files = [
        write_jsonl(project.folder / f"{seed}.jsonl", reference.as_lines(reference.seeded_samples(3, seed)))
        for seed in (0, 1)
    ]
    project.cli("load-scores", files[0], "--name", "r", "--model", "m")
    assert "nothing changed" in project.cli("load-scores", files[0], "--name", "r", "--model", "m").stdout
    assert "other scores" in project.refused("load-scores", files[1], "--name", "r", "--model", "m")
    project.cli("delete", "run", "r")
    project.cli("load-scores", files[1], "--name", "r", "--model", "m")
    stored = dict(project.tuples("SELECT sample_id, value FROM risks WHERE risk = 'confidence'"))
    assert stored == reference.run_risks(reference.seeded_samples(3, 1))["confidence"]


@pytest.mark.soak
def test_vsrs_test_split_needs_one_encoding_per_image(project, data, tmp_path):
    file = data / "vsr/splits/random/test.jsonl"
    for line in file.read_text().splitlines():
        write_image(tmp_path / (name := json.loads(line)["image"]), (16, 12), name)
    families = "left_right,vertical,topology,depth"
    project.cli("import", "vsr", file, "--images", tmp_path, "--name", "four", "--families", families)
    forecast = project.run("--dry-run", method="recap", dataset="four").stdout
    assert "1,249 samples" in forecast and "image encodings  1,124" in forecast
