"""Basic slices, which are views, and their reverse: putting pieces together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad.autograd.nodes import Patch
from numbagrad.base import dtypes
from numbagrad.base.deferred import is_known, shapes_differ, size_from
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike, on_device_of
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import Operator, View
from numbagrad.ir.tasks import Loop, Opcode, Task, number
from numbagrad.ops.casting import cast_by_rule
from numbagrad.ops.declaring.axes import integer, one_axis
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.interchange import adopted
from numbagrad.ops.overlaps import Box, added_by_regions
from numbagrad.ops.promoting import as_arrays
from numbagrad.ops.shaping import reshape

__all__ = ["concat", "split", "stack"]

# Per axis an int, None for a new axis, or a slice as a tuple. Missing axes are taken whole.
Key = tuple[Any, ...]
WHOLE = (None, None, None)
_SMALL_PIECE = 1 << 18  # bytes


def _range(size: int, entry: tuple[Any, ...]) -> range:
    return range(size)[slice(*entry)]


def _length(size: int, entry: tuple[Any, ...]) -> int:
    """`len(_range(size, entry))` by arithmetic alone, so that `size` may be one of `torch.compile`'s symbols."""
    start, stop, step = entry
    if step == 0:
        raise ValueError("slice step cannot be zero")
    step = step or 1
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clipped(index: int | None, default: int) -> int:
        return default if index is None else max(index + size, low) if index < 0 else min(index, high)

    span = clipped(stop, high) - clipped(start, low) if step > 0 else clipped(start, high) - clipped(stop, low)
    return 0 if span <= 0 else (span - 1) // abs(step) + 1


def _is_whole(entry: Any) -> bool:
    return type(entry) is tuple and entry[0] is entry[1] is entry[2] is None


def sliced_shape(shape: Shape, key: Key) -> Shape:
    sizes = enumerate(shape)
    result = []
    for entry in key:
        if entry is None:
            result.append(1)
            continue
        axis, size = next(sizes)
        if type(entry) is tuple:
            result.append(size if _is_whole(entry) else size_from(_length, size, entry))
        elif is_known((size, entry)) and not -size <= entry < size:
            raise IndexError(f"index {entry} is out of bounds for axis {axis} with size {size}")
    return (*result, *(size for _, size in sizes))


def sliced_view(layout: Layout, key: Key) -> View:
    axes = zip(layout.shape, layout.strides, strict=True)
    strides, offset = [], 0
    for entry in key:
        size, stride = (1, 0) if entry is None else next(axes)
        if entry is None or type(entry) is tuple:
            chosen = _range(size, entry or WHOLE)
            strides.append(stride * chosen.step)
            offset += stride * chosen.start
        else:
            offset += stride * (entry % size)
    return View([*strides, *(stride for _, stride in axes)], offset)


class _Slice(Operator[tuple[Key]]):
    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[Key]) -> ArraySpec:
        (x,) = operands
        (key,) = parameters
        return ArraySpec(sliced_shape(x.shape, key), x.dtype, device)

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: tuple[Key]) -> View:
        (x,) = operands
        (key,) = parameters
        return sliced_view(x, key)


_SLICE = _Slice("slice", ("x",), ("key",), (lambda g, key: Patch(key, g),), label="index")


def sliced(x: Array, key: Key) -> Array:
    return modes.run(_SLICE, (x,), (key,))


def _covers_once(shape: Shape, keys: Sequence[Key]) -> bool:
    """Whether the keys cut one axis into pieces that neither overlap nor leave a gap."""
    cuts: dict[int, list[range]] = {}
    for key in keys:
        entries = [entry for entry in key if entry is not None]
        spans = [
            _range(n, e) if type(e) is tuple else range(e % n, e % n + 1) for n, e in zip(shape, entries, strict=False)
        ]
        partial = [(axis, span) for axis, span in enumerate(spans) if len(span) != shape[axis]]
        if len(partial) != 1:
            return not partial and len(keys) == 1
        cuts.setdefault(partial[0][0], []).append(partial[0][1])
    (axis, spans), *others = cuts.items()
    spans = sorted((span for span in spans if span), key=min)
    starts = [0, *itertools.accumulate(map(len, spans))]
    is_tiled = all(span == range(start, start + len(span)) for span, start in zip(spans, starts, strict=False))
    return not others and is_tiled and starts[-1] == shape[axis]


