"""Gluon's optimizers with MXNet's spellings, and with 1.9's defaults and formulas when that version is chosen."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, ClassVar

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon import optimizer as native
from numbagrad.gluon.optimizer.base import Decay
from numbagrad.gluon.optimizer.fusing import Coefficients, State
from numbagrad.mxnet.optimizer.optimizer import Optimizer, has_old_formulas, registry
from numbagrad.mxnet.versions import current_version

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LANS",
    "LARS",
    "LBSGD",
    "NAG",
    "SGD",
    "SGLD",
    "AdaBelief",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "GroupAdaGrad",
    "Nadam",
    "RMSProp",
    "Signum",
    "ccSGD",
]

_NEW_SPELLINGS = {"gamma1": "rho", "gamma2": "momentum", "eps": "epsilon"}
_BETAS = {"beta1": 0.9, "beta2": 0.999}
register = registry.register


def _attribute_alias(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


class _Builtin(Optimizer):
    """`_old_signature` has 1.9's own parameters in their order, with their defaults.

    A rate that is in it replaces a scheduler's `base_lr` even when it is left at its default, as all do in 2.0.
    """

    _old_signature: ClassVar[dict[str, Any] | None] = None
    _old_decay: ClassVar[Decay | None] = None
    _old_master_is_first = True

    def __init__(self, *arguments: Any, **options: Any) -> None:
        for old, new in _NEW_SPELLINGS.items():
            if old in options and hasattr(type(self), old):
                if new in options:
                    raise TypeError(f"{old} and {new} are the same argument; give one of them")
                options[new] = options.pop(old)
        if has_old_formulas() and self._old_signature is not None:
            if len(arguments) > len(self._old_signature):
                raise TypeError(f"{type(self).__name__} takes at most {len(self._old_signature)} positional arguments")
            given = dict(**dict(zip(self._old_signature, arguments, strict=False)), **options)
            arguments, options = (), self._old_signature | given
            if "learning_rate" not in self._old_signature:
                self.default_rate = current_version().sgd_learning_rate
            self._decay, self._master_is_first = self._old_decay or self._decay, self._old_master_is_first
        elif current_version().default_rate_overrides_scheduler and not arguments:
            options.setdefault("learning_rate", self.default_rate)
        super().__init__(*arguments, **options)


@register
class SGD(_Builtin, native.SGD):
    _old_signature: ClassVar = {"momentum": 0.0, "lazy_update": True}
    _old_master_is_first = False


@register
class ccSGD(SGD):
    pass


@register
class NAG(_Builtin, native.NAG):
    _old_signature: ClassVar = {"momentum": 0.0}
    _old_master_is_first = False


@register
class Signum(_Builtin, native.Signum):
    _old_signature: ClassVar = {"learning_rate": 0.01, "momentum": 0.9, "wd_lh": 0.0}


@register
class SGLD(_Builtin, native.SGLD):
    _old_signature: ClassVar = {}


@register
class DCASGD(_Builtin, native.DCASGD):
    _old_signature: ClassVar = {"momentum": 0.0, "lamda": 0.04}
    _old_decay = "by the rule"

    def _compensated(self, weight: Array, previous: Array, grad: Array, step: Coefficients) -> Array:
        compensated = super()._compensated(weight, previous, grad, step)
        return compensated + step.wd * weight if self._is_old else compensated


@register
class LARS(_Builtin, native.LARS):
    """With `momentum_correction`, the momentum is scaled by the change of the rate since the last step."""

    _old_signature: ClassVar = {"momentum": 0.0, "lazy_update": True, "eta": 0.001, "epsilon": 0.0}
    _old_master_is_first = False
    _decayed_endings = ("_weight",)
    eps = _attribute_alias("epsilon")

    def __init__(self, *arguments: Any, momentum_correction: bool | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.momentum_correction = self._is_old if momentum_correction is None else momentum_correction
        self.last_lr, self.cur_lr, self._rate_read_at = 0.0, 0.0, -1

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        if self._rate_read_at != self.num_update:
            self.last_lr, self.cur_lr, self._rate_read_at = self.cur_lr, float(self.learning_rate), self.num_update
        coefficients = super().coefficients(lr, t, index)
        if self.momentum_correction and self.last_lr:
            coefficients["momentum"] *= self.cur_lr / self.last_lr
        return coefficients


@register
class LBSGD(_Builtin, native.LBSGD):
    _old_signature: ClassVar = {"momentum": 0.0, "multi_precision": False}

    def __init__(self, *arguments: Any, num_epochs: int = 60, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.num_epochs = num_epochs  # which MXNet only stores too


@register
class Adam(_Builtin, native.Adam):
    _old_signature: ClassVar = {"learning_rate": 0.001, **_BETAS, "epsilon": 1e-8, "lazy_update": True}
    _old_decay = "before clipping"


@register
class Adamax(_Builtin, native.Adamax):
    # 1.9 has no epsilon. This one only keeps a gradient that has always been 0 from giving NaN.
    _old_signature: ClassVar = {"learning_rate": 0.002, **_BETAS, "epsilon": 1e-37}
    _old_decay = "before clipping"


@register
class Nadam(_Builtin, native.Nadam):
    _old_signature: ClassVar = {"learning_rate": 0.001, **_BETAS, "epsilon": 1e-8, "schedule_decay": 0.004}
    _old_decay = "before clipping"


@register
class FTML(_Builtin, native.FTML):
    _old_signature: ClassVar = {"beta1": 0.6, "beta2": 0.999, "epsilon": 1e-8}
    _old_decay = "before clipping"


@register
class Ftrl(_Builtin, native.Ftrl):
    _old_signature: ClassVar = {"lamda1": 0.01, "learning_rate": None, "beta": 1.0}


@register
class LAMB(_Builtin, native.LAMB):
    _old_signature: ClassVar = {
        "learning_rate": 0.001,
        **_BETAS,
        "epsilon": 1e-6,
        "lower_bound": None,
        "upper_bound": None,
        "bias_correction": True,
    }


@register
class AdamW(_Builtin, native.AdamW):
    pass


@register
class AdaBelief(_Builtin, native.AdaBelief):
    pass


@register
class LANS(_Builtin, native.LANS):
    pass


class _EpsilonInRoot(_Builtin, native.AdaGrad):
    """In 1.9, epsilon is inside the root."""

    eps = float_stable_eps = _attribute_alias("epsilon")

    def _root(self, history: Array) -> Array:
        return ops.sqrt(history + self.epsilon) if self._is_old else super()._root(history)


@register
class AdaGrad(_EpsilonInRoot):
    _old_signature: ClassVar = {"epsilon": 1e-7}
    _old_decay = "by the rule"

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        return super().rule(weight - step.lr * step.wd * weight if self._is_old else weight, grad, state, step)


@register
class GroupAdaGrad(_EpsilonInRoot, native.GroupAdaGrad):
    _old_signature: ClassVar = {"epsilon": 1e-5}


@register
class RMSProp(_EpsilonInRoot, native.RMSProp):
    _old_signature: ClassVar = {
        "learning_rate": 0.001,
        "rho": 0.9,
        "momentum": 0.9,
        "epsilon": 1e-8,
        "centered": False,
        "clip_weights": None,
    }
    _old_decay = "before clipping"
    gamma1, gamma2 = _attribute_alias("rho"), _attribute_alias("momentum")


@register
class AdaDelta(_Builtin, native.AdaDelta):
    """In 1.9 it has no rate: a `learning_rate` changes nothing."""

    _old_signature: ClassVar = {"rho": 0.9, "epsilon": 1e-5}
    _old_decay = "by the rule"

    def coefficients(self, lr: float, t: int, index: Hashable) -> dict[str, Any]:
        return {"lr": 1.0 if self._is_old else lr}

    def rule(self, weight: Array, grad: Array, state: State, step: Coefficients) -> tuple[Array, State]:
        return super().rule(weight - step.wd * weight if self._is_old else weight, grad, state, step)
