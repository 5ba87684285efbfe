"""`mxnet.image`: functions of images of shape (height, width, channels), which return the current dialect's arrays."""

from numbagrad.mxnet.image import augmenters, detection, functions, image, iterators
from numbagrad.mxnet.image.augmenters import *
from numbagrad.mxnet.image.detection import *
from numbagrad.mxnet.image.functions import *
from numbagrad.mxnet.image.iterators import *

det = detection

__all__ = [*augmenters.__all__, *detection.__all__, *functions.__all__, *iterators.__all__]
