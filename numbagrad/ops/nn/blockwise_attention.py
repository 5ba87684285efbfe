"""The operators of attention. They take a block of queries at a time, so that no full matrix of weights exists.

Only the inputs are saved. The backward pass computes the weights again, block by block, and draws their dropout again.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numbagrad.autograd.functional import partial_vjp
from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref, as_array, operand
from numbagrad.core.operators import MultiOperator, Precision
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Expr, Loop, Product, Task, number, position
from numbagrad.ops.creation import arange
from numbagrad.ops.declaring.axes import broadcast, check_broadcasts_to
from numbagrad.ops.declaring.elementwise import is_not_negative
from numbagrad.ops.declaring.regions import dense, strided
from numbagrad.ops.declaring.rows import SUM, index_dtype, reduction_loop
from numbagrad.ops.declaring.rules import real_floating
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.nn.layers import DROPOUT, is_kept_by_dropout, scaled_if_kept
from numbagrad.ops.nn.softmax import kept_if, masked_softmax, softmax_or_zeros
from numbagrad.ops.products import MATMUL, factor_dtype
from numbagrad.ops.random.sampling import bits_for
from numbagrad.ops.shaping import broadcast_to, expand_dims, matrix_transpose
from numbagrad.ops.slicing import added_up

# The operands. With dropout, a random key and the rate follow them.
_QUERY, _KEY, _VALUE, _MASK = _ROLES = range(4)


def _transposed(ref: Ref) -> Ref:
    (*batch, rows, columns), (*outer, down, across) = ref.shape, ref.layout.strides
    return strided(ref, (*batch, columns, rows), (*outer, across, down))


def _rows(ref: Ref, rows: range) -> Ref:
    """A single row stands for all, as in broadcasting."""
    *batch, count, columns = ref.shape
    strides = ref.layout.strides
    return ref if count == 1 else strided(ref, (*batch, len(rows), columns), strides, rows.start * strides[-2])


class _QueryBlock:
    """Some queries, the keys that they may see, and the tasks that work on them, starting with their weights."""

    def __init__(self, out: Ref, factors: DType, queries: range, keys: range) -> None:
        self.out, self.batch, self.dtype = out, out.shape[:-2], out.dtype.compute
        self.queries, self.keys = queries, keys
        # float16 has too little range for small weights and their gradients. TF32 has its bits, and float32's range.
        self.allows_tf32 = factors is dtypes.float16
        self.factors = self.dtype if self.allows_tf32 else factors
        self.tasks: list[Task] = []

    def part(self, ref: Ref, role: int) -> Ref:
        """What this block uses of an array that is laid out as the queries, keys, values or mask are."""
        if role != _MASK:
            return _rows(ref, self.queries if role == _QUERY else self.keys)
        return _transposed(_rows(_transposed(_rows(ref, self.queries)), self.keys)) if ref.shape else ref

    def product(self, left: Ref, right: Ref) -> Ref:
        rank = len(self.batch) + 2
        out = self.out.scratch((*self.batch, left.shape[-2], right.shape[-1]), self.dtype)
        operands = (strided(ref, (*self.batch, *ref.shape[-2:]), ref.access().over(rank)) for ref in (left, right))
        for task in MATMUL.lower(out, list(operands), ()):
            self.tasks.append(replace(task, allows_tf32=True) if self.allows_tf32 and type(task) is Product else task)
        return out

    def by_rows(self, value: Expr, dtype: DType) -> Ref:
        out = self.out.scratch((*self.batch, len(self.queries), len(self.keys)), dtype)
        self.tasks.append(Loop(out.shape, (out.store(value),), (len(out.shape) - 1,)))
        return out

    def softmax(self, query: Ref, key: Ref, mask: Ref, scale: float, is_causal: bool) -> Expr:
        logits = self.product(query, _transposed(key)).load() * number(scale, self.dtype)
        logits = logits.map(kept_if, mask.load()) if mask.dtype is dtypes.bool_ else logits + mask.load().to(self.dtype)
        if is_causal:
            lead = position((1, -1), self.queries.start).to(index_dtype(self.queries.stop))  # of the query over the key
            logits = logits.map(kept_if, lead.map(is_not_negative, dtype=dtypes.bool_))
        return softmax_or_zeros(logits)

    def dropping(self, dropout: Sequence[Ref], key_count: int) -> Callable[[Expr], Expr]:
        """This block's part of what `DROPOUT` would do to all the weights, given its random key and its rate."""
        if not dropout:
            return lambda weights: weights
        (seed, p), shape = (ref.load() for ref in dropout), (*self.out.shape[:-1], key_count)
        kept = self.out.scratch((*self.batch, len(self.queries), len(self.keys)), dtypes.bool_)
        bits = bits_for(seed, shape)
        is_kept = is_kept_by_dropout(lambda word: bits(word + 2 * self.queries.start * key_count), p)  # 2 words each
        self.tasks.append(Loop(kept.shape, (kept.store(is_kept),)))
        factor = (number(1.0, p.dtype) / (number(1.0, p.dtype) - p)).to(self.dtype)
        return lambda weights: weights.map(scaled_if_kept, factor, kept.load())

    def add(self, total: Ref, term: Ref, factor: float) -> None:
        """`total += factor * term`, summed over the axes along which `total` was broadcast."""
        padded = (1,) * (len(term.shape) - len(total.shape)) + total.shape
        if axes := tuple([axis for axis, size in enumerate(padded) if size != term.shape[axis]]):
            unsummed, term = term, term.scratch(padded, self.dtype)
            self.tasks.append(reduction_loop(term, unsummed.load().fold(SUM), unsummed.shape, axes))
        value = total.load().to(self.dtype) + term.load() * number(factor, self.dtype)
        self.tasks.append(Loop(padded, (total.store(value),)))

    def backward(self, operands: Sequence[Ref], totals: Mapping[int, Ref], scale: float, is_causal: bool) -> None:
        """Add this block's terms to the `totals`, which are the wanted gradients by role."""
        query, key, value, mask = map(self.part, operands, _ROLES)
        g, drop = self.part(operands[-1], _QUERY), self.dropping(operands[len(_ROLES) : -1], operands[_KEY].shape[-2])
        parts = {role: self.part(total, role) for role, total in totals.items()}
        y = self.softmax(query, key, mask, scale, is_causal)
        stored = self.by_rows(y, self.dtype) if self.factors is self.dtype else None
        y = y if stored is None else stored.load()  # rounded ones would spoil the difference below
        if _VALUE in parts:
            dropped = drop(y)
            weights = stored if stored is not None and dropped is y else self.by_rows(dropped, self.factors)
            self.add(parts.pop(_VALUE), self.product(_transposed(weights), g), 1.0)
        if not parts:
            return
        grad_y = drop(self.product(g, _transposed(value)).load())
        grad_logits = self.by_rows(
            y * (grad_y - (grad_y * y).fold(SUM)), self.dtype if _MASK in parts else self.factors
        )
        if _QUERY in parts:
            self.add(parts[_QUERY], self.product(grad_logits, key), scale)
        if _KEY in parts:
            self.add(parts[_KEY], self.product(_transposed(grad_logits), query), scale)
        if _MASK in parts:
            self.add(parts[_MASK], grad_logits, 1.0)


