"""Recurrent cells of convolutions."""

import numpy as np
import pytest
from real_mxnet import in_real_mxnet
from support import generator, sample

from numbagrad import mxnet as mx
from numbagrad.mxnet.gluon import contrib, rnn


@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
def test_with_windows_of_one_it_is_the_plain_cell_at_each_place(kind):
    cell, plain = getattr(contrib.rnn, f"Conv1D{kind}Cell")((2, 4), 3, 1, 1), getattr(rnn, f"{kind}Cell")(3)
    cell.initialize(mx.init.Normal(1))
    parameters = cell._collect_params_with_prefix()
    plain.load_dict({k: p.data()[:, :, 0] if "weight" in k else p.data() for k, p in parameters.items()})
    x = mx.nd.array(sample(generator(0), (1, 2, 2, 4)))
    want = plain.unroll(2, x[0].transpose((2, 0, 1)), merge_outputs=True)[0].transpose((1, 2, 0))
    np.testing.assert_allclose(cell.unroll(2, x, merge_outputs=True)[0][0].asnumpy(), want.asnumpy(), atol=1e-5)


def test_the_shapes_of_states():
    cell = rnn.Conv2DLSTMCell((8, 9, 2), 5, (3, 2), 3, i2h_pad=(1, 0), i2h_dilate=2, conv_layout="NHWC")
    assert [each["shape"] for each in cell.state_info(4)] == [(4, 6, 7, 5)] * 2
    with pytest.raises(ValueError, match="must be odd"):
        rnn.Conv1DGRUCell((2, 4), 3, 1, 2)


@pytest.mark.peers
def test_against_mxnet(tmp_path):
    made = """
kinds = [getattr(mx.gluon.contrib.rnn, f"Conv2D{kind}Cell") for kind in ("RNN", "LSTM", "GRU")]
cells = [kind((2, 6, 5), 3, (3, 2), 3, (1, 0), h2h_dilate=2) for kind in kinds]
x = mx.nd.arange(360).sin().reshape((2, 3, 2, 6, 5))
"""
    source = """
for number, cell in enumerate(cells):
    cell.initialize(mx.init.Normal(0.3))
    cell.save_parameters(f"{sys.argv[1]}/{number}.params")
    numpy.save(f"{sys.argv[1]}/{number}", cell.unroll(3, x, merge_outputs=True)[0].asnumpy())
"""
    in_real_mxnet(made + source, tmp_path)
    exec(made, names := {"mx": mx})
    for number, cell in enumerate(names["cells"]):
        cell.load_parameters(tmp_path / f"{number}.params")
        got = cell.unroll(3, names["x"], merge_outputs=True)[0]
        np.testing.assert_allclose(got.asnumpy(), np.load(tmp_path / f"{number}.npy"), atol=1e-5)
