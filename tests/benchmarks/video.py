"""Importing videos and asking an instant model about them: ten times as many, and ten times as long."""

import multiprocessing
import os
import shutil

from tests.benchmarks.common import command_cost, scratch_project
from tests.support.clips import write_clip
from tests.support.tables import write_jsonl

QUESTIONS = 4  # of each video


class Instant:
    version = "1"

    def predict(self, image_path, question, image_bytes=None):
        return "yes"

    def predict_several(self, image_paths, question, image_bytes):
        return "yes"


def cpu_cost(project, *arguments):
    """CPU seconds, since decoding takes whatever cores are free, and peak GB."""
    before = os.times()
    _, memory = command_cost(project, *arguments)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system, memory


def bench(videos, n_frames, size):
    with scratch_project() as project:
        # In a process of its own, since a command's peak memory counts that of its parent.
        how = {"fps": 30, "options": {"g": "60", "preset": "ultrafast"}}
        first = project.folder / "first.mp4"
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_clip, (first, n_frames, size), how)
        for number in range(videos):
            with shutil.copyfile(first, project.folder / f"{number}.mp4").open("ab") as copy:
                copy.write(b"\0\0\0\x0cfree" + number.to_bytes(4))  # a box that players skip makes it another video
        rows = [
            {"video": f"{number}.mp4", "question": f"Is thing {thing} there?", "answer": "yes"}
            for thing in range(QUESTIONS)
            for number in range(videos)
        ]
        costs = [
            cpu_cost(project, "import", "table", write_jsonl(project.folder / "d.jsonl", rows), "--name", "d"),
            cpu_cost(project, "run", "qa", "--dataset", "d", "--model", "tests.benchmarks.video:Instant"),
        ]
        assert project.value("SELECT count(DISTINCT request) FROM steps WHERE status = 'done'") == len(rows)
    (import_seconds, import_memory), (run_seconds, run_memory) = costs
    print(
        f"{videos:4} videos of {n_frames:5,} frames at {size[0]}x{size[1]}   import {import_seconds:5.1f} CPU s  {import_memory:.2f} GB"
        f"   run {run_seconds:5.1f} CPU s  {run_memory:.2f} GB"
    )
    return costs


if __name__ == "__main__":
    few, many = bench(100, 300, (320, 240)), bench(1000, 300, (320, 240))
    for work, (seconds, memory), (more_seconds, more_memory) in zip(("import", "run"), few, many, strict=True):
        print(
            f"    {work}: ten times the videos take {more_seconds / seconds:.1f} times as long, "
            f"and {more_memory / memory:.2f} times the memory (targets: linear, flat)"
        )
    bench(100, 3000, (320, 240))
