"""What a long call is doing, on standard error: one line that is redrawn on a terminal or in Jupyter, and else a log.

A thread draws it, so even a single long step is never silent, and a quick call prints nothing.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")

QUIET_S = 2.0  # before the first line, and between a log's lines
REDRAW_S = 0.25
SWITCH = "ARCHSWEEP_PROGRESS"
NO_STREAM = (OSError, ValueError, AttributeError)  # standard error is closed, or there is none


@dataclass(eq=False)
class Task:
    text: str
    unit: str = ""
    done: int = 0
    total: int = 0
    first: tuple[float, int] | None = None  # when it first made headway, and to where: a resumed run starts part done

    def __call__(self, done: int, total: int) -> None:
        if self.total and not self.first:
            self.first = time.monotonic(), done
        self.done, self.total = done, total

    def __str__(self) -> str:
        if not self.total:
            return self.text
        count = f"{self.text} {self.done:,} of {self.total:,} {self.unit}".strip()
        if not (self.first and self.first[1] < self.done < self.total):
            return count
        left_s = (time.monotonic() - self.first[0]) * (self.total - self.done) / (self.done - self.first[1])
        return f"{count} (about {left_s:,.0f} s left)"


@dataclass(eq=False)
class _Display:
    tasks: list[Task] = field(default_factory=list)
    started_s: float = field(default_factory=time.monotonic)
    drawn_s: float = 0.0
    width: int = 0  # of the line that is to be wiped
    lock: threading.Lock = field(default_factory=threading.Lock)
    context: Context = field(default_factory=copy_context)  # by which Jupyter knows the cell

    def draw(self) -> None:
        with self.lock, suppress(*NO_STREAM):
            tasks, elapsed_s = list(self.tasks), time.monotonic() - self.started_s
            redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
            if not tasks or elapsed_s < QUIET_S + self.drawn_s * (not redraws):
                return
            # A command and the call that it makes have one name, which is said once.
            distinct = {task.text or id(task): task for task in tasks}.values()
            line, self.drawn_s = f"[{elapsed_s:.0f} s] {': '.join(filter(None, map(str, distinct)))}", elapsed_s
            if redraws:  # the cursor goes back, so that a warning writes over the line
                line = line[: shutil.get_terminal_size((160, 1)).columns - 1]
                line, self.width = line.ljust(self.width), len(line)
            print(line, end="\r" if redraws else "\n", file=sys.stderr, flush=True)

    def end(self) -> None:
        with self.lock, suppress(*NO_STREAM):
            self.tasks = []
            if self.width:
                print(" " * self.width, end="\r", file=sys.stderr, flush=True)


class _Watcher:
    """One for the process, since starting a thread would add a sixth to the quickest calls."""

    def __init__(self) -> None:
        self.displays: list[_Display] = []
        self.has_work = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while self.has_work.wait():
            time.sleep(REDRAW_S)
            self.has_work.clear()
            for display in list(self.displays):
                self.has_work.set()
                display.context.run(display.draw)


@cache
def _watcher(process: int) -> _Watcher:
    """A forked process has none of its parent's threads."""
    return _Watcher()


_DISPLAY: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def working(text: str, unit: str = "") -> Iterator[Task]:
    """Around a public call, or as its decorator. Call what it gives with the units done and their total. It nests."""
    if _DISPLAY.get() or os.environ.get(SWITCH) == "off":
        with step(text, unit) as task:
            yield task
        return
    watcher, display = _watcher(os.getpid()), _Display([Task(text, unit)])
    token = _DISPLAY.set(display)
    watcher.displays.append(display)
    watcher.has_work.set()
    try:
        yield display.tasks[0]
    finally:
        _DISPLAY.reset(token)
        watcher.displays.remove(display)
        display.end()


@contextmanager
def step(text: str, unit: str = "") -> Iterator[Task]:
    """A part of the work, which shows only within `working`, and so never in a sweep's other processes."""
    task, tasks = Task(text, unit), display.tasks if (display := _DISPLAY.get()) else []
    tasks.append(task)
    try:
        yield task
    finally:
        tasks.remove(task)


def counted(items: Collection[Item], unit: str) -> Iterator[Item]:
    """The items, as a step that counts them."""
    with step("", unit) as task:
        for done, item in enumerate(items):
            task(done, len(items))
            yield item
