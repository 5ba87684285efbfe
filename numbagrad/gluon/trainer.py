"""Trainer: sums the gradients over devices and workers, and has an optimizer apply them."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable, Mapping
from itertools import compress
from typing import Any

import numpy as np

from numbagrad import ops, random
from numbagrad.autograd.freshness import any_reached, are_fresh, note_used, status_of
from numbagrad.autograd.imperative import grad_buffer
from numbagrad.autograd.tape import Mode
from numbagrad.base.deferred import NeedsValue
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing
from numbagrad.gluon import distributed, optimizer as optimizers
from numbagrad.gluon.parameter import Parameter, learned_arrays
from numbagrad.gluon.scaling import LossScale
from numbagrad.gluon.trainer_states import FlatState, read_states, state_for, write_states
from numbagrad.graph import effects
from numbagrad.io.errors import as_value_error
from numbagrad.io.files import PathLike

_Held = list[tuple[Array, int]]  # the `grad` array on each device, with the number of its parameter


def _note_used(held: _Held, applied: Container[int]) -> None:
    for gradient, index in held:
        note_used(gradient, index in applied)


class Trainer:
    """Updates parameters from their gradients, with an optimizer.

    Args:
        params: A dict or a list of Parameters, usually `net.collect_params()`.
        optimizer: An `optimizer.Optimizer`, or the name of one, such as "sgd" or "adam".
        optimizer_params: The settings of an optimizer that is given by name.
        kvstore: With "dist_sync", the gradients of all MPI ranks are summed.
        loss_scale: A number or "dynamic", for training in float16: see `scale_loss`.

    Examples:
        >>> weight = ng.gluon.Parameter(shape=(2,), init="ones")
        >>> weight.initialize()
        >>> trainer = ng.gluon.Trainer([weight], "sgd", {"learning_rate": 0.25})
        >>> with ng.autograd.record():
        ...     loss = (weight.data() * weight.data()).sum()
        >>> loss.backward()
        >>> trainer.step(batch_size=1)
        >>> weight.data().tolist()
        [0.5, 0.5]
    """

    _optimizers: Any = optimizers  # where names are looked up

    def __init__(
        self,
        params: Mapping[str, Parameter] | Iterable[Parameter],
        optimizer: Any,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        *,
        loss_scale: float | str | None = None,
    ) -> None:
        listed = list(params.values() if isinstance(params, Mapping) else params)
        if others := [each for each in listed if not isinstance(each, Parameter)]:
            raise TypeError(f"Trainer takes Parameters, as collect_params() gives; got {type(others[0]).__name__}")
        if optimizer_params and not isinstance(optimizer, str):
            raise ValueError("Trainer: optimizer_params go with an optimizer's name, not with an instance")
        self._params = list(dict.fromkeys(listed))
        is_name = isinstance(optimizer, str)
        self._optimizer = self._optimizers.create(optimizer, **(optimizer_params or {})) if is_name else optimizer
        self._optimizer.param_dict = self._by_index = dict(enumerate(self._params))
        self._states: dict[int, tuple[Any, Any]] = {}  # the weight's spec, and the optimizer's state for it
        self._stored: dict[int, FlatState] = {}  # loaded, until the next step, by which all shapes are known
        self._scale = None if loss_scale is None else LossScale(loss_scale)
        self._reduced: dict[int, Array] | None = None  # after `allreduce_grads`, the `grad` arrays that hold its sums
        self._replicas = distributed.replicas_for(kvstore, self._params)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_rescale" in state:  # release 0.1 left the optimizer's own divided by the last batch size
            state["_optimizer"].rescale_grad = state.pop("_rescale")
            state["_stored"] = {index: FlatState(arrays, None) for index, arrays in state["_stored"].items()}
        vars(self).update(state, _reduced=None, _by_index=dict(enumerate(state["_params"])))

    @property
    def optimizer(self) -> Any:
        """The Optimizer that makes the updates."""
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        """The optimizer's rate at present, which is its scheduler's if it has one."""
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Use `lr` from the next step on. It is an error if the optimizer has a scheduler."""
        self._optimizer.set_learning_rate(lr)

    @property
    def loss_scale(self) -> float:
        """What `scale_loss` multiplies by at present."""
        return 1.0 if self._scale is None else self._scale.current_factor()

    def scale_loss(self, loss: Any) -> Any:
        """`loss * loss_scale`, so that float16 gradients do not underflow. Call it while recording.

        The step divides again, and is skipped if a gradient is not finite. A "dynamic" scale then
        halves, and it doubles after 2,000 good steps.
        """
        return loss if self._scale is None else loss.astype(ops.result_type(loss, np.float32)) * self.loss_scale

    # Steps

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Apply the gradients, divided by `batch_size`, which counts the samples of all devices and ranks.

        A parameter that no backward pass has reached since the last step is an error, unless
        `ignore_stale_grad` lets it keep its value.
        """
        if is_tracing():
            self._step_on_each_run(batch_size, ignore_stale_grad)
            return
        if not batch_size > 0:
            raise ValueError(f"step: batch_size must be positive, got {batch_size}")
        held = self._held_gradients()
        with Mode(False, None):
            if (gradients := self._reduced_gradients(held)) is None:
                gradients = self._summed_gradients(held, zeros_count=not ignore_stale_grad)
            if not ignore_stale_grad:
                self._check_none_stale(gradients)
            optimizer, rescale = self._optimizer, self._optimizer.rescale_grad
            try:  # other Trainers may have this optimizer too, now or later
                optimizer.rescale_grad = rescale / float(batch_size) / self.loss_scale
                optimizer.param_dict = self._by_index
                if gradients and (self._scale is None or self._scale.accepts(list(gradients.values()))):
                    self._apply(gradients)
            finally:
                optimizer.rescale_grad = rescale
        self._reduced = None
        _note_used(held, gradients)

    update = step  # MXNet's name for the step after `allreduce_grads`

    def _step_on_each_run(self, *arguments: Any) -> None:
        """The optimizer's states are no operands, as nothing else in a trace can reach them."""
        self._optimizer._check_outlives_trace()
        weights = learned_arrays(self._params)
        gradients = map(grad_buffer, weights)
        effects.on_each_run("Trainer.step", Trainer.step, self, *arguments, reads=gradients, writes=weights)

    def allreduce_grads(self) -> None:
        """Replace each gradient by its sum over devices and ranks, to be clipped or read before the step."""
        if is_tracing():
            self._optimizer._check_outlives_trace()
            gradients_of_all = map(grad_buffer, learned_arrays(self._params))
            effects.on_each_run("Trainer.allreduce_grads", Trainer.allreduce_grads, self, writes=gradients_of_all)
            return
        held = self._held_gradients()
        is_spread = self._replicas is not None or any(len(each._arrays) > 1 for each in self._params)
        if not is_spread or self._reduced_gradients(held) is not None:
            return
        with Mode(False, None):
            totals = self._summed_gradients(held)
            holders = [(gradient, index) for gradient, index in held if index in totals]
            for gradient, index in holders:
                ops.assign(gradient, ops.asarray(totals[index], device=gradient.device))
        _note_used(held, totals)  # so that the sums are stale, if the step is skipped
        for gradient, _ in holders:
            status_of(gradient).is_total = True
        self._reduced = {index: grad_buffer(self._weight(index)) for index in totals}

    def _weight(self, index: int) -> Array:
        return next(iter(self._params[index]._arrays.values()))

    def _held_gradients(self) -> _Held:
        return [(gradient, index) for index, each in enumerate(self._params) for gradient in each._gradients()]

    def _reduced_gradients(self, held: _Held) -> dict[int, Array] | None:
        """What `allreduce_grads` has left, unless new gradients have come since. A frozen or cast one has lost it."""
        if self._reduced is None or any_reached(gradient for gradient, _ in held):
            return None
        return {index: gradient for gradient, index in held if self._reduced.get(index) is gradient}

    def _summed_gradients(self, held: _Held, zeros_count: bool = True) -> dict[int, Array]:
        """On each parameter's first device. Stale ones count as zero, and a parameter with only such is left out."""
        totals: dict[int, Array] = {}
        for gradient, index in compress(held, are_fresh([gradient for gradient, _ in held], zeros_count)):
            if self._reduced is not None and status_of(gradient).is_total:
                raise RuntimeError(
                    f"the gradient of parameter {self._params[index].name!r} holds a sum from allreduce_grads, which "
                    "would count again; call allreduce_grads after the last backward pass, or zero_grad to start anew"
                )
            if len(self._params[index]._arrays) > 1:
                gradient = ops.asarray(gradient, device=self._weight(index).device)
            totals[index] = ops.accumulate(totals[index], gradient) if index in totals else gradient
        return totals if self._replicas is None else self._replicas.sum_gradients(totals)

    def _check_none_stale(self, gradients: Mapping[int, Array]) -> None:
        for index, parameter in enumerate(self._params):
            if index not in gradients and parameter._grad_req != "null":
                parameter._all()  # the better error, if it has no values
                raise UserWarning(
                    f"the gradient of parameter {parameter.name!r} is stale: no backward pass has reached it since "
                    "the last step. If only a part of the model was to be used, pass ignore_stale_grad=True"
                )

    def _apply(self, gradients: Mapping[int, Array]) -> None:
        """Update the parameters of these numbers, in this order."""
        weights = [ops.stop_gradient(self._weight(index)) for index in gradients]
        states = [self._state(index, weight) for index, weight in zip(gradients, weights, strict=True)]
        self._optimizer.update_multi_precision(list(gradients), weights, list(gradients.values()), states)
        for index, weight in zip(gradients, weights, strict=True):
            if len(self._params[index]._arrays) > 1:
                self._params[index].set_data(weight)

    def _state(self, index: int, weight: Array) -> Any:
        spec, state = self._states.get(index, (None, None))
        if spec is not weight._layout.spec:  # at first, and after a cast or a move
            earlier = self._stored.get(index) if spec is None else FlatState.of(state, self._optimizer, spec.dtype)
            state = state_for(self._optimizer, index, weight, earlier)
            self._states[index] = weight._layout.spec, state
            self._stored.pop(index, None)
        return state

    # Stopping and resuming

    def save_states(self, fname: PathLike) -> None:
        """Write all but the parameters that the next steps depend on: moments, master weights, counts, scales."""
        if is_tracing():
            raise NeedsValue("it calls Trainer.save_states")
        progress = {
            "optimizer": type(self._optimizer).__name__,
            "parameters": len(self._params),
            "progress": self._optimizer.progress(),
            "rescale_grad": float(self._optimizer.rescale_grad),
            "loss_scale": self._scale and self._scale.progress(),
            "random": random.get_state(),
        }
        states = {k: FlatState.of(state, self._optimizer, spec.dtype) for k, (spec, state) in self._states.items()}
        write_states(fname, progress, self._stored | states)

    def load_states(self, fname: PathLike, *, restore_random: bool = True) -> None:
        """Go on from `save_states`, with the same parameters and kind of optimizer.

        In a single process, the random numbers of dropout and shuffling go on from there too.
        """
        if is_tracing():
            raise NeedsValue("it calls Trainer.load_states")
        with as_value_error(f"cannot resume from {os.fsdecode(fname)!r}"):
            progress, stored = read_states(fname)
            self._check_can_resume(progress, stored)
        # Release 0.1 stored it only among the settings, where it was divided by the last batch size.
        rescale = progress.get("rescale_grad", self._optimizer.rescale_grad)
        self._optimizer.resume(progress["progress"])
        self._states, self._stored, self._optimizer.rescale_grad = {}, stored, rescale
        if self._scale is not None and progress["loss_scale"]:
            self._scale.resume(progress["loss_scale"])
        if restore_random and self._replicas is None:
            random.set_state(progress["random"])

    def _check_can_resume(self, progress: Mapping[str, Any], stored: Mapping[int, FlatState]) -> None:
        saved = progress["optimizer"], progress["parameters"]
        if saved != (own := (type(self._optimizer).__name__, len(self._params))):
            raise ValueError("it is for {} on {} parameters, but this is {} on {}".format(*saved, *own))
        self._optimizer._check_kind(progress["progress"])
        for index, values in stored.items():
            if self._params[index]._arrays:
                state_for(self._optimizer, index, ops.stop_gradient(self._weight(index)), values)
