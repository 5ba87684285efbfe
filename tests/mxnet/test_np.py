"""`mx.np`: its functions against NumPy's, its dtypes, and what shares memory."""

import io
import pickle

import numpy
import pytest
from support import generator

import numbagrad as ng
from numbagrad import mxnet as mx

np = mx.np
RANDOM = generator("mx.np")
DATA = {
    "a": RANDOM.uniform(0.2, 0.9, (2, 3)),
    "b": RANDOM.uniform(0.2, 0.9, (2, 3)),
    "v": RANDOM.uniform(0.2, 0.9, 3),
    "t": RANDOM.normal(size=(2, 3, 3)),
}
INTEGERS = numpy.array([[0, 1, 2], [3, 4, 1]])

# Each runs with either library as `np`.
CORE = """
    np.sqrt(a); np.exp(a); np.power(a, 2); np.maximum(a, 0.5); np.where(a > 0.5, a, 0); np.clip(a, 0.4, None)
    np.reshape(a, (3, -1)); np.expand_dims(a=a, axis=1); np.swapaxes(t, 0, 2); np.squeeze(a[None]); t.transpose(1, 0, 2)
    np.concatenate([a, b], axis=1); np.stack([a, b], -1); np.split(t, [1], 2); np.tile(v, (2, 2)); a.repeat(2, axis=1)
    np.sum(a=t, axis=(0, 2), keepdims=True); t.mean(axis=1); t.max(1); a.argmax(1); t.std(0, ddof=1); a.cumsum(1)
    np.dot(a, v); np.einsum("ij,kj", a, b); np.take(a, i, 1, mode="wrap"); np.take(a, i, 1, mode="clip"); np.diag(v, 1)
    np.pad(a, ((1, 0), (0, 2)), constant_values=2); np.meshgrid(v, a[0]); np.nonzero(i); np.sort(t); np.tril(v)
    np.unique(i[1], True, True, True); np.full_like(a, 3); np.eye(2, 3, 1, dtype="float64")
    np.linspace(0, 1, 4, False, dtype="float64"); t[::-1, None, 1:]; t[i[0] % 2, :, [2, 0, 1]]; t[t > 0]; t[..., -1]
"""
REST = """
    np.cbrt(t); np.degrees(a); np.radians(a); np.fmod(t, 0.7); np.fmod(-2, v); np.ldexp(a, i); np.heaviside(t, v)
    np.fmax(np.where(a > 0.5, np.nan, a), b); np.float_power(i, v); np.divmod(t, 0.3); np.around(t, 1); np.fix(t)
    np.nan_to_num(np.where(a > 0.5, np.inf, a), posinf=3); np.isclose(a, b, 0.3); np.polyval(v, a); np.isposinf(a)
    np.rollaxis(t, 2); np.rollaxis(t, 0, 3); np.moveaxis(t, 0, -1); np.atleast_3d(v, a); np.rot90(t, 3, (1, 2))
    np.fliplr(a); np.flipud(a); np.roll(a, 1); np.resize(a, (4, 2)); np.pad(a, ((1, 1), (0, 2)), "maximum")
    np.diagflat(a, -1); np.diagonal(t, 1, 1, 2); np.broadcast_arrays(a, v); np.triu(t, 1); np.ravel(t)
    np.vstack([v, a]); np.hstack([a, b]); np.hstack([v, v]); np.dstack([v, v]); np.column_stack([a[:, 0], a])
    np.append(a, v); np.array_split(t, 2, 1); np.hsplit(v, 3); np.vsplit(a, 2); np.dsplit(t, [1]); np.delete(a, -1, 1)
    np.delete(v, slice(0, 2)); np.insert(a, 1, b[:, 0], 1); np.insert(v, [3, 0, 0], v); np.insert(a, [-1], b, 1)
    np.prod(a, 0, initial=2); np.average(a, 1, v, returned=True); np.ptp(t, 1); np.median(t, 2); np.nanvar(t, 1)
    np.percentile(t, [20, 50], 1); np.diff(t, 2); np.ediff1d(a, 1.0, 2.0); np.count_nonzero(i, 0); np.any(i, 0)
    np.vdot(a, b); np.inner(a, b); np.outer(a, v); np.tensordot(a, b); np.kron(a, v); np.cross(a, b); np.trace(t)
    np.unique(i % 2, True, True, True, 1); np.bincount(i[1], v); np.unravel_index(i, (2, 3)); np.argwhere(i)
    np.take_along_axis(a, np.argsort(b), 1); np.compress(v > 0.5, a, 1); np.extract(i, a); np.isin(i, [1, 3])
    np.searchsorted(np.sort(v), a); np.interp(a, np.sort(v), v); np.indices((2, 3), dtype="int64"); np.flatnonzero(i)
    np.logspace(0, 1, 3, dtype="float64"); np.tri(2, 3, dtype="float64"); np.histogram(a, 3, (0, 1)); np.cov(a)
    np.interp(t, v, v**2, period=0.5); np.cross(t, t[::-1], 1, 2, 0); np.mean(i, 1, "int32"); np.squeeze(v[0], -1)
    np.lcm(i, 4); np.gcd(i, 4, dtype='int64'); np.union1d(i, i + 1); np.triu_indices(3)
"""


