"""`elementwise`, `differentiable`, `implicit` and `custom_op`."""

import cmath
import ctypes
import math
import re
import types

import numba
import numpy as np
import pytest
import routines
import scipy.optimize
import scipy.special
import scipy.stats
from support import DTYPES, assert_close64, assert_same, each_way, generator, kind, run_python, sample, widened

import numbagrad as ng
from numbagrad.cuda import driver
from numbagrad.cuda.gpu import gpu_named


def gradients(function, *inputs):
    return ng.grad(lambda *xs: function(*xs).sum(), tuple(range(len(inputs))))(*map(np.asarray, inputs))


def derivative(function, x):
    return ng.grad(lambda x: function(x).sum())(x)


def second_derivative(function, x):
    return derivative(lambda x: derivative(function, x), x)


X = np.linspace(0.1, 2.9, 37)


@pytest.mark.every_device
def test_a_newton_solver():
    kepler, e = ng.elementwise(routines.kepler), np.linspace(0, 0.8, 37)
    angle, steps, converged = root = kepler(X, e)
    assert (root._fields, steps.dtype, converged.dtype) == (("value", "steps", "converged"), "int64", "bool")
    assert converged.all()
    assert len(set(steps.tolist())) > 2
    assert_close64(angle - ng.asarray(e) * ng.sin(angle), X)
    denominator = 1 - e * np.cos(angle.asnumpy())
    mean_grad, eccentricity_grad = gradients(lambda m, e: kepler(m, e).value, X, e)
    assert_close64(mean_grad, 1 / denominator)
    assert_close64(eccentricity_grad, np.sin(angle.asnumpy()) / denominator)
    assert_close64(second_derivative(lambda m: kepler(m, e).value, X), -e * np.sin(angle.asnumpy()) / denominator**3)


@pytest.mark.every_device(share=0.5)
@pytest.mark.parametrize(
    ("routine", "value", "first", "second"),
    [
        (routines.bessel, scipy.special.j0, lambda x: -scipy.special.j1(x), lambda x: scipy.special.jvp(0, x, 2)),
        (routines.odd_cube, lambda x: x**3, lambda x: 3 * x**2, lambda x: 6 * x),
        (routines.normal_cdf, scipy.stats.norm.cdf, scipy.stats.norm.pdf, lambda x: -x * scipy.stats.norm.pdf(x)),
        (routines.polynomial, *(np.polynomial.Polynomial(routines.HORNER).deriv(k) for k in range(3))),
        (routines.chebyshev, *(np.polynomial.Chebyshev.basis(5).deriv(k) for k in range(3))),
        (
            lambda x: math.lgamma(x),
            scipy.special.gammaln,
            scipy.special.digamma,
            lambda x: scipy.special.polygamma(1, x),
        ),
    ],
    ids=["series", "recursion", "ufunc", "tuple", "list", "lgamma"],
)
def test_two_derivatives(routine, value, first, second):
    function, x = ng.elementwise(routine), X - 1.45
    assert_close64(function(x), value(x))
    assert_close64(derivative(function, x), first(x))
    assert_close64(second_derivative(function, x), second(x))


@pytest.mark.every_device
@each_way
def test_an_option_price(prepare):
    price, spot = ng.elementwise(routines.option_price), 80 + 10 * X
    delta, vega = prepare(ng.grad(lambda s, v: price(s, 100, 0.03, v, kind=2).sum(), (0, 1)))(spot, np.array(0.2))
    above = (np.log(spot / 100) + 0.03) / 0.2 + 0.1
    assert_close64(delta, scipy.stats.norm.cdf(above) - 1)
    assert_close64(vega, (spot * scipy.stats.norm.pdf(above)).sum())
    with pytest.raises(ValueError, match=r"^the volatility must be positive$"):
        prepare(lambda v: price(90.0, 100, 0.03, v, 1))(np.linspace(1, -1e-9, 50_000)).asnumpy()


@pytest.mark.every_device
def test_a_piecewise_potential_a_table_and_a_tree_of_calls():
    r = X[8:]
    want = np.select([r < 1, r < 2], [36 * (r**-7 - r**-13), 7.5 * np.abs(2 - r) ** 1.5])
    assert_close64(derivative(lambda r: ng.elementwise(routines.potential)(r, 3), r), want)
    assert_close64(gradients(ng.elementwise(routines.quadrature), 0.7, X)[1], np.exp(-0.7 * X))
    counts, x = np.arange(37) % 5, X / 3
    want = [routines.fibonacci_like(each + 1e-30j, n).imag * 1e30 for each, n in zip(x, counts, strict=True)]
    assert_close64(derivative(lambda x: ng.elementwise(routines.fibonacci_like)(x, counts), x), want)


