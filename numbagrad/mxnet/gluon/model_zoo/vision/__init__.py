"""`mxnet.gluon.model_zoo.vision`: networks for ImageNet, a file per family."""

from typing import Any as _Any

from numbagrad.mxnet.gluon.model_zoo.vision.alexnet import *
from numbagrad.mxnet.gluon.model_zoo.vision.common import makers as _makers
from numbagrad.mxnet.gluon.model_zoo.vision.densenet import *
from numbagrad.mxnet.gluon.model_zoo.vision.inception import *
from numbagrad.mxnet.gluon.model_zoo.vision.mobilenet import *
from numbagrad.mxnet.gluon.model_zoo.vision.resnet import *
from numbagrad.mxnet.gluon.model_zoo.vision.squeezenet import *
from numbagrad.mxnet.gluon.model_zoo.vision.vgg import *


def get_model(name: str, **kwargs: _Any) -> _Any:
    """With `pretrained=True`, its parameters are read from the folder `root`, and put on `ctx`."""
    if name.lower() not in _makers:
        raise ValueError(f"there is no model {name!r}; there are {', '.join(sorted(_makers))}")
    return _makers[name.lower()](**kwargs)
