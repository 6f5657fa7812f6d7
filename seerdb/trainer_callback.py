"""Evaluating a model while transformers' Trainer trains it."""

import logging
from itertools import count
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from seerdb.api import SeerDB
from seerdb.api.arguments import Names, listed
from seerdb.core.errors import InputError, SeerdbError
from seerdb.core.hashing import digest
from seerdb.core.paths import file_name
from seerdb.core.tags import checked_tags
from seerdb.runners.local.in_memory import LoadedModel

log = logging.getLogger("seerdb")


class EvaluationCallback(TrainerCallback):
    """Runs a method on the model in training every few steps, and logs each score as `eval_DATASET_METHOD`.

    Each evaluation is a run with the tags `training` and `step`, so `db.report("curve")` has them all. One whose
    requests fail logs no score, and the training goes on.

    Args:
        trainer: The `Trainer`. Its loggers, such as W&B and TensorBoard, get the scores.
        db: The study, from `seerdb.connect`.
        datasets: The names of one or more imported datasets.
        every: The steps between evaluations. The last step is evaluated too.
        method: "qa", "seer", "recap", "module:Class", or a subclass of `Method`.
        processor: The model's processor. Default: the trainer's `processing_class`, else that of the model's source.
        training: The value of the tag `training`. Default: the name of `output_dir`, numbered if it is taken.
        **options: Those of `SeerDB.run`, such as `limit`, `tags` and any setting.

    Example:
        trainer.add_callback(seerdb.EvaluationCallback(trainer, db, "val", every=500, max_tokens=16))
    """

    def __init__(
        self,
        trainer: Any,
        db: SeerDB,
        datasets: Names,
        *,
        every: int,
        method: Any = "qa",
        processor: Any = None,
        training: str | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(every, int) or every < 1:
            raise InputError(f"`every` must be a number of steps, 1 or more, not {every!r}.")
        self._tags = checked_tags(options.pop("tags", None))
        if taken := sorted({"name", "dry_run"} & options.keys() | {"training", "step"} & self._tags.keys()):
            raise InputError(f"The callback sets `{taken[0]}` for each run itself. Leave it out.")
        self._trainer, self._db, self._datasets, self._every = trainer, db, listed(datasets), every
        self._method, self._processor, self._options = method, processor, {"quiet": True} | options
        self._label = method.rpartition(":")[2].lower() if isinstance(method, str) else method.name
        self._given_training = training
        self.training = training or ""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A wrong dataset or setting is refused now, and not hours later."""
        if not state.is_world_process_zero:
            return
        model = self._model()
        for dataset in self._datasets:
            self._db.run(self._method, dataset, model, dry_run=True, **self._options)
        self.training = self._given_training or self._default_training(args.output_dir, state.global_step > 0)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        if not state.is_world_process_zero or (step % self._every and step != state.max_steps):
            return
        model, scores = self._model(), {}
        for dataset in self._datasets:
            try:
                scores[f"eval_{dataset}_{self._label}"] = self._score(model, dataset, step)
            except SeerdbError as error:
                log.warning(f"Step {step} has no score on '{dataset}'. {error}")
        if scores:
            logs_loss = control.should_log  # which any logging turns off
            self._trainer.log(scores)
            control.should_log = logs_loss

    def _model(self) -> LoadedModel:
        own = self._trainer.processing_class
        return LoadedModel(self._trainer.model, self._processor or (own if hasattr(own, "image_processor") else None))

    def _default_training(self, output_dir: str, is_resumed: bool) -> str:
        """Another training into the same folder gets a curve of its own. One that is resumed goes on with the latest."""
        taken = set(self._db.sql("SELECT tag_value FROM run_tags WHERE tag = 'training'").tag_value)
        latest = folder = Path(output_dir).resolve().name
        for number in count(1):
            name = folder if number == 1 else f"{folder}-{number}"
            if name not in taken:
                break
            latest = name
        return latest if is_resumed else name

    def _score(self, model: LoadedModel, dataset: str, step: int) -> float:
        """The benchmark's own metric where it has one, else accuracy, in percent."""
        told_apart = digest([model.revision, repr(sorted(self._options.items()))])[:6]
        name = f"{self._label}-{dataset}-{file_name(self.training)}-step-{step}-{told_apart}"
        tags = self._tags | {"training": self.training, "step": str(step)}
        run = self._db.run(self._method, dataset, model, name=name, tags=tags, **self._options)
        final = self._db.report("curve", run).iloc[0]
        return float(final.get("score", final["accuracy"]))
