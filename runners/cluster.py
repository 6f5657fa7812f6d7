"""Executing jobs on Dask workers. Dask schedules; this only bounds the work in flight and isolates what kills workers."""

import logging
import math
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import Any, NamedTuple

from seerdb.core.errors import InputError, RequestError, SeerdbError, described, first_line
from seerdb.core.models import Model
from seerdb.core.requests import Generate, Job, Result, View
from seerdb.core.samples import Picture
from seerdb.evidence.draw import encoded, is_drawn_by_user
from seerdb.evidence.images import read_bytes
from seerdb.evidence.video import video_bytes
from seerdb.runners import drained
from seerdb.runners.local.checkpoint import LocalSettings

try:
    import dask
    import distributed
except ImportError:
    raise InputError("--workers and --scheduler need an extra: in seerdb's folder, pip install '.[cluster]'.") from None

from seerdb.runners import worker

log = logging.getLogger("seerdb")

_TASK_SECONDS = 0.4  # long enough to hide Dask's overhead and fill a GPU's batch, short enough to lose little
_MOST_JOBS_IN_A_TASK = 64
_TASKS_PER_WORKER = 2  # one running, one ready
_COUNT_EVERY = 2.0  # seconds
_CONNECT_TIMEOUT = 15
_NO_WORKERS = "The scheduler has no workers; waiting for one to join."


@contextmanager
def connected(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    quiet = {"distributed.admin.large-graph-warning-threshold": "1 GB", "distributed.worker.profile.enabled": False}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(quiet | {"logging.distributed": "critical"}))
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        address = scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address="127.0.0.1:0",
                memory_limit=0,  # a model's weights are not data that Dask could spill
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = distributed.Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {scheduler} ({first_line(error)}). Check the address."
            ) from None
        stack.callback(client.close)
        yield client


def workers_dtype(client: Any, device: str) -> str:
    """What `dtype=auto` means on the workers that have this device."""
    try:
        if not client.nthreads():
            log.warning(_NO_WORKERS)
        while not (answers := client.run(worker.dtype_for, device, on_error="return")):
            time.sleep(0.2)
    except Exception as error:
        raise _other_software(error) from None
    dtypes = {answer: name for name, answer in answers.items() if isinstance(answer, str)}
    if not dtypes:
        name, fault = answers.popitem()
        raise InputError(f"No worker can run the model. Worker {name} says: {first_line(fault)}")
    if len(dtypes) > 1:
        listed = ", ".join(f"{dtype} on {name}" for dtype, name in sorted(dtypes.items()))
        raise InputError(
            f"The workers' hardware differs in its default dtype ({listed}). Choose one with --set dtype=."
        )
    return next(iter(dtypes))


def _other_software(error: Exception) -> InputError:
    return InputError(f"The cluster cannot run this seerdb ({first_line(error)}). Install the same version everywhere.")


class _Task(NamedTuple):
    jobs: list[Job]
    is_alone: bool
    joins_others: bool  # on its worker, in one batch of replies


