"""`detect_nan`: finds the first operator that makes a NaN."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from numbagrad import ops
from numbagrad.autograd.calls import CallNode
from numbagrad.autograd.nodes import Node
from numbagrad.autograd.operator_nodes import OperatorNode
from numbagrad.base.frames import cited, users_line
from numbagrad.base.modes import Switch
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import unintercepted
from numbagrad.core.interceptors import Intercepting, Interceptor, Run
from numbagrad.core.operands import Operand
from numbagrad.core.operators import BaseOperator, Parameters
from numbagrad.graph.call import Call

_BACKWARD_METHODS = (OperatorNode.backward.__code__, CallNode.backward.__code__)


def _node_being_differentiated() -> Node | None:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code in _BACKWARD_METHODS)
    return next((frame.f_locals["self"] for frame in frames), None)


def _has_nan(x: Operand) -> bool:
    if not isinstance(x, Array):
        return bool(x.value != x.value)
    with unintercepted():
        return x._layout.dtype.is_inexact and bool(ops.any(ops.isnan(x)))


class _NanDetector(Interceptor):
    turns_jit_off = True

    def run(
        self, below: Run, operator: BaseOperator[Any], operands: tuple[Operand, ...], parameters: Parameters
    ) -> Any:
        if operator.may_view or isinstance(operator, Call):  # which repeats what has been checked
            return below(operator, operands, parameters)
        was_given = any(map(_has_nan, operands[operator.writes :]))
        out = below(operator, operands, parameters)
        for x in out if operator.has_several_results else (out,):
            if x._node is not None:
                x._node.sender.line = cited(users_line())
            if _has_nan(x) and not (operator.writes and was_given):
                raise FloatingPointError(_report(operator, operands, was_given))
        return out


def _report(operator: BaseOperator[Any], operands: tuple[Operand, ...], was_given: bool) -> str:
    call = f"{operator.label}({', '.join(str(x._layout) for x in operands)})"
    what = f"{call} {'was given a NaN' if was_given else 'produced a NaN'}"
    if (node := _node_being_differentiated()) is None or (node.line is None and isinstance(node, CallNode)):
        return f"{what} at {cited(users_line())}"
    return f"{what} in the gradient of {node.label}, which ran at {node.line or 'an earlier time'}"


def detect_nan() -> Switch:
    """Within this `with`, the first operator whose result has a NaN, forward or backward, raises FloatingPointError.

    The message has the user's line. Compiled functions run eagerly meanwhile, and all is much slower.
    """
    return Intercepting(_NanDetector())
