"""1.9's names for blocks, such as "hybridsequential0_dense1_": a counter per kind, within each name scope."""

from __future__ import annotations

from collections import Counter

from numbagrad.base.modes import Switch, modes
from numbagrad.mxnet.gluon.parameter import ParameterDict
from numbagrad.mxnet.name import NameManager, Prefix


class NameScope:
    """A block's prefix and ParameterDict, and the counters of the blocks that are made in its scope."""

    def __init__(self, prefix: str, params: ParameterDict, is_transparent: bool = False) -> None:
        self.prefix, self.params, self._is_transparent = prefix, params, is_transparent
        self._counts: Counter[str] = Counter()

    def scope(self) -> Switch:
        switch = Switch() if self._is_transparent else Switch(name_scope=self, name_manager=Prefix(self.prefix))
        switch.entered = self
        return switch


_OUTERMOST = NameScope("", ParameterDict())


def name_scope_for(kind: str, prefix: str | None, shared: ParameterDict | None) -> NameScope:
    outer = modes.name_scope or _OUTERMOST
    if prefix is None and outer is _OUTERMOST:
        prefix = f"{NameManager.current.get(None, kind)}_"
    elif prefix is None:
        prefix = f"{kind}{outer._counts[kind]}_"
        outer._counts[kind] += 1
    if shared is None:
        params = ParameterDict(outer.params.prefix + prefix, outer.params._shared)
    else:
        params = ParameterDict(shared.prefix, shared)
    return NameScope(outer.prefix + prefix, params, is_transparent=not prefix)
