"""The kernels of the distributions that take an unknown number of steps for each element.

The lanes of a vector loop until all are done, and each keeps its own first result. So no number depends on which
elements share a vector.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from numbagrad.base.dtypes import float64, int64, uint64
from numbagrad.kernels.maths.elementary import polynomial
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.randomness import random_bits, unit_normal, unit_uniform
from numbagrad.kernels.scalar import atan, clip, exp, expm1, floor, log, log1p, maximum, minimum, sqrt, tan
from numbagrad.kernels.values import Value, all_lanes, builder, constant, select

LARGE_MEAN = 10  # from here on, rejection is both valid and quicker than inversion
_MOST_STEPS = 200  # more attempts, or a greater count at a small mean, are rarer than 1 in 10**20
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)  # exact to 14 places from 10 on

Attempt = tuple[Value, Value]  # whether it is accepted, and the candidate


def _until_done(step: Callable[..., Sequence[Value]], most: int, *first: Value) -> list[Value]:
    """Emit a loop of `state = step(index, *state)`, at most `most` times. The state starts with `is_done`."""
    emit, lanes = builder(), max(value.lanes for value in first)
    initial = [constant(0, int64), *(value.spread(lanes) for value in first)]
    before, test, body, after = emit.block, *(emit.append_basic_block() for _ in range(3))
    emit.branch(test)
    emit.position_at_end(test)
    index, *state = carried = [value.like(emit.phi(value.ir.type)) for value in initial]
    emit.cbranch(((index < most) & ~all_lanes(state[0])).ir, body, after)
    emit.position_at_end(body)
    for phi, start, following in zip(carried, initial, [index + 1, *step(index, *state)], strict=True):
        phi.ir.add_incoming(start.ir, before)
        phi.ir.add_incoming(following.ir, emit.block)
    emit.branch(test)
    emit.position_at_end(after)
    return state


def _first_accepted(attempt: Callable[[Value], Attempt], most: int, is_done: Value, found: Value) -> Value:
    """`found` stays where `is_done` holds already, or no attempt is accepted."""

    def step(index: Value, is_done: Value, found: Value) -> list[Value]:
        is_accepted, candidate = attempt(index)
        return [is_done | is_accepted, select(is_accepted & ~is_done, candidate, found)]

    return _until_done(step, most, is_done, found)[1]


def _uniform(key: Value, position: Value) -> Value:
    return unit_uniform(random_bits(key, position.cast(uint64)), dtype=float64, precision=52)


def _widest(*values: Value) -> list[Value]:
    return [value.spread(max(each.lanes for each in values)) for value in values]


def _rejection(attempt: Callable[[Value, Value], Attempt], key: Value, is_done: Value, found: Value) -> Value:
    """Each attempt gets two uniform numbers, from the element's own `key`."""
    key, is_done, found = _widest(key, is_done, found)
    return _first_accepted(
        lambda index: attempt(_uniform(key, 2 * index + 1), _uniform(key, 2 * index + 2)), _MOST_STEPS, is_done, found
    )


