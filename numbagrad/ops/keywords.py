"""NumPy's `out=`, `where=` and their kin, for all public functions that have them.

Operators are declared without these, and wrapped here once all are imported. So their calls of each other pay nothing.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops.declaring.elementwise import Pointwise
from numbagrad.ops.destinations import at_least, check_kind, destination, store
from numbagrad.ops.masked_reductions import MASKABLE, reduce_chosen
from numbagrad.ops.ufuncs import METHODS, call_elementwise

Function = Callable[..., Any]

# Beside NumPy's ufuncs and the reductions that take `where`.
_WITH_OUT = frozenset(
    """argmax argmin choose clip compress concat cumprod cumsum cumulative_prod cumulative_sum dot einsum isneginf
    isposinf median nanargmax nanargmin nancumprod nancumsum nanmedian nanpercentile nanquantile outer percentile ptp
    quantile round stack take trace""".split()
)
_DATA_LATER = ("choose", "compress", "einsum")  # their first argument is not what they compute with


def add_keywords(namespace: dict[str, Any], elementwise: Collection[Function] = ()) -> None:
    """In a module's `globals()`, replace each function that is to take any of them by a wrapper.

    `elementwise` has those that are so, but are neither `@pointwise` nor named as a ufunc of NumPy's.
    """
    functions = {name: f for name, f in namespace.items() if name[0] != "_" and inspect.isfunction(f)}
    wrappers: dict[Function, Function] = {}  # one for all the names of a function
    for name, function in functions.items():
        ufunc = vars(np).get(name)
        operands = len(inspect.signature(function).parameters) if function in elementwise else 0
        if function in wrappers:
            continue
        if operands := operands or _count_operands(function, ufunc):
            wrappers[function] = _elementwise(function, operands)
        elif function in MASKABLE or name in _WITH_OUT or isinstance(ufunc, np.ufunc):
            wrappers[function] = _with_out(function)
    namespace.update({name: wrappers[f] for name, f in functions.items() if f in wrappers})
    for wrapper in wrappers.values():  # pickles name a function by the file that declares it
        setattr(sys.modules[wrapper.__module__], wrapper.__name__, wrapper)


def _wrapping(function: Function, wrapper: Function, keywords: str) -> Any:
    functools.update_wrapper(wrapper, function)
    wrapper.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nIt takes {keywords}."
    return wrapper


def _count_operands(function: Function, ufunc: Any) -> int:
    """0 if it is not elementwise."""
    if isinstance(ufunc, np.ufunc):
        return ufunc.nin if ufunc.signature is None else 0
    operator = getattr(function, "operator", None)
    return len(operator.inputs) if isinstance(operator, Pointwise) and len(operator.inputs) < 3 else 0


def _elementwise(function: Function, operands: int) -> Function:
    """Spelled out for each number of operands, as passing `*arguments` on is slow."""

    def unary(
        x: ArrayLike,
        /,
        out: Any = None,
        *,
        where: ArrayLike = True,
        dtype: DTypeLike = None,
        casting: str | None = None,
    ) -> Any:
        if out is None and where is True and dtype is None and casting is None:
            return function(x)
        return call_elementwise(function, [x], out, where, dtype, casting)

    def binary(
        x1: ArrayLike,
        x2: ArrayLike,
        /,
        out: Any = None,
        *,
        where: ArrayLike = True,
        dtype: DTypeLike = None,
        casting: str | None = None,
    ) -> Any:
        if out is None and where is True and dtype is None and casting is None:
            return function(x1, x2)
        return call_elementwise(function, [x1, x2], out, where, dtype, casting)

    call = _wrapping(function, (unary, binary)[operands - 1], "`out=`, `where=` and `dtype=`, as NumPy's ufuncs do")
    if operands == 2:
        vars(call).update({name: functools.partial(method, function) for name, method in METHODS.items()})
    return call


def _with_out(function: Function) -> Function:
    name, is_maskable = function.__name__, function in MASKABLE
    compute = functools.partial(_reduce, function) if is_maskable else function

    def call(*arguments: Any, out: Any = None, **options: Any) -> Any:
        if out is None:
            return (compute if "where" in options or "initial" in options else function)(*arguments, **options)
        (out,) = out if isinstance(out, tuple) else (out,)
        target, result = destination(out, name), compute(*arguments, **options)
        own, wide = result._layout.dtype, target._layout.dtype.real
        if own.is_inexact and wide.is_inexact and own.real.size < wide.size and arguments and name not in _DATA_LATER:
            data, *others = arguments  # as in NumPy, `out` sets the precision of sums and the like
            data = [at_least(x, wide) for x in data] if name in ("concat", "stack") else at_least(data, wide)
            result = compute(data, *others, **options)
        check_kind(result._layout.dtype, target, name)
        store(result, out, name)
        return out

    return _wrapping(function, call, "`out=`, and `where=` and `initial=` if NumPy's does" if is_maskable else "`out=`")


def _reduce(function: Function, *arguments: Any, where: ArrayLike = True, initial: Any = None, **options: Any) -> Array:
    if where is True and initial is None:
        return function(*arguments, **options)
    (_, x), *settings = inspect.signature(function).bind(*arguments, **options).arguments.items()
    return reduce_chosen(function, as_array(x), where, initial, dict(settings))
