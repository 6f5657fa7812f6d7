"""A model that is already loaded, alone and inside a real Trainer. Its saved folder is the oracle."""

import copy

import peft
import pytest
import torch
import transformers as tf

import seerdb
from tests.support.fine_tunes import with_lora
from tests.support.tiny_models import BUILDERS, quick_and_soak

SCORED = {"answer": "likelihood", "quiet": True}


@pytest.fixture
def db(project):
    project.add(images=2, per_image=1)
    return seerdb.connect(project.db.path)


def load(folder, **options):
    return tf.AutoModelForImageTextToText.from_pretrained(folder, **options), tf.AutoProcessor.from_pretrained(folder)


def nlls(db, run):
    return list(db.sql("SELECT sample_id, continuation, nll FROM option_scores WHERE run = ? ORDER BY ALL", [run]).nll)


def to_compute(db, model, **options):
    return db.run("qa", "d", model, dry_run=True, **SCORED, **options)["to_compute"]


@pytest.mark.parametrize("family", quick_and_soak(BUILDERS, {"smolvlm", "qwen3-vl"}))
def test_it_answers_as_its_folder_does_and_is_left_as_it_came(db, tiny, family):
    model, processor = load(tiny(family))
    model.train().get_input_embeddings().eval()
    for module in model.modules():
        if hasattr(module, "attention_dropout"):
            module.attention_dropout = 0.5
    before = [each.training for each in model.modules()], processor.image_processor.to_dict(), model.config.to_dict()
    random_state = torch.get_rng_state()

    scored = db.run("qa", "d", model, processor=processor, **SCORED)
    written = db.run("qa", "d", model, processor=processor, max_tokens=4, quiet=True)

    assert torch.equal(random_state, torch.get_rng_state())
    assert (
        [each.training for each in model.modules()],
        processor.image_processor.to_dict(),
        model.config.to_dict(),
    ) == before
    saved = db.run("qa", "d", tiny(family), **SCORED), db.run("qa", "d", tiny(family), max_tokens=4, quiet=True)
    assert nlls(db, scored) == pytest.approx(nlls(db, saved[0]), abs=1e-5)
    for query in ("SELECT sample_id, reply FROM answers", "SELECT sum(encoder_passes) FROM steps"):
        assert db.sql(f"{query} WHERE run = ? ORDER BY ALL", [written]).equals(
            db.sql(f"{query} WHERE run = ? ORDER BY ALL", [saved[1]])
        )


def test_it_is_known_by_its_weights(db, tiny):
    model, processor = load(tiny("smolvlm"))
    run = db.run("qa", "d", model, processor=processor, limit=1, **SCORED)
    processor.tokenizer(["a", "b c"], padding=True, truncation=True, max_length=9)
    assert db.resume(run, model=copy.deepcopy(model), processor=processor, limit=2) == run
    assert to_compute(db, model) == 0  # with the processor of its source
    db.run("qa", "d", model, name="first", version="1", **SCORED)
    assert [to_compute(db, model, name="second", version=version) for version in ("1", None)] == [0, 2]
    model.model.text_model.norm.variance_epsilon = 0.1
    assert to_compute(db, model) == 2

    model.lm_head.weight.data[0, 0] += 1e-3
    assert to_compute(db, model) == 2
    with pytest.raises(seerdb.InputError, match="model's weights: was"):
        db.resume(run, model=model)
    with pytest.raises(seerdb.InputError, match="Give it again"):
        db.resume(run)
    assert db.report("qa_main", run).n[0] == 2


