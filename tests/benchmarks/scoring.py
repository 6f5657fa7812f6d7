"""A whole job on the real SmolVLM-256M, against plain loops and against the vision encoder alone, in one run.

The plain loops take many times as long as the job, so they are timed on a seeded part of its work and scaled, unless
--exact is given. They score one spelling of each option, where the job sums many. Loading the model is left
out of every figure.
"""

import argparse
import random
from itertools import groupby

import torch

from seerdb.engine.loop import execute
from seerdb.engine.models import ModelLoader
from seerdb.runners.local.checkpoint import Checkpoint, LocalSettings
from seerdb.runs.spec import RunSpec
from tests.benchmarks.common import DATA, scratch_project, time_in, timed
from tests.support.plain_loop import PlainLoop
from tests.support.project import SMOLVLM

FAMILIES = "left_right,vertical,topology,depth"
JOBS = {
    "seer": (["coco", DATA / "coco/annotations/instances_val2017.json", "--families", "left_right"], 40),
    "recap": (["vsr", DATA / "vsr/data_files/all_vsr_validated_data.jsonl", "--families", FAMILIES], None),
}
TIMED = 16  # passes of each baseline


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


def bench(project, method, samples, exact, plain):
    project.cli("import", *JOBS[method][0], "--name", "d")
    loader = ModelLoader()
    runner = loader.runner(Checkpoint(SMOLVLM, LocalSettings(device="cpu")))
    encoder_spans = time_in(runner._model.model.vision_model)
    spec = RunSpec(method, "d", SMOLVLM, "r", samples or JOBS[method][1], {"device": "cpu"})
    job, _ = timed(execute, project.db, spec, loader, True)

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
    pixels = [plain.inputs(image, "")["pixel_values"] for image in views]
    encoder = scaled(torch.inference_mode()(lambda values: plain.model.get_image_features(values)), pixels, exact)

    n, passes = (
        project.value("SELECT n FROM runs"),
        project.value("SELECT sum(encoder_passes) FROM (SELECT DISTINCT request, encoder_passes FROM steps)"),
    )
    print(
        f"{method}: {n} samples, {len(scores)} continuations, {len(views)} distinct views, {passes:.0f} encoder passes"
    )
    print(
        f"  whole job                    {job:7.1f} s   {1 - sum(encoder_spans) / job:.1%} of it outside the vision encoder"
    )
    print(
        f"  one pass per continuation    {loop:7.1f} s   the job is {loop / job:.2f} times as fast; scores within {max(gaps):.1e}"
    )
    print(f"  one padded batch per sample  {batched:7.1f} s   the job is {batched / job:.2f} times as fast")
    print(f"  vision encoder alone         {encoder:7.1f} s   the job takes {job / encoder:.2f} times as long")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=JOBS, nargs="+", default=list(JOBS))
    parser.add_argument("--samples", type=int)
    parser.add_argument("--exact", action="store_true", help="time every pass of the baselines")
    options = parser.parse_args()
    if not DATA.is_dir():
        parser.error(f"no sample data at {DATA}; set SEERDB_TEST_DATA")
    print(
        f"{SMOLVLM}, float32, {torch.get_num_threads()} CPU threads"
        + ("" if options.exact else f"; baselines scaled from {TIMED} passes")
    )
    reference = PlainLoop(SMOLVLM)
    for each in options.method:
        with scratch_project() as scratch:
            bench(scratch, each, options.samples, options.exact, reference)
