"""The cases of `programs.py`, which for JAX and PyTorch are rewritten on whole arrays, as their users would."""

import functools
import math

import numpy as np

from bench import programs
from bench.case import Case
from bench.libraries import Jax, Numba, Numbagrad


def heat(library, conductivity, start, target, steps):
    def advance(now, inside):
        u = now[1:-1, 1:-1]
        around = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:]
        return now + library.pad(inside * (around - 4 * u) + 0.002 * u * (1 - u), 1, 1)

    return ((library.repeat(advance, steps, start, conductivity[1:-1, 1:-1]) - target) ** 2).sum()


def _cyclic_reduction(library, lower, diagonal, upper, right):
    """PyTorch has no banded solver. This takes a logarithmic number of steps, each on whole vectors."""
    roll, pad = library.xp.roll, library.nn.pad
    lower, upper = pad(lower[1:], (1, 0)), pad(upper[:-1], (0, 1))
    for level in range((len(right) - 1).bit_length()):
        shift = 1 << level
        a, b = -lower / roll(diagonal, shift), -upper / roll(diagonal, -shift)
        diagonal = diagonal + a * roll(upper, shift) + b * roll(lower, -shift)
        right = right + a * roll(right, shift) + b * roll(right, -shift)
        lower, upper = a * roll(lower, shift), b * roll(upper, -shift)
    return right / diagonal


def tridiagonal(library, diffusivity, start, target, steps):
    def advance(u, diffusivity):
        rate = diffusivity * (1 + u * u)
        if isinstance(library, Jax):
            lower, upper = (-rate).at[0].set(0), (-rate).at[-1].set(0)
            return library.jax.lax.linalg.tridiagonal_solve(lower, 1 + 2 * rate, upper, u[:, None])[:, 0]
        return _cyclic_reduction(library, -rate, 1 + 2 * rate, -rate, u)

    return ((library.repeat(advance, steps, start, diffusivity) - target) ** 2).sum()


def egarch(library, parameters, returns):
    def advance(log_variance, r, level, memory, size, leverage):
        shock = r * library.xp.exp(-0.5 * log_variance)
        following = level + memory * log_variance + size * (abs(shock) - 0.8) + leverage * shock
        return following, log_variance + shock * shock

    return 0.5 * library.scan(advance, library.xp.zeros_like(returns[:, 0]), returns.T, *parameters.T)[1].sum()


def deposit(library, positions, target):
    xp, n = library.xp, len(target)
    x, y = positions[:, 0] * n, positions[:, 1] * n
    i, j = library.integers(x), library.integers(y)
    a, b = x - i, y - j
    density = xp.zeros_like(target).ravel()
    for row, share in ((i, 1 - a), ((i + 1) % n, a)):
        for column, part in ((j, 1 - b), ((j + 1) % n, b)):
            density = library.add_at(density, row * n + column, share * part)
    return ((density - target.ravel()) ** 2).sum()


