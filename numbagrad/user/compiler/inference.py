"""Numba's front end, as far as typed IR. This is the one module that knows its passes."""

from __future__ import annotations

import dis
import enum
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import extending
from numba.core import (
    bytecode,
    compiler,
    errors,
    inline_closurecall,
    ir,
    ir_utils,
    targetconfig,
    transforms,
    typed_passes,
    types,
    typing,
    untyped_passes,
)
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target

from numbagrad.user import callees

ResultType = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]  # of a callee, for arguments and keywords


class UserFunctionType(types.Callable, types.Dummy):
    """The type of a function that we read ourselves, so that Numba neither compiles nor changes the user's."""

    def __init__(self, callee: Any, result_type: ResultType) -> None:
        self.callee, self._result_type = callee, result_type
        super().__init__(f"function {getattr(callee, '__name__', '')}")

    @property
    def key(self) -> Any:
        return id(self.callee), self._result_type

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        result = self._result_type(self.callee, tuple(arguments), dict(keywords))
        return typing.signature(result, *arguments, *dict(keywords).values())

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, _: Any) -> Any:
        return UserFunctionType


extending.register_model(UserFunctionType)(extending.models.OpaqueModel)
extending.typeof_impl.register(UserFunctionType)(lambda value, _: value)


def is_readable(callee: Any) -> bool:
    """Not a stub that `@overload` gives a meaning to. `@register_jitable` gives a function its own."""
    return callees.python_function(callee) is not None and not callees.is_stub(callee)


def _is_namespace(value: Any) -> bool:
    """Numba types the attributes of its own classes, such as `List.empty_list`, and of jitclasses."""
    if not isinstance(value, type):
        return isinstance(value, ModuleType | enum.Enum)
    return not any(each.__module__.partition(".")[0] == "numba" for each in (value, type(value)))


def _as_numpy(owner: Any, name: str) -> Any:
    """So that a VJP that is written in our operators can be compiled."""
    return np if owner is sys.modules["numbagrad"] and hasattr(np, name) else owner


def _bind_constants(function_ir: Any, result_type: ResultType) -> None:
    """Look up the attributes of modules, classes and enums now, and put a UserFunctionType in place of each callee."""
    definitions = ir_utils.build_definitions(function_ir.blocks)

    def known(value: Any) -> Any:
        if isinstance(value, ir.Global | ir.FreeVar):
            return value
        if isinstance(value, ir.Expr) and value.op == "getattr" and len(definitions[value.value.name]) == 1:
            owner = known(definitions[value.value.name][0])
            if owner and _is_namespace(owner.value) and hasattr(owner.value, value.attr):
                return ir.Global(value.attr, getattr(_as_numpy(owner.value, value.attr), value.attr), value.loc)
            if owner and isinstance(owner.value, ModuleType):
                raise errors.TypingError(f"module {owner.value.__name__} has no `{value.attr}`", loc=value.loc)
        return None

    def bound(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(bound, value))
        if type(value) is type and value.__module__.partition(".")[0] not in callees.LIBRARIES:
            return vars(value).get("_frozen_from", value) if issubclass(value, tuple | BaseException) else None
        return UserFunctionType(value, result_type) if is_readable(value) else value

    assignments = [each for block in function_ir.blocks.values() for each in block.find_insts(ir.Assign)]
    for assignment, found in [(each, known(each.value)) for each in assignments]:
        if found is not None:
            assignment.value = ir.Global(found.name, bound(found.value), found.loc)
    function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)


def _lift_objmode_blocks(state: Any) -> None:
    """Each becomes a call of a dispatcher. Numba's own pass would go on to compile the rest."""
    entries = [each for block in state.func_ir.blocks.values() for each in block.find_insts(ir.EnterWith)]
    if entries:
        contexts = state.typingctx, state.targetctx
        state.func_ir, lifted = transforms.with_lifting(state.func_ir, *contexts, state.flags, state.locals)
        if not all(map(callees.is_objmode_block, lifted)):
            raise errors.UnsupportedError("`with` is not supported, but for `objmode`", loc=entries[0].loc)
        _run(state, untyped_passes.IRProcessing)


def _nonlocal_writes(code: CodeType, outer: set[str]) -> Iterator[tuple[str, int]]:
    """The name and the line, for each assignment to one of the `outer` variables."""
    outer = outer.intersection(code.co_freevars)
    for each in dis.get_instructions(code):
        if each.opname == "STORE_DEREF" and each.argval in outer:
            yield each.argval, getattr(each.positions, "lineno", None) or code.co_firstlineno
        elif isinstance(each.argval, CodeType):
            yield from _nonlocal_writes(each.argval, outer)


def _refuse_lost_writes(function_ir: Any) -> None:
    """An inner function that was not inlined gets copies of the variables that it captures."""
    for block in function_ir.blocks.values():
        for code in (each.code for each in block.find_exprs("make_function")):
            for name, line in _nonlocal_writes(code, set(code.co_freevars)):
                raise errors.UnsupportedError(
                    f"{code.co_name} assigns the nonlocal `{name}`, so it can be called but not passed on; "
                    "let it return the value instead",
                    loc=ir.Loc(code.co_filename, line),
                )


def _run(state: Any, *stages: Any) -> None:
    passes = PassManager("numbagrad")
    for stage in stages:
        passes.add_pass(stage)
    passes.finalize()
    passes.run(state)


def _flags() -> Any:
    flags = compiler.Flags()
    flags.nrt, flags.error_model = True, "numpy"
    return flags


def typing_flags() -> Any:
    """Within this `with`, Numba finds again what it has compiled for our typing."""
    return targetconfig.ConfigStack().enter(_flags())


def typed_ir(
    function: FunctionType, arguments: tuple[Any, ...], pinned: dict[str, Any], result_type: ResultType
) -> tuple[Any, dict[str, Any], Any]:
    """The IR in single assignments but for copies, its variables' types, and the result's. Hold Numba's lock."""
    contexts = cpu_target.typing_context, cpu_target.target_context
    state = compiler.Compiler(*contexts, None, arguments, None, _flags(), pinned).state
    state.func_id = bytecode.FunctionIdentity.from_function(function)
    state.bc = bytecode.ByteCode(state.func_id)
    # Numba would turn `np.array([... for ...])` into calls of its own private functions.
    earlier, inline_closurecall.enable_inline_arraycall = inline_closurecall.enable_inline_arraycall, False
    try:
        with typing_flags():
            _run(state, untyped_passes.TranslateByteCode, untyped_passes.FixupArgs, untyped_passes.IRProcessing)
            _lift_objmode_blocks(state)
            _run(
                state,
                untyped_passes.InlineClosureLikes,
                untyped_passes.RewriteSemanticConstants,
                untyped_passes.DeadBranchPrune,
                untyped_passes.GenericRewrites,
                untyped_passes.RewriteDynamicRaises,
            )
            _refuse_lost_writes(state.func_ir)
            _run(state, untyped_passes.MakeFunctionToJitFunction)
            inline_closurecall.enable_inline_arraycall = earlier
            _bind_constants(state.func_ir, result_type)
            _run(
                state,
                untyped_passes.LiteralUnroll,
                untyped_passes.ReconstructSSA,
                untyped_passes.DeadBranchPrune,
                untyped_passes.LiteralPropagationSubPipelinePass,
                typed_passes.NopythonTypeInference,
                typed_passes.PreLowerStripPhis,
                typed_passes.NopythonRewrites,  # which fuse array expressions, and so decide how they round
            )
    finally:
        inline_closurecall.enable_inline_arraycall = earlier
    return state.func_ir, state.typemap, state.return_type
