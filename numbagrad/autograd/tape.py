"""The tape: an interceptor that gives each result a node; and the switches for recording and training."""

from __future__ import annotations

from typing import Any

from numbagrad.autograd.nodes import Leaf
from numbagrad.autograd.operator_nodes import record_result, record_results
from numbagrad.base.modes import Switch, modes
from numbagrad.core.interceptors import Interceptor, Level, Run
from numbagrad.core.operands import Operand
from numbagrad.core.operators import Parameters


class _Tape(Interceptor):
    level = Level.TAPE
    is_part_of_traces = True

    def run(self, below: Run, operator: Any, operands: tuple[Operand, ...], parameters: Parameters) -> Any:
        out = below(operator, operands, parameters)
        for operand in operands:
            if operand._node is not None:
                (record_results if operator.has_several_results else record_result)(operator, operands, parameters, out)
                break
        return out


_TAPE = _Tape()


def is_recording() -> bool:
    return modes.interceptors.is_recording


def is_training() -> bool:
    return modes.is_training


class Mode(Switch):
    """Turns recording and training on or off, or with None leaves them, for the length of a `with`."""

    def __init__(self, recording: bool | None, training: bool | None) -> None:
        self._recording, self._training = recording, training

    def values(self) -> dict[str, Any]:
        stack = modes.interceptors
        if self._recording is not None and self._recording != stack.is_recording:
            members = (*stack.members, _TAPE) if self._recording else [m for m in stack.members if m is not _TAPE]
            stack = stack.replaced(tuple(members))
        training = modes.is_training if self._training is None else self._training
        return {"interceptors": stack, "run": stack.run, "is_training": training}


def record(train_mode: bool = True) -> Mode:
    """Within this `with`, operators on arrays with `attach_grad` are recorded for `backward`."""
    return Mode(True, train_mode)


def pause(train_mode: bool = False) -> Mode:
    """Within this `with`, nothing is recorded."""
    return Mode(False, train_mode)


def train_mode() -> Mode:
    return Mode(None, True)


def predict_mode() -> Mode:
    return Mode(None, False)


def is_recorded(x: Operand) -> bool:
    """Whether writing to `x`, or from it, would make the recorded history untrue."""
    return x._node is not None and (not isinstance(x._node, Leaf) or is_recording())
