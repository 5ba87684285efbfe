"""NumPy's `out=`, `where=` and their kin, for all public functions that have them.

Operators are declared without these. The public namespaces wrap them here, so the library's own calls pay nothing.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops.declaring.elementwise import Pointwise
from numbagrad.ops.destinations import check_kind, computed_for, destination, store
from numbagrad.ops.masked_reductions import MASKABLE, reduce_chosen
from numbagrad.ops.ufuncs import METHODS, call_elementwise

Function = Callable[..., Any]

# Beside NumPy's ufuncs and the reductions that take `where`.
_WITH_OUT = frozenset(
    """argmax argmin choose clip compress concat cumprod cumsum cumulative_prod cumulative_sum dot einsum isneginf
    isposinf median nanargmax nanargmin nancumprod nancumsum nanmedian nanpercentile nanquantile outer percentile ptp
    quantile round stack take trace""".split()
)
_signatures: dict[int, inspect.Signature] = {}  # by the number of operands; slow to make


def add_keywords(namespace: dict[str, Any], elementwise: Collection[Function] = ()) -> None:
    """Replace the functions in a module's `globals()` by ones with NumPy's keywords.

    `elementwise` has those that are so, but are neither `@pointwise` nor named as a ufunc of NumPy's.
    """

    def wrapped(name: str, function: Function) -> Function | None:
        ufunc = vars(np).get(name)
        operands = len(inspect.signature(function).parameters) if function in elementwise else 0
        if operands := operands or _count_operands(function, ufunc):
            return _elementwise(function, operands)
        return _with_out(function) if isinstance(ufunc, np.ufunc) else _if_it_takes_out(name, function)

    _replace(namespace, wrapped)


def add_out(namespace: dict[str, Any]) -> None:
    """The same, but for the elementwise functions. That is enough for Array's methods."""
    _replace(namespace, _if_it_takes_out)


def _if_it_takes_out(name: str, function: Function) -> Function | None:
    return _with_out(function) if function in MASKABLE or name in _WITH_OUT else None


def _replace(namespace: dict[str, Any], wrapped: Callable[[str, Function], Function | None]) -> None:
    functions = {name: f for name, f in namespace.items() if name[0] != "_" and inspect.isfunction(f)}
    wrappers: dict[Function, Function] = {}  # one for all the names of a function
    for name, function in functions.items():
        if function not in wrappers and (wrapper := wrapped(name, function)):
            wrappers[function] = wrapper
            wrapper.__module__, wrapper.__qualname__ = namespace["__name__"], name  # where pickle looks
    namespace.update({name: wrappers[f] for name, f in functions.items() if f in wrappers})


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

    call: Any = (unary, binary)[operands - 1]
    if operands not in _signatures:
        _signatures[operands] = inspect.signature(call)
    functools.update_wrapper(call, function, assigned=("__name__", "__doc__"))
    call.__signature__, call.__code__ = _signatures[operands], call.__code__.replace(co_name=function.__name__)
    if operands == 2:
        vars(call).update({name: functools.partial(method, function) for name, method in METHODS.items()})
    return call


def _with_out(function: Function) -> Function:
    name, is_maskable = function.__name__, function in MASKABLE
    compute = functools.partial(_reduce, function) if is_maskable else function

    @functools.wraps(function)
    def call(*arguments: Any, out: Any = None, **options: Any) -> Any:
        if out is None:
            return compute(*arguments, **options) if options else function(*arguments)
        (out,) = out if isinstance(out, tuple) else (out,)
        target, inputs = destination(out, name), arguments[: int(is_maskable)]
        result = computed_for(target, lambda *x: compute(*x, *arguments[len(x) :], **options), inputs)
        check_kind(result._layout.dtype, target, name)
        store(result, out, name)
        return out

    keywords = "`out=`, `where=` and `initial=`" if is_maskable else "`out=`"
    call.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nIt takes {keywords} where NumPy's does."
    return call


def _reduce(function: Function, *arguments: Any, where: ArrayLike = True, initial: Any = None, **options: Any) -> Array:
    if where is True and initial is None:
        return function(*arguments, **options)
    (_, x), *settings = inspect.signature(function).bind(*arguments, **options).arguments.items()
    return reduce_chosen(function, as_array(x), where, initial, dict(settings))
