"""Evaluating a model while transformers' Trainer trains it."""

import logging
from pathlib import Path
from typing import Any
from uuid import uuid4

from transformers import TrainerCallback

from seerdb.api import SeerDB
from seerdb.api.arguments import Names, PathLike, listed
from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.paths import file_name
from seerdb.core.tags import checked_tags
from seerdb.runners.local.in_memory import LoadedModel

log = logging.getLogger("seerdb")

_NAME_FILE = "seerdb-training.txt"  # in `output_dir`, by which a resumed training finds its curve


class EvaluationCallback(TrainerCallback):
    """Runs a method on the model in training every few steps, and logs each score as `eval_DATASET_NAME`.

    Each evaluation is a run with the tags `training` and `step`, so `db.report("curve")` has them all. One whose
    requests fail logs no score, and the training goes on. When a training is begun again or resumed, its
    runs of later steps move to a curve of their own. A score can be the trainer's `metric_for_best_model`, and is then also taken at
    each of its evaluations; add an `EarlyStoppingCallback` after this one.

    Args:
        trainer: The `Trainer`. Its loggers, such as W&B and TensorBoard, get the scores.
        db: The study, from `seerdb.connect`, or its file.
        datasets: The names of one or more imported datasets.
        every: The steps between evaluations. The last step is evaluated too.
        method: "qa", "seer", "recap", "module:Class", or a subclass of `Method`.
        name: For the logged scores and the runs' names. Default: the method's.
        processor: The model's processor. Default: the trainer's `processing_class`, else that of the model's source.
        training: The value of the tag `training`. Default: the name of `output_dir` and a random suffix, which is
            kept in a file there.
        **options: Those of `SeerDB.run`, such as `limit`, `tags` and any setting.

    Example:
        trainer.add_callback(seerdb.EvaluationCallback(trainer, db, "val", every=500, max_tokens=16))
    """

    def __init__(
        self,
        trainer: Any,
        db: SeerDB | PathLike,
        datasets: Names,
        *,
        every: int,
        method: Any = "qa",
        name: str | None = None,
        processor: Any = None,
        training: str | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(every, int) or every < 1:
            raise InputError(f"`every` must be a number of steps, 1 or more, not {every!r}.")
        if not listed(datasets):
            raise InputError("The callback has no dataset. Give the name of one.")
        self._tags = checked_tags(options.pop("tags", None))
        if taken := sorted({"dry_run", "output"} & options.keys() | {"training", "step"} & self._tags.keys()):
            raise InputError(f"The callback takes no `{taken[0]}`. Leave it out.")
        self._trainer, self._db = trainer, db if isinstance(db, SeerDB) else SeerDB(db)
        self._every, self._method, self._processor = every, method, processor
        self._options: dict[str, Any] = {"quiet": True} | options
        self._name = name or (method.rpartition(":")[2].lower() if isinstance(method, str) else method.name)
        self._datasets = {f"eval_{dataset}_{self._name}": dataset for dataset in listed(datasets)}
        self._given_training, self.training = training, training or ""
        self._latest: tuple[int, dict[str, float]] = (0, {})  # a step, and its scores

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A wrong dataset or setting is refused now, and not hours later."""
        self._latest = (state.global_step, {})
        for other in self._trainer.callback_handler.callbacks:
            is_sibling = isinstance(other, EvaluationCallback) and other is not self
            if is_sibling and (shared := self._datasets.keys() & other._datasets.keys()):
                raise InputError(f"Two callbacks would log {min(shared)}. Give one of them a `name`.")
        if not state.is_world_process_zero:
            return
        model = self._model()
        for dataset in self._datasets.values():
            self._db.run(self._method, dataset, model, dry_run=True, **self._options)
        self.training = self._given_training or _default_training(Path(args.output_dir), state)
        self._set_aside_after(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self._every == 0:
            self._evaluate(state, control)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, float], **_: Any) -> None:
        wanted = args.metric_for_best_model or ""
        if self._trainer.is_in_train and self._datasets.keys() & {wanted, f"eval_{wanted}"}:
            if args.world_size > 1:
                raise InputError("Only the first process has seerdb's scores. Choose another `metric_for_best_model`.")
            metrics.update(self._evaluate(state, control))

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """At `on_train_end` the weights may already be the best checkpoint's."""
        if control.should_training_stop:
            self._evaluate(state, control)

    def _evaluate(self, state: Any, control: Any) -> dict[str, float]:
        step = state.global_step
        if step == self._latest[0] or not state.is_world_process_zero:
            return self._latest[1]
        model, scores = self._model(), {}
        for key, dataset in self._datasets.items():
            try:
                scores[key] = self._score(model, dataset, step)
            except SeerdbError as error:
                log.warning(f"Step {step} has no score on '{dataset}'. {error}")
        if scores:
            logs_loss = control.should_log  # which any logging turns off
            self._trainer.log(dict(scores))
            control.should_log = logs_loss
        self._latest = step, scores
        return scores

    def _model(self) -> LoadedModel:
        own = self._trainer.processing_class
        return LoadedModel(self._trainer.model, self._processor or (own if hasattr(own, "image_processor") else None))

    def _set_aside_after(self, step: int) -> None:
        """Those steps are trained again, and one line must not join two histories."""
        query = """
            SELECT run FROM run_tags SEMI JOIN (FROM run_tags WHERE tag = 'training' AND tag_value = ?) USING (run)
            WHERE tag = 'step' AND TRY_CAST(tag_value AS BIGINT) > ?
        """
        if later := list(self._db.sql(query, [self.training, step]).run):
            self._db.tag(later, {"training": f"{self.training}-abandoned-{uuid4().hex[:4]}"})

    def _score(self, model: LoadedModel, dataset: str, step: int) -> float:
        """The benchmark's own metric where it has one, else accuracy, in percent."""
        name = f"{self._name}-{dataset}-{file_name(self.training)}-step-{step}-{uuid4().hex[:4]}"
        tags = self._tags | {"training": self.training, "step": str(step)}
        run = self._db.run(self._method, dataset, model, name=name, tags=tags, **self._options)
        final = self._db.report("curve", run).iloc[0]
        return float(final["score" if "score" in final else "accuracy"])


def _default_training(folder: Path, state: Any) -> str:
    """Random, since trainings that run side by side often end in the same folder's name. Callbacks share it."""
    file = folder / _NAME_FILE
    if not hasattr(state, "seerdb_training"):
        is_resumed = state.global_step > 0 and file.exists()
        state.seerdb_training = file.read_text("utf-8") if is_resumed else f"{folder.resolve().name}-{uuid4().hex[:4]}"
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(state.seerdb_training, "utf-8")
    return state.seerdb_training
