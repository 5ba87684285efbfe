"""Type flags, promotion, Python scalars and conversions."""

import itertools
import operator

import numpy as np
import pytest
from support import DTYPES, assert_same, extremes, kind, promoted, widened

import numbagrad as ng

pytestmark = pytest.mark.every_device(share=0.1)
EVERY_16_BITS = np.arange(65536, dtype=np.uint16)


def test_type_flags():
    assert [ng.asarray(np.empty(0, dtype)).type_flag for dtype in DTYPES] == list(range(15))
    assert [np.dtype(getattr(ng, dtype.name)) for dtype in DTYPES] == DTYPES


def test_promotion_of_every_pair():
    for a, b in itertools.product(DTYPES, repeat=2):
        if promoted(a, b) is None:
            with pytest.raises(TypeError, match="no integer type holds both"):
                ng.result_type(a, b)
        else:
            assert ng.result_type(a, b) == promoted(a, b)


@pytest.mark.parametrize(
    ("dtype", "scalar", "result"),
    [
        ("bool", True, "bool"),
        ("bool", 2, "int64"),
        ("uint8", 2, "uint8"),
        ("int64", 0.5, "float32"),
        ("bool", 0.5, "float32"),
        ("float16", 0.5, "float16"),
        ("bfloat16", 3, "bfloat16"),
        ("float64", 0.1, "float64"),
        ("int32", 1j, "complex64"),
        ("float16", 1j, "complex64"),
        ("float64", 1j, "complex128"),
        ("float64", 10**30, "float64"),
        ("float16", np.float64(0.5), "float64"),
        ("float16", np.array(0.5, "float32"), "float32"),
    ],
)
def test_python_scalars_are_weak_and_numpy_ones_are_not(dtype, scalar, result):
    data = np.array([1, 0, 1]).astype(dtype)
    assert_same(ng.asarray(data) * scalar, widened(data) * scalar, result)
    assert_same(scalar * ng.asarray(data), widened(data) * scalar, result)


def test_lists_of_python_floats_take_the_precision_and_device_of_the_other_operands():
    x, values = ng.ones(2, "float64", device="cpu:1"), [0.1, 1e300]
    stored = ng.zeros_like(x)
    stored[:] = values
    results = [
        x * values,
        ng.full(2, values, "float64"),
        ng.concat([x, values])[2:],
        ng.asarray([x, values])[1],
        stored,
    ]
    results += [ng.where(x > 0, values, x), ng.astype(values, "float64"), ng.eye(2, dtype="float64") @ values]
    assert [result.tolist() for result in results] == [values] * len(results)
    assert ng.stack([x[0], 0.1]).tolist() == (x * np.float32(1) * [1, 0.1]).tolist() == [1, 0.1]
    assert ng.sum([0.1, 0.2], dtype="float64").item() == 0.1 + 0.2


def test_python_integers_stay_exact():
    big = 2**53 + 1
    assert (ng.array([big - 1, big]) - big).tolist() == [-1, 0]
    assert (ng.array([1], "uint64") + (2**64 - 2)).tolist() == [2**64 - 1]
    assert ng.array([2**63, 1]).tolist() == [2**63, 1]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("uint8", 256), ("uint8", -1), ("int8", 128), ("int8", -129), ("int64", 2**63), ("uint64", 2**64)],
)
def test_a_python_integer_that_does_not_fit_is_refused(dtype, value):
    x = ng.ones(2, dtype)
    x + 1  # a plan for a smaller integer must not let this one through
    for attempt in (lambda: x + value, lambda: x.__setitem__(0, value), lambda: ng.full(2, value, dtype)):
        with pytest.raises(OverflowError, match=f"{value}.*out of bounds for {dtype}"):
            attempt()
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("relation", [operator.eq, operator.lt, operator.ge])
def test_integer_comparisons_are_exact(relation):
    signed, unsigned = [-(2**63), -1, 0, 2**53 + 1, 2**63 - 1], [0, 2**53, 2**53 + 1, 2**63, 2**64 - 1]
    a, b = ng.array(signed)[:, None], ng.array(unsigned, "uint64")
    assert relation(a, b).tolist() == [[relation(x, y) for y in unsigned] for x in signed]
    assert relation(b, a).tolist() == [[relation(y, x) for y in unsigned] for x in signed]
    for values, dtype in ((signed, "int64"), (unsigned, "uint64"), ([0, 255], "uint8")):
        for scalar in (-(2**63) - 1, -1, 300, 2**63, 2**64, 0.5):
            assert relation(ng.array(values, dtype), scalar).tolist() == [relation(x, scalar) for x in values]


