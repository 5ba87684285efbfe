"""What NumPy's ufuncs can do beyond a plain call, for our elementwise functions: their keywords and their methods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.core.arrays import Array, ArrayLike, on_device_of
from numbagrad.core.operands import as_array, operand
from numbagrad.ops import reductions, scans, statistics
from numbagrad.ops.casting import astype
from numbagrad.ops.creation import arange, asarray
from numbagrad.ops.declaring.axes import check_broadcasts_to
from numbagrad.ops.destinations import (
    can_map_into,
    check_kind,
    computed_for,
    destination,
    map_into,
    sets_precision,
    store,
)
from numbagrad.ops.indexing import get_item
from numbagrad.ops.masked_reductions import as_mask
from numbagrad.ops.maths.arithmetic import negative
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.scatter_extremes import scatter_max, scatter_min
from numbagrad.ops.scattering import scatter_add
from numbagrad.ops.shaping import broadcast_to, reshape

Function = Callable[..., Any]
Entry = TypeVar("Entry")


def call_elementwise(
    function: Function, inputs: list[Any], out: Any, mask: ArrayLike, dtype: DTypeLike, casting: str | None
) -> Any:
    """Where `mask` is false, `out` keeps its values, and a new result has zeros."""
    name, is_unsafe = function.__name__, casting == "unsafe"
    if casting not in (None, "same_kind", "unsafe"):
        raise NotImplementedError(f"{name}: casting must be 'same_kind' or 'unsafe', got {casting!r}")
    outs = out if isinstance(out, tuple) else (out,)
    targets = [None if each is None else destination(each, name) for each in outs]
    with on_device_of([*inputs, *targets, mask]):
        if dtype is not None:
            inputs = [_converted(x, dtypes.as_dtype(dtype), is_unsafe, name) for x in inputs]
        if mask is True and not is_unsafe and dtype is None and _in_one_pass(function, inputs, *targets):
            return outs[0]
        chosen = None if mask is True else as_mask(mask, None, name)
        inputs = inputs if chosen is None else [_harmless(x, chosen, inputs) for x in inputs]
        computed = computed_for(targets[0], function, inputs)
    results = computed if isinstance(computed, tuple) else (computed,)
    if dtype is not None and results[0]._layout.dtype is not dtypes.as_dtype(dtype):
        raise TypeError(f"{name} cannot give {dtypes.as_dtype(dtype)}")
    if out is None:
        outs, targets = (None,) * len(results), [None] * len(results)
    if len(outs) != len(results):
        raise ValueError(f"{name} has {len(results)} results, but out has {len(outs)} arrays")
    finals = [_fitted(x, target, chosen, is_unsafe, name) for x, target in zip(results, targets, strict=True)]
    for k, each in enumerate(outs):  # after all checks
        if each is not None:
            store(finals[k], each, name)
            finals[k] = each
    return tuple(finals) if isinstance(computed, tuple) else finals[0]


def _in_one_pass(function: Function, inputs: Sequence[Any], out: Array | None, *more: Any) -> bool:
    """Writes the result straight to `out`, if it can."""
    operator = getattr(function, "operator", None)
    if out is None or more or operator is None or not can_map_into(out, operator) or sets_precision(out, inputs):
        return False
    map_into(out, operator, [operand(x, *inputs) for x in inputs])
    return True


def _converted(x: ArrayLike, dtype: DType, is_unsafe: bool, caller: str) -> Array:
    given = as_array(x, dtype)
    is_weak_integer = type(x) is int and dtype.is_integer
    if not (is_unsafe or is_weak_integer or dtypes.keeps_kind(given._layout.dtype, dtype)):
        raise TypeError(f"{caller}: {given._layout} cannot be computed as {dtype}; convert it with astype")
    return asarray(x if is_weak_integer else given, dtype)


def _harmless(x: ArrayLike, chosen: Array, peers: Sequence[Any]) -> Any:
    """With 1 where it is not chosen, if what is there could raise an error or make a gradient NaN."""
    value = operand(x, *peers)
    is_harmless = not isinstance(value, Array) or (value._node is None and value._layout.dtype.is_inexact)
    return x if is_harmless else where(chosen, value, True)


def _fitted(result: Array, out: Array | None, chosen: Array | None, is_unsafe: bool, caller: str) -> Array:
    """All that `out` is to hold."""
    if out is None:
        return result if chosen is None else where(chosen, result, False)
    if not is_unsafe:
        check_kind(result._layout.dtype, out, caller)
    result = astype(result, out._layout.dtype, copy=False)
    result = result if chosen is None else where(chosen, result, out)
    try:
        check_broadcasts_to(result.shape, out.shape)
    except ValueError as error:
        raise ValueError(f"{caller}: the result does not fit out: {error}") from None
    return broadcast_to(result, out.shape)


def _outer(function: Function, x1: ArrayLike, x2: ArrayLike, /) -> Array:
    first, second = as_array(x1, x2), as_array(x2, x1)
    return function(reshape(first, first.shape + (1,) * second.ndim), second)


def _reduce(
    function: Function,
    x: ArrayLike,
    /,
    axis: Any = 0,
    dtype: DTypeLike = None,
    out: Any = None,
    **options: Any,
) -> Array:
    name = _choose(_REDUCTIONS, function, "reduce")
    reduction = getattr(reductions, name, None) or getattr(statistics, name)  # which by now has NumPy's keywords
    given = {"dtype": dtype, "out": out}
    return reduction(x, axis, **options, **{name: value for name, value in given.items() if value is not None})


def _accumulate(function: Function, x: ArrayLike, /, axis: int = 0, dtype: DTypeLike = None) -> Array:
    return _choose(_SCANS, function, "accumulate")(x, axis, dtype)


def _at(function: Function, out: Any, key: Any, values: ArrayLike, /) -> None:
    """Unlike `out[key] += values`, it counts each repeat of an index."""
    scatter, x = _choose(_SCATTERS, function, "at"), destination(out, "at")
    positions = get_item(reshape(arange(x.size, device=x.device), x.shape), key)
    given = asarray(values, x._layout.dtype, x.device) if type(values) is int else as_array(values, x)
    check_kind(given._layout.dtype, x, f"{function.__name__}.at")
    given = broadcast_to(astype(given, x._layout.dtype.compute, copy=False), positions.shape)
    store(reshape(scatter(reshape(x, -1), positions, given), x.shape), out, "at")


def _choose(table: dict[str, Entry], function: Function, method: str) -> Entry:
    if function.__name__ not in table:
        raise NotImplementedError(f"{function.__name__} has no {method}; these have: {', '.join(table)}")
    return table[function.__name__]


_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
    "fmax": "nanmax",
    "fmin": "nanmin",
    "logaddexp": "logsumexp",
}
_SCANS: dict[str, Function] = {"add": scans.cumsum, "multiply": scans.cumprod}
_SCATTERS: dict[str, Function] = {
    "add": scatter_add,
    "subtract": lambda x, positions, values: scatter_add(x, positions, negative(values)),
    "maximum": scatter_max,
    "minimum": scatter_min,
}
# Each takes the elementwise function of two operands first.
METHODS: dict[str, Function] = {"outer": _outer, "reduce": _reduce, "accumulate": _accumulate, "at": _at}
