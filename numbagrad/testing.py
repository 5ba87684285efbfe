"""NumPy's assertions, for our arrays on any device. Other names of `numpy.testing` are here too, as they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy.testing

from numbagrad.base import trees
from numbagrad.core.arrays import Array

__all__ = [
    "assert_allclose",
    "assert_almost_equal",
    "assert_approx_equal",
    "assert_array_almost_equal",
    "assert_array_almost_equal_nulp",
    "assert_array_equal",
    "assert_array_less",
    "assert_array_max_ulp",
    "assert_equal",
]


def _on_values(name: str) -> Callable[..., Any]:
    """Some of NumPy's assertions take whatever is no `numpy.ndarray` for a scalar."""

    def assertion(*arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True  # pytest then shows the caller's line
        leaves, structure = trees.flatten((arguments, options), trees.is_opaque)
        values = [x.asnumpy()[()] if isinstance(x, Array) else x for x in leaves]
        arguments, options = trees.unflatten(structure, values)
        return getattr(numpy.testing, name)(*arguments, **options)

    assertion.__name__ = assertion.__qualname__ = name
    assertion.__doc__ = f"`numpy.testing.{name}`, of the values of our arrays."
    return assertion


assert_allclose = _on_values("assert_allclose")
assert_almost_equal = _on_values("assert_almost_equal")
assert_approx_equal = _on_values("assert_approx_equal")
assert_array_almost_equal = _on_values("assert_array_almost_equal")
assert_array_almost_equal_nulp = _on_values("assert_array_almost_equal_nulp")
assert_array_equal = _on_values("assert_array_equal")
assert_array_less = _on_values("assert_array_less")
assert_array_max_ulp = _on_values("assert_array_max_ulp")
assert_equal = _on_values("assert_equal")


def __getattr__(name: str) -> Any:
    if name not in numpy.testing.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(numpy.testing, name)
