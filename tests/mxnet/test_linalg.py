"""`nd.linalg` and `np.linalg`, against NumPy."""

import numpy
import pytest
from numpy import linalg, tril, triu
from support import generator

from numbagrad import mxnet as mx
from numbagrad.mxnet.ndarray import flat_names

RANDOM = generator("mx.linalg")
A, T = RANDOM.normal(size=(2, 3)), RANDOM.normal(size=(2, 3, 3))
S = numpy.array([[4, 1, 0.5], [1, 3, 0.2], [0.5, 0.2, 2]])


def np_array(data):
    return mx.np.array(data, "float64")


def nd_array(data):
    return np_array(data).as_nd_ndarray()


def assert_close(got, wanted):
    numpy.testing.assert_allclose(got.asnumpy(), wanted, rtol=1e-10, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "reference"),
    [
        ("gemm", [A, S, A], {"alpha": 2, "beta": 3}, lambda a, b, c: 2 * a @ b + 3 * c),
        ("gemm2", [A, A], {"transpose_a": True}, lambda a, b: a.T @ b),
        ("gemm2", [T, T], {"transpose_b": True, "axis": 0}, lambda a, b: numpy.einsum("ibk,jbk->ibj", a, b)),
        ("syrk", [A], {"transpose": True, "alpha": 2}, lambda a: 2 * a.T @ a),
        ("potrf", [S], {}, lambda s: linalg.cholesky((s + s.T) / 2)),
        ("potri", [S], {}, lambda s: linalg.inv(tril(s) @ tril(s).T)),
        ("trmm", [S, A], {"rightside": True, "lower": False}, lambda s, a: a @ triu(s)),
        ("trsm", [S, A.T], {"transpose": True, "alpha": 2}, lambda s, a: 2 * linalg.inv(tril(s).T) @ a),
        ("trsm", [S, A], {"rightside": True}, lambda s, a: a @ linalg.inv(tril(s))),
        ("sumlogdiag", [S], {}, lambda s: numpy.log(s.diagonal()).sum(keepdims=True)),
        ("det", [T], {}, linalg.det),
        ("inverse", [T], {}, linalg.inv),
        ("extractdiag", [T], {"offset": 1}, lambda t: t.diagonal(1, 1, 2)),
        ("makediag", [A], {"offset": -1}, lambda a: numpy.stack([numpy.diag(row, -1) for row in a])),
        ("extracttrian", [T], {}, lambda t: t[:, [0, 1, 1, 2, 2, 2], [0, 0, 1, 0, 1, 2]]),
        ("extracttrian", [T], {"lower": False}, lambda t: t[:, [0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2]]),
        ("maketrian", [A[0]], {"offset": 1}, lambda v: numpy.array([[0, v[0], v[1]], [0, 0, v[2]], [0, 0, 0]])),
    ],
)
def test_nd_values_and_gradients(name, inputs, options, reference):
    first, *others = map(nd_array, inputs)
    first.attach_grad()
    with mx.autograd.record():
        result = getattr(flat_names, f"linalg_{name}")(first, *others, **options)
    assert_close(result, reference(*inputs))
    out_grad, step = generator(name).normal(size=result.shape), 1e-6 * generator("step").normal(size=first.shape)
    result.backward(nd_array(out_grad))
    change = reference(inputs[0] + step, *inputs[1:]) - reference(inputs[0] - step, *inputs[1:])
    assert (first.grad.asnumpy() * step).sum() == pytest.approx((change * out_grad).sum() / 2, rel=1e-6)


def test_nd_factorizations():
    q, lower = (each.asnumpy() for each in mx.nd.linalg.gelqf(nd_array(A)))
    numpy.testing.assert_allclose(tril(lower) @ q, A)
    numpy.testing.assert_allclose(q @ q.T, numpy.eye(2), atol=1e-14)
    rows, values = (each.asnumpy() for each in mx.nd.linalg.syevd(nd_array(S)))
    numpy.testing.assert_allclose(rows.T * values @ rows, S)
    assert (rows.max(1) == abs(rows).max(1)).all()
    for got, wanted in zip(mx.nd.linalg.slogdet(nd_array(T)), linalg.slogdet(T), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize(
    "expression",
    """norm(t); norm(a, axis=1); norm(a, 1); inv(t); det(t); slogdet(t); cholesky(s); pinv(a); solve(s, a[0]); qr(a.T)
    eigvalsh(t, "U"); matrix_power(s, 3); matrix_rank(s, 2.0); cond(s); cond(s, 1); multi_dot([a, s, a[0]])
    lstsq(a.T, s[0], None); lstsq(a, a, None); tensorinv(s.reshape(3, 1, 3)); tensorsolve(s[None], a[:1])
    """.strip()
    .replace("\n", ";")
    .split(";"),
)
def test_np_agrees_with_numpy(expression):
    got = eval(f"m.{expression.strip()}", {"m": mx.np.linalg, "a": np_array(A), "s": np_array(S), "t": np_array(T)})
    wanted = eval(f"m.{expression.strip()}", {"m": linalg, "a": A, "s": S, "t": T})
    for mine, theirs in zip(got, wanted, strict=True) if isinstance(wanted, tuple) else [(got, wanted)]:
        assert_close(mine, theirs.astype("int64") if theirs.dtype.kind == "i" else theirs)


def test_np_decompositions_are_real_and_reduced():
    u, values, v = mx.np.linalg.svd(np_array(A))
    assert_close(u * values @ v, A)
    for decompose in (mx.np.linalg.eig, mx.np.linalg.eigh):
        values, vectors = decompose(np_array(S))
        assert_close(vectors * values @ vectors.T, S)
    assert_close(mx.np.linalg.solve(np_array(T), np_array(A)), linalg.solve(T, A[..., None])[..., 0])


def test_errors_name_their_cause():
    with pytest.raises(mx.MXNetError, match="complex eigenvalues"):
        mx.np.linalg.eigvals(np_array([[0, 1], [-1, 0]]))
    with pytest.raises(mx.MXNetError, match="no triangle"):
        mx.nd.linalg.maketrian(nd_array([1, 2]))
    with pytest.raises(mx.np.linalg.LinAlgError, match="ingular"):
        mx.np.linalg.inv(np_array([[1, 1], [1, 1]]))
