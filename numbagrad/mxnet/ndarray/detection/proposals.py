"""The region proposals of Faster R-CNN. Their corners are pixels within them, which adds 1 to each side."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from inspect import unwrap
from operator import itemgetter
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.ndarray.detection.geometry import ZeroGradient, decoded, rows_at, sides, to_corners, true_first
from numbagrad.mxnet.ndarray.networks.common import check_shape, contrib_operator, positions
from numbagrad.mxnet.ndarray.networks.images import IMAGES
from numbagrad.mxnet.ndarray.tensors.common import several
from numbagrad.mxnet.records import UNKNOWN, Attributes, Facts, Shapes, some
from numbagrad.mxnet.shape_rules import product
from numbagrad.ops.detection.greedy import suppress

__all__ = ["MultiProposal", "Proposal"]


def _shapes(attributes: Attributes, known: Shapes) -> Shapes:
    batch, scores, *size = known["cls_prob"] or (UNKNOWN,) * 4
    return {"bbox_pred": (batch, product((2, scores)), *size), "im_info": (batch, 3)}


_FACTS = Facts(outputs=some("output", score=itemgetter("output_score")), shapes=_shapes)


def _anchor_sizes(stride: int, scales: Sequence[float], ratios: Sequence[float]) -> list[list[float]]:
    """Their widths and heights. Rounding to whole pixels is in single precision, as MXNet's is."""
    aspects = np.array(ratios, np.float32)
    widths = np.floor(np.sqrt(np.floor(stride * stride / aspects)) + 0.5)
    return [np.outer(side, scales).ravel().tolist() for side in (widths, np.floor(widths * aspects + 0.5))]


def _candidates(
    scores: Array, deltas: Array, info: Array, sizes: list[list[float]], stride: int, min_size: int, iou_loss: bool
) -> Array:
    """Rows of corners and a score, from arrays of shape (batch, height, width, anchors)."""
    height, width, scale = sides(info[:, None, None, None])
    row, column = (ops.astype(positions(scores, axis), scores.dtype) for axis in (1, 2))
    anchor = (
        *((each + 0.5) * stride for each in (column, row)),
        *(ops.asarray(each, scores.dtype, scores.device) for each in sizes),
    )
    edges = list(map(ops.add, to_corners(anchor), sides(deltas))) if iou_loss else decoded(sides(deltas), anchor)
    left, top, right, bottom = (
        ops.maximum(ops.minimum(edge, size - 1), 0)
        for edge, size in zip((*edges[:2], edges[2] - 1, edges[3] - 1), (width, height) * 2, strict=True)
    )
    is_small = ops.minimum(right - left, bottom - top) + 1 < min_size * scale
    is_padding = (row >= ops.trunc(height / stride)) | (column >= ops.trunc(width / stride))
    growth = ops.where(is_small, min_size * scale / 2, 0)
    rows = left - growth, top - growth, right + growth, bottom + growth, ops.where(is_small | is_padding, -1, scores)
    return ops.reshape(ops.stack(rows, -1), (scores.shape[0], math.prod(scores.shape[1:]), 5))


@contrib_operator.declare(**_FACTS)
def MultiProposal(
    cls_prob: Array,
    bbox_pred: Array,
    im_info: Array,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Sequence[float] = (4, 8, 16, 32),
    ratios: Sequence[float] = (0.5, 1, 2),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> Any:
    """For each image, `rpn_post_nms_top_n` rows of its number and two corners. If too few survive, they repeat."""
    caller, scales, ratios = "Proposal", several(scales), several(ratios)
    check_shape(cls_prob, IMAGES, caller, "cls_prob")
    (batch, _, height, width), anchors = cls_prob.shape, len(scales) * len(ratios)
    if min(anchors * height * width, rpn_post_nms_top_n, feature_stride) < 1 or min(ratios) <= 0:
        raise ValueError(f"{caller}: needs anchors, and positive ratios, rpn_post_nms_top_n and feature_stride")
    check_shape(cls_prob, (batch, 2 * anchors, height, width), caller, "cls_prob")
    check_shape(bbox_pred, (batch, 4 * anchors, height, width), caller, "bbox_pred")
    check_shape(im_info, (batch, 3), caller, "im_info")
    sizes = _anchor_sizes(feature_stride, scales, ratios)

    def compute(cls_prob: Array, bbox_pred: Array, im_info: Array) -> Array | list[Array]:
        deltas = ops.reshape(ops.moveaxis(bbox_pred, 1, -1), (batch, height, width, anchors, 4))
        scores = ops.moveaxis(cls_prob[:, anchors:], 1, -1)
        rows = _candidates(scores, deltas, im_info, sizes, feature_stride, rpn_min_size, iou_loss)
        count = min(rows.shape[1], rpn_pre_nms_top_n) if rpn_pre_nms_top_n > 0 else rows.shape[1]
        rows = rows_at(rows, ops.topk(-rows[..., 4], count, largest=False).indices)  # so NaN comes last
        boxes, everything = rows[..., :4] + (positions(rows[..., :4], 2) >= 2), ops.ones_like(rows[..., 4], "bool")
        kept, total = true_first(suppress(boxes, everything, None, threshold, rpn_post_nms_top_n))
        rows = rows_at(rows, ops.take_along_axis(kept, ops.arange(rpn_post_nms_top_n, device=rows.device) % total))
        images = ops.broadcast_to(ops.astype(positions(rows, 0), rows.dtype), (batch, rpn_post_nms_top_n, 1))
        regions = ops.reshape(ops.concat([images, rows[..., :4]], -1), (-1, 5))
        return [regions, ops.reshape(ops.copy(rows[..., 4]), (-1, 1))] if output_score else regions

    return ZeroGradient(compute)(cls_prob, bbox_pred, im_info)


@contrib_operator.declare(**_FACTS)
@functools.wraps(unwrap(MultiProposal), assigned=())
def Proposal(cls_prob: Array, *inputs: Any, **options: Any) -> Any:
    """`MultiProposal`, for one image."""
    check_shape(cls_prob, (1, None, None, None), "Proposal", "cls_prob")
    return unwrap(MultiProposal)(cls_prob, *inputs, **options)
