"""Writes instructions. Pure ones are folded, shared, and moved out of loops as they are written."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from numba.core import types

from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.resolution import resolved_for_numbers
from numbagrad.user.compiler.ssa.ir import (
    BOOL,
    FALSE,
    INDEX,
    MEMORY,
    ONE,
    TRUE,
    ZERO,
    Freedoms,
    Operation,
    Region,
    SsaValue,
    constant,
    is_scalar,
)

PURE = frozenset("apply cast select detach attach wrap stretch table size overlap".split())
_CHEAP = frozenset(
    """add sub mul truediv floordiv neg pos abs min max minimum maximum fmin fmax lt le gt ge eq ne and_ or_ xor not_
    invert lshift rshift logical_and logical_or floor ceil trunc round sign copysign square real imag conj complex cast
    isnan isinf isfinite signbit value safe_multiply""".split()
)
_FOLDED = frozenset("add sub mul min max lt le gt ge eq ne and_ or_ not_ neg".split())
_MAX_SPECULATED = 3  # instructions of a branch that become a `select`

_NONE = Freedoms()
Index = SsaValue | int
LoopBody = Callable[[SsaValue, list[SsaValue]], Sequence[SsaValue]]


def can_raise(instruction: Operation) -> bool:
    """Of a pure instruction, which then stays under the conditions that the user put around it."""
    if instruction.kind != "apply" or all(isinstance(each.type, types.Float) for each in instruction.arguments):
        return False
    name = name_of(instruction.detail)
    return name not in _CHEAP or (name == "truediv" and isinstance(instruction.results[0].type, types.Complex))


def is_cheap(instruction: Operation) -> bool:
    """Pure, and quicker to compute than to fetch from memory."""
    if instruction.kind != "apply":
        return instruction.kind in PURE
    name, kind = name_of(instruction.detail), instruction.arguments[0].type
    return not (name == "abs" and isinstance(kind, types.Complex)) and (
        name in _CHEAP or (name == "mod" and isinstance(kind, types.Integer))
    )


def _value(x: Index) -> SsaValue:
    return x if isinstance(x, SsaValue) else constant(x)


class Builder:
    def __init__(self, region: Region) -> None:
        self.region, self.location = region, ""

    @contextmanager
    def at(self, region: Region) -> Iterator[Region]:
        """Write at the end of a region. If that is an enclosing one, this comes before what is being written."""
        earlier, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = earlier

    def nested(self, is_loop: bool = False) -> Any:
        return self.at(Region(self.region, is_loop))

    def emit(
        self,
        kind: str,
        arguments: Sequence[SsaValue],
        results: Sequence[Any] = (),
        detail: Any = None,
        regions: Any = (),
    ) -> list[SsaValue]:
        """`results` are types."""
        made = Operation(kind, list(arguments), detail, self.location, regions)
        made.results = [SsaValue(each, self.region, made) for each in results]
        self.region.instructions.append(made)
        return list(made.results)

    def _earlier(self, key: Any) -> Any:
        region: Region | None = self.region
        while region is not None and key not in region.computed:
            region = region.parent
        return region and region.computed[key]

    def pure(self, kind: str, arguments: Sequence[SsaValue], result: Any, detail: Any = None) -> SsaValue:
        key = kind, result, id(detail) if kind == "table" else detail, *arguments
        if (found := self._earlier(key)) is not None:
            return found
        made = Operation(kind, list(arguments), detail, self.location)
        made.results = [value := SsaValue(result, self.region, made)]
        depth = max((each.region.depth for each in arguments if not each.is_constant), default=0)
        region = self.region
        while region.parent is not None and region.depth > depth and not can_raise(made):
            value.region, region = region.parent if region.is_loop else value.region, region.parent
        value.region.instructions.append(made)
        value.region.computed[key] = value
        return value

    # Numbers

    def apply(self, function: Any, *given: Index) -> SsaValue:
        """With Numba's own conversions of the arguments."""
        arguments = list(map(_value, given))
        _, signature = resolved_for_numbers(function, tuple([each.type for each in arguments]))
        if signature.pysig is None:  # an overload takes them as they come
            arguments = [self.cast(each, kind) for each, kind in zip(arguments, signature.args, strict=True)]
        result = types.unliteral(signature.return_type)
        is_exact = all(each in (INDEX, BOOL) for each in (result, *(x.type for x in arguments)))
        if is_exact and name_of(function) in _FOLDED and (folded := self._folded(function, arguments, result)):
            return folded
        return self.pure("apply", arguments, result, function)

    def _folded(self, function: Any, arguments: list[SsaValue], result: Any) -> SsaValue | None:
        if all(each.is_constant for each in arguments) and getattr(function, "__module__", "") != "numpy":
            value = function(*[each.constant for each in arguments])
            return constant(value, result) if -(2**63) <= value < 2**63 else None
        first, last = arguments[0], arguments[-1]
        if function in (operator.add, operator.mul, operator.and_, operator.or_) and first.is_constant:
            return self.apply(function, last, first)
        if function is operator.sub and last.is_constant and last.constant > -(2**63):
            return self.add(first, -last.constant)
        if function is operator.add and last.is_constant and (inner := first.made_by("apply", operator.add)):
            is_small = inner[1].is_constant and abs(inner[1].constant + last.constant) < 2**63
            if is_small and inner[0].type == INDEX:
                return self.add(inner[0], inner[1].constant + last.constant)
        if function is operator.eq and last.is_constant and (choice := first.made_by("select")):
            condition, a, b = choice
            if a.is_constant and b.is_constant:
                return self.select(condition, constant(a is last, BOOL), constant(b is last, BOOL))
        if first is last and function in (min, max, operator.eq, operator.sub):
            return {operator.eq: TRUE, operator.sub: ZERO}.get(function, first)
        if (function, last) in _NEUTRAL or (function is max and last is ZERO and is_natural(first)):
            return first
        return last if (function, last) in _ABSORBING else None

    def cast(self, x: SsaValue, kind: Any) -> SsaValue:
        kind = types.unliteral(kind)
        if x.type == kind:
            return x
        if x.is_constant and isinstance(x.constant, int) and isinstance(x.type, types.Integer | types.Boolean):
            fits = isinstance(kind, types.Integer) and kind.minval <= x.constant <= kind.maxval
            if fits or kind in (BOOL, types.float64):
                return constant(x.constant, kind)
        return self.pure("cast", [x], kind)

    def select(self, condition: SsaValue, a: Index, b: Index) -> SsaValue:
        a, b = _value(a), _value(b)
        if condition.is_constant or a is b:
            return a if condition.constant else b
        if (a, b) in ((TRUE, FALSE), (FALSE, TRUE)):
            return condition if a is TRUE else self.apply(operator.not_, condition)
        return self.pure("select", [condition, a, b], a.type)

    def add(self, *terms: Index) -> SsaValue:
        return reduce(lambda a, b: self.apply(operator.add, a, b), map(_value, terms))

    def sub(self, a: Index, b: Index) -> SsaValue:
        return self.apply(operator.sub, a, b)

    def mul(self, *factors: Index) -> SsaValue:
        return reduce(lambda a, b: self.apply(operator.mul, a, b), map(_value, factors or [1]))

    def equal(self, a: Index, b: Index) -> SsaValue:
        return self.apply(operator.eq, a, b)

    def less(self, a: Index, b: Index) -> SsaValue:
        return self.apply(operator.lt, a, b)

    def all(self, *conditions: SsaValue) -> SsaValue:
        return reduce(lambda a, b: self.apply(operator.and_, a, b), conditions, TRUE)

    def any(self, *conditions: SsaValue) -> SsaValue:
        return reduce(lambda a, b: self.apply(operator.or_, a, b), conditions, FALSE)

    # Memory

    def wrap(self, index: SsaValue, size: SsaValue) -> SsaValue:
        if is_natural(index):
            return index
        return self.add(size, index) if index.is_constant else self.pure("wrap", [index, size], INDEX)

    def bounds(self, index: SsaValue, size: SsaValue) -> None:
        is_inside = index.is_constant and size.is_constant and 0 <= index.constant < size.constant
        if not is_inside and self._earlier(key := ("bounds", index, size)) is None:
            self.emit("bounds", [index, size])
            self.region.computed[key] = TRUE

    def check(self, condition: SsaValue, error: type[BaseException], message: str) -> None:
        if condition is not TRUE:
            self.emit("check", [condition], detail=(error, message))

    def size(self, memory: SsaValue) -> SsaValue:
        return (memory.made_by("allocate") or [self.pure("size", [memory], INDEX)])[0]

    def allocate(self, size: SsaValue) -> SsaValue:
        return self.emit("allocate", [size], [MEMORY])[0]

    def load(self, memory: SsaValue, offset: Index, kind: Any) -> SsaValue:
        return self.emit("load", [memory, _value(offset)], [kind])[0]

    def store(self, memory: SsaValue, offset: Index, value: SsaValue) -> None:
        self.emit("store", [memory, _value(offset), value])

    # Control

    def branch(
        self, condition: SsaValue, then: Callable[[], Any], otherwise: Callable[[], Any] = list
    ) -> list[SsaValue]:
        """Each function writes a branch, and returns the Values that it yields, if any."""
        if condition.is_constant:
            return list((then if condition.constant else otherwise)() or ())
        regions = []
        for write in (then, otherwise):
            with self.nested() as region:
                region.yields = list(write() or ())
            regions.append(region)
        return self.close_branch(condition, *regions)

    def close_branch(self, condition: SsaValue, first: Region, second: Region) -> list[SsaValue]:
        pairs = list(zip(first.yields, second.yields, strict=True))
        differing = list(dict.fromkeys((a, b) for a, b in pairs if a is not b))
        if _can_speculate(first) and _can_speculate(second) and all(is_scalar(a.type) for a, _ in differing):
            for each in (*first.instructions, *second.instructions):
                each.results[0].region = self.region
                self.region.instructions.append(each)
            return [self.select(condition, a, b) for a, b in pairs]
        first.yields, second.yields = [a for a, _ in differing], [b for _, b in differing]
        results = self.emit("if", [condition], [a.type for a, _ in differing], regions=(first, second))
        merged = dict(zip(differing, results, strict=True))
        return [merged.get((a, b), a) for a, b in pairs]

    def loop(
        self, count: SsaValue, initial: Sequence[SsaValue], body: LoopBody, detail: Freedoms = _NONE
    ) -> list[SsaValue]:
        """`count` is not negative. It returns the number of iterations, and the final values."""
        with self.nested(is_loop=True) as region:
            index, *carried = [region.add_parameter(kind) for kind in (INDEX, *(each.type for each in initial))]
            region.yields = list(body(index, carried))
        return self.close_loop(count, initial, region, detail)

    def close_loop(
        self, count: SsaValue, initial: Sequence[SsaValue], region: Region, detail: Freedoms = _NONE
    ) -> list[SsaValue]:
        kinds = [each.type for each in region.parameters]
        trips, *final = self.emit("loop", [count, *initial], kinds, detail, (region,))
        return [count if region.yields[0] is TRUE else trips, *final]

    @contextmanager
    def counted(self, count: SsaValue) -> Iterator[SsaValue]:
        """A loop that carries nothing, and its index."""
        with self.nested(is_loop=True) as region:
            region.yields = [TRUE]
            yield region.add_parameter(INDEX)
        self.close_loop(count, [], region)


_NEUTRAL = {(operator.add, ZERO), (operator.mul, ONE), (operator.and_, TRUE), (operator.or_, FALSE)}
_ABSORBING = {(operator.mul, ZERO), (operator.and_, FALSE), (operator.or_, TRUE)}


def is_natural(x: SsaValue) -> bool:
    """Whether it is known not to be negative."""
    if x.is_constant:
        return x.constant >= 0
    is_index = x.region.is_loop and x is x.region.parameters[0]
    terms = x.made_by("apply", operator.add)
    if terms and x.type == INDEX and terms[1].is_constant and 0 <= terms[1].constant < 2**31:
        return terms[0].type == INDEX and is_natural(terms[0])
    return is_index or x in x.region.computed or ZERO in x.made_by("apply", max)


def mark_natural(x: SsaValue) -> SsaValue:
    """For an array's size."""
    if not x.is_constant:
        x.region.computed[x] = TRUE
    return x


def _can_speculate(region: Region) -> bool:
    return len(region.instructions) <= _MAX_SPECULATED and all(
        is_cheap(each) and not can_raise(each) and is_scalar(each.results[0].type) for each in region.instructions
    )
