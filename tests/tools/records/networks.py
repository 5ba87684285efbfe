"""Activations, normalization, losses and attention."""

import numpy as np
import scipy.special

from records.kinds import Call, Elementwise, floating


def gated(gate):
    """`x * gate(x)`, with its limit at -inf."""
    return lambda x: np.where(x == -np.inf, -0.0, x * gate(x))


def logistic(x):
    return np.exp(-np.logaddexp(0, -x))


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x * 1.0, 0)))


def standardized(x, axis, eps=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def softmax_or_zeros(logits):
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(scipy.special.softmax(logits, -1))


def attention(query, key, value, bias=0.0):
    return softmax_or_zeros(query * 1.0 @ key.mT / np.sqrt(query.shape[-1]) + bias) @ value


def nn(name, shapes, reference, *arguments, ulps=4, **keywords):
    """The record of `ng.nn.name(*arrays, *arguments, **keywords)`, whose reference gets double precision."""

    def run(xp, *arrays):
        return getattr(xp.nn, name)(*arrays, *arguments, **keywords)

    return Call(name, shapes, run, floating, "c", lambda *arrays: reference(*(x * 1.0 for x in arrays)), ulps)


ACTIVATIONS = {
    "silu": gated(logistic),
    "softplus": lambda x: np.logaddexp(0, x),
    "log_sigmoid": scipy.special.log_expit,
    "softsign": lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),
    "mish": gated(lambda x: np.tanh(np.logaddexp(0, x))),
    "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hard_swish": gated(lambda x: np.clip(x + 3, 0, 6) / 6),
}
LABELS = np.array([4, 0, 18])
MASK = np.arange(19) < np.array([[19], [7], [0]])

ELEMENTWISE = [
    *(Elementwise(name, 1, floating, refuses="c", reference=reference) for name, reference in ACTIVATIONS.items()),
    Elementwise("relu", 1, refuses="c", reference=lambda x: np.maximum(x, 0)),
    Elementwise("sigmoid", 1, floating, refuses="c", reference=logistic),
]

CALLS = [
    nn("softmax", [(3, 37)], lambda x: scipy.special.softmax(x, -1)),
    nn("softmax", [(5, 3, 19)], lambda x: scipy.special.softmax(x, 0), axis=0),
    nn("log_softmax", [(3, 37)], lambda x: scipy.special.log_softmax(x, -1)),
    nn("masked_softmax", [(3, 19)], lambda x: softmax_or_zeros(np.where(MASK, x, -np.inf)), MASK),
    nn("gelu", [(37,)], gated(scipy.special.ndtr)),
    nn("elu", [(37,)], lambda x: elu(x, 0.7), 0.7),
    nn("leaky_relu", [(37,)], lambda x: np.where(x > 0, x, 0.01 * x)),
    nn("layer_norm", [(3, 19), (19,), (19,)], lambda x, gamma, beta: standardized(x, -1) * gamma + beta),
    nn("rms_norm", [(3, 19), (19,)], lambda x, gamma: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gamma),
    nn("cross_entropy", [(3, 19)], lambda x: -scipy.special.log_softmax(x, -1)[range(3), LABELS].mean(), LABELS),
    nn("scaled_dot_product_attention", [(2, 3, 4), (5, 4), (2, 5, 2)], attention, ulps=8),
]

# Built on the kernels of the records above, or random, or taking integers; all are in ops/test_nn.py.
TESTED_ELSEWHERE = ["batch_norm", "dropout", "embedding", "group_norm", "instance_norm", "linear", "one_hot"]
