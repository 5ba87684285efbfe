"""What is particular to GPUs: transfers, the templates' shapes, faults, memory, graphs and other libraries."""

import gc
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support import DTYPES, assert_same, generator, promoted, run_python, sample, widened

import numbagrad as ng
from numbagrad.core.dispatch import forget_plans

pytestmark = pytest.mark.cuda
GPU = "cuda:0"


def on_gpu(data):
    return ng.asarray(data, device=GPU)


@pytest.fixture
def second_gpu():
    if ng.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return "cuda:1"


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_round_trip(dtype):
    data = sample(generator(dtype), (4, 5, 6), dtype)
    for view in (data, data.T, data[::-1, 1:, ::2], data[:0], data[1, 2, 3]):
        x = on_gpu(view)
        assert x.device == GPU
        assert_same(x.to_device("cpu"), view, ulps=0)


def test_numpy_gets_a_copy_that_cannot_be_mistaken_for_a_view():
    x = ng.ones(3, device=GPU)
    assert not np.asarray(x).flags.writeable
    assert x.asnumpy().flags.writeable
    with pytest.raises(ValueError, match="cannot share"):
        np.asarray(x, copy=False)
    assert repr(x) == "array([1., 1., 1.], dtype=float32, device='cuda:0')"


def test_operands_on_different_devices_are_refused():
    with pytest.raises(ValueError, match=r"on cpu and cuda:0; move one"):
        ng.ones(3) + ng.ones(3, device=GPU)
    with pytest.raises(ValueError, match=r"on cpu and cuda:0"):
        ng.ones(3, device=GPU)[:] = ng.ones(3)
    with pytest.raises(ng.cuda.CudaError, match=r"cuda:99: this machine has \d+ GPUs"):
        ng.ones(3, device="cuda:99")


@pytest.mark.parametrize("compile_it", [lambda f: f, ng.jit], ids=["eager", "compiled"])
def test_gradients_cross_devices(second_gpu, compile_it):
    def loss(x):
        return (((x * 2).to_device(GPU) + 1).to_device(second_gpu) ** 2).sum().to_device("cpu")

    gradient = compile_it(ng.grad(loss))(ng.asarray([1.0, 2.0]))
    assert gradient.device == "cpu"
    assert gradient.tolist() == [12, 20]


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((300_001,), 0),
        ((3, 70_001), 1),
        ((5_001, 3), 1),
        ((70, 1_025), 1),
        ((40_001, 3), 0),
        ((301, 130), 0),
        ((3, 5_001), 0),
        ((9, 5, 301), (0, 2)),
        ((7, 50, 33), 1),
        ((4, 0), 1),
    ],
    ids=str,
)
def test_folds_of_long_rows_short_rows_and_columns(shape, axis):
    data = sample(generator(shape), shape, "float32", (0.5, 1.5))
    assert_same(ng.sum(on_gpu(data), axis), data.sum(axis, dtype="float64"), "float32", ulps=8)
    if data.size and isinstance(axis, int):
        wide = np.exp(widened(data))
        assert_same(ng.nn.softmax(on_gpu(data), axis), wide / wide.sum(axis, keepdims=True), "float32", ulps=16)


def test_float16_is_summed_in_float32():
    assert ng.full(30_000, 0.5, "float16", device=GPU).sum().item() == 15_000


@pytest.mark.parametrize("offset", range(4))
def test_maps_at_every_alignment_and_tail(offset):
    data = np.arange(47, dtype="float32")
    for length in (1, 3, 4, 5, 43):
        x = on_gpu(data)
        x[offset : offset + length] += on_gpu(data)[1 : 1 + length]
        want = data.copy()
        want[offset : offset + length] += data[1 : 1 + length]
        assert_same(x, want, ulps=0)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "complex128"])
