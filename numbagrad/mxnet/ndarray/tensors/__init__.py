"""The operators of `nd` that are about arrays as such, a file per family."""

from numbagrad.mxnet.ndarray.tensors import (
    arithmetic,
    casting,
    creation,
    indexing,
    maths,
    ordering,
    products,
    reductions,
    shaping,
    slicing,
    synonyms,
)
from numbagrad.mxnet.ndarray.tensors.arithmetic import *
from numbagrad.mxnet.ndarray.tensors.casting import *
from numbagrad.mxnet.ndarray.tensors.creation import *
from numbagrad.mxnet.ndarray.tensors.indexing import *
from numbagrad.mxnet.ndarray.tensors.maths import *
from numbagrad.mxnet.ndarray.tensors.ordering import *
from numbagrad.mxnet.ndarray.tensors.products import *
from numbagrad.mxnet.ndarray.tensors.reductions import *
from numbagrad.mxnet.ndarray.tensors.shaping import *
from numbagrad.mxnet.ndarray.tensors.slicing import *
from numbagrad.mxnet.ndarray.tensors.synonyms import *

__all__ = [
    *arithmetic.__all__,
    *casting.__all__,
    *creation.__all__,
    *indexing.__all__,
    *maths.__all__,
    *ordering.__all__,
    *slicing.__all__,
    *products.__all__,
    *reductions.__all__,
    *shaping.__all__,
    *synonyms.__all__,
]
