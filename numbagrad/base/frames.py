"""Finds the user's line, for messages."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Collection, Iterable
from types import FrameType

_LIBRARIES = ("numbagrad", "numpy", "scipy", "contextlib")  # ours, and those that we call or are called through


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def first_outside(frames: Iterable[tuple[FrameType, int]], packages: Collection[str]) -> tuple[int, FrameType, int]:
    """Of frames with their lines, the first that is in none of the packages, or else the last; and its number."""
    for number, (frame, line) in enumerate(frames):  # noqa: B007
        if module_of(frame).partition(".")[0] not in packages:
            break
    return number, frame, line


def users_frame() -> tuple[FrameType, int]:
    """The innermost on the way to here, and its line."""
    return first_outside(traceback.walk_stack(sys._getframe()), _LIBRARIES)[1:]


def users_line(error: BaseException | None = None) -> traceback.FrameSummary:
    """The innermost on the way to here, or to where `error` was raised."""
    raised = list(traceback.walk_tb(None if error is None else error.__traceback__))
    _, frame, line = first_outside([*reversed(raised), *traceback.walk_stack(sys._getframe())], _LIBRARIES)
    return traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)


def is_raised_by_library(error: BaseException) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return module_of(frame).startswith("numbagrad.")


def cited(place: traceback.FrameSummary) -> str:
    return f"{place.filename}:{place.lineno}" + (f" (`{place.line}`)" if place.line else "")


def warn_user(message: str, category: type[Warning] = RuntimeWarning) -> None:
    distance, _, _ = first_outside(traceback.walk_stack(sys._getframe()), _LIBRARIES)
    warnings.warn(message, category, stacklevel=1 + distance)
