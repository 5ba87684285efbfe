"""Speed that can be counted: launches, bytes and instructions, as the real planner has them for real sizes."""

import re
from typing import NamedTuple

import pytest
from support import with_gradients

import numbagrad as ng
from numbagrad.core.dispatch import forget_plans
from numbagrad.cuda import blas, repetition
from numbagrad.cuda.gpu import gpu_named
from numbagrad.cuda.launches import KernelLaunch
from numbagrad.cuda.schedule import GpuSchedule

pytestmark = pytest.mark.cuda
MB = 1 << 20


class Planned(NamedTuple):
    kernels: list
    products: list
    workspace: int

    @property
    def dtypes(self):
        return {(each.left.dtype.name, each.out.dtype.name) for each in self.products}


@pytest.fixture
def plan(monkeypatch):
    """Calls a function on arrays of these shapes, for an H100's 132 processors, and launches nothing."""
    schedules = []

    def planned(function, dtype, *shapes):
        arrays = [ng.empty(shape, dtype, device="cuda:0") for shape in shapes]
        schedules.clear()
        function(*arrays)
        launches = [x for each in schedules for task in each._launches_by_task for x in repetition.flattened(task)]
        kernels, products = ([x for x in launches if type(x) is kind] for kind in (KernelLaunch, blas.Multiplication))
        return Planned(kernels, products, max(each.workspace_bytes for each in schedules))

    forget_plans()
    monkeypatch.setattr(gpu_named("cuda:0"), "processors", 132)
    monkeypatch.setattr(GpuSchedule, "launcher", lambda self: schedules.append(self) or (lambda *words: None))
    yield planned
    forget_plans()
    ng.cuda.empty_cache()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_product_is_one_call_without_scratch_memory(plan, dtype):
    found = plan(ng.matmul, dtype, (4096, 1024), (1024, 8192))
    assert (found.kernels, len(found.products), found.dtypes, found.workspace) == ([], 1, {(dtype, dtype)}, 0)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("x", "w"),
    [((128, 64, 56, 56), (64, 64, 3, 3)), ((1024, 512, 7, 7), (512, 512, 3, 3)), ((1, 32, 1024, 768), (32, 32, 3, 3))],
    ids=["many samples", "few windows", "one large sample"],
)
def test_convolution_multiplies_halves_in_bounded_memory(plan, x, w, stride):
    found = plan(with_gradients(lambda x, w: ng.nn.conv(x, w, stride=stride, padding=1)), "bfloat16", x, w)
    assert {factors for factors, _ in found.dtypes} == {"bfloat16"}
    assert found.workspace < 256 * MB  # all the windows would take over 400 MB


def causal(*parts):
    return ng.nn.scaled_dot_product_attention(*(part.swapaxes(1, 2) for part in parts), is_causal=True)


def test_attention_multiplies_halves_in_few_launches_and_bounded_memory(plan):
    found = plan(with_gradients(causal), "bfloat16", *[(8, 2048, 16, 64)] * 3)
    assert len(found.kernels) + len(found.products) < 100
    assert found.dtypes == {("bfloat16", "float32")}
    longer = plan(with_gradients(causal), "bfloat16", *[(1, 16384, 16, 64)] * 3)  # with 8 times the weights
    assert max(found.workspace, longer.workspace) < 1536 * MB


def test_float16_attention_uses_tensor_cores_through_tf32(plan):
    found = plan(with_gradients(causal), "float16", *[(8, 2048, 16, 64)] * 3)
    assert len(found.kernels) + len(found.products) < 100
    assert all(each.allows_tf32 for each in found.products)
    assert not any(each.allows_tf32 for each in plan(causal, "float32", *[(1, 64, 2, 8)] * 3).products)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_transposed_operand_is_read_in_tiles_and_the_others_by_vectors(plan, dtype):
    from numbagrad.cuda import compiler

    (launch,) = plan(lambda a, b: a.T + b, dtype, (512, 2048), (2048, 512)).kernels
    (program,) = launch.kernel.recipe.statics
    assert program.style.name == "TILED"
    code = compiler.ptx(launch.kernel.recipe, "kernel", (9, 0))
    assert re.search(r"ld\.global(\.nc)?\.v[24]", code)
    assert re.search(r"st\.global\.v[24]", code)


def test_topk_passes_over_a_row_once(plan):
    found = plan(lambda x: ng.topk(x, 5), "float32", (256, 50_257))
    assert len(found.kernels) <= 16
    assert found.workspace < 256 * 50_257  # a sort would take 8 bytes for each element


def test_a_product_is_not_fused_with_a_sum(plan):
    from numbagrad.cuda import compiler

    (launch,) = plan(ng.jit(lambda x, y, z: x * y - z), "float32", *[(64,)] * 3).kernels
    code = compiler.ptx(launch.kernel.recipe, "kernel", (9, 0))
    assert set(re.findall(r"\b(?:fma|mul|sub|add)(?:\.rn)?\.f32", code)) <= {"mul.rn.f32", "sub.rn.f32", "add.rn.f32"}
    assert "mul.rn.f32" in code  # without ".rn", the assembler would fuse it
