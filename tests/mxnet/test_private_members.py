"""What GluonCV, GluonNLP and GluonTS rely on, without them. `test_toolkits.py` runs the toolkits themselves."""

import copy
import pickle

import numpy as np
import pytest
from support import run_python

from numbagrad import mxnet as mx
from numbagrad.mxnet import gluon, nd
from numbagrad.mxnet.gluon import nn

IMAGE = np.arange(16, dtype="float32").reshape(1, 1, 4, 4)


def ready(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize(mx.init.One())
    net.hybridize()
    return net


def test_module_paths_and_the_name_of_context():
    source = """
        import logging, pickle, numbagrad.mxnet
        numbagrad.mxnet.install()
        import mxnet as mx, mxnet.gluon.rnn.rnn_cell
        from mxnet.base import NDArrayHandle, _as_list
        from mxnet.gluon.contrib.cnn.conv_layers import DeformableConvolution
        from mxnet.gluon.model_zoo.vision.alexnet import AlexNet
        from mxnet.gluon.nn.basic_layers import Dropout
        assert Dropout is mx.gluon.nn.Dropout and mx.gluon.nn.conv_layers.Conv2D is mx.gluon.nn.Conv2D
        assert mx.Context.__module__ == "mxnet.context" and logging.getLogger("numba").level == logging.WARNING
        mx.Context.default_ctx = mx.cpu(1)
        assert mx.nd.ones(1).context == mx.Context.default_ctx == mx.cpu(1)
        print(pickle.dumps(mx.cpu(1)).hex())
    """
    assert pickle.loads(bytes.fromhex(run_python(source))) == mx.cpu(1)


def test_formats():
    x, pair = nd.ones(1), mx.sym.Group([mx.sym.var("a"), mx.sym.var("b")])
    assert gluon.block._flatten([x, (None, pair)], "input")[1] == [0, [-1, 2]]
    assert gluon.block._regroup([1, None, 2, 3], [0, [-1, 2]]) == [1, [None, [2, 3]]]
    with pytest.raises(ValueError, match="must be arrays or symbols"):
        gluon.block._flatten([3], "input")
    with pytest.raises(ValueError, match="do not have the format"):
        gluon.block._regroup([1], [0, 0])


def test_a_block_and_its_first_call():
    cell = gluon.rnn.LSTMCell(1, prefix="c_")
    assert (cell._prefix, cell._name, cell._active, cell._in_format, cell._cached_graph) == ("c_", "c", False, None, ())
    assert cell._params is cell.params
    assert "c_i2h_bias" in cell.params._params
    cell.initialize()
    cell(nd.ones((1, 1)), cell.begin_state(1))
    assert (cell._in_format, cell._out_format) == ([0, [0, 0]], [0, [0, 0]])
    inputs, graph = cell._cached_graph
    assert ([each.name for each in inputs], len(graph)) == (["data0", "data1", "data2"], 3)


def test_programs_for_2_0_have_those_names_to_themselves(mxnet_version):
    mxnet_version("2.0")
    layer = nn.Dense(1)
    layer._params, layer._name = {"depth": 3}, "mine"
    assert (layer._params, layer._name, list(layer.collect_params())) == ({"depth": 3}, "mine", ["weight", "bias"])


def test_clearing_the_cached_op_reaches_the_blocks_around():
    class Scale(gluon.HybridBlock):
        factor = 2

        def hybrid_forward(self, F, x):
            return x * self.factor

    net = ready(Scale())
    assert net(nd.ones(1)).asscalar() == 2
    net[0].factor = 3
    net[0]._clear_cached_op()
    assert net(nd.ones(1)).asscalar() == 3


def test_a_block_chooses_its_keys(tmp_path):
    class Renamed(nn.Dense):
        def _collect_params_with_prefix(self, prefix=""):
            return {f"{prefix}.old": self.weight}

    ready(Renamed(1, use_bias=False, in_units=1)).save_parameters(path := str(tmp_path / "net.params"))
    assert list(nd.load(path)) == ["0.old"]
    net = nn.Sequential()
    net.add(Renamed(1, use_bias=False))
    net.load_parameters(path)
    assert net[0].weight.data().tolist() == [[1]]


def test_kwargs_are_the_arguments_of_the_operator():
    """As MXNet 1.9.1 has them."""
    sliding = {"stride": (2, 2), "pad": (0, 0), "layout": "NCHW", "kernel": (2, 2)}
    assert nn.Conv2D(4, 2, 2)._kwargs == sliding | {"dilate": (1, 1), "num_filter": 4, "num_group": 1, "no_bias": False}
    assert nn.MaxPool2D()._kwargs == sliding | {"global_pool": False, "pool_type": "max", "pooling_convention": "valid"}
    normal = {"axis": 1, "eps": 1e-5, "momentum": 0.9, "fix_gamma": False, "use_global_stats": False}
    assert nn.BatchNorm()._kwargs == normal
    assert not hasattr(nn.Dense(1), "_kwargs")


@pytest.mark.parametrize("reads_shape", [False, True], ids=["MXNet's format", "ours"])
def test_a_write_to_kwargs_reaches_compiled_code_and_exports(tmp_path, reads_shape):
    net, x = (
        ready(nn.Conv2D(1, 1, 2), nn.HybridLambda(lambda F, y: y * (y.ndim - 3 if reads_shape else 1))),
        nd.array(IMAGE),
    )
    assert net(x).tolist() == IMAGE[..., ::2, ::2].tolist()
    net[0]._kwargs["stride"] = 1
    assert net(x).tolist() == IMAGE.tolist()
    graph, parameters = net.export(tmp_path / "net")
    assert gluon.SymbolBlock.imports(graph, "data", parameters)(x).tolist() == IMAGE.tolist()


def test_freezing_batch_norm():
    layer = nn.BatchNorm(epsilon=0)
    layer.initialize()
    layer._kwargs["use_global_stats"] = True
    with mx.autograd.train_mode():
        assert layer(nd.array(IMAGE)).tolist() == IMAGE.tolist()


def test_pruning_and_what_is_refused():
    layer = nn.Conv2D(4, 1, in_channels=2)
    layer._kwargs["num_filter"] = 3
    assert (layer.weight.shape, layer.bias.shape) == ((3, 2, 1, 1), (3,))
    layer.weight._shape = [3, 1, 1, 1]
    layer.weight._load_init(nd.ones((3, 1, 1, 1)), mx.cpu())
    assert layer.weight._reduce().shape == (3, 1, 1, 1)
    layer._kwargs.update(layer._kwargs, cudnn_off=True)
    for name, value in {"num_filter": 2, "kernel": (3, 3), "no_bias": True, "unheard_of": 1}.items():
        with pytest.raises(mx.MXNetError, match=name):
            layer._kwargs[name] = value
    with pytest.raises(mx.MXNetError, match="has its values"):
        layer.weight._shape = None
    with pytest.raises(mx.MXNetError, match="_grad"):
        layer.weight._grad = [nd.ones((3, 1, 1, 1))]


@pytest.mark.parametrize("is_hybridized", [False, True])
def test_a_parameter_that_stands_in_for_another(is_hybridized):
    """As GluonNLP drops weights."""

    class Doubled(gluon.Parameter):
        def __init__(self, p):
            self._deferred_init = p._deferred_init
            super().__init__(p.name, shape=p._shape, differentiable=p._differentiable)
            self._data, self._grad, self._ctx_list, self._ctx_map = p._data, p._grad, p._ctx_list, p._ctx_map

        def data(self, ctx=None):
            return 2 * self._check_and_get(self._data, ctx)

    net = ready(nn.Dense(1, in_units=1))
    net.hybridize(is_hybridized)
    first = net[0].weight
    net[0]._reg_params["weight"] = net[0]._params._params[first.name] = Doubled(first)
    with mx.autograd.record():
        out = net(nd.array([[3]]))
    out.backward()
    gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}).step(1)
    assert (out.asscalar(), first.data().asscalar()) == (6, 1 - 6)


