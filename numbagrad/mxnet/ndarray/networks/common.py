"""What the network operators share: checks of MXNet's attributes, and a few small steps."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

from numbagrad import ops
from numbagrad.autograd import Function
from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import ND

OptionalPerAxis = int | Sequence[int] | None
T = TypeVar("T")

contrib_operator = ND.namespace("nd.contrib")


def check_choice(value: Any, choices: Collection[Any], caller: str, name: str) -> None:
    if value not in choices:
        raise ValueError(f"{caller}: {name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def look_up(value: Any, table: Mapping[Any, T], caller: str, name: str) -> T:
    check_choice(value, table, caller, name)
    return table[value]


def check_shape(x: Array, shape: Sequence[int | None], caller: str, name: str) -> None:
    """None in `shape` stands for any size."""
    if x.ndim != len(shape) or any(b is not None and differ(a, b) for a, b in zip(x.shape, shape, strict=True)):
        raise ValueError(f"{caller}: {name} must have shape {str(tuple(shape)).replace('None', '*')}, got {x.shape}")


def check_optional(x: Array | None, is_used: bool, caller: str, name: str, flag: str) -> None:
    """An optional input must agree with the attribute that announces it."""
    if (x is not None) != bool(is_used):
        raise ValueError(f"{caller}: {name} is {'missing' if is_used else 'given'}, which does not agree with {flag}")


def positions(x: Array, axis: int) -> Array:
    """0, 1, 2 and so on, shaped to run along that axis of `x`."""
    size = x.shape[axis]
    return ops.reshape(ops.arange(size, device=x.device), (size, *[1] * (x.ndim - 1 - axis % x.ndim)))


def float_type(*arrays: Array) -> dtypes.DType:
    return dtypes.promote_weak(dtypes.promote(*[x._layout.dtype for x in arrays]), "float")


def as_wide_floats(x: Array) -> Array:
    """As floats of single precision at least, for steps whose intermediate values would overflow float16."""
    return ops.astype(x, float_type(x).compute, copy=False)


def to_float_type(result: Array, *inputs: Array) -> Array:
    return ops.astype(result, float_type(*inputs), copy=False)


def unshared(result: Array, source: Array) -> Array:
    """`result`, with memory of its own: MXNet's operators never return a view."""
    return ops.copy(result) if result._storage is source._storage else result


class CustomGradient(Function):
    """`value(data)`, whose backward pass gives `data` the `gradient(output_gradient, result, *labels)`."""

    def __init__(self, value: Callable[[Array], Array], gradient: Callable[..., Array]) -> None:
        self.value, self.gradient = value, gradient

    def forward(self, *inputs: Array) -> Array:
        result = self.value(inputs[0])
        self.save_for_backward(result, *inputs[1:])
        return result

    def backward(self, *output_gradients: Array) -> list[Array]:
        return [self.gradient(*output_gradients, *self.saved_tensors), *map(ops.zeros_like, self.saved_tensors[1:])]
