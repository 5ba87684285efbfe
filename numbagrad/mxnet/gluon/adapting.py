"""Makes MXNet's layers from numbagrad's own.

    class Conv2D(Adapted, nn.Conv2D, alias="conv"): ...

gives a class that takes `prefix=` and `params=`, and whose `forward` takes and returns MXNet's
arrays, while the native code sees plain ones. `adapt` spells that in one line. Blocks that run other
blocks or the user's code are Composite instead, and hand MXNet's arrays on.

`numbagrad.gluon.dialect_interface` lists the private members of the native classes that these may use.
"""

from __future__ import annotations

import copy
import inspect
from typing import Any, ClassVar, Self

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, identity
from numbagrad.gluon.block import HybridBlock as NativeHybridBlock
from numbagrad.gluon.parameter import Parameter
from numbagrad.mxnet import dialects
from numbagrad.mxnet.base import as_mxnet_error
from numbagrad.mxnet.dialects import plain
from numbagrad.mxnet.gluon.block import Block, HybridBlock, has_symbols, native_part
from numbagrad.mxnet.gluon.operator_forms import on_symbols
from numbagrad.mxnet.symbol.calls import layers
from numbagrad.mxnet.toolkits.settings import LayerMembers


class _ArrayAsParameter:
    """In place of a parameter: the array that a subclass passed to `super().hybrid_forward`."""

    def __init__(self, values: Array) -> None:
        self._values = plain(values)

    def _on_device_of(self, _: Array) -> Array:
        return self._values


def _holds(parameter: Parameter, x: Array) -> bool:
    own = parameter._on_device_of(x)
    return identity(own) == identity(x) and own._node is x._node


class Adapted(LayerMembers, HybridBlock):
    """Comes before the native class among the bases."""

    _name_stem: ClassVar[str | None] = None
    _reads_arrays = False  # in place of its parameters

    def __init_subclass__(cls, alias: str | None = None) -> None:
        """`alias` starts the names of its instances, if not the class's name in lower case."""
        cls._name_stem = alias or cls._name_stem
        if cls.__module__.startswith("numbagrad.mxnet."):
            layers[cls.__name__] = cls

    def __init__(self, *arguments: Any, prefix: str | None = None, params: Any = None, **options: Any) -> None:
        changes = options.pop("_kwargs", None)  # from an exported graph, if they were made since construction
        self._made_with = arguments, options
        Block.__init__(self, prefix, params)
        with self.name_scope():
            native_part(self).__init__(*arguments, **options)
        if changes:
            self._kwargs.update(changes)

    def _alias(self) -> str:
        return self._name_stem or super()._alias()

    def _native_forward(self, *inputs: Any, **options: Any) -> Any:
        """The native `forward`, which an observer sees as one call."""
        if (observer := modes.mxnet_observer) is None:
            return self._call_native(*inputs, **options)
        return observer("layer.forward", Adapted._call_native, (self, *inputs), options)

    def _call_native(self, /, *inputs: Any, **options: Any) -> Any:
        wrap = dialects.dialect_of((*inputs, *options.values())).wrap
        is_native_caller = any(type(each) is Array for each in inputs)
        try:
            result = native_part(self).forward(*plain(inputs), **{k: plain(v) for k, v in options.items()})
        except Exception as error:
            raise as_mxnet_error(error) from error.__cause__
        if isinstance(result, Array) and inputs and result._storage is getattr(inputs[0], "_storage", None):
            result = ops.copy(result)  # Flatten and Dropout copy in MXNet, and programs write to what they give
        return plain(result) if is_native_caller else wrap(result)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        if not self._reads_arrays:
            vars(self).update(self._reg_params)  # GluonNLP replaces them there, and the native code reads attributes
        if type(self).hybrid_forward is Adapted.hybrid_forward and not has_symbols(inputs):
            return self._native_forward(*inputs, **options)
        return super().forward(*inputs, **options)

    def hybrid_forward(self, F: Any, *inputs: Any, **options: Any) -> Any:
        """For subclasses, which may pass other arrays for the parameters: by name, or after the inputs."""
        own: dict[str, Any] = self._reg_params
        count = len(inspect.signature(native_part(self).forward).parameters) if own else len(inputs)
        given = dict(zip(own, inputs[count:], strict=False))
        given |= {name: options.pop(name) for name in own if name in options}
        if has_symbols(inputs):
            variables = {name: given[name] if name in given else each.var() for name, each in own.items()}
            return on_symbols(self, inputs[:count], options, variables)
        given = {name: x for name, x in given.items() if x is not None and not _holds(own[name], x)}
        if not given:
            return self._native_forward(*inputs[:count], **options)
        return self._with_arrays(given)._native_forward(*inputs[:count], **options)

    @classmethod
    def _unnamed(cls, *arguments: Any, **options: Any) -> Self:
        """A layer that uses up no name."""
        return cls(*arguments, prefix="", **options)

    def _by_key(self) -> dict[str, Any]:
        """By key, each parameter, or the array that is given in its place."""
        held = {self._name_in_paths(name): vars(self).get(name, each) for name, each in self._reg_params.items()}
        return {key: getattr(each, "_values", each) for key, each in held.items()}

    def _with_arrays(self, arrays: dict[str, Array]) -> Self:
        """A shallow copy whose native code reads these arrays in place of the parameters of those names or keys."""
        names = {self._name_in_paths(name): name for name in self._reg_params}
        layer = copy.copy(self)
        layer._reads_arrays = True
        vars(layer).update({names.get(key, key): _ArrayAsParameter(values) for key, values in arrays.items()})
        return layer


class Composite(Block):
    """Comes before a native class among the bases, whose code then runs on MXNet's arrays."""

    def __init__(self, *arguments: Any, prefix: str | None = None, params: Any = None, **options: Any) -> None:
        """`prefix` and `params` may also lead the arguments."""
        if arguments and isinstance(arguments[0], str | None):
            prefix, params, arguments = arguments[0], arguments[1] if arguments[1:] else params, arguments[2:]
        Block.__init__(self, prefix, params)
        native_part(self).__init__(*arguments, **options)


class HybridComposite(Composite, HybridBlock):
    def hybrid_forward(self, F: Any, *inputs: Any, **options: Any) -> Any:
        options = {name: value for name, value in options.items() if name not in self._reg_params}
        return native_part(self).forward(*inputs, **options)


class ClippingIndices:
    """For layers and losses that look up indices: MXNet takes the nearest valid one."""

    def _indices(self, x: Array, count: int) -> Array:
        return ops.clip(ops.astype(ops.asarray(x), dtypes.int64, copy=False), 0, count - 1)


def adapt(native: type[NativeHybridBlock], *bases: type, alias: str | None = None) -> Any:
    """The MXNet class for a native one. `bases`, by default Adapted, are adapted classes that it is to derive from."""
    module = inspect.currentframe().f_back.f_globals["__name__"]  # type: ignore[union-attr]  # where pickle looks
    members = {"__module__": module, "__doc__": native.__doc__}
    return type(native.__name__, (*(bases or (Adapted,)), native), members, alias=alias)
