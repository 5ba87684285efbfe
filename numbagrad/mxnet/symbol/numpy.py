"""`mxnet.sym.np` and `mxnet.sym.npx`: the functions of `np` and `npx`, on symbols."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NoReturn, Self

from numbagrad.mxnet import numpy, numpy_extension
from numbagrad.mxnet.dialects import NP, AnyFunction, is_operator, record_of
from numbagrad.mxnet.ndarray.ndarray import METHODS
from numbagrad.mxnet.numpy.multiarray import LIKE_FUNCTIONS, ndarray
from numbagrad.mxnet.numpy_extension import shared
from numbagrad.mxnet.symbol import control, symbol
from numbagrad.mxnet.symbol.namespaces import module_of
from numbagrad.mxnet.symbol.numpy_calls import call, indexed

_ARITHMETIC = {
    "add": numpy.add,
    "sub": numpy.subtract,
    "mul": numpy.multiply,
    "truediv": numpy.divide,
    "floordiv": numpy.floor_divide,
    "mod": numpy.mod,
    "pow": numpy.power,
    "matmul": numpy.matmul,
    "and": numpy.bitwise_and,
    "or": numpy.bitwise_or,
    "xor": numpy.bitwise_xor,
    "lshift": numpy.bitwise_left_shift,
    "rshift": numpy.bitwise_right_shift,
}
_OTHER_METHODS = {
    "__eq__": numpy.equal,
    "__ne__": numpy.not_equal,
    "__lt__": numpy.less,
    "__le__": numpy.less_equal,
    "__gt__": numpy.greater,
    "__ge__": numpy.greater_equal,
    "__neg__": numpy.negative,
    "__pos__": numpy.copy,
    "__abs__": numpy.abs,
    "__invert__": numpy.invert,
    "astype": ndarray.astype,
    "detach": shared.OPERATORS["stop_gradient"],
    "flatten": numpy.ravel,
}
_NEED_ARRAYS = ("may_share_memory", "ndarray", "ndim", "shape", "shares_memory", "size", "waitall")


def _on_symbols(function: AnyFunction) -> AnyFunction:
    @functools.wraps(function, updated=())
    def on_symbols(*arguments: Any, **options: Any) -> Any:
        return call(function, *arguments, **options)

    return on_symbols


class _Symbol(symbol.Symbol):
    """A symbol with the methods of `np.ndarray`. With one output it indexes as an array, and with several as a list."""

    __hash__ = object.__hash__

    @property
    def num_outputs(self) -> int:
        return len(self._heads)

    def __len__(self) -> int:
        if self.num_outputs == 1:
            raise TypeError("a symbol with one output stands for an array, whose length is not known")
        return self.num_outputs

    def __iter__(self) -> Iterator[Self]:
        return iter([self._with([self._heads[number]]) for number in range(len(self))])

    def __getitem__(self, key: Any) -> Any:
        if self.num_outputs == 1 and not isinstance(key, str):
            return indexed(self, key)
        part = super().__getitem__(key)
        return [part] if isinstance(key, slice) and part.num_outputs == 1 else part  # which stays a list

    def __setitem__(self, *_: Any) -> NoReturn:
        raise NotImplementedError("nothing can be written to a symbol")

    @property
    def T(self) -> Self:
        return self.transpose()

    def transpose(self, *axes: Any) -> Self:
        return call(numpy.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def reshape(self, *shape: Any, order: str = "C") -> Self:
        return call(numpy.reshape, self, shape[0] if len(shape) == 1 else shape, order)

    def clip(self, min: Any = None, max: Any = None, out: None = None) -> Self:
        return call(numpy.clip, self, min, max, out=out)

    def copy(self) -> Self:
        return call(numpy.copy, self)


def _absent(name: str) -> property:
    def refuse(self: _Symbol) -> NoReturn:
        raise AttributeError(f"a symbol of `np` has no attribute {name!r}")

    return property(refuse)


def _add_methods() -> None:
    alike = {name: getattr(numpy, name) for names in LIKE_FUNCTIONS.values() for name in names.split()}
    for name, function in (alike | _OTHER_METHODS).items():
        setattr(_Symbol, name, _on_symbols(function))
    for name, function in _ARITHMETIC.items():
        setattr(_Symbol, f"__{name}__", _on_symbols(function))
        setattr(_Symbol, f"__r{name}__", functools.partialmethod(_reflected, function))
        setattr(_Symbol, f"__i{name}__", _Symbol.__setitem__)
    for name in set(METHODS) - vars(_Symbol).keys():  # those of `nd` follow other rules
        setattr(_Symbol, name, _absent(name))


def _reflected(self: _Symbol, function: AnyFunction, other: Any) -> Any:
    return call(function, other, self)


def _members(module: ModuleType) -> dict[str, Any]:
    """Its functions for symbols, and its dtypes, constants and settings as they are."""
    found = {name: getattr(module, name) for name in module.__all__ if name not in _NEED_ARRAYS}
    kept = {name: value for name, value in found.items() if is_operator(value) or not record_of(value)}
    return {name: _on_symbols(value) if is_operator(value) else value for name, value in kept.items()}


def _module(name: str, original: ModuleType, **others: Any) -> ModuleType:
    return module_of(name, _members(original) | others)


_add_methods()
NP.symbol = _Symbol

_internal = _module("numpy._internal", numpy._internal)
_MEMBERS = _members(numpy) | {
    "linalg": _module("numpy.linalg", numpy.linalg),
    "random": _module("numpy.random", numpy.random),
    "shares_memory": _internal.share_memory,
    "may_share_memory": _internal.share_memory,
    "load": lambda fname: symbol.load(fname).as_np_ndarray(),
    "load_json": lambda json_str: symbol.load_json(json_str).as_np_ndarray(),
}
extension = _module(
    "numpy_extension",
    numpy_extension,
    image=_module("numpy_extension.image", numpy_extension.image),
    random=_module("numpy_extension.random", numpy_extension.random),
    **{name: getattr(control, name) for name in control.__all__},
)
__all__ = list(_MEMBERS)
globals().update(_MEMBERS)
