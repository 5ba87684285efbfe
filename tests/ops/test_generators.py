"""`Generator` and `RandomState` as streams: their seeds, their copies, and NumPy's spellings."""

import copy
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats

import numbagrad as ng
from numbagrad.random import Generator, RandomState, default_rng

each_kind = pytest.mark.parametrize("make", [default_rng, RandomState])


def draw(rng):
    return rng.random(4).tolist()


@each_kind
def test_streams_leave_each_other_alone(make):
    alone, rng, other = make(1), make(1), make(2)
    wanted = [draw(alone) for _ in range(3)]
    for numbers in wanted:
        draw(other), draw(ng.random)
        state = ng.random.get_state()
        assert draw(rng) == numbers
        assert ng.random.get_state() == state
    assert wanted[0] != wanted[1]


def test_an_error_gives_the_global_stream_back():
    with pytest.raises(ValueError, match="scale"):
        default_rng(0).exponential(-1)
    ng.random.seed(4)
    assert draw(ng.random) == draw(RandomState(4)) != draw(default_rng(4))
    ng.random.seed([4, 5])
    assert draw(ng.random) == draw(RandomState([4, 5]))


@each_kind
def test_kinds_of_seed(make):
    seeds = [None, None, 0, 1, 12, [1, 2], [2, 1], 2**200, np.random.SeedSequence(3), np.random.RandomState(3)]
    assert len({tuple(draw(make(seed))) for seed in seeds}) == len(seeds)
    for alike in ([np.uint8(7), 7, ng.array(7)], [(1, 2), np.array([1, 2]), range(1, 3)]):
        assert len({tuple(draw(make(seed))) for seed in alike}) == 1
    assert draw(make(np.random.default_rng(1))) == draw(make(np.random.PCG64(1)))
    for seed, error in [(-1, ValueError), ([1, -1], ValueError), (0.5, TypeError), ("1", TypeError)]:
        with pytest.raises(error, match="seed"):
            make(seed)


def test_a_generator_as_a_seed_shares_its_stream():
    rng, legacy, twin = default_rng(0), RandomState(0), RandomState(0)
    assert default_rng(rng) is rng
    assert [draw(default_rng(legacy)), draw(legacy)] == [draw(twin), draw(twin)]


def test_near_seeds_and_children_are_unrelated():
    rngs = [*map(default_rng, range(20)), *default_rng(0).spawn(20)]
    draws = np.array([[draw(rng) for _ in range(50)] for rng in rngs]).reshape(40, 200)
    assert len({tuple(row) for row in draws.reshape(-1, 4)}) == 2000
    correlations = np.corrcoef(draws)[np.triu_indices(40, 1)]
    assert scipy.stats.kstest(correlations * 200**0.5, "norm").pvalue > 0.001


def test_children_depend_on_the_seed_and_their_number():
    rng, twin = default_rng(5), default_rng(5)
    first = draw(rng)
    assert [*map(draw, rng.spawn(1) + rng.spawn(2))] == [*map(draw, twin.spawn(3))]
    assert draw(twin) == first


@each_kind
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda rng: pickle.loads(pickle.dumps(rng))])
def test_copies_go_on_from_the_same_place(make, duplicate):
    draw(rng := make())
    default_rng(rng).spawn(1)
    twin = duplicate(rng)
    assert type(twin) is type(rng)
    assert draw(twin) == draw(rng)
    assert draw(default_rng(twin).spawn(1)[0]) == draw(default_rng(rng).spawn(1)[0])


def test_states():
    legacy, rng = RandomState(1), default_rng()
    first, states, later = draw(legacy), (legacy.get_state(), rng.bit_generator.state), (draw(legacy), draw(rng))
    legacy.set_state(states[0])
    rng.bit_generator.state = states[1]
    assert (draw(legacy), draw(rng)) == later
    legacy.seed(1)
    assert draw(legacy) == first
    with pytest.raises(TypeError, match="tuple"):
        legacy.set_state(np.random.RandomState(0).get_state())


