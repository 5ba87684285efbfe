"""Views that change an array's shape or the order of its axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numbagrad.base.deferred import differ
from numbagrad.base.layout import ArraySpec, Layout, Shape, dense_strides, restride
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import Operator, View
from numbagrad.ir.tasks import Loop, Task
from numbagrad.ops import casting
from numbagrad.ops.declaring.axes import as_shape, broadcast, check_broadcasts_to, integer, one_axis, sizes, some_axes

__all__ = [
    "broadcast_shapes",
    "broadcast_to",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "ravel",
    "reshape",
    "rollaxis",
    "rot90",
    "squeeze",
    "swapaxes",
    "transpose",
]


class _Reshape(Operator[tuple[Shape]]):
    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[Shape]) -> ArraySpec:
        (x,) = operands
        (to_shape,) = parameters
        is_open = [type(size) is int and size < 0 for size in to_shape]
        if sum(is_open) > 1 or any(type(size) is int and size < -1 for size in to_shape):
            raise ValueError(f"one size may be -1, and no other negative; got {to_shape}")
        given = math.prod([size for size, open_ in zip(to_shape, is_open, strict=True) if not open_])
        rest = x.spec.size // given if any(is_open) and (type(given) is not int or given) else 1
        if differ(given * rest, x.spec.size) or (any(is_open) and type(given) is int and not given):
            raise ValueError(f"cannot reshape {x.spec.size!r} elements to {to_shape}")
        return ArraySpec(
            tuple([rest if open_ else size for size, open_ in zip(to_shape, is_open, strict=True)]), x.dtype, device
        )

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: tuple[Shape]) -> View | None:
        (x,) = operands
        strides = restride(x.shape, x.strides, spec.shape) if spec.size else dense_strides(spec.shape, x.dtype.size)
        return None if strides is None else View(strides)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[Shape]) -> Sequence[Task]:
        (x,) = operands
        return [Loop(x.shape, (out.store(x.load(), dense_strides(x.shape, x.dtype.size)),))]


_RESHAPE = _Reshape("reshape", ("x",), ("to_shape",), (lambda g, shape: reshape(g, shape),))


def reshape(x: ArrayLike, /, shape: int | Sequence[int], order: str | None = "C", *, copy: bool | None = None) -> Array:
    """The same elements in another shape, of which one size may be -1. A view where NumPy's would be.

    With `order="F"` the elements are read and placed column by column, so that the first index changes fastest.
    """
    x = as_array(x)
    if order in ("K", "k"):
        raise ValueError("reshape: order must be 'C', 'F' or 'A', got 'K'")
    if order != "C" and casting.is_column_major(order, x):
        return transpose(reshape(transpose(x), sizes(shape, "reshape")[::-1], copy=copy))
    result = modes.run(_RESHAPE, (casting.copy(x) if copy else x,), (sizes(shape, "reshape"),))
    if copy is False and result._storage is not x._storage:
        raise ValueError(f"reshape: copy=False, but the strides of {x._layout} allow no view of shape {result.shape}")
    return result


def with_shape(x: Array, shape: Shape) -> Array:
    """`reshape` for our own callers, without the checks, which take longer than a small kernel."""
    return modes.run(_RESHAPE, (x,), (shape,))


def with_rank(x: Array, rank: int) -> Array:
    """`x` itself, or a view with leading axes of size 1 if it has fewer than `rank`."""
    return x if x.ndim >= rank else with_shape(x, (1,) * (rank - x.ndim) + x.shape)


def ravel(x: ArrayLike, /, order: str | None = "C") -> Array:
    """The elements in one contiguous axis: a view if they already lie so.

    They come row by row; with `order="F"` column by column, and with "K" as they lie in memory.
    """
    x = as_array(x)
    x = x if order == "C" else _in_reading_order(x, order)
    return reshape(x, -1, copy=None if x._layout.is_contiguous else True)


def flatten(x: Array, order: str | None) -> Array:
    """`ravel`, but always a copy."""
    return reshape(_in_reading_order(x, order), -1, copy=True)


def _in_reading_order(x: Array, order: str | None) -> Array:
    if order not in ("K", "k") or x.ndim < 2:
        return transpose(x) if casting.is_column_major(order, x) else x
    if not x.strides or any(size > 1 and not stride for size, stride in zip(x.shape, x.strides, strict=True)):
        raise NotImplementedError("order='K' needs an array that is not broadcast, and whose sizes are known")
    return permute_dims(x, sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])))


def expand_dims(x: ArrayLike, /, axis: int | Sequence[int] = 0) -> Array:
    """A view with new axes of size 1, which stand at `axis` in the result."""
    x = as_array(x)
    rank = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, old = some_axes(axis if isinstance(axis, tuple | list) else (axis,), rank, "expand_dims"), iter(x.shape)
    return with_shape(x, tuple([1 if each in new else next(old) for each in range(rank)]))


def squeeze(x: ArrayLike, /, axis: Axes = None) -> Array:
    """A view without these axes of size 1, by default without all such."""
    x = as_array(x)
    axes = some_axes([k for k, size in enumerate(x.shape) if size == 1] if axis is None else axis, x.ndim, "squeeze")
    if any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have size 1")
    return reshape(x, [size for each, size in enumerate(x.shape) if each not in axes])


_PermuteParameters = tuple[tuple[int, ...]]


class _Permute(Operator[_PermuteParameters]):
    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: _PermuteParameters) -> ArraySpec:
        (x,) = operands
        (axes,) = parameters
        if len(axes) != len(x.shape):
            raise ValueError(f"axes {axes} do not list each of the array's axes")
        return ArraySpec(tuple([x.shape[axis] for axis in axes]), x.dtype, device)

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: _PermuteParameters) -> View:
        (x,) = operands
        (axes,) = parameters
        return View([x.strides[axis] for axis in axes])


def _permute_vjp(g: Array, axes: tuple[int, ...]) -> Array:
    return permute_dims(g, sorted(range(len(axes)), key=axes.__getitem__))


_PERMUTE = _Permute("transpose", ("x",), ("axes",), (_permute_vjp,))


def permute_dims(x: ArrayLike, /, axes: Sequence[int]) -> Array:
    """A view whose axis `k` is `x`'s axis `axes[k]`."""
    x = as_array(x)
    return modes.run(_PERMUTE, (x,), (some_axes(axes, x.ndim, "transpose"),))


