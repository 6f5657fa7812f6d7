"""Runs that go on after their libraries have changed."""

import json
import shutil
from copy import deepcopy
from datetime import datetime
from itertools import count

import pytest

import seerdb
from seerdb.runners.local import checkpoint
from seerdb.runs import identities

ORACLE = ("--grounder", "annotated")


@pytest.fixture
def install(monkeypatch):
    """Makes another release of transformers seem to be installed, with a default of its own for images."""
    installed, describe = checkpoint.version, checkpoint.describe

    def release(number, mean=None):
        def described(*arguments):
            description = deepcopy(describe(*arguments))  # the processor is kept for later runs
            if mean:
                description.processor.image_processor.image_mean = [mean] * 3
            return description

        for module in (checkpoint, identities):
            monkeypatch.setattr(module, "version", lambda name: number if name == "transformers" else installed(name))
        monkeypatch.setattr(checkpoint, "describe", described)

    release("5.1.0")
    return release


def provenance(project, run="r"):
    return json.loads(project.value("SELECT provenance FROM runs WHERE run = ?", run))


def scores(project, run):
    query = """
        SELECT position, role, list(nll ORDER BY option) FROM option_scores JOIN samples USING (sample_id)
        WHERE run = ? GROUP BY ALL ORDER BY ALL
    """
    return project.tuples(query, run)


def test_a_run_goes_on_with_one_flag_and_no_other_run_gets_mixed_answers(project, tiny, install):
    project.add(images=3, per_image=1)
    model = tiny("smolvlm")
    project.run(*ORACLE, "--limit", 1, model=model)
    install("5.2.0", mean=0.1)
    message = project.refused("resume", "r", "--limit", 2)
    assert "libraries.transformers: was '5.1', now '5.2'" in message and "processor.image_mean: was" in message
    assert "--allow-upgrade" in message
    assert "to compute       2" in project.cli("resume", "r", "--limit", 2, "--allow-upgrade", "--dry-run").stdout
    assert "upgrades" not in provenance(project)

    assert "computed 2 " in project.cli("resume", "r", "--limit", 2, "--allow-upgrade").stderr
    [upgrade] = provenance(project)["upgrades"]
    assert (upgrade["from"]["transformers"], upgrade["to"]["transformers"]) == ("5.1.0", "5.2.0")
    assert datetime.strptime(upgrade["at"], "%Y-%m-%dT%H:%M:%SZ") and len(upgrade["changes"]) == 2
    assert provenance(project)["mixed_libraries"] == "transformers 5.1.0 to 5.2.0"
    assert "mixed libraries transformers 5.1.0 to 5.2.0" in project.report("--run", "r")[0]["marks"]
    later = project.run(*ORACLE, model=model).stderr
    assert "computed 2 " in later and "Warning" not in later and len(provenance(project)["upgrades"]) == 1

    assert "computed 2 " in project.run(*ORACLE, model=model, name="new").stderr
    install("5.1.0")
    assert "computed 4 " in project.run(*ORACLE, model=model, name="old").stderr
    old, new = scores(project, "old"), scores(project, "new")
    assert all(before != after for before, after in zip(old, new, strict=True))
    assert scores(project, "r") == old[:2] + new[2:]
    project.cli("check")


def test_half_finished_samples_keep_their_answers_from_the_spool_and_through_two_upgrades(
    project, tiny, install, monkeypatch
):
    """The scan is answered, and the process dies before anything more is stored."""
    project.add(images=1, per_image=1)
    model, answered, real = tiny("smolvlm"), [], checkpoint.Checkpoint.open

    def dying_after_two_batches(self):
        runner, batches = real(self), count()
        collect = runner.collect

        def collected():
            if next(batches) == 2:
                raise SystemExit(137)
            answered.extend(results := collect())
            return results

        runner.collect = collected
        return runner

    for release in ("5.1.0", "5.2.0"):
        install(release)
        with monkeypatch.context() as patch:
            patch.setattr(checkpoint.Checkpoint, "open", dying_after_two_batches)
            patch.setattr("seerdb.engine.loop._Execution.save_what_is_left", lambda *arguments: None)
            project.run("--allow-upgrade", "--set", "batch_tokens=1", model=model, code=137)
    install("5.3.0")
    with monkeypatch.context() as patch:
        patch.setattr("seerdb.engine.loop.flush", lambda *arguments, **options: None)  # as when a reader holds the file
        seerdb.connect(project.db.path).resume("r", allow_upgrade=True)
    used = {str(key).replace("-", "") for (key,) in project.tuples("SELECT request FROM steps")}
    assert len(answered) >= 4 and {result.key for result in answered} < used
    assert project.value("SELECT count(*) FROM _results") == len(used)
    assert [upgrade["to"]["transformers"] for upgrade in provenance(project)["upgrades"]] == ["5.2.0", "5.3.0"]


def test_the_flag_lets_no_other_change_through(project, tiny, tmp_path, install):
    project.add(images=1, per_image=1)
    folder = shutil.copytree(tiny("smolvlm"), tmp_path / "model")
    project.run(*ORACLE, model=folder)
    install("5.1.0", mean=0.1)
    assert "processor.image_mean" in project.refused("resume", "r", "--allow-upgrade")
    install("5.1.1", mean=0.1)
    assert "--allow-upgrade" in project.refused("resume", "r")
    install("5.2.0")
    assert "dtype: was" in project.refused("resume", "r", "--allow-upgrade", "--set", "dtype=bfloat16")
    shutil.copy(tiny("smolvlm", 1) / "model.safetensors", folder)
    message = project.refused("resume", "r", "--allow-upgrade")
    assert "model's weights: was" in message and "--allow-upgrade" not in message
    assert "upgrades" not in provenance(project)


@pytest.mark.soak
def test_an_experiments_finished_run_is_not_marked_and_recomputing_clears_the_record(project, tiny, install):
    project.add(images=1, per_image=1)
    grid = {"datasets": ["d"], "models": [str(tiny("smolvlm"))], "runs": [{"method": "seer", "grounder": "annotated"}]}
    (file := project.folder / "grid.yaml").write_text(json.dumps(grid))
    project.cli("run", file, "--recompute")
    name = project.value("SELECT run FROM runs")
    install("5.2.0")
    assert "--allow-upgrade" in project.refused("run", file)
    output = project.cli("run", file, "--allow-upgrade").stderr
    assert "computed 0 " in output and output.count("under other libraries") == 1
    assert "mixed_libraries" not in provenance(project, name)
    assert "to compute       0" in project.cli("run", file, "--dry-run").stdout
    assert "computed 2 " in project.cli("resume", name, "--recompute").stderr
    assert "upgrades" not in provenance(project, name)
