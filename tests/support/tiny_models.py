"""Random-weight checkpoints of each family's real model and processor classes, with templates of its shape."""

import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

_CORPUS = [
    "Where is the cat relative to the dog? Answer with one of: left, right. yes no user assistant USER: ASSISTANT:"
]
# Large initial weights, so that a wrong mask or position moves scores by far more than the tolerance.
_SPREAD = {"initializer_range": 0.2}
_TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
_VISION = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, **_SPREAD}


def _content(image):
    return (
        "{% for part in m.content %}{% if part.type == 'image' %}"
        + image
        + "{% else %}{{ part.text }}{% endif %}{% endfor %}"
    )


def _images_first(image):
    """As LLaVA's real templates do, wherever the images stand among the parts."""
    return (
        "{% for part in m.content if part.type == 'image' %}"
        + image
        + "{% endfor %}{% for part in m.content if part.type == 'text' %}{{ part.text }}{% endfor %}"
    )


def _chatml(image, system="", answer="", generation=""):
    turn = (
        "<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
        + answer
        + "{% endif %}"
        + _content(image)
        + "<|im_end|>\n"
    )
    return (
        system
        + "{% for m in messages %}"
        + turn
        + "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
        + generation
        + "{% endif %}"
    )


def _tokenizer(specials, named=None, sentencepiece=False):
    core = Tokenizer(models.BPE(unk_token="<unk>" if sentencepiece else None))
    if sentencepiece:
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        core.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [chr(code) for code in range(33, 256)] + ["\n", "左"]
    else:
        core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    specials = ["<pad>", "<unk>", "<s>", *specials, *(named or {}).values()]
    core.train_from_iterator(
        _CORPUS,
        trainers.BpeTrainer(vocab_size=400, special_tokens=specials, initial_alphabet=alphabet, show_progress=False),
    )
    if sentencepiece:
        core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 2)])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token=specials[3],
        extra_special_tokens=named or {},
    )


def _text(tokenizer, **more):
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    return {**_TEXT, **_SPREAD, **ids, "vocab_size": len(tokenizer), "max_position_embeddings": 2048, **more}


