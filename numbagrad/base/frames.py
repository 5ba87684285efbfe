"""Finds the user's line, for messages."""

from __future__ import annotations

import contextlib
import os
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

_LIBRARIES = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(np.__file__).parent}{os.sep}", contextlib.__file__)


def users_frame(frames: Sequence[traceback.FrameSummary]) -> traceback.FrameSummary:
    """The innermost that is neither ours nor of a library that we call or are called through."""
    return next((frame for frame in reversed(frames) if not frame.filename.startswith(_LIBRARIES)), frames[0])


def warn_user(message: str) -> None:
    """A RuntimeWarning at the user's line."""
    frames = traceback.extract_stack()
    place = users_frame(frames)
    level = next(level for level, frame in enumerate(reversed(frames), 1) if frame is place)
    warnings.warn(message, RuntimeWarning, stacklevel=level)
