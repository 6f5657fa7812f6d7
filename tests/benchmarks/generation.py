"""Replies of long-tailed lengths on a random-weight Qwen3-VL: the runner and static batches, in one run.

Random weights would never stop, so every arm's model counts down: each token says how many are still to come, and the
model chooses among the eight that say one fewer. Loading the model is left out of every figure.
"""

import argparse
import json
import math
import random
import sys
import tempfile
from pathlib import Path
from statistics import NormalDist, median

import torch
import transformers
from PIL import Image

from seerdb.core.hashing import file_sha256
from seerdb.core.requests import Generate, Job
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from tests.benchmarks.common import timed
from tests.support.running import open_runner
from tests.support.tiny_models import BUILDERS

MEDIAN, LONGEST, MAX_TOKENS, CHOICES, STATIC_BATCH = 60, 1000, 4096, 8, 32
SIZES = ((448, 320), (320, 448), (384, 384), (512, 288))
SHAPE = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4, "num_attention_heads": 4}
OPENING = "<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>"
TEMPLATE = OPENING + "{{ messages[0].content[-1].text }}"  # the prompt ends with its count, so no role follows it


def word(left, choice=0):
    return f"[{left}.{choice}]"


def make_work(folder, prompts):
    tiny, processor = BUILDERS["qwen3-vl"]()
    processor.tokenizer.add_tokens([word(left, choice) for left in range(LONGEST + 1) for choice in range(CHOICES)])
    processor.chat_template, processor.image_processor.size = TEMPLATE, {"shortest_edge": 4096, "longest_edge": 10**6}
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [12, 10, 10]}
    config = tiny.to_dict()
    config["vision_config"] |= {"out_hidden_size": 256}
    config["text_config"] |= SHAPE | {"num_key_value_heads": 2, "head_dim": 64, "rope_parameters": rope}
    config["text_config"] |= {"vocab_size": len(processor.tokenizer), "max_position_embeddings": 8192}
    config["text_config"] |= {"initializer_range": 0.05}
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(type(tiny).from_dict(config)).save_pretrained(folder / "model")
    processor.save_pretrained(folder / "model")

    chance, normal = random.Random(0), [NormalDist().inv_cdf((rank + 0.5) / prompts) for rank in range(prompts)]
    lengths = [round(MEDIAN * math.exp(z / normal[-1] * math.log(LONGEST / MEDIAN))) for z in normal]
    chance.shuffle(lengths)
    asks = []
    for index, length in enumerate(lengths):
        path = folder / f"{index}.png"
        Image.frombytes("RGB", (8, 8), chance.randbytes(192)).resize(chance.choice(SIZES)).save(path)
        asks.append([str(path), "Where is the cat relative to the dog? " * chance.randint(1, 3) + word(length)])
    (folder / "asks.json").write_text(json.dumps(asks))
    return lengths


def count_down(model, tokenizer):
    """The count travels to the output head in the hidden state's first place, so it holds however rows are laid out."""
    first, stop, given = tokenizer.convert_tokens_to_ids(word(0)), tokenizer.eos_token_id, []

    def write_count(_, __, hidden):
        hidden[..., 0] = (given.pop() - first).div(CHOICES, rounding_mode="floor").clamp(min=0)

    def restrict(_, inputs, logits):
        left = inputs[0][..., :1].long()
        allowed = (first + (left - 1) * CHOICES + torch.arange(CHOICES)).where(left > 0, stop)
        return torch.full_like(logits, -1e9).scatter_(-1, allowed, logits.gather(-1, allowed))

    model.lm_head.weight.data[:, 0] = 0
    model.register_forward_pre_hook(lambda _, __, inputs: given.append(inputs["input_ids"]), with_kwargs=True)
    model.model.language_model.norm.register_forward_hook(write_count)
    model.lm_head.register_forward_hook(restrict)


def through_runner(folder):
    runner = open_runner(folder / "model", device="cpu")
    count_down(runner._model, runner._chat.tokenizer)
    requests, replies = [], {}
    for path, prompt in json.loads((folder / "asks.json").read_text()):
        view = recipes.full(Picture(path, file_sha256(Path(path)), *Image.open(path).size))
        requests.append(Generate("m", view, prompt, MAX_TOKENS))

    def work():
        sent = 0
        while len(replies) < len(requests):
            for request in requests[sent : len(replies) + runner.capacity]:
                runner.submit(Job(request.view, [request]))
                sent += 1
            replies.update({result.key: result.error or result.reply for result in runner.collect()})
        return [replies[request.key] for request in requests]

    return timed(work)


def in_static_batches(folder):
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder / "model").eval()
    processor = transformers.AutoProcessor.from_pretrained(folder / "model", padding_side="left")
    count_down(model, processor.tokenizer)
    asks = json.loads((folder / "asks.json").read_text())

    def batch(some):
        texts = [f"{OPENING}{prompt}" for _, prompt in some]
        inputs = processor(text=texts, images=[Image.open(path) for path, _ in some], padding=True, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        return processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    starts = range(0, len(asks), STATIC_BATCH)
    return timed(lambda: [reply for start in starts for reply in batch(asks[start : start + STATIC_BATCH])])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=256)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix="seerdb-bench-") as scratch:
        lengths = make_work(folder := Path(scratch), options.prompts)
        print(
            f"Qwen3-VL, random weights, {SHAPE['num_hidden_layers']} layers of width {SHAPE['hidden_size']}, "
            f"{torch.get_num_threads()} CPU threads: {len(lengths)} replies of {sum(lengths):,} tokens, "
            f"median {median(lengths):.0f}, longest {max(lengths):,}, max_tokens={MAX_TOKENS}"
        )
        ours, replies = through_runner(folder)
        is_right = [reply.count("[") for reply in replies] == lengths
        print(f"  {'continuous batching':24}{ours:7.1f} s {sum(lengths) / ours:7.0f} tokens/s", flush=True)
        seconds, theirs = in_static_batches(folder)
    equal = sum(a == b for a, b in zip(replies, theirs, strict=True))
    print(
        f"  {f'generate, batches of {STATIC_BATCH}':24}{seconds:7.1f} s {sum(lengths) / seconds:7.0f} tokens/s   "
        f"the runner is {seconds / ours:.2f} times as fast; {equal} replies equal"
    )
    return int(not is_right or equal < len(replies))


if __name__ == "__main__":
    sys.exit(main())
