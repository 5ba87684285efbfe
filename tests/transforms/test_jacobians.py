"""`jacobian`, `hessian`, `jvp` and `scipy_objective`."""

import numpy as np
import scipy.optimize
from support import assert_close64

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