def test_threads_share_a_stream_or_have_their_own():
    def draws(rng):
        return [draw(rng) for _ in range(200)]

    with ThreadPoolExecutor(3) as pool:
        shared, own = list(pool.map(draws, [default_rng(0)] * 3)), list(pool.map(draws, map(default_rng, range(3))))
    alone = default_rng(0)
    assert sorted(row for rows in shared for row in rows) == sorted(draw(alone) for _ in range(600))
    assert own == [draws(default_rng(seed)) for seed in range(3)]


@pytest.mark.parametrize("kind", [Generator, RandomState])
def test_methods_have_numpys_parameters(kind):
    for name in (name for name in dir(kind) if name[0] != "_" and callable(getattr(kind, name))):
        ours = inspect.signature(getattr(kind(0), name)).parameters
        assert getattr(kind, name).__doc__
        assert "self" not in ours
        theirs = inspect.signature(getattr(getattr(np.random, kind.__name__)(np.random.PCG64()), name)).parameters
        wanted = [each for each in theirs if each not in ("out", "method", "legacy", "args")]
        assert list(ours)[: len(wanted)] == wanted, name


@pytest.mark.nightly
@pytest.mark.every_device
def test_integers_with_arrays_as_bounds():
    rng = default_rng(0)
    draws = rng.integers([-3, 0, 127], np.array([[-1, 1, 127]]), (300, 3), "int8", True).asnumpy()
    assert [set(column) for column in draws.T] == [{-3, -2, -1}, {0, 1}, {127}]
    assert set(rng.integers(np.array([253], "uint8"), 256, 99, "uint8").tolist()) == {253, 254, 255}
    assert rng.integers(ng.array([2**63 - 1]), 2**63).tolist() == [2**63 - 1]
    assert rng.integers(2**64 - 1, 2**64 - 1, dtype="uint64", endpoint=True) == 2**64 - 1
    assert RandomState(0).randint(1e6, dtype=int).dtype == "int64"


@pytest.mark.nightly
@pytest.mark.parametrize("rng", [default_rng(0), ng.random], ids=["generator", "module"])
def test_shuffling_in_place(rng):
    ng.random.seed(0)
    table = np.arange(60).reshape(20, 3)
    for x in (ng.array(table), table.copy(), table.tolist()):
        assert rng.shuffle(x) is None
        assert sorted(np.asarray(x).tolist()) == table.tolist() != np.asarray(x).tolist()
    rng.shuffle((x := ng.array(table)).T, axis=1)
    assert sorted(x.tolist()) == table.tolist() != x.tolist()
    with pytest.raises(TypeError, match="shuffle"):
        rng.shuffle((1, 2))


@pytest.mark.nightly
def test_permuted_mixes_each_line_apart():
    rng, table = default_rng(0), np.tile(np.arange(3), (600, 1))
    orders, counts = np.unique(rng.permuted(table, axis=1).asnumpy(), axis=0, return_counts=True)
    assert (np.sort(orders) == table[:6]).all()
    assert scipy.stats.chisquare(counts).pvalue > 0.001
    mixed = rng.permuted(table).asnumpy()
    assert (np.bincount(mixed.ravel()).tolist(), set(mixed.sum(1))) == ([600] * 3, set(range(7)))


@pytest.mark.nightly
def test_strings_and_bytes():
    rng, words = default_rng(0), ["a", "b", "c"]
    assert rng.choice(a=words, p=[0, 1, 0]) == "b"
    assert sorted(rng.permutation(x=words)) == sorted(rng.choice(words, 3, replace=False)) == words
    assert sorted(rng.choice([None, {}], 2, False), key=str) == [None, {}]
    assert scipy.stats.chisquare(np.bincount(list(rng.bytes(10_000)), minlength=256)).pvalue > 0.001
    assert rng.bytes(0) == b""