def soft_dtw(library, x, y, softness):
    """An antidiagonal at a time. A great number stands for infinity, whose gradient would be NaN."""
    xp, n, m, far = library.xp, len(x), len(y), 1e10
    costs = (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T
    padded = xp.concatenate([costs, xp.full((n, n), far, dtype=xp.float64)], 1)
    skewed = padded.ravel()[: n * (n + m - 1)].reshape(n, n + m - 1).T

    def advance(state, cost):
        older, last = state
        new = cost - softness * library.logsumexp(xp.stack([older[:-1], last[:-1], last[1:]]) / -softness, 0)
        return (last, xp.concatenate([xp.full_like(new[:1], far), new])), new[-1]

    empty = xp.full((n + 1,), far, dtype=xp.float64)
    return library.scan(advance, (xp.where(xp.arange(n + 1) == 0, 0.0, empty), empty), skewed)[1][-1]


def rays(library, density, origins, directions, observed, steps):
    """Every ray takes all the steps, and a mask drops those after it has stopped."""
    xp, n = library.xp, len(density)
    step = xp.arange(steps, dtype=xp.float64)
    i, j = (library.integers(origins[:, k, None] + step * directions[:, k, None]) % n for k in (0, 1))
    here = library.take_rows(density.ravel(), (i * n + j).ravel()).reshape(i.shape)
    light = xp.exp(here - here.cumsum(1))
    seen = xp.where(light < 1e-4, 0.0, light * (1 - xp.exp(-here))) @ (step / steps)
    return ((seen - observed) ** 2).sum()


def gravity(library, positions, masses, softening):
    norms = (positions * positions).sum(1)
    inverses = library.rsqrt(norms[:, None] + norms - 2 * positions @ positions.T + softening)
    return -0.5 * (masses @ inverses @ masses - masses @ masses / math.sqrt(softening))


def lse(library, x):
    """From its parts, as GradBench asks."""
    top = x.max()
    return top + library.xp.log(library.xp.exp(x - top).sum())


def gmm(library, parameters, points, freedom, precision):
    xp, (n, d), k = library.xp, points.shape, len(parameters)
    logits, means = parameters[:, 0], parameters[:, 1 : 1 + d]
    logs, below = parameters[:, 1 + d : 1 + 2 * d], parameters[:, 1 + 2 * d :]
    row, column = xp.arange(d)[:, None], xp.arange(d)
    places = xp.where(row > column, column * (2 * d - column - 3) // 2 + row - 1, 0)
    factors = xp.where(row > column, below[:, places], xp.where(row == column, xp.exp(logs)[:, None], 0.0))
    whitened = (points - means[:, None]) @ factors.mT
    scores = (logits + logs.sum(1))[:, None] - (whitened**2).sum(2) / 2
    total = library.logsumexp(scores, 0).sum() - n * (d / 2 * math.log(2 * math.pi) + library.logsumexp(logits, 0))
    total = total + freedom * logs.sum() - precision**2 / 2 * (factors**2).sum()
    return total + k * _wishart_constant(d, freedom, precision)


_wishart_constant = programs.wishart_constant.py_func


def lstm(library, parameters, start, sequence):
    """A layer at a time, so that the gates which need only the input are computed for all times at once."""
    xp, sigmoid = library.xp, library.nn.sigmoid

    def advance(state, gates, admit_weight, admit_bias, change_weight, change_bias):
        (hidden, cell), (forget, emit) = state, gates
        change = xp.tanh(hidden * change_weight + change_bias)
        cell = cell * forget + sigmoid(hidden * admit_weight + admit_bias) * change
        hidden = emit * xp.tanh(cell)
        return (hidden, cell), hidden

    x = sequence[:-1] * parameters[-3]
    for layer, state in enumerate(start):
        own = parameters[8 * layer : 8 * layer + 8]
        gates = sigmoid(x[:, None] * own[0:4:2] + own[4::2])
        _, x = library.scan(advance, tuple(state), gates, own[1], own[5], own[3], own[7])
    predicted = x * parameters[-2] + parameters[-1]
    return -(sequence[1:] * (predicted - xp.log(xp.exp(predicted).sum(1) + 2)[:, None])).mean()


def llsq(library, coefficients, n):
    xp = library.xp
    t = -1 + 2 * xp.arange(n, dtype=xp.float64) / (n - 1)
    if isinstance(library, Jax):
        fitted = xp.polyval(coefficients[::-1], t)
    else:
        fitted = xp.linalg.vander(t, N=len(coefficients)) @ coefficients
    return ((xp.sign(t) - fitted) ** 2).sum() / 2


def ode(library, rates, steps):
    xp, h = library.xp, 2 / steps

    def advance(y, rates, one):
        def slopes(y):
            return rates * xp.concatenate([one, y[:-1]])

        k1 = slopes(y)
        k2 = slopes(y + h / 2 * k1)
        k3 = slopes(y + h / 2 * k2)
        k4 = slopes(y + h * k3)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return library.repeat(advance, steps, xp.zeros_like(rates), rates, xp.ones_like(rates[:1]))[-1]


def det(library, matrix, *columns):
    """All the minors of one size at once. `columns` holds, for each row, the column of each of its factors."""
    minors = library.take_rows(matrix[-1], columns[-1])
    for size in range(2, len(matrix) + 1):
        signs = 1 - 2 * (library.xp.arange(size, dtype=library.xp.float64) % 2)
        minors = (library.take_rows(matrix[-size], columns[-size]) * minors).reshape(-1, size) @ signs
    return minors[0]


def _columns_of_minors(n):
    free = np.arange(n)[None]
    for size in range(n, 1, -1):
        yield free.ravel()
        free = np.stack([np.delete(free, k, 1) for k in range(size)], 1).reshape(-1, size - 1)
    yield free.ravel()


def likelihood(library, parameters, x, y):
    height, rate, floor, log_noise = parameters
    total = ((y - height * library.xp.exp(-rate * x) - floor) ** 2).sum()
    return 0.5 * total * library.xp.exp(-2 * log_noise) + len(x) * log_noise


def _peers_step(library, rewritten, x, rest, has_loop=False):
    """Arrays stay arguments, so that JAX cannot fold them. Numbers are constants."""
    library.allow_float64(True)
    arrays = [library.array(each) for each in rest if isinstance(each, np.ndarray)]
    numbers = [each for each in rest if not isinstance(each, np.ndarray)]
    make_step = library.step_with_loops if has_loop else library.step
    return make_step(lambda *arrays: rewritten(library, *arrays, *numbers)), [library.parameter(x), *arrays]


def _case(rewritten, has_loop=False, enzyme=None):
    function, maker = programs.WORKLOADS[rewritten.__name__]

    def build(library, random, scale):
        x, *rest = arguments = maker()
        if isinstance(library, Numba):
            return function, arguments
        if isinstance(library, Numbagrad):
            arrays = [library.array(each) if isinstance(each, np.ndarray) else each for each in arguments]
            return library.step(library.xp.differentiable(function)), arrays
        return _peers_step(library, rewritten, x, [*_columns_of_minors(len(x))] if rewritten is det else rest, has_loop)

    return Case(build, published=enzyme)


def _call(for_scipy, library, random, scale):
    """SciPy passes a NumPy array, and needs one back."""
    ng, (x, *data) = library.xp, programs.make_likelihood()
    if isinstance(library, Numba):
        return programs.likelihood, [x, *data]
    if isinstance(library, Numbagrad):
        if for_scipy:
            return ng.scipy_objective(ng.differentiable(programs.likelihood)), [x, *data]
        return ng.njit_value_and_grad(programs.likelihood), [x, *data]
    step, arguments = _peers_step(library, likelihood, x, data)
    if not for_scipy:
        return step, arguments

    def objective(x, *data):
        if isinstance(library, Jax):
            value, gradient = step(x, *data)
        else:
            value, (gradient,) = step(library.parameter(x), *data)
        return library.to_numpy(value), library.to_numpy(gradient)

    return objective, [x, *arguments[1:]]


PROGRAMS = {
    "heat: a stencil, 128 x 128, 400 steps": _case(heat, has_loop=True),
    "tridiagonal: 4,000 unknowns, 100 solves": _case(tridiagonal, has_loop=True),
    "egarch: 200 recurrences of 1,000 steps": _case(egarch, has_loop=True),
    "deposit: a scatter of 400,000 particles": _case(deposit),
    "soft_dtw: a table of 400 x 400": _case(soft_dtw, has_loop=True),
    "rays: 8,000 loops that stop early": _case(rays),
    "gravity: prange over 1,500 bodies": _case(gravity),
}
# Enzyme's times for the gradient over those for the C++ function are GradBench's nightly data of 2026-03-14.
GRADBENCH = {
    "gmm: d 20, k 25, n 1,000": _case(gmm, enzyme=7.6),
    "lstm: l 4, c 1,024": _case(lstm, has_loop=True, enzyme=2.8),
    "llsq: n 16,392, m 128": _case(llsq, enzyme=1.4),
    "ode: n 400, s 2,000": _case(ode, has_loop=True, enzyme=2.5),
    "det: 9 x 9": _case(det, enzyme=18.0),
    "lse: n 1,280,000": _case(lse, enzyme=2.1),
}
CALLS = {
    "njit_value_and_grad": Case(functools.partial(_call, False)),
    "scipy_objective": Case(functools.partial(_call, True)),
}
