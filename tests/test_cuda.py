"""Every body, and every loop built from bodies, compiles through numba.cuda and assembles. No GPU is needed."""

import numpy as np
import pytest
from records import CALLS, ELEMENTWISE
from support import generator, kind, sample

import numbagrad as ng
from numbagrad.cpu import tiling
from numbagrad.dispatch import forget_plans
from numbagrad.kernels.tasks import Does

pytestmark = pytest.mark.cuda
SM_90 = (9, 0)
assembled = {}


@pytest.fixture
def programs(monkeypatch):
    """The Programs that are planned during the test."""
    seen, lookup = [], tiling.table.kernel

    def watch(make, statics, *description):
        seen.extend(statics if make is tiling._generate else ())
        return lookup(make, statics, *description)

    forget_plans()
    monkeypatch.setattr(tiling.table, "kernel", watch)
    return seen


def may_use_float64(step):
    """NVIDIA's library reduces huge angles in double precision."""
    is_circular = any(step.detail is function.operator.body for function in (ng.sin, ng.cos, ng.tan))
    return is_circular or step.dtype.name in ("float64", "complex64", "complex128")


def check(programs):
    from numbagrad.cuda import compiler

    assert programs
    for program in programs:
        if program not in assembled:
            code = compiler.ptx(program, SM_90)
            assembled[program] = code, compiler.assemble(code, SM_90)
        code, cubin = assembled[program]
        assert ".target sm_90" in code
        assert cubin.startswith(b"\x7fELF")
        if not any(map(may_use_float64, program.steps)):
            assert ".f64" not in code


def forward_and_backward(function, shapes, dtype):
    out, pullback = ng.vjp(function, *(sample(generator(1), shape, dtype, (0.25, 2.5)) for shape in shapes))
    pullback(ng.ones_like(out))


@pytest.mark.parametrize("record", ELEMENTWISE, ids=lambda record: record.name)
def test_elementwise_bodies_for_each_kind(record, programs):
    for dtype in map(np.dtype, ("bool", "uint8", "int64", "float16", "float32", "float64", "complex64")):
        if kind(dtype) not in record.refuses:
            record.function(*[sample(generator(1), (5,), dtype, (0.25, 2.5))] * record.arity)
    if "f" not in record.refuses:
        forward_and_backward(record.function, [(5,)] * record.arity, "float32")
    check(programs)
    assert any(
        step.does is Does.APPLY and step.detail is record.function.operator.body for p in programs for step in p.steps
    )


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
def test_loops(call, programs):
    for dtype in ("float32", "bfloat16"):
        forward_and_backward(lambda *arrays: call.run(ng, *arrays), call.shapes, dtype)
    check(programs)
