import json
import logging
import math
import shutil
import subprocess
import sys

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from seerdb.core.hashing import file_sha256
from seerdb.core.requests import Generate, Job, Score
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from seerdb.evidence.draw import draw
from seerdb.runners.local import attention, checkpoint, prefill, safeguards
from seerdb.runners.local.checkpoint_files import Location
from tests.support.plain_loop import PlainLoop
from tests.support.project import ROOT, SMOLVLM
from tests.support.running import answer_all, open_runner, view_of


def jobs_on(views, prompts=("Where is the cat?", "Where is the big dog?")):
    return [Job(view, [Score("m", view, prompt, ("left", "far to the right")) for prompt in prompts]) for view in views]


def assert_equal_to_plain(name, jobs, results):
    plain = PlainLoop(name)
    for job in jobs:
        for request in job.requests:
            result, image = results[request.key], job.view and draw(job.view)
            assert result.nll() == pytest.approx(plain.nlls(image, request.prompt, request.continuations), abs=1e-4)


def test_the_real_model_is_scored_on_what_it_says_as_by_the_plain_loop(data):
    path = data / "coco/val2017/000000000802.jpg"
    view = recipes.full(Picture(str(path), file_sha256(path), *Image.open(path).size))
    asks = {
        "Is there an oven in this image? Answer yes or no.": ("yes", "no"),
        "Where is the refrigerator?\nA. left\nB. right\nAnswer with the letter of one option.": ("A", "B"),
    }
    requests = [Score("m", view, *ask) for ask in asks.items()]
    replies = [Generate("m", view, prompt, 8) for prompt in asks]
    results = answer_all(open_runner(SMOLVLM), [Job(view, requests), Job(view, replies)])
    scores = [results[request.key] for request in requests]
    assert [results[reply.key].reply.rstrip(".") for reply in replies] == [" Yes", " Answer: B"]
    assert [each.continuations[each.nll().index(min(each.nll()))] for each in scores] == [" Yes", " Answer: B"]
    assert all(sum(map(math.exp, each.option_logprobs)) > 0.9 for each in scores)
    assert sum(result.encoder_passes for result in results.values()) == 1
    expected = PlainLoop(SMOLVLM).nlls(draw(view), requests[1].prompt, ("A", "B"))
    assert scores[1].nll() == pytest.approx(expected, abs=1e-4)


def test_the_real_model_gives_the_reference_scores(data):
    reference = data.parent / "expected/recap/probe_scores.jsonl"
    probes = [
        probe for probe in map(json.loads, reference.read_text().splitlines()[:14]) if probe["rice_view"] == "text_only"
    ]
    requests = {probe["question"]: Score("m", None, probe["question"], ("yes", "no")) for probe in probes}
    results = answer_all(open_runner(SMOLVLM, answer_tokens="option"), [Job(None, list(requests.values()))])
    for probe in probes:
        assert results[requests[probe["question"]].key].nll() == pytest.approx(
            [probe["yes_loss"], probe["no_loss"]], abs=1e-3
        )


@pytest.mark.parametrize(
    ("family", "text"), [("qwen2.5-vl", " yes<|im_end|>\n"), ("smolvlm", " yes<end_of_utterance>\n")]
)
def test_answer_tokens_authors_adds_a_space_and_the_end_of_the_turn(tiny, family, text):
    request = Score("m", None, "Is it the cat?", ("yes",))
    result = answer_all(open_runner(tiny(family), answer_tokens="authors"), [Job(None, [request])])[request.key]
    assert result.continuations == [text]
    assert result.logprobs[0] == pytest.approx(PlainLoop(tiny(family)).logprobs(None, request.prompt, text), abs=1e-4)


def test_a_wrong_fast_path_is_caught_and_replaced(tiny, tmp_path, monkeypatch, warnings):
    """Plain positions in place of Qwen's three axes stand for any change that transformers would swallow."""
    monkeypatch.setattr(attention.Architecture, "positions", lambda self, model, row, depths: depths.expand(3, -1))
    jobs = jobs_on([view_of(tmp_path, (150, 90))])
    assert_equal_to_plain(tiny("qwen3-vl"), jobs, answer_all(open_runner(tiny("qwen3-vl")), jobs))
    assert len(warnings) == 1 and "differs from the plain one" in warnings[0]


