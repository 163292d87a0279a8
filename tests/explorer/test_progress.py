import io
import sys
import time

import pytest

from explorer import progress
from explorer.progress import counted, step, working


class Screen(io.StringIO):
    is_terminal = False

    def isatty(self):
        return self.is_terminal

    def wait_for(self, text):
        deadline = time.monotonic() + 20
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.005)


def watched(monkeypatch, quiet_s=0.01):
    monkeypatch.setattr(progress, "QUIET_S", quiet_s)
    monkeypatch.setattr(progress, "REDRAW_S", 0.005)
    monkeypatch.delenv(progress.SWITCH, raising=False)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    return screen


def test_a_step_that_reports_nothing_is_still_shown_with_what_it_is_part_of(monkeypatch):
    screen = watched(monkeypatch)
    with working("fit"), working("fit"):
        for _ in counted("abc", "rows"):
            with step("compiling"):
                screen.wait_for("] fit: 0 of 3 rows: compiling\n")


def test_a_terminal_gets_one_line_which_is_wiped_at_the_end(monkeypatch):
    screen = watched(monkeypatch)
    screen.is_terminal = True
    with pytest.raises(KeyError), working("run", "designs") as task:
        task(5, 2000)
        screen.wait_for("run 5 of 2,000 designs")
        raise KeyError
    *drawn, wiped, rest = screen.getvalue().split("\r")
    assert "\n" not in screen.getvalue() and (wiped, rest) == (" " * len(drawn[-1].rstrip()), "")


def test_a_quick_call_a_lone_step_and_the_switch_print_nothing(monkeypatch):
    screen = watched(monkeypatch, quiet_s=60)
    with working("quick"):
        pass
    monkeypatch.setattr(progress, "QUIET_S", 0.001)
    with step("in a worker"):
        time.sleep(0.3)
    monkeypatch.setenv(progress.SWITCH, "off")
    with working("switched off"):
        time.sleep(0.3)
    assert screen.getvalue() == ""
