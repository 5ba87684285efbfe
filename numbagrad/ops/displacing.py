"""Elements that integer arrays point to, along adjacent axes from `first` on.

Indices are checked, and converted to private byte displacements, before any of them is used.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.layout import Shape
from numbagrad.core.operands import Ref
from numbagrad.ir.accesses import is_one_to_one
from numbagrad.ir.displacements import Displacements
from numbagrad.ir.tasks import Expr, Loop, Opcode, number
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.axes import broadcast


def gathered_shape(shape: Shape, first: int, indices: Sequence[Any]) -> Shape:
    try:
        index_shape = broadcast(*(index.shape for index in indices))
    except ValueError as error:
        raise IndexError(f"the index {error}") from None
    return (*shape[:first], *index_shape, *shape[first + len(indices) :])


def _is_within(index: Scalar, size: Scalar) -> Scalar:
    return (index < size) & (index >= -size)


def _displacement(index: Scalar, size: Scalar, stride: Scalar) -> Scalar:
    return scalar.select(index < 0, index + size, index) * stride


class Indexed:
    """The elements of `x` that the indices point to, or with a `shift` those that lie so many bytes further on.

    `named_axes` are the indexed axes as errors should number them.
    """

    def __init__(self, x: Ref, indices: Sequence[Ref], first: int, named_axes: tuple[int, ...], *shift: Expr) -> None:
        last = first + len(indices)
        self.shape, self.sizes = gathered_shape(x.shape, first, indices), x.shape[first:last]
        index_shape = self.shape[first : len(self.shape) - len(x.shape) + last]
        self._checked = [*map(_checked_index, indices, self.sizes, named_axes)]
        terms = self._terms(x.layout.strides[first:last])
        plain = x.scratch(index_shape, dtypes.int64)
        buffer = Displacements(plain.buffer.nbytes, x.layout.spec.size * x.dtype.size)
        is_distinct = is_one_to_one(x.layout.strides, x.shape)  # NumPy's stride tricks can make elements coincide
        displacements = self.displacements = plain._replace(buffer=buffer) if is_distinct else plain
        self.checks = [Loop(index_shape, (displacements.store(sum((*terms[1:], *shift), terms[0])),))]
        for index, term in zip(indices, terms, strict=True):
            if 0 in index_shape and not index.shape:  # NumPy checks a lone integer even if nothing is selected
                self.checks.append(Loop((), (x.scratch((), term.dtype).store(term),)))
        self._x, self._displacement = x, displacements.load(displacements.layout.strides + (0,) * (len(x.shape) - last))
        self._strides = (*x.layout.strides[:first], *[0] * len(index_shape), *x.layout.strides[last:])

    def load(self) -> Expr:
        return self._x.load(self._strides, self._displacement)

    def storing(self, value: Expr, opcode: Opcode = Opcode.STORE) -> Loop:
        return Loop(self.shape, (self._x.store(value, self._strides, self._displacement, opcode=opcode),))

    def _terms(self, strides: Sequence[int]) -> list[Expr]:
        pairs = zip(self._checked, strides, strict=True)
        return [index.map(_displacement, size, number(stride)) for (index, size), stride in pairs]

    def displacement_by(self, strides: Sequence[int]) -> Expr:
        """In an array whose indexed axes have other strides."""
        first, *rest = self._terms(strides)
        return sum(rest, first)


def _checked_index(index: Ref, size: int, axis: int) -> tuple[Expr, Expr]:
    """The index and the size of its axis, as int64."""
    value, bound = index.load().to(dtypes.uint64 if index.dtype is dtypes.uint64 else dtypes.int64), number(size)
    message = f"index {{}} is out of bounds for axis {axis} with size {size}"
    return value.require(value.map(_is_within, bound, dtype=dtypes.bool_), IndexError, message).to(dtypes.int64), bound
