"""Activations, normalization, losses and attention."""

import numpy as np
import scipy.special

from records.kinds import Call, Elementwise, floating

ELEMENTWISE = [
    Elementwise("relu", 1, refuses="c", reference=lambda x: np.maximum(x, 0)),
    Elementwise("sigmoid", 1, floating, refuses="c", reference=lambda x: np.exp(-np.logaddexp(0, -x))),
]

CALLS = [
    Call(
        "softmax",
        [(3, 37)],
        lambda xp, x: xp.nn.softmax(x),
        floating,
        "c",
        lambda x: scipy.special.softmax(x * 1.0, -1),
    ),
    Call(
        "softmax",
        [(5, 3, 19)],
        lambda xp, x: xp.nn.softmax(x, axis=0),
        floating,
        "c",
        lambda x: scipy.special.softmax(x * 1.0, 0),
    ),
    Call(
        "log_softmax",
        [(3, 37)],
        lambda xp, x: xp.nn.log_softmax(x),
        floating,
        "c",
        lambda x: scipy.special.log_softmax(x * 1.0, -1),
    ),
]
