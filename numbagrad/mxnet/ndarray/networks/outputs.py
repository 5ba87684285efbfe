"""Losses, and the output operators, whose gradient is that of a loss which they never compute."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import itemgetter

from numbagrad import nn, ops
from numbagrad.autograd import is_training
from numbagrad.core.arrays import Array
from numbagrad.gluon import functional
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.head_scale import head_scale
from numbagrad.mxnet.ndarray.networks.common import (
    CustomGradient,
    as_wide_floats,
    check_choice,
    check_optional,
    check_shape,
    positions,
    to_float_type,
)
from numbagrad.mxnet.records import Attributes, Shapes, some
from numbagrad.mxnet.shape_rules import (
    apart_from,
    is_complete,
    keeps_shape,
    per_channel,
    product,
    same_shape,
    size_along,
)

__all__ = [
    "CTCLoss",
    "IdentityAttachKLSparseReg",
    "LinearRegressionOutput",
    "LogisticRegressionOutput",
    "MAERegressionOutput",
    "MakeLoss",
    "SVMOutput",
    "Softmax",
    "SoftmaxOutput",
    "ctc_loss",
    "make_loss",
    "smooth_l1",
    "softmax_cross_entropy",
]

_NORMALIZATIONS = ("null", "batch", "valid")


def _class_label_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    """Several shapes of a label fit. This is the one that MXNet gives to a label that has none."""
    data = keeps_shape(attributes, shapes)["data"]
    if not data or shapes["label"] is not None:
        return {"data": data, "output": data}
    label = (data[0], product(data[2:])) if attributes.get("multi_output") else data[:-1]
    return {"data": data, "output": data, "label": label if is_complete(label) else None}


def _regression_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    data = keeps_shape(attributes, shapes)["data"]
    label = data[:1] if data and data[1:] == (1,) else data
    return {"data": data, "output": data, "label": label if shapes["label"] is None and is_complete(data) else None}


def _labels_as(label: Array, shape: tuple[int, ...], data: Array, caller: str) -> Array:
    if label.size != math.prod(shape) or label.shape[:1] not in (data.shape[:1], shape[:1]):
        raise ValueError(f"{caller}: a label of shape {label.shape} does not fit data of shape {data.shape}")
    return ops.reshape(label, shape)


@nd_operator.declare(shapes=_class_label_shapes, makes_gradient=True)
def SoftmaxOutput(
    data: Array,
    label: Array,
    grad_scale: float = 1.0,
    ignore_label: float = -1.0,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: str = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0.0,
) -> Array:
    """Softmax, with the gradient of the cross-entropy. The output gradient counts only with `out_grad`."""
    check_choice(normalization, _NORMALIZATIONS, "SoftmaxOutput", "normalization")
    if multi_output:
        rows, classes, places = *data.shape[:2], math.prod(data.shape[2:])
    else:
        split = -1 if preserve_shape else 1
        rows, classes, places = math.prod(data.shape[:split]), math.prod(data.shape[split:]), 1
    smoothing = smooth_alpha / max(classes - 1, 1)
    label_is_distribution = label.shape == data.shape
    label = _labels_as(label, (rows, classes if label_is_distribution else 1, places), data, "SoftmaxOutput")

    def loss_gradient(probabilities: Array, label: Array) -> Array:
        if label_is_distribution:
            return probabilities - label
        label = as_indices(label)
        is_target, is_valid = positions(probabilities, 1) == label, label != int(ignore_label)
        errors = ops.where(is_target, probabilities - (1 - smooth_alpha), probabilities - smoothing)
        if use_ignore:
            errors = ops.where(is_valid, errors, 0)
        if normalization == "valid":
            return errors / ops.maximum(ops.sum(is_valid), 1)
        return errors / (places * rows if normalization == "batch" else places)

    def gradient(output_gradient: Array, probabilities: Array, label: Array) -> Array:
        scale = grad_scale * (output_gradient if out_grad else head_scale())
        return loss_gradient(as_wide_floats(probabilities), label) * scale

    scores = ops.reshape(data, (rows, classes, places))
    return ops.reshape(CustomGradient(lambda x: nn.softmax(x, 1), gradient)(scores, label), data.shape)


Softmax = nd_operator.synonym(SoftmaxOutput, "Softmax")


def _regression(
    name: str, link: Callable[[Array], Array], derivative: Callable[[Array], Array]
) -> Callable[..., Array]:
    def body(data: Array, label: Array, grad_scale: float = 1.0) -> Array:
        scale = grad_scale / max(math.prod(data.shape[1:]), 1)
        output = CustomGradient(
            link, lambda _, result, label: as_wide_floats(derivative(result - label)) * (scale * head_scale())
        )
        return output(data, _labels_as(label, data.shape, data, name))

    return nd_operator(body, name, shapes=_regression_shapes, makes_gradient=True)


LinearRegressionOutput = _regression("LinearRegressionOutput", ops.copy, ops.positive)
LogisticRegressionOutput = _regression("LogisticRegressionOutput", nn.sigmoid, ops.positive)
MAERegressionOutput = _regression("MAERegressionOutput", ops.copy, ops.sign)


@nd_operator.declare(shapes=_class_label_shapes, makes_gradient=True)
def SVMOutput(
    data: Array, label: Array, margin: float = 1.0, regularization_coefficient: float = 1.0, use_linear: bool = False
) -> Array:
    """`data`, with the gradient of the one-against-all hinge loss, which is squared unless `use_linear`."""
    check_shape(data, (None, None), "SVMOutput", "data")

    def gradient(_: Array, scores: Array, label: Array) -> Array:
        side = ops.where(positions(scores, 1) == as_indices(label), 1, -1)
        violation = nn.relu(margin - side * scores)
        slope = as_wide_floats(ops.sign(violation) if use_linear else 2 * violation)
        return -side * slope * (regularization_coefficient * head_scale())

    return CustomGradient(ops.copy, gradient)(data, _labels_as(label, (data.shape[0], 1), data, "SVMOutput"))


@nd_operator.declare(shapes=same_shape, makes_gradient=True)
def MakeLoss(data: Array, grad_scale: float = 1.0, valid_thresh: float = 0.0, normalization: str = "null") -> Array:
    """`data`, with a constant gradient, whatever the output gradient is."""
    check_choice(normalization, _NORMALIZATIONS, "MakeLoss", "normalization")

    def gradient(_: Array, losses: Array) -> Array:
        scales = ops.full_like(as_wide_floats(losses), grad_scale * head_scale())
        if normalization == "valid":
            return scales / ops.maximum(ops.sum(losses > valid_thresh), 1)
        return scales / losses.shape[0] if normalization == "batch" else scales

    return CustomGradient(ops.copy, gradient)(data)


make_loss = nd_operator.synonym(MakeLoss, "make_loss", op="make_loss", outputs="loss")


@nd_operator.declare(
    states="moving_avg",
    shapes=per_channel("moving_avg"),
    initializers={"moving_avg": '["zero", {}]'},
    makes_gradient=True,
)
def IdentityAttachKLSparseReg(
    data: Array, moving_avg: Array, sparseness_target: float = 0.1, penalty: float = 0.001, momentum: float = 0.9
) -> Array:
    """`data`, whose gradient gains that of the KL divergence between the target and each unit's moving average."""
    check_shape(data, (None, None), "IdentityAttachKLSparseReg", "data")
    check_shape(moving_avg, data.shape[1:], "IdentityAttachKLSparseReg", "moving_avg")
    average = ops.stop_gradient(momentum * moving_avg + (1 - momentum) * ops.mean(data, 0))
    if is_training():
        ops.assign(ops.stop_gradient(moving_avg), average)
    pull = penalty * ((1 - sparseness_target) / (1 - average) - sparseness_target / average)
    return CustomGradient(ops.copy, lambda gradient, _, pull: gradient + pull)(data, pull)


