"""Adam and its descendants, which keep moving averages of the gradient and of its size."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.optimizer.base import Optimizer, blend, register, state_like
from numbagrad.gluon.optimizer.fusing import Coefficients, State

__all__ = ["FTML", "AdaBelief", "Adam", "AdamW", "Adamax", "Nadam"]


class TwoMoments(Optimizer):
    """Its state is a mean that decays by `beta1`, and a measure of size that decays by `beta2`."""

    default_rate = 0.001
    default_betas = 0.9, 0.999
    default_epsilon = 1e-8

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        epsilon: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **options)
        self.beta1 = self.default_betas[0] if beta1 is None else beta1
        self.beta2 = self.default_betas[1] if beta2 is None else beta2
        self.epsilon = self.default_epsilon if epsilon is None else epsilon
        if not (0 <= self.beta1 < 1 and 0 <= self.beta2 < 1):
            raise ValueError(f"beta1 and beta2 must be at least 0 and below 1, got {self.beta1} and {self.beta2}")

    def create_state(self, index: Hashable, weight: Array) -> State:
        return state_like(weight), state_like(weight)

    def _biases(self, t: int) -> tuple[float, float]:
        """The fractions of their true values that the averages reach in `t` steps from zero."""
        return 1 - float(self.beta1) ** t, 1 - float(self.beta2) ** t

    def _moments(self, grad: Array, state: State) -> tuple[Array, Array]:
        """The next moving averages of the gradient and of its square."""
        mean, variance = state
        return blend(mean, grad, self.beta1), blend(variance, grad * grad, self.beta2)


@register
class Adam(TwoMoments):
    """`weight -= lr * mean / (sqrt(variance) + epsilon)`, with both corrections of bias included in `lr`."""

    def __init__(self, *arguments: Any, correct_bias: bool = True, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.correct_bias = correct_bias

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        first, second = self._biases(t) if self.correct_bias else (1, 1)
        return {"lr": lr * math.sqrt(second) / first}

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        mean, variance = self._moments(grad, state)
        return weight - step.lr * mean / (ops.sqrt(variance) + self.epsilon), (mean, variance)


@register
class AdamW(Adam):
    """Adam whose weight decay bypasses the moments. As in MXNet, the decay is scaled by the corrected rate."""

    default_epsilon = 1e-6
    _decay = "by the rule"

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        corrected = super().coefficients(lr, t, index)["lr"]
        return {"lr": corrected, "decay_rate": corrected}

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        return super().rule(weight - step.decay_rate * step.wd * weight, grad, state, step)


@register
class AdaBelief(Adam):
    """Adam over the variance of the gradient around its mean."""

    default_epsilon = 1e-6
    _decay = "before clipping"

    def _moments(self, grad: Array, state: State) -> tuple[Array, Array]:
        mean = blend(state[0], grad, self.beta1)
        return mean, blend(state[1], ops.square(grad - mean), self.beta2) + self.epsilon


@register
class Adamax(TwoMoments):
    """Adam with a decaying maximum of the gradient's size in place of the root of its second moment."""

    default_rate = 0.002

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        return {"lr": lr / self._biases(t)[0]}

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        mean, peak = blend(state[0], grad, self.beta1), ops.maximum(self.beta2 * state[1], abs(grad))
        return weight - step.lr * mean / (peak + self.epsilon), (mean, peak)


@register
class Nadam(TwoMoments):
    """Adam with Nesterov's momentum, which warms up. As in MXNet, every parameter's update advances `m_schedule`."""

    def __init__(self, *arguments: Any, schedule_decay: float = 0.004, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.schedule_decay, self.m_schedule = schedule_decay, 1.0

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        now, then = (float(self.beta1 * (1 - 0.5 * 0.96 ** (n * self.schedule_decay))) for n in (t, t + 1))
        self.m_schedule *= now
        return {
            "grad_rate": lr * (1 - now) / (1 - self.m_schedule),
            "mean_rate": lr * then / (1 - self.m_schedule * then),
            "second_bias": self._biases(t)[1],
        }

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        mean, variance = self._moments(grad, state)
        ahead = step.grad_rate * grad + step.mean_rate * mean
        return weight - ahead / (ops.sqrt(variance / step.second_bias) + self.epsilon), (mean, variance)


@register
class FTML(TwoMoments):
    """Follow the moving leader (Zheng and Kwok, 2017)."""

    default_rate = 0.0025
    default_betas = 0.6, 0.999

    def create_state(self, index: Hashable, weight: Array) -> State:
        return state_like(weight), state_like(weight), state_like(weight)

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        if lr == 0:
            raise ValueError("FTML divides by the learning rate, which is 0; to freeze a parameter set grad_req='null'")
        first, second = self._biases(t)
        return {"stiffness": first / lr, "second_bias": second}

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        old_divisor, variance, leader = state
        variance = blend(variance, grad * grad, self.beta2)
        divisor = step.stiffness * (ops.sqrt(variance / step.second_bias) + self.epsilon)
        leader = blend(leader, grad, self.beta1) - (divisor - self.beta1 * old_divisor) * weight
        return -leader / divisor, (divisor, variance, leader)
