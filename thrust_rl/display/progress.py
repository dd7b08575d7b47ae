"""A run's progress on standard error: a bar in a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, TimeRemainingColumn
from rich.progress import Progress as Bar
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from thrust_rl_core.config import Config
from thrust_rl_core.v1.admin_pb2 import Status

LINE_SECONDS = 5.0
FIRST_WAIT_SECONDS = 30.0  # during which an error may yet come, which should stand alone
BAR_SECONDS = 0.25


@contextmanager
def counting(unit: str, total: int, enabled: bool) -> Iterator[Callable[[], None]]:
    """Show the progress of a job of known size. Yield a function to call after each unit of it."""
    in_terminal = enabled and bool(sys.stderr and sys.stderr.isatty())
    columns = BarColumn(16), MofNCompleteColumn(), unit, TimeRemainingColumn()
    bar = Bar(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, shown_at = bar.add_task(unit, total=total), time.monotonic()

    def advance() -> None:
        nonlocal shown_at
        bar.advance(task)
        if enabled and not in_terminal and time.monotonic() - shown_at >= LINE_SECONDS:
            shown_at = time.monotonic()
            with suppress(OSError, ValueError):
                print(f"{bar.tasks[0].completed:,.0f} of {total:,} {unit}", file=sys.stderr, flush=True)

    with bar if in_terminal else nullcontext():
        yield advance


class Progress:
    def __init__(self, config: Config, enabled: bool) -> None:
        self._config, self._enabled = config, enabled
        self._live: Live | None = None
        self._shown_at = self._began_at = time.monotonic()
        self._line = ""
        self._first_return: float | None = None

    def __enter__(self) -> Self:
        if self._enabled and sys.stderr and sys.stderr.isatty():
            console = Console(stderr=True, soft_wrap=True)
            self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, status: Status) -> None:
        now = time.monotonic()
        if not self._enabled or now - self._shown_at < (BAR_SECONDS if self._live else LINE_SECONDS):
            return
        if not (self._live or status.env_steps) and now - self._began_at < FIRST_WAIT_SECONDS:
            return
        line = self._describe(status)
        if self._live:
            done = self._fraction_done(status)
            row = Table.grid(padding=(0, 1))
            bar = ProgressBar(None if done is None else 1, done or 0, width=16)
            row.add_row(bar, Text(line, no_wrap=True))
            self._live.update(row, refresh=True)
        elif line != self._line:
            with suppress(OSError, ValueError):  # lost output is no reason to stop training
                print(line, file=sys.stderr, flush=True)
        self._shown_at, self._line = now, line

    def _describe(self, status: Status) -> str:
        if status.state != "training":
            state = "paused" if status.state == "paused" else "waiting for a simulator"
            return f"{state}, at {status.env_steps:,} steps"
        target = self._config.target_return
        value = f"{status.mean_return:.1f}" if status.HasField("mean_return") else "-"
        of_target = "" if target is None else f" of {target:g}"
        by_greedy = self._config.evaluation.decides_target
        rate = f"{status.steps_per_second:,.0f}/s"
        score = f"training return {value}{of_target * (not by_greedy)}"
        if not status.HasField("mean_return") and status.HasField("reward_per_step"):
            score = f"reward per step {status.reward_per_step:.3g}"
        if status.HasField("evaluation"):
            score = f"greedy {status.evaluation.mean_return:.1f}{of_target * by_greedy}  {score}"
        return f"{status.env_steps:,} steps  {rate}  {score}  {status.seconds:.0f} s"

    def _fraction_done(self, status: Status) -> float | None:
        """Return how near the nearest limit is, or None if there is no limit."""
        config, fractions = self._config, []
        if config.steps:
            fractions.append(status.env_steps / config.steps)
        if config.max_time:
            fractions.append(status.seconds / config.max_time)
        if config.target_return is not None and status.HasField("mean_return"):
            if self._first_return is None:
                self._first_return = status.mean_return
            if (distance := config.target_return - self._first_return) > 0:
                fractions.append((status.mean_return - self._first_return) / distance)
        return min(1.0, max(0.0, *fractions)) if fractions else None
