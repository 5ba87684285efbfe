"""Every operator record under `vmap`, against a loop, and under `jvp`, against reverse mode."""

import functools

import numpy as np
import pytest
from records import CALLS, COMPOSED, ELEMENTWISE, cases
from support import FLOAT32, FLOAT64, INT64, assert_same, generator, kind, sample, widened, with_gradients

import numbagrad as ng
from numbagrad.core.dispatch import unintercepted
from numbagrad.graph.tracing import Tracer

pytestmark = pytest.mark.every_device(share=0.03)
each_record = pytest.mark.parametrize("record", cases([*CALLS, *COMPOSED, *ELEMENTWISE]))


def function_of(record):
    return functools.partial(record.run, ng) if hasattr(record, "run") else record.function


def operands_of(record, random, dtype):
    dtype = INT64 if "f" in record.refuses else dtype
    if hasattr(record, "run"):
        return [sample(random, shape, dtype) for shape in record.shapes]
    domains = [*record.domain, None, None, None] if dtype.kind == "f" else [(1, 2)] * 3
    return [
        sample(random, shape, dtype, domain)
        for shape, domain in zip([(2, 3), (3,), (2, 1)][: record.arity], domains, strict=False)
    ]


def of_fixed_size(function, example, *arrays):
    """A result whose size depends on data cannot be stacked, so it is weighted and summed."""
    with unintercepted():
        is_fixed = Tracer().trace(lambda: function(*map(ng.asarray, example)))._layout.spec.is_known
    out = function(*arrays)
    return out if is_fixed else (out.reshape(-1) * ng.arange(1, out.size + 1)).sum()


@each_record
def test_vmap_against_a_loop(record):
    random = generator("vmap", record.name)
    examples = [operands_of(record, random, FLOAT32) for _ in range(3)]
    function = with_gradients(functools.partial(of_fixed_size, function_of(record), examples[0]))
    count = len(examples[0])
    for mapped in {(True,) * count, *(tuple(k == only for k in range(count)) for only in range(count))}:
        axes = [
            int(random.integers(x.ndim + 1)) if is_so else None for x, is_so in zip(examples[0], mapped, strict=True)
        ]
        columns = list(zip(zip(*examples, strict=True), axes, strict=True))
        stacks = [ng.array(each[0] if axis is None else np.stack(each, axis)) for each, axis in columns]
        looped = [function(*[ng.array(each[0 if axis is None else k]) for each, axis in columns]) for k in range(3)]
        for got, *rows in zip(ng.vmap(function, axes)(*stacks), *looped, strict=True):
            want = np.stack([row.asnumpy() for row in rows])
            finite = widened(want)[np.isfinite(want)]
            assert_same(got, want, ulps=getattr(record, "ulps", 4), scale=float(np.abs(finite * 1.0).max(initial=1)))


@each_record
def test_jvp_against_reverse_mode(record):
    """`<g, J t> == <J^T g, t>`."""
    random, function = generator("jvp", record.name), function_of(record)
    for dtype in [FLOAT64] if "c" in record.refuses else [FLOAT64, np.dtype("complex128")]:
        primals = [ng.array(x) for x in operands_of(record, random, dtype)]
        out, pullback = ng.vjp(function, *primals)
        gradients = pullback(g := sample(random, out.shape, out.dtype))
        for k, x in enumerate(primals):
            tangents = [sample(random, x.shape, x.dtype) if j == k else None for j in range(len(primals))]
            value, rate = ng.jvp(function, primals, tangents)
            assert_same(value, out.asnumpy(), ulps=0)
            assert (rate.shape, rate.dtype) == (out.shape, out.dtype)
            want = np.vdot(gradients[k].asnumpy(), tangents[k]).real if kind(out.dtype) in "fc" else 0
            np.testing.assert_allclose(
                np.vdot(g * 1, rate.asnumpy()).real, want, rtol=1e-9, atol=1e-10, equal_nan=False
            )
