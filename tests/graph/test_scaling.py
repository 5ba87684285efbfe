"""What keeps the first call of a compiled function quick, however large its graph."""

import gc
import random
import sys
import threading

import pytest

import numbagrad as ng
from numbagrad.base.collector import collecting_seldom
from numbagrad.ir.memory_planning import plan_memory
from numbagrad.ir.tasks import Buffer


def lowest_fit(launches, alignment):
    last_use = {buffer: number for number, buffers in enumerate(launches) for buffer in buffers}
    spans = {}
    for number, buffers in enumerate(launches):
        for buffer in (each for each in buffers if each not in spans):
            needed = -(-buffer.nbytes // alignment) * alignment
            live = [(start, end) for other, (start, end) in spans.items() if last_use[other] >= number and start < end]
            starts = [0, *(end for _, end in live)]
            offset = min(at for at in starts if all(at + needed <= start or end <= at for start, end in live))
            spans[buffer] = offset, offset + needed
    return {buffer: start for buffer, (start, _) in spans.items()}, max(end for _, end in spans.values())


@pytest.mark.parametrize("seed", range(20))
def test_each_temporary_gets_the_lowest_gap(seed):
    draw = random.Random(seed)
    buffers = [Buffer(draw.choice([0, 1, 64, 65, 200, 1000])) for _ in range(60)]
    launches = [draw.choices(buffers[max(0, k - 15) : k + 1], k=3) for k in range(60)]
    assert plan_memory(launches, 64) == lowest_fit(launches, 64)


def test_a_compiled_function_costs_few_python_calls_for_each_operator():
    def calls(layers):
        def chain(x, w):
            for _ in range(layers):
                x = ng.tanh(x @ w + 1) * 0.5
            return x.sum()

        compiled, events = ng.jit(ng.grad(chain, 1)), []
        x, w = ng.ones((4, 8)), ng.ones((8, 8))
        ng.jit(ng.grad(chain, 1))(x, w)  # loads the kernels
        earlier = sys.getprofile()
        sys.setprofile(lambda frame, event, argument: event == "call" and events.append(None))
        try:
            compiled(x, w)
        finally:
            sys.setprofile(earlier)
        return len(events)

    assert calls(100) < 100 * 4000  # about twice what it takes


def test_a_trace_follows_the_default_dtype():
    def both(x):
        first = ng.sqrt(x)
        ng.set_default_dtype("float64")
        try:
            return first, ng.sqrt(x)
        finally:
            ng.set_default_dtype("float32")

    assert [str(ng.jit(lambda x, k=k: both(x)[k])(ng.arange(3)).dtype) for k in range(2)] == ["float32", "float64"]


def test_the_collector_is_put_back_after_an_error():
    before = gc.get_threshold()

    @collecting_seldom()
    @collecting_seldom()
    def fail():
        assert gc.get_threshold() > before
        raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert gc.get_threshold() == before


def test_the_collector_is_put_back_when_threads_overlap():
    before, entered, may_leave = gc.get_threshold(), threading.Event(), threading.Event()

    def other():
        with collecting_seldom():
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=other)
    with collecting_seldom():
        thread.start()
        entered.wait()
    may_leave.set()
    thread.join()
    assert gc.get_threshold() == before


def test_a_threshold_that_the_user_sets_meanwhile_stays():
    before = gc.get_threshold()
    try:
        with collecting_seldom():
            gc.set_threshold(123)
        assert gc.get_threshold() == (123, *before[1:])
    finally:
        gc.set_threshold(*before)
