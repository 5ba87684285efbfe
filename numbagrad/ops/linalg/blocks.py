"""Tasks that work on triangular matrices in place: by halves, so that most of the work is in matrix products."""

from __future__ import annotations

from numpy.linalg import LinAlgError

from numbagrad.base import dtypes
from numbagrad.base.layout import Shape
from numbagrad.core.operands import Ref
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Loop, Routine, Task, number, position
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.regions import moved, strided
from numbagrad.ops.linalg import panels
from numbagrad.ops.products import MATMUL


def block(x: Ref, rows: range, columns: range) -> Ref:
    *_, down, along = x.layout.strides
    shape = (*x.shape[:-2], len(rows), len(columns))
    return strided(x, shape, x.layout.strides, rows.start * down + columns.start * along)


def rows_of(x: Ref, rows: range) -> Ref:
    return block(x, rows, range(x.shape[-1]))


def transposed(x: Ref) -> Ref:
    return moved(x, len(x.shape) - 1, len(x.shape) - 2)


def halves(span: range, multiple: int) -> tuple[range, range]:
    """The first has a `multiple` of elements."""
    middle = -(-len(span) // (2 * multiple)) * multiple
    return span[:middle], span[middle:]


def panel_width(x: Ref) -> int:
    """Columns go one by one where a panel would be mostly padding."""
    width = target_of(x.layout.spec.device).panel_width(x.dtype)
    return width if 4 * x.shape[-1] > width else 1


def workspace(like: Ref, width: int, tasks: list[Task]) -> Ref:
    """Matrices whose rows are padded to whole panels: an odd number, so that a panel spreads over the cache's sets."""
    *batch, rows, columns = like.shape
    padded: Shape = (*batch, rows, (-(-columns // width) | (width > 1 and columns > 4 * width)) * width)
    whole = like.scratch(padded, like.dtype)
    if margin := range(columns, padded[-1]):  # left as it is, it might hold subnormal numbers, which are slow
        padding = block(whole, range(rows), margin)
        tasks.append(Loop(padding.shape, (padding.store(number(0)),)))
    return block(whole, range(rows), range(columns))


def _is_nonzero(x: Scalar) -> Scalar:
    return x != 0


def checked_diagonal(x: Ref, message: str, tasks: list[Task]) -> Ref:
    """The positions along each diagonal, or a LinAlgError where that is zero. A check lasts only if it is read."""
    *batch, down, along = x.layout.strides
    positions = x.scratch(x.shape[:-1], dtypes.int64)
    is_nonzero = x.load((*batch, down + along)).map(_is_nonzero, dtype=dtypes.bool_)
    tasks.append(Loop(positions.shape, (positions.store(position((1,)).require(is_nonzero, LinAlgError, message)),)))
    return positions


def subtract_product(x: Ref, left: Ref, right: Ref) -> list[Task]:
    product = x.scratch(x.shape, x.dtype)
    return [*MATMUL.lower(product, (left, right), ()), Loop(x.shape, (x.store(x.load() - product.load()),))]


def substitute(a: Ref, x: Ref, lower: bool, width: int, *checks: Ref) -> list[Task]:
    """Replace `x`, which is whole panels of a workspace, by the solution with one triangle of `a`."""
    size, target = a.shape[-1], target_of(x.layout.spec.device)
    if size <= target.TRIANGLE_BLOCK:
        return [_substitution(a, x, lower, width, checks)]
    first, second = halves(range(size), target.TRIANGLE_BLOCK // 8)[:: 1 if lower else -1]
    return [
        *substitute(block(a, first, first), rows_of(x, first), lower, width, *checks),
        *subtract_product(rows_of(x, second), block(a, second, first), rows_of(x, first)),
        *substitute(block(a, second, second), rows_of(x, second), lower, width),
    ]


def _substitution(a: Ref, x: Ref, lower: bool, width: int, checks: tuple[Ref, ...]) -> Routine:
    *batch, size, columns = x.shape
    (*of_a, down, along), (*of_x, step, _) = a.layout.strides, x.layout.strides
    start, sign = (0, 1) if lower else (size - 1, -1)
    triangle = a._replace(offset=a.offset + start * (down + along)).access((*of_a, 0))
    panel = x._replace(offset=x.offset + start * step).access((*of_x, width * x.dtype.size))
    return Routine(
        panels.substitution,
        (x.dtype, width),
        (*batch, -(-columns // width)),
        (triangle, panel, *[check.access(()) for check in checks]),
        (panel,),
        (size, sign * down, sign * along, sign * step),
        cost=size * (size + 32) // 5,
    )
