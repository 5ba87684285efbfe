"""Loss scaling, which keeps float16 gradients out of underflow."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.freshness import are_fresh, status_of
from numbagrad.autograd.tape import Mode
from numbagrad.base.deferred import NeedsValue
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import is_tracing
from numbagrad.graph import effects
from numbagrad.transforms.jit import jit

_FIRST, _LEAST, _GREATEST = 2.0**16, 2.0**-14, 2.0**24
_GOOD_STEPS = 2000  # after which a dynamic scale doubles


@jit
def _all_finite(gradients: Sequence[Array]) -> Array:
    checks = [ops.asarray(ops.all(ops.isfinite(x)), device=gradients[0].device) for x in gradients]
    return functools.reduce(ops.logical_and, checks)


class LossScale:
    def __init__(self, scale: float | str) -> None:
        self._is_dynamic = scale == "dynamic"
        if not self._is_dynamic and (isinstance(scale, str) or not 0 < scale < math.inf):
            raise ValueError(f"loss_scale must be a positive number or 'dynamic', got {scale!r}")
        self.factor, self._good_steps = _FIRST if self._is_dynamic else float(scale), 0

    def current_factor(self) -> float:
        """`factor`, which a compiled function reads on each run."""
        return effects.current("loss_scale", lambda: self.factor) if self._is_dynamic and is_tracing() else self.factor

    def accepts(self, gradients: Sequence[Array]) -> bool:
        """Whether to take this step. Adjusts the factor for the next."""
        is_good = bool(_all_finite(gradients))
        self._good_steps = (self._good_steps + 1) % _GOOD_STEPS if is_good else 0
        if self._is_dynamic and not self._good_steps:
            self.factor = min(self.factor * 2, _GREATEST) if is_good else max(self.factor / 2, _LEAST)
        return is_good

    def progress(self) -> list[Any]:
        return [self.factor, self._good_steps]

    def resume(self, progress: Sequence[Any]) -> None:
        if self._is_dynamic:
            self.factor, self._good_steps = progress


class OptionalLossScale(LossScale):
    """A dynamic scale for an existing Trainer, whose steps divide by only what the gradients really carry."""

    def __init__(self, trainer: Any) -> None:
        super().__init__("dynamic")
        self._parameters, self._carried = trainer._params, 1.0
        trainer._scale = self

    def current_factor(self) -> float:
        return self._carried

    def begin(self) -> None:
        """From now on the loss is scaled."""
        self._carry(self.factor)

    def unscale(self) -> None:
        """Divide the gradients now, and not in the step."""
        carried = self._carried
        self._carry(1.0)
        gradients = [x for parameter in self._parameters for x in parameter._gradients()]
        with Mode(False, None):
            for gradient, is_fresh in zip(gradients, are_fresh(gradients), strict=True):
                if is_fresh or status_of(gradient).is_total:
                    ops.assign(gradient, gradient / carried)

    def _carry(self, factor: float) -> None:
        if is_tracing():
            raise NeedsValue("it scales a loss with amp")
        self._carried = factor
