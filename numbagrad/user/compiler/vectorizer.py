"""Compiles a scalar Procedure into a kernel's body, for all the lanes of a vector at once.

Each block runs under a mask of the lanes that have reached it, and a loop goes on while any lane
is still in it. So branches and loops of any kind vectorize, and call our own maths functions.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import types

from numbagrad.base import dtypes, trees
from numbagrad.base.dtypes import DType
from numbagrad.kernels.control import stack_slot, when
from numbagrad.kernels.values import Value, builder, constant, emitting, ir_type, select, target
from numbagrad.user.compiler.procedure import Atom, Const, Jump, NaturalLoop, Procedure, Raise, Return
from numbagrad.user.compiler.vector_ops import NotVectorizable, VectorOps, values_in

_MAX_UNGUARDED = 12  # statements, up to which a block runs without first testing whether any lane is active
_MAX_DEPTH = 500  # recursive calls


def any_lane(mask: Value) -> Value:
    bits = builder().bitcast(mask.ir, ir.IntType(mask.lanes))
    return Value(builder().icmp_unsigned("!=", bits, bits.type(0)), dtypes.bool_)


class _StackVariable:
    """A variable on the stack, from where LLVM moves it into registers."""

    def __init__(self, like: Value, lanes: int, is_set: bool = True) -> None:
        self._dtype, self._lanes = like.dtype, lanes
        self._address = stack_slot(ir_type(like.dtype, lanes), is_zeroed=not is_set)
        if is_set:
            self.set(like)

    def get(self) -> Value:
        return Value(builder().load(self._address), self._dtype, self._lanes)

    def set(self, value: Value, mask: Value | None = None) -> None:
        value = value if mask is None else select(mask, value, self.get())
        builder().store(value.spread(self._lanes).ir, self._address)


def _with_values(tree: Any, values: Iterator[Value]) -> Any:
    """`tree` with these in place of its own Values."""
    return trees.map(lambda leaf: next(values) if isinstance(leaf, Value) else leaf, tree)


class Vectorizer(VectorOps):
    """`errors` lists what the code may raise. A lane that does gets that error's number plus one, and stops."""

    def __init__(self, floats: DType, lanes: int) -> None:
        super().__init__(floats, lanes)
        self.errors: list[tuple[type[BaseException], tuple[Any, ...]]] = []
        self._open: list[Procedure] = []
        self._functions: dict[Procedure, ir.Function] = {}
        self.has_loops, self.cost = False, 0
        self._failure, self._depth = _StackVariable(constant(0, dtypes.int32), lanes), constant(0, dtypes.int32)

    def run(self, procedure: Procedure, arguments: Sequence[Value], mask: Value) -> tuple[list[Value], Value]:
        """The Values of the result, and the error's number."""
        return values_in(self.call(procedure, arguments, mask)), self._failure.get()

    def fail(self, where: Value, kind: type[BaseException], *arguments: Any) -> None:
        if (kind, arguments) not in self.errors:
            self.errors.append((kind, arguments))
        self._failure.set(constant(self.errors.index((kind, arguments)) + 1, dtypes.int32), self.without_failed(where))

    def without_failed(self, mask: Value) -> Value:
        return mask & (self._failure.get() == 0)

    def call(self, procedure: Procedure, arguments: Sequence[Any], mask: Value) -> Any:
        given = [
            self.converted(x, procedure.types[name]) for x, name in zip(arguments, procedure.parameters, strict=True)
        ]
        if procedure in self._open:
            return self._call_recursively(procedure, given, mask)
        self._open.append(procedure)
        result = _Invocation(self, procedure, given, mask).run()
        self._open.pop()
        return result

    def _call_recursively(self, procedure: Procedure, arguments: list[Any], mask: Value) -> Any:
        """A recursive call cannot be inlined, so it becomes a real one."""
        self.has_loops = True
        self.fail(
            mask & (self._depth >= _MAX_DEPTH), RecursionError, f"{procedure.name} is over {_MAX_DEPTH} calls deep"
        )
        given = [x.spread(self.lanes) for x in (self.without_failed(mask), *values_in(tuple(arguments)))] + [
            self._depth + 1
        ]
        zero_value = self.zero_value(procedure.result)
        results = [x.spread(self.lanes) for x in (self._failure.get(), *values_in(zero_value))]
        if procedure not in self._functions:
            signature = ir.FunctionType(ir.LiteralStructType([x.ir.type for x in results]), [x.ir.type for x in given])
            module = builder().module
            function = self._functions[procedure] = ir.Function(module, signature, module.get_unique_name("recursion"))
            function.linkage = "internal"
            self._define(function, procedure, given, tuple(arguments))
        slots = [_StackVariable(x, self.lanes) for x in results]

        def call() -> None:
            returned = builder().call(self._functions[procedure], [x.ir for x in given])
            for number, (slot, like) in enumerate(zip(slots, results, strict=True)):
                slot.set(like.like(builder().extract_value(returned, number)), given[0])

        when(any_lane(given[0]), call)
        self._failure.set(slots[0].get())
        return _with_values(zero_value, (slot.get() for slot in slots[1:]))

    def _define(self, function: ir.Function, procedure: Procedure, like: list[Value], tree: tuple[Any, ...]) -> None:
        outer = self._failure, self._depth, self.mask
        with emitting(ir.IRBuilder(function.append_basic_block()), target()):
            mask, *arguments, self._depth = (x.like(own) for x, own in zip(like, function.args, strict=True))
            self._failure = _StackVariable(constant(0, dtypes.int32), self.lanes)
            result = _Invocation(self, procedure, _with_values(tree, iter(arguments)), mask).run()
            packed = ir.Constant(function.return_value.type, None)
            for number, value in enumerate([self._failure.get(), *values_in(result)]):
                packed = builder().insert_value(packed, value.spread(self.lanes).ir, number)
            builder().ret(packed)
        self._failure, self._depth, self.mask = outer


