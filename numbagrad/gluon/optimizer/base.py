"""All that optimizers have in common: rates, decay, clipping, counts and master weights."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal
from weakref import WeakValueDictionary

import numpy as np

from numbagrad import ops
from numbagrad.base import dtypes, trees
from numbagrad.base.deferred import Deferred, NeedsValue
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing
from numbagrad.gluon.optimizer import fusing
from numbagrad.gluon.optimizer.fusing import Coefficients, ParameterUpdate, State, detached, is_half, working_dtype
from numbagrad.gluon.optimizer.misspellings import unknown_settings_error
from numbagrad.gluon.parameter import Parameter
from numbagrad.gluon.registry import Registry
from numbagrad.graph import effects

Decay = Literal["after clipping", "before clipping", "by the rule"]

_made_in_traces: WeakValueDictionary[int, Optimizer] = WeakValueDictionary()  # by `id`


class _Changing:
    """An attribute that changes from step to step, and that a compiled function therefore reads on each run."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Optimizer | None, owner: type | None = None) -> Any:
        if optimizer is None:
            return self
        if self._name not in (values := vars(optimizer)):
            raise AttributeError(self._name)
        if not optimizer._is_captured():
            return values[self._name]
        return Deferred(self._kind, self._kind, (effects.current(self._name, lambda: values[self._name]),))

    def __set__(self, optimizer: Optimizer, value: Any) -> None:
        vars(optimizer)[self._name] = value


