"""Derivatives see the arguments as they were at the call, and `jit` passes them on as an eager call does."""

import numpy as np
import pytest
from numba import float64, int64, njit, objmode
from numba.experimental import jitclass
from numba.typed import List
from support import assert_close64, each_way

import numbagrad as ng

X = np.array([1.0, 2.0, 3.0])


@jitclass([("weights", float64[:]), ("picks", int64[:]), ("never_set", float64[:, :])])
class Batch:
    def __init__(self):
        self.weights, self.picks = np.ones(3), np.arange(3)


def by_elements(x, batch):
    weights, picks, total = batch.weights, batch.picks, 0.0
    for _ in range(50):
        for i in picks:
            total += weights[i] * x[i] ** 2 / 50
    return total


def by_a_product(x, batch):
    return np.ascontiguousarray(batch.weights) @ (x * x)


def changing_afterwards(function):
    def loss(x):
        value = function(x, batch := Batch())
        batch.weights[:], batch.picks[:] = 7, 10**12
        return value

    return loss


@pytest.mark.parametrize(("function", "megabytes"), [(by_elements, 512), (by_elements, 0), (by_a_product, 512)])
def test_a_jitclass_that_changes_before_the_backward_pass(function, megabytes):
    assert_close64(ng.grad(changing_afterwards(ng.differentiable(function, tape_megabytes=megabytes)))(X), 2 * X)


def test_another_run_needs_the_jitclass_as_it_was():
    function = ng.differentiable(by_elements)
    assert_close64(ng.hessian(function)(X, Batch()), 2 * np.eye(3))
    with pytest.raises(RuntimeError, match="jitclass that it was given has changed"):
        ng.hessian(changing_afterwards(function))(np.zeros(3))


def test_another_run_is_refused_where_a_change_could_not_be_seen():
    function = ng.differentiable(lambda x, batches: by_a_product(x, batches[0]))
    assert_close64(ng.grad(function)(X, List([Batch()])), 2 * X)
    with pytest.raises(RuntimeError, match="jitclass that is in a container"):
        ng.hessian(function)(X, List([Batch()]))


def test_a_jitclass_may_hold_another_argument_unless_it_is_written():
    def overwriting(x, batch):
        batch.weights[0] = 7
        return x.sum()

    batch = Batch()
    assert_close64(ng.grad(ng.differentiable(by_a_product))(batch.weights, batch), np.full(3, 2.0))
    with pytest.raises(ValueError, match="shares memory"):
        ng.grad(ng.differentiable(overwriting))(batch.weights, batch)


CALLS = []


def counted():
    CALLS.append(None)
    return float(len(CALLS))


def test_foreign_code_runs_once_though_the_tape_passes_its_budget():
    def stepped(x):
        with objmode(count="float64"):
            count = counted()
        y = x[0]
        for _ in range(3):
            for _ in range(1000):
                y = np.sqrt(y * y)
        return y * count

    CALLS.clear()
    value, gradient = ng.value_and_grad(ng.differentiable(stepped, tape_megabytes=0.001))(X)
    assert (value.item(), gradient.tolist(), len(CALLS)) == (1, [1, 0, 0], 1)


def scaled(x, factors):
    return x * x * factors[0]


@pytest.mark.parametrize(
    ("function", "container"),
    [
        (ng.differentiable(scaled, check=True), np.array),
        (ng.differentiable(scaled).defvjp(lambda g, out, x, factors: (g * 2 * x * factors[0], None)), np.array),
        (ng.implicit(lambda y, x, factors: y - x * x * factors[0])(ng.differentiable(scaled)), List),
        (ng.elementwise(scaled), List),
    ],
    ids=["check", "defvjp", "implicit", "elementwise"],
)
def test_data_that_changes_after_a_call_with_a_derivative_of_its_own(function, container):
    def loss(x):
        value = function(x, factors := container([3.0])).sum()
        factors[0] = 100.0
        return value

    assert_close64(ng.grad(loss)(X), 6 * X)
    assert_close64(ng.hessian(loss)(X), 6 * np.eye(3))


