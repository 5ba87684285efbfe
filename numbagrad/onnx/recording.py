"""The tracer of export, which writes down a Listing.

ONNX has no memory, only values. So each array is followed through its views, and a write gives a new value to the array
that owns the memory, from which the views are taken again when they are next used.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from traceback import FrameSummary
from types import FrameType
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred, NeedsValue
from numbagrad.base.dtypes import DType
from numbagrad.base.frames import cited, users_frame
from numbagrad.base.layout import ArraySpec, Layout, Placement
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import unintercepted
from numbagrad.core.operands import Operand, Weak
from numbagrad.core.operators import BaseOperator, Parameters
from numbagrad.graph.call import Call
from numbagrad.graph.tracing import Tracer
from numbagrad.onnx.programs import Formula, ListedInstruction, Listing, SizeOf, Wire, pruned
from numbagrad.ops.declaring.rows import Reduction
from numbagrad.ops.interchange import NativeCopy


@dataclass(eq=False)
class _Contents:
    """Of an array that owns its memory, or of the view that the instruction `taken` has made of a `base`."""

    layout: Layout
    wire: Wire
    depth: int | None  # of the body that may write to it; None if none may
    base: _Contents | None = None
    taken: ListedInstruction | None = None


class _Address(int):
    """Every handle on an array has the same address object, so this tells arrays apart even if they lie alike.

    Their places in memory would not: `x[:4]` is `x` at some sizes only.
    """

    contents: _Contents


def _elements(layout: Layout) -> tuple[ArraySpec, tuple[int, ...]]:
    return layout.spec, layout.strides


def _name_of(operator: Any) -> str:
    """In the table of translations. A user's operator has none, whatever it is called."""
    definition = getattr(operator, "body", None) or getattr(operator, "describe", None) or type(operator)
    return (
        operator.name.partition("#")[0]
        if definition.__module__.startswith(("numbagrad.ops.", "numbagrad.special"))
        else ""
    )


def _operand_dtypes(operator: Any, layouts: Sequence[Layout], parameters: Parameters) -> tuple[DType, ...] | None:
    if isinstance(operator, Reduction):
        return operator.signature(layouts[0], parameters[-1]).operands
    return operator.rule(*layouts).operands if hasattr(operator, "rule") and _name_of(operator) else None


