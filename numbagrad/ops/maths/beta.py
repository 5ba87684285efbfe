"""The beta function. It is a ratio of gamma functions, whose logarithms cancel if an argument is large."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numbagrad.base.dtypes import float64
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Loop, Task
from numbagrad.kernels import scalar
from numbagrad.kernels.maths.elementary import patched, polynomial
from numbagrad.kernels.maths.special import _BERNOULLI
from numbagrad.kernels.primitive import bind, primitive
from numbagrad.kernels.scalar import Scalar, select
from numbagrad.kernels.values import aligned
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import real_floating
from numbagrad.ops.declaring.variants import InOperandDtype
from numbagrad.ops.maths.special import in_float64, polygamma

_LARGE = 10  # from here on, the asymptotic series are exact to the last place


def _stirling_rest(x: Scalar) -> Scalar:
    """`lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2`, of a large x."""
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, [number / (k * (k - 1)) for k, number in _BERNOULLI.items()])


def _is_pole(x: Scalar) -> Scalar:
    return (x <= 0) & (scalar.floor(x) == x)


def _poles_cancel(small: Scalar, large: Scalar) -> Scalar:
    return _is_pole(small) & _is_pole(small + large) & (large > 0) & (small > -math.inf)


@primitive
def _log_beta(a: Scalar, b: Scalar) -> Scalar:
    """The large terms of Stirling's series cancel on paper."""
    small, large = scalar.minimum(a, b), scalar.maximum(a, b)
    other = select(_poles_cancel(small, large), 1 - small - large, small)  # which gives the limit
    small, large = scalar.minimum(other, large), scalar.maximum(other, large)
    total, ratio = small + large, small / large
    growth, of_small = scalar.log1p(ratio), scalar.lgamma(small)
    shared = _stirling_rest(large) - _stirling_rest(total) - (large - 0.5) * growth
    one_large = of_small + (small + shared) - small * scalar.log(total)
    two_large = small * (scalar.log(ratio) - growth) - 0.5 * scalar.log(small * (0.5 / math.pi)) + _stirling_rest(small)
    result = select(small < _LARGE, one_large, two_large + shared)
    result = select((large == math.inf) & (small > 0), -math.inf, result)
    plainly = (large < _LARGE) | (total < _LARGE)
    result = patched(result, plainly, lambda: of_small + (scalar.lgamma(large) - scalar.lgamma(total)))
    return select(_is_pole(small) | _is_pole(large), math.inf, result)


@primitive
def _is_beta_negative(a: Scalar, b: Scalar) -> Scalar:
    small, large = scalar.minimum(a, b), scalar.maximum(a, b)
    poles = [scalar.floor(scalar.minimum(x, 0)) for x in (a, b, a + b)]  # gamma changes its sign at each
    half = 0.5 * select(_poles_cancel(small, large), large, select(_is_pole(a) | _is_pole(b), 0, sum(poles)))
    return scalar.floor(half) != half


def _power_gaps(x: Scalar, step: Scalar, count: int) -> list[Scalar]:
    """`x**-m - (x + step)**-m` for m from 1 to `count`, as sums of terms of one sign."""
    near, far = 1 / x, 1 / (x + step)
    gaps = [term := near * (step * far)]
    while len(gaps) < count:
        term *= far
        gaps.append(near * gaps[-1] + term)
    return gaps


@primitive
def _polygamma_gap(x: Scalar, step: Scalar, *, order: int) -> Scalar:
    """`polygamma(x) - polygamma(x + step)`, term by term: of the recurrence, and then of the asymptotic series."""
    x, step = aligned(x, step)
    shift = _LARGE + order
    gaps = [scalar.log1p(step / (x + shift)), *_power_gaps(x + shift, step, order + max(_BERNOULLI))]
    total = gaps[order] / max(order, 1) + 0.5 * gaps[order + 1]
    for k, number in _BERNOULLI.items():
        total += gaps[k + order] * (number * math.comb(k + order, k) / (k + order))
    for k in reversed(range(shift)):
        total += _power_gaps(x + k, step, order + 1)[-1]

    def plainly() -> Scalar:
        function = bind(scalar.polygamma, order=order) if order else scalar.digamma
        return function(x) - function(x + step)

    is_unusual = (x <= 0) | (x + step <= 0) | (step == math.inf)
    return patched(total * float((-1) ** (order + 1) * math.factorial(order)), is_unusual, plainly)


class _PolygammaGap(Operator[tuple[int]]):
    is_elementwise = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int]) -> ArraySpec:
        return ArraySpec(broadcast(*(x.shape for x in operands)), real_floating(*operands).result, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int]) -> Sequence[Task]:
        (x, step), (order,) = (ref.load().to(float64) for ref in operands), parameters
        return [Loop(out.shape, (out.store(x.map(bind(_polygamma_gap, order=order), step)),))]


def _gap(x: Array, step: Array, order: int = 0) -> Array:
    return _GAP(x, step, parameters=(order,))


_GAP = _PolygammaGap(
    "polygamma_gap",
    ("x", "step"),
    ("order",),
    (
        lambda g, x, step, order: g * _gap(x, step, order + 1),
        lambda g, x, step, order: -g * polygamma(x + step, parameters=(order + 1,)),
    ),
)


@pointwise(in_float64, lambda g, a, b: g * _gap(a, b), lambda g, a, b: g * _gap(b, a), kind=InOperandDtype)
def betaln(a: Scalar, b: Scalar) -> Scalar:
    return _log_beta(a, b)


@pointwise(
    in_float64,
    lambda g, a, b, out: g * (out * _gap(a, b)),
    lambda g, a, b, out: g * (out * _gap(b, a)),
    kind=InOperandDtype,
)
def beta_function(a: Scalar, b: Scalar) -> Scalar:
    size = scalar.exp(_log_beta(a, b))
    return select(_is_beta_negative(a, b), -size, size)
