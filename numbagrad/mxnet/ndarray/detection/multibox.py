"""The anchors, training targets and detections of SSD."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad import nn, ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.ndarray.detection.geometry import (
    ZeroGradient,
    decoded,
    encoded,
    overlap,
    rows_at,
    sides,
    to_centre,
    to_corners,
    true_first,
)
from numbagrad.mxnet.ndarray.networks.common import check_shape, contrib_operator, positions
from numbagrad.mxnet.ndarray.tensors.common import several
from numbagrad.ops.detection.greedy import match, suppress

__all__ = ["MultiBoxDetection", "MultiBoxPrior", "MultiBoxTarget"]

_VARIANCES = (0.1, 0.1, 0.2, 0.2)
_LEAST_OVERLAP = 1e-6  # that gives an object its best anchor


def _vector(values: Sequence[float], like: Array) -> Array:
    return ops.asarray(values, like.dtype, like.device)


def _check_variances(variances: Sequence[float], caller: str) -> None:
    if len(several(variances)) != 4:
        raise ValueError(f"{caller}: variances must be four numbers, got {variances}")


@contrib_operator
def MultiBoxPrior(
    data: Array,
    sizes: Sequence[float] = (1,),
    ratios: Sequence[float] = (1,),
    clip: bool = False,
    steps: Sequence[float] = (-1, -1),
    offsets: Sequence[float] = (0.5, 0.5),
) -> Any:
    """Around each pixel, a box for each size with the first ratio, then for each other ratio with the first size."""
    sizes, ratios, steps, offsets = map(several, (sizes, ratios, steps, offsets))
    if data.ndim < 4 or 0 in data.shape[2:4] or not (sizes and ratios) or min(ratios) <= 0:
        raise ValueError(f"MultiBoxPrior: needs images, sizes and positive ratios; got {data.shape}, {sizes}, {ratios}")
    if len(steps) != 2 or steps[0] * steps[1] < 0:
        raise ValueError(f"MultiBoxPrior: steps must be two numbers of one sign, got {steps}")
    if len(offsets) != 2 or min(offsets) < 0 or max(offsets) > 1:
        raise ValueError(f"MultiBoxPrior: offsets must be two numbers from 0 to 1, got {offsets}")
    height, width = data.shape[2:4]
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    down, across = steps if min(steps) > 0 else (1 / height, 1 / width)

    def compute(data: Array) -> Array:
        y = (ops.arange(height, dtype=data.dtype, device=data.device)[:, None, None] + offsets[0]) * down
        x = (ops.arange(width, dtype=data.dtype, device=data.device)[:, None] + offsets[1]) * across
        widths = _vector([size * height / width * math.sqrt(ratio) for size, ratio in kinds], data)
        heights = _vector([size / math.sqrt(ratio) for size, ratio in kinds], data)
        boxes = ops.reshape(ops.stack(ops.broadcast_arrays(*to_corners((x, y, widths, heights))), -1), (1, -1, 4))
        return ops.clip(boxes, 0, 1) if clip else boxes

    return ZeroGradient(compute)(data)


def _hardest(is_eligible: Array, predictions: Array, counts: Array) -> Array:
    """In each image, so many of the eligible anchors as are least taken for background."""
    order = ops.argsort(ops.where(is_eligible, nn.softmax(predictions, 1)[:, 0], math.nan))
    return is_eligible & (ops.argsort(order) < counts)


@contrib_operator.declare(outputs="loc_target loc_mask cls_target")
def MultiBoxTarget(
    anchor: Array,
    label: Array,
    cls_pred: Array,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1,
    negative_mining_ratio: float = -1,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Sequence[float] = _VARIANCES,
) -> Any:
    """Each anchor's deltas, their mask, and its class plus one. An image's labels end at the first of class -1."""
    caller = "MultiBoxTarget"
    _check_variances(variances, caller)
    check_shape(anchor, (1, None, 4), caller, "anchor")
    if label.ndim != 3 or label.shape[1] < 1 or label.shape[2] < 5:
        raise ValueError(f"{caller}: label must have rows of a class and four coordinates, got shape {label.shape}")
    (batch, objects, _), anchors = label.shape, anchor.shape[1]
    check_shape(cls_pred, (None if negative_mining_ratio <= 0 else batch, None, anchors), caller, "cls_pred")
    if negative_mining_ratio > 0 >= negative_mining_thresh:
        raise ValueError(f"{caller}: negative_mining_thresh must be positive, got {negative_mining_thresh}")

    def compute(anchor: Array, label: Array, cls_pred: Array) -> list[Array]:
        is_object = ops.cumsum(label[:, None, :, 0] == -1, -1) == 0
        overlaps = overlap(sides(anchor[:, :, None]), sides(label[:, None, :, 1:5]))
        overlaps = ops.where(is_object & (overlaps >= 0), overlaps, -1)
        paired, best = match(overlaps, _LEAST_OVERLAP, objects)[0], ops.max(overlaps, -1)
        is_positive = (paired >= 0) | (best > (overlap_threshold if overlap_threshold > 0 else math.inf))
        is_negative = ~is_positive & is_object[..., 0]  # an image without objects is ignored altogether
        if negative_mining_ratio > 0:
            wanted = ops.astype(ops.sum(is_positive, -1, keepdims=True), "float32") * negative_mining_ratio
            counts = ops.maximum(ops.trunc(wanted), minimum_negative_samples)
            is_negative = _hardest(is_negative & (best < negative_mining_thresh), cls_pred, counts)
        matched = rows_at(label, ops.where(paired >= 0, paired, ops.argmax(overlaps, -1)))
        mask = ops.broadcast_to(is_positive[..., None], (batch, anchors, 4))
        deltas = ops.where(mask, encoded(sides(matched[..., 1:5]), sides(anchor)) / _vector(variances, anchor), 0)
        classes = ops.where(is_positive, matched[..., 0] + 1, ops.where(is_negative, 0, ignore_label))
        return [*(ops.reshape(each, (batch, 4 * anchors)) for each in (deltas, mask)), classes]

    return ZeroGradient(compute)(anchor, label, cls_pred)


@contrib_operator
def MultiBoxDetection(
    cls_prob: Array,
    loc_pred: Array,
    anchor: Array,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Sequence[float] = _VARIANCES,
    nms_topk: int = -1,
) -> Any:
    """A row for each anchor that scores `threshold`: its class less one, or -1 if suppressed; its score; its box."""
    caller = "MultiBoxDetection"
    if background_id != 0:
        raise not_supported(f"{caller} with background_id={background_id}, which MXNet ignores,")
    _check_variances(variances, caller)
    check_shape(cls_prob, (None, None, None), caller, "cls_prob")
    batch, _, anchors = cls_prob.shape
    check_shape(loc_pred, (batch, 4 * anchors), caller, "loc_pred")
    check_shape(anchor, (1, anchors, 4), caller, "anchor")

    def compute(cls_prob: Array, loc_pred: Array, anchor: Array) -> Array:
        is_candidate = (positions(cls_prob, 1) > 0) & (cls_prob > -1)
        candidates = ops.where(is_candidate, cls_prob, -1)
        scores, kinds = ops.max(candidates, 1), ops.astype(ops.argmax(candidates, 1) - 1, cls_prob.dtype)
        deltas = ops.reshape(loc_pred, (batch, anchors, 4)) * _vector(variances, loc_pred)
        corners = decoded(sides(deltas), to_centre(sides(anchor)))
        rows = ops.stack([kinds, scores, *(ops.clip(each, 0, 1) if clip else each for each in corners)], -1)
        is_valid = (kinds >= 0) & (scores >= threshold)
        order, total = true_first(is_valid)
        rank = positions(scores, 1)
        if not 0 < nms_threshold <= 1:
            return ops.where((rank < total)[..., None], rows_at(rows, order), -1)
        # Beyond the best `nms_topk`, MXNet leaves the rows in the order of their anchors.
        is_best = rank < (ops.minimum(total, nms_topk) if nms_topk > 0 else total)
        by_score = ops.argsort(ops.where(is_valid, scores, -math.inf), descending=True)
        rows = rows_at(rows, ops.where(is_best, by_score, order))
        just_below = float(np.nextafter(*np.array([nms_threshold, 0], rows.dtype)))  # as reaching it suppresses
        is_kept = suppress(rows[..., 2:], is_best, None if force_suppress else rows[..., 0], just_below, anchors)
        return ops.where(ops.where(positions(rows, 2) == 0, is_kept[..., None], (rank < total)[..., None]), rows, -1)

    return ZeroGradient(compute)(cls_prob, loc_pred, anchor)