def test_a_hook_or_a_patched_function_gets_no_other_runs_answers(db, tiny, monkeypatch):
    model = load(tiny("smolvlm"))[0]
    plain = db.run("qa", "d", model, **SCORED)
    with model.model.text_model.norm.register_forward_hook(lambda module, inputs, output: output * 30):
        with pytest.raises(seerdb.SeerdbError, match="has changed since"):
            db.run("qa", "d", model, **SCORED)
        steered = db.run("qa", "d", model, name="steered", **SCORED)
    with monkeypatch.context() as patch:
        patch.setattr(tf.models.llama.modeling_llama, "apply_rotary_pos_emb", lambda query, key, *_, **__: (query, key))
        patched = db.run("qa", "d", model, name="patched", **SCORED)
    assert nlls(db, db.run("qa", "d", model, name="again", **SCORED)) == nlls(db, plain)
    assert nlls(db, steered) != pytest.approx(nlls(db, plain), abs=1e-2) != nlls(db, patched)


def test_an_adapter_counts_as_it_is_set(db, tiny, tmp_path):
    adapted = with_lora(load(tiny("smolvlm"))[0], target_modules=["q_proj", "lm_head"])
    adapted.save_pretrained(tmp_path / "lora")
    run = db.run("qa", "d", adapted, **SCORED)
    assert nlls(db, run) == pytest.approx(nlls(db, db.run("qa", "d", tmp_path / "lora", **SCORED)), abs=1e-4)
    with adapted.disable_adapter():
        without = db.run("qa", "d", adapted, **SCORED)
    assert nlls(db, without) == pytest.approx(nlls(db, db.run("qa", "d", tiny("smolvlm"), **SCORED)), abs=1e-4)
    halved = db.run("qa", "d", adapted.bfloat16(), answer_tokens="option", **SCORED)
    whole = db.run("qa", "d", tmp_path / "lora", answer_tokens="option", **SCORED)
    assert nlls(db, halved) == pytest.approx(nlls(db, whole), abs=0.03)


def test_what_cannot_apply_to_it_is_refused(db, tiny):
    model, processor = load(tiny("smolvlm"))
    for options, message in (
        ({"dtype": "bfloat16"}, "which has float32"),
        ({"revision": "main"}, "already loaded"),
        ({"workers": 2}, "runs in this process"),
        ({"processor": processor.tokenizer}, "no processor of both"),
        ({"processor": tiny("qwen3-vl")}, "is not for model"),
    ):
        with pytest.raises(seerdb.InputError, match=message):
            db.run("qa", "d", model, **options)
    with pytest.raises(seerdb.InputError, match="writes no text"):
        db.run("qa", "d", model.model, processor=processor)
    with pytest.raises(seerdb.InputError, match="sharded or offloaded"):
        db.run("qa", "d", copy.deepcopy(model).to("meta"))
    sizes = {"token_dim": 8, "num_layers": 1, "num_attention_heads": 1}
    prompted = peft.get_peft_model(model, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2, **sizes))
    with pytest.raises(seerdb.InputError, match="own layers"):
        db.run("qa", "d", prompted)
    assert db.status().empty


class Logger(tf.TrainerCallback):
    """Stands before seerdb's callback, as W&B's does."""

    def __init__(self):
        self.logged = []

    def on_log(self, args, state, control, logs, **_):
        self.logged += [(state.global_step, key, value) for key, value in logs.items()]


def trainer_of(folder, out, lora=False, **arguments):
    model, processor = load(folder)
    ids = torch.tensor(processor.tokenizer("Where is the cat? left")["input_ids"])
    arguments = {
        "max_steps": 2,
        "save_steps": 1,
        "logging_steps": 1,
        "learning_rate": 0.05,
        "use_cpu": True,
    } | arguments
    return tf.Trainer(
        with_lora(model, lora_dropout=0.5) if lora else model,
        tf.TrainingArguments(str(out), disable_tqdm=True, report_to=[], **arguments),
        tf.default_data_collator,
        *[[{"input_ids": ids, "labels": ids}]] * 2,  # to train and to evaluate on
        processing_class=processor,
        callbacks=[Logger()],
    )