def test_a_fused_layer_registers_its_parameters_by_name():
    layer = gluon.rnn.GRU(1)
    assert next(iter(layer._reg_params)) == "l0_i2h_weight"
    assert next(iter(layer._collect_params_with_prefix("rnn"))) == "rnn._unfused.0.i2h_weight"
    assert gluon.rnn.GRU(1).share_parameters(layer._collect_params_with_prefix()).l0_h2h_bias is layer.l0_h2h_bias


def test_a_constant_that_is_made_at_the_first_call(tmp_path):
    """As in GluonTS's N-BEATS."""

    class Basis(gluon.HybridBlock):
        is_made = False

        def hybrid_forward(self, F, x):
            if not self.is_made:
                self.basis, self.is_made = F.arange(2) + 1, True
            return x * self.basis

    net, x = ready(Basis()), nd.ones(2)
    assert net(x).tolist() == [1, 2]
    with mx.autograd.train_mode():
        assert net(x).tolist() == [1, 2]
    assert "broadcast" not in mx.sym.load(net.export(tmp_path / "net")[0]).tojson()
    assert copy.deepcopy(net)(x).tolist() == [1, 2]
    net.hybridize(False)
    assert net(x).tolist() == [1, 2]


def test_a_hybridized_block_gets_lists_of_its_own():
    class Step(gluon.HybridBlock):
        def hybrid_forward(self, F, x, states):
            states[0] = states[0] + x
            return states

    step, states = Step(), [nd.ones(1)]
    step.hybridize()
    assert (step(nd.ones(1), states)[0].asscalar(), states[0].asscalar()) == (2, 1)


def test_inferring_shapes_and_dtypes_without_a_call():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(2, 3), nn.Dense(5))
    net.infer_shape(nd.array(IMAGE))
    net.infer_type(nd.array(IMAGE, dtype="float64"))
    assert (net[0].weight.shape, net[1].weight.shape, net[1].bias.dtype) == ((2, 1, 3, 3), (5, 8), np.float64)


def test_a_parameter_made_for_numpy_stays_so():
    parameter = mx.use_np(lambda: gluon.Parameter("w", shape=1))()
    parameter.initialize()
    assert type(parameter.data()) is mx.np.ndarray


def test_the_errors_of_parameters():
    layer = nn.Dense(1)
    with pytest.raises(ValueError, match="has not been initialized"):
        layer.collect_params().reset_ctx(mx.cpu())
    layer.initialize()
    with pytest.raises(gluon.DeferredInitializationError) as caught:
        layer.weight.data()
    assert isinstance(caught.value, mx.MXNetError)


@pytest.mark.parametrize(
    "error",
    [KeyError("k"), FileNotFoundError(2, "No file", "f"), MemoryError("m"), np.exceptions.AxisError(3, 2)],
    ids=lambda error: type(error).__name__,
)
def test_any_error_of_an_operator_is_an_mxnet_error_too(error):
    class Failing:
        def __index__(self):
            raise error

    with pytest.raises(mx.MXNetError) as caught:
        nd.sum(nd.ones(1), axis=(Failing(),))
    for each in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (isinstance(each, type(error)), isinstance(each, mx.MXNetError), str(each)) == (True, True, str(error))


def test_errors_of_the_programs_own_kinds_stay_as_they_are():
    class Own(Exception):
        pass

    for error in (Own(), StopIteration(), UserWarning()):
        assert mx.base.as_mxnet_error(error) is error
