"""The few functions that generated code and derivative rules need, beyond what Numba has."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import extending
from numba.core import cgutils, types


def safe_multiply(tangent: Any, derivative: Any) -> Any:
    """The product, but 0 if either is: a zero tangent stays zero, even where the derivative is infinite."""
    raise NotImplementedError("only for compiled code")


@extending.overload(safe_multiply)
def _safe_multiply(tangent: Any, derivative: Any) -> Any:
    def of_arrays(tangent: Any, derivative: Any) -> Any:
        return np.where((tangent == 0) | (derivative == 0), 0.0, tangent * derivative)

    def of_numbers(tangent: Any, derivative: Any) -> Any:
        return 0.0 if tangent == 0 or derivative == 0 else tangent * derivative

    return of_arrays if getattr(tangent, "ndim", 0) or getattr(derivative, "ndim", 0) else of_numbers


def require_zero(tangent: Any, message: str) -> None:
    """Raise unless `tangent` is zero throughout."""
    raise NotImplementedError("only for compiled code")


@extending.overload(require_zero)
def _require_zero(tangent: Any, message: Any) -> Any:
    def of_numbers(tangent: Any, message: Any) -> None:
        if np.any(np.asarray(tangent) != 0):
            raise TypeError(message)

    def of_items(tangent: Any, message: Any) -> None:
        for item in tangent:
            require_zero(item, message)

    return of_numbers if isinstance(tangent, types.Number | types.Array) else of_items


@extending.intrinsic
def zero_value(_: Any, kind: Any) -> Any:
    """Zeros of a type, for a loop-carried variable that has not been assigned yet."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return kind.instance_type(kind), lower


# The steps of a `for` loop, which Python has no way to spell.


@extending.intrinsic
def advance(_: Any, iterator: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_function("iternext", signature)(builder, arguments)

    return types.Pair(iterator.yield_type, types.boolean)(iterator), lower


@extending.intrinsic
def item(_: Any, pair: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = context.pair_first(builder, arguments[0], pair)
        context.nrt.incref(builder, pair.first_type, value)
        return value

    return pair.first_type(pair), lower


@extending.intrinsic
def has_item(_: Any, pair: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.as_bool_bit(builder, context.pair_second(builder, arguments[0], pair))

    return types.boolean(pair), lower
