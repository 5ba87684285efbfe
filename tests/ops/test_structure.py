"""The options of the functions that move elements, and their errors: each call is made with NumPy too."""

import inspect
import io
import math

import numpy as np
import pytest
from support import FLOAT64, assert_same, generator, raises_when_run, sample, shares_memory

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.03)
SHAPES = {"v": (5,), "m": (3, 4), "t": (2, 3, 4), "tall": (7, 3)}
DATA = {name: sample(generator(name), shape, FLOAT64) for name, shape in SHAPES.items()}
DATA |= {"i": np.array([3, 0, -1, 3]), "rows": generator("rows").integers(0, 2, (9, 2, 2))}


def after(write, x, *arguments, **options):
    assert write(x, *arguments, **options) is None
    return x


def assigned(target, key, value):
    target.flat[key] = value
    return target


# `xp` is the library, and the other parameters name arrays in DATA. These can be compiled, and keep their dtypes.
CALLS = [
    lambda xp, v: xp.hstack([v, 0.1, [0.2, 3]]),
    lambda xp, v: xp.append(v, [0.1, 0.2]),
    lambda xp, m: xp.insert(m, 1, [0.1, 2, 3], axis=1),
    lambda xp, m: xp.delete(m, -1, 1),
    lambda xp, m: xp.reshape(m, (2, 6), order="F"),
    lambda m: after(type(m).sort, m, 0),
    lambda m: assigned(m, np.s_[::5], 0.1),
    lambda m: m.view("uint32"),
    # From here on, nightly
    lambda xp, v: xp.r_[0.1, v, 0:0.35:0.1, 0:1:4j],
    lambda xp, rows: xp.unique(rows, True, True, True, axis=0),
    lambda xp, i: xp.unravel_index(i + 1, (2, 3), order="F"),
    lambda xp, m: after(xp.fill_diagonal, m.T, [0.1, 0.2]),
    lambda xp, v, m, t: xp.atleast_3d(v, m, t, v[0]),
    lambda xp, m: xp.vstack(m),
    lambda xp, v: xp.vstack([v, [0.1] * 5], dtype="float32"),
    lambda xp, v: xp.hstack([xp.astype(v, "float32"), 0.1], dtype=float),
    lambda xp, v: xp.hstack([v, v], dtype=int, casting="unsafe"),
    lambda xp, v, i: xp.concatenate([v, i], dtype=complex),
    lambda xp, i: xp.stack([i, i], 1, dtype=float),
    lambda xp, v: xp.column_stack([v[0], 0.1]),
    lambda xp, m: xp.block([[m, xp.ones((3, 1), float)], [m[0], 0.1]]),
    lambda xp, t: xp.block([t, t]),
    lambda xp, v: xp.block([[[v]], [[v]]]),
    lambda xp, v: xp.array_split(v, 7),
    lambda xp, m: xp.array_split(m, [1, 9], -1),
    lambda xp, v: xp.hsplit(v, [2]),
    lambda xp, m: xp.insert(m, [1], [[1], [2], [3]], axis=1),
    lambda xp, m: xp.insert(m, 12, [0.1, 2]),
    lambda xp, t, m: xp.insert(t, -1, m[:2], axis=1),
    lambda xp, v, i: xp.insert(v, i, [0.1, 2, 3, 4]),
    lambda xp, v: xp.insert(v, xp.argmax(v), 0.1),
    lambda xp, v: xp.insert(v, slice(None, None, -2), 7),
    lambda xp, v: xp.insert(v, [], []),
    lambda xp, i: xp.insert(i, np.int8(0), 2.7),
    lambda xp, v, i: xp.delete(v, i),
    lambda xp, v: xp.delete(v, v > 0),
    lambda xp, v: xp.delete(v, xp.argmin(v)),
    lambda xp, v: xp.delete(v[v > 0], 0),
    lambda xp, m: xp.delete(m, np.s_[::2]),
    lambda xp, m: xp.delete(m, [], 0),
    lambda xp, m: xp.delete(m, [True, False, True], 0),
    lambda xp, m: (xp.resize(m, 5), xp.resize(m, (0, 2)), xp.resize(m[:0], 3), xp.resize(m, ())),
    lambda xp, m: [xp.trim_zeros(xp.pad(m, 1), trim, axis) for trim, axis in [("f", None), ("B", 1), ("fb", (0,))]],
    lambda xp, v: xp.trim_zeros(v * 0),
    lambda xp, t: [xp.rot90(t, k, (2, 0)) for k in range(-1, 5)],
    lambda xp, t: [xp.rollaxis(t, axis, start) for axis in range(-3, 3) for start in range(-3, 4)],
    lambda xp, t: [t.transpose(1, 2, 0)[::-1].ravel(order) for order in "CFAK"] + [t.T.flatten(each) for each in "AK"],
    lambda xp, m: (m.T.reshape(2, 6, order="A"), xp.array(m, ndmin=4), m.astype("float32", order="F")),
    lambda xp, m: (xp.zeros_like(m, shape=(2, 1)), xp.full_like(m, 2, int, "F", shape=3)),
    lambda xp, v: (xp.tril(v), xp.triu(v, 1), xp.sort(v, kind="mergesort"), v.argsort(kind="stable")),
    lambda xp, m: [xp.pad(m, [(1, 2), (0, 3)], mode) for mode in ("maximum", "minimum")],
    lambda xp, v: xp.linspace(v, 3, 4, retstep=True, axis=-1),
    lambda xp, v: xp.linspace(v[0], 3, 1, retstep=True),
    lambda xp, v, i: xp.meshgrid(v, i, v[:2], sparse=True),
    lambda xp, v, m: (xp.r_["1,2,0", v, v], xp.r_["0,2", v, v], xp.r_["-1", m, m], xp.r_["0,3,-2", v], xp.c_[v, 0:5]),
    lambda xp, i: (xp.r_[xp.astype(i, "int8"), 1], xp.r_[:3, 7], xp.c_[1, 2]),
    lambda xp: (xp.mgrid[:2, 1:7:2], xp.mgrid[3:0:-1], xp.ogrid[:2, :3], xp.ogrid[:2], xp.mgrid[:2,]),
    lambda xp: xp.mgrid[np.float64(0) : 1 : 3j, 0:0.25:0.1],
    lambda xp: (xp.indices((2, 3)), xp.indices((2, 3), "int8", sparse=True), xp.indices(())),
    lambda xp: (xp.identity(3, float), xp.tri(3, 4, -1, int), xp.fromfunction(lambda a, b: a - b, (2, 3), dtype=int)),
    lambda xp: (xp.triu_indices(4, 1), xp.tril_indices(3, -1, 5), xp.diag_indices(2, 3)),
    lambda xp, m: (xp.triu_indices_from(m, -1), xp.tril_indices_from(m), xp.diag_indices_from(m[:, :3])),
    lambda xp, m, i: (m[xp.ix_([True, False, True], i)], xp.ix_(range(0), i)),
    lambda xp, i: xp.ravel_multi_index((i, 7, [[0], [1]]), (3, 4, 2), ("wrap", "clip", "raise"), "F"),
    lambda xp, v: xp.fromiter((x * x for x in v), float, 3),
    lambda xp, v: (xp.argwhere(v[0]), xp.argwhere(v[0] * 0), xp.flatnonzero(v > 0)),
    lambda xp, m, i: [xp.choose(i, m, mode=mode) for mode in ("wrap", "clip")],
    lambda xp, m, i: (m.take(i, 0, mode="wrap"), xp.take(m, i * 5, mode="clip"), xp.take_along_axis(m, i, None)),
    lambda xp, v, i: xp.choose((i > 0)[:, None], [v, 0.1]),
    lambda xp, m, i: (m.compress(i, 1), xp.compress([0, 1], m), (i % 3).choose(m)),
    lambda xp, v: xp.select([v > 1, v > 0], [0.1, v], math.nan),
    lambda xp, v: xp.piecewise(v, [v < 0, v < -1], [lambda x, k: x * k, 0.1, lambda x, k: xp.sqrt(x)], 3),
    lambda xp, v: (xp.piecewise(v, v > 0, [1]), xp.piecewise(v[0], [v[0] > 9, v[0] < 9], [1, abs])),
    lambda xp, rows: (xp.lexsort(rows), xp.lexsort(rows, 0), xp.lexsort((rows[:, 0, 0], rows[:, 1, 1]))),
    lambda xp, m: (xp.partition(m, (1, -1), None)[[1, -1]], after(type(m).partition, m, 1, 0)[1]),
    lambda xp, rows: xp.unique(rows.T, return_inverse=True, axis=-1),
    lambda xp, m: (xp.unique(m[:0], axis=0), xp.unique(m[:, :0], return_counts=True, axis=0)),
    lambda xp, v: (xp.unique(v * math.nan, equal_nan=False), xp.unique(v * math.nan, axis=0)),
    lambda xp, i, rows: (*xp.intersect1d(i, rows, return_indices=True), xp.setxor1d(i, rows), xp.union1d(i, [7])),
    lambda xp, i: (xp.setdiff1d(i[1:], [0.0], assume_unique=True), xp.setdiff1d(i, []), xp.isin(i, [3], False)),
    lambda xp, m, v: after(xp.copyto, m, v[None, None, :4], where=[[True], [False], [True]]),
    lambda xp, m: after(xp.copyto, m, 0.1),
    lambda xp, i, v: after(xp.copyto, i, v[:4], "unsafe"),
    lambda xp, m: after(xp.put, m.T, [[13, -14], [5, 5]], [0.1, 2, 3], "wrap"),
    lambda xp, m: after(type(m).put, m, [20, -3], [1, 2], mode="clip"),
    lambda xp, m: after(xp.put, m[:, ::2], -1, 0.1),
    lambda xp, m: after(xp.putmask, m, m > 0, [0.1, 2, 3, 4, 5]),
    lambda xp, m: after(xp.place, m.T, m.T > 0, [0.1, 2]),
    lambda xp, m: after(xp.put_along_axis, m, xp.argmax(m, 0, keepdims=True), 0.1, 0),
    lambda xp, m, i: after(xp.put_along_axis, m, i, 0.1, None),
    lambda xp, tall: after(xp.fill_diagonal, tall, [1, 2], wrap=True),
    lambda xp, tall, t: (after(xp.fill_diagonal, tall, 0), after(xp.fill_diagonal, t[:, :2, :2], 0.1)),
    lambda m: after(type(m).fill, m[:, 1], 0.1),
    lambda m, i: (m.T.flat[5], m.flat[-1], m.T.flat[2:9:3], m.flat[i], m.flat[m.ravel() > 0], list(m.T.flat)),
    lambda m, i: (assigned(m.T, i, [1, 2]), assigned(m.T, 7, 9), assigned(m.T, np.s_[::-4], [5, 6])),
    lambda m, v: (m.view(complex), (v * 1j).view(float), m.T.view("int64"), (m * 2).view("int64") >> 52),
    lambda m: (m + 1).view("uint8")[:, 8:].view("int64") // 2,
    lambda m: (after(type(m).fill, m.view("int32")[:, ::2], 0), m * 2),
    lambda xp, t: xp.apply_along_axis(lambda row, k: xp.outer(row, row[:k]), 1, t, 2),
    lambda xp, m, v: xp.vectorize(lambda a, b, k: (a * b, a + k), excluded={"k"})(m[:2, :1], b=v[:2], k=0.1),
    lambda xp, m, t: xp.vectorize(xp.dot, signature="(m,n), (n) -> (m)")(t, m[0]),
    lambda xp, m: xp.vectorize(xp.cumsum, [int], signature="(n)->(n)")(m[:0]),
    lambda xp, m: [x for _, x in xp.ndenumerate(m.T)],
]
ERRORS = [
    lambda xp: xp.vstack([]),
    lambda xp, v: xp.hstack([v], dtype=int),
    lambda xp, v: xp.block([v, [v]]),
    lambda xp, v: xp.block([(v, v)]),
    lambda xp, v: xp.block([[v], []]),
    lambda xp, v: xp.array_split(v, 0),
    lambda xp, v: xp.vsplit(v, 1),
    lambda xp, v: xp.insert(v, 6, 0),
    lambda xp, v: xp.insert(v, [0, 9], 0),
    lambda xp, v: xp.insert(v, 1.0, 0),
    lambda xp, v: xp.insert(v, [0, 1], [1, 2, 3]),
    lambda xp, v: xp.delete(v, 5),
    lambda xp, v, i: xp.delete(v, i + 2),
    lambda xp, v, i: xp.delete(v, i > 0),
    lambda xp, v: xp.delete(v, v),
    lambda xp, v: xp.resize(v, -1),
    lambda xp, v: xp.trim_zeros(v, "x"),
    lambda xp, m: xp.rot90(m, axes=(0, -2)),
    lambda xp, m: xp.rollaxis(m, 0, 3),
    lambda xp, m: m.ravel("X"),
    lambda xp, m: m.astype(int, casting="same_kind"),
    lambda xp, m: xp.asarray(m, order="F", copy=False),
    lambda xp, m: xp.asarray_chkfinite(m * math.inf),
    lambda xp, v: xp.sort(v, kind="bubble"),
    lambda xp, v: xp.partition(v, 5),
    lambda xp, v, i: xp.lexsort((v, i)),
    lambda xp, i: xp.unravel_index(i, (2, 3)),
    lambda xp, v: xp.unravel_index(v, (2, 3)),
    lambda xp, i: xp.ravel_multi_index((i, i), (4, 4)),
    lambda xp, m: xp.ix_(m),
    lambda xp, m: xp.diag_indices_from(m),
    lambda xp: xp.fromiter(range(2), int, 3),
    lambda xp, m, i: xp.choose(i, m),
    lambda xp, v: xp.select([v], [v]),
    lambda xp, v: xp.piecewise(v, [v > 0], [1, 2, 3]),
    lambda xp, i: xp.compress([0, 0, 0, 0, 1], i),
    lambda xp, i: xp.copyto(i, 0.5),
    lambda xp, v, i: xp.copyto(v[:4], 0, where=i),
    lambda xp, v: xp.put(v, 5, 0),
    lambda xp: xp.put([1], 0, 0),
    lambda xp, v, i: xp.putmask(i, i > 0, v),
    lambda xp, v: xp.place(v, v != 0, []),
    lambda xp, v: xp.fill_diagonal(v, 0),
    lambda v: v.fill([1, 2]),
    lambda v: v.sort(None),
    lambda v: v.flat[5],
    lambda v: v.view(complex),
    lambda m: m.T.view("int32"),
    lambda xp, v: xp.vectorize(abs)(v[:0]),
    lambda xp, v, m: xp.vectorize(xp.dot, signature="(n),(n)->()")(v, m),
]


