"""Memory that comes in twice, by whichever routes, is known to overlap."""

import ctypes
import gc
import itertools
import weakref

import numpy as np
import pytest
from hypothesis import given, strategies as st
from support import each_way

import numbagrad as ng
from numbagrad.ops import sharing

ROUTES = {
    "asarray": ng.asarray,
    "DLPack": ng.from_dlpack,
    "buffer": lambda x: ng.asarray(memoryview(x)),
    "address": lambda x: ng.asarray(np.ctypeslib.as_array((ctypes.c_double * x.size).from_address(x.ctypes.data))),
    "stride tricks": lambda x: ng.asarray(np.lib.stride_tricks.as_strided(x)),
}
BASES = {"NumPy's": np.arange, "ours": lambda size: np.asarray(ng.arange(size, dtype="float64"))}
routes = st.sampled_from(list(ROUTES.values()))


def add(a, b):
    a += b


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize(("first", "second"), list(itertools.product(ROUTES, repeat=2)))
def test_jit_sees_overlap(first, second, base):
    memory, want = BASES[base](101.0), np.arange(101.0)
    add(want[1:], want[:-1])
    ng.jit(add)(ROUTES[first](memory[1:]), ROUTES[second](memory[:-1]))
    assert memory.tolist() == want.tolist()


def squared(x):
    x.attach_grad()
    with ng.autograd.record():
        return (x * x).sum()


@given(st.lists(st.tuples(routes, st.integers(0, 20), st.integers(1, 8), st.integers(0, 2)), min_size=1, max_size=6))
def test_a_write_through_any_import_is_seen_by_all_that_it_touches(imports):
    """Each is saved as it comes in, so that later ones join memories that have histories of their own."""
    memory, arrays, losses = np.arange(28.0), [], []
    for route, start, size, writes in imports:
        arrays.append(x := route(memory[start : start + size]))
        for _ in range(writes):
            x += 1
        losses.append((squared(x), x.asnumpy()))
    for x, (loss, saved) in zip(arrays, losses, strict=True):
        if not np.array_equal(x.asnumpy(), saved):
            with pytest.raises(RuntimeError, match="overwritten"):
                loss.backward()


@each_way
def test_an_import_that_bridges_two_changes_nothing_until_it_is_written_to(prepare):
    memory = np.arange(8.0)
    left, right = ng.from_dlpack(memory[:4]), ng.from_dlpack(memory[4:])
    right += 1
    losses, whole = [squared(left), squared(right)], ng.from_dlpack(memory)
    ng.autograd.backward(losses, retain_graph=True)
    assert left.grad.tolist() + right.grad.tolist() == (2 * memory).tolist()
    prepare(add)(whole, 1.0)
    for loss in losses:
        with pytest.raises(RuntimeError, match="overwritten"):
            loss.backward()


def test_recorded_writes_reach_other_imports():
    memory, x = np.zeros(4), ng.array([1.0, 2.0], "float64")
    left, right = ng.from_dlpack(memory[:2]), ng.from_dlpack(memory[2:])
    x.attach_grad()
    with ng.autograd.record():
        view = right[...]
        left[...], right[...] = x * 2, x * 3
        ng.from_dlpack(memory[1:3])[...] = x * 10
        loss = left.sum() + view.sum()
    loss.backward()
    assert (loss.item(), x.grad.tolist()) == (38, [12, 13])


def test_neighbours_do_not_disturb_each_other():
    memory = np.arange(8.0)
    left, right = ng.from_dlpack(memory[:4]), ng.from_dlpack(memory[4:])
    loss = squared(left)
    right += 1
    loss.backward()
    assert left.grad.tolist() == [0, 2, 4, 6]


def test_each_import_keeps_its_own_owner_and_no_later_one():
    memory = np.arange(8.0)
    first, owner = ROUTES["address"](memory), weakref.ref(memory)
    second = ng.asarray(memory)
    del memory
    assert owner() is not None
    del second
    gc.collect()
    assert owner() is None
    assert first.shape == (8,)


def test_finding_memory_looks_only_at_neighbours_and_forgets_the_dead(monkeypatch):
    memory, looked_at = np.zeros(4000), []

    class Counted(weakref.ref):
        def __call__(self):
            looked_at.append(1)
            return super().__call__()

    monkeypatch.setattr(sharing, "_known", known := type(sharing._known)())
    monkeypatch.setattr(sharing, "ref", Counted)
    kept = [ng.from_dlpack(memory[k : k + 1]) for k in range(2000)]
    assert len(looked_at) < 3 * len(kept)
    del kept
    for k in range(2000, 4000):
        ng.from_dlpack(memory[k : k + 1])
    assert len(known._ranges) < 200
