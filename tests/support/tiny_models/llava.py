"""LLaVA-1.5, LLaVA-NeXT and LLaVA-OneVision."""

import transformers as tf

from tests.support.tiny_models import parts

_LLAMA_ROLES = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
# Their templates put the images first, wherever they stand among the parts.
_CONTENT = (
    "{% for part in m.content if part.type == 'image' %}<image>\n{% endfor %}"
    "{% for part in m.content if part.type == 'video' %}<video>\n{% endfor %}"
    "{% for part in m.content if part.type == 'text' %}{{ part.text }}{% endfor %}"
)
_GRID = [[28, 28], [28, 56], [56, 28], [56, 56], [28, 84]]


def _vicuna(config_class, processor_class, image_processor_class, **grid):
    tokenizer = parts.tokenizer_of(_LLAMA_ROLES, named={"image_token": "<image>"}, sentencepiece=True, adds_bos=True)
    template = (
        "{% for m in messages %}{{ m.role | upper }}: "
        + _CONTENT
        + " {% endfor %}{% if add_generation_prompt %}ASSISTANT:{% endif %}"
    )
    processor = processor_class(
        image_processor_class(size={"shortest_edge": 28}, crop_size={"height": 28, "width": 28}, **grid),
        tokenizer,
        patch_size=7,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template,
    )
    config = config_class(
        text_config=parts.text_config(tokenizer, model_type="llama"),
        vision_config={**parts.VISION, "model_type": "clip_vision_model", "image_size": 28, "patch_size": 7},
        image_token_index=tokenizer.image_token_id,
        **grid,
    )
    return config, processor


def llava():
    return _vicuna(tf.LlavaConfig, tf.LlavaProcessor, tf.CLIPImageProcessor)


def llava_next():
    return _vicuna(tf.LlavaNextConfig, tf.LlavaNextProcessor, tf.LlavaNextImageProcessor, image_grid_pinpoints=_GRID)


def onevision():
    named = {"image_token": "<image>", "video_token": "<video>"}
    tokenizer = parts.tokenizer_of(parts.CHATML_ROLES, ["<|im_start|>"], named)
    # As in the real one, a turn and the generation prompt begin differently.
    turns = "{% for m in messages %}<|im_start|>{{ m.role }} " + _CONTENT + "<|im_end|>{% endfor %}"
    processor = tf.LlavaOnevisionProcessor(
        tf.LlavaOnevisionImageProcessor(size={"height": 28, "width": 28}, image_grid_pinpoints=_GRID),
        tokenizer,
        tf.LlavaOnevisionVideoProcessor(size={"height": 28, "width": 28}),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=turns + "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}",
    )
    siglip = {"model_type": "siglip_vision_model", "image_size": 28, "patch_size": 7, "vision_use_head": False}
    config = tf.LlavaOnevisionConfig(
        text_config=parts.text_config(tokenizer, model_type="qwen2"),
        vision_config=parts.VISION | siglip,
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        image_grid_pinpoints=_GRID,
    )
    return config, processor
