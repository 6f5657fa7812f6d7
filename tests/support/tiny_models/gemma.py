"""Gemma 3 and 4. The sliding window is shorter than any prompt."""

import transformers as tf

from tests.support.tiny_models import parts

_ROLES = {"pad_token": "<pad>", "eos_token": "<eos>", "bos_token": "<bos>", "unk_token": "<unk>"}
_NEWLINES = ["\n\n", "\n\n\n"]  # single tokens, so the lines around an image merge with the template's
_SLIDING = {"head_dim": 16, "sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
_NAMED = {
    "boi_token": "<|image>",
    "eoi_token": "<image|>",
    "image_token": "<|image|>",
    "boa_token": "<|audio>",
    "eoa_token": "<audio|>",
    "audio_token": "<|audio|>",
}
_SPECIALS = ["<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", "<|tool_response>", "<|video|>"]
_LARGE = {"use_bidirectional_attention": "vision", "attention_k_eq_v": True, "num_global_key_value_heads": 1}
# E2B and E4B see an image causally. Their last layers reuse earlier layers' keys, and each layer has an embedding.
_SMALL = {
    "num_hidden_layers": 4,
    "layer_types": _SLIDING["layer_types"] * 2,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 8,
}


def _turns(start, end, image):
    opening = "{% for m in messages %}" + start + "{{ 'model' if m.role == 'assistant' else m.role }}\n"
    return opening + parts.content(image, "part.text | trim", "<|video|>") + end + "\n{% endfor %}"


def gemma3():
    named = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer = parts.tokenizer_of(_ROLES, ["<start_of_turn>", "<end_of_turn>"], named, _NEWLINES, adds_bos=True)
    template = (
        "{{ bos_token }}"
        + _turns("<start_of_turn>", "<end_of_turn>", "<start_of_image>")
        + "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
    )
    images = tf.Gemma3ImageProcessor(size={"height": 28, "width": 28})
    config = tf.Gemma3Config(
        text_config=parts.text_config(tokenizer, ["<eos>", "<end_of_turn>"], query_pre_attn_scalar=16, **_SLIDING),
        vision_config={**parts.VISION, "image_size": 28, "patch_size": 7},
        mm_tokens_per_image=4,
        tie_word_embeddings=False,  # or a random model only repeats its last token
        **parts.SPREAD,
        **{f"{name}_index": tokenizer.convert_tokens_to_ids(token) for name, token in named.items()},
    )
    return config, tf.Gemma3Processor(images, tokenizer, chat_template=template, image_seq_length=4)


def _gemma4_template(small):
    """To think, it gets a system turn and opens the channel itself. Otherwise the larger ones get an empty channel."""
    empty = "" if small else "{% if not enable_thinking %}<|channel>thought\n<channel|>{% endif %}"
    return (
        "{{ bos_token }}{% if enable_thinking %}<|turn>system\n<|think|>\n<turn|>\n{% endif %}"
        + _turns("<|turn>", "<turn|>", "<|image|>")
        + "{% if add_generation_prompt %}<|turn>model\n"
        + empty
        + "{% endif %}"
    )


def gemma4(model_type, small=False):
    tokenizer = parts.tokenizer_of(_ROLES, _SPECIALS, _NAMED, _NEWLINES)
    text = {**_SLIDING, "global_head_dim": 32, "final_logit_softcapping": 30.0, "tie_word_embeddings": False}
    patches = {"patch_size": 4, "pooling_kernel_size": 2}
    if model_type == "gemma4":
        prefix = "Gemma4"
        text |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": len(tokenizer)}
        vision = {**parts.VISION, "num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 160}
    else:
        prefix, vision = "Gemma4Unified", {"mm_embed_dim": 32, "output_proj_dims": 32, **parts.SPREAD}
    processor = getattr(tf, f"{prefix}Processor")(
        getattr(tf, f"{prefix}AudioFeatureExtractor")(),
        getattr(tf, f"{prefix}ImageProcessor")(max_soft_tokens=70, **patches),
        tokenizer,
        getattr(tf, f"{prefix}VideoProcessor")(max_soft_tokens=70, **patches),
        chat_template=_gemma4_template(small),
    )
    ids = {f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in _NAMED.items()}
    config = tf.CONFIG_MAPPING[model_type](
        text_config=parts.text_config(
            tokenizer, ["<eos>", "<turn|>", "<|tool_response>"], **text | (_SMALL if small else _LARGE)
        ),
        vision_config=vision | patches,
        eoa_token_index=ids.pop("eoa_token_id"),
        video_token_id=processor.video_token_id,
        tie_word_embeddings=False,
        **parts.SPREAD,
        **ids,
    )
    return config, processor