def _box(shape: Shape, key: Key) -> Box | None:
    """The indices that it takes, if it has only slices without steps."""
    if any(type(entry) is not tuple or entry[2] not in (None, 1) for entry in key):
        return None
    return tuple(map(_range, shape, (*key, *[WHOLE] * len(shape))))


def added_up(out: Ref, add_into: Callable[[Ref], Sequence[Task]], dtype: DType | None = None) -> list[Task]:
    """Tasks that start from zeros of `dtype`, let `add_into` add to them, and leave the sums in `out`."""
    dtype = dtype or out.dtype.compute
    is_direct = out.dtype is dtype
    sums = out if is_direct else out.scratch(out.shape, dtype)
    tasks = [Loop(out.shape, (sums.store(number(0)),)), *add_into(sums)]
    return tasks if is_direct else [*tasks, Loop(out.shape, (out.store(sums.load()),))]


_AssembleParameters = tuple[tuple[Key, ...], Shape, DType]


class _Assemble(Operator[_AssembleParameters]):
    """The sum of pieces, each of which is zero outside its slice of the result."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: _AssembleParameters) -> ArraySpec:
        keys, to_shape, dtype = parameters
        for piece, key in zip(operands, keys, strict=True):
            slot = sliced_shape(to_shape, key)
            if shapes_differ(slot, piece.shape):
                raise ValueError("the arrays must have the same shape, apart from the axis that they are joined along")
        return ArraySpec(to_shape, dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _AssembleParameters) -> Sequence[Task]:
        keys, _, _ = parameters

        def put(target: Ref, opcode: Opcode) -> list[Task]:
            tasks: list[Task] = []
            for piece, key in zip(operands, keys, strict=True):
                strides, offset, _ = sliced_view(target.layout, key)
                store = target._replace(offset=target.offset + offset).store(
                    piece.load(), tuple(strides), opcode=opcode
                )
                tasks.append(Loop(piece.shape, (store,)))
            return tasks

        if _covers_once(out.shape, keys):
            return put(out, Opcode.STORE)
        boxes = [box for key in keys if (box := _box(out.shape, key))]
        by_regions = len(boxes) == len(keys) > 0 and not out.dtype.is_half and added_by_regions(out, operands, boxes)
        return by_regions or added_up(out, lambda sums: put(sums, Opcode.ACCUMULATE))


_ASSEMBLE = _Assemble(
    "assemble",
    ("*pieces",),
    ("keys", "to_shape", "dtype"),
    (lambda g, keys, position: sliced(g, keys[position]),),
    label="concat",
)


def assemble(spec: ArraySpec, keys: Sequence[Key], pieces: Sequence[Array]) -> Array:
    return modes.run(_ASSEMBLE, tuple(pieces), (tuple(keys), spec.shape, spec.dtype))


def _joined_by_numpy(join: Callable[..., Any], arrays: list[ArrayLike], axis: int | None) -> Array | None:
    """For small NumPy arrays of one dtype, as it takes longer to wrap one than to copy it."""
    if modes.tracer is not None or modes.device != "cpu" or {*map(type, arrays)} != {np.ndarray}:
        return None
    first = arrays[0]
    if type(axis) is not int or first.nbytes > _SMALL_PIECE or len({x.dtype for x in arrays}) > 1:
        return None
    try:
        return adopted(np.ascontiguousarray(join(arrays, axis), dtypes.as_dtype(first.dtype).numpy))
    except (ValueError, OverflowError):  # the usual way raises it in our words
        return None


def as_pieces(values: Sequence[ArrayLike], dtype: DTypeLike) -> list[Array]:
    """`as_arrays`, but Python's floats are not rounded before they become a given `dtype`."""
    if dtype is None:
        return as_arrays(*values)
    with on_device_of(values):
        return [as_array(x, dtypes.float64) for x in values]


