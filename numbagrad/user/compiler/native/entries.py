"""Functions in SSA as functions of Numba's, which Python or other compiled code can call."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import extending
from numba.core import callconv, compiler, serialize, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from numbagrad.cpu.host import processor
from numbagrad.kernels import cache as disk, specializations
from numbagrad.user.compiler.native import runtime
from numbagrad.user.compiler.native.functions import FunctionWriter, ModuleWriter
from numbagrad.user.compiler.programs import Program
from numbagrad.user.compiler.ssa.ir import INDEX


def load_runtime(is_parallel: bool) -> None:
    runtime.load()
    if is_parallel:
        runtime.load_threads()


def emit_call(
    context: Any, builder: ir.IRBuilder, entry: Program, given: Sequence[Any], tape: ir.Value | None
) -> ir.Value:
    """Without a tape, it has one for the time of the call."""
    load_runtime(any(each.kind == "chunks" for each in entry.function.walk()))
    module = ModuleWriter(context, builder.module)
    module.context.error_model = callconv.create_error_model("numpy", module.context)  # as everywhere in the library
    writer = FunctionWriter(module, builder)
    flat = [leaf for kind, value in zip(entry.parameters, given, strict=True) for leaf in writer.unpacked(kind, value)]
    writer.tape = tape or writer.runtime("open_tape", writer.shared())
    writer.fail_if(writer.is_zero(writer.tape), MemoryError, "no memory for a tape")
    writer.begin_run()
    status, results = writer.try_function(entry.function, flat)
    if tape is None:
        writer.runtime("close_tape", writer.shared(), writer.tape)
    writer.propagate(status)
    return writer.packed(types.BaseTuple.from_types(entry.results), iter(results))


def _compiled(entry: Program, takes_tape: bool, key: str) -> Any:
    kinds = (*[INDEX] * takes_tape, *entry.parameters)

    @extending.intrinsic
    def run(_: Any, arguments: Any) -> Any:
        def lower(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> Any:
            given = [builder.extract_value(packed[0], k) for k in range(len(kinds))]
            return emit_call(context, builder, entry, given[takes_tape:], given[0] if takes_tape else None)

        return types.BaseTuple.from_types(entry.results)(arguments), lower

    # Two functions of one name would be linked to one body, even across the disk cache.
    names, namespace = "".join(f"x{k}, " for k in range(len(kinds))), {"run": run, "__name__": __name__}
    exec(f"def entry_{key}({names}): return run(({names}))", namespace)
    function = numba.njit(namespace[f"entry_{key}"], nogil=True, no_cfunc_wrapper=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)  # they would cite lines of ours
        function.compile(kinds)
    return function.overloads[kinds]


def load_or_compile(
    describe: Callable[[], Program], key: str, name: str, *, takes_tape: bool, is_cacheable: bool, is_parallel: bool
) -> Callable[..., Any]:
    """It trusts its caller to pass the types that it was compiled for."""
    key = disk.key_of(key, repr(processor()))

    def find() -> tuple[Any, bool]:
        made: list[Any] = []

        def compile_code() -> bytes:
            made.append(_compiled(describe(), takes_tape, key))
            return (
                b"" if made[0].library.has_dynamic_globals or not is_cacheable else serialize.dumps(made[0]._reduce())
            )

        with global_compiler_lock:
            code = disk.fetch(key, compile_code)[0] if is_cacheable else b""
            if not (made or code):
                compile_code()
            if made:
                return made[0], True
            load_runtime(is_parallel)
            cpu_target.target_context.refresh()
            return compiler.CompileResult._rebuild(cpu_target.target_context, *pickle.loads(code)), False

    return specializations.find(key, find, name, "cpu", [], "Numba").entry_point
