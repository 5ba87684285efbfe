"""`mxnet.npx.random`."""

from __future__ import annotations

from typing import Any

from numbagrad import nn, ops, random
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.mxnet import sampling
from numbagrad.mxnet.dialects import NP
from numbagrad.mxnet.numpy import inspection
from numbagrad.mxnet.numpy.conventions import or_float
from numbagrad.mxnet.sampling import not_negative, seed
from numbagrad.ops.declaring.axes import as_shape
from numbagrad.ops.random.parameters import Size

__all__ = ["bernoulli", "categorical", "normal_n", "seed", "uniform_n"]

_operator = NP.namespace("npx.random")

categorical = _operator(sampling.categorical)


@_operator
def bernoulli(
    prob: ArrayLike = None, logit: ArrayLike = None, size: Size = None, dtype: DTypeLike = None, device: Any = None
) -> Array:
    if (prob is None) == (logit is None):
        raise ValueError("bernoulli: give either prob or logit")
    if prob is None:
        prob = nn.sigmoid(ops.asarray(logit, device=device))
    return random.bernoulli(prob, size, or_float(dtype), device=device)


def _batched(batch_shape: Size, *parameters: ArrayLike) -> Shape:
    batch = () if batch_shape is None else as_shape(batch_shape, "batch_shape")
    return (*batch, *ops.broadcast_shapes(*map(inspection.shape, parameters)))


@_operator
def uniform_n(
    low: ArrayLike = 0.0, high: ArrayLike = 1.0, batch_shape: Size = None, dtype: DTypeLike = None, device: Any = None
) -> Array:
    """The shape is `batch_shape`, and then that of the parameters."""
    return random.uniform(low, high, _batched(batch_shape, low, high), or_float(dtype), device=device)


@_operator
def normal_n(
    loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, batch_shape: Size = None, dtype: DTypeLike = None, device: Any = None
) -> Array:
    """The shape is `batch_shape`, and then that of the parameters."""
    scale = not_negative(scale, "normal_n: scale")
    return random.normal(loc, scale, _batched(batch_shape, loc, scale), or_float(dtype), device=device)
