"""Compiles a function of numbers into a kernel's body, for all the lanes of a vector at once.

Each region runs under a mask of the lanes that have reached it, and a loop goes on while any lane
is still in it. So branches and loops of any kind vectorize, and call our own maths functions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import types

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.kernels.control import stack_slot, when
from numbagrad.kernels.values import Value, builder, constant, emitting, ir_type, select, target
from numbagrad.user.compiler.ssa.builder import is_cheap
from numbagrad.user.compiler.ssa.ir import ENDLESS, Operation, Region, SsaValue, Subroutine
from numbagrad.user.compiler.vector_ops import NotVectorizable, Number, VectorOps

_MAX_UNGUARDED = 12  # instructions, up to which a branch runs without first testing whether any lane takes it
_MAX_DEPTH = 500  # recursive calls


def any_lane(mask: Value) -> Value:
    bits = builder().bitcast(mask.ir, ir.IntType(mask.lanes))
    return Value(builder().icmp_unsigned("!=", bits, bits.type(0)), dtypes.bool_)


class _StackVariable:
    """A variable on the stack, from where LLVM moves it into registers. It holds zeros until it is set."""

    def __init__(self, value: Value, lanes: int) -> None:
        self._dtype, self._lanes = value.dtype, lanes
        self._address = stack_slot(ir_type(value.dtype, lanes), is_zeroed=True)
        self.set(value)

    def get(self) -> Value:
        return Value(builder().load(self._address), self._dtype, self._lanes)

    def set(self, value: Value, mask: Value | None = None) -> None:
        value = value if mask is None else select(mask, value, self.get())
        builder().store(value.spread(self._lanes).ir, self._address)


class Vectorizer(VectorOps):
    """`errors` lists what the code may raise. A lane that does gets that error's number plus one, and stops."""

    def __init__(self, floats: DType, lanes: int) -> None:
        super().__init__(floats, lanes)
        self.errors: list[tuple[type[BaseException], tuple[Any, ...]]] = []
        self.mask: Value = constant(True, dtypes.bool_)  # the lanes that run the present instruction
        self.has_loops = False
        self._values: dict[SsaValue, Number] = {}
        self._functions: dict[Subroutine, ir.Function] = {}
        self._failure, self._depth = _StackVariable(constant(0, dtypes.int32), lanes), constant(0, dtypes.int32)

    def run(self, function: Subroutine, arguments: Sequence[Number], mask: Value) -> list[Value]:
        """What it yields, and the error's number."""
        self._values.update(zip(function.body.parameters, arguments, strict=True))
        pairs = zip(self._region(function.body, mask), function.body.yields, strict=True)
        results = [self.number(x, self.dtype_of(own.type)) for x, own in pairs]
        return [each.spread(self.lanes) for each in (*results, self._failure.get())]

    def _get(self, value: SsaValue) -> Number:
        return value.constant if value.is_constant else self._values[value]

    def _as(self, value: SsaValue) -> Value:
        return self.number(self._get(value), self.dtype_of(value.type))

    def _region(self, region: Region, mask: Value) -> list[Number]:
        outer, self.mask = self.mask, mask
        for each in region.instructions:
            if (write := getattr(self, f"_on_{each.kind}", None)) is None:
                raise NotVectorizable(each.kind)
            found = write(each, *map(self._get, each.arguments))
            self._values.update(zip(each.results, found if isinstance(found, list) else [found], strict=False))
        self.mask = outer
        return list(map(self._get, region.yields))

    def _running(self, mask: Value) -> Value:
        return (mask & (self._failure.get() == 0) if self.errors else mask).spread(self.lanes)

    def _fail(self, where: Value, kind: type[BaseException], *arguments: Any) -> None:
        if (kind, arguments) not in self.errors:
            self.errors.append((kind, arguments))
        number = constant(self.errors.index((kind, arguments)) + 1, dtypes.int32)
        self._failure.set(number, self._running(self.mask & where))

    def _on_apply(self, made: Operation, *given: Number) -> Number:
        return self.applied(made.detail, given, [each.type for each in made.arguments], made.results[0].type)

    def _on_cast(self, made: Operation, x: Number) -> Number:
        source = (
            x
            if isinstance(x, Value)
            else self.number(x, self.dtype_of(made.arguments[0].type, [constant(0, dtypes.int64)]))
        )
        return self.number(source, self.dtype_of(made.results[0].type, [source]))

    def _on_detach(self, _: Operation, x: Number) -> Number:
        return x

    def _on_select(self, made: Operation, _: Number, a: Number, b: Number) -> Value:
        return self._chosen(self._as(made.arguments[0]), a, b, made.results[0].type)

    def _chosen(self, condition: Value, a: Number, b: Number, kind: Any) -> Value:
        dtype = self.dtype_of(kind, [a, b])
        return select(condition, self.number(a, dtype), self.number(b, dtype))

    def _on_wrap(self, made: Operation, *_: Number) -> Value:
        index, size = map(self._as, made.arguments)
        return select(index < 0, index + size, index)

    def _on_bounds(self, made: Operation, *_: Number) -> None:
        index, size = map(self._as, made.arguments)
        self._fail((index < 0) | (index >= size), IndexError, f"index is out of bounds\n  at {made.location}")

    def _on_check(self, made: Operation, _: Number) -> None:
        self._fail(~self._as(made.arguments[0]), *made.detail)

    def _on_raise(self, made: Operation, *_: Number) -> None:
        if any(isinstance(each, types.Type) for each in made.detail[1]):
            raise NotVectorizable("an error that is made of values")
        self._fail(self.mask, made.detail[0], *made.detail[1])

    def _on_table(self, made: Operation) -> Any:
        return made.detail

    def _on_load(self, made: Operation, table: Any, _: Number) -> Value:
        return self.gathered(table, self._as(made.arguments[1]), made.results[0].type)

    def _on_if(self, made: Operation, _: Number) -> list[Value]:
        condition = self._as(made.arguments[0])
        first, second = (self._branch(*pair) for pair in zip(made.regions, (condition, ~condition), strict=True))
        return [self._chosen(condition, a, b, own.type) for a, b, own in zip(first, second, made.results, strict=True)]

    def _branch(self, region: Region, condition: Value) -> list[Number]:
        mask, found = self._running(self.mask & condition), list[Any]()
        if len(region.instructions) <= _MAX_UNGUARDED and all(
            is_cheap(x) or x.kind == "raise" for x in region.instructions
        ):
            return self._region(region, mask)

        def run() -> None:
            found.extend(
                _StackVariable(x, self.lanes) if isinstance(x, Value) else x for x in self._region(region, mask)
            )

        when(any_lane(mask), run)
        return [each.get() if isinstance(each, _StackVariable) else each for each in found]

    def _on_loop(self, made: Operation, *_: Number) -> list[Value]:
        self.has_loops, emit, (body,), (count, *initial) = True, builder(), made.regions, map(self._as, made.arguments)
        zero = constant(0, dtypes.int64)
        index, running = _StackVariable(zero, 1), _StackVariable(self.mask, self.lanes)
        carried = [_StackVariable(each, self.lanes) for each in (zero, *initial)]
        test, start, after = (emit.append_basic_block() for _ in range(3))
        emit.branch(test)
        emit.position_at_end(test)
        mask = self._running(running.get() if made.arguments[0] is ENDLESS else running.get() & (index.get() < count))
        emit.cbranch(any_lane(mask).ir, start, after)
        emit.position_at_end(start)
        self._values.update(zip(body.parameters, [each.get() for each in (index, *carried[1:])], strict=True))
        self._region(body, mask)
        index.set(index.get() + 1)
        proceed, *following = map(self._as, body.yields)
        for variable, value in zip(carried, [index.get(), *following], strict=True):
            variable.set(value, mask)
        running.set(mask & proceed)
        emit.branch(test)
        emit.position_at_end(after)
        return [each.get() for each in carried]

    def _on_invoke(self, made: Operation, *_: Number) -> list[Value]:
        self.has_loops, source = True, made.detail
        self._fail(self._depth >= _MAX_DEPTH, RecursionError, f"{source.name} is over {_MAX_DEPTH} calls deep")
        mask = self._running(self.mask)
        given = [mask, *(self._as(each).spread(self.lanes) for each in made.arguments), self._depth + 1]
        like = [each.spread(self.lanes) for each in (*(self.zero(x.type) for x in made.results), self._failure.get())]
        if source not in self._functions:
            self._define(source, given, like)
        slots = [_StackVariable(each, self.lanes) for each in like]

        def call() -> None:
            returned = builder().call(self._functions[source], [each.ir for each in given])
            for number, (slot, own) in enumerate(zip(slots, like, strict=True)):
                slot.set(own.like(builder().extract_value(returned, number)), mask)

        when(any_lane(mask), call)
        self._failure.set(slots[-1].get())
        return [each.get() for each in slots[:-1]]

    def _define(self, source: Subroutine, like: Sequence[Value], results: Sequence[Value]) -> None:
        signature = ir.FunctionType(ir.LiteralStructType([x.ir.type for x in results]), [x.ir.type for x in like])
        module, outer = builder().module, (self._failure, self._depth)
        function = self._functions[source] = ir.Function(module, signature, module.get_unique_name("recursion"))
        function.linkage = "internal"
        with emitting(ir.IRBuilder(function.append_basic_block()), target()):
            mask, *arguments, self._depth = (x.like(own) for x, own in zip(like, function.args, strict=True))
            self._failure, packed = (
                _StackVariable(constant(0, dtypes.int32), self.lanes),
                ir.Constant(signature.return_type, None),
            )
            for number, value in enumerate(self.run(source, arguments, mask)):
                packed = builder().insert_value(packed, value.ir, number)
            builder().ret(packed)
        self._failure, self._depth = outer