def listed(expressions):
    return [each.strip() for line in expressions.strip().splitlines() for each in line.split(";")]


EXPRESSIONS = [*listed(CORE), *(pytest.param(each, marks=pytest.mark.nightly) for each in listed(REST))]


def results(expression, library, **replaced):
    arrays = {name: library.array(data, data.dtype) for name, data in {**DATA, "i": INTEGERS}.items()} | replaced
    result = eval(expression, {"np": library, **arrays})
    return list(result) if isinstance(result, list | tuple) else [result], arrays


@pytest.fixture(params=["1.9", "2.0"])
def version(request, mxnet_version):
    mxnet_version(request.param)
    return request.param


def leaf(data, dtype="float32"):
    x = np.array(data, dtype)
    x.attach_grad()
    return x


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_functions_give_numpys_values_in_memory_of_their_own(expression):
    got, inputs = results(expression, np)
    for mine, wanted in zip(got, results(expression, numpy)[0], strict=True):
        assert type(mine) is np.ndarray
        numpy.testing.assert_allclose(mine.asnumpy(), wanted, rtol=1e-12, atol=1e-14, strict=True)
        assert mine.writable
        assert not any(np.shares_memory(mine, each) for each in inputs.values())


@pytest.mark.parametrize(
    "expression", listed("a.T; a[:, ::2]; a[[1.0, 1.0]]; np.take(a, i); np.cbrt(a); np.insert(a, 1, v, 0); a.var(1)")
)
def test_gradients_match_differences_of_numpys_values(expression):
    a = leaf(DATA["a"], "float64")
    with mx.autograd.record():
        (y,), _ = results(expression, np, a=a)
    out_grad = generator(expression).normal(size=y.shape)
    y.backward(np.array(out_grad, "float64"))

    def total(at):
        return (results(expression.replace("1.0", "1"), numpy, a=at)[0][0] * out_grad).sum()

    steps = numpy.eye(6).reshape(6, 2, 3) * 1e-6
    wanted = [(total(DATA["a"] + step) - total(DATA["a"] - step)) / 2e-6 for step in steps]
    numpy.testing.assert_allclose(a.grad.asnumpy().ravel(), wanted, atol=1e-8)


@pytest.mark.parametrize(
    ("dtype", "expressions"),
    [
        ("float32", "np.array([1, 2]); np.array([True]); np.arange(3); np.zeros(2); np.linspace(0, 1); i / i; i * 1.5"),
        ("float32", "i.mean(); np.sqrt(i); h + h.astype('float32'); np.where(i > 1, 1, 0); np.clip(i, 0.5, 2)"),
        ("float16", "h * i; h * 1.5; h.mean(); h * numpy.float64(2); numpy.float64(2) * h; h / np.sqrt(4)"),
        ("float16", "np.maximum(h, numpy.float32(1)); np.concatenate([h, i]); np.array(h); np.full(2, h)"),
        ("int32", "i + 1; i.sum(); np.prod(i); i.cumsum(); np.zeros_like(i); i * numpy.int64(2)"),
        ("int64", "(i > 1).sum(); (i > 1) + 1; -(i > 1); h.argmax(); np.argsort(h); np.random.randint(3)"),
        ("bool", "i < h; i == 1.5; np.full(2, True)"),
    ],
)
def test_dtypes(version, dtype, expressions):
    names = {"np": np, "numpy": numpy, "i": np.array([1, 2], "int32"), "h": np.array([1, 2], "float16")}
    got = {each: eval(each, names).dtype.name for each in listed(expressions)}
    assert got == dict.fromkeys(got, dtype)


