"""Loading a generated lmms-eval log of 1 GB, and one of a tenth of that. Its replies are 10 kB of reasoning, each different."""

import json
import random

from tests.benchmarks.common import command_cost, scratch_project
from tests.support.logs import lmms_results

WORDS = "the cup lamp chair stands lies near behind under window table so then looking at its shadow edge floor".split()


def bench(megabytes):
    draw, count, rights = random.Random(0), megabytes * 100, 0
    sentences = [" ".join(draw.choices(WORDS, k=18)).capitalize() + "." for _ in range(50_000)]
    with scratch_project() as project:
        with (file := project.folder / "1_samples_places.jsonl").open("w") as out:
            for number in range(count):
                target, said = draw.choice("AB"), draw.choice("AB")
                reply = f"<think>{' '.join(draw.choices(sentences, k=100))}</think>\nThe answer is {said}."
                row = {
                    "doc_id": number,
                    "target": target,
                    "filtered_resps": reply,
                    "exact_match": float(said == target),
                }
                out.write(json.dumps(row | {"input": f"Where is thing {number}?\nA. left\nB. right"}) + "\n")
                rights += said == target
        results = lmms_results("places", {"exact_match": rights / count}, count)
        (project.folder / "1_results.json").write_text(json.dumps(results))
        seconds, memory = command_cost(project, "load-logs", file)
        assert project.tuples("SELECT n, disagreements FROM tool_scores") == [(count, 0)]
        print(
            f"{file.stat().st_size / 1e6:6,.0f} MB, {count:7,} replies   {seconds:6.1f} s  {memory:.2f} GB", flush=True
        )
    return memory


if __name__ == "__main__":
    bench(100)
    assert bench(1000) < 1, "a 1 GB log must load in under 1 GB"
