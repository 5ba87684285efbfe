"""Functions for neural networks."""

from numbagrad.ops.activations import log_softmax, relu, sigmoid, softmax

__all__ = ["log_softmax", "relu", "sigmoid", "softmax"]
