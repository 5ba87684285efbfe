"""Functions that the tests of `to_torch` and `to_jax` share."""

import numba
import numpy as np

import numbagrad as ng


@ng.differentiable
def smoothed_loss(prediction, target, decay):
    """Huber's loss of the errors' moving average."""
    total, level = 0.0, 0.0
    for i in range(len(prediction)):
        level = decay * level + (1 - decay) * (prediction[i] - target[i])
        total += 0.5 * level * level if abs(level) < 0.2 else 0.2 * (abs(level) - 0.1)
    return total / len(prediction)


def smoothed_loss_in(library, prediction, target, decay):
    lags = np.subtract.outer(*[np.arange(len(prediction))] * 2)
    level = library.asarray(np.tril((1 - decay) * decay ** np.abs(lags))) @ (prediction - target)
    return library.where(abs(level) < 0.2, 0.5 * level * level, 0.2 * (abs(level) - 0.1)).mean()


@ng.differentiable
def neighbours(x):
    out = np.empty(len(x) - 1)
    for i in range(len(out)):
        out[i] = x[i] * np.sin(x[i + 1])
    return out


@ng.differentiable
def with_numbas_noise(x):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = x[i] * np.random.random()
    return out


def with_our_noise(x):
    return x * ng.random.uniform(size=x.shape, dtype=x.dtype)


def with_numpys_noise(x):
    return x * ng.array(np.random.default_rng().random(x.shape), x.dtype)


@ng.differentiable
def _square_in_place(x):
    for i in range(len(x)):
        x[i] *= x[i]


def _by_numba(x):
    _square_in_place(x)
    return x


def _through_a_view(x):
    view = x[:]
    view *= x.copy()
    return x


def _by_assignment(x):
    x[...] = x * x
    return x


@numba.njit("void(f8[:], f8[:])")
def _square_and_clear(x, out):
    out[:] = x * x
    x[:] = 0


_clearing = ng.custom_op(_square_and_clear, out=lambda x: x, vjp=lambda g, out, x: 2 * g * ng.sqrt(out))

# Each squares a positive vector, and writes to it.
WRITERS = {
    "numba": _by_numba,
    "view": _through_a_view,
    "assignment": _by_assignment,
    "jit": ng.jit(_through_a_view),
    "custom_op": _clearing,
}
NOISY = [with_our_noise, with_numbas_noise, with_numpys_noise]


def nested(library):
    """The same function in any library."""

    def function(pair, options, *, power, mask):
        x, y = pair
        scaled = library.where(mask, x * options["scale"], y) ** power
        return {
            "sum": scaled.sum(),
            "rest": (x, y[1:], options["index"] + 1, x > 0),
            "name": options["name"],
            "no": None,
        }

    return function


def address(x):
    return np.asarray(x.detach()).ctypes.data


def values(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)
