"""What the families share.

Stored parameters go by their layers' positions, or in older files by names that count the layers of each name scope.
So layers must be made in MXNet's order, and nested as MXNet nests them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numbagrad.mxnet.gluon import nn
from numbagrad.mxnet.gluon.block import HybridBlock
from numbagrad.mxnet.gluon.model_zoo.model_store import get_model_file
from numbagrad.mxnet.util import is_np_array

Net = TypeVar("Net", bound=HybridBlock)
Maker = Callable[..., Any]

makers: dict[str, Maker] = {}  # by the names that `get_model` and the files have


class Classifier(HybridBlock):
    features: Any
    output: Any

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def sequence(*layers: Any) -> Any:
    block = nn.HybridSequential(prefix="")
    block.add(*layers)
    return block


def side_by_side(*layers: Any, prefix: str = "") -> Any:
    block = nn.HybridConcatenate(axis=1, prefix=prefix)
    block.add(*layers)
    return block


def filled(block: Any, layers: Callable[[], Any]) -> Any:
    """`block`, with layers that are made in its name scope."""
    with block.name_scope():
        block.add(*layers())
    return block


def relu() -> Any:
    return nn.Activation("relu")


def rectified(F: Any, x: Any) -> Any:
    return (F.npx.activation if is_np_array() else F.Activation)(x, act_type="relu")


def stem(channels: int) -> list[Any]:
    """Of ResNet and DenseNet. It quarters each side."""
    return [nn.Conv2D(channels, 7, 2, 3, use_bias=False), nn.BatchNorm(), relu(), nn.MaxPool2D(3, 2, 1)]


def built(make: Callable[..., Net], name: str, pretrained: bool, ctx: Any, root: Any, options: dict[str, Any]) -> Net:
    device = options.pop("device", ctx)  # as 2.0 says
    file = get_model_file(name, root) if pretrained else None
    net = make(**options)
    if file is not None:
        net.load_parameters(file, ctx=device)
    return net


def model(name: str, get: Maker, *arguments: Any, **fixed: Any) -> Maker:
    """The function for one member of a family."""

    def make(**kwargs: Any) -> Any:
        return get(*arguments, **kwargs | fixed)

    make.__doc__ = f"The model {name}. Keywords are those of `{get.__name__}`."
    makers[name] = make
    return make
