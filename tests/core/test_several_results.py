"""An operator with several results and one VJP, and the Call of a graph, which is one."""

import numpy as np
import pytest
from support import assert_close64, assert_same, each_way

import numbagrad as ng
from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.layout import ArraySpec
from numbagrad.core.operators import MultiOperator
from numbagrad.graph.call import Call
from numbagrad.graph.tracing import Tracer
from numbagrad.ir.tasks import Loop

pytestmark = pytest.mark.every_device


class SumAndProduct(MultiOperator):
    """And the product again, as integers."""

    def infer(self, device, operands, parameters):
        spec = operands[0].spec
        return spec, spec, ArraySpec(spec.shape, dtypes.int32, device)

    def lower(self, results, operands, parameters):
        a, b = (ref.load() for ref in operands)
        return [
            Loop(results[0].shape, tuple(ref.store(x) for ref, x in zip(results, (a + b, a * b, a * b), strict=True)))
        ]


seen = []


def vjp(g, a, b, wanted):
    seen.append(([each is not None for each in g], wanted))
    by_sum, by_product = (0 if each is None else each for each in g[:2])
    return by_sum + by_product * b, by_sum + by_product * a


both = SumAndProduct("sum_and_product", ("a", "b"), vjp=vjp)
A, B = np.array([1.5, 2.0]), np.array([3.0, -4.0])


@each_way
def test_each_result_has_its_own_dtype_and_memory(prepare):
    total, product, whole = prepare(both)(ng.array(A), ng.array(B))
    total += 1
    assert_same(total, A + B + 1)
    assert_same(product, A * B)
    assert_same(whole, [4, -8], "int32")


@pytest.mark.parametrize("wrap", [lambda f: f, ng.jit(strict=True), ng.checkpoint])
def test_the_vjp_runs_once_and_hears_what_is_unused(wrap):
    def loss(a, b):
        total, product, whole = both(a, b)
        return (total * product + whole).sum()

    seen.clear()
    by_a, by_b = ng.grad(wrap(loss), (0, 1))(ng.array(A), ng.array(B))
    assert_close64(by_a, 2 * A * B + B**2)
    assert_close64(by_b, 2 * A * B + A**2)
    assert_close64(ng.grad(wrap(lambda b: both(ng.array(A), b)[1].sum()))(ng.array(B)), A)
    assert seen == [([True, True, False], (True, True)), ([False, True, False], (False, True))]
    assert ng.gradcheck(wrap(lambda a, b: both(a, b)[:2]), A, B, order=2)


@pytest.mark.cpu_only
def test_it_fuses_and_is_shared_and_its_unused_results_are_not_stored(capsys):
    ng.jit(lambda a, b: ng.tanh(both(a, b)[0]) * both(a, b)[1]).explain(A, B)
    report = capsys.readouterr().out
    assert "1 kernels" in report
    assert "map over (2,), float64, float64 -> float64\n" in report.replace(" (source 1)", "")


def test_an_inner_trace_captures_the_arrays_of_an_outer_one():
    def function(x, rate):
        doubled, inner, number = 2 * x, Tracer(), Deferred(float)
        argument = inner.argument(x)
        result = inner.trace(lambda: argument[::-1] * doubled + number)
        inner.graph.outputs, inner.graph.numbers = [inner.ref(result)], [number]
        assert inner.captured[0] is doubled
        call = Call(inner.graph, "inner")
        return call.apply([call.apply([x, doubled], [rate])[0], doubled], [rate + 1])[0]

    compiled = ng.jit(function, strict=True)
    for rate in (0.5, 2.0):
        want = (A[::-1] * 2 * A + rate)[::-1] * 2 * A + rate + 1
        assert_close64(compiled(A, rate), want)
        assert_close64(function(ng.array(A), rate), want)
