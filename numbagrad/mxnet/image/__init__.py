"""`mxnet.image`: functions of images of shape (height, width, channels), which return the current dialect's arrays."""

from numbagrad.mxnet.image import augmenters, functions, image, iterators
from numbagrad.mxnet.image.augmenters import *
from numbagrad.mxnet.image.functions import *
from numbagrad.mxnet.image.iterators import *

__all__ = [*augmenters.__all__, *functions.__all__, *iterators.__all__]
