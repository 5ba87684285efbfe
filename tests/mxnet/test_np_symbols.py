"""`mx.sym.np` and `mx.sym.npx`: their nodes give what `np` gives, and are those that MXNet reads and writes."""

import json
import re

import numpy
import pytest
from real_mxnet import in_real_mxnet
from support import generator

from numbagrad import mxnet as mx
from numbagrad.mxnet.records import by_op
from numbagrad.mxnet.symbol.numpy_forms import by_function

pytestmark = pytest.mark.filterwarnings("ignore:jit runs the executor eagerly")  # NumPy computes gcd and lcm

RANDOM = generator("mx.sym.np")
DATA = {
    "a": RANDOM.uniform(0.2, 0.9, (2, 3)).astype("float32"),
    "b": RANDOM.uniform(0.2, 0.9, (2, 3)).astype("float32"),
    "v": RANDOM.uniform(0.2, 0.9, 3).astype("float32"),
    "t": RANDOM.normal(size=(2, 3, 4)).astype("float32"),
    "s": numpy.array([[4, 1, 0], [1, 3, 1], [0, 1, 2]], "float32"),
    "i": numpy.array([[0, 1, 2], [3, 4, 1]], "int64"),
    "k": numpy.array([2, 0], "int64"),
}


def listed(expressions):
    return [each.strip() for line in expressions.strip().splitlines() for each in line.split(";")]


def with_numbers(names, x="a", y="b", number=0.5):
    return [f"np.{name}({lhs}, {rhs})" for name in names.split() for lhs, rhs in [(x, y), (x, number), (number, y)]]


UNARY = """abs negative sign square ceil floor trunc fix rint reciprocal sqrt cbrt exp expm1 log log2 log10 log1p
    sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh degrees radians logical_not isnan isinf isfinite
    isposinf isneginf copy ravel flipud fliplr zeros_like ones_like tril diag diagflat"""
