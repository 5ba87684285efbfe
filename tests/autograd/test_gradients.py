"""The tape, the backward pass and the function transformations."""

import collections
import copy
import weakref

import numpy as np
import pytest
from support import assert_same, leaf

import numbagrad as ng
from numbagrad import autograd
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import floating

pytestmark = pytest.mark.every_device(share=0.5)


def backward_of(function, *arguments):
    with autograd.record():
        y = function(*arguments)
    y.backward()


def test_grad_req():
    written, added, ignored = (leaf([1.0, 2.0], request) for request in ("write", "add", "null"))
    buffer = written.grad
    for _ in range(2):
        backward_of(lambda: written * added * ignored * written)
    assert written.grad is buffer
    assert (written.grad.tolist(), added.grad.tolist(), ignored.grad) == ([2, 16], [2, 16], None)
    with pytest.raises(ValueError, match="grad_req"):
        written.attach_grad("append")


def test_a_leaf_that_is_not_reached_keeps_its_gradient():
    a, b = leaf([1.0]), leaf([2.0])
    backward_of(lambda: a * b)
    backward_of(lambda: a * 5)
    assert (a.grad.item(), b.grad.item()) == (5, 1)


def test_head_gradients():
    x = leaf(np.array([1, 2], "float16"))
    with autograd.record():
        y, z = x * x, x.sum()
    with pytest.raises(ValueError, match=r"head gradient has shape \(3,\).*\(2,\)"):
        y.backward(ng.ones(3))
    y.backward([10, 100], retain_graph=True)
    assert_same(x.grad, [20, 400], "float16")
    autograd.backward([y, z], [None, 0.5])
    assert_same(x.grad, [2.5, 4.5], "float16")


def test_a_head_gradient_that_is_one_of_the_gradients():
    a, b = leaf([0.0, 0.0]), leaf([0.0, 0.0])
    a.grad[:] = b.grad[:] = [1, 2]
    for given in (a.grad, b.grad):
        want = given.tolist()
        with autograd.record():
            y = a[::-1] + b[::-1] if given is a.grad else a + a + b
        y.backward(given)
        assert b.grad.tolist() == (want[::-1] if given is a.grad else want)


def test_modes():
    x = leaf([3.0])
    assert (autograd.is_recording(), autograd.is_training()) == (False, False)
    with autograd.record():
        with autograd.pause():
            assert (autograd.is_recording(), autograd.is_training()) == (False, False)
            constant = x * x
        with autograd.predict_mode():
            assert (autograd.is_recording(), autograd.is_training()) == (True, False)
        assert autograd.is_training()
        y = constant * x + x.detach() * x + ng.stop_gradient(x)
    y.backward()
    assert x.grad.item() == 12
    with pytest.raises(RuntimeError, match="not recorded"):
        constant.backward()


def test_a_second_backward_needs_retain_graph():
    x = leaf([3.0])
    with autograd.record():
        y = x * x
        z = y + x
    y.backward()
    for attempt in (y.backward, z.backward, lambda: autograd.grad(z, x)):
        with pytest.raises(RuntimeError, match="retain_graph"):
            attempt()
    assert x.grad.item() == 6


def test_attach_grad_cuts_the_graph():
    x = leaf([3.0])
    with autograd.record():
        middle = x * x
        middle.attach_grad()
        y = middle * x
    y.backward()
    assert (x.grad.item(), middle.grad.item()) == (9, 3)


def test_a_chain_of_100000_operators():
    x = leaf(np.array([1.0]))
    for differentiate in (False, True):  # dropping the chain must not recurse either
        with autograd.record():
            y = x
            for _ in range(100_000):
                y = y * 1.00001
        if differentiate:
            y.backward()
    np.testing.assert_allclose(x.grad.item(), 1.00001**100_000, rtol=1e-10)


def test_saved_arrays_are_freed_as_backward_goes():
    alive_when_reached = []

    def report(g):
        alive_when_reached.append([reference() is not None for reference in references])
        return g

    @pointwise(floating, report)
    def probe(x):
        return x

    x, references = leaf([0.5]), []
    with autograd.record():
        y = x
        for _ in range(3):
            y = ng.exp(probe(y))
            references.append(weakref.ref(y._storage))
        y = y.sum()
    y.backward()
    assert alive_when_reached == [[True, True, False], [True, False, False], [False, False, False]]


