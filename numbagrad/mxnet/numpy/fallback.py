"""The functions that MXNet, too, leaves to NumPy. They read values, and have no gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.autograd.tape import is_recording
from numbagrad.core.arrays import Array, on_device_of
from numbagrad.mxnet.arrays import out_at
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.dialects import AnyFunction
from numbagrad.mxnet.numpy.conventions import np_operator

__all__ = [
    "allclose",
    "apply_along_axis",
    "apply_over_axes",
    "argpartition",
    "array_equal",
    "array_equiv",
    "choose",
    "corrcoef",
    "correlate",
    "cov",
    "digitize",
    "frexp",
    "gcd",
    "histogram",
    "histogram2d",
    "histogram_bin_edges",
    "histogramdd",
    "i0",
    "intersect1d",
    "ix_",
    "lcm",
    "lexsort",
    "modf",
    "nancumprod",
    "nancumsum",
    "packbits",
    "partition",
    "piecewise",
    "poly",
    "polyadd",
    "polydiv",
    "polyfit",
    "polyint",
    "polymul",
    "polysub",
    "roots",
    "select",
    "setdiff1d",
    "setxor1d",
    "spacing",
    "trapz",
    "tril_indices",
    "tril_indices_from",
    "trim_zeros",
    "triu_indices",
    "triu_indices_from",
    "union1d",
    "unpackbits",
    "unwrap",
    "vander",
]


def _to_numpy(value: Any, caller: str) -> Any:
    if isinstance(value, Array):
        if value._node is not None and value._layout.dtype.is_inexact and is_recording():
            raise not_supported(f"gradients through np.{caller} (detach its arguments)")
        return ops.for_callback(value)
    return type(value)(_to_numpy(item, caller) for item in value) if type(value) in (list, tuple) else value


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ops.array(value)
    return type(value)(map(_from_numpy, value)) if type(value) in (list, tuple) else value


def _in_numpy(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    named = {key: _to_numpy(value, name) for key, value in options.items()}
    with on_device_of(arguments):
        return _from_numpy(getattr(np, name)(*_to_numpy(arguments, name), **named))


def _fallback(name: str, numpy_name: str | None = None) -> AnyFunction:
    def fallback(*arguments: Any, **options: Any) -> Any:
        return _in_numpy(numpy_name or name, arguments, options)

    return np_operator(fallback, name)


def _of_two_integers(name: str) -> AnyFunction:
    """These are operators in MXNet's graphs, which need the names of the inputs."""

    @out_at(2)
    def function(x1: Any, x2: Any, **options: Any) -> Any:
        return _in_numpy(name, (x1, x2), options)

    return np_operator(function, name)


def _fallbacks(names: str) -> list[AnyFunction]:
    return [_fallback(name) for name in names.split()]


def _numpy_predicate(name: str) -> AnyFunction:
    """An answer of yes or no has no gradient to lose."""

    def predicate(a: Any, b: Any, *arguments: Any, **options: Any) -> bool:
        pair = [ops.on_host(each) if isinstance(each, Array) else each for each in (a, b)]
        return bool(getattr(np, name)(*pair, *arguments, **options))

    return np_operator(predicate, name)


allclose, array_equal, array_equiv = map(_numpy_predicate, "allclose array_equal array_equiv".split())
apply_along_axis, apply_over_axes, piecewise = _fallbacks("apply_along_axis apply_over_axes piecewise")
argpartition, partition, lexsort, digitize = _fallbacks("argpartition partition lexsort digitize")
choose, select, trim_zeros, ix_ = _fallbacks("choose select trim_zeros ix_")
corrcoef, correlate, cov, nancumsum, nancumprod = _fallbacks("corrcoef correlate cov nancumsum nancumprod")
histogram, histogram2d, histogramdd = _fallbacks("histogram histogram2d histogramdd")
histogram_bin_edges, packbits, unpackbits = _fallbacks("histogram_bin_edges packbits unpackbits")
frexp, modf, spacing, i0, unwrap = _fallbacks("frexp modf spacing i0 unwrap")
gcd, lcm = map(_of_two_integers, ("gcd", "lcm"))
intersect1d, setdiff1d, setxor1d, union1d = _fallbacks("intersect1d setdiff1d setxor1d union1d")
poly, polyadd, polysub, polymul, polydiv = _fallbacks("poly polyadd polysub polymul polydiv")
polyfit, polyint, roots, vander = _fallbacks("polyfit polyint roots vander")
tril_indices, tril_indices_from = _fallbacks("tril_indices tril_indices_from")
triu_indices, triu_indices_from = _fallbacks("triu_indices triu_indices_from")
trapz = _fallback("trapz", "trapezoid")
