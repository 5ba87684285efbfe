"""`jacobian`, `hessian`, `jvp` and `scipy_objective`."""

import numpy as np
import pytest
import scipy.optimize
from support import assert_close64, each_way, generator

import numbagrad as ng


def test_the_hessian_of_a_function_on_arrays():
    rosenbrock = ng.differentiable(lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))
    x = np.array([0.5, -1.0, 2.0])
    assert_close64(ng.hessian(rosenbrock)(x), scipy.optimize.rosen_hess(x))
    assert_close64(ng.jvp(rosenbrock, (x,), (x,))[1], scipy.optimize.rosen_der(x) @ x)
    found = scipy.optimize.minimize(ng.scipy_objective(rosenbrock), x, jac=True, method="L-BFGS-B")
    np.testing.assert_allclose(found.x, 1, atol=1e-4)


def test_jacobians_are_nested_as_outputs_and_arguments():
    a, b = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 3.0])
    found = ng.jacobian(lambda a, b: {"product": a @ b, "nothing": b[:0]}, (0, 1))(a, b)
    assert_close64(found["product"][0], np.einsum("ij,k->ijk", np.eye(2), b))
    assert_close64(found["product"][1], a)
    assert found["nothing"][0].shape == (0, 2, 3)
    value, rate = ng.jvp(lambda a, b: ng.sin(a) * b, (a, b), (a, b))
    assert_close64(value, np.sin(a) * b)
    assert_close64(rate, (np.cos(a) * a + np.sin(a)) * b)


@each_way
@pytest.mark.parametrize("jacobian", [ng.jacobian, ng.jacfwd, ng.jacrev])
@pytest.mark.parametrize("rows", [1, 7])
def test_both_directions(prepare, jacobian, rows):
    w, x = generator(rows).normal(size=(rows, 3)), np.array([0.5, -1, 2])
    assert_close64(prepare(jacobian(lambda x: ng.sin(w @ x)))(x), np.cos(w @ x)[:, None] * w)


def test_the_number_of_operators_does_not_grow_with_the_size(capsys):
    lines = []
    for size in (20, 200):
        ng.jit(ng.hessian(lambda x: ng.sin(x).prod())).explain(ng.ones(size))
        lines.append(len(capsys.readouterr().out.splitlines()))
    assert lines[1] < 2 * lines[0]


def test_a_large_jacobian_is_taken_in_parts(monkeypatch):
    monkeypatch.setattr("numbagrad.transforms.jacobians._AT_ONCE", 21)
    x = np.arange(7.0)
    for jacobian in (ng.jacfwd, ng.jacrev):
        assert_close64(jacobian(lambda x: ng.cumsum(x * x))(x), np.tri(7) * 2 * x)


@pytest.mark.parametrize("jacobian", [ng.jacfwd, ng.jacrev])
def test_holomorphic_functions(jacobian):
    z = np.array([1 + 2j, -0.5j])
    np.testing.assert_allclose(jacobian(lambda z: z**3, holomorphic=True)(z).asnumpy(), np.diag(3 * z**2))
    with pytest.raises(TypeError, match="real"):
        jacobian(lambda z: z**3)(z)