@primitive
def gamma_from_one_up(shape: Value, position: Value, *keys: Value) -> Value:
    """Marsaglia and Tsang's method. The attempts go through the pairs of `keys` from the last, as seeds have it."""
    shape, position, *_ = _widest(shape, position, *keys)
    centre = shape - 1 / 3
    scale = 1 / sqrt(9 * centre)

    def attempt(index: Value) -> Attempt:
        pair = keys[-2:]
        for number, k in enumerate(range(len(keys) - 4, -1, -2), 1):
            pair = tuple(select(index == number, *each) for each in zip(keys[k : k + 2], pair, strict=True))
        noise = unit_normal(random_bits(pair[0], position), random_bits(pair[0], position + 1), dtype=float64)
        root = 1 + scale * noise
        cube = root * (root * root)
        return log(_uniform(pair[1], position)) < 0.5 * noise * noise + centre * (1 - cube + log(cube)), centre * cube

    return _first_accepted(attempt, len(keys) // 2, shape != shape, shape)


def _inversion(draw: Value, chance_of_none: Value, growth: Value, decline: Value | float) -> Value:
    """A count, where that of `k + 1` is `(growth - decline * k) / (k + 1)` times as likely as that of `k`."""

    def step(_: Value, is_done: Value, count: Value, left: Value, term: Value) -> list[Value]:
        term = term * (growth - decline * count) / (count + 1)
        return [is_done | ~(left - term > 0), select(is_done, count, count + 1), left - term, term]

    left = draw - chance_of_none
    return _until_done(step, _MOST_STEPS, ~(left > 0), constant(0, float64), left, chance_of_none)[1]


def _log_poisson(count: Value, mean: Value, excess: Value) -> Value:
    """The logarithm of the probability of `count`, which is `mean + excess`, without the terms that would cancel."""
    rest = 0.5 * log(2 * math.pi * count) + polynomial(1 / (count * count), _STIRLING) / count
    for k in range(1, 10):
        rest = select(count == k, math.lgamma(k + 1) - k * math.log(k) + k, rest)
    return select(count == 0, -mean, excess - count * log1p(excess / mean) - rest)


def _proposal(draw: Value, tail: Value, width: Value, centre: Value) -> tuple[Value, Value]:
    """Hörmann's transformation of a uniform number: a count, and the transformation's slope there."""
    offset = draw - 0.5
    margin = 0.5 - abs(offset)
    return floor((2 * tail / margin + width) * offset + centre), tail / (margin * margin) + width


@primitive
def poisson_by_inversion(draw: Value, mean: Value) -> Value:
    """For a mean below `LARGE_MEAN`, and else 0."""
    mean = select(mean < LARGE_MEAN, mean, 0)
    return _inversion(draw, exp(-mean), mean, 0.0)


@primitive
def poisson_attempt(draw: Value, threshold: Value, mean: Value) -> Value:
    """Hörmann's transformed rejection, for a large mean: a count, or -1."""
    width = 0.931 + 2.53 * sqrt(mean)
    count, slope = _proposal(draw, 0.02483 * width - 0.059, width, mean + 0.43)
    height = log(threshold * (1.1239 + 1.1328 / (width - 3.4)) / slope)
    return select((count >= 0) & (height <= _log_poisson(count, mean, count - mean)), count, -1)


@primitive
def poisson_count(key: Value, mean: Value) -> Value:
    def attempt(draw: Value, threshold: Value) -> Attempt:
        count = poisson_attempt(draw, threshold, mean)
        return count >= 0, count

    small = poisson_by_inversion(_uniform(key, constant(0, uint64)), mean)
    return _rejection(attempt, key, ~(mean >= LARGE_MEAN), small)


@primitive
def binomial_count(key: Value, trials: Value, p: Value) -> Value:
    """Counts the rarer outcome: by inversion, or at a large mean by Hörmann's transformed rejection."""
    n, chance = trials.cast(float64), minimum(p, 1 - p)
    mean, odds = n * chance, chance / (1 - chance)
    is_small, deviation = ~(mean >= LARGE_MEAN), sqrt(mean * (1 - chance))
    width = 1.15 + 2.53 * deviation

    def log_weight(count: Value) -> Value:
        return _log_poisson(count, mean, count - mean) + _log_poisson(n - count, n - mean, mean - count)

    def attempt(draw: Value, threshold: Value) -> Attempt:
        count, slope = _proposal(draw, 0.0248 * width - 0.0873 + 0.01 * chance, width, mean + 0.5)
        height = log(threshold * (2.83 + 5.1 / width) * deviation / slope)
        return (count >= 0) & (count <= n) & (height <= log_weight(count) - at_mode), count

    at_mode = log_weight(floor(mean + chance))
    chance_of_none = select(is_small, exp(n * log1p(-chance)), 1)
    small = _inversion(_uniform(key, constant(0, uint64)), chance_of_none, n * odds, odds)
    count = minimum(_rejection(attempt, key, is_small, small).cast(int64), trials)
    return select(p > 0.5, trials - count, count)


@primitive
def hypergeometric_count(key: Value, good: Value, bad: Value, taken: Value) -> Value:
    """Stadlober's ratio of uniforms. A count weighs as its table does, of good and bad by taken and left."""
    total = maximum(good + bad, 1)
    left, mean = good + bad - taken, good * taken / total
    variance = mean * (bad / total) * left / maximum(total - 1, 1)
    width = math.sqrt(8 / math.e) * sqrt(variance + 0.5) + (3 - math.sqrt(12 / math.e))

    def log_weight(count: Value) -> Value:
        excess = count - mean
        return (
            _log_poisson(count, mean, excess)
            + _log_poisson(good - count, good * left / total, -excess)
            + _log_poisson(taken - count, bad * taken / total, -excess)
            + _log_poisson(bad - taken + count, bad * left / total, excess)
        )

    def attempt(draw: Value, threshold: Value) -> Attempt:
        count = floor(mean + 0.5 + width * (draw - 0.5) / threshold)
        is_possible = (count >= least) & (count <= most)
        return is_possible & (2 * log(threshold) <= log_weight(count) - at_mode), count

    least, most = maximum(taken - bad, 0), minimum(good, taken)
    mode = clip(floor((good + 1) * (taken + 1) / (total + 2)), least, most)
    at_mode = log_weight(mode)
    return _rejection(attempt, key, ~(least < most), mode)


@primitive
def zipf_count(key: Value, exponent: Value) -> Value:
    """Devroye's method, for counts that fit int64."""
    rate = exponent - 1
    share, at_one = -expm1(rate * -math.log(2**63)), -expm1(rate * -math.log(2))

    def attempt(draw: Value, threshold: Value) -> Attempt:
        count = floor(exp(-log1p(-draw * share) / rate))
        return threshold * count * -expm1(-rate * log1p(1 / count)) <= at_one, count

    return _rejection(attempt, key, ~(rate < math.inf), constant(1, float64))


@primitive
def von_mises_angle(key: Value, kappa: Value) -> Value:
    """Best and Fisher's method, in tangents of half the angle, which are accurate for any concentration."""
    least = 0.5 + 0.5 / (sqrt(1 + 4 * kappa * kappa) + 2 * kappa)
    spread = sqrt(least / (least + 2 * kappa))

    def attempt(draw: Value, threshold: Value) -> Attempt:
        tangent = spread * tan(math.pi * (draw - 0.5))
        height = least + 2 * kappa * tangent * tangent / (1 + tangent * tangent)
        return threshold <= height * exp(1 - height), 2 * atan(tangent)

    return _rejection(attempt, key, ~(kappa < math.inf), constant(0, float64))
