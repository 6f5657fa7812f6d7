"""The threshold sweep and the whole report on 12 runs of 10,000 samples, and RECAP's grouped bootstrap."""

import numpy as np

from seerdb.reports.recap import selective
from tests.benchmarks.common import command_cost, fill, scratch_project, timed

if __name__ == "__main__":
    with scratch_project() as project:
        fill(project, [f"run-{number:02}" for number in range(12)], 10_000)
        seconds, sweep = timed(project.db.query, "FROM seer_sweep")
        print(f"12 runs of 10,000 samples\n  sweep, {sweep.num_rows // 12} points a run   {seconds:5.2f} s (target 1)")
        seconds, memory = command_cost(project, "report", "--out", project.folder / "report")
        print(f"  whole report with plots   {seconds:5.2f} s (target 20), {memory:.2f} GB")

    chance = np.random.default_rng(0)
    answers = selective.Answers(chance.integers(0, 1124, 1249), *(chance.random((2, 1249)) < 0.5))
    seconds, _ = timed(selective.bootstrap, answers, dict(zip("abc", chance.normal(size=(3, 1249)), strict=True)), 1000)
    print(f"1,000 grouped bootstrap draws of 3 risks on 1,249 samples   {seconds:.2f} s (target 1.5)")
