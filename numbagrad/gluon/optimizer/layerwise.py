"""Optimizers for large batches, which scale each parameter's step by the ratio of two norms."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.optimizer.adam import TwoMoments
from numbagrad.gluon.optimizer.base import register, state_like
from numbagrad.gluon.optimizer.fusing import Coefficients, State
from numbagrad.gluon.optimizer.sgd import SGD

__all__ = ["LAMB", "LANS", "LARS", "LBSGD"]

_WARM_UP_POWERS = {"linear": 1, "power2": 2, "sqrt": 0.5}


def _norm(x: Array) -> Array:
    return ops.sqrt(ops.sum(x * x))


def _unless_degenerate(ratio: Array, weight_norm: Array, other_norm: Array) -> Array:
    return ops.where((weight_norm > 0) & (other_norm > 0), ratio, 1)


def lars_ratio(weight_norm: Array, grad_norm: Array, wd: Any, eta: float, epsilon: float) -> Array:
    return _unless_degenerate(eta * weight_norm / (grad_norm + wd * weight_norm + epsilon), weight_norm, grad_norm)


@register
class LARS(SGD):
    """SGD at the rate `lr * eta * |weight| / (|grad| + wd * |weight| + epsilon)`.

    Parameters whose names in `param_idx2name` end in "bias", "beta" or "gamma" keep the rate `lr`.
    """

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.0,
        eta: float = 0.001,
        epsilon: float = 1e-8,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, momentum, **options)
        self.eta, self.epsilon = eta, epsilon

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        is_exempt = str(self.idx2name.get(index, index)).endswith(("bias", "beta", "gamma"))
        return super().coefficients(lr, t, index) | {"is_exempt": is_exempt}

    def _apply(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        if not step.is_exempt:
            step.lr *= lars_ratio(_norm(weight), _norm(grad) * abs(self.rescale_grad), step.wd, self.eta, self.epsilon)
        return super()._apply(weight, grad, state, step)


@register
class LBSGD(SGD):
    """SGD on the mean of every `batch_scale` gradients, at a rate that warms up to `batch_scale` times `lr`.

    `warmup_strategy` is "linear", "power2" or "sqrt"; or "lars", which takes the factor from norms instead.
    """

    default_rate = 0.01

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.0,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        **options: Any,
    ) -> None:
        if warmup_strategy not in (*_WARM_UP_POWERS, "lars"):
            raise ValueError(f"warmup_strategy must be 'linear', 'power2', 'sqrt' or 'lars', got {warmup_strategy!r}")
        if batch_scale < 1:
            raise ValueError(f"batch_scale must be at least 1, got {batch_scale}")
        super().__init__(learning_rate, momentum, **options)
        self.warmup_strategy, self.warmup_epochs, self.batch_scale = warmup_strategy, warmup_epochs, batch_scale
        self.updates_per_epoch, self.init_updates = updates_per_epoch, begin_epoch * updates_per_epoch

    def create_state(self, index: Hashable, weight: Array) -> State:
        return super().create_state(index, weight), state_like(weight)

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        seen, warm_up = self.init_updates + t - self.begin_num_update, self.warmup_epochs * self.updates_per_epoch
        if self.warmup_strategy != "lars":
            done = 1 if seen >= warm_up else (seen / warm_up) ** _WARM_UP_POWERS[self.warmup_strategy]
            lr *= 1 + (self.batch_scale - 1) * done
        return super().coefficients(lr, t, index) | {"is_due": seen % self.batch_scale == 0}

    def _apply(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        velocity, total = state[0], state[1] + grad
        if not step.is_due:
            return weight, (velocity, total)
        grad = total / self.batch_scale
        if self.warmup_strategy == "lars":
            squares = ops.sum(weight * weight)
            step.lr *= ops.clip(ops.sqrt(squares / (ops.sum(grad * grad) + step.wd * squares + 1e-18)), 0.01, 100)
        weight, velocity = super()._apply(weight, grad, velocity, step)
        return weight, (velocity, ops.zeros_like(total))


@register
class LAMB(TwoMoments):
    """Adam's direction with weight decay, scaled to `lr` times the weight's norm, which the bounds limit."""

    default_epsilon = 1e-6
    _decay = "by the rule"

    def __init__(
        self,
        *arguments: Any,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self.lower_bound, self.upper_bound, self.bias_correction = lower_bound, upper_bound, bias_correction

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        first, second = self._biases(t) if self.bias_correction else (1.0, 1.0)
        return {"lr": lr, "first_bias": first, "second_bias": second}

    def _direction(self, weight: Array, mean: Array, variance: Array, step: Coefficients) -> Array:
        """Adam's update, with the weight decay."""
        return mean / (ops.sqrt(variance / step.second_bias) + self.epsilon) + step.wd * weight

    def _trust(self, weight_norm: Array, direction_norm: Array) -> Array:
        """The trust ratio, which scales the rate."""
        bounded = ops.clip(weight_norm, self.lower_bound, self.upper_bound)
        return _unless_degenerate(bounded / direction_norm, bounded, direction_norm)

    def _change(self, weight: Array, mean: Array, variance: Array, step: Coefficients) -> Array:
        direction = self._direction(weight, mean, variance, step)
        return step.lr * self._trust(_norm(weight), _norm(direction)) * direction

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        mean, variance = self._moments(grad, state)
        return weight - self._change(weight, mean / step.first_bias, variance, step), (mean, variance)


@register
class LANS(LAMB):
    """LAMB on gradients of unit norm, with Nesterov's momentum."""

    def _apply(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        norm = _norm(grad) * abs(self.rescale_grad)
        return super()._apply(weight, grad / ops.where(norm > 0, norm, 1), state, step)

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        mean, variance = self._moments(grad, state)
        by_mean, by_grad = (self._change(weight, each, variance, step) for each in (mean / step.first_bias, grad))
        return weight - (self.beta1 * by_mean + (1 - self.beta1) * by_grad), (mean, variance)
