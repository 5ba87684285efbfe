"""The library's losses as MXNet's operators: what each builds when it is called on symbols."""

from __future__ import annotations

import math
from typing import Any

from numbagrad.gluon import loss as native
from numbagrad.mxnet.gluon.operator_forms import F, form_of
from numbagrad.mxnet.versions import current_version

_TINY = 1e-12  # keeps logarithms and quotients finite


def _weighted(layer: Any, loss: Any, sample_weight: Any) -> Any:
    loss = loss if sample_weight is None else F.broadcast_mul(loss, sample_weight)
    return loss if layer._weight is None else loss * layer._weight


def _mean(layer: Any, loss: Any, sample_weight: Any) -> Any:
    return F.mean(_weighted(layer, loss, sample_weight), axis=layer._batch_axis, exclude=True)


def _softplus(x: Any) -> Any:
    return F.Activation(x, "softrelu")


def _binary_cross_entropy(logits: Any, label: Any, positive: Any) -> Any:
    """`positive` is the label times its weight."""
    return (1 - label) * _softplus(logits) + positive * _softplus(-logits)


@form_of(native.L1Loss)
def _l1(layer: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
    return _mean(layer, F.abs(label.reshape_like(pred) - pred), sample_weight)


@form_of(native.L2Loss)
def _l2(layer: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
    return _mean(layer, F.square(label.reshape_like(pred) - pred) * 0.5, sample_weight)


@form_of(native.HuberLoss)
def _huber(layer: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
    distance, rho = F.abs(label.reshape_like(pred) - pred), layer._rho
    return _mean(layer, F.where(distance > rho, distance - rho / 2, F.square(distance) / (2 * rho)), sample_weight)


@form_of(native.HingeLoss, native.SquaredHingeLoss)
def _hinge(layer: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
    shortfall = F.relu(layer._margin - pred * label.reshape_like(pred))
    return _mean(layer, F.square(shortfall) if isinstance(layer, native.SquaredHingeLoss) else shortfall, sample_weight)


@form_of(native.LogisticLoss)
def _logistic(layer: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
    truth = ((label + 1) / 2 if layer._label_format == "signed" else label).reshape_like(pred)
    return _mean(layer, _binary_cross_entropy(pred, truth, truth), sample_weight)


@form_of(native.SigmoidBinaryCrossEntropyLoss)
def _sigmoid_cross_entropy(layer: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None) -> Any:
    truth = label.reshape_like(pred)
    positive = truth if pos_weight is None else F.broadcast_mul(truth, pos_weight)
    if not layer._from_sigmoid:
        return _mean(layer, _binary_cross_entropy(pred, truth, positive), sample_weight)
    return _mean(layer, -(positive * F.log(pred + _TINY) + (1 - truth) * F.log(1 - pred + _TINY)), sample_weight)


@form_of(native.SoftmaxCrossEntropyLoss)
def _softmax_cross_entropy(layer: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
    logarithms = pred if layer._from_logits else F.log_softmax(pred, layer._axis)
    if layer._sparse_label:
        return _mean(layer, -F.pick(logarithms, label, axis=layer._axis, keepdims=True), sample_weight)
    return _mean(layer, -F.sum(logarithms * label.reshape_like(pred), axis=layer._axis, keepdims=True), sample_weight)


@form_of(native.KLDivLoss)
def _divergence(layer: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
    loss = label * (F.log(label + _TINY) - (pred if layer._from_logits else F.log_softmax(pred, layer._axis)))
    reduce = F.sum if current_version().has_legacy_losses else F.mean
    return reduce(_weighted(layer, loss, sample_weight), axis=layer._batch_axis, exclude=True)


@form_of(native.PoissonNLLLoss)
def _poisson(layer: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8) -> Any:
    counts = target.reshape_like(pred)
    loss = F.exp(pred) - counts * pred if layer._from_logits else pred - counts * F.log(pred + epsilon)
    if layer._compute_full:
        n = F.maximum(counts, 1)
        loss = loss + (counts > 1) * (n * F.log(n) - n + 0.5 * F.log(2 * math.pi * n))
    if current_version().has_legacy_losses:
        return F.mean(_weighted(layer, loss, sample_weight))
    return _mean(layer, loss, sample_weight)


@form_of(native.CTCLoss)
def _ctc(
    layer: Any, pred: Any, label: Any, pred_lengths: Any = None, label_lengths: Any = None, sample_weight: Any = None
) -> Any:
    loss = F.CTCLoss(
        pred if layer._layout == "TNC" else F.swapaxes(pred, 0, 1),
        label if layer._label_layout == "NT" else F.swapaxes(label, 0, 1),
        data_lengths=pred_lengths,
        label_lengths=label_lengths,
        use_data_lengths=pred_lengths is not None,
        use_label_lengths=label_lengths is not None,
        blank_label="last",
    )
    return _weighted(layer, loss, sample_weight)


@form_of(native.TripletLoss)
def _triplet(layer: Any, pred: Any, positive: Any, negative: Any, sample_weight: Any = None) -> Any:
    near, far = (F.square(other.reshape_like(pred) - pred) for other in (positive, negative))
    gap = F.sum(near - far, axis=layer._batch_axis, exclude=True)
    return _weighted(layer, F.relu(gap + layer._margin), sample_weight)


@form_of(native.CosineEmbeddingLoss)
def _cosine(layer: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
    a, b = input1.reshape_like(input2), input2
    lengths = F.norm(a, axis=-1) * F.norm(b, axis=-1)
    cosine, sign = (F.sum(a * b, axis=-1) / F.maximum(lengths, _TINY)).reshape((-1, 1)), label.reshape((-1, 1))
    loss = (sign == 1) * (1 - cosine) + (sign == -1) * F.relu(cosine - layer._margin)
    return (_weighted if current_version().has_legacy_losses else _mean)(layer, loss, sample_weight)
