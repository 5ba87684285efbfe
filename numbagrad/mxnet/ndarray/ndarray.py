"""NDArray, the array of `nd`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import unwrap
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.gluon.functional import as_indices
from numbagrad.io.mxnet_binary import START
from numbagrad.mxnet.arrays import MXArray
from numbagrad.mxnet.dialects import ND, AnyFunction, plain
from numbagrad.mxnet.lone_outputs import is_lone_output
from numbagrad.mxnet.ndarray import networks, tensors
from numbagrad.mxnet.ndarray.tensors import binary
from numbagrad.mxnet.ndarray.tensors.binary import BinaryRule
from numbagrad.mxnet.ndarray.tensors.common import operand_for, with_an_axis
from numbagrad.mxnet.ndarray.tensors.shaping import decoded, flat_shape
from numbagrad.mxnet.ndarray.tensors.slicing import Bounds, slicing_key
from numbagrad.mxnet.versions import current_version
from numbagrad.ops.declaring.numpy_values import watched

__all__ = ["NDArray"]

BinaryMethod = Callable[[Any, Any], Any]

_plain_broadcast_like = unwrap(tensors.broadcast_like)
_OPERANDS = (Array, float, int, np.generic, np.ndarray, list, tuple)

# `x.name(...)` is `nd.name(x, ...)`.
METHODS = """abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes
    broadcast_to cbrt ceil clip cos cosh degrees depth_to_space diag exp expm1 fix flip floor log log10 log1p log2
    log_softmax max mean min nanprod nansum norm one_hot ones_like pad pick prod radians rcbrt reciprocal relu repeat
    reshape_like rint round rsqrt shape_array sigmoid sign sin sinh size_array slice slice_axis slice_like softmax
    softmin sort space_to_depth split split_v2 sqrt square sum swapaxes take tan tanh tile to_dlpack_for_read
    to_dlpack_for_write topk transpose trunc zeros_like""".split()

# NumPy turns `numpy.float64(2) * x` and its like into calls of these.
_UFUNCS = {
    np.add: tensors.add,
    np.subtract: tensors.subtract,
    np.multiply: tensors.multiply,
    np.divide: tensors.divide,
    np.remainder: tensors.modulo,
    np.power: tensors.power,
    np.equal: tensors.equal,
    np.not_equal: tensors.not_equal,
    np.greater: tensors.greater,
    np.greater_equal: tensors.greater_equal,
    np.less: tensors.lesser,
    np.less_equal: tensors.lesser_equal,
}


def _forward(rule: BinaryRule) -> BinaryMethod:
    return lambda self, other: rule(self, other) if isinstance(other, _OPERANDS) else NotImplemented


def _reflected(rule: BinaryRule) -> BinaryMethod:
    return lambda self, other: rule(other, self) if isinstance(other, _OPERANDS) else NotImplemented


def _arithmetic(rule: BinaryRule, for_floats: BinaryRule) -> tuple[BinaryMethod, BinaryMethod, BinaryMethod]:
    """The plain, reflected and in-place methods. `for_floats` may be an operator of ours, which updates in one pass."""

    def update(self: Array, other: Any) -> Array:
        return ops.update(self, for_floats if self._layout.dtype.is_inexact else rule, operand_for(other, self))

    return _forward(rule), _reflected(rule), _forward(update)


def _as_nd_index(entry: Any, device: str) -> Any:
    if not isinstance(entry, Array | np.ndarray | list | tuple):
        return entry
    index = (
        entry
        if isinstance(entry, Array)
        else ops.asarray(np.asarray(entry if isinstance(entry, np.ndarray) else watched(entry)), device=device)
    )
    return as_indices(index) if index._layout.dtype.is_inexact else index


def _key(key: Any, device: str) -> tuple[Any, ...]:
    """With integers for arrays of floats, and with an ellipsis, which makes even one element a view."""
    entries = tuple([_as_nd_index(entry, device) for entry in (key if type(key) is tuple else (key,))])
    return entries if any(entry is ... for entry in entries) else (*entries, ...)


def _view_or_copy(view: Array, inplace: bool) -> Array:
    return view if inplace else ops.copy(view)


class NDArray(MXArray, dialect=ND):
    """An array with the rules of `nd`: scalars never widen it, and only contiguous parts of it share its memory."""

    __slots__ = ()
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __new__(cls, data: ArrayLike | None, device: str | None = None) -> Any:
        """MXNet's pickles make an array of None, and then set its state."""
        return super().__new__(cls, () if data is None else data, device)

    @property
    def dtype(self) -> Any:
        """The scalar type, such as `numpy.float32`."""
        return self._layout.dtype.numpy.type

    def __repr__(self) -> str:
        return f"\n{plain(self)}\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.ctx}>"

    __str__ = __repr__

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError(f"an NDArray of shape {self.shape} has several elements, so its truth value is ambiguous")
        return self.size == 1 and bool(self.item())

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc in _UFUNCS and method == "__call__" and not options:
            # To compare, NumPy has already made an array of its scalar.
            return _UFUNCS[ufunc](*[x[()] if isinstance(x, np.ndarray) else x for x in inputs])
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def __getitem__(self, key: Any) -> Array:
        part = ops.get_item(self, _key(key, self._layout.spec.device))
        are_rows = type(key) is int or (type(key) is slice and key.step is None)  # however this array lies in memory
        part = _view_or_copy(part, are_rows or part._layout.is_contiguous)
        return part if current_version().nd_element_is_scalar else with_an_axis(part)

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        ops.set_item(self, _key(key, self._layout.spec.device), value)

    def slice_assign(self, rhs: ArrayLike, begin: Bounds, end: Bounds, step: Bounds) -> Array:
        ops.set_item(self, slicing_key(begin, end, step), rhs)
        return self

    def slice_assign_scalar(self, value: float, begin: Bounds, end: Bounds, step: Bounds) -> Array:
        ops.set_item(self, slicing_key(begin, end, step), value)
        return self

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Array:  # type: ignore[override]
        return ops.astype(self, "float32" if dtype is None else dtype, copy=copy)

    def reshape(self, *sizes: Any, shape: Any = None, reverse: bool = False) -> Array:  # type: ignore[override]
        """With the codes of `nd.reshape`, but over the same memory."""
        if bool(sizes) == (shape is not None):
            raise TypeError("reshape: needs one shape, as arguments or as `shape=`")
        codes = shape if not sizes else sizes[0] if len(sizes) == 1 else sizes
        return ops.reshape(self, decoded(codes, self.shape, reverse))

    def flatten(self, inplace: bool = False) -> Array:  # type: ignore[override]
        return _view_or_copy(ops.reshape(self, flat_shape(self.shape)), inplace)

    def expand_dims(self, axis: int, inplace: bool = False) -> Array:
        return _view_or_copy(ops.expand_dims(self, axis), inplace)

    def squeeze(self, axis: Axes = None, inplace: bool = False) -> Array:
        return _view_or_copy(ops.squeeze(self, axis), inplace)

    def broadcast_like(self, other: Array) -> Array:
        return _plain_broadcast_like(self, other)

    @property
    def T(self) -> Array:
        return _view_or_copy(ops.transpose(self), self.ndim < 2)

    __add__, __radd__, __iadd__ = _arithmetic(binary.add, ops.add)
    __sub__, __rsub__, __isub__ = _arithmetic(binary.subtract, ops.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(binary.multiply, ops.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(binary.divide, ops.divide)
    __mod__, __rmod__, __imod__ = _arithmetic(binary.modulo, binary.modulo)
    __pow__ = __ipow__ = _forward(binary.power)  # `**=` makes a new array
    __rpow__ = _reflected(binary.power)
    __eq__ = _forward(binary.equal)
    __ne__ = _forward(binary.not_equal)
    __gt__ = _forward(binary.greater)
    __ge__ = _forward(binary.greater_equal)
    __lt__ = _forward(binary.lesser)
    __le__ = _forward(binary.lesser_equal)


def _item(self: NDArray, key: Any, of_array: AnyFunction = NDArray.__getitem__) -> Any:
    return self if is_lone_output(self) and type(key) is int and key == 0 else of_array(self, key)


def _set_state(self: NDArray, state: Mapping[str, Any]) -> None:
    """The "handle" is one record of MXNet's binary format."""
    one, none = (count.to_bytes(8, "little") for count in (1, 0))  # of records, and of names
    (x,) = tensors.load_frombuffer(START + one + state["handle"] + none)
    self._layout, self._storage, self._address, self._node = x._layout, x._storage, x._address, None


# Within the class, these would get an alias as `self`.
NDArray.__getitem__, NDArray.__setstate__ = _item, _set_state  # type: ignore[attr-defined, method-assign]
for _name in METHODS:
    setattr(NDArray, _name, getattr(tensors if _name in tensors.__all__ else networks, _name))
