"""Random-weight checkpoints of each family's real classes, with its special tokens and a template that acts as its own.

BUILDERS and VARIANTS hold only what the installed transformers has, so a test that goes through them skips the rest.
"""

from functools import partial

import pytest
import torch
import transformers as tf

from tests.support.tiny_models import gemma, internvl, llava, molmo, qwen, smolvlm


def quick_and_soak(names, quick):
    """For `parametrize`. The names that are not `quick` are left to `make soak`."""
    return [name if name in quick else pytest.param(name, marks=pytest.mark.soak) for name in names]


def _installed(builders):
    return {name: build for name, (model_type, build) in builders.items() if model_type in tf.CONFIG_MAPPING}


def _of_type(build, model_type, **more):
    return model_type, partial(build, model_type, **more)


# One for each way of working.
BUILDERS = _installed(
    {
        "qwen2.5-vl": ("qwen2_5_vl", qwen.qwen2_5),
        "qwen3-vl": _of_type(qwen.qwen3, "qwen3_vl"),
        "qwen3-vl-thinking": _of_type(qwen.qwen3, "qwen3_vl", thinking=True),
        "qwen3.5": _of_type(qwen.hybrid, "qwen3_5"),
        "qwen4": _of_type(qwen.hybrid, "qwen4"),
        "internvl": ("internvl", internvl.internvl),
        "llava-1.5": ("llava", llava.llava),
        "llava-onevision": ("llava_onevision", llava.onevision),
        "smolvlm": ("idefics3", smolvlm.smolvlm),
        "gemma3": ("gemma3", gemma.gemma3),
        "gemma4": _of_type(gemma.gemma4, "gemma4"),
        "gemma4-small": _of_type(gemma.gemma4, "gemma4", small=True),
        "molmo2": ("molmo2", molmo.molmo2),
        "other": ("llava_next", llava.llava_next),  # no family of seerdb's
    }
)
# Further classes and templates of the same families.
VARIANTS = _installed(
    {
        "smolvlm2": ("smolvlm", partial(smolvlm.smolvlm, "SmolVLM")),
        "qwen3-vl-moe": _of_type(qwen.qwen3, "qwen3_vl_moe"),
        "qwen3.5-small": _of_type(qwen.hybrid, "qwen3_5", thinks_by_default=False),
        "qwen3.5-moe": _of_type(qwen.hybrid, "qwen3_5_moe"),
        "qwen4-moe": _of_type(qwen.hybrid, "qwen4_moe"),
        "qwen4-exp": _of_type(qwen.hybrid, "qwen4_exp"),
        "gemma4-unified": _of_type(gemma.gemma4, "gemma4_unified"),
    }
)
# For `parametrize`, where another test takes every builder.
# Those that differ from one here only in their template or size are for `make soak`.
_ALIKE = {"qwen2.5-vl", "qwen3-vl-thinking", "gemma3", "gemma4-small", "llava-1.5"}
EACH_WAY = quick_and_soak(BUILDERS, BUILDERS.keys() - _ALIKE)


def installed(*names):
    """Those of the named builders that this transformers has, for `parametrize`."""
    return [name for name in names if name in BUILDERS | VARIANTS]


def save_tiny(family, folder, seed=0):
    config, processor = (BUILDERS | VARIANTS)[family]()
    torch.manual_seed(seed)
    model = tf.AutoModelForImageTextToText.from_config(config)
    for parameter in model.parameters():
        if not parameter.any():  # some projections start at zero, and would hide the image
            torch.nn.init.normal_(parameter, std=0.1)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
