"""Normally distributed vectors, for a covariance that may be singular."""

from __future__ import annotations

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.frames import warn_user
from numbagrad.base.on_demand import imported
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import is_tracing
from numbagrad.core.operands import as_array
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype, stop_gradient
from numbagrad.ops.checks import only_if
from numbagrad.ops.creation import asarray, eye
from numbagrad.ops.declaring.axes import as_shape
from numbagrad.ops.linalg.cholesky import cholesky
from numbagrad.ops.maths.arithmetic import maximum
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import sqrt
from numbagrad.ops.random.parameters import REAL, Size, device_for, float_dtype, within
from numbagrad.ops.random.sampling import normal

_EPSILON = {dtypes.float16: 2.0**-10, dtypes.bfloat16: 2.0**-7, dtypes.float32: 2.0**-23, dtypes.float64: 2.0**-52}


def _factor(cov: Array, tolerance: float) -> tuple[Array, Array]:
    """An upper triangular factor, and whether `cov` is symmetric and positive semidefinite.

    Eigenvectors would give a factor too, but have no gradient where eigenvalues repeat, as the identity's do. So they
    only serve to lift the eigenvalues that Cholesky's method would fail on, in units of the standard deviations.
    """
    count = cov.shape[0]
    variances = reductions.sum(stop_gradient(cov) * eye(count, dtype=dtypes.float64, device=cov.device), 0)
    units = sqrt(where(variances > 0, variances, 1))
    correlations = cov / units / units[:, None]
    fixed = stop_gradient(correlations)
    values, vectors = imported("ops.linalg.eigenvalues").eigh(fixed.T)
    is_valid = reductions.all(values >= -tolerance) & reductions.all(abs(fixed - fixed.T) <= tolerance)
    least = 16 * _EPSILON[dtypes.float64] * reductions.sum(abs(values) + 1)
    lift = (vectors * maximum(least - values, 0)) @ vectors.T
    return cholesky(correlations + lift, upper=True) * where(variances > 0, units, 0), is_valid


def multivariate_normal(
    mean: ArrayLike,
    cov: ArrayLike,
    size: Size = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    *,
    method: str = "svd",
    dtype: DTypeLike = None,
) -> Array:
    """Normally distributed vectors, along the last axis. `cov` may be singular, unless `method` is "cholesky".

    If it is not symmetric and positive semidefinite, to within `tol` of the variances, `check_valid` says what to do:
    "warn", "raise" or "ignore". A compiled function cannot warn, and raises. The methods "svd" and "eigh" are one here.
    """
    if check_valid not in ("warn", "raise", "ignore") or method not in ("svd", "eigh", "cholesky"):
        raise ValueError(f"multivariate_normal: unknown check_valid or method among {check_valid!r} and {method!r}")
    caller, device = "multivariate_normal", device_for(None, mean, cov)
    dtype = float_dtype(caller, dtype, as_array(mean, cov), as_array(cov, mean))
    rounding = _EPSILON.get(as_array(cov, dtypes.float64)._layout.dtype, 0.0)
    mean, cov = (asarray(within(REAL, x, f"{caller}: mean and cov", device), dtypes.float64) for x in (mean, cov))
    if mean.ndim != 1 or cov.shape != 2 * mean.shape:
        raise ValueError(f"{caller}: needs a vector and a square matrix of its size, got {mean.shape} and {cov.shape}")
    if method == "cholesky":
        factor = cholesky(cov, upper=True)
    else:
        factor, is_valid = _factor(cov, tol + 4 * mean.size * rounding)
        message = f"{caller}: cov is not symmetric and positive semidefinite"
        if check_valid == "raise" or (check_valid == "warn" and is_tracing()):
            factor = only_if(is_valid, factor, message)
        elif check_valid == "warn" and not is_valid:
            warn_user(message)
    shape = (*(() if size is None else as_shape(size, caller)), *mean.shape)
    draws = normal(size=shape, dtype=dtype.compute, device=device)
    return astype(mean + draws @ factor, dtype, copy=False)
