"""The operators that NumPy has, under the same names."""

import functools
import math
import operator

import numpy as np

from bench.libraries import Numbagrad
from bench.sweep import inputs
from bench.sweep.inputs import COLUMN, COMPLEX, INTEGERS, LABELS, MASK, POSITIVE, REAL, ROW, SQUARE, VECTOR

CASES = {}


def _add_built(names, kinds, build, tolerance=None):
    """`build(name, library, shape)` gives the function to time."""
    for name in names.split():
        CASES[name] = inputs.case(functools.partial(build, name), kinds, peer="numpy", tolerance=tolerance)


def _add(names, *kinds, run=None, tolerance=None, **keywords):
    """Each is called as `f(*operands, **keywords)`, or as `run(f, *operands)`."""

    def build(name, library, shape):
        function = operator.attrgetter(name)(library.xp)
        return functools.partial(run, function) if run else functools.partial(function, **keywords)

    _add_built(names, kinds, build, tolerance)


def _add_makers(names, run, tolerance=None):
    """For those without operands, as `run(f, rows, columns)`."""

    def build(name, library, shape):
        owner = library if name.startswith("random.") else library.xp
        function = operator.attrgetter(name)(owner)
        if isinstance(library, Numbagrad) and name in _ONLY_FLOAT64:
            function = functools.partial(function, dtype="float64")
        return functools.partial(run, function, *shape)

    _add_built(names, (), build, tolerance)


_ONLY_FLOAT64 = [  # in NumPy
    f"random.{name}" for name in "normal uniform gumbel gamma exponential laplace lognormal beta".split()
]
_ANY = math.inf  # the tolerance for results that are random, or not unique

_add("abs negative positive sign square reciprocal exp expm1 sin cos tanh sinh cosh atan asinh", REAL)
_add("ceil floor rint round trunc signbit isfinite isinf isnan", REAL)
_add("log log1p log2 log10 sqrt acosh", POSITIVE)
_add("tan asin acos atanh", inputs.WITHIN_ONE)
_add("conj real imag", COMPLEX)
_add("add subtract multiply maximum minimum atan2 hypot copysign logaddexp nextafter", REAL, REAL)
_add("equal not_equal less less_equal greater greater_equal", REAL, REAL)
_add("divide floor_divide remainder pow", POSITIVE, POSITIVE)
_add("logical_not", MASK)
_add("logical_and logical_or logical_xor", MASK, MASK)
_add("bitwise_invert", INTEGERS)
_add("bitwise_and bitwise_or bitwise_xor", INTEGERS, INTEGERS)
_add("bitwise_left_shift bitwise_right_shift", INTEGERS, inputs.SHIFTS)
_add("where", MASK, REAL, REAL)
_add("clip", REAL, min=-1, max=1)
_add("astype", REAL, run=lambda f, x: f(x, np.float64))

_add("sum mean max min argmax argmin std var median cumsum cumulative_sum diff sort", REAL, axis=1)
_add("prod cumprod cumulative_prod", inputs.NEAR_ONE, axis=1)
_add("all any count_nonzero", MASK, axis=1)
_add("nansum nanprod nanmean nanvar nanstd nanmax nanmin nanargmax nanargmin nanmedian", inputs.WITH_NANS, axis=1)
_add("quantile", REAL, run=lambda f, x: f(x, 0.3, axis=1))
_add("nanquantile", inputs.WITH_NANS, run=lambda f, x: f(x, 0.3, axis=1))
_add("argsort", inputs.DISTINCT, axis=1)
_add("searchsorted", inputs.knots, VECTOR)
_add("interp", VECTOR, inputs.knots, ROW)
_add("bincount unique unique_counts unique_inverse unique_all", LABELS)
_add("unique_values", LABELS, tolerance=_ANY)
_add("isin", LABELS, inputs.places)
_add("nonzero", MASK)
_add("take", REAL, inputs.places, axis=0)
_add("take_along_axis", REAL, inputs.places_in_rows, axis=1)

_add("array asarray copy from_dlpack zeros_like ones_like ravel squeeze transpose matrix_transpose", REAL)
_add("tril triu diagonal trace unstack flip", REAL)
_add("empty_like", REAL, tolerance=_ANY)
_add("full_like repeat tile roll pad", REAL, run=lambda f, x: f(x, 2))
_add("reshape expand_dims", REAL, run=lambda f, x: f(x, -1))
_add("swapaxes moveaxis", REAL, run=lambda f, x: f(x, 0, 1))
_add("permute_dims", REAL, run=lambda f, x: f(x, (1, 0)))
_add("split", REAL, run=lambda f, x: f(x, [10, 50]))
_add("broadcast_to", ROW, run=lambda f, x: f(x, (100, *x.shape)))
_add("broadcast_arrays", REAL, ROW)
_add("concat stack", REAL, REAL, run=lambda f, *arrays: f(arrays))
_add("diag", ROW)
_add("meshgrid outer linalg.outer", COLUMN, ROW)

