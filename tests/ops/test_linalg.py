"""Factorizations and norms: values against NumPy, gradients against finite differences and PyTorch."""

import numpy as np
import pytest
from support import DTYPES, FLOAT32, assert_same, generator, kind, sample, widened

import numbagrad as ng
from numbagrad import linalg

pytestmark = pytest.mark.every_device(share=0.05)
SQUARE, TALL, WIDE = (2, 3, 3), (2, 4, 2), (2, 2, 4)
ORDERS = [1, -1, 2, -2, np.inf, -np.inf]


def adjoint(x):
    return x.mT.conj()


def positive(x):
    return x @ adjoint(x)


def through_svd(xp, x, is_full):
    """What does not depend on the choice of phases, or of the additional vectors."""
    u, s, vh = xp.linalg.svd(x, full_matrices=is_full)
    return u[..., :2] @ vh[..., :2, :], s, positive(u[..., 2:]), positive(vh[..., 2:, :].mT)


def through_qr(xp, x):
    q, r = xp.linalg.qr(x, mode="complete")
    return q[..., :2], r, positive(q[..., 2:])


def through_eigenvectors(values, vectors):
    return values, vectors[..., :1, :].conj() * vectors


CASES = {
    "solve": (SQUARE, lambda xp, x: xp.linalg.solve(x, x[:1].mT[..., :2])),
    "solve for a vector": (SQUARE, lambda xp, x: xp.linalg.solve(x, x[0, :, 0] * x[1, 0])),
    "inv": (SQUARE, lambda xp, x: xp.linalg.inv(x)),
    "det": (SQUARE, lambda xp, x: xp.linalg.det(x)),
    "slogdet": (SQUARE, lambda xp, x: xp.linalg.slogdet(x)),
    "matrix_power": (SQUARE, lambda xp, x: tuple(xp.linalg.matrix_power(x, n) for n in (-3, 0, 1, 6))),
    "cholesky": (SQUARE, lambda xp, x: xp.linalg.cholesky(positive(x))),
    "upper cholesky": (SQUARE, lambda xp, x: xp.linalg.cholesky(positive(x), upper=True)),
    "eigh": (SQUARE, lambda xp, x: through_eigenvectors(*xp.linalg.eigh(x + adjoint(x)))),
    "eigvalsh": (SQUARE, lambda xp, x: xp.linalg.eigvalsh(x + adjoint(x))),
    "eig": (SQUARE, lambda xp, x: through_eigenvectors(*(each + 0j for each in xp.linalg.eig(x)))),
    "eigvals": (SQUARE, lambda xp, x: xp.linalg.eigvals(x) + 0j),
    "tall qr": (TALL, lambda xp, x: xp.linalg.qr(x)),
    "wide qr": (WIDE, lambda xp, x: xp.linalg.qr(x)),
    "complete qr": (TALL, through_qr),
    "square svd": (SQUARE, lambda xp, x: through_svd(xp, x, True)),
    "tall svd": (TALL, lambda xp, x: through_svd(xp, x, False)),
    "wide svd": (WIDE, lambda xp, x: through_svd(xp, x, False)),
    "complete tall svd": (TALL, lambda xp, x: through_svd(xp, x, True)),
    "complete wide svd": (WIDE, lambda xp, x: through_svd(xp, x, True)),
    "svdvals": (TALL, lambda xp, x: xp.linalg.svdvals(x)),
    "tall pinv": (TALL, lambda xp, x: xp.linalg.pinv(x)),
    "pinv of low rank": (TALL, lambda xp, x: xp.linalg.pinv(x[:, :3] @ x[1].mT, rtol=1e-9)),
    "matrix_norm": (TALL, lambda xp, x: tuple(xp.linalg.matrix_norm(x, ord=p) for p in ["fro", "nuc", *ORDERS])),
    "vector_norm": (TALL, lambda xp, x: tuple(xp.linalg.vector_norm(x, ord=p) for p in [3, 0.5, *ORDERS])),
}
each_case = pytest.mark.parametrize("name", CASES)
each_kind = pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.nightly)])


