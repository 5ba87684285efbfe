"""Compiles a scalar Program into a kernel's body, for all the lanes of a vector at once.

Each block runs under a mask of the lanes that have come to it, and a loop goes on while any lane
is still in it. So branches and loops of any kind vectorize, and call our own maths functions.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import types

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.kernels.control import stack_slot, when
from numbagrad.kernels.values import Value, builder, constant, emitting, ir_type, select, target
from numbagrad.user.compiler.program import Constant, Cycle, Jump, Operand, Program, Raise, Return
from numbagrad.user.compiler.vocabulary import NeedsNumba, Vocabulary, leaves

_LIGHT = 12  # statements, up to which a block runs without first asking whether any lane wants it
_DEEPEST = 500  # recursive calls


def any_lane(mask: Value) -> Value:
    bits = builder().bitcast(mask.ir, ir.IntType(mask.lanes))
    return Value(builder().icmp_unsigned("!=", bits, bits.type(0)), dtypes.bool_)


class _Slot:
    """A variable on the stack, from where LLVM moves it into registers."""

    def __init__(self, like: Value, lanes: int, is_set: bool = True) -> None:
        self._dtype, self._lanes = like.dtype, lanes
        self._place = stack_slot(ir_type(like.dtype, lanes), is_zeroed=not is_set)
        if is_set:
            self.set(like)

    def get(self) -> Value:
        return Value(builder().load(self._place), self._dtype, self._lanes)

    def set(self, value: Value, mask: Value | None = None) -> None:
        value = value if mask is None else select(mask, value, self.get())
        builder().store(value.spread(self._lanes).ir, self._place)


def _refilled(shape: Any, values: Iterator[Any]) -> Any:
    """`shape`, a Value or nested tuples, with other things at its Values' places."""
    if isinstance(shape, tuple):
        return type(shape)([_refilled(part, values) for part in shape])
    return next(values) if isinstance(shape, Value) else shape


class Emitter(Vocabulary):
    """`errors` lists what the code may raise. A lane that does gets that error's number plus one, and stops."""

    def __init__(self, floats: DType, lanes: int) -> None:
        super().__init__(floats, lanes)
        self.errors: list[tuple[type[BaseException], tuple[Any, ...]]] = []
        self._open: list[Program] = []
        self._functions: dict[Program, ir.Function] = {}
        self.repeats, self.cost = False, 0
        self._failure, self._depth = _Slot(constant(0, dtypes.int32), lanes), constant(0, dtypes.int32)

    def run(self, program: Program, arguments: Sequence[Value], mask: Value) -> tuple[list[Value], Value]:
        """The Values of the result, and the error's number."""
        return leaves(self.call(program, arguments, mask)), self._failure.get()

    def fail(self, where: Value, kind: type[BaseException], *arguments: Any) -> None:
        if (kind, arguments) not in self.errors:
            self.errors.append((kind, arguments))
        self._failure.set(constant(self.errors.index((kind, arguments)) + 1, dtypes.int32), self.surviving(where))

    def surviving(self, mask: Value) -> Value:
        return mask & (self._failure.get() == 0)

    def call(self, program: Program, arguments: Sequence[Any], mask: Value) -> Any:
        given = [self.converted(x, program.types[name]) for x, name in zip(arguments, program.parameters, strict=True)]
        if program in self._open:
            return self._call_again(program, given, mask)
        self._open.append(program)
        result = _Frame(self, program, given, mask).run()
        self._open.pop()
        return result

    def _call_again(self, program: Program, arguments: list[Any], mask: Value) -> Any:
        """A recursive call cannot be written out in place, so it becomes a real one."""
        self.repeats = True
        self.fail(mask & (self._depth >= _DEEPEST), RecursionError, f"{program.name} is over {_DEEPEST} calls deep")
        given = [x.spread(self.lanes) for x in (self.surviving(mask), *leaves(tuple(arguments)))] + [self._depth + 1]
        blank = self.blank(program.result)
        results = [x.spread(self.lanes) for x in (self._failure.get(), *leaves(blank))]
        if program not in self._functions:
            shape = ir.FunctionType(ir.LiteralStructType([x.ir.type for x in results]), [x.ir.type for x in given])
            module = builder().module
            function = self._functions[program] = ir.Function(module, shape, module.get_unique_name("recursion"))
            function.linkage = "internal"
            self._define(function, program, given, tuple(arguments))
        slots = [_Slot(x, self.lanes) for x in results]

        def call() -> None:
            returned = builder().call(self._functions[program], [x.ir for x in given])
            for number, (slot, like) in enumerate(zip(slots, results, strict=True)):
                slot.set(like.like(builder().extract_value(returned, number)), given[0])

        when(any_lane(given[0]), call)
        self._failure.set(slots[0].get())
        return _refilled(blank, (slot.get() for slot in slots[1:]))

    def _define(self, function: ir.Function, program: Program, like: list[Value], shape: tuple[Any, ...]) -> None:
        outer = self._failure, self._depth, self.mask
        with emitting(ir.IRBuilder(function.append_basic_block()), target()):
            mask, *arguments, self._depth = (x.like(own) for x, own in zip(like, function.args, strict=True))
            self._failure = _Slot(constant(0, dtypes.int32), self.lanes)
            result = _Frame(self, program, _refilled(shape, iter(arguments)), mask).run()
            packed = ir.Constant(function.return_value.type, None)
            for number, value in enumerate([self._failure.get(), *leaves(result)]):
                packed = builder().insert_value(packed, value.spread(self.lanes).ir, number)
            builder().ret(packed)
        self._failure, self._depth, self.mask = outer


