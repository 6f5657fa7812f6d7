"""The batching scheduler: it prepares jobs in threads, a little ahead of the model, and takes batches that fit a budget.

`LocalRunner.collect` says when a batch is taken, and `generation` how many replies may be in flight.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from threading import Barrier
from typing import Any

import torch

from seerdb.core.errors import RequestError
from seerdb.core.markup import up_to_last_image
from seerdb.core.requests import (
    Frame,
    Job,
    Request,
    Result,
    Score,
    View,
    has_video,
    layout_of,
    layout_of_frames,
    shown_images,
)
from seerdb.evidence.draw import draw
from seerdb.evidence.video import clip
from seerdb.runners.local.chat import Chat, Visual
from seerdb.runners.local.families import Family, fit
from seerdb.runners.local.rows import Row, Tree, converted
from seerdb.runners.local.safeguards import reason_for
from seerdb.runners.local.video import fitted_clip

_MOST_BRANCH_TOKENS = 4096  # in one row beyond its first prompt; attention grows with the square
_MOST_PIXELS_AHEAD = 24_000_000  # a processor makes up to 24 bytes of each


def options_of(request: Request) -> tuple[str, ...]:
    return request.continuations if isinstance(request, Score) else ()


def split_off_unaskable(chat: Chat, requests: Iterable[Request]) -> tuple[list[Request], list[Result]]:
    """The requests whose text the model can take, and the failures of the others."""
    askable, failures = [], []
    for request in requests:
        try:
            for layout in (request.conversation or [request.prompt], options_of(request)):
                chat.check_is_text(layout)
            askable.append(request)
        except RequestError as error:
            failures.append(Result(request.key, str(error)))
    return askable, failures


def in_sharing_order(requests: Sequence[Request]) -> list[Request]:
    """Those that agree up to their last image stand together, since neighbours can share a row."""
    return sorted(requests, key=lambda request: repr(up_to_last_image(layout_of(request))))


def fitted_images(
    view: View | None, family: Family, image_processor: Any, max_pixels: int | None, takes_video: bool = False
) -> tuple[list[Visual], Frame | None]:
    """Each image or video that the view shows, sized for the family, and the frame of the last image."""
    fitted: list[Visual] = []
    frame = None
    for each in shown_images(view):
        if each.frames and takes_video:
            fitted.append(fitted_clip(clip(each), family, max_pixels))
            continue
        for image in clip(each).frames if each.frames else [draw(each)]:
            sized, frame = fit(image, family, image_processor, max_pixels)
            fitted.append(sized)
    return fitted, frame


def context_of(config: Any) -> int:
    """The most tokens in a prompt and its answer."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or 1 << 30


def too_long(request: Request, length: int, context: int, whose: str = "model") -> str:
    what = "conversation" if request.conversation else "prompt"
    lower = "max_pixels or frames" if has_video(request.view) else "max_pixels"
    return (
        f"the {what} takes {length:,} tokens and the {whose}'s context holds {context:,}; shorten it, or lower {lower}"
    )


@dataclass(eq=False)
class Unit:
    """One row of a batch, and the requests that its questions stand for."""

    row: Row
    requests: list[Any]
    job: Job
    frame: Frame | None

    def __post_init__(self) -> None:
        tree, head = Tree(), len(self.row.prefix)
        for question in self.row.questions:
            end = tree.add(question.prompt[head:])[-1]
            for tokens in question.continuations:
                tree.add(tokens[:-1], end)
        self.tokens = head + len(tree)

    def part(self, start: int, stop: int | None = None) -> "Unit":
        return Unit(self.row.part(start, stop), self.requests[start:stop], self.job, self.frame)

    def distance(self, other: "Unit") -> tuple[bool, int]:
        """Text alone never shares a pass with images."""
        return bool(self.row.vision) != bool(other.row.vision), abs(self.tokens - other.tokens)


def padded_tokens(batch: Sequence[Unit]) -> int:
    return max(unit.tokens for unit in batch) * len(batch)


Prepared = tuple[list[Unit], list[Result]]  # and the requests that cannot be asked


@dataclass
class Preparer:
    chat: Chat
    family: Family
    image_processor: Any
    max_pixels: int | None
    context: int
    dtype: torch.dtype  # pixels take it in the preparing thread, so that a pass need not wait for the copy

    def __call__(self, job: Job) -> Prepared:
        askable, failures = split_off_unaskable(self.chat, job.requests)
        requests, takes_video = in_sharing_order(askable), self.chat.takes_video
        try:
            images, frame = fitted_images(job.view, self.family, self.image_processor, self.max_pixels, takes_video)
            layout = layout_of if takes_video else layout_of_frames
            rows = self.chat.rows(images, [(layout(request), options_of(request)) for request in requests])
        except Exception as error:
            return [], failures + [Result(request.key, reason_for(error)) for request in requests]
        units, waiting, views = [], iter(requests), shown_images(job.view)
        for row in rows:
            fitting = []
            for question, request in zip(row.questions, waiting, strict=False):
                length = len(question.prompt) + max(map(len, question.continuations), default=1)
                if length <= self.context:
                    fitting.append((question, request))
                else:
                    failures.append(Result(request.key, too_long(request, length, self.context)))
            if fitting:
                row.vision = converted(row.vision, self.dtype)
                row.questions = [question for question, _ in fitting]
                in_order = [views[part] for part in layout_of(fitting[0][1]) if isinstance(part, int)]
                row.images = tuple(
                    (view.picture.sha256, view.recipe)
                    for view in in_order
                    for _ in range(1 if takes_video else view.frames or 1)
                )
                units += _within_limits(Unit(row, [request for _, request in fitting], job, row.video_frame or frame))
        return units, failures