def test_out_of_memory_halves_the_batch_and_goes_on(tiny, tmp_path, monkeypatch):
    right, sizes = safeguards.score_packed, []

    def small_card(prefiller, rows):
        sizes.append(len(rows))
        if len(rows) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return right(prefiller, rows)

    monkeypatch.setattr(safeguards, "score_packed", small_card)
    jobs = jobs_on([view_of(tmp_path, seed=seed) for seed in range(14)])
    assert_equal_to_plain(tiny("internvl"), jobs, answer_all(open_runner(tiny("internvl"), batch_tokens=700), jobs))
    assert sizes[0] > 4 and max(sizes[-3:]) <= 2


def test_a_large_photograph_is_read_under_no_dense_mask(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(prefill, "_LONGEST_MASKED_HEAD", 20)
    shapes, additive = [], prefill.additive
    monkeypatch.setattr(
        prefill, "additive", lambda visible, like: shapes.append(visible.shape) or additive(visible, like)
    )
    jobs = jobs_on([view_of(tmp_path, (200, 190))], ["Where?"])
    results = answer_all(open_runner(tiny("qwen3-vl")), jobs)
    assert_equal_to_plain(tiny("qwen3-vl"), jobs, results)
    assert shapes and all(keys - tokens > 36 for *_, tokens, keys in shapes)  # the image's 36 are only ever keys


def test_bad_prompts_fail_alone_and_nothing_is_truncated(tiny, tmp_path):
    [job] = jobs_on([view_of(tmp_path)], ("word " * 3000, "Is <|image_pad|> left?", "Where is the cat?"))
    results = answer_all(open_runner(tiny("qwen3-vl")), [job])
    too_long, control, fine = job.requests
    assert "context holds 2,048" in results[too_long.key].error
    assert "control token" in results[control.key].error
    assert_equal_to_plain(tiny("qwen3-vl"), [Job(job.view, [fine])], results)


@pytest.mark.parametrize("family", ["qwen2.5-vl", "llava-1.5"])
def test_a_very_thin_crop_is_scored(tiny, tmp_path, family):
    results = answer_all(open_runner(tiny(family)), jobs_on([view_of(tmp_path, (3000, 4))]))
    assert [result.error for result in results.values()] == [None, None]


def test_bfloat16_stays_within_its_stated_tolerance(tiny, tmp_path):
    jobs = jobs_on([view_of(tmp_path), view_of(tmp_path, (90, 140))])
    low, high = (
        answer_all(open_runner(tiny("qwen3-vl"), dtype=dtype, batch_tokens=2000), jobs)
        for dtype in ("bfloat16", "float32")
    )
    gaps = [abs(a - b) for key in low for a, b in zip(low[key].nll(), high[key].nll(), strict=True)]
    assert 0 < max(gaps) < 0.5


def test_a_finished_run_loads_no_weights_and_every_shaping_setting_has_its_own_results(project, tiny, monkeypatch):
    project.add(images=1, per_image=1, sizes=((200, 150),))
    oracle = ("--grounder", "annotated")
    project.run(*oracle, model=tiny("qwen3-vl"))
    for setting in ("dtype=bfloat16", "max_pixels=5000", "answer_tokens=authors", "attn_implementation=eager"):
        project.run(*oracle, "--set", setting, model=tiny("qwen3-vl"), name=setting)
    assert project.tuples("SELECT DISTINCT computed FROM run_progress") == [(2,)]

    monkeypatch.setattr(checkpoint.Checkpoint, "load_model", None)
    project.cli("resume", "r", "--set", "batch_tokens=99")
    project.run(*oracle, "--set", "tau=0.9", model=tiny("qwen3-vl"), name="other")


def test_an_overwritten_checkpoint_or_upgraded_library_is_not_mixed_in(project, tiny, tmp_path, monkeypatch):
    project.add(images=1, per_image=1)
    folder = shutil.copytree(tiny("smolvlm"), tmp_path / "checkpoint")
    project.run(model=folder)
    with monkeypatch.context() as upgraded:
        upgraded.setattr(checkpoint, "version", lambda library: "99.0.0")
        assert "libraries.transformers: was" in project.refused("resume", "r")
    shutil.copy2(tiny("smolvlm", 1) / "model.safetensors", folder)
    assert "model's weights: was" in project.refused("resume", "r")
    project.run(model=folder, name="new")
    assert project.content()["option_scores"] != project.content("new")["option_scores"]


def test_unusable_models_get_a_message_and_leave_no_run(project, tiny, tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    project.add(images=1, per_image=1)

    def refusal(model, *more):
        return project.refused("run", "seer", "--dataset", "d", "--model", model, *more)

    GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=9)).save_pretrained(tmp_path / "text")
    assert "does not take images" in refusal(tmp_path / "text")
    assert "attend both ways" in refusal(tiny("gemma3"), "--set", "attn_implementation=flash_attention_2")
    assert "no config.json" in refusal(tmp_path)
    if not torch.cuda.is_available():
        assert "needs a GPU" in refusal(tiny("smolvlm"), "--set", "device=cuda")
    weights = shutil.copytree(tiny("smolvlm"), tmp_path / "broken") / "model.safetensors"
    save_file(dict(list(load_file(tiny("smolvlm") / weights.name).items())[:-1]), weights)
    assert "which would be random" in refusal(weights.parent)
    weights.write_bytes(weights.read_bytes()[:500])
    assert "cannot be loaded" in refusal(weights.parent)
    weights.unlink()
    assert "has no weights" in refusal(weights.parent)
    assert not project.rows("FROM runs")


