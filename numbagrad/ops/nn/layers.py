"""Linear maps, dropout and look-ups."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from numbagrad.autograd.tape import is_training
from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array, operand
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Expr, Loop, Task, number
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.casting import astype
from numbagrad.ops.creation import arange
from numbagrad.ops.declaring.axes import as_shape, integer
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.products import matmul
from numbagrad.ops.random.keys import fresh_key
from numbagrad.ops.random.sampling import Bits, bits_for, uniform_from
from numbagrad.ops.scattering import take
from numbagrad.ops.shaping import expand_dims, matrix_transpose

__all__ = ["dropout", "embedding", "linear", "one_hot"]


def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Array:
    """`x @ weight.T + bias`, for a weight of shape (out, in) and a bias of shape (out,)."""
    x, weight = as_array(x), as_array(weight)
    if weight.ndim != 2 or not x.ndim or differ(x.shape[-1], weight.shape[1]):
        raise ValueError(f"linear: needs x of shape (..., in) and a weight (out, in), got {x.shape} and {weight.shape}")
    product = matmul(x, matrix_transpose(weight))
    if bias is None:
        return product
    bias = as_array(bias)
    if bias.ndim != 1 or differ(bias.shape[0], weight.shape[0]):
        raise ValueError(f"linear: the bias must have shape {weight.shape[:1]}, got {bias.shape}")
    return product + bias


def is_kept_by_dropout(bits: Bits, p: Expr) -> Expr:
    return uniform_from(bits, dtypes.float32).map(operator.ge, p.to(dtypes.float32), dtype=dtypes.bool_)


def scaled_if_kept(x: Scalar, factor: Scalar, is_kept: Scalar) -> Scalar:
    return scalar.select(is_kept, x * factor, 0)


class _Dropout(Operator[tuple[float]]):
    """No mask is stored: the backward pass draws it again from the key."""

    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[float]) -> ArraySpec:
        x, _ = operands
        return ArraySpec(x.shape, floating(x).result, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[float]) -> Sequence[Task]:
        x, key = operands
        (p,) = parameters
        dtype, is_kept = (
            out.dtype.compute,
            is_kept_by_dropout(bits_for(key.load(), out.shape), number(p, dtypes.float32)),
        )
        factor = number(1 / (1 - p) if p < 1 else 0.0, dtype)
        return [Loop(out.shape, (out.store(x.load().to(dtype).map(scaled_if_kept, factor, is_kept)),))]


DROPOUT: _Dropout = _Dropout(
    "dropout", ("x", "key"), ("p",), (lambda g, key, p: DROPOUT(g, operand(key), parameters=(p,)), None)
)


def rate_in_effect(p: float, training: bool | None, what: str) -> float:
    """A rate of dropout, or 0 outside training."""
    p = float(watched(p))
    if not 0 <= p <= 1:
        raise ValueError(f"{what} must lie between 0 and 1, got {p}")
    return p if p and (is_training() if training is None else training) else 0.0


def dropout(x: ArrayLike, p: float = 0.5, training: bool | None = None) -> Array:
    """In training, zero each element with probability `p` and divide the others by `1 - p`; otherwise give `x`.

    With `training` None, `autograd.is_training()` decides.
    """
    x = as_array(x)
    if p := rate_in_effect(p, training, "dropout: p"):
        return DROPOUT(x, fresh_key(x.device), parameters=(p,))
    return astype(x, floating(x._layout).result, copy=False)


def _is_in_range(index: Scalar, count: Scalar) -> Scalar:
    return (index >= 0) & (index < count)


class _InRange(Operator[tuple[int, str]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int, str]) -> ArraySpec:
        (indices,) = operands
        return ArraySpec(indices.shape, dtypes.int64, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int, str]) -> Sequence[Task]:
        (indices,) = operands
        count, caller = parameters
        index, message = indices.load(), f"{caller}: index {{}} is out of bounds for size {count}"
        holds = index.to(dtypes.int64).map(_is_in_range, number(count), dtype=dtypes.bool_)
        return [Loop(out.shape, (out.store(index.require(holds, IndexError, message)),))]


IN_RANGE = _InRange("check_indices", ("indices",), ("count", "caller"), label="check")


def checked_indices(indices: Array, count: int, caller: str) -> Array:
    """`indices`, or an IndexError unless all lie in `range(count)`: a negative one does not count from the end."""
    if not indices._layout.dtype.is_integer:
        raise TypeError(f"{caller}: the indices must be integers, got {indices._layout}")
    return IN_RANGE(indices, parameters=(count, caller))


def embedding(indices: ArrayLike, weight: ArrayLike) -> Array:
    """The rows of `weight` at `indices`. An index that is negative or too large is an IndexError."""
    weight = as_array(weight)
    if weight.ndim != 2:
        raise ValueError(f"embedding: the weight must have two axes, got shape {weight.shape}")
    return take(weight, checked_indices(as_array(indices), weight.shape[0], "embedding"), 0)


def one_hot(indices: ArrayLike, depth: int, dtype: DTypeLike = None) -> Array:
    """A new last axis of size `depth`, with 1 at each index and 0 elsewhere; by default in the default float.

    An index that is negative or too large is an IndexError.
    """
    (depth,) = as_shape(integer(depth, "one_hot", "depth"), "one_hot")
    indices = checked_indices(as_array(indices), depth, "one_hot")
    is_hot = expand_dims(indices, -1) == arange(depth, device=indices.device)
    return astype(is_hot, dtypes.default_float() if dtype is None else dtype, copy=False)
