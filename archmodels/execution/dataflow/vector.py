"""Softmax, norms and elementwise work, a block of rows to each job."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from archmodels.execution.blocks import Block, Matrix, Results, within
from archmodels.execution.dataflow.functions import Function, find_function
from archmodels.execution.dataflow.sizes import MOST_ELEMENTS, shrink
from archmodels.execution.formats import FP32_TOLERANCE, Formats, round_to
from archmodels.execution.jobs import Jobs, batches, list_jobs, pieces, take
from archmodels.execution.machine import Machine
from archmodels.execution.records import Problem
from archmodels.workloads.operators import Vector

FLAT_COLUMNS = 128  # of a core's buffer, where rows do not matter


def _function(shape: Vector[float]) -> Function:
    output_bytes = shape.side_bytes if shape.backward else shape.output_bytes
    return find_function(shape.function, shape.passes, shape.input_bytes / output_bytes if output_bytes else 1.0)


def runnable(shape: Vector[float]) -> Vector[float]:
    function = _function(shape)
    rows, columns = shrink([shape.rows, shape.columns], lambda rows, columns: rows * columns <= MOST_ELEMENTS)
    rows += -rows % (function.inputs_per_output // math.gcd(function.inputs_per_output, columns * function.run))
    return shape._replace(rows=rows, columns=columns + -columns % function.run, passes=math.ceil(shape.passes))


def draw(shape: Vector[float], formats: Formats, generator: torch.Generator) -> Problem:
    function, size = _function(shape), (int(shape.rows), int(shape.columns))
    x, side = (round_to(torch.randn(size, generator=generator).double(), formats.activation) for _ in range(2))
    if shape.backward:
        with torch.enable_grad():
            output = function.reference(x.requires_grad_(), torch.zeros_like(x))
            gradient = side.flatten()[: output.numel()]
            (result,) = torch.autograd.grad(output, x, gradient.view_as(output))
        x, side = x.detach(), gradient.repeat_interleave(function.inputs_per_output).view(size)
    else:
        side = side * (shape.side_bytes > 0)
        result = function.reference(x, side)
    least_rms = min(0.1, 1 / shape.columns) if function.passes else 0.1
    return Problem(shape, formats, {"x": x, "side": side}, {"output": result.flatten()}, FP32_TOLERANCE, least_rms)


def layout(shape: Vector[float], flat_columns: int) -> tuple[int, int]:
    """Rows and columns. Only a reduction keeps its own."""
    elements = int(shape.rows * shape.columns)
    columns = int(shape.columns) if shape.passes > 1 else min(elements, flat_columns)
    return -(-elements // columns), columns


# (jobs, pass, their inputs, whether their rows are in pieces and so come again, whether this pass makes the output)
OnPass = Callable[[Jobs, int, Block, Tensor, bool], None]


def run_passes(
    machine: Machine, problem: Problem, rows: Tensor, columns: Tensor, cores: Tensor, on_pass: OnPass
) -> dict[str, Tensor]:
    """Blocks of at most rows x columns, [D] each. A row's statistics are merged from its pieces between passes."""
    shape, function = problem.shape, _function(problem.shape)
    elements, (height, width) = int(shape.rows * shape.columns), layout(shape, FLAT_COLUMNS)
    x, side = (
        Matrix(
            torch.nn.functional.pad(problem.inputs[name].flatten(), (0, height * width - elements)).view(-1, width),
            size,
        )
        for name, size in (("x", shape.input_bytes), ("side", shape.side_bytes))
    )
    rows, columns = rows.clamp(max=height), columns.clamp(max=width)
    row_pieces, one = pieces(width, columns), torch.ones_like(rows)
    everyone = list_jobs(pieces(height, rows) * row_pieces, one, cores)
    indices, output = list(batches(everyone, rows, columns, one)), Results(machine.designs, height, width)

    stats: list[Tensor] = []
    for number in range(int(shape.passes)):
        is_last = number == shape.passes - 1
        wanted = function.passes[number] if number < len(function.passes) else ()
        found = [torch.full((machine.designs * height,), -math.inf if s.reduce == "amax" else 0.0) for s in wanted]
        for index in indices:
            jobs = take(everyone, index)
            design = jobs.design
            top, left = (
                jobs.number // row_pieces[design] * rows[design],
                jobs.number % row_pieces[design] * columns[design],
            )
            block, beside = (m.block(top, left, rows[design], columns[design], height, width) for m in (x, side))
            real_rows, real_columns = block.rows.clamp(max=height - top), block.columns.clamp(max=width - left)
            is_real = (
                within(real_rows, block.values.shape[1])[..., None]
                & within(real_columns, block.values.shape[2])[:, None]
            )
            row = (design * height)[:, None] + (top.long()[:, None] + torch.arange(is_real.shape[1])).clamp(
                max=height - 1
            )
            arguments = (block.values, beside.values, [known[row][..., None] for known in stats])
            for statistic, merged in zip(wanted, found, strict=True):
                values = statistic.of(*arguments)
                if statistic.reduce == "amax":
                    merged.scatter_reduce_(0, row.flatten(), values.where(is_real, -math.inf).amax(2).flatten(), "amax")
                else:
                    sums = values.where(is_real, 0.0).sum(2).flatten()
                    merged.index_add_(0, row.flatten(), sums / width if statistic.reduce == "mean" else sums)
            if is_last:
                values = (function.gradient if shape.backward else function.value)(*arguments)
                output.add(values, design, top, left, real_rows, real_columns)
            both = block._replace(element_bytes=block.element_bytes + beside.element_bytes)
            on_pass(jobs, number, both, row_pieces[design] > 1, is_last)
        stats += found
    result = output.values.flatten(1)[:, :elements]
    return {"output": result if shape.backward else result.unflatten(1, (-1, function.inputs_per_output)).sum(2)}
