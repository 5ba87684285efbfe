"""The tables that the library fills, by the names in `names`.

As with Numba's `@overload`, an entry is a selector. It takes the types of a call's arguments, and returns a plain
function for those, or None if it has none.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Selector = Callable[..., Any]

EQUIVALENTS: dict[str, list[Selector]] = {}
JVPS: dict[str, list[Selector]] = {}
VJPS: dict[str, list[Selector]] = {}


def _adding_to(table: dict[str, list[Selector]], names: tuple[str, ...]) -> Callable[[Selector], Selector]:
    def add(selector: Selector) -> Selector:
        for name in names:
            table.setdefault(name, []).append(selector)
        return selector

    return add


def equivalent(*names: str) -> Callable[[Selector], Selector]:
    """The function computes what Numba's does, from simpler ones, and is differentiated in its place."""
    return _adding_to(EQUIVALENTS, names)


def jvp(*names: str) -> Callable[[Selector], Selector]:
    """The function takes the arguments, the result and a tangent for each argument, and gives the result's tangent.

    It is linear in the tangents, so that reverse mode can transpose it. A name such as `linalg.eigh[0]` is for calls
    where only that array of the result is used.
    """
    return _adding_to(JVPS, names)


def vjp(*names: str) -> Callable[[Selector], Selector]:
    """Where that is quicker than the JVP transposed. The selector returns a function for each argument.

    Each takes that argument's adjoint, which it adds to, then the result's adjoint, the result, and the arguments.
    Or it returns one function, which takes all the adjoints first, with None for a constant's.
    """
    return _adding_to(VJPS, names)