def test_dtypes_that_the_version_decides(version):
    got = [each.dtype.name for each in (np.array(numpy.arange(2)), np.array(numpy.ones(2)), np.full(2, 3))]
    assert got == {"1.9": ["int64", "float64", "float32"], "2.0": ["float32", "float32", "int64"]}[version]


def test_integers_wrap_in_sums_and_stay_exact(version):
    assert np.array([200, 100], "uint8").sum().item() == 44
    stamps = np.array([2**53, 2**53 + 1], "int64")
    assert (stamps == 2**53 + 1).tolist() == [False, True]
    assert (np.array([1, 2], "int32") < 1.5).tolist() == [True, False]


def test_ties_round_to_even_but_rint_rounds_them_down():
    ties = np.array([-1.5, 0.5, 1.5, 2.5, 2.6])
    assert np.round(ties).tolist() == [-2, 0, 2, 2, 3]
    assert np.rint(ties).tolist() == [-2, 0, 1, 2, 3]


def test_arguments_have_mxnets_names():
    x = np.power(x1=np.sqrt(x=np.array(object=[4, 9])), x2=2)
    assert np.concatenate(seq=[np.reshape(a=x, newshape=(2, 1))] * 2, axis=1).tolist() == [[4, 4], [9, 9]]


def test_plain_numbers_give_numpy_scalars():
    assert repr((np.sqrt(4), np.maximum(1, 2))) == repr((numpy.float64(2), numpy.int64(2)))


@pytest.mark.parametrize(
    ("shares", "expressions"),
    [
        (True, "a[1]; a[0:1]; a[1, 1:3]; a[1, 2]; a[None]; a.detach(); a.as_in_ctx(mx.cpu())"),
        (False, "a[:, 1]; a[:, ::2]; a[[0]]; a.reshape(3, 2); a.flatten(); a.T; a.astype('float32'); np.array(a)"),
        (False, "np.roll(a, 0); np.tile(a, 1); np.pad(a, 0); np.einsum('ij', a); np.diff(a, 0); a.squeeze()"),
    ],
)
def test_only_contiguous_indexing_shares_memory(version, shares, expressions):
    for expression in listed(expressions):
        a = np.zeros((2, 3))
        eval(expression)[...] = 1
        assert a.asnumpy().any() == shares, expression


def test_assignment_takes_float_indices_and_masks(version):
    grid = np.arange(6).reshape(2, 3)
    grid[np.array([1]), np.array([2])] = 50
    grid[grid < 1] = -1
    grid[:, 1] *= 2
    assert grid.tolist() == [[-1, 2, 2], [3, 8, 50]]


@pytest.mark.parametrize("read", [lambda x, at: x[at], lambda x, at: np.take(x, at, 0)])
@pytest.mark.parametrize("index", [3, -4])
def test_indices_out_of_range_raise(version, read, index):
    with pytest.raises(IndexError, match="out of") as caught:
        read(np.ones((3, 2)), np.array([1, index]))
    assert isinstance(caught.value, mx.MXNetError)


def test_gradients_of_ties_masks_and_mixed_dtypes(version):
    x, half, counts = leaf([1, 3, 3]), leaf([2], "float16"), leaf([1, 2, 3], "int64")
    with mx.autograd.record():
        total = x.max() + x[x > 5].sum() + (half * x * counts).sum()
    total.backward()
    assert x.grad.tolist() == [2, 4.5, 6.5]
    assert (half.grad.dtype, half.grad.tolist()) == (numpy.float16, [16])
    assert counts.grad.tolist() == [0, 0, 0]


