"""The array of `mx.np`."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import Placement
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import is_tracing
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.arrays import ArrayNamespace, MXArray, out_at
from numbagrad.mxnet.dialects import NP, AnyFunction, plain
from numbagrad.mxnet.numpy import elementwise, products, reductions, selecting, shaping
from numbagrad.mxnet.numpy.conventions import or_float, require_c_order, weak

__all__ = ["ndarray"]

_plain_clip = inspect.unwrap(elementwise.clip)
_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
_WITH_SCALARS = [f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")]
LIKE_FUNCTIONS = {
    elementwise: "round",
    products: "dot trace",
    reductions: "all any argmax argmin cumprod cumsum max mean min prod std sum var",
    selecting: "argsort nonzero searchsorted sort take",
    shaping: "broadcast_to diagonal ravel repeat squeeze swapaxes",
}


def _index(entry: Any, device: Any) -> Any:
    """Arrays and lists of floats are indices too."""
    if not isinstance(entry, Array | np.ndarray | list):
        return entry
    index = ops.asarray(entry, device=device)
    return as_indices(index) if index._layout.dtype.is_inexact else index


def _key_entries(key: Any, device: Any) -> tuple[Any, ...]:
    return tuple([_index(entry, device) for entry in key]) if type(key) is tuple else (_index(key, device),)


def _is_contiguous_key(entries: tuple[Any, ...]) -> bool:
    """Whether the key picks one contiguous range of any array that is itself contiguous."""
    *leading, last = entries or (0,)
    is_run = type(last) is int or (type(last) is slice and last.step is None)
    return is_run and all(type(entry) is int for entry in leading)


def _with_weak_scalars(method: AnyFunction) -> AnyFunction:
    return lambda self, other: method(self, other.item() if isinstance(other, np.generic) else other)


def _with_shared_methods(cls: type[MXArray]) -> type[MXArray]:
    for name in _WITH_SCALARS:
        setattr(cls, name, _with_weak_scalars(getattr(Array, name)))
    for module, names in LIKE_FUNCTIONS.items():
        for name in names.split():
            setattr(cls, name, inspect.unwrap(getattr(module, name)))
    return cls


@_with_shared_methods
class _Methods(MXArray):
    """Arithmetic, and the methods that spell a function of `mx.np`. They must exist before `ndarray` wraps them."""

    __slots__ = ()


class ndarray(_Methods, dialect=NP):
    """An array that behaves much as NumPy's does. Only contiguous indexing shares memory: reshaping copies."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Array:
        # With an ellipsis, even a single element is a view.
        if type(key) is int:
            return ops.get_item(self, (key, ...))
        entries = _key_entries(key, self.device)
        result = ops.get_item(self, entries if any(entry is ... for entry in entries) else (*entries, ...))
        is_view = result._storage is self._storage
        return (
            ops.copy(result)
            if is_view and not (result._layout.is_contiguous or _is_contiguous_key(entries))
            else result
        )

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        ops.set_item(self, _key_entries(key, self.device), value)

    def __neg__(self) -> Array:
        return ops.multiply(self, -1) if self._layout.dtype is dtypes.bool_ else ops.negative(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return super().__array_ufunc__(ufunc, method, *map(weak, inputs), **options)

    def __repr__(self) -> str:
        if is_tracing() or self._layout.placement is not Placement.REAL:
            return repr(plain(self))
        text = f"array({np.array2string(ops.on_host(self), separator=', ', prefix='array(', suffix=')')}"
        if not self.size and self.ndim > 1:
            text += f", shape={self.shape}"
        if self._layout.dtype is not dtypes.float32 and (self._layout.dtype is not dtypes.bool_ or not self.size):
            text += f", dtype={self.dtype}"
        return f"{text})" if self.ctx.device_type == "cpu" else f"{text}, ctx={self.ctx})"

    def __str__(self) -> str:
        text = str(plain(self))
        return text if self.ctx.device_type == "cpu" or not self.ndim else f"{text} @{self.ctx}"

    def __format__(self, specification: str) -> str:
        if not self.ndim:
            return format(self.item(), specification)
        if specification:
            raise TypeError(f"the format {specification!r} needs a 0-d array, but this one has shape {self.shape}")
        return str(self)

    def __bool__(self) -> bool:
        return bool(self.size) and bool(plain(self))

    def astype(  # type: ignore[override]
        self, dtype: DTypeLike, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Array:
        require_c_order("astype", order)
        wanted = dtypes.as_dtype(or_float(dtype))
        if casting != "unsafe" and not np.can_cast(self.dtype, wanted.numpy, casting):
            raise TypeError(f"astype: casting={casting!r} does not allow {self.dtype} to become {wanted}")
        return ops.astype(self, wanted, copy=copy)

    def copy(self, order: str = "C") -> Array:
        require_c_order("copy", order)
        return ops.copy(self)

    def flatten(self, order: str = "C") -> Array:
        require_c_order("flatten", order)
        return ops.reshape(self, -1, copy=True)

    def reshape(self, *shape: Any, order: str = "C") -> Array:  # type: ignore[override]
        require_c_order("reshape", order)
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape, copy=True)

    def reshape_view(self, *shape: Any) -> Array:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        return ops.copy(Array.transpose(self, *axes))

    @property
    def T(self) -> Array:
        return ops.copy(ops.transpose(self))

    @property
    def mT(self) -> Array:
        return ops.copy(ops.matrix_transpose(self))

    @out_at(3)
    def clip(self, min: ArrayLike = None, max: ArrayLike = None) -> Array:
        return _plain_clip(self, min, max)


ndarray.dot = ArrayNamespace(NP, "ndarray").synonym(products.dot, "dot")  # with its rule for shapes