def each_of(calls, everyday):
    """Named by their lines in this file."""
    marked = [
        pytest.param(call, id=f"line {call.__code__.co_firstlineno}", marks=[pytest.mark.nightly] * (k >= everyday))
        for k, call in enumerate(calls)
    ]
    return pytest.mark.parametrize("call", marked)


def run(call, xp, transform=lambda f: f):
    names = list(inspect.signature(call).parameters)
    arrays = {name: xp.array(DATA[name]) for name in names if name != "xp"}
    return transform(lambda arrays: call(**arrays, **{"xp": xp} if "xp" in names else {}))(arrays)


def assert_same_trees(got, want):
    if not isinstance(want, list | tuple):
        return assert_same(got, want)
    assert type(got) is type(want)
    for pair in zip(got, want, strict=True):
        assert_same_trees(*pair)


@each_of(CALLS, 8)
def test_options(call):
    assert_same_trees(run(call, ng), run(call, np))


@each_of(CALLS, 0)
def test_options_compiled(call):
    assert_same_trees(run(call, ng, lambda f: ng.jit(f, strict=True)), run(call, np))


@each_of(ERRORS, 7)
def test_errors(call):
    with pytest.raises((ValueError, TypeError, IndexError)) as numpys:
        run(call, np)
    with raises_when_run(numpys.type):
        run(call, ng)


