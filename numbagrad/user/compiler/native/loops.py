"""Emits a loop. An innermost one runs in strips, so that signals are polled and indices checked outside it."""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import types

from numbagrad.user.compiler.native import chains
from numbagrad.user.compiler.native.regions import RegionWriter
from numbagrad.user.compiler.native.structures import WORD
from numbagrad.user.compiler.native.tape import BETWEEN_POLLS
from numbagrad.user.compiler.native.versions import Versions
from numbagrad.user.compiler.ssa.ir import Operation
from numbagrad.user.compiler.ssa.simplify import is_counted
from numbagrad.user.compiler.ssa.sums import additions_to

_SHORT = 8  # iterations, up to which LLVM unrolls a loop and moves its checks by itself


class LoopWriter:
    def __init__(self, writer: RegionWriter, loop: Operation) -> None:
        self._writer, self._builder, self._loop, self._body = writer, writer.builder, loop, loop.regions[0]
        self._slots, self._after = writer.slots_for(self._body.parameters), writer.builder.append_basic_block()

    def write(self, count: ir.Value) -> list[ir.Value]:
        writer, builder, most = self._writer, self._builder, self._loop.arguments[0]
        writer.fill(self._slots, [WORD(0), *writer.new_references(self._loop.arguments[1:])])
        is_innermost = not any(each.kind in ("loop", "chunks", "call", "invoke") for each in self._body.walk())
        is_stripped = is_innermost and not (most.is_constant and most.constant <= _SHORT)
        if is_stripped:
            self._free_sums()
            self._avoid_branches()
            self._strips(count)
        else:
            self._iterations(count, at_end=None if is_innermost else lambda _: writer.poll(WORD(1)))
        builder.branch(self._after)
        builder.position_at_end(self._after)
        results = list(map(builder.load, self._slots))
        if is_stripped:
            writer.count_work(results[0])
        return results

    def _free_sums(self) -> None:
        """Nothing else takes `fastmath`, as what the reverse sweep computes again must come out the same."""
        for k, each in enumerate(self._body.parameters if self._loop.detail.sums_in_any_order else ()):
            if isinstance(each.type, types.Float):
                self._writer.in_any_order.update(additions_to(self._body, k) or ())

    def _avoid_branches(self) -> None:
        """The reverse of a table that is filled in order cannot vectorize, and its choices are seldom predictable."""
        instructions = self._body.instructions
        stores, sums = ([x.arguments for x in instructions if x.kind == kind] for kind in ("store", "accumulate"))
        if any(a[0] is b[0] and a[1] is not b[1] for a in stores for b in sums):
            selects = [each for each in instructions if each.kind == "select" and each.results[0].type == types.float64]
            self._writer.without_branch.update(each for each in selects if any(x.is_constant for x in each.arguments))

    def _strips(self, count: ir.Value) -> None:
        builder, versions = self._builder, Versions(self._body) if is_counted(self._loop) else None
        length = WORD(chains.STRIP if versions and versions.chains else BETWEEN_POLLS)
        builder.branch(strip := builder.append_basic_block())
        builder.position_at_end(strip)
        start = builder.load(self._slots[0])
        has_more = builder.icmp_signed(">", builder.sub(count, start), length)
        stop = builder.select(has_more, builder.add(start, length), count)
        if versions and (versions.checks or versions.chains):
            with builder.if_else(self._is_safe(versions, start, stop), likely=True) as (quick, careful):
                with quick:
                    self._quick_iterations(versions, start, stop)
                with careful:
                    _leave_as_it_is(self._iterations(stop))
        else:
            self._iterations(stop)
        with builder.if_then(has_more, likely=False):
            self._writer.poll(length)
            builder.branch(strip)

    def _is_safe(self, versions: Versions, start: ir.Value, stop: ir.Value) -> ir.Value:
        """It leaves the values of the first iteration's indices behind."""
        writer, builder = self._writer, self._builder
        last, tests = builder.sub(stop, WORD(1)), [builder.icmp_signed("<", start, stop)]
        second = builder.select(builder.icmp_signed("<", start, last), builder.add(start, WORD(1)), start)
        for index in (last, *[second] * versions.may_overflow, start):
            writer.values[self._body.parameters[0]] = index
            for each in versions.indices:
                writer.instruction(each, each in versions.checks)
            pairs = dict.fromkeys(tuple(each.arguments) for each in versions.checks)
            tests += [builder.icmp_unsigned("<", writer[x], writer[size]) for x, size in pairs]
        tests += [builder.not_(writer.overlap(self._loop, writer[a], writer[b])) for a, b in versions.apart]
        return reduce(builder.and_, tests)

    def _quick_iterations(self, versions: Versions, start: ir.Value, stop: ir.Value) -> None:
        builder = self._builder
        buffered = [chains.ChainWriter(self._writer, each, builder.sub(stop, start)) for each in versions.chains]
        skipped = {*versions.checks, *(member for each in versions.chains for member in each.lags)}

        def note(index: ir.Value) -> None:
            for each in buffered:
                each.note(builder.sub(index, start))

        self._iterations(stop, skipped, note)
        for each in buffered:
            each.add_all()

    def _iterations(
        self, stop: ir.Value, skipped: Container[Operation] = (), at_end: Callable[[ir.Value], Any] | None = None
    ) -> ir.Instruction:
        """It returns the jump back to the top."""
        writer, builder, body, slots = self._writer, self._builder, self._body, self._slots
        test, start, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(builder.icmp_signed("<", index := builder.load(slots[0]), stop), start, done)
        builder.position_at_end(start)
        writer.values.update(zip(body.parameters, [index, *map(builder.load, slots[1:])], strict=True))
        proceed, *following = writer.region(body, body.parameters[1:], skipped)
        writer.fill(slots, [builder.add(index, WORD(1), flags=["nsw", "nuw"]), *following])
        if at_end:
            at_end(index)
        jump = builder.branch(test) if is_counted(self._loop) else builder.cbranch(proceed, test, self._after)
        builder.position_at_end(done)
        return jump


def _leave_as_it_is(jump: ir.Instruction) -> None:
    """A loop that seldom runs is not worth the time to unroll or vectorize."""
    module = jump.module
    hint = module.add_metadata(["llvm.loop.disable_nonforced"])
    node = module.add_metadata([module.get_unique_name("loop"), hint])
    node.operands = (node, hint)  # LLVM knows a loop's node by that it names itself
    jump.set_metadata("llvm.loop", node)
