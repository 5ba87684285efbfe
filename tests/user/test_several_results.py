"""Users' operators with several results: of mixed dtypes, partly unused, and inside `jit` and `checkpoint`."""

import math

import numpy as np
import pytest
from support import assert_close64

import numbagrad as ng

X, Y = np.linspace(0.2, 1.9, 5), np.linspace(-1, 1, 5)


def of_numbers(x, y):
    return int(3 * x), math.sin(x) * y, x > 1, x**3 + y


def with_a_list(x, y):
    terms = [x**3, y]
    return int(3 * x), math.sin(x) * y, x > 1, terms[0] + terms[1]


def of_arrays(x, y):
    return (3 * x).astype(np.int64), np.sin(x) * y, x > 1, x**3 + y


def kernel(x, y, *outputs):
    for out, values in zip(outputs, of_arrays(np.asarray(x), np.asarray(y)), strict=True):
        out[...] = values


def vjp(g, out, x, y):
    return g[1] * ng.cos(x) * y + g[3] * 3 * x**2, g[1] * ng.sin(x) + g[3]


FUNCTIONS = {
    "vectorized": ng.elementwise(of_numbers),
    "scalar loop": ng.elementwise(with_a_list),
    "differentiable": ng.differentiable(of_arrays),
    "defvjp": ng.elementwise(of_numbers).defvjp(vjp),
    "custom_op": ng.custom_op(
        kernel, out=lambda x, y: [(x.shape, "int64"), x, (x.shape, bool), x], vjp=vjp, cuda=kernel
    ),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def compiled(function):
    return ng.jit(lambda *arguments: function(*arguments), strict=True)


def checkpointed(function):
    return ng.checkpoint(lambda *arguments: function(*arguments))


def unchanged(function):
    return function


each_nesting = pytest.mark.parametrize(
    ("outer", "inner"),
    [
        (unchanged, unchanged),
        (compiled, unchanged),
        (unchanged, compiled),
        (unchanged, checkpointed),
        (compiled, checkpointed),
    ],
    ids=["eager", "jit of grad", "grad of jit", "checkpoint", "compiled checkpoint"],
)


@pytest.mark.every_device(share=0.3)
@each_function
@pytest.mark.parametrize("wrap", [unchanged, compiled, checkpointed])
def test_results_have_their_own_dtypes_and_memory(function, wrap):
    results = wrap(function)(ng.asarray(X), ng.asarray(Y))
    assert [x.dtype for x in results] == ["int64", "float64", "bool", "float64"]
    for got, want in zip(results, of_arrays(X, Y), strict=True):
        np.testing.assert_allclose(got.asnumpy(), want, rtol=1e-14)
    assert len({id(x._storage) for x in results}) == 4


@pytest.mark.every_device(share=0.3)
@each_function
@each_nesting
def test_gradients_of_some_results(function, outer, inner):
    function, x, y = inner(function), ng.asarray(X), ng.asarray(Y)

    def of_all(x, y):
        count, wave, is_large, cubic = function(x, y)
        return (count * wave + is_large * cubic).sum()

    count, is_large = np.floor(3 * X), X > 1
    x_grad, y_grad = outer(ng.grad(of_all, (0, 1)))(x, y)
    assert_close64(x_grad, count * np.cos(X) * Y + is_large * 3 * X**2)
    assert_close64(y_grad, count * np.sin(X) + is_large)
    assert_close64(outer(ng.grad(lambda x, y: function(x, y)[3].sum()))(x, y), 3 * X**2)


@pytest.mark.every_device(share=0.3)
@each_function
@each_nesting
def test_second_derivatives(function, outer, inner):
    function = inner(function)
    x_grad = ng.grad(lambda x, y: (function(x, y)[1] ** 2).sum())
    by_x, by_y = outer(ng.grad(lambda x, y: x_grad(x, y).sum(), (0, 1)))(ng.asarray(X), ng.asarray(Y))
    assert_close64(by_x, 2 * np.cos(2 * X) * Y**2)
    assert_close64(by_y, 2 * np.sin(2 * X) * Y)


@pytest.mark.parametrize("wrap", [ng.elementwise, ng.differentiable])
def test_a_third_derivative(wrap):
    function = wrap(lambda x: (x > 0, x**5))
    assert_close64(ng.grad(ng.grad(ng.grad(lambda x: function(x)[1])))(np.array(2.0)), 240)


def test_a_complex_function_on_arrays_has_two_derivatives():
    function = ng.differentiable(lambda z, t: (z * z * t, (z * np.conj(z)).real))
    assert ng.gradcheck(function, np.array([1 + 2j, -0.5j]), np.array([0.3, 0.7]), order=2)


@pytest.mark.parametrize("name", ["vectorized", "scalar loop", "differentiable"])
def test_float_results_take_the_precision_of_the_inputs(name):
    results = FUNCTIONS[name](ng.asarray(X, "float16"), ng.asarray(Y, "float16"))
    assert [x.dtype for x in results] == ["int64", "float16", "bool", "float16"]


def test_results_of_all_dtypes_and_their_gradient_fuse_into_one_kernel(capsys):
    def step(x, y):
        (count, wave, is_large, cubic), pullback = ng.vjp(FUNCTIONS["vectorized"], 2 * x, y)
        return count + 1, wave, ~is_large, *pullback((None, cubic, None, wave))

    ng.jit(step).explain(ng.ones(100), ng.ones(100))
    assert "1 kernels" in capsys.readouterr().out


@pytest.mark.every_device
@pytest.mark.parametrize("used", [0, 1])
def test_an_error_is_raised_whichever_result_is_used(used):
    @ng.elementwise
    def roots(x):
        if x < 0:
            raise ValueError("negative")
        return math.sqrt(x), -math.sqrt(x)

    with pytest.raises(ValueError, match="negative"):
        compiled(lambda x: roots(x)[used])(ng.asarray([1.0, -1.0])).asnumpy()


def test_results_whose_sizes_depend_on_the_data():
    split = ng.differentiable(lambda x: (x[x > 0], x[x <= 0]))
    gradient = compiled(ng.grad(lambda x: (split(x)[0] ** 2).sum()))
    assert [gradient(np.array(x)).tolist() for x in ([1.0, -2.0, 3.0], [-1.0, 2.0, -3.0])] == [[2, 0, 6], [0, 4, 0]]


def test_a_checkpoint_does_not_run_a_kernel_with_state_again():
    factors = iter([2.0, 100.0])

    def scale(x, out, factor):
        factor[...] = next(factors)
        out[...] = x * factor

    scaled = ng.custom_op(scale, out=lambda x: [x, x], vjp=lambda g, out, x: g[0] * out[1])
    assert ng.grad(checkpointed(lambda x: (scaled(x)[0] ** 2).sum()))(ng.ones(2)).tolist() == [8, 8]


@pytest.mark.parametrize(
    ("returned", "message"), [(lambda g: (g, g), "must give 1 gradients, not 2"), (lambda g: g[:2], "of shape")]
)
def test_a_custom_vjp_must_fit_the_inputs(returned, message):
    operator = ng.custom_op(lambda x, out: None, out=lambda x: x, vjp=lambda g, out, x: returned(g))
    with pytest.raises(ValueError, match=message):
        ng.grad(lambda x: operator(x).sum())(ng.ones(3))


@pytest.mark.cpu_only
def test_a_custom_operator_takes_a_size_that_depends_on_data():
    doubled = ng.custom_op(lambda x, out: np.multiply(x, 2, out=out), out=lambda x: x, vjp=lambda g, out, x: 2 * g)
    both = ng.value_and_grad(ng.jit(lambda x: doubled(x[x > 0]).sum(), strict=True))
    for values, total, gradient in ([1.0, -2, 3], 8, [2, 0, 2]), ([1.0, 2, 3], 12, [2, 2, 2]):
        assert [each.tolist() for each in both(ng.array(values))] == [total, gradient]
