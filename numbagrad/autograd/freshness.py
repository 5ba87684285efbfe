"""Whether a parameter's gradient is *fresh*, or *stale*: one that a step has applied already, however it was edited."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from numbagrad.base.lookup import ops
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array

_ONE_WRITE = 2  # a Storage's version rises before a write, and again after it


class GradientStatus:
    """Of one `grad` array, and kept on its Storage, where each handle finds it."""

    used_version = -1  # of the Storage, when a step last took the gradient or passed it over
    is_reached = False  # by a backward pass, since then
    is_leftover = False  # it holds what an earlier backward pass gave
    is_total = False  # it holds a sum over devices or ranks


def known_status(gradient: Array) -> GradientStatus | None:
    """Only parameters' gradients have one."""
    return gradient._storage.gradient_status


def status_of(gradient: Array) -> GradientStatus:
    if (status := gradient._storage.gradient_status) is None:
        status = gradient._storage.gradient_status = GradientStatus()
    return status


def _has_one_write(gradient: Array, status: GradientStatus) -> bool:
    return gradient._storage.version == status.used_version + _ONE_WRITE


def note_backward(written: Sequence[Array], added: Sequence[Array]) -> None:
    """In a compiled function, each run is to do so. Its arguments may turn out to be parameters too."""
    gradients = [*written, *added]
    if (tracer := modes.tracer) is None:
        _note_reached(gradients, len(written))
    elif any(known_status(x) or not tracer.has_captured(x) for x in gradients):
        tracer.report("backward", partial(_note_reached, written=len(written)), gradients)


def _note_reached(gradients: Sequence[Array], written: int) -> None:
    for number, gradient in enumerate(gradients):
        if status := known_status(gradient):
            if status.is_total:  # it stays so if it was added to as it was
                status.is_total = number >= written and (status.is_reached or _has_one_write(gradient, status))
            status.is_reached = True


@contextmanager
def editing(arrays: Sequence[Array]) -> Iterator[None]:
    """Around one write to each that makes no stale gradient fresh, as clipping does."""
    gradients, tracer = list(filter(known_status, arrays)), modes.tracer
    if tracer is not None:  # a native call counts all its writes to an array as one
        gradients = [x for x in gradients if not tracer.has_just_written(x)]
    yield
    if tracer is None:
        _note_edited(gradients)
    elif gradients:
        tracer.report("edit of gradients", _note_edited, gradients)


def _note_edited(gradients: Sequence[Array]) -> None:
    for gradient in gradients:
        if _has_one_write(gradient, status := status_of(gradient)):
            status.used_version = gradient._storage.version


def clear(gradient: Array) -> None:
    """Set it to zeros, which are as fresh as it was."""
    status = status_of(gradient)
    ops.assign(gradient, 0)
    _note_edited([gradient])
    status.is_reached |= status.is_total
    status.is_leftover = status.is_total = False


def note_used(gradient: Array, is_applied: bool = False) -> None:
    status = status_of(gradient)
    status.is_leftover = status.is_reached or (status.is_leftover and (status.is_total or not is_applied))
    status.used_version, status.is_reached, status.is_total = gradient._storage.version, False, False


def any_reached(gradients: Iterable[Array]) -> bool:
    return any(status_of(x).is_reached for x in gradients)


def are_fresh(gradients: Sequence[Array], zeros_count: bool = True) -> list[bool]:
    """For each, whether a backward pass has reached it since the last step, or the user has supplied it.

    To clip by hand is to write too. So beside gradients from a backward pass, the user's write counts only if it
    cannot be a leftover in another size.
    """
    others_are_reached = any_reached(gradients)
    return [status_of(x).is_reached or _is_supplied(x, others_are_reached, zeros_count) for x in gradients]


def _is_supplied(gradient: Array, others_are_reached: bool, zeros_count: bool) -> bool:
    if gradient._storage.version == (status := status_of(gradient)).used_version:
        return False
    return not others_are_reached or (not status.is_leftover if ops.any(gradient) else zeros_count)