def complex_step(function, inputs, position):
    """The Jacobian of the flattened outputs."""
    x, rows = np.asarray(inputs[position]), []
    for step in np.eye(x.size):
        moved = [np.array(each, complex)[()] if np.asarray(each).dtype.kind == "f" else each for each in inputs]
        moved[position] = x + 1e-30j * step.reshape(x.shape)
        result = function(*moved)
        rows.append(np.concatenate([np.ravel(part) for part in (result if isinstance(result, tuple) else [result])]))
    return np.array(rows).imag.T * 1e30


@pytest.mark.parametrize(
    ("routine", "inputs"),
    [
        (routines.runge_kutta, (np.array([1.0, 0.2]), np.array(0.3), 8)),
        (routines.american_put, (np.array(95.0), np.array(0.25), 30)),
        (routines.diffused, (np.sin(np.arange(6.0)), np.array(0.2))),
        (routines.orbit, (np.array([1.0, 0.2, -0.3]), np.array([0.1, 0.9, 0.4]))),
        (routines.running, (np.array([0.5, 0.0, -1.5, 2.0]),)),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
@pytest.mark.sampled(2)
def test_routines_on_arrays(routine, inputs):
    function, before = ng.differentiable(routine, in_place=False), [np.copy(x) for x in inputs]

    def flat(*inputs):
        result = function(*inputs)
        return ng.concat([ng.reshape(part, -1) for part in (result if isinstance(result, tuple) else [result])])

    for position in [k for k, x in enumerate(inputs) if isinstance(x, np.ndarray)]:
        want = complex_step(routine, inputs, position)
        assert_close64(ng.jacobian(flat, position)(*inputs).reshape(want.shape), want)
    np.testing.assert_equal(inputs, tuple(before))
    loss = ng.value_and_grad(lambda *inputs: (flat(*inputs) ** 2).sum())
    for got, want in zip(ng.jit(loss, strict=True)(*inputs), loss(*inputs), strict=True):
        assert_close64(got, want.asnumpy())


softened = ng.elementwise(lambda x, shift=1: math.exp(-0.5 * x * x) + shift)


@pytest.mark.every_device(share=0.3)
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind != "c"], ids=str)
def test_every_dtype_whatever_the_literals(dtype):
    x = sample(generator(dtype), (3, 19), dtype).T
    assert_same(
        softened(x), np.exp(-0.5 * widened(x).astype(float) ** 2) + 1, dtype if kind(dtype) == "f" else "float32"
    )


@pytest.mark.every_device
def test_complex_numbers_as_inputs_and_intermediates():
    def wave(z, t):
        return cmath.exp(1j * t) * z * abs(z), (z * np.conj(z)).real

    inputs = sample(generator(0), (3,), "complex128"), sample(generator(1), (3,), "float64")
    assert ng.gradcheck(lambda z, t: sum(ng.elementwise(wave)(z, t)), *inputs, order=2)


def test_float32_is_vectorized_and_fused(capsys):
    ng.jit(lambda x: (softened(2 * x) * x).sum()).explain(ng.ones(100))
    assert "1 kernels" in capsys.readouterr().out
    assert ng.elementwise(routines.bessel)(ng.ones(3, "float16")).dtype == "float16"


def test_lanes_without_data_neither_loop_nor_raise():
    doublings = ng.elementwise(routines.doublings)
    assert doublings(ng.asarray([1.0, 30.0, 200.0])).tolist() == [7, 2, 0]
    with pytest.raises(AssertionError):
        doublings(ng.asarray([1.0, 0.0]))


def test_kinks_and_infinite_derivatives():
    def signed_root(x, unused):
        sign, x = (-1 if x < 0 else 1), abs(x)
        return sign * x + max(math.sqrt(unused), 1.0)

    assert [g.tolist() for g in gradients(ng.elementwise(signed_root), [-1.0, 0.0, 1.0], 0.0)] == [[1, 1, 1], 0]


@pytest.mark.parametrize("wrap", [ng.elementwise, ng.differentiable])
def test_a_bad_index_is_an_error_not_a_crash(wrap):
    function = wrap(lambda k: routines.GAUSS[k, 0])
    assert function(np.array(-1)).item() == np.float32(routines.GAUSS[-1, 0])
    with pytest.raises(IndexError):
        function(np.array(10**9))


