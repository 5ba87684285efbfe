"""Each rule for a function of numbers, against mpmath's numerical derivatives of the first and second order."""

import cmath
import math
import operator
from itertools import product

import mpmath
import numpy as np
import pytest

import numbagrad as ng
from numbagrad.user.compiler import rules, support

TINY, HUGE = [1e-100, 1e-20, 1e-8], [1e8, 1e20, 1e100]
MODERATE = [0.01, 0.24, 0.26, 0.49, 0.51, 0.9, 1.3, 1.99, 2.01, 7.7]


def signed(sizes):
    return [sign * each for each in sizes for sign in (1, -1)]


POSITIVE = TINY + MODERATE + HUGE
NONZERO = signed(POSITIVE)
ANY = [0.0, *NONZERO]
BOUNDED = [0.0, *signed([*TINY, *MODERATE, 20.3, 300.0])]
WITHIN_ONE = [0.0, *signed([*TINY, 0.3, 0.49, 0.51, 0.9, 1 - 1e-8, 1 - 1e-15])]
NOT_POLES = [*signed([1e-20, 1e-8, 0.3, 0.5, 1.3, 7.7, 11.9, 12.1, 100.3]), 1.0, 2.0]
PAIRS = list(product(signed([1e-20, 0.3, 1.7, 1e20]), signed([3e-20, 0.7, 3e20])))
RADII = [*PAIRS, (0.0, 1.0), (1.0, 0.0), (3e200, 4e200), (3e-140, -4e-140)]
QUOTIENTS = [*product(signed([0.3, 7.7, 1e6 + 0.1]), signed([0.37, 2.0])), (1.0, 0.1)]
EXPONENTS = [*product([0.0, 0.3, -2.0, 200.0], repeat=2), (1e17, 1e17), (-1e300, -1e300), (1e15, 1e15 + 1)]

AROUND = [size * cmath.exp(1j * angle) for size in (1e-8, 0.2, 0.7, 1.4, 3.0) for angle in (0.4, 1.9, -2.6, -1.1)]
ENTIRE = [0j, *AROUND]
FAR = [size * cmath.exp(1j * angle) for size in (1e-100, 1e8, 1e100) for angle in (0.4, -2.6)]
REAL_CUTS = [complex(x, zero) for x in signed([0.3, 0.7, 1.5, 4.0]) for zero in (0.0, -0.0)]
IMAGINARY_CUTS = [complex(z.imag, z.real) for z in REAL_CUTS]
COMPLEX_PAIRS = list(zip(AROUND[4:], reversed(AROUND[4:]), strict=True))


def log_sum(base):
    return lambda a, b: max(a, b) + mpmath.log(base ** (a - max(a, b)) + base ** (b - max(a, b)), base)


def truncated_remainder(a, b):
    return a - b * int(a / b)


def by_parts(pick):
    return lambda a, b: pick(a, b, key=lambda z: (z.real, z.imag))


