"""Record a computation, then send gradients back through it."""

from numbagrad.autograd.checking import gradcheck
from numbagrad.autograd.function import Function
from numbagrad.autograd.imperative import backward, grad
from numbagrad.autograd.tape import is_recording, is_training, pause, predict_mode, record, train_mode

__all__ = [
    "Function",
    "backward",
    "grad",
    "gradcheck",
    "is_recording",
    "is_training",
    "pause",
    "predict_mode",
    "record",
    "train_mode",
]
