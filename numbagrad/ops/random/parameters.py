"""A distribution's parameters: their checks, and the shape, dtype and device that they give a sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import Shape, as_device
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import operand
from numbagrad.core.weak_arrays import is_weak
from numbagrad.ops.checks import only_if
from numbagrad.ops.creation import asarray
from numbagrad.ops.declaring.axes import as_shape, broadcast, check_broadcasts_to
from numbagrad.ops.declaring.rules import floating

Size = int | Sequence[int] | None
Number = Any  # a Python number, which in a trace may be deferred, or an Array


class Domain(NamedTuple):
    """The values that a parameter may have. `holds` takes numbers and arrays alike."""

    holds: Callable[[Number], Any]
    demand: str


REAL = Domain(lambda x: True, "")
NOT_NEGATIVE = Domain(lambda x: x >= 0, "must be neither negative nor NaN")
POSITIVE = Domain(lambda x: x > 0, "must be positive")
PROBABILITY = Domain(lambda x: (x >= 0) & (x <= 1), "must lie between 0 and 1")


def _checked_number(domain: Domain, what: str, value: float) -> float:
    if not domain.holds(value):
        raise ValueError(f"{what} {domain.demand}, got {value}")
    return value


def within(domain: Domain, value: ArrayLike, what: str, device: str | None = None) -> Number:
    """A Python number as a float and all else as an array of floats; or an error, if it is not in the `domain`."""
    if isinstance(value, np.generic):
        value = value.item()
    if type(value) is Deferred:
        return Deferred(float, partial(_checked_number, domain, what), (value * 1.0,))
    if isinstance(value, int | float):
        return float(_checked_number(domain, what, value))
    if value is None or (layout := operand(value)._layout).dtype.kind == "complex":
        raise TypeError(f"{what} must be real, got {None if value is None else layout}")
    is_float = isinstance(value, Array | np.ndarray) and not is_weak(value) and layout.dtype.is_inexact
    values = asarray(value, None if is_float else dtypes.float64, device)
    return values if domain is REAL else only_if(domain.holds(values), values, f"{what} {domain.demand}")


def shape_for(caller: str, size: Size, *parameters: ArrayLike) -> Shape:
    """`size`, to which the parameters must broadcast, or else their common shape."""
    shapes = [operand(each)._layout.shape for each in parameters]
    asked = None if size is None else as_shape(size, caller)
    if not any(shapes):
        return asked or ()
    try:
        needed = broadcast(*shapes)
        check_broadcasts_to(needed, needed if asked is None else asked)
    except ValueError:
        target = "together" if asked is None else f"to the size {asked}"
        raise ValueError(f"{caller}: parameters of the shapes {shapes} do not broadcast {target}") from None
    return needed if asked is None else asked


def float_dtype(caller: str, dtype: DTypeLike, *parameters: ArrayLike) -> DType:
    if dtype is None:
        dtype = floating(*[operand(each)._layout for each in parameters or [0.0]]).result
    if (dtype := dtypes.as_dtype(dtype)).kind != "float":
        raise TypeError(f"{caller}: dtype must be a real floating type, got {dtype}")
    return dtype


def device_for(device: str | None, *parameters: ArrayLike) -> str:
    return as_device(device or next((each.device for each in parameters if isinstance(each, Array)), None))


class Request:
    """One call of a distribution. Its parameters are given by name, each with its domain."""

    def __init__(
        self, caller: str, size: Size, dtype: DTypeLike, device: str | None, **parameters: tuple[ArrayLike, Domain]
    ) -> None:
        given = [value for value, _ in parameters.values()]
        self.device = device_for(device, *given)
        self.checked = [
            within(domain, value, f"{caller}: {name}", self.device) for name, (value, domain) in parameters.items()
        ]
        self.shape, self.dtype = shape_for(caller, size, *self.checked), float_dtype(caller, dtype, *given)

    @property
    def parameters(self) -> list[Number]:
        """Checked, and in float64."""
        return [asarray(each, dtypes.float64) if isinstance(each, Array) else each for each in self.checked]
