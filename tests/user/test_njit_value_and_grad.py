"""Gradients for other Numba code, and for SciPy."""

import numpy as np
import pytest
import scipy.optimize
from numba import njit

import numbagrad as ng


def misfit(weights, offset, data, power=2):
    weights *= 2
    return ((data @ weights + offset) ** power).sum()


WEIGHTS, DATA = np.array([0.5, 9.0, -1.0])[::2], np.arange(6.0).reshape(3, 2)
RESIDUALS = DATA @ (2 * WEIGHTS) + 0.25


def test_from_python():
    with pytest.warns(UserWarning, match="in_place"):
        value, (by_weights, by_offset) = ng.njit_value_and_grad(misfit, (0, 1))(WEIGHTS, 0.25, DATA)
    assert (value, by_offset) == ((RESIDUALS**2).sum(), 2 * RESIDUALS.sum())
    assert by_weights.tolist() == (4 * RESIDUALS @ DATA).tolist()
    assert WEIGHTS.tolist() == [0.5, -1]


def test_from_compiled_code_on_tuples():
    both = ng.njit_value_and_grad(
        njit(lambda scale, pair: scale * (pair[0] - 3) ** 2 + (pair[1] ** 2).sum()), argnums=-1
    )

    @njit
    def descend(a, b):
        for _ in range(60):
            _, (by_a, by_b) = both(1, (a, b))
            a, b = a - 0.25 * by_a, b - 0.25 * by_b
        return a, b

    a, b = descend(0.0, np.ones(2))
    np.testing.assert_allclose([a, *b], [3, 0, 0], atol=1e-15)


def test_in_place():
    both, weights = ng.njit_value_and_grad(ng.differentiable(misfit, in_place=True)), WEIGHTS.copy()
    assert both(weights, 0.25, DATA)[1].tolist() == (4 * RESIDUALS @ DATA).tolist()
    assert weights.tolist() == [1, -2]
    with pytest.raises(ValueError, match="shares memory"):
        both(DATA[0], 0.25, DATA)


def test_errors():
    with pytest.raises(ValueError, match="argnums is 4"):
        ng.njit_value_and_grad(misfit, 4)
    with pytest.raises(TypeError, match="only floats"):
        ng.njit_value_and_grad(lambda n: 1.0 * n)(3)
    with pytest.raises(TypeError, match="real number"):
        ng.njit_value_and_grad(lambda x: x)(np.ones(2))
    with pytest.raises(IndexError, match=r"x\[5\]"):
        ng.njit_value_and_grad(lambda x: x[5])(np.ones(2))


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda *arguments: f(*arguments)], ids=["direct", "composed"])
def test_an_objective_for_scipy(wrap):
    objective = ng.scipy_objective(wrap(ng.differentiable(misfit, in_place=False)))
    value, gradient = objective(list(WEIGHTS), 0.25, DATA)
    assert (type(value), value, gradient.tolist()) == (float, (RESIDUALS**2).sum(), (4 * RESIDUALS @ DATA).tolist())


def test_an_objective_of_nested_parameters():
    objective = ng.scipy_objective(
        lambda p, target: ((p["w"][0] - target) ** 2).sum() + (p["b"] - 2) ** 2,
        like={"w": [np.zeros((3, 2))], "b": 0.0},
    )
    found = objective.unflatten(scipy.optimize.minimize(objective, objective.x0, (DATA,), jac=True).x)
    np.testing.assert_allclose(found["w"][0], DATA, atol=1e-6)
    np.testing.assert_allclose(found["b"], 2)
