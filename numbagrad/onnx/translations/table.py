"""The table of translations, and the walk over a listing that applies it.

A translation takes the operands, and by name all of the operator's parameters, so that it cannot overlook a new one. It
may also ask for the result's Wire as `out`. If the operator has a dtype rule, the operands come converted by that rule.
Otherwise Python's numbers come as they are. What it returns is converted to the result's dtype.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from numbagrad.onnx.building import Tensor, op, reshaped, scope, tensor
from numbagrad.onnx.programs import ExportError, ListedInstruction, Listing, NoForm, Varying, Wire
from numbagrad.onnx.surveying import spelled

Translation = TypeVar("Translation", bound=Callable[..., Any])
TRANSLATIONS: dict[str, Callable[..., Any]] = {}


def translates(*names: str) -> Callable[[Translation], Translation]:
    def register(function: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _define(wire: Wire, x: Tensor) -> None:
    own = scope()
    own.tensors[wire] = x = replace(x.to(wire.dtype), shape=wire.shape, value=None)
    for axis, size in enumerate(wire.shape):
        if type(size) is Varying:
            own.sources.setdefault(size, (x, axis))


def _tensor_of(wire: Wire) -> Tensor:
    own = scope()
    if wire not in own.tensors:
        if wire.data is None:
            raise NoForm("gets an array that a loop or a branch has made, but not returned")
        if isinstance(wire.data, list):
            elements = [op("Unsqueeze", tensor(each, wire.dtype), [0]) for each in wire.data]
            _define(wire, reshaped(op("Concat", *elements, axis=0), wire.shape))
        else:
            _define(wire, Tensor(name := own.new_name("captured"), wire.dtype))
            own.top.initializers[name] = wire.data
    return own.tensors[wire]


def _translate(instruction: ListedInstruction) -> None:
    function, wires = TRANSLATIONS.get(instruction.name), (*instruction.operands, *instruction.results)
    if function is None:
        raise NoForm("has no ONNX form")
    if any(type(each) is Wire and each.dtype.kind == "complex" for each in wires):
        raise NoForm("has no ONNX form for complex numbers")
    operands = [_tensor_of(x) if type(x) is Wire else x for x in instruction.operands]
    if instruction.dtypes is not None:
        operands = [tensor(x, dtype).to(dtype.compute) for x, dtype in zip(operands, instruction.dtypes, strict=True)]
    extras = {"out": instruction.results[0]} if "out" in inspect.signature(function).parameters else {}
    results = function(*operands, **instruction.parameters, **extras)
    for wire, x in zip(instruction.results, [results] if isinstance(results, Tensor) else results, strict=True):
        _define(wire, x)


def _explained(reason: str, number: Varying | None = None) -> str:
    survey = scope().survey
    if number is None or survey is None:
        return reason
    axes = survey.axes_of(number)
    cases = {
        value: spelled({axis: point[axis] for axis in axes})
        for point, value in zip(survey.points, number.values, strict=True)
    }
    shown = "; ".join(f"{value} with {sizes}" for value, sizes in list(cases.items())[:4])
    return (
        f"{reason}, so the axis {' and '.join(map(repr, axes))} cannot be dynamic. It is {shown}. "
        "A number that is computed from `asarray(size)`, with numbagrad's functions, needs no formula"
    )


def translated(listing: Listing, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Add its instructions to the graph. Returns its outputs, each from a node of its own, as ONNX wants them."""
    for wire, x in zip(listing.inputs, inputs, strict=True):
        _define(wire, x)
    description = "a result"
    try:
        for instruction in listing.instructions:
            description = f"the operator {instruction.description}"
            _translate(instruction)
        return [replace(op("Identity", _tensor_of(wire)), shape=wire.shape) for wire in listing.outputs]
    except NoForm as refusal:
        raise ExportError(f"{description} {_explained(*refusal.args)}") from None
