"""Functions for neural networks."""

from numbagrad.ops.nn.activations import *
from numbagrad.ops.nn.attention import *
from numbagrad.ops.nn.convolution import *
from numbagrad.ops.nn.layers import *
from numbagrad.ops.nn.losses import *
from numbagrad.ops.nn.normalization import *
from numbagrad.ops.nn.pooling import *
from numbagrad.ops.nn.resizing import *

__all__ = [name for name in dir() if not name.startswith("_")]
