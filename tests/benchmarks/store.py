"""The store at 1 and 10 million option scores."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from seerdb.core.plans import Plan, Step
from seerdb.core.requests import Result, Score
from seerdb.store.flush import flush
from seerdb.store.results import ResultCache, ResultIndex
from seerdb.store.runs import get_run
from seerdb.store.spool import Spool
from tests.benchmarks.common import SCORES_PER_SAMPLE, command_cost, fill, scratch_project, timed
from tests.support.project import wait_until

OPTIONS, RUNS = ("a", "b"), ("new", "reusing")


def flush_seconds(project, name, index):
    """Nine flushes of a further run, each with 200 new steps and the results of the 200 before."""
    run, spool, steps = replace(get_run(project.db, "r"), name=name), Spool(project.db), []
    spool.add_run(run)
    for batch in range(10):
        keys = [step.request.key for step in steps if name == "new"]
        spool.add_results(run, [Result(key, continuations=OPTIONS, logprobs=[[-1.0], [-2.0]]) for key in keys])
        steps = [Step(str(i), Score("m", None, f"{batch} {i}", OPTIONS), OPTIONS) for i in range(200)]
        spool.add_plans(run, [Plan(10 * batch + i, steps[i::10], final=True) for i in range(10)])
        seconds = timed(lambda: flush(project.db, index=index))[0]
        if batch:
            yield seconds


def flush_costs(project):
    """The second run asks what the first did."""
    ResultCache(project.db, index := ResultIndex())  # as a run does before its first request
    return [list(flush_seconds(project, name, index)) for name in RUNS]


def bench(scores):
    with scratch_project() as project:
        fill(project, ["r"], scores // SCORES_PER_SAMPLE)
        size = project.db.path.stat().st_size
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:  # for the commands' peak memory
            flushes = apart.submit(flush_costs, project).result()
        status = sorted(command_cost(project, "status") for _ in range(3))[1]
        command_cost(project, "delete", "run", *RUNS)
        report = command_cost(project, "report")
        started, resumed = time.perf_counter(), project.spawn("resume", "r")
        wait_until(lambda: project.calls() or resumed.poll() is not None)
        first_request = time.perf_counter() - started
        errors = resumed.communicate()[1]
        assert resumed.returncode == 0, errors
        memory = max(status[1], report[1], command_cost(project, "resume", "r")[1])
    new, reused = (f"{1000 * statistics.median(times):.0f} ms, {1000 * max(times):.0f} ms" for times in flushes)
    print(f"{scores:,} option scores, {size / scores:.0f} bytes each")
    print(f"  flush, median and slowest of 9   {new} (target 100)")
    print(f"  the same, of reused results      {reused}")
    print(f"  status, median of 3              {status[0]:.2f} s (target 1)")
    print(f"  resume, to its first request     {first_request:.1f} s (target 10)")
    print(f"  main table                       {report[0]:.1f} s (target 5)")
    print(f"  peak memory of those commands    {memory:.2f} GB (target 2)")


if __name__ == "__main__":
    for count in (1_000_000, 10_000_000):
        bench(count)
