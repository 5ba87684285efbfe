"""Generators under `jit`, `vmap`, loops, branches and checkpoints. The reference is the eager function."""

import numpy as np
import pytest

import numbagrad as ng
from numbagrad import gluon
from numbagrad.random import RandomState, default_rng

X = np.zeros(4, "float32")


def noisy(x, rng):
    return x + rng.random(x.shape)


def counted(function):
    """Compiled, with a list that grows at each trace."""
    traces = []
    return ng.jit(lambda *arguments: (traces.append(0), function(*arguments))[1], strict=True), traces


def calls(function, *arguments):
    return [function(ng.asarray(X), *arguments).tolist() for _ in range(3)]


def scanned(x, rng):
    return ng.scan(lambda carry, row: (carry, noisy(row, rng)), 0, x)[1]


def looped(x, rng):
    def step(carry):
        return carry[0] + 1, ng.where(ng.arange(4) == carry[0], rng.random(), carry[1])

    return ng.while_loop(lambda carry: carry[0] < 4, step, (0, x))[1]


def mapped(x, rng):
    return ng.vmap(noisy, (0, None))(x, rng)


def branched(x, rng):
    return ng.cond(x[0] > 0, lambda: -noisy(x, rng), lambda: noisy(x, rng))


def mapped_with_global_draws(x, rng):
    return ng.vmap(lambda row: (ng.random.random(), noisy(row, rng))[1])(x)


def nested(x, rng):
    return ng.vmap(lambda rows: scanned(rows, rng))(x.reshape(2, 2)).reshape(4)


PROGRAMS = [noisy, mapped, scanned]
PROGRAMS += [
    pytest.param(each, marks=pytest.mark.nightly) for each in (branched, looped, nested, mapped_with_global_draws)
]


@pytest.mark.every_device(share=0.2)
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_numbers_depend_on_the_seed_alone(program):
    wanted = calls(program, default_rng(0))
    assert len(set(np.ravel(wanted))) == 12
    assert wanted != calls(program, default_rng(1))
    rng = default_rng(0)
    (closing_over, traces), (taking, more_traces) = counted(lambda x: program(x, rng)), counted(program)
    ng.random.seed(None)
    assert calls(closing_over) == calls(taking, default_rng(0)) == calls(taking, default_rng(0)) == wanted
    assert len(traces) == len(more_traces) == 1


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_generator_that_the_function_makes(program):
    seeded, traces = counted(lambda x: program(x, default_rng(0)))
    assert calls(seeded) == calls(program, default_rng(0))[:1] * 3
    unseeded, more_traces = counted(lambda x: program(x, default_rng()))
    assert len({tuple(each) for each in calls(unseeded)}) == 3
    assert len(traces) == len(more_traces) == 1


def test_draws_from_a_generator_leave_the_global_stream_alone():
    state = ng.random.get_state()
    for program in (mapped, scanned, ng.jit(mapped)):
        calls(program, default_rng(0))
    assert ng.random.get_state() == state
    assert calls(mapped, default_rng(0)) == calls(mapped_with_global_draws, default_rng(0))


@pytest.mark.nightly
def test_a_compiled_cond_takes_a_key_for_either_branch():
    rng, twin = default_rng(0), default_rng(0)
    ng.jit(lambda x: ng.cond(x[0] > 0, lambda: noisy(x, rng), lambda: x), strict=True)(X)
    twin.random()
    assert rng.random() == twin.random()


def test_a_generator_that_each_example_makes():
    for wrap in (lambda function: function, ng.jit(strict=True)):
        assert set(wrap(ng.vmap(lambda x: noisy(x, default_rng(3))))(X).tolist()) == {default_rng(3).random().item()}
        assert len(set(wrap(ng.vmap(lambda x: noisy(x, default_rng())))(X).tolist())) == 4


def test_a_generator_that_the_function_makes_and_keeps():
    kept = {}
    compiled, traces = counted(lambda x: noisy(x, kept.setdefault("rng", default_rng(0))))
    assert calls(compiled) == calls(noisy, default_rng(0))
    assert len(traces) == 2


@pytest.mark.nightly
def test_arguments_and_captured_generators_may_be_the_same():
    def outcomes(wrap):
        own, other = default_rng(0), default_rng(1)
        function = wrap(lambda x, a, b: (mapped(x, a) + 2 * mapped(x, b) + 4 * noisy(x, own), a))
        pairs = [(own, own), (other, other), (own, other), (other, own)]
        results = [function(ng.asarray(X), *pair) for pair in pairs]
        assert all(result[1] is pair[0] for result, pair in zip(results, pairs, strict=True))
        return [result[0].tolist() for result in results]

    np.testing.assert_allclose(outcomes(ng.jit(strict=True)), outcomes(lambda function: function), rtol=1e-6)


def test_reseeding_between_calls_is_seen():
    rng = RandomState(0)
    compiled, traces = counted(lambda x: noisy(x, rng))
    first = calls(compiled)
    rng.seed(0)
    assert (calls(compiled), len(traces)) == (first, 1)


def test_a_blocks_generator():
    class Noise(gluon.HybridBlock):
        def forward(self, x):
            return noisy(x, self.rng)

    block = Noise()
    block.hybridize()
    for seed in (0, 1, 0):
        block.rng = default_rng(seed)
        assert calls(block) == calls(noisy, default_rng(seed))


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda rng: rng.seed(0), "seeds"),
        (lambda rng: rng.get_state(), "state"),
        (lambda rng: default_rng(rng).spawn(1), "spawns"),
        pytest.param(lambda rng: rng.shuffle([1, 2]), "value", marks=pytest.mark.nightly),
        pytest.param(lambda rng: rng.shuffle(np.arange(2)), "value", marks=pytest.mark.nightly),
        (lambda rng: rng.bytes(1), "value"),
        (lambda rng: default_rng(np.random.default_rng(0)), "NumPy"),
    ],
)
def test_what_cannot_be_traced_runs_eagerly(use, reason):
    def function(x, rng):
        use(rng)
        return noisy(x, rng)

    with pytest.warns(RuntimeWarning, match=reason):
        assert calls(ng.jit(function), RandomState(1)) == calls(function, RandomState(1))


@pytest.mark.nightly
def test_steps_in_python_draw_the_same():
    def reading(x, rng):
        return ng.scan(lambda carry, row: (carry, ng.jit(noisy)(row, rng) + float(row)), 0, x)[1]

    with pytest.warns(RuntimeWarning, match="step by step"):
        assert calls(reading, default_rng(0)) == calls(scanned, default_rng(0))


@pytest.mark.nightly
@pytest.mark.parametrize("wrap", [ng.checkpoint, ng.vmap, lambda f: ng.jit(ng.checkpoint(f), strict=True)])
def test_derivatives_see_the_numbers_of_the_forward_pass(wrap):
    rng, ones = default_rng(0), ng.ones(4)
    function = wrap(lambda scale: rng.normal(0, scale) ** 2)
    for _ in range(2):
        out, pullback = ng.vjp(function, ones)
        np.testing.assert_allclose(pullback(ones)[0], 2 * out, rtol=1e-6)
    out, tangent = ng.jvp(function, (ones,), (ones,))
    np.testing.assert_allclose(tangent, 2 * out, rtol=1e-6)
