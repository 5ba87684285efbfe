"""Every operator that is not elementwise, from its record."""

import contextlib
import functools
import itertools
import warnings

import numpy as np
import pytest
from records import CALLS, COMPOSED, ELEMENTWISE, TESTED_ELSEWHERE, cases
from support import (
    DTYPES,
    FLOAT32,
    FLOAT64,
    assert_same,
    generator,
    kind,
    promoted,
    raises_when_run,
    sample,
    widened,
    with_gradients,
)

import numbagrad as ng
from numbagrad.graph.tracing import Tracer

pytestmark = pytest.mark.every_device(share=0.06)
each_call = pytest.mark.parametrize("call", cases([*CALLS, *COMPOSED]))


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
def test_dtype_rule_for_every_signature(call):
    """Tracing infers the result and compiles nothing."""
    for dtypes in itertools.product(DTYPES, repeat=min(2, len(call.shapes))):
        data = [ng.asarray(np.ones(shape, dtype)) for shape, dtype in zip(call.shapes, itertools.cycle(dtypes))]
        common = promoted(dtypes[0], dtypes[-1])
        is_refused = common is None or kind(common) in call.refuses
        with pytest.raises(TypeError) if is_refused else contextlib.nullcontext():
            assert Tracer().trace(functools.partial(call.run, ng, *data)).dtype == call.result(common), dtypes


def with_extremes(x):
    x = x.copy()
    x.flat[::7] = np.resize([np.nan, np.inf, -np.inf, 0], len(x.flat[::7]))
    return x


@pytest.mark.parametrize("call", cases(call for call in [*CALLS, *COMPOSED] if call.reference is None))
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[:0],
        lambda x: x.flat[:1].reshape(()),
        lambda x: x.reshape((1,) * (8 - x.ndim) + x.shape),
        lambda x: np.broadcast_to(x[:1], x.shape),
        with_extremes,
    ],
    ids=["empty", "0-d", "8-d", "broadcast", "NaN and infinities"],
)
def test_awkward_inputs_give_numpys_answer_or_its_error(call, change):
    data = [change(sample(generator(call.name, k), shape, FLOAT64)) for k, shape in enumerate(call.shapes)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            want = np.asarray(call.run(np, *data))
        except (ValueError, IndexError, TypeError) as error:
            want = error
    if isinstance(want, Exception):
        # All of these are bad shapes. Where NumPy has no check, its own code may trip over one with a TypeError.
        with raises_when_run(ValueError if isinstance(want, TypeError) else type(want)):
            call.run(ng, *map(ng.asarray, data))
        return
    got = call.run(ng, *map(ng.asarray, data))
    assert_same(
        got, want, call.result(FLOAT64), call.ulps, scale=float(np.abs(want[np.isfinite(want)] * 1.0).max(initial=1))
    )


@each_call
@pytest.mark.sampled(45)
def test_a_sample_of_dtypes(call):
    random = generator(call.name, call.shapes)
    for _ in range(3):
        check(call, [DTYPES[k] for k in random.integers(len(DTYPES), size=2)])


@pytest.mark.parametrize("call", COMPOSED, ids=lambda call: call.name)
def test_composed_functions(call):
    check(call, [FLOAT64, FLOAT64])
    data = [sample(generator(call.name, k), shape, FLOAT64) for k, shape in enumerate(call.shapes)]
    assert ng.gradcheck(lambda *arrays: call.run(ng, *arrays) * 1.0, *data)


@pytest.mark.nightly
@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.name)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(call, dtype):
    check(call, [dtype, dtype])
    if len(call.shapes) > 1:
        for other in map(np.dtype, ("bool", "uint8", "int64", "float16", "complex64")):
            check(call, [dtype, other])


@each_call
@pytest.mark.parametrize(
    "arrange",
    [np.copy, np.asfortranarray, lambda x: np.flip(np.repeat(np.flip(x), 2, -1))[..., ::2]],
    ids=["contiguous", "column-major", "backwards with gaps"],
)
@pytest.mark.sampled(200)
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
@pytest.mark.sampled(70)
def test_compiled(call):
    function = with_gradients(functools.partial(call.run, ng))
    data = [ng.asarray(sample(generator(call.name), shape)) for shape in call.shapes]
    for got, want in zip(ng.jit(function, strict=True)(*data), function(*data), strict=True):
        assert_same(got, want.asnumpy(), ulps=call.ulps, scale=float(np.abs(widened(want) * 1.0).max(initial=1)))


def test_every_public_operator_has_a_record():
    public = [getattr(module, name) for module in (ng, ng.nn, ng.linalg, ng.fft) for name in module.__all__]
    operators = {f.__name__ for f in public if getattr(f, "__module__", "").startswith("numbagrad.ops.")}
    assert operators - set(TESTED_ELSEWHERE) == {
        r.name for r in [*ELEMENTWISE, *CALLS, *COMPOSED] if r.name.isidentifier()
    }