class _Invocation:
    """One call of a Procedure."""

    def __init__(self, vectorizer: Vectorizer, procedure: Procedure, arguments: Sequence[Any], mask: Value) -> None:
        self._vectorizer, self._procedure, self._order = vectorizer, procedure, procedure.in_order()
        self._values: dict[str, Any] = dict(zip(procedure.parameters, arguments, strict=True))
        no_lanes = constant(False, dtypes.bool_)
        self._masks = {label: _StackVariable(no_lanes, vectorizer.lanes) for label in procedure.blocks}
        self._masks[next(iter(procedure.blocks))].set(mask)
        self._shared, self._masked = self._classify()
        self._slots: dict[str, tuple[Any, list[_StackVariable]]] = {}
        self._declare("result", vectorizer.zero_value(procedure.result))
        self._masked.add("result")

    def _classify(self) -> tuple[set[str], set[str]]:
        """The variables that blocks share; and of those, the ones in which inactive lanes must keep what they have."""
        loops_around = dict(_loops_around(self._order))
        defining_block = {
            each.target: label for label, block in self._procedure.blocks.items() for each in block.statements
        }
        counts = Counter(each.target for each in self._procedure.statements())
        counts.update(each.arguments[0] for each in self._procedure.statements() if each.op == "next")  # type: ignore[misc]
        masked = {name for name, count in counts.items() if count > 1}
        shared = set(masked)
        for label, (statements, end) in self._procedure.blocks.items():
            used = [end.condition] if isinstance(end, Jump) else [end.value] if isinstance(end, Return) else []
            for name in (*used, *(each for statement in statements for each in statement.arguments)):
                if isinstance(name, str) and defining_block.get(name, label) != label:
                    shared.add(name)
                    if not loops_around.get(defining_block[name], set()) <= loops_around.get(label, set()):
                        masked.add(name)
        return shared, masked

    def run(self) -> Any:
        self._items(self._order)
        return self._read("result")

    def _declare(self, name: str, like: Any) -> None:
        self._slots[name] = like, [_StackVariable(x, self._vectorizer.lanes, is_set=False) for x in values_in(like)]

    def _read(self, operand: Atom) -> Any:
        if isinstance(operand, Const):
            return operand.value
        if operand in self._slots:
            tree, slots = self._slots[operand]
            return _with_values(tree, (slot.get() for slot in slots))
        return (
            self._values[operand]
            if operand in self._values
            else self._vectorizer.zero_value(self._procedure.types[operand])
        )

    def _write(self, name: str, value: Any) -> None:
        if name not in self._masked and not values_in(value):  # known now, and the same in every lane
            self._values[name] = value
            return
        value = self._vectorizer.converted(value, self._procedure.types.get(name, self._procedure.result))
        if name not in self._shared and name not in self._slots:
            self._values[name] = value
            return
        if name not in self._slots:
            self._declare(name, value)
        if _static_parts(self._slots[name][0]) != _static_parts(value):
            raise NotVectorizable("a variable that holds one table or another")
        for slot, part in zip(self._slots[name][1], values_in(value), strict=True):
            slot.set(part, self._vectorizer.mask if name in self._masked else None)

    def _items(self, items: list[int | NaturalLoop], is_loop: bool = False) -> None:
        for item in items:
            if isinstance(item, NaturalLoop):
                self._loop(item)
                continue
            statements = self._procedure.blocks[item].statements
            is_unguarded = len(statements) <= _MAX_UNGUARDED and all(
                self._vectorizer.is_cheap(each.op) for each in statements
            )
            if is_unguarded or (item == items[0] and (is_loop or item == next(iter(self._procedure.blocks)))):
                self._block(item)
            else:
                when(any_lane(self._masks[item].get()), lambda: self._block(item))  # noqa: B023 (called at once)

    def _loop(self, loop: NaturalLoop) -> None:
        self._vectorizer.has_loops, emit = True, builder()
        test, body, after = (emit.append_basic_block() for _ in range(3))
        emit.branch(test)
        emit.position_at_end(test)
        emit.cbranch(any_lane(self._masks[loop.items[0]].get()).ir, body, after)  # type: ignore[index]
        emit.position_at_end(body)
        self._items(loop.items, is_loop=True)
        emit.branch(test)
        emit.position_at_end(after)

    def _block(self, label: int) -> None:
        vectorizer, (statements, end) = self._vectorizer, self._procedure.blocks[label]
        mask, errors = self._masks[label].get(), len(vectorizer.errors)
        self._masks[label].set(constant(False, dtypes.bool_))
        can_fail = False
        for name, op, operands, keywords, _ in statements:
            vectorizer.mask, arguments, kind = (
                mask,
                [self._read(each) for each in operands],
                self._procedure.types[name],
            )
            vectorizer.cost += 1 if vectorizer.is_cheap(op) else 15
            if isinstance(op, Procedure):
                value = vectorizer.call(op, arguments, mask)
            elif op == "next":
                value, advanced = vectorizer.advance(arguments[0], kind)
                self._write(operands[0], advanced)  # type: ignore[arg-type]
            else:
                value = vectorizer.compute(op, arguments, keywords, [*map(self._procedure.type_of, operands)], kind)
            can_fail |= bool(vectorizer.errors) and (
                isinstance(op, Procedure) or op is operator.getitem or len(vectorizer.errors) > errors
            )
            vectorizer.mask = mask
            self._write(name, value)
        mask = vectorizer.mask = vectorizer.without_failed(mask) if can_fail else mask
        if isinstance(end, Return):
            self._write("result", self._read(end.value))
        elif isinstance(end, Raise):
            if not all(isinstance(each, Const) for each in end.arguments):
                raise NotVectorizable("an error that is made of values")
            vectorizer.fail(mask, end.kind, *map(self._read, end.arguments))
        else:
            taken = True if end.condition is None else self._read(end.condition)
            taken = vectorizer.converted(taken, types.boolean)
            for successor, lanes in zip(end.labels, (mask & taken, mask & ~taken), strict=False):
                self._masks[successor].set(self._masks[successor].get() | lanes)


def _static_parts(tree: Any) -> Any:
    return trees.map(lambda leaf: None if isinstance(leaf, Value) else id(leaf), tree)


def _loops_around(
    items: list[int | NaturalLoop], outer: frozenset[int] = frozenset()
) -> Iterator[tuple[int, frozenset[int]]]:
    for item in items:
        yield from _loops_around(item.items, outer | {id(item)}) if isinstance(item, NaturalLoop) else [(item, outer)]
