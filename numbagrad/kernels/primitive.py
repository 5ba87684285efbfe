"""Primitives: the functions that a kernel can call and that emit their own IR."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from llvmlite import ir

from numbagrad.base import dtypes
from numbagrad.kernels.values import Value, builder, lift

Emitter = TypeVar("Emitter", bound=Callable[..., Any])
WORD = ir.IntType(64)


@dataclass(frozen=True)
class Primitive:
    """A function over Values, with those of its arguments that are known at compile time.

    It runs while Numba lowers the call, so its Python control flow costs nothing in the kernel.
    """

    emit: Callable[..., Any]
    statics: tuple[tuple[str, Any], ...] = ()
    cost: int = 1  # a rough count of its operations
    is_bundle: bool = False  # it first takes the count of live lanes, and returns a tuple for others to pick from

    @property
    def __name__(self) -> str:
        return self.emit.__name__

    def __call__(self, *arguments: Any, **statics: Any) -> Any:
        return self.emit(*arguments, **dict(self.statics), **statics)


def primitive(emit: Emitter) -> Emitter:
    """Make `emit` callable from kernels. It takes and returns Values, Words or nothing."""
    return cast(Emitter, Primitive(emit))


def bind(function: Callable[..., Any], **statics: Any) -> Any:
    """The primitive `function` with these keyword arguments fixed."""
    assert isinstance(function, Primitive)
    return replace(function, statics=(*function.statics, *statics.items()))


class Words:
    """A pointer to 64-bit integers, which kernels index as they would an array."""

    def __init__(self, pointer: ir.Value) -> None:
        self.ir = pointer

    def pointer_to(self, index: Value | int) -> ir.Value:
        return builder().gep(self.ir, [lift(index).ir])

    def __getitem__(self, index: Value | int) -> Any:
        return Value(builder().load(self.pointer_to(index)), dtypes.int64, weak=True)

    def __setitem__(self, index: Value | int, word: Value | int) -> None:
        builder().store(lift(word).ir, self.pointer_to(index))

    def fixed(self, index: int) -> Value:
        """A word that does not change while the kernel runs, so that its load can leave loops."""
        word: Value = self[index]
        word.ir.set_metadata("invariant.load", builder().module.add_metadata([]))
        return word


@primitive
def words_at(address: Any) -> Words:
    return Words(builder().inttoptr(address.ir, WORD.as_pointer()))


@primitive
def address_of(words: Words) -> Any:
    return Value(builder().ptrtoint(words.ir, WORD), dtypes.int64, weak=True)


@primitive
def skip(words: Words, count: Any) -> Words:
    """`words[count:]`."""
    return Words(words.pointer_to(count))
