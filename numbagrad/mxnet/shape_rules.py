"""What the records' rules for shapes and dtypes are made of."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.mxnet.records import UNKNOWN, Attributes, DTypeRule, DTypes, PartialShape, ShapeRule, Shapes


def is_complete(shape: PartialShape) -> bool:
    return shape is not None and UNKNOWN not in shape


def merged(first: PartialShape, second: PartialShape) -> PartialShape:
    """All that the two say about one shape."""
    if first is None or second is None:
        return second if first is None else first
    if len(first) != len(second) or any(a != b and UNKNOWN not in (a, b) for a, b in zip(first, second, strict=True)):
        raise ValueError(f"the shapes {first} and {second} must be equal")
    return tuple(map(max, first, second))


def size_along(shape: PartialShape, axis: int) -> int:
    return UNKNOWN if shape is None else shape[axis]


def with_size(shape: PartialShape, axis: int, size: int) -> PartialShape:
    if shape is None:
        return None
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def product(sizes: Iterable[int]) -> int:
    return functools.reduce(lambda a, b: UNKNOWN if UNKNOWN in (a, b) else a * b, sizes, 1)


def same_shape(attributes: Attributes, shapes: Shapes) -> Shapes:
    """The rule of an operator whose inputs and outputs all have one shape."""
    return dict.fromkeys(shapes, functools.reduce(merged, shapes.values()))


def same_input_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    return same_shape(attributes, {name: shape for name, shape in shapes.items() if name != "output"})


def keeps_shape(attributes: Attributes, shapes: Shapes) -> Shapes:
    """The rule of an operator whose `output` has the shape of its `data`."""
    return same_shape(attributes, {name: shapes[name] for name in ("data", "output")})


def per_channel(names: str) -> ShapeRule:
    """It keeps the shape, and these inputs are vectors along the attribute `axis`, or else along axis 1."""

    def rule(attributes: Attributes, shapes: Shapes) -> Shapes:
        kept = keeps_shape(attributes, shapes)
        return {**kept, **dict.fromkeys(names.split(), (size_along(kept["data"], attributes.get("axis", 1)),))}

    return rule


def common_dtype(known: DTypes) -> DType | None:
    found = [dtype for dtype in known.values() if dtype is not None]
    return dtypes.promote(*found) if found else None


def same_dtype(attributes: Attributes, known: DTypes) -> DTypes:
    """The default rule. With an attribute `dtype`, the outputs have that, and say nothing of the inputs."""
    if attributes.get("dtype") is None:
        return dict.fromkeys(known, common_dtype(known))
    inputs = {name: dtype for name, dtype in known.items() if not name.startswith("output")}
    return dict.fromkeys(known, dtypes.as_dtype(attributes["dtype"])) | dict.fromkeys(inputs, common_dtype(inputs))


def apart_from(names: str) -> DTypeRule:
    """The default rule, but these inputs, such as indices, have dtypes of their own."""
    return lambda attributes, known: same_dtype(attributes, {k: v for k, v in known.items() if k not in names.split()})


def gives(dtype: DType) -> DTypeRule:
    """The outputs have this dtype, unless the attribute `dtype` names another."""
    return lambda attributes, known: same_dtype({"dtype": attributes.get("dtype") or dtype}, known)
