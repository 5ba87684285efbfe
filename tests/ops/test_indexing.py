"""Indexing and views against NumPy, on random keys."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as numpy_st
from support import assert_same, leaf, raises_when_run, shares_memory

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.3)
shapes = numpy_st.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
entries = st.one_of(
    st.integers(-4, 3),
    st.slices(4),
    st.sampled_from([None, ..., True, False, slice(None)]),
    numpy_st.arrays("int64", st.sampled_from([(), (1,), (2,), (2, 1)]), elements=st.integers(-2, 2)),
    numpy_st.arrays("bool", st.sampled_from([(2,), (3,), (2, 3)])),
)
keys = st.lists(entries, max_size=4).map(tuple)


def numbered(shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def ours(key):
    return tuple(ng.asarray(entry) if isinstance(entry, np.ndarray) else entry for entry in key)


@settings(max_examples=1500)
@given(shapes | st.sampled_from([(2, 3, 2, 3), (3, 2, 3)]), keys)
def test_reading_writing_and_gradients(shape, key):
    data = numbered(shape)
    try:
        want = data[key]
    except (IndexError, DeprecationWarning):  # NumPy 2.2 only warns of a bad index if the result is empty
        with raises_when_run(IndexError):
            ng.array(data)[ours(key)]
        return
    x = leaf(data)
    with ng.autograd.record():
        got = x[ours(key)]
    assert_same(got, want, ulps=0)
    assert shares_memory(got, x) == np.shares_memory(want, data)

    values = numbered(want.shape) + 100
    got.backward(values)
    gradient = np.zeros(data.size, "float32")
    np.add.at(gradient, np.ravel(want).astype(int), values.ravel())
    assert_same(x.grad, gradient.reshape(shape), ulps=0)

    updated = ng.index_update(x, ours(key), values)
    x[ours(key)] = values
    data[key] = values
    assert_same(x, data, ulps=0)
    assert_same(updated, data, ulps=0)


@pytest.mark.cpu_only
@settings(max_examples=300)
@given(st.data())
def test_reshape_is_a_view_exactly_when_numpys_is(data):
    base = numbered((4, 3, 2, 2)).transpose(data.draw(st.permutations(range(4))))
    view = base[
        data.draw(
            st.tuples(*[st.sampled_from([slice(None), slice(None, None, -1), slice(1), slice(None, None, 2)])] * 4)
        )
    ]
    first = data.draw(st.sampled_from([n for n in range(1, view.size + 1) if view.size % n == 0]))
    shape = data.draw(st.permutations([first, 1, -1]))
    got, want = ng.asarray(view).reshape(shape), view.reshape(shape)
    assert_same(got, want, ulps=0)
    assert np.shares_memory(np.asarray(got), base) == np.shares_memory(want, base)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_a_bad_index_is_reported_and_nothing_is_written(dtype, device):
    """Of several, the CPU reports the first."""
    x = ng.zeros((2, 50))
    bad = np.iinfo(dtype).max
    index = np.array([*range(40), bad, 51 if device == "cpu" else bad], dtype)
    with raises_when_run(IndexError, match=f"index {bad} is out of bounds for axis 1 with size 50"):
        x[:, index]
    with raises_when_run(IndexError, match=f"index {bad} "):
        x[:, index] = 1
    assert not x.any()
    with raises_when_run(IndexError, match="index -3 is out of bounds for axis 0 with size 2"):
        x[[0, -3]]


def test_large_gathers_and_masks():
    random = np.random.default_rng(0)
    table, rows = numbered((1000, 70)), random.integers(-1000, 1000, 5000)
    assert_same(ng.asarray(table)[rows], table[rows], ulps=0)
    mask = random.random(table.shape) < 0.3
    assert_same(ng.asarray(table)[mask], table[mask], ulps=0)
    assert_same(ng.asarray(table.T)[mask.T], table.T[mask.T], ulps=0)


def test_an_element_is_a_copy_as_in_numpy():
    x = ng.array([1, 2, 3])
    x[0], x[2] = x[2], x[0]
    assert x.tolist() == [3, 2, 1]


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.__setitem__(slice(1, None), x[:-1]),
        lambda x: x.__setitem__(..., x.T),
        lambda x: x.__iadd__(x[0]),
        lambda x: x.__imul__(x),
        lambda x: x.__isub__(x[::-1, ::-1]),
        lambda x: x.__setitem__([2, 0, 1], x[:3]),
        lambda x: x.__imatmul__(x),
        lambda x: x.__setitem__((slice(None), 3), x[:, 3].__iadd__(1)),
    ],
)
def test_overlapping_writes_give_numpys_result(write):
    data = numbered((40, 40)) % 7
    x = ng.array(data)
    write(x)
    write(data)
    assert_same(x, data, ulps=0)
