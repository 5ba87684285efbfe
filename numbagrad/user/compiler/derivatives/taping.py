"""The forward sweep of reverse mode: the linearized function, saving what the Plan says.

The tape is a stack. A region pushes one frame as it ends, which its reverse pops as it begins. These are the kinds of
instruction that reverse mode adds:

| Kind | Arguments | Results | |
|---|---|---|---|
| reserve, release | bytes | a memory | push and pop |
| keep, drop, pin | a reference; ; a reference | | it lives until the matching `drop`, or as long as the tape |
| shadow | bytes | a memory | zeros from a pool; its reverse clears it for the one that had it before |
| hold | references | | nothing, but they live until here |
| accumulate | memory, offset, value | | adds, in any order |
| variable, get, add | ; a variable; a variable, a value | a variable; its value; | for inner regions to add to |
| box, cell, unbox | x; a box; x, a cell | a box; its cell's number; x | the adjoints of floats in containers |
| cells, last_cell | | their memory; a number | `last_cell` also gives that cell up |
| part | memory, offset | a memory | from that offset on |
| restore | destination, source | | copies, if they differ |
| move | destination, source | | of adjoints, into zeros |
| used, budget | | a number | the bytes on the tape; those that it should stay within |
| limit | bytes | | beyond which the sweep gives up; 0 for no limit |
| generators | | two memories | the states of this thread's random generators |
| begin_reverse | | | no shadow of the forward sweep is given out again |
"""

from __future__ import annotations

from numbagrad.user.compiler.derivatives import checkpoints
from numbagrad.user.compiler.derivatives.frames import TapeFrame, push
from numbagrad.user.compiler.derivatives.linearization import Linearized
from numbagrad.user.compiler.derivatives.saving import Plan
from numbagrad.user.compiler.ssa.aliasing import Classifying
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import MEMORY, Operation, Region, constant


class Untaped(Classifying):
    """The linearized function where nothing is saved."""

    def __init__(self, builder: Builder, linearized: Linearized) -> None:
        super().__init__(builder, linearized.aliasing)
        self.linearized = linearized

    def on_box(self, instruction: Operation) -> None:
        self.values[instruction.results[0]] = constant(0, instruction.results[0].type)

    def on_unbox(self, instruction: Operation) -> None:
        self.values[instruction.results[0]] = self[instruction.arguments[0]]


class Taping(Untaped):
    def __init__(self, builder: Builder, linearized: Linearized, plan: Plan) -> None:
        super().__init__(builder, linearized)
        self.plan = plan
        self._columns: dict[Region, TapeFrame] = {}

    def region(self, region: Region) -> None:
        super().region(region)
        values = self.all(self.plan.saved[region])
        if region in self._columns:
            self._columns[region].write(values, self[region.parameters[0]])
        else:
            push(self.builder, values)

    def on_loop(self, instruction: Operation) -> None:
        (body,), count = instruction.regions, self[instruction.arguments[0]]
        if instruction in self.plan.checkpointed:
            untaped = Untaped(self.builder, self.linearized)
            return checkpoints.forward(self.linearized, self, untaped, instruction, self.plan.checkpointed[instruction])
        if self.plan.has_columns(instruction):
            self._columns[body] = TapeFrame(self.builder, "reserve", list(self.plan.saved[body]), count)
        return super().on_loop(instruction)

    def on_store(self, instruction: Operation) -> None:
        if (old := self.plan.overwritten.get(instruction)) is not None:
            kind, place = (
                self.linearized.aliasing.class_of(instruction.arguments[0]),
                self.all(instruction.arguments[:2]),
            )
            (self.values[old],) = self.builder.emit("load", place, [old.type], kind)
        super().on_store(instruction)

    def on_allocate(self, instruction: Operation) -> None:
        (memory,), kind = instruction.results, "reserve" if self.plan.is_kept(instruction.results[0]) else "allocate"
        (self.values[memory],) = self.builder.emit(kind, self.all(instruction.arguments), [MEMORY])

    def on_call(self, instruction: Operation) -> None:
        self.copy(instruction)
        for each in filter(self.plan.is_kept, instruction.results):
            self.builder.emit("keep", [self[each]])

    def on_box(self, instruction: Operation) -> None:
        self.copy(instruction)
