"""`mxnet.test_utils`: the comparisons and sample data that programs borrow from MXNet's tests."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base.layout import as_device
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.gluon import utils
from numbagrad.gluon.data.vision import MNIST
from numbagrad.mxnet.base import data_dir, not_supported
from numbagrad.mxnet.context import current_context, num_gpus
from numbagrad.mxnet.dialects import ND
from numbagrad.mxnet.unsupported import RECORDS, SYMBOLS, absent
from numbagrad.mxnet.util import use_np as use_np

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_exception",
    "check_consistency",
    "check_numeric_gradient",
    "check_symbolic_backward",
    "check_symbolic_forward",
    "current_context",
    "default_context",
    "default_dtype",
    "download",
    "get_cifar10",
    "get_mnist",
    "get_mnist_iterator",
    "list_gpus",
    "num_gpus",
    "rand_ndarray",
    "rand_shape_2d",
    "rand_shape_3d",
    "rand_shape_nd",
    "same",
    "set_default_context",
    "use_np",
]

# By the size of a float: the relative and the absolute tolerance.
_TOLERANCES = {2: (1e-2, 1e-1), 4: (1e-4, 1e-3), 8: (1e-5, 1e-20)}

default_context = current_context
check_consistency, check_numeric_gradient, check_symbolic_backward, check_symbolic_forward = (
    absent(f"test_utils.check_{name}", SYMBOLS)
    for name in ("consistency", "numeric_gradient", "symbolic_backward", "symbolic_forward")
)
get_mnist_iterator, get_cifar10 = (absent(f"test_utils.get_{name}", RECORDS) for name in ("mnist_iterator", "cifar10"))


def set_default_context(ctx: Any) -> None:
    modes.device = as_device(ctx)


def default_dtype() -> type:
    return np.float32


def list_gpus() -> range:
    return range(num_gpus())


def _values(x: Any) -> np.ndarray[Any, Any]:
    return x.asnumpy() if isinstance(x, Array) else np.asarray(x)


def _comparison(a: Any, b: Any, rtol: float | None, atol: float | None) -> tuple[Any, Any, float, float]:
    a, b = _values(a), _values(b)
    sizes = [x.itemsize for x in (a, b) if x.dtype.kind in "fV"]
    relative, absolute = _TOLERANCES[min(sizes)] if sizes else (0.0, 0.0)
    a, b = (x.astype(np.float32) if x.dtype.kind == "V" else x for x in (a, b))
    return a, b, relative if rtol is None else rtol, absolute if atol is None else atol


def same(a: Any, b: Any) -> bool:
    return np.array_equal(_values(a), _values(b))


def almost_equal(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False, **_: Any
) -> bool:
    return np.allclose(*_comparison(a, b, rtol, atol), equal_nan)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> None:
    """The tolerances default to those of the less precise dtype."""
    a, b, relative, absolute = _comparison(a, b, rtol, atol)
    if not use_broadcast and a.shape != b.shape:
        raise AssertionError(f"{names[0]} has shape {a.shape}, but {names[1]} has shape {b.shape}")
    a, b = np.broadcast_arrays(a, b)
    np.testing.assert_allclose(a, b, relative, absolute, equal_nan, " against ".join(names))


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_exception(f: Callable[..., Any], exception_type: type[Exception], *args: Any, **kwargs: Any) -> None:
    np.testing.assert_raises(exception_type, f, *args, **kwargs)


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return tuple(np.random.randint(not allow_zero_size, dim + 1, num_dim).tolist())


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return rand_shape_nd(1, dim0, allow_zero_size) + rand_shape_nd(1, dim1, allow_zero_size)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return rand_shape_2d(dim0, dim1, allow_zero_size) + rand_shape_nd(1, dim2, allow_zero_size)


def rand_ndarray(shape: Any, stype: str = "default", density: Any = None, dtype: Any = None, ctx: Any = None) -> Any:
    if stype != "default":
        raise not_supported("sparse storage")
    return ND.wrap(ops.asarray(np.random.standard_normal(shape), dtype or "float32", as_device(ctx)))


def download(url: str, fname: str | None = None, dirname: str = "", overwrite: bool = False, retries: int = 5) -> str:
    return utils.download(url, os.path.join(dirname or "", fname or url.rsplit("/", 1)[-1]), overwrite, None, retries)


def get_mnist(path: str | None = None) -> dict[str, np.ndarray[Any, Any]]:
    """NumPy arrays under "train_data", "train_label", "test_data" and "test_label"."""
    found = {}
    for part in ("train", "test"):
        images, labels = MNIST(path or os.path.join(data_dir(), "datasets", "mnist"), train=part == "train")[:]
        found[f"{part}_data"] = images.asnumpy().transpose(0, 3, 1, 2).astype(np.float32) / 255
        found[f"{part}_label"] = labels.astype(np.int8)
    return found
