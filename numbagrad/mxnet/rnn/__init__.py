"""`mxnet.rnn`: recurrent cells over symbols, and iterators over sentences."""

from numbagrad.mxnet.rnn import io, rnn, rnn_cell
from numbagrad.mxnet.rnn.io import *
from numbagrad.mxnet.rnn.rnn import *
from numbagrad.mxnet.rnn.rnn_cell import *

__all__ = []
__all__ += io.__all__
__all__ += rnn.__all__
__all__ += rnn_cell.__all__
