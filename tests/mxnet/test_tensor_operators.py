"""`nd`'s tensor operators against NumPy: values, dtypes, gradients, tracing, and that each result is a copy."""

import math

import numpy as np
import pytest
from scipy import special
from support import assert_same, generator, sample

import numbagrad as ng
from numbagrad import mxnet as mx
from numbagrad.mxnet import autograd, nd

CUBE = sample(generator("nd"), (2, 3, 4))
ROWS = [[0, 3, 1], [2, 2, 0]]
nightly = pytest.mark.nightly


def ints(values):
    return nd.array(values, dtype="int32")


def picked(x, index):
    return np.take_along_axis(x, np.array(index)[..., None], -1)


def scattered(x):
    result = np.zeros((3, 3, 4))
    result[[2, 0]] = x
    return result


def filled(x):
    result = x[0].copy()
    result[[0, 1, 2], [3, 0, 1]] = x[1, :, 0]
    return result


# By name: the call on a (2, 3, 4) array, and the same in NumPy.
CASES = {
    "reshape": (lambda x: nd.Reshape(data=x, shape=(0, -1)), lambda x: x.reshape(2, 12)),
    "reshape_like": (lambda x: nd.reshape_like(x, nd.ones((5, 6, 2)), 1, None, 1, 3), lambda x: x.reshape(2, 6, 2)),
    "flatten": (nd.Flatten, lambda x: x.reshape(2, 12)),
    "squeeze": (lambda x: nd.squeeze(nd.expand_dims(x, -1)), lambda x: x),
    "transpose": (lambda x: x.transpose(axes=()), np.transpose),
    "swapaxes": (lambda x: nd.SwapAxis(x, dim1=2), lambda x: x.swapaxes(2, 0)),
    "moveaxis": (lambda x: nd.moveaxis(x, 0, -1), lambda x: np.moveaxis(x, 0, -1)),
    "flip": (lambda x: nd.reverse(x, axis=1), lambda x: x[:, ::-1]),
    "tile": (lambda x: x.tile((2, 1)), lambda x: np.tile(x, (2, 1))),
    "tile_once": (lambda x: x.tile(1), lambda x: x),
    "repeat": (lambda x: x.repeat(2, axis=1), lambda x: x.repeat(2, 1)),
    "repeat_once": (lambda x: x.repeat(1), np.ravel),
    "diag": (lambda x: x.diag(1, 1, 2), lambda x: x.diagonal(1, 1, 2)),
    "broadcast_to": (lambda x: x[:1].broadcast_to((3, 0, 0)), lambda x: x[[0, 0, 0]]),
    "broadcast_axis": (lambda x: nd.broadcast_axis(x[:1], axis=0, size=2), lambda x: x[[0, 0]]),
    "broadcast_like": (lambda x: nd.broadcast_like(x[:1], x, (0,), (1,)), lambda x: x[[0, 0, 0]]),
    "slice": (lambda x: x.slice((None, 2), (1, None), (None, -2)), lambda x: x[:1, 2::-2]),
    "slice_axis": (lambda x: x.slice_axis(-1, -3, None), lambda x: x[..., 1:]),
    "slice_like": (lambda x: x.slice_like(nd.ones((1, 2)), axes=(1,)), lambda x: x[:, :2]),
    "split": (lambda x: nd.SliceChannel(x, 3, squeeze_axis=True)[1], lambda x: x[:, 1]),
    "split_once": (lambda x: x.split(1), lambda x: x),
    "split_v2": (lambda x: x.split_v2((1, 3), axis=2)[1], lambda x: x[..., 1:3]),
    "graph_split_v2": (lambda x: nd._internal._split_v2(x, indices=(0, 1), axis=2)[1], lambda x: x[..., 1:]),
    "concat": (lambda x: nd.Concat(x, x * 2, num_args=2), lambda x: np.concatenate([x, x * 2], 1)),
    "concat_one": (nd.concat, lambda x: x),
    "concatenate": (lambda x: nd.concatenate([x, x]), lambda x: np.concatenate([x, x])),
    "stack_one": (nd.stack, lambda x: x[None]),
    "identity": (nd.identity, lambda x: x),
    "add_n": (lambda x: nd.ElementWiseSum(x, x, x * x), lambda x: 2 * x + x * x),
    "add_one": (nd.add_n, lambda x: x),
    "sum": (nd.sum, lambda x: x.sum()[None]),
    "sum_no_axis": (lambda x: x.sum((0, 1, 2), exclude=True), lambda x: x),
    "mean": (lambda x: x.mean(1, keepdims=True, exclude=True), lambda x: x.mean((0, 2), keepdims=True)),
    "prod": (lambda x: x.prod(-1), lambda x: x.prod(-1)),
    "max": (lambda x: x.max((0, 2)), lambda x: x.max((0, 2))),
    "norm": (lambda x: x.norm(axis=(1, 2)), lambda x: np.sqrt((x * x).sum((1, 2)))),
    "norm_1": (lambda x: x.norm(1), lambda x: abs(x).sum()[None]),
    "cumsum": (nd.cumsum, np.cumsum),
    "sort": (lambda x: x.sort(1, is_ascend=False), lambda x: -np.sort(-x, 1)),
    "topk": (lambda x: x.topk(k=2, ret_typ="value"), lambda x: -np.sort(-x)[..., :2]),
    "take": (lambda x: x.take(nd.array([-1, 1.9, 7]), axis=1), lambda x: x),
    "take_wraps": (lambda x: x.take(nd.array([-1, 4]), 1, "wrap"), lambda x: x[:, [2, 1]]),
    "pick": (lambda x: x.pick(nd.array(ROWS)), lambda x: picked(x, ROWS)[..., 0]),
    "pick_kept": (lambda x: x.pick(nd.array(ROWS).expand_dims(2), keepdims=True), lambda x: picked(x, ROWS)),
    "batch_take": (lambda x: nd.batch_take(x[0], ints([9, -1, 2])), lambda x: x[0, [0, 1, 2], [3, 0, 2]]),
    "gather_nd": (lambda x: nd.gather_nd(x, nd.array([[1, 1], [2, 0]])), lambda x: x[1, [2, 0]]),
    "scatter_nd": (lambda x: nd.scatter_nd(x, nd.array([[2, 0]]), (3, 3, 4)), scattered),
    "fill_element": (lambda x: nd.fill_element_0index(x[0], x[1, :, 0], nd.array([3, 0, 1])), filled),
    "where_rows": (lambda x: nd.where(nd.array([0, 2]), x, -x), lambda x: np.stack([-x[0], x[1]])),
    "where": (lambda x: nd.where(x > 0, x, x * x), lambda x: np.where(x > 0, x, x * x)),
    "dot": (lambda x: nd.dot(x, x[0], transpose_b=True), lambda x: x @ x[0].T),
    "dot_first_axes": (lambda x: nd.dot(x, x, transpose_a=True), lambda x: np.einsum("aij,akl->ijkl", x, x)),
    "dot_matrices": (lambda x: nd.dot(x[0], x[1], True), lambda x: x[0].T @ x[1]),
    "dot_vectors": (lambda x: nd.dot(x[0, 0], x[1, 1]), lambda x: (x[0, 0] @ x[1, 1])[None]),
    "batch_dot": (lambda x: nd.batch_dot(x, x, transpose_b=True), lambda x: x @ x.swapaxes(1, 2)),
    "khatri_rao": (lambda x: nd.khatri_rao(x[0], x[1]), lambda x: np.einsum("ik,jk->ijk", *x).reshape(9, 4)),
    "maximum": (lambda x: nd.maximum(x[0], x), lambda x: np.maximum(x[0], x)),
    "minimum": (lambda x: nd.minimum(1, x), lambda x: np.minimum(1, x)),
    "modulo": (lambda x: nd.broadcast_mod(x[0], x[1]), lambda x: x[0] % x[1]),
    "clip": (lambda x: x.clip(-1, 2), lambda x: x.clip(-1, 2)),
    "hard_sigmoid": (lambda x: nd.hard_sigmoid(x, 0.4), lambda x: (0.4 * x + 0.5).clip(0, 1)),
    "reflected_scalar": (lambda x: nd._internal._rdiv_scalar(data=x, scalar=3.0, is_int=True), lambda x: 3 / x),
    "oldest_scalar": (lambda x: nd._internal._MinusScalar(x, scalar=3), lambda x: x - 3),
    "cbrt": (nd.cbrt, np.cbrt),
    "gamma": (nd.gamma, special.gamma),
}
# Each of these compiles several kernels for its gradient alone.
SLOW = {"gamma", "cbrt", "prod", "modulo", "scatter_nd", "fill_element", "norm", "norm_1", "sort", "cumsum", "diag"}


