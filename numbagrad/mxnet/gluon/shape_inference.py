"""The shapes of a `hybrid_forward`'s deferred parameters, which 1.9 works out from the operators that take them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagrad.base.layout import Shape
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.gluon.parameter import Parameter
from numbagrad.mxnet.gluon.exporting import on_variables
from numbagrad.mxnet.records import PartialShape, records
from numbagrad.mxnet.shape_rules import same_shape
from numbagrad.mxnet.symbol.attributes import partial_shape
from numbagrad.mxnet.symbol.recording import example_of


class UnshapedParameter:
    """What `hybrid_forward` gets for such a parameter, until an operator has inferred its shape."""

    def __init__(self, parameter: Parameter, wrap: Callable[[Array], Any]) -> None:
        self.parameter, self._wrap = parameter, wrap

    def array(self, shape: Shape | None = None) -> Any:
        if shape is not None and not self.parameter._has_shape:
            self.parameter.shape = shape
        return self._wrap(self.parameter._on(None))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.array(), name)


def _shapes_for(key: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[UnshapedParameter, PartialShape]:
    namespace, _, function = key.rpartition(".")
    record = records.get(f"np.{function}" if namespace == "ndarray" else key) or records[key]  # `x.dot(w)` is `np.dot`
    names: Any = [f"arg{number}" for number in range(len(arguments))] if record.is_variadic else record.parameters
    if record.takes_text:  # its inputs are named by its attributes, not by its signature
        names = record.input_names({k: x for k, x in options.items() if not isinstance(x, Array | UnshapedParameter)})
    given = dict(zip(names, arguments, strict=False)) | options
    unshaped = {name: each for name, each in given.items() if type(each) is UnshapedParameter}
    shapes: dict[str, PartialShape] = {name: x.shape for name, x in given.items() if isinstance(x, Array)}
    shapes |= {name: partial_shape(each.parameter.shape, modes.np_shape) for name, each in unshaped.items()}
    attributes = record.attributes({name: value for name, value in given.items() if name not in shapes})
    # On symbols, as which MXNet runs a block to find its shapes, these do not broadcast.
    rule = record.shapes or (same_shape if function.strip("_").startswith(("add", "mul")) else None)
    found = rule(attributes, shapes | dict.fromkeys(record.output_names(attributes))) if rule else {}
    return {each: found.get(name) for name, each in unshaped.items()}


def infer_shapes_and_call(
    key: str, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """An Observer, which gives each UnshapedParameter among the arguments its shape and its array."""
    given = (*arguments, *options.values())
    if any(type(each) is UnshapedParameter and not each.parameter._has_shape for each in given):
        for each, shape in _shapes_for(key, arguments, options).items():
            each.array(shape)
    arguments = tuple([each.array() if type(each) is UnshapedParameter else each for each in arguments])
    options = {name: each.array() if type(each) is UnshapedParameter else each for name, each in options.items()}
    return function(*arguments, **options)


def infer_from_graph(block: Any, inputs: tuple[Any, ...], attribute: str) -> None:
    """Set the "shape" or the "dtype" of all its parameters, without running it."""
    graph, specs = on_variables(block, example_of(inputs, {}))
    used = {name: spec for name, spec in specs.items() if name in graph.list_inputs()}
    if attribute == "shape":
        arguments, _, states = graph.infer_shape_partial(**{name: spec.shape for name, spec in used.items()})
    else:
        for node in graph._variable_nodes():
            node.attrs.pop("__dtype__", None)
        arguments, _, states = graph.infer_type_partial(**{name: spec.dtype.numpy for name, spec in used.items()})
    found = dict(zip([*graph.list_arguments(), *graph.list_auxiliary_states()], [*arguments, *states], strict=True))
    for key, parameter in block.collect_params().items():
        if found.get(key):
            setattr(parameter, attribute, found[key])
