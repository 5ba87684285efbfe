"""`mxnet.amp`, which 1.9 has as `mxnet.contrib.amp`: mixed precision."""

from numbagrad.mxnet.amp import amp, converting
from numbagrad.mxnet.amp.amp import *
from numbagrad.mxnet.amp.converting import *

__all__ = []
__all__ += amp.__all__
__all__ += converting.__all__
