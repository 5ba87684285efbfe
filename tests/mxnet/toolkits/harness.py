"""What the toolkits' programs share. They run under the real MXNet and under ours:

    python vision.py real|ours writer|reader FOLDER CASE...

The writer makes the weights and whatever else is random, and the reader loads them. Each leaves its results in FOLDER.
"""

import ast
import random
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import requests

library, role, folder, *chosen = sys.argv[1:]
np.float, np.int = float, int  # gone since NumPy 1.24; GluonCV's FPN anchors and HRNet use them
requests.get = None  # nothing is to be downloaded
warnings.simplefilter("ignore")
if library == "ours":
    import numbagrad.mxnet

    numbagrad.mxnet.install()

import mxnet as mx  # noqa: E402


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves(each)]
    return [] if value is None else [value]


def normal(*shape):
    return mx.nd.array(np.random.randn(*shape))


def integers(count, *shape):
    return mx.nd.array(np.random.randint(0, count, shape))


def weighted_sum(outputs):
    """A loss for models whose own needs too much to set up."""
    return sum((x * mx.nd.array(np.cos(np.arange(x.size)).reshape(x.shape))).sum() for x in leaves(outputs))


def without_dropout(block):
    if isinstance(block, mx.gluon.nn.Dropout):
        block._rate = 0


class Xavier(mx.init.Xavier):
    """Also for the vectors of blocks that are made of symbols, which have no initializers of their own."""

    def _init_weight(self, name, arr):
        if arr.ndim > 1:
            super()._init_weight(name, arr)
        else:
            arr[:] = float(name.endswith(("gamma", "var")))


class Run:
    is_writer = role == "writer"

    def __init__(self, case):
        self.folder, self.results, self._files = Path(folder, case), {}, 0
        self._is_eager = case.endswith("@eager")
        self.folder.mkdir(exist_ok=True, parents=True)

    def path(self):
        """Both sides get the same paths in turn."""
        self._files += 1
        return str(self.folder / f"shared{self._files}")

    def share(self, net):
        """The writer saves its parameters, and the reader loads them."""
        (net.save_parameters if self.is_writer else net.load_parameters)(self.path())

    def prepare(self, net, *inputs, init=None):
        """Give `net` the writer's first weights, and compile it."""
        net.apply(without_dropout)
        net.initialize(init := init or Xavier(magnitude=4))
        if self.is_writer:
            net(*inputs)
            for name, each in net.collect_params(".*(weight|beta)$").items():
                if each.grad_req == "null" or each._data is None:
                    continue
                if name.endswith("beta"):
                    each.data()[:] = 1.5  # few units near a ReLU's kink, where a rounding changes the gradient
                else:
                    init._init_weight(name, each.data())  # heads start so small that all scores would be alike
        self.share(net)
        self.hybridize(net)

    def hybridize(self, net):
        """Also between training and predicting, as MXNet keeps the first graph."""
        net.hybridize(not self._is_eager)

    def shared(self, make):
        """What `make` gives the writer."""
        path = self.path()
        if self.is_writer:
            mx.nd.save(path, [mx.nd.array(x) for x in make()])
        return mx.nd.load(path)

    def keep(self, name, value, tolerance=1e-4):
        """For the test to compare: the norm of the difference may be `tolerance` times that of the value."""
        for number, x in enumerate(leaves(value)):
            self.results[f"{len(self.results)} {name} {number} {tolerance}"] = (
                x.asnumpy() if hasattr(x, "asnumpy") else np.asarray(x)
            )

    def keep_parameters(self, name, net, read, tolerance=1e-4):
        """The keys, and a sample of each parameter."""
        parameters = sorted(net._collect_params_with_prefix().items())
        arrays = {key: x.asnumpy().ravel() for key, each in parameters if (x := read(each)) is not None}
        self.keep(f"keys of {name}", np.array(list(arrays)))
        self.keep(name, np.concatenate([x[:: x.size // 199 + 1] for x in arrays.values()]), tolerance)

    def train(self, net, loss, optimizer="sgd", steps=1, tolerance=1e-3):
        trainer = mx.gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 1e-5})
        for step in range(steps):
            with mx.autograd.record():
                losses = leaves(loss())
            mx.autograd.backward(losses)
            self.keep(f"losses {step}", losses, tolerance)
            self.keep_parameters(
                f"gradients {step}", net, lambda p: p.grad() if p.grad_req != "null" else None, tolerance
            )
            trainer.step(1, ignore_stale_grad=True)
        self.keep_parameters("weights", net, lambda p: p.data(), tolerance)


def main(functions):
    """A case is a function's name, and its arguments after colons. It may end in "@eager", not to hybridize."""
    failed = []
    for case in chosen:
        name, *arguments = case.removesuffix("@eager").split(":")
        for seed in (random.seed, np.random.seed, mx.random.seed):
            seed(0)
        run = Run(case)
        try:
            functions[name](run, *[ast.literal_eval(each) if each[0].isdigit() else each for each in arguments])
        except Exception:
            print(f"{case} failed: {traceback.format_exc()}", file=sys.stderr)
            failed.append(case)
        np.savez(run.folder / role, **run.results)
    sys.exit(f"failed: {failed}" if failed else 0)
