"""A graph as one kernel, in the C++ of prelude.h, which a CPU's compiler and NVRTC both take.

No number is written into it. They are in two tables, so a kernel serves any values of the knobs that designs share.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodels.native.errors import CompileUnavailable
from archmodels.native.graph import Node
from archmodels.native.routines import DRIVERS, Routine
from archmodels.native.schedule import Loop, Step, schedule

INDEX_MASK = 63  # the low bits of a time that carry its candidate's number
THREADS = 128  # in a CUDA block
MAX_OPERATIONS = 100_000  # beyond which a compiler takes minutes
HEADERS = ("prelude.h", "drivers.h")
OPERAND = re.compile(r"(AT\(\w+\)|wide|narrows)\[[^]]*]")
OPERAND_TYPES = {"AT(Narrow": "Narrow *", "AT(": "Wide *", "wide": "double", "narrows": "float"}
SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}

FRAME = """\
const int INDEX_MASK = {index_mask}, THREADS = {threads};
#define COMPACT {compact:d}
{prelude}
{shared_steps}
struct Inputs {{ const double *at[{inputs}]; long long length[{inputs}]; }};

KERNEL run(long long designs, const Inputs inputs, double *__restrict__ outputs,
           const double *__restrict__ wides, const float *__restrict__ floats) {{
CONSTANTS(wides, floats)
EACH_BLOCK {{
KEPT({arrays})
const int candidate = 0;
{routines}
routine0(designs - start < BLOCK ? designs - start : BLOCK);
}}
LEAVE_VECTORS;
}}
"""


class Source(NamedTuple):
    text: str
    wide: NDArray[np.float64]  # its constants
    narrow: NDArray[np.float32]
    inputs: list[int]  # the places of those that it reads, each [rows, 1 or D]. Its outputs are the rows of one table


def source_of(kernel: Routine, *, compact: bool) -> Source:
    """A `compact` one shares its steps, which takes a third of the time to build and runs at half the speed."""
    writer = _Writer(compact)
    writer.routine(kernel)
    routines = "\n".join(writer.lines)
    # Inlined at each of its uses, a step's cost would make a GPU's kernel ten times as long.
    often = {name for name, uses in Counter(re.findall(r"routine\d+", routines)).items() if uses > 2}
    routines = re.sub(r"ROUTINE\((\w+)\)", lambda found: found[0] + " APART" * (found[1] in often), routines)
    text = FRAME.format(
        index_mask=INDEX_MASK,
        threads=THREADS,
        compact=compact,
        prelude="".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in HEADERS),
        shared_steps="\n".join(f"SHARED void {name}{text}" for text, name in writer.shared_steps.items()),
        inputs=max(1, len(writer.inputs)),
        arrays="\n".join(writer.declarations),
        routines=routines,
    )
    with np.errstate(over="ignore"):
        return Source(text, np.array(writer.wide), np.array(writer.narrow, dtype=np.float32), writer.inputs)


def _type(node: Node) -> str:
    return "Narrow" if node.narrow else "Wide"


class _Arrays:
    """Where a value is kept for later steps. An array is used again once its value is dead, to stay in the cache."""

    def __init__(self, routine: Routine, loops: Sequence[Loop], number: int) -> None:
        self.number = number
        self._steps: list[tuple[Step, tuple[Loop, ...]]] = []
        self._spans: dict[Loop, tuple[int, int]] = {}
        for loop in loops:
            self._walk(loop, ())
        home = {node: place for place, (step, _) in enumerate(self._steps) for node in step.nodes}
        if len(home) > MAX_OPERATIONS:
            raise CompileUnavailable(
                f"the kernel would have {len(home):,} operations, and {MAX_OPERATIONS:,} is the limit"
            )
        lives: dict[Node, tuple[int, int]] = {}
        self.has_rows: set[Node] = set()
        for place, (step, around) in enumerate(self._steps):
            for node in (operand for reader in step.nodes for operand in reader.operands):
                if home.get(node, place) != place and node.operation not in DRIVERS:
                    own = self._steps[home[node]][1]
                    first = min(
                        [home[node], *(self._spans[loop][0] for loop in own if loop not in around and loop.turns > 1)]
                    )
                    last = max(
                        [place, *(self._spans[loop][1] for loop in around if loop not in own and loop.turns > 1)]
                    )
                    lives[node] = (
                        min(first, lives.get(node, (first, last))[0]),
                        max(last, lives.get(node, (first, last))[1]),
                    )
                    if own[0] is not around[0] and node.rows > 1:
                        self.has_rows.add(node)
        self.declarations = [f"Block p{number}[{routine.rows_taken + 1}], r{number}[{routine.rows_given + 1}];"]
        self.names = dict.fromkeys(routine.results.values(), f"r{number}")
        for node in (node for node in home if node.operation in DRIVERS):
            self.names[node] = f"s{number}_{node.number}"
            self.declarations.append(f"Block {self.names[node]}[{node.detail.routines[-1].rows_given + 1}];")
        self._share(lives)

    def _walk(self, loop: Loop, around: tuple[Loop, ...]) -> None:
        first = len(self._steps)
        for part in loop.body:
            if isinstance(part, Loop):
                self._walk(part, (*around, loop))
            else:
                self._steps.append((part, (*around, loop)))
        self._spans[loop] = first, len(self._steps) - 1

    def _share(self, lives: dict[Node, tuple[int, int]]) -> None:
        events = [(place, ends, node.number, node) for node, life in lives.items() for ends, place in enumerate(life)]
        free: dict[tuple[str, int], list[str]] = defaultdict(list)
        for _, ends, _, node in sorted(events):
            real, rows = kind = _type(node), node.rows if node in self.has_rows else 1
            if ends:
                free[kind].append(self.names[node])
            elif free[kind]:
                self.names[node] = free[kind].pop()
            else:
                self.names[node] = f"{real}{self.number}_{len(self.declarations)}"
                self.declarations.append(f"{real} {self.names[node]}[{rows}][COUNT({real})];")

    def block(self, node: Node, row: str = "row") -> str:
        if node.operation not in ("parameter", "result", "kept"):
            return f"AT({self.names[node]})[{row if node in self.has_rows else 0}]"
        name = f"p{self.number}" if node.operation == "parameter" else self.names.get(node)
        return f"AT({name or self.names[node.operands[0]]})[{node.detail}{f' + {row}' * (node.rows > 1)}]"


class _Writer:
    arrays: _Arrays  # of the routine that is being written

    def __init__(self, compact: bool) -> None:
        self.compact, self.shared_steps = compact, dict[str, str]()
        self.wide: list[float] = [0.0]
        self.narrow: list[float] = [0.0]
        self.inputs: list[int] = []
        self.declarations: list[str] = []
        self.lines: list[str] = []
        self._offsets: dict[Node, int] = {}
        self._lookup_tables: dict[bytes, int] = {}
        self._numbers: dict[Routine, int] = {}

    def routine(self, routine: Routine) -> int:
        """Writes it once, after those that it runs, and gives its number."""
        if routine not in self._numbers:
            number = self._numbers[routine] = len(self._numbers)
            loops, around = schedule(list(routine.results.values()), self.compact), getattr(self, "arrays", None)
            self.arrays = _Arrays(routine, loops, number)
            body = [line for loop in loops for line in self.loop(loop)]
            self.lines += [
                f"ROUTINE(routine{number}) {{" if number else "const auto routine0 = [&](int live) PLAIN {",
                *body,
                "};",
            ]
            self.declarations += self.arrays.declarations
            self.arrays = around or self.arrays
        return self._numbers[routine]

    def loop(self, loop: Loop) -> Iterator[str]:
        counter = "candidate" if loop.search else "row"
        if loop.search:
            yield f"start_search({self.arrays.block(loop.search)});"
        yield f"AS_WRITTEN for (int {counter} = 0; {counter} < {loop.turns}; {counter}++) {{"
        if loop.search:
            yield f"if (wide[{self._table(_repeats(loop))} + row * {loop.turns} + candidate]) continue;"
        for place, part in enumerate(loop.body):
            if loop.search and place == loop.steps_to_fit and loop.search.operands[0].operation != "constant":
                yield f"if (!any_design({self.arrays.block(loop.search.operands[0])}, live)) continue;"
            elif loop.search and place == 0 and loop.search.operands[0].operation == "constant":
                yield f"if (!{self._number(loop.search.operands[0])}) continue;"
            yield from self.loop(part) if isinstance(part, Loop) else self._step(part.nodes)
        yield "}"

    def _step(self, nodes: list[Node]) -> Iterator[str]:
        node = nodes[0]
        if node.operation == "input":
            place = self._input(node)
            yield f"load({self.arrays.block(node)}, inputs.at[{place}], inputs.length[{place}], row, start, live);"
        elif node.operation in DRIVERS:
            yield from self._driver(node)
        elif node.operation == "lookup":
            row = f" + row * {node.detail.shape[1]}" * (len(node.detail) > 1)
            table = f"wide + {self._lookup_table(node.detail)}{row}"
            yield f"look_up({self.arrays.block(node)}, {table}, {self.arrays.block(node.operands[0])}, live);"
        elif node.operation == "store":
            address = f"outputs + ({node.detail} + row) * designs + start"
            yield f"store({address}, {self.arrays.block(node.operands[0])}, live);"
        elif node.operation == "gather":
            yield from self._gather(node)
        else:
            text = "\n".join(self._formulas(nodes))
            yield self._shared(text) if self.compact else f"STEP {text} END"

    def _driver(self, node: Node) -> Iterator[str]:
        """Each routine comes with the place of every row of its arguments."""
        arguments, given = iter(node.operands[1:]), []
        yield "{"
        for routine in node.detail.routines:
            number, pairs = self.routine(routine), zip(routine.parameters.values(), arguments, strict=False)
            rows = [self.arrays.block(each, str(row)) for own, each in pairs for row in range(own.rows)]
            yield f"TABLE Wide *const from{number}[] = {{{', '.join([*rows, '0'])}}};"
            table = f"from{number}, {routine.rows_taken}, AT(p{number}), AT(r{number}), {routine.rows_given}"
            given.append(f"Rows{{{table}}}, routine{number}")
        control = node.detail.turns if node.operation == "scan" else self.arrays.block(node.operands[0])
        yield f"{node.operation}(live, {control}, {', '.join(given)}, AT({self.arrays.names[node]})); }}"

    def _input(self, node: Node) -> int:
        if node.detail not in self.inputs:
            self.inputs.append(node.detail)
        return self.inputs.index(node.detail)

    def _gather(self, node: Node) -> Iterator[str]:
        sources, rows = (self._table(column) for column in zip(*node.detail, strict=True))
        target, row = self.arrays.block(node), f"int(wide[{rows} + row])"
        yield f"switch (int(wide[{sources} + row])) {{"
        for place, source in enumerate(node.operands):
            if source.operation == "constant":
                number = self._number(source)
                yield f"  case {place}: fill({target}, {number}, {str(source.is_truth).lower()}); break;"
            else:
                yield f"  case {place}: copy({target}, {self.arrays.block(source, row)}); break;"
        yield "}"

    def _formulas(self, nodes: list[Node]) -> Iterator[str]:
        names: dict[Node, str] = {}
        real = _type(nodes[0])
        yield f"EACH({real}) {{"
        for node in nodes:
            formula = self._formula(node, names)
            names[node] = f"v{len(names)}"
            yield f"  const {real} {names[node]} = {formula};"
            if node in self.arrays.names:
                yield f"  {self.arrays.block(node)}[i] = {names[node]};"
        yield "}"

    def _shared(self, step: str) -> str:
        """A call of the function that all such steps share, with its arrays and numbers as arguments."""
        given: dict[str, str] = {}
        body = OPERAND.sub(lambda found: given.setdefault(found[0], f"x{len(given)}"), step)
        types = (next(kind for start, kind in OPERAND_TYPES.items() if each.startswith(start)) for each in given)
        parameters = "".join(f", {kind} {name}" for kind, name in zip(types, given.values(), strict=True))
        name = self.shared_steps.setdefault(
            f"(int live, int row, int candidate{parameters}) {{ {body} }}", f"step{len(self.shared_steps)}"
        )
        return f"{name}(live, row, candidate, {', '.join(given)});"

    def _formula(self, node: Node, names: dict[Node, str]) -> str:
        operation, first = node.operation, node.operands[0]
        if operation in ("narrow", "index_of"):
            return f"{operation}({self.arrays.block(first)}, i)"
        if operation == "row":
            return f"{self.arrays.block(first, str(node.detail))}[i]"
        operands = [names.get(operand) or self._read(operand) for operand in node.operands]
        if operation in ("kept", "same"):
            return operands[0]
        if operation == "reduce":
            return f"row ? {_call(node.detail, [self._read(node), *operands])} : {operands[0]}"
        if operation == "argmin":
            return _call("better", [self._read(node), *operands, "candidate"])
        return _call(operation, operands)

    def _read(self, node: Node) -> str:
        if node.operation != "constant":
            return f"{self.arrays.block(node)}[i]"
        return f"truth_of(all_of({self._number(node)}))" if node.is_truth else f"all_of({self._number(node)})"

    def _number(self, node: Node) -> str:
        if node not in self._offsets:
            self._offsets[node] = self._table(node.detail.T.flatten().tolist(), node.narrow)
        row = f" + row * {len(node.detail)}" * (node.rows > 1)
        return f"{'narrows' if node.narrow else 'wide'}[{self._offsets[node]}{row}{' + candidate' * node.by_candidate}]"

    def _lookup_table(self, numbers: NDArray[np.float64]) -> int:
        """A large one is read in several places."""
        if (key := numbers.tobytes()) not in self._lookup_tables:
            self._lookup_tables[key] = self._table(numbers.flatten().tolist())
        return self._lookup_tables[key]

    def _table(self, numbers: Sequence[float], narrow: bool = False) -> int:
        table = self.narrow if narrow else self.wide
        table.extend(numbers)
        return len(table) - len(numbers)


def _repeats(search: Loop) -> list[float]:
    """For each row and candidate, whether an earlier one has all the same numbers, as tiles wider than a matrix do."""
    assert search.search
    nodes = (node for step in search.body if isinstance(step, Step) for node in step.nodes)
    tables = [
        each.detail for node in nodes for each in node.operands if each.operation == "constant" and each.by_candidate
    ]
    shape = (search.turns, search.search.rows)
    numbers = np.stack([np.broadcast_to(table, shape) for table in (0.0, *tables)], axis=2).swapaxes(0, 1)
    repeats = np.ones(shape[::-1])
    for row, candidates in zip(repeats, numbers, strict=True):
        row[list({each.tobytes(): place for place, each in reversed(list(enumerate(candidates)))}.values())] = 0
    return list(repeats.flatten())


def _call(operation: str, operands: Sequence[str]) -> str:
    return f" {SIGNS[operation]} ".join(operands) if operation in SIGNS else f"{operation}({', '.join(operands)})"
