"""The derivatives of Python's and NumPy's functions, by the names in `names`.

Each rule is Numba code, and is read as the user's is, so it can be differentiated in turn. A rule's formula is
chosen so that its own derivative is accurate too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad.user.compiler.support import safe_multiply

Rule = Callable[..., Any]
_LN2, _LN10, _TWO_OVER_ROOT_PI = math.log(2), math.log(10), 2 / math.sqrt(math.pi)


# The rules divide by `np.divide` where a complex divisor may be zero, since there Numba's `/` raises.


def _digamma(x: float) -> float:
    total = 0.0
    if x <= 0.0:
        total, x = -math.pi / math.tan(math.pi * (x - np.rint(x))), 1.0 - x
    while x < 12.0:  # from where the asymptotic series is exact to the last place
        total, x = total - 1.0 / x, x + 1.0
    r = 1.0 / (x * x)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r * (1 / 132 - r * 691 / 32760)))))
    return total + math.log(x) - 0.5 / x - series


def _share(a: Any, b: Any, scale: float) -> Any:
    """The part of `exp(scale * a)` in its sum with `exp(scale * b)`."""
    gap = 0.0 if a == b and np.isinf(a * 1.0) else a - b * 1.0
    ratio = np.exp(-scale * abs(gap))
    return (1.0 if gap >= 0 else ratio) / (1.0 + ratio)


def _tanh_slope(x: Any, y: Any) -> Any:
    if abs(x.real) < 2.0:  # beyond, `1 - y * y` cancels
        return 1.0 - y * y
    e = np.exp(-2.0 * (x if x.real > 0 else -x))
    return 4.0 * e / ((1.0 + e) * (1.0 + e))


def _one_minus_square(x: Any) -> Any:
    """The product is exact near 1, but its derivative cancels near 0."""
    return 1.0 - x * x if abs(x) < 0.5 else (1.0 - x) * (1.0 + x)


def _atan_slope(x: Any, y: Any) -> Any:
    if abs(x) < 2.0:
        return 1.0 / (1.0 + x * x)
    r = 1.0 / x
    return r * r / (1.0 + r * r)


def _atanh_slope(x: Any, y: Any) -> Any:
    if abs(x) < 2.0:
        return np.divide(1.0, _one_minus_square(x))
    r = 1.0 / x
    return r * r / (r * r - 1.0)


def _over_squared_radius(part: Any, a: Any, b: Any) -> Any:
    radius = np.hypot(a * 1.0, b * 1.0)
    return 0.0 if radius == 0 or np.isinf(radius) else part / radius / radius


def _sinc_slope(x: Any, y: Any) -> Any:
    if abs(x) > 0.25:
        return (np.cos(np.pi * x) - y) / x
    t = (np.pi * x) * (np.pi * x)  # Taylor's series, as the difference cancels
    tail = 1.0 - t / 88 * (1.0 - t / 130 * (1.0 - t / 180 * (1.0 - t / 238 * (1.0 - t / 304))))
    return -(np.pi * np.pi / 3) * x * (1.0 - t / 10 * (1.0 - t / 28 * (1.0 - t / 54 * tail)))


def _is_first(a: Any, y: Any) -> Any:
    """Whether a selection gave its first argument, which wins ties, also among NaNs."""
    return (y == a) | ((y != y) & (a != a))


_SELECTION = (lambda a, b, y: _is_first(a, y), lambda a, b, y: not _is_first(a, y))

# Functions of numbers: the derivative by each argument, from the arguments and the result. None for 0.
DERIVATIVES: dict[str, tuple[Rule | float | None, ...]] = {
    "add": (1.0, 1.0),
    "sub": (1.0, -1.0),
    "neg": (-1.0,),
    "pos": (1.0,),
    "mul": (lambda a, b, y: b, lambda a, b, y: a),
    "truediv": (lambda a, b, y: np.divide(1.0, b), lambda a, b, y: np.divide(-y, b)),
    "mod": (1.0, lambda a, b, y: -(a // b)),
    "fmod": (1.0, lambda a, b, y: -np.rint((a - y) / b)),
    "pow": (lambda a, b, y: safe_multiply(b * 1.0, a ** (b - 1.0)), lambda a, b, y: safe_multiply(y, np.log(a * 1.0))),
    "safe_multiply": (lambda a, b, y: b, lambda a, b, y: a),
    "abs": (lambda x, y: 1.0 - 2.0 * (x < 0),),
    "angle": (None,),
    "copysign": (lambda a, b, y: (1.0 - 2.0 * (a < 0)) * np.copysign(1.0, b), None),
    "nextafter": (1.0, None),
    "square": (lambda x, y: 2.0 * x,),
    "reciprocal": (lambda x, y: -y * y,),
    "sqrt": (lambda x, y: np.divide(0.5, y),),
    "cbrt": (lambda x, y: 1.0 / (3.0 * y * y),),
    "hypot": (lambda a, b, y: a / y if y != 0 else 0.0, lambda a, b, y: b / y if y != 0 else 0.0),
    "exp": (lambda x, y: y,),
    "exp2": (lambda x, y: y * _LN2,),
    "expm1": (lambda x, y: np.exp(x),),
    "log": (lambda x, y: np.divide(1.0, x),),
    "log2": (lambda x, y: np.divide(1.0 / _LN2, x),),
    "log10": (lambda x, y: np.divide(1.0 / _LN10, x),),
    "log1p": (lambda x, y: np.divide(1.0, 1.0 + x),),
    "logaddexp": (lambda a, b, y: _share(a, b, 1.0), lambda a, b, y: _share(b, a, 1.0)),
    "logaddexp2": (lambda a, b, y: _share(a, b, _LN2), lambda a, b, y: _share(b, a, _LN2)),
    "ldexp": (lambda a, b, y: np.exp2(b * 1.0), None),
    "sin": (lambda x, y: np.cos(x),),
    "cos": (lambda x, y: -np.sin(x),),
    "tan": (lambda x, y: 1.0 + y * y,),
    "asin": (lambda x, y: 1.0 / np.sqrt(_one_minus_square(x)),),
    "acos": (lambda x, y: -1.0 / np.sqrt(_one_minus_square(x)),),
    "atan": (_atan_slope,),
    "atan2": (lambda a, b, y: _over_squared_radius(b, a, b), lambda a, b, y: -_over_squared_radius(a, a, b)),
    "rect": (lambda r, phi, y: complex(np.cos(phi), np.sin(phi)), lambda r, phi, y: complex(-y.imag, y.real)),
    "sinh": (lambda x, y: np.cosh(x),),
    "cosh": (lambda x, y: np.sinh(x),),
    "tanh": (_tanh_slope,),
    "asinh": (lambda x, y: 1.0 / np.hypot(x, 1.0),),
    "acosh": (lambda x, y: 1.0 / (np.sqrt(x - 1.0) * np.sqrt(x + 1.0)),),
    "atanh": (_atanh_slope,),
    "sinc": (_sinc_slope,),
    "radians": (math.pi / 180,),
    "degrees": (180 / math.pi,),
    "erf": (lambda x, y: _TWO_OVER_ROOT_PI * np.exp(-x * x),),
    "erfc": (lambda x, y: -_TWO_OVER_ROOT_PI * np.exp(-x * x),),
    "gamma": (lambda x, y: y * _digamma(x),),
    "lgamma": (lambda x, y: _digamma(x),),
    "nan_to_num": (lambda x, y: 1.0 * np.isfinite(x),),
    **dict.fromkeys(("min", "max", "minimum", "maximum", "fmin", "fmax"), _SELECTION),
}

# Their results stay the same under any small change of their arguments.
LOCALLY_CONSTANT = frozenset(
    "floor ceil trunc round sign floordiv heaviside spacing zeros ones empty zeros_like ones_like empty_like "
    "eye identity print".split()
)


def _times_i(z: Any) -> Any:
    """Exactly, and with the signs of zeros, which choose the side of a branch cut."""
    return complex(-z.imag, z.real)


def _complex_asin_slope(z: Any) -> Any:
    if abs(z) < 0.5:
        return 1.0 / np.sqrt(1.0 - z * z)
    return np.divide(1.0, np.sqrt(complex(1.0 - z.real, -z.imag)) * np.sqrt(complex(1.0 + z.real, z.imag)))


def _complex_acosh_slope(z: Any) -> Any:
    return _times_i(_complex_asin_slope(z)) * -np.copysign(1.0, z.imag)


def _turn(z: Any, dz: Any) -> Any:
    """The change of the angle, taken as 0 at the origin."""
    return 0.0 if z == 0 else (dz / z).imag


# For a complex argument, where that differs: the result's tangent, from the argument, the result and its tangent.
COMPLEX_JVPS: dict[str, Rule] = {
    "abs": lambda x, y, dx: 0.0 if y == 0 else x.real / y * dx.real + x.imag / y * dx.imag,
    "angle": lambda x, y, dx: _turn(x, dx),
    "sign": lambda x, y, dx: _times_i(y) * _turn(x, dx),
    "nan_to_num": lambda x, y, dx: complex(
        dx.real if np.isfinite(x.real) else 0.0, dx.imag if np.isfinite(x.imag) else 0.0
    ),
    "tan": lambda x, y, dx: safe_multiply(dx, _tanh_slope(_times_i(x), _times_i(y))),
    "atan": lambda x, y, dx: safe_multiply(dx, _atanh_slope(_times_i(x), y)),
    "asin": lambda x, y, dx: safe_multiply(dx, _complex_asin_slope(x)),
    "acos": lambda x, y, dx: safe_multiply(dx, -_complex_asin_slope(x)),
    "asinh": lambda x, y, dx: safe_multiply(dx, _complex_asin_slope(_times_i(x))),
    "acosh": lambda x, y, dx: safe_multiply(dx, _complex_acosh_slope(x)),
}