def test_transposes_in_tiles(dtype):
    random = generator(dtype)
    for shape in [(131, 259), (3, 7_001), (6_007, 3), (5, 67, 3, 33), random.integers(20, 50, 3)]:
        data = sample(random, shape, dtype)
        order = np.roll(np.arange(data.ndim), 1)
        other = sample(random, data.transpose(order).shape, dtype)
        assert_same(on_gpu(data)[..., ::-1].transpose(*order) + on_gpu(other), data[..., ::-1].transpose(order) + other)
        on_gpu_data = on_gpu(data)
        on_gpu_data.transpose(*order)[1:] += on_gpu(other)[1:]
        data.transpose(order)[1:] += other[1:]
        assert_same(on_gpu_data, data)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("largest", [40, 300, 5_000])
def test_convolution_in_pieces(monkeypatch, dtype, largest):
    """Of small integers, so that all is exact."""
    from numbagrad.cuda import products

    monkeypatch.setattr(products, "_LARGEST_COPY", largest)
    forget_plans()
    for shapes in [((3, 4, 12, 13), (6, 2, 3, 2)), ((5, 4, 3, 4), (8, 2, 2, 3))]:
        x, w = (generator(shape).integers(-1, 2, shape).astype("float64") for shape in shapes)
        g = generator(0).integers(-1, 2, ng.nn.conv(x, w, padding=1, groups=2).shape).astype("float64")
        found = []
        for convert in (ng.asarray, lambda data: on_gpu(data.astype(dtype))):
            out, pullback = ng.vjp(lambda x, w: ng.nn.conv(x, w, padding=1, groups=2), convert(x), convert(w))
            found.append([out, *pullback(convert(g))])
        for want, got in zip(*found, strict=True):
            assert_same(got, want.asnumpy(), dtype, ulps=0)
    forget_plans()


def test_long_half_products_are_summed_in_float32():
    x = ng.full((16, 60_000), 1 + 2.0**-10, "float16", device=GPU)
    y = on_gpu(np.repeat([[1], [-1], [2.0**-10]], 20_000, 0).repeat(16, 1).astype("float16"))
    assert_same(x @ y, np.full((16, 16), 20_000 * 2.0**-10 * (1 + 2.0**-10)), "float16", ulps=32, scale=20)


@pytest.mark.parametrize(("keys", "features", "g"), [(2**18, 1, 2.0**-13), (2, 64, 4096.0)])
def test_float16_attention_has_range_for_tiny_and_huge_gradients(keys, features, g):
    """All weights are equal, and keys and values have the same signs, so the gradient is a product of constants."""
    signs = np.resize([1, -1], keys)[:, None].repeat(features, 1)
    query, key, value = (on_gpu(x.astype("float16")) for x in (np.zeros((2, features)), signs / 4, signs))
    out, pullback = ng.vjp(lambda query: ng.nn.scaled_dot_product_attention(query, key, value), query)
    assert_same(pullback(ng.full_like(out, g))[0], np.full(query.shape, g * features**0.5 / 4), "float16")
    assert_same(ng.nn.scaled_dot_product_attention(query, key, abs(value)), np.ones(query.shape), "float16")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_length_at_the_largest_number_does_not_overflow(dtype):
    largest, sides = np.finfo(dtype).max, np.array([1, -3, np.finfo(dtype).tiny, np.inf, np.nan], dtype)
    z = np.empty(len(sides), np.result_type(dtype, np.complex64))
    z.real, z.imag = -largest, sides
    x, y = on_gpu(z.real), on_gpu(z.imag)
    for length in (ng.hypot(x, y), ng.hypot(y, x), abs(on_gpu(z))):
        np.testing.assert_array_equal(length.asnumpy(), [largest, largest, largest, np.inf, np.nan])


