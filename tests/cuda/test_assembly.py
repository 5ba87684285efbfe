"""Every kernel assembles for sm_80 and sm_90 without spills, and float32 needs no float64 instruction."""

import re

import numpy as np
import pytest
from records import CALLS, ELEMENTWISE
from support import generator, kind, sample

import numbagrad as ng
from numbagrad.core.dispatch import forget_plans

pytestmark = pytest.mark.cuda(share=0.06)
assembled = {}
TINY_QUARTER_TURN = "0d3BF921FB54442D19"  # pi / 2 ** 65
# The first converts to complex128. The others work out positions, of which float32 can number too few.
NEED_DOUBLES = {"astype", "linspace", "quantile", "nanquantile", "median", "nanmedian"}


@pytest.fixture
def kernels(monkeypatch):
    """Returns the PTX of those that have been planned since it was last called, after assembling them."""
    from numbagrad.cuda import compiler, loader

    planned, lookup = set(), loader.kernel

    def watch(gpu, *arguments):
        planned.add(loader.KernelRecipe(*arguments[:3]))
        return lookup(gpu, *arguments)

    def check():
        assert planned
        for recipe in planned - assembled.keys():
            for architecture in ((8, 0), (9, 0)):
                assembled[recipe] = compiler.ptx(recipe, "kernel", architecture)
                cubin, log = compiler.assemble(assembled[recipe], architecture)
                assert ".target sm_{}{}".format(*architecture) in assembled[recipe]
                assert cubin.startswith(b"\x7fELF")
                assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log
        codes = [assembled[recipe] for recipe in planned]
        planned.clear()
        return codes

    forget_plans()
    monkeypatch.setattr(loader, "kernel", watch)
    with ng.default_device("cuda:0"):
        yield check


def assert_single_precision(codes):
    """But for NVIDIA's sine and cosine, which scale a reduced huge angle in float64: convert, multiply, convert."""
    for code in codes:
        doubles = re.findall(r"^\s*[@a-z].*\.f64\b.*", code, re.MULTILINE)
        assert len(doubles) == 3 * code.count(TINY_QUARTER_TURN), doubles


def forward_and_backward(function, shapes, dtype):
    out, pullback = ng.vjp(function, *(sample(generator(1), shape, dtype, (0.25, 2.5)) for shape in shapes))
    pullback(ng.ones_like(out))


@pytest.mark.parametrize("record", ELEMENTWISE, ids=lambda record: record.name)
def test_elementwise_operators(record, kernels):
    for dtype in map(np.dtype, ("bool", "uint8", "int64", "float64", "complex64")):
        if kind(dtype) not in record.refuses:
            record.function(*[sample(generator(1), (5,), dtype, (0.25, 2.5))] * record.arity)
    kernels()
    for dtype in ("float16", "float32") if "f" not in record.refuses else ():
        forward_and_backward(record.function, [(5,)] * record.arity, dtype)
        assert_single_precision(kernels())


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
def test_other_operators(call, kernels):
    for dtype in ("float32", "bfloat16"):
        forward_and_backward(lambda *arrays: call.run(ng, *arrays), call.shapes, dtype)
    codes = kernels()
    if call.name in NEED_DOUBLES:
        assert any(".f64" in code for code in codes)
    else:
        assert_single_precision(codes)


@pytest.mark.cuda(share=1)
def test_random_operators(kernels):
    ng.random.normal(size=3), ng.random.uniform(size=3), ng.random.integers(5, size=3)
    ng.nn.dropout(ng.ones(3), training=True)
    assert_single_precision(kernels())


@pytest.mark.cuda(share=1)
def test_a_map_moves_16_bytes_at_a_time_and_keeps_nothing_in_local_memory(kernels):
    x = ng.asarray(np.ones(100, "float32"))
    x * 0.3
    (code,) = kernels()
    assert re.search(r"ld\.global(\.nc)?\.(v4\.[bfu]32|v2\.[bu]64)", code)
    assert re.search(r"st\.global\.(v4\.[bfu]32|v2\.[bu]64)", code)
    assert not re.search(r"\.local|\.f64|\bdiv\.|\bcall\b", code)


@pytest.mark.cuda(share=1)
@pytest.mark.parametrize("length", [100, 4000])
def test_softmax_reads_a_row_once(kernels, length):
    ng.nn.softmax(ng.asarray(np.ones((8, length), "float32")))
    (code,) = kernels()
    assert len(re.findall(r"ld\.global(\.nc)?\.v[24]", code)) == (1 if length < 1024 else 4)
    assert "shfl.sync" in code
    assert "bar.sync" in code
