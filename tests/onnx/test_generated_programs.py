"""Seeded programs with views, writes and arithmetic on sizes give our results at other sizes, or are refused."""

import contextlib
import random

import pytest
from onnx_models import assert_agrees, exported
from support import generator, sample

import numbagrad as ng

from ..transforms.test_random_programs import STEPS, WRITES

pytestmark = pytest.mark.peers

# Each takes two earlier values and a small number. Half precision is left out, as it magnifies differences in rounding.
ALL_STEPS = STEPS | WRITES
ALL_STEPS |= {
    "cast": lambda a, b, k: a.astype("float64"),
    "by size": lambda a, b, k: a / (b.shape[-1] + k),
    "positions": lambda a, b, k: a + ng.arange(k, a.shape[-1] + k),
    "part": lambda a, b, k: a[: (len(b) + k) // (2 + k % 3)],
    "flatten": lambda a, b, k: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]),
    "pad": lambda a, b, k: ng.concat([a, ng.ones((-len(a) % (k + 2), *a.shape[1:]))]),
    "scan": lambda a, b, k: ng.scan(lambda c, row: (ng.tanh(c + row), c), a[0] * 1.0, a, reverse=k > 3)[1],
}
NOT_VALID = ValueError, TypeError, IndexError


def inputs(m, n):
    return [sample(generator(m, n, k), shape, "float64") for k, shape in enumerate([(m, n, 4), (n, 4), (4, m)])]


def generated(seed):
    """Grown by running it at two sizes, so that it holds only steps that are valid."""
    draws, program = random.Random(seed), []
    runs = [list(map(ng.array, inputs(*sizes))) for sizes in [(3, 6), (9, 10)]]
    while len(program) < 10:
        count, name = len(runs[0]), draws.choice(list(ALL_STEPS))
        a, b, k = max(draws.randrange(count) for _ in range(2)), draws.randrange(count), draws.randrange(8)
        with contextlib.suppress(*NOT_VALID):
            for values, x in zip(runs, [ALL_STEPS[name](each[a], each[b], k) for each in runs], strict=True):
                values.append(x)
            program.append((name, a, b, k))

    def function(*values):
        for name, a, b, k in program:
            values += (ALL_STEPS[name](values[a], values[b], k),)
        return values[3:]

    return function


def is_exported(seed):
    function = generated(seed)
    try:
        session = exported(function, inputs(3, 6), [{0: "m", 1: "n"}, {0: "n"}, {1: "m"}])
    except ng.onnx.ExportError:
        return False
    for sizes in [(1, 1), (1, 6), (4, 1), (9, 10), (15, 22)]:
        try:
            function(*map(ng.array, inputs(*sizes)))
        except NOT_VALID:
            continue
        assert_agrees(session, function, *inputs(*sizes), tolerance=1e-5)
    return True


@pytest.mark.parametrize("first", [0, 10])
def test_programs(first):
    assert sum(map(is_exported, range(first, first + 10))) >= 7
