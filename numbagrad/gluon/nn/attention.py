"""Attention with its projections."""

from __future__ import annotations

from typing import Any

from numbagrad import nn, ops
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.gluon.block import HybridBlock
from numbagrad.gluon.nn.basic import Dense
from numbagrad.gluon.nn.settings import as_rate, positive

__all__ = ["MultiHeadAttention"]


class MultiHeadAttention(HybridBlock):
    """The attention layer of a transformer, from (batch, positions, features) to (batch, positions, units).

    `layer(x)` is self-attention, and `layer(x, memory)` attends to another sequence. Each of the `num_heads` heads
    has `units // num_heads` features. With a smaller `num_kv_heads`, groups of heads share their keys and values.
    In training, the fraction `dropout` of the attention weights is dropped.

    The children `query_proj`, `key_proj`, `value_proj` and `out_proj` are Dense layers. The first three take their
    input sizes from the first call, unless `in_units` gives one for all.
    """

    def __init__(
        self,
        units: int,
        num_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        num_kv_heads: int | None = None,
        dtype: DTypeLike = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
    ) -> None:
        super().__init__()
        self._num_heads, self._dropout = positive(num_heads, "num_heads"), as_rate(dropout, "dropout")
        self._num_kv_heads = self._num_heads if num_kv_heads is None else positive(num_kv_heads, "num_kv_heads")
        if positive(units, "units") % num_heads:
            raise ValueError(f"units must be a multiple of num_heads, got {units} and {num_heads}")
        if num_heads % self._num_kv_heads:
            raise ValueError(f"num_heads must be a multiple of num_kv_heads, got {num_heads} and {num_kv_heads}")
        self._units, self._head_units = units, units // num_heads

        def projection(heads: int, inputs: int) -> Dense:
            outputs = heads * self._head_units
            return Dense(outputs, None, use_bias, False, dtype, weight_initializer, bias_initializer, inputs)

        self.query_proj = projection(num_heads, in_units)
        self.key_proj = projection(self._num_kv_heads, in_units)
        self.value_proj = projection(self._num_kv_heads, in_units)
        self.out_proj = projection(num_heads, units)

    def forward(
        self,
        query: Array,
        key: Array | None = None,
        value: Array | None = None,
        mask: ArrayLike | None = None,
        is_causal: bool = False,
    ) -> Array:
        """`key` defaults to `query`, and `value` to `key`. There may be any number of batch axes, or none.

        A `mask` of bools is True where a query may see a key, unlike that of PyTorch's layer; one of floats is added
        to the scores. It broadcasts to (batch, queries, keys), or with one more axis to (batch, heads, queries, keys).
        So `is_token[:, None, :]` hides padding. With `is_causal`, query `i` also sees only the keys up to `i`.
        """
        key = query if key is None else key
        value = key if value is None else value
        if not query.ndim == key.ndim == value.ndim >= 2:
            raise ValueError(
                "MultiHeadAttention: query, key and value need shapes (..., positions, features) of one rank, "
                f"got {query.shape}, {key.shape} and {value.shape}"
            )
        if mask is not None and 2 < (mask := as_array(mask, query)).ndim <= query.ndim:
            mask = ops.expand_dims(mask, -3)  # the same for all heads
        mixed = nn.scaled_dot_product_attention(
            self._by_heads(self.query_proj(query), self._num_heads),
            self._by_heads(self.key_proj(key), self._num_kv_heads),
            self._by_heads(self.value_proj(value), self._num_kv_heads),
            mask,
            is_causal=is_causal,
            dropout_p=self._dropout,
            enable_gqa=self._num_kv_heads != self._num_heads,
        )
        mixed = ops.swapaxes(mixed, -2, -3)
        return self.out_proj(ops.reshape(mixed, (*mixed.shape[:-2], self._units)))

    def _by_heads(self, x: Array, heads: int) -> Array:
        return ops.swapaxes(ops.reshape(x, (*x.shape[:-1], heads, self._head_units)), -2, -3)
