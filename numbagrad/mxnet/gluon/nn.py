"""`mxnet.gluon.nn`."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon import nn
from numbagrad.gluon.parameter import Parameter
from numbagrad.mxnet import dialects, ndarray, numpy, numpy_extension, symbol
from numbagrad.mxnet.gluon.adapting import Adapted, ClippingIndices, Composite, HybridComposite, adapt
from numbagrad.mxnet.gluon.block import Block, HybridBlock, has_symbols
from numbagrad.mxnet.gluon.deformable import DeformableConvolution, ModulatedDeformableConvolution
from numbagrad.mxnet.records import records
from numbagrad.mxnet.versions import current_version

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "Activation",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "BatchNorm",
    "BatchNormReLU",
    "Block",
    "Concatenate",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "DeformableConvolution",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "GroupNorm",
    "HybridBlock",
    "HybridConcatenate",
    "HybridLambda",
    "HybridSequential",
    "Identity",
    "InstanceNorm",
    "Lambda",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "ModulatedDeformableConvolution",
    "PReLU",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "ReflectionPad2D",
    "Sequential",
    "SiLU",
    "Swish",
    "SyncBatchNorm",
]

AvgPool1D = adapt(nn.AvgPool1D, alias="pool")
AvgPool2D = adapt(nn.AvgPool2D, alias="pool")
AvgPool3D = adapt(nn.AvgPool3D, alias="pool")
BatchNorm = adapt(nn.BatchNorm)
BatchNormReLU = adapt(nn.BatchNormReLU)
Conv1D = adapt(nn.Conv1D, alias="conv")
Conv1DTranspose = adapt(nn.Conv1DTranspose, alias="conv")
Conv2D = adapt(nn.Conv2D, alias="conv")
Conv2DTranspose = adapt(nn.Conv2DTranspose, alias="conv")
Conv3D = adapt(nn.Conv3D, alias="conv")
Conv3DTranspose = adapt(nn.Conv3DTranspose, alias="conv")
Dense = adapt(nn.Dense)
Dropout = adapt(nn.Dropout)
ELU = adapt(nn.ELU)
Flatten = adapt(nn.Flatten)
GELU = adapt(nn.GELU)
GlobalAvgPool1D = adapt(nn.GlobalAvgPool1D, alias="pool")
GlobalAvgPool2D = adapt(nn.GlobalAvgPool2D, alias="pool")
GlobalAvgPool3D = adapt(nn.GlobalAvgPool3D, alias="pool")
GlobalMaxPool1D = adapt(nn.GlobalMaxPool1D, alias="pool")
GlobalMaxPool2D = adapt(nn.GlobalMaxPool2D, alias="pool")
GlobalMaxPool3D = adapt(nn.GlobalMaxPool3D, alias="pool")
InstanceNorm = adapt(nn.InstanceNorm)
LayerNorm = adapt(nn.LayerNorm)
LeakyReLU = adapt(nn.LeakyReLU)
MaxPool1D = adapt(nn.MaxPool1D, alias="pool")
MaxPool2D = adapt(nn.MaxPool2D, alias="pool")
MaxPool3D = adapt(nn.MaxPool3D, alias="pool")
PReLU = adapt(nn.PReLU)
PixelShuffle1D = adapt(nn.PixelShuffle1D)
PixelShuffle2D = adapt(nn.PixelShuffle2D)
PixelShuffle3D = adapt(nn.PixelShuffle3D)
ReflectionPad2D = adapt(nn.ReflectionPad2D)
SELU = adapt(nn.SELU)
SiLU = adapt(nn.SiLU)
Swish = adapt(nn.Swish)
SyncBatchNorm = adapt(nn.SyncBatchNorm, BatchNorm)


class Activation(Adapted, nn.Activation):
    def __init__(self, activation: str, **options: Any) -> None:
        super().__init__(activation, **options)

    def _alias(self) -> str:
        (activation,), _ = self._made_with
        return activation


class Embedding(Adapted, ClippingIndices, nn.Embedding):
    """The rows of `weight` at the indices, which are clipped to those that exist."""


class GroupNorm(Adapted, nn.GroupNorm):
    """Has one `gamma` and `beta` per group in 1.9, and per channel in 2.0."""

    def _per_channel(self, name: str, channels: int, initializer: Any, is_learned: bool) -> Parameter:
        size = self._num_groups if current_version().group_norm_scales_groups else channels
        return super()._per_channel(name, size, initializer, is_learned)

    def _affine(self, x: Array) -> tuple[Array, Array]:
        gamma, beta = super()._affine(x)
        if gamma.shape != (self._num_groups,) or x.ndim < 2:
            return gamma, beta
        members = x.shape[1] // self._num_groups
        return ops.repeat(gamma, members), ops.repeat(beta, members)


class Identity(HybridComposite, nn.Identity):
    """Gives its input."""


class _VersionedSequential(Composite):
    def _as_arguments(self, outputs: Any) -> tuple[Any, ...]:
        """1.9 passes a tuple or list on as one argument."""
        is_spread = isinstance(outputs, tuple | list) and current_version().sequential_spreads_tuples
        return tuple(outputs) if is_spread else (outputs,)


class Sequential(_VersionedSequential, nn.Sequential):
    """Calls its children in turn."""

    def hybridize(self, active: bool = True, **tuning: Any) -> None:
        if active and self._children and all(isinstance(child, HybridBlock) for child in self._children.values()):
            warnings.warn("each child is compiled apart; HybridSequential would compile them as one", stacklevel=2)
        super().hybridize(active, **tuning)


class HybridSequential(_VersionedSequential, HybridComposite, nn.HybridSequential):
    """Calls its children in turn, and is compiled as a whole by `hybridize()`."""


class _DialectConcatenate:
    axis: int

    def _join(self, outputs: list[Any]) -> Any:
        if has_symbols(outputs):
            return type(outputs[0])._of(symbol.op.concat(*outputs, dim=self.axis))
        if dialects.dialect_of(outputs) is dialects.NP:
            return records["np.concatenate"].function(outputs, axis=self.axis)
        return records["nd.concat"].function(*outputs, dim=self.axis)


class Concatenate(_DialectConcatenate, Sequential, nn.Concatenate):
    """Calls each child on the input, and joins the results along `axis`."""


class HybridConcatenate(_DialectConcatenate, HybridSequential, nn.HybridConcatenate):
    """A Concatenate that `hybridize()` compiles as a whole."""


class _FunctionBlock(Composite):
    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(function=function, prefix=prefix)

    def _namespaces(self, inputs: tuple[Any, ...]) -> list[Any]:
        first, *numpy_style = (
            (symbol, symbol.np, symbol.npx) if has_symbols(inputs) else (ndarray, numpy, numpy_extension)
        )
        return [*numpy_style, first] if dialects.dialect_of(inputs) is dialects.NP else [first, *numpy_style]


class Lambda(_FunctionBlock, nn.Lambda):
    """A function as a block. A string names one of `nd`, `np` or `npx`."""


class HybridLambda(_FunctionBlock, HybridComposite, nn.HybridLambda):
    """A Lambda that `hybridize()` compiles. Its function takes `(F, x, ...)` as in 1.9, or `(x, ...)` as in 2.0."""

    def hybrid_forward(self, F: Any, *inputs: Any, **options: Any) -> Any:
        wants_namespace = not isinstance(self._function, str) and _takes_namespace(self._function, len(inputs))
        return super().hybrid_forward(F, *([F, *inputs] if wants_namespace else inputs), **options)


def _takes_namespace(function: Callable[..., Any], input_count: int) -> bool:
    """Whether its first parameter is named `F`, or it needs more than the inputs."""
    parameters = inspect.signature(function).parameters
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    needed = [each for each in parameters.values() if each.kind in kinds and each.default is each.empty]
    return list(parameters)[:1] == ["F"] or len(needed) > input_count