def results(xp, name, x):
    out = CASES[name][1](xp, x)
    return list(out) if isinstance(out, tuple) else [out]


def data_for(name, dtype):
    return sample(generator(name), CASES[name][0], dtype)


def assert_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert_same(ours, theirs, ulps=1000, scale=float(np.abs(theirs).max(initial=1)))


@each_case
@each_kind
def test_values_and_two_orders_of_derivatives(name, dtype):
    x = data_for(name, dtype)
    assert_close(results(ng, name, ng.asarray(x)), results(np, name, x))
    assert ng.gradcheck(lambda x: results(ng, name, x), x, order=2)


@pytest.mark.parametrize(
    "name", [name if name in ("solve", "eigvalsh") else pytest.param(name, marks=pytest.mark.nightly) for name in CASES]
)
def test_compiled(name):
    def with_gradient(x):
        out, pullback = ng.vjp(lambda x: results(ng, name, x), x)
        return *out, *pullback(out)

    x = ng.asarray(data_for(name, "float64"))
    assert_close(ng.jit(with_gradient, strict=True)(x), [each.asnumpy() for each in with_gradient(x)])


def test_a_compiled_function_may_write_to_a_result():
    def patched(x):
        inverse = linalg.inv(x)
        inverse[0] = 1
        return inverse + 0

    assert_same(ng.jit(patched, strict=True)(ng.eye(2) * 2), [[1, 1], [0, 0.5]], "float32")


