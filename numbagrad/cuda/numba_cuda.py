"""Importing this imports `numba.cuda`, and makes it work with NumPy 2.5, for users' kernels as for ours."""

import warnings
from importlib import import_module

import numpy as np

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "The 'generic' unit for NumPy timedelta", DeprecationWarning)
    cuda = import_module("numba.cuda")
    if not hasattr(np, "row_stack"):  # numba-cuda registers this function, which NumPy has dropped
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
        try:
            import_module("numba.cuda.np.arrayobj")
        finally:
            del vars(np)["row_stack"]