# By name: the function, mpmath's, real points, complex points.
CHECKS = {
    "add": (operator.add, operator.add, PAIRS, COMPLEX_PAIRS),
    "sub": (operator.sub, operator.sub, PAIRS, COMPLEX_PAIRS),
    "neg": (operator.neg, operator.neg, ANY, ENTIRE),
    "pos": (operator.pos, operator.pos, ANY, ENTIRE),
    "mul": (operator.mul, operator.mul, [*PAIRS, (0.0, 0.0)], COMPLEX_PAIRS),
    "safe_multiply": (support.safe_multiply, operator.mul, [*PAIRS, (0.0, 2.0), (0.0, 0.0)], COMPLEX_PAIRS),
    "truediv": (operator.truediv, operator.truediv, [*PAIRS, (0.0, 2.0)], COMPLEX_PAIRS),
    "mod": (operator.mod, operator.mod, QUOTIENTS, []),
    "fmod": (np.fmod, truncated_remainder, QUOTIENTS, []),
    "pow": (operator.pow, mpmath.power, list(product([1e-20, 0.3, 1.0, 1e20], [-2.5, 0, 0.5, 1, 2])), COMPLEX_PAIRS),
    "abs": (abs, abs, NONZERO, AROUND + FAR),
    "angle": (np.angle, mpmath.arg, NONZERO, AROUND + FAR + REAL_CUTS),
    "sign": (np.sign, mpmath.sign, NONZERO, AROUND + FAR),
    "copysign": (math.copysign, lambda a, b: abs(a) * mpmath.sign(b), PAIRS, []),
    "nextafter": (np.nextafter, lambda a, b: a, PAIRS, []),
    "square": (np.square, lambda x: x * x, ANY, ENTIRE),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, NONZERO, AROUND),
    "sqrt": (np.sqrt, mpmath.sqrt, POSITIVE, AROUND + FAR + REAL_CUTS),
    "cbrt": (np.cbrt, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), NONZERO, []),
    "hypot": (math.hypot, mpmath.hypot, RADII, []),
    "exp": (np.exp, mpmath.exp, BOUNDED, ENTIRE),
    "exp2": (np.exp2, lambda x: 2**x, BOUNDED, ENTIRE),
    "expm1": (np.expm1, mpmath.expm1, BOUNDED, ENTIRE),
    "log": (np.log, mpmath.log, POSITIVE, AROUND + FAR + REAL_CUTS),
    "log2": (np.log2, lambda x: mpmath.log(x, 2), POSITIVE, AROUND + FAR),
    "log10": (np.log10, mpmath.log10, [*POSITIVE, 1e307], AROUND + FAR),
    "log1p": (np.log1p, lambda x: mpmath.log(1 + x), WITHIN_ONE + HUGE, ENTIRE),
    "logaddexp": (np.logaddexp, log_sum(mpmath.e), EXPONENTS, []),
    "logaddexp2": (np.logaddexp2, log_sum(2), EXPONENTS, []),
    "ldexp": (lambda x: math.ldexp(x, -5), lambda x: x / 32, ANY, []),
    "sin": (np.sin, mpmath.sin, BOUNDED, ENTIRE),
    "cos": (np.cos, mpmath.cos, BOUNDED, ENTIRE),
    "tan": (np.tan, mpmath.tan, [*BOUNDED, 1.5707], [*ENTIRE, 1 + 30j, 1 - 200j]),
    "asin": (np.arcsin, mpmath.asin, WITHIN_ONE, ENTIRE + FAR + REAL_CUTS),
    "acos": (np.arccos, mpmath.acos, WITHIN_ONE, ENTIRE + FAR + REAL_CUTS),
    "atan": (np.arctan, mpmath.atan, ANY, [*ENTIRE, *FAR, *IMAGINARY_CUTS, 1e-9 + 1j]),
    "atan2": (math.atan2, mpmath.atan2, RADII, []),
    "rect": (cmath.rect, lambda r, phi: r * mpmath.expj(phi), list(product([0.0, -0.3, 1e20], [0.0, 0.7, -9.0])), []),
    "sinh": (np.sinh, mpmath.sinh, BOUNDED, ENTIRE),
    "cosh": (np.cosh, mpmath.cosh, BOUNDED, ENTIRE),
    "tanh": (np.tanh, mpmath.tanh, [*BOUNDED, 1e8], [*ENTIRE, 30 + 1j, -200 + 1j]),
    "asinh": (np.arcsinh, mpmath.asinh, [*ANY, 1e300], ENTIRE + FAR + IMAGINARY_CUTS),
    "acosh": (np.arccosh, mpmath.acosh, [1 + 1e-15, 1 + 1e-8, 1.3, *HUGE, 1e300], AROUND + FAR + REAL_CUTS),
    "atanh": (np.arctanh, mpmath.atanh, WITHIN_ONE, ENTIRE + FAR + REAL_CUTS),
    "sinc": (np.sinc, mpmath.sincpi, [0.0, *signed(TINY + MODERATE)], ENTIRE),
    "radians": (math.radians, mpmath.radians, ANY, []),
    "degrees": (math.degrees, mpmath.degrees, ANY, []),
    "erf": (math.erf, mpmath.erf, BOUNDED, []),
    "erfc": (math.erfc, mpmath.erfc, BOUNDED, []),
    "gamma": (math.gamma, mpmath.gamma, NOT_POLES, []),
    "lgamma": (math.lgamma, lambda x: mpmath.log(abs(mpmath.gamma(x))), [*NOT_POLES, *HUGE, -1e9 - 0.3], []),
    "nan_to_num": (np.nan_to_num, lambda x: x, ANY, ENTIRE),
    "min": (min, min, PAIRS, []),
    "max": (max, max, PAIRS, []),
    "minimum": (np.minimum, by_parts(min), PAIRS, COMPLEX_PAIRS),
    "maximum": (np.maximum, by_parts(max), PAIRS, COMPLEX_PAIRS),
    "fmin": (np.fmin, by_parts(min), PAIRS, COMPLEX_PAIRS),
    "fmax": (np.fmax, by_parts(max), PAIRS, COMPLEX_PAIRS),
}


