"""The special functions in extended precision: SciPy's own errors exceed four units of a double's last place."""

import numpy as np
import scipy.special

PI = 4 * np.arctan(np.longdouble(1))
BERNOULLI = [(1, 6), (-1, 30), (1, 42), (-1, 30), (5, 66), (-691, 2730), (7, 6), (-3617, 510)]
EVEN_BERNOULLI = {2 * k: np.longdouble(a) / b for k, (a, b) in enumerate(BERNOULLI, 1)}
SHIFT = 20


def _erf_series(x):
    total = np.ones_like(x)
    for k in range(40, 0, -1):
        total = 1 + total * 2 * x * x / (2 * k + 1)
    return 2 / np.sqrt(PI) * np.exp(-x * x) * x * total


def _erfc_fraction(x):
    x = np.minimum(x, 40)
    denominator = x
    for k in range(150, 0, -1):
        denominator = x + k / 2 / denominator
    leading = x.astype("float32").astype(x.dtype)
    return np.exp(-leading * leading) * np.exp((leading - x) * (leading + x)) / np.sqrt(PI) / denominator


def erf(x):
    return np.where(np.abs(x) < 1.5, _erf_series(np.clip(x, -2, 2)), np.sign(x) * (1 - _erfc_fraction(np.abs(x))))


def erfc(x):
    return np.where(x < 1.5, 1 - erf(x), _erfc_fraction(np.abs(x)))


def erfinv(x):
    """SciPy's, after a step of Newton's method."""
    size = np.abs(x)
    y = scipy.special.erfinv(size.astype("float64")).astype(x.dtype)
    error = np.where(size < 0.5, erf(y) - size, 1 - size - erfc(y))
    return np.copysign(np.where(size < 1, y - error * np.exp(y * y) * np.sqrt(PI) / 2, y), x)


def lgamma(x):
    y = np.where(x < 0, 1 - x, np.abs(x))
    far = y + SHIFT
    series = sum(number / (k * (k - 1)) * (1 / far) ** (k - 1) for k, number in EVEN_BERNOULLI.items())
    stirling = (far - 0.5) * np.log(far) - far + np.log(2 * PI) / 2 + series
    positive = stirling - sum(np.log(y + k) for k in range(SHIFT))
    reflected = np.log(PI / np.abs(np.sin(PI * (x - np.rint(x))))) - positive
    return np.where(np.isinf(x), np.inf, np.where(x < 0, reflected, positive))


def cotangent_derivative(r, order):
    """Of -pi * cot(pi * r), for |r| <= 1/2. Each is a polynomial in the cotangent c, as c' = -pi * (1 + c**2)."""
    cotangent = np.where(np.abs(r) < 0.25, 1 / np.tan(PI * r), np.tan(PI * (np.copysign(0.5, r) - r)))
    polynomial = np.polynomial.Polynomial([0, 1])
    for _ in range(order):
        polynomial = polynomial.deriv() * [1, 0, 1]
    return (-PI) ** (order + 1) * np.polyval(polynomial.coef[::-1], cotangent)


def digamma(x):
    y = np.where(x < 0, 1 - x, x)
    far = y + SHIFT
    series = sum(number / k * (1 / far) ** k for k, number in EVEN_BERNOULLI.items())
    positive = np.log(far) - 0.5 / far - series - sum(1 / (y + k) for k in range(1, SHIFT)) - 1 / y
    reflected = np.where(x == np.rint(x), np.nan, positive - PI / np.tan(PI * (x - np.rint(x))))
    return np.where(x < 0, reflected, positive)
