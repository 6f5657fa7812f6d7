"""Hold the local runner's fast paths to its plain one, in float32 and in bfloat16, and time both. Exits 1 on a mismatch.

By default it builds Qwen3-VL at the 2B and 8B sizes with random weights, and needs no network; --checkpoint uses real ones.
seerdb need not be installed: torch, torchvision, transformers, accelerate, psutil and qwen-vl-utils are enough.
Where a `vllm` command is installed, vLLM is timed on the same work, in the last dtype; that needs pydantic and openai.
"""

# ruff: noqa: E402
import argparse
import math
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import count
from operator import methodcaller
from pathlib import Path
from statistics import NormalDist
from typing import Any

import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import seerdb

seerdb.__path__.append(str(ROOT))  # so that runners/ is seerdb.runners, with nothing installed

from seerdb.core.errors import SeerdbError
from seerdb.core.hashing import file_sha256
from seerdb.core.markup import Speaker
from seerdb.core.models import Runner
from seerdb.core.requests import Generate, Job, Result, Score, View
from seerdb.core.samples import Picture
from seerdb.evidence import recipes
from seerdb.runners.local.chat import Chat
from seerdb.runners.local.families import FAMILIES
from seerdb.runners.local.runner import LocalRunner
from seerdb.runners.local.safeguards import free_memory
from seerdb.runners.local.scoring import gap, tolerance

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
    "tiny": ((64, 96, 2, 2, 1, 2048), (32, 48, 2, 2, [0])),
    "2b": ((2048, 6144, 28, 16, 8, 151936), (1024, 4096, 24, 16, [5, 11, 17])),
    "8b": ((4096, 12288, 36, 32, 8, 151936), (1152, 4304, 27, 16, [8, 16, 24])),
}
_VISION_TOKENS = {
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
}
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_IMAGE_SIZES = ((640, 480), (448, 640), (512, 320), (256, 256))
_QUESTIONS = [f"Where is the {thing}?" for thing in ("cat", "red cup", "bicycle", "old wooden chair", "lamp", "kite")]
_OPTIONS = ("left", "far right")
_COMPARED_JOBS = 4  # which the plain path has time for
_COMPARED_TOKENS = 8  # of a reply
_TAIL = 1000 / 60  # the longest reply over the median

Load = Callable[[str, torch.dtype], tuple[Any, Any]]  # from a device and a precision to a model and its processor


def random_qwen(size: str, device: str, dtype: torch.dtype) -> tuple[Any, Any]:
    text, vision = SIZES[size]
    tokenizer = byte_tokenizer(text[-1])
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20], "mrope_interleaved": True}
    config = transformers.Qwen3VLConfig(
        text_config={**dict(zip(_TEXT_KEYS, text, strict=True)), "head_dim": 128, "rope_parameters": rope},
        vision_config={**dict(zip(_VISION_KEYS, vision, strict=True)), "out_hidden_size": text[0]},
        tie_word_embeddings=size == "2b",
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(token) for name, token in _VISION_TOKENS.items()},
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=dtype, attn_implementation="sdpa")
    images, videos = transformers.Qwen2VLImageProcessor(patch_size=16), transformers.Qwen3VLVideoProcessor()
    return model, transformers.Qwen3VLProcessor(images, tokenizer, videos, chat_template=_TEMPLATE)


