"""Kernels for the diagonal blocks of triangular matrices. They work in place, on a panel of `width` columns at a time.

They substitute and divide, and never invert a block, which would lose accuracy on an ill-conditioned one.
"""

from __future__ import annotations

from numbagrad.base.dtypes import DType
from numbagrad.ir.tasks import Body
from numbagrad.kernels import memory, scalar
from numbagrad.kernels.control import repeat, when
from numbagrad.kernels.elements import read, write
from numbagrad.kernels.maths.elementary import add_product
from numbagrad.kernels.primitive import Words, bind, primitive
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value, constant, lift, make_complex, select

_STRIP = 6  # rows that are held in registers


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
        return [strip + along, panel + step, *map(add_product, factors, [known] * _STRIP, sums)]

    corner, first, *sums = repeat(depth, add_products, strip, panel, *[constant(0, dtype, width)] * _STRIP)
    solved: list[Value] = []
    for line, offset, total in zip(lines, offsets, sums, strict=True):
        for column, known in zip(lines, solved, strict=False):
            total = add_product(memory.load(corner + offset + column * along, dtype), known, total)
        pivot = memory.load(corner + offset + line * along, dtype)
        solved.append((memory.load(first + line * step, dtype, width) - total) / pivot)
    for row in range(_STRIP):
        when(rows > row, lambda: memory.store(first + row * step, solved[row]))  # noqa: B023 (called at once)


# The next two fill a square block row by row, and mirror each row's part right of the diagonal into its column.
# A row's first panel reaches left of the diagonal. Nothing depends on those lanes, and the mirror replaces them.


def factorization(dtype: DType, width: int) -> Body:
    """Replaces an upper triangle by Cholesky's factor. A pivot that is not positive becomes zero."""
    size, mirror = dtype.size, bind(_mirror, dtype=dtype)
    residual, solve_row = bind(_residual, dtype=dtype, width=1), bind(_solve_row, dtype=dtype, width=width)
    put = bind(write, dtype=dtype)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        block, count, down = words[0], parameters[0], parameters[1]
        for i in range(count):
            row, column = block + i * down, block + i * size
            mirror(column, down, row, size, i)
            pivot = _root(residual(row + i * size, row, size, column, down, i))
            for j in range(count - 1 & -width, (i + 1 & -width) - 1, -width):  # the panel that spoils the row is last
                solve_row(row + j * size, row, size, block + j * size, down, i, pivot)
            mirror(column + (i & -width) * down, down, row + (i & -width) * size, size, i & width - 1)
            put(row + i * size, pivot)

    return kernel


def factorization_gradient(dtype: DType, width: int) -> Body:
    """Replaces an upper triangle `h` by the Hermitian `s` with `triu(u @ s) == h`, from the last row up."""
    size, mirror = dtype.size, bind(_mirror, dtype=dtype)
    residual, solve_row = bind(_residual, dtype=dtype, width=1), bind(_solve_row, dtype=dtype, width=width)
    element, put = bind(read, dtype=dtype), bind(write, dtype=dtype)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        u, block, count, down = words[0], words[1], parameters[0], parameters[1]
        u_down, u_along = parameters[2], parameters[3]
        for i in range(count - 1, -1, -1):
            row, later, corner = block + i * down, count - 1 - i, u + i * (u_down + u_along)
            diagonal, pivot = row + i * size, scalar.real(element(corner))
            given = element(diagonal)
            for j in range(i + 1 & -width, count, width):
                solve_row(row + j * size, corner + u_along, u_along, row + down + j * size, down, later, pivot)
            mirror(diagonal + size, size, diagonal + down, down, later)
            put(diagonal, given)
            rest = residual(diagonal, corner + u_along, u_along, diagonal + down, down, later)
            put(diagonal, scalar.real(rest) / pivot)

    return kernel


@primitive
def _residual(
    given: Value, factors: Value, along: Value, rows: Value, down: Value, count: Value, *, dtype: DType, width: int
) -> Value:
    """What is at `given`, less `count` of the `rows` times their `factors`."""

    def step(k: Value, total: Value) -> list[Value]:
        factor, row = memory.load(factors + k * along, dtype), memory.load(rows + k * down, dtype, width)
        return [add_product(factor, row, total)]

    return memory.load(given, dtype, width) - repeat(count, step, constant(0, dtype, width))[0]


@primitive
def _solve_row(given: Value, *terms_and_pivot: Value, dtype: DType, width: int) -> None:
    """Replaces a `_residual` by its quotient with a real pivot."""
    *terms, pivot = terms_and_pivot
    rest = _residual(given, *terms, dtype=dtype, width=width)
    memory.store(given, make_complex(rest.real / pivot, rest.imag / pivot) if dtype.kind == "complex" else rest / pivot)


@primitive
def _root(x: Value) -> Value:
    return scalar.sqrt(select(x.real <= 0, 0, x.real))


@primitive
def _mirror(source: Value, source_step: Value, to: Value, step: Value, count: Value, *, dtype: DType) -> None:
    def copy(k: Value) -> None:
        memory.store(to + k * step, scalar.conjugate(memory.load(source + k * source_step, dtype)))

    repeat(count, copy)
