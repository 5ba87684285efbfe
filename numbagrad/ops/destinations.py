"""Storing a result in the array that the caller gave as `out`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad.autograd.tape import is_recording
from numbagrad.base import dtypes
from numbagrad.base.deferred import shapes_differ
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike, alias
from numbagrad.core.operands import Operand, Ref, as_array
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Loop, Task
from numbagrad.ops.casting import astype
from numbagrad.ops.creation import asarray
from numbagrad.ops.declaring.axes import check_broadcasts_to
from numbagrad.ops.declaring.elementwise import Pointwise
from numbagrad.ops.interchange import can_share
from numbagrad.ops.writing import copied_if_overlapping, is_same_view, write


def destination(out: Any, caller: str) -> Array:
    """`out`, as a plain Array over the same memory."""
    if isinstance(out, Array):
        return out if type(out) is Array else alias(out, Array)
    if type(out) not in (np.ndarray, np.memmap) or not can_share(out):
        raise TypeError(f"{caller}: out must be an Array, or an aligned NumPy array in native byte order")
    return asarray(out, device="cpu")


def sets_precision(out: Array, inputs: Sequence[Any]) -> bool:
    """Whether a float result must be computed in the double precision of `out`, as no input has a float type."""
    has_floats = any(hasattr(x, "dtype") and x.dtype.kind not in "biu" for x in inputs)
    return bool(inputs) and out._layout.dtype.real is dtypes.float64 and not has_floats


def computed_for(out: Array | None, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    """`function(*inputs)`, with the precision of `out` in place of the default float."""
    result = function(*inputs)
    dtype = (result[0] if isinstance(result, tuple) else result)._layout.dtype
    if out is None or not dtype.is_inexact or not sets_precision(out, inputs):
        return result
    return function(at_least(inputs[0], dtypes.float64, *inputs), *inputs[1:])


def at_least(data: ArrayLike, dtype: dtypes.DType, *peers: ArrayLike) -> Array:
    """In the precision of this float type, unless it has more."""
    x = as_array(data, dtype, *peers)
    return astype(x, dtypes.promote(x._layout.dtype, dtype), copy=False)


def check_kind(result: dtypes.DType, out: Array, caller: str) -> None:
    if not dtypes.keeps_kind(result, out._layout.dtype):
        raise TypeError(f"{caller}: the {result} result cannot be stored in out, which is {out._layout}")


def store(result: Array, out: Any, caller: str) -> None:
    """`out[...] = result`, which has that very shape."""
    x = destination(out, caller)
    if shapes_differ(x.shape, result.shape):
        raise ValueError(f"{caller}: the result has shape {result.shape}, but out has {x.shape}")
    if not isinstance(out, Array) and is_recording() and result._node is not None:
        raise TypeError(f"{caller}: a NumPy array as out would lose the gradient; use an Array")
    write(x, result)


class _MapInto(Operator[tuple[Pointwise]]):
    """`out[...] = function(*operands)`, in one pass."""

    writes = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[Pointwise]) -> ArraySpec:
        (out, *inputs), (function,) = operands, parameters
        result = function.infer(device, inputs, ())
        check_broadcasts_to(result.shape, out.shape)
        if not dtypes.keeps_kind(result.dtype, out.dtype):
            raise TypeError(f"the {result.dtype} result of {function.label} cannot be stored in {out.dtype}")
        return out.spec

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[Pointwise]) -> Sequence[Task]:
        (x, *inputs), (function,) = operands, parameters
        return [Loop(x.shape, (x.store(function.expression(*inputs)),))]


_MAP_INTO = _MapInto("map_into", ("out", "*operands"), ("function",), label="out=")


def can_map_into(out: Array, function: Pointwise) -> bool:
    """Whether nothing needs to see the result on its way, and no check can fail after part of `out` is written."""
    return not modes.interceptors.members and modes.tracer is None and out._node is None and function.requires is None


def map_into(out: Array, function: Pointwise, operands: Sequence[Operand]) -> None:
    inputs = [x if is_same_view(out, x) else copied_if_overlapping(out, x) for x in operands]
    _MAP_INTO(out, *inputs, parameters=(function,))
