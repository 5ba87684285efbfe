"""The base class, which also runs users' optimizers that are written in the style of either version."""

from __future__ import annotations

import functools
import inspect
import logging
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

from numbagrad import ops
from numbagrad.autograd.tape import pause
from numbagrad.base import dtypes
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.gluon.optimizer import base as native
from numbagrad.gluon.optimizer.base import listed
from numbagrad.gluon.optimizer.fusing import State, detached, following
from numbagrad.gluon.registry import Registry
from numbagrad.mxnet.dialects import AnyFunction, Dialect, dialect_of
from numbagrad.mxnet.versions import current_version

__all__ = ["Optimizer", "create", "register"]


def has_old_formulas() -> bool:
    """2.0 rewrote all optimizers at once, so that one difference stands for the others."""
    return current_version().has_legacy_optimizers


def _in_dialect(value: Any, dialect: Dialect) -> Any:
    """`value` with no plain Arrays. A list stays the same object, since a user's optimizer may store into it."""
    if type(value) is list:
        value[:] = [_in_dialect(item, dialect) for item in value]
    elif type(value) is tuple:
        return tuple([_in_dialect(item, dialect) for item in value])
    return dialect.wrap(value) if type(value) is Array else value


def _in_dialect_of(weight: Array, state: State) -> State:
    return state if type(weight) is Array else _in_dialect(state, dialect_of([weight]))


def _adapted_creation(method: AnyFunction) -> AnyFunction:
    @functools.wraps(method)
    def create_state(self: Optimizer, index: Hashable, weight: Array) -> State:
        with pause():
            return method(self, index, _in_dialect(weight, dialect_of([weight])))

    return create_state


def _adapted_update(method: AnyFunction) -> AnyFunction:
    """However it is called, `method` gets the parameters one by one: singly as in 1.9, or in lists as in 2.0."""
    signature = inspect.signature(method)
    first = [*signature.parameters, None][1]

    @functools.wraps(method)
    def update(self: Optimizer, *arguments: Any, **options: Any) -> None:
        call = signature.bind(self, *arguments, **options)
        takes_lists = first != "index" and (first == "indices" or method.__name__.endswith("step") or not self._is_old)
        with pause():
            for index, *arrays in zip(*listed(*call.args[1:5]), strict=True):
                one = index, *_in_dialect(tuple(arrays), dialect_of(arrays))
                method(self, *([[each] for each in one] if takes_lists else one), *call.args[5:], **call.kwargs)

    return update


_UPDATES = ("update", "update_multi_precision", "step", "fused_step")
_ADAPTERS = dict.fromkeys(_UPDATES, _adapted_update) | dict.fromkeys(
    ("create_state", "create_state_multi_precision"), _adapted_creation
)


class Optimizer(native.Optimizer):
    """A subclass defines `create_state`, and either `update` as in 1.9, or `step` or `fused_step` as in 2.0."""

    opt_registry: ClassVar[Mapping[str, type]]
    _decayed_endings: ClassVar[tuple[str, ...]] = "_weight", "_gamma"
    _is_custom = allow_np_array = False
    sym_info: tuple[Any, ...] = ()  # the attributes and the arguments of `sym`

    def __init_subclass__(cls) -> None:
        for name, adapt in _ADAPTERS.items():
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, adapt(method))
        cls._is_custom = any(cls._overrides(name) for name in ("update", "step", "fused_step"))

    @classmethod
    def _overrides(cls, name: str) -> bool:
        return getattr(cls, name) is not getattr(Optimizer, name)

    def __init__(
        self,
        *arguments: Any,
        sym: Any = None,
        aggregate_num: int | None = None,
        use_fused_step: bool | None = None,
        lazy_update: bool = False,
        **options: Any,
    ) -> None:
        self.sym_info = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self._is_old, self.allow_np_array = has_old_formulas(), modes.np_array
        self.aggregate_num = (0 if self._is_old else 1) if aggregate_num is None else aggregate_num
        self.use_fused_step, self.lazy_update = use_fused_step, lazy_update
        scheduled = getattr(options.get("lr_scheduler"), "base_lr", None)
        super().__init__(*arguments, **options)
        if scheduled != getattr(self.lr_scheduler, "base_lr", None):
            logging.getLogger(__name__).warning(
                "the optimizer's learning_rate %s replaces its scheduler's base_lr %s", self.lr, scheduled
            )
        self._all_index_update_counts = {0: self._index_update_count}

    @staticmethod
    def register(klass: type) -> type:
        return registry.register(klass)

    @staticmethod
    def create_optimizer(name: Any, **kwargs: Any) -> Optimizer:
        return registry.create(name, **kwargs)

    def _factors_in_symbol(self, attribute: str) -> dict[str, float]:
        attrs, names = self.sym_info or ({}, ())
        return {name: float(attrs[name][attribute]) for name in names if attribute in attrs.get(name, ())}

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """These override the factors that the variables of `sym` have."""
        super().set_lr_mult({**self._factors_in_symbol("__lr_mult__"), **args_lr_mult})

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """In 1.9, of the parameters that `param_idx2name` names, only weights and gammas decay by default."""
        exempt = [name for name in self.idx2name.values() if self._is_old and not name.endswith(self._decayed_endings)]
        super().set_wd_mult({**dict.fromkeys(exempt, 0.0), **self._factors_in_symbol("__wd_mult__"), **args_wd_mult})

    def _get_lr(self, index: Hashable) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Hashable) -> float:
        return self._get_wds([index])[0]

    def _rates(self, indices: Sequence[Hashable]) -> tuple[list[float], list[float]]:
        if self._overrides("_get_lr") or self._overrides("_get_wd"):
            return [float(self._get_lr(each)) for each in indices], [float(self._get_wd(each)) for each in indices]
        return super()._rates(indices)

    def _set_current_context(self, device_id: int) -> None:
        """Each device's copy of a parameter has its own count of updates."""
        self._index_update_count = self._all_index_update_counts.setdefault(device_id, {})

    _set_current_device = _set_current_context

    def create_state(self, index: Hashable, weight: Array) -> State:
        return _in_dialect_of(weight, super().create_state(index, detached(weight)))

    def create_state_multi_precision(self, index: Hashable, weight: Array) -> State:
        return _in_dialect_of(weight, super().create_state_multi_precision(index, weight))

    def step(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        super().update(indices, weights, grads, states)

    fused_step = step

    def update(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        is_fused = not self._overrides("step") if self.use_fused_step is None else self.use_fused_step
        (self.fused_step if is_fused else self.step)(indices, weights, grads, states)

    def update_multi_precision(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        if not self._is_custom:
            super().update_multi_precision(indices, weights, grads, states)
            return
        with pause():
            for index, weight, grad, state in zip(*listed(indices, weights, grads, states), strict=True):
                if self._has_master(weight):
                    master, state = self._master_and_state(state)
                    ops.assign(detached(master), following(detached(master), detached(weight)))
                    self.update(index, master, ops.astype(detached(grad), dtypes.float32), state)
                    ops.assign(detached(weight), detached(master))
                else:
                    self.update(index, weight, grad, state)


registry = Registry(Optimizer, "optimizer")
Optimizer.opt_registry = registry.classes
create, register = Optimizer.create_optimizer, Optimizer.register
