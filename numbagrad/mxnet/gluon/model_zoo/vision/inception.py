"""Inception v3, of Szegedy and others."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from numbagrad.mxnet.gluon import nn
from numbagrad.mxnet.gluon.model_zoo.vision.common import (
    Classifier,
    built,
    filled,
    makers,
    relu,
    sequence,
    side_by_side,
)

__all__ = ["Inception3", "inception_v3"]


def _conv(channels: int, size: Any = 1, strides: int = 1, is_padded: bool = True) -> Any:
    padding = [each // 2 * (is_padded and strides == 1) for each in ((size, size) if isinstance(size, int) else size)]
    conv = nn.Conv2D(channels, size, strides, tuple(padding), use_bias=False)
    return sequence(conv, nn.BatchNorm(epsilon=0.001), relu())


def _branch(*convolutions: tuple[Any, ...]) -> Any:
    return sequence(*[_conv(*each) for each in convolutions])


def _averaging(channels: int) -> Any:
    return sequence(nn.AvgPool2D(3, 1, 1), _conv(channels))


def _a(pooled: int) -> list[Any]:
    return [_branch((64, 1)), _branch((48, 1), (64, 5)), _branch((64, 1), (96, 3), (96, 3)), _averaging(pooled)]


def _b() -> list[Any]:
    return [_branch((384, 3, 2)), _branch((64, 1), (96, 3), (96, 3, 2)), sequence(nn.MaxPool2D(3, 2))]


def _c(width: int) -> list[Any]:
    row, column = (1, 7), (7, 1)
    return [
        _branch((192, 1)),
        _branch((width, 1), (width, row), (192, column)),
        _branch((width, 1), (width, column), (width, row), (width, column), (192, row)),
        _averaging(192),
    ]


def _d() -> list[Any]:
    return [
        _branch((192, 1), (320, 3, 2)),
        _branch((192, 1), (192, (1, 7)), (192, (7, 1)), (192, 3, 2)),
        sequence(nn.MaxPool2D(3, 2)),
    ]


def _e() -> list[Any]:
    def forked(*convolutions: tuple[Any, ...]) -> Any:
        return sequence(_branch(*convolutions), side_by_side(_branch((384, (1, 3))), _branch((384, (3, 1)))))

    return [_branch((320, 1)), forked((384, 1)), forked((448, 1), (384, 3)), _averaging(192)]


_MODULES: dict[str, Callable[[], list[Any]]] = {
    **{f"A{number}": partial(_a, pooled) for number, pooled in enumerate((32, 64, 64), 1)},
    "B": _b,
    **{f"C{number}": partial(_c, width) for number, width in enumerate((128, 160, 160, 192), 1)},
    "D": _d,
    "E1": _e,
    "E2": _e,
}


class Inception3(Classifier):
    """For images of 299 by 299."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = sequence(_conv(32, 3, 2), _conv(32, 3, is_padded=False), _conv(64, 3), nn.MaxPool2D(3, 2))
            self.features.add(_conv(80), _conv(192, 3, is_padded=False), nn.MaxPool2D(3, 2))
            self.features.add(*[filled(side_by_side(prefix=f"{name}_"), each) for name, each in _MODULES.items()])
            self.features.add(nn.AvgPool2D(8), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def inception_v3(pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any) -> Inception3:
    return built(Inception3, "inceptionv3", pretrained, ctx, root, kwargs)


makers["inceptionv3"] = inception_v3
