"""Functions in SSA as functions of Numba's, which Python or other compiled code can call."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import extending
from numba.core import codegen, compiler, serialize, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from numbagrad.cpu.host import processor
from numbagrad.kernels import cache as disk, specializations
from numbagrad.user.compiler.native import runtime
from numbagrad.user.compiler.native.functions import FunctionWriter, ModuleWriter
from numbagrad.user.compiler.programs import UserProgram
from numbagrad.user.compiler.ssa.ir import INDEX


class _Library(codegen.JITCodeLibrary):
    """It optimizes once. Numba's own does so three times, and its pruning of reference counts can take minutes here."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = True
        with llvm.create_pass_builder(self._codegen._tm, options) as passes, passes.getModulePassManager() as manager:
            manager.run(self._final_module, passes)


def _load_runtime(is_parallel: bool) -> None:
    runtime.load()
    if is_parallel:
        runtime.load_threads()


def _emit_call(
    context: Any, builder: ir.IRBuilder, program: UserProgram, given: Sequence[Any], tape: ir.Value | None
) -> Any:
    """Without a tape, it has one for the time of the call."""
    module = ModuleWriter(context, builder.module)
    writer = FunctionWriter(module, builder)
    flat = [
        leaf for kind, value in zip(program.parameters, given, strict=True) for leaf in writer.unpacked(kind, value)
    ]
    writer.tape = tape or writer.runtime("open_tape", writer.shared())
    writer.fail_if(writer.is_zero(writer.tape), MemoryError, "no memory for a tape")
    writer.begin_run()
    status, results = writer.try_function(program.function, flat)
    if tape is None:
        writer.runtime("close_tape", writer.shared(), writer.tape)
    writer.propagate(status)
    return writer.packed(types.BaseTuple.from_types(program.results), iter(results))


def compiled(program: UserProgram, key: str, *, takes_tape: bool = False, is_for_python: bool = True) -> Any:
    """Numba's CompileResult. Two functions with one key would be linked to one body, even across the disk cache."""
    _load_runtime(any(each.kind == "chunks" for each in program.function.walk()))
    kinds = (*[INDEX] * takes_tape, *program.parameters)

    @extending.intrinsic
    def run(_: Any, arguments: Any) -> Any:
        def lower(context: Any, builder: ir.IRBuilder, _: Any, packed: Any) -> Any:
            given = [builder.extract_value(packed[0], k) for k in range(len(kinds))]
            return _emit_call(context, builder, program, given[takes_tape:], given[0] if takes_tape else None)

        return types.BaseTuple.from_types(program.results)(arguments), lower

    names, namespace = "".join(f"x{k}, " for k in range(len(kinds))), dict[str, Any](run=run, __name__=__name__)
    exec(f"def entry_{key}({names}): return run(({names}))", namespace)
    flags, context = compiler.Flags(), cpu_target.target_context
    flags.nrt = flags.release_gil = flags.no_cfunc_wrapper = True
    flags.no_cpython_wrapper, flags.error_model = not is_for_python, "numpy"  # as everywhere in the library
    library = _Library(context.codegen(), f"entry_{key}")
    library.enable_object_caching()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)  # they would cite lines of ours
        function = namespace[f"entry_{key}"]
        return compiler.compile_extra(cpu_target.typing_context, context, function, kinds, None, flags, {}, library)


def call_compiled(context: Any, builder: ir.IRBuilder, callee: Any, given: Sequence[Any]) -> ir.Value:
    """By its address, so that no caller links and optimizes it again."""
    described, convention = callee.fndesc, context.call_conv
    address = callee.library.get_pointer_to_function(described.llvm_func_name)
    kind = convention.get_function_type(described.restype, described.argtypes).as_pointer()
    function = builder.bitcast(context.add_dynamic_addr(builder, address, described.qualname), kind)
    status, result = convention.call_function(builder, function, described.restype, described.argtypes, given)
    with builder.if_then(status.is_error, likely=False):
        convention.return_status_propagate(builder, status)
    return result


def load_or_compile(
    describe: Callable[[], UserProgram], key: str, name: str, *, takes_tape: bool, is_cacheable: bool, is_parallel: bool
) -> Callable[..., Any]:
    """It trusts its caller to pass the types that it was compiled for."""
    key = disk.key_of(key, repr(processor()))

    def find() -> tuple[Any, bool]:
        made: list[Any] = []

        def compile_code() -> bytes:
            made.append(compiled(describe(), key, takes_tape=takes_tape))
            return (
                b"" if made[0].library.has_dynamic_globals or not is_cacheable else serialize.dumps(made[0]._reduce())
            )

        with global_compiler_lock:
            code = disk.fetch(key, compile_code)[0] if is_cacheable else b""
            if not (made or code):
                compile_code()
            if made:
                return made[0], True
            _load_runtime(is_parallel)
            cpu_target.target_context.refresh()
            return compiler.CompileResult._rebuild(cpu_target.target_context, *pickle.loads(code)), False

    return specializations.find(key, find, name, "cpu", [], "Numba").entry_point
