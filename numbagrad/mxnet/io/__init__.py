"""`mxnet.io`: iterators over batches, which a Module trains on."""

from numbagrad.mxnet.io import io, utils
from numbagrad.mxnet.io.io import *
from numbagrad.mxnet.io.utils import _getdata_by_idx, _has_instance, _init_data
from numbagrad.mxnet.io.wrappers import DataLoaderIter as DataLoaderIter

__all__ = [*io.__all__]
