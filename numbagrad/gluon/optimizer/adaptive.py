"""AdaGrad and its descendants, which divide the gradient by the root of its accumulated squares."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.optimizer.base import Optimizer, blend, register, state_like
from numbagrad.gluon.optimizer.fusing import Coefficients, State, detached

__all__ = ["AdaDelta", "AdaGrad", "Ftrl", "GroupAdaGrad", "RMSProp"]


@register
class AdaGrad(Optimizer):
    """`history += grad ** 2; weight -= lr * grad / (sqrt(history) + epsilon)`."""

    def __init__(self, learning_rate: float | None = None, epsilon: float = 1e-6, **options: Any) -> None:
        super().__init__(learning_rate=learning_rate, **options)
        self.epsilon = epsilon

    def create_state(self, index: Hashable, weight: Array) -> State:
        return state_like(weight)

    def _root(self, history: Array) -> Array:
        """What the gradient is divided by."""
        return ops.sqrt(history) + self.epsilon

    def _squares(self, grad: Array) -> Array:
        return grad * grad

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        history = state + self._squares(grad)
        return weight - step.lr * grad / self._root(history), history


@register
class GroupAdaGrad(AdaGrad):
    """AdaGrad with one history for each row of a matrix."""

    def create_state(self, index: Hashable, weight: Array) -> State:
        if len(weight.shape) != 2:
            raise ValueError(f"GroupAdaGrad updates only matrices, got a weight of shape {weight.shape}")
        return state_like(detached(weight)[:, :1])

    def _squares(self, grad: Array) -> Array:
        return ops.mean(grad * grad, axis=1, keepdims=True)


@register
class AdaDelta(Optimizer):
    """Scales the gradient by the ratio of the root mean squares of recent updates and of recent gradients."""

    default_rate = 1.0

    def __init__(
        self, learning_rate: float | None = None, rho: float = 0.9, epsilon: float = 1e-6, **options: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **options)
        self.rho, self.epsilon = rho, epsilon

    def create_state(self, index: Hashable, weight: Array) -> State:
        return state_like(weight), state_like(weight)

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        grad_squares, delta_squares = blend(state[0], grad * grad, self.rho), state[1]
        delta = ops.sqrt(delta_squares + self.epsilon) / ops.sqrt(grad_squares + self.epsilon) * grad
        return weight - step.lr * delta, (grad_squares, blend(delta_squares, delta * delta, self.rho))


@register
class RMSProp(AdaGrad):
    """AdaGrad whose history decays by `rho`. `centered` is Graves's variant, the only one that uses `momentum`."""

    default_rate = 0.001

    def __init__(
        self,
        learning_rate: float | None = None,
        rho: float = 0.9,
        momentum: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, epsilon, **options)
        self.rho, self.momentum, self.centered, self.clip_weights = rho, momentum, centered, clip_weights

    def create_state(self, index: Hashable, weight: Array) -> State:
        return (state_like(weight), state_like(weight), state_like(weight)) if self.centered else state_like(weight)

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        return {"lr": lr, "clips_weights": bool(self.clip_weights and self.clip_weights > 0)}

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        if self.centered:
            mean, squares = blend(state[0], grad, self.rho), blend(state[1], grad * grad, self.rho)
            variance = ops.maximum(squares - mean * mean, 0)  # rounding can make it negative
            velocity = self.momentum * state[2] - step.lr * grad / ops.sqrt(variance + self.epsilon)
            weight, state = weight + velocity, (mean, squares, velocity)
        else:
            state = blend(state, grad * grad, self.rho)
            weight = weight - step.lr * grad / self._root(state)
        if step.clips_weights and self.clip_weights is not None:
            weight = ops.clip(weight, -self.clip_weights, self.clip_weights)
        return weight, state


@register
class Ftrl(Optimizer):
    """Follow the regularized leader (McMahan et al., 2013). `lamda1` is its L1 penalty and `wd` its L2 penalty."""

    default_rate = 0.1
    _decay = "by the rule"

    def __init__(
        self, learning_rate: float | None = None, lamda1: float = 0.01, beta: float = 1.0, **options: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **options)
        self.lamda1, self.beta = lamda1, beta

    def create_state(self, index: Hashable, weight: Array) -> State:
        return state_like(weight), state_like(weight)

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        if lr == 0:
            raise ValueError("Ftrl divides by the learning rate, which is 0; to freeze a parameter set grad_req='null'")
        return {"lr": lr}

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        leader, old_history = state
        history = old_history + grad * grad
        leader = leader + (grad - (ops.sqrt(history) - ops.sqrt(old_history)) * weight / step.lr)
        shrunk = ops.clip(leader, -self.lamda1, self.lamda1) - leader
        return shrunk / ((self.beta + ops.sqrt(history)) / step.lr + step.wd), (leader, history)
