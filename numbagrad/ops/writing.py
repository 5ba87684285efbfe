"""Writes to existing arrays. Each raises the version of the array's storage, so that backward can notice."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numbagrad.autograd.tape import is_recorded, is_recording
from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike, overlap
from numbagrad.core.dispatch import naming_in_errors
from numbagrad.core.operands import Operand, Ref, as_array, operand
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Loop, Task
from numbagrad.ops.casting import astype, copy
from numbagrad.ops.creation import storable
from numbagrad.ops.declaring.axes import check_broadcasts_to
from numbagrad.ops.declaring.elementwise import Pointwise
from numbagrad.ops.declaring.rules import check_fits
from numbagrad.ops.shaping import reshape


class _Assign(Operator[tuple[()]]):
    writes = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        x, values = operands
        check_fits(x.dtype, values)
        check_broadcasts_to(values.shape, x.shape)
        return x.spec

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        x, values = operands
        return [Loop(x.shape, (x.store(values.load()),))]


_UpdateParameters = tuple[Pointwise]


class _Update(Operator[_UpdateParameters]):
    """`x = combine(x, values)`, in one pass."""

    writes = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: _UpdateParameters) -> ArraySpec:
        x, _ = operands
        (combine,) = parameters
        _check_result(combine.infer(device, operands, ()), x.spec)
        return x.spec

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _UpdateParameters) -> Sequence[Task]:
        x, values = operands
        (combine,) = parameters
        return [Loop(x.shape, (x.store(combine.expression(x, values)),))]


ASSIGN = _Assign("assign", ("x", "values"))
_UPDATE = _Update("update", ("x", "values"), ("combine",), label="in-place update")


def _check_result(result: ArraySpec, destination: ArraySpec) -> None:
    if len(result.shape) != len(destination.shape) or any(map(differ, result.shape, destination.shape)):
        raise ValueError(f"the result has shape {result.shape}, but the destination {destination.shape}")
    if not dtypes.keeps_kind(result.dtype, destination.dtype):
        raise TypeError(
            f"the {result.dtype} result cannot be stored in {destination.dtype}; write `x = x + y` and the like"
        )


def is_same_view(x: Array, values: Operand) -> bool:
    return values._layout is x._layout and values._address == x._address


def copied_if_overlapping(x: Array, values: Operand) -> Operand:
    """`values`, copied if writing to `x` could change them before they are read."""
    return copy(values) if isinstance(values, Array) and overlap(x, values) else values


def would_falsify_history(x: Array, values: Operand) -> bool:
    return is_recorded(x) or (values._node is not None and is_recording())


def assignable(value: ArrayLike, x: Array, rank: int) -> Operand:
    """`value` as an operand to store in `x`, without leading axes of size 1 beyond `rank`."""
    values = storable(value, x._layout.dtype, x._layout.spec.device)
    extra = len(values._layout.shape) - rank
    if extra > 0 and not any(differ(size, 1) for size in values._layout.shape[:extra]):
        return reshape(values, values._layout.shape[extra:])
    return values


def assign(x: Array, value: ArrayLike) -> None:
    values = assignable(value, x, len(x._layout.shape))
    if not (is_same_view(x, values) and x._layout.is_writable):  # as `x[key] += y` ends
        modes.run(ASSIGN, (x, copied_if_overlapping(x, values)), ())


def update(handle: Array, function: Callable[[ArrayLike, ArrayLike], Array], other: ArrayLike) -> Array:
    """`x += other` and its like: in place, unless that would falsify history; then a new array."""
    x, values = as_array(handle), operand(other, handle)
    combine: Pointwise | None = getattr(function, "operator", None)
    rebinds = would_falsify_history(x, values)
    if not rebinds and combine is not None and combine.requires is None:  # so it cannot fail half-way
        modes.run(_UPDATE, (x, values if is_same_view(x, values) else copied_if_overlapping(x, values)), (combine,))
        return handle
    result = function(x, other)
    with naming_in_errors(_UPDATE, (x, values)):
        _check_result(result._layout.spec, x._layout.spec)
    if rebinds:
        return astype(result, x._layout.dtype, copy=False)
    assign(x, result)
    return handle
