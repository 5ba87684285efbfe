"""`nd.Custom`: a user's CustomOp as two host steps, so that its Python runs on real values in compiled code too."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.modes import Switch, modes
from numbagrad.base.storage import attachments
from numbagrad.core.arrays import Array, make, with_node
from numbagrad.core.operators import MultiOperator
from numbagrad.graph.effects import is_in_body
from numbagrad.mxnet.base import MXNetError, not_supported
from numbagrad.mxnet.context import context_of
from numbagrad.mxnet.dialects import Dialect, current, nd_operator
from numbagrad.mxnet.operator import CustomOp, CustomOpProp, registered_prop
from numbagrad.mxnet.records import UNKNOWN, Attributes, DTypes, Shapes

__all__ = ["Custom"]

_Texts = tuple[tuple[str, str], ...]
_Instances = dict[Any, CustomOp]

_kept: ContextVar[tuple[_Instances, Iterator[int]] | None] = ContextVar("kept", default=None)


@contextmanager
def keeping_instances(instances: _Instances) -> Iterator[None]:
    """Around each run of an executor's graph, whose nodes keep their CustomOps. Elsewhere each call makes its own."""
    token = _kept.set((instances, itertools.count()))
    try:
        yield
    finally:
        _kept.reset(token)


@contextmanager
def _users(op_type: str, method: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise MXNetError(f"Custom: {method} of {op_type!r} raised {type(error).__name__}: {error}") from error


class _Description:
    """What the user's Prop says for some attributes, checked."""

    def __init__(self, op_type: str, kind: Callable[..., CustomOpProp], texts: _Texts) -> None:
        self.op_type = op_type
        with _users(op_type, "the CustomOpProp"):
            self.prop = kind(**dict(texts))
            self.arguments, self.outputs = list(self.prop.list_arguments()), list(self.prop.list_outputs())
            self.states = list(self.prop.list_auxiliary_states())
        self.inputs = self.arguments + self.states

    def _inferred(self, method: str, given: list[Any], convert: Callable[[Any], Any]) -> tuple[list[Any], list[Any]]:
        """For the inputs, and for the outputs."""
        with _users(self.op_type, method):
            found = [list(map(convert, each)) for each in getattr(self.prop, method)(given[: len(self.arguments)])]
        found += [[]] * (len(found) == 2)
        counts, wanted = list(map(len, found)), [len(self.arguments), len(self.outputs), len(self.states)]
        if counts != wanted:
            raise MXNetError(
                f"Custom: {method} of {self.op_type!r} must return lists of lengths {wanted} for the arguments, "
                f"outputs and auxiliary states, but they have {counts}"
            )
        return found[0] + found[2], found[1]

    def shapes(self, given: Sequence[Shape]) -> tuple[list[Shape], list[Shape]]:
        return self._inferred("infer_shape", list(map(list, given)), lambda shape: tuple(map(int, shape)))

    def dtypes(self, given: Sequence[dtypes.DType | None]) -> tuple[list[Any], list[Any]]:
        types = [each and each.numpy.type for each in given]
        return self._inferred("infer_type", types, lambda each: None if each is None else dtypes.as_dtype(each))

    def output_specs(self, inputs: Sequence[ArraySpec], device: str) -> list[ArraySpec]:
        shapes, output_shapes = self.shapes([x.shape for x in inputs])
        types, output_types = self.dtypes([x.dtype for x in inputs])
        for name, x, shape, dtype in zip(self.inputs, inputs, shapes, types, strict=True):
            if (_known(shape) or x.shape, dtype or x.dtype) != (x.shape, x.dtype):
                raise ValueError(f"Custom: {self.op_type!r} wants {dtype}{list(shape)} for {name}, but got {x}")
        if None in output_types or any(size < 0 for shape in output_shapes for size in shape):
            raise ValueError(f"Custom: {self.op_type!r} leaves the shape or the dtype of an output unknown")
        return [ArraySpec(*pair, device) for pair in zip(output_shapes, output_types, strict=True)]


def _known(shape: Shape) -> Shape | None:
    """A Prop passes on the empty list that it got for an unknown shape."""
    return shape if shape and min(shape) >= (0 if modes.np_shape else 1) else None


def _identity(attributes: Attributes) -> tuple[Any, Any, _Texts]:
    own = ("op_type", "name")
    texts = [(key, str(value)) for key, value in attributes.items() if key not in own and not key.startswith("__")]
    return attributes.get("op_type"), registered_prop(attributes.get("op_type")), tuple(texts)


_remembered = functools.lru_cache(64)(_Description)


def _described(attributes: Attributes) -> _Description:
    """For a graph, which asks again and again."""
    return _remembered(*_identity(attributes))


def _shape_rule(attributes: Attributes, known: Shapes) -> Shapes:
    """A Prop's arithmetic knows nothing of unknown sizes, so it is asked once the first shape is complete."""
    described = _described(attributes)
    given = [known.get(name) for name in described.arguments]
    complete = [None if shape is None or UNKNOWN in shape else shape for shape in given]
    if complete[:1] == [None]:
        return {}
    try:
        inputs, outputs = described.shapes([shape or () for shape in complete])
    except MXNetError:
        if None in complete:
            return {}
        raise
    pairs = zip(described.inputs + described.outputs, inputs + outputs, strict=True)
    return {name: shape for name, shape in pairs if _known(shape)}


def _dtype_rule(attributes: Attributes, known: DTypes) -> DTypes:
    described = _described(attributes)
    given = [known.get(name) for name in described.arguments]
    if given[:1] == [None]:
        return {}
    inputs, outputs = described.dtypes([each or given[0] for each in given])
    return dict(zip(described.inputs + described.outputs, inputs + outputs, strict=True))


@dataclass
class _Run:
    """What the backward pass takes over from one forward pass. The states are the caller's own, not saved values."""

    instance: CustomOp
    states: Sequence[Array]


_runs: WeakValueDictionary[int, _Run] = WeakValueDictionary()  # by their tickets
_next_ticket = itertools.count().__next__


def _read_only(x: Array) -> Array:
    return make(Layout(x._layout.spec, x._layout.strides, False), x._storage, x._address)


def _zeros(specs: Sequence[ArraySpec]) -> list[Array]:
    return [ops.zeros(spec.shape, spec.dtype, device=spec.device) for spec in specs]


class _Forward(MultiOperator[tuple[bool]]):
    """Of one call or node. Its last result is a ticket: a number by which the backward pass finds the `_Run`."""

    runs_on_host = True
    is_repeatable = False

    def __init__(self, described: _Description, inputs: Sequence[ArraySpec], dialect: Dialect) -> None:
        super().__init__("Custom", ("*inputs",), ("is_train",), label=described.op_type)
        self._described, self._inputs, self._dialect = described, inputs, dialect
        self.count, self.device = len(described.arguments), inputs[0].device if inputs else modes.device
        self._outputs = described.output_specs(inputs, self.device)
        self._kept: tuple[_Instances, Any] | None = None
        if (kept := _kept.get()) is not None and not is_in_body():  # a loop's steps each need their own
            self._kept = kept[0], (next(kept[1]), described.op_type, *inputs)

    @property
    def written(self) -> Sequence[int]:
        return range(self.count, len(self._inputs))

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[bool]) -> Sequence[ArraySpec]:
        return [*self._outputs, ArraySpec((), dtypes.int64, self.device)]

    def _instance(self) -> CustomOp:
        instances, key = self._kept or ({}, None)
        if key not in instances:
            shapes, flags = [list(x.shape) for x in self._inputs], [x.dtype.flag for x in self._inputs]
            with _users(self.label, "create_operator"):
                instances[key] = self._described.prop.create_operator(context_of(self.device), shapes, flags)
        return instances[key]

    def call(self, run: _Run, method: str, training: bool, **arguments: Any) -> None:
        given = self._dialect.wrap
        with _users(self.label, method), Switch(device=self.device, is_training=training, mxnet_observer=None):
            getattr(run.instance, method)(aux=given(run.states), **{key: given(x) for key, x in arguments.items()})

    def run_on_host(self, operands: Sequence[Any], parameters: tuple[bool]) -> Sequence[Array]:
        (training,), outputs = parameters, _zeros(self._outputs)
        run = _Run(self._instance(), [with_node(x, None) for x in operands[self.count :]])
        inputs, requests = list(map(_read_only, operands[: self.count])), ["write"] * len(outputs)
        self.call(run, "forward", training, is_train=training, req=requests, in_data=inputs, out_data=outputs)
        _runs[number := _next_ticket()] = run
        ticket = ops.asarray(number, "int64", self.device)
        attachments[ticket._storage] = [run]
        return [*outputs, ticket]

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: tuple[bool]) -> Any:
        return operands[: self.count], results

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        inputs, (*outputs, ticket) = saved
        given = [ops.zeros_like(out) if g is None else g for out, g in zip(outputs, gradients, strict=False)]
        parameters = self, tuple(wanted[: self.count]), modes.is_training
        return [*_BACKWARD(*inputs, *outputs, *given, ticket, parameters=parameters), *[None] * len(self.written)]


