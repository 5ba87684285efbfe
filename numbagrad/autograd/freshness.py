"""Whether a parameter's gradient is *fresh*, or *stale*: one that a step has applied already, however it was edited."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array

_ONE_WRITE = 2  # a Storage's version rises before a write, and again after it
_passes = 0  # the backward passes that have reached a parameter


def passes() -> int:
    return _passes


class GradientStatus:
    """Of one `grad` array, and kept on its Storage, where each handle finds it. Times are counts of `passes`."""

    def __init__(self) -> None:
        self.used_version = -1  # of the Storage, when a step last took the gradient or passed it over
        self.used_at = _passes
        self.reached_at = 0  # by the backward pass whose values it holds, if any
        self.is_total = False  # it holds a sum over devices or ranks

    @property
    def is_reached(self) -> bool:
        return self.reached_at > self.used_at


def known_status(gradient: Array) -> GradientStatus | None:
    """Only parameters' gradients have one."""
    return getattr(gradient._storage, "gradient_status", None)


def status_of(gradient: Array) -> GradientStatus:
    status = gradient._storage.gradient_status = known_status(gradient) or GradientStatus()
    return status


def note_backward(written: Sequence[Array], added: Sequence[Array]) -> None:
    global _passes
    if statuses := list(filter(None, map(known_status, (*written, *added)))):
        _passes += 1
        for status in statuses:
            status.reached_at = _passes
        for status in filter(None, map(known_status, written)):
            status.is_total = False


def note_edited(gradients: Sequence[Array]) -> None:
    """After one write to each that makes no stale gradient fresh, as clipping does."""
    for gradient in gradients:
        version = gradient._storage.version
        if (status := known_status(gradient)) and version == status.used_version + _ONE_WRITE:
            status.used_version = version


def note_cleared(gradient: Array) -> None:
    note_edited([gradient])
    status = status_of(gradient)
    status.reached_at, status.is_total = status.reached_at if status.is_reached else 0, False


def note_used(gradient: Array) -> None:
    status = status_of(gradient)
    status.used_version, status.used_at, status.is_total = gradient._storage.version, _passes, False


def is_fresh(gradient: Array, zeros_count: bool = False) -> bool:
    """Whether a backward pass has reached it since the last step, or the user has supplied it.

    Users also clip by hand. So where backward passes have left it out, their write counts only if it cannot
    be the old gradient in another size.
    """
    status = status_of(gradient)
    if status.is_reached or gradient._storage.version == status.used_version:
        return status.is_reached
    if status.used_at == _passes:
        return True
    return not status.reached_at if ops.any(gradient) else zeros_count
