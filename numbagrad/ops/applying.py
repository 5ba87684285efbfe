"""Loops in Python over the elements or rows of arrays. Unlike those of `vmap`, their functions may do anything."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from numbagrad.autograd.tape import is_differentiated
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import is_tracing
from numbagrad.core.operands import as_array
from numbagrad.ops.creation import asarray, zeros
from numbagrad.ops.declaring.axes import broadcast, one_axis
from numbagrad.ops.interchange import on_host
from numbagrad.ops.promoting import as_arrays
from numbagrad.ops.shaping import broadcast_to, moveaxis, reshape

__all__ = ["apply_along_axis", "ndenumerate", "vectorize"]

_AXES = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = rf"{_AXES}(?:,{_AXES})*->{_AXES}(?:,{_AXES})*"


def ndenumerate(arr: ArrayLike) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each element with its index, row by row."""
    arr = as_array(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


def _collected(results: list[Any], shape: Shape, dtype: DTypeLike, peers: Sequence[Array]) -> Array:
    """The results for each index into `shape`, as one array."""
    device = peers[0].device
    joined = as_array(results, *peers) if dtype is None else asarray(results, dtype, device)
    return reshape(joined, (*shape, *joined.shape[1:]))


def apply_along_axis(func1d: Callable[..., ArrayLike], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Array:
    """`func1d(row, *args, **kwargs)` for each row along `axis`, whose place the axes of the results take.

    This is a loop in Python, which `jit` unrolls; `vmap` is much quicker. The dtype is the one that all results
    promote to, where NumPy takes that of the first.
    """
    arr = as_array(arr)
    rows = moveaxis(arr, axis := one_axis(axis, arr.ndim, "apply_along_axis"), -1)
    if 0 in (shape := rows.shape[:-1]):
        raise ValueError(f"apply_along_axis: shape {arr.shape} has no rows along axis {axis}")
    out = _collected([func1d(rows[index], *args, **kwargs) for index in np.ndindex(shape)], shape, None, [arr])
    return moveaxis(out, range(len(shape), out.ndim), range(axis, axis + out.ndim - len(shape)))


def _parsed(signature: str) -> list[list[list[str]]]:
    """The names of the axes of each argument, and of each result."""
    if not re.fullmatch(_SIGNATURE, text := signature.replace(" ", "")):
        raise ValueError(f"vectorize: expected a signature such as '(m,n),(n)->(m)', got {signature!r}")
    return [[re.findall(r"\w+", axes) for axes in re.findall(_AXES, side)] for side in text.split("->")]


def _leading_shape(x: Array, names: Sequence[str], sizes: dict[str, int]) -> Shape:
    """What comes before the named axes, whose `sizes` must agree with those that were seen before."""
    rank = x.ndim - len(names)
    if rank < 0 or any(sizes.setdefault(name, size) != size for name, size in zip(names, x.shape[rank:], strict=True)):
        raise ValueError(f"vectorize: shape {x.shape} does not end in the axes ({', '.join(names)}), with {sizes}")
    return x.shape[:rank]


def _entries(x: Array, shape: Shape, rank: int) -> Iterable[Any]:
    """The parts of `rank` axes, for each index into `shape`. Plain numbers are quicker, and fit more functions."""
    x = broadcast_to(x, (*shape, *x.shape[x.ndim - rank :]))
    if rank or is_tracing() or is_differentiated(x):
        return (x[index] for index in np.ndindex(shape))
    values = on_host(x).ravel()
    return values if x._layout.dtype.is_inexact else values.tolist()  # a Python float would not tell its precision


class vectorize:
    """Makes a function of numbers into one of arrays, which broadcast, by a loop in Python.

    It gets plain numbers, or 0-d arrays where a gradient or a compiled function needs them. `jit` unrolls the loop;
    `elementwise` and `vmap` are much quicker.

    Args:
        pyfunc: The function. If it returns a tuple, so does this. Without it, the result is a decorator.
        otypes: A dtype for each result. By default that is the one to which all its values promote, where NumPy
            takes that of the first.
        doc: The docstring, by default that of `pyfunc`.
        excluded: The positions and names of arguments that are passed on as they are.
        cache: Has no effect, as no call is made twice.
        signature: Such as "(m,n),(n)->(m)", for a function that takes or gives arrays with these last axes.
    """

    def __init__(
        self,
        pyfunc: Callable[..., Any] | None = None,
        otypes: Sequence[DTypeLike] | None = None,
        doc: str | None = None,
        excluded: Collection[int | str] | None = None,
        cache: bool = False,
        signature: str | None = None,
    ) -> None:
        self.pyfunc, self.otypes, self.excluded, self.signature = None, otypes, set(excluded or ()), signature
        self._axes, self._doc = _parsed(signature) if signature else None, doc
        if pyfunc is not None:
            self._wrap(pyfunc)

    def _wrap(self, pyfunc: Any) -> vectorize:
        if not callable(pyfunc):
            raise TypeError(f"vectorize: needs a function, got {pyfunc!r}")
        functools.update_wrapper(self, pyfunc, updated=())
        self.pyfunc, self.__doc__ = pyfunc, self._doc or self.__doc__
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (function := self.pyfunc) is None:
            return self._wrap(*args)
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        if not (keys := [key for key in given if key not in self.excluded]):
            return function(*args, **kwargs)
        arrays, sizes = as_arrays(*(given[key] for key in keys)), dict[str, int]()
        inputs, outputs = self._axes or ([[]] * len(keys), None)
        if len(inputs) != len(keys):
            raise TypeError(f"vectorize: the signature has {len(inputs)} arguments, but there are {len(keys)}")
        shape = broadcast(*(_leading_shape(x, names, sizes) for x, names in zip(arrays, inputs, strict=True)))

        def call(*entries: Any) -> tuple[Any, ...]:
            values = given | dict(zip(keys, entries, strict=True))
            result = function(*(values[k] for k in range(len(args))), **{name: values[name] for name in kwargs})
            return result if isinstance(result, tuple) else (result,)

        rows = map(call, *(_entries(x, shape, len(names)) for x, names in zip(arrays, inputs, strict=True)))
        results = self._results(list(zip(*rows, strict=True)), shape, outputs, sizes, arrays)
        return results[0] if len(results) == 1 else tuple(results)

    def _results(
        self, columns: list[Any], shape: Shape, axes: list[list[str]] | None, sizes: dict[str, int], peers: list[Array]
    ) -> list[Array]:
        """`columns` has each result's values, and is empty if there was no call."""
        if not columns and self.otypes is None:
            raise ValueError("vectorize: arrays without elements need `otypes`")
        otypes = self.otypes or [None] * len(columns)
        axes = axes or [[]] * len(otypes)
        if not len(columns or otypes) == len(otypes) == len(axes):
            raise ValueError("vectorize: the number of results is not what `otypes` or `signature` says")
        if not columns:
            if unknown := {name for names in axes for name in names} - sizes.keys():
                raise ValueError(f"vectorize: arrays without elements do not tell the sizes of {sorted(unknown)}")
            shapes = [(*shape, *(sizes[name] for name in names)) for names in axes]
            return [zeros(each, dtype, device=peers[0].device) for each, dtype in zip(shapes, otypes, strict=True)]
        results = [_collected(list(each), shape, dtype, peers) for each, dtype in zip(columns, otypes, strict=True)]
        if any(_leading_shape(x, names, sizes) != shape for x, names in zip(results, axes, strict=True)):
            raise ValueError("vectorize: a result has axes that no `signature` names")
        return results
