"""The runner for an object detector.

Each name has a pass of its own, since some detectors let the names of one pass shape each other's boxes, and a stored answer
must rest on its own request alone. The image's encoder runs in the first pass only.
"""

import json
import time
from collections import deque
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from PIL import Image
from torchvision.ops import nms

from seerdb.core.errors import RequestError
from seerdb.core.requests import Frame, Job, Result
from seerdb.evidence.draw import draw
from seerdb.runners.local.safeguards import free_memory, reason_for

_ENCODERS = ("vision_model", "vision_backbone", "backbone")  # in OWL, OmDet and Grounding DINO; none of them sees text
_SAME_THING_IOU = 0.5
_BOXES_KEPT = 5


class _EncodedOnce:
    """Stands in for an encoder's `forward`, and repeats its output until told to forget."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self._forward = forward
        self.output: Any = None

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self.output is None:
            self.output = self._forward(*args, **options)
        return deepcopy(self.output)  # Grounding DINO appends to it


class DetectorRunner:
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
        self._model = self._encoder = None
        free_memory()

    def _answer(self, key: str, name: str, image: Image.Image) -> Result:
        try:
            reply = json.dumps(self._best_boxes(name, image), ensure_ascii=False)
        except Exception as error:
            return Result(key, reason_for(error))
        return Result(key, reply=reply, cut_off=False, frame=Frame.whole(*image.size))

    @torch.no_grad()
    def _best_boxes(self, name: str, image: Image.Image) -> list[dict[str, Any]]:
        """In pixels of the image, the likeliest first, however low its score."""
        text = [[name.replace(".", " ")]]  # for Grounding DINO a full stop ends a name
        inputs = self._processor(images=image, text=text, truncation=True, return_tensors="pt")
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
            for index in nms(boxes, scores, _SAME_THING_IOU)[:_BOXES_KEPT].tolist()
        ]
