"""Adapters and trainers' checkpoints, against the model as it was in memory when training ended."""

import json
import os
import re
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText, AutoProcessor

from seerdb.core.errors import InputError
from seerdb.core.requests import Score
from seerdb.evidence.draw import draw
from seerdb.runners.local.checkpoint import Checkpoint, LocalSettings
from tests.support.fine_tunes import ATTENTION, save_adapter, train, with_lora
from tests.support.plain_loop import PlainLoop
from tests.support.project import SMOLVLM
from tests.support.running import answer_one, open_runner, view_of

ORACLE = ("--grounder", "annotated")
NLLS = "SELECT nll FROM option_scores WHERE run = ? ORDER BY sample_id, role, option"
soak = pytest.mark.soak


def assert_scores_as(plain, name, folder, prompt="Where is the cat?", **settings):
    view = view_of(folder)
    request = Score("m", view, prompt, ("left", "far to the right"))
    result = answer_one(open_runner(name, **settings), request)
    assert result.nll() == pytest.approx(plain.nlls(draw(view), prompt, request.continuations), abs=1e-4)


def identity(name, **settings):
    return Checkpoint(str(name), LocalSettings(**settings)).info.identity


def refusal(name, **settings):
    with pytest.raises(InputError) as error:
        Checkpoint(str(name), LocalSettings(**settings)).load_model()
    assert "\n" not in str(error.value)
    return str(error.value)


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_weights(folder, change):
    file = folder / "adapter_model.safetensors"
    save_file(change(load_file(file)), file)


def nlls(project, run):
    return [nll for (nll,) in project.tuples(NLLS, run)]


