"""Casts, new arrays, views and concatenation."""

from __future__ import annotations

from typing import Any

from numbagrad.base.dtypes import DType, float64, int64
from numbagrad.onnx.building import Tensor, arange, op, reshaped, size, tensor, transposed, where
from numbagrad.onnx.programs import NoForm
from numbagrad.onnx.translations.table import translates
from numbagrad.ops.slicing import WHOLE, Key

_END = 2**63 - 1


def cast(x: Any, dtype: DType) -> Tensor:
    """As `astype` does it: floats saturate on their way to integers, and NaN becomes 0."""
    if not (isinstance(x, Tensor) and x.dtype.is_inexact and dtype.is_integer):
        return tensor(x, dtype)
    x, (least, greatest) = x.to(x.dtype.compute), dtype.bounds
    inside = where((x > least) & (x < greatest), x, 0).to(dtype)
    return where(x >= greatest, greatest, where(x <= least, least, inside))


@translates("astype", "fill")
def _fill(x: Any, dtype: DType, to_shape: tuple[Any, ...] | None) -> Tensor:
    return op("Expand", cast(x, dtype), to_shape) if to_shape else cast(x, dtype)


@translates("to_device")
def _to_device(x: Tensor) -> Tensor:
    return x


@translates("arange")
def _arange(start: Any, step: Any, count: Any, dtype: DType) -> Tensor:
    if (start, step) == (0, 1):
        return arange(count)
    examples = [getattr(each, "values", [each])[0] for each in (start, step)]
    exact = int64 if dtype.is_integer or float not in map(type, examples) else float64
    return arange(count).to(exact) * step + start


@translates("reshape")
def _reshape(x: Tensor, to_shape: tuple[Any, ...]) -> Tensor:
    try:
        return reshaped(x, to_shape)
    except NoForm:  # a single size needs no formula
        sizes = [each if type(each) is int else -1 for each in to_shape]
        if sizes.count(-1) > 1 or 0 in sizes:
            raise
        return reshaped(x, sizes)


@translates("transpose")
def _transpose(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return transposed(x, axes)


@translates("broadcast_to")
def _broadcast_to(x: Tensor, to_shape: tuple[Any, ...]) -> Tensor:
    return x if x.shape == to_shape else op("Expand", x, to_shape)


@translates("sum_to")
def _sum_to(x: Tensor, to_shape: tuple[Any, ...], dtype: DType) -> Tensor:
    padded = (1,) * (x.ndim - len(to_shape)) + to_shape
    if any(wanted not in (1, own) for wanted, own in zip(padded, x.shape, strict=True)):
        raise NoForm("has no ONNX form for sizes that depend on data")
    axes = [axis for axis, wanted in enumerate(padded) if wanted == 1]
    return reshaped(op("ReduceSum", x, axes) if axes else x, to_shape)


def _mirrored(bound: Any) -> Any:
    """The same element's index in the reversed axis."""
    return bound if bound is None else -1 - (bound if type(bound) is int else tensor(bound, int64))


@translates("slice")
def sliced(x: Tensor, key: Key) -> Tensor:
    """Backwards, ONNX clips a bound in another way than Python. So the axis is reversed first."""
    entries = [entry for entry in key if entry is not None]
    for axis, entry in reversed(list(enumerate(entries))):
        if type(entry) is not tuple:
            x = op("Gather", x, tensor(entry, int64), axis=axis)
            continue
        start, stop, step = entry
        if step is not None and min(getattr(step, "values", [step])) < 0 and step < 0:
            x = op("Slice", x, [-1], [-_END], [axis], [-1])
            start, stop, step = _mirrored(start), _mirrored(stop), -step
        if (start, stop) != (None, None) or step not in (None, 1):
            bounds = [default if each is None else each for each, default in ((start, 0), (stop, _END), (step, 1))]
            start, stop, step = ([max(-_END, min(each, _END)) if type(each) is int else each] for each in bounds)
            x = op("Slice", x, start, stop, [axis], step)
    kept = [entry for entry in key if entry is None or type(entry) is tuple]
    new = [axis for axis, entry in enumerate(kept) if entry is None]
    return op("Unsqueeze", x, new) if new else x


@translates("positions")
def positions(x: Tensor) -> Tensor:
    """Each element's index in the flattened array."""
    return reshaped(arange(op("Size", x)), op("Shape", x))


@translates("put")
def put(x: Tensor, places: Tensor, values: Tensor, reduction: str = "none") -> Tensor:
    """`x`, with the `values` at those of its `positions`."""
    flat = op("ScatterElements", *(op("Reshape", each, [-1]) for each in (x, places, values)), reduction=reduction)
    return reshaped(flat, op("Shape", x))


@translates("assign")
def _assign(x: Tensor, values: Any) -> Tensor:
    return op("Expand", cast(values, x.dtype), op("Shape", x))


@translates("assemble")
def _assemble(*pieces: Tensor, keys: tuple[Key, ...], to_shape: tuple[Any, ...], dtype: DType) -> Tensor:
    pieces, axis = tuple([piece.to(dtype) for piece in pieces]), len(keys[0]) - 1 if keys else -1
    if axis >= 0 and all(key[:-1] == (WHOLE,) * axis and len(key) > axis for key in keys):
        cuts = [key[-1] for key in keys]
        if cuts == list(range(len(cuts))) and to_shape[axis] == len(cuts):
            return op("Concat", *(op("Unsqueeze", piece, [axis]) for piece in pieces), axis=axis)
        if all(type(cut) is tuple for cut in cuts):
            ends = [cut[1] for cut in cuts]
            if cuts == [(*pair, None) for pair in zip([0, *ends], ends, strict=False)] and ends[-1] == to_shape[axis]:
                filled = [piece for piece in pieces if piece.shape[axis] != 0] or pieces
                return op("Concat", *filled, axis=axis) if len(filled) > 1 else filled[0]
    total = _fill(0, dtype, to_shape)
    for piece, key in zip(pieces, keys, strict=True):
        total = put(total, sliced(positions(total), key), piece, "add")
    return total


@translates("repeat")
def _repeat(x: Tensor, axis: int, count: Any) -> Tensor:
    return op("Gather", x, arange(size(x, axis) * count) / op("Max", tensor(count, int64), 1), axis=axis)


def _diagonal_places(rows: Tensor, columns: Tensor, offset: Any) -> Tensor:
    """In the flattened matrix."""
    offset = tensor(offset, int64)
    down, across = op("Max", -offset, 0), op("Max", offset, 0)
    return arange(op("Min", rows - down, columns - across)) * (columns + 1) + down * columns + across


@translates("diagonal")
def _diagonal(x: Tensor, offset: Any) -> Tensor:
    rows, columns = size(x, -2), size(x, -1)
    flat = reshaped(x, [*(size(x, axis) for axis in range(x.ndim - 2)), rows * columns])
    return op("Gather", flat, _diagonal_places(rows, columns, offset), axis=x.ndim - 2)


@translates("diag")
def _diag(x: Tensor, offset: Any, to_shape: tuple[Any, ...]) -> Tensor:
    zeros = _fill(0, x.dtype, to_shape)
    return put(zeros, _diagonal(Tensor(positions(zeros).name, int64, to_shape), offset), x)