class _Frame:
    """One call of a Program."""

    def __init__(self, emitter: Emitter, program: Program, arguments: Sequence[Any], mask: Value) -> None:
        self._emitter, self._program, self._order = emitter, program, program.in_order()
        self._values: dict[str, Any] = dict(zip(program.parameters, arguments, strict=True))
        nowhere = constant(False, dtypes.bool_)
        self._arrived = {label: _Slot(nowhere, emitter.lanes) for label in program.blocks}
        self._arrived[next(iter(program.blocks))].set(mask)
        self._shared, self._blended = self._classify()
        self._slots: dict[str, tuple[Any, list[_Slot]]] = {}
        self._declare("result", emitter.blank(program.result))
        self._blended.add("result")

    def _classify(self) -> tuple[set[str], set[str]]:
        """The variables that blocks share; and of those, the ones in which idle lanes must keep what they have."""
        loops_around = dict(_loops_around(self._order))
        homes = {each.target: label for label, block in self._program.blocks.items() for each in block.statements}
        counts = Counter(each.target for each in self._program.statements())
        counts.update(each.arguments[0] for each in self._program.statements() if each.op == "next")  # type: ignore[misc]
        blended = {name for name, count in counts.items() if count > 1}
        shared = set(blended)
        for label, (statements, end) in self._program.blocks.items():
            used = [end.condition] if isinstance(end, Jump) else [end.value] if isinstance(end, Return) else []
            for name in (*used, *(each for statement in statements for each in statement.arguments)):
                if isinstance(name, str) and homes.get(name, label) != label:
                    shared.add(name)
                    if not loops_around.get(homes[name], set()) <= loops_around.get(label, set()):
                        blended.add(name)
        return shared, blended

    def run(self) -> Any:
        self._items(self._order)
        return self._read("result")

    def _declare(self, name: str, like: Any) -> None:
        self._slots[name] = like, [_Slot(x, self._emitter.lanes, is_set=False) for x in leaves(like)]

    def _read(self, operand: Operand) -> Any:
        if isinstance(operand, Constant):
            return operand.value
        if operand in self._slots:
            shape, slots = self._slots[operand]
            return _refilled(shape, (slot.get() for slot in slots))
        return self._values[operand] if operand in self._values else self._emitter.blank(self._program.types[operand])

    def _write(self, name: str, value: Any) -> None:
        if name not in self._blended and not leaves(value):  # known now, and the same in every lane
            self._values[name] = value
            return
        value = self._emitter.converted(value, self._program.types.get(name, self._program.result))
        if name not in self._shared and name not in self._slots:
            self._values[name] = value
            return
        if name not in self._slots:
            self._declare(name, value)
        if _static_parts(self._slots[name][0]) != _static_parts(value):
            raise NeedsNumba("a variable that holds one table or another")
        for slot, part in zip(self._slots[name][1], leaves(value), strict=True):
            slot.set(part, self._emitter.mask if name in self._blended else None)

    def _items(self, items: list[int | Cycle], is_loop: bool = False) -> None:
        for item in items:
            if isinstance(item, Cycle):
                self._loop(item)
                continue
            statements = self._program.blocks[item].statements
            is_light = len(statements) <= _LIGHT and all(self._emitter.is_cheap(each.op) for each in statements)
            if is_light or (item == items[0] and (is_loop or item == next(iter(self._program.blocks)))):
                self._block(item)
            else:
                when(any_lane(self._arrived[item].get()), lambda: self._block(item))  # noqa: B023 (called at once)

    def _loop(self, cycle: Cycle) -> None:
        self._emitter.repeats, emit = True, builder()
        test, body, after = (emit.append_basic_block() for _ in range(3))
        emit.branch(test)
        emit.position_at_end(test)
        emit.cbranch(any_lane(self._arrived[cycle.items[0]].get()).ir, body, after)  # type: ignore[index]
        emit.position_at_end(body)
        self._items(cycle.items, is_loop=True)
        emit.branch(test)
        emit.position_at_end(after)

    def _block(self, label: int) -> None:
        emitter, (statements, end) = self._emitter, self._program.blocks[label]
        mask, errors = self._arrived[label].get(), len(emitter.errors)
        self._arrived[label].set(constant(False, dtypes.bool_))
        can_fail = False
        for name, op, operands, keywords, _ in statements:
            emitter.mask, arguments, kind = mask, [self._read(each) for each in operands], self._program.types[name]
            emitter.cost += 1 if emitter.is_cheap(op) else 15
            if isinstance(op, Program):
                value = emitter.call(op, arguments, mask)
            elif op == "next":
                value, advanced = emitter.advance(arguments[0], kind)
                self._write(operands[0], advanced)  # type: ignore[arg-type]
            else:
                value = emitter.compute(op, arguments, keywords, [*map(self._program.type_of, operands)], kind)
            can_fail |= bool(emitter.errors) and (
                isinstance(op, Program) or op is operator.getitem or len(emitter.errors) > errors
            )
            emitter.mask = mask
            self._write(name, value)
        mask = emitter.mask = emitter.surviving(mask) if can_fail else mask
        if isinstance(end, Return):
            self._write("result", self._read(end.value))
        elif isinstance(end, Raise):
            if not all(isinstance(each, Constant) for each in end.arguments):
                raise NeedsNumba("an error that is made of values")
            emitter.fail(mask, end.kind, *map(self._read, end.arguments))
        else:
            taken = True if end.condition is None else self._read(end.condition)
            taken = emitter.converted(taken, types.boolean)
            for successor, lanes in zip(end.labels, (mask & taken, mask & ~taken), strict=False):
                self._arrived[successor].set(self._arrived[successor].get() | lanes)


def _static_parts(value: Any) -> Any:
    return [*map(_static_parts, value)] if isinstance(value, tuple) else None if isinstance(value, Value) else id(value)


def _loops_around(
    items: list[int | Cycle], outer: frozenset[int] = frozenset()
) -> Iterator[tuple[int, frozenset[int]]]:
    for item in items:
        yield from _loops_around(item.items, outer | {id(item)}) if isinstance(item, Cycle) else [(item, outer)]