@pytest.mark.parametrize(
    "arguments",
    [pytest.param({}, marks=pytest.mark.soak), {"lora": True, "gradient_checkpointing": True}, {"bf16": True}],
    ids=str,
)
def test_two_steps_of_a_trainer_give_two_runs_and_a_curve(db, tiny, tmp_path, arguments):
    trainer = trainer_of(tiny("smolvlm"), tmp_path / "out", **arguments)
    trainer.add_callback(seerdb.EvaluationCallback(trainer, db, "d", every=1, answer="likelihood"))
    trainer.train()

    curve = db.report("curve")
    assert list(curve.step) == [1, 2] and curve.training.nunique() == 1 and curve.training[0].startswith("out-")
    assert nlls(db, curve.run[0]) != pytest.approx(nlls(db, curve.run[1]), abs=1e-2)
    assert db.write_report(tmp_path / "curve.png", "curve")
    logged = trainer.pop_callback(Logger).logged
    assert [(step, value) for step, key, value in logged if key == "eval_d_qa"] == [
        *zip(curve.step, curve.accuracy, strict=True)
    ]
    saved = db.run("qa", "d", tmp_path / "out/checkpoint-1", **SCORED)
    assert nlls(db, curve.run[0]) == pytest.approx(nlls(db, saved), abs=1e-4)

    undisturbed = trainer_of(tiny("smolvlm"), tmp_path / "alone", **arguments)
    undisturbed.train()
    assert [each for each in logged if each[1] == "loss"] == [
        each for each in undisturbed.pop_callback(Logger).logged if each[1] == "loss"
    ]
    assert all(map(torch.equal, trainer.model.parameters(), undisturbed.model.parameters()))


def test_each_training_keeps_its_own_curve_also_when_it_is_resumed(db, tiny, tmp_path):
    def train(folder, resumed=None, every=5, **arguments):
        trainer = trainer_of(tiny("smolvlm"), tmp_path / folder / "out", **arguments)
        trainer.add_callback(callback := seerdb.EvaluationCallback(trainer, db, "d", every=every, limit=1, **SCORED))
        trainer.train(resumed)
        return callback.training

    first, second = train("a"), train("b", max_steps=1, learning_rate=0.01)
    assert train("a", str(tmp_path / "a/out/checkpoint-1"), max_steps=3) == first != second
    steps = {training: list(rows.step) for training, rows in db.report("curve").groupby("training")}
    assert (steps.pop(first), steps.pop(second)) == ([3], [1])
    [(abandoned, own)] = steps.items()
    assert abandoned.startswith(f"{first}-abandoned") and own == [2]


def test_the_score_can_stop_a_training_and_choose_its_best_model(db, tiny, tmp_path):
    options = {"eval_strategy": "steps", "metric_for_best_model": "eval_d_qa", "load_best_model_at_end": True}
    trainer = trainer_of(tiny("smolvlm"), tmp_path / "out", max_steps=9, learning_rate=1e-9, **options)
    trainer.add_callback(seerdb.EvaluationCallback(trainer, db, "d", every=5, limit=1, **SCORED))
    trainer.add_callback(seerdb.EvaluationCallback(trainer, db, "d", every=5, name="both", **SCORED))
    trainer.add_callback(tf.EarlyStoppingCallback(1))
    trainer.train()
    logged = [(step, key) for step, key, _ in trainer.pop_callback(Logger).logged if key.startswith("eval_d")]
    assert logged == [(1, "eval_d_qa"), (2, "eval_d_qa"), (2, "eval_d_both")]
    assert trainer.state.best_metric == db.report("curve").query("step == 1").accuracy.item()


def test_a_wrong_callback_is_refused_before_the_first_step(db, tiny, tmp_path):
    for datasets, message in ((["absent"], "Unknown dataset"), (["d", "d"], "Two callbacks"), ([[]], "no dataset")):
        trainer = trainer_of(tiny("smolvlm"), tmp_path / "out")
        with pytest.raises(seerdb.InputError, match=message):
            for dataset in datasets:
                trainer.add_callback(seerdb.EvaluationCallback(trainer, db.path, dataset, every=1))
            trainer.train()
        assert trainer.state.global_step == 0
