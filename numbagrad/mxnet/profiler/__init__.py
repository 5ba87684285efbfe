"""`mxnet.profiler`: numbagrad's timing of kernels, switched by calls, with the user's own spans and counters."""

from numbagrad.mxnet.profiler import control, marks
from numbagrad.mxnet.profiler.control import *
from numbagrad.mxnet.profiler.marks import *

__all__ = []
__all__ += control.__all__
__all__ += marks.__all__
