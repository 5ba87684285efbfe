"""The GPU's loop template: writes the Numba source of the kernel that evaluates a GpuProgram.

A map strides over groups of adjacent elements, one group per thread. If an operand is transposed, a
block takes a tile, in which each warp's patch is whole sectors of memory both ways. In a fold, a team
of threads shares each row. A row that fits into its team's registers is read once, however many folds
follow each other; a longer one is read again for each.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import NamedTuple

from numbagrad.cuda import addressing, intrinsics
from numbagrad.cuda.addressing import CHUNK, DIVISOR_WORDS, INNER, LENGTH, ROWS, SPACING_BITS, TEAM_BITS, Header
from numbagrad.cuda.intrinsics import BLOCK
from numbagrad.ir.program import STORES, Instruction, StrideClass, passes_before
from numbagrad.ir.tasks import Body, Opcode
from numbagrad.kernels.primitive import bind
from numbagrad.kernels.source import Generated, SourceWriter

_BLOCK_ITERATIONS = 16  # that a thread sums apart before they join its total, which bounds rounding error


class KernelStyle(Enum):
    MAP = "map"
    TILED = "map in tiles"
    RESIDENT = "rows in registers"
    LOOPING = "rows"


class GpuProgram(NamedTuple):
    """The key of a kernel. Lanes lie along the last axis of a row."""

    instructions: tuple[Instruction, ...]
    stride_classes: tuple[StrideClass, ...]
    style: KernelStyle
    lanes: int
    kept_rank: int
    row_rank: int

    @property
    def rank(self) -> int:
        return self.kept_rank + self.row_rank

    def operand_at(self, number: int) -> int:
        return len(Header._fields) + DIVISOR_WORDS * self.rank + number * (1 + self.rank)

    @property
    def word_count(self) -> int:
        return self.operand_at(len(self.stride_classes)) + sum(
            instruction.opcode is Opcode.REQUIRE for instruction in self.instructions
        )


def generate(program: GpuProgram) -> Generated:
    writer = _GpuWriter(program)
    writer.write_kernel()
    return writer.generated()


def kernel_of(program: GpuProgram) -> Body:
    return generate(program).kernel


class _GpuWriter(SourceWriter):
    own_names = (
        "words|thread|team|member|first|row|start|stop|block|turns?|group|rest|count|live|is_real"
        "|(i|j|v|r|total|part|identity)[0-9_]+"
    )

    def __init__(self, program: GpuProgram) -> None:
        super().__init__()
        self.program, self.instructions = program, program.instructions
        self.kept = [f"i{axis}" for axis in range(program.kept_rank)]
        self.along = [f"j{axis}" for axis in range(program.row_rank)]
        self.totals: dict[int, str] = {}
        for each in (intrinsics.thread_index, intrinsics.block_index, intrinsics.block_count, intrinsics.barrier):
            self.name(each.__name__, each)

    def write_kernel(self) -> None:
        with self.block("def kernel(words: Words):"):
            is_indexed = any(
                len(s.arguments) > (s.opcode in STORES) for s in self.having(Opcode.LOAD, *STORES).values()
            )
            if is_indexed and not self.having(Opcode.REQUIRE):  # an earlier kernel has checked its indices
                with self.block(f"if {self.name('has_failed', addressing.has_failed)}(words):"):
                    self.line("return")
            self.line("thread = thread_index()")
            if self.program.style is KernelStyle.MAP:
                start, stride = f"block_index() * {BLOCK} + thread", f"block_count() * {BLOCK}"
                with self.striding("group", start, f"words[{LENGTH}]", stride):
                    self.write_position()
                    self.write_instructions(self.having(*STORES), {}, "v")
            elif self.program.style is KernelStyle.TILED:
                self.write_tiles()
            else:
                self.write_rows()

    @contextmanager
    def striding(self, variable: str, start: str, stop: str, step: str) -> Iterator[None]:
        self.line(f"{variable} = {start}")
        with self.block(f"while {variable} < {stop}:"):
            yield
            self.line(f"{variable} = {self.name('onward', addressing.onward)}({variable}, {step})")

    def having(self, *opcodes: Opcode) -> dict[int, Instruction]:
        return {
            index: instruction for index, instruction in enumerate(self.instructions) if instruction.opcode in opcodes
        }

    def write_indices(self, number: str, names: list[str], first_axis: int) -> None:
        self.line(f"{names[0]} = {number}")
        for axis in reversed(range(1, len(names))):
            at = len(Header._fields) + DIVISOR_WORDS * (first_axis + axis)
            quotient = self.name(f"quotient{first_axis + axis}", bind(addressing.quotient, at=at))
            self.line(f"rest = {quotient}(words, {names[0]})")
            self.line(f"{names[axis]}, {names[0]} = {names[0]} - rest * words[{at}], rest")

    def write_position(self) -> None:
        """The indices of the group's first element. `count` lanes exist, and `live` ones are this thread's."""
        lanes, last = self.program.lanes, self.along[-1]
        self.write_indices("group", self.along, self.program.kept_rank)
        if lanes > 1:
            self.line(f"{last} *= {lanes}")
        self.line(f"count = live = least({lanes}, words[{INNER}] - {last})" if lanes > 1 else "count = live = 1")

    def write_team(self) -> str:
        """Returns the number of the thread's row within its block."""
        spacing, team = f"words[{SPACING_BITS}]", f"words[{TEAM_BITS}]"
        self.line(f"team, member = 1 << {team}, thread >> {spacing} & (1 << {team}) - 1")
        return f"(thread & (1 << {spacing}) - 1) + (thread >> {spacing} + {team} << {spacing})"

    def write_tiles(self) -> None:
        """They lie over the last two axes, whose divisors count tiles. A team takes a row of one."""
        (*_, down, across), lanes, row = self.along, self.program.lanes, self.write_team()
        with self.striding("group", "block_index()", f"words[{LENGTH}]", "block_count()"):
            self.write_indices("group", self.along, 0)
            self.line(f"{down} = {down} * ({BLOCK} >> words[{TEAM_BITS}]) + {row}")
            self.line(f"{across} = ({across} * team + member) * {lanes}")
            with self.block(f"if {down} < words[{ROWS}] and {across} < words[{INNER}]:"):
                self.line(f"count = live = least({lanes}, words[{INNER}] - {across})")
                self.write_instructions(self.having(*STORES), {}, "v")

    def write_rows(self) -> None:
        """Every thread takes part in every fold, so one that has no row repeats the last, and stores nothing."""
        row, per_block = self.write_team(), f"({BLOCK} >> words[{TEAM_BITS}])"
        with self.striding("first", f"block_index() * {per_block}", f"words[{ROWS}]", f"block_count() * {per_block}"):
            self.line(f"row = first + {row}")
            self.line(f"is_real = row < words[{ROWS}]")
            self.write_indices(f"least(row, words[{ROWS}] - 1)", self.kept, 0)
            self.write_resident() if self.program.style is KernelStyle.RESIDENT else self.write_looping()
            if stores := self.having(Opcode.STORE_ROW):
                if self.having(Opcode.STORE, Opcode.ACCUMULATE):  # which may read what is now overwritten
                    self.line("barrier()")
                with self.block("if is_real and member == 0:"):
                    self.write_instructions(stores, dict(self.totals), "r", of_row=True)

    def write_resident(self) -> None:
        self.line(f"group = least(member, words[{LENGTH}] - 1)")
        self.write_position()
        self.line(f"live = count if is_real and member < words[{LENGTH}] else 0")
        known: dict[int, str] = {}
        for index, instruction in self.having(Opcode.FOLD).items():
            self.write_start(index)
            self.write_instructions(instruction.arguments, known, "v")
            self.write_inclusion(index, f"total{index}", known[instruction.arguments[0]], "live")
            known[index] = self.write_finish(index)
        self.write_instructions(self.having(Opcode.STORE, Opcode.ACCUMULATE), known, "v")

    def write_looping(self) -> None:
        self.line(f"start = i0 * words[{CHUNK}]")
        self.line(f"stop = least(start + words[{CHUNK}], words[{LENGTH}]) if words[{CHUNK}] else words[{LENGTH}]")
        self.line(f"turns = stop - start - member + team - 1 >> words[{TEAM_BITS}] if is_real else 0")
        depths, folds = passes_before(self.instructions), self.having(Opcode.FOLD)
        stores = self.having(Opcode.STORE, Opcode.ACCUMULATE)
        # All stores wait for the last pass, as an output may lie where an input does.
        last = max([0, *(depths[index] - 1 for index in folds), *(depths[index] for index in stores)])
        for number in range(last + 1):
            own, known = [index for index in folds if depths[index] == number + 1], dict(self.totals)
            goals = [folds[index].arguments[0] for index in own] + list(stores) * (number == last)
            for index in own:
                self.write_start(index)
                self.line(f"identity{index} = total{index}")
            with self.loop("block", "0", "turns", _BLOCK_ITERATIONS):
                for index in own:
                    self.line(f"part{index} = identity{index}")
                with self.loop("turn", "block", f"least(block + {_BLOCK_ITERATIONS}, turns)", 1):
                    self.line("group = start + member + turn * team")
                    self.write_position()
                    self.write_instructions(goals, known, f"v{number}_")
                    for index in own:
                        self.write_inclusion(index, f"part{index}", known[folds[index].arguments[0]], "live")
                for index in own:
                    self.write_inclusion(index, f"total{index}", f"part{index}", str(self.program.lanes))
            for index in own:
                self.write_finish(index)

    def fold_primitive(self, primitive: Body, index: int, **statics: object) -> str:
        return self.name(f"{primitive.__name__}{index}", bind(primitive, fold=self.instructions[index].fold, **statics))

    def write_start(self, index: int) -> None:
        start = self.fold_primitive(
            addressing.identity, index, dtype=self.instructions[index].dtype, lanes=self.program.lanes
        )
        self.line(f"total{index} = {start}()")

    def write_inclusion(self, index: int, total: str, value: str, count: str) -> None:
        self.line(f"{total} = {self.fold_primitive(addressing.include, index)}({total}, {value}, {count})")

    def write_finish(self, index: int) -> str:
        self.line(f"total{index}_ = {self.fold_primitive(addressing.fold_team, index)}(words, total{index})")
        return self.totals.setdefault(index, f"total{index}_")

    def write_instructions(
        self, goals: Iterable[int], known: dict[int, str], prefix: str, of_row: bool = False
    ) -> None:
        """Those that `goals` need and that are not `known` yet: loads first and stores last."""
        needed, pending = set(), list(goals)
        while pending:
            if (index := pending.pop()) not in needed and index not in known:
                needed.add(index)
                pending += self.instructions[index].arguments
        for index in sorted(
            needed, key=lambda k: (bool(self.instructions[k].arguments), self.instructions[k].opcode in STORES, k)
        ):
            value = self.value_of(
                self.instructions[index], [known[k] for k in self.instructions[index].arguments], of_row
            )
            known[index] = f"{prefix}{index}"
            self.line(value if self.instructions[index].opcode in STORES else f"{known[index]} = {value}")

    def value_of(self, instruction: Instruction, arguments: list[str], of_row: bool) -> str:
        opcode, dtype = instruction.opcode, instruction.dtype
        program = self.program
        if opcode in (Opcode.APPLY, Opcode.CONVERT):
            return self.computed(instruction, arguments, "1" if of_row else "count")
        count = "1" if of_row else "count" if opcode in (Opcode.LOAD, Opcode.WORD) else "live"
        if opcode is Opcode.REQUIRE:
            check = bind(
                addressing.checked, code_at=program.operand_at(len(program.stride_classes)) + instruction.check
            )
            return f"{self.name('checked', check)}(words, {count}, {', '.join(arguments)})"
        lanes, along = (1, ["0"] * program.row_rank) if of_row else (program.lanes, self.along)
        number = instruction.operand
        operand = addressing.GpuOperand(
            program.operand_at(number), program.rank, dtype, program.stride_classes[number], lanes
        )
        primitives = {Opcode.LOAD: addressing.load, Opcode.WORD: addressing.word}
        name = self.name(
            f"{opcode.value}{number}_{dtype}",
            bind(primitives.get(opcode, bind(addressing.store, opcode=opcode)), operand=operand),
        )
        return f"{name}({', '.join(['words', count, *self.kept, *along, *arguments])})"
