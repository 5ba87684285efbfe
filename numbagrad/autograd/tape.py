"""The tape: an interceptor that gives each result a node; and the switches for recording and training."""

from __future__ import annotations

from typing import Any

from numbagrad.autograd.operator_nodes import record_result, record_results
from numbagrad.base.modes import Switch, modes
from numbagrad.base.storage import next_era
from numbagrad.core.interceptors import Interceptor, Level, Run
from numbagrad.core.operands import Operand
from numbagrad.core.operators import Parameters


class _Tape(Interceptor):
    level = Level.TAPE
    is_part_of_traces = True

    def run(self, below: Run, operator: Any, operands: tuple[Any, ...], parameters: Parameters) -> Any:
        is_recorded = False
        for operand in operands:
            if (log := operand._storage.log) is not None:
                log.note_use(operand, operator)
            if operand._link is not None:
                is_recorded = True
        out = below(operator, operands, parameters)
        if is_recorded:
            (record_results if operator.has_several_results else record_result)(operator, operands, parameters, out)
        return out


_TAPE = _Tape()


def is_recording() -> bool:
    """Whether this thread is recording operators for a backward pass, as within `record()` or `numbagrad.grad`."""
    return modes.interceptors.is_recording


def is_differentiated(x: Operand) -> bool:
    return is_recording() and x._node is not None and x._node.is_differentiable


def is_training() -> bool:
    """Whether this thread is in training mode, in which dropout drops and batch norm uses the batch's statistics."""
    return modes.is_training


class Mode(Switch):
    """Turns recording and training on or off, or with None leaves them, for the length of a `with`.

    With `is_call`, what follows is a function of its own, to which all present memory is its caller's.
    """

    _is_call = False  # which older pickles lack

    def __init__(self, recording: bool | None, training: bool | None, *, is_call: bool = False) -> None:
        self._recording, self._training, self._is_call = recording, training, is_call

    def values(self) -> dict[str, Any]:
        stack = modes.interceptors
        if self._recording is not None and self._recording != stack.is_recording:
            members = (*stack.members, _TAPE) if self._recording else [m for m in stack.members if m is not _TAPE]
            stack = stack.replaced(tuple(members))
        training = modes.is_training if self._training is None else self._training
        values = {"interceptors": stack, "run": stack.run, "is_training": training}
        if self._is_call or (self._recording and not modes.era):
            values["era"] = next_era()
        return values


def record(train_mode: bool = True) -> Mode:
    """Within this `with`, operators on arrays with `attach_grad` are recorded for `backward`.

    Args:
        train_mode: What `is_training()` says meanwhile. Dropout and batch norm follow it.

    Examples:
        >>> x = ng.array([1.0, 2.0])
        >>> x.attach_grad()
        >>> with ng.autograd.record():
        ...     y = (x * x).sum()
        >>> y.backward()
        >>> x.grad.tolist()
        [2.0, 4.0]
    """
    return Mode(True, train_mode)


def pause(train_mode: bool = False) -> Mode:
    """Within this `with`, nothing is recorded."""
    return Mode(False, train_mode)


def train_mode() -> Mode:
    """Within this `with`, `is_training()` is true. Recording stays as it is."""
    return Mode(None, True)


def predict_mode() -> Mode:
    """Within this `with`, `is_training()` is false. Recording stays as it is."""
    return Mode(None, False)
