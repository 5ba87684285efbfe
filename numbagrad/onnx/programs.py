"""What export knows of a function: a list of instructions over values that never change.

A function is recorded at several sizes. If the programs differ only in their numbers, they are merged into one, in
which each number that differs is a `Varying`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array, identity
from numbagrad.ops.interchange import on_host

_FEW_ELEMENTS = 8  # in an array that Python has made of sizes, as `array(x.shape)` is


class ExportError(RuntimeError):
    """The function cannot be exported. The message names the operator or the axis, and the cause."""

    __module__ = "numbagrad.onnx"


class NoForm(Exception):
    """Why an instruction cannot be translated. It becomes an ExportError that names the instruction."""


@dataclass(frozen=True, eq=False)
class Wire:
    """An input, a result, or with `data` a constant. A size is an int, a Varying, or None if it depends on data."""

    dtype: DType
    shape: tuple[Any, ...]
    data: Any = None  # an Array; once merged, the list of its elements if those vary


@dataclass(frozen=True)
class Varying:
    """A number that depends on the dynamic axes, by its value in each recording."""

    values: tuple[Any, ...]

    def _refuse(self, *_: object) -> NoReturn:
        raise NoForm("has a setting that ONNX needs to be fixed", self)

    __bool__ = __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


class SizeOf(NamedTuple):
    """A size that depends on data."""

    wire: Wire
    axis: int


class Formula(NamedTuple):
    """`function(*arguments)`, of numbers that the model works out as it runs."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class ListedInstruction(NamedTuple):
    name: str  # in the table of translations
    operands: tuple[Any, ...]  # Wires and numbers
    parameters: dict[str, Any]
    results: tuple[Wire, ...]
    dtypes: tuple[DType, ...] | None  # to which the operands are converted first
    description: str  # for messages: the operator's label, and the user's line


class Listing(NamedTuple):
    """A program, or the body of a loop or a branch, which may use the Wires around it."""

    inputs: tuple[Wire, ...]
    instructions: tuple[ListedInstruction, ...]
    outputs: tuple[Wire, ...]


def _leaves(tree: Any) -> Iterator[Any]:
    """With the type and length of each container, so that equal leaves mean equal trees."""
    if isinstance(tree, tuple | dict):
        yield type(tree), len(tree)
        parts = tree[:-1] if type(tree) is ListedInstruction else tree.values() if isinstance(tree, dict) else tree
        for part in parts:
            yield from _leaves(part)
    else:
        yield tree


def pruned(listing: Listing) -> Listing:
    """Without the instructions that no output needs."""
    needed, kept = set(listing.outputs), []
    for each in reversed(listing.instructions):
        if not needed.isdisjoint(each.results):
            needed.update(leaf for leaf in _leaves(each) if type(leaf) is Wire)
            kept.append(each)
    return listing._replace(instructions=tuple(reversed(kept)))


def _same_data(a: Array, b: Array) -> bool:
    return identity(a) == identity(b) or (a.shape == b.shape and on_host(a).tobytes() == on_host(b).tobytes())


def _are_alike(a: Any, b: Any, partners: dict[Wire, Wire]) -> bool:
    if type(a) is not type(b):
        return False
    if type(a) is not Wire:
        return type(a) in (int, float) or bool(a == b)
    if a in partners:
        return partners[a] is b
    partners[a] = b
    if a.dtype is not b.dtype or len(a.shape) != len(b.shape) or (a.data is None) != (b.data is None):
        return False
    return a.data is None or (a.shape == b.shape and a.data.size <= _FEW_ELEMENTS) or _same_data(a.data, b.data)


def difference(one: Listing, other: Listing) -> str | None:
    """What the first difference is, apart from numbers."""
    partners: dict[Wire, Wire] = {}

    def unlike(a: Any, b: Any) -> Any:
        return next((x for x in zip(_leaves(a), _leaves(b), strict=False) if not _are_alike(*x, partners)), None)

    unlike(one.inputs, other.inputs)
    for a, b in zip(one.instructions, other.instructions, strict=False):
        if (pair := unlike(a, b)) is None:
            continue
        if all(type(each) is Wire and each.data is not None for each in pair):
            return f"{a.description} gets other data from Python or NumPy; make that array with numbagrad's functions"
        if a.description == b.description:
            return f"{a.description} gets other operands, or another number of them"
        return f"one has {a.description} where the other has {b.description}"
    if len(one.instructions) != len(other.instructions):
        shorter, longer = sorted((one.instructions, other.instructions), key=len)
        return f"only one has {longer[len(shorter)].description}"
    return None if unlike(one.outputs, other.outputs) is None else "they return other arrays"


def varying(values: Sequence[Any]) -> Any:
    """The number, if it is the same in all recordings."""
    first = values[0]
    return first if all(each == first or (each != each and first != first) for each in values) else Varying((*values,))


def merged(listings: Sequence[Listing]) -> Listing:
    """One program for all, which have no `difference`."""
    wires: dict[Wire, Wire] = {}

    def merge_wire(each: Sequence[Wire]) -> Wire:
        data = each[0].data
        if data is not None and data.size <= _FEW_ELEMENTS and not all(_same_data(data, x.data) for x in each):
            data = [varying(element) for element in zip(*(on_host(x.data).ravel().tolist() for x in each), strict=True)]
        return replace(each[0], shape=tuple(map(varying, zip(*(x.shape for x in each), strict=True))), data=data)

    def merge(each: Sequence[Any]) -> Any:
        first = each[0]
        if type(first) is Wire:
            return wires.get(first) or wires.setdefault(first, merge_wire(each))
        if type(first) is dict:
            return {key: merge([x[key] for x in each]) for key in first}
        if isinstance(first, tuple):
            parts = [merge(part) for part in zip(*each, strict=True)]
            return tuple(parts) if type(first) is tuple else type(first)(*parts)
        return varying(each) if type(first) in (int, float) else first

    return merge(listings)