CORE = listed("""
    2 - a * 3 + v; i * 2; 0.5 < a; a.sum(1, keepdims=True); np.concatenate([a, b], axis=None); np.split(t, [1, 3], 2)
    t[1, ::-1, 1:3]; np.dot(a, v); np.where(i > 1, i, 0); npx.reshape(t, (-2, -5)); npx.softmax(a, axis=0); a.T
    np.concatenate(np.split(a, 3, 1)[::-1], 1); np.sqrt(a, where=True)
""")
# MXNet 1.9 can build each of these too.
SHARED = [
    *CORE,
    *(f"np.{name}(a)" for name in UNARY.split()),
    *with_numbers("add subtract multiply divide mod power maximum minimum arctan2 hypot copysign ldexp"),
    *with_numbers("equal not_equal less less_equal greater greater_equal"),
    *with_numbers("bitwise_and bitwise_or bitwise_xor lcm", "i", "i + 1", 6)[::3],
    *listed("""
    np.bitwise_and(i, 6); np.bitwise_or(i, 6); np.bitwise_xor(i, 6); np.lcm(i, 6); np.invert(i); np.arccosh(a + 1); -a
    np.around(t, 1); a.astype("float64"); np.clip(a, 0.4, None); a.clip(0.4, 0.6); np.nan_to_num(a / 0, posinf=2.0)
    np.polyval(v, a); np.where(a > b, a, b); np.where(a > b, 2, b); np.where(a > b, 2, 3); np.zeros((2, 0))
    np.ones(2, "int32"); np.full((2, 2), 1.5); np.full(2, True); np.full((2, 3), v); np.full_like(i, 3, "float32")
    np.arange(4); np.arange(1, 9, 3); np.linspace(0, 1, 4, False); np.logspace(0, 1, 3, base=2.0); np.eye(2, 3, 1)
    np.identity(2); np.indices((2, 3)); np.hanning(5); np.hamming(5); np.blackman(5); np.sum(t, (0, 2), "float64")
    t.prod(1); t.max(); np.min(t, 1, keepdims=True); t.argmax(1); np.argmin(t); np.all(i, 1); np.any(i)
    t.mean((0, 1)); t.std(1, ddof=1); np.var(t, keepdims=True); np.average(a, 1, b, True); np.average(a, 1, v)
    np.average(a); np.percentile(t, 30.0, 1); np.percentile(t, v * 100, (0, 2), interpolation="lower")
    np.quantile(a, 0.3, interpolation="midpoint"); a.cumsum(1); np.cumsum(a); np.diff(t, 2); np.ediff1d(a)
    np.ediff1d(a, v, b); np.ediff1d(a, 2.0, v); np.ediff1d(a, v, 2.0); np.matmul(a, t); np.tensordot(a, t)
    np.tensordot(a, t, [1, 1]); np.inner(a, b); np.outer(a, v); np.vdot(a, b); np.einsum("ij,kj->ik", a, b)
    np.trace(t, 1, 1, 2); a.reshape(3, -1); t.flatten(); np.expand_dims(a, -1); np.squeeze(t[:1])
    t.transpose(1, 2, 0); np.swapaxes(t, 0, 2); np.moveaxis(t, 0, -1); np.flip(t); np.broadcast_to(v, (2, 3))
    np.flip(t, 1); np.rot90(t, 3, (1, 2)); np.roll(a, 1); np.roll(t, (1, 2), (1, 2)); np.tile(v, (2, 2))
    a.repeat(2, 1); np.repeat(a, 2); np.pad(a, ((1, 0), (0, 2))); np.pad(a, ((1, 1), (0, 2)), "reflect")
    np.diagonal(t, 1, 1, 2); np.atleast_1d(a); np.atleast_2d(v, a); np.atleast_3d(v); np.concatenate([a, b], 1)
    np.append(a, v); np.stack([a, b], -1); np.vstack([v, a]); np.hstack([a, b]); np.dstack([a, b])
    np.column_stack([v, v]); np.split(t, 2); np.vsplit(a, 2); np.hsplit(t, [1]); np.dsplit(t, 2)
    np.insert(a, 1, v, 0); np.insert(v, 1, 5.0); np.insert(v, slice(0, 3), v); np.insert(v, k, v[:2])
    np.take(a, k, 1); np.take(a, i * 3, mode="wrap"); np.sort(t); np.sort(a, None); np.argsort(t, 1)
    np.unique(i, True, True, True); np.bincount(k, minlength=4); np.bincount(i[1], v); np.diag_indices_from(s)
    np.histogram(a, 3, (0, 1)); t[0]; t[:, -1]; t[1:]; np.linalg.norm(t); np.linalg.norm(a, axis=1)
    np.linalg.norm(a, 3, 0, True); np.linalg.norm(t, "nuc", (1, 2)); np.linalg.inv(s); np.linalg.norm(t, 2, (1, 2))
    np.linalg.norm(t, 1, (1, 2)); np.linalg.cholesky(s); np.linalg.det(s); np.linalg.slogdet(s); np.linalg.solve(s, v)
    np.linalg.pinv(a); np.linalg.pinv(a, v[0] / 100); np.linalg.tensorinv(s, 1); np.linalg.tensorsolve(s, v)
    np.linalg.svd(a)[1]; np.sort(np.linalg.eig(s)[0]); np.sort(np.linalg.eigvals(s)); np.linalg.eigh(s, "U")[0]
    np.linalg.eigvalsh(s); np.sort(np._internal.shuffle(v)); np._internal.share_memory(a, b)
    npx.image.flip_left_right(t[:, :, :3]); npx.nonzero(i); npx.constraint_check(a > 0, "1, 2"); npx.relu(t)
    npx.pick(a, k); npx.batch_flatten(t); npx.one_hot(k, 3); npx.fully_connected(a, b, no_bias=True, num_hidden=2)
    np._internal.boolean_mask(a, k); np.array_split(t, 3, 2)[0][-2]
"""),
]
# MXNet 1.9 reads these, but has no such spelling.
WRITTEN = listed("""
    t[-1]; t[None, 0, :, None]; a @ s; abs(t); np.pad(a, ((1, 0), (0, 2)), constant_values=2); np.array_split(t, 3, 2)
""")
# Only 2.0 has their operators, or 1.9 cannot run them in a graph.
LATER = [
    *with_numbers("floor_divide fmod fmax fmin logaddexp logical_and logical_or logical_xor"),
    *with_numbers("gcd bitwise_left_shift bitwise_right_shift", "i", "i + 1", 6),
    *listed("""
    np.interp(a, np.sort(v), v); np.tri(2, 3); np.triu(a, 1); np.cross(a, b); np.kron(a, v); np.rollaxis(t, 2)
    t[k % 2]; a[a > b]; np.repeat(a, [1, 0, 2], 1); np.linalg.qr(s); np.linalg.lstsq(s, v, None)
    np.linalg.matrix_rank(a); np.linalg.cholesky(s); np.linalg.matrix_rank(s, v[0]); npx.masked_softmax(a, i)
    npx.masked_log_softmax(a, i + 1); npx.index_add(v, k, v[:2]); npx.index_update(v, k, v[:2])
    np._internal.fill_diagonal(a, [1, 2]); np._internal.tril_indices(3)
    np._internal.boolean_mask_assign_scalar(a, a > b, 7, 0); np._internal.boolean_mask_assign_tensor(a, k > 1, v, 0)
    np.delete(a, k, 1); np.insert(v, k, 5.0); np.insert(v, slice(0, 2), 5.0); np.delete(v, slice(0, 2))
    np.delete(a, -1, 1)
"""),
]
OWN = listed("""
    t[..., 0]; np.meshgrid(v, v)[1]; np.linalg.norm(a, 'inf'); np.nanmax(a, 0); np.divmod(a, b)[1]
    np.pad(v, 1, 'wrap')
""")
# Each with the mean of its samples.
SAMPLERS = {
    "np.random.uniform(1, 3, n)": 2,
    "np.random.uniform(one, 3, n)": 2,
    "np.random.uniform(-3, one, n)": -1,
    "np.random.rand(n)": 0.5,
    "np.random.normal(one * 2, one, n)": 2,
    "np.random.lognormal(0, 0.5, n)": numpy.exp(0.125),
    "np.random.gamma(2, one * 3, n)": 6,
    "np.random.logistic(one, 0.5, n)": 1,
    "np.random.gumbel(0, one * 2, n)": 2 * numpy.euler_gamma,
    "np.random.exponential(2, n)": 2,
    "np.random.rayleigh(one, n)": (numpy.pi / 2) ** 0.5,
    "np.random.pareto(one * 9, n)": 1 / 8,
    "np.random.weibull(1, n)": 1,
    "np.random.power(3, n)": 0.75,
    "np.random.randint(5, size=n)": 2,
    "np.random.choice(3, n)": 1,
    "np.random.choice(np.arange(1, 4), n, p=np.arange(3) / 3)": 8 / 3,
    "np.random.multinomial(4, [0.25, 0.75], n)[:, 1]": 3,
    "npx.random.bernoulli(0.7, size=n)": 0.7,
    "npx.random.bernoulli(logit=one, size=n)": 1 / (1 + numpy.exp(-1)),
    "npx.random.uniform_n(one, 3, n)": 2,
    "npx.random.normal_n(2, one, n)": 2,
}


