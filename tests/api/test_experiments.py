"""Experiment files of both shapes."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seerdb
from seerdb.experiments.experiment_file import read_experiment
from tests.support.chat_server import KEY, ChatServer
from tests.support.project import SCORER, TALKER
from tests.support.servers import serving
from tests.support.tables import relation_rows, write_image, write_jsonl

GRID = f"""
datasets:
  - {{name: choices, format: table, path: choices.jsonl}}
  - {{name: even, split: balance, source: choices, per_relation: 1}}
  - {{name: claims, format: table, path: claims.jsonl}}
models:
  - {SCORER}
  - model: {TALKER}
runs:
  - {{method: seer, datasets: [choices, even], grounder: {TALKER!r}, settings: {{controls: [auto_crop]}}}}
  - {{method: recap, datasets: [claims]}}
  - {{method: qa, datasets: [claims], models: [{TALKER!r}]}}
"""
BENCH = """
dataset:
  name: vpt
  data_dir: "."
  params: {hf_dataset: release, hf_config: depth, split: val, hf_cache_dir: null, limit: 4, positive_answer: yes, shuffle_samples: true}
models:
  - name: openrouter
    params: {model_slug: lab/one, temperature: 0.0, max_output_tokens: 10, force_binary: true}
  - name: llava
    model_path: CHECKPOINT
    params: {temperature: 0.0, max_tokens: 3}
