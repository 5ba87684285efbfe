"""Triangular systems and Cholesky's factorization, at sizes that take several blocks."""

import numpy as np
import pytest
import scipy.linalg
from support import assert_close64, assert_same, generator, linux_only, sample

import numbagrad as ng
from numbagrad import linalg
from numbagrad.ops.linalg import lapack

pytestmark = pytest.mark.every_device(share=0.1)
each_dtype = pytest.mark.parametrize(
    "dtype", ["float64", "complex64", *(pytest.param(each, marks=pytest.mark.nightly) for each in ("f4", "c16"))]
)


@pytest.fixture
def size(device):
    """More than a block of the target, and no multiple of a panel or of a strip."""
    return 275 if device == "cpu" else 37


def triangle(seed, shape, dtype="float64"):
    return (sample(generator(seed), shape, dtype) / shape[-1] + 3 * np.eye(shape[-1])).astype(dtype)


def only(x, lower):
    """With NaN in the triangle that must not be read."""
    mask = np.tri(x.shape[-1], dtype=bool)
    return np.where(mask if lower else mask.T, x, np.nan)


@each_dtype
@pytest.mark.parametrize("lower", [False, True])
def test_solutions(dtype, lower, size):
    a = triangle(1, (2, 1, size, size), dtype)
    for shape in [(size,), (2, size, 19)]:
        b = sample(generator(2), shape, dtype)
        want = scipy.linalg.solve_triangular(a, b, lower=lower)
        assert_same(linalg.solve_triangular(only(a, lower), b, lower), want, dtype, ulps=16, scale=1)


@pytest.mark.parametrize("lower", [False, True])
def test_an_ill_conditioned_triangle_leaves_a_small_residual(lower, size):
    random = generator("ill")
    a = np.linalg.qr(random.normal(size=(size, size)) * np.logspace(0, -14, size) @ random.normal(size=(size, size)))[1]
    a = a.T if lower else a
    b = a @ random.normal(size=(size, 19))
    x = linalg.solve_triangular(a, b, lower).asnumpy()
    assert (abs(a @ x - b) <= 16 * np.finfo(float).eps * (abs(a) @ abs(x))).all()


@each_dtype
def test_cholesky_and_its_gradient(dtype, size):
    factor = np.tril(triangle(3, (2, size, size), dtype))
    x, g = factor @ factor.conj().mT, sample(generator(4), factor.shape, dtype)
    factor = np.linalg.cholesky(x.astype("complex128"))
    half, inverse = (np.tri(size) - np.eye(size) / 2) * (factor.conj().mT @ np.tril(g)), np.linalg.inv(factor)
    want = inverse.conj().mT @ (half + half.conj().mT) @ inverse / 2
    out, pullback = ng.vjp(linalg.cholesky, only(x, True))
    for got, expected in ((out, factor), (pullback(only(g, True))[0], want)):
        assert_same(got, expected if x.dtype.kind == "c" else expected.real, dtype, ulps=16, scale=1)


def test_cholesky_of_an_ill_conditioned_matrix(size):
    points = np.linspace(0, 3, size)
    x = np.exp(-((points[:, None] - points) ** 2)) + 1e-11 * np.eye(size)
    factor = linalg.cholesky(x).asnumpy()
    assert abs(factor @ factor.T - x).max() < 16 * np.finfo(float).eps


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.nightly)])
def test_derivatives(dtype):
    a, b = triangle(5, (2, 3, 3), dtype), sample(generator(6), (3, 2), dtype)
    assert ng.gradcheck(linalg.solve_triangular, a, b, order=2)
    assert ng.gradcheck(lambda a, b: linalg.solve_triangular(a, b, lower=True), a, b[:, 0], order=2)
    x = np.linalg.solve(np.triu(a), b)
    tangent = ng.jvp(linalg.solve_triangular, (a, b), (a * a, b * b))[1]
    assert_same(tangent, np.linalg.solve(np.triu(a), b * b - np.triu(a * a) @ x), ulps=16, scale=1)


def test_compiled_and_batched(size):
    def loss(x, y):
        return (linalg.solve_triangular(linalg.cholesky(x), y, lower=True) ** 2).sum()

    factor, y = triangle(7, (2, size, size)), sample(generator(8), (size,), "float64")
    x = factor @ factor.mT
    weights = np.linalg.solve(x, y)
    values, gradients = ng.jit(ng.vmap(ng.value_and_grad(loss), (0, None)), strict=True)(ng.asarray(x), ng.asarray(y))
    assert_close64(values, weights @ y)
    assert_close64(gradients, -weights[:, :, None] * weights[:, None])


@pytest.mark.cpu_only
def test_results_do_not_depend_on_the_number_of_threads(threads, size):
    factor, results = triangle(9, (size, size)), set()
    for count in (1, 3):
        threads(count)
        out, pullback = ng.vjp(linalg.cholesky, factor @ factor.T)
        outputs = out, *pullback(out), linalg.solve_triangular(factor, out)
        results.add(b"".join(each.asnumpy().tobytes() for each in outputs))
    assert len(results) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, ng.jit(strict=True)], ids=["eager", "compiled"])
def test_errors_name_the_row(wrap, size):
    x = np.eye(size)
    x[size - 2, size - 2] = 0
    with pytest.raises(linalg.LinAlgError, match=f"solve_triangular: .* singular, as element {size - 2} "):
        wrap(lambda x: linalg.solve_triangular(x, x[0]))(ng.asarray(x)).asnumpy()
    with pytest.raises(linalg.LinAlgError, match=f"cholesky: .* not positive definite, .* row {size - 2} "):
        wrap(lambda x: linalg.cholesky(x))(ng.asarray(x)).asnumpy()


def test_shapes_and_dtypes():
    assert_same(linalg.solve_triangular([[2, 1], [9, 1]], [3, 1]), [1, 1], "float32")
    for a, b in [((0, 0), (0,)), ((2, 2), (2, 0)), ((0, 2, 2), (2, 1))]:
        assert linalg.solve_triangular(np.ones(a), np.ones(b)).shape == (*a[:-2], *b)
    for a, b in [((2, 3), (2,)), ((2, 2), (3,)), ((2, 2), ()), ((2, 2, 2), (3, 2, 2))]:
        with pytest.raises(ValueError, match="solve_triangular"):
            linalg.solve_triangular(np.ones(a), np.ones(b))


@linux_only
@pytest.mark.cpu_only
def test_lapack_gets_one_thread_and_numpy_keeps_its_own(monkeypatch):
    get_count, set_count = lapack.thread_controls()
    before, seen, inv = get_count(), [], np.linalg.inv
    monkeypatch.setattr(np.linalg, "inv", lambda x: (seen.append(get_count()), inv(x))[1])
    try:
        set_count(2)
        with pytest.raises(linalg.LinAlgError):
            linalg.inv(np.zeros((2, 2)))
        assert (seen, get_count()) == ([1], 2)
    finally:
        set_count(before)
