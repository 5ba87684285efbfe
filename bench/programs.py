"""Array programs, written as people write Numba. This module needs only NumPy and Numba.

WORKLOADS maps a name to (function, maker). `maker()` gives the arguments: the first is the float64 array to
differentiate, and the result is a scalar. `maker(small=True)` gives a size at which finite differences are cheap.
"""

import math

import numpy as np
from numba import njit, prange


def _random():
    return np.random.default_rng(0)


@njit
def heat(conductivity, start, target, steps):
    """Explicit steps of diffusion with logistic growth, between two buffers."""
    now, new = start.copy(), start.copy()
    rows, columns = now.shape
    for _ in range(steps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                u = now[i, j]
                around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
                new[i, j] = u + conductivity[i, j] * (around - 4 * u) + 0.002 * u * (1 - u)
        now, new = new, now
    return np.sum((now - target) ** 2)


def make_heat(small=False):
    n, steps = (6, 10) if small else (128, 400)
    random = _random()
    return random.uniform(0.05, 0.2, (n, n)), random.random((n, n)), random.random((n, n)), steps


@njit
def _thomas(lower, diagonal, upper, right):
    n = len(right)
    ratios, x = np.empty(n), np.empty(n)
    ratios[0], x[0] = upper[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - lower[i] * ratios[i - 1]
        ratios[i] = upper[i] / pivot
        x[i] = (right[i] - lower[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= ratios[i] * x[i + 1]
    return x


@njit
def tridiagonal(diffusivity, start, target, steps):
    """Implicit steps of a diffusion that depends on the solution, so that each has a new matrix."""
    u = start
    for _ in range(steps):
        rate = diffusivity * (1 + u * u)
        u = _thomas(-rate, 1 + 2 * rate, -rate, u)
    return np.sum((u - target) ** 2)


def make_tridiagonal(small=False):
    n, steps = (12, 4) if small else (4000, 100)
    random = _random()
    return random.uniform(0.05, 0.5, n), random.random(n), random.random(n), steps


@njit
def egarch(parameters, returns):
    """The negative log-likelihood of series whose log-variance follows a nonlinear recurrence."""
    total = 0.0
    for series in range(len(returns)):
        level, memory, size, leverage = parameters[series]
        log_variance = 0.0
        for r in returns[series]:
            shock = r * math.exp(-0.5 * log_variance)
            total += 0.5 * (log_variance + shock * shock)
            log_variance = level + memory * log_variance + size * (abs(shock) - 0.8) + leverage * shock
    return total


def make_egarch(small=False):
    series, days = (3, 20) if small else (200, 1000)
    random = _random()
    parameters = np.array([0.0, 0.9, 0.1, -0.03]) + random.uniform(-0.01, 0.01, (series, 4))
    return parameters, random.normal(size=(series, days))


@njit
def deposit(positions, target):
    """Particles shared among the four nearest nodes of a periodic grid (cloud in cell)."""
    n = len(target)
    density = np.zeros((n, n))
    for p in range(len(positions)):
        x, y = positions[p, 0] * n, positions[p, 1] * n
        i, j = int(x), int(y)
        a, b = x - i, y - j
        density[i, j] += (1 - a) * (1 - b)
        density[(i + 1) % n, j] += a * (1 - b)
        density[i, (j + 1) % n] += (1 - a) * b
        density[(i + 1) % n, (j + 1) % n] += a * b
    return np.sum((density - target) ** 2)


def make_deposit(small=False):
    particles, n = (15, 4) if small else (400_000, 256)
    return _random().uniform(1e-4, 1 - 1e-4, (particles, 2)), np.full((n, n), particles / n**2)


@njit
def _soft_min(a, b, c, softness):
    least = min(a, b, c)
    total = math.exp((least - a) / softness) + math.exp((least - b) / softness) + math.exp((least - c) / softness)
    return least - softness * math.log(total)


@njit
def soft_dtw(x, y, softness):
    """Soft dynamic time warping: a table in which each entry needs three earlier ones."""
    table = np.full((len(x) + 1, len(y) + 1), np.inf)
    table[0, 0] = 0.0
    for i in range(len(x)):
        for j in range(len(y)):
            cost = 0.0
            for k in range(x.shape[1]):
                cost += (x[i, k] - y[j, k]) ** 2
            table[i + 1, j + 1] = cost + _soft_min(table[i, j], table[i, j + 1], table[i + 1, j], softness)
    return table[-1, -1]


def make_soft_dtw(small=False):
    x, y = _random().normal(size=(2, 7 if small else 400, 3))
    return x, y, 1.0


@njit
def rays(density, origins, directions, observed, steps):
    """Rays through a periodic fog that glows with depth. Each stops when next to no light is left."""
    n, total = len(density), 0.0
    for ray in range(len(origins)):
        light, seen, step = 1.0, 0.0, 0
        while step < steps:
            i = int(origins[ray, 0] + step * directions[ray, 0]) % n
            j = int(origins[ray, 1] + step * directions[ray, 1]) % n
            passed = math.exp(-density[i, j])
            seen += light * (1 - passed) * step / steps
            light *= passed
            if light < 1e-4:
                break
            step += 1
        total += (seen - observed[ray]) ** 2
    return total


def make_rays(small=False):
    n, count, steps = (5, 12, 40) if small else (128, 8000, 100)
    random = _random()
    density = random.random((n, n)) * np.linspace(0.05, 1.0 if small else 0.6, n)
    return density, random.uniform(0, n, (count, 2)), random.random((count, 2)), random.random(count), steps


@njit(parallel=True)
def gravity(positions, masses, softening):
    """The potential energy of all pairs of bodies."""
    energy = 0.0
    for i in prange(len(masses)):
        potential = 0.0
        for j in range(len(masses)):
            if j != i:
                square = softening
                for k in range(3):
                    square += (positions[i, k] - positions[j, k]) ** 2
                potential += masses[j] / math.sqrt(square)
        energy -= 0.5 * masses[i] * potential
    return energy


def make_gravity(small=False):
    n, random = 8 if small else 1500, _random()
    return random.normal(size=(n, 3)), random.uniform(0.5, 1.5, n) / n, 0.01


# The rest are the six gradients of GradBench (github.com/gradbench/gradbench), from its descriptions of them.
@njit
def lse(x):
    top = x.max()
    total = 0.0
    for value in x:
        total += math.exp(value - top)
    return top + math.log(total)


def make_lse(small=False):
    return (_random().random(10 if small else 1_280_000),)


@njit
def gmm(parameters, points, freedom, precision):
    """The log-posterior of a Gaussian mixture under a Wishart prior.

    A component's row holds its logit, its mean, and its precision's factor: the logarithms of the diagonal, and then
    what lies below that, by columns.
    """
    (n, d), k = points.shape, len(parameters)
    logits, means = parameters[:, 0], parameters[:, 1 : 1 + d]
    logs, below = parameters[:, 1 + d : 1 + 2 * d], parameters[:, 1 + 2 * d :]
    diagonals, log_determinants = np.exp(logs), logs.sum(axis=1)
    centred, whitened, scores = np.empty(d), np.empty(d), np.empty(k)
    total = -n * (d / 2 * math.log(2 * math.pi) + lse(logits))
    for i in range(n):
        for c in range(k):
            for a in range(d):
                centred[a] = points[i, a] - means[c, a]
                whitened[a] = diagonals[c, a] * centred[a]
            at, square = 0, 0.0
            for column in range(d):
                for row in range(column + 1, d):
                    whitened[row] += below[c, at] * centred[column]
                    at += 1
                square += whitened[column] ** 2
            scores[c] = logits[c] + log_determinants[c] - square / 2
        total += lse(scores)
    total += freedom * log_determinants.sum() - precision**2 / 2 * (np.sum(diagonals**2) + np.sum(below**2))
    return total + k * wishart_constant(d, freedom, precision)


@njit
def wishart_constant(d, freedom, precision):
    degrees = d + freedom + 1
    log_gamma = d * (d - 1) / 4 * math.log(math.pi)
    for j in range(d):
        log_gamma += math.lgamma((degrees - j) / 2)
    return degrees * d * math.log(precision / math.sqrt(2)) - log_gamma


def make_gmm(small=False):
    n, d, k = (10, 3, 2) if small else (1000, 20, 25)
    random = _random()
    return random.normal(0, 0.3, (k, 1 + 2 * d + d * (d - 1) // 2)), random.normal(size=(n, d)), 0, 1.0


@njit
def _sigmoid(x):
    return 1 / (1 + math.exp(-x))


@njit
def _lstm_layer(weights, biases, hidden, cell, x):
    for i in range(len(x)):
        forget = _sigmoid(x[i] * weights[0, i] + biases[0, i])
        admit = _sigmoid(hidden[i] * weights[1, i] + biases[1, i])
        emit = _sigmoid(x[i] * weights[2, i] + biases[2, i])
        change = math.tanh(hidden[i] * weights[3, i] + biases[3, i])
        cell[i] = cell[i] * forget + admit * change
        hidden[i] = emit * math.tanh(cell[i])


@njit
def lstm(parameters, start, sequence):
    """An LSTM with diagonal weights. Each layer has eight rows; the last three scale the input and map the output."""
    state, total = start.copy(), 0.0
    for t in range(len(sequence) - 1):
        x = sequence[t] * parameters[-3]
        for layer in range(len(state)):
            own = parameters[8 * layer : 8 * layer + 8]
            _lstm_layer(own[:4], own[4:], state[layer, 0], state[layer, 1], x)
            x = state[layer, 0]
        predicted = x * parameters[-2] + parameters[-1]
        total += np.sum(sequence[t + 1] * (predicted - math.log(np.exp(predicted).sum() + 2)))
    return -total / sequence[1:].size


def make_lstm(small=False):
    layers, length, bits = (2, 6, 3) if small else (4, 1024, 14)
    random = _random()
    sequence = random.integers(0, 2, (length, bits)).astype(float)
    return random.random((8 * layers + 3, bits)), random.random((layers, 2, bits)), sequence


@njit
def llsq(coefficients, n):
    """The squared error of a polynomial against the sign function."""
    total = 0.0
    for i in range(n):
        t = -1 + 2 * i / (n - 1)
        residual, power = np.sign(t), 1.0
        for coefficient in coefficients:
            residual -= coefficient * power
            power *= t
        total += residual * residual
    return total / 2


def make_llsq(small=False):
    m, n = (5, 16) if small else (128, 16392)
    return _random().random(m), n


@njit
def _slopes(rates, y):
    slopes = np.empty_like(y)
    slopes[0] = rates[0]
    for i in range(1, len(y)):
        slopes[i] = rates[i] * y[i - 1]
    return slopes


@njit
def ode(rates, steps):
    """The last of a chain of equations at time 2, by the classical Runge-Kutta method."""
    y, h = np.zeros(len(rates)), 2 / steps
    for _ in range(steps):
        k1 = _slopes(rates, y)
        k2 = _slopes(rates, y + h / 2 * k1)
        k3 = _slopes(rates, y + h / 2 * k2)
        k4 = _slopes(rates, y + h * k3)
        y += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y[-1]


def make_ode(small=False):
    # The result is near 1 with these rates. With GradBench's sizes it is 0, as a step reaches only four more equations.
    n, steps = (6, 5) if small else (400, 2000)
    return np.arange(1, n + 1) / 2 * _random().uniform(0.95, 1.05, n), steps


@njit
def _minor(matrix, size, free):
    """The determinant of the last `size` rows. `free` links the columns that are left, from its last entry."""
    n = len(matrix)
    row, before, column = n - size, n, free[n]
    if size == 1:
        return matrix[row, column]
    total, sign = 0.0, 1.0
    while column < n:
        free[before] = free[column]
        total += sign * matrix[row, column] * _minor(matrix, size - 1, free)
        free[before] = column
        before, column, sign = column, free[column], -sign
    return total


@njit
def det(matrix):
    """By recursive expansion in minors."""
    free = np.arange(1, len(matrix) + 2)
    free[-1] = 0
    return _minor(matrix, len(matrix), free)


def make_det(small=False):
    n = 4 if small else 9
    return (_random().uniform(-1, 1, (n, n)),)


@njit
def likelihood(parameters, x, y):
    """Of a decay to a floor, with Gaussian noise. It is so short that it shows what a call itself costs."""
    height, rate, floor, log_noise = parameters
    total = 0.0
    for k in range(len(x)):
        total += (y[k] - height * math.exp(-rate * x[k]) - floor) ** 2
    return 0.5 * total * math.exp(-2 * log_noise) + len(x) * log_noise


def make_likelihood():
    x = np.linspace(0, 4, 100)
    return np.array([1.5, 0.8, 0.2, -2.0]), x, 2 * np.exp(-x) + _random().normal(0, 0.1, len(x))


WORKLOADS = {
    "heat": (heat, make_heat),
    "tridiagonal": (tridiagonal, make_tridiagonal),
    "egarch": (egarch, make_egarch),
    "deposit": (deposit, make_deposit),
    "soft_dtw": (soft_dtw, make_soft_dtw),
    "rays": (rays, make_rays),
    "gravity": (gravity, make_gravity),
    "gmm": (gmm, make_gmm),
    "lstm": (lstm, make_lstm),
    "llsq": (llsq, make_llsq),
    "ode": (ode, make_ode),
    "det": (det, make_det),
    "lse": (lse, make_lse),
}
