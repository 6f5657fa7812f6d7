"""Check the fast paths of scoring and generation against the plain ones, and print the throughput and peak memory of each.

It scores prompts of one image, and a mix with several images in their text. Then it writes replies of long-tailed lengths.
It needs only torch, transformers and Pillow, and no network. By default it builds Qwen3-VL at the 2B and 8B sizes with
random weights, which shows speed, memory and gross faults; --checkpoint uses real weights. Exits 1 on a mismatch.
"""

# ruff: noqa: E402
import argparse
import gc
import math
import random
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import NormalDist
from typing import Any

import torch
import transformers
from PIL import Image
from torch.nn.utils.rnn import pad_sequence

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import seerdb

seerdb.__path__.append(str(ROOT))  # so that runners/ is seerdb.runners, with nothing installed

from seerdb.core.markup import laid_out
from seerdb.core.requests import GREEDY
from seerdb.runners.local.attention import Architecture
from seerdb.runners.local.chat import Chat
from seerdb.runners.local.families import FAMILIES
from seerdb.runners.local.generation import FOR_REPLIES, GPU_REPLIES, ContinuousBatch, Reply, Sampler
from seerdb.runners.local.kv_cache import Prefixes, free_bytes
from seerdb.runners.local.prefill import Prefiller
from seerdb.runners.local.rows import Question, Row, forget_positions, stack_vision, to_model
from seerdb.runners.local.safeguards import first_tokens
from seerdb.runners.local.scoring import gap, score_packed, score_plain, tolerance

_TEXT_KEYS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
)
_VISION_KEYS = ("hidden_size", "intermediate_size", "depth", "num_heads", "deepstack_visual_indexes")
SIZES = {
    "tiny": ((64, 96, 2, 2, 1, 512), (32, 48, 2, 2, [0])),
    "2b": ((2048, 6144, 28, 16, 8, 151936), (1024, 4096, 24, 16, [5, 11, 17])),
    "8b": ((4096, 12288, 36, 32, 8, 151936), (1152, 4304, 27, 16, [8, 16, 24])),
}
_IMAGE, _START, _END, _FIRST_WORD = 1, 2, 3, 10  # token ids
_IMAGE_SIZES = ((640, 480), (448, 640), (512, 320), (256, 256))  # multiples of Qwen3-VL's 32
_PROMPTS_PER_IMAGE = 6
_MOST_IMAGES = 3  # in one prompt
_COMPARED_TOKENS = 8  # of each reply
STATIC_BATCH = 32
_TAIL = 1000 / 60  # the longest reply over the median


def random_model(size: str, device: str, dtype: torch.dtype) -> Any:
    text, vision = SIZES[size]
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20], "mrope_interleaved": True}
    config = transformers.Qwen3VLConfig(
        text_config={**dict(zip(_TEXT_KEYS, text, strict=True)), "head_dim": 128, "rope_parameters": rope},
        vision_config={**dict(zip(_VISION_KEYS, vision, strict=True)), "out_hidden_size": text[0]},
        tie_word_embeddings=size == "2b",
        image_token_id=_IMAGE,
        vision_start_token_id=_START,
        vision_end_token_id=_END,
    )
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForImageTextToText.from_config(
            config, dtype=dtype, attn_implementation="sdpa"
        ).eval()


def image_sets(rows: int, most: int) -> list[list[tuple[int, int]]]:
    """The sizes of each row's images: `most` in the first, and then fewer and more by turns."""
    sizes = cycle(_IMAGE_SIZES)
    return [list(islice(sizes, most - index % most)) for index in range(rows)]


