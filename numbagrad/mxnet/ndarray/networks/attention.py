"""The products of multi-head attention, over projections of shape (time, batch, heads * parts * width)."""

from __future__ import annotations

import math

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.ndarray.networks.common import check_shape, contrib_operator

__all__ = [
    "div_sqrt_dim",
    "interleaved_matmul_encdec_qk",
    "interleaved_matmul_encdec_valatt",
    "interleaved_matmul_selfatt_qk",
    "interleaved_matmul_selfatt_valatt",
]


def _projections(x: Array, heads: int, count: int) -> list[Array]:
    """The `count` projections that each head interleaves, as (batch * heads, time, width)."""
    if x.ndim != 3 or heads < 1 or x.shape[2] % (heads * count):
        raise ValueError(f"interleaved_matmul: needs the shape (time, batch, {heads} * {count} * width), got {x.shape}")
    time, batch, features = x.shape
    split = ops.reshape(x, (time, batch * heads, count, features // (heads * count)))
    return [ops.swapaxes(split[:, :, part], 0, 1) for part in range(count)]


def _scores(queries: Array, keys: Array) -> Array:
    check_shape(keys, (queries.shape[0], None, queries.shape[2]), "interleaved_matmul", "the keys, by head,")
    return queries / math.sqrt(queries.shape[2]) @ ops.matrix_transpose(keys)


def _attended(values: Array, attention: Array, heads: int) -> Array:
    rows, time, width = values.shape
    check_shape(attention, (rows, None, time), "interleaved_matmul", "attention")
    return ops.reshape(ops.swapaxes(attention @ values, 0, 1), (attention.shape[1], rows // heads, heads * width))


@contrib_operator
def div_sqrt_dim(data: Array) -> Array:
    return data / math.sqrt(data.shape[-1])


@contrib_operator
def interleaved_matmul_selfatt_qk(queries_keys_values: Array, heads: int) -> Array:
    return _scores(*_projections(queries_keys_values, heads, 3)[:2])


@contrib_operator
def interleaved_matmul_selfatt_valatt(queries_keys_values: Array, attention: Array, heads: int) -> Array:
    return _attended(_projections(queries_keys_values, heads, 3)[2], attention, heads)


@contrib_operator
def interleaved_matmul_encdec_qk(queries: Array, keys_values: Array, heads: int) -> Array:
    return _scores(_projections(queries, heads, 1)[0], _projections(keys_values, heads, 2)[0])


@contrib_operator
def interleaved_matmul_encdec_valatt(keys_values: Array, attention: Array, heads: int) -> Array:
    return _attended(_projections(keys_values, heads, 2)[1], attention, heads)