def test_endless_recursion_is_an_error():
    with pytest.raises(RecursionError, match="fibonacci_like"):
        ng.elementwise(routines.fibonacci_like)(0.5, 10**6)


@pytest.mark.parametrize("wrap", [ng.elementwise, ng.differentiable])
def test_the_derivative_of_a_bisection_by_check_defvjp_and_implicit(wrap):
    a, want = np.array(2.0), 2 ** (-2 / 3) / 3
    assert ng.grad(wrap(routines.bisected_root))(a).item() == 0
    with pytest.raises(
        ValueError, match=r"bisected_root by its input 0 is 0 at 2, but finite differences give 0\.2099"
    ):
        ng.grad(wrap(routines.bisected_root, check=True))(a)
    assert_close64(
        ng.grad(wrap(check=True)(routines.bisected_root).defvjp(lambda g, out, a: g / (3 * out**2)))(a), want
    )
    solved = ng.implicit(lambda root, a: root**3 - a)(wrap(routines.bisected_root, check=True))
    assert_close64(ng.grad(solved)(a), want)
    assert_close64(ng.hessian(solved)(a), -want / 3)
    assert_close64(ng.grad(wrap(lambda a: 2 * solved(a)))(a), 2 * want)
    assert_close64(ng.grad(wrap(routines.bessel, check=True))(a), -scipy.special.j1(2))


def test_an_implicit_system():
    @ng.implicit(lambda x, matrix, b: matrix @ x - b)
    @ng.differentiable
    def jacobi(matrix, b):
        x = np.zeros_like(b)
        while np.abs(matrix @ x - b).max() > 1e-14:
            x += (b - matrix @ x) / np.diag(matrix)
        return x

    matrix = np.array([[4.0, 1.0], [-2.0, 3.0]])
    assert_close64(ng.jacobian(jacobi, 1)(matrix, np.zeros(2)), np.linalg.inv(matrix))


SETTINGS = types.SimpleNamespace(scale=2)


def uses_a_dict(x):
    return {"a": x, "b": "text"}["a"]


def uses_an_object(x):
    return x * SETTINGS.scale


def passes_as_bits(x):
    return np.array([x]).view(np.int64).view(np.float64)[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (uses_a_dict, "a dict of several types is not supported"),
        (lambda x: 1 + uses_an_object(x), "cannot compile"),
        (passes_as_bits, "no derivative is known for .view()"),
        (lambda x: np.percentile(np.array([x, 2.0]), 30), "no derivative is known for percentile"),
    ],
)
def test_what_cannot_be_done_is_a_short_error_with_the_users_line(function, message):
    with pytest.raises(TypeError, match=re.escape(message)) as caught:
        ng.grad(ng.differentiable(function))(np.array(1.0))
    assert re.search(r"test_decorators.py:\d+ \(`.*`\)", str(caught.value))
    assert len(str(caught.value)) < 700


def test_no_cast_or_store_drops_a_derivative():
    def stored(x):
        narrow = np.zeros(2, np.float32)
        narrow[1] = np.float64(float(x)) * np.percentile(np.ones(3), 30)
        return narrow.astype(np.float64).max()

    assert ng.grad(ng.differentiable(stored))(np.array(1.5)).item() == 1


def test_functions_as_arguments():
    def twice(function, x, arguments=()):
        return function(function(x, *arguments), *arguments)

    assert ng.grad(ng.differentiable(twice), 1)(lambda x, a: a * x, np.array(1.0), (3.0,)).item() == 9
    assert ng.elementwise(twice)(routines.odd_cube, np.array([2.0])).item() == 512


@each_way
@pytest.mark.parametrize("wrap", [ng.elementwise, ng.differentiable])
def test_no_change_leaves_a_stale_kernel(wrap, prepare):
    module, offset = types.ModuleType("settings"), 0.0
    exec("import numpy\nscale, table = 2.0, numpy.zeros(2)\ndef inner(x): return scale * x + table[1]", vars(module))
    function = wrap(lambda x: module.inner(x) + offset)
    run = prepare(lambda x: function(x))
    seen = [run(np.array(1.0)).item()]
    for change in (
        "scale = 3.0",
        "table[1] = 10",
        "def inner(x): return -x",
        "inner.__code__ = (lambda x: 7 * x).__code__",
    ):
        exec(change, vars(module))
        seen.append(run(np.array(1.0)).item())
    offset = 0.5
    assert [*seen, run(np.array(1.0)).item()] == [2, 3, 13, -1, 7, 7.5]


