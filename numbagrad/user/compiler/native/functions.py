"""Emits functions, their calls, and the chunks of a `prange`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from numbagrad.user.compiler.native import calls
from numbagrad.user.compiler.native.loops import LoopWriter
from numbagrad.user.compiler.native.regions import RegionWriter
from numbagrad.user.compiler.native.structures import WORD
from numbagrad.user.compiler.ssa.aggregates import split
from numbagrad.user.compiler.ssa.ir import INDEX, MEMORY, Operation, Region, SsaValue, Subroutine
from numbagrad.user.compiler.tape_layout import CHUNKS

_CALL_COST = 200  # in iterations


class ModuleWriter:
    def __init__(self, context: Any, module: ir.Module) -> None:
        self.context, self.module = context.subtarget(enable_boundscheck=True, fastmath=False), module
        self.classes: dict[Any, ir.MDValue] = {}
        self._functions: dict[Subroutine, ir.Function] = {}

    def new_function(self, kinds: Sequence[Any], results: Sequence[Any]) -> tuple[FunctionWriter, list[ir.Value]]:
        """In Numba's calling convention, which carries errors. It takes the tape first."""
        convention, kinds = self.context.call_conv, [INDEX, *kinds]
        signature = convention.get_function_type(types.Tuple(results), kinds)
        function = ir.Function(self.module, signature, self.module.get_unique_name("numbagrad"))
        function.linkage = "internal"
        writer = FunctionWriter(self, ir.IRBuilder(function.append_basic_block()))
        writer.tape, *parameters = convention.decode_arguments(writer.builder, kinds, function)
        return writer, parameters

    def function(self, source: Subroutine, is_recursive: bool = False) -> ir.Function:
        if source not in self._functions:
            body, results = source.body, [each.type for each in source.body.yields]
            writer, parameters = self.new_function([each.type for each in body.parameters], results)
            self._functions[source] = writer.builder.function
            writer.values.update(zip(body.parameters, parameters, strict=True))
            if is_recursive:
                writer.check_stack(source.name)
                writer.poll(WORD(1))
            writer.finish(results, writer.region(body))
        return self._functions[source]


class FunctionWriter(RegionWriter):
    def __init__(self, module: ModuleWriter, builder: ir.IRBuilder) -> None:
        super().__init__(module.context, builder, module.classes)
        self._module = module

    def finish(self, kinds: Sequence[Any], values: Sequence[ir.Value]) -> None:
        kind = types.Tuple(kinds)
        packed = self.context.make_tuple(self.builder, kind, values)
        self.context.call_conv.return_value(self.builder, self.context.get_return_value(self.builder, kind, packed))

    def try_function(
        self, source: Subroutine, given: Sequence[ir.Value], is_recursive: bool = False
    ) -> tuple[Any, list[Any]]:
        """The status, and the yields."""
        kinds, results = [INDEX, *(each.type for each in source.body.parameters)], [x.type for x in source.body.yields]
        function = self._module.function(source, is_recursive)
        status, packed = self.context.call_conv.call_function(
            self.builder, function, types.Tuple(results), kinds, [self.tape, *given]
        )
        return status, cgutils.unpack_tuple(self.builder, packed, len(results))

    def propagate(self, status: Any) -> None:
        with self.builder.if_then(status.is_error, likely=False):
            self.context.call_conv.return_status_propagate(self.builder, status)

    def invoke(self, made: Operation, *given: Any) -> list[Any]:
        status, results = self.try_function(made.detail if made.kind == "invoke" else made.detail.function, given, True)
        self.propagate(status)
        return results

    def call(self, made: Operation, *given: Any) -> list[Any]:
        if isinstance((callee := made.detail).function, Subroutine):
            return self.invoke(made, *given)
        arguments = [
            self.packed(kind, iter(own)) for kind, own in zip(callee.kinds, split(callee.kinds, given), strict=True)
        ]
        results = self.unpacked(callee.result, calls.called(self.context, self.builder, callee, arguments))
        self.count_work(WORD(_CALL_COST))
        for value, x in zip((*made.arguments, *made.results), (*given, *results), strict=True):
            self.count_work(self.size(made, x)) if value.type == MEMORY and not callee.is_aliasing else None
        return results

    def loop(self, made: Operation, count: Any, *_: Any) -> list[Any]:
        return LoopWriter(self, made).write(count)

    def chunks(self, made: Operation, is_concurrent: Any, first: Any, step: Any, _: Any) -> Any:
        """The job holds each chunk's status, and the values that the chunks use."""
        builder, convention, free = self.builder, self.context.call_conv, made.regions[0].free_values()
        outcome = ir.LiteralStructType([cgutils.int32_t, cgutils.voidptr_t])
        layout = ir.LiteralStructType([ir.ArrayType(outcome, CHUNKS), *(self[each].type for each in free)])
        job = cgutils.alloca_once(builder, layout)
        cgutils.memset(builder, job, WORD(16 * CHUNKS), 0)
        for k, each in enumerate(free, 1):
            builder.store(self[each], cgutils.gep_inbounds(builder, job, 0, k))
        words = [builder.ptrtoint(each, WORD) for each in (self._kernel(made.regions[0], free, layout), job)]
        work = self.runtime(
            "run_chunks", self.shared(), self.tape, *words, builder.zext(is_concurrent, WORD), first, step
        )
        self.fail_if(builder.icmp_signed("<", work, WORD(0)), MemoryError, "no memory for the tapes of a prange")
        with cgutils.for_range(builder, WORD(CHUNKS)) as loop:
            code, error = cgutils.unpack_tuple(
                builder, builder.load(cgutils.gep_inbounds(builder, job, 0, 0, loop.index)), 2
            )
            error = builder.bitcast(error, convention._get_excinfo_argument(builder.function).type.pointee)
            self.propagate(convention._get_return_status(builder, code, error))
        self.count_work(work)
        return work

    def _kernel(self, region: Region, free: Sequence[SsaValue], layout: ir.Type) -> ir.Function:
        """As the pool calls it, with the words that `runtime.run_chunks` describes."""
        kinds, module = [INDEX, *(each.type for each in free)], self.builder.module
        writer, parameters = self._module.new_function(kinds, [])
        writer.values.update(zip([*region.parameters, *free], parameters, strict=True))
        writer.mark_stack()
        writer.finish([], writer.region(region))
        kernel = ir.Function(module, ir.FunctionType(WORD, [WORD.as_pointer()] * 4), module.get_unique_name("chunk"))
        kernel.linkage, builder = "internal", ir.IRBuilder(kernel.append_basic_block())
        address, chunk, tape = (builder.load(builder.gep(kernel.args[0], [WORD(k)])) for k in range(3))
        job = builder.inttoptr(address, layout.as_pointer())
        given = [builder.load(cgutils.gep_inbounds(builder, job, 0, k + 1)) for k in range(len(free))]
        status, _ = self.context.call_conv.call_function(
            builder, writer.builder.function, types.Tuple([]), [INDEX, *kinds], [tape, chunk, *given]
        )
        for k, part in enumerate([status.code, builder.bitcast(status.excinfoptr, cgutils.voidptr_t)]):
            builder.store(part, cgutils.gep_inbounds(builder, job, 0, 0, chunk, k))
        builder.ret(WORD(0))
        return kernel
