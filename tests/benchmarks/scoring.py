"""Whole jobs on the real SmolVLM-256M, against vLLM, plain loops and the vision encoder alone, in one run.

Both runners are first warmed on other images, so loading and start-up are in no figure. vLLM is left out unless it is
installed. The plain loops take many times as long as the job, so they are timed on a seeded part of its work and scaled,
unless --exact is given. They score one spelling of each option, where the job sums many.
"""

import argparse
import random
import shutil
from contextlib import ExitStack
from itertools import groupby

import torch

from seerdb.engine.loop import execute
from seerdb.engine.models import ModelLoader, model_loader
from seerdb.runs.spec import RunSpec
from tests.benchmarks.common import DATA, scratch_project, time_in, timed
from tests.support.plain_loop import PlainLoop
from tests.support.project import SMOLVLM

FAMILIES = "left_right,vertical,topology,depth"
JOBS = {
    "seer": (["coco", DATA / "coco/annotations/instances_val2017.json", "--families", "left_right"], 10),
    "recap": (["vsr", DATA / "vsr/data_files/all_vsr_validated_data.jsonl", "--families", FAMILIES], None),
}
PHOTOGRAPHS, TO_WARM, REPLY_TOKENS = 12, 3, 64
QUESTIONS = ("Describe the scene.", "What is on the left?", "What is nearest to the camera?", "Where is this, and why?")
TIMED = 16  # passes of each baseline


class Side:
    """A model that stays open from one job to the next."""

    def __init__(self, name, model, loader: ModelLoader, settings):
        self.name, self._model, self._loader, self._settings = name, model, loader, settings
        self.runner = None

    def seconds(self, project, method, samples=None, **settings):
        spec = RunSpec(method, "d", self._model, self.name, samples, self._settings | settings)
        seconds, outcome = timed(execute, project.db, spec, self._loader, True)
        assert not outcome.problems, outcome.problems
        assert self.runner in (None, self._loader._held[1]), "the model was opened again, and that was timed"
        self.runner = self._loader._held[1]
        return seconds


def ask_for_replies(project, photographs):
    project.add(
        rows=[{"image": str(path), "question": each, "answer": "x"} for path in photographs for each in QUESTIONS]
    )


def warm(sides):
    for side in sides:
        with scratch_project() as project:
            project.add(images=1)
            side.seconds(project, "seer")
        with scratch_project() as project:
            ask_for_replies(project, sorted((DATA / "coco/val2017").glob("*.jpg"))[-TO_WARM:])
            side.seconds(project, "qa", max_tokens=REPLY_TOKENS)


def bench_replies(project, ours, peer):
    ask_for_replies(project, sorted((DATA / "coco/val2017").glob("*.jpg"))[-TO_WARM - PHOTOGRAPHS : -TO_WARM])
    job = ours.seconds(project, "qa", max_tokens=REPLY_TOKENS)
    [(replies, tokens)] = project.tuples("SELECT count(*), sum(output_tokens) FROM steps")
    print(f"replies: {replies} of {tokens:,} tokens, on {PHOTOGRAPHS} photographs")
    print(f"  whole job                    {job:7.1f} s", flush=True)
    if peer:
        theirs = peer.seconds(project, "qa", max_tokens=REPLY_TOKENS)
        same = project.value("SELECT count(*) FROM steps a JOIN steps b USING (sample_id, reply) WHERE a.run < b.run")
        print(
            f"  through vLLM                 {theirs:7.1f} s   the job is {theirs / job:.2f} times as fast; {same} replies equal"
        )


def scaled(work, units, exact, most=TIMED, size=lambda unit: 1):
    """Seconds for all units, from a seeded choice of about `most` passes."""
    chosen = []
    for unit in random.Random(0).sample(units, len(units)):
        if exact or sum(map(size, chosen)) < most:
            chosen.append(unit)
    seconds = sum(timed(work, unit)[0] for unit in chosen)
    return seconds * sum(map(size, units)) / sum(map(size, chosen)) if chosen else 0.0


@torch.inference_mode()
def padded_batch(plain, scores):
    leading = [] if scores[0][1] is None else [{"type": "image"}]  # a batch's prompts all have one, or none has
    content = [[*leading, {"type": "text", "text": row["prompt"]}] for row, _ in scores]
    prompts = plain.processor.apply_chat_template(
        [[{"role": "user", "content": c}] for c in content], add_generation_prompt=True
    )
    texts = [prompt + row["continuation"] for prompt, (row, _) in zip(prompts, scores, strict=True)]
    images = [[image] for _, image in scores if image is not None]
    plain.model(
        **plain.processor(text=texts, images=images or None, padding=True, return_tensors="pt")
    ).logits.log_softmax(-1)


