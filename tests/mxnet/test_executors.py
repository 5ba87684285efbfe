"""Bound graphs, with loops and branches too, against NumPy."""

import json

import numpy as np
import pytest

from numbagrad import mxnet as mx

nd, sym = mx.nd, mx.sym
X, W = np.array([[1, 2, 3], [4, 5, 7]], "float32"), np.array([[1, 0, -1], [2, 1, 0]], "float32")


@pytest.fixture(autouse=True, params=["first pass", "compiled"])
def each_kind_of_pass(request):
    if request.param == "compiled":
        request.getfixturevalue("compiled_at_once")


def assert_equal(got, want):
    np.testing.assert_allclose(got.asnumpy(), np.asarray(want), rtol=1e-6, strict=False)


def dense(**options):
    executor = sym.FullyConnected(sym.var("x"), num_hidden=2, no_bias=True, name="fc").simple_bind(
        mx.cpu(), x=(2, 3), **options
    )
    executor.copy_params_from({"fc_weight": nd.array(W)})
    return executor


@pytest.mark.parametrize("is_train", [True, False])
def test_passes_write_into_the_same_arrays(is_train):
    executor = dense(grad_req={"x": "write", "fc_weight": "add"})
    (out,) = executor.outputs
    for scale in (1, 2):
        executor.forward(is_train, x=X * scale)
        executor.backward(nd.ones((2, 2)))
    executor.backward({"fc_output": nd.ones((2, 2))})
    assert_equal(out, 2 * X @ W.T)
    assert_equal(executor.grad_dict["x"], np.ones((2, 2)) @ W)
    assert_equal(executor.grad_dict["fc_weight"], 5 * np.ones((2, 2)) @ X)


def test_binding_leaves_an_arrays_own_gradient_alone():
    x, gradient = nd.array(X), nd.zeros((2, 3))
    x.attach_grad()
    executor = (sym.var("x") * 3).bind(mx.cpu(), [x], [gradient])
    with mx.autograd.record():
        (out,) = executor.forward(True)
    executor.backward()
    assert_equal(gradient, np.full((2, 3), 3))
    assert_equal(x.grad, np.zeros((2, 3)))
    assert out._node is None


def test_an_argument_that_no_gradient_reaches_gets_zeros():
    gradients = [nd.ones(2), nd.ones(2)]
    executor = (sym.var("a") + sym.zeros_like(sym.var("b"))).bind(mx.cpu(), [nd.ones(2), nd.ones(2)], gradients)
    executor.forward(True)
    executor.backward(nd.array([5, 6]))
    assert [each.asnumpy().tolist() for each in gradients] == [[5, 6], [0, 0]]


def test_an_output_that_is_an_argument_is_a_copy():
    x = nd.ones(2)
    (out,) = sym.var("x").eval(x=x)
    out[:] = 7
    assert_equal(x, [1, 1])


def test_backward_after_prediction_sees_the_same_random_numbers():
    executor = sym.Dropout(sym.var("x"), mode="always").simple_bind(mx.cpu(), x=(64,))
    (out,) = executor.forward(x=nd.ones(64))
    executor.backward(nd.ones(64))
    assert_equal(executor.grad_dict["x"], out.asnumpy())


def test_states_move_in_training_alone():
    executor = sym.BatchNorm(sym.var("x"), momentum=0.5, name="bn").simple_bind(mx.cpu(), x=(2, 3))
    executor.forward(False, x=X)
    executor.forward(True)
    assert_equal(executor.aux_dict["bn_moving_mean"], X.mean(0) / 2)


def test_a_reshaped_executor_shares_the_weights():
    executor = dense()
    smaller = executor.reshape(x=(1, 3))
    executor.arg_dict["fc_weight"][:] = 2 * W
    assert_equal(smaller.forward(x=X[:1])[0], 2 * X[:1] @ W.T)
    with pytest.raises(mx.MXNetError, match="allow_up_sizing"):
        executor.reshape(x=(3, 3))