@pytest.fixture(autouse=True)
def numpy_semantics():
    with mx.np_shape(), mx.np_array():
        yield


def evaluated(expression, library, make):
    names = {"np": library.np, "npx": library.npx, "n": 20_000, "one": library.np.ones(())}
    result = eval(expression, names | {name: make(name) for name in DATA})
    return list(result) if isinstance(result, list | tuple) else [result]


def built(expression):
    return mx.sym.Group(evaluated(expression, mx.sym, lambda name: mx.sym.var(name).as_np_ndarray()))


def eagerly(expression):
    results = [x.asnumpy() for x in evaluated(expression, mx, lambda name: mx.np.array(DATA[name], DATA[name].dtype))]
    return [numpy.stack(results)] if "diag_indices_from" in expression else results


def run(text):
    graph = mx.sym.load_json(text)
    arrays = {name: mx.nd.array(DATA[name], dtype=DATA[name].dtype) for name in graph.list_arguments()}
    return [x.asnumpy() for x in graph.bind(mx.cpu(), arrays).forward()]


def ops_in(text):
    return {node["op"] for node in json.loads(text)["nodes"]} - {"null"}


def assert_equal(got, wanted, label=""):
    assert len(got) == len(wanted), label
    for mine, theirs in zip(got, wanted, strict=True):
        numpy.testing.assert_allclose(mine, theirs, rtol=2e-5, atol=1e-6, err_msg=label, strict=True)


