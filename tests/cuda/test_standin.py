"""The stand-in refuses what a GPU would, and shows what a GPU would hide: streams, graphs and the driver's calls."""

import ctypes
import gc
import re
from types import SimpleNamespace

import numpy as np
import pytest

import numbagrad as ng
from numbagrad.core.arrays import make
from numbagrad.core.dispatch import forget_plans
from numbagrad.cuda import blas, driver
from numbagrad.cuda.driver import call, returned
from numbagrad.cuda.gpu import Gpu, gpu_named
from numbagrad.kernels import specializations

pytestmark = pytest.mark.cuda
GPU, DEFAULT_STREAM = "cuda:0", 1


@pytest.fixture
def fake(stand_in):
    if stand_in is None:
        pytest.skip("about the stand-in, and this is a real GPU")
    return stand_in


@pytest.fixture
def tamper(fake, monkeypatch):
    """Replaces a pattern in the IR of the kernels that the test loads."""

    def replace(pattern, replacement):
        fake.tamper = f"{pattern} {replacement}", lambda text: re.sub(pattern, replacement, text)
        monkeypatch.setattr(specializations, "loaded", {})
        forget_plans()

    yield replace
    fake.tamper = None
    forget_plans()


@pytest.mark.parametrize("module", [driver, blas], ids=["driver", "cuBLAS"])
def test_prototypes_and_constants_are_those_of_nvidias_headers(module):
    from standin import headers

    assert {name: headers.prototype(name) for name in module.PROTOTYPES} == dict(module.PROTOTYPES)
    constants = {name: value for name, value in vars(module).items() if re.match("CU(DA|BLAS)?_", name)}
    assert {name: headers.constant(name) for name in constants} == constants
    assert len(constants) > 10


def test_the_real_cublas_has_our_functions():
    library = blas._load()
    assert [name for name in blas.PROTOTYPES if not hasattr(library, name)] == []


@pytest.mark.parametrize("which", ["sum", "integer product"])
def test_a_missing_barrier_is_noticed(tamper, which):
    x = ng.asarray(np.ones((32, 2000), "int64"), device=GPU)
    compute = (lambda: x.sum(1)) if which == "sum" else (lambda: x @ x.T)
    assert (compute().asnumpy() == 2000).all()
    tamper(r'call void @"llvm.nvvm.barrier0"\(\)', "")
    assert (compute().asnumpy() != 2000).any()


def test_a_broken_index_is_noticed(tamper):
    x = ng.asarray(np.ones(1024, "float32"), device=GPU)
    tamper("icmp slt i64", "icmp sle i64")  # one group too many
    with pytest.raises(ng.cuda.CudaError, match="out of bounds"):
        (x + x).asnumpy()


def test_a_misaligned_vector_load_is_refused(tamper):
    x = ng.asarray(np.ones(65, "float32"), device=GPU)[1:]
    assert (x + x).tolist() == [2] * 64
    tamper(r"(and i64 \S+), 15\b", r"\1, 0")  # the kernel's own test of alignment
    with pytest.raises(ng.cuda.CudaError, match="misaligned"):
        (x + x).asnumpy()


def test_an_oversized_block_is_refused(fake, monkeypatch):
    from numbagrad.cuda import launches

    x = ng.ones(3, device=GPU)
    monkeypatch.setattr(launches, "BLOCK", 2048)
    with pytest.raises(ng.cuda.CudaError, match="too large"):
        x + x


def test_foreign_and_freed_memory_is_refused(fake):
    x, freed = ng.ones(3, device=GPU), ng.ones(3, device=GPU)._address
    ng.cuda.empty_cache()
    on_host, on_other = ng.ones(3), ng.ones(3, device="cuda:1")
    for address, why in ((on_host._address, "host pointer"), (freed, "freed"), (on_other._address, "another device")):
        with pytest.raises(ng.cuda.CudaError, match=why):
            (x + make(x._layout, x._storage, address)).asnumpy()


def test_a_full_gpu_gives_up_the_reserve_before_it_fails(fake, monkeypatch):
    gc.collect()
    ng.cuda.empty_cache()
    monkeypatch.setattr(fake, "capacity", ng.cuda.memory_info(GPU)["in_use"] + (3 << 20))
    ng.zeros(2 << 20, "uint8", device=GPU)
    assert ng.cuda.memory_info(GPU)["reserve"] == 2 << 20
    kept = ng.zeros(5 << 19, "uint8", device=GPU)
    with pytest.raises(MemoryError, match="no room"):
        ng.zeros(1 << 20, "uint8", device=GPU)
    assert kept[-1].item() == 0


def counted(fake, function):
    before = dict(fake.calls)
    function()
    return {name: count - before.get(name, 0) for name, count in fake.calls.items() if count != before.get(name, 0)}


def test_a_training_step_neither_waits_nor_copies_back_and_is_replayed(fake):
    net = ng.gluon.nn.HybridSequential(ng.gluon.nn.Dense(8, activation="tanh"), ng.gluon.nn.Dense(2))
    net.initialize(device=GPU)
    net.hybridize()
    trainer, x = ng.gluon.Trainer(net.collect_params(), "adam"), ng.ones((4, 3), device=GPU)

    def train():
        for _ in range(8):
            with ng.autograd.record():
                loss = net(x) ** 2
            loss.backward()
            trainer.step(4)

    train(), train()
    calls = counted(fake, train)
    assert calls["cuGraphLaunch"] >= 8
    assert not calls.keys() & {"cuStreamSynchronize", "cuCtxSynchronize", "cuMemcpyDtoHAsync_v2", "cuMemAllocAsync"}


