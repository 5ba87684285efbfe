"""Trainer: sums the gradients over devices and workers, and has an optimizer apply them."""

from __future__ import annotations

import json
import os
import pickle
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from numbagrad import ops, random
from numbagrad.autograd.imperative import grad_buffer
from numbagrad.autograd.tape import Mode
from numbagrad.base import trees
from numbagrad.base.deferred import NeedsValue
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing
from numbagrad.gluon import distributed, optimizer as optimizers
from numbagrad.gluon.parameter import Parameter, learned_arrays
from numbagrad.gluon.scaling import LossScale
from numbagrad.graph import effects
from numbagrad.io.files import PathLike, load, save

_PROGRESS, _VERSION = "numbagrad.trainer", 1  # the entry of a state file that holds JSON


class Trainer:
    """Updates `params`, a dict or a list, with an optimizer or with its name and `optimizer_params`.

    `kvstore="dist_sync"` sums the gradients of all MPI ranks. `loss_scale` is a number or "dynamic":
    see `scale_loss`.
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
        self._optimizer.param_dict = dict(enumerate(self._params))
        self._rescale = self._optimizer.rescale_grad
        self._states: dict[int, tuple[Any, Any]] = {}  # the weight's spec, and the optimizer's state for it
        self._stored: dict[int, list[Array]] = {}  # loaded, for parameters that are still to get their shapes
        self._scale = None if loss_scale is None else LossScale(loss_scale)
        self._reduced: list[int] | None = None  # after `allreduce_grads`, the parameters that have gradients
        self._replicas = distributed.replicas_for(kvstore, self._params)

    @property
    def optimizer(self) -> Any:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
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
        with Mode(False, None):
            if self._reduced is None:
                gradients = self._summed_gradients()
            else:
                gradients = {index: grad_buffer(self._weight(index)) for index in self._reduced}
            if not ignore_stale_grad:
                self._check_none_stale(gradients)
            self._optimizer.rescale_grad = self._rescale / float(batch_size) / self.loss_scale
            if gradients and (self._scale is None or self._scale.accepts(list(gradients.values()))):
                self._apply(gradients)
        self._reduced = None
        for parameter in self._params:
            parameter._mark_gradients_used()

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
        with Mode(False, None):
            gradients = self._summed_gradients() if self._reduced is None else {}
            for index, total in gradients.items():
                for device, x in self._params[index]._arrays.items():
                    ops.assign(grad_buffer(x), ops.asarray(total, device=device))
        self._reduced = self._reduced or list(gradients)

    def _weight(self, index: int) -> Array:
        return next(iter(self._params[index]._arrays.values()))

    def _summed_gradients(self) -> dict[int, Array]:
        """On each parameter's first device. Stale ones count as zero, and a parameter with only such is left out."""
        gradients: dict[int, Array] = {}
        for index, parameter in enumerate(self._params):
            for x in parameter._arrays.values() if parameter._grad_req != "null" else ():
                if parameter._has_fresh_gradient(x):
                    gradient = grad_buffer(x)
                    if len(parameter._arrays) > 1:
                        gradient = ops.asarray(gradient, device=self._weight(index).device)
                    gradients[index] = ops.accumulate(gradients[index], gradient) if index in gradients else gradient
        return gradients if self._replicas is None else self._replicas.sum_gradients(gradients)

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
            earlier = _arrays_in(state) if spec is not None and spec.dtype is weight._layout.dtype else None
            state = self._optimizer.create_state_multi_precision(index, weight)
            if (values := self._stored.pop(index, earlier)) is not None:
                _restore_state(state, values)
            self._states[index] = weight._layout.spec, state
        return state

    # Stopping and resuming

    def save_states(self, fname: PathLike) -> None:
        """Write all but the parameters that the next steps depend on: moments, master weights, counts, scales."""
        if is_tracing():
            raise NeedsValue("it calls Trainer.save_states")
        states = self._stored | {index: _arrays_in(state) for index, (_, state) in self._states.items()}
        progress = {
            "version": _VERSION,
            "optimizer": type(self._optimizer).__name__,
            "parameters": len(self._params),
            "arrays": {index: len(arrays) for index, arrays in states.items()},
            "progress": self._optimizer.progress(),
            "loss_scale": self._scale and self._scale.progress(),
            "random": random.get_state(),
        }
        arrays = {f"{index}.{k}": x for index, each in states.items() for k, x in enumerate(each)}
        save(fname, {_PROGRESS: np.frombuffer(json.dumps(progress).encode(), np.uint8), **arrays})

    def load_states(self, fname: PathLike, *, restore_random: bool = True) -> None:
        """Go on from `save_states`, with the same parameters and kind of optimizer.

        In a single process, the random numbers of dropout and shuffling go on from there too.
        """
        if is_tracing():
            raise NeedsValue("it calls Trainer.load_states")
        try:
            progress, stored = self._read_states(fname)
        except (LookupError, TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"cannot resume from {os.fsdecode(fname)!r}: {error}") from None
        self._optimizer.resume(progress["progress"])
        self._states, self._stored = {}, stored
        if self._scale is not None and progress["loss_scale"]:
            self._scale.resume(progress["loss_scale"])
        if restore_random and self._replicas is None:
            random.set_state(progress["random"])

    def _read_states(self, path: PathLike) -> tuple[dict[str, Any], dict[int, list[Array]]]:
        with open(path, "rb") as file:
            if file.read(1) == pickle.PROTO and b"{" not in file.read(8):
                raise ValueError("it is a pickle, as MXNet writes; those run code when read, and are not loaded")
        arrays = load(path)
        if not isinstance(arrays, dict) or _PROGRESS not in arrays:
            raise ValueError("it was not written by save_states")
        progress = json.loads(arrays[_PROGRESS].asnumpy().tobytes())
        if progress["version"] != _VERSION:
            raise ValueError(f"it has version {progress['version']}, and this numbagrad reads version {_VERSION}")
        if not _is_well_formed(progress):
            raise ValueError("its record of the progress is damaged")
        saved, own = (
            (progress["optimizer"], progress["parameters"]),
            (type(self._optimizer).__name__, len(self._params)),
        )
        if saved != own:
            raise ValueError("it is for {} on {} parameters, but this is {} on {}".format(*saved, *own))
        self._optimizer._check_kind(progress["progress"])
        stored = {int(index): [arrays[f"{index}.{k}"] for k in range(n)] for index, n in progress["arrays"].items()}
        for index, values in stored.items():
            if self._params[index]._arrays:
                weight = ops.stop_gradient(self._weight(index))
                _restore_state(self._optimizer.create_state_multi_precision(index, weight), values)
        return progress, stored


def _is_well_formed(progress: Any) -> bool:
    """Asked before anything changes, so that a damaged file leaves the trainer as it was."""
    match progress:
        case {
            "arrays": dict(),
            "progress": {"settings": dict(), "scheduler": dict(), "counts": list(counts)},
            "loss_scale": None | [int() | float(), int()],
            "random": int(state),
        }:
            return 0 <= state < 1 << 53 and all(isinstance(count, int) for count in dict(counts).values())
    return False


def _arrays_in(state: Any) -> list[Array]:
    return [ops.asarray(leaf) for leaf in trees.flatten(state)[0] if isinstance(leaf, Array)]


def _restore_state(state: Any, values: Sequence[Array]) -> None:
    arrays = _arrays_in(state)
    needed, given = ([(x.shape, x.dtype.name) for x in each] for each in (arrays, values))
    if needed != given:
        raise ValueError(f"the optimizer needs the state {needed} for a parameter, but the saved one is {given}")
    for x, value in zip(arrays, values, strict=True):
        ops.assign(x, ops.asarray(value, device=x.device))
