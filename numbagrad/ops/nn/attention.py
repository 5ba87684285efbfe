"""Scaled dot-product attention."""

from __future__ import annotations

import math

from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array, operand
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.nn.blockwise_attention import ATTENTION
from numbagrad.ops.nn.layers import rate_in_effect
from numbagrad.ops.random.keys import fresh_key
from numbagrad.ops.repeating import repeat
from numbagrad.ops.shaping import expand_dims, reshape

__all__ = ["scaled_dot_product_attention"]


def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    dropout_p: float = 0.0,
    enable_gqa: bool = False,
    training: bool | None = None,
) -> Array:
    """`softmax(scale * query @ key.mT + mask) @ value`, in memory that grows linearly with sequence length.

    The arrays are (..., positions, features), and their leading axes broadcast. The default `scale` is
    `1 / sqrt(features)`. A mask of floats is added; one of bools is True where a query may see a key.
    With `is_causal`, query `i` also sees only the keys up to `i`. A query that sees none gives zeros.
    Second and higher derivatives do form the whole matrix of weights.

    `dropout_p` is the rate of dropout on the weights. Unlike PyTorch's, it acts only in training, as `dropout` does:
    with `training` None, `autograd.is_training()` decides.

    With `enable_gqa`, for grouped-query attention, the arrays are (..., heads, positions, features), and `key` and
    `value` may have fewer heads than `query`. Each of theirs then serves a group of consecutive query heads.
    """
    query, key, value = as_array(query), as_array(key), as_array(value)
    if scale is None:
        scale = 1 / math.sqrt(max(1, query.shape[-1])) if query.ndim else 1.0
    if mask is not None and (mask := as_array(mask)).ndim < 2:
        mask = reshape(mask, (1, mask.size))
    if enable_gqa:
        query, key, value, mask = _in_groups(query, key, value, mask)
    operands = [query, key, value, operand(True if mask is None else mask)]
    if p := rate_in_effect(dropout_p, training, "scaled_dot_product_attention: dropout_p"):
        operands += fresh_key(query.device), operand(p)
    (out,) = ATTENTION(*operands, parameters=(float(watched(scale)), bool(is_causal)))
    return reshape(out, (*out.shape[:-4], math.prod(out.shape[-4:-2]), *out.shape[-2:])) if enable_gqa else out


def _in_groups(query: Array, key: Array, value: Array, mask: Array | None) -> tuple[Array, Array, Array, Array | None]:
    """With the axis of heads split into groups and their members. Keys and values broadcast over the members."""
    if min(query.ndim, key.ndim, value.ndim) < 3 or not all(
        x.shape[-3] and query.shape[-3] % x.shape[-3] == 0 for x in (key, value)
    ):
        raise ValueError(
            "scaled_dot_product_attention: enable_gqa needs shapes (..., heads, positions, features), where the heads "
            f"of key and value divide those of query; got {query.shape}, {key.shape} and {value.shape}"
        )
    heads, groups = query.shape[-3], math.lcm(key.shape[-3], value.shape[-3])

    def split(x: Array) -> Array:
        return reshape(x, (*x.shape[:-3], groups, heads // groups, *x.shape[-2:]))

    def shared(x: Array) -> Array:
        return expand_dims(x if x.shape[-3] in (1, groups) else repeat(x, groups // x.shape[-3], -3), -3)

    if mask is not None and mask.ndim > 2:
        if differ(mask.shape[-3], 1) and differ(mask.shape[-3], heads):
            raise ValueError(f"scaled_dot_product_attention: a mask of shape {mask.shape} does not fit {heads} heads")
        mask = shared(mask) if mask.shape[-3] == 1 else split(mask)
    return split(query), shared(key), shared(value), mask