def _blocks(
    out: Ref, operands: Sequence[Ref], is_causal: bool, copies: list[Task]
) -> Iterator[tuple[_QueryBlock, Sequence[Ref]]]:
    """For attention's result, or for its gradient. Each comes with the operands, or with their `copies`."""
    query_count, key_count, target = out.shape[-2], operands[_KEY].shape[-2], target_of(out.layout.spec.device)
    if not key_count or 0 in out.shape:
        return
    step, factors = target.attention_block(math.prod(out.shape[:-2]) * key_count), factor_dtype(out, *operands[:_MASK])
    for start in range(0, query_count, step):
        stop = min(start + step, query_count)
        block = _QueryBlock(out, factors, range(start, stop), range(min(stop, key_count) if is_causal else key_count))
        if not (start or target.PACKS_FACTORS):  # once, what each product would do
            operands = [
                dense(x, block.factors, copies) if role != _MASK and x.shape else x for role, x in enumerate(operands)
            ]
        yield block, operands


_AttentionParameters = tuple[float, bool]


class _Attention(MultiOperator[_AttentionParameters]):
    """It has one result, but its gradients share their work, and so need one VJP."""

    uncast_inputs = ("mask",)  # its large negative numbers would become infinite

    def infer(self, device: str, operands: Sequence[Layout], parameters: _AttentionParameters) -> Sequence[ArraySpec]:
        query, key, value, mask, *_ = operands
        if min(len(query.shape), len(key.shape), len(value.shape)) < 2:
            raise ValueError("query, key and value each need an axis of positions and one of features")
        if differ(query.shape[-1], key.shape[-1]):
            raise ValueError("query and key must have the same number of features")
        if differ(key.shape[-2], value.shape[-2]):
            raise ValueError("key and value must have the same number of positions")
        if mask.dtype.kind not in ("bool", "float"):
            raise TypeError("the mask must hold bools, or floats to add")
        batch = broadcast(query.shape[:-2], key.shape[:-2], value.shape[:-2])
        check_broadcasts_to(mask.shape, (*batch, query.shape[-2], key.shape[-2]))
        return [ArraySpec((*batch, query.shape[-2], value.shape[-1]), real_floating(query, key, value).result, device)]

    def lower(
        self, results: Sequence[Ref], operands: Sequence[Ref], parameters: _AttentionParameters
    ) -> Sequence[Task]:
        (out,), (scale, is_causal) = results, parameters
        tasks: list[Task] = []
        for block, arrays in _blocks(out, operands, is_causal, tasks):
            query, key, value, mask = map(block.part, arrays, _ROLES)
            drop = block.dropping(arrays[len(_ROLES) :], arrays[_KEY].shape[-2])
            weights = block.by_rows(drop(block.softmax(query, key, mask, scale, is_causal)), block.factors)
            output = block.product(weights, value)
            tasks += [*block.tasks, Loop(output.shape, (block.part(out, _QUERY).store(output.load()),))]
        return tasks or [Loop(out.shape, (out.store(number(0)),))]


