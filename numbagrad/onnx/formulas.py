"""Finds how a number follows from the sizes of the arrays that the model has at hand.

Python's arithmetic on sizes leaves no trace but its results. So a formula is chosen from a few simple families, with
far fewer unknowns than there are recordings, and must give the number in every one of them. Where a formula has steps
or a corner, the function is also recorded on both sides of those.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from operator import add, floordiv, mod, mul, pow, sub, truediv
from typing import Any

from numbagrad.onnx.programs import ExportError, Formula, NoForm, Varying
from numbagrad.onnx.surveying import Survey, is_general

_LONGEST_STEP = 4096
_MOST_RECORDINGS = 250  # beyond the survey's first
_MULTIPLES = 4096  # among which a ratio's rounding shows, if it ever does
_NEAREST = 16  # of the sizes at hand, those that may be combined: the first few, which are the inputs', and the latest


class Resurveyed(Exception):
    """The survey has other recordings now, so that translation must start again."""


def _value(term: Any, k: int) -> Any:
    """In the recording `k`."""
    if type(term) is Formula:
        return term.function(*[_value(each, k) for each in term.arguments])
    return term.values[k] if type(term) is Varying else term


def _apply(function: Callable[..., Any], *arguments: Any) -> Any:
    """Without the steps that change nothing."""
    if (function, arguments[-1]) in ((add, 0), (mul, 1), (floordiv, 1)):
        return arguments[0]
    return Formula(function, arguments)


def _line(term: Any, slope: Any, offset: Any) -> Any:
    return _apply(add, _apply(mul, term, slope), offset)


def _combinations(sizes: Sequence[Varying]) -> Iterator[Any]:
    few = sizes if len(sizes) <= _NEAREST else [*sizes[: _NEAREST // 4], *sizes[-3 * _NEAREST // 4 :]]
    for a, b in itertools.combinations_with_replacement(few, 2):
        yield from (Formula(function, (a, b)) for function in (mul, add, sub, min, max))
    for a, b, c in itertools.combinations_with_replacement(few, 3):
        yield from (Formula(function, (Formula(function, (a, b)), c)) for function in (mul, add))
    for a, b, shift in itertools.product(few, few, (-1, 1)):
        yield Formula(mul, (a, Formula(add, (b, shift))))


@functools.cache
def _misrounded(ratio: Fraction) -> set[int]:
    """The first sizes whose product with the `ratio` is whole, but too small or too great in floats: 45 for 1.4."""
    rise, run = ratio.as_integer_ratio()
    first: dict[tuple[int, bool], int] = {}
    for k in range(1, _MULTIPLES if rise else 0):
        n = k * run
        for way, product in enumerate((n * (rise / run), n / (run / rise), n * (1 / run) * rise)):
            if product != k * rise:
                first.setdefault((way, product > k * rise), n)
    return set(first.values())


class _Search:
    def __init__(self, number: Varying, sizes: Sequence[Varying], survey: Survey) -> None:
        self._number, self._sizes, self._survey = number, sizes, survey
        self._general = [k for k, point in enumerate(survey.points) if is_general(point)]
        self._axes = {survey.size_of(axis): axis for axis in survey.base}

    def holds(self, formula: Any, k: int) -> bool:
        try:
            got, wanted = _value(formula, k), self._number.values[k]
        except (ArithmeticError, ValueError):
            return False
        return got == wanted or (type(got) is float and math.isclose(got, wanted, rel_tol=1e-11))

    def found(self) -> Any:
        values = [self._number.values[k] for k in self._general]
        if len(set(values)) == 1:
            return values[0]
        if all(map(math.isfinite, values)):
            is_whole = all(value == int(value) for value in values)
            for formula in itertools.chain(self._of_integers() if is_whole else (), self._of_floats()):
                if all(self.holds(formula, k) for k in self._general):
                    return formula
        raise NoForm("gets a number for which no formula was found", self._number)

    def _ends(self) -> tuple[int, int]:
        """The recordings with the least and the greatest value."""
        return min(self._general, key=self._number.values.__getitem__), max(
            self._general, key=self._number.values.__getitem__
        )

    def _of_integers(self) -> Iterator[Any]:
        yield from self._lines(self._sizes)
        yield from self._lines(_combinations(self._sizes))
        for size in self._sizes:
            pairs = sorted({(size.values[k], int(self._number.values[k])) for k in self._general})
            if len(pairs) == len(dict(pairs)) > 3:
                yield from (Formula(mod, (pairs[-1][1] - k, size)) for k in (0, pairs[-1][0]))  # as `roll` has
                yield from self._corner(size, pairs)
                for slope in (0, 1, -1):
                    yield from self._staircase(size, slope, [(x, y - slope * x) for x, y in pairs])

    def _lines(self, terms: Any) -> Iterator[Any]:
        (low, high), values = self._ends(), self._number.values
        has_proof = len({values[k] for k in self._general}) > 2  # any line goes through two points
        for term in terms:
            if run := _value(term, high) - _value(term, low):
                rise, divisor = Fraction(int(values[high] - values[low]), run).as_integer_ratio()
                offset = int(values[low]) * divisor - rise * _value(term, low)
                is_exact = all(rise * _value(term, k) + offset == values[k] * divisor for k in self._general)
                if is_exact and (has_proof or (rise, divisor, offset) == (1, 1, 0)):
                    yield _apply(floordiv, _line(term, rise, offset), divisor)

    def _corner(self, size: Varying, pairs: list[tuple[int, int]]) -> Iterator[Any]:
        """Such as `min(n, 512)`."""
        for (_, limit), function, slope in itertools.product((pairs[0], pairs[-1]), (min, max), (1, -1)):
            offsets = [y - slope * x for x, y in pairs if y != limit]
            formula = Formula(function, (_line(size, slope, offsets[0]), limit))
            if all(self.holds(formula, k) for k in self._general):
                corner = (limit - offsets[0]) * slope
                if self._is_confirmed(size, range(corner - 2, corner + 3), len(offsets) > 1):
                    yield formula

    def _staircase(self, size: Varying, slope: int, pairs: list[tuple[int, int]]) -> Iterator[Any]:
        """`slope * n + height * ((rise * n + shift) // run) + offset`, such as `n // 2` or `-n % 8`."""
        (first, offset), (last, top) = pairs[0], pairs[-1]
        if not (height := math.gcd(*(y - offset for _, y in pairs))) or top == offset:
            return
        height = height if top > offset else -height
        steps = [(x, (y - offset) // height) for x, y in pairs]
        for run in range(2, min(last, _LONGEST_STEP) + 1):
            rise = max(1, round(steps[-1][1] * run / (last - first)))
            if rise > 1 and run > 8 and run.bit_count() > 1:
                continue  # as in `int(0.29 * n)`, whose rounding no integers follow
            rests = [run * y - rise * x for x, y in steps]
            if not (shifts := range(max(rests), min(rests) + run)):
                continue
            shift = shifts[len(shifts) // 2]
            edges = [-((shift - run * step) // rise) for step in (1, 2, max(1, steps[-1][1]))]
            alike = math.gcd(run, *(rise * (x - first) for x, _ in steps))  # shifts, if `n` is always even, say
            # Only at these does `int(1.4 * n)` differ from `7 * n // 5`.
            ratio = Fraction(rise, run)
            doubtful = sorted(_misrounded(ratio) | _misrounded(abs(slope + height * ratio)))
            if doubtful and size not in self._axes:
                return
            edges += [-((shift - run * ((rise * n + shift) // run + k)) // rise) for n in doubtful for k in (0, 1)]
            telling = [edge + k for edge in edges for k in (-1, 0)] + [n + k for n in doubtful for k in (-1, 0, 1)]
            if self._is_confirmed(size, telling, len(shifts) == alike):
                stairs = _line(Formula(floordiv, (_line(size, rise, shift), run)), height, offset)
                yield Formula(add, (stairs, _apply(mul, size, slope))) if slope else stairs
            return

    def _is_confirmed(self, size: Varying, telling: Sequence[int], is_unique: bool) -> bool:
        """Record at the `telling` sizes if `size` is a dynamic axis, and then at any, until one formula is left."""
        survey = self._survey
        if len(survey.points) - survey.first_count > _MOST_RECORDINGS:
            return is_unique and size not in self._axes
        if size in self._axes and sum(survey.add({**survey.base, self._axes[size]: n}) for n in telling if n > 1):
            raise Resurveyed
        if not is_unique and survey.add_any(survey.axes_of(size)):
            raise Resurveyed
        return is_unique

    def _of_floats(self) -> Iterator[Any]:
        """Such as `1 / sqrt(n)`, or the ratio of two sizes."""
        (low, high), values = self._ends(), self._number.values
        if len({values[k] for k in self._general}) < 3:
            return
        shifted = [_apply(add, size, shift) for shift in (0, -1, 1) for size in self._sizes]
        products = [Formula(mul, pair) for pair in itertools.combinations_with_replacement(self._sizes, 2)]
        powers = (Formula(pow, (x, power)) for power in (1.0, -1.0, 0.5, -0.5) for x in (*shifted, *products))
        logarithms = (Formula(math.log, (x,)) for x in shifted)
        ratios = (Formula(truediv, pair) for pair in itertools.permutations(shifted, 2))
        for term in itertools.chain(powers, logarithms, ratios, _combinations(self._sizes)):
            try:
                start, stop = float(_value(term, low)), float(_value(term, high))
                yield _line(_apply(pow, term, 1.0), values[high] / stop, 0)
                slope = (values[high] - values[low]) / (stop - start)
                yield _line(_apply(pow, term, 1.0), slope, values[low] - slope * start)
            except (ArithmeticError, ValueError, TypeError):  # a root of a negative number is complex
                continue


def formula_for(number: Varying, sizes: Sequence[Varying], survey: Survey) -> Any:
    """In terms of the `sizes`, of which the earlier are preferred. It may be one of them, or a constant."""
    search = _Search(number, sizes, survey)
    formula = search.found()
    for k, point in enumerate(survey.points):
        if not search.holds(formula, k):  # at a size of 0 or 1, as all others have been tried
            survey.set_apart(point, ExportError())
            raise Resurveyed
    return formula
