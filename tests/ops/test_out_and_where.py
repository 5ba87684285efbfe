"""`out=`, `where=`, the methods of ufuncs, and NumPy's own functions on our arrays. NumPy is the reference."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.special
from support import generator

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.1)
STAMPS = [1700000001, 1700000003, 1700000008]  # which float32 cannot tell apart
SHAPES = [(3, 4), (4,), (3, 1), ()]


def same(got, want):
    np.testing.assert_allclose(got.asnumpy(), want, rtol=1e-13, strict=True)


def elementwise_case(seed):
    random = generator("out", seed)
    name = random.choice(["add", "divide", "maximum", "log", "sqrt"])
    inputs = [random.uniform(1, 2, SHAPES[random.integers(4)]) for _ in range(getattr(np, name).nin)]
    options = {"where": random.random(SHAPES[random.integers(4)]) < 0.6} if seed % 2 else {}
    return name, inputs, random.normal(size=(3, 4)), options


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(k, marks=pytest.mark.nightly) for k in range(6, 60))])
@pytest.mark.parametrize("xp", [ng, np], ids=["ours", "NumPy's"])
def test_elementwise(xp, seed):
    name, inputs, before, options = elementwise_case(seed)
    out = ng.array(before)
    ours = {key: ng.array(mask) for key, mask in options.items()}
    assert getattr(xp, name)(*map(ng.array, inputs), out=out, **ours) is out
    same(out, getattr(np, name)(*inputs, out=before, **options))


@pytest.mark.parametrize("wrap", [lambda f: f, ng.jit], ids=["eager", "compiled"])
def test_operands_that_overlap_out(wrap):
    def shift(xp, x):
        xp.add(x[:-1], x[1:], x[1:])
        xp.multiply(x, x[::-1], out=x)
        return x

    same(wrap(lambda x: shift(ng, x))(ng.arange(40.0, dtype="f8")), shift(np, np.arange(40.0)))


def test_what_is_not_chosen_makes_no_nan_and_no_error():
    def entropy(p):
        return (p * ng.log(p, out=ng.zeros_like(p), where=p > 0)).sum()

    p = ng.array([0.0, 0.5, -1.0], "f8")
    for gradient in (ng.grad(entropy), ng.jit(ng.grad(entropy), strict=True)):
        same(gradient(p), np.array([0, np.log(0.5) + 1, 0]))
    exponents = ng.array([2, -1])
    assert ng.pow(3, exponents, where=exponents > 0).tolist() == [9, 0]


def test_out_keeps_the_gradient_of_what_it_keeps():
    def f(x, y):
        out = x * x
        ng.multiply(out, y, out=out, where=np.array([True, False, True]))
        return ng.cumsum(out, out=out)

    assert ng.gradcheck(f, np.array([1.0, 2, 3]), np.array([4.0, 5, 6]), order=2)


def test_out_supplies_the_precision_that_integers_lack():
    counts, out = np.array([1, 2, 4]), ng.zeros(3, "f8")
    same(ng.divide(ng.array(counts), 3, out=out), counts / 3)
    same(ng.sqrt([0.1, 0.2, 0.3], out=out), np.sqrt([0.1, 0.2, 0.3]))
    same(ng.mean(ng.array(counts), out=ng.zeros((), "f8")), counts.mean())
    same(ng.divide(ng.array(counts), 3, dtype="f8"), counts / 3)
    assert ng.add(ng.array([2**60 + 1]), -(2**60), out=out).tolist() == [1, 1, 1]


@pytest.mark.cpu_only  # a GPU reports a bad index later
@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x, out: ng.add(x, 0.5, out=out), TypeError),
        (lambda x, out: ng.add(x, 0.5, out=out, where=x > 1), TypeError),
        (lambda x, out: ng.add(x[:, None], x, out=out), ValueError),
        (lambda x, out: ng.add(x, x, out=out, where=x), TypeError),
        (lambda x, out: ng.add(x, x, out=out, where=[[True], [False]]), ValueError),
        (lambda x, out: ng.add(x, x, out=ng.broadcast_to(out, (2, 2))), ValueError),
        (lambda x, out: ng.add(x, x, out=[0, 0]), TypeError),
        (lambda x, out: ng.add(x * 0.5, x, dtype="i8"), TypeError),
        (lambda x, out: ng.sum(x, out=out), ValueError),
        (lambda x, out: ng.sum(x, where=[[True], [False]]), ValueError),
        (lambda x, out: ng.max(x, where=x > 1), ValueError),
        (lambda x, out: ng.mean(x, initial=1), TypeError),
        (lambda x, out: np.add.at(out, [0, 2], 1), IndexError),
    ],
)
def test_bad_calls_leave_out_as_it_was(call, error):
    out = ng.array([7, 8])
    with pytest.raises(error):
        call(ng.array([1, 2]), out)
    assert out.tolist() == [7, 8]


def test_unsafe_casting():
    assert ng.multiply(ng.array([1, 3]), 0.5, out=ng.array([7, 8]), casting="unsafe").tolist() == [0, 1]


REDUCTIONS = "sum mean var max prod min any all std nansum nanprod nanmean nanvar nanstd nanmax nanmin".split()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of slices with nothing chosen
@pytest.mark.parametrize(
    "name", [name if k < 4 else pytest.param(name, marks=pytest.mark.nightly) for k, name in enumerate(REDUCTIONS)]
)
def test_reductions_of_chosen_elements(name):
    random = generator("where", name)
    x, mask = random.normal(size=(5, 6)), random.random((5, 6)) < 0.6
    x[0, :2], mask[0, :2], x[1, 0], mask[1, 0], mask[2] = np.nan, (True, False), np.inf, False, False
    extra = {"initial": 0.25} if name[-3:] in ("sum", "rod", "max", "min") else {}
    extra |= {"ddof": 1} if name[-3:] in ("var", "std") else {}
    for chosen, axis, keepdims in [(mask, 1, False), (mask[3], 0, True), (mask & (x == x), None, False)]:
        want = np.asarray(getattr(np, name)(x, axis, where=chosen, keepdims=keepdims, **extra))
        out = ng.zeros(want.shape, want.dtype)
        getattr(ng, name)(ng.array(x), axis, where=chosen, keepdims=keepdims, out=out, **extra)
        same(out, want)
    if name not in ("any", "all"):
        chosen = mask[3:] | (np.arange(6) < 3)
        assert ng.gradcheck(lambda x: getattr(ng, name)(x, 1, where=chosen, **extra), x[3:])


def test_methods_and_empty_arrays():
    x = ng.array([[1.0, 2], [3, 4]], "f8")
    assert x.sum(0, where=x > 1, out=ng.zeros(2, "f8")).tolist() == [3, 6]
    assert x[:0].max(0, initial=5).tolist() == [5, 5]
    assert x.dot(x, out=x).tolist() == [[7, 10], [15, 22]]


def test_methods_of_ufuncs():
    data = generator("methods").normal(size=(3, 4))
    for xp in (ng, np):
        x = ng.array(data)
        same(xp.subtract.outer(x, x[0]), np.subtract.outer(data, data[0]))
        same(xp.maximum.reduce(x), data.max(0))
        same(xp.add.accumulate(x, 1), data.cumsum(1))
        for name in ("add", "subtract", "maximum", "minimum"):
            for key in ([0, 0, -1], (slice(None), [1, 1]), ([0, 0], [2, 2]), data > 0):
                getattr(xp, name).at(x, key, 0.5)
                getattr(np, name).at(want := data.copy(), key, 0.5)
                same(x, want)
                x[...] = data
    np.multiply.at(x, [0, 0], 3)  # which we do not have
    same(x, data * [[9], [1], [1]])


def test_out_sets_the_precision_of_sums_and_the_like():
    stamps, halves = np.array([1700000001, 1700000003]), np.array([6e4, 6e4], "f2")
    assert ng.median(ng.array(stamps), out=ng.zeros((), "f8")) == 1700000002
    assert ng.add.reduce(ng.array(halves), out=ng.zeros((), "f8")) == 120000
    assert ng.concatenate([ng.array(stamps), [0.5]], out=ng.zeros(3, "f8")).tolist() == [*stamps, 0.5]


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "call",
    [
        lambda make: np.cov(make(STAMPS)),
        lambda make: np.corrcoef(make(STAMPS), make([1, 2, 4])),
        lambda make: np.histogram(make(STAMPS), 2)[1],
        lambda make: np.append(make(STAMPS), np.nan),
        lambda make: np.hstack([make(STAMPS), make(np.ones(1, "f4"))]),
        lambda make: np.subtract.outer(make(STAMPS), 0.5),
        lambda make: scipy.special.gamma(make([40])),
        lambda make: np.roots(make(np.array([1.0, -3, 2]))),
        lambda make: np.polymul(make(np.array([0.0, 1])), [1, 2]),
        lambda make: np.vander(make(np.array([1e5], "f4")), 9),
        lambda make: np.array_equal(make(np.ones(2)), [[1], [1, 2]]),
    ],
)
def test_numpy_keeps_its_numbers_where_ours_would_differ(call):
    np.testing.assert_array_equal(call(ng.array), call(np.array), strict=True)


def test_numpy_runs_ours_for_floats_and_for_gradients():
    x = ng.array([1.0, 2, 4], "f8")
    assert type(np.vstack([x, x])) is ng.Array
    assert ng.gradcheck(lambda x: np.cov(x) + np.delete(x, ng.array([0])).sum(), x)
    assert ng.cov(ng.array(STAMPS)) == 13
    same(ng.grad(lambda x: ng.dot(x, x.flat))(x), 2 * x.asnumpy())
    np.copyto(dst=x, src=1.0)
    assert x.tolist() == [1, 1, 1]


def test_special_functions_take_out_too():
    x, out = ng.array([0.0, 0.5], "f8"), ng.ones(2, "f8")
    same(ng.special.xlogy(x, x, out=out, where=x > 0), np.array([1, 0.5 * np.log(0.5)]))


def test_numpy_runs_what_we_cannot():
    x = ng.array([1.0, -2.0], "f8")
    assert np.where(x > 0, "up", "down").tolist() == ["up", "down"]
    assert np.where(x > 0, x, None).tolist() == [1, None]
    assert np.concatenate([x, np.array([None])]).tolist() == [1, -2, None]
    assert np.add(x, np.ma.array([1, 1], mask=[0, 1])).tolist() == [2, None]
    assert np.sum(x, keepdims=np._NoValue).shape == ()
    assert np.frompyfunc(abs, 1, 1)(x).tolist() == [1, 2]
    with pytest.raises(TypeError, match="would lose the gradient"):
        ng.grad(lambda x: np.where(x > 0, x, None).sum())(x)


def test_backward_hears_of_numpys_writes():
    for write in (lambda y: np.cumsum(y, 0, None, y), lambda y: np.multiply.at(y, 0, 2)):
        x, y = ng.ones(2, "f8"), ng.array([1.0, 2], "f8")
        x.attach_grad()
        with ng.autograd.record():
            loss = (x * y).sum()
        write(y)
        assert y.tolist() in ([1, 3], [2, 2])
        with pytest.raises(RuntimeError):
            loss.backward()


@pytest.mark.cpu_only
def test_a_numpy_array_as_out():
    x, out = ng.array([1.0, 2], "f8"), np.zeros(2)
    assert ng.add(x, x, out=out) is out
    out += x
    assert out.tolist() == [3, 6]
    with pytest.raises(TypeError, match="would lose the gradient"):
        ng.grad(lambda x: ng.add(x, x, out=out).sum())(x)


@pytest.mark.cpu_only
def test_each_function_with_an_out_in_numpy_has_one():
    def takes_out(function):
        return isinstance(function, np.ufunc) or (
            hasattr(function, "_implementation") and "out" in inspect.signature(function).parameters
        )

    ours = {name: getattr(ng, name) for name in ng.__all__ if takes_out(vars(np).get(name))}
    assert len(ours) > 90
    assert [name for name, f in ours.items() if "out" not in f.__code__.co_varnames] == []
    assert all(pickle.loads(pickle.dumps(f)) is f for f in ours.values())
