"""Finding, identifying and loading a checkpoint."""

import logging
import re
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from seerdb.runners.local import checkpoint
from seerdb.runners.local.checkpoint_files import Location
from tests.support.servers import serving

ORACLE = ("--grounder", "annotated")


def test_a_finished_run_loads_no_weights_and_every_shaping_setting_has_its_own_results(project, tiny, monkeypatch):
    project.add(images=1, per_image=1, sizes=((200, 150),))
    project.run(*ORACLE, model=tiny("qwen3-vl"))
    for setting in ("dtype=bfloat16", "max_pixels=5000", "answer_tokens=authors", "attn_implementation=eager"):
        project.run(*ORACLE, "--set", setting, model=tiny("qwen3-vl"), name=setting)
    assert project.tuples("SELECT DISTINCT computed FROM run_progress") == [(2,)]

    monkeypatch.setattr(checkpoint.Checkpoint, "load_model", None)
    project.cli("resume", "r", "--set", "batch_tokens=99")
    project.run(*ORACLE, "--set", "tau=0.9", model=tiny("qwen3-vl"), name="other")


def test_an_overwritten_checkpoint_or_upgraded_library_is_not_mixed_in(project, tiny, tmp_path, monkeypatch):
    project.add(images=1, per_image=1)
    folder = shutil.copytree(tiny("smolvlm"), tmp_path / "checkpoint")
    project.run(*ORACLE, model=folder)
    with monkeypatch.context() as upgraded:
        upgraded.setattr(checkpoint, "version", lambda library: "99.0.0")
        assert "libraries.transformers: was" in project.refused("resume", "r")
    shutil.copy2(tiny("smolvlm", 1) / "model.safetensors", folder)
    assert "model's weights: was" in project.refused("resume", "r")
    project.run(*ORACLE, model=folder, name="new")
    assert project.content()["option_scores"] != project.content("new")["option_scores"]


def test_unusable_models_get_a_message_and_leave_no_run(project, tiny, tmp_path):
    project.add(images=1, per_image=1)

    def refusal(model, *more):
        return project.refused("run", "seer", "--dataset", "d", "--model", model, *more)

    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=9)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path / "text")
    assert "does not take images" in refusal(tmp_path / "text")
    (tmp_path / "text/config.json").write_text('{"model_type": "next_years_vl"}')
    assert re.search(r"type 'next_years_vl', which transformers 5\.\S+ does not have", refusal(tmp_path / "text"))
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
    def hub(request):
        request.reply(401 if code == "GatedRepo" else 404, b"{}", {"X-Error-Code": code})

    project.add(images=1, per_image=1)
    with serving(hub) as address:
        env = {"HF_ENDPOINT": address, "HF_HOME": str(project.folder / "hub")}
        process = project.spawn("run", "seer", "--dataset", "d", "--model", "some-lab/some-model", env=env)
        errors = process.communicate()[1]
    assert process.returncode == 2 and expected in errors and "Traceback" not in errors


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


def test_a_processor_is_read_again_only_once_its_files_change(tiny, tmp_path):
    folder = shutil.copytree(tiny("smolvlm"), tmp_path / "checkpoint")

    def processor():
        return checkpoint.Checkpoint(str(folder), checkpoint.LocalSettings())._processor

    first = processor()
    assert processor() is first
    (folder / "chat_template.jinja").write_text("Be brief. " + first.chat_template)
    assert processor().chat_template.startswith("Be brief.")