_BackwardParameters = tuple[float, bool, tuple[int, ...]]


class _AttentionBackward(MultiOperator[_BackwardParameters]):
    """The gradients of the inputs that have the `roles`. Its operands are attention's, then the output gradient."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: _BackwardParameters) -> Sequence[ArraySpec]:
        return [operands[role].spec for role in parameters[-1]]

    def lower(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: _BackwardParameters) -> Sequence[Task]:
        (scale, is_causal, roles), g = parameters, operands[-1]

        def add_into(*totals: Ref) -> list[Task]:
            if len(totals) < len(results):  # each result's sum is set up around those of the later ones
                return added_up(results[len(totals)], functools.partial(add_into, *totals))
            tasks: list[Task] = []
            for block, arrays in _blocks(g, operands, is_causal, tasks):
                block.backward(arrays, dict(zip(roles, totals, strict=True)), scale, is_causal)
                tasks += block.tasks
            return tasks

        return add_into()


def _unfused(query: Array, key: Array, value: Array, mask: Any, *dropout: Any, scale: float, is_causal: bool) -> Array:
    """Attention in ordinary operators, from which higher derivatives follow."""
    mask, batch = as_array(mask), broadcast(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    logits = broadcast_to(query, (*batch, *query.shape[-2:])) @ matrix_transpose(key) * scale
    logits = where(mask, logits, -math.inf) if mask._layout.dtype is dtypes.bool_ else logits + mask
    queries, keys = (arange(count, device=query.device) for count in logits.shape[-2:])
    weights = masked_softmax(logits, expand_dims(queries, 1) >= keys if is_causal else True)
    if dropout:
        seed, p = dropout
        weights = DROPOUT(weights, operand(seed), parameters=(p,))
    return weights @ value


def _attention_vjp(
    g: Sequence[Array],
    query: Array,
    key: Array,
    value: Array,
    mask: Any,
    scale: float,
    is_causal: bool,
    wanted: Sequence[bool],
    *dropout: Any,
) -> list[Array | None]:
    roles = tuple([role for role, is_wanted in enumerate(wanted) if is_wanted])
    found = iter(
        _BACKWARD(query, key, value, *map(operand, (mask, *dropout)), g[0], parameters=(scale, is_causal, roles))
    )
    return [next(found) if is_wanted else None for is_wanted in wanted]


def _backward_vjp(
    g: Sequence[Array | None], scale: float, is_causal: bool, roles: Sequence[int], wanted: Sequence[bool], *arrays: Any
) -> list[Array | None]:
    used = {role: each for role, each in zip(roles, g, strict=True) if each is not None}
    attend, places = functools.partial(_unfused, scale=scale, is_causal=is_causal), range(len(arrays) - 1)

    def backward(*operands: Any) -> list[Array | None]:
        return partial_vjp(attend, operands[:-1], [place in used for place in places], operands[-1])

    return partial_vjp(backward, arrays, wanted, [used.get(place) for place in places])


ATTENTION = _Attention(
    "scaled_dot_product_attention",
    ("query", "key", "value", "mask", "*dropout"),
    ("scale", "is_causal"),
    _attention_vjp,
    precision=Precision.HALF,
)
_BACKWARD = _AttentionBackward("attention_backward", ("*arrays",), ("scale", "is_causal", "roles"), _backward_vjp)
