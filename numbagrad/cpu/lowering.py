"""Numba's lowering, without what kernels do not have: reference counts, exceptions and debug information."""

from __future__ import annotations

from functools import cache, cached_property
from importlib import import_module
from operator import getitem
from typing import Any

from llvmlite import ir
from numba.core import callconv, cgutils, cpu, imputils, ir as numba_ir, lowering, types

from numbagrad.kernels import binding


class _PlainCalls:
    """The calling convention: values in, a value out."""

    def init_call_helper(self, builder: ir.IRBuilder) -> None:
        pass

    def decode_arguments(self, builder: ir.IRBuilder, argument_types: Any, function: ir.Function) -> Any:
        return function.args

    def return_value(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        builder.ret(value)

    def return_user_exc(self, builder: ir.IRBuilder, *_: Any, **__: Any) -> None:
        """Only a `range` with a step of zero gets here."""
        builder.ret(builder.function.return_value.type(None))


class BareContext(cpu.CPUContext):
    """Numba's CPU target with numbers and loops only.

    Its code needs no symbol of Numba's runtime, so a later process can load it with llvmlite alone.
    """

    call_conv = _PlainCalls()

    def init(self) -> None:
        self.error_model = callconv.create_error_model("numpy", self)
        for module in ("builtins", "iterators", "numbers", "rangeobj", "tupleobj"):
            import_module(f"numba.cpython.{module}")
        self.install_registry(imputils.builtin_registry)
        self.implementation = cache(self._implementation)

    def _implementation(self, operator: Any, arguments: tuple[types.Type, ...]) -> Any:
        function = self.typing_context.resolve_value_type(operator)
        return self.get_function(function, self.typing_context.resolve_function_type(function, arguments, {}))

    def refresh(self) -> None:
        """What users register with Numba later is not for kernels."""

    def codegen(self) -> None:
        """There is no engine: the IR is all that we take."""

    def declare_function(self, module: ir.Module, descriptor: Any) -> ir.Function:
        result, *arguments = map(self.get_value_type, (descriptor.restype, *descriptor.argtypes))
        function = cgutils.get_or_insert_function(module, ir.FunctionType(result, arguments), descriptor.mangled_name)
        function.attributes.add("alwaysinline")
        return function

    def get_return_value(self, builder: ir.IRBuilder, numba_type: types.Type, value: ir.Value) -> ir.Value:
        return value

    def declare_env_global(self, module: ir.Module, name: str) -> None:
        pass

    def post_lowering(self, module: ir.Module, library: Any) -> None:
        pass


class BareLowering(lowering.Lower):
    """It also skips Numba's second typing of each operator, and makes no call into LLVM."""

    def init(self) -> None:
        self.values: dict[str, ir.Value] = {}

    def setup_function(self, descriptor: Any) -> None:
        self.function = self.context.declare_function(self.module, descriptor)
        self.builder = ir.IRBuilder(self.function.append_basic_block("entry"))

    def lower_block(self, block: numba_ir.Block) -> None:
        for statement in block.body:
            self.loc = statement.loc
            if not isinstance(statement, numba_ir.Assign):
                self.lower_inst(statement)
            elif not isinstance(kind := self.typeof(statement.target.name), types.Callable):
                self.storevar(self.lower_assign(kind, statement), statement.target.name)

    @cached_property
    def _in_registers(self) -> set[str]:
        """The variables whose one assignment comes before each use, on every path. Others get a stack slot."""
        homes: dict[str, int | None] = {}
        for label, block in self.blocks.items():
            for statement in block.body:
                is_assignment = isinstance(statement, numba_ir.Assign)
                for variable in _read_by(statement.value if is_assignment else statement):
                    if homes.get(variable.name) not in (label, self.firstblk):
                        homes[variable.name] = None
                if is_assignment:
                    homes[statement.target.name] = None if statement.target.name in homes else label
        return {name for name, home in homes.items() if home is not None}

    def getvar(self, name: str) -> ir.Value:
        if name not in self.varmap:
            self.varmap[name] = cgutils.alloca_once(self.builder, self.context.get_value_type(self.typeof(name)))
        return self.varmap[name]

    def loadvar(self, name: str) -> ir.Value:
        if name in self.values:
            return self.values[name]
        if isinstance(self.typeof(name), types.Callable):  # its type says all
            return self.context.get_dummy_value()
        return self.builder.load(self.getvar(name))

    def storevar(self, value: ir.Value, name: str, argidx: int | None = None) -> None:
        if name in self._in_registers:
            self.values[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def lower_binop(self, result_type: types.Type, expression: numba_ir.Expr, operator: Any) -> ir.Value:
        return self._apply(operator, [expression.lhs, expression.rhs], expression, result_type)

    def lower_getitem(self, result_type: types.Type, expression: numba_ir.Expr, *operands: Any) -> ir.Value:
        return self._apply(getitem, operands[:2], expression, result_type)

    def lower_call(self, result_type: types.Type, expression: numba_ir.Expr) -> ir.Value:
        callee = self.typeof(expression.func.name)
        if not isinstance(callee, binding.Emitted) or expression.vararg:
            return super().lower_call(result_type, expression)
        signature = self.fndesc.calltypes[expression]
        result = callee.lower(self.context, self.builder, signature.args, self._cast(expression.args, signature))
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def _apply(self, operator: Any, operands: Any, expression: numba_ir.Expr, result_type: types.Type) -> ir.Value:
        signature = self.fndesc.calltypes[expression]
        result = self.context.implementation(operator, signature.args)(self.builder, self._cast(operands, signature))
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def _cast(self, variables: Any, signature: Any) -> list[ir.Value]:
        return [self._cast_var(variable, kind) for variable, kind in zip(variables, signature.args, strict=True)]


def _read_by(node: Any) -> list[numba_ir.Var]:
    return [node] if isinstance(node, numba_ir.Var) else node.list_vars() if isinstance(node, numba_ir.Inst) else []
