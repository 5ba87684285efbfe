"""Finds pretrained parameters in a folder of the user's. Nothing is downloaded."""

from __future__ import annotations

import glob
from pathlib import Path

from numbagrad.io.files import PathLike
from numbagrad.mxnet.base import data_dir

__all__ = ["get_model_file", "purge"]

# How the SHA-1 of each file that MXNet published begins, which is part of its name. GluonNLP adds its models here.
_model_sha1 = dict(
    entry.split("-")
    for entry in """alexnet-44335d1f densenet121-f27dbf2d densenet161-b6c8a957 densenet169-2603f878 densenet201-1cdbc116
    inceptionv3-ed47ec45 mobilenet0.25-9f83e440 mobilenet0.5-8e9d539c mobilenet0.75-529b2c7f mobilenet1.0-6b8c5106
    mobilenetv2_0.25-ae8f9392 mobilenetv2_0.5-aabd26cd mobilenetv2_0.75-e2be7b72 mobilenetv2_1.0-36da4ff1
    resnet18_v1-a0666292 resnet34_v1-48216ba9 resnet50_v1-0aee57f9 resnet101_v1-d988c13d resnet152_v1-671c637a
    resnet18_v2-a81db45f resnet34_v2-9d6b80bb resnet50_v2-ecdde353 resnet101_v2-18e93e4f resnet152_v2-f2695542
    squeezenet1.0-264ba497 squeezenet1.1-33ba0f93 vgg11-dd221b16 vgg13-6bc5de58 vgg16-e660d456 vgg19-ad2f660d
    vgg11_bn-ee79a809 vgg13_bn-7d97a06c vgg16_bn-7f01cf05 vgg19_bn-f360b758""".split()
)


def _folder(root: PathLike | None) -> Path:
    return (Path(data_dir(), "models") if root is None else Path(root)).expanduser()


def short_hash(name: str) -> str:
    if name not in _model_sha1:
        raise ValueError(f"no pretrained parameters were published for {name}")
    return _model_sha1[name][:8]


def get_model_file(name: str, root: PathLike | None = None) -> str:
    """The file that MXNet would have left in `root`; else `name.params`; else the only one with another hash."""
    folder = _folder(root)
    wanted = [f"{name}-{short_hash(name)}.params"] if name in _model_sha1 else []
    wanted.append(f"{name}.params")
    others = sorted(each.name for each in folder.glob(f"{glob.escape(name)}-{'[0-9a-f]' * 8}.params"))
    for file in wanted + (others if len(others) == 1 else []):
        if (folder / file).is_file():
            return str(folder / file)
    raise FileNotFoundError(
        f"pretrained parameters are never downloaded; put {' or '.join(wanted)} in {folder}, or change `root`"
        + (f". It holds {' and '.join(others)}" if others else "")
    )


def purge(root: PathLike | None = None) -> None:
    """Deletes every `.params` file in `root`."""
    for file in _folder(root).glob("*.params"):
        file.unlink()
