"""Python functions to LLVM IR: Numba reads, types and lowers them.

Numba's usual route would also optimize and load each function into its own engine, which doubles
the time and keeps a megabyte per kernel for good. Imported only on a cache miss.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import bytecode, compiler, funcdesc, interpreter, ir as numba_ir, targetconfig, types
from numba.core.compiler_lock import global_compiler_lock

from numbagrad.cpu import backend
from numbagrad.cpu.host import processor
from numbagrad.cpu.inference import BareTyping, infer
from numbagrad.cpu.lowering import BareContext, BareLowering
from numbagrad.kernels import binding
from numbagrad.kernels.primitive import WORD

_context, _flags, _numbers = BareContext(BareTyping()), compiler.Flags(), itertools.count()
_flags.debuginfo = False


class _Module:
    """Stands for a Numba code library: one function's IR, and the functions that it calls."""

    def __init__(self, name: str) -> None:
        self.module = ir.Module(name)
        self.callees: dict[_Lowered, None] = {}

    def create_ir_module(self, name: str) -> ir.Module:
        return self.module

    def add_ir_module(self, module: ir.Module) -> None:
        pass

    def texts(self) -> list[str]:
        """Of this module, and of all that it needs."""
        return list(dict.fromkeys([str(self.module), *(text for callee in self.callees for text in callee.texts)]))


@dataclass(frozen=True, eq=False)
class _Lowered:
    descriptor: Any
    texts: list[str]


@dataclass(frozen=True)
class _PlainFunction:
    """A plain Python function that a kernel calls."""

    function: FunctionType

    @property
    def __name__(self) -> str:
        return self.function.__name__


class _PlainFunctionType(binding.Emitted):
    def result_type(self, arguments: tuple[types.Type, ...]) -> types.Type:
        return _lower_callee(self.callee.function, arguments).descriptor.restype

    def lower(self, context: Any, builder: ir.IRBuilder, argument_types: Any, arguments: Any) -> ir.Value:
        callee = _lower_callee(self.callee.function, argument_types)
        return _call(callee, context.active_code_library, builder, arguments)


binding.declare_target(BareContext, processor().target)
extending.register_model(_PlainFunctionType)(extending.models.OpaqueModel)
extending.typeof_impl.register(_PlainFunction)(lambda callee, _: _PlainFunctionType(callee))


class _Interpreter(interpreter.Interpreter):
    def post_process(self, rewrites: Any, code: numba_ir.FunctionIR) -> numba_ir.FunctionIR:
        """Kernels have no `with`, `try` or dictionaries. Only a long call or tuple is built in steps, from a list."""
        if not any(each.opname == "BUILD_LIST" for each in self.bytecode):
            return code
        return super().post_process(rewrites, code)


def _read(function: FunctionType) -> numba_ir.FunctionIR:
    identity = bytecode.FunctionIdentity.from_function(binding.with_callees(function, _PlainFunction))
    return _Interpreter(identity).interpret(bytecode.ByteCode(identity))


def _new_symbol(*_: Any, **__: Any) -> str:
    return f"body.{next(_numbers)}"


def _lower(code: numba_ir.FunctionIR, arguments: tuple[types.Type, ...]) -> _Lowered:
    with targetconfig.ConfigStack().enter(_flags):
        library = _Module(code.func_id.func_name)
        typed = infer(_context.typing_context, code, arguments)
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            code, *typed, mangler=_new_symbol, inline=True, noalias=False, abi_tags=()
        )
        with _context.push_code_library(library):
            BareLowering(_context, library, descriptor, code).lower()
    return _Lowered(descriptor, library.texts())


_read_callee = cache(_read)


@cache
def _lower_callee(function: FunctionType, arguments: tuple[types.Type, ...]) -> _Lowered:
    return _lower(_read_callee(function), arguments)


def _call(callee: _Lowered, caller: _Module, builder: ir.IRBuilder, arguments: Any) -> ir.Value:
    caller.callees[callee] = None
    return builder.call(_context.declare_function(builder.module, callee.descriptor), arguments)


def _export(function: FunctionType, symbol: str, library: _Module) -> None:
    """Define `symbol` as a C function that takes `function`'s annotated parameters and returns a word."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    pointers = [function.__annotations__[name] == "Words" for name in names]
    lowered = _lower(_read(function), tuple(binding.WORDS if pointer else types.int64 for pointer in pointers))
    function_type = ir.FunctionType(WORD, [WORD.as_pointer() if pointer else WORD for pointer in pointers])
    entry = ir.Function(library.module, function_type, symbol)
    entry.attributes.add("nounwind")
    builder = ir.IRBuilder(entry.append_basic_block())
    result = _call(lowered, library, builder, entry.args)
    builder.ret(WORD(0) if lowered.descriptor.restype == types.none else result)


def unit(exports: dict[str, FunctionType]) -> backend.Unit:
    """IR that defines each symbol as a C function with the given body."""
    with global_compiler_lock:
        root = _Module("exports")
        for symbol, function in exports.items():
            _export(function, symbol, root)
        return backend.Unit(root.texts(), list(exports))
