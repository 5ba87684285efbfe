"""Learning rates as functions of the number of updates."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

__all__ = ["CosineScheduler", "FactorScheduler", "LRScheduler", "MultiFactorScheduler", "PolyScheduler"]


class LRScheduler:
    """For `warmup_steps` updates, the rate rises linearly from `warmup_begin_lr` to `base_lr`, or stays constant."""

    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        if warmup_steps < 0:
            raise ValueError(f"warmup_steps cannot be negative, got {warmup_steps}")
        if warmup_begin_lr > base_lr:
            raise ValueError(f"warmup_begin_lr ({warmup_begin_lr}) cannot exceed base_lr ({base_lr})")
        if warmup_mode not in ("linear", "constant"):
            raise ValueError(f"warmup_mode must be 'linear' or 'constant', got {warmup_mode!r}")
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr, self.warmup_mode = warmup_steps, warmup_begin_lr, warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        """The rate of update number `num_update`, if that is within the warm-up."""
        if self.warmup_mode == "constant":
            return self.warmup_begin_lr
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * num_update / self.warmup_steps

    def __call__(self, num_update: int) -> float:
        return self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self._after_warmup(num_update)

    def _after_warmup(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


def _checked_factor(factor: float) -> float:
    if factor > 1:
        raise ValueError(f"factor must be at most 1, so that the rate falls, got {factor}")
    return factor


class FactorScheduler(LRScheduler):
    """Multiplies `base_lr` by `factor` each time that another `step` updates have been passed. It never goes back."""

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if step < 1:
            raise ValueError(f"step must be at least 1, got {step}")
        self.step, self.factor, self.stop_factor_lr, self.count = step, _checked_factor(factor), stop_factor_lr, 0

    def _after_warmup(self, num_update: int) -> float:
        while self.count + self.step < num_update:
            self.count, self.base_lr = self.count + self.step, max(self.base_lr * self.factor, self.stop_factor_lr)
        return self.base_lr


class MultiFactorScheduler(LRScheduler):
    """Multiplies `base_lr` by `factor` when each of the update counts in `step` is passed. It never goes back."""

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.step, self.factor, self.cur_step_ind = list(step), _checked_factor(factor), 0
        if not self.step or self.step[0] < 1 or any(a >= b for a, b in itertools.pairwise(self.step)):
            raise ValueError(f"step must be a list of increasing counts from 1 up, got {step}")

    def _after_warmup(self, num_update: int) -> float:
        while self.cur_step_ind < len(self.step) and self.step[self.cur_step_ind] < num_update:
            self.cur_step_ind, self.base_lr = self.cur_step_ind + 1, self.base_lr * self.factor
        return self.base_lr


class _Annealing(LRScheduler):
    """Falls from the `base_lr` that it was made with to `final_lr` at `max_update`, and stays there."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if max_update < 1:
            raise ValueError(f"max_update must be at least 1, got {max_update}")
        self.base_lr_orig, self.final_lr = base_lr, final_lr
        self.max_update, self.max_steps = max_update, max_update - warmup_steps

    def _decay_factor(self, elapsed: float) -> float:
        """From 1 down to 0, as `elapsed` goes from 0 to 1."""
        raise NotImplementedError

    def _after_warmup(self, num_update: int) -> float:
        elapsed = 1 if num_update >= self.max_update else (num_update - self.warmup_steps) / self.max_steps
        self.base_lr = self.final_lr + (self.base_lr_orig - self.final_lr) * self._decay_factor(elapsed)
        return self.base_lr


class PolyScheduler(_Annealing):
    """Falls from `base_lr` to `final_lr` at `max_update`, as the power `pwr` of the time that is left."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = pwr

    def _decay_factor(self, elapsed: float) -> float:
        return (1 - elapsed) ** self.power


class CosineScheduler(_Annealing):
    """Falls from `base_lr` to `final_lr` at `max_update`, along half a wave of the cosine."""

    def _decay_factor(self, elapsed: float) -> float:
        return (1 + math.cos(math.pi * elapsed)) / 2
