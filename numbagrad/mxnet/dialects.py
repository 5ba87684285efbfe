"""The one boundary between MXNet's arrays and ours.

A function of a dialect is written over plain Arrays and numbagrad's operators, with MXNet's
parameter names. Its decorator does the rest: it unwraps the arguments, turns `ctx=` into `device=`,
drops `name=` and the tuning arguments, honours `out=`, wraps the results, and raises MXNetError.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Protocol, Unpack

from numbagrad import ops
from numbagrad.autograd.saving import keep_saved_values
from numbagrad.autograd.tape import is_recording
from numbagrad.base.deferred import shapes_differ
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, alias
from numbagrad.core.weak_arrays import WeakArray
from numbagrad.mxnet import lone_outputs
from numbagrad.mxnet.base import _as_list, as_mxnet_error
from numbagrad.mxnet.records import AnyFunction as AnyFunction, Facts, Record, by_op, records
from numbagrad.ops.writing import involves_history, is_writable_in_place, write

_GRAPH_PREFIXES = {"nd": "", "nd.contrib": "_contrib_", "nd.image": "_image_", "nd.linalg": "_linalg_"}
TUNING = frozenset({"name", "attr", "cudnn_off", "cudnn_tune", "workspace", "sparse_grad", "lazy_update", "stype"})
_USE_FILES = frozenset({"genfromtxt", "loadtxt", "load", "save", "savez", "tofile", "imread"})


class Observer(Protocol):
    """Stands between a call of a dialect's function and its running. `export` is one."""

    def __call__(self, key: str, function: AnyFunction, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any: ...


def without_spent_history(x: Any) -> Any:
    """`x` itself. As in MXNet, an array that a backward pass has been through is a constant to later recordings."""
    if isinstance(x, Array) and x._node is not None and x._node.sender.is_released and is_recording():
        x._node = None
    return x


def plain(value: Any) -> Any:
    """`value` with plain Arrays in place of a dialect's, within lists and tuples too."""
    if isinstance(value, Array):
        return value if type(value) in (Array, WeakArray) else alias(without_spent_history(value), Array)
    kind = type(value)
    return kind([plain(item) for item in value]) if kind is list or kind is tuple else value


def write_result(out: Array, result: Array) -> None:
    """What `out=` does. Where `+=` would give a new array, `out` takes over the result's memory and history."""
    shape, wanted = result._layout.shape, out._layout.shape
    if (shapes_differ(shape, wanted)) and not (shape == () and wanted == (1,)):
        raise ValueError(f"the result has shape {shape}, but `out` has shape {wanted}")
    if is_recording() and involves_history(out, result) and not is_writable_in_place(out):
        keep_saved_values(out)  # the tape may hold this very handle
        result = ops.astype(ops.reshape(result, wanted), out._layout.dtype, copy=False)
        out._layout, out._storage, out._address = result._layout, result._storage, result._address
        out._node = result._node
    else:
        (write if is_recording() else ops.assign)(plain(out), result)


class Dialect:
    """`nd` or `np`: a class of arrays and one of symbols, and how results become arrays of it."""

    array: type[Any]
    symbol: type[Any]

    def __init__(self, has_scalars: bool) -> None:
        self._has_scalars = has_scalars

    def wrap(self, value: Any) -> Any:
        """The reverse of `plain`. In `nd` without NumPy's shapes, a 0-d array gets shape (1,)."""
        if isinstance(value, Array):
            if not (value._layout.shape or self._has_scalars or modes.np_shape):
                value = ops.reshape(plain(value), (1,))
            return alias(value, self.array)
        kind = type(value)
        return kind([self.wrap(item) for item in value]) if kind is list or kind is tuple else value

    def namespace(self, prefix: str) -> Namespace:
        return Namespace(self, prefix)


class Namespace:
    """A decorator for the functions of one module, or the methods of one class."""

    def __init__(self, dialect: Dialect, prefix: str, keeps_scalars: bool = False) -> None:
        """With `keeps_scalars`, each function returns one array, which has no axes if its body's has none."""
        self.dialect, self.prefix = dialect, prefix
        self._wrap: AnyFunction = (lambda x: alias(x, dialect.array)) if keeps_scalars else dialect.wrap

    def __call__(self, body: AnyFunction, name: str | None = None, **facts: Unpack[Facts]) -> AnyFunction:
        """As `@operator`, or as `exp = operator(ops.exp, "exp")`. A body with a parameter `out` handles that itself."""
        name = name or body.__name__
        function = self._wrapped(body, name, facts.get("gives_list", False))
        facts.setdefault("op", self._op(name))
        self._register(name, Record(function, **facts))
        return function

    def declare(self, **facts: Unpack[Facts]) -> Callable[[AnyFunction], AnyFunction]:
        """The decorator, for an operator whose record says more than its signature does."""
        return lambda body: self(body, **facts)

    def synonym(self, function: AnyFunction, name: str, **facts: Unpack[Facts]) -> AnyFunction:
        """A function of either dialect, under another name in this namespace."""
        original = record_of(function) or Record(function, self._op(name))
        synonym = self._wrapped(inspect.unwrap(function), name, original.gives_list)
        self._register(name, replace(original, function=synonym, **facts))
        return synonym

    def _op(self, name: str) -> str | None:
        return _GRAPH_PREFIXES[self.prefix] + name if self.prefix in _GRAPH_PREFIXES else None

    def _register(self, name: str, record: Record) -> None:
        records[f"{self.prefix}.{name}"] = vars(record.function)["_record"] = record
        flat_name = f"linalg_{name}" if self.prefix == "nd.linalg" else None
        for op in (record.op, self._op(name), flat_name, *record.aliases.split()) if record.op else ():
            if op is not None:
                by_op.setdefault(op, record)

    def _wrapped(self, body: AnyFunction, name: str, gives_list: bool) -> AnyFunction:
        def wrap_and_note(result: Any) -> Any:
            return lone_outputs.noted(self._wrap(result))

        key, wrap = f"{self.prefix}.{name}", wrap_and_note if gives_list and self.prefix == "nd" else self._wrap

        @functools.cache
        def own_parameters() -> Iterable[str]:
            return inspect.signature(body).parameters

        def run(*arguments: Any, **options: Any) -> Any:
            try:
                if not options:
                    return wrap(body(*map(plain, arguments)))
                own = own_parameters()
                out = None if "out" in own else options.pop("out", None)
                result = body(*map(plain, arguments), **_translated(options, own))
                if out is None:
                    return options["out"] if _is_alias(result, options.get("out")) else wrap(result)
                for pair in zip(_as_list(out), _as_list(result), strict=True):
                    write_result(*pair)
                return out
            except Exception as error:
                raise as_mxnet_error(error) from error.__cause__

        @functools.wraps(body)
        def function(*arguments: Any, **options: Any) -> Any:
            observer = modes.mxnet_observer
            return run(*arguments, **options) if observer is None else observer(key, run, arguments, options)

        function.__name__ = name
        return function


def record_of(function: Any) -> Record | None:
    return vars(function).get("_record") if inspect.isfunction(function) else None


def _is_alias(x: Any, other: Any) -> bool:
    are_arrays = isinstance(x, Array) and isinstance(other, Array)
    return are_arrays and x._storage is other._storage and x._layout is other._layout and x._node is other._node


def _translated(options: dict[str, Any], own: Iterable[str]) -> dict[str, Any]:
    return {
        "device" if name == "ctx" else name: plain(value)
        for name, value in options.items()
        if name in own or not (name in TUNING or name.startswith("__"))
    }


ND, NP = Dialect(has_scalars=False), Dialect(has_scalars=True)
nd_operator, np_operator, npx_operator = ND.namespace("nd"), NP.namespace("np"), NP.namespace("npx")


def is_operator(value: Any) -> bool:
    """Whether a stored graph may call it: it is a dialect's function, and touches no file."""
    return record_of(value) is not None and value.__name__ not in _USE_FILES


def current() -> Dialect:
    """That of arrays which Gluon hands out."""
    return NP if modes.np_array else ND


def dialect_of(values: Iterable[Any]) -> Dialect:
    """That of the first MXNet array or symbol among `values` and their lists, or else the current one."""
    for value in values:
        for item in value if isinstance(value, list | tuple) else (value,):
            if isinstance(item, Array) and type(item) is not Array:
                return NP if isinstance(item, NP.array) else ND
            if isinstance(item, ND.symbol):
                return NP if isinstance(item, NP.symbol) else ND
    return current()
