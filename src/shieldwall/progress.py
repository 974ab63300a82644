"""Progress and time left on stderr: a bar on a terminal, and occasional lines in a log."""

import time
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, title: str, total: float, shown: bool = True) -> None:
        self._console = Console(stderr=True, quiet=not shown, highlight=False, markup=False, soft_wrap=True)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not (shown and self._console.is_terminal),
            speed_estimate_period=300,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(title, total=total)
        self._start = self._last_line = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def describe(self, title: str) -> None:
        self._bar.update(self._task, description=title)

    def advance(self, amount: float = 1) -> None:
        self._bar.advance(self._task, amount)
        task = self._bar.tasks[0]
        if self._bar.disable and not task.finished and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            left = timedelta(seconds=round(task.time_remaining or 0))
            self._last_line = time.monotonic()
            self.note(f"{task.description}: {task.percentage:.0f}% done, about {left} left")

    def reach(self, completed: float) -> None:
        self._bar.update(self._task, completed=completed)

    def note(self, text: str) -> None:
        self._console.print(text)
