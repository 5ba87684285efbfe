"""Comparisons of arrays, their default tolerances, and NumPy references for reductions."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numbagrad.core.arrays import Array

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_almost_equal_ignore_nan",
    "assert_almost_equal_with_err",
    "assert_exception",
    "assign_each",
    "assign_each2",
    "checkShapes",
    "collapse_sum_like",
    "compare_ndarray_tuple",
    "default_atols",
    "default_numeric_eps",
    "default_rtols",
    "effective_dtype",
    "get_atol",
    "get_etol",
    "get_rtol",
    "get_tolerance",
    "get_tols",
    "np_reduce",
    "same",
    "same_array",
]

Values = np.ndarray[Any, Any]
ByDType = Mapping[np.dtype[Any], float]
Tolerance = float | ByDType | None

_FLOATS = [np.dtype(name) for name in ("float16", "float32", "float64")]
_EXACT = {np.dtype(name): 0.0 for name in "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()}


def default_rtols() -> ByDType:
    return dict(zip(_FLOATS, (1e-2, 1e-4, 1e-5), strict=True)) | _EXACT


def default_atols() -> ByDType:
    return dict(zip(_FLOATS, (1e-1, 1e-3, 1e-20), strict=True)) | _EXACT


def default_numeric_eps() -> ByDType:
    return dict(zip(_FLOATS, (2**-6, 2**-9, 2**-14), strict=True))


def values_of(x: Any) -> Values:
    """NumPy computes nothing in bfloat16, so that comes as float32."""
    values = x.asnumpy() if isinstance(x, Array) else np.asarray(x)
    return values.astype(np.float32) if values.dtype.kind == "V" else values


def effective_dtype(dat: Any) -> np.dtype[Any]:
    """The dtype whose tolerances apply. bfloat16 has those of float16."""
    dtype = dat._layout.dtype.numpy if isinstance(dat, Array) else np.asarray(dat).dtype
    return _FLOATS[0] if dtype.kind == "V" else dtype


def get_tolerance(dat: Any, tol: Tolerance, default_tol: ByDType) -> Any:
    """`tol` if it is a number; else the entry for the dtype of `dat`, in `tol` or in the defaults."""
    if isinstance(tol, numbers.Number):
        return tol
    given: Any = tol or {}
    return {**default_tol, **given}[effective_dtype(dat)]


def get_tols(x: Any, y: Any, rtol: Tolerance, atol: Tolerance) -> tuple[float, float]:
    """Those of the less precise array."""
    relative = max(get_tolerance(each, rtol, default_rtols()) for each in (x, y))
    return relative, max(get_tolerance(each, atol, default_atols()) for each in (x, y))


def get_rtol(rtol: float | None = None, dtype: Any = "float64") -> float:
    return default_rtols()[np.dtype(dtype)] if rtol is None else rtol


def get_atol(atol: float | None = None, dtype: Any = "float64") -> float:
    return default_atols()[np.dtype(dtype)] if atol is None else atol


def get_etol(etol: float | None = None) -> float:
    return etol or 0


def same(a: Any, b: Any) -> bool:
    return np.array_equal(values_of(a), values_of(b))


def same_array(array1: Any, array2: Any) -> bool:
    """Whether they are equal, and stay so when the first is written to."""
    was_same, before = same(array1, array2), array1.asnumpy()
    array1[...] = before + 1
    is_same = same(array1, array2)
    array1[...] = before
    return was_same and is_same


def checkShapes(a: Any, b: Any) -> None:
    if np.shape(a) != np.shape(b):
        raise AssertionError(f"the shapes {np.shape(a)} and {np.shape(b)} differ")


def _is_close(a: Values, b: Values, rtol: float, atol: float, equal_nan: bool) -> Values:
    with np.errstate(all="ignore"):
        return np.asarray(np.isclose(a, b, rtol, atol, equal_nan))


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
    **_: Any,
) -> bool:
    """Whatever the dtypes, the tolerances default to those of float64."""
    a, b = values_of(a), values_of(b)
    if not use_broadcast:
        checkShapes(a, b)
    return bool(_is_close(a, b, get_rtol(rtol), get_atol(atol), equal_nan).all())


def _assert_close(
    a: Any, b: Any, rtol: Tolerance, atol: Tolerance, etol: float, names: Sequence[str], equal_nan: bool, shown: int
) -> None:
    relative, absolute = get_tols(a, b, rtol, atol)
    a, b = np.broadcast_arrays(values_of(a), values_of(b))
    is_wrong = a != b if a.dtype == b.dtype == bool else ~_is_close(a, b, relative, absolute, equal_nan)
    if (count := np.count_nonzero(is_wrong)) <= etol * is_wrong.size:
        return
    got, wanted = a[is_wrong], b[is_wrong]
    with np.errstate(all="ignore"):
        excess = abs(got * 1.0 - wanted * 1.0) / (absolute + relative * abs(wanted * np.float64(1)))
    places = np.argwhere(is_wrong)
    lines = [
        f"at {tuple(places[k].tolist())}: {names[0]}={got[k]}, {names[1]}={wanted[k]}"
        for k in np.argsort(excess)[::-1][: max(shown, 1)]
    ]
    summary = f"{count} of {is_wrong.size} elements differ by more than rtol={relative:g}, atol={absolute:g}"
    raise AssertionError("\n".join([summary, *lines]))


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """That `abs(a - b) <= atol + rtol * abs(b)`. The error lists the worst `mismatches[0]` elements."""
    if not use_broadcast:
        checkShapes(a, b)
    _assert_close(a, b, rtol, atol, 0, names, equal_nan, mismatches[0])


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """The fraction `etol` of the elements may differ, and then each NaN counts among them."""
    _assert_close(a, b, rtol, atol, get_etol(etol), names, equal_nan and not etol, mismatches[0])


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: Tolerance = None, atol: Tolerance = None, names: Sequence[str] = ("a", "b")
) -> None:
    a, b = values_of(a), values_of(b)
    is_nan = np.isnan(a) | np.isnan(b)
    assert_almost_equal(np.where(is_nan, 0, a), np.where(is_nan, 0, b), rtol, atol, names)


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Tolerance = None, atol: Tolerance = None) -> None:
    """`assert_almost_equal` on nested tuples, passing over what is None or missing on either side."""
    if isinstance(t1, tuple) and t2 is not None:
        for a, b in zip(t1, t2, strict=False):
            compare_ndarray_tuple(a, b, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)


def assert_exception(f: Callable[..., Any], exception_type: type[Exception], *args: Any, **kwargs: Any) -> None:
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{exception_type} was not raised")


def np_reduce(dat: Values, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    """Applies the function along one axis after another, from the last."""
    axes = range(dat.ndim) if axis is None else sorted(np.atleast_1d(axis).tolist())
    result = functools.reduce(lambda x, each: numpy_reduce_func(x, axis=each), reversed(axes), dat)
    return np.expand_dims(result, tuple(axes)) if keepdims else result


def collapse_sum_like(a: Values, shape: Sequence[int]) -> Any:
    """Undoes broadcasting from `shape`, as for a gradient."""
    if not a.size or 0 in shape:
        return np.zeros(shape, a.dtype)
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return np.sum(a, tuple([axis for axis, size in enumerate(padded) if size == 1])).reshape(shape)


def assign_each(the_input: Values, function: Callable[[Any], Any] | None) -> Values:
    return np.array(the_input) if function is None else np.vectorize(function, [float])(the_input)


def assign_each2(input1: Values, input2: Values, function: Callable[[Any, Any], Any] | None) -> Values:
    return np.array(input1) if function is None else np.vectorize(function, [float])(input1, input2)
