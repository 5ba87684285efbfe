"""Numba's front end, as far as typed IR. This is the one module that knows its passes."""

from __future__ import annotations

import enum
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from numba import extending
from numba.core import (
    bytecode,
    compiler,
    inline_closurecall,
    ir,
    ir_utils,
    targetconfig,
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
    if not isinstance(callee, FunctionType):
        return callees.python_function(callee) is not None
    cpu_target.target_context.refresh()
    known = cpu_target.typing_context._get_global_type(callee)
    overloads = [getattr(template, "_overload_func", None) for template in getattr(known, "templates", ())]
    return callees.python_function(callee) is not None and all(f and f.__name__ == "ov_wrap" for f in overloads)


def _bind_constants(function_ir: Any, result_type: ResultType) -> None:
    """Look up the attributes of modules, classes and enums now, and put a UserFunctionType in place of each callee."""
    definitions = ir_utils.build_definitions(function_ir.blocks)

    def known(value: Any) -> Any:
        if isinstance(value, ir.Global | ir.FreeVar):
            return value
        if isinstance(value, ir.Expr) and value.op == "getattr" and len(definitions[value.value.name]) == 1:
            owner = known(definitions[value.value.name][0])
            if owner and isinstance(owner.value, ModuleType | type | enum.Enum) and hasattr(owner.value, value.attr):
                return ir.Global(value.attr, getattr(owner.value, value.attr), value.loc)
        return None

    assignments = [each for block in function_ir.blocks.values() for each in block.find_insts(ir.Assign)]
    for assignment, found in [(each, known(each.value)) for each in assignments]:
        if found is not None:
            value = UserFunctionType(found.value, result_type) if is_readable(found.value) else found.value
            is_namespace = type(value) is type and value.__module__.partition(".")[0] not in callees.LIBRARIES
            is_typed = not is_namespace or issubclass(value, tuple | BaseException)
            assignment.value = ir.Global(found.name, value if is_typed else None, found.loc)
    function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)


def _run(state: Any, *stages: Any) -> None:
    passes = PassManager("numbagrad")
    for stage in stages:
        passes.add_pass(stage)
    passes.finalize()
    passes.run(state)


def typed_ir(
    function: FunctionType, arguments: tuple[Any, ...], pinned: dict[str, Any], result_type: ResultType
) -> tuple[Any, dict[str, Any], Any]:
    """The IR in single assignments but for copies, its variables' types, and the result's. Hold Numba's lock."""
    flags = compiler.Flags()
    flags.nrt, flags.error_model = True, "numpy"
    contexts = cpu_target.typing_context, cpu_target.target_context
    state = compiler.Compiler(*contexts, None, arguments, None, flags, pinned).state
    state.func_id = bytecode.FunctionIdentity.from_function(function)
    state.bc = bytecode.ByteCode(state.func_id)
    # Numba would turn `np.array([... for ...])` into calls of its own private functions.
    earlier, inline_closurecall.enable_inline_arraycall = inline_closurecall.enable_inline_arraycall, False
    try:
        with targetconfig.ConfigStack().enter(flags):
            _run(
                state,
                untyped_passes.TranslateByteCode,
                untyped_passes.FixupArgs,
                untyped_passes.IRProcessing,
                untyped_passes.InlineClosureLikes,
                untyped_passes.RewriteSemanticConstants,
                untyped_passes.DeadBranchPrune,
                untyped_passes.GenericRewrites,
                untyped_passes.RewriteDynamicRaises,
                untyped_passes.MakeFunctionToJitFunction,
            )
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
            )
    finally:
        inline_closurecall.enable_inline_arraycall = earlier
    return state.func_ir, state.typemap, state.return_type
