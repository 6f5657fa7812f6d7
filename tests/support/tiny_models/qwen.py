"""Qwen2.5-VL, Qwen3-VL, and the hybrids from Qwen3.5 on."""

import transformers as tf

from tests.support.tiny_models import parts

_VISION_TOKENS = {
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
}
_CONTENT = parts.content(
    "<|vision_start|><|image_pad|><|vision_end|>", video="<|vision_start|><|video_pad|><|vision_end|>"
)
_SYSTEM = "{% if messages[0].role != 'system' %}<|im_start|>system\nBe brief.<|im_end|>\n{% endif %}"
_OPEN, _EMPTY = "<think>\n", "<think>\n\n</think>\n\n"
_ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_LINEAR = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "head_dim": 32,
    "rope_parameters": _ROPE | {"partial_rotary_factor": 0.5, "mrope_interleaved": True},
}
# Qwen4's attention picks blocks of earlier tokens. Its budget is less than a prompt, so that it must choose.
_INDEXED = {
    "hc_count": 2,
    "hc_lowrank": 8,
    "indexer_n_heads": 8,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 16,
    "indexer_compress_ratio": 4,
}
_NGRAMS = {"ple_layer_ids": [1], "heads_per_ngram": 2, "ngram_vocab_size_base": 200, "split_ngram_parts": 2}
_SHARED_EXPERT = _EXPERTS | {"shared_expert_intermediate_size": 16}
_HYBRIDS = {
    "qwen3_5": {},
    "qwen3_5_moe": _SHARED_EXPERT,
    "qwen4": _INDEXED,
    "qwen4_moe": _INDEXED | _SHARED_EXPERT | _NGRAMS,
    "qwen4_exp": _INDEXED | _SHARED_EXPERT | _NGRAMS,
}


def _qwen(model_type, template, text, vision):
    older = model_type == "qwen2_5_vl"
    tokenizer = parts.tokenizer_of(parts.CHATML_ROLES, parts.CHATML_SPECIALS, plain=[] if older else parts.THINK_TAGS)
    patch = 14 if older else 16
    images = tf.Qwen2VLImageProcessor(
        patch_size=patch, size={"shortest_edge": 4 * (2 * patch) ** 2, "longest_edge": 40_000}
    )
    if older:
        processor = tf.Qwen2_5_VLProcessor(images, tokenizer, tf.Qwen2VLVideoProcessor(), chat_template=template)
    else:
        processor = tf.Qwen3VLProcessor(
            images,
            tokenizer,
            tf.Qwen3VLVideoProcessor(size={"shortest_edge": 4096, "longest_edge": 80_000}),
            chat_template=template,
        )
    sizes = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 32}
    config = tf.CONFIG_MAPPING[model_type](
        text_config=parts.text_config(tokenizer, ["<|im_end|>", "<|endoftext|>"], **text),
        vision_config={**sizes, "patch_size": patch, **parts.SPREAD, **vision},
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(token) for name, token in _VISION_TOKENS.items()},
    )
    return config, processor


def qwen2_5():
    template = parts.chatml(_CONTENT, system=_SYSTEM)
    vision = {"fullatt_block_indexes": [1], "window_size": 56}
    return _qwen("qwen2_5_vl", template, {"rope_parameters": dict(_ROPE)}, vision)


def qwen3(model_type, thinking=False):
    """Neither template has a switch: Instruct cannot think, and Thinking always does."""
    template = parts.chatml(_CONTENT, **({"answer": _EMPTY, "generation": _OPEN} if thinking else {}))
    text = {"head_dim": 16, "rope_parameters": dict(_ROPE), **(_EXPERTS if model_type.endswith("moe") else {})}
    return _qwen(model_type, template, text, {"deepstack_visual_indexes": [0], "num_position_embeddings": 64})


def hybrid(model_type, thinks_by_default=True):
    """The smallest checkpoints think only when told to. All trim a turn's text."""
    switch = "{% if enable_thinking | default(" + str(thinks_by_default).lower() + ") %}"
    template = parts.chatml(
        "{% filter trim %}" + _CONTENT + "{% endfilter %}",
        answer=_EMPTY,
        generation=switch + _OPEN + "{% else %}" + _EMPTY + "{% endif %}",
    )
    return _qwen(model_type, template, _LINEAR | _HYBRIDS[model_type], {"num_position_embeddings": 64})
