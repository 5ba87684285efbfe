"""Emits the instructions that have no regions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from numbagrad.user.compiler.native import calls
from numbagrad.user.compiler.native.structures import OWNER, SIZE, START, WORD, Structures
from numbagrad.user.compiler.ssa.ir import MEMORY, TAPE, Operation, SsaValue

_IN_ANY_ORDER = ("reassoc", "nsz")
_tables: list[Any] = []  # Numba compiles in only the address of a large one, and code is never unloaded


class InstructionWriter(Structures):
    """The method for a kind takes the instruction and its arguments, and returns its result, if there is one."""

    def __init__(self, context: Any, builder: ir.IRBuilder, classes: dict[Any, ir.MDValue]) -> None:
        super().__init__(context, builder)
        self.values: dict[SsaValue, Any] = {}
        self.without_branch: set[Operation] = set()  # selects of doubles
        self.in_any_order: set[Operation] = set()  # sums of floats
        self._classes, self._failures = classes, dict[Any, ir.Block]()

    def __getitem__(self, value: SsaValue) -> Any:
        if not value.is_constant:
            return self.values[value]
        if value.constant is None:
            return self.context.get_constant_null(value.type)
        return self.context.get_constant_generic(self.builder, value.type, value.constant)

    def fail_if(self, condition: ir.Value, error: type[BaseException], message: str) -> None:
        builder = self.builder
        if (error, message) not in self._failures:
            self._failures[error, message] = builder.append_basic_block("failure")
            with builder.goto_block(self._failures[error, message]):
                self.context.call_conv.return_user_exc(builder, error, (message,))
        otherwise = builder.append_basic_block()
        builder.cbranch(condition, self._failures[error, message], otherwise).set_weights([1, 10_000])
        builder.position_at_end(otherwise)

    def in_class(self, access: ir.Instruction, kind: Any) -> ir.Instruction:
        """LLVM takes accesses in different classes not to overlap, and one in none to overlap all."""
        module = self.builder.module
        if kind is not None and kind not in self._classes:
            node = module.add_metadata([f"class {len(self._classes)}", module.add_metadata([module.name]), WORD(0)])
            self._classes[kind] = module.add_metadata([node, node, WORD(0)])
        if kind is not None:
            access.set_metadata("tbaa", self._classes[kind])
        return access

    # Numbers

    def apply(self, made: Operation, *given: Any) -> Any:
        if made in self.in_any_order:
            return (self.builder.fadd if made.detail is operator.add else self.builder.fsub)(
                *given, flags=_IN_ANY_ORDER
            )
        return calls.applied(self.context, self.builder, made.detail, tuple([x.type for x in made.arguments]), given)

    def cast(self, made: Operation, x: Any) -> Any:
        return self.context.cast(self.builder, x, made.arguments[0].type, made.results[0].type)

    def select(self, made: Operation, condition: Any, a: Any, b: Any) -> Any:
        builder = self.builder
        if made not in self.without_branch:
            return builder.select(condition, a, b)
        # The empty assembly hides the mask from LLVM, which would make a jump of it again.
        mask = builder.asm(ir.FunctionType(WORD, [WORD]), "", "=r,0", [builder.sext(condition, WORD)], False)
        first, second = builder.bitcast(a, WORD), builder.bitcast(b, WORD)
        return builder.bitcast(builder.or_(builder.and_(mask, first), builder.and_(builder.not_(mask), second)), a.type)

    def detach(self, _: Operation, x: Any, *others: Any) -> Any:
        return x

    attach = unbox = detach

    def wrap(self, _: Operation, index: Any, size: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", index, WORD(0)), self.builder.add(index, size), index)

    def stretch(self, _: Operation, index: Any, size: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("==", size, WORD(1)), WORD(0), index)

    def bounds(self, made: Operation, index: Any, size: Any) -> None:
        message = f"index is out of bounds\n  at {made.location}"
        self.fail_if(self.builder.icmp_unsigned(">=", index, size), IndexError, message)

    def check(self, made: Operation, condition: Any) -> None:
        self.fail_if(self.builder.not_(condition), *made.detail)

    def raise_(self, made: Operation, *given: Any) -> None:
        (error, arguments), rest, convention = made.detail, iter(given), self.context.call_conv
        kinds = [each if isinstance(each, types.Type) else None for each in arguments]
        values = [
            each if kind is None else self.packed(kind, rest) for each, kind in zip(arguments, kinds, strict=True)
        ]
        for value, kind in zip(values, kinds, strict=True):
            self.context.nrt.incref(self.builder, kind, value) if kind else None
        if any(kinds):
            convention.return_dynamic_user_exc(self.builder, error, tuple(values), tuple(kinds))
        else:
            convention.return_user_exc(self.builder, error, tuple(values))
        self.builder.position_at_end(self.builder.append_basic_block("unreachable"))

    # Memory

    def table(self, made: Operation) -> Any:
        kind = self.context.typing_context.resolve_value_type(made.detail)
        _tables.append(made.detail)
        return self.unpacked(kind, self.context.make_constant_array(self.builder, kind, made.detail))[0]

    def allocate(self, _: Operation, size: Any) -> Any:
        owner = self.context.nrt.meminfo_alloc_aligned(self.builder, size, 32)
        return self.memory(self.context.nrt.meminfo_data(self.builder, owner), size, owner)

    def size(self, _: Operation, memory: Any) -> Any:
        return self.builder.extract_value(memory, SIZE)

    def part(self, _: Operation, memory: Any, offset: Any) -> Any:
        return self.memory(self.address(memory, offset, cgutils.int8_t), self.builder.sub(self.size(_, memory), offset))

    def overlap(self, made: Operation, a: Any, b: Any) -> Any:
        builder = self.builder
        first, second = (builder.ptrtoint(builder.extract_value(each, START), WORD) for each in (a, b))
        pairs = (builder.sub(second, first), self.size(made, a)), (builder.sub(first, second), self.size(made, b))
        return builder.or_(*[builder.icmp_unsigned("<", *pair) for pair in pairs])

    def load(self, made: Operation, memory: Any, offset: Any) -> Any:
        return self._read(made.results[0].type, memory, offset, made.detail)

    def store(self, made: Operation, memory: Any, offset: Any, value: Any) -> None:
        self._write(made.arguments[2].type, memory, offset, value, made.detail)

    def accumulate(self, made: Operation, memory: Any, offset: Any, change: Any) -> None:
        kind = made.arguments[2].type
        self._write(
            kind, memory, offset, self._sum(kind, self._read(kind, memory, offset, made.detail), change), made.detail
        )

    def _read(self, kind: Any, memory: Any, offset: Any, group: Any) -> Any:
        if kind == MEMORY:
            size = self._read(types.int64, memory, self.builder.add(offset, WORD(8)), TAPE)
            return self.memory(self._read(types.voidptr, memory, offset, TAPE), size)
        model = self.context.data_model_manager[kind]
        data = self.builder.load(self.address(memory, offset, model.get_data_type()), align=1)
        return model.from_data(self.builder, self.in_class(data, group))

    def _write(self, kind: Any, memory: Any, offset: Any, value: Any, group: Any) -> None:
        if kind == MEMORY:
            self._write(types.voidptr, memory, offset, self.builder.extract_value(value, START), TAPE)
            kind, offset, value = (
                types.int64,
                self.builder.add(offset, WORD(8)),
                self.builder.extract_value(value, SIZE),
            )
        data = self.context.data_model_manager[kind].as_data(self.builder, value)
        self.in_class(self.builder.store(data, self.address(memory, offset, data.type), align=1), group)

    def total(self, kind: Any, terms: Sequence[Any]) -> Any:
        return reduce(partial(self._sum, kind), terms)

    def _sum(self, kind: Any, a: Any, b: Any) -> Any:
        if isinstance(kind, types.Float):
            return self.builder.fadd(a, b, flags=_IN_ANY_ORDER)
        return calls.applied(self.context, self.builder, operator.add, (kind, kind), [a, b])

    def clear(self, made: Operation, memory: Any) -> None:
        cgutils.memset(self.builder, self.builder.extract_value(memory, START), self.size(made, memory), 0)

    def copy(self, made: Operation, destination: Any, source: Any) -> None:
        starts = [self.builder.extract_value(each, START) for each in (destination, source)]
        cgutils.raw_memcpy(self.builder, *starts, self.size(made, source), 1)

    def restore(self, made: Operation, destination: Any, source: Any) -> None:
        """What may have been written may also be a constant, which cannot be."""
        given = [*(self.builder.extract_value(each, START) for each in (destination, source)), self.size(made, source)]
        kind = ir.FunctionType(cgutils.int32_t, [each.type for each in given])
        difference = self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, "memcmp"), given)
        with self.builder.if_then(cgutils.is_not_null(self.builder, difference)):
            self.copy(made, destination, source)

    def move(self, made: Operation, destination: Any, source: Any) -> None:
        """By `or`, as two memories that overlap may be moved in turn."""
        builder, starts = self.builder, [self.builder.extract_value(each, START) for each in (destination, source)]
        with (
            builder.if_then(builder.icmp_unsigned("!=", *starts)),
            cgutils.for_range(builder, self.size(made, source)) as loop,
        ):
            new, old = (builder.gep(each, [loop.index]) for each in starts)
            builder.store(builder.or_(builder.load(new), builder.load(old)), new)
            builder.store(cgutils.int8_t(0), old)

    def hold(self, *_: Any) -> None:
        pass

    reinterpret = hold

    def variable(self, made: Operation) -> Any:
        return cgutils.alloca_once_value(self.builder, self.context.get_constant_null(made.results[0].type))

    def get(self, _: Operation, variable: Any) -> Any:
        return self.builder.load(variable)

    def add(self, made: Operation, variable: Any, change: Any) -> None:
        self.builder.store(self._sum(made.arguments[1].type, self.builder.load(variable), change), variable)

    def owners(self, value: SsaValue) -> Sequence[ir.Value]:
        if value.type == MEMORY:
            return [self.builder.extract_value(self[value], OWNER)]
        return [each for _, each in self.context.nrt.get_meminfos(self.builder, value.type, self[value])]
