"""Every elementwise operator, from its record."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from records import ELEMENTWISE
from records.kinds import boolean, floating
from support import DTYPES, FLOAT32, assert_same, extremes, generator, kind, promoted, sample, widened, with_gradients

import numbagrad as ng
from numbagrad.core.dispatch import infer

pytestmark = pytest.mark.every_device(share=0.04)
each_record = pytest.mark.parametrize("record", ELEMENTWISE, ids=lambda record: record.name)


def expected_dtype(record, dtypes):
    common = promoted(dtypes[0], dtypes[-1])
    if record.result is boolean:
        return boolean(common)
    return None if common is None or kind(common) in record.refuses else record.result(common)


def signatures(record):
    return [
        dtypes
        for dtypes in itertools.product(DTYPES, repeat=record.arity)
        if expected_dtype(record, dtypes) is not None
    ]


def reference(record, *arrays):
    """In double precision, or for integer results in their own dtype, so that they wrap."""
    result = expected_dtype(record, [x.dtype for x in arrays])
    if kind(result) in "biu" and record.result is not boolean:
        arrays = [x.astype(result) for x in arrays]
    elif record.result is floating:
        arrays = [x if kind(x.dtype) in "fc" else x.astype("float64") for x in arrays]
    with np.errstate(all="ignore"):
        return (record.reference or getattr(np, record.name))(*map(widened, arrays)), result


def samples(record, dtypes, shapes):
    random = generator(record.name, dtypes)
    return [
        sample(random, shape, dtype, (*record.domain, None, None)[k])
        for k, (dtype, shape) in enumerate(zip(dtypes, shapes, strict=False))
    ]


def check_forward_and_backward(record, dtypes):
    data = samples(record, dtypes, [(3, 37), (37,)])
    out, pullback = ng.vjp(record.function, *map(ng.asarray, data))
    assert_same(out, *reference(record, *data), ulps=16 if kind(out.dtype) == "c" else 4)
    out_grad = sample(generator("head"), out.shape, out.dtype)
    gradients = pullback(out_grad)
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in data]
    # The double-precision gradients are checked against finite differences below.
    wide = ng.vjp(record.function, *(ng.asarray(widened(x)) for x in data))[1](widened(out_grad))
    for x, got, want in zip(data, gradients, wide, strict=True):
        if kind(x.dtype) in "fc" and kind(out.dtype) in "fc":
            eps = max(float(ml_dtypes.finfo(dtype).eps) for dtype in (x.dtype, out.dtype))
            scale = np.abs(widened(want)[np.isfinite(widened(want))]).max(initial=1)  # a bool divisor may be 0
            np.testing.assert_allclose(widened(got), widened(want), rtol=0, atol=8 * eps * scale)
        else:
            assert not widened(got).any()


@each_record
def test_dtype_rule_for_every_signature(record):
    arrays = {dtype: ng.asarray(np.empty(0, dtype)) for dtype in DTYPES}
    for dtypes in itertools.product(DTYPES, repeat=record.arity):
        want = expected_dtype(record, dtypes)
        if want is None:
            with pytest.raises(TypeError, match=rf"{record.name}\({dtypes[0]}"):
                record.function(*map(arrays.get, dtypes))
        else:
            assert record.function(*map(arrays.get, dtypes)).dtype == want, dtypes


@each_record
@pytest.mark.sampled(40)
def test_a_sample_of_signatures(record):
    possible = signatures(record)
    for number in generator(record.name).choice(len(possible), 4, replace=False):
        check_forward_and_backward(record, possible[number])


@pytest.mark.nightly
@each_record
@pytest.mark.parametrize("first", DTYPES, ids=str)
def test_every_dtype_with_one_of_each_kind(record, first):
    others = {first, *map(np.dtype, ("bool", "uint8", "int64", "float16", "float32", "complex64"))}
    for dtypes in signatures(record):
        if dtypes[0] == first and dtypes[-1] in others:
            check_forward_and_backward(record, dtypes)


@each_record
@pytest.mark.parametrize(
    "dtype", [*map(np.dtype, ("float32", "float64", "float16", "int8", "int64", "uint32", "bool"))], ids=str
)
@pytest.mark.sampled(350)
def test_extreme_values(record, dtype):
    if expected_dtype(record, [dtype]) is None:
        with pytest.raises(TypeError):
            record.function(*[ng.asarray(extremes(dtype))] * record.arity)
        return
    data = [x.ravel() for x in np.meshgrid(*[extremes(dtype)] * record.arity)]
    if record.name == "pow" and dtype.kind == "i":
        data = [x[data[1] >= 0] for x in data]
    want, result = reference(record, *data)
    got = record.function(*map(ng.asarray, data))
    assert_same(got, want, result)
    if kind(result) == "f" and record.name not in (
        "fmax",
        "fmin",
        "maximum",
        "minimum",
        "relu",
        "sign",
    ):  # whose zeros NumPy leaves open
        zeros = want == 0
        np.testing.assert_array_equal(np.signbit(got.asnumpy()[zeros]), np.signbit(want[zeros]))


LAYOUTS = {
    "transposed": ((70, 45), lambda x: x.T),
    "stepped": ((9, 80), lambda x: x[::-2, ::3]),
    "broadcast": ((5, 1), lambda x: np.broadcast_to(x, (5, 21))),
    "empty": ((3, 0, 2), lambda x: x),
    "0-d": ((), lambda x: x),
    "8-d": ((2, 3, 1, 2, 2, 3, 2, 2), lambda x: x.transpose(5, 0, 7, 2, 4, 1, 6, 3)[:, ::-1]),
    "threaded": ((301, 1001), lambda x: x[:, 1:]),
}


@each_record
@pytest.mark.sampled(20)
def test_layouts(record):
    dtypes = [np.dtype("int32") if "f" in record.refuses else FLOAT32] * record.arity
    for shape, view in LAYOUTS.values():
        first, *others = map(view, samples(record, dtypes, [shape] * 2))
        data = [first, *(other.copy() for other in others)]
        assert_same(record.function(*map(ng.asarray, data)), *reference(record, *data))


@pytest.mark.parametrize(
    ("record", "dtype"),
    [
        pytest.param(record, dtype, id=f"{record.name}-{dtype}")
        for record in ELEMENTWISE
        for dtype in map(np.dtype, ("float64", "complex128"))
        if record.result is not boolean and kind(dtype) not in record.refuses
    ],
)
def test_two_orders_of_derivatives(record, dtype):
    assert ng.gradcheck(record.function, *samples(record, [dtype] * record.arity, [(3, 1), (4,)]), order=2)


@each_record
@pytest.mark.sampled(45)
def test_compiled(record):
    function = with_gradients(record.function)
    dtypes = [np.dtype("int32") if "f" in record.refuses else FLOAT32] * record.arity
    data = [ng.asarray(x) for x in samples(record, dtypes, [(3, 37), (37,)])]
    for got, want in zip(ng.jit(function, strict=True)(*data), function(*data), strict=True):
        assert_same(got, want.asnumpy(), scale=float(np.abs(widened(want) * 1.0).max()))


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "int64", "complex64", "complex128"])
def test_transposed_operands_of_several_tiles(dtype):
    for shape in [(3, 7), (70, 300), (515, 65), (5, 33, 17)]:
        a, b = (sample(generator(number), each, dtype) for number, each in enumerate([shape, shape[::-1]]))
        assert_same(ng.array(a).T + ng.array(b), a.T + b, ulps=0)
        assert_same(ng.where(ng.array(b) != 0, ng.array(a).T, ng.array(a)[::-1].T), np.where(b, a.T, a[::-1].T), ulps=0)


def test_more_transposed_operands_than_scratch_holds():
    terms = generator("many").integers(100, size=(40, 70, 260))
    total = ng.jit(lambda terms: sum(term.T for term in terms) + ng.arange(260 * 70).reshape(260, 70))
    assert_same(total(list(map(ng.array, terms))), terms.sum(0).T + np.arange(260 * 70).reshape(260, 70))


def test_inference_needs_no_data():
    x = ng.broadcast_to(ng.zeros((), "float16"), (2**20, 1, 2**20))
    (spec,) = infer(ng.add.operator, [x._layout, ng.zeros((7, 1), "int64")._layout], ())
    assert (spec.shape, spec.dtype.name) == ((2**20, 7, 2**20), "float16")
