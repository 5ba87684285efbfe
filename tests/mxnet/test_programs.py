"""Whole MXNet programs: the ways in, the three dialects of blocks, contexts, iterators, and what is left out."""

import textwrap

import numpy as np
import pytest
from support import generator, run_python, sample

from numbagrad import mxnet as mx
from numbagrad.mxnet import gluon, nd

pytestmark = pytest.mark.usefixtures("mxnet_version")
RUN_MODULE = "import runpy; runpy.run_module('numbagrad.mxnet', run_name='__main__', alter_sys=True)"


def test_a_script_runs_unchanged(tmp_path):
    (tmp_path / "beside.py").write_text("size = 2")
    script = """
        import sys, beside, mxnet as mx, mxnet.ndarray as F, mxnet.gluon.data.vision.transforms
        from mxnet.gluon.block import HybridBlock
        from mxnet.gluon.contrib.nn import HybridConcurrent
        from mxnet.gluon.model_zoo.vision import resnet18_v1
        from mxnet.contrib.onnx import export_model
        from mxnet.ndarray.sparse import CSRNDArray
        from mxnet.numpy.random import normal
        from mxnet.test_utils import assert_almost_equal
        assert HybridBlock is mx.gluon.HybridBlock and F is mx.nd and not isinstance(F.ones(1), CSRNDArray)
        print(mx.__version__, sys.argv[1:], F.ones(beside.size, ctx=mx.gpu()).context == mx.gpu(), mx.is_np_array())
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    printed = run_python(RUN_MODULE, "--gpu-as-cpu", "--version", "2.0", tmp_path / "script.py", "--version", "x")
    assert printed == "2.0.0 ['--version', 'x'] True True"


def test_an_installed_mxnet_is_never_shadowed_unasked(tmp_path):
    (tmp_path / "mxnet.py").write_text("real = True")
    source = """
        import sys; sys.path.insert(0, sys.argv[1])
        import numbagrad.mxnet, mxnet
        try:
            numbagrad.mxnet.install()
        except RuntimeError as error:
            print(mxnet.real, error)
    """
    assert run_python(source, tmp_path).startswith("True install: MXNet itself has been imported")


def test_a_missing_gpu_names_the_way_out():
    with pytest.raises(mx.MXNetError, match="--gpu-as-cpu"):
        nd.zeros(1, ctx=mx.gpu(99))


def test_contexts():
    with mx.cpu(1):
        x = nd.ones(2)
    assert (x.context, mx.current_context(), x.copyto(mx.cpu()).ctx) == (mx.cpu(1), mx.cpu(), mx.cpu(0))
    with pytest.raises(mx.MXNetError, match="operands are on"):
        x + nd.ones(2)


@pytest.mark.parametrize(
    ("use", "feature"),
    [
        (lambda: mx.io.LibSVMIter(data_libsvm="a"), "sparse"),
        (lambda: nd.sparse.csr_matrix([[1]]), "sparse"),
        (lambda: mx.contrib.quantization.quantize_net(None), "quantization"),
    ],
)
def test_what_is_left_out_says_so(use, feature):
    with pytest.raises(mx.MXNetError, match=feature):
        use()


@pytest.fixture
def context(device):
    return mx.context.context_of(device)


class Scaled(gluon.HybridBlock):
    def hybrid_forward(self, F, query):
        return query / F.np.sqrt(F.npx.shape_array(query)[-1])


@pytest.mark.every_device
@pytest.mark.parametrize("version", ["1.9", "2.0"])
def test_float16_divided_by_the_root_of_an_int64_shape_entry(mxnet_version, version, context):
    mxnet_version(version)
    mx.npx.set_np()
    block = Scaled()
    block.hybridize()
    for width in (5, 16):
        query = mx.np.full((2, width), 3, dtype="float16", ctx=context)
        query.attach_grad()
        with mx.autograd.record():
            out = block(query)
        out.backward()
        assert (type(out), out.ctx, out.dtype, query.grad.dtype) == (mx.np.ndarray, context, "float32", "float16")
        np.testing.assert_allclose(out.asnumpy(), 3 / width**0.5, rtol=1e-6)
        np.testing.assert_array_equal(query.grad.asnumpy(), np.float16(width**-0.5))


class Stack(gluon.HybridBlock):
    def __init__(self, **options):
        super().__init__(**options)
        with self.name_scope():
            self.lower, self.upper = gluon.rnn.GRUCell(4), gluon.rnn.GRUCell(4)

    def hybrid_forward(self, F, x, states):
        assert F is not mx.symbol
        below, above = F.split(states[0], axis=0, num_outputs=2, squeeze_axis=True)
        return self.lower(x, [below])[0], self.upper(below, [above])[0], []


@pytest.mark.every_device
def test_a_hybridized_gru_stack_with_a_split_state_and_an_unused_output(context):
    x, state = (sample(generator(k), shape) for k, shape in enumerate([(3, 2), (2, 3, 4)]))
    net, given = Stack(), nd.array(state, context)
    net.initialize(mx.init.Normal(0.5), context)
    net.hybridize()
    given.attach_grad()
    with mx.autograd.record():
        _, out, nothing = net(nd.array(x, context), [given])
    out.backward()
    w, u = (each.data().asnumpy().astype(float) for each in (net.upper.i2h_weight, net.upper.h2h_weight))

    def reference(state):
        (r, z, n), (hr, hz, hn) = np.split(state[0] @ w.T, 3, 1), np.split(state[1] @ u.T, 3, 1)
        reset, keep = 1 / (1 + np.exp(-r - hr)), 1 / (1 + np.exp(-z - hz))
        return (1 - keep) * np.tanh(n + reset * hn) + keep * state[1]

    gradient = [reference(state + 1e-20j * step.reshape(state.shape)).sum().imag * 1e20 for step in np.eye(state.size)]
    np.testing.assert_allclose(out.asnumpy(), reference(state), atol=1e-5)
    np.testing.assert_allclose(given.grad.asnumpy().ravel(), gradient, atol=1e-5)
    assert nothing == []
    assert not net.lower.h2h_weight.grad().asnumpy().any()


def test_names_and_shapes_follow_the_version(mxnet_version):
    def model():
        net = gluon.nn.HybridSequential(prefix="model_")
        with net.name_scope():
            net.add(gluon.nn.Dense(2), gluon.nn.Activation("relu"), gluon.nn.Dense(3, use_bias=False))
        return list(net.collect_params()), net[0].weight.shape

    assert model() == (["model_dense0_weight", "model_dense0_bias", "model_dense1_weight"], (2, 0))
    mxnet_version("2.0")
    assert model() == (["0.weight", "0.bias", "2.weight"], (2, -1))


@pytest.mark.parametrize(("version", "want"), [("1.9", [0]), ("2.0", [6])])
def test_attach_grad_on_an_intermediate(mxnet_version, version, want):
    mxnet_version(version)
    x = nd.ones(1)
    x.attach_grad()
    with mx.autograd.record():
        y = x * 2
        y.attach_grad()
        z = y * 3
    z.backward()
    assert (x.grad.asnumpy().tolist(), y.grad.asnumpy().tolist()) == (want, [3])


@pytest.mark.parametrize("hybridize", [False, True])
def test_operators_settle_the_shapes_of_a_users_layer(hybridize):
    class Layer(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.weight = self.params.get("weight", shape=(3, 0), init="ones", allow_deferred_init=True)
            self.bias = self.params.get("bias", init="ones", allow_deferred_init=True)

        def hybrid_forward(self, F, x, weight, bias):
            return F.FullyConnected(x, weight, bias, num_hidden=3)

    layer = Layer()
    layer.initialize()
    layer.hybridize(hybridize)
    assert layer(nd.ones((1, 2, 2))).asnumpy().tolist() == [[5, 5, 5]]


def test_a_function_gets_the_dialects_arrays():
    class Doubled(mx.autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x.flatten() * 2

        def backward(self, gradient):
            return gradient.reshape_like(self.saved_tensors[0]) * (self.saved_tensors[0] > 0)

    x = nd.array([[[-1], [4]]])
    x.attach_grad()
    with mx.autograd.record():
        y = Doubled()(x)
    y.backward()
    assert (type(y), y.shape, x.grad.asnumpy().tolist()) == (nd.NDArray, (1, 2), [[[0], [1]]])


@pytest.mark.parametrize(
    ("mode", "want"),
    [
        ("pad", [([0, 1, 2], 0), ([3, 4, 0], 1)] * 2),
        ("discard", [([0, 1, 2], 0)] * 2),
        ("roll_over", [([0, 1, 2], 0), ([3, 4, 0], 2), ([1, 2, 3], 0)]),
    ],
)
def test_array_iterators(mode, want):
    batches, seen = mx.io.NDArrayIter(np.zeros((5, 2)), np.arange(5), 3, last_batch_handle=mode), []
    for _ in range(2):
        seen += [(batch.label[0].asnumpy().tolist(), batch.pad) for batch in batches]
        batches.reset()
    assert seen == want
    assert batches.provide_data == [("data", (3, 2))]


def test_loaders_shuffle_as_numpy_does_and_hand_out_the_current_dialect():
    loader = gluon.data.DataLoader(gluon.data.SimpleDataset([float(k) for k in range(5)]), 5, True, num_workers=1)
    np.random.seed(0)
    (batch,) = loader
    assert (type(batch), batch.dtype) == (nd.NDArray, np.float64)
    assert batch.asnumpy().tolist() == np.random.RandomState(0).permutation(5).tolist()
    mx.npx.set_np()
    assert [type(batch) for batch in loader] == [mx.np.ndarray]
