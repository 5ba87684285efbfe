"""Emits a Chain of `versions`."""

from __future__ import annotations

from llvmlite import ir
from numba.core import cgutils

from numbagrad.user.compiler.native.instructions import InstructionWriter
from numbagrad.user.compiler.native.structures import WORD
from numbagrad.user.compiler.native.versions import Chain

STRIP = 512  # iterations


class ChainWriter:
    """For one strip of `count` iterations. Each lag has a buffer on the stack, by the iteration that is due."""

    def __init__(self, writer: InstructionWriter, chain: Chain, count: ir.Value) -> None:
        self._writer, self._chain, self._count, self._kind = writer, chain, count, chain.last.arguments[2].type
        builder, zero, self._longest = (
            writer.builder,
            writer.context.get_constant_null(self._kind),
            max(chain.lags.values()),
        )
        kind = ir.ArrayType(zero.type, STRIP + self._longest)
        with builder.goto_entry_block():
            self._buffers = {lag: builder.alloca(kind) for lag in sorted(set(chain.lags.values()))}
        for lag in self._buffers:
            for k in range(self._longest):
                builder.store(zero, self._place(lag, WORD(k) if k < lag else builder.add(count, WORD(k))))
        self._first = writer[chain.last.arguments[1]]

    def _place(self, lag: int, iteration: ir.Value) -> ir.Value:
        return self._writer.builder.gep(self._buffers[lag], [WORD(0), iteration], inbounds=True)

    def note(self, iteration: ir.Value) -> None:
        """At its end."""
        writer, lags = self._writer, self._chain.lags
        for lag in self._buffers:
            change = writer.total(self._kind, [writer[each.arguments[2]] for each in lags if lags[each] == lag])
            writer.builder.store(change, self._place(lag, writer.builder.add(iteration, WORD(lag))))

    def add_all(self) -> None:
        writer, builder, (last, _, step) = self._writer, self._writer.builder, self._chain
        with cgutils.for_range(builder, builder.add(self._count, WORD(self._longest))) as loop:
            change = writer.total(self._kind, [builder.load(self._place(lag, loop.index)) for lag in self._buffers])
            offset = builder.add(self._first, builder.mul(loop.index, WORD(step)))
            writer.accumulate(last, writer[last.arguments[0]], offset, change)
