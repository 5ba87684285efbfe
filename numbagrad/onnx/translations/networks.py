"""Softmax, attention and normalization."""

from __future__ import annotations

import math
from typing import Any

from numbagrad.base.dtypes import bool_, float32, int64
from numbagrad.onnx.building import Tensor, arange, equal, op, reduced, size, tensor, transposed, where
from numbagrad.onnx.programs import NoForm, Wire
from numbagrad.onnx.translations.reductions import Axes, mean
from numbagrad.onnx.translations.table import translates


@translates("softmax")
def _softmax(x: Tensor, axes: Axes) -> Tensor:
    return op("Softmax", x, axis=axes[0]) if len(axes) == 1 else op("Exp", _log_softmax(x, axes))


@translates("log_softmax")
def _log_softmax(x: Tensor, axes: Axes) -> Tensor:
    if len(axes) == 1:
        return op("LogSoftmax", x, axis=axes[0])
    shifted = x - reduced("ReduceMax", x, axes)
    return shifted - op("Log", reduced("ReduceSum", op("Exp", shifted), axes))


def _softmax_or_zeros(logits: Tensor, axis: int) -> Tensor:
    """Zeros for a row that is all -inf, where Softmax gives NaN."""
    return where(equal(reduced("ReduceMax", logits, [axis]), -math.inf), 0, op("Softmax", logits, axis=axis))


@translates("masked_softmax")
def _masked_softmax(x: Tensor, mask: Tensor, axes: Axes) -> Tensor:
    return _softmax_or_zeros(where(mask, x, -math.inf), *axes)


@translates("cross_entropy")
def _cross_entropy(logits: Tensor, labels: Tensor, axes: Axes, out: Wire) -> Tensor:
    labels = labels.to(int64)
    labels = where(labels < 0, size(logits, *axes), labels)  # an error, as here, and not a count from the end
    scores = _log_softmax(logits.to(out.dtype.compute), axes)
    return -op("Squeeze", op("GatherElements", scores, labels, axis=axes[0]), axes)


@translates("scaled_dot_product_attention")
def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, *dropout: Any, scale: Any, is_causal: bool, out: Wire
) -> Tensor:
    if dropout:
        raise NoForm("has no ONNX form with dropout")
    dtype, last = out.dtype.compute, key.ndim - 1
    keys = transposed(key.to(dtype), [*range(last - 1), last, last - 1])
    logits = op("MatMul", query.to(dtype), keys) * scale
    if is_masked := mask is not True:
        logits = where(mask, logits, -math.inf) if mask.dtype is bool_ else logits + mask.to(dtype)
    if is_causal:
        logits = where(op("Unsqueeze", arange(size(query, -2)), [1]) >= arange(size(key, -2)), logits, -math.inf)
    weights = _softmax_or_zeros(logits, -1) if is_masked else op("Softmax", logits)
    return op("MatMul", weights, value.to(dtype))


def _affine(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    x = x if gamma.value == 1 else x * gamma
    return x if beta.value == 0 else x + beta


@translates("rms_normalize")
def _rms_normalize(x: Tensor, gamma: Tensor, beta: Tensor, eps: Tensor, axes: Axes) -> Tensor:
    return _affine(x / op("Sqrt", mean(x * x, axes) + eps), gamma, beta)


@translates("standardize")
def _standardize(x: Tensor, gamma: Tensor, beta: Tensor, eps: Tensor, axes: Axes) -> Tensor:
    last = x.shape[x.ndim - len(axes) :]
    is_layer = axes == tuple(range(x.ndim - len(axes), x.ndim)) and all(type(each) is int and each > 1 for each in last)
    if not (axes and is_layer and x.dtype is float32 and eps.value is not None):
        return _rms_normalize(x - mean(x, axes), gamma, beta, eps, axes)

    def normalized(*weights: Tensor) -> Tensor:
        return op("LayerNormalization", x, *weights, axis=axes[0], epsilon=float(eps.value))

    if gamma.shape == beta.shape == (1,) * axes[0] + last:
        return normalized(op("Reshape", gamma, last), op("Reshape", beta, last))
    return _affine(normalized(op("Expand", tensor(1, x.dtype), last)), gamma, beta)


@translates("rescale")
def _batch_norm(x: Tensor, gamma: Tensor, beta: Tensor, average: Tensor, factor: Tensor) -> Tensor:
    """The statistics have one value for each channel. Runtimes fold this into a convolution before it."""
    channels = [x.shape[1]]
    if x.dtype is not float32 or average.shape != (1, *channels, *[1] * (x.ndim - 2)):
        return _affine((x - average) * factor, gamma, beta)
    settings = [op("Expand", op("Reshape", each, [-1]), channels) for each in (gamma * factor, beta, average)]
    return op("BatchNormalization", x, *settings, op("Expand", tensor(1, x.dtype), channels), epsilon=0.0)
