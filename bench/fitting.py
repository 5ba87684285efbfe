"""An epoch of `Module.fit`, by the same program in our MXNet layer and in the real MXNet.

The real one needs an old NumPy, so it runs this file in a Python of its own: see `serve`.
"""

import json
import logging
import sys
import warnings

import numpy as np

from bench.case import Case, normal
from bench.drawing import described


def mlp(mx, random, samples, inputs, width):
    x = mx.sym.var("data")
    for k in range(2):
        x = mx.sym.Activation(mx.sym.FullyConnected(x, num_hidden=width, name=f"dense{k}"), act_type="relu")
    return x, normal(random, samples, inputs), random.integers(10, size=samples)


def lenet(mx, random, samples, side, channels):
    x = mx.sym.var("data")
    for k, filters in enumerate((channels, 5 * channels // 2)):
        x = mx.sym.Convolution(x, kernel=(5, 5), num_filter=filters, no_bias=True, name=f"conv{k}")
        x = mx.sym.Activation(mx.sym.BatchNorm(x, fix_gamma=False, name=f"norm{k}"), act_type="relu")
        x = mx.sym.Pooling(x, pool_type="max", kernel=(2, 2), stride=(2, 2))
    x = mx.sym.Activation(mx.sym.FullyConnected(x, num_hidden=500, name="dense"), act_type="relu")
    return x, normal(random, samples, 1, side, side), random.integers(10, size=samples)


def unrolled_lstm(mx, random, samples, steps, units, cell=None):
    words = mx.sym.Embedding(mx.sym.var("data"), input_dim=1000, output_dim=units, name="words")
    outputs, _ = (cell or mx.rnn.LSTMCell(units)).unroll(steps, words, merge_outputs=True)
    return mx.sym.mean(outputs, axis=1), random.integers(1000, size=(samples, steps)), random.integers(10, size=samples)


def fused_lstm(mx, random, samples, steps, units):
    return unrolled_lstm(mx, random, samples, steps, units, mx.rnn.FusedRNNCell(units))


_NETWORKS = {each.__name__: each for each in (mlp, lenet, unrolled_lstm, fused_lstm)}


def epoch(mx, network, batches, batch, *sizes):
    """A function that trains for one more epoch, and returns how far some weights have moved."""
    random = np.random.default_rng(0)
    features, x, labels = _NETWORKS[network](mx, random, batches * batch, *sizes)
    symbol = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(features, num_hidden=10, name="scores"), name="softmax")
    data = mx.io.NDArrayIter(x.astype(np.float32), labels.astype(np.float32), batch)
    module = mx.mod.Module(symbol)
    module.bind(data.provide_data, data.provide_label)
    shapes = dict(zip(symbol.list_arguments(), symbol.infer_shape(data=(batch, *x.shape[1:]))[0], strict=True))
    start = {name: mx.nd.array(normal(random, *shape, scale=0.05)) for name, shape in sorted(shapes.items())}
    module.init_params(arg_params={name: x for name, x in start.items() if name not in ("data", "softmax_label")})
    module.init_optimizer(optimizer_params={"learning_rate": 0.01, "momentum": 0.9, "wd": 1e-4})
    logging.disable()  # each `fit` would say that it has been prepared already
    warnings.filterwarnings("ignore", "Parameters already initialized")

    def fit():
        module.fit(data, num_epoch=1)
        return (module.get_params()[0]["scores_weight"] - start["scores_weight"]).asnumpy()[:, :8]

    return fit


def _case(network, batches, **ranges):
    def drawn(draw):
        sizes = {"batches": batches, **{name: draw.size(*each) for name, each in ranges.items()}}
        return Case(
            lambda library, random, scale: (library.fitting(network.__name__, *sizes.values()), []),
            has_kinks=True,
            drawn=described(sizes),
        )

    return drawn


CASES = {
    "fit, MLP": _case(mlp, 100, batch=(32, 128), inputs=(100, 784), width=(64, 128)),
    "fit, LeNet with BatchNorm": _case(lenet, 10, batch=(32, 96), side=(26, 32), channels=(16, 24)),
    "fit, unrolled LSTM": _case(unrolled_lstm, 10, batch=(16, 64), steps=(15, 35), units=(100, 200)),
    "fit, fused LSTM": _case(fused_lstm, 10, batch=(16, 64), steps=(15, 35), units=(100, 200)),
}


def serve():
    """Each line of input is JSON: the arguments of `epoch`, or null to run one. Each gets a line in answer."""
    import mxnet

    warnings.filterwarnings("ignore", "NTC layout")
    for request in map(json.loads, sys.stdin):
        if request is not None:
            fit = epoch(mxnet, *request)
        print(json.dumps(None if request else fit().tolist()), flush=True)


if __name__ == "__main__":
    serve()