class Recorder(Tracer):
    def __init__(self, replacements: Mapping[Any, Callable[..., Any]]) -> None:
        super().__init__()
        self.replacements = replacements
        self.frames: dict[FrameType, None] = {}  # of the user's functions that have called operators
        self._bodies: list[list[ListedInstruction]] = []
        self._sizes: dict[int, tuple[Deferred, SizeOf]] = {}  # those that depend on data, by their ids

    # Values

    def _wire(self, spec: ArraySpec) -> Wire:
        wire = Wire(spec.dtype, tuple([size if type(size) is int else None for size in spec.shape]))
        for axis, size in enumerate[Any](spec.shape):
            if type(size) is Deferred:
                self._sizes.setdefault(id(size), (size, SizeOf(wire, axis)))
        return wire

    def _holding(self, x: Array, contents: _Contents) -> Array:
        x._address = address = _Address(x._address)
        address.contents = contents
        return x

    def new(self, spec: ArraySpec, is_writable: bool = True) -> Array:
        """An array with a Wire of its own, which the caller makes an input or a result."""
        if not spec.is_known:
            raise NeedsValue("a loop, a branch, pooling or resizing gets an array whose size depends on data")
        layout = Layout(spec, placement=Placement.TRACED)
        contents = _Contents(layout, self._wire(spec), len(self._bodies) if is_writable else None)
        return self._holding(self.placeholder(layout), contents)

    def _input(self, x: Array, address: int, owner: Storage | None) -> Array:
        traced = super()._input(x, address, owner)
        return self._holding(traced, _Contents(traced._layout, Wire(x._layout.dtype, x.shape, x), None))

    def _contents(self, x: Array) -> _Contents:
        address = (x := self._traced(x))._address
        if not isinstance(address, _Address) or _elements(address.contents.layout) != _elements(x._layout):
            raise NeedsValue("it looks at an array's memory in another way")
        return address.contents

    def wire_of(self, x: Array) -> Wire:
        """Its present value."""
        return self._read(self._contents(x))

    def _read(self, contents: _Contents) -> Wire:
        if contents.base is None or contents.taken is None:
            return contents.wire
        base = self._read(contents.base)
        return contents.wire if base is contents.taken.operands[0] else self._take_again(contents.taken, base)

    def _take_again(self, view: ListedInstruction, base: Wire) -> Wire:
        wire = Wire(base.dtype, view.results[0].shape)
        self._bodies[-1].append(view._replace(operands=(base,), results=(wire,)))
        return wire

    def _write(self, contents: _Contents, wire: Wire) -> None:
        if contents.base is not None and contents.taken is not None:
            base = self._read(contents.base)
            positions = self._take_again(contents.taken, self._like(base, "positions", base, dtype=dtypes.int64))
            self._write(contents.base, self._like(base, "put", base, positions, wire))
        elif contents.depth == len(self._bodies):
            contents.wire = wire
        elif len(self._bodies) > 1:
            raise NeedsValue("a loop, a branch or vmap writes to an array from outside; return the new value instead")
        else:
            raise NeedsValue("it writes to an array that it has captured; pass that array as an argument")

    def _described(self, value: Any) -> Any:
        if isinstance(value, Weak):
            return self._described(value.value)
        if type(value) is Deferred:
            if id(value) in self._sizes:
                return self._sizes[id(value)][1]
            return Formula(value.function, self._described(value.arguments))  # type: ignore[arg-type]
        if type(value) is tuple:
            return tuple(map(self._described, value))
        return self.wire_of(value) if isinstance(value, Array) else value

    # Instructions

    def add(
        self,
        name: str,
        operands: Sequence[Any],
        parameters: Mapping[str, Any],
        specs: Sequence[ArraySpec],
        label: str | None = None,
    ) -> list[Array]:
        """An instruction that is no operator. Its operands are arrays or Wires."""
        given = self._described(tuple(operands))
        settings = {key: self._described(value) for key, value in parameters.items()}
        results = list(map(self.new, specs))
        self._add(name, label or name, given, settings, tuple(map(self.wire_of, results)))
        return results

    def _add(
        self,
        name: str,
        label: str,
        operands: tuple[Any, ...],
        parameters: dict[str, Any],
        results: tuple[Wire, ...],
        operand_dtypes: tuple[DType, ...] | None = None,
    ) -> ListedInstruction:
        frame, line = users_frame()
        self.frames[frame], code = None, frame.f_code
        description = f"`{label}` at {cited(FrameSummary(code.co_filename, line, code.co_name))}"
        self._bodies[-1].append(ListedInstruction(name, operands, parameters, results, operand_dtypes, description))
        return self._bodies[-1][-1]

    def _like(self, model: Wire, name: str, *operands: Wire, dtype: DType | None = None) -> Wire:
        return self._add(name, "assign", operands, {}, (Wire(dtype or model.dtype, model.shape),)).results[0]

    def listing(self, function: Callable[..., Sequence[Array]], make_inputs: Callable[[], Sequence[Array]]) -> Listing:
        """Of what `function` does with those arrays. It is no part of the listing that is under way."""
        self._bodies.append([])
        try:
            inputs = make_inputs()
            wires = tuple(map(self.wire_of, inputs))
            outputs = tuple(map(self.wire_of, function(*inputs)))
            return pruned(Listing(wires, tuple(self._bodies[-1]), outputs))
        finally:
            self._bodies.pop()

    def _call(self, operator: BaseOperator[Any], operands: tuple[Operand, ...], parameters: Parameters) -> Any:
        if isinstance(operator, Call):
            return super()._call(operator, operands, parameters)
        if isinstance(operator, NativeCopy):
            with unintercepted():
                return operator()
        name, writes = _name_of(operator), bool(operator.written)
        if writes and not operator.writes:
            raise NeedsValue(f"the operator `{operator.label}` has no ONNX form")
        given = self._described(operands)
        settings = dict(zip(operator.parameters, self._described(parameters), strict=False))
        settings.pop("to_device", None)
        out = super()._call(operator, operands, parameters)
        results = out if operator.has_several_results else (out,)
        wires = tuple([self._wire(x._layout.spec) for x in results])
        if name == "update":  # `x += y` is `x[...] = x + y`
            operator, settings = settings["combine"], {}
            name = _name_of(operator)
        layouts = [x._layout for x in operands]
        types = _operand_dtypes(operator, layouts, parameters)
        first = self._contents(x) if operands and isinstance(x := operands[0], Array) else None
        if name in ("fill", "astype") and first and settings["to_shape"] is None and wires[0].dtype is given[0].dtype:
            # A copy, which the library makes or spares by how arrays happen to lie.
            return self._holding(out, _Contents(out._layout, given[0], len(self._bodies)))
        instruction = self._add(name, operator.label, given, settings, wires, types)
        if writes and first:
            self._write(first, wires[0])
            return self._holding(out, first)
        for x, wire in zip(results, wires, strict=True):
            is_view = first is not None and x._storage is self._traced(operands[0])._storage  # type: ignore[arg-type]
            base, taken = (first, instruction) if is_view else (None, None)
            self._holding(x, _Contents(x._layout, wire, len(self._bodies), base, taken))
        return out
