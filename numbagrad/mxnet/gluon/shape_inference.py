"""The shapes of a `hybrid_forward`'s deferred parameters, which 1.9 works out from the operators that take them."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array
from numbagrad.gluon.parameter import Parameter
from numbagrad.mxnet.records import records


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


def _shape_for(operator: str, name: str, given: dict[str, Any]) -> Shape | None:
    data = next((each.shape for each in given.values() if isinstance(each, Array)), None)
    if data is None:
        return None
    if operator in ("fullyconnected", "convolution", "deconvolution"):
        outputs = given.get("num_hidden") or given.get("num_filter") or -1
        if name == "bias":
            return (outputs,)
        if operator == "fullyconnected":
            return outputs, math.prod(data[1:]) if given["flatten"] else data[-1]
        channels, groups = data[(given.get("layout") or "NC").index("C")], given["num_group"]
        kernel = [given["kernel"]] if isinstance(given["kernel"], int) else given["kernel"]
        return (outputs, channels // groups, *kernel) if operator == "convolution" else (channels, -1, *kernel)
    if operator in ("batchnorm", "layernorm", "instancenorm", "leakyrelu"):
        return (data[given.get("axis", 1)],)
    if operator == "embedding":
        return given["input_dim"], given["output_dim"]
    if operator == "dot" and name == "rhs":
        return (-1, data[-1]) if given["transpose_b"] else (data[-1], -1)
    return data if operator.startswith(("elemwise", "add", "mul")) else None


def infer_shapes_and_call(
    key: str, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """An Observer, which gives each UnshapedParameter among the arguments its shape and its array."""
    if any(type(each) is UnshapedParameter for each in (*arguments, *options.values())):
        signature = inspect.signature(records[key].function)
        given = {name: each.default for name, each in signature.parameters.items()}
        given |= dict(zip(signature.parameters, arguments, strict=False)) | options
        operator = key.rpartition(".")[2].replace("_", "").lower()
        for name, value in given.items():
            if type(value) is UnshapedParameter:
                value.array(_shape_for(operator, name, given))
        arguments = tuple([each.array() if type(each) is UnshapedParameter else each for each in arguments])
        options = {name: each.array() if type(each) is UnshapedParameter else each for name, each in options.items()}
    return function(*arguments, **options)
