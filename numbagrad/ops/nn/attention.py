"""Scaled dot-product attention, a block of queries at a time, so that no full matrix of weights exists.

Only the inputs are saved. Each gradient works the weights out again, block by block.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numbagrad.autograd.functional import vjp
from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array, operand
from numbagrad.core.operators import Operator, Precision
from numbagrad.ir.tasks import Expr, Loop, Task, number, position
from numbagrad.ops.declaring.axes import broadcast, check_stretches
from numbagrad.ops.declaring.elementwise import is_not_negative
from numbagrad.ops.declaring.regions import strided
from numbagrad.ops.declaring.rows import SUM, reduction_loop
from numbagrad.ops.declaring.rules import real_floating
from numbagrad.ops.nn.softmax import kept_if, masked_softmax, softmax_or_zeros
from numbagrad.ops.products import MATMUL
from numbagrad.ops.slicing import added_up

__all__ = ["scaled_dot_product_attention"]

_QUERY, _KEY, _VALUE, _MASK = range(4)
_FEWEST_QUERIES = 96  # in a block: enough to repay packing the keys
_SMALL_BLOCK = 1 << 18  # weights that fit the cache, up to which a block takes more queries


def _transposed(ref: Ref) -> Ref:
    (*batch, rows, columns), (*outer, down, across) = ref.shape, ref.layout.strides
    return strided(ref, (*batch, columns, rows), (*outer, across, down))


def _rows(ref: Ref, rows: range) -> Ref:
    """A single row stands for all, as in broadcasting."""
    *batch, count, columns = ref.shape
    strides = ref.layout.strides
    return ref if count == 1 else strided(ref, (*batch, len(rows), columns), strides, rows.start * strides[-2])


class _Block:
    """Some queries, the keys that they may see, and the tasks that work on them, starting with their weights."""

    def __init__(self, batch: Shape, dtype: DType, queries: range, keys: range) -> None:
        self.batch, self.dtype, self.queries, self.keys = batch, dtype, queries, keys
        self.tasks: list[Task] = []

    def _temporary(self, shape: Shape) -> Ref:
        return Ref.temporary(Layout(ArraySpec(shape, self.dtype, "cpu")))

    def part(self, ref: Ref, role: int) -> Ref:
        """What this block uses of an array that is laid out as the queries, keys, values or mask are."""
        if role != _MASK:
            return _rows(ref, self.queries if role == _QUERY else self.keys)
        return _transposed(_rows(_transposed(_rows(ref, self.queries)), self.keys)) if ref.shape else ref

    def product(self, left: Ref, right: Ref) -> Ref:
        rank = len(self.batch) + 2
        out = self._temporary((*self.batch, left.shape[-2], right.shape[-1]))
        stretched = (strided(ref, (*self.batch, *ref.shape[-2:]), ref.access().over(rank)) for ref in (left, right))
        self.tasks += MATMUL.lower(out, list(stretched), ())
        return out

    def _by_rows(self, value: Expr) -> Ref:
        out = self._temporary((*self.batch, len(self.queries), len(self.keys)))
        self.tasks.append(Loop(out.shape, (out.store(value),), (len(out.shape) - 1,)))
        return out

    def weights(self, query: Ref, key: Ref, mask: Ref, scale: float, is_causal: bool) -> Ref:
        logits = self.product(query, _transposed(key)).load() * number(scale, self.dtype)
        logits = logits.map(kept_if, mask.load()) if mask.dtype is dtypes.bool_ else logits + mask.load().to(self.dtype)
        if is_causal:
            lead = position((1, -1), self.queries.start)  # of the query over the key
            logits = logits.map(kept_if, lead.map(is_not_negative, dtype=dtypes.bool_))
        return self._by_rows(softmax_or_zeros(logits))

    def through_weights(self, gradient: Ref, weights: Ref, factor: float) -> Ref:
        g, y = gradient.load(), weights.load()
        return self._by_rows(y * (g - (g * y).fold(SUM)) * number(factor, self.dtype))

    def add(self, total: Ref, share: Ref) -> None:
        """`total += share`, summed over the axes along which `total` was broadcast."""
        padded = (1,) * (len(share.shape) - len(total.shape)) + total.shape
        if axes := tuple([axis for axis, size in enumerate(padded) if size != share.shape[axis]]):
            unsummed, share = share, self._temporary(padded)
            self.tasks.append(reduction_loop(share, unsummed.load().fold(SUM), unsummed.shape, axes))
        self.tasks.append(Loop(padded, (total.store(total.load().to(self.dtype) + share.load()),)))


def _blocks(shape: Shape, dtype: DType, key_count: int, is_causal: bool) -> Iterator[_Block]:
    """For a result of this shape and dtype."""
    batch, query_count = shape[:-2], shape[-2]
    step = max(_FEWEST_QUERIES, _SMALL_BLOCK // max(1, math.prod(batch) * key_count))
    for start in range(0, query_count if key_count and 0 not in shape else 0, step):
        stop = min(start + step, query_count)
        yield _Block(batch, dtype.compute, range(start, stop), range(min(stop, key_count) if is_causal else key_count))


_AttentionParameters = tuple[float, bool]


class _Attention(Operator[_AttentionParameters]):
    uncast_inputs = ("mask",)  # its large negative numbers would become infinite

    def infer(self, device: str, operands: Sequence[Layout], parameters: _AttentionParameters) -> ArraySpec:
        query, key, value, mask = operands
        if min(len(query.shape), len(key.shape), len(value.shape)) < 2:
            raise ValueError("query, key and value each need an axis of positions and one of features")
        if differ(query.shape[-1], key.shape[-1]):
            raise ValueError("query and key must have the same number of features")
        if differ(key.shape[-2], value.shape[-2]):
            raise ValueError("key and value must have the same number of positions")
        if mask.dtype.kind not in ("bool", "float"):
            raise TypeError("the mask must hold bools, or floats to add")
        batch = broadcast(query.shape[:-2], key.shape[:-2], value.shape[:-2])
        check_stretches(mask.shape, (*batch, query.shape[-2], key.shape[-2]))
        return ArraySpec((*batch, query.shape[-2], value.shape[-1]), real_floating(query, key, value).result, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _AttentionParameters) -> Sequence[Task]:
        scale, is_causal = parameters
        tasks: list[Task] = []
        for block in _blocks(out.shape, out.dtype, operands[_KEY].shape[-2], is_causal):
            query, key, value, mask = (block.part(ref, role) for role, ref in enumerate(operands))
            mixed = block.product(block.weights(query, key, mask, scale, is_causal), value)
            tasks += [*block.tasks, Loop(mixed.shape, (block.part(out, _QUERY).store(mixed.load()),))]
        return tasks or [Loop(out.shape, (out.store(number(0)),))]


_AttentionGradientParameters = tuple[float, bool, int]


class _AttentionGradient(Operator[_AttentionGradientParameters]):
    """By the input in the role `by`. Its operands are attention's, then the gradient of the result."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: _AttentionGradientParameters) -> ArraySpec:
        return operands[parameters[-1]].spec

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _AttentionGradientParameters) -> Sequence[Task]:
        *arrays, gradient = operands
        scale, is_causal, by = parameters

        def share_of(block: _Block) -> Ref:
            query, key, value, mask = (block.part(ref, role) for role, ref in enumerate(arrays))
            weights, g = block.weights(query, key, mask, scale, is_causal), block.part(gradient, _QUERY)
            if by == _VALUE:
                return block.product(_transposed(weights), g)
            scores = block.through_weights(block.product(g, _transposed(value)), weights, 1.0 if by == _MASK else scale)
            if by == _MASK:
                return scores
            return block.product(scores, key) if by == _QUERY else block.product(_transposed(scores), query)

        def add_into(total: Ref) -> list[Task]:
            tasks: list[Task] = []
            for block in _blocks(gradient.shape, gradient.dtype, arrays[_KEY].shape[-2], is_causal):
                block.add(block.part(total, by), share_of(block))
                tasks += block.tasks
            return tasks

        return added_up(out, add_into)


