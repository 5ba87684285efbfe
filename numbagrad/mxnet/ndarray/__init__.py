"""`mxnet.nd`: the operators of MXNet's first array API, a file per family."""

from numbagrad.mxnet.files import load_nd as load, save
from numbagrad.mxnet.ndarray import _internal, contrib, image, linalg, op, random
from numbagrad.mxnet.ndarray.custom import Custom
from numbagrad.mxnet.ndarray.detection import ROIPooling as ROIPooling
from numbagrad.mxnet.ndarray.flat_names import *
from numbagrad.mxnet.ndarray.ndarray import NDArray
from numbagrad.mxnet.ndarray.networks import *
from numbagrad.mxnet.ndarray.tensors import *
from numbagrad.mxnet.ndarray.updates import *
