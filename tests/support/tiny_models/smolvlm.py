"""SmolVLM, which is an Idefics3, and SmolVLM2, which takes video."""

import transformers as tf

from tests.support.tiny_models import parts

_ROLES = {
    "unk_token": "<|endoftext|>",
    "bos_token": "<|im_start|>",
    "pad_token": "<|im_end|>",
    "eos_token": "<end_of_utterance>",
}
_TEMPLATE = (
    "<|im_start|>{% for m in messages %}{{ m.role | capitalize }}:{{ ' ' if m.content[0].type == 'text' }}"
    + parts.content("<image>")
    + "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def smolvlm(name="Idefics3"):
    tokenizer = parts.tokenizer_of(_ROLES, ["<image>", "<fake_token_around_image>", "<global-img>"])
    sizes = {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 32}}
    video = [tf.SmolVLMVideoProcessor(**sizes)] if name == "SmolVLM" else []
    processor = getattr(tf, f"{name}Processor")(
        getattr(tf, f"{name}ImageProcessor")(**sizes), tokenizer, *video, image_seq_len=4, chat_template=_TEMPLATE
    )
    config = getattr(tf, f"{name}Config")(
        text_config=parts.text_config(tokenizer, model_type="llama"),
        vision_config={**parts.VISION, "image_size": 32, "patch_size": 8},
        image_token_id=processor.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return config, processor
