"""Gradient descent, and its variants that keep no second moment."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

from numbagrad import ops, random
from numbagrad.core.arrays import Array
from numbagrad.gluon.optimizer.base import Optimizer, blend, register, state_like
from numbagrad.gluon.optimizer.fusing import Coefficients, State, detached, working_dtype

__all__ = ["DCASGD", "NAG", "SGD", "SGLD", "Signum"]


@register
class SGD(Optimizer):
    """`velocity = momentum * velocity - lr * grad; weight += velocity`. Without momentum it has no state."""

    default_rate = 0.1

    def __init__(self, learning_rate: float | None = None, momentum: float = 0.0, **options: Any) -> None:
        super().__init__(learning_rate=learning_rate, **options)
        self.momentum = momentum

    def create_state(self, index: Hashable, weight: Array) -> State:
        return state_like(weight) if self.momentum else None

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        return {"lr": lr, "momentum": float(self.momentum), "has_momentum": bool(self.momentum)}

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        if _lacks_momentum(state, step):
            return weight - step.lr * grad, None
        velocity = step.momentum * state - step.lr * grad
        return weight + velocity, velocity


def _lacks_momentum(state: State, step: Coefficients) -> bool:
    if state is None and step.has_momentum:
        raise ValueError(
            "momentum was 0 when the optimizer's state was made, so there is no velocity to keep; "
            "to raise it later, start from a small value that is not 0"
        )
    return state is None


@register
class NAG(SGD):
    """SGD with Nesterov's momentum."""

    def __init__(self, learning_rate: float | None = None, momentum: float = 0.9, **options: Any) -> None:
        super().__init__(learning_rate, momentum, **options)

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        moved, velocity = super().rule(weight, grad, state, step)
        return moved if velocity is None else weight + (step.momentum * velocity - step.lr * grad), velocity


@register
class Signum(SGD):
    """Moves by the sign of the averaged gradient. `wd_lh` is a weight decay that bypasses the average."""

    default_rate = 0.01
    _decay = "by the rule"

    def __init__(
        self, learning_rate: float | None = None, momentum: float = 0.9, wd_lh: float = 0.0, **options: Any
    ) -> None:
        super().__init__(learning_rate, momentum, **options)
        self.wd_lh = wd_lh

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        if _lacks_momentum(state, step):
            return (1 - step.lr * (step.wd + self.wd_lh)) * weight - step.lr * ops.sign(grad), None
        descent = blend(state, -(grad + step.wd * weight), step.momentum)
        return (1 - step.lr * self.wd_lh) * weight + step.lr * ops.sign(descent), descent


@register
class DCASGD(SGD):
    """SGD that compensates, with strength `lamda`, for gradients that were taken at the previous weight."""

    def __init__(
        self, learning_rate: float | None = None, momentum: float = 0.0, lamda: float = 0.04, **options: Any
    ) -> None:
        super().__init__(learning_rate, momentum, **options)
        self.lamda = lamda

    def create_state(self, index: Hashable, weight: Array) -> State:
        return super().create_state(index, weight), ops.astype(detached(weight), working_dtype(weight))

    def _compensated(self, weight: Array, previous: Array, grad: Array, step: Coefficients) -> Array:
        """An estimate of the gradient at `weight`, from that at `previous`."""
        return grad + self.lamda * grad * grad * (weight - previous)

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        velocity, previous = state
        moved, velocity = super().rule(weight, self._compensated(weight, previous, grad, step), velocity, step)
        return moved, (velocity, weight)


@register
class SGLD(Optimizer):
    """Stochastic gradient Langevin dynamics: half a step of SGD, and normal noise of variance `lr`."""

    default_rate = 0.1

    def __init__(self, learning_rate: float | None = None, **options: Any) -> None:
        super().__init__(learning_rate=learning_rate, **options)

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        return {"lr": lr / 2, "spread": math.sqrt(lr)}

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        noise = random.normal(size=weight.shape, dtype=weight.dtype, device=weight.device)
        return weight - step.lr * grad + step.spread * noise, None
