"""What differs between model families, their image sizes included. Everything else is shared.

A new family is an entry in `FAMILIES`, with a tiny model in tests/support/tiny_models.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from PIL import Image

from seerdb.core.errors import InputError
from seerdb.core.models import BoxFormat
from seerdb.core.requests import Frame


class Thought(NamedTuple):
    """What stands before and after a model's reasoning. The answer follows at once."""

    opening: str = "<think>\n"
    closing: str = "\n</think>\n\n"


@dataclass(frozen=True)
class Family:
    name: str
    packs: bool = True  # whether the fast paths know it; they choose their way from its layers
    sizing: Literal["processor", "qwen", "square"] = "processor"
    three_axis_positions: bool = False
    two_way_images: bool = False  # whether an image's tokens may see later ones
    writes_boxes: bool = True
    box_format: BoxFormat = "thousandths"
    processor_options: dict[str, Any] = field(default_factory=dict)
    stop_tokens: tuple[str, ...] = ()  # the end of a turn first; a fine-tune's generation config may have lost them
    thought: Thought = field(default_factory=Thought)
    # Its makers' sampling for thinking, where the checkpoint's generation config has none. The default is a common one.
    thinking_sampling: dict[str, float] = field(default_factory=lambda: {"temperature": 0.6, "top_p": 0.95, "top_k": 0})
    processor_adds_bos: bool = False  # where neither the template nor the tokenizer does
    images_lead: bool = False  # whether it was trained with all images before the text, which names them by number
    video: Literal["no", "alone", "yes"] = "no"  # whether it has video input, and can take other images beside that


_CHATML_STOPS = ("<|im_end|>", "<|endoftext|>")
# Tiling costs SmolVLM up to 17 encoder passes an image.
_SMOLVLM = Family(
    "SmolVLM", writes_boxes=False, processor_options={"do_image_splitting": False}, stop_tokens=("<end_of_utterance>",)
)
_QWEN_THINKING = {"temperature": 1.0, "top_p": 0.95, "top_k": 20}
_QWEN3 = Family(
    "Qwen3-VL",
    video="yes",
    sizing="qwen",
    three_axis_positions=True,
    stop_tokens=_CHATML_STOPS,
    thinking_sampling=_QWEN_THINKING,
)
# Its sampling is that of the cards of 4B and up.
_QWEN3_5 = replace(_QWEN3, name="Qwen3.5", thinking_sampling=_QWEN_THINKING | {"presence_penalty": 1.5})
_QWEN4 = replace(_QWEN3_5, name="Qwen4")
_GEMMA4 = Family(
    "Gemma 4",
    video="yes",
    two_way_images=True,  # in the larger checkpoints
    box_format="box_2d",
    stop_tokens=("<turn|>", "<eos>", "<|tool_response>"),
    thought=Thought("<|channel>thought\n", "<channel|>"),
    thinking_sampling={"temperature": 1.0, "top_p": 0.95, "top_k": 64},
)

# By the `model_type` of the checkpoint's config.json.
FAMILIES = {
    "idefics3": _SMOLVLM,
    "smolvlm": replace(_SMOLVLM, video="alone"),
    "qwen2_5_vl": replace(_QWEN3, name="Qwen2.5-VL", box_format="pixels"),
    "qwen3_vl": _QWEN3,
    "qwen3_vl_moe": _QWEN3,
    "qwen3_5": _QWEN3_5,
    "qwen3_5_moe": _QWEN3_5,
    "qwen4": _QWEN4,
    "qwen4_moe": _QWEN4,
    "qwen4_exp": _QWEN4,
    "internvl": Family("InternVL", video="yes", box_format="tagged", stop_tokens=("<|im_end|>",)),
    # Its processor crops to the central square, which would cut the sides off.
    "llava": Family("LLaVA-1.5", sizing="square", writes_boxes=False, box_format="fractions", stop_tokens=("</s>",)),
    "llava_onevision": Family("LLaVA-OneVision", video="yes", box_format="fractions", stop_tokens=("<|im_end|>",)),
    # Its makers claim no detection for it, so it scans unless it is asked for boxes.
    "gemma3": Family(
        "Gemma 3", two_way_images=True, writes_boxes=False, box_format="box_2d", stop_tokens=("<end_of_turn>", "<eos>")
    ),
    "gemma4": _GEMMA4,
    "gemma4_unified": _GEMMA4,
    # It points, and a point has no extent.
    "molmo2": Family(
        "Molmo2",
        two_way_images=True,
        writes_boxes=False,
        box_format="points",
        stop_tokens=("<|im_end|>",),
        processor_adds_bos=True,
        images_lead=True,
        video="alone",
    ),
}
OTHER = Family("other", packs=False, writes_boxes=False)

_TESTED_RELEASE = "5.27"  # has every family
_QWEN_MAX_RATIO = 200  # of an image's sides


def check_installed(model_type: str) -> None:
    """Refuse a family of ours that the installed transformers is too old for."""
    import transformers

    if model_type in FAMILIES and model_type not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"This is a {FAMILIES[model_type].name} model, which transformers {transformers.__version__} lacks. "
            f"Upgrade with: pip install 'transformers=={_TESTED_RELEASE}.*'"
        )


def fit(image: Image.Image, family: Family, image_processor: Any, max_pixels: int | None) -> tuple[Image.Image, Frame]:
    """Resize and pad an image for a family. The frame says where it went, so that boxes can be mapped back."""
    if family.sizing == "qwen":
        return _fit_qwen(image, image_processor, max_pixels)
    if max_pixels and image.width * image.height > max_pixels:
        image = image.resize(size_within(image.size, max_pixels))
    side = max(image.size)
    return _padded(image, (side, side) if family.sizing == "square" else image.size, image_processor)


def size_within(size: tuple[int, int], max_pixels: int) -> tuple[int, int]:
    scale = min(1, math.sqrt(max_pixels / math.prod(size)))
    return max(1, int(size[0] * scale)), max(1, int(size[1] * scale))


def _padded(image: Image.Image, size: tuple[int, int], image_processor: Any) -> tuple[Image.Image, Frame]:
    left, top = (size[0] - image.width) // 2, (size[1] - image.height) // 2
    frame = Frame(*size, left, top, *image.size)
    if size == image.size:
        return image, frame
    canvas = Image.new("RGB", size, tuple(int(255 * mean) for mean in image_processor.image_mean))
    canvas.paste(image, (left, top))
    return canvas, frame


def _fit_qwen(image: Image.Image, image_processor: Any, max_pixels: int | None) -> tuple[Image.Image, Frame]:
    from qwen_vl_utils import smart_resize

    # Qwen refuses a very thin image, so pad it rather than lose the sample.
    thinnest = math.ceil(max(image.size) / _QWEN_MAX_RATIO)
    image, frame = _padded(image, (max(image.width, thinnest), max(image.height, thinnest)), image_processor)
    factor = image_processor.patch_size * image_processor.merge_size
    most = max_pixels or image_processor.size["longest_edge"]
    least = min(image_processor.size["shortest_edge"], most)
    height, width = (max(side, factor) for side in smart_resize(image.height, image.width, factor, least, most))
    scales = (width / image.width, height / image.height) * 3
    frame = Frame(*(round(value * scale) for value, scale in zip(frame, scales, strict=True)))
    return image.resize((width, height)), frame._replace(
        inner_width=max(1, frame.inner_width), inner_height=max(1, frame.inner_height)
    )