def test_a_python_float_compares_as_the_array_would_store_it():
    assert all((ng.array([0.1], dtype) == 0.1).item() for dtype in ("float16", "bfloat16", "float32", "float64"))


def test_float16_is_combined_with_other_operands_in_float32():
    assert_same(ng.array([0.001], "float16") * ng.array([100_000]), [float(np.float16(0.001)) * 1e5], "float16")
    assert_same(ng.array([60_000], "float16") / 120_000, [0.5], "float16")


def test_the_default_dtype(default_dtype):
    def defaults():
        counts = ng.array([1, 2])
        return {
            x.dtype.name
            for x in (ng.array([1.5]), counts * 0.5, counts / counts, counts.mean(), ng.sqrt(counts), ng.zeros(1))
        }

    assert defaults() == {"float32"}
    default_dtype("float64")
    assert defaults() == {"float64"}
    assert ng.array(1j).dtype == "complex128"
    assert ng.asarray(np.ones(1, "float16")).dtype == "float16"
    with pytest.raises(TypeError, match="int32"):
        ng.set_default_dtype("int32")


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_precision_converts_exactly_and_rounds_to_nearest_even(half):
    with np.errstate(all="ignore"):
        exact = EVERY_16_BITS.view(half).astype("float32")
        assert_same(ng.astype(EVERY_16_BITS.view(half), "float32"), exact, ulps=0)
        ordered = np.unique(exact[np.isfinite(exact)]).astype("float64")
        ties = ((ordered[1:] + ordered[:-1]) / 2).astype("float32")
        singles = np.concatenate(
            [exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [65519.9, 65520, 3.4e38]],
            dtype="float32",
        )
        assert_same(ng.astype(singles, half), singles.astype(half), ulps=0)
    # Just above a tie, where rounding through float32 would go down.
    above = np.nextafter((ordered[1:] + ordered[:-1]) / 2, np.inf)
    assert_same(ng.astype(above, half), ordered[1:], half, ulps=0)


@pytest.mark.parametrize("target", [dtype for dtype in DTYPES if dtype.kind in "iu"], ids=str)
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_floats_saturate_as_integers(source, target):
    values = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 2.9, -2.9, 127.5, 2.0**31, 2.0**63, -(2.0**63)], source)
    low, high = np.iinfo(target).min, np.iinfo(target).max
    want = [0 if v != v else int(min(max(v, low), high)) for v in values.tolist()]
    assert ng.astype(values, target).tolist() == want


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_conversions_agree_with_numpy(source):
    data = extremes(source) if kind(source) != "c" else np.array([0, 1.5 - 2j, 2j], source)
    for target in map(np.dtype, ("bool", "int16", "float16", "float64", "complex64")):
        if not (target.kind == "i" and kind(source) == "f"):
            with np.errstate(all="ignore"):
                want = widened(data if target.kind in "bc" else data.real).astype(target)
            assert_same(ng.astype(data, target), want, ulps=0)


def test_any_byte_but_zero_is_true():
    flags = ng.asarray(np.array([0, 1, 2, 255], "uint8").view("bool"))
    assert (flags.sum().item(), (~flags).tolist()) == (3, [True, False, False, False])


def test_what_the_namespace_says_of_dtypes():
    for a in DTYPES:
        assert [ng.can_cast(a, b) for b in DTYPES] == [
            promoted(a, b) is not None and promoted(a, b) == b for b in DTYPES
        ]
    assert ng.finfo("bfloat16")[:3] == (16, 2**-7, float(np.array(0x7F7F, "uint16").view("bfloat16")))
    assert (ng.finfo(ng.ones(1, "complex64")).eps, ng.iinfo(ng.int8).min) == (2**-23, -128)
    assert ng.isdtype(ng.bfloat16, ("bool", "real floating"))
    assert not ng.isdtype(ng.bool, "numeric")
    assert ng.ones(1).__array_namespace__() is ng