def _qwen(version, thinking=False):
    marks = {
        "vision_start": "<|vision_start|>",
        "vision_end": "<|vision_end|>",
        "image": "<|image_pad|>",
        "video": "<|video_pad|>",
    }
    tokenizer = _tokenizer(["<|im_end|>", "<|im_start|>", *marks.values()])
    ids = {f"{name}_token_id": tokenizer.convert_tokens_to_ids(token) for name, token in marks.items()}
    image, patch = "<|vision_start|><|image_pad|><|vision_end|>", 16 if version == 3 else 14
    images = tf.Qwen2VLImageProcessor(
        patch_size=patch, size={"shortest_edge": 4 * (2 * patch) ** 2, "longest_edge": 40_000}
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    vision = {
        "depth": 2,
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_heads": 2,
        "out_hidden_size": 32,
        "patch_size": patch,
        **_SPREAD,
    }
    if version == 3:
        thought = {"answer": "<think>\n\n</think>\n\n", "generation": "<think>\n"} if thinking else {}
        processor = tf.Qwen3VLProcessor(
            images, tokenizer, tf.Qwen3VLVideoProcessor(), chat_template=_chatml(image, **thought)
        )
        vision |= {"deepstack_visual_indexes": [0], "num_position_embeddings": 64}
        return tf.Qwen3VLConfig(
            text_config=_text(tokenizer, head_dim=16, rope_parameters=rope), vision_config=vision, **ids
        ), processor
    template = _chatml(image, system="<|im_start|>system\nBe brief.<|im_end|>\n")
    processor = tf.Qwen2_5_VLProcessor(images, tokenizer, tf.Qwen2VLVideoProcessor(), chat_template=template)
    vision |= {"fullatt_block_indexes": [1], "window_size": 56}
    return tf.Qwen2_5_VLConfig(
        text_config=_text(tokenizer, rope_parameters=rope), vision_config=vision, **ids
    ), processor


def _internvl():
    named = {
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "context_image_token": "<IMG_CONTEXT>",
        "video_token": "<video>",
    }
    tokenizer = _tokenizer(["<|im_end|>", "<|im_start|>"], named)
    images = tf.GotOcr2ImageProcessor(size={"height": 28, "width": 28}, max_patches=6)
    processor = tf.InternVLProcessor(
        images, tokenizer, tf.InternVLVideoProcessor(), image_seq_length=4, chat_template=_chatml("<IMG_CONTEXT>\n")
    )
    config = tf.InternVLConfig(
        text_config=_text(tokenizer, model_type="qwen2"),
        vision_config={**_VISION, "image_size": [28, 28], "patch_size": [7, 7]},
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    return config, processor


def _llava():
    tokenizer = _tokenizer(["</s>"], {"image_token": "<image>"}, sentencepiece=True)
    template = (
        "{% for m in messages %}{{ m.role | upper }}: "
        + _images_first("<image>\n")
        + " {% endfor %}{% if add_generation_prompt %}ASSISTANT:{% endif %}"
    )
    images = tf.CLIPImageProcessor(size={"shortest_edge": 28}, crop_size={"height": 28, "width": 28})
    processor = tf.LlavaProcessor(
        images,
        tokenizer,
        patch_size=7,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=template,
    )
    vision = {**_VISION, "model_type": "clip_vision_model", "image_size": 28, "patch_size": 7}
    return tf.LlavaConfig(
        text_config=_text(tokenizer, model_type="llama"),
        vision_config=vision,
        image_token_index=tokenizer.image_token_id,
    ), processor


def _onevision():
    tokenizer = _tokenizer(["<|im_end|>", "<|im_start|>"], {"image_token": "<image>", "video_token": "<video>"})
    # As in the real one, a turn and the generation prompt begin differently.
    turns = "{% for m in messages %}<|im_start|>{{ m.role }} " + _images_first("<image>\n") + "<|im_end|>{% endfor %}"
    template = turns + "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    grid = [[28, 28], [28, 56], [56, 28], [56, 56], [28, 84]]
    images = tf.LlavaOnevisionImageProcessor(size={"height": 28, "width": 28}, image_grid_pinpoints=grid)
    processor = tf.LlavaOnevisionProcessor(
        images,
        tokenizer,
        tf.LlavaOnevisionVideoProcessor(),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=template,
    )
    config = tf.LlavaOnevisionConfig(
        text_config=_text(tokenizer, model_type="qwen2"),
        vision_config={
            **_VISION,
            "model_type": "siglip_vision_model",
            "image_size": 28,
            "patch_size": 7,
            "vision_use_head": False,
        },
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        image_grid_pinpoints=grid,
    )
    return config, processor


def _smolvlm():
    tokenizer = _tokenizer(["<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"])
    turns = (
        "<s>{% for m in messages %}{{ m.role | capitalize }}: "
        + _content("<image>")
        + "<end_of_utterance>\n{% endfor %}"
    )
    images = tf.Idefics3ImageProcessor(size={"longest_edge": 128}, max_image_size={"longest_edge": 32})
    processor = tf.Idefics3Processor(
        images, tokenizer, image_seq_len=4, chat_template=turns + "{% if add_generation_prompt %}Assistant:{% endif %}"
    )
    config = tf.Idefics3Config(
        text_config=_text(tokenizer, model_type="llama"),
        vision_config={**_VISION, "image_size": 32, "patch_size": 8},
        image_token_id=processor.image_token_id,
        pad_token_id=0,
    )
    return config, processor


def _gemma3():
    """No family of seerdb's: its image tokens attend both ways, which the fast path would get wrong."""
    named = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer = _tokenizer(["<|im_end|>", "<|im_start|>"], named)
    images = tf.Gemma3ImageProcessor(size={"height": 28, "width": 28})
    processor = tf.Gemma3Processor(images, tokenizer, chat_template=_chatml("<start_of_image>"), image_seq_length=4)
    config = tf.Gemma3Config(
        text_config=_text(tokenizer, head_dim=16),
        vision_config={**_VISION, "image_size": 28, "patch_size": 7},
        mm_tokens_per_image=4,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(token) for name, token in named.items()},
    )
    return config, processor


BUILDERS = {
    "qwen2.5-vl": lambda: _qwen(2.5),
    "qwen3-vl": lambda: _qwen(3),
    "qwen3-vl-thinking": lambda: _qwen(3, thinking=True),
    "internvl": _internvl,
    "llava-1.5": _llava,
    "llava-onevision": _onevision,
    "smolvlm": _smolvlm,
    "gemma3": _gemma3,
}


def save_tiny(family, folder, seed=0):
    config, processor = BUILDERS[family]()
    torch.manual_seed(seed)
    model = tf.AutoModelForImageTextToText.from_config(config)
    for parameter in model.parameters():
        if not parameter.any():  # some projections start at zero, and would hide the image
            torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
