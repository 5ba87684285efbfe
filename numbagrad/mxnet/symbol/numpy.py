"""`mxnet.sym.np` and `mxnet.sym.npx`: the functions of `np` and `npx`, on symbols."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from numbagrad.mxnet import numpy, numpy_extension
from numbagrad.mxnet.dialects import NP, AnyFunction, is_operator
from numbagrad.mxnet.records import records
from numbagrad.mxnet.symbol import control
from numbagrad.mxnet.symbol.building import operator_node, own_node
from numbagrad.mxnet.symbol.namespaces import module_of
from numbagrad.mxnet.symbol.symbol import Symbol

_KEYS = {record.function: key for key, record in records.items()}


class _Symbol(Symbol):
    """A symbol with the methods of `np.ndarray`."""


def _on_symbols(key: str) -> AnyFunction:
    record, name = records[key], key.rpartition(".")[2]

    def function(*arguments: Any, **options: Any) -> _Symbol:
        if record.op is not None:
            return _Symbol._of(operator_node(record, name, arguments, options))
        return _Symbol._of(own_node(key, arguments, options))

    return function


def _members(module: ModuleType) -> dict[str, Any]:
    found = {name: getattr(module, name) for name in module.__all__}
    return {name: _on_symbols(_KEYS[value]) if is_operator(value) else value for name, value in found.items()}


for _key in list(records):
    if _key.startswith("ndarray.") and callable(getattr(numpy.ndarray, _key[8:])) and not _key[8:].startswith("__i"):
        setattr(_Symbol, _key[8:], _on_symbols(_key))
NP.symbol = _Symbol

globals().update(_members(numpy))
linalg, random = module_of("numpy.linalg", _members(numpy.linalg)), module_of("numpy.random", _members(numpy.random))
extension = module_of(
    "numpy_extension", _members(numpy_extension) | {name: getattr(control, name) for name in control.__all__}
)