class Optimizer:
    """Updates weights in place from their gradients, which it leaves as they are.

    A gradient is multiplied by `rescale_grad`, clipped to ±`clip_gradient`, and given `wd` times the weight.
    `lr_scheduler` maps the number of updates to the rate; an explicit `learning_rate` replaces its `base_lr`.
    With `multi_precision`, float16 and bfloat16 weights are rounded from float32 copies that take the updates,
    and that follow whatever else changes the weights.

    A subclass defines `rule`, and `create_state` and `coefficients` if it needs them.
    """

    default_rate = 0.01
    _decay: Decay = "after clipping"  # when the weight decay is added to the gradient
    _master_is_first = True  # in the pair of a master copy and its state
    lr, num_update = _Changing(float), _Changing(int)

    def __init__(
        self,
        *,
        learning_rate: float | None = None,
        lr_scheduler: Callable[[int], float] | None = None,
        wd: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float | None = None,
        multi_precision: bool = False,
        begin_num_update: int = 0,
        param_dict: Mapping[Any, Parameter] | None = None,
        param_idx2name: Mapping[Any, str] | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise unknown_settings_error(type(self), list(unknown))
        if lr_scheduler is not None and not callable(lr_scheduler):
            raise TypeError(f"lr_scheduler must be a function of the number of updates, got {lr_scheduler!r}")
        if learning_rate is not None and hasattr(lr_scheduler, "base_lr"):
            lr_scheduler.base_lr = learning_rate  # type: ignore[union-attr]
        self.lr, self.lr_scheduler = self.default_rate if learning_rate is None else learning_rate, lr_scheduler
        self.wd, self.rescale_grad, self.clip_gradient = wd, rescale_grad, clip_gradient
        self.multi_precision = multi_precision
        self.begin_num_update = self.num_update = begin_num_update
        self.param_dict, self.idx2name = param_dict or {}, dict(param_idx2name or {})
        self._index_update_count: dict[Hashable, int] = {}
        self.set_lr_mult({})
        self.set_wd_mult({})

    # Within a compiled function

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_captured():
            raise NeedsValue(f"it sets an optimizer's {name}")
        if is_tracing():
            _made_in_traces[id(self)] = self
        super().__setattr__(name, value)

    def _is_captured(self) -> bool:
        """Whether a trace is under way that this comes from outside of. The copy that `rule` sees has no counts."""
        return is_tracing() and "_index_update_count" in vars(self) and id(self) not in _made_in_traces

    def _check_outlives_trace(self) -> None:
        if not self._is_captured():  # each call must then start with a new one
            raise NeedsValue("it runs an optimizer that was made in a compiled function")

    # What a subclass defines

    def create_state(self, index: Hashable, weight: Array) -> State:
        """What `rule` carries from step to step for this weight: None, an array, or nested tuples of those."""
        return None

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        """Floats and flags for the `t`th update of a parameter, worked out in Python. `lr` is its own rate."""
        return {"lr": lr}

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        """The new weight and state. `step` has `wd` and the coefficients as attributes.

        It is compiled, with half precision widened to float32. Of `self`, it sees the attributes that are numbers,
        arrays, strings, flags or None. Arithmetic on numbers is free; to branch on one, make a flag in `coefficients`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define how to update a weight")

    # Rates and counts

    @property
    def learning_rate(self) -> float:
        """The rate at present: the scheduler's, or else the one that was given, or else the class's `default_rate`."""
        if self._is_captured():
            return effects.current("learning_rate", self._scheduled_rate)
        return self._scheduled_rate()

    def _scheduled_rate(self) -> float:
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        """Use `lr` from the next update on. It is an error if there is a scheduler."""
        if self.lr_scheduler is not None:
            raise UserWarning("the learning rate comes from lr_scheduler, and cannot be set")
        if self._is_captured():
            effects.on_each_run("set_learning_rate", Optimizer.set_learning_rate, self, lr)
        else:
            self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Factors of the rate, by index or by name, for parameters that are not in `param_dict`."""
        self.lr_mult = dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Factors of the weight decay, by index or by name, for parameters that are not in `param_dict`."""
        self.wd_mult = dict(args_wd_mult)

    def _scaled(self, value: float, factor: str, indices: Iterable[Hashable]) -> list[float]:
        value, parameters, factors = float(value), self.param_dict, getattr(self, factor)
        return [
            value * float(getattr(parameters[index], factor))
            if index in parameters
            else value * float(factors.get(index, factors.get(self.idx2name.get(index), 1.0)))
            for index in indices
        ]

    def _get_lrs(self, indices: Iterable[Hashable]) -> list[float]:
        """Each parameter's learning rate."""
        return self._scaled(self.learning_rate, "lr_mult", indices)

    def _get_wds(self, indices: Iterable[Hashable]) -> list[float]:
        """Each parameter's weight decay."""
        return self._scaled(self.wd, "wd_mult", indices)

    def _rates(self, indices: Sequence[Hashable]) -> tuple[list[float], list[float]]:
        """The learning rates and weight decays that an update uses."""
        return self._get_lrs(indices), self._get_wds(indices)

    def _update_count(self, index: Any) -> None:
        if is_tracing():
            raise NeedsValue("it runs an optimizer's own update, whose counts change in Python")
        counts, greatest = self._index_update_count, self.num_update
        for each in index if isinstance(index, list | tuple) else [index]:
            count = counts[each] = counts.get(each, self.begin_num_update) + 1
            if count > greatest:
                self.num_update = greatest = count

    # Updating

    def _has_master(self, weight: Array) -> bool:
        """Whether a float32 copy of `weight` takes its updates."""
        return self.multi_precision and is_half(weight)

    def create_state_multi_precision(self, index: Hashable, weight: Array) -> State:
        """The state for `update_multi_precision`. Where there is a master copy, it is `(master, its state)`."""
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = ops.astype(detached(weight), dtypes.float32)
        state = self.create_state(index, master)
        return (master, state) if self._master_is_first else (state, master)

    def _master_and_state(self, pair: State) -> tuple[Array, State]:
        """The parts of what `create_state_multi_precision` gave for a weight with a master copy."""
        first, second = pair
        return (first, second) if self._master_is_first else (second, first)

    def update(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """One step, given one of each argument or lists of them. The states are from `create_state`."""
        self._update(*listed(indices, weights, grads, states), with_masters=False)

    def update_multi_precision(self, indices: Any, weights: Any, grads: Any, states: Any) -> None:
        """As `update`, with states from `create_state_multi_precision`."""
        self._update(*listed(indices, weights, grads, states), with_masters=self.multi_precision)

    def _update(self, indices: Any, weights: Any, grads: Any, states: Any, *, with_masters: bool) -> None:
        if is_tracing():
            self._check_outlives_trace()
            update = partial(self._update, with_masters=with_masters)
            written = [x for x in trees.flatten((weights, states))[0] if isinstance(x, Array)]
            effects.on_each_run("Optimizer.update", update, indices, weights, grads, states, writes=written)
            return
        self._update_count(indices)
        limit = float(self.clip_gradient) if self.clip_gradient is not None and self.clip_gradient > 0 else None
        counts, updates = self._index_update_count, []
        for index, weight, grad, state, lr, wd in zip(
            indices, weights, grads, states, *self._rates(indices), strict=True
        ):
            coefficients = self.coefficients(lr, counts[index], index)
            coefficients["wd"], coefficients["limit"] = wd, limit
            if with_masters and is_half(weight):
                master, state = self._master_and_state(detached(state))
                updates.append(ParameterUpdate(master, detached(grad), state, coefficients, detached(weight)))
            else:
                updates.append(ParameterUpdate(detached(weight), detached(grad), detached(state), coefficients))
        fusing.run(self, updates, masters_follow=True)

    def _apply(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        """`rule`, from the gradient as it is stored."""
        return self.rule(weight, self._prepared(weight, grad, step), state, step)

    def _prepared(self, weight: Array, grad: Array, step: Coefficients) -> Array:
        """The gradient rescaled, clipped, and with the weight decay unless the rule adds that."""
        grad = grad * self.rescale_grad
        if self._decay == "before clipping":
            grad = grad + step.wd * weight
        if step.limit is not None:
            grad = ops.clip(grad, -step.limit, step.limit)
        return grad + step.wd * weight if self._decay == "after clipping" else grad

    # Stopping and resuming

    def _kind(self) -> str:
        scheduler = "no scheduler" if self.lr_scheduler is None else type(self.lr_scheduler).__name__
        return f"{type(self).__name__} with {scheduler}"

    def progress(self) -> dict[str, Any]:
        """What a resumed run needs besides weights and states, fit for JSON: counts, settings, the scheduler's."""
        return {
            "kind": self._kind(),
            "settings": _plain_attributes(self),
            "scheduler": _plain_attributes(self.lr_scheduler),
            "counts": [[_plain(index), _plain(count)] for index, count in self._index_update_count.items()],
        }

    def _check_kind(self, progress: Mapping[str, Any]) -> None:
        if progress["kind"] != self._kind():
            raise ValueError(f"{self._kind()} cannot resume a run of {progress['kind']}")

    def resume(self, progress: Mapping[str, Any]) -> None:
        """Continue from `progress()` of an optimizer of this class, with a scheduler of the same kind."""
        self._check_kind(progress)
        vars(self).update(progress["settings"])
        if progress["scheduler"]:
            vars(self.lr_scheduler).update(progress["scheduler"])
        self._index_update_count.clear()
        self._index_update_count.update(progress["counts"])


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _plain_attributes(owner: object) -> dict[str, Any]:
    attributes = {name: _plain(value) for name, value in getattr(owner, "__dict__", {}).items()}
    return {name: value for name, value in attributes.items() if isinstance(value, float | int | str | None)}


def listed(indices: Any, *others: Any) -> tuple[Sequence[Any], ...]:
    """The arguments of an update as lists of one length, whether they were given as those or singly."""
    if not isinstance(indices, list | tuple):
        return tuple([each] for each in (indices, *others))
    if not all(isinstance(each, list | tuple) and len(each) == len(indices) for each in others):
        raise ValueError(f"expected lists of {len(indices)} weights, gradients and states, one for each index")
    return indices, *others


def state_like(weight: Array) -> Array:
    """A fresh state. For half precision it is float32, since small squares would vanish in float16."""
    return ops.zeros(weight.shape, working_dtype(weight), device=weight._layout.spec.device)


def blend(average: Array, value: Array, decay: float) -> Array:
    """The next exponential moving average."""
    return decay * average + (1 - decay) * value


registry = Registry(Optimizer, "optimizer")
create, register = registry.create, registry.register