def test_compiled_arithmetic_rounds_as_eager_does():
    def variance(x):
        return (x * x).mean(1) - x.mean(1) * x.mean(1)

    rows = on_gpu(sample(generator(0), (1_000, 1)).repeat(2, 1))
    assert ng.jit(variance)(rows).tolist() == variance(rows).tolist() == [0] * 1_000
    z = on_gpu(sample(generator(1), 1_000, "complex64"))
    assert not (z * ng.conj(z)).imag.any()


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_python_scalars_round_as_on_the_cpu(dtype):
    for number in (0.1, 1 + 2.0**-11 + 2.0**-40, 1e300, -1e-300, float("nan"), 7, *[0.1 - 3j] * (dtype == "complex64")):
        assert_same(ng.full(2, number, dtype, device=GPU), ng.full(2, number, dtype).asnumpy(), ulps=0)


@pytest.mark.parametrize("length", [1, 33, 1024, 1025, 40_000])
def test_scans_sorts_and_masks(length):
    data = generator(length).integers(-50, 50, (2, length))
    assert_same(ng.cumsum(on_gpu(data), axis=1), data.cumsum(1))
    assert_same(ng.argsort(on_gpu(data)), np.argsort(data, kind="stable"))
    assert_same(on_gpu(data)[on_gpu(data > 30)], data[data > 30])


@pytest.mark.parametrize(("length", "density"), [(0, 1), (1, 1), (2_500, 0), (2_500, 0.3), (2_500, 1)])
def test_nonzero_of_empty_full_and_strided_masks(length, density):
    mask = generator(length).random(2 * length) < density
    assert_same(ng.nonzero(on_gpu(mask)[::-2])[0], np.nonzero(mask[::-2])[0])


def test_among_repeated_indices_the_last_wins():
    rows, columns = generator("repeats").integers(-3, 3, (2, 700))
    values, want = np.arange(1_400).reshape(2, 700), np.zeros((2, 3, 4), "int64")
    got = on_gpu(want)
    got[:, on_gpu(rows), on_gpu(columns)] = on_gpu(values)
    for k in range(700):
        want[:, rows[k], columns[k]] = values[:, k]
    assert_same(got, want)


def test_a_long_recurrence_carries_its_factors():
    data = 1 + 0.01 * generator(0).standard_normal(2_500)
    gradient = ng.grad(lambda x: ng.cumprod(x).sum())(on_gpu(data))
    assert_same(gradient, np.cumsum(np.cumprod(data)[::-1])[::-1] / data, ulps=2_500)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float32", "complex128"])
def test_scatter_add_counts_every_repeat(dtype):
    from numbagrad.ops.gathering import scatter_add

    indices, values = generator(dtype).integers(0, 5, 900), np.ones(900, dtype)
    want = np.zeros(5, dtype)
    np.add.at(want, indices, values)
    assert_same(scatter_add(on_gpu(values), on_gpu(indices), parameters=(0, (0,), (5,))), want, ulps=0)


@pytest.mark.parametrize("dtypes", [("int32", "int8"), ("float16", "float16"), ("float32", "int64")], ids=str)
def test_products_in_every_layout(dtypes):
    a, b = (np.abs(sample(generator(k), (2, 3, 37, 37), "int8")).astype(dtype) for k, dtype in enumerate(dtypes))
    views = [lambda x: x, lambda x: x.mT, lambda x: x[:, :1], lambda x: x[::-1, :, ::-1], lambda x: x[0, 0]]
    for left, right in zip(views, views[1:] + views[:1], strict=True):
        got = left(on_gpu(a))[..., :19, :] @ right(on_gpu(b))[..., :21]
        assert_same(
            got, widened(left(a))[..., :19, :] @ widened(right(b))[..., :21], promoted(a.dtype, b.dtype), ulps=0
        )


def test_the_random_bits_are_the_cpus():
    draws = []
    for device in ("cpu", GPU):
        ng.random.seed(5)
        draws.append([ng.random.integers(2**62, size=99, device=device), ng.random.uniform(size=99, device=device)])
    for on_cpu, other in zip(*draws, strict=True):
        assert_same(other, on_cpu.asnumpy(), ulps=0)


