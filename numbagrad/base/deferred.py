"""Python numbers that are not known while a function is traced.

They are its float arguments, and sizes that depend on data, such as the length of `x[mask]`.
Arithmetic on them is put off until the compiled function runs. Anything else needs the value, and
raises `NeedsValue`, so code that was not written with them in mind cannot get a wrong answer.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

from numbagrad.base.modes import modes


class NeedsValue(BaseException):
    """Python asked for a value that a trace does not have. No Exception, so user code lets it pass."""

    def __init__(self, reason: str, wanted: Deferred | None = None) -> None:
        super().__init__(reason)
        self.wanted = wanted
        if modes.tracer is not None:
            modes.tracer.failure = self  # in case a bare `except` swallows it


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Any], ...]:
    def apply(a: Any, b: Any) -> Any:
        kinds = {number.kind if type(number) is Deferred else type(number) for number in (a, b)}
        if not kinds <= {bool, int, float}:
            return NotImplemented
        return Deferred(float if float in kinds or function is operator.truediv else int, function, (a, b))

    return apply, lambda a, b: apply(b, a)


class Deferred:
    """`function(*arguments)`, an int or a float. With no function, its value is supplied from outside."""

    __slots__ = ("_sources", "arguments", "function", "kind")
    __array_ufunc__ = None

    def __init__(self, kind: type, function: Callable[..., Any] | None = None, arguments: tuple[Any, ...] = ()) -> None:
        self.kind, self.function, self.arguments = kind, function, arguments
        self._sources = {id(source): source for each in unknowns(arguments) for source in each.sources()}

    def sources(self) -> Iterable[Deferred]:
        """Those that it is worked out from, and that are not worked out from others."""
        return self._sources.values() if self.arguments else (self,)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind  # so that `isinstance(rate, float)` holds in a traced function too

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)

    def __neg__(self) -> Deferred:
        return Deferred(self.kind, operator.neg, (self,))

    def __pos__(self) -> Deferred:
        return self

    def __abs__(self) -> Deferred:
        return Deferred(self.kind, abs, (self,))

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is int and self.kind is float:
            return Deferred(float, operator.pow, (self, exponent))
        return self._needs_value(exponent)  # the type of other powers depends on the values

    def _needs_value(self, *others: Any, **_: Any) -> Any:
        if any(hasattr(type(other), "_layout") for other in others):
            return NotImplemented  # one of our arrays takes over
        raise NeedsValue("it reads a size that depends on data" if self.kind is int else "it reads a float", self)

    __bool__ = __int__ = __index__ = __float__ = __complex__ = __array__ = _needs_value
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __rpow__ = __divmod__ = __rdivmod__ = _needs_value
    __round__ = __trunc__ = __floor__ = __ceil__ = __hash__ = _needs_value
    __str__ = __repr__ = __format__ = __reduce_ex__ = _needs_value

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(self.kind, name):
            self._needs_value()
        raise AttributeError(name)


def unknowns(value: Any) -> Iterator[Deferred]:
    """The Deferred in a number or in nested tuples."""
    if type(value) is Deferred:
        yield value
    elif type(value) is tuple:
        for item in value:
            yield from unknowns(item)


def is_known(value: Any) -> bool:
    if type(value) is not tuple:
        return type(value) is not Deferred
    for item in value:  # noqa: SIM110 (`all` is slow)
        if type(item) is Deferred or (type(item) is tuple and not is_known(item)):
            return False
    return True


def size_from(function: Callable[..., int], *arguments: Any) -> Any:
    """`function(*arguments)`, now if the arguments are known and otherwise later."""
    return function(*arguments) if is_known(arguments) else Deferred(int, function, arguments)


def differ(a: Any, b: Any) -> bool:
    """Whether two sizes are known to differ. Unknown ones are checked again when the operator runs."""
    return type(a) is not Deferred and type(b) is not Deferred and bool(a != b)


def shapes_differ(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are known to differ."""
    return len(first) != len(second) or any(map(differ, first, second))


def sources_of(numbers: Iterable[Deferred]) -> list[Deferred]:
    """The distinct ones, of those that `numbers` are worked out from."""
    return list({id(source): source for number in numbers for source in number.sources()}.values())


def _computed(number: Deferred, arguments: tuple[Any, ...]) -> Any:
    assert number.function is not None
    return number.function(*arguments)


def resolve(value: Any, values: dict[int, Any], make: Callable[[Deferred, tuple[Any, ...]], Any] = _computed) -> Any:
    """`value` with each Deferred replaced by its number. `values` holds those by `id`, and gains what is worked out."""
    if type(value) is tuple:
        return tuple([resolve(item, values, make) for item in value])
    if type(value) is not Deferred:
        return value
    pending = [value]  # not by recursion: a loop in Python can make a long chain
    while pending:
        number = pending[-1]
        if id(number) in values:
            pending.pop()
        elif missing := [each for each in unknowns(number.arguments) if id(each) not in values]:
            pending += missing
        else:
            values[id(number)] = make(number, resolve(number.arguments, values, make))
    return values[id(value)]


def _rebuilt(number: Deferred, arguments: tuple[Any, ...]) -> Any:
    if list(map(id, unknowns(arguments))) == list(map(id, unknowns(number.arguments))):
        return number
    return _computed(number, arguments) if is_known(arguments) else Deferred(number.kind, number.function, arguments)


def substitute(value: Any, values: dict[int, Any]) -> Any:
    """Like `resolve`, but the `values` may be Deferred themselves, and a source that has none stays as it is."""
    return resolve(value, values, _rebuilt)