@pytest.mark.parametrize(
    ("call", "is_view"),
    [
        *((call, True) for call in (ng.atleast_3d, ng.fliplr, ng.rot90, ng.trim_zeros, ng.ascontiguousarray)),
        *((call, False) for call in (ng.block, ng.vstack, ng.asfortranarray, ng.r_.__getitem__)),
        (lambda x: ng.array_split(x, 2)[1], True),
        (lambda x: x.T.ravel("F"), True),
        (lambda x: x.view("int64"), True),
        (lambda x: ng.delete(x, 0, 0), False),
        (lambda x: ng.resize(x, x.shape), False),
        (lambda x: x.T.flatten("F"), False),
        (lambda x: x.flat[2:], False),
    ],
)
def test_views_and_copies(call, is_view):
    x = ng.array(DATA["m"])
    assert shares_memory(call(x), x) == is_view


@pytest.mark.parametrize("order", "CFAK")
def test_layouts(order):
    for make in (
        lambda xp, x: xp.array(x, order=order),
        lambda xp, x: x.copy(order),
        lambda xp, x: x.astype(int, order=order),
        lambda xp, x: xp.ones_like(x, order=order),
    ):
        got, want = (make(xp, xp.array(DATA["m"]).T) for xp in (ng, np))
        assert (got.strides, got.tobytes("A"), ng.isfortran(got)) == (
            want.strides,
            want.tobytes("A"),
            np.isfortran(want),
        )
        assert all(got.flags[name] == want.flags[name] for name in ("C", "F_CONTIGUOUS", "W", "FORC", "FNC"))
    assert ng.zeros((2, 3), order="F").strides == (4, 8)