def numeric_gradient(function, x, weights):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([((function(x + h) - function(x - h)) * weights).sum() / 2e-6 for h in steps], x.shape)


@pytest.mark.parametrize("name", CASES)
def test_values_in_memory_of_their_own(name):
    function, reference = CASES[name]
    x = nd.array(CUBE)
    result = function(x)
    assert type(result) is nd.NDArray
    assert_same(result, reference(CUBE.astype(float)), "float32", scale=4)
    result[:] = 0
    assert_same(x, CUBE, ulps=0)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[nightly] * (name in SLOW)) for name in CASES])
def test_gradients(name):
    function, reference = CASES[name]
    x = nd.array(CUBE)
    x.attach_grad()
    with autograd.record():
        result = function(x)
    weights = sample(generator(name), result.shape)
    result.backward(nd.array(weights))
    want = numeric_gradient(reference, CUBE.astype(float), weights)
    assert_same(x.grad, want, "float32", ulps=8, scale=4)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[nightly] * (name not in ("pick", "split", "reshape"))) for name in CASES]
)
def test_traces(name):
    function, reference = CASES[name]
    calls = []

    @ng.jit
    def compiled(x):
        calls.append(name)
        return function(mx.dialects.ND.wrap(x))

    for data in (CUBE, CUBE[::-1].copy()):
        assert_same(compiled(ng.array(data)), reference(data.astype(float)), "float32", scale=4)
    assert len(calls) == 1


