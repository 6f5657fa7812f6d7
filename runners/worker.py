"""What runs on a Dask worker: checking that it would give the coordinator's answers, and then answering jobs."""

import asyncio
import pickle
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import distributed

import seerdb
from seerdb.core.errors import first_line
from seerdb.core.hashing import digest
from seerdb.core.machine import usable_cores
from seerdb.core.models import Model, Runner
from seerdb.core.requests import Job, Result
from seerdb.runners import drained
from seerdb.runners.local.checkpoint import LocalSettings, default_dtype
from seerdb.runners.registry import find_model

ADMITTED = "admitted"
MOST_REPLY_TASKS = 256  # at once on a worker, which fills a GPU's batch


@dataclass(eq=False)
class _Task:
    jobs: list[Job]
    results: list[Result] = field(default_factory=list)
    outcome: "Future[tuple[float, list[Result]]]" = field(default_factory=Future)
    started: float = 0.0
    is_alone: bool = True

    def add(self, result: Result) -> None:
        self.results.append(result)
        if len(self.results) == sum(len(job.requests) for job in self.jobs):
            own_share = sum(result.seconds for result in self.results)
            self.outcome.set_result((time.perf_counter() - self.started if self.is_alone else own_share, self.results))


class _SharedRunner:
    """One runner for all of a worker's tasks, so that the replies of many are in flight together.

    The model is loaded, asked and closed by one thread of its own.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._runner: Runner | None = None
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._waiting: dict[str, deque[_Task]] = defaultdict(deque)  # by request
        self._failure: BaseException | None = None
        self._admitting = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="seerdb-runner", daemon=True)
        self._thread.start()

    def answer(self, jobs: list[Job]) -> tuple[float, list[Result]]:
        """The seconds that the jobs took, without loading the model, and their results."""
        with self._admitting:
            if self._failure:
                raise self._failure
            self._tasks.put(task := _Task(jobs))
        return task.outcome.result()

    def close(self) -> None:
        self._tasks.put(None)
        self._thread.join()

    def _serve(self) -> None:
        arrived: list[_Task | None] = []
        try:
            while True:
                arrived = drained(self._tasks, 0 if self._waiting else 60)
                if None in arrived:
                    raise RuntimeError("its coordinator has left")
                for task in filter(None, arrived):
                    self._begin(task)
                if self._runner and self._waiting:
                    for result in self._runner.collect():
                        self._deliver(result)
        except BaseException as error:  # the tasks raise it, and the coordinator ends the run
            with self._admitting:
                self._failure = error
            held = [task for tasks in self._waiting.values() for task in tasks]
            for task in filter(None, [*held, *arrived, *drained(self._tasks, 0)]):
                if not task.outcome.done():
                    task.outcome.set_exception(error)
        if self._runner:
            self._runner.close()
            self._runner = None

    def _begin(self, task: _Task) -> None:
        self._runner = self._runner or self._model.open()
        task.started, task.is_alone = time.perf_counter(), not self._waiting
        for job in task.jobs:
            for request in job.requests:
                self._waiting[request.key].append(task)
            self._runner.submit(job)

    def _deliver(self, result: Result) -> None:
        tasks = self._waiting[result.key]
        tasks.popleft().add(result)
        if not tasks:
            del self._waiting[result.key]


@dataclass
class _Session:
    """What a worker holds for one coordinator."""

    verdict: str
    runner: _SharedRunner | None = None


def resource(token: str, for_replies: bool) -> str:
    """The name of what a task takes one of."""
    return f"{token}-replies" if for_replies else token


def _sessions(dask_worker: Any) -> dict[str, _Session]:
    """By coordinator. They live on the worker, since several workers may share a process."""
    return vars(dask_worker).setdefault("seerdb_sessions", {})


def _software() -> str:
    """seerdb's version, and the code that turns a job into scores: checkouts of one version can differ."""
    folders = [Path(str(resources.files(f"seerdb.{package}"))) for package in ("core", "evidence", "runners")]
    sources = sorted(file.read_text(encoding="utf-8") for folder in folders for file in folder.rglob("*.py"))
    return f"{seerdb.__version__}+{digest(sources)[:8]}"


class Admission(distributed.WorkerPlugin):
    """Runs on every worker, also on those that join later. Only a worker that passes gets the resource that tasks need."""

    def __init__(self, token: str, model: Model, local_workers: int | None) -> None:
        self.token, self.local_workers, self.software = token, local_workers, _software()
        self.model_name, self.identity, self.settings = model.info.name, model.info.identity, model.settings
        self.instance = getattr(model, "instance", None)

    async def setup(self, worker: Any) -> None:
        session = await asyncio.to_thread(self._examine, worker.name)
        _sessions(worker)[self.token] = session
        if session.verdict == ADMITTED:
            await worker.set_resources(**{resource(self.token, False): 1, resource(self.token, True): MOST_REPLY_TASKS})
            if worker.status == distributed.Status.running:
                # The scheduler looks again at tasks that no worker could take when one resumes, not when one gains a resource.
                worker.status = distributed.Status.paused
                worker.status = distributed.Status.running

    def teardown(self, worker: Any) -> None:
        session = _sessions(worker).pop(self.token, None)
        if session and session.runner:
            worker.executor.submit(session.runner.close)  # ahead of the next model's tasks, which need its memory

    def _examine(self, worker_name: Any) -> _Session:
        if _software() != self.software:
            return _Session(f"its seerdb is {_software()}, and the coordinator's {self.software}")
        try:
            settings = self._own_share(worker_name) if isinstance(self.settings, LocalSettings) else self.settings
            model = find_model(self.model_name, settings, self.identity, self.instance)
        except Exception as error:
            return _Session(first_line(error))
        for key, ours in self.identity.items():
            if (theirs := model.info.identity.get(key)) != ours:
                return _Session(f"its model has {key} {theirs}, and the coordinator's {ours}")
        return _Session(ADMITTED, _SharedRunner(model))

    def _own_share(self, worker_name: Any) -> LocalSettings:
        """In a local cluster, each worker takes one GPU, or its share of the cores."""
        import torch

        assert isinstance(self.settings, LocalSettings)
        if not self.local_workers:
            return self.settings
        torch.set_num_threads(max(1, usable_cores() // self.local_workers))
        if self.settings.device in ("auto", "cuda") and (cards := torch.cuda.device_count()):
            return self.settings.model_copy(update={"device": f"cuda:{int(worker_name) % cards}"})
        return self.settings


def verdict(token: str, dask_worker: Any) -> str | None:
    """None while the worker is still being examined."""
    session = _sessions(dask_worker).get(token)
    return session.verdict if session else None


async def dtype_for(device: str) -> str:
    """What `dtype=auto` means on this worker. Importing torch would hold up its heartbeat."""
    return await asyncio.to_thread(default_dtype, device)


# Dask would walk every list and dataclass of a task in search of futures; bytes it passes on as they are.
pack, unpack = pickle.dumps, pickle.loads


def work(packed: bytes, token: str, joins_others: bool) -> tuple[float, bytes]:
    """Answer the jobs. Returns the seconds that they took, without loading the model, and their results."""
    session = _sessions(distributed.get_worker())[token]
    assert session.runner
    if joins_others:
        distributed.secede()  # so that the worker starts its next task meanwhile
    seconds, results = session.runner.answer(unpack(packed))
    return seconds, pack(results)