@pytest.mark.nightly
def test_piecewise_keeps_other_elements_out_of_the_gradient():
    gradient = ng.grad(lambda x: ng.piecewise(x, [x > 0], [ng.sqrt, 0]).sum())(ng.array([-1.0, 4.0], float))
    assert gradient.tolist() == [0, 0.25]


def test_writes_in_place_have_gradients():
    def loss(x):
        y = x * 1
        y.sort()
        y.flat[0] = 2 * y[1]
        y[2:].fill(x[0])
        return (y * ng.array([1.0, 10, 100], float)).sum()

    assert ng.grad(loss)(ng.array([3.0, 1, 2], float)).tolist() == [100, 0, 12]


@pytest.mark.nightly
def test_a_masked_write_under_pause_keeps_the_history_of_the_rest():
    (x := ng.array([1.0, 2], float)).attach_grad()
    with ng.autograd.record():
        y = x * 3
        with ng.autograd.pause():
            ng.copyto(y, 0, where=[True, False])
    y.backward()
    assert x.grad.tolist() == [0, 3]


def test_a_view_as_another_dtype_has_no_gradient_but_counts_writes():
    assert ng.grad(lambda x: (x.view() + x.view("int64").view(float)).sum())(ng.ones(2, float)).tolist() == [1, 1]
    (x := ng.ones(2, float)).attach_grad()
    with ng.autograd.record():
        y = x * x
    x.view("int64").fill(0)
    with pytest.raises(RuntimeError):
        y.backward()
    for refused in (lambda: x.view("uint8")[1:9].view(float), lambda: x.view(x.dtype.newbyteorder())):
        with pytest.raises(NotImplementedError):
            refused()