FUNCTIONS = {
    **{name: getattr(np, name) for name in "abs sign negative square ceil floor trunc fix reciprocal sqrt exp".split()},
    **{name: getattr(np, name) for name in "expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan".split()},
    **{name: getattr(np, name) for name in "sinh cosh tanh arcsinh arctanh degrees radians logical_not".split()},
    **{name: getattr(special, name) for name in ("erf", "erfinv", "gammaln")},
    "rsqrt": lambda x: x**-0.5,
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sigmoid": special.expit,
    "softsign": lambda x: x / (1 + abs(x)),
    "relu": lambda x: np.maximum(x, 0),
}


@nightly
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_each_element(name):
    x = np.float32([-0.75, 0.125, 0.5])
    with np.errstate(invalid="ignore"):
        assert_same(getattr(nd, name)(data=nd.array(x)), FUNCTIONS[name](x.astype(float)), "float32")


@pytest.mark.parametrize(
    ("codes", "reverse", "shape"),
    [
        ((4, 0, 2), False, (4, 3, 2)),
        ((-1, 0), False, (8, 3)),
        ((-1, 0), True, (6, 4)),
        ((0, -2, 1), False, (2, 3, 4, 1)),
        ((-3, -2), False, (6, 4)),
        ((-4, 1, 2, -2), False, (1, 2, 3, 4)),
        ((0, 0, -4, -1, 2), False, (2, 3, 2, 2)),
        ((-2, 2, 2, -4), True, (2, 3, 2, 2)),
        (-1, False, (24,)),
    ],
)
def test_reshape_codes(codes, reverse, shape):
    x = nd.array(CUBE)
    assert_same(nd.reshape(x, codes, reverse), CUBE.reshape(shape))
    assert_same(x.reshape(shape=codes, reverse=reverse), CUBE.reshape(shape))


def test_older_target_shape():
    assert nd.reshape(nd.array(CUBE), target_shape=(4, 0)).shape == (4, 6)
    assert nd.reshape(nd.array(CUBE), target_shape=(9, 12), keep_highest=True).shape == (2, 12)


def test_blocks_move_between_depth_and_space():
    deep = nd.arange(24).reshape(1, 4, 2, 3)
    wide = deep.depth_to_space(2)
    rows = [[0, 6, 1, 7, 2, 8], [12, 18, 13, 19, 14, 20], [3, 9, 4, 10, 5, 11], [15, 21, 16, 22, 17, 23]]
    assert_same(wide, [[rows]], "float32")
    assert_same(wide.space_to_depth(2), deep.asnumpy())


