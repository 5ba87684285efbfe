"""Layers."""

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
