"""C++ that runs recorded steps over [rows, columns] tensors, a block of columns at a time."""

from collections import defaultdict
from collections.abc import Sequence

from archmodels.native.trace import EXPRESSIONS, SCALAR_ONLY, Operand, Step

INDEX_MASK = 63  # the low bits of a time that carry its candidate's number
LOOP_STEPS = 32  # a processor overlaps the turns of a short loop, and so hides each one's chain of dependent steps

FRAME = """
typedef {real} real;
#define F(name) __builtin_##name{suffix}
#define LARGEST {largest}
#define EACH _Pragma("omp simd") for (int i = 0; i < BLOCK; i++)
const int BLOCK = 64, INPUTS = {inputs}, OUTPUTS = {outputs}, READ[] = {{{read}}};
struct View {{ double *data; long long row_step, column_step; }};

extern "C" void run(long long rows, long long columns, const View *views, const double *tiles, int candidates) {{
  alignas(64) real x[INPUTS][BLOCK], y[OUTPUTS + 1][BLOCK], kept[{kept} + 1][BLOCK];
  for (long long start = 0; start < columns; start += BLOCK) {{
    const int count = columns - start < BLOCK ? columns - start : BLOCK;
    for (long long row = 0; row < rows; row++) {{
      for (const int j : READ) {{
        const View view = views[j];
        if (!view.row_step && (row || (start && !view.column_step))) continue;  // as it was
        const double *from = view.data + row * view.row_step + start * view.column_step;
        if (!view.column_step) {{ const real value = *from; EACH x[j][i] = value; }}
        else if (view.column_step == 1 && count == BLOCK) {{
          EACH x[j][i] = from[i];
          for (int i = 0; i < BLOCK; i += 8) __builtin_prefetch(from + BLOCK + i);
        }} else for (int i = 0; i < BLOCK; i++) x[j][i] = from[(i < count ? i : 0) * view.column_step];
      }}
{body}
      for (int j = 0; j < OUTPUTS; j++) {{
        const View view = views[INPUTS + j];
        if (row && !view.row_step) continue;
        double *to = view.data + row * view.row_step + start * view.column_step;
        if (!view.column_step) *to = y[j][0];
        else if (view.column_step == 1 && count == BLOCK) {{ EACH to[i] = y[j][i]; }}
        else for (int i = 0; i < count; i++) to[i * view.column_step] = y[j][i];
      }}
    }}
  }}
}}
"""
SEARCH = """
{fixed}
alignas(64) int best[BLOCK];
EACH best[i] = 0x7f800000;  // an infinite time, and the first candidate
for (int t = 0; t < candidates; t++) {{
const real {tile};
{fit}
int any_fits = 0;
_Pragma("omp simd reduction(|:any_fits)") for (int i = 0; i < BLOCK; i++) any_fits |= y[0][i] != 0;
if (!any_fits) continue;
{time}
EACH {{
  int bits;
  __builtin_memcpy(&bits, &y[1][i], sizeof bits);
  bits = (bits & ~{mask}) | t;
  best[i] = (y[0][i] != 0) & (bits < best[i]) ? bits : best[i];
}}
}}
for (int j = 0; j < OUTPUTS; j++)
  for (int i = 0; i < BLOCK; i++) y[j][i] = tiles[j * candidates + (best[i] & {mask})];
"""
FIXED, FIT, TIME = range(3)  # what no tile affects; what tells whether a tile fits; and the rest

Loop = tuple[int, int]  # one of those three phases, and a place in it


def elementwise_source(steps: Sequence[Step], inputs: int, outputs: Sequence[Operand]) -> str:
    loops = _Loops(steps, inputs, outputs, tile_fields=0)
    sizes = loops.sizes | {"outputs": len(outputs)}
    return FRAME.format(real="double", suffix="", largest="__DBL_MAX__", body=loops.text(FIXED), **sizes)


