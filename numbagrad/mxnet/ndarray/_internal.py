"""The operators that have no public name, but that exported graphs and some libraries use."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import unwrap
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array, Axes
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.dialects import AnyFunction, nd_operator, record_of, write_result
from numbagrad.mxnet.ndarray import contrib_updates, flat_names, random, tensors
from numbagrad.mxnet.ndarray.networks.common import check_shape
from numbagrad.mxnet.ndarray.tensors import binary
from numbagrad.mxnet.ndarray.tensors.arithmetic import of_equal_shapes
from numbagrad.mxnet.ndarray.tensors.binary import BinaryRule
from numbagrad.mxnet.ndarray.tensors.common import check_same_shape, operand_for, several
from numbagrad.mxnet.ndarray.tensors.slicing import Bounds, slicing_key
from numbagrad.mxnet.ndarray.zipfian import _sample_unique_zipfian
from numbagrad.mxnet.records import UNKNOWN, Attributes, Shapes, numbered, records, some
from numbagrad.mxnet.shape_rules import (
    apart_from,
    gives,
    keeps_shape,
    same_dtype,
    same_shape,
    size_along,
)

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
_ELEMWISE = {
    "plus": tensors.elemwise_add,
    "minus": tensors.elemwise_sub,
    "mul": tensors.elemwise_mul,
    "div": tensors.elemwise_div,
}
_SYNONYMS = {
    "_add": tensors.elemwise_add,
    "_grad_add": tensors.elemwise_add,
    "_sub": tensors.elemwise_sub,
    "_copy": tensors.identity,
    "_scatter_elemwise_div": tensors.elemwise_div,
    "_ravel_multi_index": tensors.ravel_multi_index,
    "_unravel_index": tensors.unravel_index,
}
_CREATORS = {
    "_zeros": tensors.zeros,
    "_ones": tensors.ones,
    "_eye": tensors.eye,
    "_linspace": tensors.linspace,
}


def _with_scalar(rule: BinaryRule, name: str, is_reflected: bool = False) -> AnyFunction:
    def body(data: Array, scalar: float = 1, is_int: bool = False) -> Array:
        """`is_int` tells how the scalar was written, which changes nothing: it takes the dtype of `data`."""
        return rule(scalar, data) if is_reflected else rule(data, scalar)

    return nd_operator(body, name, shapes=same_shape)


def _device_unless_text(device: Any) -> Any:
    """A graph names a context as text, if at all. Its arrays belong wherever it runs now."""
    return None if isinstance(device, str) else device


def _creator(function: AnyFunction, name: str) -> AnyFunction:
    body = unwrap(function)
    return nd_operator(
        lambda *sizes, device=None, **options: body(*sizes, device=_device_unless_text(device), **options),
        name,
        inputs="",
        dtypes=gives(dtypes.float32),
    )


@nd_operator.declare(dtypes=gives(dtypes.float32))
def _full(shape: Sequence[int], device: Any = None, dtype: Any = None, *, value: float) -> Array:
    return _plain_full(shape, value, _device_unless_text(device), dtype)


@nd_operator.declare(dtypes=gives(dtypes.float32))
def _arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    device: Any = None,
    dtype: Any = None,
    shape: Sequence[int] | None = None,
) -> Array:
    """With `infer_range` and no `stop`, the graph supplies the `shape`."""
    if shape is not None:
        stop = start + step * (-(-shape[0] // repeat) - 0.5)  # midway, so that rounding cannot change the count
    numbers = unwrap(tensors.arange)(start, stop, step, repeat, infer_range, _device_unless_text(device), dtype)
    return numbers if shape is None else numbers[: shape[0]]


def _flagged(flag: int | None) -> DType | None:
    return next((each for each in dtypes.ALL if each.flag == flag), None)


@nd_operator.declare(dtypes=lambda attributes, known: same_dtype({"dtype": _flagged(attributes["dtype"])}, known))
def _zeros_without_dtype(shape: Sequence[int], device: Any = None, dtype: int = -1) -> Array:
    """`dtype` is a type flag. Without one, the zeros are float32."""
    return _plain_full(shape, 0, _device_unless_text(device), _flagged(dtype))


@nd_operator.declare(op=None)
def _set_value(src: float, out: Array) -> Array:
    write_result(out, ops.full_like(out, src))
    return out


@nd_operator.declare(op=None)
def _copyto(data: Array, out: Array) -> Array:
    write_result(out, ops.array(data, out.dtype, out.device))
    return out


@nd_operator.declare(op=None)
def _onehot_encode(lhs: Array, rhs: Array) -> Array:
    """It has the shape and the dtype of `rhs`."""
    return unwrap(tensors.onehot_encode)(lhs, ops.empty_like(rhs))


@nd_operator
def _slice_assign(lhs: Array, rhs: Array, begin: Bounds, end: Bounds, step: Bounds = None) -> Array:
    """A copy of `lhs` with `rhs` in a slice."""
    key = slicing_key(begin, end, step)
    check_same_shape("_slice_assign", lhs[key], rhs)
    return ops.index_update(lhs, key, rhs)


@nd_operator.declare(shapes=keeps_shape)
def _slice_assign_scalar(
    data: Array, scalar: float = 0, begin: Bounds = None, end: Bounds = None, step: Bounds = None
) -> Array:
    return ops.index_update(data, slicing_key(begin, end, step), operand_for(scalar, data))


_crop_assign = nd_operator.synonym(_slice_assign, "_crop_assign")
_crop_assign_scalar = nd_operator.synonym(_slice_assign_scalar, "_crop_assign_scalar")


@nd_operator.declare(dtypes=apart_from("indices"))
def _scatter_set_nd(lhs: Array, rhs: Array, indices: Array, shape: Sequence[int]) -> Array:
    """`scatter_nd` of `rhs`, over a copy of `lhs` and not over zeros."""
    check_shape(lhs, several(shape), "_scatter_set_nd", "lhs")
    return ops.index_update(lhs, tuple(ops.unstack(as_indices(indices))), rhs)


@nd_operator.declare(shapes=same_shape)
def _identity_with_attr_like_rhs(lhs: Array, rhs: Array) -> Array:
    check_same_shape("_identity_with_attr_like_rhs", lhs, rhs)
    return ops.copy(lhs)


@nd_operator
def _square_sum(data: Array, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Array:
    """MXNet has it for sparse arrays alone, such as the gradients that are dense here."""
    return unwrap(tensors.sum)(ops.square(data), axis, keepdims, exclude)


@nd_operator.declare(
    gives_list=True,
    outputs=numbered(lambda attributes: min(attributes["sections"] or len(several(attributes["indices"])), 1 << 16)),
)
def _split_v2(
    data: Array, indices: Sequence[int] = (), axis: int = 1, squeeze_axis: bool = False, sections: int = 0
) -> Array | list[Array]:
    """`indices` has the start of each part, and so begins with 0."""
    if sections:  # the first parts are longer by one, if they cannot all be equal
        length, longer = divmod(data.shape[axis], sections)
        indices = [k * length + min(k, longer) for k in range(sections)]
    return _plain_split_v2(data, several(indices)[1:], axis, squeeze_axis)


def _rnn_param_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    """The parts of unknown size are the first layer's input weights, which are equally large."""
    sizes = {name: size_along(shape, 0) for name, shape in shapes.items()}
    total, unknown = sizes.pop("output"), [name for name, size in sizes.items() if size == UNKNOWN]
    rest = total - sum(size for size in sizes.values() if size != UNKNOWN)
    return {name: (rest // len(unknown),) for name in unknown if total != UNKNOWN}


_rnn_param_concat = nd_operator.synonym(
    tensors.concat, "_rnn_param_concat", op="_rnn_param_concat", shapes=_rnn_param_shapes
)


@nd_operator.declare(
    inputs=some("data", bins=lambda attributes: attributes["bin_cnt"] is None),
    outputs=numbered(2),
    dtypes=lambda _, known: {"bins": known["data"], "output0": dtypes.int64, "output1": known["data"]},
)
def _histogram(data: Array, bins: Array | None = None, bin_cnt: int | None = None, range: Any = None) -> list[Array]:
    return unwrap(tensors.histogram)(data, bin_cnt if bins is None else bins, range)


def _operators() -> dict[str, AnyFunction]:
    found = {name: nd_operator.synonym(function, name) for name, function in _SYNONYMS.items()}
    found |= {name: _creator(function, name) for name, function in _CREATORS.items()}
    for stem, rule in _RULES.items():  # each also in the capitals of the oldest graphs
        capitals = stem.title().replace("_", "")
        spellings = [
            (_ELEMWISE.get(stem) or of_equal_shapes(rule, f"_{stem}"), f"_{stem}", f"_{stem.title()}"),
            (_with_scalar(rule, f"_{stem}_scalar"), f"_{stem}_scalar", f"_{capitals}Scalar"),
        ]
        if stem in _REFLECTED:
            spellings.append((_with_scalar(rule, f"_r{stem}_scalar", True), f"_r{stem}_scalar", f"_R{capitals}Scalar"))
        found |= {name: nd_operator.synonym(function, name) for function, *names in spellings for name in names}
    for stem in ("plus", "minus"):  # they differ from these only on sparse arrays
        name = f"_scatter_{stem}_scalar"
        found[name] = nd_operator.synonym(found[f"_{stem}_scalar"], name)
    for function in (*vars(flat_names).values(), *vars(random).values()):  # under the names that graphs have for them
        if (record := record_of(function)) and record.op and record.op.startswith(("_random", "_sample", "_shuffle")):
            found[record.op] = function
            records[f"nd.{record.op}"] = record
    return found


_DECLARED = _operators() | contrib_updates.INTERNAL
globals().update(_DECLARED)
__all__ = [
    "_arange", "_copyto", "_crop_assign", "_crop_assign_scalar", "_full", "_histogram", "_identity_with_attr_like_rhs",
    "_onehot_encode", "_rnn_param_concat", "_sample_unique_zipfian", "_scatter_set_nd", "_set_value", "_slice_assign",
    "_slice_assign_scalar", "_split_v2", "_square_sum", "_zeros_without_dtype", *_DECLARED,
]  # fmt: skip
