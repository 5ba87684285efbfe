"""The few functions that generated code and derivative rules need, beyond what Numba has."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import extending
from numba.core import cgutils, types


def scaled(tangent: Any, slope: Any) -> Any:
    """The product, but 0 if either is: what does not move changes nothing, even where the slope is infinite."""
    raise NotImplementedError("only for compiled code")


@extending.overload(scaled)
def _scaled(tangent: Any, slope: Any) -> Any:
    def of_arrays(tangent: Any, slope: Any) -> Any:
        return np.where((tangent == 0) | (slope == 0), 0.0, tangent * slope)

    def of_numbers(tangent: Any, slope: Any) -> Any:
        return 0.0 if tangent == 0 or slope == 0 else tangent * slope

    return of_arrays if getattr(tangent, "ndim", 0) or getattr(slope, "ndim", 0) else of_numbers


def forbid(tangent: Any, message: str) -> None:
    """Raise unless `tangent` is zero throughout."""
    raise NotImplementedError("only for compiled code")


@extending.overload(forbid)
def _forbid(tangent: Any, message: Any) -> Any:
    def of_numbers(tangent: Any, message: Any) -> None:
        if np.any(np.asarray(tangent) != 0):
            raise TypeError(message)

    def of_items(tangent: Any, message: Any) -> None:
        for item in tangent:
            forbid(item, message)

    return of_numbers if isinstance(tangent, types.Number | types.Array) else of_items


@extending.intrinsic
def blank(_: Any, kind: Any) -> Any:
    """Zeros of a type, for a variable that a loop carries round before it has been set."""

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
