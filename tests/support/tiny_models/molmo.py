"""Molmo2."""

import transformers as tf

from tests.support.tiny_models import parts

# These have embeddings and no logits.
_IMAGE_TOKENS = [
    *("<im_start>", "<im_end>", "<im_patch>", "<im_col>", "<low_res_im_start>"),
    *("<|image|>", "<im_low>", "<frame_start>", "<frame_end>", "<|video|>"),
]
# The images come before the first turn, numbered if there are several. It writes no BOS, and does not end a last answer.
_TEMPLATE = (
    "{% for part in messages[0].content if part.type == 'image' %}"
    "{{ 'Image %d' % loop.index if loop.length > 1 }}<|image|>{% endfor %}"
    "{% for part in messages[0].content if part.type == 'video' %}<|video|>{% endfor %}"
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('Roles must alternate.') }}{% endif %}"
    "{{ ' ' if m.role == 'assistant' }}<|im_start|>{{ m.role }}\n"
    "{{ m.content | selectattr('type', 'eq', 'text') | join(' ', 'text') }}"
    "{% if m.role == 'user' or not loop.last %}<|im_end|>\n{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def molmo2():
    roles = parts.CHATML_ROLES | {"bos_token": "<|im_end|>"}
    tokenizer = parts.tokenizer_of(roles, parts.CHATML_SPECIALS, plain=parts.THINK_TAGS)
    text = parts.text_config(tokenizer, head_dim=16, additional_vocab_size=len(_IMAGE_TOKENS))
    tokenizer.add_tokens(_IMAGE_TOKENS, special_tokens=True)
    images = tf.Molmo2ImageProcessor(
        size={"height": 32, "width": 32}, patch_size=8, max_crops=3, overlap_margins=[1, 1]
    )
    processor = tf.Molmo2Processor(
        images,
        tf.Molmo2VideoProcessor(size={"height": 32, "width": 32}, patch_size=8),
        tokenizer,
        chat_template=_TEMPLATE,
        use_single_crop_col_tokens=False,
    )
    heads = {"num_key_value_heads": 2, "head_dim": 8}
    image_tokens = {
        "image_start_token_id": "<im_start>",
        "low_res_image_start_token_id": "<low_res_im_start>",
        "image_end_token_id": "<im_end>",
        "image_patch_id": "<im_patch>",
        "frame_start_token_id": "<frame_start>",
        "frame_end_token_id": "<frame_end>",
    }
    adapter = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "text_hidden_size": 32}
    config = tf.Molmo2Config(
        text_config=text,
        vision_config={**parts.VISION, **heads, "image_size": [32, 32], "patch_size": 8},
        adapter_config={**adapter, **heads, **parts.SPREAD, "vision_feature_layer": [1, 0]},
        **parts.SPREAD,
        **{name: tokenizer.convert_tokens_to_ids(token) for name, token in image_tokens.items()},
    )
    return config, processor
