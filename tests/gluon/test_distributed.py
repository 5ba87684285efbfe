"""Real MPI ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run_python

import numbagrad as ng
from numbagrad.gluon.launchers import check_started_alone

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


@pytest.mark.nightly
def test_the_example():
    done = run(2, ROOT / "examples" / "parallel_training.py")
    assert float(done.stdout.split()[-1].rstrip("%")) > 95, done.stderr


COLLECTIVES = """
import sys, ml_dtypes, numpy as np, pytest
from numbagrad import gluon, mxnet as mx

workers = gluon.distributed.workers()
rank, gluon.distributed._PIECE_BYTES = workers.rank, 40
assert workers.local_rank == mx.kv.create("dist_sync").local_rank == rank and mx.kv.create().local_rank == 0


class Counting:
    def __init__(self, world):
        self.world, self.sizes = world, []

    def __getattr__(self, name):
        def call(*arguments):
            self.sizes += [each.nbytes for each in arguments if name != "Allgather" and isinstance(each, np.ndarray)]
            return getattr(self.world, name)(*arguments)

        return call


workers._world = world = Counting(workers._world)
layouts = [
    np.array,
    lambda x: np.array(x, order="F"),
    lambda x: x[..., None].repeat(2, -1)[..., 0],
    lambda x: np.flip(np.flip(x).copy()) if x.ndim else x.copy(),
    lambda x: np.frombuffer(bytearray(1) + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
]
for dtype in ("float32", ">f8", "float16", "bfloat16", "complex64", "int8", "uint64", "bool"):
    for shape in ((3, 5, 7), (), (0, 2)):
        both = np.random.default_rng(0).integers(3, size=(2, *shape)).astype(dtype)
        for layout in layouts + layouts[rank:] + layouts[:rank]:  # the same on both ranks, and then not
            for collective, want in (workers.broadcast, both[0]), (workers.sum, both[0] + both[1]):
                collective(values := layout(both[rank, ...]))
                assert values.tolist() == want.tolist(), (dtype, shape, collective)

values = np.full(3, rank)
values.flags.writeable = rank == 0
for collective in workers.broadcast, workers.sum:
    with pytest.raises(ValueError, match=r"read-only on ranks \\[1\\]"):
        collective(values)
    for wrong in [1.0], np.array([None]):
        with pytest.raises(TypeError, match="array of numbers"):
            collective(wrong)
    with pytest.raises(RuntimeError, match="something else"):
        collective(np.zeros((2, 3) if rank else (3, 2)))
values.flags.writeable = rank == 1  # the sender's is only read
workers.broadcast(values)
assert values.tolist() == [0, 0, 0]

# Only rank 1 has values for the second parameter.
first, second = gluon.Parameter("first", shape=(5, 7)), gluon.Parameter("second", allow_deferred_init=True, shape=(0,))
for each in first, second:
    each.initialize("zeros")
first.set_data(np.arange(35).reshape(5, 7) + 100 * rank)
if rank:
    second.set_data(np.arange(30))
before = sum(world.sizes)
gluon.Trainer([first, second], "sgd", kvstore="dist_sync")
assert (first.data().asnumpy().ravel().tolist(), second.data().tolist()) == (list(range(35)), list(range(30)))
assert max(world.sizes) == 40 and sum(world.sizes) - before >= 4 * (35 + 30)
sys.stdout.write(f"{rank}\\n")
"""


def test_collectives_take_any_layout_in_pieces():
    assert sorted(results(run(2, "-c", COLLECTIVES))) == [0, 1]


BEYOND_2_GIB = """
import sys, numpy as np
from numbagrad import gluon

workers, size = gluon.distributed.workers(), (1 << 31) + 1001
values = np.full(size, 1 + workers.rank, np.uint8)
workers.broadcast(values)
values[-1] = 10 + workers.rank
workers.sum(values)
found = [int(each) for each in (values[:-1].min(), values[:-1].max(), values[-1])]
del values
weight = gluon.Parameter("weight", shape=(size // 4,), grad_req="null")
weight.initialize(gluon.init.Constant(5 + workers.rank))
gluon.Trainer([weight], "sgd", kvstore="dist_sync")
sys.stdout.write(f"{[*found, weight.data().min().item(), weight.data().max().item()]}\\n")
"""


@pytest.mark.nightly
def test_arrays_and_first_weights_beyond_2_gib():
    assert results(run(2, "-c", BEYOND_2_GIB)) == [[2, 2, 21, 5, 5]] * 2


@pytest.fixture
def launched_with(monkeypatch):
    def set_variables(variables):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", dict(each.split("=") for each in variables.split()))
            check_started_alone("MPICH")

    return set_variables


@pytest.mark.parametrize(
    "variables",
    [
        "OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=0 PMIX_RANK=0",
        "PMI_SIZE=4 PMI_RANK=0",
        "MV2_COMM_WORLD_SIZE=2",
        "PMIX_RANK=1",
        "SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=0 SLURM_NTASKS=8 SLURM_PROCID=0",
        "SLURM_NTASKS=2 SLURM_STEP_ID=0 SLURM_PROCID=0",
        "SLURM_PROCID=1 SLURM_NTASKS=2",
        "WORLD_SIZE=2 RANK=0 PMI_SIZE=1",
        "PMI_SIZE=2 NUMBAGRAD_ALLOW_ALONE=0",
    ],
)
def test_a_process_that_was_started_among_others_does_not_train_alone(variables, launched_with):
    with pytest.raises(RuntimeError, match=f"^{variables.split()[0]} .*mpiexec of MPICH.*NUMBAGRAD_ALLOW_ALONE=1"):
        launched_with(variables)
    launched_with(f"{variables} NUMBAGRAD_ALLOW_ALONE=1")


@pytest.mark.parametrize(
    "variables",
    [
        pytest.param("SLURM_NTASKS=8 SLURM_PROCID=0", id="sbatch"),
        pytest.param("SLURM_NTASKS=8 SLURM_STEP_ID=4294967290 SLURM_PROCID=0", id="salloc"),
        pytest.param("SLURM_NTASKS=8 SLURM_STEP_ID=3 SLURM_STEP_NUM_TASKS=1", id="srun -n 1"),
        pytest.param("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=1 SLURM_PROCID=0", id="srun --pty"),
        pytest.param("PMI_SIZE=1 PMI_RANK=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1", id="mpiexec -n 1"),
        pytest.param("WORLD_SIZE=1 RANK=0", id="torchrun"),
        pytest.param("RANK=16 PMI_SIZE=", id="other uses"),
    ],
)
def test_a_process_that_is_rightly_alone_runs_and_its_neighbour_would_not(variables, launched_with):
    launched_with(variables)
    with pytest.raises(RuntimeError, match="OMPI_COMM_WORLD_SIZE=2"):
        launched_with(f"{variables} OMPI_COMM_WORLD_SIZE=2")


def test_every_way_into_a_job_checks_the_launcher():
    source = """
        import pytest
        from numbagrad import gluon, mxnet as mx
        for start in (
            lambda: gluon.Trainer([], "sgd", kvstore="dist_sync"),
            lambda: gluon.data.ShardSampler(4),
            lambda: mx.kv.create("dist_sync"),
        ):
            print(pytest.raises(RuntimeError, start).match("SLURM_STEP_NUM_TASKS=2"))
    """
    assert run_python(source, SLURM_STEP_NUM_TASKS=2).split() == ["True"] * 3
