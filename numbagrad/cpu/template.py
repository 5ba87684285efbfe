"""The CPU's loop template: writes the Numba source of the kernel that evaluates a Program on one tile.

The kernel takes the tile row by row. It runs along each row once per pass: a map or a reduction
needs one pass, softmax three. Vector lanes lie along the row, or across rows when the elements of
a row are far apart in memory. Where folds span the rows, as a batch norm's do, each pass takes the whole tile.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from numbagrad.ir.program import ELEMENT_STORES, Instruction, Program, StrideClass, pass_count, passes_before
from numbagrad.ir.tasks import Body, Opcode
from numbagrad.kernels import scalar, tile
from numbagrad.kernels.primitive import bind
from numbagrad.kernels.source import Generated, SourceWriter
from numbagrad.kernels.values import TargetInfo

MAX_LANES = 32
_ACCESSORS: dict[Opcode, Body] = {
    Opcode.LOAD: tile.load,
    Opcode.WORD: tile.word,
    Opcode.STORE: tile.store,
    Opcode.STORE_ROW: tile.store,
    Opcode.ACCUMULATE: bind(tile.store, combine=operator.add),
    Opcode.MAXIMIZE: bind(tile.store, combine=scalar.maximum),
}


def lane_count(program: Program, target: TargetInfo) -> int:
    """Two registers' worth, so that chains of dependent instructions overlap. A bare fold is one chain: four.

    Many folds are chains enough, and their totals must fit the registers.
    """
    if program.lanes:
        return program.lanes
    instructions = program.instructions
    computed = [each.dtype.size for each in instructions if each.opcode in (Opcode.APPLY, Opcode.FOLD)]
    is_bare_fold = [each.opcode for each in instructions] == [Opcode.LOAD, Opcode.FOLD, Opcode.STORE_ROW]
    registers = 4 if is_bare_fold else 1 if sum(each.opcode is Opcode.FOLD for each in instructions) > 4 else 2
    is_of_bytes = all(each.dtype.size == 1 for each in instructions if each.opcode is not Opcode.WORD)
    widest = 1 if is_of_bytes else max([4, *computed])
    return max(1, min(MAX_LANES, registers * target.vector_bytes // widest))


def generate(program: Program, target: TargetInfo) -> Generated:
    writer = _CpuWriter(program, lane_count(program, target))
    writer.write_kernel()
    return writer.generated()


class _CpuWriter(SourceWriter):
    own_names = "words|parameters|scratch|fault|rows|length|count|block|end|parts|i|j|(v|r|total|part|identity)[0-9_]+"

    def __init__(self, program: Program, lanes: int) -> None:
        super().__init__()
        self.instructions, self.stride_classes, self.across, _, self.spans_rows = program
        self.lanes = lanes
        self.row_lanes = lanes if self.across else 1  # of a value that is the same all along a row
        self.row_count = "count" if self.across else "1"
        self.depths = passes_before(self.instructions)
        self.of_row: dict[int, str] = {}  # the variables that hold values computed once per row
        self.hoisted = self.same_along_row()
        self.first_pass: dict[int, int] = {}  # the first pass to compute each instruction
        self.saved: dict[int, int] = {}  # what one pass saves for later ones, and the bytes saved before it

    def write_kernel(self) -> None:
        with self.block("def kernel(words: Words, parameters: Words, scratch: int, fault: Words):"):
            self.write_extent("rows", tile.ROWS)
            self.write_extent("length", tile.LENGTH)
            passes = self.plan_passes()
            if self.spans_rows:
                for number, indices in enumerate(passes):
                    self.write_pass_over_tile(number, indices)
                self.line("i = 0")
                return self.write_row_stores()
            with self.loop("i", "0", "rows", self.row_lanes):
                if self.across:
                    self.line(f"count = least({self.lanes}, rows - i)")
                else:
                    self.write_prefetches()
                for number, indices in enumerate(passes):
                    self.write_pass(number, indices)
                    if len(passes) == 1:
                        self.write_partial_results(self.having(Opcode.FOLD, indices))
                self.write_row_stores()

    # Which instructions go where

    def having(self, opcode: Opcode, indices: Iterable[int]) -> list[int]:
        return [index for index in indices if self.instructions[index].opcode is opcode]

    def same_along_row(self) -> list[bool]:
        """For each instruction, whether its value is known to be the same all along a row."""
        same: list[bool] = []
        for instruction in self.instructions:
            moves = instruction.opcode in (Opcode.LOAD, Opcode.WORD) and self.stride_classes[
                instruction.operand
            ] not in ((StrideClass.SCALAR,) if self.across else (StrideClass.SCALAR, StrideClass.BROADCAST))
            is_store = instruction.opcode in ELEMENT_STORES
            same.append(
                instruction.opcode is Opcode.FOLD
                or (not moves and not is_store and all(same[a] for a in instruction.arguments))
            )
        return same

    def plan_passes(self) -> list[list[int]]:
        """The instructions that each pass touches, in order. Fills `first_pass` and `saved`."""
        passes = []
        for number in range(pass_count(self.instructions)):
            goals = [
                index
                for index, instruction in enumerate(self.instructions)
                if (instruction.opcode is Opcode.FOLD and self.depths[index] == number + 1)
                or (instruction.opcode in ELEMENT_STORES and self.depths[index] == number)
            ]
            touched, pending = set(goals), [a for goal in goals for a in self.instructions[goal].arguments]
            while pending:
                index = pending.pop()
                if index in touched:
                    continue
                touched.add(index)
                if self.hoisted[index]:
                    continue
                is_kept = self.instructions[index].opcode is Opcode.APPLY and not self.instructions[index].is_bundle
                if is_kept and not self.spans_rows and self.first_pass.setdefault(index, number) != number:
                    self.saved.setdefault(index, sum(self.instructions[kept].dtype.size for kept in self.saved))
                else:
                    pending += self.instructions[index].arguments
            passes.append(sorted(touched))
        return passes

    # Loops

    def write_pass(self, number: int, indices: list[int]) -> None:
        folds = self.open_folds(indices)
        self.write_hoisted(indices, folds)
        with self.folding(folds, "j", "length", 1 if self.across else self.lanes):
            self.write_elements(number, indices, folds)

    def write_pass_over_tile(self, number: int, indices: list[int]) -> None:
        folds, totals = self.open_folds(indices), dict(self.of_row)
        with self.folding(folds, "i", "rows", 1):
            self.write_hoisted(indices, folds)
            with self.loop("j", "0", "length", self.lanes):
                self.write_elements(number, indices, folds)
            self.of_row = totals

    def open_folds(self, indices: list[int]) -> list[int]:
        return [index for index in self.having(Opcode.FOLD, indices) if index not in self.of_row]

    def write_hoisted(self, indices: list[int], folds: list[int]) -> None:
        for index in indices:
            if self.hoisted[index] and index not in folds:
                self.write_for_row(index)

    def write_row_stores(self) -> None:
        for index in self.having(Opcode.STORE_ROW, range(len(self.instructions))):
            self.write_for_row(index)

    @contextmanager
    def folding(self, folds: list[int], variable: str, stop: str, advance: int) -> Iterator[None]:
        """A loop, in which each block of steps is folded apart before it joins the total."""
        if not folds:
            with self.loop(variable, "0", stop, advance):
                yield
            return
        for index in folds:
            dtype, fold = self.instructions[index].dtype, self.instructions[index].fold
            start = bind(tile.constant_lanes, value=fold.identity(dtype), dtype=dtype, lanes=self.lanes)
            self.line(f"total{index} = identity{index} = {self.name(f'start{index}', start)}()")
        with self.loop("block", "0", stop, f"parameters[{tile.BLOCK}]"):
            self.line(f"end = least(block + parameters[{tile.BLOCK}], {stop})")
            for index in folds:
                self.line(f"part{index} = identity{index}")
            with self.loop(variable, "block", "end", advance):
                yield
            for index in folds:
                self.line(f"total{index} = {self.combine(index, f'total{index}', f'part{index}')}")
        for index in folds:
            self.of_row[index] = self.fold_lanes(index)

    def write_elements(self, number: int, indices: list[int], folds: list[int]) -> None:
        if not self.across:
            self.line(f"count = least({self.lanes}, length - j)")
        suffix = f"_{number}" if number else ""
        variables = {index: self.of_row.get(index, f"v{index}{suffix}") for index in indices}
        inner = [index for index in indices if not self.hoisted[index]]
        stores = [index for index in inner if self.instructions[index].opcode in ELEMENT_STORES]
        # Loads and stores branch on `count`, so they are grouped around one block of arithmetic.
        # An output may be an input too, which is another reason to store last.
        for index in sorted(inner, key=lambda index: (bool(self.instructions[index].arguments), index in stores)):
            if index in self.saved and self.first_pass[index] != number:
                recall = self.scratch_access(tile.recall, index, dtype=self.instructions[index].dtype)
                self.line(f"{variables[index]} = {recall}(scratch, length, j)")
                continue
            self.write_instruction(index, variables, "j", self.lanes)
            if index in self.saved:
                self.line(f"{self.scratch_access(tile.keep, index)}(scratch, length, j, {variables[index]})")
        for index in folds:
            value = variables[self.instructions[index].arguments[0]]
            if not self.across:
                value = f"{self.name('padded', tile.padded)}({value}, count, identity{index})"
            self.line(f"part{index} = {self.combine(index, f'part{index}', value)}")

    def fold_lanes(self, index: int) -> str:
        """Combine the lanes of a total pairwise, if they belong to one row."""
        total, lanes = f"total{index}", 1 if self.across else self.lanes
        while lanes > 1:
            halves = (f"{self.name(half.__name__, half)}({total})" for half in (tile.low_half, tile.high_half))
            combined = self.combine(index, *halves)
            lanes //= 2
            total = f"total{index}_{lanes}"
            self.line(f"{total} = {combined}")
        return total

    def write_partial_results(self, folds: list[int]) -> None:
        """Let a long row be shared between launches. Each fold has two more operands, for in and out."""
        if not folds:
            return
        first = {index: len(self.stride_classes) + 2 * count for count, index in enumerate(folds)}

        def partial(primitive: Body, index: int, offset: int, j: str) -> str:
            operand = tile.TileOperand(
                first[index] + offset, self.instructions[index].dtype, StrideClass.UNIT, self.row_lanes, self.across
            )
            name = self.name(f"{primitive.__name__}_partial{index}", bind(primitive, operand=operand))
            return f"{name}(words, parameters, i, {j}, {self.row_count}"

        self.write_extent("parts", tile.PARTS)
        with self.loop("j", "0", "parts", 1):
            for index in folds:
                earlier = partial(tile.load, index, 0, "j") + ")"
                self.line(f"{self.of_row[index]} = {self.combine(index, self.of_row[index], earlier)}")
        with self.block(f"if parameters[{tile.UNFINISHED}] != 0:"):
            for index in folds:
                self.line(f"{partial(tile.store, index, 1, '0')}, {self.of_row[index]})")
            self.line(f"i += {self.row_lanes}")
            self.line("continue")

    # Statements

    def write_extent(self, variable: str, of: int) -> None:
        self.line(f"{variable} = {self.name(f'count_{variable}', bind(tile.extent, of=of))}(words, parameters)")

    def write_prefetches(self) -> None:
        for index in self.having(Opcode.LOAD, range(len(self.instructions))):
            load = self.instructions[index]
            for by in self.having(Opcode.LOAD, load.arguments):
                if self.hoisted[by] and not self.instructions[by].arguments and not self.hoisted[index]:
                    operands = {"operand": self.operand(load, self.lanes), "by": self.operand(self.instructions[by], 1)}
                    name = self.name(f"prefetch{load.operand}", bind(tile.prefetch_row, **operands))
                    self.line(f"{name}(words, parameters, i, rows, length)")

    def operand(self, instruction: Instruction, lanes: int) -> tile.TileOperand:
        number = instruction.operand
        return tile.TileOperand(number, instruction.dtype, self.stride_classes[number], lanes, self.across)

    def write_for_row(self, index: int) -> None:
        if index not in self.of_row:
            for argument in self.instructions[index].arguments:
                self.write_for_row(argument)
            self.of_row[index] = f"r{index}"
            self.write_instruction(index, self.of_row, "0", self.row_lanes)

    def write_instruction(self, index: int, variables: dict[int, str], j: str, lanes: int) -> None:
        instruction = self.instructions[index]
        opcode, dtype = instruction.opcode, instruction.dtype
        arguments = [variables[argument] for argument in instruction.arguments]
        count = "count" if lanes > 1 else "1"
        if opcode in (Opcode.APPLY, Opcode.CONVERT):
            value = self.computed(instruction, arguments, count)
        elif opcode is Opcode.REQUIRE:
            rejects = self.name("rejects", bind(tile.rejects, check=instruction.check))
            with self.block(f"if {rejects}(fault, {count}, {', '.join(arguments)}):"):
                self.line("return")
            value = arguments[0]
        else:
            accessor = bind(_ACCESSORS[opcode], operand=self.operand(instruction, lanes))
            name = self.name(f"{opcode.value}{instruction.operand}_{dtype}", accessor)
            value = f"{name}({', '.join(['words, parameters, i', j, count, *arguments])})"
            if opcode not in (Opcode.LOAD, Opcode.WORD):
                return self.line(value)
        self.line(f"{variables[index]} = {value}")

    def combine(self, fold: int, a: str, b: str) -> str:
        return self.apply(self.instructions[fold].fold.combine, a, b)

    def scratch_access(self, primitive: Body, index: int, **statics: Any) -> str:
        location = {"saved_before": self.saved[index], "lanes": self.lanes, "per_j": self.row_lanes}
        return self.name(f"{primitive.__name__}{index}", bind(primitive, **location, **statics))
