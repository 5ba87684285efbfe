"""`mxnet.autograd`."""

from __future__ import annotations

from typing import Any

from numbagrad import autograd, ops
from numbagrad.autograd import is_recording, is_training, pause, predict_mode, record, train_mode
from numbagrad.autograd.tape import Mode
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.mxnet.base import as_mxnet_error, not_supported
from numbagrad.mxnet.dialects import ND, dialect_of, plain, without_spent_history

__all__ = [
    "Function",
    "NDArray",  # noqa: F822
    "Symbol",  # noqa: F822
    "backward",
    "get_symbol",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]


def __getattr__(name: str) -> Any:
    """Programs get these two classes by `from mxnet.autograd import *`. They are defined after this module."""
    if name not in ("NDArray", "Symbol"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return ND.array if name == "NDArray" else ND.symbol


def set_recording(is_recording: bool) -> bool:
    """Returns the earlier setting."""
    earlier = autograd.is_recording()
    vars(modes).update(Mode(bool(is_recording), None).values())
    return earlier


def set_training(train_mode: bool) -> bool:
    """Returns the earlier setting."""
    earlier = is_training()
    modes.is_training = bool(train_mode)
    return earlier


def mark_variables(variables: Any, gradients: Any, grad_reqs: Any = "write") -> None:
    """`attach_grad`, with the given arrays as the gradients."""
    if isinstance(variables, Array):
        variables, gradients = [variables], [gradients]
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    for x, gradient, request in zip(variables, gradients, requests, strict=True):
        if gradient._layout.spec is not x._layout.spec:
            raise ValueError(f"mark_variables: the gradient is {gradient._layout}, but its variable {x._layout}")
        ops.attach_grad(x, request)
        if x._node is not None:
            x._node.gradient = ops.stop_gradient(gradient)


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
    try:
        autograd.backward(plain(heads), plain(head_grads), retain_graph, train_mode)
    except Exception as error:
        raise as_mxnet_error(error) from error.__cause__


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """A list with the gradient of each variable; as in MXNet, also for a single one."""
    variables = [variables] if isinstance(variables, Array) else list(variables)
    try:
        found = autograd.grad(plain(heads), plain(variables), plain(head_grads), retain_graph, create_graph, train_mode)
    except Exception as error:
        raise as_mxnet_error(error) from error.__cause__
    return dialect_of(variables).wrap(found)


def get_symbol(x: Array) -> None:
    raise not_supported("autograd.get_symbol, as its tape holds numbagrad's operators; call the block on symbols")


class Function(autograd.Function):
    """`numbagrad.autograd.Function`, whose `forward` and `backward` get MXNet's arrays."""

    def __call__(self, *inputs: Any) -> Any:
        self._dialect = dialect_of(inputs)
        return super().__call__(*map(without_spent_history, inputs))

    def _handle(self, x: Array) -> Any:
        return self._dialect.wrap(x)
