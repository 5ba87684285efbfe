"""Numerical routines as Numba's users write them. Those that allow it also run on complex numbers, in plain Python."""

import enum
import math
from collections import namedtuple

import numpy as np
from numba import float64, int64, njit, vectorize

Root = namedtuple("Root", "value steps converged")
GAUSS = np.array(np.polynomial.legendre.leggauss(12)).T.copy()
HORNER = (0.5, -1.25, 2.0, 0.75)


class Kind(enum.Enum):
    CALL = 1
    PUT = 2


@njit
def kepler(mean, eccentricity, tolerance=1e-14):
    angle = mean
    for step in range(50):
        change = (angle - eccentricity * math.sin(angle) - mean) / (1 - eccentricity * math.cos(angle))
        angle -= change
        if abs(change) < tolerance:
            return Root(angle, step, True)
    return Root(angle, 50, False)


def bessel(x):
    term = total = 1
    k = 0
    while abs(term) > 1e-18:
        k += 1
        term *= -(x * x) / (4 * k**2)
        total += term
    return total


@vectorize([float64(float64)])
def normal_cdf(x):
    return 0.5 * math.erfc(-x / math.sqrt(2))


@njit(float64(float64, float64, float64, float64, int64), fastmath=True)
def option_price(spot, strike, rate, volatility, kind):
    if volatility <= 0:
        raise ValueError("the volatility must be positive")
    above = (np.log(spot / strike) + rate) / volatility + volatility / 2
    sign = 1.0 if kind == Kind.CALL.value else -1.0
    return sign * (spot * normal_cdf(sign * above) - strike * np.exp(-rate) * normal_cdf(sign * (above - volatility)))


def potential(r, depth):
    if r < 1:
        return depth * (r**-12 - 2 * r**-6)
    if r < 2:
        return -depth * max(0.0, 2 - r) ** 2.5
    return 0


@njit
def odd_cube(x):
    return -odd_cube(-x) if x < 0 else x * x * x


def fibonacci_like(x, n):
    return x if n < 2 else fibonacci_like(x, n - 1) * 0.5 + fibonacci_like(x * x, n - 2)


def quadrature(rate, end):
    total = 0.0
    for k in range(len(GAUSS)):
        total += GAUSS[k, 1] * np.exp(-rate * (GAUSS[k, 0] + 1) * end / 2)
    return total * end / 2


def polynomial(x):
    total = 0.0
    for power, coefficient in enumerate(HORNER):
        total += coefficient * x**power
    return total


def chebyshev(x):
    """With a list, which only Numba's own code generator takes."""
    values = [1.0] * 6
    values[1] = x
    for k in range(2, 6):
        values[k] = 2 * x * values[k - 1] - values[k - 2]
    return values[-1]


def doublings(x):
    assert x > 0
    count = 0
    while x < 100:
        x, count = 2 * x, count + 1
    return count


def bisected_root(a):
    low, high = 0.0, 8.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if middle**3 < a else (low, middle)
    return low


@njit
def pendulum(state, damping):
    angle, speed = state
    return np.array([speed, -np.sin(angle) - damping * speed])


def runge_kutta(start, damping, steps):
    path = np.empty((steps + 1, 2), start.dtype)
    path[0], h = start, 0.1
    for n in range(steps):
        a = pendulum(path[n], damping)
        b = pendulum(path[n] + h / 2 * a, damping)
        c = pendulum(path[n] + h / 2 * b, damping)
        path[n + 1] = path[n] + h / 6 * (a + 2 * b + 2 * c + pendulum(path[n] + h * c, damping))
    return path


def american_put(spot, volatility, steps):
    up = np.exp(volatility / np.sqrt(steps))
    probability = (np.exp(0.05 / steps) - 1 / up) / (up - 1 / up)
    values = np.zeros(steps + 1) * up
    for level in range(steps, -1, -1):
        for node in range(level + 1):
            now = 100 - spot * up ** (2 * node - level)
            later = 0.0 if level == steps else probability * values[node + 1] + (1 - probability) * values[node]
            values[node] = now if now.real > later.real else later * np.exp(-0.05 / steps)
    return values[0]


def diffused(heat, rate):
    for _ in range(5):
        heat[1:-1] += rate * np.diff(heat, 2)
    return heat, heat.sum()


def orbit(position, velocity):
    spin = np.cross(position, velocity)
    radius = np.sqrt(position @ position)
    matrix = np.outer(spin, position) + 3 * np.eye(3)
    return np.linalg.solve(matrix, np.cross(velocity, spin) - position / radius), np.linalg.det(matrix)


def running(x):
    kept = []
    for k, (a, b) in enumerate(zip(x, x[::-1])):  # noqa: B905 (Numba's zip has no `strict`)
        kept.append(a * b + k)
    squares = np.array([each * each for each in kept])
    return np.concatenate((np.cumsum(squares), np.cumprod(x), np.linspace(x[0], x[1], 3))) * np.prod(x) / x.mean()
