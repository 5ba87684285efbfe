"""Non-maximum suppression. ONNX's own operator orders the boxes itself, and reads corners in any order."""

from __future__ import annotations

from typing import Any

from numbagrad.base.dtypes import bool_, int64
from numbagrad.onnx.building import Tensor, arange, equal, node, op, scope, size, subgraph, tensor
from numbagrad.onnx.translations.table import translates


def _area(left: Tensor, top: Tensor, right: Tensor, bottom: Tensor) -> Tensor:
    return op("Max", right - left, 0) * op("Max", bottom - top, 0)


@translates("suppress")
def _suppress(candidates: Tensor, *fields: Any, limit: Any) -> Tensor:
    """A step for each box, which drops the later ones that it overlaps, if it is itself still there."""
    *boxes, classes, threshold = (tensor(each, fields[0].dtype.compute) for each in fields)
    classes, places = op("Expand", classes, op("Shape", candidates)), arange(size(candidates, -1))
    areas = _area(*boxes)
    with subgraph() as step:
        remaining, place = step.inputs = [Tensor(scope().new_name("given"), dtype) for dtype in (bool_, int64)]

        def own(x: Tensor) -> Tensor:
            return op("Gather", x, op("Unsqueeze", place, [0]), axis=-1)

        shared = _area(*(op(kind, x, own(x)) for kind, x in zip(("Max", "Max", "Min", "Min"), boxes, strict=True)))
        is_close = (shared / (own(areas) + areas - shared) > threshold) & equal(classes, own(classes))
        step.outputs = [remaining & ~(is_close & own(remaining) & (places > place))]
    (kept,) = node("Scan", [candidates, places], [bool_], body=step, num_scan_inputs=1)
    return kept & (op("CumSum", kept.to(int64), tensor(-1, int64)) <= limit)