def _all_at_once(query: Array, key: Array, value: Array, mask: Any, scale: float, is_causal: bool) -> Array:
    """Attention in ordinary operators, from which higher derivatives follow."""
    mask, batch = as_array(mask), broadcast(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    logits = ops.broadcast_to(query, (*batch, *query.shape[-2:])) @ ops.matrix_transpose(key) * scale
    logits = ops.where(mask, logits, -math.inf) if mask._layout.dtype is dtypes.bool_ else logits + mask
    queries, keys = (ops.arange(count, device=query.device) for count in logits.shape[-2:])
    return masked_softmax(logits, ops.expand_dims(queries, 1) >= keys if is_causal else True) @ value


def _pulled_back(function: Callable[..., Array], arrays: Sequence[Any], index: int, gradient: Array) -> Array:
    """The VJP of `function(*arrays)` by one of them."""
    _, pullback = vjp(lambda x: function(*arrays[:index], x, *arrays[index + 1 :]), arrays[index])
    return pullback(gradient)[0]


def _attention_vjp(
    g: Array, position: int, scale: float, is_causal: bool, query: Array, key: Array, value: Array, mask: ArrayLike
) -> Array:
    return _GRADIENT(query, key, value, operand(mask), g, parameters=(scale, is_causal, position))


def _gradient_vjp(g: Array, position: int, scale: float, is_causal: bool, by: int, *arrays: Any) -> Array:
    def attend(query: Array, key: Array, value: Array, mask: Any) -> Array:
        return _all_at_once(query, key, value, mask, scale, is_causal)

    return _pulled_back(lambda *operands: _pulled_back(attend, operands[:-1], by, operands[-1]), arrays, position, g)


_ATTENTION = _Attention(
    "scaled_dot_product_attention",
    ("query", "key", "value", "mask"),
    ("scale", "is_causal"),
    (_attention_vjp,) * 4,
    precision=Precision.HALF,
)
_GRADIENT = _AttentionGradient("attention_gradient", ("*arrays",), ("scale", "is_causal", "by"), (_gradient_vjp,))


def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
) -> Array:
    """`softmax(scale * query @ key.mT + mask) @ value`, in memory that grows linearly with sequence length.

    The arrays are (..., positions, features), and their leading axes broadcast. The default `scale` is
    `1 / sqrt(features)`. A mask of floats is added; one of bools is True where a query may see a key.
    With `is_causal`, query `i` also sees only the keys up to `i`. A query that sees none gives zeros.
    Second and higher derivatives do form the whole matrix of weights.
    """
    query, key, value = as_array(query), as_array(key), as_array(value)
    if scale is None:
        scale = 1 / math.sqrt(max(1, query.shape[-1])) if query.ndim else 1.0
    if mask is not None and (mask := as_array(mask)).ndim < 2:
        mask = ops.reshape(mask, (1, mask.size))
    return _ATTENTION(
        query, key, value, operand(True if mask is None else mask), parameters=(float(scale), bool(is_causal))
    )