def nightly(expressions):
    return [pytest.param(each, marks=pytest.mark.nightly) for each in expressions]


@pytest.mark.parametrize("version", ["1.9", "2.0"])
@pytest.mark.parametrize("expression", [*CORE, *OWN[:2], *nightly([*SHARED[len(CORE) :], *WRITTEN, *LATER, *OWN[2:]])])
def test_a_saved_graph_gives_what_np_gives(mxnet_version, version, expression, compiled_at_once):
    mxnet_version(version)
    with mx.np_shape():
        symbol, wanted = built(expression), eagerly(expression)
        assert any("." in op for op in ops_in(symbol.tojson())) == (expression in OWN)
        assert_equal(run(symbol.tojson()), wanted)
        if expression not in OWN:
            types = symbol.infer_type(**{name: DATA[name].dtype for name in symbol.list_arguments()})[1]
            assert types == [each.dtype for each in wanted]


@pytest.mark.parametrize("version", ["1.9", "2.0"])
@pytest.mark.parametrize("expression", ["np.random.uniform(-3, one, n)", *nightly(SAMPLERS)])
def test_samplers_have_their_means(mxnet_version, version, expression):
    mxnet_version(version)
    mx.random.seed(0)
    with mx.np_shape():
        assert run(built(expression).tojson())[0].mean() == pytest.approx(SAMPLERS[expression], rel=0.05)


@pytest.mark.parametrize(
    ("version", "expression", "op", "attrs"),
    [
        ("1.9", "2 - a", "_npi_rsubtract_scalar", {"scalar": "2", "is_int": "True"}),
        ("1.9", "0.5 < a", "_npi_greater_scalar", {"scalar": "0.5", "is_int": "False"}),
        ("1.9", "a.max(0)", "_np_max", {"axis": "0", "keepdims": "False"}),
        ("2.0", "a.max(0)", "_npi_max", {"axis": "0", "keepdims": "False"}),
        ("1.9", "np.concatenate([a, b])", "_npi_concatenate", {"axis": "0", "num_args": "2"}),
        ("1.9", "npx.fully_connected(a, num_hidden=2)", "FullyConnected", {"num_hidden": "2"}),
    ],
)
def test_nodes_are_mxnets(mxnet_version, version, expression, op, attrs):
    mxnet_version(version)
    node = json.loads(built(expression).tojson())["nodes"][-1]
    assert (node["op"], node["attrs"]) == (op, attrs)


def graph_of(op, inputs, **attrs):
    variables = [{"op": "null", "name": name, "inputs": []} for name in inputs]
    node = {"op": op, "name": "it", "attrs": attrs, "inputs": [[k, 0, 0] for k in range(len(inputs))]}
    settings = {"mxnet_version": ["int", 20000], "is_np_shape": ["int", 1]}
    return json.dumps({"nodes": [*variables, node], "heads": [[len(inputs), 0, 0]], "attrs": settings})


