"""A zero-shot object detector as a model. Its prompt is one name, and its reply is that name's best boxes as JSON.

Each name has a pass of its own, since some detectors let the names of one pass shape each other's boxes, and a stored answer
must rest on its own request alone. The image's encoder runs in the first pass only.
"""

import json
import time
from collections import deque
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from PIL import Image

from seerdb.core.errors import InputError, RequestError, first_line
from seerdb.core.models import ModelInfo, Runner
from seerdb.core.requests import Frame, Generate, Job, Result
from seerdb.evidence.draw import draw
from seerdb.runners.local.checkpoint import (
    LocalSettings,
    image_settings,
    library_versions,
    load_weights,
    resolve_device,
)
from seerdb.runners.local.checkpoint_files import CheckpointFiles

_AUTO_CLASS = "AutoModelForZeroShotObjectDetection"
_TAKEN = {"device", "revision", "trust_remote_code", "version"}
# A further model inherits these from a run's own, for which they were meant. Half precision would move boxes by pixels.
_FIXED = {"dtype": "float32", "attn_implementation": None, "batch_tokens": None, "batch_replies": None}
_STORED = {"answer_tokens": "option", "decoding": "greedy"}  # as its runs have always had them
_ENCODERS = ("vision_model", "vision_backbone", "backbone")  # in OWL, OmDet and Grounding DINO; none of them sees text
_SAME_THING_IOU = 0.5
_MOST_BOXES = 5


def is_detector(files: CheckpointFiles) -> bool:
    from transformers import PreTrainedConfig
    from transformers.models.auto.modeling_auto import MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING_NAMES as known

    try:
        written = PreTrainedConfig.get_config_dict(files.model.name, revision=files.model.commit)[0]
        return written.get("model_type") in known or _AUTO_CLASS in written.get("auto_map", {})
    except (OSError, ValueError, TypeError):
        return False  # the message comes when it is read as any other model


class Detector:
    def __init__(self, files: CheckpointFiles, settings: LocalSettings, runs_here: bool = True) -> None:
        import transformers

        name, self._files = files.name, files
        given = {key for key, value in settings.model_dump(exclude_defaults=True).items() if value != _STORED.get(key)}
        if idle := given - _TAKEN - _FIXED.keys():
            raise InputError(f"Model '{name}' is an object detector, and takes no setting {min(idle)}. Leave it out.")
        if files.adapter:
            raise InputError(f"'{name}' is an adapter of an object detector. Merge it into its base, and give that.")
        self.settings = settings.model_copy(update=_FIXED | _STORED)
        transformers.logging.set_verbosity_error()
        try:
            self._processor: Any = transformers.AutoProcessor.from_pretrained(
                files.processor.name, revision=files.processor.commit, trust_remote_code=settings.trust_remote_code
            )
            image_processor = image_settings(self._processor)
        except (OSError, ValueError, ImportError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"The processor of detector '{name}' cannot be read: {first_line(error)}") from None
        identity = {
            **files.identity,
            "family": "detector",
            "processor": image_processor,
            "libraries": library_versions(),
            **settings.declared(),
        }
        device = resolve_device(settings.device) if runs_here else settings.device
        self.info = ModelInfo(name, identity, device, "pixels", writes_boxes=False, scores=False, detects=True)
        self.info.needs_for_conversation = {Generate: "to be a language model"}

    def open(self) -> Runner:

        model = load_weights(_AUTO_CLASS, self._files.model, self.settings, self.info.device, lambda: self.info.device)
        return _DetectorRunner(model.eval(), self._processor)


class _EncodedOnce:
    """Stands in for an encoder's `forward`, and repeats its output until told to forget."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self._forward = forward
        self.output: Any = None

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self.output is None:
            self.output = self._forward(*args, **options)
        return deepcopy(self.output)  # Grounding DINO appends to it


class _DetectorRunner:
    capacity = 1

    def __init__(self, model: Any, processor: Any) -> None:
        self._model, self._processor = model, processor
        self._jobs: deque[Job] = deque()
        self._encoder: _EncodedOnce | None = None
        for name, module in model.named_modules():
            if name.rpartition(".")[2] in _ENCODERS:
                module.forward = self._encoder = _EncodedOnce(module.forward)
                break

    def submit(self, job: Job) -> None:
        self._jobs.append(job)

    def collect(self) -> list[Result]:
        job, started = self._jobs.popleft(), time.perf_counter()
        if self._encoder:
            self._encoder.output = None
        try:
            if job.view is None or job.view.parts:
                raise RequestError("a detector takes exactly one image")
            image = draw(job.view)
        except RequestError as error:
            return [Result(request.key, str(error)) for request in job.requests]
        results = [self._answer(request.key, request.prompt, image) for request in job.requests]
        answered = [result for result in results if not result.error]
        for result in answered:
            result.seconds = (time.perf_counter() - started) / len(answered)
            result.encoder_passes = 1 / len(answered) if self._encoder else 1.0
        return results

    def close(self) -> None:
        from seerdb.runners.local.safeguards import free_memory

        self._model = self._encoder = None
        free_memory()

    def _answer(self, key: str, name: str, image: Image.Image) -> Result:
        try:
            reply = json.dumps(self._best_boxes(name, image), ensure_ascii=False)
        except Exception as error:
            from seerdb.runners.local.safeguards import reason_for

            return Result(key, reason_for(error))
        return Result(key, reply=reply, cut_off=False, frame=Frame.whole(*image.size))

    def _best_boxes(self, name: str, image: Image.Image) -> list[dict[str, Any]]:
        """In pixels of the image, the likeliest first, however low its score."""
        import torch
        from torchvision.ops import nms

        text = [[name.replace(".", " ")]]  # for Grounding DINO a full stop ends a name
        inputs = self._processor(images=image, text=text, truncation=True, return_tensors="pt")
        with torch.no_grad():
            outputs = self._model(**inputs.to(self._model.device))
        [found] = self._processor.post_process_grounded_object_detection(
            outputs, threshold=-1.0, target_sizes=[(image.height, image.width)]
        )
        boxes, scores = found["boxes"].cpu(), found["scores"].cpu()
        if not len(boxes) or not boxes.isfinite().all():
            raise RequestError("the detector gave a score or a box that is not a finite number")
        return [
            {
                "label": name,
                "bbox_2d": [round(edge, 2) for edge in boxes[index].tolist()],
                "score": float(f"{scores[index]:.4g}"),
            }
            for index in nms(boxes, scores, _SAME_THING_IOU)[:_MOST_BOXES].tolist()
        ]