@pytest.mark.nightly
def test_the_next_process_needs_no_source_and_compiles_only_what_changed():
    source = """
        import sys, math, numpy as np, numbagrad as ng
        factor = float(sys.argv[1])
        x = np.array([0.0, 0.0])
        wave = ng.elementwise(lambda x: factor * math.sin(x))
        print(ng.grad(lambda x: wave(x).sum())(x)[0].item(), "numba" in sys.modules)
        print(ng.grad(ng.differentiable(lambda x: factor * np.sin(x).sum()))(x)[0].item())
        print(any(each.compiled for each in ng.specializations()))
    """
    run_python(source, 2)
    assert run_python(source, 2).split() == ["2.0", "False", "2.0", "False"]
    assert run_python(source, 3).split()[::2] == ["3.0", "3.0"]


def test_the_original_is_left_alone():
    original = numba.njit(lambda x: 2 * x)
    ng.elementwise(original)(ng.ones(2))
    assert (original.signatures, original(3)) == ([], 6)


@numba.njit("void(float64[:, ::1], float64, float64[::1], int64[::1])")
def row_peaks(x, scale, peaks, places):
    for row in range(len(x)):
        places[row] = np.argmax(x[row])
        peaks[row] = scale * x[row, places[row]]


peaks = ng.custom_op(
    row_peaks,
    out=lambda x, scale: [(x.shape[:1], x.dtype), (x.shape[:1], "int64")],
    vjp=lambda g, out, x, scale: (ng.nn.one_hot(out[1], x.shape[1], x.dtype) * g[0][:, None] * scale, None),
)


@pytest.mark.parametrize("prepare", [lambda f: f, ng.jit(strict=True), lambda f: hybridized(f)])
def test_a_custom_operator(prepare):
    function, x = prepare(lambda x: peaks(x + 1, 2.0)), np.array([[1.0, 5.0], [4.0, 3.0]])
    assert [each.tolist() for each in function(x)] == [[12, 10], [1, 0]]
    assert ng.grad(lambda x: (function(x)[0] ** 2).sum())(x).tolist() == [[0, 48], [40, 0]]


def hybridized(function):
    block = ng.gluon.nn.HybridLambda(function)
    block.hybridize()
    return block


def test_a_custom_operator_copies_nothing_and_names_what_it_lacks():
    seen, x = [], ng.ones(3)
    operator = ng.custom_op(lambda x, out: seen.extend([x, out]), out=lambda x: x)
    out = operator(x)
    assert np.shares_memory(seen[0], np.asarray(x))
    assert np.shares_memory(seen[1], np.asarray(out))
    with pytest.raises(RuntimeError, match="give custom_op a `vjp`"):
        ng.grad(lambda x: operator(x).sum())(x)
    with pytest.raises(ValueError, match="no kernel for cpu"):
        ng.custom_op(cuda=print, out=lambda x: x)(x)


@pytest.mark.cuda
@pytest.mark.parametrize("has_own_stream", [False, True])
def test_a_custom_operator_on_a_gpu_runs_between_our_kernels(stand_in, has_own_stream):
    if stand_in is None:
        from numbagrad.cuda.numba_cuda import cuda

        @cuda.jit
        def kernel(x, out):
            if cuda.grid(1) < out.size:
                out[cuda.grid(1)] = x[cuda.grid(1)]

        copy = (lambda x, out: kernel[256, 32, cuda.stream()](x, out)) if has_own_stream else kernel
    else:  # Numba's launcher needs the real driver, so put a copy in the stream, as it would a kernel
        with gpu_named("cuda:0"):
            stream = driver.returned(driver.call.cuStreamCreate, driver.CU_STREAM_DEFAULT) if has_own_stream else 1

        def copy(x, out):
            to, source = (stand_in._host(each.__cuda_array_interface__["data"][0], 12, 0) for each in (out, x))
            stand_in._stream(stream).add(lambda: ctypes.memmove(to, source, 12))

    operator = ng.custom_op(cuda=copy, out=lambda x: x, vjp=lambda g, out, x: g)
    value, gradient = ng.value_and_grad(lambda x: (operator(2 * x) ** 2).sum())(ng.ones(3, device="cuda:0"))
    assert (value.item(), gradient.tolist()) == (12, [8, 8, 8])