_BackwardParameters = tuple[_Forward, tuple[bool, ...], bool]


class _Backward(MultiOperator[_BackwardParameters]):
    """From the arguments, the outputs, their gradients and the ticket, the gradients of the arguments."""

    runs_on_host = has_effects = True
    is_repeatable = False

    def infer(self, device: str, operands: Sequence[Layout], parameters: _BackwardParameters) -> Sequence[ArraySpec]:
        return [x.spec for x in operands[: parameters[0].count]]

    def run_on_host(self, operands: Sequence[Any], parameters: _BackwardParameters) -> Sequence[Array]:
        (forward, wanted, training), (*arrays, ticket) = parameters, map(_read_only, operands)
        inputs, rest = arrays[: forward.count], arrays[forward.count :]
        gradients, half = _zeros([x._layout.spec for x in inputs]), len(rest) // 2
        requests = ["write" if is_wanted else "null" for is_wanted in wanted]
        lists = {"in_data": inputs, "out_data": rest[:half], "out_grad": rest[half:], "in_grad": gradients}
        forward.call(_runs[int(ticket)], "backward", training, req=requests, **lists)
        return gradients

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: _BackwardParameters) -> Any:
        return None

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        raise not_supported("second derivatives or forward mode through a CustomOp")


_BACKWARD = _Backward("Custom backward", ("*arrays",), ("forward", "wanted", "training"))


