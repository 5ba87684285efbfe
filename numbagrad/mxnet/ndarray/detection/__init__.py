"""The operators of object detection. `nd` publishes `ROIPooling`, and `nd.contrib` the others."""

from numbagrad.mxnet.ndarray.detection import boxes, deformable, multibox, proposals, regions
from numbagrad.mxnet.ndarray.detection.boxes import *
from numbagrad.mxnet.ndarray.detection.deformable import *
from numbagrad.mxnet.ndarray.detection.multibox import *
from numbagrad.mxnet.ndarray.detection.proposals import *
from numbagrad.mxnet.ndarray.detection.regions import *
from numbagrad.mxnet.ndarray.detection.regions import ROIPooling as ROIPooling

__all__ = []
__all__ += boxes.__all__
__all__ += deformable.__all__
__all__ += multibox.__all__
__all__ += proposals.__all__
__all__ += regions.__all__
