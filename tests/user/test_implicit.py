"""`implicit` with complex unknowns, and with results beside the solution, from Python and from compiled code."""

import numpy as np
import pytest
from support import assert_close64, each_way

import numbagrad as ng

X = np.array([1.0, 2.0, -0.5, 0.3])


def response(force):
    z = force
    for _ in range(300):
        z = 0.5 * z + 0.5 * force / (1 + 0.5 * np.abs(z) ** 2 + 0.3j)
    return z


def balance(z, force):
    return (1 + 0.5 * np.abs(z) ** 2 + 0.3j) * z - force


def one_unknown(solve):
    return lambda x: (solve(x[0] + 1j * x[1]) * (x[2] + 1j * x[3])).real


def two_unknowns(solve):
    return lambda x: (solve(x[:2] + 1j * x[2:]) * (x[1:3] + 2j)).real.sum()


@pytest.mark.parametrize(
    ("loss", "wrap"),
    [(one_unknown, ng.elementwise), pytest.param(two_unknowns, ng.differentiable, marks=pytest.mark.nightly)],
)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_residual_that_is_not_holomorphic(loss, wrap, is_compiled):
    plain, ours = loss(response), loss(ng.implicit(balance)(wrap(response)))
    want = np.array([plain(X + step) - plain(X - step) for step in 1e-5 * np.eye(4)]) / 2e-5
    ours = ng.differentiable(ours) if is_compiled else ours
    np.testing.assert_allclose(ng.grad(ours)(X).asnumpy(), want, atol=1e-8)
    np.testing.assert_allclose(ng.jvp(ours, (X,), (X,))[1].item(), want @ X, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_the_scale_of_a_complex_residual_does_not_matter(scale):
    halved = ng.implicit(lambda z, a: scale * (2 * z - a))(lambda a: a / 2)
    assert ng.grad(lambda a: halved(a).real)(np.complex64(1 + 1j)).item() == pytest.approx(0.5, rel=1e-6)


@ng.implicit(lambda y, a: y**3 - a)
def cube_root(a):
    y = a
    for _ in range(60):
        y -= (y**3 - a) / (3 * y * y)
    return y, a * y, 60


@each_way
def test_only_the_solution_has_a_gradient(prepare):
    eight = np.float64(8)
    assert_close64(prepare(ng.grad(lambda a: cube_root(a)[0]))(eight), np.float64(1 / 12))
    with pytest.raises(ValueError, match="only the first result"):
        prepare(ng.grad(lambda a: cube_root(a)[1]))(eight)


@pytest.mark.parametrize("wrap", [lambda f: f, ng.differentiable], ids=["from Python", "compiled"])
def test_the_tangents_of_other_results_are_nan(wrap):
    solution, other = ng.jvp(wrap(lambda a: cube_root(a)[:2]), (np.float64(8),), (np.float64(1),))[1]
    assert_close64(solution, np.float64(1 / 12))
    assert np.isnan(other.item())


def test_in_compiled_code_a_gradient_through_another_result_is_nan():
    both = ng.differentiable(lambda a: cube_root(a)[:2])
    assert_close64(ng.grad(lambda a: both(a)[0])(np.float64(8)), np.float64(1 / 12))
    assert np.isnan(ng.grad(lambda a: both(a)[1])(np.float64(8)).item())
