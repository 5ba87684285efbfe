"""`checkpoint`, which recomputes in the backward pass what it did not save."""

import itertools
import re
import weakref

import numpy as np
import pytest
from functions import Product
from support import assert_close64, assert_same, generator, leaf, sample

import numbagrad as ng
from numbagrad.gluon import nn

pytestmark = pytest.mark.every_device(share=0.4)


def train_once(wrap, compiled):
    ng.random.seed(0)
    inner = nn.HybridSequential(nn.Dense(6, in_units=4), nn.BatchNorm(in_channels=6), nn.Dropout(0.5), nn.Dense(4))
    inner.initialize()
    inner.hybridize()
    x = leaf(sample(generator(0), (8, 4)))
    inner(x)

    def twice(x):
        y = ng.tanh(wrap(inner)(x * 2))
        return wrap(lambda y, again: (inner(y) * again, y + 1))(y, y)[0]

    if compiled == "with backward":
        ng.jit(lambda x: recorded(twice, x).backward(), strict=True)(x)
    else:
        recorded(ng.jit(twice, strict=True) if compiled else twice, x).backward()
    parameters = inner.collect_params().values()
    return [x.grad, inner[1].running_mean.data(), *(p.grad() for p in parameters if p.grad_req != "null")]


def recorded(function, x):
    with ng.autograd.record():
        return function(x)


@pytest.mark.parametrize("compiled", [False, True, "with backward"])
def test_a_checkpoint_changes_no_gradient_random_number_or_statistic(compiled):
    for got, want in zip(train_once(ng.checkpoint, compiled), train_once(lambda f: f, False), strict=True):
        assert_same(got, want.asnumpy(), ulps=16, scale=1)


def test_a_checkpoint_keeps_nothing_between_and_has_second_derivatives():
    between = []

    def function(x):
        y = ng.sin(x)
        between.append(weakref.ref(y._storage))
        return y * y

    out = recorded(ng.checkpoint(function), x := leaf(np.array([0.5])))
    assert between[0]() is None
    x[...] = 1
    with pytest.raises(RuntimeError, match="overwritten"):
        out.backward()
    assert_same(ng.grad(ng.grad(ng.checkpoint(function)))(np.array(0.5)), 2 * np.cos(1.0))


@pytest.mark.cpu_only
def test_a_checkpoint_saves_memory_under_jit(capsys):
    def loss(x, w, wrap):
        for _ in range(16):  # so that the activations outweigh the packed weights, which wide vectors pad
            x = wrap(lambda x: ng.tanh(ng.tanh(x @ w) @ w.T))(x)
        return x.sum()

    for wrap in (lambda f: f, ng.checkpoint):
        ng.jit(ng.grad(loss, 1)).explain(ng.ones((64, 8)), ng.ones((8, 512)), wrap)
    plain, saving = map(int, re.findall(r"native call: (\d+) bytes of workspace", capsys.readouterr().out))
    assert saving < plain / 2


@pytest.mark.parametrize("inner", [ng.checkpoint(ng.matmul), Product()], ids=["again", "own"])
def test_inner_calls_of_a_checkpoint_reach_the_arrays_from_outside(inner):
    data = generator("nested").integers(-2, 3, (2, 3, 3)).astype("float32")
    x, w = map(leaf, data)
    with ng.autograd.record():
        doubled = 2 * x
        product = ng.checkpoint(lambda a: inner(a, w) + w)(doubled)
    product.backward()
    assert_same(x.grad, 2 * np.tile(data[1].sum(1), (3, 1)), ulps=0)
    assert_same(w.grad, 2 * np.tile(data[0].sum(0), (3, 1)).T + 1, ulps=0)


# The second run is the first

each_composition = pytest.mark.parametrize(
    "gradient_of",
    [ng.grad, lambda f: ng.jit(ng.grad(f), strict=True), lambda f: ng.grad(ng.jit(f, strict=True))],
    ids=["eager", "jit of grad", "grad of jit"],
)


@each_composition
def test_a_list_argument_may_grow_afterwards(gradient_of):
    def loss(x):
        features = [x]
        for _ in range(2):
            features.append(ng.checkpoint(lambda earlier: ng.sin(sum(earlier)))(features))
        return features[-1]

    assert_close64(gradient_of(loss)(np.array(0.3)), np.cos(0.3 + np.sin(0.3)) * (1 + np.cos(0.3)))