def _within_limits(unit: Unit) -> list[Unit]:
    """Split a unit that one row cannot hold."""
    half = len(unit.requests) // 2
    if half and unit.tokens - len(unit.row.questions[0].prompt) > _MOST_BRANCH_TOKENS:
        return _within_limits(unit.part(0, half)) + _within_limits(unit.part(half))
    return [unit]


def preparing_threads(count: int) -> ThreadPoolExecutor:
    """In each, PyTorch uses one core. With more threads than cores, OpenMP's sleep between the model's operations."""
    usual, all_set = torch.get_num_threads(), Barrier(count + 1)

    def keep_to_one_core() -> None:
        torch.get_num_threads()  # a thread's first call takes the default, which would undo the next line
        torch.set_num_threads(1)
        all_set.wait()

    threads = ThreadPoolExecutor(count, "seerdb-prepare")
    for _ in range(count):
        threads.submit(keep_to_one_core)
    all_set.wait()
    torch.set_num_threads(usual)  # they also set the default of later threads
    return threads


class JobQueue:
    """Jobs of one kind, on their way to the model."""

    def __init__(self, prepare: Callable[[Job], Prepared], threads: Executor, most_ahead: int) -> None:
        self._prepare, self._threads, self._most_ahead = prepare, threads, most_ahead
        self._waiting: deque[Job] = deque()
        self._preparing: deque[tuple[Future[Prepared], int]] = deque()  # with its pixels
        self._ready: deque[Unit] = deque()

    def add(self, job: Job) -> None:
        self._waiting.append(job)
        self._prepare_ahead()

    def add_first(self, job: Job) -> None:
        self._waiting.appendleft(job)
        self._prepare_ahead()

    def fill(self, budget: int) -> list[Result]:
        """Wait until a batch is ready, or all that there is. Returns the requests that failed on the way."""
        failed: list[Result] = []
        while self._preparing and not self.is_full(budget):
            units, failures = self._preparing.popleft()[0].result()
            self._ready += units
            failed += failures
            self._prepare_ahead()
        return failed

    def is_full(self, budget: int) -> bool:
        return sum(unit.tokens for unit in self._ready) >= budget

    def portions(self, budget: int, room: Callable[[int], int] | None = None) -> list[int]:
        """How many requests of each of the oldest units fit the budget once padded. `room` says how many of a length may come."""
        portions: list[int] = []
        longest = longest_prompt = 0
        room = room and cache(room)
        for unit in self._ready:
            longest = max(longest, unit.tokens)
            if portions and longest * (len(portions) + 1) > budget:
                break
            longest_prompt = max(longest_prompt, *(len(question.prompt) for question in unit.row.questions))
            places = room(longest_prompt) - sum(portions) if room else len(unit.requests)
            if places <= 0:
                break
            portions.append(min(places, len(unit.requests)))
        return portions

    def take(self, budget: int, room: Callable[[int], int]) -> list[Unit]:
        """Their `portions`."""
        batch: list[Unit] = []
        for places in self.portions(budget, room):
            unit = self._ready.popleft()
            if places < len(unit.requests):
                self._ready.appendleft(unit.part(places))
                unit = unit.part(0, places)
            batch.append(unit)
        return batch

    def take_alike(self, budget: int) -> list[Unit]:
        """The oldest unit, and those nearest to it in length that fit the budget once padded. Few tokens are then padding."""
        batch: list[Unit] = []
        for unit in sorted(self._ready, key=lambda unit: unit.distance(self._ready[0])):
            if batch and padded_tokens([*batch, unit]) > budget:
                break
            batch.append(unit)
        batch.sort(key=self._ready.index)
        for unit in batch:
            self._ready.remove(unit)
        return batch

    def _prepare_ahead(self) -> None:
        while self._waiting and len(self._preparing) < self._most_ahead:
            views = shown_images(self._waiting[0].view)
            pixels = sum(
                (view.width or view.picture.width) * (view.height or view.picture.height) * (view.frames or 1)
                for view in views
            )
            if self._preparing and pixels + sum(size for _, size in self._preparing) > _MOST_PIXELS_AHEAD:
                return
            self._preparing.append((self._threads.submit(self._prepare, self._waiting.popleft()), pixels))
