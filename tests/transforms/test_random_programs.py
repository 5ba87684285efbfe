"""Random programs give the same values, gradients and writes, compiled or not."""

import contextlib
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support import generator, kind, sample, widened

import numbagrad as ng
from numbagrad.autograd import engine

SHAPES = [(), (1,), (4,), (19,), (0, 4), (3, 4), (3, 1), (4, 19), (4, 4), (2, 3, 4), (2, 4, 19)]
DTYPES = ["float32", "float32", "float64", "float16", "bfloat16", "int64", "uint8", "bool"]


def write(update):
    def run(a, b, k):
        target = a if k % 2 else a.copy()
        update(target, b)
        return target

    return run


_both = ng.jit(lambda a, b: (a * b, ng.tanh(a)))

# Each takes two earlier values and a small number.
STEPS = {
    "add": lambda a, b, k: a + b,
    "subtract": lambda a, b, k: a - b,
    "multiply": lambda a, b, k: a * b,
    "divide": lambda a, b, k: a / (abs(b) + 1),
    "scale": lambda a, b, k: a * (0.5, 2, -1.5)[k % 3],
    "maximum": lambda a, b, k: ng.maximum(a, b),
    "where": lambda a, b, k: ng.where(a > b, a, k),
    "compare": lambda a, b, k: a <= b,
    "tanh": lambda a, b, k: ng.tanh(a),
    "relu": lambda a, b, k: ng.nn.relu(a),
    "cast": lambda a, b, k: a.astype(DTYPES[k]),
    "detach": lambda a, b, k: a.detach(),
    "sum": lambda a, b, k: a.sum(k % max(a.ndim, 1), keepdims=k > 3),
    "sum all": lambda a, b, k: a.sum(),
    "max": lambda a, b, k: a.max(-1, keepdims=k > 3),
    "argmax": lambda a, b, k: a.argmax(0),
    "centre": lambda a, b, k: a - a.mean(-1 - k % 2, keepdims=True),
    "softmax": lambda a, b, k: ng.nn.softmax(a, -1 - k % 2),
    "matmul": lambda a, b, k: a @ b,
    "gram": lambda a, b, k: a @ a.mT,
    "transpose": lambda a, b, k: a.T,
    "reshape": lambda a, b, k: a.reshape((-1, (-1, 2), (2, -1), (1, -1, 1))[k % 4]),
    "slice": lambda a, b, k: a[
        (0, slice(1, None), slice(None, None, -1), None, (..., slice(2)), (..., slice(2, 4)), (..., -1), slice(0))[k]
    ],
    "broadcast": lambda a, b, k: ng.broadcast_to(a, (2, *a.shape)),
    "concat": lambda a, b, k: ng.concat([a, b], axis=-(k % 2)),
    "gather": lambda a, b, k: ng.take(a, [0, -1, 0], axis=-(k % 2)),
    "mask": lambda a, b, k: a[b > 0],
    "mask by itself": lambda a, b, k: a[a > 0],
    "checkpoint": lambda a, b, k: ng.checkpoint(lambda a: (a * b, ng.tanh(a)))(a)[k % 2],
    "inner jit": lambda a, b, k: _both(a, b)[k % 2],
    "constant": lambda a, b, k: a + ng.tanh(ng.arange(4.0)),
}
WRITES = {
    "+=": write(lambda a, b: a.__iadd__(b)),
    "assign": write(lambda a, b: a.__setitem__(..., b)),
    "shift": write(lambda a, b: a.__setitem__(slice(1, None), a[:-1])),
    "assign a piece": write(lambda a, b: a.__setitem__((..., slice(2)), a[..., 2:4] * 2)),
    "scatter": write(lambda a, b: a.__setitem__([0, -1], b)),
    "assign where": write(lambda a, b: a.__setitem__(a > 1, 1)),
}


def make_inputs(specs):
    return [ng.array(sample(generator(number), shape, dtype)) for number, (shape, dtype) in enumerate(specs)]


