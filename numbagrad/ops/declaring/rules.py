"""Dtype rules: from the operands, the dtypes that a body computes in and the dtype of its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, Kind
from numbagrad.base.layout import Layout, WeakLayout


class Signature(NamedTuple):
    operands: tuple[DType, ...]  # each is converted to its dtype here as it is loaded
    result: DType


Rule = Callable[..., Signature]


def _kind(layout: WeakLayout) -> Kind:
    return "signed" if layout.is_huge_integer else layout.dtype.kind


def common_dtype(*layouts: Layout) -> DType:
    """The operands' least common dtype, to which Python scalars contribute only their kind."""
    strong = [layout.dtype for layout in layouts if not isinstance(layout, WeakLayout)]
    weak = [_kind(layout) for layout in layouts if isinstance(layout, WeakLayout)]
    dtype = dtypes.promote(*strong) if strong else None
    for kind in weak:
        dtype = dtypes.promote_weak(dtype, kind)
    assert dtype is not None
    return dtype


def check_fits(dtype: DType, *layouts: Layout) -> None:
    """Python integers stay exact, so one that `dtype` cannot hold is an error."""
    ranges = [layout.bounds for layout in layouts if isinstance(layout, WeakLayout)]
    if dtype.is_integer and any(low < dtype.bounds[0] or high > dtype.bounds[1] for low, high in ranges):
        raise OverflowError(f"the Python integer is out of bounds for {dtype}")


def _all_as(dtype: DType, layouts: tuple[Layout, ...]) -> Signature:
    check_fits(dtype, *layouts)
    return Signature((dtype.compute,) * len(layouts), dtype)


def promoted(*layouts: Layout) -> Signature:
    return _all_as(common_dtype(*layouts), layouts)


def numeric(*layouts: Layout) -> Signature:
    """Like `promoted`, but bools count as int8."""
    dtype = common_dtype(*layouts)
    return _all_as(dtypes.int8 if dtype is dtypes.bool_ else dtype, layouts)


def floating(*layouts: Layout) -> Signature:
    """Like `promoted`, but integers and bools give the default float."""
    dtype = common_dtype(*layouts)
    return _all_as(dtype if dtype.is_inexact else dtypes.default_float(), layouts)


def summed(layout: Layout) -> Signature:
    """Integers and bools widen to 64 bits."""
    dtype = layout.dtype
    return _all_as(
        dtype if dtype.is_inexact else dtypes.uint64 if dtype.kind == "unsigned" else dtypes.int64, (layout,)
    )


def magnitude(layout: Layout) -> Signature:
    """A complex operand gives a real result."""
    operands, result = promoted(layout)
    return Signature(operands, result.real)


def positional(layout: Layout) -> Signature:
    return promoted(layout)._replace(result=dtypes.int64)


def predicate(layout: Layout) -> Signature:
    return promoted(layout)._replace(result=dtypes.bool_)


def logical(*layouts: Layout) -> Signature:
    return Signature((dtypes.bool_,) * len(layouts), dtypes.bool_)


def selection(condition: Layout, *choices: Layout) -> Signature:
    operands, result = promoted(*choices)
    return Signature((dtypes.bool_, *operands), result)


def comparison(*layouts: Layout) -> Signature:
    """Integers compare exactly, whatever their signs and sizes."""
    strong = [layout.dtype for layout in layouts if not isinstance(layout, WeakLayout)]
    if any(dtype.is_inexact for dtype in strong):
        dtype = common_dtype(*layouts)
        # A Python float is first rounded as the array's own elements were, so that `x == 0.1` can hold.
        return Signature(tuple([dtype if isinstance(x, WeakLayout) else dtype.compute for x in layouts]), dtypes.bool_)
    inexact = [x.dtype for x in layouts if x.dtype.is_inexact]  # Python's floats and complex numbers
    if inexact:
        return Signature((dtypes.promote(*inexact),) * len(layouts), dtypes.bool_)
    try:
        return promoted(*layouts)._replace(result=dtypes.bool_)
    except (TypeError, OverflowError):  # no dtype holds both, but int64 and uint64 can be compared
        return Signature(
            tuple([dtypes.uint64 if x.dtype.kind == "unsigned" else dtypes.int64 for x in layouts]), dtypes.bool_
        )


def without(rule: Rule, *kinds: Kind, hint: str = "") -> Rule:
    """`rule`, for an operator that has no meaning for these kinds of number."""

    def restricted(*layouts: Layout) -> Signature:
        dtype = common_dtype(*layouts)
        if dtype.kind in kinds:
            raise TypeError(f"not defined for {dtype}{hint and '; '}{hint}")
        return rule(*layouts)

    return restricted


ordered, real_floating = without(promoted, "complex"), without(floating, "complex")
