"""Transformations of functions: `jit`, `checkpoint`, `autocast`, Jacobians, the profiler and the NaN check."""
