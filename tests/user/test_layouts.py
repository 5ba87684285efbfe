"""Whether `ravel` and its like give a view or a copy depends on an argument's layout, and a later write shows which."""

import numpy as np
import pytest
from numba import njit
from support import assert_close64, each_way

import numbagrad as ng

MATRIX = np.cos(np.arange(12.0)).reshape(3, 4)
LAYOUTS = {
    "C": lambda a: a,
    "Fortran": lambda a: a.T,
    "strided": lambda a: a[:, ::2],
    "reversed": lambda a: a[::-1],
    "rows": lambda a: a[::2],
    "backwards": lambda a: a[:, ::-1].T,
}


def centred(a):
    w = np.ascontiguousarray(a)
    w -= w.mean()
    return (w * w).sum() + (a * a).sum()


def filled_by_columns(a):
    out = np.zeros_like(a)
    flat = out.T.ravel()
    flat[1] = a[1, 1]
    return (out * a).sum() + a[0, 0]


def source_changed_afterwards(a):
    flat = a.ravel()
    a *= a
    return flat.sum()


def rows_scaled(a):
    for i in range(len(a)):
        row = np.ascontiguousarray(a[i])
        row *= 2
    column = np.ascontiguousarray(a[::-1, 0])
    column *= 3
    return (a * a).sum()


def by_flags(a):
    return a[0, 1] * (1 + a.flags.c_contiguous + 2 * a.flags.f_contiguous)


def slopes(function, laid_out):
    """These functions are quadratic, so that central differences are exact."""
    steps = np.eye(MATRIX.size).reshape(-1, *MATRIX.shape)
    found = [function(laid_out(MATRIX + each)) - function(laid_out(MATRIX - each)) for each in steps]
    return np.reshape(found, MATRIX.shape) / 2


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "function",
    [
        rows_scaled,
        *(
            pytest.param(f, marks=pytest.mark.nightly)
            for f in (centred, filled_by_columns, source_changed_afterwards, by_flags)
        ),
    ],
)
@pytest.mark.sampled(3)
def test_value_and_gradient_are_numbas(function, layout):
    plain, ours, laid_out = njit(function), ng.differentiable(function, in_place=False), LAYOUTS[layout]
    want, gradient = plain(laid_out(MATRIX.copy())), slopes(plain, laid_out)
    for wrap in (lambda f: f, ng.jit):
        got = wrap(ng.value_and_grad(lambda a: ours(laid_out(a))))(MATRIX)
        assert_close64(got[0], want)
        assert_close64(got[1], gradient)
    if not laid_out(MATRIX).flags.forc:
        with pytest.raises(TypeError, match="pass contiguous arrays"):
            ng.njit_value_and_grad(ours)(laid_out(MATRIX))
        return
    got = ng.njit_value_and_grad(ours)(laid_out(MATRIX))
    np.testing.assert_allclose(got[0], want, rtol=1e-14)
    np.testing.assert_allclose(got[1], laid_out(gradient), atol=1e-13)


@each_way
def test_a_write_through_the_view_of_a_fortran_array_reaches_the_caller(prepare):
    @ng.differentiable
    def numbered(x, out):
        out.T.ravel()[:] = x * np.arange(6)

    out = ng.zeros((3, 2), "float64").T
    prepare(numbered)(2.0, out)
    assert out.tolist() == [[0, 4, 8], [2, 6, 10]]


@pytest.mark.parametrize("layout", ["Fortran", "strided"])
def test_code_that_numba_takes_only_in_c_order_is_taken_for_any_layout(layout):
    given = LAYOUTS[layout](MATRIX)
    got = ng.differentiable(lambda a: a.reshape(-1) * a.ravel())(given)
    assert_close64(got, given.ravel() ** 2)
