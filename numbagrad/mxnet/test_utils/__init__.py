"""`mxnet.test_utils`: what programs borrow from MXNet's tests, with the same defaults and tolerances."""

from numbagrad.mxnet.test_utils import (
    comparing,
    data,
    distributions,
    executors,
    samples,
    surroundings,
    symbols,
    training,
)
from numbagrad.mxnet.test_utils.comparing import *
from numbagrad.mxnet.test_utils.data import *
from numbagrad.mxnet.test_utils.distributions import *
from numbagrad.mxnet.test_utils.executors import *
from numbagrad.mxnet.test_utils.samples import *
from numbagrad.mxnet.test_utils.surroundings import *
from numbagrad.mxnet.test_utils.symbols import *
from numbagrad.mxnet.test_utils.training import *

__all__ = []
__all__ += comparing.__all__
__all__ += data.__all__
__all__ += distributions.__all__
__all__ += executors.__all__
__all__ += samples.__all__
__all__ += surroundings.__all__
__all__ += symbols.__all__
__all__ += training.__all__