@each_composition
def test_a_loop_variable_may_move_on(gradient_of):
    def loss(weights):
        x = 1.0
        for w in weights:
            x = ng.checkpoint(lambda x: ng.sin(x * w))(x)  # noqa: B023
        return x

    first, second = gradient_of(loss)([np.array(2.0), np.array(3.0)])
    assert_close64(first, np.cos(3 * np.sin(2)) * 3 * np.cos(2))
    assert_close64(second, np.cos(3 * np.sin(2)) * np.sin(2))


class Body(ng.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.layers = nn.HybridSequential(nn.Dense(64), nn.Dropout(0.5))

    def forward(self, x):
        return ng.checkpoint(self.layers)(x)


@pytest.mark.parametrize("compiled", ["nothing", "around", "within"])
def test_the_dropout_mask_is_that_of_the_first_run_in_which_a_layer_initialized_itself(compiled):
    net = Body()
    net.initialize()
    (net.layers if compiled == "within" else net).hybridize(compiled != "nothing")
    for _ in range(3):
        y = recorded(net, ng.ones((1, 3)))
        y.backward()
        assert net.layers[0].bias.grad().tolist() == (2 * (y.asnumpy()[0] != 0)).tolist()


@each_composition
def test_a_cell_that_remembers_its_last_output(gradient_of):
    cell = ng.gluon.rnn.ZoneoutCell(ng.gluon.rnn.RNNCell(4, input_size=4), 0.5)
    cell.initialize()

    def loss(x, wrap):
        cell.reset()
        states = cell.begin_state(2)
        for _ in range(3):
            out, states = wrap(cell)(x, states)
        return out.sum()

    found = []
    for gradient, wrap in ((ng.grad(loss), lambda f: f), (gradient_of(loss), ng.checkpoint)):
        ng.random.seed(0)
        with ng.autograd.train_mode():
            found.append(gradient(ng.ones((2, 4)), wrap))
    assert_same(found[1], found[0].asnumpy(), ulps=16, scale=1)


def test_python_runs_once_and_may_read_values():
    runs = []

    def function(x):
        runs.append(None)
        return ng.sin(x) * ng.array(len(runs) * x.item(), "float64") if x > 0 else x

    assert_close64(ng.grad(ng.checkpoint(function))(np.array(0.5)), 0.5 * np.cos(0.5))
    assert len(runs) == 1


@each_composition
@pytest.mark.parametrize("inner", [lambda f: f, ng.jit(strict=True), ng.checkpoint], ids=["plain", "jit", "checkpoint"])
def test_state_is_read_as_it_was_and_written_once(gradient_of, inner):
    state = ng.array([1.0, 2.0], "float64")

    @inner
    def step(x):
        before = x + state[::-1]
        state[:1] += 1
        return ng.sin(before + state)

    def loss(x):
        return ng.checkpoint(step)(x).sum() + ng.checkpoint(step)(x).sum()

    assert_close64(gradient_of(loss)(np.zeros(2)), np.cos([4, 3]) + np.cos([5, 4]))
    assert state.tolist() == [3, 2]


@pytest.mark.cpu_only
def test_writes_by_numpy_do_not_change_the_second_run():
    buffer = np.zeros(1)

    def function(x):
        for value in (1, 2):
            buffer[0] = value
            x = x + buffer
        filled = ng.zeros(1, "float64")
        np.asarray(filled)[0] = 4
        return ng.sin(x + filled)

    y = recorded(ng.checkpoint(function), x := leaf([0.0]))
    buffer[0] = 100
    y.backward()
    assert_same(x.grad, np.cos([7]), "float32")


@pytest.mark.cpu_only
def test_a_users_kernel_with_state_is_not_run_again():
    counter = itertools.count(1)
    counting = ng.custom_op(lambda x, out: out.fill(next(counter)), out=lambda x: x)
    assert_close64(ng.grad(ng.checkpoint(lambda x: ng.sin(x + counting(x.detach()))))(np.array(0.0)), np.cos(1))


@each_composition
def test_sizes_that_depend_on_data(gradient_of):
    inner = ng.checkpoint(lambda x: ng.sin(x[1:]))
    gradient = gradient_of(lambda x: ng.checkpoint(lambda x: inner(x[x > 0]) ** 2)(x).sum())
    for values, counted in ([1.0, -1, 2, 3], [0, 0, 1, 1]), ([-1.0, 1, 2, -3], [0, 0, 1, 0]):
        assert_close64(gradient(np.array(values)), np.sin(2 * np.array(values)) * counted)


def test_autocast_is_that_of_the_first_run():
    def loss(x, wrap):
        with ng.autocast("bfloat16"):
            return wrap(lambda x: ng.sin(x @ x).sum())(x)

    x = sample(generator("autocast"), (4, 4))
    assert_same(ng.grad(loss)(x, ng.checkpoint), ng.grad(loss)(x, lambda f: f).asnumpy(), ulps=0)


def test_a_compiled_function_stays_compiled_and_its_residuals_are_dropped():
    function, x = ng.jit(lambda x: ng.sin(ng.sin(x)), strict=True), leaf([0.5])
    with ng.profile(show=False) as profile:
        recorded(ng.checkpoint(function), x).backward()
    assert_same(x.grad, np.cos(np.sin([0.5])) * np.cos(0.5), "float32")
    assert {kernel.name: kernel.calls for kernel in profile.kernels}["sin"] == 2  # one fused kernel, run twice


def test_an_array_that_is_kept_from_inside_passes_gradients_on_but_is_no_variable():
    kept, x = [], leaf(np.array(0.5))
    with ng.autograd.record():
        y = ng.checkpoint(lambda x: kept.append(x * x) or ng.sin(kept[0]))(x)
        total = y + kept[0]
    with pytest.raises(RuntimeError, match="inside a checkpoint"):
        ng.autograd.grad(y, kept[0])
    total.backward()
    assert_close64(x.grad, np.cos(0.25) + 1)


each_nesting = pytest.mark.parametrize(
    "wrap",
    [ng.checkpoint, ng.jit, lambda f: ng.jit(ng.checkpoint(f)), lambda f: ng.checkpoint(ng.jit(f))],
    ids=["checkpoint", "jit", "jit of checkpoint", "checkpoint of jit"],
)


@each_nesting
def test_a_result_that_is_used_further_inside_is_no_variable(wrap):
    square, fourth = recorded(wrap(lambda x: (h := x * x, h * h)), leaf([3.0]))
    with pytest.raises(RuntimeError, match="within which it is used further"):
        ng.autograd.grad(fourth, square)
    with ng.autograd.record():
        doubled = 2 * square
    assert ng.autograd.grad(doubled, square).item() == 2


@each_nesting
def test_two_passes_from_results_that_share_nothing(wrap):
    function, x = wrap(lambda x: (x * x, ng.exp(x))), leaf(np.array(0.5))
    square, exponential = recorded(function, x)
    square.backward()
    recorded(function, x)
    exponential.backward()
    assert_close64(x.grad, np.exp(0.5))


@each_nesting
@pytest.mark.parametrize(
    "make",
    [
        lambda: ng.ones((2, 2)),
        lambda: ng.ones((2, 2)).T,
        lambda: ng.ones((2, 3))[:, :2],
        lambda: ng.ones((2, 2))[::-1],
    ],
    ids=["dense", "transposed", "strided", "reversed"],
)
def test_a_reshape_of_state_is_a_view_in_the_second_run_if_it_was_in_the_first(wrap, make):
    def linear(x):
        flat, turned = state.reshape(-1), state.T.reshape(-1)
        flat[0], turned[3] = 9, 7
        y = x * (2 * state) * (flat + 0).reshape(2, 2)
        state[...] = 0
        return y

    x, state = leaf(np.ones((2, 2), "float32")), make()
    y = recorded(wrap(linear), x)
    for _ in range(2):
        y.backward(retain_graph=True)
        assert x.grad.tolist() == y.tolist()


@pytest.mark.cpu_only
def test_the_copy_of_a_numpy_array_keeps_its_order():
    def linear(x):
        doubled = 2 * constant
        doubled.T.reshape(-1)[0] = 9
        return x * doubled

    x, constant = leaf(np.ones((2, 2))), ng.asarray(np.ones((2, 2), order="F"))
    recorded(ng.checkpoint(linear), x).backward()
    assert x.grad.tolist() == [[9, 2], [2, 2]]
