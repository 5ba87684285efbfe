"""Functions for neural networks."""

from numbagrad.ops.activations import *
from numbagrad.ops.attention import *
from numbagrad.ops.convolution import *
from numbagrad.ops.layers import *
from numbagrad.ops.losses import *
from numbagrad.ops.normalization import *
from numbagrad.ops.pooling import *
from numbagrad.ops.resizing import *

__all__ = [name for name in dir() if not name.startswith("_")]
