"""JIT-compiled operators with gradients, for every dtype.

Public are the names in `__all__`, here and in `autograd`, `cuda`, `fft`, `gluon`, `linalg`, `nn`, `random` and `tree`.
All else may change.
"""

from importlib import import_module as _import_module
from math import e as e, inf as inf, nan as nan, pi as pi
from typing import TYPE_CHECKING as _TYPE_CHECKING, Any as _Any

from numpy import (
    bool as bool,
    complex64 as complex64,
    complex128 as complex128,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    newaxis as newaxis,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)

from numbagrad import (
    autograd as autograd,
    cuda as cuda,
    fft as fft,
    linalg as linalg,
    nn as nn,
    random as random,
    tree as tree,
)
from numbagrad.autograd.checking import gradcheck as gradcheck
from numbagrad.autograd.functional import grad as grad, value_and_grad as value_and_grad, vjp as vjp
from numbagrad.base import dtypes as _dtypes, moved as _moved
from numbagrad.core.arrays import Array as Array
from numbagrad.io import *
from numbagrad.kernels.specializations import Specialization as Specialization, specializations as specializations
from numbagrad.ops.casting import *
from numbagrad.ops.complex_parts import *
from numbagrad.ops.creation import *
from numbagrad.ops.dlpack import *
from numbagrad.ops.grids import *
from numbagrad.ops.indexing import *
from numbagrad.ops.inspection import *
from numbagrad.ops.linalg.contraction import *
from numbagrad.ops.manipulation import *
from numbagrad.ops.maths.arithmetic import *
from numbagrad.ops.maths.comparisons import *
from numbagrad.ops.maths.exponential import *
from numbagrad.ops.maths.logic import *
from numbagrad.ops.maths.rounding import *
from numbagrad.ops.maths.special import *
from numbagrad.ops.maths.trigonometry import *
from numbagrad.ops.products import *
from numbagrad.ops.quantiles import *
from numbagrad.ops.reductions import *
from numbagrad.ops.repeating import *
from numbagrad.ops.scans import *
from numbagrad.ops.scattering import *
from numbagrad.ops.searching import *
from numbagrad.ops.selection import *
from numbagrad.ops.sets import *
from numbagrad.ops.shaping import *
from numbagrad.ops.slicing import *
from numbagrad.ops.sorting import *
from numbagrad.ops.statistics import *
from numbagrad.settings import (
    default_device as default_device,
    get_default_dtype as get_default_dtype,
    get_num_threads as get_num_threads,
    set_default_dtype as set_default_dtype,
    set_num_threads as set_num_threads,
)
from numbagrad.transforms.autocast import autocast as autocast
from numbagrad.transforms.checkpoint import checkpoint as checkpoint
from numbagrad.transforms.cond import cond as cond
from numbagrad.transforms.forward import jvp as jvp
from numbagrad.transforms.jacobians import (
    hessian as hessian,
    jacfwd as jacfwd,
    jacobian as jacobian,
    jacrev as jacrev,
)
from numbagrad.transforms.jit import jit as jit, set_jit_enabled as set_jit_enabled
from numbagrad.transforms.loops import fori_loop as fori_loop, scan as scan, while_loop as while_loop
from numbagrad.transforms.nan_detection import detect_nan as detect_nan
from numbagrad.transforms.objectives import scipy_objective as scipy_objective
from numbagrad.transforms.profiler import profile as profile
from numbagrad.transforms.vmap import vmap as vmap

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

bool_ = bool
ndarray = Array
concatenate = concat
power = pow
_moved.add_old_names(__name__)


if _TYPE_CHECKING:  # checkers cannot follow the other branch. To them, `a as a` above marks a name as public
    from ml_dtypes import bfloat16 as bfloat16

    from numbagrad import gluon as gluon
    from numbagrad.user.custom import custom_op as custom_op
    from numbagrad.user.differentiable import (
        differentiable as differentiable,
        njit_value_and_grad as njit_value_and_grad,
    )
    from numbagrad.user.elementwise import elementwise as elementwise
    from numbagrad.user.implicit import implicit as implicit
else:
    # On demand, so that programs without them start quickly. Each with its module in `user`.
    _DECORATORS = {
        "custom_op": "custom",
        "differentiable": "differentiable",
        "elementwise": "elementwise",
        "implicit": "implicit",
        "njit_value_and_grad": "differentiable",
    }

    def __getattr__(name: str) -> _Any:
        if name == "bfloat16":  # on demand, as ml_dtypes is slow to import
            return _dtypes.bfloat16.numpy.type
        if name == "gluon":  # on demand, as programs without layers should start quickly
            return _import_module("numbagrad.gluon")
        if name == "special":  # where SciPy looks for our operators, with SCIPY_ARRAY_API=1
            return _import_module("numbagrad.ops.overrides").special
        if name in _DECORATORS:
            return getattr(getattr(_import_module("numbagrad.user"), _DECORATORS[name]), name)
        raise AttributeError(f"module 'numbagrad' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    __all__ = [name for name, value in globals().items() if name[0] != "_" and not isinstance(value, type(nn))]
    __all__ += ["autograd", "bfloat16", "cuda", "fft", "gluon", "linalg", "nn", "random", "tree", *_DECORATORS]
