"""Emits the instructions that use the tape. What is rare is left to `runtime`."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.cpython import randomimpl

from numbagrad.user.compiler import tape_layout as at
from numbagrad.user.compiler.native.instructions import InstructionWriter
from numbagrad.user.compiler.native.runtime import PREFIX, OverBudget
from numbagrad.user.compiler.native.structures import WORD
from numbagrad.user.compiler.ssa.ir import MEMORY, Operation

BETWEEN_POLLS = 1 << 23  # iterations
_MAX_CELLS = 0x7F800000  # whose numbers, as the bits of a float32, are no NaN


class TapeWriter(InstructionWriter):
    tape: ir.Value  # its address

    def runtime(self, name: str, *words: Any) -> ir.Value:
        signature = ir.FunctionType(WORD, [WORD] * len(words))
        function = cgutils.get_or_insert_function(self.builder.module, signature, PREFIX + name)
        return self.builder.call(function, [WORD(each) if isinstance(each, int) else each for each in words])

    def shared(self) -> ir.Value:
        module, name = self.builder.module, f"{PREFIX}shared"
        return self.builder.ptrtoint(
            module.globals.get(name) or ir.GlobalVariable(module, ir.ArrayType(WORD, 5), name), WORD
        )

    def _pointer(self, word: int, address: ir.Value | None) -> ir.Value:
        return self.builder.gep(
            self.builder.inttoptr(address or self.tape, WORD.as_pointer()), [WORD(word)], inbounds=True
        )

    def word(self, word: int, address: ir.Value | None = None) -> ir.Value:
        return self.in_class(self.builder.load(self._pointer(word, address)), ("word", word))

    def set_word(self, word: int, value: ir.Value) -> None:
        self.in_class(self.builder.store(value, self._pointer(word, None)), ("word", word))

    def is_zero(self, x: ir.Value) -> ir.Value:
        return self.builder.icmp_unsigned("==", x, WORD(0))

    def begin_run(self) -> None:
        """On the calling thread."""
        builder, ceiling = self.builder, self.word(at.CEILING)
        identity = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(WORD, []), "PyThread_get_thread_ident"
        )
        self.set_word(at.ROOT, self.tape)
        self.set_word(at.THREAD, builder.call(identity, []))
        self.set_word(at.NEXT_POLL, builder.add(self.word(at.WORK), WORD(BETWEEN_POLLS)))
        self.set_word(
            at.CEILING, builder.select(self.is_zero(ceiling), self.word(at.USABLE_BYTES, self.shared()), ceiling)
        )
        self.mark_stack()

    def _stack_address(self) -> ir.Value:
        return self.builder.ptrtoint(cgutils.alloca_once(self.builder, WORD), WORD)

    def mark_stack(self) -> None:
        self.set_word(at.STACK_END, self.builder.sub(self._stack_address(), self.word(at.STACK_BYTES, self.shared())))

    def check_stack(self, name: str) -> None:
        is_deep = self.builder.icmp_unsigned("<", self._stack_address(), self.word(at.STACK_END))
        self.fail_if(is_deep, RecursionError, f"{name} is too many calls deep")

    def count_work(self, amount: ir.Value) -> None:
        self.set_word(at.WORK, self.builder.add(self.word(at.WORK), amount))

    def poll(self, amount: ir.Value) -> None:
        """After this much more work. It lets Ctrl-C be heard."""
        self.count_work(amount)
        builder, work = self.builder, self.word(at.WORK)
        with builder.if_then(builder.icmp_signed(">", work, self.word(at.NEXT_POLL)), likely=False):
            self.set_word(at.NEXT_POLL, builder.add(work, WORD(BETWEEN_POLLS)))
            with builder.if_then(builder.not_(self.is_zero(self.runtime("poll", self.tape))), likely=False):
                self.context.call_conv.return_exc(builder)

    def _check_room(self, result: ir.Value) -> None:
        with self.builder.if_then(self.is_zero(result), likely=False):
            self.fail_if(
                self.builder.not_(self.is_zero(self.word(at.IS_OVER_LIMIT, self.word(at.ROOT)))), OverBudget, ""
            )
            self.fail_if(cgutils.true_bit, MemoryError, "the tape that reverse mode needs does not fit in memory")

    def _rounded(self, size: ir.Value) -> ir.Value:
        return self.builder.and_(self.builder.add(size, WORD(7)), WORD(-8))

    def reserve(self, _: Operation, size: Any) -> Any:
        builder, taken = self.builder, self._rounded(size)
        with builder.if_then(
            builder.icmp_unsigned(">", taken, builder.sub(self.word(at.END), self.word(at.TOP))), likely=False
        ):
            self._check_room(self.runtime("grow", self.tape, taken))
        top = self.word(at.TOP)
        self.set_word(at.TOP, builder.add(top, taken))
        return self.memory(top, size)

    def release(self, _: Operation, size: Any) -> Any:
        builder, taken = self.builder, self._rounded(size)
        with builder.if_then(
            builder.icmp_unsigned(">", taken, builder.sub(self.word(at.TOP), self.word(at.START))), likely=False
        ):
            self.runtime("shrink", self.tape)
        self.set_word(at.TOP, top := builder.sub(self.word(at.TOP), taken))
        return self.memory(top, size)

    def keep(self, made: Operation, x: Any, place: int = at.KEPT) -> None:
        (value,) = made.arguments
        for owner in self.owners(value):
            size = self.size(made, x) if value.type == MEMORY and (place == at.KEPT or made.detail) else WORD(0)
            self._check_room(self.runtime("append", self.tape, place, self.builder.ptrtoint(owner, WORD), size))
        self.context.nrt.incref(self.builder, value.type, x)

    def pin(self, made: Operation, x: Any) -> None:
        self.keep(made, x, at.PINNED)

    def drop(self, _: Operation) -> None:
        self.runtime("drop", self.shared(), self.tape, at.KEPT)

    def shadow(self, _: Operation, size: Any) -> Any:
        builder, nrt = self.builder, self.context.nrt
        self._check_room(start := self.runtime("new_shadow", self.tape, size))
        destructor = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(WORD, [WORD]), f"{PREFIX}free_shadow"
        )
        owner = nrt.meminfo_alloc_dtor(builder, WORD(8), destructor)
        builder.store(start, builder.bitcast(nrt.meminfo_data(builder, owner), WORD.as_pointer()))
        return self.memory(start, size, owner)

    def box(self, made: Operation, _: Any) -> Any:
        builder, kind = self.builder, made.results[0].type
        self._check_room(cell := self.runtime("append", self.tape, at.CELLS, 0, 0))
        self._check_room(builder.zext(builder.icmp_unsigned("<", cell, WORD(_MAX_CELLS)), WORD))
        real = getattr(kind, "underlying_float", kind)
        bits = builder.bitcast(builder.trunc(cell, ir.IntType(real.bitwidth)), self.context.get_value_type(real))
        return bits if real is kind else builder.insert_value(self.context.get_constant_null(kind), bits, 0)

    def cell(self, made: Operation, box: Any) -> Any:
        builder, kind = self.builder, made.arguments[0].type
        bits = builder.extract_value(box, 0) if isinstance(kind, types.Complex) else box
        return builder.zext(builder.bitcast(bits, ir.IntType(getattr(kind, "underlying_float", kind).bitwidth)), WORD)

    def cells(self, _: Operation) -> Any:
        """Before there is any, what constants add to goes to words that nothing reads."""
        start, unused = self.word(at.CELLS), self.builder.ptrtoint(self._pointer(at.FREE_SHADOWS, None), WORD)
        return self.memory(self.builder.select(self.is_zero(start), unused, start), WORD(0))

    def last_cell(self, _: Operation) -> Any:
        self.set_word(at.CELLS + 1, self.builder.sub(last := self.word(at.CELLS + 1), WORD(1)))
        return last

    def used(self, _: Operation) -> Any:
        return self.runtime("used", self.tape)

    def budget(self, _: Operation) -> Any:
        return self.word(at.BUDGET)

    def limit(self, _: Operation, limit: Any) -> None:
        self.set_word(at.LIMIT, limit)

    def begin_reverse(self, _: Operation) -> None:
        self.runtime("begin_reverse", self.tape)

    def generators(self, _: Operation) -> list[Any]:
        size = WORD(self.context.get_abi_sizeof(randomimpl.rnd_state_t))
        return [self.memory(randomimpl.get_state_ptr(self.context, self.builder, name), size) for name in ("np", "py")]