@st.composite
def programs(draw, steps):
    """Grown by running it eagerly, so that it holds only steps that are valid."""
    specs = draw(st.lists(st.tuples(st.sampled_from(SHAPES), st.sampled_from(DTYPES)), min_size=1, max_size=3))
    random = draw(st.randoms(use_true_random=True))
    values, program = make_inputs(specs), []
    for _ in range(draw(st.integers(4, 20))):
        name, k = random.choice(list(steps)), random.randrange(8)
        a, b = max(random.randrange(len(values)) for _ in range(2)), random.randrange(len(values))
        with contextlib.suppress(ValueError, TypeError, IndexError):
            values.append(steps[name](values[a], values[b], k))
            program.append((name, a, b, k))
    outputs = [len(values) - 1, *(random.randrange(len(values)) for _ in range(random.randrange(4)))]
    return specs, program, outputs


def interpreter(program, outputs, precisions):
    def run(*inputs):
        values = list(inputs)
        for name, a, b, k in program:
            values.append((STEPS | WRITES)[name](values[a], values[b], k))
        precisions.update(float(ml_dtypes.finfo(x.dtype).eps) for x in values if kind(x.dtype) == "f")
        return [values[number] for number in outputs]

    return run


def assert_all_close(got, want, precisions):
    """Fused kernels round each operator as eager ones do, so only the order of sums may differ."""
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        expected = widened(theirs)
        error = 4 * max(precisions, default=0) if kind(ours.dtype) == "f" else 0
        scale = np.abs(expected[np.isfinite(expected)] * 1.0).max(initial=1)
        np.testing.assert_allclose(widened(ours) * 1.0, expected * 1.0, rtol=0, atol=error * scale)


def check_gradients(specs, program, outputs):
    precisions = set()
    function = interpreter(program, outputs, precisions)

    def with_gradients(function):
        def both(*inputs):
            values, pullback = ng.vjp(function, *inputs)
            gradients = [None if number == 1 else ng.tanh(value.detach()) + 1 for number, value in enumerate(values)]
            return [*values, *pullback(gradients)]

        return both

    inputs = make_inputs(specs)
    want = with_gradients(function)(*inputs)
    assert_all_close(ng.jit(with_gradients(function), strict=True)(*inputs), want, precisions)
    assert_all_close(with_gradients(ng.jit(function, strict=True))(*inputs), want, precisions)

    def after_backward(function):
        inputs = make_inputs(specs)
        leaves = [x for x in inputs if kind(x.dtype) == "f"]
        for x in leaves:
            x.attach_grad()
        with ng.autograd.record():
            recorded = [value for value in function(*inputs) if value._node is not None]
        if recorded:
            ng.autograd.backward(recorded)
        return [x.grad for x in leaves]

    want = after_backward(function)
    with mock.patch.object(engine, "_LARGE", 0):  # as if they were large enough to be written in place
        assert_all_close(after_backward(ng.jit(function, strict=True)), want, precisions)


def check_writes(specs, program, outputs):
    precisions = set()
    function = interpreter(program, outputs, precisions)
    compiled, ours, theirs = ng.jit(function, strict=True), make_inputs(specs), make_inputs(specs)
    assert_all_close([*compiled(*ours), *ours], [*function(*theirs), *theirs], precisions)


@settings(max_examples=30)
@given(programs(STEPS))
def test_values_and_gradients(case):
    check_gradients(*case)


@settings(max_examples=70)
@given(programs(STEPS | WRITES))
def test_writes(case):
    check_writes(*case)


@pytest.mark.nightly
@pytest.mark.filterwarnings("ignore:jit has traced <lambda> more often")  # rightly: all programs share the inner jit
@settings(max_examples=400)
@given(programs(STEPS), programs(STEPS | WRITES))
def test_many_more_programs(pure, writing):
    check_gradients(*pure)
    check_writes(*writing)
