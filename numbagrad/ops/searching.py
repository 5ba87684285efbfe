"""Where the elements that are not zero lie. The results have sizes that depend on the data."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import execute
from numbagrad.core.operands import Operand, Ref, as_array
from numbagrad.core.operators import Operator
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Task
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype, stop_gradient
from numbagrad.ops.shaping import reshape, with_rank
from numbagrad.ops.slicing import stack

__all__ = ["argwhere", "flatnonzero", "nonzero"]


class _Compact(Operator[tuple[int]]):
    """The positions of the true elements of a vector, given their count."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int]) -> ArraySpec:
        (count,) = parameters
        return ArraySpec((count,), dtypes.int64, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int]) -> Sequence[Task]:
        (mask,) = operands
        (count,) = parameters
        return target_of(out.layout.spec.device).true_positions(mask.access(), mask.shape[0], out.access(), count)


class _TruePositions(Operator[tuple[()]]):
    """The same, with the count found from the data."""

    runs_on_host = checks_operands_itself = True  # any vector of bools will do

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        return ArraySpec((Deferred(int),), dtypes.int64, device)  # type: ignore[arg-type]

    def run_on_host(self, operands: Sequence[Operand], parameters: tuple[()]) -> Array:
        (mask,) = operands
        mask = stop_gradient(mask)
        return execute(_COMPACT, (mask,), (reductions.sum(mask).item(),))


_COMPACT = _Compact("compact", ("mask",), ("count",), label="nonzero")
TRUE_POSITIONS = _TruePositions("nonzero", ("mask",))


def nonzero(x: ArrayLike, /) -> tuple[Array, ...]:
    """The indices of the elements that are not zero, as one array per axis."""
    x = as_array(x)
    if not x.ndim:
        raise ValueError("nonzero: a 0-d array has no indices; reshape it first")
    rest = flatnonzero(x)
    inner = []
    for size in reversed(x.shape[1:]):
        rest, index = rest // size, rest
        inner.append(index - rest * size)
    return (rest, *reversed(inner))


def flatnonzero(a: ArrayLike) -> Array:
    """The indices of the elements that are not zero, in the flattened array."""
    return TRUE_POSITIONS(reshape(astype(a, dtypes.bool_, copy=False), -1))


def argwhere(a: ArrayLike) -> Array:
    """The indices of the elements that are not zero, as a matrix with a row for each such element."""
    a = as_array(a)
    return stack(nonzero(with_rank(a, 1)), 1)[:, : a.ndim]