def test_only_what_a_wanted_gradient_needs_is_saved():
    with autograd.record():
        middle = leaf([1.0]) + 1
        reference = weakref.ref(middle._storage)
        y = middle * ng.array([2.0])
    del middle
    assert reference() is None
    y.backward()


@pytest.mark.cpu_only  # as NumPy shares the memory
@pytest.mark.parametrize(
    "overwrite",
    [
        lambda data, x, y: x.__setitem__(0, 9),
        lambda data, x, y: x[::-1].__imul__(2),
        lambda data, x, y: x.__setitem__([1], 9),
        lambda data, x, y: y.detach().__setitem__(..., 0),
        lambda data, x, y: ng.asarray(data[1:]).__iadd__(1),
        lambda data, x, y: ng.asarray(np.asarray(y)).__iadd__(1),
        lambda data, x, y: ng.from_dlpack(data[1:]).__iadd__(1),
        lambda data, x, y: ng.from_dlpack(np.asarray(y)).__iadd__(1),
        lambda data, x, y: x.real.__iadd__(1),
    ],
)
def test_overwriting_what_backward_needs_is_an_error(overwrite):
    data = np.array([1, 2], "float32")
    w, x = leaf([0.5, 0.25]), ng.asarray(data)
    with autograd.record():
        y = ng.exp(w * x)
    overwrite(data, x, y)
    with pytest.raises(RuntimeError, match="overwritten"):
        y.backward()
    assert not w.grad.any()


def test_writes_to_recorded_arrays():
    x = leaf([1.0, 2.0])
    with autograd.record():
        y = same = x * x
        y += x
        total, first = ng.zeros(2), ng.zeros(1)
        total += y
        first[:1] = [y[0]]
    total.backward()
    assert (same.tolist(), first.tolist(), x.grad.tolist()) == ([2, 6], [2], [3, 5])
    x -= 0.5 * x.grad
    backward_of(lambda: x * x)
    assert x.grad.tolist() == [-1, -1]


def test_half_gradients_add_up_in_float32():
    x = leaf(np.ones(2, "float16"))
    backward_of(lambda: sum((x.astype("float32") for _ in range(3000)), start=x[np.zeros(2600, int)].sum()))
    assert x.grad.tolist() == [3000 + 2 * 2600, 3000]


def test_ties_share_the_gradient():
    assert ng.grad(ng.max)(ng.array([7.0, 2, 7])).tolist() == [0.5, 0, 0.5]
    assert ng.grad(lambda x: ng.maximum(x, 0).sum())(ng.array([-1.0, 0, 1])).tolist() == [0, 0.5, 1]


def test_gradients_at_awkward_points():
    x = ng.array([0.0, 4.0])
    assert ng.grad(lambda x: ng.sqrt(ng.where(x > 0, x, 0)).sum())(x).tolist() == [0, 0.25]
    assert ng.grad(lambda x: (x**0 + x**2 + abs(x) + ng.nn.relu(x)).sum())(x).tolist() == [0, 10]
    assert ng.grad(lambda x: (x ** ng.array([0, 2], "uint8")).sum())(x).tolist() == [0, 8]
    assert ng.grad(lambda y: (0.0**y).sum())(x + 1).tolist() == [0, 0]
    assert_same(ng.grad(lambda y: 0.1**y)(np.float64(2)), np.log(0.1) * 0.1**2)


def test_a_negative_base_with_a_complex_exponent():
    assert ng.gradcheck(lambda x, z: x**z + (-2.0) ** z, np.array([-2.0]), np.array([0.5 + 0.3j]), order=2)


def test_the_gradient_can_be_scaled_cleared_and_copied():
    x = leaf([1.0, 2.0], "add")
    backward_of(lambda: x * x)
    x.grad *= 0.5
    clone = copy.deepcopy(x)
    x.grad = None
    backward_of(lambda: clone + x)
    assert (x.grad.tolist(), clone.grad.tolist()) == ([1, 1], [2, 3])