def search_source(steps: Sequence[Step], inputs: int, tile_fields: int, fits: Operand, time: Operand) -> str:
    """The last inputs are a tile's. A candidate that fits no column of a block is not timed."""
    loops = _Loops(steps, inputs, [fits, time], tile_fields)
    tile = ", ".join(f"tile{j} = tiles[{j} * candidates + t]" for j in range(tile_fields))
    body = SEARCH.format(
        tile=tile, fixed=loops.text(FIXED), fit=loops.text(FIT), time=loops.text(TIME), mask=INDEX_MASK
    )
    sizes = loops.sizes | {"outputs": tile_fields}
    return FRAME.format(real="float", suffix="##f", largest="__FLT_MAX__", body=body, **sizes)


def reached(steps: Sequence[Step], outputs: Sequence[Operand]) -> list[int]:
    """The steps that these outputs need, in order."""
    needed = {output for output in outputs if isinstance(output, int)}
    for number in reversed(range(len(steps))):
        if number in needed:
            needed.update(operand for operand in steps[number].operands if isinstance(operand, int))
    return sorted(needed)


class _Loops:
    """Deals steps into short loops that can be vectorized. A value that a later loop reads is kept in an array."""

    def __init__(self, steps: Sequence[Step], inputs: int, outputs: Sequence[Operand], tile_fields: int) -> None:
        self._steps, self._inputs, self._first_tile_field = steps, inputs, inputs - tile_fields
        self._loop_of: dict[Operand, Loop] = {
            number: (FIT if number >= self._first_tile_field else FIXED, 0) for number in range(inputs)
        }
        self._members: dict[Loop, list[int]] = defaultdict(list)
        self._kept: dict[int, int] = {}
        needed, self._for_fit = reached(steps, outputs), set(reached(steps, outputs[:1]))
        for number in needed:
            if number >= inputs:
                self._place(number)
        self._stores = {place: self._loop_of.get(output, (FIXED, 0)) for place, output in enumerate(outputs)}
        self._outputs = outputs
        read = ", ".join(str(number) for number in needed if number < self._first_tile_field)
        self.sizes = {"inputs": self._first_tile_field, "read": read or "0", "kept": len(self._kept)}

    def _place(self, number: int) -> None:
        """Scalar steps go in odd loops, and the others in even ones."""
        operation, operands = self._steps[number]
        earlier = [operand for operand in operands if isinstance(operand, int)]
        phase, position = max((self._loop_of[operand] for operand in earlier), default=(FIXED, 0))
        if phase == FIT and number not in self._for_fit:
            phase, position = TIME, 0
        loop = phase, position + (position % 2 != (operation in SCALAR_ONLY))
        while len(self._members[loop]) >= LOOP_STEPS:
            loop = phase, loop[1] + 2
        self._loop_of[number] = loop
        self._members[loop].append(number)
        for operand in earlier:
            if operand >= self._inputs and self._loop_of[operand] != loop:
                self._kept.setdefault(operand, len(self._kept))

    def text(self, phase: int) -> str:
        loops = sorted(loop for loop in {*self._members, *self._stores.values()} if loop[0] == phase)
        return "\n".join("EACH {\n" + "\n".join(self._lines(loop)) + "\n}" for loop in loops)

    def _lines(self, loop: Loop) -> list[str]:
        names: dict[Operand, str] = {}
        lines = []

        def name(operand: Operand) -> str:
            """Every array is read before any choice, or the compiler would branch around the read."""
            if isinstance(operand, str):
                return operand
            if operand not in names:
                names[operand] = f"v{operand}"
                lines.append(f"  const real v{operand} = {self._stored(operand)};")
            return names[operand]

        for number in self._members[loop]:
            operation, operands = self._steps[number]
            lines.append(f"  const real v{number} = {EXPRESSIONS[operation].format(*map(name, operands))};")
            names[number] = f"v{number}"
        stores = [
            f"  kept[{self._kept[number]}][i] = v{number};" for number in self._members[loop] if number in self._kept
        ]
        stores += [f"  y[{j}][i] = {name(self._outputs[j])};" for j, home in self._stores.items() if home == loop]
        return lines + stores

    def _stored(self, number: int) -> str:
        if number >= self._inputs:
            return f"kept[{self._kept[number]}][i]"
        return f"x[{number}][i]" if number < self._first_tile_field else f"tile{number - self._first_tile_field}"