def test_attributes_as_mxnet_spells_them():
    assert_equal(run(graph_of("_npi_add_scalar", "k", scalar="2.0", is_int="True")), [DATA["k"] + 2])
    assert_equal(run(graph_of("_npi_add_scalar", "v", scalar="0.5")), [DATA["v"] + 0.5])
    full = graph_of("_npi_full", "", shape="[2]", dtype="int64", int_value="7", double_value="0", value_type="0")
    assert_equal(run(full), [numpy.full(2, 7)])
    assert run(graph_of("_npi_normal", "v", loc="None", scale="1", size="[-2,5]", ctx="cpu(0)"))[0].shape == (5, 3)
    assert run(graph_of("_cvimresize", "t", w="6", h="4", interp="0"))[0].shape == (4, 6, 4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (graph_of("_np_max", "a", initial="3"), "initial"),
        (graph_of("_npi_add", "a"), "1 inputs"),
        (graph_of("_npi_hsplit", "a", sections="1000000000"), "outputs"),
        (graph_of("_npi_genfromtxt", ""), "_npi_genfromtxt"),
    ],
    ids=["attribute", "inputs", "outputs", "file"],
)
def test_nodes_that_make_no_sense_are_refused(text, cause):
    with pytest.raises((mx.MXNetError, ValueError), match=cause):
        run(text)


@pytest.mark.parametrize(
    ("expression", "kind"),
    [
        ("np.nonzero(a)", NotImplementedError),
        ("np.where(a)", NotImplementedError),
        ("np.cov(a)", NotImplementedError),
        ("np.random.shuffle(a)", NotImplementedError),
        ("np.sqrt(a, b)", TypeError),
        ("len(a)", TypeError),
        ("np.size(a)", AttributeError),
        ("a.softmax()", AttributeError),
    ],
)
def test_what_symbols_cannot_do_is_refused(expression, kind):
    with pytest.raises(kind):
        built(expression)


def test_symbols_with_several_outputs_are_lists():
    x = mx.sym.var("x").as_np_ndarray()
    parts = mx.sym.np.split(x, 3)
    assert (type(parts), parts.num_outputs, len(parts[1:]), type(parts[-1])) == (type(x), 3, 2, mx.sym.np._Symbol)
    assert mx.sym.np.split(x, 1)[0].infer_shape(x=(4, 2))[1] == [(4, 2)]
    assert type(parts.as_nd_ndarray()) is mx.sym.Symbol
    assert mx.sym.np.sqrt(4) == 2
    assert (mx.sym.np.sum(x, name="total").name, mx.sym.np.outer(x, x, name="table").name) == ("total", "table")


def test_a_weights_open_size_follows_from_dot():
    x, w = mx.sym.var("x").as_np_ndarray(), mx.sym.var("w", shape=(-1, 2)).as_np_ndarray()
    assert mx.sym.np.dot(x, w).infer_shape(x=(5, 3))[:2] == ([(5, 3), (3, 2)], [(5, 2)])


REAL = """
import json
folder = sys.argv[1]
mx.npx.set_np()
data, cases = dict(numpy.load(folder + "/data.npz")), json.load(open(folder + "/ours.json"))

def as_list(value):
    return value if isinstance(value, list) else [value]

def run(text):
    graph = mx.sym.load_json(text)
    arrays = [mx.np.array(data[name], data[name].dtype).as_nd_ndarray() for name in graph.list_inputs()]
    is_cached = any(op in text for op in ("_unique", "_nonzero", "_bincount", "_boolean_mask"))  # sizes depend on data
    results = mx.nd.CachedOp(graph)(*arrays) if is_cached else graph.bind(mx.cpu(), arrays).forward()
    return [(x.asnumpy().tolist(), x.asnumpy().dtype.name, x.shape) for x in as_list(results)]

names = {"np": mx.sym.np, "npx": mx.sym.npx, "n": 20000, "one": mx.sym.np.ones(())}
mx.sym.np.random.multinomial = lambda n, pvals, size: mx.sym.np._internal.multinomial(n=n, pvals=pvals, size=size)
names.update({name: mx.sym.var(name).as_np_ndarray() for name in data})
found = {"ops": mx.operator.get_all_registered_operators()}
for expression, (ours, is_shared) in cases.items():
    try:
        found[expression] = {"of ours": run(ours)}
        if is_shared:
            text = mx.sym.Group([x.as_nd_ndarray() for x in as_list(eval(expression, names))]).tojson()
            found[expression].update({"graph": text, "of its own": run(text)})
    except Exception as error:
        found[expression] = {"error": str(error)}
json.dump(found, open(folder + "/theirs.json", "w"))
"""


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("np_symbols")
    with mx.np_shape():
        cases = {each: (built(each).tojson(), each not in WRITTEN) for each in [*SHARED, *WRITTEN, *SAMPLERS]}
    numpy.savez(folder / "data.npz", **DATA)
    (folder / "ours.json").write_text(json.dumps(cases))
    in_real_mxnet(REAL, str(folder))
    return json.loads((folder / "theirs.json").read_text())


