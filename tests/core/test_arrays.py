"""Creation, printing, in-place operators and exchange with NumPy."""

import copy
import gc
import pickle

import numpy as np
import pytest
from support import DTYPES, assert_same, generator, leaf, sample

import numbagrad as ng
from numbagrad.core.arrays import alias


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_asarray_shares_memory_both_ways(dtype):
    data = sample(generator(dtype), (3, 4), dtype)[::-1, 1::2]
    x = ng.asarray(data)
    back = np.asarray(x)
    assert (back.dtype, back.strides) == (dtype, data.strides)
    assert np.shares_memory(back, data)
    assert not np.shares_memory(x.asnumpy(), data)
    assert (repr(x), str(x)) == (repr(data), str(data))


def test_array_copies_and_exports_outlive_their_array():
    data = np.ones(1000, "float32")
    exported = np.asarray(ng.array(data) * 2)
    assert not np.shares_memory(np.asarray(ng.array(data)), data)
    gc.collect()
    others = [ng.zeros(1000) for _ in range(5)]
    assert (exported == 2).all()
    assert not any(np.shares_memory(exported, np.asarray(other)) for other in others)


def test_dlpack_shares_memory():
    x = ng.arange(6.0).reshape(2, 3).T
    assert np.shares_memory(np.from_dlpack(x), np.asarray(x))
    data = np.arange(3)
    assert np.shares_memory(np.asarray(ng.from_dlpack(data)), data)


def test_bfloat16_crosses_dlpack():
    class Foreign:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

    x = ng.array([1.5, -2], "bfloat16")
    assert_same(ng.from_dlpack(Foreign()), x.asnumpy(), ulps=0)


def test_awkward_numpy_arrays():
    unaligned = np.zeros(41, "uint8")[1:].view("float32")
    unaligned[:] = np.arange(10)
    field = np.zeros(10, [("flag", "u1"), ("value", "f4")])["value"]
    field[:] = np.arange(10)
    for data in (unaligned, field, np.arange(10, dtype=">f4")):
        assert_same(ng.asarray(data) + 1, np.arange(1, 11, dtype="float32"))
        with pytest.raises(ValueError, match="copy=False"):
            ng.asarray(data, copy=False)
    with pytest.raises(TypeError, match="mask"):
        ng.asarray(np.ma.array([1, 2], mask=[0, 1]))


def test_read_only_memory_is_never_written():
    data = np.ones(3, "float32")
    data.flags.writeable = False
    for x in (ng.asarray(data), ng.asarray(data)[1:], ng.broadcast_to(ng.ones(1), (3,))):
        assert not np.asarray(x).flags.writeable
        for write in (lambda x: x.__setitem__(0, 5), lambda x: x.__iadd__(1), lambda x: x.__setitem__([0], 5)):
            with pytest.raises(ValueError, match="read-only"):
                write(x)
    assert (data == 1).all()


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1.5, 2], "float32"),
        ([[1], [2]], "int64"),
        ([True], "bool"),
        ([1j], "complex64"),
        ([], "float32"),
        (2.5, "float32"),
        (3, "int64"),
        (range(3), "int64"),
        ([np.float64(1), 2], "float64"),
        ([np.ones(2, "float16")], "float16"),
        (np.int8(3), "int8"),
    ],
)
def test_the_dtype_of_python_data(data, dtype):
    assert_same(ng.asarray(data), np.array(data, dtype))


def test_creation():
    assert_same(ng.zeros((2, 3)), np.zeros((2, 3), "float32"))
    assert_same(ng.ones(3, "bool"), np.ones(3, bool))
    assert_same(ng.full((2, 2), [1, 2]), np.full((2, 2), [1, 2]))
    assert_same(ng.full(2, 2.9, "int8"), np.full(2, 2, "int8"))
    assert_same(ng.eye(2, 3, k=1), np.eye(2, 3, k=1, dtype="float32"))
    assert (ng.empty((2, 0)).shape, ng.empty_like(np.ones(2, "int8")).dtype) == ((2, 0), "int8")
    assert ng.broadcast_shapes((3, 1), 4, ()) == (3, 4)
    for arguments in [(5,), (2, 40, 3), (5, -5, -2), (3, 1), (2**62, 2**62 + 3)]:
        assert_same(ng.arange(*arguments), np.arange(*arguments))
    assert_same(ng.arange(0, 1, 0.1), np.arange(0, 1, 0.1), "float32")