@nd_operator.declare(shapes=lambda _, shapes: {"label": (size_along(shapes["data"], 0),)})
def softmax_cross_entropy(data: Array, label: Array) -> Array:
    """The sum over the batch."""
    check_shape(data, (None, None), "softmax_cross_entropy", "data")
    check_shape(label, data.shape[:1], "softmax_cross_entropy", "label")
    return ops.reshape(nn.cross_entropy(data, as_indices(label), reduction="sum"), (1,))


@nd_operator.declare(
    inputs=some(
        "data label", data_lengths=itemgetter("use_data_lengths"), label_lengths=itemgetter("use_label_lengths")
    ),
    outputs="output0",
    dtypes=apart_from("label data_lengths label_lengths"),
)
def CTCLoss(
    data: Array,
    label: Array,
    data_lengths: Array | None = None,
    label_lengths: Array | None = None,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: str = "first",
) -> Array:
    """The loss of each sample, for scores of shape (time, batch, classes)."""
    if label_lengths is None and use_label_lengths and not use_data_lengths:
        data_lengths, label_lengths = None, data_lengths  # by position, absent inputs take no place
    check_optional(data_lengths, use_data_lengths, "CTCLoss", "data_lengths", "use_data_lengths")
    check_optional(label_lengths, use_label_lengths, "CTCLoss", "label_lengths", "use_label_lengths")
    return functional.ctc_loss(data, label, data_lengths, label_lengths, blank_label)


ctc_loss = nd_operator.synonym(CTCLoss, "ctc_loss")


@nd_operator.declare(shapes=same_shape)
def smooth_l1(data: Array, scalar: float = 1.0) -> Array:
    """`(scalar * data)**2 / 2` within `1 / scalar**2` of 0, and straight lines beyond."""
    size, bend = ops.abs(as_wide_floats(data)), 1 / scalar**2
    curved = ops.minimum(size, bend)
    return to_float_type(curved * curved / (2 * bend) + (size - curved), data)
