"""`to_torch` and `to_jax`: our functions as differentiable functions of PyTorch and of JAX.

`calls`, `tapes` and `memory` know neither library. Each is imported only by the modules that are named after it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagrad.user.bridges.calls import Bridge


def to_torch(function: Callable[..., Any], /, *, out: Any = None) -> Callable[..., Any]:
    """Make `function` a differentiable function of PyTorch, which takes and returns tensors.

    It works under `torch.autograd` to any order, under `torch.compile`, and under `torch.func.grad` and `vmap`.
    `function` reads the tensors in place, and never changes them: if it writes to an argument, it gets copies.

    Args:
        function: Any function of our arrays, such as a `differentiable` one or a Block. Its arguments and results
            may be nested. Arguments that are no tensors reach it as they are.
        out: The results' shapes, for `torch.compile`, if they depend on data. It is a `(shape, dtype)` or an array
            like the result, or several nested as the results are, or a function of the arguments that gives those.

    Returns:
        The function for PyTorch. Gradients go to its arguments, and not to the arrays that `function` closes over.
    """
    from numbagrad.user.bridges.in_torch import wrapped

    return wrapped(Bridge("to_torch", function, out))


def to_jax(function: Callable[..., Any], /, *, out: Any = None) -> Callable[..., Any]:
    """Make `function` a differentiable function of JAX, which takes and returns JAX's arrays.

    It works under `jax.jit`, `jax.grad`, `jax.jvp`, `jax.vmap` and `lax.scan`, in any order, for first derivatives.
    `function` runs on the host at every call, under `jax.jit` too, and never changes the caller's arrays.

    Args:
        function: Any function of our arrays, such as a `differentiable` one or a Block. Its arguments and results
            may be nested. Arguments that are no arrays of JAX's or NumPy's reach it as they are.
        out: The results' shapes, for `jax.jit`, `vmap` and `scan`, if they depend on data. See `to_torch`.

    Returns:
        The function for JAX. Gradients go to its arguments, and not to the arrays that `function` closes over.
    """
    from numbagrad.user.bridges.in_jax import wrapped

    return wrapped(Bridge("to_jax", function, out))
