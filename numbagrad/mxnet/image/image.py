"""`mxnet.image.image`, where MXNet defines all but the parts for detection."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.gluon.data.vision.images.pixels import uniform_on_host
from numbagrad.gluon.data.vision.images.resizing import AREA, AUTOMATIC, CUBIC, LANCZOS, LINEAR, RANDOM
from numbagrad.mxnet.image.augmenters import *  # noqa: F403
from numbagrad.mxnet.image.functions import *  # noqa: F403
from numbagrad.mxnet.image.iterators import *  # noqa: F403


def _get_interp_method(interp: int, sizes: Sequence[int] = ()) -> int:
    """OpenCV's code for `interp`. `sizes` are the old height and width, and then the new. GluonCV imports this."""
    if interp == RANDOM:
        return int(uniform_on_host(1)[0] * (LANCZOS + 1))
    if interp == AUTOMATIC:
        changes = [new - old for old, new in zip(sizes[:2], sizes[2:], strict=True)]
        return CUBIC if all(change > 0 for change in changes) else AREA if max(changes) < 0 else LINEAR
    if interp not in range(LANCZOS + 1):
        raise ValueError(f"interp must be from 0 to 4, 9 or 10, got {interp!r}")
    return interp
