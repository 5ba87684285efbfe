"""MXNet's API over numbagrad. After `install()`, `import mxnet` gives this package.

Public are `install` and the names that MXNet has. All else may change.
"""

from typing import Any as _Any

# isort: off
from numbagrad.mxnet import ndarray, numpy, numpy_extension  # first, as they define the array classes
from numbagrad.mxnet import symbol, attribute, executor, name  # the executor needs the package of symbols
from numbagrad.mxnet import autograd, base, context, gluon, image, initializer, io, kvstore, lr_scheduler, metric
from numbagrad.mxnet import model, module, optimizer, random, registry, test_utils, unsupported, util
from numbagrad.mxnet import amp, callback, monitor, onnx, operator, profiler, recordio, rnn, runtime, visualization

# isort: on
from numbagrad.base.moved import add_old_names as _add_old_names
from numbagrad.mxnet.base import MXNetError
from numbagrad.mxnet.cached_op import CachedOp as _CachedOp
from numbagrad.mxnet.context import *
from numbagrad.mxnet.installing import install
from numbagrad.mxnet.unsupported import library, rtc
from numbagrad.mxnet.util import (
    is_np_array,
    is_np_shape,
    np_array,
    np_shape,
    set_np_shape,
    use_np,
    use_np_array,
    use_np_shape,
)
from numbagrad.mxnet.versions import current_version as _current_version

nd, np, npx, sym, mod, kv = ndarray, numpy, numpy_extension, symbol, module, kvstore
np_symbol, npx_symbol = symbol.np, symbol.npx
init, img, rnd, device, mon, viz = initializer, image, random, context, monitor, visualization
AttrScope = attribute.AttrScope
contrib = unsupported.AbsentModule(
    "contrib",
    "mxnet.contrib",
    amp=amp,
    io=unsupported.AbsentModule("contrib.io", "this part of mxnet.contrib", DataLoaderIter=io.DataLoaderIter),
    symbol=symbol.contrib,
    sym=symbol.contrib,
    ndarray=ndarray.contrib,
    nd=ndarray.contrib,
    onnx=unsupported.AbsentModule("contrib.onnx", "importing ONNX models", export_model=onnx.export_model),
    quantization=unsupported.quantization,
)
# On arrays `F` is `nd`, also for those who write `F.np` and `F.npx`.
vars(ndarray).update(np=np, npx=npx, numpy=np, numpy_extension=npx, sparse=unsupported.sparse, CachedOp=_CachedOp)
_add_old_names(__name__)


def __getattr__(attribute: str) -> _Any:
    if attribute == "__version__":
        return _current_version().number
    raise AttributeError(f"module 'mxnet' has no attribute {attribute!r}")
