"""The operators that `npx` has and `nd` lacks, or spells differently."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.dialects import npx_operator
from numbagrad.mxnet.ndarray.networks.activations import normalized
from numbagrad.mxnet.ndarray.networks.common import check_choice
from numbagrad.mxnet.ndarray.tensors.common import several
from numbagrad.ops.checks import checked

__all__ = [
    "constraint_check",
    "digamma",
    "index_add",
    "index_update",
    "masked_log_softmax",
    "masked_softmax",
    "nonzero",
    "reshape",
]

_INFER, _COPY, _DROP, _COPY_REST, _MERGE, _SPLIT = range(-1, -7, -1)


def _split_size(size: int, first: int, second: int) -> list[int]:
    if first == _INFER and second > 0:
        first = size // second
    elif second == _INFER and first > 0:
        second = size // first
    if min(first, second) < 0 or first * second != size:
        raise ValueError(f"-6 cannot split {size} into {first} and {second}")
    return [first, second]


def _decoded(codes: Sequence[int], shape: Sequence[int]) -> list[int]:
    """Sizes, of which one may still be -1."""
    old, pending, sizes = iter(shape), iter(codes), list[int]()
    for code in pending:
        if code >= _INFER:
            sizes.append(code)
            next(old, None)
        elif code == _COPY:
            sizes.append(next(old))
        elif code == _DROP:
            if (size := next(old)) != 1:
                raise ValueError(f"-3 drops an axis of size 1, not {size}")
        elif code == _COPY_REST:
            sizes.extend(old)
        elif code == _MERGE:
            sizes.append(next(old) * next(old))
        elif code == _SPLIT:
            sizes.extend(_split_size(next(old), next(pending), next(pending)))
        else:
            raise ValueError(f"{code} is no code")
    return sizes


@npx_operator
def reshape(a: Array, newshape: int | Sequence[int], reverse: bool = False, order: str = "C") -> Array:
    """A copy in another shape, whose entries are sizes or codes; `reverse` matches them from the right.

    -1 infers a size, -2 copies one, -3 drops an axis of size 1, -4 copies all the rest, -5 merges two,
    and -6 splits one into the next two entries.
    """
    check_choice(order, ("C",), "reshape", "order")
    codes, direction = several(newshape), -1 if reverse else 1
    try:
        sizes = _decoded(codes[::direction], a.shape[::direction])[::direction]
    except (StopIteration, ValueError) as error:
        reason = str(error) or "a code lacks the axes or the entries that it needs"
        raise ValueError(f"reshape: cannot apply {codes} to shape {a.shape}: {reason}") from None
    return ops.reshape(a, sizes, copy=True)


def _masked(data: Array, mask: Array | None, axis: int, temperature: float | None, log: bool) -> Array:
    visible = None if mask is None else ops.broadcast_to(ops.astype(mask, "bool", copy=False), data.shape)
    return normalized(data, visible, axis, temperature, None, log)


@npx_operator
def masked_softmax(
    data: Array, mask: Array | None, axis: int = -1, temperature: float | None = None, normalize: bool = True
) -> Array:
    """Softmax where `mask` is true, and 0 elsewhere. It never overflows, whatever `normalize` says."""
    return _masked(data, mask, axis, temperature, log=False)


@npx_operator
def masked_log_softmax(
    data: Array, mask: Array | None, axis: int = -1, temperature: float | None = None, normalize: bool = True
) -> Array:
    """The logarithm of `masked_softmax`: -inf where `mask` is false."""
    return _masked(data, mask, axis, temperature, log=True)


def _rows_as_key(a: Array, ind: Array, caller: str) -> tuple[Array, ...]:
    """`ind` has a row of indices for each of the first axes of `a`. A vector is one such row."""
    indices = as_indices(ind)
    if indices.ndim > 2 or (indices.ndim == 2 and not 1 <= indices.shape[0] <= a.ndim):
        raise ValueError(f"{caller}: ind needs a row for each indexed axis of {a.shape}, got shape {indices.shape}")
    return tuple(ops.unstack(indices)) if indices.ndim == 2 else (ops.reshape(indices, -1),)


@npx_operator
def index_update(a: Array, ind: Array, val: Array) -> Array:
    """A copy of `a` after `a[tuple(ind)] = val`."""
    return ops.index_update(a, _rows_as_key(a, ind, "index_update"), val)


@npx_operator
def index_add(a: Array, ind: Array, val: Array) -> Array:
    """A copy of `a` with `val` added to `a[tuple(ind)]`. Repeated indices all count."""
    key = _rows_as_key(a, ind, "index_add")
    indexed, rest = a.shape[: len(key)], a.shape[len(key) :]
    rows = ops.reshape(ops.arange(math.prod(indexed), device=a.device), indexed)[key]
    return ops.reshape(ops.scatter_add(ops.reshape(a, (math.prod(indexed), *rest)), rows, val), a.shape)


@npx_operator
def nonzero(a: Array) -> Array:
    """A row of indices for each element that is not zero."""
    return ops.stack(ops.nonzero(a if a.ndim else ops.reshape(a, (1,))), 1)


@npx_operator
def constraint_check(x: Array, msg: str = "Constraint violated.") -> Array:
    """True if all of `x` is, and otherwise an error that says `msg`."""
    holds = ops.all(x)
    return checked(holds, holds, msg.replace("{", "{{").replace("}", "}}"))


digamma = npx_operator(lambda data: ops.digamma(data), "digamma", op="digamma")