def test_sizes_that_depend_on_data_are_traced_once():
    traces = []

    @ng.jit
    def chosen(data, mask):
        traces.append(1)
        rows = np._internal.boolean_mask(data, mask)
        kept = np.expand_dims(rows[rows[:, 0] > 0][:, 1], 0).T.reshape(-1)
        return np.concatenate([kept + np.arange(kept.shape[0]), np.zeros_like(kept)])

    data = np.arange(6).reshape(3, 2)
    assert chosen(data, np.array([1, 1, 1])).tolist() == [3, 6, 0, 0]
    assert chosen(data, np.array([1, 0, 1])).tolist() == [5, 0]
    assert chosen(data, np.array([0, 0, 0])).tolist() == []
    assert len(traces) == 1


def test_out_and_contexts():
    out = np.zeros(2, ctx=mx.cpu(1))
    assert np.add(np.ones(2, device=mx.cpu(1)), 1, out=out) is out
    assert (out.tolist(), np.ones_like(out).ctx, np.array(out).ctx) == ([2, 2], mx.cpu(1), mx.cpu(0))
    assert np.take(out, [1]).ctx == out[[0.0]].ctx == np.random.gumbel(out).ctx == mx.cpu(1)


def test_printing():
    assert repr(np.array([[1, 2], [3, 4]])) == "array([[1., 2.],\n       [3., 4.]])"
    assert repr(np.array([1], "int64")) == "array([1], dtype=int64)"
    assert repr(np.array(1, "float64")) == "array(1., dtype=float64)"
    assert repr(np.ones(1) > 0) == "array([ True])"
    assert repr(np.zeros((0, 2))) == "array([], shape=(0, 2))"
    assert f"{np.array(1.5):.2f} {np.array(2)} {np.ones(2)}" == "1.50 2.0 [1. 1.]"
    with pytest.raises(TypeError, match="0-d"):
        format(np.ones(2), ".2f")


def test_arrays_pickle_but_do_not_hash():
    restored = pickle.loads(pickle.dumps(np.array([1, 2], "int32")))
    assert repr(restored) == "array([1, 2], dtype=int32)"
    with pytest.raises(TypeError, match="unhashable"):
        hash(restored)