def test_every_rule_has_a_check():
    assert set(CHECKS) == {*rules.DERIVATIVES, *rules.COMPLEX_JVPS}
    assert all(CHECKS[name][3] for name in rules.COMPLEX_JVPS)


def of_parts(function, arity, is_complex, make=complex):
    """A function of real numbers: the arguments, or their real and imaginary parts."""
    if not is_complex:
        return (lambda a: function(a)) if arity == 1 else lambda a, b: function(a, b)
    return (lambda a, b: function(make(a, b))) if arity == 1 else lambda a, b, c, d: function(make(a, b), make(c, d))


def derivatives(function, points):
    """At each point, the gradient and the Hessian of a function of real numbers. Its result may be complex."""
    kernel, columns = ng.elementwise(function), [np.array(each, float) for each in zip(*points, strict=True)]
    positions = tuple(range(len(columns)))

    def of(part):
        gradient = ng.grad(lambda *xs: part(kernel(*xs)).sum(), positions)
        rows = [ng.grad(lambda *xs, k=k: gradient(*xs)[k].sum(), positions)(*columns) for k in positions]
        return np.array([x.asnumpy() for x in gradient(*columns)]), np.array([[x.asnumpy() for x in r] for r in rows])

    first, second = of(ng.real)
    if "complex" in str(kernel(*columns).dtype):
        first, second = (real + 1j * imaginary for real, imaginary in zip((first, second), of(ng.imag), strict=True))
    return first.T, second.T


def exact_derivatives(function, point):
    """A zero is moved a little to the side of its sign, for branch cuts. The steps are smaller still."""
    with mpmath.workdps(1500):
        at = [mpmath.mpf(x) or math.copysign(1, x) * mpmath.mpf("1e-340") for x in point]
        step, units = mpmath.mpf("1e-360"), np.eye(len(at), dtype=int)

        def moved(steps):
            return function(*[x + int(k) * step for x, k in zip(at, steps, strict=True)])

        def mixed(i, j):
            return (moved(i + j) - moved(i - j) - moved(j - i) + moved(-i - j)) / (4 * step**2)

        first = [complex((moved(i) - moved(-i)) / (2 * step)) for i in units]
        return np.array(first), np.array([[complex(mixed(i, j)) for i in units] for j in units])


BY_DEFAULT = {("sinc", False), ("tanh", False), ("pow", False), ("logaddexp", False), ("acosh", True), ("sign", True)}
CASES = [
    pytest.param(name, is_complex, marks=() if (name, is_complex) in BY_DEFAULT else pytest.mark.nightly)
    for name, check in CHECKS.items()
    for is_complex in (False, True)
    if check[2 + is_complex]
]


@pytest.mark.parametrize(("name", "is_complex"), CASES)
@pytest.mark.sampled(3)
def test_first_and_second_derivatives(name, is_complex):
    function, exact, *given = CHECKS[name]
    points = [each if isinstance(each, tuple) else (each,) for each in given[is_complex]]
    arity = len(points[0])
    if is_complex:
        points = [[part for z in each for part in (z.real, z.imag)] for each in points]
    gradients, hessians = derivatives(of_parts(function, arity, is_complex), points)
    for point, gradient, hessian in zip(points, gradients, hessians, strict=True):
        first, second = exact_derivatives(of_parts(exact, arity, is_complex, mpmath.mpc), point)
        # An element of a Hessian may be a difference of terms as large as the others, and so may a complex slope.
        scale = np.abs(first).max() if is_complex else 0
        np.testing.assert_allclose(gradient, first, rtol=1e-13, atol=1e-14 * scale + 1e-320, err_msg=f"at {point}")
        scale = np.abs(second).max()
        np.testing.assert_allclose(hessian, second, rtol=1e-12, atol=1e-14 * scale + 1e-320, err_msg=f"at {point}")