def byte_tokenizer(size: int) -> Any:
    """A prompt has a token for each byte. The other tokens fill the vocabulary, so that unlike replies read unlike."""
    special = ["<|im_start|>", "<|im_end|>", *_VISION_TOKENS.values()]
    known = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    words = [*known, *(f"[{number}]" for number in range(len(known), size))]
    core = Tokenizer(models.BPE(dict(zip(words, count())), []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(special)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|im_end|>")


def checkpoint(name: str, device: str, dtype: torch.dtype) -> tuple[Any, Any]:
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=dtype).to(device)
    if not (family := FAMILIES.get(model.config.model_type)):
        sys.exit(f"{model.config.model_type} has no fast path to check.")
    return model, transformers.AutoProcessor.from_pretrained(name, **family.processor_options)


def new_views(folder: Path) -> Iterator[View]:
    """Each of other pixels, so that none has a state already."""
    chance = random.Random(0)
    for number in count():
        size, path = _IMAGE_SIZES[number % len(_IMAGE_SIZES)], folder / f"{number}.jpg"
        Image.frombytes("RGB", (8, 8), chance.randbytes(8 * 8 * 3)).resize(size).save(path)
        yield recipes.full(Picture(str(path), file_sha256(path), *size))


def scoring(views: Sequence[View]) -> Job:
    view = recipes.several(views) if len(views) > 1 else views[0]
    placed = "".join(f"Then <image {number}>. " for number in range(2, len(views) + 1))
    return Job(view, [Score("", view, placed + question, _OPTIONS) for question in _QUESTIONS])


def later_turn(first: View, second: View) -> Job:
    """It goes on from the state that `scoring` left of the first view."""
    view, talk = (
        recipes.several([first, second]),
        (Speaker.USER, 0, "Look.", Speaker.ASSISTANT, "Closer.", Speaker.USER, 1),
    )
    return Job(view, [Score("", view, question, _OPTIONS, (*talk, question)) for question in _QUESTIONS])


def replying(view: View, max_tokens: int) -> Job:
    return Job(view, [Generate("", view, _QUESTIONS[0], max_tokens)])


def reply_lengths(replies: int, longest: int) -> list[int]:
    """Log-normal quantiles, shuffled."""
    normal = [NormalDist().inv_cdf((rank + 0.5) / replies) for rank in range(replies)]
    return random.Random(0).sample([math.ceil(longest * _TAIL ** (z / normal[-1] - 1)) for z in normal], replies)


def open_runner(model: Any, processor: Any, is_fast: bool) -> LocalRunner:
    family = replace(FAMILIES[model.config.model_type], packs=is_fast)
    return LocalRunner(
        model, processor, Chat(processor, family), family, None, None, None, model.dtype != torch.float32
    )


def answered(runner: Runner, jobs: Sequence[Job]) -> tuple[list[Result], float]:
    """The results in their requests' order, and the seconds that they took."""
    keys, results, started = (
        [request.key for job in jobs for request in job.requests],
        dict[str, Result](),
        time.perf_counter(),
    )
    for job in jobs:
        runner.submit(job)
    while len(results) < len(keys):
        results |= {result.key: result for result in runner.collect()}
    if error := next((result.error for result in results.values() if result.error), None):
        sys.exit(f"A request failed: {error}")
    return [results[key] for key in keys], time.perf_counter() - started


def scores_agree(title: str, fast: LocalRunner, plain: LocalRunner, jobs: Sequence[Job], allowed: float) -> bool:
    (ours, seconds), (theirs, plain_seconds) = answered(fast, jobs), answered(plain, jobs[:_COMPARED_JOBS])
    options = [zip(a.logprobs or (), b.logprobs or (), strict=True) for a, b in zip(ours, theirs, strict=False)]
    largest = max(gap(*pair) for pairs in options for pair in pairs)
    rates = f"{len(_OPTIONS) * len(ours) / seconds:.1f} option scores/s, plain {len(_OPTIONS) * len(theirs) / plain_seconds:.1f}"
    return verdict(f"{title}: {rates}; largest gap {largest:.2g} of {allowed:g}", largest <= allowed)


def replies_agree(fast: LocalRunner, plain: LocalRunner, jobs: Sequence[Job]) -> bool:
    ours, theirs = (answered(runner, jobs)[0] for runner in (fast, plain))
    equal = sum(a.reply == b.reply for a, b in zip(ours, theirs, strict=True))
    return verdict(f"Greedy replies: {equal} of {len(jobs)} equal", equal == len(jobs))


def time_replies(runner: Runner, jobs: Sequence[Job]) -> None:
    results, seconds = answered(runner, jobs)
    lengths = [result.output_tokens for result in results]
    print(
        f"  {len(jobs)} replies of {sum(lengths):,} tokens, the longest of {max(lengths):,}: {sum(lengths) / seconds:.1f} tokens/s"
    )


def verdict(finding: str, is_right: bool) -> bool:
    print(f"  {finding}: {'ok' if is_right else 'MISMATCH'}")
    return is_right


def warm_up(runner: Runner, views: Iterator[View]) -> None:
    answered(runner, [scoring([next(views), next(views)]), scoring([next(views)]), replying(next(views), 2)])


def work(views: Iterator[View], options: argparse.Namespace) -> tuple[list[View], dict[str, list[Job]], list[Job]]:
    """The single images, the jobs of scoring by title, and those of replying."""
    on_gpu = options.device.startswith("cuda")
    images, replies = options.images or (64 if on_gpu else 2), max(2, options.replies or (128 if on_gpu else 2))
    singles = [next(views) for _ in range(images)]
    scored = {
        f"{images} images": [scoring([view]) for view in singles],
        "Later turns on a further image": [later_turn(view, next(views)) for view in singles],
        "Sets of three images": [scoring([next(views) for _ in range(3)]) for _ in singles[::2]],
    }
    return singles, scored, [replying(next(views), n) for n in reply_lengths(replies, 1000 if on_gpu else 24)]


def time_vllm(load: Load, dtype: str, folder: Path, options: argparse.Namespace) -> None:
    """As a run would use it, but on one GPU. `make vllm-check` holds its answers to the runner's."""
    from seerdb.runners.served.model import ServedModel, ServedSettings

    if not (name := options.checkpoint):
        name = str(folder / "weights")
        shutil.rmtree(name, ignore_errors=True)
        list(map(methodcaller("save_pretrained", name), load(options.device, getattr(torch, dtype))))
    free_memory()
    views = new_views(folder)
    given = {"dtype": dtype, "answer_tokens": "option", "concurrency": 128, "server_args": "--tensor-parallel-size 1"}
    try:
        model = ServedModel(f"vllm:{name}", ServedSettings.model_validate(given))
        print(f"vLLM {model.info.identity['libraries']['vllm']}, {dtype}", flush=True)
        with closing(model.open()) as runner:
            warm_up(runner, views)
            _, scored, replies = work(views, options)
            for title, jobs in scored.items():
                results, seconds = answered(runner, jobs)
                print(f"  {title}: {len(_OPTIONS) * len(results) / seconds:.1f} option scores/s")
            time_replies(runner, replies)
    except SeerdbError as error:
        print(f"  vLLM is not timed. {error}")


def can_time_vllm() -> bool:
    if not (shutil.which("vllm") or shutil.which("vllm", path=Path(sys.executable).parent)):
        return False
    if missing := [name for name in ("pydantic", "openai") if not find_spec(name)]:
        print(f"To time vLLM too, install {' and '.join(missing)}.")
    return not missing


def check(label: str, load: Load, dtype: torch.dtype, views: Iterator[View], options: argparse.Namespace) -> bool:
    """Only float32 can show a small fault, or hold replies to be equal. Half precision gives the speed that runs have."""
    model, processor = load(options.device, dtype)
    print(f"{label}: {model.eval().num_parameters() / 1e9:.2f}B parameters, {dtype}, {options.device}")
    with closing(open_runner(model, processor, True)) as fast, closing(open_runner(model, processor, False)) as plain:
        warm_up(fast, views)
        singles, scored, replies = work(views, options)
        agreed = [scores_agree(title, fast, plain, jobs, tolerance(dtype)) for title, jobs in scored.items()]
        if dtype == torch.float32:
            agreed.append(
                replies_agree(fast, plain, [replying(view, _COMPARED_TOKENS) for view in singles[:_COMPARED_JOBS]])
            )
        else:
            time_replies(fast, replies)
        agreed.append(verdict("The runner kept to its fast paths", fast.is_on_fast_paths))
    return all(agreed)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, nargs="+", help="default: 2b and 8b on a GPU, tiny on a CPU")
    parser.add_argument("--checkpoint", help="a folder, or a Hub id")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--dtype", choices=("float32", "bfloat16", "float16"), nargs="+", default=["float32", "bfloat16"]
    )
    parser.add_argument("--images", type=int, help="default: 64 on a GPU, 2 on a CPU")
    parser.add_argument("--replies", type=int, help="default: 128 on a GPU, 2 on a CPU")
    parser.add_argument("--no-vllm", action="store_true", help="do not time vLLM")
    options = parser.parse_args(arguments)
    transformers.logging.set_verbosity_error()
    sizes = options.size or (["tiny"] if options.device == "cpu" else ["2b", "8b"])
    loads = {f"Qwen3-VL {size}, random weights": partial(random_qwen, size) for size in sizes}
    if options.checkpoint:
        loads = {options.checkpoint: partial(checkpoint, options.checkpoint)}
    with tempfile.TemporaryDirectory(prefix="seerdb-") as folder:
        agreed, has_peer = [], not options.no_vllm and can_time_vllm()
        for label, load in loads.items():
            agreed += [
                check(label, load, getattr(torch, name), new_views(Path(folder)), options) for name in options.dtype
            ]
            if has_peer:
                time_vllm(load, options.dtype[-1], Path(folder), options)
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