def test_a_first_state_gets_the_batch_size():
    state = sym.FullyConnected(sym.ones((0, 3)), sym.var("w"), num_hidden=2, no_bias=True)
    assert_equal((state + sym.var("x")).eval(w=nd.array(W), x=nd.zeros((4, 2)))[0], np.ones((4, 3)) @ W.T)
    with pytest.raises(mx.MXNetError, match="does not follow from the graph"):
        state.eval(w=nd.array(W))


def test_the_monitor_sees_each_output():
    executor, seen = dense(), {}
    executor.set_monitor_callback(seen.__setitem__)
    executor.forward(x=X)
    assert_equal(seen.pop(b"fc_output"), X @ W.T)
    assert not seen


def reloaded(*outputs):
    return sym.load_json(sym.Group(outputs).tojson())


def test_foreach_with_weights_inside_and_a_captured_symbol():
    gain = sym.var("gain") * 2

    def step(row, total):
        total = total + sym.FullyConnected(row, num_hidden=2, no_bias=True, name="fc") * gain
        return total, total

    graph = reloaded(*sym.contrib.foreach(step, sym.var("rows"), sym.zeros((0, 2))))
    executor = graph.simple_bind(mx.cpu(), rows=(2, 1, 3))
    steps, last = executor.forward(True, rows=X[:, None], fc_weight=W, gain=np.ones((1, 2)))
    executor.backward([nd.zeros((2, 1, 2)), nd.ones((1, 2))])
    assert_equal(steps, np.cumsum(2 * X @ W.T, 0)[:, None])
    assert_equal(last, (2 * X @ W.T).sum(0, keepdims=True))
    assert_equal(executor.grad_dict["gain"], last.asnumpy())


def test_a_branch_within_a_while_loop():
    def step(n):
        following = sym.contrib.cond(n % 2, lambda: 3 * n + 1, lambda: n / 2)
        return n, [following]

    steps, (last,) = sym.contrib.while_loop(lambda n: n > 1, step, [sym.var("n")], 7)
    steps, last = reloaded(steps, last).eval(n=nd.array([5]))
    assert_equal(steps[:, 0], [5, 16, 8, 4, 2, 0, 0])
    assert_equal(last, [1])


def test_the_second_versions_loop_lists_its_states_in_order_of_use():
    def step(row, states):
        return [], [states[0] + row, states[1] * row]

    _, states = sym.contrib.foreach(step, sym.var("rows"), [sym.var("sum"), sym.var("product")])
    stored = json.loads(sym.Group(states).tojson())
    loop = stored["nodes"][-1]
    loop["op"], loop["inputs"][1:] = "_npx_foreach", loop["inputs"][:0:-1]
    loop["attrs"] |= {"in_state_locs": "[2, 0]", "in_state_index": "[1, 0]"}
    total, product = sym.load_json(json.dumps(stored)).eval(rows=nd.array(X), sum=nd.zeros(3), product=nd.ones(3))
    assert_equal(total, X.sum(0))
    assert_equal(product, X.prod(0))


@pytest.mark.parametrize("hide", [mx.sym.BlockGrad, lambda loss: loss > 1, lambda loss: loss * 5])
def test_a_loss_gives_its_gradient_once_wherever_it_is(hide):
    x = mx.sym.var("x")
    executor = mx.sym.Group([x + 0, hide(mx.sym.MakeLoss(x * x))]).simple_bind(mx.cpu(), x=(2,))
    executor.arg_dict["x"][:] = mx.nd.array([1, 3])
    for _ in range(2):  # eagerly, and compiled
        assert len(executor.forward(is_train=True)) == 2
        executor.backward()
        assert executor.grad_dict["x"].asnumpy().tolist() == [3, 7]
    executor._forward_backward()
    assert executor.grad_dict["x"].asnumpy().tolist() == [3, 7]
