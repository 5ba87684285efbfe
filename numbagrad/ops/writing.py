"""Writes to existing arrays. Each raises the version of the array's storage, so that backward can notice."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from numbagrad.autograd.freshness import editing, known_status
from numbagrad.autograd.nodes import Leaf, is_mutable
from numbagrad.autograd.saving import keep_saved_values
from numbagrad.autograd.tape import Mode, is_recording
from numbagrad.autograd.writes import WriteLog
from numbagrad.base import dtypes
from numbagrad.base.deferred import NeedsValue, differ, shapes_differ
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.base.storage import PARAMETER_ERA
from numbagrad.core.arrays import Array, ArrayLike, overlap, with_node
from numbagrad.core.dispatch import naming_in_errors
from numbagrad.core.interceptors import note_use
from numbagrad.core.operands import Operand, Ref, Weak, as_array, operand
from numbagrad.core.operators import Operator
from numbagrad.core.weak_arrays import WeakArray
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
_SCALINGS = ("multiply", "divide")  # of a gradient, which make it no fresher


def _check_result(result: ArraySpec, destination: ArraySpec) -> None:
    if shapes_differ(result.shape, destination.shape):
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


def assignable(value: ArrayLike, x: Array, rank: int) -> Operand:
    """`value` as an operand to store in `x`, without leading axes of size 1 beyond `rank`."""
    values = value if type(value) in (Array, Weak) else storable(value, x._layout.dtype, x._layout.spec.device)
    extra = len(values._layout.shape) - rank
    if extra > 0 and not any(differ(size, 1) for size in values._layout.shape[:extra]):
        return reshape(values, values._layout.shape[extra:])
    return values


def assign(x: Array, value: ArrayLike) -> None:
    """The bare write, of which no tape hears."""
    values = assignable(value, x, len(x._layout.shape))
    if not (is_same_view(x, values) and x._layout.is_writable):  # as `x[key] += y` ends
        modes.run(ASSIGN, (x, copied_if_overlapping(x, values)), ())


def involves_history(x: Array, values: Operand) -> bool:
    """Whether the tape must hear of a write of `values` to `x`."""
    if is_recording():
        return x._node is not None or values._node is not None
    return x._node is not None and not isinstance(x._node, Leaf)


def _is_callers(x: Array) -> bool:
    return x._storage.era < modes.era


def _is_argument(x: Array) -> bool:
    """Of the innermost `grad`, or a view of one, and still in the caller's memory."""
    node = x._node
    if node is None or node.view_of is None or node.view_of.era != modes.era:
        return False
    return modes.tracer is None or node.view_of.born > modes.tracer.born


def is_writable_in_place(x: Array) -> bool:
    """Whether a recorded `+=` changes `x`. If not, it gives a new array."""
    return x._layout.is_writable and is_mutable(x) and (_is_argument(x) or not _is_callers(x))


def prepare_write(x: Array) -> None:
    """For a recorded write. An argument of `grad` moves, with its views, to memory of its own."""
    if not x._layout.is_writable:
        raise ValueError(f"assign({x._layout}): the destination is read-only")
    if x._storage.era == PARAMETER_ERA and not _is_argument(x):
        raise RuntimeError(
            "this write would change an array with attach_grad while it is recorded; write to a copy, "
            "or, to set its values, assign outside record()"
        )
    if _is_argument(x):
        _move_argument(x)
    elif modes.tracer is not None and modes.tracer.has_captured(x):
        raise NeedsValue("it writes what is recorded to an array that it has captured")
    elif x._node is not None and not is_recording() and _is_callers(x):
        raise RuntimeError("this write would change a recorded array of the caller's, unrecorded; write to a copy")
    keep_saved_values(x)


def _move_argument(x: Array) -> None:
    assert x._node is not None
    assert x._node.view_of is not None
    *_, handles, steps = x._node.view_of
    views = [(view, way) for handle, way in handles if (view := handle()) is not None] + [(x, steps)]
    keep_saved_values(x)
    base, before = views[0][0], with_node(views[0][0], None)
    WriteLog.of(base).note_written(base)
    with Mode(True, None):
        own = astype(base, base._layout.dtype)
        moved = [functools.reduce(lambda y, step: modes.run(step[0], (y,), step[1]), way, own) for _, way in views]
    for (view, _), new in zip(views, moved, strict=True):
        assert new._node is not None
        new._node.is_mutable = is_mutable(view)
        view._layout, view._storage, view._address = new._layout, new._storage, new._address
        view._node = new._node
    WriteLog.of(before).note_replaced(before)


def overwrite(x: Array, values: Operand) -> None:
    """A recorded write, after `prepare_write`."""
    source = values._node if is_recording() else None
    if source is not None and is_same_view(x, values):  # as `x[key] += y` ends
        return
    if isinstance(values, Array):
        note_use(values)
    with Mode(False, None):
        modes.run(ASSIGN, (x, copied_if_overlapping(x, values)), ())
    WriteLog.of(x).note_written(x)
    if x._layout.dtype.is_inexact:
        WriteLog.of(x).add(x, source)


def write(x: Array, value: ArrayLike) -> None:
    """`x[...] = value`."""
    values = assignable(value, x, len(x._layout.shape))
    if involves_history(x, values):
        prepare_write(x)
        return overwrite(x, values)
    if is_recording():
        keep_saved_values(x)
    assign(x, values)


def update(handle: Array, function: Callable[[ArrayLike, ArrayLike], Array], other: ArrayLike) -> Array:
    """`x += other` and its like: in place, unless it is recorded and `x` is a parameter, a scalar or the caller's."""
    if type(handle) is WeakArray:
        return function(handle, other)
    x, values = as_array(handle), operand(other, handle)
    combine: Pointwise | None = getattr(function, "operator", None)
    is_recorded = involves_history(x, values)
    if not is_recorded and combine is not None and combine.requires is None:  # so it cannot fail half-way
        if is_recording():
            keep_saved_values(x)
        operands = x, values if is_same_view(x, values) else copied_if_overlapping(x, values)
        if combine.name in _SCALINGS and known_status(x):
            with editing([x]):
                modes.run(_UPDATE, operands, (combine,))
        else:
            modes.run(_UPDATE, operands, (combine,))
        return handle
    result = function(x, other)
    with naming_in_errors(_UPDATE, (x, values)):
        _check_result(result._layout.spec, x._layout.spec)
    if is_recorded and not is_writable_in_place(x):
        # If `grad` was given numbers or NumPy's arrays, the function is written for scalars.
        is_meant = not x._layout.shape and not all(issubclass(kind, Array) for kind in modes.grad_arguments)
        if x._layout.is_writable and not is_meant:
            WriteLog.of(x).note_replaced(x)
        return astype(result, x._layout.dtype, copy=False)
    write(x, result)
    return handle
