"""Cutting arrays into parts, which are copies, and joining them."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from numbagrad import ops
from numbagrad.base.deferred import is_known
from numbagrad.core.arrays import Array, Axes
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.tensors.common import check_count, several
from numbagrad.mxnet.records import UNKNOWN, Attributes, PartialShape, Shapes
from numbagrad.mxnet.shape_rules import (
    apart_from,
    merged,
    product,
    same_input_shapes,
    size_along,
    with_size,
)
from numbagrad.ops.declaring.axes import one_axis

__all__ = ["concat", "concatenate", "slice", "slice_axis", "slice_like", "split", "split_v2", "stack"]

Bounds = int | Sequence[int | None] | None


def slicing_key(begin: Bounds, end: Bounds, step: Bounds) -> tuple[Any, ...]:
    starts, stops, steps = several(begin), several(end), several(step)
    if len(starts) != len(stops) or len(steps) not in (0, len(starts)):
        raise ValueError(f"slice: begin, end and step must be equally long, got {begin}, {end} and {step}")
    return tuple([builtins.slice(*bounds) for bounds in zip_longest(starts, stops, steps)])


def _cut(data: Array, ranges: dict[int, tuple[int, int | None]]) -> Array:
    return ops.copy(data[tuple([builtins.slice(*ranges.get(axis, (None,))) for axis in range(data.ndim)])])


def _sliced_shapes(data: PartialShape, key: Sequence[Any]) -> Shapes:
    """A slice of an axis of unknown size has an unknown size too, as its bounds may lie beyond the end."""
    if data is None or len(key) > len(data):
        return {}
    pairs = zip(data, [*key, *[builtins.slice(None)] * len(data)], strict=False)
    return {"output": tuple([UNKNOWN if size == UNKNOWN else len(range(size)[part]) for size, part in pairs])}


def _slice_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    return _sliced_shapes(shapes["data"], slicing_key(attributes["begin"], attributes["end"], attributes["step"]))


def _slice_axis_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    before = one_axis(attributes["axis"], len(shapes["data"]), "slice_axis") if shapes["data"] else 0
    key = [*[builtins.slice(None)] * before, builtins.slice(attributes["begin"], attributes["end"])]
    return _sliced_shapes(shapes["data"], key)


@nd_operator.declare(shapes=_slice_shapes, clips=True)
def slice(data: Array, begin: Bounds, end: Bounds, step: Bounds = None) -> Array:
    return ops.copy(data[slicing_key(begin, end, step)])


@nd_operator.declare(shapes=_slice_axis_shapes, clips=True)
def slice_axis(data: Array, axis: int, begin: int, end: int | None) -> Array:
    """Unlike a slice in Python, the range must lie within the axis."""
    axis = one_axis(axis, data.ndim, "slice_axis")
    size = data.shape[axis]
    if is_known((size, begin, end)):
        start, stop = (bound + size if bound < 0 else bound for bound in (begin, size if end is None else end))
        if not 0 <= start <= stop <= size:
            raise ValueError(f"slice_axis: {begin} to {end} is no range within axis {axis} of shape {data.shape}")
    return _cut(data, {axis: (begin, end)})


@nd_operator.declare(dtypes=apart_from("shape_like"))
def slice_like(data: Array, shape_like: Array, axes: Axes = ()) -> Array:
    """The start of `data`, as long as `shape_like` along `axes`, by default along all."""
    chosen = [one_axis(axis, data.ndim, "slice_like") for axis in several(axes) or range(data.ndim)]
    has_axes = max(chosen) < shape_like.ndim if several(axes) else shape_like.ndim == data.ndim
    pairs = [(data.shape[axis], shape_like.shape[axis]) for axis in chosen] if has_axes else []
    if not has_axes or any(is_known(pair) and pair[0] < pair[1] for pair in pairs):
        raise ValueError(f"slice_like: cannot cut shape {data.shape} to {shape_like.shape} along the axes {chosen}")
    return _cut(data, {axis: (0, shape_like.shape[axis]) for axis in chosen})


def _parts(data: Array, cuts: int | Sequence[int], axis: int, squeeze_axis: bool) -> Array | list[Array]:
    """A single part comes without a list."""
    parts = [ops.copy(ops.squeeze(part, axis) if squeeze_axis else part) for part in ops.split(data, cuts, axis)]
    return parts if len(parts) > 1 else parts[0]


def _part_names(attributes: Attributes) -> list[str]:
    return [f"output{number}" for number in range(attributes["num_outputs"])]


def _split_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    data, axis, count = shapes["data"], attributes["axis"], attributes["num_outputs"]
    part = functools.reduce(merged, [shapes[name] for name in _part_names(attributes)])
    if part is not None and attributes["squeeze_axis"]:
        place = one_axis(axis, len(part) + 1, "split")
        part = (*part[:place], 1, *part[place:]) if data is None or len(data) > 1 else (1,)
    data = merged(data, with_size(part, axis, product((size_along(part, axis), count))))
    if data is None:
        return {}
    sizes = list(data)
    sizes[axis] = UNKNOWN if data[axis] == UNKNOWN else data[axis] // count
    if attributes["squeeze_axis"]:
        del sizes[axis]
    return {"data": data, **dict.fromkeys(_part_names(attributes), tuple(sizes) or None)}


def _concat_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    """The sizes along the axis add up, so any one follows from the others."""
    if (axis := attributes["dim"]) is None:
        return {}
    others = functools.reduce(merged, [with_size(shape, axis, UNKNOWN) for shape in shapes.values()])
    sizes = {name: size_along(shape, axis) for name, shape in shapes.items()}
    if len(unknown := [name for name, size in sizes.items() if size == UNKNOWN]) == 1:
        total = sum(size for name, size in sizes.items() if name not in ("output", *unknown))
        sizes[unknown[0]] = total if unknown == ["output"] else max(sizes["output"] - total, 0)
    return {name: with_size(others, axis, size) for name, size in sizes.items()}


@nd_operator.declare(op="SliceChannel", outputs=_part_names, shapes=_split_shapes, gives_list=True)
def split(data: Array, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> Array | list[Array]:
    return _parts(data, num_outputs, axis, squeeze_axis)


@nd_operator.declare(op=None)
def split_v2(
    ary: Array, indices_or_sections: int | Sequence[int], axis: int = 0, squeeze_axis: bool = False
) -> Array | list[Array]:
    return _parts(ary, indices_or_sections, axis, squeeze_axis)


@nd_operator.declare(op="Concat", shapes=_concat_shapes)
def concat(*data: Array, dim: int | None = 1, num_args: int | None = None) -> Array:
    """With `dim=None`, of the flattened arrays."""
    check_count("concat", data, num_args)
    return ops.concat(data, dim)


@nd_operator.declare(op=None)
def concatenate(arrays: Sequence[Array], axis: int = 0, always_copy: bool = True) -> Array:
    return arrays[0] if len(arrays) == 1 and not always_copy else ops.concat(arrays, axis)


@nd_operator.declare(shapes=same_input_shapes)
def stack(*data: Array, axis: int = 0, num_args: int | None = None) -> Array:
    check_count("stack", data, num_args)
    return ops.stack(data, axis)