_add("matmul dot", REAL, inputs.TRANSPOSE)
_add("inner vecdot", REAL, REAL)
_add("tensordot", REAL, inputs.TRANSPOSE, axes=1)
_add("einsum", REAL, REAL, run=lambda f, a, b: f("ij,ij->i", a, b))
_add("linalg.cross", inputs.POINTS, inputs.POINTS)
_add("linalg.norm linalg.vector_norm linalg.matrix_norm linalg.diagonal linalg.trace", REAL)
_add("linalg.cholesky linalg.eigvalsh linalg.det", inputs.POSITIVE_DEFINITE)
_add("linalg.inv linalg.pinv linalg.slogdet linalg.svdvals linalg.matrix_rank", SQUARE)
_add("linalg.eigh", inputs.POSITIVE_DEFINITE, tolerance=_ANY)
_add("linalg.eig linalg.eigvals linalg.qr linalg.svd", SQUARE, tolerance=_ANY)
_add("linalg.solve", SQUARE, SQUARE)
_add("linalg.matrix_power", SQUARE, run=lambda f, x: f(x, 5))
_add("fft.fft fft.ifft fft.fftn fft.ifftn fft.irfft fft.irfftn fft.hfft", COMPLEX)
_add("fft.rfft fft.rfftn fft.ihfft fft.fftshift fft.ifftshift", REAL)

_add("cbrt exp2 sinc deg2rad nan_to_num i0", REAL)
_add("fmax fmin isclose logaddexp2", REAL, REAL)
_add("fmod", POSITIVE, POSITIVE)
_add("gcd", INTEGERS, INTEGERS)
_add("angle fft.fft2", COMPLEX)
_add("vstack hstack column_stack", REAL, REAL, run=lambda f, *arrays: f(arrays))
_add("append vdot", REAL, REAL)
_add("delete", REAL, run=lambda f, x: f(x, 3, axis=1))
_add("insert", REAL, run=lambda f, x: f(x, 3, 0, axis=1))
_add("ptp gradient trapezoid unwrap", REAL, axis=1)
_add("nancumsum", inputs.WITH_NANS, axis=1)
_add("average", REAL, POSITIVE, run=lambda f, x, weights: f(x, 1, weights))
_add("percentile", REAL, run=lambda f, x: f(x, 30, axis=1))
_add("partition", REAL, run=lambda f, x: f(x, 10), tolerance=_ANY)
_add("cov corrcoef", SQUARE)
_add("histogram", VECTOR, bins=50)
_add("digitize", VECTOR, inputs.knots)
_add("convolve", VECTOR, ROW, run=lambda f, x, taps: f(x, taps[:31]))
_add("polyval", ROW, VECTOR, run=lambda f, p, x: f(p[:6], x))
_add("argwhere flatnonzero", MASK)
_add("union1d intersect1d", LABELS, LABELS)
_add("setdiff1d", LABELS, LABELS, run=lambda f, a, b: f(a, b[:10]))  # against all of b, nothing would be left
_add("linalg.lstsq", SQUARE, SQUARE, run=lambda f, a, b: f(a, b)[0])

_add_makers("zeros ones", lambda f, m, n: f((m, n), dtype="float32"))
_add_makers("empty", lambda f, m, n: f((m, n), dtype="float32"), _ANY)
_add_makers("full", lambda f, m, n: f((m, n), 2, dtype="float32"))
_add_makers("eye", lambda f, m, n: f(n, dtype="float32"))
_add_makers("arange fft.fftfreq fft.rfftfreq", lambda f, m, n: f(m * n))
_add_makers("linspace", lambda f, m, n: f(0, 1, m * n, dtype="float64"))
_add_makers("random.normal random.uniform random.gumbel", lambda f, m, n: f(size=(m, n)), _ANY)
_add_makers("random.gamma", lambda f, m, n: f(2.5, size=(m, n)), _ANY)
_add_makers("random.exponential random.laplace random.lognormal random.poisson", lambda f, m, n: f(size=(m, n)), _ANY)
_add_makers("random.beta random.binomial", lambda f, m, n: f(20, 0.5, size=(m, n)), _ANY)
_add_makers("random.integers random.choice", lambda f, m, n: f(1000, size=(m, n)), _ANY)
_add_makers("random.permutation", lambda f, m, n: f(m * n), _ANY)
_add_makers("random.multinomial", lambda f, m, n: f(20, np.full(8, 1 / 8), size=m), _ANY)
_add_makers("random.multivariate_normal", lambda f, m, n: f(np.zeros(8), np.eye(8), size=m * n // 8), _ANY)