def arrays_of(results):
    return [numpy.array(values, dtype).reshape(shape) for values, dtype, shape in results]


@pytest.mark.peers
@pytest.mark.parametrize("expression", [*SHARED, *WRITTEN])
def test_graphs_go_both_ways(real, expression):
    found = real[expression]
    assert "error" not in found, found["error"]
    assert_equal(arrays_of(found["of ours"]), eagerly(expression), "MXNet on our graph")
    if expression not in WRITTEN:
        assert_equal(run(found["graph"]), arrays_of(found["of its own"]), "we on MXNet's graph")


@pytest.mark.peers
@pytest.mark.parametrize("expression", SAMPLERS)
def test_samplers_go_both_ways(real, expression):
    found = real[expression]
    assert "error" not in found, found["error"]
    mx.random.seed(0)
    (theirs,), (ours,), (wanted,) = arrays_of(found["of ours"]), run(found["graph"]), arrays_of(found["of its own"])
    for each in (theirs, ours):
        assert (each.shape, each.dtype) == (wanted.shape, wanted.dtype)
        assert each.mean() == pytest.approx(SAMPLERS[expression], rel=0.06)


@pytest.mark.peers
def test_every_operator_is_known_and_each_of_the_table_is_compared(real):
    theirs = {op for op in real["ops"] if re.match("_np[ix]?_", op) and "backward" not in op}
    assert theirs - by_op.keys() == {"_npi_cvimread"}  # it would let a graph read files
    written = set().union(*(ops_in(built(each).tojson()) for each in [*SHARED, *WRITTEN, *LATER, *SAMPLERS]))
    functions = [forms for forms in by_function.values() if forms and forms[0].op in theirs]
    unwritten = {forms[0].op for forms in functions if not written & {each.op for each in forms}}
    assert unwritten == {"_npi_cvimdecode", "_npi_cvimresize"}  # `sym.np` has no function for these


class Attending(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense, self.mix = (
            mx.gluon.nn.Dense(4, flatten=False),
            self.params.get("mix", shape=(-1, 2), allow_deferred_init=True),
        )

    def hybrid_forward(self, F, x, mix):
        query, key = F.np.split(self.dense(x), 2, -1)
        weights = F.npx.softmax(F.np.matmul(query, key.transpose(0, 2, 1)) / 2)
        return F.np.concatenate([F.np.matmul(weights, x), x], -1)[:, -1].dot(mix)


def exported(folder):
    net, x = Attending(), mx.np.array(DATA["t"])
    net.initialize(mx.init.Normal(1))
    wanted = net(x).asnumpy()
    return net.export(folder / "net"), wanted


def test_a_block_of_np_is_exported_in_mxnets_format(tmp_path):
    (graph, parameters), wanted = exported(tmp_path)
    assert {"_np_dot", "FullyConnected"} < ops_in(mx.sym.load(graph).tojson())
    net = mx.gluon.SymbolBlock.imports(graph, ["data"], parameters)
    assert_equal([net(mx.np.array(DATA["t"])).asnumpy()], [wanted])


@pytest.mark.peers
def test_mxnet_runs_an_exported_block_of_np(tmp_path):
    files, wanted = exported(tmp_path)
    numpy.save(tmp_path / "x.npy", DATA["t"])
    program = """
        mx.npx.set_np()
        net = mx.gluon.SymbolBlock.imports(sys.argv[1], ["data"], sys.argv[2])
        numpy.save(sys.argv[3], net(mx.np.array(numpy.load(sys.argv[3]))).asnumpy())
    """
    in_real_mxnet(program, *files, str(tmp_path / "x.npy"))
    assert_equal([numpy.load(tmp_path / "x.npy")], [wanted])