def _joinable(arrays: list[ArrayLike], dtype: DTypeLike, casting: str, caller: str) -> tuple[list[Array], DType]:
    if not (pieces := as_pieces(arrays, dtype)):
        raise ValueError(f"{caller}: needs at least one array")
    common = common_dtype(*{x._layout: None for x in pieces}) if dtype is None else dtypes.as_dtype(dtype)
    if dtype is not None or casting != "same_kind":
        pieces = [cast_by_rule(x, common, casting, caller) for x in pieces]
    return pieces, common


def concat(
    arrays: Sequence[ArrayLike], /, axis: int | None = 0, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Array:
    """The arrays one after the other along `axis`; with None, flattened first.

    They are converted to `dtype`, if that is given and NumPy's rule `casting` allows it.
    """
    arrays = list(arrays)
    if dtype is None and (joined := _joined_by_numpy(np.concatenate, arrays, axis)) is not None:
        return joined
    pieces, dtype = _joinable(arrays, dtype, casting, "concat")
    pieces = [reshape(x, -1) for x in pieces] if axis is None else pieces
    shape = pieces[0].shape
    if not shape or any(x.ndim != len(shape) for x in pieces):
        raise ValueError(f"concat: the arrays need one number of axes, not 0; got shapes {[x.shape for x in pieces]}")
    axis = one_axis(0 if axis is None else axis, len(shape), "concat")
    bounds = [0, *itertools.accumulate(x.shape[axis] for x in pieces)]
    keys = [(*[WHOLE] * axis, (start, stop, None)) for start, stop in itertools.pairwise(bounds)]
    return assemble(ArraySpec((*shape[:axis], bounds[-1], *shape[axis + 1 :]), dtype, pieces[0].device), keys, pieces)


def stack(
    arrays: Sequence[ArrayLike], /, axis: int = 0, *, dtype: DTypeLike = None, casting: str = "same_kind"
) -> Array:
    """Arrays of one shape, joined along a new axis. `dtype` and `casting` are as in `concat`."""
    arrays = list(arrays)
    if dtype is None and (joined := _joined_by_numpy(np.stack, arrays, axis)) is not None:
        return joined
    pieces, dtype = _joinable(arrays, dtype, casting, "stack")
    shape = pieces[0].shape
    axis = one_axis(axis, len(shape) + 1, "stack")
    keys = [(*[WHOLE] * axis, index) for index in range(len(pieces))]
    return assemble(ArraySpec((*shape[:axis], len(pieces), *shape[axis:]), dtype, pieces[0].device), keys, pieces)


def are_indices(indices_or_sections: Any) -> bool:
    return isinstance(indices_or_sections, Sequence) or getattr(indices_or_sections, "ndim", 0) > 0


def split(x: ArrayLike, indices_or_sections: int | Sequence[int], /, axis: int = 0) -> list[Array]:
    """Views of `x` cut along `axis`: into a number of equal parts, or before each of some indices."""
    x = as_array(x)
    axis = one_axis(axis, x.ndim, "split")
    if are_indices(indices_or_sections):
        cuts = [integer(index, "split", "an index") for index in watched(indices_or_sections)]  # type: ignore[union-attr]
    else:
        parts = integer(indices_or_sections, "split", "the number of sections")
        if parts <= 0 or x.shape[axis] % parts:
            raise ValueError(f"split: axis {axis} of shape {x.shape} does not divide into {parts} equal parts")
        cuts = [x.shape[axis] // parts * part for part in range(1, parts)]
    return [sliced(x, (*[WHOLE] * axis, (start, stop, None))) for start, stop in itertools.pairwise([0, *cuts, None])]
