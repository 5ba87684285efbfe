"""How the lowest layers name what lies above them: the one exception to imports pointing down.

Array's methods and the backward pass call operators through `ops`, which fills this namespace when it is
imported. Type checkers see the real module. The other names exist for annotations only.
"""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numbagrad import ops
    from numbagrad.autograd.freshness import GradientStatus
    from numbagrad.autograd.nodes import Node
    from numbagrad.autograd.writes import WriteLog
    from numbagrad.core.interceptors import Interceptors, Run, Tracing
    from numbagrad.mxnet.dialects import Observer
    from numbagrad.mxnet.gluon.naming import NameScope
    from numbagrad.mxnet.name import NameManager
    from numbagrad.ops.random.keys import StepKeys, Stream
else:
    ops = ModuleType("numbagrad.base.lookup.ops")

__all__ = [
    "GradientStatus",
    "Interceptors",
    "NameManager",
    "NameScope",
    "Node",
    "Observer",
    "Run",
    "StepKeys",
    "Stream",
    "Tracing",
    "WriteLog",
    "ops",
]
