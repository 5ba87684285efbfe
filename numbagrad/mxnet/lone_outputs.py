"""`[0]` of `split` or `RNN`, which as a rule give lists, where they have only one output.

`nd` then gives an array and no list, so `[0]` is its first row. But 1.9 runs a hybridized block on symbols, where `[0]`
is the whole output. Programs that only ever ran hybridized rely on that.
"""

from __future__ import annotations

from typing import Any

from numbagrad.base.modes import Switch, modes
from numbagrad.core.arrays import Array
from numbagrad.mxnet.versions import current_version


def noting() -> Switch:
    """Around a hybridized block's code."""
    is_outermost = modes.mxnet_lone_outputs is None and current_version().hybridizes_on_symbols
    return Switch(mxnet_lone_outputs=[]) if is_outermost else Switch()


def noted(result: Any) -> Any:
    if modes.mxnet_lone_outputs is not None and isinstance(result, Array):
        modes.mxnet_lone_outputs.append(result)
    return result


def is_lone_output(x: Array) -> bool:
    return modes.mxnet_lone_outputs is not None and any(x is each for each in modes.mxnet_lone_outputs)
