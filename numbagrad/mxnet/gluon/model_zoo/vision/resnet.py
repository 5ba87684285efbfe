"""ResNet, of He and others. Version 1 normalizes after each convolution, and version 2 before it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

from numbagrad.mxnet.gluon import nn
from numbagrad.mxnet.gluon.block import HybridBlock
from numbagrad.mxnet.gluon.model_zoo.vision.common import (
    Classifier,
    built,
    filled,
    model,
    rectified,
    relu,
    sequence,
    stem,
)

__all__ = [
    "BasicBlockV1",
    "BasicBlockV2",
    "BottleneckV1",
    "BottleneckV2",
    "ResNetV1",
    "ResNetV2",
    "get_resnet",
    "resnet18_v1",
    "resnet18_v2",
    "resnet34_v1",
    "resnet34_v2",
    "resnet50_v1",
    "resnet50_v2",
    "resnet101_v1",
    "resnet101_v2",
    "resnet152_v1",
    "resnet152_v2",
]

_NARROW, _WIDE = [64, 64, 128, 256, 512], [64, 256, 512, 1024, 2048]
# By depth: the kind of block, how many each stage has, and the channels of the stem and of each stage.
resnet_spec = {
    18: ("basic_block", [2, 2, 2, 2], _NARROW),
    34: ("basic_block", [3, 4, 6, 3], _NARROW),
    50: ("bottle_neck", [3, 4, 6, 3], _WIDE),
    101: ("bottle_neck", [3, 4, 23, 3], _WIDE),
    152: ("bottle_neck", [3, 8, 36, 3], _WIDE),
}


def _conv(channels: int, size: int, stride: int = 1, in_channels: int = 0) -> Any:
    return nn.Conv2D(channels, size, stride, size // 2, use_bias=False, in_channels=in_channels)


class _Residual(HybridBlock):
    """With `downsample`, the shortcut is a convolution."""

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        convolutions = self._convolutions(channels, stride, in_channels)
        self._arrange(convolutions, _conv(channels, 1, stride, in_channels) if downsample else None)

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[Any]:
        return [_conv(channels, 3, stride, in_channels), _conv(channels, 3, 1, channels)]

    def _arrange(self, convolutions: Sequence[Any], shortcut: Any) -> None:
        raise NotImplementedError


class _ResidualV1(_Residual):
    def _arrange(self, convolutions: Sequence[Any], shortcut: Any) -> None:
        self.body = sequence(convolutions[0], nn.BatchNorm())
        for conv in convolutions[1:]:
            self.body.add(relu(), conv, nn.BatchNorm())
        self.downsample = None if shortcut is None else sequence(shortcut, nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return rectified(F, self.body(x) + (x if self.downsample is None else self.downsample(x)))


class _ResidualV2(_Residual):
    def _arrange(self, convolutions: Sequence[Any], shortcut: Any) -> None:
        for number, conv in enumerate(convolutions, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", conv)
        self.downsample, self._depth = shortcut, len(convolutions)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for number in range(1, self._depth + 1):
            x = rectified(F, getattr(self, f"bn{number}")(x))
            if number == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{number}")(x)
        return x + shortcut


class BasicBlockV1(_ResidualV1):
    pass


class BasicBlockV2(_ResidualV2):
    pass


class BottleneckV1(_ResidualV1):
    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[Any]:
        """In MXNet's files the outer two have biases."""
        narrow = channels // 4
        return [nn.Conv2D(narrow, 1, stride), _conv(narrow, 3, 1, narrow), nn.Conv2D(channels, 1)]


class BottleneckV2(_ResidualV2):
    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[Any]:
        narrow = channels // 4
        return [_conv(narrow, 1), _conv(narrow, 3, stride, narrow), _conv(channels, 1)]


class _ResNet(Classifier):
    """A `thumbnail` is a small image, which the stem does not shrink."""

    _normalizes_first: ClassVar[bool]

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)

        def blocks(count: int, before: int, after: int, stride: int) -> Iterator[Any]:
            yield block(after, stride, after != before, in_channels=before, prefix="")
            yield from (block(after, 1, False, in_channels=after, prefix="") for _ in range(count - 1))

        with self.name_scope():
            self.features = sequence(*([nn.BatchNorm(scale=False, center=False)] if self._normalizes_first else []))
            self.features.add(*([_conv(channels[0], 3)] if thumbnail else stem(channels[0])))
            for number, sizes in enumerate(zip(layers, channels[:-1], channels[1:], strict=True), 1):
                stage = nn.HybridSequential(prefix=f"stage{number}_")
                self.features.add(filled(stage, partial(blocks, *sizes, min(number, 2))))
            if self._normalizes_first:
                self.features.add(nn.BatchNorm(), relu(), nn.GlobalAvgPool2D(), nn.Flatten())
            else:
                self.features.add(nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes, in_units=channels[-1])


class ResNetV1(_ResNet):
    _normalizes_first = False


class ResNetV2(_ResNet):
    _normalizes_first = True


resnet_net_versions = [ResNetV1, ResNetV2]
resnet_block_versions: list[dict[str, Any]] = [
    {"basic_block": BasicBlockV1, "bottle_neck": BottleneckV1},
    {"basic_block": BasicBlockV2, "bottle_neck": BottleneckV2},
]


def get_resnet(
    version: int, num_layers: int, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> Any:
    if version not in (1, 2) or num_layers not in resnet_spec:
        raise ValueError(
            f"ResNet has versions 1 and 2 and the depths {list(resnet_spec)}; got {version} and {num_layers}"
        )
    kind, layers, channels = resnet_spec[num_layers]
    make = partial(resnet_net_versions[version - 1], resnet_block_versions[version - 1][kind], layers, channels)
    return built(make, f"resnet{num_layers}_v{version}", pretrained, ctx, root, kwargs)


resnet18_v1, resnet34_v1, resnet50_v1, resnet101_v1, resnet152_v1 = (
    model(f"resnet{depth}_v1", get_resnet, 1, depth) for depth in resnet_spec
)
resnet18_v2, resnet34_v2, resnet50_v2, resnet101_v2, resnet152_v2 = (
    model(f"resnet{depth}_v2", get_resnet, 2, depth) for depth in resnet_spec
)
