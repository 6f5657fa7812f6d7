"""The real lmms-eval and seerdb, each with SmolVLM on one task of local files."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

import seerdb
from seerdb.datasets.lmms.process import PYTHON
from tests.support.chat_server import ChatServer, completion
from tests.support.hosted_services import ask, quick_retries_and_a_key  # noqa: F401
from tests.support.project import SMOLVLM
from tests.support.servers import serving
from tests.support.tables import write_jsonl

pytestmark = [
    pytest.mark.soak,
    pytest.mark.skipif(not os.environ.get(PYTHON), reason=f"set {PYTHON} to a Python that has lmms-eval"),
]

QUESTIONS = {
    "Is the circle red?": ("yes", "no"),
    "Is the circle blue?": ("no", "yes"),
    "Is the circle left of the square?": ("yes", "no"),
    "Is the circle right of the square?": ("no", "yes"),
}


def write_task(folder):
    shutil.copytree(Path(__file__).parent / "tasks", folder)
    for number, (colour, circle, square) in enumerate([("red", 30, 230), ("blue", 230, 30)]):
        draw = ImageDraw.Draw(image := Image.new("RGB", (384, 384), "white"))
        draw.ellipse((circle, 130, circle + 120, 250), colour)
        draw.rectangle((square, 130, square + 120, 250), "black")
        image.save(folder / f"{number}.png")
    rows = [{"file": f"{n}.png", "question": q, "answer": gold[n]} for n in (0, 1) for q, gold in QUESTIONS.items()]
    write_jsonl(folder / "sides.jsonl", rows)
    return folder


def without_splitting(folder):
    """lmms-eval has no setting for it, and split images take many times as long."""
    from huggingface_hub import hf_hub_download

    folder.mkdir()
    for file in Path(hf_hub_download(SMOLVLM, "config.json")).parent.iterdir():
        if file.name == "preprocessor_config.json":
            (folder / file.name).write_text(json.dumps(json.loads(file.read_text()) | {"do_image_splitting": False}))
        else:
            (folder / file.name).symlink_to(file)
    return folder


def test_the_prompts_and_scores_are_lmms_evals_and_any_gap_to_its_log_is_explained(project, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(project.folder / "cache"))
    task, model = write_task(project.folder / "tasks"), without_splitting(project.folder / "smolvlm")
    # Its model `huggingface` cannot load SmolVLM. This one takes any image-text model of transformers.
    command = [os.environ[PYTHON], "-m", "lmms_eval", "--model", "lfm2_5_vl", "--tasks", "sides", "--log_samples"]
    command += ["--model_args", f"pretrained={model},device=cpu", "--include_path", task, "--output_path", "logs"]
    subprocess.run(command, cwd=project.folder, check=True)
    [results], [samples] = (list(project.folder.glob(f"logs/*/{name}")) for name in ("*results.json", "*.jsonl"))
    theirs = [json.loads(line) for line in samples.read_text().splitlines()]
    published = {
        name: json.loads(results.read_text())["results"]["sides"][f"{name},none"] for name in ("accuracy", "f1")
    }

    project.cli("import", "lmms-eval:sides", task, "--name", "d", "--set", "metric=accuracy")
    project.run(method="qa", model=model, name="ours")
    assert project.value("SELECT list(prompt ORDER BY position) FROM _steps") == [row["input"] for row in theirs]

    def their_reply(prompt, attempt, body):  # each question is asked of the first image, and then of the second
        return completion([row["resps"] for row in theirs if row["input"] == prompt][attempt])

    with serving(ChatServer(their_reply)) as address:
        ask(project, address, "concurrency=1", name="replayed")
    scores = dict(project.tuples("SELECT run, published_scores FROM tool_scores"))
    assert json.loads(scores["replayed"]) == published

    project.cli("load-logs", project.folder / "logs", "--name", "theirs", "--metric", "accuracy")
    parts = seerdb.SeerDB(project.db.path).diff("theirs", "ours", gap=True)
    print(project.cli("diff", "theirs", "ours").stdout, project.cli("report", "pivot", "--rows", "run").stdout)
    points = dict(zip(parts.part, parts.points, strict=True))
    gap = 100 * (json.loads(scores["ours"])["accuracy"] - published["accuracy"])
    assert [points[part] for part in ("samples", "grading", "aggregation")] == [0, 0, 0]
    assert points["replies"] + points["cut_off"] == pytest.approx(gap)