def transpose(x: ArrayLike, /, axes: Sequence[int] | None = None) -> Array:
    """`permute_dims`, which by default reverses the axes."""
    x = as_array(x)
    return permute_dims(x, range(x.ndim - 1, -1, -1) if axes is None else axes)


def swapaxes(x: ArrayLike, /, axis1: int, axis2: int) -> Array:
    """A view with two axes exchanged."""
    x = as_array(x)
    order = list(range(x.ndim))
    first, second = one_axis(axis1, len(order), "swapaxes"), one_axis(axis2, len(order), "swapaxes")
    order[first], order[second] = second, first
    return modes.run(_PERMUTE, (x,), (tuple(order),))


def matrix_transpose(x: ArrayLike, /) -> Array:
    """A view with the last two axes exchanged."""
    x = as_array(x)
    rank = len(x._layout.shape)
    if rank < 2:
        raise ValueError(f"matrix_transpose: needs two axes or more, got {x._layout}")
    return modes.run(_PERMUTE, (x,), ((*range(rank - 2), rank - 1, rank - 2),))


def moveaxis(x: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int], /) -> Array:
    """A view with the axes `source` at `destination`, and the others in their order."""
    x = as_array(x)
    moved, places = some_axes(source, x.ndim, "moveaxis"), some_axes(destination, x.ndim, "moveaxis")
    if len(moved) != len(places):
        raise ValueError(f"moveaxis: source {source} and destination {destination} differ in length")
    others = (axis for axis in range(x.ndim) if axis not in moved)
    return permute_dims(x, [moved[places.index(axis)] if axis in places else next(others) for axis in range(x.ndim)])


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """A view with `axis` moved to just before the axis `start`. `moveaxis` is easier to use."""
    a = as_array(a)
    axis = one_axis(axis, a.ndim, "rollaxis")
    start = start if start == a.ndim else one_axis(start, a.ndim, "rollaxis")
    return moveaxis(a, axis, start - (axis < start))


def flip(x: ArrayLike, /, axis: Axes = None) -> Array:
    """A view that runs backwards along `axis`, by default along all."""
    x = as_array(x)
    axes = some_axes(axis, x.ndim, "flip")
    return x[(*(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim)), ...)]


def flipud(m: ArrayLike) -> Array:
    """A view that is upside down: it runs backwards along the first axis."""
    return flip(m, 0)


def fliplr(m: ArrayLike) -> Array:
    """A view with left and right exchanged: it runs backwards along the second axis."""
    return flip(m, 1)


def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    """A view that is turned `k` times by 90 degrees, from the first of two `axes` towards the second."""
    m = as_array(m)
    if len(plane := some_axes(axes, m.ndim, "rot90")) != 2:
        raise ValueError(f"rot90: needs two axes, got {axes}")
    turned = m[...]
    for _ in range(integer(k, "rot90", "k") % 4):
        turned = swapaxes(flip(turned, plane[1]), *plane)
    return turned


class _Broadcast(Operator[tuple[Shape]]):
    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[Shape]) -> ArraySpec:
        (x,) = operands
        (to_shape,) = parameters
        check_broadcasts_to(x.shape, to_shape)
        return ArraySpec(to_shape, x.dtype, device)

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: tuple[Shape]) -> View:
        (x,) = operands
        (to_shape,) = parameters
        return View((0,) * (len(to_shape) - len(x.shape)) + x.strides, is_writable=False)


_BROADCAST = _Broadcast("broadcast_to", ("x",), ("to_shape",), (lambda g: g,))


def broadcast_to(x: ArrayLike, /, shape: int | Sequence[int]) -> Array:
    """A read-only view that repeats `x` to fill `shape`."""
    return modes.run(_BROADCAST, (as_array(x),), (as_shape(shape, "broadcast_to"),))


def broadcast_shapes(*shapes: int | Sequence[int]) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    return broadcast(*(as_shape(shape, "broadcast_shapes") for shape in shapes))
