"""Makes the nodes for a call of a function of `np` or `npx` on symbols: MXNet's own where it has them, or else ours."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from numbers import Integral, Number
from typing import Any

from numbagrad.mxnet import numpy as np, numpy_extension as npx
from numbagrad.mxnet.base import as_mxnet_error, not_supported
from numbagrad.mxnet.dialects import NP, AnyFunction, record_of
from numbagrad.mxnet.name import NameManager
from numbagrad.mxnet.numpy import _internal, elementwise, fallback, random
from numbagrad.mxnet.numpy.conventions import require_ufunc_defaults
from numbagrad.mxnet.numpy_extension import shared
from numbagrad.mxnet.records import records
from numbagrad.mxnet.symbol import numpy_table  # noqa: F401 (it declares the forms)
from numbagrad.mxnet.symbol.building import only_entry, operator_node, own_node, scoped_annotations
from numbagrad.mxnet.symbol.graph import Graph, SymbolNode, settings_of
from numbagrad.mxnet.symbol.numpy_forms import Misfit, by_function, only_if

_KEYS = {record.function: key for key, record in records.items()}
_GIVE_LISTS = {
    np.split,
    np.array_split,
    np.hsplit,
    np.vsplit,
    np.dsplit,
    np.meshgrid,
    np.broadcast_arrays,
    np.unravel_index,
}
# How many arrays they give is not known without running them, or they write to an argument.
_NEED_ARRAYS = {np.nonzero, np.fill_diagonal, random.shuffle, *(getattr(np, name) for name in fallback.__all__)}
_COUNTS: dict[AnyFunction, Callable[[dict[str, Any]], int]] = {
    np.divmod: lambda _: 2,
    np.meshgrid: lambda given: len(given["xi"]),
    np.broadcast_arrays: lambda given: len(given["args"]),
    np.unravel_index: lambda given: 1 if isinstance(given["shape"], Integral) else len(given["shape"]),
}


def _as_symbols(function: AnyFunction, graph: Graph) -> Any:
    """A symbol with one output is an array to `[0]`, so a list of one stays a list."""
    symbol = NP.symbol._of(graph)
    return [symbol] if function in _GIVE_LISTS and len(graph._heads) == 1 else symbol


def _node(function: AnyFunction, given: dict[str, Any], naming: dict[str, Any]) -> Any:
    for form in by_function.get(function, ()):
        try:
            inputs, attrs = form.write(given)
        except Misfit:
            continue
        name = NameManager.current.get(naming.get("name"), form.op)
        node = SymbolNode(form.op, name, scoped_annotations(naming.get("attr")) | attrs, list(map(only_entry, inputs)))
        return _as_symbols(function, Graph(node.outputs, settings_of(inputs)))
    raise Misfit


def _as_node(function: AnyFunction, **given: Any) -> Any:
    return _node(function, given, {})


def _named(result: Any, naming: dict[str, Any]) -> Any:
    """The last of several nodes is the one that the call names."""
    node = (result if isinstance(result, Graph) else result[0])._heads[0].node
    node.name = NameManager.current.get(naming["name"], node.op) if naming.get("name") else node.name
    node.attrs |= scoped_annotations(naming.get("attr"))
    return result


def _flat(a: Any) -> Any:
    return _as_node(np.ravel, x=a)


def _arange(start: Any, stop: Any = None, step: Any = None, **options: Any) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    return _as_node(np.arange, start=start, stop=stop, step=1 if step is None else step, **options)


def _full(shape: Any, fill_value: Any, dtype: Any = None, **options: Any) -> Any:
    if isinstance(fill_value, Graph):
        only_if(options.get("order", "C") == "C")
        spread = _as_node(np.broadcast_to, array=fill_value, shape=shape)
        return spread if dtype is None else spread.astype(dtype)
    dtype = np.full((), only_if(isinstance(fill_value, Number), fill_value)).dtype if dtype is None else dtype
    return _as_node(np.full, shape=shape, fill_value=fill_value, dtype=dtype, **options)


def _randint(low: int, high: int | None = None, size: Any = None, dtype: Any = None, device: Any = None) -> Any:
    low, high = (0, low) if high is None else (low, high)
    return _as_node(random.randint, low=low, high=high, size=() if size is None else size, dtype=dtype or "int64")


def _choice(a: Any, **options: Any) -> Any:
    chosen = _as_node(_internal.choice, a=a, **options)
    return _as_node(np.take, a=a, indices=chosen, axis=0) if isinstance(a, Graph) else chosen


def _histogram(arguments: Sequence[Any], options: dict[str, Any] | None = None) -> Any:
    given = dict(zip(("a", "bins", "range"), arguments, strict=False)) | (options or {})
    a, bins, span = given.pop("a"), given.pop("bins", 10), given.pop("range", None)
    only_if(len(arguments) < 4 and all(value is None or value is False for value in given.values()))
    only_if(isinstance(bins, Graph) or (span and isinstance(bins, Integral)))
    inputs, attributes = ([a, bins], {}) if isinstance(bins, Graph) else ([a], {"bin_cnt": bins, "range": span})
    return NP.symbol._of(operator_node(records["nd._histogram"], "_npi_histogram", inputs, attributes))


def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, **options: Any
) -> Any:
    points = _as_node(np.linspace, start=start, stop=stop, num=num, endpoint=endpoint, **options)
    return (points, (stop - start) / (num - endpoint)) if retstep else points


# The functions that MXNet spells with other operators, or with other arguments. Each gets the call's, by parameter.
_REWRITTEN: dict[AnyFunction, AnyFunction] = {
    np.arange: _arange,
    np.full: _full,
    np.linspace: _linspace,
    np.histogram: _histogram,
    np.append: lambda arr, values, axis=None: _as_node(np.concatenate, seq=[arr, values], axis=axis),
    np.outer: lambda a, b: _as_node(np.tensordot, a=_flat(a), b=_flat(b), axes=0),
    np.vdot: lambda a, b: _as_node(np.tensordot, a=_flat(a), b=_flat(b), axes=1),
    np.take: lambda a, axis=None, **rest: _as_node(np.take, a=_flat(a) if axis is None else a, axis=axis or 0, **rest),
    np.quantile: lambda q, **rest: _as_node(np.percentile, q=only_if(isinstance(q, Graph | Number), q) * 100, **rest),
    np.diag_indices_from: lambda arr: _as_node(_internal.diag_indices_from, arr=arr),
    random.rand: lambda size=(), **rest: _as_node(random.uniform, size=size, **rest),
    random.randn: lambda size=(), **rest: _as_node(random.normal, size=size, **rest),
    random.lognormal: lambda mean=0.0, sigma=1.0, **rest: call(
        np.exp, _as_node(random.normal, loc=mean, scale=sigma, **rest)
    ),
    random.randint: _randint,
    random.choice: _choice,
    random.permutation: lambda x: _as_node(_internal.shuffle, x=x),
}


def _bound(function: AnyFunction, arguments: Sequence[Any], options: dict[str, Any]) -> inspect.BoundArguments:
    at, signature = getattr(function, "_out_position", len(arguments)), inspect.signature(function)
    if at < len(arguments) and isinstance(arguments[at], Graph | None):
        options["out"], arguments = arguments[at], [*arguments[:at], *arguments[at + 1 :]]
    if options.pop("out", None) is not None:
        raise as_mxnet_error(
            TypeError(f"{function.__name__}: nothing can be written to a symbol, so it takes no `out`")
        )
    return signature.bind(*arguments, **{k: v for k, v in options.items() if k not in ("ctx", "device")})


def call(function: AnyFunction, /, *arguments: Any, **options: Any) -> Any:
    """`function(*arguments, **options)`, with symbols for arrays."""
    record = record_of(function)
    assert record is not None
    if record.op is not None and function not in by_function:  # it is an operator of `nd` too
        return NP.symbol._of(operator_node(record, function.__name__, arguments, options))
    naming: dict[str, Any] = {key: options.pop(key) for key in ("name", "attr") if key in options}
    bound = _bound(function, arguments, options)
    given = dict(bound.arguments)
    if function.__module__ == elementwise.__name__:
        require_ufunc_defaults(function.__name__, given.pop("options", {}))
        if all(isinstance(each, Number) for each in given.values()):
            return function(*bound.args, **bound.kwargs)
    try:
        return (
            _named(_REWRITTEN[function](**given), naming) if function in _REWRITTEN else _node(function, given, naming)
        )
    except Misfit:
        pass
    gives_several = any(form.outputs for form in by_function.get(function, ())) or given.get("retstep")
    if function in _NEED_ARRAYS or gives_several or (function is np.where and len(given) == 1):
        raise not_supported(f"{_KEYS[function]} on symbols, with these arguments")
    count = _COUNTS[function](given) if function in _COUNTS else 1
    return _as_symbols(function, own_node(_KEYS[function], bound.args, bound.kwargs | naming, count))


def _sliced(data: Any, entries: Sequence[Any]) -> Any:
    """An integer becomes a slice of one, and then its axis is dropped."""
    bounds = [(k, k + 1 or None, 1) if isinstance(k, Integral) else (k.start, k.stop, k.step) for k in entries]
    begin, end, step = zip(*bounds, strict=True)
    part = call(shared.OPERATORS["slice"], data, begin=begin, end=end, step=step)
    codes = [-3 if isinstance(k, Integral) else -2 for k in entries]
    return call(npx.reshape, part, (*codes, -4)) if -3 in codes else part


def indexed(data: Any, key: Any) -> Any:
    entries = key if isinstance(key, tuple) else (key,)
    if isinstance(key, Graph):
        return call(_internal.advanced_indexing, data, key)
    if not all(isinstance(k, Integral | slice | None) and not isinstance(k, bool) for k in entries):
        return NP.symbol._of(own_node("ndarray.__getitem__", (data, key), {}))
    if existing := [k for k in entries if k is not None]:
        data = _sliced(data, existing)
    for axis, entry in enumerate([k for k in entries if not isinstance(k, Integral)]):
        data = call(np.expand_dims, data, axis) if entry is None else data
    return data
