"""A module's parameters and auxiliary states on the host. Modules that share parameters share these too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.mxnet.base import MXNetError, as_mxnet_error
from numbagrad.mxnet.checkpoints import Arrays
from numbagrad.mxnet.dialects import ND
from numbagrad.mxnet.initializer import InitDesc
from numbagrad.mxnet.kvstore import copy_into
from numbagrad.mxnet.module.base_module import GivenArrays


def _on_host(x: Any) -> Any:
    return ND.wrap(ops.array(ops.stop_gradient(ops.asarray(x)), device="cpu"))


def _first_copies(names: Sequence[str], arrays: Sequence[Sequence[Any]]) -> Arrays:
    return {name: _on_host(copies[0]) for name, copies in zip(names, arrays, strict=True)}


class HostParameters:
    """Copies of those in the executors of `group`. Without a group, it holds what it is given until there is one."""

    def __init__(self, symbol: Any, names: Sequence[str], logger: Any, group: Any = None) -> None:
        self._symbol, self._logger, self.group = symbol, logger, group
        self.names, self.aux_names = list(names), symbol.list_auxiliary_states()
        self.arguments = {} if group is None else _first_copies(self.names, group.param_arrays)
        self.states = {} if group is None else _first_copies(self.aux_names, group.aux_arrays)
        self.is_stale = False  # whether the executors have newer values

    def __getstate__(self) -> dict[str, Any]:
        self.current()
        return vars(self) | {"group": None}

    def current(self) -> tuple[Arrays, Arrays]:
        if self.is_stale:
            self.group.get_params(self.arguments, self.states)
            self.is_stale = False
        return self.arguments, self.states

    def check(
        self, arguments: GivenArrays, states: GivenArrays, allow_missing: bool, allow_extra: bool, stay_zero: bool
    ) -> None:
        """Of what is given, which None is not. `stay_zero` says whether missing ones would."""
        given = {*(arguments or ()), *(states or ())}
        needed = [*(() if arguments is None else self.names), *(() if states is None else self.aux_names)]
        if missing := ", ".join(name for name in needed if name not in given):
            if not allow_missing:
                raise MXNetError(f"there is no value for {missing}; pass allow_missing=True if that is meant")
            if stay_zero:
                self._logger.warning("there is no value for %s, so zeros are used", missing)
        if allow_missing and not allow_extra and (extra := given - {*self.names, *self.aux_names}):
            self._logger.warning("the graph has no parameter called %s", ", ".join(sorted(extra)))

    def set(self, arguments: GivenArrays, states: GivenArrays, initializer: Any = None) -> None:
        """What is not given comes from `initializer`, or without one stays as it is."""
        given = {**(arguments or {}), **(states or {})}
        if self.group is None:
            self.arguments |= {name: _on_host(given[name]) for name in self.names if name in given}
            self.states |= {name: _on_host(given[name]) for name in self.aux_names if name in given}
            return
        for name, x in (self.arguments | self.states).items():
            if name in given and tuple(given[name].shape) != x.shape:
                raise as_mxnet_error(ValueError(f"{name!r} has shape {x.shape}, but the value has {given[name].shape}"))
        attrs = {} if initializer is None else self._symbol.attr_dict()
        changed = [
            {name: own[name] for name in sorted(own) if name in given or initializer is not None}
            for own in (self.arguments, self.states)
        ]
        for name, x in (changed[0] | changed[1]).items():
            copy_into(x, given[name]) if name in given else initializer(InitDesc(name, attrs.get(name)), x)
        self.group.set_params(*changed)
        self.is_stale = self.is_stale and sum(map(len, changed)) < len(self.names) + len(self.aux_names)
