"""`Module.fit` ends with the real MXNet's weights, and each reads the other's checkpoints."""

import numpy as np
import pytest
from real_mxnet import in_real_mxnet

from numbagrad import mxnet as mx

pytestmark = pytest.mark.peers

PROGRAM = """
import random

OPTIMIZERS = {"sgd": dict(learning_rate=0.05, momentum=0.9, wd=0.01), "adam": dict(learning_rate=0.01, wd=0.01)}

def classifier(x, label=None):
    x = mx.sym.FullyConnected(x, num_hidden=5, name="scores", lr_mult=0.5)
    return mx.sym.SoftmaxOutput(x, name="softmax", **({} if label is None else dict(label=label)))

def mlp(numbers):
    x = mx.sym.Activation(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=8, name="hidden"), act_type="relu")
    return classifier(x), mx.io.NDArrayIter(numbers.randn(30, 6), numbers.randint(5, size=30), 8)

def conv(numbers, fix_gamma=False):
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    x = mx.sym.Activation(mx.sym.BatchNorm(x, fix_gamma=fix_gamma, name="norm"), act_type="tanh")
    x = mx.sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="max")
    return classifier(x), mx.io.NDArrayIter(numbers.randn(24, 2, 6, 6), numbers.randint(5, size=24), 8)

def fixed_gamma(numbers):
    return conv(numbers, True)

def lstm(numbers):
    cell = mx.rnn.LSTMCell(6)

    def symbol_for(length):
        words = mx.sym.Embedding(mx.sym.var("data"), input_dim=5, output_dim=4, name="words")
        outputs = mx.sym.reshape(cell.unroll(length, words, merge_outputs=True)[0], (-1, 6))
        return classifier(outputs, mx.sym.reshape(mx.sym.var("softmax_label"), (-1,))), ["data"], ["softmax_label"]

    sentences = [numbers.randint(1, 5, size=1 + k % 4).tolist() for k in range(24)]
    return symbol_for, mx.rnn.BucketSentenceIter(sentences, 4, [2, 4], invalid_label=0)

def prepared(network):
    random.seed(0), numpy.random.seed(0)
    return globals()[network](numpy.random.RandomState(0))

def train(network, optimizer, contexts, prefix):
    (symbol, data), context = prepared(network), [mx.cpu(k) for k in range(contexts)]
    kind, key = (mx.mod.BucketingModule, [4]) if network == "lstm" else (mx.mod.Module, [])
    module = kind(symbol, *key, context=context)
    module.bind(data.provide_data, data.provide_label)
    module.init_params()
    numbers, (arguments, states) = numpy.random.RandomState(1), module.get_params()
    module.set_params({k: mx.nd.array(numbers.randn(*arguments[k].shape) / 2) for k in sorted(arguments)}, states)
    metric = mx.metric.CrossEntropy()
    module.fit(data, None, metric, optimizer=optimizer, optimizer_params=OPTIMIZERS[optimizer], num_epoch=3)
    module.save_checkpoint(prefix, 3)
    numpy.save(prefix + "-loss", metric.get()[1])

def predicted(network, prefix):
    symbol, data = prepared(network)
    module = mx.mod.BucketingModule.load(prefix, 3, symbol, 4) if network == "lstm" else mx.mod.Module.load(prefix, 3)
    module.bind(data.provide_data, data.provide_label, for_training=False)
    return module.predict(data).asnumpy()
"""
CASES = [(network, optimizer, 1) for network in ("mlp", "conv", "lstm") for optimizer in ("sgd", "adam")]
CASES += [("fixed_gamma", "sgd", 1), ("conv", "sgd", 2), ("lstm", "adam", 2)]
OURS = {"mx": mx, "numpy": np}
exec(PROGRAM, OURS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    for number, case in enumerate(CASES):
        OURS["train"](*case, f"{folder}/ours{number}")
    theirs = f"""
for number, case in enumerate({CASES}):
    train(*case, f"{folder}/theirs{{number}}")
    numpy.save(f"{folder}/read{{number}}", predicted(case[0], f"{folder}/ours{{number}}"))
"""
    in_real_mxnet(PROGRAM + theirs)
    return folder


@pytest.mark.parametrize("number", range(len(CASES)), ids=lambda number: "-".join(map(str, CASES[number])))
def test_fit(folder, number):
    ours, theirs = (mx.nd.load(folder / f"{side}{number}-0003.params") for side in ("ours", "theirs"))
    assert ours.keys() == theirs.keys()
    for name, x in ours.items():
        np.testing.assert_allclose(x.asnumpy(), theirs[name].asnumpy(), atol=2e-5, err_msg=name)
    np.testing.assert_allclose(*(np.load(folder / f"{side}{number}-loss.npy") for side in ("ours", "theirs")), 1e-5)
    read_by_us = OURS["predicted"](CASES[number][0], f"{folder}/theirs{number}")
    np.testing.assert_allclose(read_by_us, np.load(folder / f"read{number}.npy"), atol=2e-5)
