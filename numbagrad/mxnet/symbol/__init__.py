"""`mxnet.sym`: graphs of the operators that `nd` has."""

from numbagrad.mxnet import ndarray as _nd
from numbagrad.mxnet.ndarray.zipfian import rand_zipfian_over as _rand_zipfian_over
from numbagrad.mxnet.symbol import control as _control, numpy, random, symbol, wrappers as _wrappers
from numbagrad.mxnet.symbol.namespaces import module_of as _module_of, operators_of as _operators_of
from numbagrad.mxnet.symbol.symbol import *
from numbagrad.mxnet.symbol.wrappers import *
from numbagrad.mxnet.unsupported import SPARSE as _SPARSE, AbsentModule as _AbsentModule

op = _module_of("op", _operators_of(_nd))
contrib = _module_of("contrib", _operators_of(_nd.contrib) | {name: vars(_control)[name] for name in _control.__all__})
vars(contrib)["rand_zipfian"] = _rand_zipfian_over(random.uniform)
image = _module_of("image", _operators_of(_nd.image))
linalg = _module_of("linalg", _operators_of(_nd.linalg))
_internal = _module_of("_internal", _operators_of(_nd._internal))
sparse = _AbsentModule("symbol.sparse", _SPARSE)
np, npx = numpy, numpy.extension
numpy_extension = npx

__all__ = [*symbol.__all__, *_wrappers.__all__, *op.__all__]
globals().update({name: vars(op)[name] for name in op.__all__})
