"""The operators that do one step of an optimizer. They write their states in place, and return the new weight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.tape import pause
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.gluon.optimizer.fusing import Coefficients, detached, working_dtype
from numbagrad.gluon.optimizer.layerwise import lars_ratio
from numbagrad.mxnet.dialects import AnyFunction, nd_operator
from numbagrad.mxnet.ndarray.updating import (
    REQUIRED,
    coefficients_of,
    facts_of,
    facts_of_many,
    in_single_precision,
    limit,
    rows_of,
    run_updates,
    update_operator,
)
from numbagrad.mxnet.optimizer import builtin
from numbagrad.mxnet.records import Attributes, DTypes
from numbagrad.mxnet.shape_rules import gives, same_shape

__all__ = [
    "adam_update",
    "ftml_update",
    "ftrl_update",
    "lamb_update_phase1",
    "lamb_update_phase2",
    "mp_lamb_update_phase1",
    "mp_lamb_update_phase2",
    "mp_nag_mom_update",
    "mp_sgd_mom_update",
    "mp_sgd_update",
    "multi_lars",
    "multi_mp_sgd_mom_update",
    "multi_mp_sgd_update",
    "multi_sgd_mom_update",
    "multi_sgd_update",
    "multi_sum_sq",
    "nag_mom_update",
    "preloaded_multi_mp_sgd_mom_update",
    "preloaded_multi_mp_sgd_update",
    "preloaded_multi_sgd_mom_update",
    "preloaded_multi_sgd_update",
    "reset_arrays",
    "rmsprop_update",
    "rmspropalex_update",
    "sgd_mom_update",
    "sgd_update",
    "signsgd_update",
    "signum_update",
]

_COMMON = {"wd": 0.0, "rescale_grad": 1.0, "clip_gradient": -1.0}


def _operator(*arguments: Any, **fixed: Any) -> AnyFunction:
    return update_operator(nd_operator, *arguments, **fixed)


_PLAIN = {"lr": REQUIRED, **_COMMON}
_MOMENTUM = {"lr": REQUIRED, "momentum": 0.0, **_COMMON}
_ADAM = {"lr": REQUIRED, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, **_COMMON}
_FTML = {"lr": REQUIRED, "beta1": 0.6, "beta2": 0.999, "epsilon": 1e-8, "t": REQUIRED, "wd": 0.0, "rescale_grad": 1.0}
_RMSPROP = {"epsilon": 1e-8, **_COMMON, "clip_weights": -1.0}

sgd_update = _operator("sgd_update", builtin.SGD, "", _PLAIN)
mp_sgd_update = _operator("mp_sgd_update", builtin.SGD, "weight32", _PLAIN)
sgd_mom_update = _operator("sgd_mom_update", builtin.SGD, "mom", _MOMENTUM)
mp_sgd_mom_update = _operator("mp_sgd_mom_update", builtin.SGD, "mom weight32", _MOMENTUM)
nag_mom_update = _operator("nag_mom_update", builtin.NAG, "mom", _MOMENTUM)
mp_nag_mom_update = _operator("mp_nag_mom_update", builtin.NAG, "mom weight32", _MOMENTUM)
signsgd_update = _operator("signsgd_update", builtin.Signum, "", _PLAIN, momentum=0.0)
signum_update = _operator("signum_update", builtin.Signum, "mom", {**_MOMENTUM, "wd_lh": 0.0})
adam_update = _operator("adam_update", builtin.Adam, "mean var", _ADAM, correct_bias=False)
ftml_update = _operator("ftml_update", builtin.FTML, "d v z", {**_FTML, "clip_grad": -1.0})
ftrl_update = _operator("ftrl_update", builtin.Ftrl, "z n", {"lr": REQUIRED, "lamda1": 0.01, "beta": 1.0, **_COMMON})
rmsprop_update = _operator("rmsprop_update", builtin.RMSProp, "n", {"lr": REQUIRED, "gamma1": 0.95, **_RMSPROP})
rmspropalex_update = _operator(
    "rmspropalex_update",
    builtin.RMSProp,
    "n g delta",
    {"lr": REQUIRED, "gamma1": 0.95, "gamma2": 0.9, **_RMSPROP},
    "g n delta",
    centered=True,
)


def _multi_sgd(name: str) -> AnyFunction:
    """For each weight it takes the arrays of the single operator. A "preloaded" one then takes rates and decays."""
    has_momentum, has_master, is_preloaded = "_mom_" in name, "_mp_" in name, name.startswith("preloaded")
    states, others = "mom " * has_momentum + "weight32" * has_master, "lrs wds" * is_preloaded

    def body(
        *data: Array,
        lrs: Any = (),
        wds: Any = (),
        momentum: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float = -1.0,
        num_weights: int = 1,
        out: Any = None,
    ) -> Any:
        given = rows_of(name, data, num_weights, states, others)
        if is_preloaded:
            lrs, wds = detached(data[-2:])
        if not len(lrs) == len(wds) == num_weights:
            raise ValueError(f"{name} needs {num_weights} each of lrs and wds, got {len(lrs)} and {len(wds)}")
        if momentum and not has_momentum:
            raise TypeError(f"{name} takes no momentum")
        sgd, rows = builtin.SGD(momentum=momentum, rescale_grad=rescale_grad), []
        for k, (weight, grad, *rest) in enumerate(given):
            state, master = rest[0] if has_momentum else None, rest[-1] if has_master else None
            rows.append((weight, grad, state, master, coefficients_of(sgd, lrs[k], wds[k], clip_gradient)))
        return run_updates(sgd, rows, out)

    return nd_operator(body, name, **facts_of_many("num_weights", states, others))


multi_sgd_update = _multi_sgd("multi_sgd_update")
multi_sgd_mom_update = _multi_sgd("multi_sgd_mom_update")
multi_mp_sgd_update = _multi_sgd("multi_mp_sgd_update")
multi_mp_sgd_mom_update = _multi_sgd("multi_mp_sgd_mom_update")
preloaded_multi_sgd_update = _multi_sgd("preloaded_multi_sgd_update")
preloaded_multi_sgd_mom_update = _multi_sgd("preloaded_multi_sgd_mom_update")
preloaded_multi_mp_sgd_update = _multi_sgd("preloaded_multi_mp_sgd_update")
preloaded_multi_mp_sgd_mom_update = _multi_sgd("preloaded_multi_mp_sgd_mom_update")


def _lamb_direction(
    weight: Array,
    grad: Array,
    mean: Array,
    var: Array,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    *,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Array:
    """The first half of a step of LAMB: it updates the moments, and returns the direction."""
    lamb = builtin.LAMB(None, beta1, beta2, epsilon, bias_correction=bias_correction, rescale_grad=rescale_grad)
    step = Coefficients(**coefficients_of(lamb, 1.0, wd, clip_gradient, t))
    with pause():
        w, g, *state = (ops.astype(x, working_dtype(weight), copy=False) for x in detached((weight, grad, mean, var)))
        new_mean, new_var = lamb._moments(lamb._prepared(w, g, step), state)
        ops.assign(mean, new_mean)
        ops.assign(var, new_var)
        return ops.astype(lamb._direction(w, new_mean / step.first_bias, new_var, step), weight.dtype, copy=False)


def _lamb_moved(
    weight: Array, g: Array, r1: Array, r2: Array, lr: float, lower_bound: float = -1.0, upper_bound: float = -1.0
) -> Array:
    """The second half of a step of LAMB, given the norms `r1` of the weight and `r2` of the direction `g`."""
    lamb = builtin.LAMB(lower_bound=limit(lower_bound), upper_bound=limit(upper_bound))
    weight, g, r1, r2 = detached((weight, g, r1, r2))
    return ops.astype(weight - lr * lamb._trust(r1, r2) * g, weight.dtype, copy=False)


def _master_direction_dtypes(attributes: Attributes, known: DTypes) -> DTypes:
    return in_single_precision(known, ["weight", "grad"])


def _master_step_dtypes(attributes: Attributes, known: DTypes) -> DTypes:
    return in_single_precision(known, ["weight", "output"])


lamb_update_phase1 = nd_operator(_lamb_direction, "lamb_update_phase1", **facts_of("mean var"))
lamb_update_phase2 = nd_operator(_lamb_moved, "lamb_update_phase2")


@nd_operator.declare(
    inputs="weight grad mean var weight32", states="mean var", shapes=same_shape, dtypes=_master_direction_dtypes
)
def mp_lamb_update_phase1(
    weight: Array, grad: Array, mean: Array, var: Array, weight32: Array, *arguments: Any, **options: Any
) -> Array:
    return _lamb_direction(weight32, grad, mean, var, *arguments, **options)


@nd_operator.declare(inputs="weight g r1 r2 weight32", states="weight32", dtypes=_master_step_dtypes)
def mp_lamb_update_phase2(
    weight: Array, g: Array, r1: Array, r2: Array, weight32: Array, *arguments: Any, **options: Any
) -> Array:
    ops.assign(detached(weight32), _lamb_moved(weight32, g, r1, r2, *arguments, **options))
    return ops.astype(detached(weight32), weight.dtype)


def _counted(name: str, arrays: Sequence[Array], num_arrays: int | None) -> Sequence[Array]:
    if num_arrays not in (None, len(arrays)):
        raise ValueError(f"{name} got {len(arrays)} arrays, but num_arrays={num_arrays}")
    return arrays


@nd_operator.declare(dtypes=gives(dtypes.float32))
def multi_sum_sq(*data: Array, num_arrays: int | None = None) -> Array:
    """The sum of squares of each array, in float32."""
    wide = [ops.astype(x, dtypes.float32, copy=False) for x in _counted("multi_sum_sq", data, num_arrays)]
    return ops.stack([ops.sum(x * x) for x in wide])


@nd_operator
def multi_lars(
    lrs: Array,
    weights_sum_sq: Array,
    grads_sum_sq: Array,
    wds: Array,
    eta: float,
    eps: float,
    rescale_grad: float = 1.0,
) -> Array:
    """The rates that LARS gives to several weights."""
    return lrs * lars_ratio(ops.sqrt(weights_sum_sq), ops.sqrt(grads_sum_sq) * rescale_grad, wds, eta, eps)


@nd_operator.declare(op=None)
def reset_arrays(*data: Array, num_arrays: int | None = None) -> list[Array]:
    """Fill the arrays with zeros."""
    for x in _counted("reset_arrays", data, num_arrays):
        ops.assign(detached(x), 0)
    return []
