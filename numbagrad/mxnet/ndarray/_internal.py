"""The operators that have no public name, but that exported graphs and some libraries use."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import unwrap
from typing import Any

from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import AnyFunction, nd_operator
from numbagrad.mxnet.ndarray import tensors
from numbagrad.mxnet.ndarray.tensors import binary
from numbagrad.mxnet.ndarray.tensors.arithmetic import of_equal_shapes
from numbagrad.mxnet.ndarray.tensors.binary import BinaryRule

_plain_full, _plain_split_v2 = unwrap(tensors.full), unwrap(tensors.split_v2)
_RULES = {
    "plus": binary.add,
    "minus": binary.subtract,
    "mul": binary.multiply,
    "div": binary.divide,
    "mod": binary.modulo,
    "power": binary.power,
    "maximum": binary.maximum,
    "minimum": binary.minimum,
    "hypot": binary.hypot,
    "equal": binary.equal,
    "not_equal": binary.not_equal,
    "greater": binary.greater,
    "greater_equal": binary.greater_equal,
    "lesser": binary.lesser,
    "lesser_equal": binary.lesser_equal,
    "logical_and": binary.logical_and,
    "logical_or": binary.logical_or,
    "logical_xor": binary.logical_xor,
}
_REFLECTED = ("minus", "div", "mod", "power")
_SYNONYMS = {
    "_add": tensors.elemwise_add,
    "_grad_add": tensors.elemwise_add,
    "_sub": tensors.elemwise_sub,
    "_copy": tensors.identity,
    "_ravel_multi_index": tensors.ravel_multi_index,
    "_rnn_param_concat": tensors.concat,
    "_unravel_index": tensors.unravel_index,
}
_CREATORS = {
    "_zeros": tensors.zeros,
    "_ones": tensors.ones,
    "_arange": tensors.arange,
    "_eye": tensors.eye,
    "_linspace": tensors.linspace,
}


def _with_scalar(rule: BinaryRule, name: str, is_reflected: bool = False) -> AnyFunction:
    def body(data: Array, scalar: float = 1, is_int: bool = False) -> Array:
        """`is_int` tells how the scalar was written, which changes nothing: it takes the dtype of `data`."""
        return rule(scalar, data) if is_reflected else rule(data, scalar)

    return nd_operator(body, name)


def _device_unless_text(device: Any) -> Any:
    """A graph names a context as text, if at all. Its arrays belong wherever it runs now."""
    return None if isinstance(device, str) else device


def _creator(function: AnyFunction, name: str) -> AnyFunction:
    body = unwrap(function)
    return nd_operator(
        lambda *sizes, device=None, **options: body(*sizes, device=_device_unless_text(device), **options), name
    )


@nd_operator
def _full(shape: Sequence[int], device: Any = None, dtype: Any = None, *, value: float) -> Array:
    return _plain_full(shape, value, _device_unless_text(device), dtype)


@nd_operator
def _split_v2(
    data: Array, indices: Sequence[int] = (), axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> Array | list[Array]:
    """`indices` has the start of each part, and so begins with 0."""
    return _plain_split_v2(data, sections or tuple(indices[1:]), axis, squeeze_axis)


def _operators() -> dict[str, AnyFunction]:
    found = {name: nd_operator.synonym(function, name) for name, function in _SYNONYMS.items()}
    found |= {name: _creator(function, name) for name, function in _CREATORS.items()}
    for stem, rule in _RULES.items():  # each also in the capitals of the oldest graphs
        capitals = stem.title().replace("_", "")
        found |= {name: of_equal_shapes(rule, name) for name in (f"_{stem}", f"_{stem.title()}")}
        found |= {name: _with_scalar(rule, name) for name in (f"_{stem}_scalar", f"_{capitals}Scalar")}
        if stem in _REFLECTED:
            found |= {name: _with_scalar(rule, name, True) for name in (f"_r{stem}_scalar", f"_R{capitals}Scalar")}
    return found


_DECLARED = _operators()
globals().update(_DECLARED)
__all__ = ["_full", "_split_v2", *_DECLARED]
