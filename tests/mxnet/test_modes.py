"""MXNet's modes: which threads see a change, and that every `with` is undone."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from support import run_python

import numbagrad as ng
import numbagrad.mxnet as mx
from numbagrad.base.modes import modes

pytestmark = pytest.mark.usefixtures("mxnet_version")


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def semantics(*_):
    return mx.__version__, mx.is_np_shape(), mx.is_np_array()


def test_the_main_threads_setters_hold_for_threads_that_have_not_chosen():
    with ThreadPoolExecutor(1) as follower, ThreadPoolExecutor(1) as chooser:
        assert follower.submit(semantics).result() == ("1.9.1", False, False)
        chooser.submit(mx.npx.reset_np).result()
        mx.npx.set_np()
        assert follower.submit(semantics).result() == semantics() == ("1.9.1", True, True)
        assert chooser.submit(semantics).result() == ("1.9.1", False, False)


def test_another_threads_setters_hold_for_it_alone(mxnet_version):
    def choose():
        mxnet_version("2.0", gpu_as_cpu=True)
        return mx.set_np_shape(False), semantics(), mx.gpu() == mx.cpu()

    assert on_another_thread(choose) == (True, ("2.0.0", False, True), True)
    assert semantics() == on_another_thread(semantics) == ("1.9.1", False, False)
    assert mx.gpu() != mx.cpu()


def test_only_the_first_install_on_another_thread_holds_for_the_process():
    source = """
from concurrent.futures import ThreadPoolExecutor
import numbagrad.mxnet as mx
def report():
    print(mx.__version__, mx.is_np_array(), mx.gpu() == mx.cpu())
for arguments in ("2.0", True), ("1.9", False):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(mx.install, *arguments).result()
        pool.submit(report).result()
    report()
mx.install("1.9")
ThreadPoolExecutor(1).submit(report).result()
"""
    first, second = "2.0.0 True True", "1.9.1 False False"
    assert run_python(source).splitlines() == [first, first, second, first, second]


def test_a_with_or_a_decorator_holds_for_its_thread_alone():
    def here_and_elsewhere():
        return semantics()[1:], on_another_thread(semantics)[1:]

    with mx.np_shape():
        assert here_and_elsewhere() == ((True, False), (False, False))
    assert mx.use_np(here_and_elsewhere)() == ((True, True), (False, False))
    assert mx.np_array()(here_and_elsewhere)() == ((False, True), (False, False))
    assert here_and_elsewhere() == ((False, False), (False, False))


def test_a_with_undoes_a_setter_of_its_own_mode_only():
    with mx.np_shape(False):
        mx.npx.set_np()
        assert semantics()[1:] == (True, True)
    assert semantics()[1:] == on_another_thread(semantics)[1:] == (False, True)


def test_a_name_scope_names_its_own_threads_blocks():
    outer = mx.gluon.Block(prefix="outer_")
    with outer.name_scope():
        assert on_another_thread(lambda: mx.gluon.Block(prefix="a_").prefix) == "a_"
        with mx.gluon.Block(prefix="").name_scope():
            assert mx.gluon.Block().prefix == "outer_block0_"
    assert mx.gluon.Block(prefix="a_").prefix == "a_"


def test_an_observer_sees_its_own_threads_calls():
    class Shaped(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, x, weight):
            observers.extend([modes.mxnet_observer, on_another_thread(lambda: modes.mxnet_observer)])
            return F.dot(x, weight)

    block, observers = Shaped(), []
    block.weight = block.params.get("weight", shape=(0, 2), allow_deferred_init=True)
    block.initialize()
    assert block(mx.nd.ones((1, 3))).shape == (1, 2)
    assert [each is None for each in (*observers, modes.mxnet_observer)] == [False, True, True]


def test_threads_enter_one_context_at_once():
    context, barrier = mx.cpu(7), threading.Barrier(2, timeout=30)

    def work(number):
        with mx.cpu(number):
            with context as entered:
                barrier.wait()
                seen = [entered is context, mx.current_context()]
                assert (pickle.loads(pickle.dumps(context)), copy.deepcopy(context)) == (context, context)
                barrier.wait()
            seen.append(mx.current_context())
        return [*seen, mx.current_context()]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, (1, 2))) == [[True, context, mx.cpu(number), mx.cpu(0)] for number in (1, 2)]


def test_a_context_is_entered_within_itself_and_by_other_means_than_with():
    context = mx.cpu(1)
    with context, ExitStack() as stack:
        stack.enter_context(context)
        mx.cpu(2).__enter__()
        assert mx.current_context() == mx.cpu(2)
        mx.cpu(2).__exit__(None, None, None)
        assert mx.current_context() == context
    assert mx.current_context() == mx.cpu(0)


@pytest.mark.parametrize(
    "switch", [lambda: mx.cpu(1), mx.np_shape, mx.np_array, lambda: mx.gluon.Block(prefix="a_").name_scope()]
)
def test_no_python_runs_on_the_way_out_where_an_interrupt_could_strike(switch):
    def state():
        return {**vars(modes), "exits": len(modes.exits), "next_exit": None}, modes.device, modes.name_scope

    before, events = state(), []
    try:
        with switch():
            assert state() != before
            sys.setprofile(lambda _, event, __: events.append(event))
    finally:
        sys.setprofile(None)
    assert events.count("call") == 0
    assert state() == before


@pytest.mark.parametrize("thread_pool", [False, True])
@pytest.mark.parametrize("loader", [ng.gluon.data.DataLoader, mx.gluon.data.DataLoader])
def test_a_loaders_workers_have_the_modes_of_the_thread_that_iterates(loader, thread_pool, mxnet_version):
    batches = loader(np.arange(2), 1, batchify_fn=semantics, num_workers=1, thread_pool=thread_pool)
    with mx.np_shape():
        assert list(batches) == [("1.9.1", True, False)] * 2
    assert on_another_thread(lambda: mxnet_version("2.0") or list(batches)) == [("2.0.0", True, True)] * 2
    assert list(batches) == [("1.9.1", False, False)] * 2


def test_a_trace_is_not_reused_under_other_semantics(mxnet_version):
    class First(mx.gluon.HybridBlock):
        def forward(self, x):
            return x[0], x[:1].squeeze(), self.constant.data()

    block, x = First(), mx.nd.ones(2)
    block.constant = mx.gluon.Constant([1.0])
    block.initialize()
    block.hybridize()
    for compiled in block, ng.jit(block.forward):
        seen = []
        for version, shape, array in [("1.9", 0, 0), ("1.9", 1, 0), ("2.0", 1, 0), ("2.0", 1, 1), ("1.9", 0, 0)]:
            mxnet_version(version)
            with mx.np_shape(shape), mx.np_array(array):
                element, squeezed, constant = compiled(x)
            seen.append((element.ndim, squeezed.ndim, isinstance(constant, mx.np.ndarray)))
        assert seen == [(1, 1, False), (1, 0, False), (0, 0, False), (0, 0, True), (1, 1, False)]


def test_a_checkpoint_runs_again_under_the_semantics_of_its_first_run():
    x = mx.nd.array([1.0, 2])
    x.attach_grad()
    with mx.np_shape(), mx.autograd.record():
        y = ng.checkpoint(lambda x: x * x * (3 if mx.is_np_shape() else 5))(x)
    y.backward()
    assert x.grad.tolist() == [6, 12]
