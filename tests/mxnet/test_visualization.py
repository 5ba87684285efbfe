"""`mx.viz`."""

import sys
from unittest import mock

import pytest

from numbagrad import mxnet as mx


@pytest.fixture
def symbol():
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    left, right = mx.sym.split(mx.sym.BatchNorm(x, name="norm"), 2, name="halves")
    return mx.sym.FullyConnected(mx.sym.elemwise_add(left, right, name="sum"), num_hidden=5, name="dense")


def test_the_summary_counts_what_is_learned(symbol, capsys):
    mx.viz.print_summary(symbol, {"data": (1, 2, 5, 5)}, 80)
    assert [line.split() for line in capsys.readouterr().out.splitlines()[2:] if line[0] not in "_="] == [
        ["data(null)", "2x5x5", "0"],
        ["conv(Convolution)", "4x3x3", str(4 * 2 * 9 + 4), "data"],
        ["norm(BatchNorm)", "4x3x3", "8", "conv"],
        ["halves(SliceChannel)", "2x3x3", "0", "norm"],
        ["sum(elemwise_add)", "2x3x3", "0", "halves"],
        ["halves"],
        ["dense(FullyConnected)", "5", str(5 * 18 + 5), "sum"],
        ["Total", "params:", "179"],
    ]


def test_the_drawing_hides_weights_and_labels_edges(symbol, monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", mock.Mock())
    drawing = mx.viz.plot_network(symbol, shape={"data": (1, 2, 5, 5)}, dtype={"data": "float32"})
    labels = dict(call.args for call in drawing.node.call_args_list)
    assert (list(labels), labels["conv"]) == (["data", "conv", "norm", "halves", "sum", "dense"], "Convolution\n3x3, 4")
    assert drawing.edge.call_args_list[0].args == ("conv", "data", "2x5x5(float32)")
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match="graphviz"):
        mx.viz.plot_network(symbol)
