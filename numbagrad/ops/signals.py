"""Convolution of vectors, and the windows that taper a signal. The convolutions of networks are in `nn/`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal

from numbagrad.base import dtypes
from numbagrad.base.deferred import size_from
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.replaceable import replaceable
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Loop, Task, number
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.casting import astype
from numbagrad.ops.creation import arange, asarray, ones
from numbagrad.ops.declaring.axes import integer
from numbagrad.ops.declaring.regions import dense, part, strided
from numbagrad.ops.declaring.rows import SUM, reduction_loop
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.linalg.stacks import conj_if_complex
from numbagrad.ops.maths.bessel import i0
from numbagrad.ops.maths.exponential import sqrt
from numbagrad.ops.maths.trigonometry import cos
from numbagrad.ops.promoting import as_arrays
from numbagrad.ops.shaping import flip, reshape
from numbagrad.ops.slicing import WHOLE

__all__ = ["bartlett", "blackman", "convolve", "correlate", "hamming", "hanning", "kaiser"]

Mode = Literal["full", "same", "valid"]
_FEW_TAPS = 128  # up to here, vector lanes run along the results. That is faster, but keeps rows of partial sums
_PIECES, _LEAST_PIECE = 8, 512  # of the sums at either end


def _product_within(x: Scalar, weight: Scalar, is_within: Scalar) -> Scalar:
    """Zeros beyond the ends would not do, as a weight may be infinite."""
    return scalar.select(is_within, x * weight, 0)


def _sliding_sums(out: Ref, x: Ref, weights: Ref, first: int) -> list[Task]:
    """`out[i]` is the sum of `x[first + i + j] * weights[j]`, as far as `x` reaches."""
    (length,), (count,) = x.shape, out.shape
    skipped = max(1 - count - first, 0)  # weights that never meet `x`
    weights, first = part(weights, (skipped, length - first, None)), first + skipped
    (taps,) = weights.shape
    span = count + taps - 1
    present = part(x, (max(first, 0), first + span, None))
    shape, axis = ((taps, count), 0) if taps <= min(count, _FEW_TAPS) else ((count, taps), 1)
    weights = weights if axis else part(weights, WHOLE, None)

    def windows(row: Ref) -> Ref:
        return strided(row, shape, row.layout.strides * 2)

    if present.shape == (span,):
        return [reduction_loop(out, (windows(present).load() * weights.load()).fold(SUM), shape, (axis,))]
    values, marks = x.scratch((span,), x.dtype), x.scratch((span,), dtypes.bool_)
    to_values, to_marks = (part(each, (max(-first, 0), length - first, None)) for each in (values, marks))
    products = windows(values).load().map(_product_within, weights.load(), windows(marks).load())
    return [
        Loop((span,), (values.store(number(0)), marks.store(number(0)))),
        Loop(present.shape, (to_values.store(present.load()), to_marks.store(number(1)))),
        reduction_loop(out, products.fold(SUM), shape, (axis,)),
    ]


class _Convolve(Operator[tuple[int, int]]):
    """`count` elements of the full convolution of two vectors, from `start` on."""

    linear_inputs = 2

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int, int]) -> ArraySpec:
        if any(type(x.shape[0]) is int and not x.shape[0] for x in operands):
            raise ValueError("neither vector may be empty")
        return ArraySpec(parameters[1:], common_dtype(*operands), device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int, int]) -> Sequence[Task]:
        (shorter, longer), (start, count) = sorted(operands, key=lambda ref: ref.shape), parameters
        tasks: list[Task] = []
        x, weights = (dense(each, out.dtype.compute, tasks) for each in (longer, part(shorter, (None, None, -1))))
        first = start + 1 - weights.shape[0]
        # Only the windows that stick out at an end need a padded copy. In pieces, little of that is padding.
        head, tail = (min(max(cut, 0), count) for cut in (-first, x.shape[0] - start))
        step = max(weights.shape[0] // _PIECES, _LEAST_PIECE)
        for low, high in itertools.pairwise(sorted({*range(0, head, step), head, *range(tail, count, step), count})):
            tasks += _sliding_sums(part(out, (low, high, None)), x, weights, first + low)
        return tasks


def _convolve_vjp(g: Array, other: Array, start: int, shape: Shape) -> Array:
    return _CONVOLVE(g, flip(other), parameters=(other.shape[0] - 1 - start, shape[0]))


_CONVOLVE = _Convolve(
    "convolve",
    ("a", "v"),
    ("start", "count"),
    (
        lambda g, v, start, shape: _convolve_vjp(g, v, start, shape),
        lambda g, a, start, shape: _convolve_vjp(g, a, start, shape),
    ),
)


def _middle(n: int, m: int, is_correlation: bool) -> int:
    """Where "same" starts. NumPy correlates with a longer second vector by swapping both and reversing the result."""
    return n // 2 if is_correlation and n < m else (min(n, m) - 1) // 2


@replaceable
def convolve_vectors(a: Array, v: Array, mode: Mode, caller: str) -> Array:
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError(f"{caller}: needs two vectors, got {a._layout} and {v._layout}")
    if not isinstance(mode, str):
        raise NotImplementedError(f"{caller}: the mode must be given by its name, got {mode!r}")
    (n,), (m,) = a.shape, v.shape
    windows = {
        "full": (0, n + m - 1),
        "same": (size_from(_middle, n, m, caller == "correlate"), size_from(max, n, m)),
        "valid": (size_from(min, n, m) - 1, abs(n - m) + 1),
    }
    if mode not in windows:
        raise ValueError(f"{caller}: mode must be 'full', 'same' or 'valid', got {mode!r}")
    return _CONVOLVE(a, v, parameters=windows[mode])


def convolve(a: ArrayLike, v: ArrayLike, mode: Mode = "full") -> Array:
    """The discrete convolution of two vectors: at `k`, the sum of `a[i] * v[k - i]`.

    "full" gives every position at which they overlap, "same" as many from the middle as the longer one has, and
    "valid" those at which the shorter lies wholly within the longer. The sums are direct, as in NumPy, so the time
    goes with the product of the lengths. For images and channels, see `nn.conv`.
    """
    a, v = (x if x.ndim else reshape(x, 1) for x in as_arrays(a, v))
    return convolve_vectors(a, v, mode, "convolve")


def correlate(a: ArrayLike, v: ArrayLike, mode: Mode = "valid") -> Array:
    """The cross-correlation of two vectors: at `k`, the sum of `a[i + k] * conj(v[i])`. The modes are `convolve`'s."""
    a, v = as_arrays(a, v)
    return convolve_vectors(a, flip(conj_if_complex(v)), mode, "correlate")