def test_arrays_from_tables_and_of_windows():
    assert np.genfromtxt(io.StringIO("1,2\n3,4"), dtype=np.float32, delimiter=",").tolist() == [[1, 2], [3, 4]]
    assert np.array(numpy.array([[0.5, True]], object)).tolist() == [[0.5, 1]]
    for name in ("hanning", "hamming", "blackman"):
        numpy.testing.assert_allclose(getattr(np, name)(5).asnumpy(), getattr(numpy, name)(5), atol=1e-7)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("a.reshape(6, order='F')", "order='F'"),
        ("np.quantile(a, 0.5, interpolation='cubic')", "interpolation"),
        ("np.quantile(a, 1.5, interpolation='lower')", "between 0 and 1"),
        ("np.sqrt(a, where=False)", "where=False"),
        ("np.add(a, a, casting='any')", "casting"),
        ("np.add(a, a, axis=0)", "axis"),
        ("np.random.gamma(0)", "positive"),
        ("np.random.weibull(a * 0)", "positive"),
        ("np.take(a, [0], mode='skip')", "mode"),
        ("a.astype('int32', casting='safe')", "casting"),
        ("np.insert(v, 4, 1)", "out of range"),
        ("np.average(a, 0, v)", "weights"),
        ("np._internal.boolean_mask(a, v)", "does not match"),
    ],
)
def test_errors_name_their_cause(expression, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        results(expression, np)


def test_functions_left_to_numpy_refuse_to_drop_a_gradient():
    x = leaf([1, 2])
    with mx.autograd.record(), pytest.raises(NotImplementedError, match=r"np\.cov"):
        np.cov(x)


@pytest.mark.parametrize(
    "expression",
    listed("""np.sqrt(a, out); np.add(a, 1, out); np.clip(a, 0.4, 0.6, out); a.clip(0.4, 0.6, out)
        np.max(t, 2, out); t.sum(1, None, out); np.cumsum(a, 1, None, out); np.concatenate([a], 0, out)"""),
)
def test_out_by_position(expression):
    out, wanted = np.zeros((2, 3), "float64"), numpy.zeros((2, 3))
    assert results(expression, np, out=out)[0][0] is out
    results(expression, numpy, out=wanted)
    numpy.testing.assert_allclose(out.asnumpy(), wanted)


def test_arguments_after_out_and_numpys_defaults():
    x = np.array([1, 3])
    assert (x.max(0, None, True).tolist(), np.var(x, 0, None, None, 1, True).tolist()) == ([3], [2])
    assert np.square(x, where=True, casting="same_kind", order="K", dtype=None, subok=True).tolist() == [1, 9]


@pytest.mark.parametrize("library", [mx.nd, np])
def test_conversions_with_nothing_to_do_give_the_array_itself(library):
    x = library.ones(2)
    assert x.astype("float32", copy=False) is x.as_in_context(mx.cpu()) is x
    assert x.astype("float32") is not x
    assert isinstance(x, mx.nd.NDArray)
    assert isinstance(x, np.ndarray) == (library is np)


@pytest.mark.parametrize("method", ["lower", "higher", "nearest", "midpoint"])
def test_quantiles_without_interpolation(method):
    data, shares = numpy.where(DATA["t"] == DATA["t"].max(), numpy.nan, DATA["t"]), numpy.array([0, 0.3, 0.5, 1])
    got = np.quantile(np.array(data), np.array(shares), (0, 2), interpolation=method, keepdims=True)
    wanted = numpy.quantile(data, shares, (0, 2), method=method, keepdims=True)
    numpy.testing.assert_allclose(got.asnumpy(), wanted, strict=True)


def test_delete_ignores_positions_of_an_array_that_are_out_of_range():
    assert np.delete(np.arange(4), np.array([-1, 1, 4], "int32")).tolist() == [0, 2, 3]


def test_an_integer_range_drops_the_fractions_of_its_start_and_step():
    assert np.arange(0.5, 7, 1.7, "int32").tolist() == [0, 1, 2, 3]


def test_cross_of_vectors_of_two():
    assert np.cross(np.array([1, 2]), np.array([4, 5])).item() == -3
    assert np.cross(np.array([1, 2]), np.array([4, 5, 6])).tolist() == [12, -6, -3]


@pytest.mark.parametrize(("shape", "wrap"), [((7, 2), True), ((7, 2), False), ((2, 4), True), ((3, 3, 3), False)])
def test_fill_diagonal(shape, wrap):
    got, wanted = np.zeros(shape), numpy.zeros(shape)
    np.fill_diagonal(got, [1, 2, 3], wrap)
    numpy.fill_diagonal(wanted, [1, 2, 3], wrap)
    assert got.tolist() == wanted.tolist()


def test_assignment_under_a_mask_of_later_axes():
    x = np.zeros((2, 3))
    np._internal.boolean_mask_assign_tensor(x, np.array([1, 0, 1]), np.array([5, 6]), start_axis=1, out=x)
    assert x.tolist() == [[5, 0, 6]] * 2


@pytest.mark.parametrize("when", [0, 1])
def test_financial_functions_agree_with_a_loan_paid_step_by_step(when):
    payment, balance = np.pmt(0.05, 4, 1000, 0, when).item(), 1000
    for period in range(1, 5):
        principal = payment + (0 if when and period == 1 else 0.05 * balance)
        assert np.ppmt(0.05, period, 4, 1000, 0, when).item() == pytest.approx(principal)
        balance += principal
    assert balance == pytest.approx(0, abs=1e-9)
    assert np.pv(0.05, 4, payment, 0, ["end", "begin"][when]).item() == pytest.approx(1000)
    assert np.rate(4, payment, 1000, 0, when).item() == pytest.approx(0.05)
    assert np.pv(0, 4, -10).item() == 40


def test_values_of_cash_flows():
    assert np.npv(0.1, [-100, 55, 121]).item() == pytest.approx(50)
    assert np.mirr([-100, 50, 66], 0.3, 0.1).item() == pytest.approx(0.1)
    assert numpy.isnan(np.mirr([1, 2], 0.1, 0.1).item())


@pytest.mark.nightly
def test_fishers_distribution_has_its_mean():
    mx.random.seed(0)
    assert np.random.f(5, 12, 40_000).mean().item() == pytest.approx(12 / 10, rel=0.03)
