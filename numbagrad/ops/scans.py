"""Running sums and products, and differences. On the CPU, floats accumulate in double precision."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, is_gpu
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import Operator, Precision, Vjp
from numbagrad.ir.tasks import Body, Routine, Task
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.elements import read, write
from numbagrad.kernels.primitive import Words, bind
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.axes import integer, one_axis
from numbagrad.ops.declaring.rules import summed

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff"]

_PIECE = 1 << 25  # elements of a row, after which Ctrl-C is looked for


def _accumulator(dtype: DType) -> DType:
    return dtypes.promote(dtype, dtypes.float64) if dtype.is_inexact else dtype


def _scanning(step: Body, dtype: DType) -> Body:
    element, put = bind(read, dtype=dtype), bind(write, dtype=dtype)
    wide = _accumulator(dtype)
    widen, recall, keep = (bind(each, dtype=wide) for each in (convert, read, write))

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """Elements `start` to `stop` of a row. The total passes from piece to piece through the last word."""
        start, stop, is_last = parameters[3], parameters[4], parameters[5]
        total = recall(words[3]) if start else widen(element(words[0]))
        if start == 0:
            put(words[2], total)
        for index in range(start if start else 1, stop):
            x, factor = element(words[0] + index * parameters[0]), element(words[1] + index * parameters[1])
            total = step(total, widen(x), widen(factor))
            put(words[2] + index * parameters[2], total)
        if not is_last:
            keep(words[3], total)

    return kernel


class _Scan(Operator[tuple[()]]):
    """Along the last axis, `out[0] = x[0]` and `out[i] = step(out[i - 1], x[i], factors[i])`.

    The operands have one form. Where there are no factors, `x` stands in for them.
    """

    def __init__(self, name: str, step: Body, *vjps: Vjp, precision: Precision = Precision.AS_GIVEN) -> None:
        super().__init__(name, ("x", "factors")[: len(vjps)], (), vjps, precision=precision)
        self.step = step

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        x, *_ = operands
        return x.spec

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        x, *factors = operands
        refs = (x, *(factors or [x]), out)
        if is_gpu(out.layout.spec.device):
            from numbagrad.cuda.scans import scan

            values, by, results = (ref.access() for ref in refs)
            return scan(self.step, out.dtype, out.shape, values, by, results)
        *reads, written = (ref.access(ref.layout.strides[:-1]) for ref in refs)
        rows, length, strides = out.shape[:-1], out.shape[-1], [ref.layout.strides[-1] for ref in refs]
        totals = out.scratch(rows if length > _PIECE else (), _accumulator(out.dtype)).access()
        return [
            Routine(
                _scanning,
                (self.step, out.dtype),
                rows,
                tuple(reads),
                (written, totals),
                (*strides, start, stop, stop == length),
                cost=2 * (stop - start),
            )
            for start, stop in itertools.pairwise([*range(0, length, _PIECE), length])
        ]


def _add(total: Scalar, x: Scalar, _: Scalar) -> Scalar:
    return total + x


def _multiply(total: Scalar, x: Scalar, _: Scalar) -> Scalar:
    return total * x


def _recur(total: Scalar, x: Scalar, factor: Scalar) -> Scalar:
    return total * factor + x


def delayed(x: Array, first: int) -> Array:
    """`x` moved one place along its last axis, with `first` in front."""
    return ops.concat([ops.full_like(x[..., :1], first), x[..., :-1]], axis=-1)


def _carried_back(g: Array, factors: Array) -> Array:
    """`total[i] = g[i] + factors[i + 1] * total[i + 1]`: gradients without a division, so zeros do no harm."""
    return ops.flip(_RECURRENCE(ops.flip(g, -1), delayed(ops.flip(factors, -1), 0)), -1)


_SUM = _Scan("cumsum", _add, lambda g: ops.flip(_SUM(ops.flip(g, -1)), -1), precision=Precision.SINGLE)
_PRODUCT = _Scan(
    "cumprod", _multiply, lambda g, x, out: _carried_back(g, x) * delayed(out, 1), precision=Precision.SINGLE
)
_RECURRENCE = _Scan(
    "recurrence", _recur, _carried_back, lambda g, factors, out: _carried_back(g, factors) * delayed(out, 0)
)


def _scan(scan: _Scan, x: ArrayLike, axis: int | None, dtype: DTypeLike, initial: int | None) -> Array:
    x = as_array(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"{scan.name}: an axis is needed for an array of shape {x.shape}")
    x = ops.astype(x if x.ndim else x[None], summed(x._layout).result if dtype is None else dtype, copy=False)
    axis = one_axis(0 if axis is None else axis, x.ndim, scan.name)
    rows = scan(ops.moveaxis(x, axis, -1))
    if initial is not None:
        rows = ops.concat(
            [ops.full((*rows.shape[:-1], 1), initial, rows._layout.dtype, device=x.device), rows], axis=-1
        )
    return ops.moveaxis(rows, -1, axis)


def cumulative_sum(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Array:
    """The running sum along `axis`, which only a vector may leave out; with `include_initial`, from 0."""
    return _scan(_SUM, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: ArrayLike, /, *, axis: int | None = None, dtype: DTypeLike = None, include_initial: bool = False
) -> Array:
    """The running product along `axis`, which only a vector may leave out; with `include_initial`, from 1."""
    return _scan(_PRODUCT, x, axis, dtype, 1 if include_initial else None)


def cumsum(x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """The running sum along `axis`, or over the flattened array."""
    return _scan(_SUM, ops.reshape(x, -1) if axis is None else x, axis, dtype, None)


def cumprod(x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """The running product along `axis`, or over the flattened array."""
    return _scan(_PRODUCT, ops.reshape(x, -1) if axis is None else x, axis, dtype, None)


def diff(
    x: ArrayLike, /, n: int = 1, axis: int = -1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Array:
    """The `n`th differences of neighbours along `axis`, after joining `prepend` and `append` to the ends."""
    x = as_array(x)
    axis = one_axis(axis, x.ndim, "diff")
    if integer(n, "diff", "n") < 0:
        raise ValueError(f"diff: n must not be negative, got {n}")
    if n and (prepend is not None or append is not None):
        slab = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [part for part in (prepend, x, append) if part is not None]
        dtype = ops.result_type(
            *(part if isinstance(part, int | float | complex) else as_array(part) for part in parts)
        )
        parts = [ops.asarray(part, dtype, x.device) for part in parts]
        x = ops.concat([part if part.ndim else ops.broadcast_to(part, slab) for part in parts], axis=axis)
    change: Callable[[Array, Array], Array] = ops.not_equal if x._layout.dtype is dtypes.bool_ else ops.subtract
    before = [slice(None)] * axis
    for _ in range(n):
        x = change(x[(*before, slice(1, None))], x[(*before, slice(-1))])
    return x
