"""JIT-compiled operators with gradients, for every dtype.

Public are the names in `__all__`, here and in `autograd`, `cuda`, `fft`, `gluon`, `linalg`, `nn`, `onnx`, `random`,
`special` and `tree`. All else may change.
"""

from math import e as e, inf as inf, nan as nan, pi as pi
from typing import TYPE_CHECKING as _TYPE_CHECKING, Any as _Any

import numpy as _numpy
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

from numbagrad.base.collector import collecting_seldom as _collecting_seldom
from numbagrad.base.on_demand import imported as _imported

with _collecting_seldom():  # modules make many objects, and next to no garbage
    _imported("ops")

from numbagrad import autograd as autograd, cuda as cuda, random as random, tree as tree
from numbagrad.autograd.checking import gradcheck as gradcheck
from numbagrad.autograd.functional import grad as grad, value_and_grad as value_and_grad, vjp as vjp
from numbagrad.base import dtypes as _dtypes, moved as _moved
from numbagrad.core.arrays import Array as Array
from numbagrad.kernels.specializations import Specialization as Specialization, specializations as specializations
from numbagrad.ops.families import *
from numbagrad.ops.inspection import __array_namespace_info__ as __array_namespace_info__
from numbagrad.ops.numpy_names import *
from numbagrad.settings import (
    default_device as default_device,
    get_default_dtype as get_default_dtype,
    get_num_threads as get_num_threads,
    set_default_dtype as set_default_dtype,
    set_num_threads as set_num_threads,
)

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

bool_ = bool
ndarray = Array
concatenate = concat
power = pow
_moved.add_old_names(__name__)


if _TYPE_CHECKING:  # checkers cannot follow the other branch. To them, `a as a` above marks a name as public
    from ml_dtypes import bfloat16 as bfloat16
    from numpy import exceptions as exceptions, typing as typing

    from numbagrad import (
        fft as fft,
        gluon as gluon,
        linalg as linalg,
        nn as nn,
        onnx as onnx,
        special as special,
        testing as testing,
    )
    from numbagrad.io import (
        genfromtxt as genfromtxt,
        load as load,
        loadtxt as loadtxt,
        save as save,
        savetxt as savetxt,
        savez as savez,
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
    from numbagrad.user.bridges import to_jax as to_jax, to_torch as to_torch
    from numbagrad.user.custom import custom_op as custom_op
    from numbagrad.user.differentiable import (
        differentiable as differentiable,
        njit_value_and_grad as njit_value_and_grad,
    )
    from numbagrad.user.elementwise import elementwise as elementwise
    from numbagrad.user.implicit import implicit as implicit
else:
    # On demand, so that programs without them start quickly. Each with its module.
    _ON_DEMAND = {
        name: module
        for module, names in {
            "io": "genfromtxt load loadtxt save savetxt savez",
            "transforms.autocast": "autocast",
            "transforms.checkpoint": "checkpoint",
            "transforms.cond": "cond",
            "transforms.forward": "jvp",
            "transforms.jacobians": "hessian jacfwd jacobian jacrev",
            "transforms.jit": "jit set_jit_enabled",
            "transforms.loops": "fori_loop scan while_loop",
            "transforms.nan_detection": "detect_nan",
            "transforms.objectives": "scipy_objective",
            "transforms.profiler": "profile",
            "transforms.vmap": "vmap",
            "user.bridges": "to_jax to_torch",
            "user.custom": "custom_op",
            "user.differentiable": "differentiable njit_value_and_grad",
            "user.elementwise": "elementwise",
            "user.implicit": "implicit",
        }.items()
        for name in names.split()
    }

    def __getattr__(name: str) -> _Any:
        if name == "bfloat16":  # on demand, as ml_dtypes is slow to import
            return _dtypes.bfloat16.numpy.type
        if name in ("exceptions", "typing"):  # NumPy's are right for us; but not in `__all__`, under such common names
            return getattr(_numpy, name)
        if name in _ON_DEMAND or name in ("fft", "gluon", "linalg", "nn", "onnx", "special", "testing"):
            module = _imported(_ON_DEMAND.get(name, name))
            globals()[name] = getattr(module, name) if name in _ON_DEMAND else module
            return globals()[name]
        raise AttributeError(f"module 'numbagrad' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    __all__ = [name for name, value in globals().items() if name[0] != "_" and not isinstance(value, type(tree))]
    __all__ += ["autograd", "bfloat16", "cuda", "fft", "gluon", "linalg", "nn", "onnx", "random", "tree", *_ON_DEMAND]
    __all__ += ["special", "testing"]