INF, NAN = math.inf, math.nan
KEEPING_NAN = {(1, 1): (1, 0), (NAN, 1): (1, 0), (1, NAN): (0, 1), (NAN, NAN): (1, 0), (INF, INF): (1, 0)}
KEEPING_FIRST = {**KEEPING_NAN, (1, NAN): (1, 0)}
SKIPPING_NAN = {**KEEPING_FIRST, (NAN, 1): (0, 1)}
AT_INFINITY = {(-INF, 1): (0, 1), (INF, 1): (1, 0), (-INF, -INF): (0.5, 0.5), (INF, INF): (0.5, 0.5)}

# Where there is no derivative, or only as a limit: by name, the gradient at each point.
CONVENTIONS = {
    "abs": {(0.0,): (1,), (-INF,): (-1,)},
    "copysign": {(0.0, -1): (-1, 0), (2, -0.0): (-1, 0)},
    "sqrt": {(0,): (INF,), (INF,): (0,)},
    "cbrt": {(0,): (INF,)},
    "log": {(0,): (INF,), (INF,): (0,)},
    "pow": {(0, 0.5): (INF, 0), (0, 1): (1, 0), (0, 2): (0, 0), (0, 0): (0, -INF), (-2, 3): (12, NAN)},
    "hypot": {(0, 0): (0, 0), (5e-324, 0): (1, 0)},
    "atan2": {(0, 0): (0, 0), (INF, 1): (0, 0)},
    "asin": {(1,): (INF,)},
    "acosh": {(1,): (INF,)},
    "atan": {(INF,): (0,)},
    "asinh": {(-INF,): (0,)},
    "tanh": {(INF,): (0,), (-INF,): (0,)},
    "erf": {(INF,): (0,)},
    "logaddexp": AT_INFINITY,
    "logaddexp2": AT_INFINITY,
    "nan_to_num": {(NAN,): (0,), (INF,): (0,)},
    **dict.fromkeys(("minimum", "maximum"), KEEPING_NAN),
    **dict.fromkeys(("min", "max"), KEEPING_FIRST),
    **dict.fromkeys(("fmin", "fmax"), SKIPPING_NAN),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in ("pow", "fmax") else pytest.mark.nightly) for name in CONVENTIONS]
)
def test_ties_zeros_and_infinities(name):
    points = np.array(list(CONVENTIONS[name]), float).T.copy()
    kernel = ng.elementwise(of_parts(CHECKS[name][0], len(points), False))
    gradient = ng.grad(lambda *xs: kernel(*xs).sum(), tuple(range(len(points))))(*points)
    np.testing.assert_allclose(np.array([x.asnumpy() for x in gradient]).T, list(CONVENTIONS[name].values()), 1e-15)


@pytest.mark.nightly
@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -2, 2.0, 17])
def test_whole_powers_of_zero_and_of_negative_numbers(exponent):
    points = [(-1.5,), (0.0,)] if exponent >= 0 else [(-1.5,)]
    gradients, hessians = derivatives(lambda x: x**exponent, points)
    for point, gradient, hessian in zip(points, gradients, hessians, strict=True):
        first, second = exact_derivatives(lambda x: x ** int(exponent), point)
        np.testing.assert_allclose([*gradient, *hessian[0]], [*first, *second[0]], rtol=1e-14)


@pytest.mark.nightly
@pytest.mark.parametrize("name", ["abs", "angle", "sign"])
def test_the_complex_origin_passes_no_gradient(name):
    assert not derivatives(of_parts(CHECKS[name][0], 1, True), [(0.0, 0.0)])[0].any()
