"""Inputs for tests. They are drawn from NumPy's global generator as MXNet draws them, so a seed gives the same ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base.layout import as_device
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.dialects import ND, NP
from numbagrad.mxnet.test_utils.comparing import Values
from numbagrad.mxnet.unsupported import SPARSE, absent

__all__ = [
    "create_2d_np_tensor",
    "create_2d_tensor",
    "create_sparse_array",
    "create_sparse_array_zd",
    "create_vector",
    "get_identity_mat",
    "get_identity_mat_batch",
    "new_matrix_with_real_eigvals_2d",
    "new_matrix_with_real_eigvals_nd",
    "new_orthonormal_matrix_2d",
    "new_sym_matrix_with_real_eigvals_2d",
    "new_sym_matrix_with_real_eigvals_nd",
    "rand_coord_2d",
    "rand_ndarray",
    "rand_shape_2d",
    "rand_shape_3d",
    "rand_shape_nd",
    "rand_sparse_ndarray",
    "random_arrays",
    "random_sample",
    "random_uniform_arrays",
]

create_sparse_array, create_sparse_array_zd, rand_sparse_ndarray = (
    absent(f"test_utils.{name}", SPARSE)
    for name in ("create_sparse_array", "create_sparse_array_zd", "rand_sparse_ndarray")
)


def nd_array(values: Any, dtype: Any = None, ctx: Any = None) -> Any:
    return ND.wrap(ops.array(values, "float32" if dtype is None else dtype, as_device(ctx)))


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return tuple(np.random.randint(not allow_zero_size, dim + 1, num_dim).tolist())


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return rand_shape_nd(1, dim0, allow_zero_size) + rand_shape_nd(1, dim1, allow_zero_size)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return rand_shape_2d(dim0, dim1, allow_zero_size) + rand_shape_nd(1, dim2, allow_zero_size)


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    return np.random.randint(x_low, x_high), np.random.randint(y_low, y_high)


def random_arrays(*shapes: Sequence[int]) -> Any:
    """Normal float32 NumPy arrays: a list, or for one shape the array."""
    arrays = [np.random.standard_normal(shape).astype(np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def random_uniform_arrays(*shapes: Any, low: float = 0.0, high: float = 1.0, dtype: Any = np.float32) -> list[Values]:
    return [np.random.uniform(low, high, shape).astype(dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    if not 0 <= k <= len(population):
        raise ValueError(f"random_sample: cannot take {k} of {len(population)}")
    return [population[position] for position in np.random.permutation(len(population))[:k]]


def rand_ndarray(
    shape: Any, stype: str = "default", density: Any = None, dtype: Any = None, ctx: Any = None, **for_sparse: Any
) -> Any:
    if stype != "default":
        raise not_supported(SPARSE)
    return nd_array(random_arrays(shape), dtype, ctx)


def create_vector(size: int, dtype: Any = np.int64) -> Any:
    return nd_array(np.arange(size), dtype)


def create_2d_tensor(rows: int, columns: int, dtype: Any = np.int64) -> Any:
    """Each element is the number of its row."""
    return nd_array(np.broadcast_to(np.arange(rows)[:, None], (rows, columns)), dtype)


def create_2d_np_tensor(rows: int, columns: int, dtype: Any = np.int64) -> Any:
    return NP.wrap(create_2d_tensor(rows, columns, dtype))


def get_identity_mat(size: int) -> Any:
    return nd_array(np.eye(size))


def get_identity_mat_batch(size: int) -> Any:
    return nd_array(np.stack([np.eye(size)] * 2))


def new_orthonormal_matrix_2d(n: int) -> Values:
    x = np.random.standard_normal((n, n))
    return np.linalg.qr(x.T @ x).Q


def _with_real_eigenvalues(basis: Values) -> Values:
    return np.linalg.solve(basis, np.random.uniform(-10, 10, (len(basis), 1)) * basis)


def new_sym_matrix_with_real_eigvals_2d(n: int) -> Values:
    return _with_real_eigenvalues(new_orthonormal_matrix_2d(n))


def new_matrix_with_real_eigvals_2d(n: int) -> Values:
    """Its eigenvectors, a reflection with scaled columns, have a condition number below 3."""
    while True:
        scales, normal = np.random.uniform(-1, 1, (2, n))
        if abs(scales).max() < 3 * abs(scales).min():
            return _with_real_eigenvalues((np.eye(n) - 2 * np.outer(normal, normal) / (normal @ normal)) * scales)


def _stacked(draw: Callable[[int], Values], shape: Sequence[int]) -> Values:
    return np.reshape([draw(shape[-1]) for _ in range(math.prod(shape[:-2]))], shape)


def new_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> Values:
    return _stacked(new_matrix_with_real_eigvals_2d, shape)


def new_sym_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> Values:
    return _stacked(new_sym_matrix_with_real_eigvals_2d, shape)
