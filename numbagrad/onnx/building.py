"""The vocabulary of translations: `op` adds a node to the graph that is being built, and gives a Tensor."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from numbagrad.base.dtypes import DType, as_dtype, bool_, float16, float32, float64, int32, int64, uint64
from numbagrad.onnx.formulas import formula_for
from numbagrad.onnx.programs import Formula, NoForm, SizeOf, Varying, Wire
from numbagrad.onnx.surveying import Survey

OPSET, IR_VERSION = 20, 9

# Runtimes have kernels for fewer dtypes than the standard allows. These follow ONNX Runtime on the CPU.
_ANY_DTYPE = """And Cast Concat Expand Gather GatherElements GatherND Identity NonZero Not Or Reshape Shape Size Slice
    Squeeze Transpose Unsqueeze Xor BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor""".split()
_FLOAT16 = "Conv ConvTranspose MatMul".split()
_NO_FLOAT64 = (
    """Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Erf Gelu Resize Sinh Tan""".split()
)
_UINT64 = "Abs Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Sign Sub".split()
_SIGN_BLIND = "CumSum MatMul Neg Pad ReduceProd ReduceSum ScatterElements Where".split()  # for which int64 serves
_PREDICATES = "Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual".split()
_POSITIONS = "ArgMax ArgMin NonZero Shape Size".split()


def _binary(name: str) -> tuple[Callable[[Any, Any], Tensor], Callable[[Any, Any], Tensor]]:
    return lambda a, b: op(name, a, b), lambda a, b: op(name, b, a)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in the graph. Only an instruction's operands have a `shape`, and only Python's numbers a `value`."""

    name: str
    dtype: DType
    shape: Any = None
    value: Any = None

    __add__, __radd__ = _binary("Add")
    __sub__, __rsub__ = _binary("Sub")
    __mul__, __rmul__ = _binary("Mul")
    __truediv__, __rtruediv__ = _binary("Div")
    __lt__, __gt__ = _binary("Less")
    __le__, __ge__ = _binary("LessOrEqual")
    __and__, __or__ = _binary("And")[0], _binary("Or")[0]

    def __neg__(self) -> Tensor:
        return op("Neg", self)

    def __abs__(self) -> Tensor:
        return op("Abs", self)

    def __invert__(self) -> Tensor:
        return op("Not", self)

    def __mod__(self, other: Any) -> Tensor:
        """Of integers, with the sign of `other`."""
        return op("Mod", self, other)

    def __floordiv__(self, other: Any) -> Tensor:
        return (self - self % other) / other

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def to(self, dtype: DType) -> Tensor:
        """By ONNX's Cast, which leaves open what becomes of floats that no integer holds."""
        if dtype is self.dtype:
            return self
        return replace(node("Cast", [self], [dtype], to=dtype)[0], shape=self.shape, value=self.value)


class OnnxNode(NamedTuple):
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


@dataclass
class OnnxGraph:
    inputs: list[Tensor] = field(default_factory=list)
    nodes: list[OnnxNode] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    initializers: dict[str, Any] = field(default_factory=dict)  # NumPy's arrays, or ours


@dataclass
class Scope:
    """A graph that is being built, and what it can use of the graphs around it."""

    top: OnnxGraph
    graph: OnnxGraph
    new_name: Callable[[str], str]
    survey: Survey | None = None
    tensors: dict[Wire, Tensor] = field(default_factory=dict)
    sources: dict[Varying, tuple[Tensor, int]] = field(default_factory=dict)  # an array and an axis with that size
    known: dict[Any, Tensor] = field(default_factory=dict)  # constants and numbers that this graph has already


_scopes: ContextVar[Scope] = ContextVar("scope")
scope = _scopes.get


@contextmanager
def _entered(new: Scope) -> Iterator[OnnxGraph]:
    token = _scopes.set(new)
    try:
        yield new.graph
    finally:
        _scopes.reset(token)


def building(reserved: Sequence[str]) -> Any:
    """A `with` for a model's graph, whose own names are none of the `reserved`."""
    counter, taken = itertools.count(), set(reserved)

    def new_name(stem: str) -> str:
        return next(name for k in counter if (name := f"{stem}_{k}") not in taken)

    return _entered(Scope(graph := OnnxGraph(), graph, new_name))


def subgraph(**changes: Any) -> Any:
    """A `with` for the body of a loop or a branch."""
    outer = scope()
    inner = replace(outer, graph=OnnxGraph(), tensors=dict(outer.tensors), sources=dict(outer.sources), known={})
    return _entered(replace(inner, **changes))


def node(kind: str, inputs: Sequence[Tensor | None], results: Sequence[DType], **attributes: Any) -> list[Tensor]:
    """Just as it is given."""
    for value in attributes.values():
        for each in value if isinstance(value, list | tuple) else [value]:
            if type(each) is Varying:
                raise NoForm("has a setting that ONNX needs to be fixed", each)
    outputs = [Tensor(scope().new_name(kind), dtype) for dtype in results]
    names = [x.name if x else "" for x in inputs]
    scope().graph.nodes.append(OnnxNode(kind, names, [x.name for x in outputs], attributes))
    return outputs