def test_python_protocols():
    x = ng.array([[1.5, 2], [3, 4]])
    assert (len(x), x.ndim, x.size, x.nbytes, x.strides, x.device) == (2, 2, 4, 16, (8, 4), "cpu")
    assert [row.tolist() for row in x] == x.tolist() == [[1.5, 2], [3, 4]]
    assert (float(x[0, 0]), int(x[0, 0]), complex(x[0, 1]), bool(x[1, 1]), f"{x[0, 0]:.2f}") == (
        1.5,
        1,
        2,
        True,
        "1.50",
    )
    assert "abc"[ng.array(1)] == "b"
    assert 3 in x
    assert (x == "text") is False
    assert [part.tolist() for part in divmod(ng.array([7, -7]), 2)] == [[3, -4], [1, 1]]
    for clone in (copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x)), ng.Array(x), x.flatten()):
        assert clone.ravel().tolist() == [1.5, 2, 3, 4]
        assert not np.shares_memory(np.asarray(clone), np.asarray(x))


def test_in_place_operators_keep_the_array_and_its_dtype():
    x = same = ng.ones(3, "float16")
    x += ng.array([1.0, 2, 3])
    x[1:] *= 2
    assert x is same
    assert_same(x, [2, 6, 8], "float16")
    counts = ng.array([2, 3])
    with pytest.raises(TypeError, match="cannot be stored in int64"):
        counts += 0.5
    with pytest.raises(ValueError, match="negative integer powers"):
        counts **= ng.array([2, -1])
    assert counts.tolist() == [2, 3]


def test_the_parts_of_complex_numbers_are_views():
    z = ng.array([1 + 2j, 3 + 4j])
    z.real[0], z.imag[:] = 9, z.real
    assert z.tolist() == [9 + 9j, 3 + 3j]


def test_numpy_operands_keep_the_gradient():
    x = leaf([1.0, 2.0])
    with ng.autograd.record():
        y = np.array([3, 4], "float32") * np.exp(x) + np.float32(2) * x
        with pytest.raises(TypeError, match="lose the gradient"):
            np.polydiv(x, x)
    y.backward()
    assert_same(x.grad, [3 * np.e + 2, 4 * np.e**2 + 2], "float32")
    total = np.ones(2, "float32")
    total += x
    assert total.tolist() == [2, 3]


def test_numpys_functions_run_as_ours_or_in_numpy():
    x = ng.array([[1.0, 5], [3, 2]])
    assert [np.sum(x).item(), np.mean(x).item(), np.max(x).item(), np.argmax(x).item()] == [11, 2.75, 5, 1]
    assert isinstance(np.concatenate([x, x]), ng.Array)
    assert np.linalg.norm(x[1] + [0, 2]) == np.median(x * 2) == 5
    assert np.transpose(x).tolist() == np.reshape(x.T, (2, 2)).tolist() == [[1, 3], [5, 2]]
    np.copyto(x, 0)
    assert not x.any()


def test_a_second_cpu_device():
    x = leaf([1.0, 2.0])
    with ng.autograd.record():
        moved = x.to_device("cpu:1")
        y = moved * ng.full(2, 3.0, device="cpu:1")
    assert (y.device, repr(moved)) == ("cpu:1", "array([1., 2.], dtype=float32, device='cpu:1')")
    y.backward()
    assert (x.grad.device, x.grad.tolist()) == ("cpu", [3, 3])
    with pytest.raises(ValueError, match="cpu and cpu:1"):
        x + moved


def test_a_dialect_shares_data_and_gradient_but_not_methods():
    class Dialect(ng.Array):
        __slots__ = ()

        def __mul__(self, other):
            raise AssertionError("library code must not call a dialect's methods")

    x = leaf([1.0, 2.0])
    wrapped = alias(x, Dialect)
    with ng.autograd.record():
        y = ng.multiply(wrapped, wrapped)
    y.backward()
    assert wrapped.grad is x.grad
    assert x.grad.tolist() == [2, 4]