def test_a_numpy_destination_is_left_to_numpy():
    ng.fill_diagonal(matrix := np.zeros((2, 2), object), ng.array([1, 2]))
    assert matrix.tolist() == [[1, 0], [0, 2]]
    with pytest.raises(TypeError, match="lose the gradient"):
        ng.grad(lambda x: ng.copyto(np.zeros(()), x))(1.0)


def test_vectorize_takes_functions_of_plain_numbers():
    assert_same(ng.vectorize(math.erf)(ng.array(DATA["v"])), np.vectorize(math.erf)(DATA["v"]))
    assert ng.vectorize({1: 5, 2: 7}.get)([[2], [1]]).tolist() == [[7], [5]]

    @ng.vectorize(otypes=[float])
    def ramp(x):
        """Zero, and then a parabola."""
        return 0 if x < 0 else x * x

    assert (ramp.__name__, ramp.__doc__) == ("ramp", "Zero, and then a parabola.")
    assert ng.grad(lambda x: ramp(x).sum())(ng.array([-1.0, 3], float)).tolist() == [0, 6]


def test_frombuffer_shares_memory():
    with ng.default_device("cpu"):
        x = ng.frombuffer(buffer := bytearray(np.arange(4.0).tobytes()), count=2, offset=8)
    buffer[8:16] = bytes(8)
    assert (x.dtype, x.tolist()) == ("float64", [0, 2])


def test_text_files_and_archives(tmp_path):
    ng.savetxt(text := io.StringIO(), ng.array(DATA["m"]), delimiter=",", header="a table")
    assert_same(ng.loadtxt(text.getvalue().splitlines(), float, delimiter=",", unpack=True), DATA["m"].T, ulps=0)
    assert ng.loadtxt(["1 2"]).dtype == "float32"
    ng.savez(tmp_path / "both", ng.array([1]), named=ng.array([2]))
    with np.load(tmp_path / "both.npz") as archive:
        assert {name: x.tolist() for name, x in archive.items()} == {"arr_0": [1], "named": [2]}