def random_row(model: Any, sizes: list[tuple[int, int]], chance: random.Random) -> Row:
    def words(count: int) -> list[int]:
        return [chance.randrange(_FIRST_WORD, model.config.text_config.vocab_size) for _ in range(count)]

    grids = [(height // 16, width // 16) for width, height in sizes]
    head = [token for rows, columns in grids for token in (*words(3), _START, *[_IMAGE] * (columns * rows // 4), _END)]
    questions = [
        Question(head + words(chance.randint(15, 30)), [words(1), words(3)]) for _ in range(_PROMPTS_PER_IMAGE)
    ]
    vision = {
        "pixel_values": torch.randn(sum(rows * columns for rows, columns in grids), 3 * 2 * 16 * 16),
        "image_grid_thw": torch.tensor([[1, *grid] for grid in grids]),
    }
    token_types = (torch.tensor([questions[0].prompt]) == _IMAGE).int()
    return Row(questions, vision, {"mm_token_type_ids": token_types}, len(sizes), len(head))


def random_rows(model: Any, chance: random.Random, sets: list[list[tuple[int, int]]]) -> list[Row]:
    return [random_row(model, sizes, chance) for sizes in sets]


def checkpoint_rows(name: str, model: Any, sets: list[list[tuple[int, int]]], chance: random.Random) -> list[Row]:
    family = FAMILIES[model.config.model_type]
    processor = transformers.AutoProcessor.from_pretrained(name, **family.processor_options)
    step = processor.image_processor.patch_size * 2 if family.sizing == "qwen" else 1
    things = ("cat", "red cup", "bicycle", "old wooden chair", "lamp", "kite")
    questions = [f"Where is the {thing}? Answer with one of: left, far right." for thing in things]
    rows = []
    for sizes in sets:
        noise = [Image.frombytes("RGB", (8, 8), chance.randbytes(8 * 8 * 3)) for _ in sizes]
        images = [
            image.resize([side // step * step for side in size]) for image, size in zip(noise, sizes, strict=True)
        ]
        placed = "".join(f"Then <image {number}>. " for number in range(2, len(images) + 1))
        asks = [(laid_out(placed + question, len(images)), ("left", "far right")) for question in questions]
        rows += Chat(processor, family).rows(images, asks)
    return rows


def reply_lengths(count: int, longest: int, chance: random.Random) -> list[int]:
    """Log-normal quantiles, shuffled."""
    normal = [NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)]
    return chance.sample([math.ceil(longest * _TAIL ** (z / normal[-1] - 1)) for z in normal], count)


def continuous(prefiller: Prefiller, rows: Sequence[Row], lengths: Sequence[int], batch: int) -> list[int]:
    """Each row's reply to its first prompt. No token stops one, so that the lengths are alike in both arms."""
    memory = FOR_REPLIES * free_bytes(prefiller.model) if prefiller.model.device.type == "cuda" else 1 << 32
    flight, prompts = ContinuousBatch(prefiller, (), GPU_REPLIES, memory), [row.questions[0].prompt for row in rows]
    replies = [Reply(prompt, n, Sampler(GREEDY, 0, prompt)) for prompt, n in zip(prompts, lengths, strict=True)]
    row_of, waiting = dict(zip(replies, rows, strict=True)), deque(replies)
    while waiting or flight.replies:
        if waiting and (room := min(flight.room(len(waiting[0].prompt)), batch, len(waiting))):
            joining = [waiting.popleft() for _ in range(room)]
            for reply, state in zip(joining, flight.begin([(row_of[each], each) for each in joining]), strict=True):
                flight.join(reply, state)
        leaving = flight.step() if flight.replies else []
        for reply in leaving:
            if not reply.end:
                reply.tokens.clear()
                waiting.append(reply)
    return [token for reply in replies for token in reply.tokens]


@torch.inference_mode()
def static(model: Any, rows: Sequence[Row], lengths: Sequence[int]) -> list[int]:
    """A batch goes on until its longest reply has ended."""
    tokens: list[int] = []
    for start in range(0, len(rows), STATIC_BATCH):
        some, limits = rows[start : start + STATIC_BATCH], lengths[start : start + STATIC_BATCH]
        per_token = []
        for row in some:
            prompt = torch.tensor([row.questions[0].prompt])
            own = row.per_token_inputs(prompt.shape[1], model.config.model_type)
            per_token.append({"input_ids": prompt, "attention_mask": torch.ones_like(prompt), **own})
        inputs = {
            name: pad_sequence([each[name][0] for each in per_token], True, padding_side="left")
            for name in per_token[0]
        }
        forget_positions(model)
        output = model.generate(
            **to_model(model, inputs | stack_vision([row.vision for row in some])),
            min_new_tokens=max(limits),
            max_new_tokens=max(limits),
            do_sample=False,
            pad_token_id=0,
        )
        for reply, limit in zip(output[:, inputs["input_ids"].shape[1] :].tolist(), limits, strict=True):
            tokens += reply[:limit]
    return tokens


def measured(device: str, work: Callable[[], list[Any]]) -> tuple[list[Any], str, float]:
    """What it gave, the peak memory, and how much it gave a second."""
    on_gpu = device.startswith("cuda")
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(device)
    started = time.perf_counter()
    values = work()  # reading them back waits for the GPU
    rate = len(values) / (time.perf_counter() - started)
    memory = f"{torch.cuda.max_memory_allocated(device) / 2**30:.1f} GiB" if on_gpu else "not measured on a CPU"
    return values, f"peak memory {memory}", rate


def new_prefiller(model: Any) -> Prefiller:
    """With no view's state kept from before, so that every arm encodes its images."""
    return Prefiller(model, Architecture.of(model, FAMILIES[model.config.model_type]), 0, Prefixes(0))


def agrees(model: Any, gaps: list[float]) -> bool:
    allowed = tolerance(model.dtype)
    is_within = all(each <= allowed for each in gaps)
    verdict = "ok" if is_within else "MISMATCH"
    print(f"  NLL gap: mean {sum(gaps) / len(gaps):.2g}, largest {max(gaps):.2g}, allowed {allowed:g}: {verdict}")
    return is_within


def check_scoring(model: Any, rows: list[Row], device: str, batch: int) -> bool:
    def fast(some: list[Row]) -> list[list[float]]:
        prefiller = new_prefiller(model)
        batches = [score_packed(prefiller, some[start : start + batch]) for start in range(0, len(some), batch)]
        return [tokens for scored in batches for row in scored for question in row for tokens in question]

    def plain(some: list[Row]) -> list[list[float]]:
        asked = [(row, q.prompt, tokens) for row in some for q in row.questions for tokens in q.continuations]
        return [score_plain(model, *each) for each in asked]

    most = max(row.n_images for row in rows)
    print(f"Scoring on {len(rows)} images" if most == 1 else f"Scoring on {len(rows)} sets of up to {most} images")
    batch, scores = max(1, batch // most), []
    for path in (fast, plain):
        path(rows[:1])  # warm-up
        values, memory, rate = measured(device, partial(path, rows))
        print(f"  {path.__name__:6}{rate:9.1f} option scores/s   {memory}")
        scores.append(values)
    return agrees(model, [gap(*pair) for pair in zip(*scores, strict=True)])


def check_generation(model: Any, rows: list[Row], lengths: list[int], device: str, batch: int) -> bool:
    """Half precision lets greedy replies part ways, so it is their log-probabilities that are compared."""
    print(f"Generating {len(rows)} replies of {sum(lengths):,} tokens, the longest of {max(lengths):,}")
    arms: dict[str, Callable[[list[Row], list[int]], list[Any]]] = {
        "continuous": lambda some, limits: continuous(new_prefiller(model), some, limits, batch),
        f"static, {STATIC_BATCH}": partial(static, model),
    }
    for name, arm in arms.items():
        arm(rows[:2], [2, 3])  # warm-up
        _, memory, rate = measured(device, partial(arm, rows, lengths))
        print(f"  {name:11}{rate:9.1f} tokens/s   {memory}")
    begun = zip(rows, first_tokens(new_prefiller(model), rows[:batch], _COMPARED_TOKENS), strict=False)
    return agrees(
        model,
        [gap(logprobs, score_plain(model, row, row.questions[-1].prompt, tokens)) for row, (tokens, logprobs) in begun],
    )


def check(label: str, model: Any, rows_of: Callable[[list[list[tuple[int, int]]]], list[Row]], options: Any) -> bool:
    on_cpu = options.device == "cpu"
    images, replies = options.images or (4 if on_cpu else 32), max(2, options.replies or (4 if on_cpu else 128))
    print(f"{label}: {model.num_parameters() / 1e9:.2f}B parameters, {model.dtype}, {options.device}")
    agreed = [
        check_scoring(model, rows_of(sets), options.device, options.batch)
        for sets in (image_sets(images, 1), image_sets(max(2, images // 2), _MOST_IMAGES))
    ]
    lengths = reply_lengths(replies, 24 if on_cpu else 1000, random.Random(0))
    agreed.append(check_generation(model, rows_of(image_sets(replies, 1)), lengths, options.device, options.batch))
    return all(agreed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, nargs="+", help="default: 2b and 8b on a GPU, tiny on a CPU")
    parser.add_argument("--checkpoint", help="a folder, or a Hub id that is already downloaded")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=("bfloat16", "float16", "float32"), default="bfloat16")
    parser.add_argument("--images", type=int, help="default: 32 on a GPU, 4 on a CPU")
    parser.add_argument("--replies", type=int, help="default: 128 on a GPU, 4 on a CPU")
    parser.add_argument("--batch", type=int, default=16, help="images in one fast pass")
    options = parser.parse_args()
    dtype, chance, on_cpu = getattr(torch, options.dtype), random.Random(0), options.device == "cpu"
    transformers.logging.set_verbosity_error()
    agreed = []
    if options.checkpoint:
        model = transformers.AutoModelForImageTextToText.from_pretrained(options.checkpoint, dtype=dtype).to(
            options.device
        )
        if model.config.model_type not in FAMILIES:
            parser.error(f"{model.config.model_type} has no fast path to check")
        rows_of = partial(checkpoint_rows, options.checkpoint, model, chance=chance)
        return int(not check(options.checkpoint, model.eval(), rows_of, options))
    for size in options.size or (["tiny"] if on_cpu else ["2b", "8b"]):
        model = random_model(size, options.device, dtype)
        agreed.append(check(f"Qwen3-VL {size}, random weights", model, partial(random_rows, model, chance), options))
        del model
        gc.collect()
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
