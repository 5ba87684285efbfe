"""Functions that derivative rules need. Numba only types the first two: `lowering` gives them their meaning."""

from __future__ import annotations

from typing import Any

from numba import extending
from numba.core import types


def safe_multiply(tangent: Any, derivative: Any) -> Any:
    """The product, but 0 if either is: a zero tangent stays zero, even where the derivative is infinite."""
    raise NotImplementedError("only for compiled code")


def constant(x: Any) -> Any:
    """The value of a number, or a copy of an array, without a derivative."""
    raise NotImplementedError("only for compiled code")


def determined(vectors: Any, is_determined: bool) -> Any:
    """A copy. Its derivative is an error unless `is_determined`, even if it would be multiplied by zero."""
    raise NotImplementedError("only for compiled code")


@extending.type_callable(safe_multiply)
def _type_safe_multiply(context: Any) -> Any:
    def result(tangent: Any, derivative: Any) -> Any:
        kinds = [types.unliteral(getattr(each, "dtype", each)) for each in (tangent, derivative)]
        dtype = context.unify_types(*kinds, types.float32)
        if rank := max(getattr(each, "ndim", 0) for each in (tangent, derivative)):
            return types.Array(dtype, rank, "C")
        return dtype

    return result


@extending.type_callable(constant)
def _type_constant(_: Any) -> Any:
    return lambda x: types.Array(x.dtype, x.ndim, "C") if isinstance(x, types.Array) else types.unliteral(x)


@extending.type_callable(determined)
def _type_determined(_: Any) -> Any:
    return lambda vectors, is_determined: types.Array(vectors.dtype, vectors.ndim, "C")


@extending.lower_builtin(determined, types.Array, types.Boolean)
def _lower_determined(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Not an `@overload`, which would be inlined, and lose its name."""
    return context.compile_internal(builder, lambda vectors, _: vectors.copy(), signature, arguments)
