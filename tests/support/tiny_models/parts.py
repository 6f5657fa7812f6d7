"""The tokenizers, sizes and pieces of templates that the tiny models share."""

import transformers as tf
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

_CORPUS = [
    "Where is the cat relative to the dog? Answer with one of: left, right. yes no user assistant USER: ASSISTANT:"
]
# Large initial weights, so that a wrong mask or position moves scores by far more than the tolerance.
SPREAD = {"initializer_range": 0.2}
_TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 2048,
}
VISION = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, **SPREAD}
# Of every tokenizer that descends from Qwen2's.
CHATML_ROLES = {"pad_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
CHATML_SPECIALS = [
    "<|im_start|>",
    *(f"<|{name}_{side}|>" for name in ("object_ref", "box", "quad", "vision") for side in ("start", "end")),
    *(f"<|{name}_pad|>" for name in ("vision", "image", "video")),
]
THINK_TAGS = ["<think>", "</think>"]  # single tokens from Qwen3 on, but not special ones


def tokenizer_of(roles, specials=(), named=None, plain=(), sentencepiece=False, adds_bos=False):
    """`roles` are pad, eos and the like, `named` what a processor looks up, and `plain` added tokens that are not special."""
    core = Tokenizer(models.BPE(unk_token=roles["unk_token"] if sentencepiece else None))
    if sentencepiece:
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        core.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [chr(code) for code in range(33, 256)] + ["\n", "左"]
    else:
        core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    specials = list(dict.fromkeys([*roles.values(), *specials, *(named or {}).values()]))
    core.train_from_iterator(
        _CORPUS,
        trainers.BpeTrainer(vocab_size=400, special_tokens=specials, initial_alphabet=alphabet, show_progress=False),
    )
    core.add_tokens([AddedToken(token, normalized=False) for token in plain])
    if adds_bos:
        bos = roles["bos_token"]
        core.post_processor = processors.TemplateProcessing(f"{bos} $A", special_tokens=[(bos, core.token_to_id(bos))])
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, extra_special_tokens=named or {}, **roles)


def text_config(tokenizer, stops=None, **more):
    """`stops` are the tokens at which the real checkpoint's generation config ends a reply."""
    ids = {
        "pad_token_id": tokenizer.pad_token_id,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.convert_tokens_to_ids(stops or tokenizer.eos_token),
    }
    return {**_TEXT, **SPREAD, **ids, "vocab_size": len(tokenizer), **more}


def content(image, text="part.text", video=""):
    return (
        "{% for part in m.content %}{% if part.type == 'image' %}"
        + image
        + "{% elif part.type == 'video' %}"
        + video
        + "{% else %}{{ "
        + text
        + " }}{% endif %}{% endfor %}"
    )


def chatml(parts, system="", answer="", generation=""):
    turn = (
        "<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' and loop.last %}"
        + answer
        + "{% endif %}"
        + parts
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