def test_nested_containers_and_argnums():
    pair = collections.namedtuple("pair", "weight bias")

    def loss(parameters, x, scale):
        return (parameters["layer"].weight * x + parameters["layer"].bias).sum() * scale, {"x": x * 2}

    parameters = {"layer": pair(ng.array([1.0, 2.0]), 0.5), "unused": [ng.ones(2, "float16"), None]}
    (value, aux), (gradients, by_x) = ng.value_and_grad(loss, (0, 1), has_aux=True)(
        parameters, np.array([3, 4]), scale=2
    )
    assert (value.item(), aux["x"].tolist()) == (24, [6, 8])
    assert (gradients["layer"].weight.tolist(), gradients["layer"].bias.item(), gradients["unused"][1]) == (
        [6, 8],
        4,
        None,
    )
    assert_same(gradients["unused"][0], [0, 0], "float16")
    assert_same(by_x, [0, 0], "int64")


def test_gradients_have_memory_of_their_own():
    a, b = ng.grad(lambda a, b: (a + b).sum(), (0, 1))(ng.ones(2), ng.ones(2))
    a += 1
    assert (a.tolist(), b.tolist()) == ([2, 2], [1, 1])


def test_vjp():
    out, pullback = ng.vjp(lambda x: {"square": x * x, "log": ng.log(x)}, ng.array([0.0, 2.0]))
    assert out["square"].tolist() == [0, 4]
    for scale in (1, 3):
        assert pullback({"log": None, "square": ng.full(2, scale)})[0].tolist() == [0, 4 * scale]
    with pytest.raises(ValueError, match="nested"):
        pullback(ng.ones(2))


def test_any_order():
    function, x = (lambda x: x**5 + ng.exp(2 * x)), np.float64(0.5)
    for want in (5 * x**4 + 2 * np.e, 20 * x**3 + 4 * np.e, 60 * x**2 + 8 * np.e, 120 * x + 16 * np.e):
        function = ng.grad(function)
        assert_same(function(x), want)


def test_nested_derivatives_by_one_array_stay_apart():
    assert ng.grad(lambda x: x * ng.grad(lambda y: x + y)(x))(3.0).item() == 1
    assert ng.grad(lambda x: x * ng.grad(lambda y: x * y)(x))(3.0).item() == 6


def test_grad_leaves_attached_gradients_alone_unless_recorded():
    w = leaf(3.0)
    derivative = ng.grad(lambda x: w * w * x)
    assert (derivative(1.0).item(), w.grad.item()) == (9, 0)
    backward_of(derivative, 1.0)
    assert w.grad.item() == 6


def test_a_gradient_penalty():
    x, w = leaf(np.array([0.5, -1.0])), leaf(np.array([2.0, 0.3]))
    with autograd.record():
        derivative = autograd.grad(ng.tanh(x * w), x, create_graph=True)
    derivative.backward()
    t = np.tanh([1.0, -0.3])
    assert_same(w.grad, (1 - t * t) * (1 - 2 * np.array([1.0, -0.3]) * t), ulps=16)


def test_overlapping_and_repeated_slices():
    gradient = ng.grad(lambda x: sum(x[k : k + 30].sum() for k in range(11)) + x[::-1][0] + x.sum())(ng.ones(40))
    assert gradient.tolist() == (np.convolve(np.ones(11), np.ones(30)) + 1 + (np.arange(40) == 39)).tolist()


def test_a_list_of_recorded_arrays_keeps_its_gradients():
    assert ng.grad(lambda x: ng.asarray([[x[0], 2.0], collections.deque([x[1] * x[0], x[1]])]).sum())(
        ng.array([2.0, 3.0])
    ).tolist() == [
        4,
        3,
    ]


def test_grad_needs_a_real_scalar():
    for function in (lambda x: x, lambda x: x.sum() * 1j, lambda x: (x.sum(), 1), lambda x: x.sum().item()):
        with pytest.raises(TypeError, match="scalar"):
            ng.grad(function)(ng.ones(2))
    assert not autograd.is_recording()


def test_gradcheck_finds_wrong_gradients():
    x = np.array([0.5, 1.5])
    with pytest.raises(AssertionError, match="derivative 1 by array 1"):
        ng.gradcheck(lambda a, b: a * b * b.detach(), x, x)

    @pointwise(floating, lambda g, x: g * 2 * x.detach())
    def wrong_twice(x):
        return x * x

    assert ng.gradcheck(wrong_twice, x)
    with pytest.raises(AssertionError, match="derivative 2"):
        ng.gradcheck(wrong_twice, x, order=2)
