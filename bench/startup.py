"""From the start of a process to the first gradient of a two-layer network, and to a transformer's first step."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import tables

SETUP = "import numpy as np; x, w1, w2 = (np.ones(shape, 'float32') / 8 for shape in [(32, 64), (64, 64), (64, 10)])\n"
OURS = """
import numbagrad as ng
gradients = ng.grad(lambda w: (ng.tanh(x @ w[0]) @ w[1]).mean())([w1, w2])
"""
PEERS = {
    "torch": """
import torch
w = [torch.tensor(each, requires_grad=True) for each in (w1, w2)]
gradients = torch.autograd.grad((torch.tanh(torch.tensor(x) @ w[0]) @ w[1]).mean(), w)
""",
    "jax.jit": """
import jax
gradients = jax.jit(jax.grad(lambda w: (jax.numpy.tanh(x @ w[0]) @ w[1]).mean()))([w1, w2])
""",
}
TRANSFORMER = """
import numbagrad as ng
from numbagrad.gluon import HybridBlock, Trainer, loss, nn

class Layer(HybridBlock):
    def __init__(self):
        super().__init__()
        self.project, self.mix, self.widen, self.narrow = (nn.Dense(n, flatten=False) for n in (192, 64, 256, 64))
        self.first_norm, self.second_norm, self.dropout = nn.LayerNorm(), nn.LayerNorm(), nn.Dropout(0.1)

    def forward(self, x):
        heads = (part.reshape(*x.shape[:2], 4, -1).swapaxes(1, 2) for part in ng.split(self.project(x), 3, -1))
        mixed = ng.nn.scaled_dot_product_attention(*heads).swapaxes(1, 2).reshape(x.shape)
        x = self.first_norm(x + self.dropout(self.mix(mixed)))
        return self.second_norm(x + self.dropout(self.narrow(ng.nn.gelu(self.widen(x)))))

net = nn.HybridSequential(nn.Embedding(1000, 64), Layer(), Layer(), nn.Dense(1000, flatten=False))
net.initialize()
net.hybridize()
trainer = Trainer(net.collect_params(), "adam")
tokens = ng.array(np.random.default_rng(0).integers(1000, size=(8, 32)))
with ng.autograd.record():
    losses = loss.SoftmaxCrossEntropyLoss()(net(tokens), tokens)
losses.backward()
trainer.step(8)
gradients = [net[0].weight.grad().asnumpy()]
"""
REPORT = "import time; print(float(gradients[0].sum()), time.time())"
ROUNDS = 3


def _run(program, cache):
    started = time.time()
    environment = {**os.environ, "NUMBAGRAD_CACHE_DIR": cache}
    printed = subprocess.check_output([sys.executable, "-c", SETUP + program + REPORT], env=environment)
    total, finished = map(float, printed.split())
    return total, finished - started


def _transformer_from_nothing():
    with tempfile.TemporaryDirectory() as cache:
        return _run(TRANSFORMER, cache)[1]


def run():
    compileall.compile_dir(Path(__file__).parents[1] / "numbagrad", quiet=1)  # as installing did for the peers
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            programs = {"empty cache": OURS, "filled cache": OURS, **PEERS}
            rounds.append({name: _run(program, cache) for name, program in programs.items()})
    totals = [total for each in rounds for total, _ in each.values()]
    if max(totals) - min(totals) > 1e-3 * max(totals):
        raise SystemExit("start-up: the gradients disagree")
    taken = {name: statistics.median(each[name][1] for each in rounds) for name in rounds[0]}
    tables.head("Start to first gradient", "time", "over the faster peer's")
    for name, seconds in taken.items():
        tables.row(name, tables.shown(seconds), seconds / min(map(taken.get, PEERS)))
    seconds = statistics.median(_transformer_from_nothing() for _ in range(ROUNDS))
    tables.row("a Gluon transformer's set-up and first training step from an empty cache", tables.shown(seconds), "")