@pytest.mark.parametrize("source", ["tiny", pytest.param("real", marks=soak)])
def test_an_adapter_scores_as_its_merged_model_and_overwriting_it_recomputes(project, tiny, tmp_path, source):
    base, spread = (tiny("smolvlm"), 0.1) if source == "tiny" else (SMOLVLM, 0.02)
    project.add(images=1, per_image=1)
    adapter, whole = tmp_path / "adapter", tmp_path / "merged"
    save_adapter(base, adapter, spread=spread).model.merge_and_unload().save_pretrained(whole)
    AutoProcessor.from_pretrained(base).save_pretrained(whole)
    for name, model in (("adapter", adapter), ("merged", whole), ("base", base)):
        project.run(*ORACLE, model=model, name=name)
    assert nlls(project, "adapter") == pytest.approx(nlls(project, "merged"), abs=1e-5)
    assert nlls(project, "adapter") != pytest.approx(nlls(project, "base"), abs=1e-2)

    save_adapter(base, adapter, seed=1, spread=spread)
    assert "model's weights: was" in project.refused("resume", "adapter", "--allow-upgrade")
    assert "computed 2 " in project.run(*ORACLE, model=adapter, name="again").stderr
    assert nlls(project, "again") != pytest.approx(nlls(project, "adapter"), abs=1e-2)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("smolvlm", {"modules_to_save": ["connector"], "use_dora": True, "task_type": "CAUSAL_LM"}),
        ("qwen3-vl", {"target_modules": "all-linear", "use_rslora": True}),
        ("llava-1.5", {"bias": "all", "rank_pattern": {"v_proj": 2}, "modules_to_save": ["multi_modal_projector"]}),
        pytest.param("qwen2.5-vl", {"target_modules": "all-linear"}, marks=soak),
        pytest.param("internvl", {"target_modules": "all-linear"}, marks=soak),
        pytest.param("llava-onevision", {"target_modules": "all-linear"}, marks=soak),
        pytest.param("gemma3", {"target_modules": "all-linear"}, marks=soak),
    ],
)
def test_kinds_of_adapter(tiny, tmp_path, family, options):
    assert_scores_as(save_adapter(tiny(family), tmp_path / "a", **options), tmp_path / "a", tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"modules_to_save": ["lm_head"]},
        pytest.param({"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, marks=soak),
        pytest.param({"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, marks=soak),
        pytest.param({"trainable_token_indices": list(range(200, 300))}, marks=soak),
    ],
)
def test_an_adapter_on_one_of_two_tied_embeddings_leaves_the_other(tiny, tmp_path, options):
    base = shutil.copytree(tiny("qwen3-vl"), tmp_path / "base")
    edit_json(base / "config.json", tie_word_embeddings=True)
    weights = load_file(base / "model.safetensors")
    save_file({key: value for key, value in weights.items() if "lm_head" not in key}, base / "model.safetensors")
    model = AutoModelForImageTextToText.from_pretrained(base)
    assert model.get_input_embeddings().weight is model.get_output_embeddings().weight
    assert_scores_as(save_adapter(base, tmp_path / "a", **options), tmp_path / "a", tmp_path)


@pytest.mark.parametrize(
    ("family", "moves"),
    [
        ("qwen2.5-vl", {"model.language_model.": "model.", "model.visual.": "visual."}),
        (
            "llava-1.5",
            {
                "model.language_model.": "language_model.model.",
                "model.vision_tower.": "vision_tower.vision_model.",
                "model.multi_modal_projector.": "multi_modal_projector.",
            },
        ),
    ],
)
def test_an_adapter_saved_under_the_module_paths_of_transformers_4(tiny, tmp_path, family, moves):
    def old(path):
        return next((was + path.removeprefix(now) for now, was in moves.items() if path.startswith(now)), path)

    folder, special = tmp_path / "a", "model.language_model.layers.1.self_attn.q_proj"
    options = {"target_modules": [*ATTENTION, "qkv"], "modules_to_save": ["merger", "multi_modal_projector"]}
    plain = save_adapter(tiny(family), folder, alpha_pattern={special: 32}, **options)
    prefix = "base_model.model."
    edit_weights(folder, lambda saved: {prefix + old(key.removeprefix(prefix)): value for key, value in saved.items()})
    paths = {
        re.sub(r"^base_model.model.|\.lora_.*", "", key) for key in load_file(folder / "adapter_model.safetensors")
    }
    targets = [path for path in paths if path.endswith(("_proj", "qkv"))]
    edit_json(folder / "adapter_config.json", target_modules=targets, alpha_pattern={f"^{old(special)}": 32})
    assert_scores_as(plain, folder, tmp_path)


def test_added_tokens_need_their_tokenizer(tiny, tmp_path):
    plain, folder = PlainLoop(tiny("smolvlm")), tmp_path / "a"
    plain.processor.tokenizer.add_tokens(["leftish"])
    plain.model.resize_token_embeddings(len(plain.processor.tokenizer), mean_resizing=False)
    plain.model = with_lora(plain.model, modules_to_save=["embed_tokens", "lm_head"])
    plain.model.save_pretrained(folder, save_embedding_layers=True)
    assert "1 more tokens than its base, and no tokenizer" in refusal(folder)
    plain.processor.tokenizer.save_pretrained(folder)
    assert_scores_as(plain, folder, tmp_path, "Is the cat leftish?")


def test_a_base_that_moved_is_named_once_and_one_that_changed_is_noticed(project, tiny, tmp_path, monkeypatch):
    project.add(images=2, per_image=1)
    base = shutil.copytree(tiny("smolvlm"), tmp_path / "base")
    save_adapter(base, tmp_path / "a")
    project.run(*ORACLE, "--limit", 1, model=tmp_path / "a")
    (tmp_path / "disk").mkdir()
    moved = base.rename(tmp_path / "disk/base")
    assert "--set base_model=FOLDER" in project.refused("resume", "r")
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(tmp_path)
        output = project.cli("resume", "r", "--limit", 2, "--set", "base_model=disk/base").stderr
    assert "computed 2 " in output and "Warning" not in output
    assert "computed 0 " in project.cli("resume", "r").stderr
    shutil.copy(tiny("smolvlm", 1) / "model.safetensors", moved)
    assert "model's weights: was" in project.refused("resume", "r")


def test_an_adapter_for_another_base_gets_one_message_and_leaves_no_run(project, tiny, tmp_path):
    project.add(images=1, per_image=1)
    save_adapter(tiny("smolvlm"), folder := tmp_path / "a")
    command = ("run", "qa", "--dataset", "d", "--model", folder, "--set", f"base_model={tiny('qwen3-vl')}")
    assert "is for another base than" in project.refused(*command)
    assert not project.rows("FROM runs")
    assert "whose weights are not those" in refusal(folder, base_model=tiny("smolvlm", 1))


def test_a_base_of_another_name_that_cannot_be_compared_is_warned_of(project, tiny, tmp_path):
    project.add(images=1, per_image=1)
    save_adapter(tiny("smolvlm"), folder := tmp_path / "a")
    edit_json(folder / "adapter_config.json", base_model_name_or_path="/gone/Other-Instruct")
    output = project.run(*ORACLE, "--set", f"base_model={tiny('smolvlm')}", model=folder).stderr
    assert output.count("was trained on '/gone/Other-Instruct'") == 1


def test_no_weight_of_an_adapter_is_ignored_or_made_up(tiny, tmp_path):
    save_adapter(tiny("smolvlm"), good := tmp_path / "good", modules_to_save=["connector"])

    def spoilt(change):
        edit_weights(folder := shutil.copytree(good, tmp_path / "bad", dirs_exist_ok=True), change)
        return refusal(folder)

    def without(part):
        return lambda saved: {key: value for key, value in saved.items() if part not in key}

    assert "have no place there" in spoilt(
        lambda saved: {k.replace("layers.1", "layers.7"): v for k, v in saved.items()}
    )
    assert "lacks 8 weights" in spoilt(without("layers.1"))
    assert "lacks model.connector" in spoilt(without("connector"))
    assert "where the base needs" in spoilt(lambda saved: {key: value.repeat(2, 2) for key, value in saved.items()})
    assert "cannot be merged" in spoilt(lambda saved: {key: value * torch.nan for key, value in saved.items()})
    torch.save({"model.connector.weight": torch.ones(1)}, good / "non_lora_trainables.bin")
    assert "more trained weights in non_lora_trainables.bin" in refusal(good)


def test_unusable_fine_tunes(tiny, tmp_path):
    base, folder = tiny("smolvlm"), tmp_path / "a"
    save_adapter(base, folder)
    assert "is for adapters" in refusal(base, base_model=base)
    assert "is an adapter too" in refusal(folder, base_model=folder)
    assert "is no folder here" in refusal(folder, processor=tmp_path / "absent")
    assert "is not for model" in refusal(folder, processor=tiny("qwen3-vl"))
    both = shutil.copytree(base, shutil.copytree(folder, tmp_path / "both"), dirs_exist_ok=True)
    assert "both whole weights and an adapter" in refusal(both)
    peft.PromptTuningConfig(task_type="CAUSAL_LM", base_model_name_or_path=str(base)).save_pretrained(folder)
    assert "PROMPT_TUNING, which cannot be merged" in refusal(folder)
    (folder / "adapter_model.safetensors").write_bytes(b"cut")
    assert "cannot be read" in refusal(folder)
    edit_json(folder / "adapter_config.json", base_model_name_or_path=None)
    assert "does not name its base" in refusal(folder)
    (folder / "adapter_config.json").write_text("[")
    assert "adapter_config.json of" in refusal(folder)
    (folder / "adapter_model.safetensors").unlink()
    assert "has no weights" in refusal(folder)


def test_a_trainers_checkpoint_of_whole_weights(tiny, tmp_path):
    base, output = tiny("smolvlm"), tmp_path / "output"
    plain, folder = train(base, output), output / "checkpoint-1"
    assert "--set processor=" in refusal(folder)
    assert_scores_as(plain, folder, tmp_path, processor=base)

    AutoProcessor.from_pretrained(base).save_pretrained(output)
    assert_scores_as(plain, folder, tmp_path)
    before = identity(folder)
    plain.model.save_pretrained(output)  # as when training ends
    for state in ("optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json", "training_args.bin"):
        (folder / state).unlink()
    assert identity(folder) == before
    template = output / "chat_template.jinja"
    template.write_text("Be exact. " + template.read_text())
    assert identity(folder) != before


def test_a_trainers_checkpoint_of_an_adapter(tiny, tmp_path):
    base, output = tiny("qwen3-vl"), tmp_path / "output"
    plain = train(base, output, lora=True, processing_class=AutoProcessor.from_pretrained(base).tokenizer)
    assert_scores_as(plain, folder := output / "checkpoint-1", tmp_path)
    before = identity(folder)
    for state in ("optimizer.pt", "rng_state.pth", "trainer_state.json", "README.md"):
        (folder / state).unlink()
    shutil.copy(base / "config.json", folder)
    assert identity(folder) == identity(folder, processor=base) == before


def test_an_image_processor_saved_alone_is_used(tiny, tmp_path):
    plain = save_adapter(tiny("smolvlm"), folder := tmp_path / "a")
    plain.processor.image_processor.image_mean = [0.1, 0.2, 0.3]
    plain.processor.image_processor.save_pretrained(folder)
    assert_scores_as(plain, folder, tmp_path)


def test_an_experiment_finds_a_base_beside_its_file(project, tiny, tmp_path):
    project.add(images=1, per_image=1)
    base = shutil.copytree(tiny("smolvlm"), tmp_path / "old")
    save_adapter(base, tmp_path / "a")
    base.rename(tmp_path / "new")
    (file := tmp_path / "grid.yaml").write_text(
        "datasets: [d]\nmodels: [{model: a, settings: {base_model: new}}]\nruns: [{method: seer, grounder: annotated}]"
    )
    assert "to compute       2" in project.cli("run", file, "--dry-run").stdout


def test_an_adapter_and_its_base_on_the_hub_stay_on_their_commits(tiny, tmp_path, monkeypatch):
    """From the Hub's cache, as on a machine that is offline."""
    from huggingface_hub import constants

    def publish(folder, name, commit):
        repository = tmp_path / "hub" / f"models--lab--{name}"
        shutil.copytree(folder, repository / "snapshots" / commit)
        os.makedirs(repository / "refs", exist_ok=True)
        (repository / "refs/main").write_text(commit)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    plain = save_adapter(tiny("smolvlm"), folder := tmp_path / "a")
    edit_json(folder / "adapter_config.json", base_model_name_or_path="lab/base")
    publish(folder, "adapter", "a" * 40)
    publish(tiny("smolvlm"), "base", "b" * 40)
    assert_scores_as(plain, "lab/adapter", tmp_path)
    before = identity("lab/adapter")
    publish(tiny("smolvlm", 1), "base", "c" * 40)
    assert (before["weights"], identity("lab/adapter")["weights"]) == tuple(f"{'a' * 40}+{c * 40}" for c in "bc")
    assert Checkpoint("lab/adapter", LocalSettings(), before).info.identity == before
