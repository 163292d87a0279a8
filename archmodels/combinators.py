"""The loops that models choose with. Each design gets its own answer, whatever the others do.

Torch runs them as they stand here, on as many pairs of a design and a candidate at once as it can. In a kernel they
are real loops. `argmin` and `call` hand a function some of the designs, so it must get all its tensors as arguments.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

import torch
from torch import Tensor

from archmodels.native import loops
from archmodels.native.traced import TRACING, Traced
from archmodels.pytree import TreeSpec, flatten_tree, unflatten_tree
from archmodels.scopes import holding
from archmodels.tensors import distinct_settings

State = TypeVar("State")
Payload = TypeVar("Payload")

OFFERED_PAIRS, COSTED_PAIRS = 1 << 16, 1 << 13  # at once, which bounds torch's memory
REMEMBERED_CALLS, REMEMBERED_DESIGNS = 8, 1024  # of one function; with more designs, no two calls are alike

_WANTED: ContextVar[Tensor | None] = ContextVar("wanted", default=None)  # the designs that are still in a loop
_Calls: TypeAlias = dict[object, deque[tuple[object, "_Tree"]]]  # by function: the arguments' values, and the result
_CALLS: ContextVar[_Calls | None] = ContextVar("calls", default=None)


@contextmanager
def remembering() -> Iterator[None]:
    """Within this, torch does not repeat a recent `call`. A search of a few designs comes back to the same points."""
    calls: _Calls = defaultdict(lambda: deque(maxlen=REMEMBERED_CALLS))
    with holding(_CALLS, calls):
        yield


def _within_wanted(chosen: Tensor) -> Tensor:
    return chosen if (wanted := _WANTED.get()) is None else chosen & wanted


class _Tree(NamedTuple):
    spec: TreeSpec
    leaves: list[Tensor]

    @classmethod
    def of(cls, tree: Any) -> "_Tree":
        leaves: list[Tensor] = []
        spec = flatten_tree(tree, Tensor, leaves)
        return cls(spec, [loops.settled(leaf) for leaf in leaves] if TRACING.get() else leaves)

    @property
    def designs(self) -> int:
        return max((leaf.shape[-1] for leaf in self.leaves if leaf.dim()), default=1)

    @property
    def is_traced(self) -> bool:
        return any(isinstance(leaf, Traced) for leaf in self.leaves)

    @property
    def whole(self) -> Any:
        return unflatten_tree(self.spec, iter(self.leaves))

    def at(self, designs: Tensor) -> Any:
        taken = {id(x): x.index_select(-1, designs) for x in self.leaves if x.dim() and x.shape[-1] > 1}
        return unflatten_tree(self.spec, (taken.get(id(leaf), leaf) for leaf in self.leaves))


def where(chosen: Tensor, this: State, other: State) -> State:
    """Of two trees of one form."""
    these, others = list[Tensor](), list[Tensor]()
    spec, _ = flatten_tree(this, Tensor, these), flatten_tree(other, Tensor, others)
    pairs = zip(these, others, strict=True)
    return unflatten_tree(spec, (a if a is b else torch.where(chosen, a, b) for a, b in pairs))  # type: ignore[no-any-return]


def otherwise(has_one: Tensor, value: State, make: Callable[[], State]) -> State:
    """The value where a design has one, and for the others what `make` gives. Its loops run only for those."""
    wanted = _within_wanted(~has_one)
    if not isinstance(wanted, Traced) and not wanted.any():
        return value
    with holding(_WANTED, wanted):
        return where(has_one, value, make())


def call(function: Callable[..., Payload], *arguments: Any, only: Tensor | None = None) -> Payload:
    """A costly function, on `only` these of the designs that are still in a loop. The others' results mean nothing.

    Designs whose arguments are the same share the work, if in a kernel they are neighbours. A kernel holds the function
    once however often it is called.
    """
    given, wanted = _Tree.of(arguments), _WANTED.get() if only is None else _within_wanted(only)
    with holding(_WANTED, None):
        if (graph := TRACING.get()) and given.is_traced:
            return loops.call(graph, function, *given, torch.ones(1, dtype=torch.bool) if wanted is None else wanted)  # type: ignore[no-any-return]
        with holding(TRACING, None):
            if graph or given.designs == 1:
                return _once(function, given)  # type: ignore[no-any-return]
            return _on_distinct(function, given, wanted)  # type: ignore[no-any-return]


def _once(function: Callable[..., Any], given: _Tree) -> Any:
    calls = _CALLS.get()
    if calls is None or given.designs > REMEMBERED_DESIGNS or not all(leaf.is_cpu for leaf in given.leaves):
        return function(*given.whole)
    key = [(leaf.shape, leaf.dtype, leaf.numpy().tobytes()) for leaf in given.leaves], given.spec
    if (found := next((result for other, result in calls[function] if other == key), None)) is None:
        calls[function].append((key, found := _Tree.of(function(*given.whole))))
    return found.whole


def _on_distinct(function: Callable[..., Any], given: _Tree, wanted: Tensor | None) -> Any:
    chosen = places = torch.arange(given.designs, device=given.leaves[0].device)
    if wanted is not None and (wanted := wanted.expand(given.designs)).any():
        chosen, places = wanted.nonzero()[:, 0], (wanted.cumsum(0) - 1).clamp(min=0)
    which, distinct = distinct_settings([x[..., chosen] for x in given.leaves if x.dim() and x.shape[-1] > 1])
    if len(distinct) == given.designs:
        return _once(function, given)
    return _Tree.of(_once(function, _Tree.of(given.at(chosen[distinct])))).at(which[places])


def argmin(
    cost: Callable[..., tuple[Tensor, Payload]],
    candidates: Tensor,
    *arguments: Any,
    allowed: Callable[..., Tensor] | None = None,
) -> tuple[Tensor, Payload]:
    """The least score of `cost(number, *arguments)` over the numbers below `candidates`, and what came with it.

    Each design has its own count of candidates, and `allowed` is a cheap test that spares the cost of some. Scores
    are compared in float32, and a tie goes to the first. With no candidate the score is infinite, and nothing came.
    """

    def scored(number: Tensor, *arguments: Any) -> tuple[Tensor, Payload]:
        score, payload = cost(number, *arguments)
        return torch.where(score.isnan(), torch.inf, score).float().double(), payload

    allows = allowed or (lambda number, *arguments: number.new_ones(1, dtype=torch.bool))
    graph, wanted, given = TRACING.get(), _WANTED.get(), _Tree.of((candidates, *arguments))
    if wanted is not None and (given.is_traced or not graph):
        given.leaves[0] = torch.where(wanted, candidates, 0.0)
    with holding(_WANTED, None):
        if graph and given.is_traced:
            count, *own = given.whole
            return loops.least(graph, count, lambda n: allows(n, *own), lambda n: scored(n, *own))  # type: ignore[no-any-return]
        with holding(TRACING, None):
            return _least(scored, allows, given)  # type: ignore[no-any-return]


def _least(cost: Callable[..., Any], allowed: Callable[..., Tensor], given: _Tree) -> Any:
    counts = given.leaves[0].expand(given.designs).nan_to_num(0.0).clamp(min=0).ceil().long()
    ends, best = counts.cumsum(0), list[Tensor]()
    is_found = torch.zeros_like(counts, dtype=torch.bool)

    def batches() -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, total := int(ends[-1]), OFFERED_PAIRS):
            pair = torch.arange(start, min(start + OFFERED_PAIRS, total), device=ends.device)
            design = torch.searchsorted(ends, pair, right=True)
            number = (pair - (ends - counts)[design]).double()
            kept = allowed(number, *given.at(design)[1:]).expand(len(pair)).nonzero()[:, 0]
            yield from ((design[some], number[some]) for some in kept.split(COSTED_PAIRS) if len(some))

    for design, number in batches():
        spec, found = _Tree.of(cost(number, *given.at(design)[1:]))
        found = [each.expand(*each.shape[:-1], len(design)) for each in found]
        best = best or [each.new_zeros(*each.shape[:-1], len(counts)) for each in found]
        least = torch.where(is_found, best[0], torch.inf).scatter_reduce(0, design, found[0], "amin")
        wins = (found[0] == least[design]) & (~is_found[design] | (found[0] < best[0][design]))
        places = torch.where(wins, torch.arange(len(design), device=design.device), len(design))
        first = torch.full_like(counts, len(design)).scatter_reduce(0, design, places, "amin")
        is_new, first = first < len(design), first.clamp(max=len(design) - 1)
        best = [torch.where(is_new, new.index_select(-1, first), old) for new, old in zip(found, best, strict=True)]
        is_found = is_found | is_new
    if not best:  # only for the form of what would have come
        spec, best = _Tree.of(cost(counts.new_zeros(1).double(), *given.at(counts.new_zeros(1))[1:]))
    return unflatten_tree(spec, iter([torch.where(is_found, best[0], torch.inf), *best[1:]]))


def scan(
    step: Callable[[State], State], state: State, count: int, until: Callable[[State], Tensor] | None = None
) -> State:
    """`step` applied `count` times to a tree of tensors. An element that meets `until` stays as it is."""

    def going(state: State) -> Tensor:
        rest = ~until(state) if until else _Tree.of(state).leaves[0].new_ones(1, dtype=torch.bool)
        while rest.dim() > 1:
            rest = rest.any(0)
        return _within_wanted(rest)

    def turn(old: tuple[Tensor, State]) -> tuple[Tensor, State]:
        with holding(_WANTED, old[0] if until else _WANTED.get()):
            new = step(old[1])
        new = where(until(old[1]), old[1], new) if until else new
        return going(new), new

    now = going(state), state
    if (graph := TRACING.get()) and (found := loops.repeat(graph, turn, now, count)):
        return found[1]  # type: ignore[no-any-return]
    now = _Tree.of(now).whole
    with holding(TRACING, None):
        for _ in range(count):
            if not now[0].any():
                break
            now = turn(now)
    return now[1]


class Bracket(NamedTuple):
    """About the place where a function rises through 0. Where it does not, both ends are the nearer end."""

    low: Tensor
    high: Tensor
    at_low: Tensor  # the function's value, which is at most 0 unless it is positive throughout
    at_high: Tensor

    @property
    def root(self) -> Tensor:
        share = (self.at_low / (self.at_low - self.at_high)).nan_to_num(0.0, 0.0, 0.0)
        return self.low + (self.high - self.low) * share.clamp(0, 1)


def solve(
    f: Callable[[Tensor], Tensor],
    low: Tensor,
    high: Tensor,
    at_low: Tensor | None = None,
    at_high: Tensor | None = None,
    *,
    tolerance: float = 1e-4,
    whole: bool = False,
    count: int = 24,
) -> Bracket:
    """Narrows positive ends until they are within `tolerance` of each other, or are neighbours if they are `whole`.

    It takes chords, by the Illinois rule, and halves the ends' ratio where one end has moved three times in a row.
    Its values at the ends may be given, with NaN where they are not known.
    """

    def least_step(x: Tensor) -> Tensor:
        return torch.floor(x * tolerance).clamp(min=1) if whole else x * tolerance

    def narrowed(state: tuple[Bracket, Tensor]) -> tuple[Bracket, Tensor]:
        (low, high, at_low, at_high), streak = state  # how often in a row the high end has moved, or minus the low
        chord = Bracket(low, high, at_low / streak.clamp(min=1), at_high / (-streak).clamp(min=1)).root
        x = torch.where((streak.abs() > 2) | at_high.isinf(), torch.sqrt(low * high), chord)
        x = torch.floor(x + 0.5) if whole else x
        margin = least_step(low) if whole else least_step(low) / 2
        x = torch.minimum(torch.maximum(x, low + margin), high - margin)
        x = torch.where(at_high.isnan(), high, torch.where(at_low.isnan(), low, x))
        value = f(x).nan_to_num(torch.inf, torch.inf, -torch.inf)
        over = value > 0
        streak = torch.where(over, streak.clamp(min=0) + 1, streak.clamp(max=0) - 1) * ~(
            at_low.isnan() | at_high.isnan()
        )
        moves_low, moves_high = ~over | (x == low), over | (x == high)
        ends = torch.where(moves_low, x, low), torch.where(moves_high, x, high)
        return Bracket(*ends, torch.where(moves_low, value, at_low), torch.where(moves_high, value, at_high)), streak

    def is_narrow(state: tuple[Bracket, Tensor]) -> Tensor:
        low, high, at_low, at_high = state[0]
        return ~(at_low.isnan() | at_high.isnan()) & (high - low <= least_step(low))

    unknown = low.new_full((1,), torch.nan)
    start = Bracket(low, high, unknown if at_low is None else at_low, unknown if at_high is None else at_high)
    if at_high is not None:
        start = where(at_high <= 0, Bracket(high, high, at_high, at_high), start)
    if at_low is not None:
        start = where((at_low > 0) | ((low == high) & ~at_low.isnan()), Bracket(low, low, at_low, at_low), start)
    return scan(narrowed, (start, low.new_zeros(1)), count, is_narrow)[0]