@each_way
def test_python_floats_keep_their_digits_in_a_list_and_beyond_float32(prepare):
    product = ng.differentiable(lambda items: (items[0] - 1) * 2.0**40 * items[1])
    value, gradient = prepare(ng.value_and_grad(product))([1 + 2.0**-40, 3.0])
    assert (value.item(), [each.item() for each in gradient]) == (3, [3 * 2.0**40, 1])
    value, gradient = prepare(ng.value_and_grad(ng.differentiable(lambda x: x - 1e60)))(1e60)
    assert (value.item(), gradient.item()) == (0, 1)


def test_a_numpy_buffer_that_is_filled_again():
    weighted, buffer = ng.differentiable(lambda x, w: (x * x * w).sum()), np.empty(3)

    def loss(x):
        total = 0.0
        for value in (1, 2):
            buffer[:] = value
            total = total + weighted(x, buffer)
        return total

    pullback = ng.vjp(loss, X)[1]
    assert [pullback(1.0)[0].tolist() for _ in range(2)] == [[6, 12, 18]] * 2
    assert ng.jvp(loss, (X,), (X,))[1].item() == 6 * X @ X
    assert_close64(ng.hessian(loss)(X), 6 * np.eye(3))


@each_way
def test_kernels_that_write_what_each_other_read(prepare):
    def kick(q, v):
        v -= 0.1 * np.sin(q)

    def drift(q, v):
        q += 0.1 * v

    def final(x, kick, drift):
        q, v = x * 1, x * 0
        for _ in range(2):
            kick(q, v)
            drift(q, v)
        return q.sum()

    steps = ng.differentiable(kick), ng.differentiable(drift)
    want = np.array([final(X + each, kick, drift).imag for each in 1e-30j * np.eye(3)]) / 1e-30
    assert_close64(prepare(ng.grad(lambda x: final(x, *steps)))(X), want)


@pytest.mark.parametrize(
    "transformed",
    [
        lambda f: ng.jit(ng.value_and_grad(f), strict=True),
        lambda f: ng.value_and_grad(ng.jit(f, strict=True)),
        lambda f: ng.jit(ng.value_and_grad(ng.jit(f)), strict=True),
    ],
)
def test_a_python_float_keeps_its_digits_under_jit_and_grad(transformed):
    dates, misfit, traces = 2460000 + X / 10, ng.differentiable(lambda x, start: ((x - start) ** 2).sum()), []
    both = transformed(lambda start: traces.append(None) or misfit(dates, start))
    for start in (2460000.1, 2460000.3):
        value, gradient = both(start)
        assert_close64(value, ((dates - start) ** 2).sum())
        assert gradient.item() == pytest.approx(-2 * (dates - start).sum(), rel=1e-6)
    assert len(traces) == 1
    assert_close64(both(ng.array(2460000.0))[0], ((dates - 2460000) ** 2).sum())


def test_under_jit_a_call_whose_result_is_not_used_still_draws():
    @njit
    def noisy(x, rng):
        return x + rng.random()

    ours, rng = ng.differentiable(noisy), np.random.default_rng(1)
    second = ng.jit(lambda x: [ours(x, rng), ours(x, rng)][1], strict=True)
    assert [second(np.zeros(1)).item() for _ in range(2)] == list(np.random.default_rng(1).random(4)[1::2])


def test_under_jit_a_call_whose_result_is_not_used_still_seeds():
    @ng.differentiable
    def seeded(x):
        np.random.seed(3)
        return x

    drawn = ng.differentiable(lambda x: x + np.random.random())
    assert ng.jit(lambda x: [seeded(x), drawn(x)][1])(np.zeros(1)).item() == np.random.RandomState(3).random()
