"""Random-weight checkpoints of every class behind AutoModelForZeroShotObjectDetection, with their real processors."""

import string
from functools import partial

import torch
import transformers as tf
from tokenizers import pre_tokenizers

_LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
_SWIN = {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "window_size": 2, "out_indices": [2, 3, 4]}
_SQUARE = {"height": 64, "width": 64}


def _clip_tokenizer(**options):
    """As in CLIP, the end of a text has the highest id, and the padding is `!`, whose id is 0."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    return tf.CLIPTokenizer(vocab={word: at for at, word in enumerate(words)}, merges=[], pad_token="!", **options)


def _owl(prefix):
    tokenizer = _clip_tokenizer(model_max_length=16)
    text = {**_LAYERS, "vocab_size": len(tokenizer), "bos_token_id": 512, "eos_token_id": 513}
    vision = {**_LAYERS, "image_size": 64, "patch_size": 16}
    config = getattr(tf, f"{prefix}Config")(text_config=text, vision_config=vision, projection_dim=16)
    pixels = getattr(tf, f"{prefix}ImageProcessor")(size=_SQUARE)  # OWLv2's pads the image to a square
    return config, getattr(tf, f"{prefix}Processor")(pixels, tokenizer)


def _dino(config_class):
    """It tells phrases apart by BERT's own ids of [CLS], [SEP] and the full stop."""
    words = [f"[unused{at}]" for at in range(1100)]
    words[0], words[100:104], words[1012] = "[PAD]", ["[UNK]", "[CLS]", "[SEP]", "[MASK]"], "."
    words += [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    tokenizer = tf.BertTokenizer(vocab={word: at for at, word in enumerate(words)}, model_max_length=512)
    sides = {"layers": 1, "ffn_dim": 24, "attention_heads": 2}
    config = config_class(
        backbone_config=tf.SwinConfig(**_SWIN),
        text_config=tf.BertConfig(**_LAYERS, vocab_size=len(words)),
        d_model=32,
        num_queries=12,
        **{f"{side}_{key}": value * 2 for side in ("encoder", "decoder") for key, value in sides.items()},
    )
    pixels = tf.GroundingDinoImageProcessor(size={"shortest_edge": 96, "longest_edge": 160})
    return config, tf.GroundingDinoProcessor(pixels, tokenizer)


def _omdet():
    tokenizer = _clip_tokenizer(model_max_length=77)
    config = tf.OmDetTurboConfig(
        text_config=tf.CLIPTextConfig(**_LAYERS, vocab_size=len(tokenizer), bos_token_id=512, eos_token_id=513),
        backbone_config=tf.SwinConfig(**_SWIN, image_size=64),
        apply_layernorm_after_vision_backbone=False,
        image_size=64,
        num_queries=12,
        encoder_in_channels=[16, 32, 64],
        vision_features_channels=[32, 32, 32],
        **dict.fromkeys(["text_projection_in_dim", "text_projection_out_dim", "class_embed_dim"], 16),
        **dict.fromkeys(["d_model", "encoder_hidden_dim", "decoder_hidden_dim", "task_encoder_hidden_dim"], 32),
        **dict.fromkeys(["encoder_dim_feedforward", "decoder_dim_feedforward"], 24),
        decoder_num_layers=1,
    )
    return config, tf.OmDetTurboProcessor(tf.DetrImageProcessor(size=_SQUARE, do_pad=False), tokenizer)


DETECTORS = {
    "owlvit": partial(_owl, "OwlViT"),
    "owlv2": partial(_owl, "Owlv2"),
    "grounding-dino": partial(_dino, tf.GroundingDinoConfig),
    "mm-grounding-dino": partial(_dino, tf.MMGroundingDinoConfig),
    "omdet-turbo": _omdet,
}


def save_detector(kind, folder):
    torch.manual_seed(0)
    config, processor = DETECTORS[kind]()
    model = tf.AutoModelForZeroShotObjectDetection.from_config(config)
    for weight in model.parameters():  # heads that start at zero would give every name the same boxes
        if weight.dim() > 1:
            torch.nn.init.normal_(weight, std=0.2)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