@nd_operator.declare(
    aliases="_npi_Custom",
    makes_gradient=True,
    inputs=lambda attributes: _described(attributes).inputs,
    states=lambda attributes: _described(attributes).states,
    outputs=lambda attributes: _described(attributes).outputs,
    shapes=_shape_rule,
    dtypes=_dtype_rule,
    takes_text=True,
)
def Custom(*data: Array, op_type: str | None = None, **attributes: Any) -> Array | list[Array]:
    """Runs the operator that is registered as `op_type`, on its arguments and then its auxiliary states.

    Keywords that are no arrays go to its CustomOpProp, as strings.
    """
    named = {key: attributes.pop(key) for key, value in list(attributes.items()) if isinstance(value, Array)}
    described = _Description(*_identity({**attributes, "op_type": op_type}))
    inputs = [*data, *(named.pop(name) for name in described.inputs[len(data) :] if name in named)]
    if named or len(inputs) != len(described.inputs) or not all(isinstance(x, Array) for x in inputs):
        raise TypeError(f"Custom: {op_type!r} takes an array for each of {described.inputs}, and no other")
    specs = [ArraySpec(tuple(map(int, x.shape)), x._layout.dtype, x._layout.spec.device) for x in inputs]
    *outputs, _ = _Forward(described, specs, current())(*inputs, parameters=(modes.is_training,))
    return outputs[0] if len(outputs) == 1 else outputs
