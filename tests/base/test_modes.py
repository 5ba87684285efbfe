"""Modes belong to a thread, and end with their `with` however that is left."""

import asyncio
import sys
import threading

import pytest
from support import leaf, posix_only, run_python

import numbagrad as ng
from numbagrad.base.modes import modes

SWITCHES = {
    "record": ng.autograd.record,
    "train_mode": ng.autograd.train_mode,
    "autocast": ng.autocast,
    "default_device": lambda: ng.default_device("cpu:1"),
    "detect_nan": ng.detect_nan,
    "profile": lambda: ng.profile(show=False),
}
each_switch = pytest.mark.parametrize("switch", SWITCHES.values(), ids=SWITCHES)


def state():
    return modes.interceptors.members, modes.run, modes.tracer, modes.is_training, modes.device, modes.kernel_timer


@each_switch
def test_another_thread_is_left_as_it_is(switch):
    before, seen = state(), []
    with switch():
        assert state() != before
        (thread := threading.Thread(target=lambda: seen.append(state()))).start()
        thread.join()
    assert seen == [before] == [state()]


@each_switch
def test_a_switch_may_be_entered_within_itself_and_may_decorate(switch):
    before, one = state(), switch()
    with one:
        inside = state()
        with one:
            pass
        assert state() == inside
    assert one(state)() != before == state()


def test_each_asyncio_task_has_its_own_default_device():
    async def task(device):
        with ng.default_device(device):
            with shared:
                await asyncio.sleep(0)
            return modes.device, await asyncio.to_thread(lambda: modes.device)

    async def both():
        return await asyncio.gather(task("cpu:1"), task("cpu:2"))

    before, shared = modes.device, ng.default_device("cpu:3")
    assert asyncio.run(both()) == [("cpu:1", "cpu:1"), ("cpu:2", "cpu:2")]
    assert modes.device == before


class Doubled(ng.autograd.Function):
    def forward(self, x):
        return 2 * x

    def backward(self, g):
        return 2 * g


def everything():
    x = leaf([1.0])
    with ng.default_device("cpu:1"), ng.autocast(), ng.profile(show=False), ng.autograd.record():
        y = ng.checkpoint(ng.jit(ng.checkpoint(Doubled())))(x)
    y.backward()
    return x.grad.item()


def test_an_interrupt_at_the_start_or_the_end_of_any_switch_leaves_no_mode_on():
    """Python looks for signals as a function starts, and after a native call: just where a profiler is called."""
    assert everything() == 2
    before, remaining = state(), 0

    def interrupt(frame, event, _):
        nonlocal remaining
        if event in ("call", "c_return") and frame.f_code.co_name in ("__enter__", "__exit__", "values", "_finish"):
            remaining -= 1
            if remaining < 0:
                raise KeyboardInterrupt

    for count in range(10_000):
        remaining = count
        sys.setprofile(interrupt)
        try:
            everything()
        except KeyboardInterrupt:
            assert state() == before
        else:
            break
        finally:
            sys.setprofile(None)
    assert count > 50
    assert everything() == 2


@posix_only
def test_real_signals_leave_no_mode_on():
    source = """
        import random, signal
        import numbagrad as ng
        from numbagrad import mxnet as mx

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        draw, context, left_on = random.Random(0), mx.cpu(1), 0
        for _ in range(3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, draw.uniform(1e-6, 1e-4))
                for _ in range(100):
                    with ng.autograd.record(), context, mx.util.np_shape():
                        pass
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
            left_on += ng.autograd.is_recording() or ng.autograd.is_training() or mx.is_np_shape()
            left_on += mx.current_context() != mx.cpu()
        print(left_on)
    """
    assert run_python(source) == "0"
