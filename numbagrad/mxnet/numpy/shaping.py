"""The same elements in another arrangement. Where NumPy gives a view, MXNet gives a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.arrays import out_at
from numbagrad.mxnet.dialects import AnyFunction
from numbagrad.mxnet.numpy.conventions import axis_unless_scalar, np_operator, owned, require_c_order
from numbagrad.ops.creation import ShapeLike

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_to",
    "copy",
    "diag",
    "diagflat",
    "diagonal",
    "expand_dims",
    "fill_diagonal",
    "flip",
    "fliplr",
    "flipud",
    "moveaxis",
    "pad",
    "permute_dims",
    "ravel",
    "repeat",
    "reshape",
    "resize",
    "roll",
    "rollaxis",
    "rot90",
    "squeeze",
    "swapaxes",
    "tile",
    "transpose",
    "tril",
    "triu",
]


@np_operator
def copy(a: ArrayLike) -> Array:
    return ops.copy(a)


@np_operator
def reshape(a: ArrayLike, newshape: ShapeLike, order: str = "C") -> Array:
    require_c_order("reshape", order)
    return ops.reshape(a, newshape, copy=True)


@np_operator
def ravel(x: ArrayLike, order: str = "C") -> Array:
    require_c_order("ravel", order)
    return ops.reshape(x, -1, copy=True)


@np_operator
def expand_dims(a: ArrayLike, axis: int) -> Array:
    return ops.copy(ops.expand_dims(a, axis))


@np_operator
def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    return ops.copy(ops.squeeze(a, axis_unless_scalar(a, axis)))


@np_operator
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    return ops.copy(ops.transpose(a, axes))


permute_dims = transpose


@np_operator
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    return ops.copy(ops.swapaxes(a, axis1, axis2))


@np_operator
def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    return ops.copy(ops.moveaxis(a, source, destination))


@np_operator
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    return ops.copy(ops.rollaxis(a, axis, start))


@np_operator
def broadcast_to(array: ArrayLike, shape: ShapeLike) -> Array:
    """A size of -2 stands for the array's own."""
    array, sizes = ops.asarray(array), list(shape) if isinstance(shape, Sequence) else [shape]
    for axis in range(-min(array.ndim, len(sizes)), 0):
        if type(sizes[axis]) is int and sizes[axis] == -2:
            sizes[axis] = array.shape[axis]
    return ops.copy(ops.broadcast_to(array, sizes))


@np_operator
def broadcast_arrays(*args: ArrayLike) -> list[Array]:
    return [ops.copy(each) for each in ops.broadcast_arrays(*args)]


def _at_least(rank: int) -> AnyFunction:
    def at_least(*arys: ArrayLike) -> Any:
        results = [ops.copy(getattr(ops, f"atleast_{rank}d")(each)) for each in arys]
        return results[0] if len(results) == 1 else results

    return np_operator(at_least, f"atleast_{rank}d")


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (1, 2, 3))


@np_operator
@out_at(2)
def flip(m: ArrayLike, axis: Axes = None) -> Array:
    return ops.copy(ops.flip(m, axis))


flipud = np_operator(lambda m: ops.copy(ops.flipud(m)), "flipud")
fliplr = np_operator(lambda m: ops.copy(ops.fliplr(m)), "fliplr")


@np_operator
def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    return ops.copy(ops.rot90(m, k, axes))


@np_operator
def roll(a: ArrayLike, shift: int | Sequence[int], axis: Axes = None) -> Array:
    return owned(ops.roll(a, shift, axis), a)


@np_operator
def tile(A: ArrayLike, reps: ShapeLike) -> Array:
    return owned(ops.tile(A, reps), A)


@np_operator
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Array:
    return owned(ops.repeat(a, as_indices(repeats) if isinstance(repeats, Array) else repeats, axis), a)


@np_operator
def resize(a: Array, new_shape: ShapeLike) -> Array:
    return ops.resize(a, new_shape)


@np_operator
def pad(
    x: ArrayLike, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0, reflect_type: str = "even"
) -> Array:
    if reflect_type != "even":
        raise ValueError(f"pad: reflect_type must be 'even', got {reflect_type!r}")
    return owned(ops.pad(x, pad_width, mode, constant_values=constant_values), x)


@np_operator
def diag(v: ArrayLike, k: int = 0) -> Array:
    return owned(ops.diag(v, k), v)


@np_operator
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    return ops.diagflat(v, k)


@np_operator
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return ops.copy(ops.diagonal(a, offset, axis1, axis2))


@np_operator
def fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> None:
    """In place, repeating `val`. With `wrap`, the diagonal of a tall matrix starts again below each square."""
    ops.fill_diagonal(a, val, wrap)


tril = np_operator(lambda m, k=0: ops.tril(m, k), "tril")
triu = np_operator(lambda m, k=0: ops.triu(m, k), "triu")