def test_integers_truncate():
    x = ints([-7, 7, 8])
    assert_same(x / 2, [-3, 3, 4], "int32")
    assert_same(x / -2.9, [3, -3, -4], "int32")
    assert_same(x * 1.5, [-7, 7, 8], "int32")
    assert_same(x < 7.5, [1, 0, 0], "int32")
    assert_same(x.clip(1.5, math.inf), [1, 7, 8], "int32")
    assert_same(x[1:].sqrt(), [2, 2], "int32")
    assert_same(ints([-1, -2]).mean(), [-1], "int32")
    assert_same(x.sum(), [8], "int32")
    assert_same(x.argmax(0), [2], "int32")
    assert_same(nd.array([-(2**62) - 3], dtype="int64") / 2, [-(2**61) - 1], "int64")


def test_mixed_dtypes_promote():
    x, y = ints([1, 3]), nd.array([2.5, 2.5])
    assert_same(x / y, [0.4, 1.2], "float32")
    assert_same(nd.maximum(x, y), [2.5, 3], "float32")
    assert_same(x > y, [0, 1], "float32")


def test_rounding_and_special_values():
    x = nd.array([0.5, 1.5, -0.5, -1.5, 0.49999997, np.inf])
    assert_same(x.round(), [1, 2, -1, -2, 0, np.inf], "float32")
    assert_same(x.rint(), [0, 1, -1, -2, 0, np.inf], "float32")
    assert_same(x % 0, np.zeros(6), "float32")
    assert_same(nd.array([5, 5]) % nd.array([0, -3]), [0, -1], "float32")
    assert_same(nd.gamma(nd.array([0, -1, 5, np.inf])), [np.inf, np.nan, 24, np.inf], "float32")
    assert_same(nd.cbrt(nd.array([-27, 0, np.inf])), [-3, 0, np.inf], "float32", ulps=0)
    assert_same(nd.maximum(nd.array([np.nan, 1]), nd.array([1, np.nan])), [np.nan, np.nan], "float32")
    assert_same(nd.array([np.nan, 2, 3]).nansum(), [5], "float32")
    assert (nd.add(1, 2), nd.divide(1, 2), nd.maximum(1, 2.5)) == (3, 0.5, 2.5)


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (nd.maximum, ([1, 1], [0, 0])),
        (nd.minimum, ([1, 1], [0, 0])),
        (lambda a, b: nd.BlockGrad(a) * b, ([0, 0], [1, 2])),
        (lambda a, b: a.clip(1, 2) + (b > 1), ([1, 1], [0, 0])),
    ],
)
def test_gradients_at_ties_and_stops(function, want):
    inputs = nd.array([1, 2]), nd.array([1, 2])
    for x in inputs:
        x.attach_grad()
        x.grad[:] = 9
    with autograd.record():
        result = function(*inputs)
    result.backward()
    assert tuple(x.grad.tolist() for x in inputs) == want


def test_ordering():
    x = nd.array([[3, 1], [3, 2]])
    assert_same(x.topk(axis=None, k=3), [0, 2, 3], "float32")
    assert_same(x.topk(axis=0, ret_typ="mask"), [[1, 0], [0, 1]], "float32")
    values, indices = x.topk(k=0, ret_typ="both", is_ascend=True, dtype="int32")
    assert_same(values, [[1, 3], [2, 3]], "float32")
    assert_same(indices, [[1, 0], [1, 0]], "int32")
    assert_same(x.argsort(axis=None, is_ascend=False), [0, 2, 3, 1], "float32")
    assert_same(x.argmin(), [1], "float32")
    assert_same(x.argmax_channel(), [0, 0], "float32")


def test_indices():
    assert_same(nd.one_hot(nd.array([-1, 1.7, 2]), 2, 5, -1, "int32"), [[-1, -1], [-1, 5], [-1, -1]], "int32")
    out = nd.ones((2, 2))
    nd.onehot_encode(nd.array([1, 0]), out)
    assert_same(out, [[0, 1], [1, 0]], "float32")
    assert_same(nd.ravel_multi_index(nd.array([[1, 2], [1, 0]]), (-1, 4)), [5, 8], "float32")
    assert_same(nd.unravel_index(nd.array([5, 8]), (-1, 4)), [[1, 2], [1, 0]], "float32")
    assert_same(out.shape_array(), [2, 2], "int64")
    assert_same(out.size_array(), [4], "int64")