@pytest.mark.parametrize(
    ("code", "expected"),
    [("GatedRepo", "is gated"), pytest.param("RepoNotFound", "Check the spelling", marks=pytest.mark.soak)],
)
def test_a_gated_or_misspelt_hub_model(project, code, expected):
    from tests.support.servers import serving

    def hub(request):
        request.reply(401 if code == "GatedRepo" else 404, b"{}", {"X-Error-Code": code})

    project.add(images=1, per_image=1)
    with serving(hub) as address:
        env = {"HF_ENDPOINT": address, "HF_HOME": str(project.folder / "hub")}
        process = project.spawn("run", "seer", "--dataset", "d", "--model", "some-lab/some-model", env=env)
        errors = process.communicate()[1]
    assert process.returncode == 2 and expected in errors and "Traceback" not in errors


@pytest.mark.parametrize("source", [pytest.param("random", marks=pytest.mark.soak), "checkpoint"])
def test_gpu_check_runs_on_a_cpu_without_the_other_dependencies(tiny, source):
    absent = ["duckdb", "pyarrow", "pydantic", "qwen_vl_utils", "accelerate", "psutil", "peft"]
    script = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); runpy.run_path('scripts/gpu_check.py', run_name='__main__')"
    arguments = ["--size", "tiny"] if source == "random" else ["--checkpoint", tiny("qwen2.5-vl")]
    done = subprocess.run(
        [sys.executable, "-c", script, "--device", "cpu", "--images", "2", *arguments],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "bfloat16" in done.stdout and "up to 3 images" in done.stdout
    assert done.stdout.count("option scores/s") == 4 and done.stdout.count(": ok\n") == 3
    assert done.stdout.count("tokens/s") == 2


def test_a_model_that_is_offloaded_or_takes_slow_kernels_says_so(tiny, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("seerdb"), "handlers", [caplog.handler])
    transformers.logging.warning_once.cache_clear()
    placing = {"model.visual": "disk", "model.language_model": "cpu", "lm_head": "cpu"}
    settings = checkpoint.LocalSettings(dtype="float32")
    model = checkpoint.load_weights(
        "AutoModelForImageTextToText", Location(tiny("qwen3.5")), settings, "cpu", lambda: placing
    )
    model(input_ids=torch.tensor([[5, 6]]))
    assert "% of the weights" in caplog.text and "This is correct but much slower" in caplog.text