def test_a_bad_index_is_raised_at_the_next_synchronization_and_writes_nothing():
    x = on_gpu(np.arange(4.0))
    x[on_gpu([1, 9])] = 0
    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 4"):
        ng.cuda.synchronize()
    assert x[on_gpu([1, 0])].tolist() == [1, 0]


def test_a_replayed_step_follows_its_data_and_its_scalars():
    @ng.jit
    def step(x, w, rate):
        w -= rate * ng.grad(lambda w: ng.tanh(x @ w).sum())(w)
        return ng.random.uniform(size=3)

    results = []
    for device in ("cpu", GPU):
        ng.random.seed(0)
        x, w = (ng.array(sample(generator(k), (6, 6)) / 4, device=device) for k in range(2))
        draws = [step(x, w, 0.01 * number).tolist() for number in range(6)]
        results.append((w.asnumpy(), draws))
    np.testing.assert_allclose(results[1][0], results[0][0], rtol=1e-4)
    assert results[1][1] == results[0][1]


def test_memory_is_reused_and_given_back():
    gc.collect()
    ng.cuda.empty_cache()
    before = ng.cuda.memory_info(GPU)["in_use"]
    for _ in range(10):
        ng.zeros(1 << 16, device=GPU)
    assert (ng.cuda.memory_info(GPU)["in_use"], ng.cuda.memory_info(GPU)["reserve"]) == (before, 4 << 16)
    with pytest.raises(MemoryError, match=r"cuda:0 has no room for 1,099,511,627,776 bytes"):
        ng.zeros(1 << 38, device=GPU)
    assert ng.cuda.memory_info(GPU)["reserve"] == 0


def test_threads_share_a_gpu():
    results = {}

    def work(number):
        x = ng.full(1000, number, "float32", device=GPU)
        for _ in range(50):
            x = x + 1.0
        results[number] = x.sum().item()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: 1000 * (number + 50) for number in range(4)}


class Foreign:
    """Another library's array, which is really one of ours."""

    def __init__(self, x, has_dlpack):
        self.__cuda_array_interface__, self.owner = x.__cuda_array_interface__, x
        if has_dlpack:
            self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("convert", "has_dlpack"), [(ng.from_dlpack, True), (ng.asarray, True), (ng.asarray, False)])
def test_memory_is_shared_with_other_libraries(convert, has_dlpack, dtype):
    x = ng.zeros((3, 4), dtype, device=GPU)
    assert x.__dlpack_device__() == (2, 0)
    other = convert(Foreign(x.T[1:], has_dlpack))
    other += 1
    assert (other.device, other.dtype, x.tolist()) == (GPU, x.dtype, [[0, 1, 1, 1]] * 3)
    assert np.from_dlpack(x.astype("float32"), device="cpu").tolist() == x.tolist()
    assert not hasattr(ng.zeros(3), "__cuda_array_interface__")
    for stream in (0, -5):
        with pytest.raises(ValueError, match="the stream must be"):
            x.__dlpack__(stream=stream)


@pytest.mark.parametrize("convert", [ng.from_dlpack, ng.asarray])
def test_jit_sees_that_imported_memory_overlaps(convert):
    def step(a, b):
        a[...] = b * 2
        return b + 1

    x = ng.arange(3.0, device=GPU)
    assert ng.jit(step)(x, convert(Foreign(x, has_dlpack=True))).tolist() == [1, 3, 5]


def test_an_interface_without_a_gpus_address_is_refused():
    data = np.ones(3)
    for changes, words in [({}, "not in a GPU's memory"), ({"data": (0, False)}, "no address")]:
        with pytest.raises(ValueError, match=words):
            ng.asarray(SimpleNamespace(__cuda_array_interface__=data.__array_interface__ | changes))