def test_histogram():
    x = nd.array([3, 1, 3, 2])
    for options, dtype in [({"bins": 3}, "float32"), ({"bins": 2, "range": (1, 2.5)}, "int64")]:
        (counts, edges), want = nd.histogram(x, **options), np.histogram(x.asnumpy(), **options)
        assert_same(counts, want[0], dtype)
        assert_same(edges, want[1], "float32")
    assert_same(nd.histogram(x, nd.array([0, 2, 3]))[0], [1, 3], "int64")


def test_creation():
    assert_same(nd.array(np.arange(2)), [0, 1], "float32")
    assert_same(nd.array(np.array([1, 2.5], object)), [1, 2.5], "float32")
    assert_same(nd.array(ints([1])), [1], "int32")
    assert_same(nd.full(2, 1.5, dtype="int32"), [1, 1], "int32")
    assert_same(nd.arange(1, 3, repeat=2), [1, 1, 2, 2], "float32")
    assert_same(nd.linspace(0, 1, 2, endpoint=False), [0, 0.5], "float32")
    assert_same(nd.eye(2, k=1), [[0, 1], [0, 0]], "float32")
    assert_same(nd._internal._full(shape=(1,), ctx="", dtype="float32", value=2.0), [2], "float32")
    assert_same(nd._internal._arange(start=2.0, stop=None, ctx="cpu(0)"), [0, 1], "float32")
    assert nd.zeros((1, 2), mx.cpu(1), name="state", __layout__="NC").context == mx.cpu(1)


def test_casts():
    half, single, whole = nd.ones(2, dtype="float16"), nd.full(2, 3), ints([1])
    assert [x.dtype for x in nd.amp_multicast(half, single, whole)] == [np.float32, np.float32, np.int32]
    assert [x.dtype for x in nd.amp_multicast(half, single, cast_narrow=True)] == [np.float16, np.float16]
    assert (nd.amp_cast(whole, "float16").dtype, nd.Cast(whole, "float16").dtype) == (np.int32, np.float16)


def test_memory_is_shared_with_other_libraries():
    source = np.zeros(2)
    shared, copied = nd.from_numpy(source), nd.from_numpy(source, zero_copy=False)
    nd.from_dlpack(shared.to_dlpack_for_write())[:] = 1
    assert (source.tolist(), copied.tolist(), shared.dtype) == ([1, 1], [0, 0], np.float64)


def test_load_frombuffer(tmp_path):
    nd.save(tmp_path / "arrays", {"x": nd.array(CUBE)})
    assert_same(nd.load_frombuffer((tmp_path / "arrays").read_bytes())["x"], CUBE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nd.elemwise_add(x, x[0]), "shapes must be equal"),
        (lambda x: nd.reshape(x, (0, 0, 0, 0)), "do not fit"),
        (lambda x: nd.reshape(x, (0, -4, 2, -1, 0)), "cannot split"),
        (lambda x: nd.concat([x, x]), "argument of its own"),
        (lambda x: nd.concat(x, x, num_args=3), "3 arrays were announced"),
        (lambda x: nd.slice_axis(x, 0, 1, 9), "no range within"),
        (lambda x: nd.slice_like(x, nd.ones((3, 1, 1))), "cannot cut"),
        (lambda x: nd.take(x, nd.array([-1]), mode="raise"), "-1 is negative"),
        (lambda x: nd.take(x, nd.array([2]), mode="raise"), "out of bounds"),
        (lambda x: nd.pick(x, nd.ones((3, 2))), r"needs \(2, 3\)"),
        (lambda x: nd.where(nd.ones(4), x, x), "shapes must be equal"),
        (lambda x: nd.dot(x, x), "does not match"),
        (lambda x: nd.batch_dot(x, x[:1], transpose_b=True), "equal batches"),
        (lambda x: nd.topk(x, ret_typ="values"), "ret_typ"),
        (lambda x: nd.norm(x, ord=3), "ord must be"),
        (lambda x: nd.depth_to_space(x, 2), "block_size"),
        (lambda x: nd.exp(x.asnumpy()), "expected an NDArray"),
        (lambda x: nd.zeros(2, stype="csr"), "sparse storage"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(nd.array(CUBE))
