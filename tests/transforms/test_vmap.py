"""`vmap`'s interface. Each operator under it is in `tests/ops/test_transformed.py`."""

import numpy as np
import pytest
from support import assert_close64, assert_gradients, each_way, generator, leaf, shares_memory

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.3)


def normal(*shape):
    return generator(shape).normal(size=shape)


@each_way
def test_axes_are_nested_as_arguments_and_results(prepare):
    def f(pair, w, *, offset):
        return {"y": pair["a"] @ w + pair["b"] + offset, "w": w * 2}

    a, b, w, offset = normal(3, 5), normal(2), normal(3, 2), normal(5)
    found = prepare(ng.vmap(f, ({"a": -1, "b": None}, None), {"y": 1, "w": None}))({"a": a, "b": b}, w, offset=offset)
    assert_close64(found["y"], (a.T @ w + b).T + offset)
    assert_close64(found["w"], w * 2)


@each_way
def test_gradients_through_nested_maps(prepare):
    def ours(a, b, w):
        distance = ng.vmap(ng.vmap(lambda x, y: (((x - y) @ w) ** 2).sum(), (None, 0)), (0, None))
        return ng.exp(-distance(a, b) / 9).sum()

    def reference(a, b, w):
        return np.exp(-(((a[:, None] - b) @ w) ** 2).sum(-1) / 9).sum()

    assert_gradients(ours, reference, normal(4, 3), normal(2, 3), normal(3, 3), prepare=prepare)


@each_way
def test_per_example_gradients(prepare):
    w, x = normal(3), normal(5, 3)
    found = prepare(ng.vmap(ng.grad(lambda w, x: ng.sin(w @ x)), (None, 0)))(w, x)
    assert_close64(found, np.cos(x @ w)[:, None] * x)


def test_under_record():
    w = leaf(normal(3))
    with ng.autograd.record():
        y = ng.vmap(ng.jit(lambda x: w @ x))(normal(4, 3))
    y.backward()
    assert_close64(w.grad, normal(4, 3).sum(0))


@each_way
def test_each_example_draws_its_own_numbers(prepare):
    draw = ng.vmap(ng.vmap(lambda: ng.random.normal(size=500), axis_size=3), axis_size=2)
    assert abs(np.corrcoef(prepare(draw)().asnumpy().reshape(6, 500)) - np.eye(6)).max() < 0.2


@each_way
def test_sizes_that_differ_between_the_examples(prepare):
    def reference(x):
        return sum(row[row.real > 0].prod() for row in x)

    assert_gradients(
        lambda x: ng.vmap(lambda row: row[row > 0].prod())(x).sum(), reference, normal(4, 5), prepare=prepare
    )


@each_way
def test_no_examples(prepare):
    assert prepare(ng.vmap(ng.grad(lambda x: x @ x)))(ng.ones((0, 3))).shape == (0, 3)


def test_results_whose_sizes_differ_are_refused():
    with pytest.raises(ValueError, match=r"one shape, not float32\[1\] and float32\[2\]"):
        ng.vmap(lambda x: x[x > 0])(ng.array([[1.0, 0], [1, 1]]))


def test_constant_results_and_results_of_their_own():
    x = ng.ones((2, 3))
    same, constant = ng.vmap(lambda row: (row, 7))(x)
    constant[0] = 1
    assert constant.tolist() == [1, 7]
    assert not shares_memory(same, x)


def test_writes_to_an_example_reach_the_argument():
    def clear(row, k):
        row[k] = 0

    ng.vmap(clear)(x := ng.ones((2, 2)), ng.array([1, 0]))
    assert x.tolist() == [[1, 0], [0, 1]]


def test_a_function_that_reads_values_runs_in_python():
    with pytest.warns(RuntimeWarning, match=r"vmap runs its function step by step.*test_vmap\.py"):
        assert ng.vmap(lambda x: x if x > 0 else -x)(ng.array([1, -2])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("axes", "arguments", "message"),
    [
        ((0, 0), (np.ones(2), np.ones(3)), r"one size, but have \[2, 3\]"),
        ((None, 0), (np.ones(2), np.ones(2)), "no argument is mapped"),
        ((0, 0), (np.ones(2), 1.0), "cannot map 1.0"),
        (((0, 0, 0), 0), (np.ones(2), np.ones(2)), "in_axes does not match"),
        ((1, 0), (np.ones(2), np.ones(2)), "axis 1"),
        ((0, None), (np.ones(2), np.ones(2)), "differs between the examples"),
    ],
)
def test_errors(axes, arguments, message):
    with pytest.raises(ValueError, match=message):
        ng.vmap(ng.add, *axes)(*arguments)
