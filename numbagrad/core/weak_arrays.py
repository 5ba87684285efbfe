"""A Python number that changes as a loop runs: its index, or a carry that began as a number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.dtypes import DType
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, ArrayLike, alias

Method = Callable[["WeakArray", ArrayLike], Any]
_WIDEST = {int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}
_INT32_END = 1 << 31


def is_weak(x: Any) -> bool:
    return type(x) in (int, float, complex, Deferred, WeakArray)


def weak_dtype(*numbers: Any) -> DType:
    """In which Python would compute with them."""
    kinds = [x.kind if type(x) is Deferred else type(x) for x in numbers]
    pairs = zip(numbers, kinds, strict=True)
    return dtypes.promote(*(x._layout.dtype if kind is WeakArray else _WIDEST[kind] for x, kind in pairs))


def _binary(name: str) -> tuple[Method, Method, Method]:
    """As Array's, but among numbers in full precision, and never in place."""

    def apply(a: Any, b: Any, device: str) -> Any:
        if not (is_weak(a) and is_weak(b)):
            return getattr(ops, name)(a, b)
        dtype = weak_dtype(a, b, 1.0 if name == "divide" else 1)
        out = getattr(ops, name)(*(ops.asarray(x, dtype, device) if type(x) is WeakArray else x for x in (a, b)))
        return alias(out, WeakArray) if out._layout.dtype is dtype else out

    def plain(self: WeakArray, other: ArrayLike) -> Any:
        is_dialect = isinstance(other, Array) and type(other) not in (Array, WeakArray)
        return NotImplemented if is_dialect or other is None else apply(self, other, self.device)

    return plain, lambda self, other: apply(other, self, self.device), plain


class WeakArray(Array):
    """A 0-d array that holds 64 bits, and as an operand takes the dtype of the arrays that it meets."""

    __slots__ = ()

    def beside(self, peers: Sequence[DType]) -> Array:
        """As a plain array."""
        x, kind = alias(self, Array), self._layout.dtype.kind
        if x._layout.dtype.is_inexact:
            floats = [dtype.real for dtype in peers if dtype.is_inexact]
            return ops.astype(x, dtypes.promote_weak(dtypes.promote(*floats) if floats else None, kind), copy=False)
        if dtypes.int32 not in peers or dtypes.int64 in peers:
            return x
        fits = ops.logical_and(x >= -_INT32_END, x < _INT32_END)
        return ops.astype(ops.checked(x, fits, "{} is out of bounds for int32", OverflowError), dtypes.int32)

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("subtract")
    __mul__, __rmul__, __imul__ = _binary("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floor_divide")
    __mod__, __rmod__, __imod__ = _binary("remainder")
    __pow__, __rpow__, __ipow__ = _binary("pow")
    __eq__, __ne__ = _binary("equal")[0], _binary("not_equal")[0]
    __lt__, __le__ = _binary("less")[0], _binary("less_equal")[0]
    __gt__, __ge__ = _binary("greater")[0], _binary("greater_equal")[0]

    def __neg__(self) -> Array:
        return alias(-alias(self, Array), WeakArray)

    def __abs__(self) -> Array:
        return alias(abs(alias(self, Array)), WeakArray)
