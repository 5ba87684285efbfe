"""Least squares and the matrix exponential, on matrices that their records do not cover."""

import numpy as np
import pytest
import scipy.linalg
from support import assert_close64, generator

import numbagrad as ng


def matrix(rows, columns, rank, dtype="float64"):
    random = generator(rows, columns, rank)
    left, right = (random.normal(size=(*shape, 2)).view(complex)[..., 0] for shape in ((rows, rank), (rank, columns)))
    return left @ right if dtype == "complex128" else left.real @ right.real


@pytest.mark.nightly
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    "sizes", [(6, 3, 3), (3, 6, 3), (4, 4, 4), (6, 4, 2), (3, 5, 1), (3, 2, 0), (0, 2, 0), (2, 0, 0)]
)
def test_least_squares_of_every_shape_and_rank(sizes, dtype):
    a, b = matrix(*sizes, dtype), matrix(sizes[0], 2, 2, dtype)
    for side in (b, b[:, 0]):
        for got, want in zip(ng.linalg.lstsq(a, side), np.linalg.lstsq(a, side), strict=True):
            np.testing.assert_allclose(got.asnumpy(), want, atol=1e-12, strict=got.ndim > 0)
    if 0 < sizes[2] == min(sizes[:2]):
        assert ng.gradcheck(lambda a, b: ng.concat([x for x in ng.linalg.lstsq(a, b) if x.ndim], None), a, b)


@pytest.mark.nightly
def test_least_squares_has_gradients_at_repeated_singular_values_and_at_a_constant_rank():
    b = matrix(4, 2, 2)
    assert ng.gradcheck(lambda a, b: ng.linalg.lstsq(a, b)[0], np.eye(4, 3), b, order=2)
    assert ng.gradcheck(lambda u, v: ng.linalg.lstsq(u @ v, b, 1e-8)[0], b**2, matrix(2, 3, 2))


def test_an_exponential_and_its_gradient():
    x, direction = matrix(3, 3, 3), matrix(3, 3, 2)
    out, pullback = ng.vjp(ng.linalg.expm, ng.array(x))
    assert_close64(out, scipy.linalg.expm(x))
    assert_close64(pullback(direction)[0], scipy.linalg.expm_frechet(x.T, direction)[1])


def test_exponentials_of_large_and_tiny_norms_in_one_stack():
    turn, decay = np.array([[0, -1.0], [1, 0]]), np.exp(-50)
    cases = [
        (turn * 0, np.eye(2)),
        (turn * 1e-200, [[1, -1e-200], [1e-200, 1]]),
        (turn * 1000, np.cos(1000) * np.eye(2) + np.sin(1000) * turn),
        ([[1, 1e12], [0, -1]], [[np.e, 1e12 * np.sinh(1)], [0, 1 / np.e]]),
        ([[-1e15, 0], [0, 1]], [[0, 0], [0, np.e]]),
        ([[-50, 1], [0, -50]], [[decay, decay], [0, decay]]),
        ([[700, 0], [0, -700]], np.diag(np.exp([700, -700]))),
        ([[np.inf, 0], [0, 1]], np.full((2, 2), np.nan)),
    ]
    x, want = map(np.array, zip(*cases, strict=True))
    np.testing.assert_allclose(ng.linalg.expm(x).asnumpy(), want, rtol=1e-12)
    assert [ng.linalg.expm(np.ones(shape)).shape for shape in [(0, 0), (0, 2, 2)]] == [(0, 0), (0, 2, 2)]


@pytest.mark.nightly
def test_exponentials_have_third_derivatives_at_repeated_eigenvalues():
    assert ng.gradcheck(ng.linalg.expm, np.array([[0.5, 1], [0, 0.5]]), order=3)
