"""Scatters that threads share, and scans of columns: the very bits that one thread gives, in order."""

import numpy as np
import pytest
from support import assert_same, generator, sample

import numbagrad as ng
from numbagrad.cpu import scans, scatters


@pytest.fixture
def shared(threads, monkeypatch):
    """Small scatters are shared too, in several launches; and the test must make one."""
    plan, launches = scatters.launches, []
    monkeypatch.setattr(scatters, "launches", lambda *given: launches.extend(found := plan(*given)) or found)
    for name, value in {"_WORTH_SHARING": 2, "_CACHED_BYTES": 0, "_LONGEST_CELL": 50_000}.items():
        monkeypatch.setattr(scatters, name, value)
    threads(3)
    yield
    assert any(launch.is_parallel for launch in launches)


@pytest.mark.parametrize(
    ("shape", "axis", "indices", "values"),
    [
        ((900, 21), 0, (5003,), (5003, 21)),
        ((900, 21), 0, (700, 5), (700, 1, 21)),
        ((9000,), 0, (30_001,), (30_001,)),
        ((5, 90, 21), 1, (1003,), (5, 1003, 21)),
        ((70, 90), 1, (1003,), (70, 1003)),
    ],
)
def test_repeated_indices(shared, shape, axis, indices, values):
    random = generator(shape)
    x, values = sample(random, shape), sample(random, values)
    indices = random.integers(-shape[axis], shape[axis], indices)
    key, sums = (*[slice(None)] * axis, indices), np.zeros(shape)
    np.add.at(sums, key, values)
    assert_same(ng.scatter_add(x, indices, values, axis), x + sums.astype("float32"), ulps=0)
    np.maximum.at(greatest := x.copy(), key, values)
    assert_same(ng.scatter_max(x, indices, values, axis), greatest, ulps=0)
    written = ng.array(x)
    written[key] = x[key] = values
    assert_same(written, x, ulps=0)


def test_messages_are_computed_where_they_are_added(shared):
    def passed(xp, h, senders, strengths):
        return h[senders] * strengths + xp.arange(len(senders))[:, None].astype("float32")

    random = generator("messages")
    h, (senders, receivers) = sample(random, (900, 21)), random.integers(0, 900, (2, 5003))
    strengths, want = sample(random, (5003, 1)), np.zeros(h.shape)
    np.add.at(want, receivers, passed(np, h, senders, strengths))
    step = ng.jit(lambda h, to, *rest: ng.scatter_add(h, to, passed(ng, h, *rest)), strict=True)
    assert_same(step(*map(ng.asarray, (h, receivers, senders, strengths))), h + want.astype("float32"), ulps=0)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("chunk", [1 << 25, 5000])
def test_running_sums_along_each_axis(threads, monkeypatch, dtype, chunk):
    monkeypatch.setattr(scans, "_CHUNK", chunk)
    threads(3)
    x = sample(generator("columns"), (7, 301, 11), dtype)
    for axis in range(3):
        got = ng.cumsum(x, axis)
        assert_same(got, x.cumsum(axis, "float64"), dtype, ulps=0)
        assert got.asnumpy().flags.c_contiguous
        assert_same(
            ng.cumsum(ng.asarray(x)[::-1, 1:, :9], axis), x[::-1, 1:, :9].cumsum(axis, "float64"), dtype, ulps=0
        )


def test_a_destination_that_overlaps_itself_is_written_in_order(threads):
    threads(2)
    memory, expected, columns = np.zeros(200_000, "float32"), np.zeros(200_000, "float32"), np.arange(0, 100_000, 2)
    ng.asarray(np.lib.stride_tricks.as_strided(memory, (64, 100_000), (4, 4)))[:, columns] = ng.arange(64.0)[:, None]
    for row in range(64):
        expected[row + columns] = row
    assert np.array_equal(memory, expected)
