"""A run's progress on stderr: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from explorer.cli.output import console, tell

Report = Callable[[int, int], None]  # designs done, designs in all

LOG_STEPS = 10
LONGEST_SILENCE_S = 30


@contextmanager
def show_progress() -> Iterator[Report]:
    screen = console(stderr=True)
    if not screen.is_interactive:
        yield _log_lines()
        return
    count = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), TaskProgressColumn(), count, TimeElapsedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=screen, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, description=_count(done, total))


def _log_lines() -> Report:
    started_s = shown_s = time.monotonic()
    shown_step = -1

    def report(done: int, total: int) -> None:
        nonlocal shown_s, shown_step
        now_s, share = time.monotonic(), done / total if total else 1.0
        step = int(LOG_STEPS * share)
        if step > shown_step or now_s - shown_s > LONGEST_SILENCE_S:
            shown_s, shown_step = now_s, step
            bar = ("#" * step).ljust(LOG_STEPS, ".")
            tell(f"[{bar}] {int(100 * share):3}%  {_count(done, total)}  {now_s - started_s:.0f} s")

    return report


def _count(done: int, total: int) -> str:
    return f"{done:,} of {total:,} designs"
