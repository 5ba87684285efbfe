"""Teaches Numba our Values and primitives. Imported only when something must be compiled."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from types import CellType, FunctionType
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import errors, types
from numba.core.datamodel import models
from numba.core.typing import signature

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.kernels.fingerprint import global_names
from numbagrad.kernels.primitive import WORD, Primitive, Words
from numbagrad.kernels.values import TargetInfo, Value, builder, emitting, ir_type

WORDS = types.CPointer(types.int64)
_BINARY = ("add", "sub", "mul", "truediv", "and_", "or_", "xor", "lshift", "rshift")
_OTHERS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "invert")
# Each of Python's operators, and what it means for Values. `+=` means `+`.
_OPERATORS = {getattr(operator, name): getattr(operator, name) for name in _BINARY + _OTHERS}
_OPERATORS |= {getattr(operator, "i" + name.rstrip("_")): getattr(operator, name) for name in _BINARY}
_targets: dict[type, TargetInfo] = {}


class Lanes(types.Type):
    """The Numba type of a Value."""

    def __init__(self, element: DType, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"{element}x{count}")


class Emitted(types.Callable, types.Dummy):
    """The Numba type of a function whose calls we type and lower ourselves."""

    def __init__(self, callee: Any) -> None:
        self.callee = callee
        super().__init__(f"emitted[{callee.__name__}]")

    @property
    def key(self) -> Any:
        return self.callee

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            raise errors.TypingError(f"{self.callee.__name__} takes no keyword arguments in a kernel")
        arguments = tuple(map(types.unliteral, arguments))
        # As the receiver, this type reaches the one lowering that all its instances share.
        return signature(self.result_type(arguments), *arguments, recvr=self)

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, _: Any) -> Any:
        return Emitted

    def result_type(self, arguments: tuple[types.Type, ...]) -> types.Type:
        return _result_type(self.callee, arguments)

    def lower(self, context: Any, builder: ir.IRBuilder, argument_types: Any, arguments: Any) -> ir.Value:
        return _emit(self.callee, context, builder, argument_types, arguments)


def _wrap(numba_type: types.Type, value: ir.Value) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        return tuple([_wrap(part, builder().extract_value(value, k)) for k, part in enumerate(numba_type.types)])
    if isinstance(numba_type, Lanes):
        return Value(value, numba_type.element, numba_type.count)
    if numba_type == WORDS:
        return Words(value)
    return Value(value, dtypes.as_dtype(str(numba_type)), weak=True)


def _type_of(result: Value | Words | tuple[Value, ...] | None) -> types.Type:
    if isinstance(result, tuple):
        return types.Tuple(list(map(_type_of, result)))
    if not isinstance(result, Value):
        return types.none if result is None else WORDS
    return types.__dict__[result.dtype.name] if result.weak else Lanes(result.dtype, result.lanes)


def _ir_type_of(numba_type: types.Type) -> ir.Type:
    if isinstance(numba_type, types.BaseTuple):
        return ir.LiteralStructType(list(map(_ir_type_of, numba_type.types)))
    if isinstance(numba_type, Lanes):
        return ir_type(numba_type.element, numba_type.count)
    return WORD.as_pointer() if numba_type == WORDS else ir_type(dtypes.as_dtype(str(numba_type)))


@cache
def _result_type(emit: Callable[..., Any], argument_types: tuple[types.Type, ...]) -> types.Type:
    """Find what `emit` returns by running it into a function that is thrown away."""
    try:
        function_type = ir.FunctionType(ir.VoidType(), [*map(_ir_type_of, argument_types)])
        trial = ir.Function(ir.Module(), function_type, "trial")
        with emitting(ir.IRBuilder(trial.append_basic_block()), TargetInfo()):
            return _type_of(emit(*map(_wrap, argument_types, trial.args)))
    except TypeError as error:
        raise errors.TypingError(f"{emit.__name__}{argument_types}: {error}") from error


def _emit(
    emit: Callable[..., Any], context: Any, builder: ir.IRBuilder, argument_types: Any, arguments: Any
) -> ir.Value:
    with emitting(builder, _targets[type(context)]):
        result = emit(*map(_wrap, map(types.unliteral, argument_types), arguments))
    if isinstance(result, tuple):
        return context.make_tuple(builder, _type_of(result), [part.ir for part in result])
    return context.get_dummy_value() if result is None else result.ir


@extending.register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _ir_type_of(lanes))


def declare_target(context_class: type, target: TargetInfo) -> None:
    """Say which processor the Numba contexts of this class compile for."""
    _targets[context_class] = target


@extending.lower_builtin(Emitted, Emitted, types.VarArg(types.Any))
def _lower_call(context: Any, builder: ir.IRBuilder, call: Any, arguments: Any) -> ir.Value:
    callee, *argument_types = call.args
    return callee.lower(context, builder, tuple(argument_types), arguments[1:])


def _install_operator(symbol: Any, emit: Callable[..., Any]) -> None:
    def result_type(*operands: types.Type) -> types.Type | None:
        if not any(isinstance(operand, Lanes) for operand in operands):
            return None
        return _result_type(emit, tuple(map(types.unliteral, operands)))

    def lower(context: Any, builder: ir.IRBuilder, call: Any, arguments: Any) -> ir.Value:
        return _emit(emit, context, builder, call.args, arguments)

    if symbol in (operator.neg, operator.invert):
        extending.type_callable(symbol)(lambda _: lambda a: result_type(a))
        extending.lower_builtin(symbol, Lanes)(lower)
        return
    extending.type_callable(symbol)(lambda _: lambda a, b: result_type(a, b))
    for plain in (types.Number, types.Boolean):
        extending.lower_builtin(symbol, Lanes, plain)(lower)
        extending.lower_builtin(symbol, plain, Lanes)(lower)
    extending.lower_builtin(symbol, Lanes, Lanes)(lower)


extending.register_model(Emitted)(models.OpaqueModel)
extending.typeof_impl.register(Primitive)(lambda callee, _: Emitted(callee))
for _symbol, _emitter in _OPERATORS.items():
    _install_operator(_symbol, _emitter)


def with_callees(function: FunctionType, wrap: Callable[[FunctionType], Any]) -> FunctionType:
    """A copy of `function` in which each plain function that it names is replaced by `wrap` of it."""

    def bound(value: Any) -> Any:
        return wrap(value) if isinstance(value, FunctionType) else value

    visible = function.__globals__
    names = {name: bound(visible[name]) for name in global_names(function.__code__) if name in visible}
    names["__name__"] = __name__
    cells = tuple(CellType(bound(cell.cell_contents)) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