def test_a_gpus_condition_chooses_between_branches_on_the_cpu():
    choose = ng.jit(lambda x, w: ng.cond(x > 0, lambda: w + 1, lambda: w - 1), strict=True)
    assert [choose(on_gpu(sign), ng.ones(2)).tolist() for sign in (1, -1)] == [[2, 2], [0, 0]]


def test_reading_the_interface_again_keeps_nothing_more():
    x = ng.ones(3, device=GPU)
    counts = [x.__cuda_array_interface__ and weakref.getweakrefcount(x) for _ in range(3)]
    assert len(set(counts)) == 1


def in_new_process(stand_in, source):
    return run_python("import standin; standin.install()\n" * bool(stand_in) + source)


def test_a_forked_child_gets_an_error(stand_in):
    source = """
import os, numbagrad as ng
x = ng.ones(3, device="cuda:0")
if os.fork() == 0:
    try:
        x + x
    except ng.cuda.CudaError as error:
        print(error, ng.cuda.is_available(), flush=True)
    os._exit(0)
os.wait()
print(x.tolist())
"""
    child, parent = in_new_process(stand_in, source).splitlines()
    assert "forked" in child
    assert child.endswith("False")
    assert parent == "[1.0, 1.0, 1.0]"


def test_cubins_come_from_the_disk_cache(stand_in):
    source = """
import numbagrad as ng
ng.exp(ng.ones(3, device="cuda:0"))
print({each.compiled for each in ng.specializations()}, {each.device for each in ng.specializations()})
"""
    in_new_process(stand_in, source)
    assert in_new_process(stand_in, source) == "{False} {'cuda:0'}"


UNUSABLE = """
import os, tempfile, warnings, numbagrad as ng
from numbagrad.mxnet.context import num_gpus
with tempfile.TemporaryDirectory() as os.environ["NUMBAGRAD_CACHE_DIR"], warnings.catch_warnings(record=True) as seen:
    print(ng.cuda.is_available(), num_gpus(), seen[0].message)
    try:
        ng.ones(3, device="cuda:0")
    except ng.cuda.CudaError as error:
        print(error)
"""
NEWER_NVVM = """
import re
from numbagrad.cuda import compiler
ptx = compiler.ptx
compiler.ptx = lambda *arguments: re.sub(r"\\.version \\S+", ".version 19.0", ptx(*arguments))
"""


@pytest.mark.parametrize(
    ("damage", "cure"),
    [
        ("import sys; sys.modules['numba.cuda'] = None", "needs numbagrad's `cuda` extra"),
        ("import sys; sys.modules['cuda.pathfinder'] = None", "needs numbagrad's `cuda` extra"),
        (NEWER_NVVM, "Install nvidia-nvvm at the version"),
    ],
    ids=["no numba-cuda", "no libraries", "mismatched compilers"],
)
def test_a_gpu_without_compilers_is_not_available_and_the_cure_is_named(stand_in, damage, cure):
    prelude = "import numbagrad.cuda; vars(numbagrad.cuda).pop('compiler', 0)\n"
    prelude += "import sys; [sys.modules.pop(f'numbagrad.cuda.{name}', 0) for name in ('compiler', 'numba_cuda')]\n"
    warned, raised = in_new_process(stand_in, prelude + damage + UNUSABLE).splitlines()
    assert warned.startswith("False 0 cuda:0 cannot be used")
    assert cure in warned
    assert cure in raised


def test_a_users_kernel_compiles_in_a_process_that_has_compiled_none_of_ours(stand_in):
    source = """
import numbagrad as ng
from numba import cuda, float32
def launch(x, out):
    def kernel(x):
        x[0] = 1
    print(".entry" in cuda.compile_ptx(kernel, (float32[:],), device=False, cc=(9, 0))[0])
ng.custom_op(cuda=launch, out=lambda x: x)(ng.ones(3, device="cuda:0"))
"""
    assert in_new_process(stand_in, source) == in_new_process(stand_in, source) == "True"
