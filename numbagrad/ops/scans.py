"""Running sums and products, and differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import Operator, Precision, Vjp
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Body, Task
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.casting import astype, result_type
from numbagrad.ops.creation import asarray, full, full_like
from numbagrad.ops.declaring.axes import integer, one_axis
from numbagrad.ops.declaring.elementwise import follow_operands
from numbagrad.ops.declaring.rules import summed
from numbagrad.ops.maths.arithmetic import subtract
from numbagrad.ops.maths.comparisons import not_equal
from numbagrad.ops.shaping import broadcast_to, flip, moveaxis, reshape
from numbagrad.ops.slicing import concat

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff"]


class _Scan(Operator[tuple[()]]):
    """Along the last axis, `out[0] = x[0]` and `out[i] = step(out[i - 1], x[i], factors[i])`.

    The operands have one spec. Where there are no factors, `x` stands in for them.
    """

    def __init__(self, name: str, step: Body, *vjps: Vjp, precision: Precision = Precision.AS_GIVEN) -> None:
        super().__init__(name, ("x", "factors")[: len(vjps)], (), vjps, precision=precision)
        self.step = step

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        x, *_ = operands
        return x.spec

    def result_strides(self, spec: ArraySpec, operands: Sequence[Layout]) -> Sequence[int] | None:
        return follow_operands(spec, operands)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        x, *factors = operands
        values, by = x.access(), (factors[0] if factors else x).access()
        return target_of(out.layout.spec.device).scan(self.step, out.dtype, out.shape, values, by, out.access())


def running_sum(total: Scalar, x: Scalar, _: Scalar) -> Scalar:
    return total + x


def _multiply(total: Scalar, x: Scalar, _: Scalar) -> Scalar:
    return total * x


def _recur(total: Scalar, x: Scalar, factor: Scalar) -> Scalar:
    return total * factor + x


def shifted_right(x: Array, first: int) -> Array:
    """`x` moved one place along its last axis, with `first` in front."""
    return concat([full_like(x[..., :1], first), x[..., :-1]], axis=-1)


def _reverse_recurrence(g: Array, factors: Array) -> Array:
    """`total[i] = g[i] + factors[i + 1] * total[i + 1]`: gradients without a division, so zeros do no harm."""
    return flip(_RECURRENCE(flip(g, -1), shifted_right(flip(factors, -1), 0)), -1)


_SUM = _Scan("cumsum", running_sum, lambda g: flip(_SUM(flip(g, -1)), -1), precision=Precision.SINGLE)
_PRODUCT = _Scan(
    "cumprod",
    _multiply,
    lambda g, x, out: _reverse_recurrence(g, x) * shifted_right(out, 1),
    precision=Precision.SINGLE,
)
_RECURRENCE = _Scan(
    "recurrence",
    _recur,
    _reverse_recurrence,
    lambda g, factors, out: _reverse_recurrence(g, factors) * shifted_right(out, 0),
)


def _scan(scan: _Scan, x: ArrayLike, axis: int | None, dtype: DTypeLike, initial: int | None) -> Array:
    x = as_array(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"{scan.label}: an axis is needed for an array of shape {x.shape}")
    x = astype(x if x.ndim else x[None], summed(x._layout).result if dtype is None else dtype, copy=False)
    axis = one_axis(0 if axis is None else axis, x.ndim, scan.label)
    rows = scan(moveaxis(x, axis, -1))
    if initial is not None:
        rows = concat([full((*rows.shape[:-1], 1), initial, rows._layout.dtype, device=x.device), rows], axis=-1)
    return moveaxis(rows, -1, axis)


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
    return _scan(_SUM, reshape(x, -1) if axis is None else x, axis, dtype, None)


def cumprod(x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """The running product along `axis`, or over the flattened array."""
    return _scan(_PRODUCT, reshape(x, -1) if axis is None else x, axis, dtype, None)


def diff(
    x: ArrayLike, /, n: int = 1, axis: int = -1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Array:
    """The `n`th differences of neighbours along `axis`, after joining `prepend` and `append` to the ends."""
    x = as_array(x)
    axis = one_axis(axis, x.ndim, "diff")
    if integer(n, "diff", "n") < 0:
        raise ValueError(f"diff: n must not be negative, got {n}")
    if n and (prepend is not None or append is not None):
        end_shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [part for part in (prepend, x, append) if part is not None]
        dtype = result_type(*(part if isinstance(part, int | float | complex) else as_array(part) for part in parts))
        parts = [asarray(part, dtype, x.device) for part in parts]
        x = concat([part if part.ndim else broadcast_to(part, end_shape) for part in parts], axis=axis)
    difference: Callable[[Array, Array], Array] = not_equal if x._layout.dtype is dtypes.bool_ else subtract
    before = [slice(None)] * axis
    for _ in range(n):
        x = difference(x[(*before, slice(1, None))], x[(*before, slice(-1))])
    return x