def kernel_dtype(kind: str, dtype: DType) -> DType:
    """The dtype in which runtimes compute `kind` on values of `dtype`."""
    if kind in _ANY_DTYPE or (dtype is float16 and kind in _FLOAT16) or (dtype is uint64 and kind in _UINT64):
        return dtype
    if (kind in _NO_FLOAT64 and dtype.compute is not float32) or (dtype is uint64 and kind not in _SIGN_BLIND):
        raise NoForm(f"needs {kind} in {dtype}, for which ONNX Runtime has no kernel; convert to float32")
    return dtype.compute if dtype.is_inexact else int32 if dtype.size < 4 or dtype is int32 else int64


def op(kind: str, *inputs: Any, **attributes: Any) -> Tensor:
    """A node with one result. Numbers take the dtype of the first Tensor, and lists are vectors of sizes."""
    data = inputs[1:] if kind == "Where" else inputs
    dtype = next(x.dtype for x in data if isinstance(x, Tensor))
    wide = kernel_dtype(kind, dtype)

    def converted(position: int, x: Any) -> Tensor | None:
        if x is None or (kind, position) in (("Where", 0), ("ScatterElements", 1)):
            return x
        if isinstance(x, list | tuple):
            return vector(x)
        x = x if isinstance(x, Tensor) else tensor(x, dtype)
        return x.to(wide) if x.dtype is dtype else x

    result = bool_ if kind in _PREDICATES else int64 if kind in _POSITIONS else None
    (out,) = node(kind, [converted(*each) for each in enumerate(inputs)], [result or wide], **attributes)
    return out.to(result or dtype)


def where(condition: Tensor, a: Any, b: Any) -> Tensor:
    return op("Where", condition, a, b)


def equal(a: Any, b: Any) -> Tensor:
    return op("Equal", a, b)


def constant(data: np.ndarray[Any, Any]) -> Tensor:
    own, key = scope(), (data.dtype, data.shape, data.tobytes())
    if key not in own.known:
        own.known[key] = Tensor(own.new_name("constant"), as_dtype(data.dtype), data.shape)
        own.graph.initializers[own.known[key].name] = data
    return own.known[key]


def tensor(x: Any, dtype: DType) -> Tensor:
    """Of a Tensor, or of any kind of number."""
    if isinstance(x, bool | int | float):
        with np.errstate(over="ignore"):
            return replace(constant(np.array(float(x) if dtype.is_inexact else x).astype(dtype.numpy)), value=x)
    if isinstance(x, complex):
        raise NoForm("gets a complex number, and ONNX has no arithmetic on those")
    return (x if isinstance(x, Tensor) else replace(_number(x), shape=())).to(dtype)


_ON_TENSORS: dict[Any, Callable[..., Tensor]] = {
    **{each: each for each in (operator.add, operator.sub, operator.mul, operator.neg, abs)},
    operator.floordiv: lambda a, b: a // b if a.dtype is int64 else op("Floor", a / b),
    operator.mod: lambda a, b: a % b if a.dtype is int64 else a - op("Floor", a / b) * b,
    operator.truediv: operator.truediv,
    operator.pow: lambda a, b: op("Pow", a, b),
    math.log: lambda a: op("Log", a),
    min: lambda a, b: op("Min", a, b),
    max: lambda a, b: op("Max", a, b),
}


def _number(x: Any) -> Tensor:
    """An int64 or a float64."""
    own = scope()
    if type(x) is Formula:
        if x.function not in _ON_TENSORS:
            raise NoForm("gets a size or a random number that Python works out each time it runs")
        arguments = list(map(_number, x.arguments))
        is_float = x.function in (operator.truediv, math.log) or any(each.dtype is float64 for each in arguments)
        return _ON_TENSORS[x.function](*[each.to(float64) if is_float else each for each in arguments])
    if type(x) is SizeOf:
        return size(own.tensors[x.wire], x.axis)
    if type(x) is not Varying:
        return tensor(x, float64 if type(x) is float else int64)
    if x not in own.known:
        assert own.survey is not None
        is_size = x in own.sources
        own.known[x] = size(*own.sources[x]) if is_size else _number(formula_for(x, list(own.sources), own.survey))
    return own.known[x]


def size(x: Tensor, axis: int) -> Tensor:
    return op("Gather", op("Shape", x), tensor(axis, int64))


def vector(sizes: Sequence[Any]) -> Tensor:
    if all(isinstance(each, int) for each in sizes):
        return constant(np.array(sizes, np.int64))
    parts = [vector([x]) if isinstance(x, int) else op("Unsqueeze", tensor(x, int64), [0]) for x in sizes]
    return op("Concat", *parts, axis=0)


def arange(count: Any) -> Tensor:
    return op("Range", tensor(0, int64), tensor(count, int64), 1)


def reshaped(x: Tensor, shape: Any) -> Tensor:
    return op("Reshape", x, shape, allowzero=1)


def transposed(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x if list(axes) == sorted(axes) else op("Transpose", x, perm=list(axes))


def reduced(kind: str, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    return op(kind, x, list(axes), keepdims=int(keepdims)) if axes else x


def required(x: Tensor, condition: Tensor) -> Tensor:
    """`x`, or an error from the runtime unless `condition` holds everywhere. ONNX checks nothing but indices."""
    failures = op("ReduceSum", (~condition).to(int64), keepdims=0)
    return op("Gather", op("Unsqueeze", x, [0]), failures)
