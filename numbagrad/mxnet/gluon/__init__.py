"""`mxnet.gluon`."""

from numbagrad.mxnet import metric
from numbagrad.mxnet.gluon import (
    block,
    contrib,
    conv_cells as _conv_cells,
    data,
    loss,
    model_zoo,
    nn,
    parameter,
    rnn,
    trainer,
    utils,
)
from numbagrad.mxnet.gluon.block import Block, HybridBlock
from numbagrad.mxnet.gluon.parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
    ParameterDict,
    tensor_types,
)
from numbagrad.mxnet.gluon.symbol_block import SymbolBlock
from numbagrad.mxnet.gluon.trainer import Trainer
from numbagrad.mxnet.toolkits import paths as _paths

vars(nn)["SymbolBlock"] = vars(block)["SymbolBlock"] = SymbolBlock  # where MXNet has it too
vars(rnn).update(_conv_cells.CELLS)  # where 2.0 has them