evaluation: {batch_size: 1, num_workers: 1, verbose: true}
output: {results_dir: ./results, save_predictions: true, save_visualizations: true}
"""


def saved(project, text):
    (file := project.folder / "experiment.yaml").write_text(text)
    return file


def test_a_grid_loads_each_model_once_and_resumes_as_a_whole(project, monkeypatch):
    write_jsonl(project.folder / "choices.jsonl", relation_rows(project.folder, images=2))
    write_jsonl(project.folder / "claims.jsonl", relation_rows(project.folder, images=2, per_image=2, statements=1))
    with monkeypatch.context() as failing:
        failing.setenv("FAKE_FAIL", "true that the dog|true that the cup|true that the lamp")
        assert "incomplete" in project.cli("run", saved(project, GRID), code=1).stdout
    assert project.log.read_text().splitlines().count("load") == 2
    assert len(seerdb.connect(project.db.path).run_experiment(saved(project, GRID))) == 7
    assert project.tuples("SELECT count(*), bool_and(complete) FROM run_progress") == [(7, True)]
    assert project.cli("run", saved(project, GRID), "--dry-run").stdout.count("to compute       0 requests") == 7


def test_a_files_splits_write_manifests_from_which_another_file_rebuilds_them(project):
    write_jsonl(project.folder / "d.jsonl", relation_rows(project.folder, images=2, per_image=2))
    datasets = """
      - {name: d, format: table, path: d.jsonl, shuffle_options: true, seed: 1}
      - {name: half, split: dev, source: d, manifest: manifests/half.json}
      - {name: claims, split: statements, source: d}
      - {name: again, split: rebuild, manifest: manifests/half.json}
    """
    file = saved(project, f"datasets: {datasets}\nmodels: ['{TALKER}']\nruns: [{{method: qa, datasets: [again]}}]")
    db = seerdb.connect(project.db.path)
    assert [(counts["run"], counts["to_compute"]) for counts in db.run_experiment(file, dry_run=True)] == [
        ("qa-again-Talker", 2)
    ]
    assert db.run_experiment(file, tags={"by": "me"}) == list(db.runs(tags="by").run) == ["qa-again-Talker"]
    assert json.loads((project.folder / "manifests/half.json").read_text())["protocol"] == "dev"


def test_a_benchmark_in_a_file_needs_no_name(project):
    file = saved(project, f"datasets: [{{format: cvbench}}]\nmodels: ['{TALKER}']\nruns: [qa]")
    assert [spec.dataset for spec in read_experiment(file).runs] == ["cvbench"]


def test_a_file_without_models_takes_one_from_the_command_and_ends_with_its_table(project):
    project.add(statements=3)
    text = "datasets: [d]\nruns: [{method: qa, settings: {max_tokens: 5}}]\ntable: {table: pivot, names: {d: Mine}}"
    file = saved(project, text)
    assert "names no model. Give --model" in project.refused("run", file)
    printed = project.cli("run", file, "--model", TALKER, "--limit", 2, "--set", "max_tokens=7").stdout
    assert "by model and dataset" in printed and "n = 2 (Mine)" in printed
    assert project.tuples("SELECT settings ->> 'max_tokens' FROM runs") == [("7",)]
    assert "it names its models" in project.refused("run", saved(project, f"{text}\nmodels: [x]"), "--model", TALKER)
    misspelt = saved(project, text.replace("names", "nams"))
    assert "table.nams: Unknown key" in project.refused("run", misspelt, "--model", TALKER)


def test_a_visual_reasoning_bench_file_writes_one_result_per_model(project, tiny, monkeypatch):
    rows = [
        {"image": {"bytes": write_image(project.folder / "x.png", seed=n).read_bytes()}, "label": 1, "img_id": f"i{n}"}
        for n in range(20)
    ]
    (project.folder / "release/depth").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), project.folder / "release/depth/validation-0.parquet")
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    with serving(ChatServer()) as address:
        monkeypatch.setenv("OPENROUTER_BASE_URL", address)
        project.cli(
            "run",
            saved(project, BENCH.replace("CHECKPOINT", str(tiny("llava-1.5")))),
            "--output",
            project.folder / "out",
        )
    results = {
        result["model"]["name"]: result
        for result in (json.loads(file.read_text()) for file in (project.folder / "out").glob("*.json"))
    }
    assert (
        set(results) == {"openrouter:lab/one", str(tiny("llava-1.5"))}
        and (project.folder / "out/leaderboard.html").exists()
    )
    hosted = results["openrouter:lab/one"]
    samples = hosted["sample_results"]
    assert hosted["dataset_size"] == len(samples) == 4
    assert {sample["id"] for sample in samples} != {f"i{n}" for n in range(4)}
    assert hosted["metrics"]["accuracy"] == sum(sample["ground_truth"] == "yes" for sample in samples) / 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GRID.replace("runs:", "rnus:"), "Unknown key 'rnus'. Did you mean 'runs'?"),
        (
            GRID.replace("per_relation", "per_relaton"),
            "datasets[1].per_relaton: Unknown key 'per_relaton'. Did you mean 'per_relation'?",
        ),
        (GRID.replace("controls:", "control:"), "Unknown setting 'control'. Did you mean 'controls'?"),
        (GRID.replace("[claims]}", "[claim]}"), "runs[1].datasets: Unknown dataset 'claim'. Did you mean 'claims'?"),
        (GRID.replace("format: table", "format: tabel"), "Did you mean 'table'?"),
        (GRID + "runs: []\n", "line 13: not valid YAML: the key 'runs' is given twice"),
        (GRID.replace("  - {method: recap", "\t- {method: recap"), "line 11: not valid YAML"),
        (
            BENCH.replace("hf_config", "hf_confg"),
            "dataset.params.hf_confg: Unknown key 'hf_confg'. Did you mean 'hf_config'?",
        ),
        (BENCH.replace("force_binary", "force_binry"), "Did you mean 'force_binary'?"),
        (BENCH.replace("model_slug", "model_slgu"), "Did you mean 'model_slug'?"),
        (BENCH.replace("model_path", "modelpath"), "models[1].modelpath: Unknown key"),
        (BENCH.replace("limit: 4", "limit: many"), "dataset.params.limit: Input should be a valid integer"),
        ("", "must be a mapping"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_before_anything_runs(project, text, message):
    assert message in project.refused("run", saved(project, text))
    assert not project.rows("FROM datasets")


def nested(first, pattern):
    return first + "".join(f"a{n + 1}: &a{n + 1} {pattern % ', '.join([f'*a{n}'] * 9)}\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (nested("a0: &a0 [x]\n", "[%s]"), "1,000,000 characters"),
        (nested("a0: &a0 {x: 1}\n", "{<<: [%s]}"), "1,000,000 characters"),
        ("datasets: &loop [*loop]", "1,000,000 characters"),
        ("".join(f"{key}: [{', '.join(['qa'] * 200)}]\n" for key in ("datasets", "models", "runs")), "8,000,000 runs"),
    ],
    ids=["lists", "merges", "circle", "grid"],
)
def test_a_small_file_that_expands_past_a_limit_is_refused(project, text, limit):
    (file := project.folder / "large.yaml").write_text(text)
    assert limit in project.refused("run", file)
