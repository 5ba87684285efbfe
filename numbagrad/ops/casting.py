"""Copies that change dtype, device or shape, and their reverse, which the backward pass applies."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, Shape, as_device, is_gpu
from numbagrad.base.lookup import ops
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike, make
from numbagrad.core.operands import Operand, Ref, Weak, as_array, operand
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Loop, Task
from numbagrad.ops.declaring.axes import check_stretches
from numbagrad.ops.declaring.elementwise import follow_operands
from numbagrad.ops.declaring.rows import SUM, reduction_loop
from numbagrad.ops.declaring.rules import check_fits, common_dtype
from numbagrad.ops.transfers import TRANSFER

__all__ = ["astype", "copy", "result_type", "stop_gradient"]


_CastParameters = tuple[DType, str, Shape | None] | tuple[DType, str, None, int]


class _Cast(Operator[_CastParameters]):
    """A copy in any dtype, on any device. With a shape it is broadcast, and contiguous."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: _CastParameters) -> ArraySpec:
        (x,) = operands
        dtype, to_device, shape = parameters[:3]
        check_fits(dtype, x)
        if shape is not None:
            check_stretches(x.shape, shape)
        return ArraySpec(x.shape if shape is None else shape, dtype, to_device)

    def result_strides(self, spec: ArraySpec, operands: Sequence[Layout]) -> Sequence[int] | None:
        return follow_operands(spec, operands) if self is _ASTYPE else None

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _CastParameters) -> Sequence[Task]:
        (x,) = operands
        return [Loop(out.shape, (out.store(x.load()),))]


_ASTYPE, _FILL, _RECALL = (
    _Cast(name, ("x",), ("dtype", "to_device", "to_shape"), (lambda g: g,)) for name in ("astype", "full", "checkpoint")
)


def storable(value: ArrayLike, dtype: DType, device: str) -> Operand:
    """`value` as an operand that is to be stored as `dtype`, refusing the Python scalars that NumPy does."""
    if isinstance(value, list | tuple):
        return ops.asarray(value, dtype, device)
    found = (
        operand(value) if isinstance(value, Array) or not hasattr(value, "dtype") else ops.asarray(value, device=device)
    )
    if isinstance(found, Weak) and dtype.kind not in ("bool", "complex") and type(found.value) is complex:
        raise TypeError(f"cannot store the complex number {found.value} as {dtype}")
    if isinstance(found, Weak) and dtype.is_integer and isinstance(found.value, float):
        return operand(int(found.value))
    return found


def fill(value: ArrayLike, shape: Shape, dtype: DType, device: str) -> Array:
    """A new contiguous array of `value`, broadcast."""
    values = storable(value, dtype, device)
    if isinstance(values, Array) and _is_apart(values._layout.spec.device, device):
        values = astype(values, dtype, device=device)
    return modes.run(_FILL, (values,), (dtype, device, shape))


def _is_apart(device: str, other: str) -> bool:
    """Whether a kernel cannot copy from one to the other."""
    return device != other and (is_gpu(device) or is_gpu(other))


def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Array:
    """`x` as `dtype`.

    Floats become integers by truncating and saturating, NaN as 0. Complex numbers lose their imaginary part.
    """
    dtype = dtypes.as_dtype(dtype)
    x = as_array(x, dtype)
    spec = x._layout.spec
    device = spec.device if device is None else as_device(device)
    if not copy and dtype is spec.dtype and device == spec.device:
        return x
    if _is_apart(spec.device, device):
        if dtype.size < spec.dtype.size:  # the narrower type travels
            x = astype(x, dtype)
        return astype(TRANSFER(x, parameters=(device,)), dtype, copy=False)
    return modes.run(_ASTYPE, (x,), (dtype, device, None))


def copy(x: ArrayLike, /) -> Array:
    """A contiguous copy, through which gradients flow."""
    return modes.run(*copying(as_array(x)))


def copying(x: Array) -> tuple[_Cast, tuple[Array], _CastParameters]:
    """The call that `copy` makes."""
    return _FILL, (x,), (x._layout.dtype, x._layout.spec.device, None)


def recalled(x: Array, occasion: int) -> Array:
    """A copy that a compiled function does not take for any other."""
    return modes.run(_RECALL, (x,), (x._layout.dtype, x._layout.spec.device, None, occasion))


def stop_gradient(x: ArrayLike, /) -> Array:
    """The same memory, as a constant to the backward pass."""
    x = as_array(x)
    return make(x._layout, x._storage, x._address)


def result_type(*arrays_and_dtypes: ArrayLike | DTypeLike) -> DTypeLike:
    """The dtype that these arrays, dtypes and Python scalars promote to."""
    if not arrays_and_dtypes:
        raise ValueError("result_type: at least one array or dtype is required")
    layouts = [
        operand(item)._layout if isinstance(item, Array | int | float | complex) else _layout_of(item)
        for item in arrays_and_dtypes
    ]
    return common_dtype(*layouts).numpy


def _layout_of(item: DTypeLike) -> Layout:
    return Layout(
        ArraySpec((), dtypes.as_dtype(item if isinstance(item, type) else getattr(item, "dtype", item)), "cpu")
    )


_SumToParameters = tuple[Shape, DType]


class _SumTo(Operator[_SumToParameters]):
    """Sum over the axes along which `to_shape` was broadcast. Which they are may depend on data."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: _SumToParameters) -> ArraySpec:
        (x,) = operands
        to_shape, dtype = parameters
        check_stretches(to_shape, x.shape)
        return ArraySpec(to_shape, dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _SumToParameters) -> Sequence[Task]:
        (x,) = operands
        to_shape, dtype = parameters
        padded = (1,) * (len(x.shape) - len(to_shape)) + to_shape
        axes = tuple([axis for axis, size in enumerate(padded) if size == 1])
        return [reduction_loop(out, x.load().to(dtypes.promote(x.dtype, dtype).compute).fold(SUM), x.shape, axes)]


_SUM_TO = _SumTo("sum_to", ("x",), ("to_shape", "dtype"), (lambda g, shape: ops.broadcast_to(g, shape),))


def conform(gradient: Array, spec: ArraySpec, *, wide: bool) -> Array:
    """Give a gradient its input's form; if `wide`, with halves left in float32, to be added to."""
    dtype = spec.dtype.compute if wide else spec.dtype
    got = gradient._layout.spec
    if not (got.is_known and spec.is_known) or got.shape != spec.shape:
        gradient = modes.run(_SUM_TO, (gradient,), (spec.shape, dtype))
    return astype(gradient, dtype, copy=False, device=spec.device)


def accumulate(total: Array, share: Array) -> Array:
    """`total + share`, in float32 if they are halves."""
    return ops.add(total, astype(share, dtypes.float32) if share._layout.dtype.is_half else share)
