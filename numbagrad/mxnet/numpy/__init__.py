"""`mxnet.np`: NumPy's functions as MXNet has them, a file per family."""

from math import e, inf, nan, pi

from numpy import (
    bool_,
    dtype,
    euler_gamma,
    float16,
    float32,
    float64,
    get_printoptions,
    int8,
    int16,
    int32,
    int64,
    min_scalar_type,
    newaxis,
    set_printoptions,
    uint8,
    uint16,
    uint32,
    uint64,
)

from numbagrad.mxnet.numpy import _internal, linalg, random
from numbagrad.mxnet.numpy.creation import *
from numbagrad.mxnet.numpy.elementwise import *
from numbagrad.mxnet.numpy.fallback import *
from numbagrad.mxnet.numpy.finance import *
from numbagrad.mxnet.numpy.inspection import *
from numbagrad.mxnet.numpy.joining import *
from numbagrad.mxnet.numpy.multiarray import ndarray
from numbagrad.mxnet.numpy.products import *
from numbagrad.mxnet.numpy.reductions import *
from numbagrad.mxnet.numpy.selecting import *
from numbagrad.mxnet.numpy.shaping import *
from numbagrad.ops import finfo, iinfo

bool = bool_
NAN = NaN = nan
PINF, NINF, PZERO, NZERO = inf, -inf, 0.0, -0.0

__all__ = [
    name for name, value in globals().items() if not name.startswith("_") and not isinstance(value, type(linalg))
]
__all__ += ["linalg", "random"]