class ClusterRunner:
    def __init__(self, client: Any, model: Model, local_workers: int | None) -> None:
        self._client, self._token = client, f"seerdb-{uuid.uuid4().hex}"
        self._queued: deque[Job] = deque()
        # A checkpoint writes many replies at once. Each job of them is a task, so that none waits for a longer one.
        self._batches_replies = isinstance(model.settings, LocalSettings)
        self._replies: deque[Job] = deque()
        self._suspects: deque[Job] = deque()  # were on a worker that died, time after time
        self._running: dict[Any, _Task] = {}  # by future
        self._finished: SimpleQueue[Any] = SimpleQueue()
        self._failures: list[Result] = []
        self._task_size, self._workers, self._counted_at = 1, 0, 0.0
        self._told: set[str] = set()
        try:
            client.register_plugin(worker.Admission(self._token, model, local_workers), name=self._token)
        except Exception as error:
            raise _other_software(error) from None
        self._count_workers()

    @property
    def capacity(self) -> int:
        replies = worker.MOST_REPLY_TASKS if self._replies or self._count(joining=True) else 0
        return max(1, self._workers) * ((_TASKS_PER_WORKER + 1) * self._task_size + replies)

    def submit(self, job: Job) -> None:
        joins_others = self._batches_replies and isinstance(job.requests[0], Generate)
        (self._replies if joins_others else self._queued).append(job)

    def collect(self) -> list[Result]:
        if time.monotonic() - self._counted_at > _COUNT_EVERY:
            self._count_workers()
        self._dispatch()
        futures = drained(self._finished, 0.01 if self._failures else 0.5)
        results = [result for future in futures for result in self._results_of(future)]
        self._dispatch()
        results, self._failures = results + self._failures, []
        return results

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone, and the first error is the one to tell
            self._client.cancel(list(self._running))
            self._client.unregister_worker_plugin(self._token)

    def _count_workers(self) -> None:
        try:
            verdicts = self._client.run(worker.verdict, self._token, on_error="ignore")
        except Exception as error:
            raise SeerdbError(
                f"The scheduler is gone ({first_line(error)}). Start it, and run the command again."
            ) from None
        self._counted_at = time.monotonic()
        self._workers = sum(verdict == worker.ADMITTED for verdict in verdicts.values())
        refusals = [
            f"Worker {name} is refused: {why}" for name, why in verdicts.items() if why not in (worker.ADMITTED, None)
        ]
        if refusals and len(refusals) == len(verdicts):
            raise InputError("\n".join([*refusals, "Give the workers the same seerdb, libraries and weights as here."]))
        messages = refusals if verdicts else [_NO_WORKERS]
        for message in messages:
            if message not in self._told:
                self._told.add(message)
                log.warning(message)

    def _count(self, joining: bool) -> int:
        return sum(task.joins_others == joining for task in self._running.values())

    def _dispatch(self) -> None:
        if self._suspects:
            # Dask counts a death against every task that the worker held, so suspects run with nothing beside them.
            if not self._running:
                self._send([[self._suspects.popleft()]], alone=True)
            return
        if any(task.is_alone for task in self._running.values()):
            return
        workers = max(1, self._workers)
        while self._queued and self._count(joining=False) < workers * _TASKS_PER_WORKER:
            size = min(self._task_size, math.ceil(len(self._queued) / workers))
            self._send([[self._queued.popleft() for _ in range(size)]])
        room = min(len(self._replies), workers * worker.MOST_REPLY_TASKS - self._count(joining=True))
        self._send([[self._replies.popleft()] for _ in range(room)], joining=True)

    def _send(self, tasks: list[list[Job]], alone: bool = False, joining: bool = False) -> None:
        """In one call, so that Dask spreads the tasks evenly."""
        parcels = [(sent, packed) for sent, packed in map(self._parcel, tasks) if sent]
        if not parcels:
            return
        futures = self._client.map(
            worker.work,
            [packed for _, packed in parcels],
            key=[f"seerdb-{uuid.uuid4().hex}" for _ in parcels],
            resources={worker.resource(self._token, joining): 1},
            token=self._token,
            joins_others=joining,
        )
        for future, (sent, _) in zip(futures, parcels, strict=True):
            self._running[future] = _Task(sent, alone, joining)
            future.add_done_callback(self._finished.put)

    def _parcel(self, jobs: list[Job]) -> tuple[list[Job], bytes]:
        """Jobs travel with their images' bytes, so a worker needs no shared disk, and none of a user's views."""
        pictures: dict[Picture, Picture] = {}
        sent, whole = [], []
        for job in jobs:
            try:
                view = _with_bytes(job.view, pictures) if job.view else None
            except RequestError as error:
                self._failures += [Result(request.key, str(error)) for request in job.requests]
                continue
            sent.append(job)
            whole.append(Job(view, job.requests))
        return sent, worker.pack(whole)

    def _results_of(self, future: Any) -> list[Result]:
        jobs, alone, joined_others = self._running.pop(future)
        try:
            seconds, packed = future.result()
        except distributed.KilledWorker:
            requests = [request for job in jobs for request in job.requests]
            if alone and len(requests) == 1:
                return [Result(requests[0].key, "this request killed its worker each time that it was tried")]
            if alone:
                half = len(requests) // 2
                jobs = [Job(jobs[0].view, requests[:half]), Job(jobs[0].view, requests[half:])]
            self._suspects += jobs
            return []
        except SeerdbError:
            raise
        except Exception as error:
            raise SeerdbError(f"The cluster failed ({described(error)}). Run the command again.") from None
        if not joined_others:
            fitting = int(_TASK_SECONDS * len(jobs) / max(seconds, 1e-6))
            self._task_size = max(1, min(fitting, 2 * self._task_size, _MOST_JOBS_IN_A_TASK))
        return worker.unpack(packed)


def _with_bytes(view: View, pictures: dict[Picture, Picture]) -> View:
    if view.parts:
        return replace(view, parts=tuple(_with_bytes(part, pictures) for part in view.parts))
    if is_drawn_by_user(view):
        return replace(view, png=encoded(view)[0])
    if view.picture not in pictures:
        read = video_bytes if view.picture.n_frames else read_bytes
        pictures[view.picture] = replace(view.picture, data=read(view.picture))
    return replace(view, picture=pictures[view.picture])
