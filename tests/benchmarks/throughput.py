"""Scaling with simulated models: hosted concurrency, Dask workers, and what the coordinator and store sustain."""

import time

from seerdb.core.machine import usable_cores
from seerdb.engine.loop import execute
from seerdb.engine.models import model_loader
from seerdb.runs.spec import RunSpec
from tests.benchmarks.common import scratch_project, timed
from tests.support.chat_server import ChatServer
from tests.support.servers import serving
from tests.support.tables import question_rows, relation_rows


class Sleeper:
    """Takes a fixed time a request, and none of the processor's."""

    def __init__(self, seconds, name=""):
        self.seconds = seconds

    def score(self, image_path, question, image_bytes, options):
        time.sleep(self.seconds)
        return [[-1.0 - len(option) / 10] for option in options]


SLEEPER = "tests.benchmarks.throughput:Sleeper"


def hosted():
    with scratch_project() as project, serving(ChatServer(latency=0.1)) as address:
        project.add(rows=question_rows(project.folder, 320))
        seconds = {}
        for concurrency in (2, 1, 16):  # the first only warms up
            settings = {"base_url": address, "concurrency": concurrency}
            spec = RunSpec(
                "qa", "d", f"openai:m{concurrency}", limit=2 if concurrency == 2 else None, settings=settings
            )
            with model_loader() as loader:
                seconds[concurrency] = timed(execute, project.db, spec, loader, True)[0]
    print(
        f"320 replies of 100 ms: {seconds[1]:.1f} s one at a time, {seconds[16]:.1f} s at 16: "
        f"{seconds[1] / seconds[16]:.1f} times as fast (target 10)"
    )


def on_workers(project, workers, method, settings, warm_limit):
    """Seconds for the whole dataset, once the cluster is up and has the model."""
    with model_loader(workers) as loader:
        execute(project.db, RunSpec(method, "warm", SLEEPER, f"warm{workers}", warm_limit, settings), loader, True)
        return timed(execute, project.db, RunSpec(method, "d", SLEEPER, f"on{workers}", None, settings), loader, True)[
            0
        ]


def workers():
    with scratch_project() as project:
        rows = project.add(rows=question_rows(project.folder, 800))
        project.add("warm", [row | {"question": f"Warm {row['question']}"} for row in rows])
        seconds = {
            n: on_workers(project, n, "qa", {"answer": "likelihood", "params": {"seconds": 0.1, "name": str(n)}}, 4 * n)
            for n in (1, 8)
        }
    print(
        f"800 requests of 100 ms: {seconds[1]:.1f} s on 1 worker, {seconds[8]:.1f} s on 8: "
        f"{seconds[1] / seconds[8]:.2f} times as fast (target 7)"
    )


def sustained():
    with scratch_project() as project:
        rows = relation_rows(project.folder, images=1000, per_image=4)
        project.add(rows=[row | {"subject": f"thing {n}"} for n, row in enumerate(rows)])
        project.add("warm", rows[:4])
        seconds = on_workers(project, 2, "seer", {"params": {"seconds": 0}}, 4)
        scores = 2 * project.value("SELECT computed FROM run_progress WHERE run = 'on2'")
    print(
        f"an instant model on 2 workers: {scores:,} option scores in {seconds:.1f} s, {scores / seconds:,.0f} a second (target 5,000)"
    )


if __name__ == "__main__":
    print(f"{usable_cores()} cores, shared by the coordinator, the workers and the server")
    hosted()
    workers()
    sustained()
