"""How Array's methods and the backward pass reach the functions in the layers above them.

Type checkers see the real module. At run time it fills this namespace when it is imported.
"""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numbagrad import ops
    from numbagrad.core.dispatch import Interceptor, Run, Tracing
    from numbagrad.mxnet.dialects import Observer
    from numbagrad.mxnet.gluon.naming import NameScope
else:
    ops = ModuleType("numbagrad.lookup.ops")

__all__ = ["Interceptor", "NameScope", "Observer", "Run", "Tracing", "ops"]
