"""A progress bar on a terminal, and plain lines anywhere else. Both go to standard error."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

_LINE_EVERY = 10.0  # seconds


class Progress:
    def __init__(self, label: str, total: int, finished: int, quiet: bool = False) -> None:
        self._label, self._total, self._before, self._quiet = label, total, finished, quiet
        self._console = Console(stderr=True)
        self._bar = Bar(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            disable=quiet or not self._console.is_terminal,
        )
        self._task = self._bar.add_task(label, total=total, completed=finished)
        self._started = self._last_line = time.monotonic()
        self._ended_without_model = 0
        self._unprinted = ""

    def __enter__(self) -> "Progress":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        elif self._unprinted:
            self._print()

    def start_clock(self, ended: int) -> None:
        """Leave loading the model, and the samples that the cache finished, out of the rate."""
        self._started, self._ended_without_model = time.monotonic(), ended

    def update(self, ended: int, computed: int, failed: int) -> None:
        now = time.monotonic()
        elapsed, finished = max(now - self._started, 1e-9), self._before + ended
        text = f"{finished:,}/{self._total:,} samples, {computed:,} requests at {computed / elapsed:,.1f}/s"
        if failed:
            text += f", {failed:,} failed"
        if (worked := ended - self._ended_without_model) > 0:
            text += f", {timedelta(seconds=round((self._total - finished) * elapsed / worked))} left"
        self._bar.update(self._task, completed=finished, description=text)
        if self._bar.disable and not self._quiet and computed + failed:
            self._unprinted = f"{self._label}: {text}"
            if now - self._last_line >= _LINE_EVERY:
                self._print()

    def _print(self) -> None:
        self._console.out(self._unprinted, highlight=False)
        self._unprinted, self._last_line = "", time.monotonic()
