"""A user's scalar functions over a million float64 elements, written for each library as its users would."""

import math

import numpy as np

from bench.case import Case
from bench.libraries import Jax, Numba, Numbagrad

STEPS, STEP = 40, 0.05
NEWTON_STEPS = 5  # the fewest that converge for all the inputs


def bounce(height, drag):
    speed = 0.0
    for _ in range(STEPS):
        speed -= STEP * (9.81 + drag * speed * abs(speed))
        height += STEP * speed
        if height < 0:
            height, speed = -height, -0.8 * speed
    return height


def bounce_on_arrays(library, height, drag):
    def advance(height, speed):
        speed = speed - STEP * (9.81 + drag * speed * abs(speed))
        height = height + STEP * speed
        return abs(height), library.xp.where(height < 0, -0.8 * speed, speed)

    state = height, library.xp.zeros_like(height)
    if isinstance(library, Jax):
        return library.jax.lax.fori_loop(0, STEPS, lambda _, state: advance(*state), state)[0]
    for _ in range(STEPS):
        state = advance(*state)
    return state[0]


def kepler(mean, eccentricity):
    anomaly = mean + eccentricity * math.sin(mean)
    for _ in range(50):
        change = (anomaly - eccentricity * math.sin(anomaly) - mean) / (1 - eccentricity * math.cos(anomaly))
        anomaly -= change
        if abs(change) < 1e-10:
            break
    return anomaly


def kepler_on_arrays(library, mean, eccentricity):
    """A fixed number of steps, as JAX cannot differentiate a `while` in reverse and `torch.compile` breaks at one."""
    sin, cos = library.xp.sin, library.xp.cos
    anomaly = mean + eccentricity * sin(mean)
    for _ in range(NEWTON_STEPS):
        anomaly = anomaly - (anomaly - eccentricity * sin(anomaly) - mean) / (1 - eccentricity * cos(anomaly))
    return anomaly


def _cases(on_numbers, on_arrays, *ranges):
    def inputs(random, scale):
        return [random.uniform(*each, 1_000_000 * scale) for each in ranges]

    def with_gradients(library, random, scale):
        library.allow_float64(True)
        ours = isinstance(library, Numbagrad)
        function = library.xp.elementwise(on_numbers) if ours else lambda *x: on_arrays(library, *x)
        return library.step(lambda x: function(*x).sum()), [list(map(library.parameter, inputs(random, scale)))]

    def value(library, random, scale):
        vectorize = isinstance(library, Numba) and library.xp.vectorize(["f8(f8, f8)"], target="parallel")
        return (vectorize or library.xp.elementwise)(on_numbers), list(map(library.array, inputs(random, scale)))

    return Case(with_gradients), Case(value)


_BOTH = {
    "integrator, 40 steps": _cases(bounce, bounce_on_arrays, (1, 5), (0, 0.2)),
    "Kepler's equation": _cases(kepler, kepler_on_arrays, (0, 2 * np.pi), (0, 0.8)),
}
GRADIENTS, VALUES = ({name: both[k] for name, both in _BOTH.items()} for k in (0, 1))
