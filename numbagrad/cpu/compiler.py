"""Python function to object code: Numba types and lowers it, LLVM optimizes and emits it.

Numba's usual route would also optimize and load each function into its own engine, which doubles
the time and keeps a megabyte per kernel for good. Imported only on a cache miss.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import extending
from numba.core import compiler, cpu, typed_passes, types, typing, untyped_passes
from numba.core.codegen import CodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager

from numbagrad.cpu.host import processor, target_machine
from numbagrad.kernels import binding
from numbagrad.kernels.primitive import WORD


class _BareTyping(typing.Context):
    def load_additional_registries(self) -> None:
        pass


class _BareContext(cpu.CPUContext):
    """Numba's CPU target with numbers and loops only.

    Without arrays and reference counts it starts in a tenth of the time, and its code needs no
    symbol of Numba's runtime, so a later process can load it with llvmlite alone.
    """

    def load_additional_registries(self) -> None:
        for module in ("builtins", "iterators", "numbers", "rangeobj", "tupleobj"):
            import_module(f"numba.cpython.{module}")

    def post_lowering(self, module: ir.Module, library: CodeLibrary) -> None:
        pass


_context = _BareContext(_BareTyping())


class _Modules(CodeLibrary):
    """A Numba code library that only collects IR."""

    def __init__(self, name: str) -> None:
        super().__init__(_context.codegen(), name)
        self.modules: list[ir.Module] = []
        self.callees: list[_Modules] = []

    def create_ir_module(self, name: str) -> ir.Module:
        return ir.Module(name)

    def add_ir_module(self, module: ir.Module) -> None:
        self.modules.append(module)

    def add_linking_library(self, library: CodeLibrary) -> None:
        if not isinstance(library, _Modules):
            raise TypeError(f"{self.name} needs {library.name}, which is part of Numba's own runtime")
        self.callees.append(library)

    def reachable(self) -> list[_Modules]:
        return list(dict.fromkeys([self, *(library for callee in self.callees for library in callee.reachable())]))

    def finalize(self) -> None:
        pass

    def get_llvm_str(self) -> str:
        return "\n".join(map(str, self.modules))

    def get_function(self, name: str) -> Any:
        raise NotImplementedError

    get_asm_str = get_llvm_str


class _Pipeline(compiler.CompilerBase):
    """The few passes that code without arrays, closures or exceptions needs."""

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("numbagrad")
        for stage in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.NativeLowering,
            _Finish,
        ):
            passes.add_pass(stage)
        passes.finalize()
        return [passes]


@dataclass(frozen=True)
class _Lowered:
    library: _Modules
    descriptor: Any
    result: types.Type


@typed_passes.register_pass(mutates_CFG=False, analysis_only=True)
class _Finish(typed_passes.AnalysisPass):
    _name = "numbagrad_finish"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        state.cr = _Lowered(state.library, state.cr.fndesc, state.return_type)
        return False


@dataclass(frozen=True)
class _PlainFunction:
    """A plain Python function that a kernel calls."""

    function: FunctionType

    @property
    def __name__(self) -> str:
        return self.function.__name__


class _PlainFunctionType(binding.Emitted):
    def result_type(self, arguments: tuple[types.Type, ...]) -> types.Type:
        return _lower_callee(self.callee.function, arguments).result

    def lower(self, context: Any, builder: ir.IRBuilder, argument_types: Any, arguments: Any) -> ir.Value:
        callee = _lower_callee(self.callee.function, argument_types)
        return _call(callee, context.active_code_library, builder, arguments)


binding.declare_target(_BareContext, processor().target)
extending.register_model(_PlainFunctionType)(extending.models.OpaqueModel)
extending.typeof_impl.register(_PlainFunction)(lambda callee, _: _PlainFunctionType(callee))


def _lower(function: FunctionType, arguments: tuple[types.Type, ...]) -> _Lowered:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt = flags.debuginfo = False
    flags.error_model = "numpy"
    lowered: _Lowered = compiler.compile_extra(
        _context.typing_context,
        _context,
        binding.with_callees(function, _PlainFunction),
        arguments,
        None,
        flags,
        {},
        library=_Modules(function.__name__),
        pipeline_class=_Pipeline,
    )
    return lowered


_lower_callee = cache(_lower)


def _call(callee: _Lowered, caller: _Modules, builder: ir.IRBuilder, arguments: Any) -> ir.Value:
    descriptor = callee.descriptor
    caller.add_linking_library(callee.library)
    declared = _context.declare_function(builder.module, descriptor)
    _, result = _context.call_conv.call_function(builder, declared, callee.result, descriptor.argtypes, arguments)
    return result


def _export(function: FunctionType, symbol: str, library: _Modules) -> None:
    """Define `symbol` as a C function that takes `function`'s annotated parameters and returns a word."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    pointers = [function.__annotations__[name] == "Words" for name in names]
    lowered = _lower(function, tuple(binding.WORDS if pointer else types.int64 for pointer in pointers))
    function_type = ir.FunctionType(WORD, [WORD.as_pointer() if pointer else WORD for pointer in pointers])
    entry = ir.Function(library.create_ir_module(symbol), function_type, symbol)
    entry.attributes.add("nounwind")
    builder = ir.IRBuilder(entry.append_basic_block())
    result = _call(lowered, library, builder, entry.args)
    builder.ret(WORD(0) if lowered.result == types.none else result)
    library.add_ir_module(entry.module)


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    # Kernels are vectorized by construction, so LLVM's costly vectorizers and unroller stay off.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    with llvm.create_pass_builder(machine, options) as passes, passes.getModulePassManager() as manager:
        manager.run(module, passes)


def optimized_module(exports: dict[str, FunctionType]) -> llvm.ModuleRef:
    """One LLVM module that defines each symbol as a C function with the given body."""
    with global_compiler_lock:
        root = _Modules("exports")
        for symbol, function in exports.items():
            _export(function, symbol, root)
        module, *others = (llvm.parse_assembly(str(m)) for library in root.reachable() for m in library.modules)
    for other in others:
        module.link_in(other)
    machine = _machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exports:
            value.linkage = "internal"
    module.verify()
    _optimize(module, machine)
    return module


_machine = cache(target_machine)


def object_code(exports: dict[str, FunctionType]) -> bytes:
    with optimized_module(exports) as module:
        return bytes(_machine().emit_object(module))
