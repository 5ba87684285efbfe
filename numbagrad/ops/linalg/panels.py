"""Kernels for the diagonal blocks of triangular matrices. They work in place, on a panel of `width` columns at a time.

They substitute and divide, and never invert a block, which would lose accuracy on an ill-conditioned one.
"""

from __future__ import annotations

from numbagrad.base.dtypes import DType
from numbagrad.ir.tasks import Body
from numbagrad.kernels import memory
from numbagrad.kernels.control import repeat, when
from numbagrad.kernels.maths.elementary import multiply_add
from numbagrad.kernels.primitive import Words, bind, primitive
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value, constant, lift

_STRIP = 6  # rows that are held in registers


def _add_product(a: Value, b: Value, total: Value) -> Value:
    return multiply_add(a, b, total) if a.dtype.kind == "float" else a * b + total


def substitution(dtype: DType, width: int) -> Body:
    """Solves with a lower triangle. Negative strides make an upper one look like that."""
    solve_strip = bind(_solve_strip, dtype=dtype, width=width)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        triangle, panel = words[0], words[1]
        size, down, along, step = parameters[0], parameters[1], parameters[2], parameters[3]
        for row in range(0, size, _STRIP):
            solve_strip(triangle + row * down, down, along, panel, step, row, size - row)

    return kernel


@primitive
def _solve_strip(
    strip: Value,
    down: Value,
    along: Value,
    panel: Value,
    step: Value,
    depth: Value,
    rows: Value,
    *,
    dtype: DType,
    width: int,
) -> None:
    """The next `rows` unknowns of a panel, or _STRIP if that is fewer, after `depth` that are known."""
    lines = [least(lift(row), rows - 1) for row in range(_STRIP)]  # missing rows repeat the last
    offsets = [line * down for line in lines]

    def add_products(_: Value, strip: Value, panel: Value, *sums: Value) -> list[Value]:
        known = memory.load(panel, dtype, width)
        factors = (memory.load(strip + offset, dtype) for offset in offsets)
        return [strip + along, panel + step, *map(_add_product, factors, [known] * _STRIP, sums)]

    corner, first, *sums = repeat(depth, add_products, strip, panel, *[constant(0, dtype, width)] * _STRIP)
    solved: list[Value] = []
    for line, offset, total in zip(lines, offsets, sums, strict=True):
        for column, known in zip(lines, solved, strict=False):
            total = _add_product(memory.load(corner + offset + column * along, dtype), known, total)
        pivot = memory.load(corner + offset + line * along, dtype)
        solved.append((memory.load(first + line * step, dtype, width) - total) / pivot)
    for row in range(_STRIP):
        when(rows > row, lambda: memory.store(first + row * step, solved[row]))  # noqa: B023 (called at once)