def test_streams_are_handed_over_both_ways(fake):
    gpu, seen = gpu_named(GPU), np.zeros(3, "float32")
    with gpu:
        theirs = returned(call.cuStreamCreate, driver.CU_STREAM_NON_BLOCKING)

    def read_in_their_stream(x):
        with gpu:
            call.cuMemcpyDtoHAsync_v2(seen.ctypes.data, x._address, 12, theirs)
            call.cuStreamSynchronize(theirs)
        return seen.tolist()

    x = ng.zeros(3, device=GPU)
    ng.cuda.synchronize()
    x += 5
    x.__dlpack__(stream=-1)
    assert read_in_their_stream(x) == [0, 0, 0]
    x.__dlpack__(stream=theirs)
    assert read_in_their_stream(x) == [5, 5, 5]

    class Written:
        __cuda_array_interface__ = x.__cuda_array_interface__ | {"stream": theirs}

    with gpu:
        call.cuMemcpyHtoDAsync_v2(x._address, (ctypes.c_float * 3)(7, 8, 9), 12, theirs)
    assert ng.asarray(Written()).tolist() == [7, 8, 9]


def write_in(stream, x, *values):
    with gpu_named(GPU):
        call.cuMemcpyHtoDAsync_v2(x._address, (ctypes.c_float * len(values))(*values), 4 * len(values), stream)


def test_the_default_stream_is_ordered_with_ours_though_its_user_says_nothing(fake):
    x, seen = ng.zeros(3, device=GPU), np.zeros(3, "float32")
    silent = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | {"version": 2, "stream": None})
    write_in(DEFAULT_STREAM, x, 7, 8, 9)
    assert ng.asarray(silent).tolist() == [7, 8, 9]
    x += 5
    with gpu_named(GPU):
        call.cuMemcpyDtoHAsync_v2(seen.ctypes.data, x._address, 12, DEFAULT_STREAM)
        call.cuStreamSynchronize(DEFAULT_STREAM)
    assert seen.tolist() == [12, 13, 14]


def test_a_producer_whose_interface_has_no_stream_is_asked_through_dlpack(fake):
    x, gpu = ng.zeros(3, device=GPU), gpu_named(GPU)
    with gpu:
        theirs = returned(call.cuStreamCreate, driver.CU_STREAM_NON_BLOCKING)
    old = {name: value for name, value in x.__cuda_array_interface__.items() if name != "stream"}
    write_in(theirs, x, 7, 8, 9)
    producer = SimpleNamespace(__cuda_array_interface__=old, __dlpack__=lambda stream: gpu.order(theirs, stream))
    assert ng.asarray(producer).tolist() == [7, 8, 9]


def test_a_consumer_that_ignores_the_interfaces_stream_sees_our_work(fake):
    x = ng.zeros(3, device=GPU) + 5
    address, _ = x.__cuda_array_interface__["data"]
    assert (ctypes.c_float * 3).from_address(fake._host(address, 12, 0))[:] == [5, 5, 5]


def test_a_copy_does_not_see_what_the_producer_writes_later(fake):
    x = ng.zeros(3, device=GPU)
    with gpu_named(GPU):
        theirs = returned(call.cuStreamCreate, driver.CU_STREAM_NON_BLOCKING)
        copy = ng.array(SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | {"stream": theirs}))
        write_in(theirs, x, 7, 8, 9)
        call.cuStreamSynchronize(theirs)
    assert copy.tolist() == [0, 0, 0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_exported_memory_is_not_reused_before_all_streams_are_idle(fake, dtype):
    x = ng.zeros(777, dtype, device=GPU)
    address, capsule = x._address, x.__dlpack__()
    del x
    ng.cuda.synchronize()
    del capsule
    other = ng.zeros(777, dtype, device=GPU)
    assert other._address != address
    assert "cuCtxSynchronize" in counted(fake, ng.cuda.synchronize)
    assert ng.zeros(777, dtype, device=GPU)._address == address


def test_an_upload_makes_no_call_that_fails(fake):
    refusals = len(fake.refusals)
    assert ng.asarray(np.ones(3), device=GPU).tolist() == [1, 1, 1]
    assert len(fake.refusals) == refusals


@pytest.mark.parametrize("needed", ["cuModuleLoadData", "cublasCreate_v2", "cuGraphInstantiateWithFlags"])
def test_the_reserve_is_given_up_for_what_the_driver_needs(fake, monkeypatch, needed):
    step, x = ng.jit(lambda x: ng.cumsum(ng.sort(ng.cumsum(x @ x, axis=0)), axis=1)), ng.eye(2, device=GPU)
    if needed == "cuGraphInstantiateWithFlags":
        step(x)
    else:
        step = ng.jit(lambda x: x @ x) if needed == "cublasCreate_v2" else lambda x: x + x
        monkeypatch.setattr(specializations, "loaded", {})
        monkeypatch.setattr(blas, "_handle_for", blas._Handle)
        forget_plans()
    ng.empty(64 << 20, "uint8", device=GPU)
    monkeypatch.setattr(fake, "capacity", gpu_named(GPU).pool.held_bytes)
    assert counted(fake, lambda: [step(x).shape for _ in range(3)])[needed] >= 2
    forget_plans()


@pytest.mark.parametrize(
    ("attribute", "value", "cure"),
    [("version", 12_080, "for CUDA 12.8.* install driver 580"), ("architecture", (7, 0), "7.0, and CUDA 13 needs 7.5")],
)
def test_an_old_driver_or_gpu_is_not_available_and_the_cure_is_named(fake, monkeypatch, attribute, value, cure):
    assert ng.cuda.is_available()
    monkeypatch.setattr(fake, attribute, value)
    with pytest.warns(UserWarning, match=cure):
        assert not ng.cuda.is_available()
    with pytest.raises(ng.cuda.CudaError, match=cure):
        Gpu(0)
