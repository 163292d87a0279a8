"""The combinators give what a plain loop over one design gives, in torch and in both forms of a kernel."""

import math

import pytest
import torch

from archmodels import native
from archmodels.combinators import argmin, call, otherwise, remembering, scan, solve
from archmodels.native import calls, cuda, library

NUMBERS = torch.tensor([1, 2, 12, 97, 360, 1024, 0, 12, 729, *range(100, 230)], dtype=torch.float64)


@pytest.fixture(params=["torch", "kernel"])
def run(request, either_form, monkeypatch):
    monkeypatch.setattr(calls, "_compare", lambda *arguments: None)
    job = native.Job(1, insists=True)

    def through_kernel(function, *arguments):
        return calls._through_kernel(function, arguments, job, native.Effort(), None)

    return through_kernel if request.param == "kernel" else lambda function, *arguments: function(*arguments)


def most_even_box(volume):
    def divides(number, whole, *_):
        return whole % (number + 1) == 0

    def second(number, area, a):
        b = number + 1
        return a + b + area / b, torch.stack(torch.broadcast_tensors(a, b))

    def first(number, whole):
        return argmin(second, whole / (number + 1), whole / (number + 1), number + 1, allowed=divides)

    return argmin(first, volume, volume, allowed=divides)


@pytest.mark.parametrize("designs", [slice(None), slice(4, 5)], ids=["many", "one"])
def test_nested_searches_take_the_first_best_with_its_payload(run, designs):
    score, sides = run(most_even_box, NUMBERS[designs])
    for volume, edges, (a, b) in zip(map(int, NUMBERS[designs]), score.tolist(), sides.T.tolist(), strict=True):
        divisors = [n for n in range(1, volume + 1) if volume % n == 0]
        boxes = [(x + y + volume / x / y, x, y) for x in divisors for y in divisors if volume % (x * y) == 0]
        assert (edges, a, b) == min(boxes) if boxes else edges == math.inf


def collatz_steps(start):
    def step(state):
        number, steps = state
        return torch.where(number % 2 == 0, number / 2, 3 * number + 1), steps + 1

    return scan(step, (torch.stack([start, start + 1]), start.new_zeros(1)), 100, lambda state: state[0] <= 1)[1]


def test_a_scan_stops_each_element_by_itself_and_all_at_its_count(run):
    def steps(number):
        return 0 if number <= 1 else 1 + steps(3 * number + 1 if number % 2 else number // 2)

    assert run(collatz_steps, NUMBERS).tolist() == [[min(100, steps(int(n) + up)) for n in NUMBERS] for up in (0, 1)]


def test_solve_finds_a_root_or_the_nearer_end(run):
    def roots(square):
        low, high = square.new_full((1,), 1.2), square.new_full((1,), 30.0)
        whole = solve(lambda x: x * x - square, low.floor(), high, whole=True)
        return solve(lambda x: x * x - square, low, high).root, whole.low

    real, whole = run(roots, NUMBERS)
    torch.testing.assert_close(real, NUMBERS.sqrt().clamp(1.2, 30), rtol=1e-7, atol=0)
    assert whole.tolist() == [min(max(math.isqrt(int(n)), 1), 30) for n in NUMBERS]


def cube(x):
    return x * x * x


def two_calls(x):
    return otherwise(x > 150, call(cube, x), lambda: call(cube, x + 1) + call(cube, x % 3))


def test_a_call_gives_each_design_its_own_result_whoever_shares_it(run):
    assert run(two_calls, NUMBERS).tolist() == [n**3 if n > 150 else (n + 1) ** 3 + (n % 3) ** 3 for n in NUMBERS]


def test_torch_runs_a_call_once_for_each_distinct_design_that_wants_it():
    met = []
    call(lambda x: met.extend(x.tolist()) or x, NUMBERS % 5, only=NUMBERS % 5 > 1)
    assert sorted(met) == [2, 3, 4]


def test_a_kernel_holds_a_loop_and_a_called_function_once_and_nvrtc_builds_it(monkeypatch):
    def long_loop(x):
        return most_even_box(x), scan(lambda y: call(grown, call(grown, y)), x, 1000)

    def grown(x):
        return x.exp()

    sources = []
    monkeypatch.setattr(library, "launcher", lambda source: sources.append(source.text) or (lambda *arguments: None))
    monkeypatch.setattr(calls, "_compare", lambda *arguments: None)
    with native.compiling(job := native.Job(10**9, insists=True)):
        calls._through_kernel(long_loop, (NUMBERS,), job, native.Effort(), None)
    assert sources[0].partition("KERNEL run")[2].count("exp_of(") == 1
    assert cuda.compile_for(sources[0], "sm_90").registers > 0


def test_a_search_does_not_repeat_a_call_with_the_same_values():
    seen = []

    def doubled(x, sign):
        seen.append(x.tolist())
        return {"y": 2 * sign * x}

    def asked(*values, sign=1):
        return call(doubled, torch.tensor(values), sign)

    with remembering():
        asked(1.0, 2.0).clear()  # a caller may change what it gets
        found = [asked(1.0, 2.0), asked(1.0, 3.0), asked(1.0, 2.0, sign=-1)]
    assert [each["y"].tolist() for each in found] == [[2, 4], [2, 6], [-2, -4]] and len(seen) == 3
    assert asked(1.0, 2.0) and len(seen) == 4
