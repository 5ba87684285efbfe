"""The real and imaginary parts of an array, as views."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.core.operators import Operator, View, Vjp
from numbagrad.ops.creation import zeros
from numbagrad.ops.shaping import broadcast_to

__all__ = ["imag", "real"]


class _ComplexPart(Operator[tuple[()]]):
    linear_inputs = 1

    def __init__(self, name: str, number: int, vjp: Vjp) -> None:
        super().__init__(name, ("x",), (), (vjp,))
        self.number = number

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        (x,) = operands
        return ArraySpec(x.shape, x.dtype.real, device)

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: tuple[()]) -> View:
        (x,) = operands
        return View(x.strides, self.number * spec.dtype.size)


_REAL, _IMAG = _ComplexPart("real", 0, lambda g: g), _ComplexPart("imag", 1, lambda g: g * 1j)


def real(x: ArrayLike, /) -> Array:
    """A view of the real part."""
    return _REAL(as_array(x))


def imag(x: ArrayLike, /) -> Array:
    """A view of the imaginary part; of a real array, read-only zeros."""
    x = as_array(x)
    if x._layout.dtype.kind == "complex":
        return _IMAG(x)
    return broadcast_to(zeros((), x._layout.dtype, device=x.device), x.shape)
