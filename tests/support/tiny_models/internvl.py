"""InternVL's -HF checkpoints."""

import transformers as tf

from tests.support.tiny_models import parts

_NAMED = {
    "start_image_token": "<img>",
    "end_image_token": "</img>",
    "context_image_token": "<IMG_CONTEXT>",
    "video_token": "<video>",
}
_GROUNDING = ["<quad>", "</quad>", "<ref>", "</ref>", "<box>", "</box>"]


def internvl():
    tokenizer = parts.tokenizer_of(parts.CHATML_ROLES, parts.CHATML_SPECIALS + _GROUNDING, _NAMED, parts.THINK_TAGS)
    images = tf.GotOcr2ImageProcessor(size={"height": 28, "width": 28}, max_patches=6)
    template = parts.chatml(parts.content("<IMG_CONTEXT>\n", video="<video>\n"))
    processor = tf.InternVLProcessor(
        images,
        tokenizer,
        tf.InternVLVideoProcessor(size={"height": 28, "width": 28}),
        image_seq_length=4,
        chat_template=template,
    )
    config = tf.InternVLConfig(
        text_config=parts.text_config(tokenizer, model_type="qwen2"),
        vision_config={**parts.VISION, "image_size": [28, 28], "patch_size": [7, 7]},
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    return config, processor
