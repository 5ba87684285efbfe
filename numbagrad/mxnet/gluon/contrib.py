"""`mxnet.gluon.contrib`: where 1.9 kept layers that 2.0 has in `nn` and `rnn`."""

from numbagrad.mxnet.gluon import data as _data, deformable as _deformable, nn as _nn, rnn as _rnn
from numbagrad.mxnet.gluon.conv_cells import CELLS as _CELLS
from numbagrad.mxnet.unsupported import AbsentModule as _AbsentModule

__path__: list[str] = []  # a package, as programs import from its parts
_FEATURE = "this part of gluon.contrib"
_MOVED = ("Identity", "PixelShuffle1D", "PixelShuffle2D", "PixelShuffle3D", "SyncBatchNorm")

nn = _AbsentModule(
    "gluon.contrib.nn",
    _FEATURE,
    Concurrent=_nn.Concatenate,
    HybridConcurrent=_nn.HybridConcatenate,
    SparseEmbedding=_nn.Embedding,
    **{name: getattr(_nn, name) for name in _MOVED},
)
rnn = _AbsentModule(
    "gluon.contrib.rnn",
    _FEATURE,
    LSTMPCell=_rnn.LSTMPCell,
    VariationalDropoutCell=_rnn.VariationalDropoutCell,
    **_CELLS,
)
data = _AbsentModule("gluon.contrib.data", _FEATURE, IntervalSampler=_data.IntervalSampler)
cnn = _AbsentModule(
    "gluon.contrib.cnn",
    _FEATURE,
    DeformableConvolution=_deformable.DeformableConvolution,
    ModulatedDeformableConvolution=_deformable.ModulatedDeformableConvolution,
)
estimator = _AbsentModule("gluon.contrib.estimator", _FEATURE)
