"""Scatters that keep the greatest or the least value.

They work on the integer keys of a sort, as a GPU has an atomic maximum only for integers. Since those order all bit
patterns, with NaN on top, the result does not depend on the order of the stores.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array, operand
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Expr, Loop, Opcode, Task
from numbagrad.kernels.ordering import exact_key, from_exact_key, key_dtype
from numbagrad.kernels.primitive import bind
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops import gathering
from numbagrad.ops.casting import astype
from numbagrad.ops.creation import asarray
from numbagrad.ops.declaring.axes import check_broadcasts_to, one_axis
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import check_fits, common_dtype, comparison, ordered
from numbagrad.ops.displacing import Indexed, gathered_shape
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.scattering import as_integers, take

__all__ = ["scatter_max", "scatter_min"]


@pointwise(comparison)
def _is_extreme(x: Scalar, extreme: Scalar) -> Scalar:
    return (x == extreme) | (x != x)


def _shares(g: Array, x: Array, values: Array, indices: Array, out: Array, axis: int) -> tuple[Array, Array, Array]:
    """What each of the ties for a place gets of its gradient; and where those are, in `x` and in `values`."""
    in_x, in_values = _is_extreme(x, out), _is_extreme(values, take(out, indices, axis))
    ones = astype(in_values, g._layout.dtype.compute)
    return g / (gathering.scatter_add(ones, indices, parameters=(axis, (axis,), x.shape)) + in_x), in_x, in_values


def _vjp_of_x(g: Array, x: Array, values: Array, indices: Array, out: Array, axis: int) -> Array:
    share, is_chosen, _ = _shares(g, x, values, indices, out, axis)
    return where(is_chosen, share, 0)


def _vjp_of_values(g: Array, x: Array, values: Array, indices: Array, out: Array, axis: int) -> Array:
    share, _, is_chosen = _shares(g, x, values, indices, out, axis)
    return where(is_chosen, take(share, indices, axis), 0)


class _ScatterExtreme(Operator[tuple[int]]):
    def __init__(self, name: str, keeps_least: bool) -> None:
        super().__init__(name, ("x", "values", "indices"), ("axis",), (_vjp_of_x, _vjp_of_values, None))
        self.keeps_least = keeps_least

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int]) -> ArraySpec:
        (x, values, indices), (axis,) = operands, parameters
        check_broadcasts_to(values.shape, gathered_shape(x.shape, axis, [indices]))
        return ArraySpec(x.shape, ordered(x, values).result, device)

    def _best_greatest(self, x: Expr) -> Expr:
        """This is its own inverse."""
        return x.map(operator.neg if x.dtype.is_inexact else operator.invert) if self.keeps_least else x

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int]) -> Sequence[Task]:
        (x, values, indices), (axis,), dtype = operands, parameters, out.dtype.compute
        keys = out.scratch(out.shape, key_dtype(dtype))
        first, new = (self._best_greatest(ref.load().to(dtype)).map(exact_key, dtype=keys.dtype) for ref in (x, values))
        indexed = Indexed(keys, [indices], axis, (axis,))
        best = self._best_greatest(keys.load().map(bind(from_exact_key, dtype=dtype), dtype=dtype))
        return [
            *indexed.checks,
            Loop(out.shape, (keys.store(first),)),
            indexed.storing(new, Opcode.MAXIMIZE),
            Loop(out.shape, (out.store(best),)),
        ]

    def apply(self, x: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int) -> Array:
        x = as_array(x, values)
        given = operand(values, x)
        check_fits(dtype := common_dtype(x._layout, given._layout), given._layout)
        # In one dtype, so that the backward pass finds each result among them.
        values = astype(given, dtype, copy=False) if isinstance(given, Array) else asarray(values, dtype, x.device)
        operands = astype(x, dtype, copy=False), values, as_integers(indices, x.device, self.name)
        return self(*operands, parameters=(one_axis(axis, x.ndim, self.name),))


_MAX, _MIN = _ScatterExtreme("scatter_max", keeps_least=False), _ScatterExtreme("scatter_min", keeps_least=True)


def scatter_max(x: ArrayLike, indices: ArrayLike, values: ArrayLike, /, axis: int = 0) -> Array:
    """A copy of `x`, raised to `values` where `take(x, indices, axis)` reads. Repeated indices all count.

    The elements of `x` take part, so for the maxima of segments, fill it with -inf. As in `max`, a NaN wins, and ties
    share the gradient.
    """
    return _MAX.apply(x, indices, values, axis)


def scatter_min(x: ArrayLike, indices: ArrayLike, values: ArrayLike, /, axis: int = 0) -> Array:
    """A copy of `x`, lowered to `values` where `take(x, indices, axis)` reads. Repeated indices all count.

    The elements of `x` take part, so for the minima of segments, fill it with inf. As in `min`, a NaN wins, and ties
    share the gradient.
    """
    return _MIN.apply(x, indices, values, axis)
