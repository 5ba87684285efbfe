"""The operators of neural networks, a file per family. `nd.contrib` publishes `attention` and `control`."""

from numbagrad.mxnet.ndarray.networks import (
    activations,
    images,
    linear,
    normalization,
    outputs,
    pooling,
    sequences,
)
from numbagrad.mxnet.ndarray.networks.activations import *
from numbagrad.mxnet.ndarray.networks.images import *
from numbagrad.mxnet.ndarray.networks.linear import *
from numbagrad.mxnet.ndarray.networks.normalization import *
from numbagrad.mxnet.ndarray.networks.outputs import *
from numbagrad.mxnet.ndarray.networks.pooling import *
from numbagrad.mxnet.ndarray.networks.sequences import *

__all__ = []
__all__ += activations.__all__
__all__ += images.__all__
__all__ += linear.__all__
__all__ += normalization.__all__
__all__ += outputs.__all__
__all__ += pooling.__all__
__all__ += sequences.__all__
