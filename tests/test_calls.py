"""Every operator that is not elementwise, from its record."""

import functools
import itertools

import numpy as np
import pytest
from records import CALLS, ELEMENTWISE, TESTED_ELSEWHERE
from support import DTYPES, FLOAT32, FLOAT64, assert_same, generator, kind, promoted, sample, widened

import numbagrad as ng

each_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)


def check(call, dtypes, arrange=lambda x: x):
    random = generator(call.name, dtypes)
    data = [arrange(sample(random, shape, dtype)) for shape, dtype in zip(call.shapes, itertools.cycle(dtypes))]
    common = promoted(data[0].dtype, data[min(1, len(data) - 1)].dtype)
    if common is None or kind(common) in call.refuses:
        with pytest.raises(TypeError):
            call.run(ng, *map(ng.asarray, data))
        return
    result, want = call.result(common), (call.reference or functools.partial(call.run, np))(*map(widened, data))
    out, pullback = ng.vjp(lambda *arrays: call.run(ng, *arrays), *map(ng.asarray, data))
    assert_same(out, want, result, call.ulps, scale=float(np.abs(widened(want) * 1.0).max(initial=1)))
    gradients = pullback(np.ones(out.shape, result))
    assert [(g.shape, g.dtype) for g in gradients] == [(x.shape, x.dtype) for x in data]


@each_call
def test_a_sample_of_dtypes(call):
    random = generator(call.name, call.shapes)
    for _ in range(3):
        check(call, [DTYPES[k] for k in random.integers(len(DTYPES), size=2)])


@pytest.mark.nightly
@each_call
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(call, dtype):
    check(call, [dtype, dtype])
    check(call, [dtype, np.dtype("float16")])


@each_call
@pytest.mark.parametrize(
    "arrange",
    [np.copy, np.asfortranarray, lambda x: np.flip(np.repeat(np.flip(x), 2, -1))[..., ::2]],
    ids=["contiguous", "column-major", "backwards with gaps"],
)
def test_layouts(call, arrange):
    check(call, [FLOAT32, FLOAT32], arrange)


@each_call
def test_two_orders_of_derivatives(call):
    random = generator(call.name)
    for dtype in [FLOAT64] if "c" in call.refuses else [FLOAT64, np.dtype("complex128")]:

        def function(*arrays):
            out = call.run(ng, *arrays)
            return out * out * 1.0  # so that a linear operator has a second derivative

        assert ng.gradcheck(function, *(sample(random, shape, dtype) for shape in call.shapes), order=2)


@each_call
def test_compiled(call):
    def with_gradients(*arrays):
        out, pullback = ng.vjp(lambda *arrays: call.run(ng, *arrays), *arrays)
        return out, *pullback(out)

    data = [ng.asarray(sample(generator(call.name), shape)) for shape in call.shapes]
    for got, want in zip(ng.jit(with_gradients, strict=True)(*data), with_gradients(*data), strict=True):
        assert_same(got, want.asnumpy(), ulps=call.ulps, scale=float(np.abs(widened(want) * 1.0).max(initial=1)))


@pytest.mark.parametrize("size", [0, 1, 2, 1000, 5001])
def test_unique_with_repeats_and_nan(size):
    data = generator(size).choice([*np.arange(-300.0, 300), np.nan, np.inf], size)
    assert_same(ng.unique(data), np.unique(data), ulps=0)


def test_every_public_operator_has_a_record():
    public = [getattr(module, name) for module in (ng, ng.nn, ng.linalg, ng.fft) for name in module.__all__]
    operators = {f.__name__ for f in public if getattr(f, "__module__", "").startswith("numbagrad.ops.")}
    assert operators - set(TESTED_ELSEWHERE) == {r.name for r in [*ELEMENTWISE, *CALLS] if r.name.isidentifier()}
