"""Building graphs, and what can be asked of them. Names and shapes are those that MXNet 1.9.1 gives."""

import copy
import json
import pickle

import numpy as np
import pytest

from numbagrad import mxnet as mx
from numbagrad.mxnet.records import by_op

sym = mx.sym


@pytest.fixture(autouse=True)
def fresh_names():
    with mx.name.NameManager():
        yield


def classifier():
    x = sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    x = sym.Activation(sym.BatchNorm(x, name="bn"), "relu")
    return sym.SoftmaxOutput(sym.FullyConnected(x, num_hidden=5, no_bias=True), name="softmax")


def test_a_slice_of_an_unknown_axis_has_an_unknown_size():
    part = mx.sym.slice(mx.sym.var("x", shape=(0, 20)), begin=(None, 3), end=(5, 10))
    assert part.infer_shape_partial()[1] == [(0, 7)]


def test_inputs_that_a_call_leaves_out_become_variables():
    net = classifier()
    assert (
        net.list_arguments()
        == "data conv_weight conv_bias bn_gamma bn_beta fullyconnected0_weight softmax_label".split()
    )
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.get_internals()["activation0_output"].get_children().list_outputs() == ["bn_output"]
    assert net.attr_dict()["bn_moving_var"] == {"__init__": '["one", {}]'}


@pytest.mark.parametrize(
    ("build", "op", "outputs"),
    [
        (lambda x: x + x, "elemwise_add", "_plus0_output"),
        (lambda x: 2 - x, "_rminus_scalar", "_rminusscalar0_output"),
        (lambda x: np.float32(2) * x, "_mul_scalar", "_mulscalar0_output"),
        (lambda x: x.split(2), "SliceChannel", "split0_output0 split0_output1"),
        (lambda x: sym.LayerNorm(x, output_mean_var=True, name="n"), "LayerNorm", "n_output n_mean n_std"),
        (lambda x: sym.linalg.syevd(x), "_linalg_syevd", "syevd0_output0 syevd0_output1"),
        (lambda x: sym.random.normal(x, x), "_sample_normal", "_sample_normal0_output"),
        (lambda x: sym.random.normal(1, 2, 3), "_random_normal", "_random_normal0_output"),
        (sym.make_loss, "make_loss", "make_loss0_loss"),
    ],
)
def test_operators_and_outputs_have_mxnets_names(build, op, outputs):
    out = build(sym.var("x"))
    assert (json.loads(out.tojson())["nodes"][-1]["op"], out.list_outputs()) == (op, outputs.split())


def test_every_operator_that_sym_writes_can_be_read():
    assert [op for op, record in by_op.items() if record.op not in by_op] == []


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: sym.softmax(x, slope=1), "no attribute 'slope'"),
        (lambda x: sym.relu(mx.nd.ones(1)), "not arrays"),
        (lambda x: sym.relu(x.split(2)), "one output"),
        (lambda x: sym.FullyConnected(x, bias=x, num_hidden=1, no_bias=True), r"inputs are \['data', 'weight'\]"),
        (lambda x: sym.elemwise_add(x, 1), "'rhs' must be a symbol"),
        (lambda x: sym.clip(x, 0), "needs a_max"),
        (bool, "only on arrays"),
        (lambda x: x(y=x), r"variables are \['x'\]"),
    ],
)
def test_a_wrong_call_names_its_fault(build, message):
    with pytest.raises(mx.MXNetError, match=message):
        build(sym.var("x"))


def test_scopes_give_names_and_attributes():
    with mx.name.Prefix("stage_"), mx.AttrScope(ctx_group="a"), mx.AttrScope(__mood__="calm"):
        out = sym.FullyConnected(sym.var("x", lr_mult=2), num_hidden=1)
    assert out.list_arguments() == ["x", "stage_fullyconnected0_weight", "stage_fullyconnected0_bias"]
    assert out.attr_dict()["stage_fullyconnected0_bias"] == {"ctx_group": "a", "__ctx_group__": "a", "__mood__": "calm"}
    assert (out.get_children()[0].attr("lr_mult"), sym.var("y").list_attr()) == ("2", {})


def test_composing_leaves_both_graphs_as_they_were():
    head = sym.FullyConnected(name="fc", num_hidden=2)
    whole = head(fc_data=sym.exp(sym.var("x")), name="whole")
    assert (head.list_arguments()[0], whole.list_arguments()[0], head.name, whole.name) == (
        "fc_data",
        "x",
        "fc",
        "whole",
    )


def test_a_deep_graph_is_copied_and_pickled():
    x = sym.var("x")
    for _ in range(1500):
        x = x + 1
    assert pickle.loads(pickle.dumps(x)).tojson() == copy.deepcopy(x).tojson() == x.tojson()


def test_shapes_of_weights_and_labels_follow_from_the_data():
    arguments, outputs, states = classifier().infer_shape(data=(2, 3, 6, 7))
    assert arguments == [(2, 3, 6, 7), (4, 3, 3, 3), (4,), (4,), (4,), (5, 80), (2,)]
    assert (outputs, states) == ([(2, 5)], [(4,), (4,)])


def test_partial_shapes():
    arguments, outputs, _ = classifier().infer_shape_partial(data=(0, 3, 6, 7))
    assert (arguments[-2:], outputs) == ([(5, 80), ()], [(0, 5)])
    with pytest.warns(UserWarning, match="cannot infer the shape of data"):
        assert classifier().infer_shape() == (None, None, None)
    with mx.np_shape():
        assert sym.transpose(sym.var("x")).infer_shape_partial(x=(-1, 0, 3))[1] == [(3, 0, -1)]


def test_shapes_flow_backwards():
    left, right = sym.var("left", shape=(0, 4)), sym.var("right", shape=(0, 0))
    joined = sym.concat(sym.transpose(sym.transpose(left)), right).split(2)[1] + sym.var("sum")
    assert joined.infer_shape(sum=(7, 5))[0] == [(7, 4), (7, 6), (7, 5)]


def test_inference_computes_nothing():
    assert sym.linalg.potrf(sym.var("x")).infer_shape(x=(10**5, 10**5))[1] == [(10**5, 10**5)]


def test_a_misfit_names_its_node():
    with pytest.raises(mx.MXNetError, match=r"node 'conv' \(Convolution\)"):
        classifier().infer_shape(data=(2, 3, 6, 7), conv_weight=(4, 2, 3, 3))


def test_dtypes():
    half, single = np.float16, np.float32
    assert classifier().infer_type(data=half) == ([half] * 3 + [single] * 2 + [half] * 2, [half], [single] * 2)
    looked_up = sym.Embedding(sym.var("ids"), input_dim=3, output_dim=2)
    assert looked_up.infer_type(ids="int32")[:2] == ([np.int32, single], [single])
    assert sym.cast(sym.var("x"), "int8").infer_type_partial()[:2] == ([None], [np.int8])


def test_an_old_file_is_upgraded():
    variables = [{"op": "null", "name": name, "inputs": []} for name in ("x", "bn_gamma", "bn_beta")]
    node = {"op": "BatchNorm", "name": "bn", "attr": {"gamma_lr_mult": "3"}, "inputs": [[0, 0], [1, 0], [2, 0]]}
    old = sym.load_json(json.dumps({"nodes": [*variables, node], "heads": [[3, 0]]}))
    assert old.infer_shape(x=(1, 2))[2] == [(2,), (2,)]
    assert old.attr_dict()["bn_gamma"]["__lr_mult__"] == "3"
