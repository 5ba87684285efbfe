"""Real MPI ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import numbagrad as ng

TRAINING = """
import json, os, signal, sys, numpy as np, numbagrad as ng
from numbagrad import gluon, mxnet as mx

store = mx.kv.create("dist_sync")
rank, ranks, failure = store.rank, store.num_workers, sys.argv[1]
ng.random.seed(rank)
net = gluon.nn.Sequential(gluon.nn.Dense(4, activation="tanh", in_units=3), gluon.nn.Dense(1, in_units=4))
side = gluon.nn.Dense(1, in_units=3, dtype="float16")  # only the second half of a batch goes through it
late = gluon.nn.Dense(1)  # gets its shape from the first batch
for block in (net, side, late):
    block.initialize(gluon.init.Normal(0.5))
parameters = [each for block in (net, side, late) for each in block.collect_params().values()]
options = {"learning_rate": 0.05, "momentum": 0.9, "multi_precision": True}
trainer = gluon.Trainer(parameters, "sgd", options, kvstore=store)
late(ng.ones((1, 3)))
if len(sys.argv) > 2:
    for each, values in zip(parameters, json.loads(sys.argv[2])):
        each.set_data(values)
first = [each.data().tolist() for each in parameters]
for step, batch in enumerate(np.random.default_rng(0).normal(size=(4, 2, 5, 3)).astype("float32")):
    if step == 2 and rank == 1:
        kill = lambda: os.kill(os.getpid(), signal.SIGKILL)
        {"none": int, "raise": lambda: 1 / 0, "kill": kill, "exit": sys.exit}[failure]()
    with ng.autograd.record():
        halves = [(half, ng.asarray(batch[half])) for half in range(2) if ranks == 1 or half == rank]
        losses = [(net(x) + late(x) + (side(x) if half else 0) - 1) ** 2 for half, x in halves]
    ng.autograd.backward(losses)
    trainer.step(10)
sys.stdout.write(json.dumps([first, [each.data().tolist() for each in parameters], ng.get_num_threads()]) + "\\n")
"""


def run(ranks, *arguments):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, *arguments]
    environment = {key: value for key, value in os.environ.items() if key != "NUMBAGRAD_NUM_THREADS"}
    environment["PYTHONPATH"] = str(Path(ng.__file__).parents[1])
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment, check=False)


def results(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_two_ranks_end_with_the_weights_of_one_process_that_has_both_halves():
    (first, last, threads), other = results(run(2, "-c", TRAINING, "none"))
    assert other == [first, last, threads]
    ((_, alone, all_threads),) = results(run(1, "-c", TRAINING, "none", json.dumps(first)))
    assert threads == max(1, all_threads // 2)
    for start, got, want in zip(first, last, alone, strict=True):
        assert got != start
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("failure", "message"),
    [("raise", "ZeroDivisionError"), ("kill", "Killed"), ("exit", "finished")],
)
def test_the_job_ends_with_one_rank(failure, message):
    done = run(2, "-c", TRAINING, failure)
    assert done.returncode != 0
    assert message in done.stdout + done.stderr


def test_the_example():
    done = run(2, ROOT / "examples" / "parallel_training.py")
    assert float(done.stdout.split()[-1].rstrip("%")) > 95, done.stderr
