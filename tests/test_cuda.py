"""Every body, and every loop and routine, compiles through numba.cuda and assembles. No GPU is needed."""

import numpy as np
import pytest
from records import CALLS, ELEMENTWISE
from support import generator, kind, sample

import numbagrad as ng
from numbagrad.cpu import gemm, table, tiling
from numbagrad.dispatch import forget_plans
from numbagrad.kernels.tasks import Does

pytestmark = pytest.mark.cuda
SM_90 = (9, 0)
assembled = {}


@pytest.fixture
def recipes(monkeypatch):
    """The `make` and `statics` of the kernels that are planned during the test, but for the matrix product's."""
    seen, lookup = [], table.kernel

    def watch(make, statics, *description):
        if make.__module__ != gemm.__name__:
            seen.append((make, statics))
        return lookup(make, statics, *description)

    forget_plans()
    monkeypatch.setattr(table, "kernel", watch)
    return seen


def may_use_float64(step):
    """NVIDIA's library reduces huge angles in double precision."""
    is_circular = any(step.detail is function.operator.body for function in (ng.sin, ng.cos, ng.tan))
    return is_circular or step.dtype.name in ("float64", "complex64", "complex128")


def check(recipes):
    """Returns the steps of all the Programs among them."""
    from numbagrad.cuda import compiler

    assert recipes
    steps = []
    for make, statics in recipes:
        is_program = make is tiling._generate
        if (make, statics) not in assembled:
            code = compiler.ptx((compiler.kernel_of if is_program else make)(*statics), SM_90)
            assembled[make, statics] = code, compiler.assemble(code, SM_90)
        code, cubin = assembled[make, statics]
        assert ".target sm_90" in code
        assert cubin.startswith(b"\x7fELF")
        if is_program:
            steps += statics[0].steps
            assert ".f64" not in code or any(map(may_use_float64, statics[0].steps))
    return steps


def forward_and_backward(function, shapes, dtype):
    out, pullback = ng.vjp(function, *(sample(generator(1), shape, dtype, (0.25, 2.5)) for shape in shapes))
    pullback(ng.ones_like(out))


@pytest.mark.parametrize("record", ELEMENTWISE, ids=lambda record: record.name)
def test_elementwise_bodies_for_each_kind(record, recipes):
    for dtype in map(np.dtype, ("bool", "uint8", "int64", "float16", "float32", "float64", "complex64")):
        if kind(dtype) not in record.refuses:
            record.function(*[sample(generator(1), (5,), dtype, (0.25, 2.5))] * record.arity)
    if "f" not in record.refuses:
        forward_and_backward(record.function, [(5,)] * record.arity, "float32")
    assert any(step.does is Does.APPLY and step.detail is record.function.operator.body for step in check(recipes))


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
def test_loops(call, recipes):
    for dtype in ("float32", "bfloat16"):
        forward_and_backward(lambda *arrays: call.run(ng, *arrays), call.shapes, dtype)
    check(recipes)


def test_random_operators(recipes):
    ng.random.normal(size=3), ng.random.gamma(2.0, size=3), ng.random.integers(5, size=3), ng.random.bernoulli(size=3)
    ng.random.categorical(ng.ones((2, 3))), ng.random.choice(4, 2, p=[0.25] * 4), ng.random.permutation(3)
    ng.nn.dropout(ng.ones(3), training=True)
    check(recipes)
