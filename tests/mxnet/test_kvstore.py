"""The store, within one process and across MPI ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from numbagrad import mxnet as mx
from numbagrad.mxnet import nd


def pulled(store, key):
    store.pull(key, out := nd.empty(2, mx.cpu(1)))
    return out.tolist()


@pytest.mark.parametrize("keys", [[3, 5], ["a", "b"]])
def test_pushes_are_summed_and_replace_the_value(keys):
    store, first = mx.kv.create("device"), nd.array([1, 2])
    store.broadcast(keys, [first, first * 2], outs := [nd.empty(2), nd.empty(2)])
    first[:] = 5
    assert [x.tolist() for x in outs] == [pulled(store, key) for key in keys] == [[1, 2], [2, 4]]
    store.push(keys, [[first, nd.ones(2, mx.cpu(1))], first])
    first[:] = 0
    assert [pulled(store, key) for key in keys] == [[6, 6], [5, 5]]
    store.pushpull(keys[0], outs)
    assert [x.tolist() for x in outs] == [[3, 6], [3, 6]]


def test_an_updater_of_the_users():
    def subtract(key, pushed, stored):
        stored -= key * pushed

    store = mx.kv.create()
    store.init(3, nd.ones(2))
    store._set_updater(subtract)
    store.push(3, [nd.array([1, 2])] * 2)
    assert pulled(store, 3) == [-5, -11]


@pytest.mark.parametrize(("dump_optimizer", "want"), [(False, [-0.75, -1.5]), (True, [-1.5, -3])])
def test_an_optimizer_resumes(tmp_path, dump_optimizer, want):
    stores = mx.kv.create(), mx.kv.create()
    for store, rate in zip(stores, (1, 0.25), strict=True):
        store.init("w", nd.zeros(2))
        store.set_optimizer(mx.optimizer.SGD(learning_rate=rate, momentum=0.5))
    stores[0].push("w", nd.array([1, 2]))
    stores[0].save_optimizer_states(tmp_path / "states", dump_optimizer)
    stores[1].load_optimizer_states(tmp_path / "states")
    stores[1].push("w", nd.array([1, 2]))
    assert pulled(stores[1], "w") == want


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda store: store.init(0, nd.ones(2)), "initialized already"),
        (lambda store: store.init("a", nd.ones(2)), "all integers or all strings"),
        (lambda store: store.push(1, nd.ones(2)), "no key 1"),
        (lambda store: store.push(0, nd.ones(1)), "shape"),
        (lambda store: store.push(0, [nd.ones(2), nd.ones(1)]), "shapes"),
        (lambda store: store.row_sparse_pull(0, nd.ones(2)), "sparse"),
        (lambda store: store.set_gradient_compression({"type": "2bit"}), "compression"),
        (lambda store: store.save_optimizer_states("states"), "no optimizer"),
    ],
)
def test_misuse(use, message):
    store = mx.kv.create()
    store.init(0, nd.ones(2))
    with pytest.raises(mx.MXNetError, match=message):
        use(store)


RANKS = """
import json, sys, numpy as np
from numbagrad import mxnet as mx

store = mx.kv.create("dist_sync")
store.init("a", mx.nd.full(2, 5 + store.rank))
store.pull("a", first := mx.nd.empty(2))
store.pushpull("a", total := mx.nd.full(2, 1 + store.rank))
scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
module = mx.mod.Module(mx.sym.LinearRegressionOutput(scores, name="softmax"))
data, start = mx.io.NDArrayIter(np.eye(2)[[store.rank]], np.zeros(1)), {"fc_weight": mx.nd.full((1, 2), 4 + store.rank)}
module.fit(data, None, "mse", kvstore="dist_sync", optimizer_params={"learning_rate": 1}, arg_params=start, num_epoch=1)
sys.stdout.write(json.dumps([x.tolist() for x in (first, total, module.get_params()[0]["fc_weight"])]) + "\\n")
"""


def test_ranks_start_from_the_first_and_sum_their_gradients():
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, "-c", RANKS]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment, check=False)
    assert list(map(json.loads, done.stdout.splitlines())) == [[[5, 5], [3, 3], [[2, 2]]]] * 2, done.stderr