@pytest.mark.peers
@pytest.mark.parametrize("name", [name for name in CASES if "complete" not in name and "eig" not in name] + ["eigh"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradients_against_torch(name, dtype):
    import torch

    x = data_for(name, dtype)
    tensor = torch.tensor(x, requires_grad=True)
    want = results(torch, name, tensor)
    out, pullback = ng.vjp(lambda x: results(ng, name, x), x)
    out_grads = [sample(generator(k), each.shape, each.dtype) for k, each in enumerate(out)]
    total = sum(
        (each * torch.tensor(out_grad).conj()).real.sum() for each, out_grad in zip(want, out_grads, strict=True)
    )
    assert_close(pullback(out_grads), [torch.autograd.grad(total, tensor)[0].resolve_conj().numpy()])


# For each result, whether it keeps the floating dtype, is real, is complex or is a count.
RESULTS = {
    "cholesky": "k",
    "det": "k",
    "eig": "cc",
    "eigh": "rk",
    "eigvals": "c",
    "eigvalsh": "r",
    "inv": "k",
    "matrix_norm": "r",
    "matrix_rank": "n",
    "norm": "r",
    "pinv": "k",
    "qr": "kk",
    "slogdet": "kr",
    "svd": "krk",
    "svdvals": "r",
}


def listed(out):
    return out if isinstance(out, tuple) else [out]


@pytest.mark.parametrize(
    "dtype",
    [each if each.name in ("float16", "int32") else pytest.param(each, marks=pytest.mark.nightly) for each in DTYPES],
    ids=str,
)
def test_dtypes(dtype):
    x = (np.eye(2) if kind(dtype) == "b" else np.array([[5, 1], [1, 2]])).astype(dtype)
    kept = dtype if kind(dtype) in "fc" else FLOAT32
    real = np.empty(0, kept).real.dtype
    wanted = {"k": kept, "r": real, "c": "complex128" if real == "float64" else "complex64", "n": "int64"}
    for name, letters in RESULTS.items():
        got, want = getattr(linalg, name)(x), getattr(np.linalg, name)(widened(x) * 1.0)
        assert getattr(got, "_fields", None) == getattr(want, "_fields", None)
        for ours, theirs, letter in zip(listed(got), listed(want), letters, strict=True):
            assert_same(ours, theirs, wanted[letter], scale=1)


@pytest.mark.parametrize("shape", [(0, 2, 2), (2, 0, 0)])
@pytest.mark.parametrize("name", [name for name in RESULTS if name != "matrix_rank"])
def test_empty(name, shape):
    x = np.zeros(shape)
    out, pullback = ng.vjp(lambda x: list(listed(getattr(linalg, name)(x))), x)
    for ours, theirs, letter in zip(out, listed(getattr(np.linalg, name)(x)), RESULTS[name], strict=True):
        assert_same(ours, theirs, "complex128" if letter == "c" else "float64")
    assert pullback(out)[0].shape == shape


@pytest.mark.parametrize("rank", [0, 1, 2])
def test_a_singular_determinant_has_derivatives(rank):
    x = np.array([[1.0, 2, 3], [4, 5, 6], [7, 8, 9]]) * (np.arange(3) < rank)
    assert ng.gradcheck(linalg.det, x, order=2)


def test_a_nearly_singular_determinant_has_derivatives():
    assert ng.gradcheck(linalg.det, np.arange(1, 10).reshape(3, 3) / 10, order=2)


@pytest.mark.parametrize(
    "values",
    [
        linalg.eigvalsh,
        linalg.svdvals,
        lambda x: linalg.eigvals(x).real,
        lambda x: linalg.eigh(x).eigenvalues,
        lambda x: linalg.svd(x).S,
    ],
)
def test_repeated_values_have_a_gradient(values):
    assert_same(ng.grad(lambda x: values(x).sum())(ng.eye(3, dtype="float64")), np.eye(3))


@pytest.mark.parametrize(("factorize", "number"), [(linalg.eigh, 0), (linalg.eig, 0), (linalg.svd, 1)])
@pytest.mark.parametrize("wrap", [ng.jit(strict=True), ng.checkpoint], ids=["compiled", "checkpoint"])
def test_vectors_that_are_returned_but_unused_leave_the_gradient_finite(wrap, factorize, number):
    factors = wrap(lambda x: factorize(x))
    assert_same(ng.grad(lambda x: factors(x)[number].real.sum())(ng.eye(3, dtype="float64")), np.eye(3))


@pytest.mark.parametrize("name", ["slogdet", "eigh", "eig", "tall qr", "wide qr", "complete tall svd", "wide svd"])
@each_kind
def test_each_factor_alone_has_two_derivatives(name, dtype):
    x = data_for(name, dtype)
    for number in range(2):
        assert ng.gradcheck(lambda x, number=number: results(ng, name, x)[number], x, order=2)


@pytest.mark.parametrize("factorize", [linalg.svd, linalg.eigh, linalg.eig, linalg.qr, linalg.slogdet])
def test_factors_are_contiguous_arrays_of_their_own(factorize):
    x = ng.asarray(data_for("eigh", "float64")).mT
    before, factors = x.tolist(), factorize(x)
    for number, factor in enumerate(factors):
        assert factor.asnumpy().flags.c_contiguous
        factor[...] = number
    assert all((factor == number).all() for number, factor in enumerate(factors))
    assert x.tolist() == before


@pytest.mark.parametrize(
    ("factor", "dtype"),
    [
        (lambda x: linalg.svd(x).U, "float64"),
        (lambda x: linalg.qr(x, mode="complete").Q, "float64"),
        (lambda x: linalg.svd(x, full_matrices=False).U, "complex128"),
        (lambda x: linalg.eigh(x[:2]).eigenvectors, "complex128"),
    ],
)
def test_no_gradient_for_what_depends_on_an_arbitrary_choice(factor, dtype):
    out, pullback = ng.vjp(factor, sample(generator(1), (5, 2), dtype))
    with pytest.raises(RuntimeError, match="arbitrary"):
        pullback(sample(generator(2), out.shape, dtype))


@pytest.mark.parametrize(
    ("dtype", "unit"), [("float16", 1e3), ("float16", 1e-4), ("float32", 1e30), ("float32", 1e-30)]
)
def test_squares_stay_in_range(dtype, unit):
    x = (np.array([3, 4]) * unit).astype(dtype)
    value, gradient = ng.value_and_grad(linalg.norm)(ng.asarray(x))
    assert_same(value, np.hypot(*widened(x)), dtype)
    assert_same(gradient, widened(x) / np.hypot(*widened(x)), dtype)


@pytest.mark.parametrize("order", [0, 0.5, 3, *ORDERS])
def test_norms_of_zeros_infinities_and_nan(order):
    x = np.array([[0, 0], [0, 2], [np.inf, 1], [np.nan, 1]])
    with np.errstate(all="ignore"):
        assert_same(linalg.norm(x, order, 1), np.linalg.norm(x, order, 1))
    assert_same(ng.grad(lambda x: linalg.norm(x, order))(ng.asarray(x[0])), np.zeros(2))


@pytest.mark.parametrize("order", ["fro", "nuc", *ORDERS])
def test_the_gradient_of_a_matrix_norm_at_zero(order):
    assert_same(ng.grad(lambda x: linalg.matrix_norm(x, ord=order))(ng.zeros((3, 2), "float64")), np.zeros((3, 2)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_norms_over_the_whole_range(dtype):
    info = np.finfo(dtype)
    powers = 2.0 ** np.arange(info.minexp - info.nmant, info.maxexp - 3)
    x = np.outer(powers, [3, 4]).astype(dtype)
    assert_same(linalg.norm(x, axis=1), 5 * powers, dtype, ulps=0)
    assert_same(linalg.norm(x, 3, axis=1), 91 ** (1 / 3) * powers, dtype, ulps=64)


def test_a_norm_has_a_second_derivative_where_an_element_is_zero():
    assert ng.gradcheck(linalg.norm, np.array([0.0, 2.0]), order=2)


@pytest.mark.parametrize(("order", "axis"), [(None, None), (None, (2, 0)), (1, (2, 0)), ("nuc", (0, 1)), (np.inf, -2)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_norm_over_axes(order, axis, keepdims):
    x = sample(generator(1), TALL, "float64")
    assert_same(linalg.norm(x, order, axis, keepdims), np.linalg.norm(x, order, axis, keepdims))


def test_tolerances():
    x, rtol = np.stack([np.diag([1, 1e-3, 1e-20])] * 2), np.array([1e-2, 1e-4])
    assert_same(linalg.matrix_rank(x), [2, 2])
    assert_same(linalg.matrix_rank(x, rtol=rtol), [1, 2])
    assert_same(linalg.matrix_rank(np.zeros((0, 3))), 0)
    assert_same(linalg.pinv(x, rtol=rtol), np.linalg.pinv(x, rtol=rtol))


def test_functions_that_differ_from_their_namesakes():
    x = np.arange(24).reshape(2, 3, 4)
    assert_same(linalg.diagonal(x, offset=1), np.linalg.diagonal(x, offset=1))
    assert_same(linalg.trace(x, offset=-1, dtype="float32"), np.linalg.trace(x, offset=-1, dtype="float32"))
    assert_same(linalg.outer(x[0, 0], x[1, :, 1]), np.outer(x[0, 0], x[1, :, 1]))
    assert_same(linalg.cross(x, x[0, ::-1], axis=-2), np.linalg.cross(x, x[0, ::-1], axis=-2))
    assert_same(linalg.matrix_power(x[..., :3], 5), np.linalg.matrix_power(x[..., :3], 5))


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("inv", [np.ones((2, 2))], linalg.LinAlgError),
        ("det", [np.ones((2, 3))], linalg.LinAlgError),
        ("qr", [np.ones(3)], linalg.LinAlgError),
        ("cholesky", [-np.eye(2)], linalg.LinAlgError),
        ("svd", [np.full((3, 3), np.inf)], linalg.LinAlgError),
        ("eigvalsh", [np.diag([np.nan, 1])], linalg.LinAlgError),
        ("solve", [np.eye(2), np.ones(3)], ValueError),
        ("solve", [np.eye(2), 1.0], ValueError),
        ("cross", [np.ones(2), np.ones(2)], ValueError),
        ("outer", [np.eye(2), np.ones(2)], ValueError),
        ("norm", [np.ones(2), "fro"], ValueError),
        ("norm", [np.eye(2), 3], ValueError),
        ("norm", [np.ones((2, 2, 2)), 2], ValueError),
        ("matrix_power", [np.eye(2), 0.5], TypeError),
    ],
)
def test_bad_input(name, arguments, error):
    with pytest.raises(error, match=name):
        getattr(linalg, name)(*arguments)
