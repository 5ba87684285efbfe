"""Keeps the pickles of earlier releases loadable. They name each class and function by the module that defined it."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

# The old module, the module that has the names now, and the names; `Old=New` for one that has changed.
# Modules are relative to the package. Where a name is public, the public module is given, as that never moves.
MOVED = (
    ("arrays", "", "Array"),
    ("autograd.custom", "autograd", "Function"),
    ("autograd.matrices", "", "hessian jacobian jvp scipy_objective"),
    ("diagnosis", "", "detect_nan profile"),
    ("diagnosis", "transforms.profiler", "Kernel Profile"),
    ("dtypes", "base.dtypes", "DType"),
    ("graph.jit", "", "jit set_jit_enabled"),
    ("graph.jit", "transforms.jit", "Jitted"),
    ("kernels.table", "", "Specialization specializations"),
    ("layout", "base.layout", "TooBigError"),
    ("ops.arranging", "", "broadcast_arrays pad repeat roll tile tril triu unstack"),
    ("ops.linalg.matrices", "linalg", "cross diagonal outer trace"),
    ("ops.linalg.triangular", "linalg", "cholesky qr"),
    ("ops.linalg.triangular", "ops.linalg.qr", "QRResult"),
    ("ops.parts", "", "imag real"),
    ("ops.manipulation", "ops.repeating", "repeat"),
    ("ops.statistics", "ops.quantiles", "median nanmedian nanquantile quantile"),
    ("ops.sorting", "ops.selection", "TopK topk"),
    ("training", "", "autocast checkpoint"),
    ("user.differentiable", "user.implicit", "implicit"),
    ("ops.random.sampling", "random", "gamma get_state seed set_state"),
    ("gluon.data.dataset", "gluon.data.dataset", "_Selection=_Subset"),
    ("gluon.loss", "gluon.loss", "_Pointwise=_PointwiseLoss"),
    ("gluon.nn.convolution", "gluon.nn.convolution", "_Conv=_ConvLayer"),
    ("gluon.rnn.combining", "gluon.rnn.combining", "_Group=_CellGroup _Remembering=_CellWithMemory"),
    ("gluon.rnn.combining", "graph.state", "_Memory=State"),
    ("gluon.rnn.recurrence", "gluon.rnn.recurrence", "Stack=RNNArchitecture"),
    ("mxnet.gluon.naming", "mxnet.gluon.naming", "Names=NameScope"),
    ("mxnet.image.iterators", "mxnet.image", "ImageDetIter"),
    ("mxnet.ndarray.tensors.parts", "mxnet.ndarray", "concat concatenate split split_v2 stack"),
    ("mxnet.ndarray.tensors.parts", "mxnet.ndarray", "slice slice_axis slice_like"),
    ("mxnet.symbol.graph", "mxnet.symbol.graph", "Entry=NodeEntry Node=SymbolNode"),
    ("mxnet.symbol.graph", "mxnet.symbol", "Group Symbol load load_json var"),
    ("mxnet.symbol.running", "mxnet.symbol.running", "Executor=Runner Program=Runner"),
)
_IMPORTED_ON_DEMAND = ("gluon", "mxnet", "user")


def _full(module: str) -> str:
    return f"numbagrad.{module}".removesuffix(".")


def add_old_names(package: str) -> None:
    """Called by the package, and by each part that is imported on demand, once it has imported its modules.

    Pickle imports an old module's parents first, and so finds the one that this has put in `sys.modules`.
    """
    for old, _, _ in MOVED:
        part = old.partition(".")[0]
        if package == _full(part if part in _IMPORTED_ON_DEMAND else ""):
            module = sys.modules.setdefault(_full(old), ModuleType(_full(old)))
            vars(module)["__getattr__"] = partial(_find, old)  # the new module may not be imported yet


def _find(module: str, wanted: str) -> object:
    for old, new, names in MOVED:
        for name in names.split() if old == module else ():
            old_name, _, new_name = name.partition("=")
            if old_name == wanted:
                return getattr(import_module(_full(new)), new_name or old_name)
    raise AttributeError(f"module {_full(module)!r} has no attribute {wanted!r}")
