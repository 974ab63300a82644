"""Progress and time left on stderr: a bar on a terminal, and occasional lines in a log."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console
from rich.text import Text

SECONDS_BETWEEN_LINES = 30


def note(text: str, shown: bool = True) -> None:
    """A line on stderr, for when no bar is running."""
    _console(shown).print(text)


class Progress:
    def __init__(self, title: str, total: float, shown: bool = True, seconds: float = math.inf) -> None:
        """`seconds` is the time budget of work that has one."""
        self._console = _console(shown)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            _ChangingText(self._time_left),
            console=self._console,
            transient=True,
            disable=not (shown and self._console.is_terminal),
            speed_estimate_period=300,
            refresh_per_second=2,
        )
        self._seconds, self._paced = seconds, True
        self._start = self._last_line = time.monotonic()
        self._task = self._bar.add_task(title, total=total)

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
            self._last_line = time.monotonic()
            done = f"{task.description}: {task.percentage:.0f}% done"
            self.note(f"{done}, {left}" if (left := self._time_left(task)) else done)

    def reach(self, completed: float) -> None:
        self._bar.update(self._task, completed=completed)

    @contextmanager
    def unpaced(self) -> Iterator[None]:
        """For work whose speed says nothing about the rest. The estimate begins after it."""
        self._paced = False
        yield
        completed = self._bar.tasks[0].completed
        self._bar.reset(self._task, completed=completed)  # type: ignore[arg-type]
        self._paced = True

    def note(self, text: str) -> None:
        self._console.print(text)

    def _time_left(self, task: progress.Task) -> str:
        estimate, most = task.time_remaining if self._paced else None, self._seconds - self.elapsed
        if most < 0:
            return "over the time budget"
        if estimate is not None and estimate <= most:
            return f"about {timedelta(seconds=round(estimate))} left"
        return f"up to {timedelta(seconds=round(most))} left" if most < math.inf else ""


class _ChangingText(progress.ProgressColumn):
    def __init__(self, text: Callable[[progress.Task], str]) -> None:
        super().__init__()
        self._text = text

    def render(self, task: progress.Task) -> Text:
        return Text(self._text(task), style="progress.remaining")


def _console(shown: bool) -> Console:
    return Console(stderr=True, quiet=not shown, highlight=False, markup=False, soft_wrap=True)
