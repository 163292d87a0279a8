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
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

Item = TypeVar("Item")

QUIET_S = 2.0  # before the first line, and between a log's lines
REDRAW_S = 0.25
SWITCH = "ARCHSWEEP_PROGRESS"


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


@dataclass
class _Display:
    tasks: list[Task] = field(default_factory=list)
    ended: threading.Event = field(default_factory=threading.Event)

    def __str__(self) -> str:
        """A command and the call that it makes have one name, which is said once."""
        tasks = list(self.tasks)
        return ": ".join(map(str, {task.text or id(task): task for task in tasks}.values()))

    def draw(self) -> None:
        started_s, width, pause_s = time.monotonic(), 0, QUIET_S
        with suppress(OSError, ValueError, AttributeError):  # standard error is closed, or there is none
            stream = sys.stderr
            redraws = stream.isatty() or "ipykernel" in sys.modules
            while not self.ended.wait(pause_s):
                line = f"[{time.monotonic() - started_s:.0f} s] {self}"
                if redraws:  # the cursor goes back, so that a warning writes over the line
                    line, pause_s = line[: shutil.get_terminal_size((160, 1)).columns - 1], REDRAW_S
                    line, width = line.ljust(width) + "\r", len(line)
                print(line, end="" if redraws else "\n", file=stream, flush=True)
            if width:
                print(" " * width, end="\r", file=stream, flush=True)


_DISPLAY: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def working(text: str, unit: str = "") -> Iterator[Task]:
    """Around a public call, or as its decorator. Call what it gives with the units done and their total. It nests."""
    if _DISPLAY.get() or os.environ.get(SWITCH) == "off":
        with step(text, unit) as task:
            yield task
        return
    display = _Display([Task(text, unit)])
    token, thread = _DISPLAY.set(display), threading.Thread(target=display.draw, daemon=True)
    thread.start()
    try:
        yield display.tasks[0]
    finally:
        _DISPLAY.reset(token)
        display.ended.set()
        thread.join()


@contextmanager
def step(text: str, unit: str = "") -> Iterator[Task]:
    """A part of the work, which shows only within `working`, and so never in a sweep's other processes."""
    task, tasks = Task(text, unit), (_DISPLAY.get() or _Display()).tasks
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