def _window(height: Callable[[Array], Array], length: int, dtype: DTypeLike, device: str | None, caller: str) -> Array:
    """`height` takes positions from -1 to 1."""
    length, dtype = integer(length, caller, "M"), dtypes.default_float() if dtype is None else dtype
    if length < 2:
        return ones(max(length, 0), dtype, device=device)
    return astype(
        height(arange(1 - length, length, 2, dtypes.float64, device=device) / (length - 1)), dtype, copy=False
    )


def hanning(M: int, *, dtype: DTypeLike = None, device: str | None = None) -> Array:
    """The symmetric Hann window of `M` points: a raised cosine, which is 0 at both ends."""
    return _window(lambda t: 0.5 + 0.5 * cos(math.pi * t), M, dtype, device, "hanning")


def hamming(M: int, *, dtype: DTypeLike = None, device: str | None = None) -> Array:
    """The symmetric Hamming window of `M` points: a raised cosine, which is 0.08 at both ends."""
    return _window(lambda t: 0.54 + 0.46 * cos(math.pi * t), M, dtype, device, "hamming")


def blackman(M: int, *, dtype: DTypeLike = None, device: str | None = None) -> Array:
    """The symmetric Blackman window of `M` points, whose two cosines leak less than `hanning`'s one."""
    return _window(lambda t: 0.42 + 0.5 * cos(math.pi * t) + 0.08 * cos(math.tau * t), M, dtype, device, "blackman")


def bartlett(M: int, *, dtype: DTypeLike = None, device: str | None = None) -> Array:
    """The triangular window of `M` points, which is 0 at both ends."""
    return _window(lambda t: 1 - abs(t), M, dtype, device, "bartlett")


def kaiser(M: int, beta: ArrayLike, *, dtype: DTypeLike = None, device: str | None = None) -> Array:
    """The Kaiser window of `M` points. It is flat for a `beta` of 0, and narrows as that grows."""
    beta = asarray(beta, dtypes.float64, device)
    return _window(lambda t: i0(beta * sqrt(1 - t * t)) / i0(beta), M, dtype, beta.device, "kaiser")
