"""Layers. Each is a Block: make it, call `initialize()` on it or on the model that holds it, and then call it.

A `layout` names the axes in their order: N is the batch, C the channels, and D, H and W are depth, height and width.
An input size of 0, such as `in_units` or `in_channels`, is found at the first call.
"""

from numbagrad.gluon.block import Block, HybridBlock
from numbagrad.gluon.nn import activations, attention, basic, containers, convolution, normalization, pooling
from numbagrad.gluon.nn.activations import *
from numbagrad.gluon.nn.attention import *
from numbagrad.gluon.nn.basic import *
from numbagrad.gluon.nn.containers import *
from numbagrad.gluon.nn.convolution import *
from numbagrad.gluon.nn.normalization import *
from numbagrad.gluon.nn.pooling import *

__all__ = ["Block", "HybridBlock"]
__all__ += activations.__all__
__all__ += attention.__all__
__all__ += basic.__all__
__all__ += containers.__all__
__all__ += convolution.__all__
__all__ += normalization.__all__
__all__ += pooling.__all__
