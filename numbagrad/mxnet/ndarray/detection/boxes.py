"""Suppressing, comparing, matching and coding boxes."""

from __future__ import annotations

import math
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.ndarray.detection.geometry import (
    FORMATS,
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
from numbagrad.mxnet.ndarray.networks.common import (
    CustomGradient,
    as_wide_floats,
    check_choice,
    check_shape,
    contrib_operator,
    positions,
    to_float_type,
)
from numbagrad.mxnet.records import numbered
from numbagrad.mxnet.shape_rules import same_shape
from numbagrad.ops.detection.greedy import match, suppress

__all__ = ["bipartite_matching", "box_decode", "box_encode", "box_iou", "box_nms", "box_non_maximum_suppression"]


def _check_matrices(x: Array, columns: int | None, caller: str, name: str) -> None:
    check_shape(x, (*[None] * max(x.ndim - 1, 1), columns), caller, name)


@contrib_operator.declare(outputs="output0", shapes=same_shape)  # MXNet has a second output, which it hides
def box_nms(
    data: Array,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: str = "corner",
    out_format: str = "corner",
) -> Array:
    """The rows that survive among the `topk` best, by falling score, and then rows of -1. Gradients follow the rows."""
    check_choice(in_format, FORMATS, "box_nms", "in_format")
    check_choice(out_format, FORMATS, "box_nms", "out_format")
    _check_matrices(data, None, "box_nms", "data")
    (*batch, length, width), corners = data.shape, slice(coord_start, coord_start + 4)
    used = [*range(corners.start, corners.stop), score_index, *[id_index] * (id_index >= 0)]
    if len(set(used)) < len(used) or min(used) < 0 or max(used) >= width:
        raise ValueError(f"box_nms: the coordinates, score and id need distinct columns below {width}, got {used}")
    count = length if topk < 0 else min(topk, length)
    if count == 0:
        return ops.copy(data)
    rows = ops.reshape(to_float_type(data, data), (math.prod(batch), length, width))
    constants = ops.stop_gradient(rows)
    is_valid = constants[..., score_index] > valid_thresh
    if id_index >= 0:
        is_valid = is_valid & (constants[..., id_index] != background_id)
    scores, order = ops.topk(ops.where(is_valid, constants[..., score_index], -math.inf), count)
    best = as_wide_floats(rows_at(constants, order))
    boxes = best[..., corners] if in_format == "corner" else ops.stack(to_corners(sides(best[..., corners])), -1)
    classes = None if force_suppress or id_index < 0 else ops.trunc(best[..., id_index])
    kept, total = true_first(suppress(boxes, scores > -math.inf, classes, overlap_thresh, count))
    chosen = rows_at(rows, ops.take_along_axis(order, kept))
    if in_format != out_format:
        chosen = CustomGradient(lambda x: _converted(x, corners, out_format), lambda gradient, _: gradient)(chosen)
    chosen = ops.where(positions(chosen, 1) < total[..., None], chosen, -1)
    return ops.reshape(ops.pad(chosen, [(0, 0), (0, length - count), (0, 0)], constant_values=-1), data.shape)


def _converted(rows: Array, corners: slice, out_format: str) -> Array:
    """MXNet takes a box whose first coordinate is negative for a suppressed one, and leaves it as it is."""
    given = as_wide_floats(rows[..., corners])
    boxes = ops.stack((to_centre if out_format == "center" else to_corners)(sides(given)), -1)
    return ops.index_update(rows, (..., corners), ops.where(given[..., :1] < 0, given, boxes))


box_non_maximum_suppression = contrib_operator.synonym(box_nms, "box_non_maximum_suppression")


@contrib_operator
def box_iou(lhs: Array, rhs: Array, format: str = "corner") -> Any:
    """Of each box of `lhs` with each of `rhs`."""
    check_choice(format, FORMATS, "box_iou", "format")
    _check_matrices(lhs, 4, "box_iou", "lhs")
    _check_matrices(rhs, 4, "box_iou", "rhs")

    def compute(lhs: Array, rhs: Array) -> Array:
        pair = sides(ops.reshape(lhs, (*lhs.shape[:-1], *[1] * (rhs.ndim - 1), 4))), sides(rhs)
        return overlap(*(pair if format == "corner" else map(to_corners, pair)))

    return ZeroGradient(compute)(lhs, rhs)


@contrib_operator.declare(outputs=numbered(2))
def bipartite_matching(data: Array, is_ascend: bool = False, threshold: float | None = None, topk: int = -1) -> Any:
    """The column that each row is greedily paired with, and the row of each column, or -1.

    As in MXNet, a positive `topk` allows one more pair than it says.
    """
    _check_matrices(data, None, "bipartite_matching", "data")
    if threshold is None:
        raise ValueError("bipartite_matching: threshold is required")
    sign, limit = -1 if is_ascend else 1, topk + 1 if topk > 0 else data.shape[-1]
    return ZeroGradient(lambda scores: match(sign * scores, sign * threshold, limit))(data)


@contrib_operator.declare(outputs=numbered(2), shapes=lambda attributes, known: {"means": (4,), "stds": (4,)})
def box_encode(samples: Array, matches: Array, anchors: Array, refs: Array, means: Array, stds: Array) -> Any:
    """The deltas from each anchor to the box of `refs` that it matches, and a mask. Both are 0 unless it is sampled."""
    check_shape(anchors, (None, None, 4), "box_encode", "anchors")
    check_shape(refs, (anchors.shape[0], None, 4), "box_encode", "refs")
    for name, x, shape in ("samples", samples, anchors.shape[:2]), ("matches", matches, anchors.shape[:2]):
        check_shape(x, shape, "box_encode", name)
    for name, x in ("means", means), ("stds", stds):
        check_shape(x, (4,), "box_encode", name)

    def compute(samples: Array, matches: Array, anchors: Array, refs: Array, means: Array, stds: Array) -> list[Array]:
        matched = rows_at(refs, ops.clip(ops.astype(matches, "int64"), 0, refs.shape[1] - 1))  # -1 marks no match
        is_sampled = ops.broadcast_to((samples > 0.5)[..., None], anchors.shape)
        return [ops.where(is_sampled, (encoded(sides(matched), sides(anchors)) - means) / stds, 0), is_sampled]

    return ZeroGradient(compute)(samples, matches, anchors, refs, means, stds)


@contrib_operator
def box_decode(
    data: Array,
    anchors: Array,
    std0: float = 1,
    std1: float = 1,
    std2: float = 1,
    std3: float = 1,
    clip: float = -1,
    format: str = "center",
) -> Any:
    """Corners from deltas. `format` is that of the anchors, and a positive `clip` limits the logarithms of scales."""
    check_choice(format, FORMATS, "box_decode", "format")
    check_shape(data, (None, None, 4), "box_decode", "data")
    check_shape(anchors, (1, data.shape[1], 4), "box_decode", "anchors")

    def compute(data: Array, anchors: Array) -> Array:
        deltas = [delta * std for delta, std in zip(sides(data), (std0, std1, std2, std3), strict=True)]
        if clip > 0:
            deltas[2:] = [ops.where(delta < clip, delta, clip) for delta in deltas[2:]]
        return ops.stack(decoded(deltas, sides(anchors) if format == "center" else to_centre(sides(anchors))), -1)

    return ZeroGradient(compute)(data, anchors)
