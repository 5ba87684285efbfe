"""Where saved values lie on the tape."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.user.compiler.ssa.aggregates import itemsize
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import MEMORY, ONE, TAPE, ZERO, SsaValue


def _size(value: SsaValue) -> int:
    """Of a memory, the reference count is left out."""
    return 16 if value.type == MEMORY else -(-itemsize(value.type) // 8) * 8


class TapeFrame:
    """With a `count`, it is for all iterations of a loop, and each value has a column of its own."""

    def __init__(self, builder: Builder, kind: str, like: Sequence[SsaValue], count: SsaValue = ONE) -> None:
        """`kind` is "reserve" or "release"."""
        self._builder, self._like, self._count = builder, like, count
        if like:
            (self._memory,) = builder.emit(kind, [builder.mul(count, sum(map(_size, like)))], [MEMORY])

    def _places(self, index: SsaValue) -> list[SsaValue]:
        builder, places, offset = self._builder, [], 0
        for each in self._like:
            places.append(builder.add(builder.mul(self._count, offset), builder.mul(index, _size(each))))
            offset += _size(each)
        return places

    def write(self, values: Sequence[SsaValue], index: SsaValue = ZERO) -> None:
        for place, each in zip(self._places(index), values, strict=True):
            self._builder.emit("store", [self._memory, place, each], detail=TAPE)

    def read(self, index: SsaValue = ZERO) -> list[SsaValue]:
        pairs = zip(self._places(index), self._like, strict=True)
        return [self._builder.emit("load", [self._memory, place], [each.type], TAPE)[0] for place, each in pairs]


def push(builder: Builder, values: Sequence[SsaValue]) -> None:
    TapeFrame(builder, "reserve", values).write(values)


def pop(builder: Builder, like: Sequence[SsaValue]) -> list[SsaValue]:
    return TapeFrame(builder, "release", like).read()