def bench(project, method, options, plain, ours, peer):
    exact, samples = options.exact, options.samples or JOBS[method][1]
    project.cli("import", *JOBS[method][0], "--name", "d")
    encoder_spans = time_in(ours.runner._model.model.vision_model)
    job, own_encoder = ours.seconds(project, method, samples), sum(encoder_spans)

    every = list(project.scores_with_images())
    distinct = list(
        {(r["path"] if i else "", r["recipe"], r["prompt"], r["continuation"]): (r, i) for r, i in every}.values()
    )
    scores = every if method == "recap" else distinct  # RECAP's authors score each sample's probes on their own
    views = list({(row["path"], row["recipe"]): image for row, image in scores if image is not None}.values())
    gaps = []

    def one_pass(score):
        row, image = score
        length = row.get("prompt_tokens")
        values = plain.logprobs(image, row["prompt"], row["continuation"], length)
        gaps.extend(abs(value - stored) for value, stored in zip(values, row["token_logprobs"], strict=True))

    lengths = {(s["sample_id"], s["role"]): s["input_tokens"] for s in project.rows("FROM steps")}
    for row, _ in scores:
        row["prompt_tokens"] = lengths[row["sample_id"], row["role"]]
    kinds = [[score for score in scores if (score[1] is None) == text_only] for text_only in (False, True)]
    loop = sum(scaled(one_pass, kind, exact) for kind in kinds)
    batches = [[list(group) for _, group in groupby(kind, lambda score: score[0]["sample_id"])] for kind in kinds]
    batched = sum(scaled(lambda batch: padded_batch(plain, batch), kind, exact, size=len) for kind in batches)
    pixels = [plain.inputs(image, "?")["pixel_values"] for image in views]
    encoder = scaled(torch.inference_mode()(lambda values: plain.model.get_image_features(values)), pixels, exact)

    n, passes = (
        project.value("SELECT n FROM runs"),
        project.value("SELECT sum(encoder_passes) FROM (SELECT DISTINCT request, encoder_passes FROM steps)"),
    )
    print(
        f"{method}: {n} samples, {len(scores)} continuations, {len(views)} distinct views, {passes:.0f} encoder passes"
    )
    print(f"  whole job                    {job:7.1f} s")
    print(f"  its own encoder passes       {own_encoder:7.1f} s   the job takes {job / own_encoder:.2f} times as long")
    print(
        f"  one pass per continuation    {loop:7.1f} s   the job is {loop / job:.2f} times as fast; scores within {max(gaps):.1e}"
    )
    print(f"  one padded batch per sample  {batched:7.1f} s   the job is {batched / job:.2f} times as fast")
    print(
        f"  transformers' encoder alone  {encoder:7.1f} s   the job takes {job / encoder:.2f} times as long", flush=True
    )
    if peer:
        theirs = peer.seconds(project, method, samples)
        gap = project.value(
            "SELECT max(abs(a.nll - b.nll)) FROM option_scores a JOIN option_scores b USING (sample_id, role, option)"
        )
        print(
            f"  through vLLM                 {theirs:7.1f} s   the job is {theirs / job:.2f} times as fast; scores within {gap:.1e}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=[*JOBS, "qa"], nargs="+", default=[*JOBS, "qa"])
    parser.add_argument("--samples", type=int)
    parser.add_argument("--exact", action="store_true", help="time every pass of the baselines")
    parser.add_argument("--answer-tokens", default="spellings", help="with option, vLLM is sent the fewest requests")
    parser.add_argument("--base-url", help="of a vLLM that is already running")
    options = parser.parse_args()
    if not DATA.is_dir():
        parser.error(f"no sample data at {DATA}; set SEERDB_TEST_DATA")
    scaling = "" if options.exact else f"; baselines scaled from {TIMED} passes"
    print(f"{SMOLVLM}, float32, {torch.get_num_threads()} CPU threads{scaling}")
    with ExitStack() as stack:
        shared, plain, peer = {"answer_tokens": options.answer_tokens}, PlainLoop(SMOLVLM), None
        ours = Side("r", SMOLVLM, stack.enter_context(model_loader()), shared | {"device": "cpu"})
        if options.base_url or shutil.which("vllm"):
            server = {"base_url": options.base_url} if options.base_url else {"dtype": "float32"}
            peer = Side("v", f"vllm:{SMOLVLM}", stack.enter_context(model_loader()), shared | server)
        else:
            print("No vllm command is on the PATH, so there is no peer.")
        warm(filter(None, (ours, peer)))
        for method in options.method:
            with scratch_project() as project:
                if method == "qa":
                    bench_replies(project, ours, peer)
                else:
                    bench(project, method, options, plain, ours, peer)


if __name__ == "__main__":
    main()
