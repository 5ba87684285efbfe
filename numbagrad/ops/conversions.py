"""A gradient ends where another library takes an array's values. That must not happen without a word."""

from __future__ import annotations

import dis
import sys
import traceback
from types import FrameType

from numbagrad.autograd.tape import is_differentiated
from numbagrad.autograd.watchers import BackwardWatcher
from numbagrad.base.frames import first_outside, module_of, warn_user
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array

_NUMERICAL = ("numpy", "scipy")
_PERCENT = {  # the instructions of `%` and `%=`
    bytes([each.opcode, each.arg or 0])
    for each in dis.get_instructions(compile("a % b; a %= b", "", "exec"))
    if each.argrepr.startswith("%")
}


def _is_harmless(caller: FrameType) -> bool:
    """Whether the code that asked for a conversion formats a string, or is ours and computes nothing differentiable.

    Metrics, files, data and dialects read values on purpose. An operator that reads an argument does lose its gradient.
    """
    module = module_of(first_outside(traceback.walk_stack(caller), _NUMERICAL)[1])
    if module.startswith("numbagrad."):
        return not module.startswith("numbagrad.ops.")
    return caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2] in _PERCENT


def warn_of_lost_gradient(x: Array, depth: int = 1) -> None:
    """For the methods of Array through which others take its values. That method is `depth` frames above this."""
    if not is_differentiated(x):
        return
    if modes.tracer is not None or any(isinstance(each, BackwardWatcher) for each in modes.interceptors.members):
        return  # a trace refuses the conversion, and a watcher the derivatives that it spoils
    caller = sys._getframe(depth).f_back
    if caller is None or not _is_harmless(caller):
        warn_user(
            f"a recorded array ({x._layout}) is converted to plain numbers, so no gradient flows through what is "
            "computed from them; use numbagrad's functions, or detach(), item() or asnumpy() if you mean that",
        )
