"""`mxnet.nd.op`: the operators at the top of `nd`, without its namespaces and classes."""

from numbagrad.mxnet.dialects import record_of as _record_of
from numbagrad.mxnet.ndarray.custom import Custom as Custom
from numbagrad.mxnet.ndarray.detection import ROIPooling as ROIPooling
from numbagrad.mxnet.ndarray.flat_names import *  # noqa: F403
from numbagrad.mxnet.ndarray.networks import *  # noqa: F403
from numbagrad.mxnet.ndarray.tensors import *  # noqa: F403
from numbagrad.mxnet.ndarray.updates import *  # noqa: F403

__all__ = [name for name, value in list(globals().items()) if (_record := _record_of(value)) and _record.op]
