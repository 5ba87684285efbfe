"""A gradient ends where another library takes an array's values. That must not happen without a word."""

from __future__ import annotations

import dis
import sys
import warnings
from types import FrameType

from numbagrad.autograd.watchers import BackwardWatcher
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array

_NUMERICAL = ("numpy", "scipy")
_PERCENT = {  # the instructions of `%` and `%=`
    bytes([each.opcode, each.arg or 0])
    for each in dis.get_instructions(compile("a % b; a %= b", "", "exec"))
    if each.argrepr.startswith("%")
}


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _outside(frame: FrameType, packages: tuple[str, ...]) -> tuple[FrameType, int]:
    """The first frame from this one outwards that is in none of the packages, and how far away it is."""
    distance = 0
    while _module(frame).partition(".")[0] in packages and frame.f_back is not None:
        frame, distance = frame.f_back, distance + 1
    return frame, distance


def warn_at_users_line(message: str, category: type[Warning]) -> None:
    _, distance = _outside(sys._getframe(), ("numbagrad", *_NUMERICAL))
    warnings.warn(message, category, stacklevel=1 + distance)


def _is_harmless(caller: FrameType) -> bool:
    """Whether the code that asked for a conversion formats a string, or is ours and computes nothing differentiable.

    Metrics, files, data and dialects read values on purpose. An operator that reads an argument does lose its gradient.
    """
    module = _module(_outside(caller, _NUMERICAL)[0])
    if module.startswith("numbagrad."):
        return not module.startswith("numbagrad.ops.")
    return caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2] in _PERCENT


def warn_of_lost_gradient(x: Array, depth: int = 1) -> None:
    """For the methods of Array through which others take its values. That method is `depth` frames above this."""
    stack = modes.interceptors
    if x._node is None or not (stack.is_recording and x._node.is_differentiable):
        return
    if modes.tracer is not None or any(isinstance(each, BackwardWatcher) for each in stack.members):
        return  # a trace refuses the conversion, and a watcher the derivatives that it spoils
    caller = sys._getframe(depth).f_back
    if caller is None or not _is_harmless(caller):
        warn_at_users_line(
            f"a recorded array ({x._layout}) is converted to plain numbers, so no gradient flows through what is "
            "computed from them; use numbagrad's functions, or detach(), item() or asnumpy() if you mean that",
            RuntimeWarning,
        )
