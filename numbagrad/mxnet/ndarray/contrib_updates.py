"""The optimizers' operators in `nd.contrib`, and the forms that graphs have for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from inspect import unwrap
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import ND, AnyFunction, nd_operator
from numbagrad.mxnet.ndarray.updating import (
    REQUIRED,
    coefficients_of,
    facts_of,
    facts_of_many,
    limit,
    rows_of,
    run_updates,
    update_operator,
)
from numbagrad.mxnet.optimizer import builtin
from numbagrad.mxnet.records import Facts

__all__ = [
    "adamw_update",
    "group_adagrad_update",
    "mp_adamw_update",
    "multi_adamw_update",
    "multi_lamb_update",
    "multi_mp_adamw_update",
    "multi_mp_lamb_update",
]

Arrays = Sequence[Array]
Floats = Sequence[float]
operator = ND.namespace("nd.contrib")

_GROUP_ADAGRAD = {"lr": REQUIRED, "rescale_grad": 1.0, "clip_gradient": -1.0, "epsilon": 1e-5}
group_adagrad_update = update_operator(
    operator, "group_adagrad_update", builtin.GroupAdaGrad, "history", _GROUP_ADAGRAD
)


def _adamw(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    weights32: Sequence[Array | None],
    rescale_grad: Array | float,
    lrs: Floats,
    wds: Floats,
    etas: Floats,
    out: Any = None,
    *,
    size: int = 0,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    clip_gradient: float = -1.0,
) -> Any:
    """`weight -= eta * (lr * mean / (sqrt(var) + epsilon) + wd * weight)`.

    A `rescale_grad` of 0, infinity or NaN marks a step that overflowed, and nothing changes.
    """
    if size not in (0, len(weights)):
        raise ValueError(f"got {len(weights)} weights, but size={size}")
    scale = float(rescale_grad.item() if isinstance(rescale_grad, Array) else rescale_grad)
    if scale == 0 or not math.isfinite(scale):
        unchanged = [ops.copy(weight) for weight in weights] if out is None else out
        return unchanged[0] if isinstance(unchanged, list | tuple) and len(unchanged) == 1 else unchanged
    adamw = builtin.AdamW(None, beta1, beta2, epsilon, correct_bias=False, rescale_grad=scale)
    coefficients = [
        coefficients_of(adamw, eta * lr, wd, clip_gradient) | {"decay_rate": float(eta)}
        for lr, wd, eta in zip(lrs, wds, etas, strict=True)
    ]
    states = zip(mean, var, strict=True)
    return run_updates(adamw, list(zip(weights, grads, states, weights32, coefficients, strict=True)), out)


def _single_adamw(
    weight: Array,
    grad: Array,
    mean: Array,
    var: Array,
    weight32: Array | None,
    rescale_grad: Array | float,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    clip_gradient: float = -1.0,
    out: Array | None = None,
) -> Array:
    options: dict[str, Any] = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "clip_gradient": clip_gradient}
    return _adamw([weight], [grad], [mean], [var], [weight32], rescale_grad, [lr], [wd], [eta], out, **options)


def _lamb(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    weights32: Sequence[Array | None],
    step_count: Sequence[int],
    lrs: Floats,
    wds: Floats,
    out: Any = None,
    *,
    num_tensors: int = 0,
    clip_gradient: float = -1.0,
    lower_bound: float = -1.0,
    upper_bound: float = -1.0,
    **options: Any,
) -> Any:
    """A step of LAMB for each weight."""
    if num_tensors not in (0, len(weights)):
        raise ValueError(f"got {len(weights)} weights, but num_tensors={num_tensors}")
    lamb = builtin.LAMB(lower_bound=limit(lower_bound), upper_bound=limit(upper_bound), **options)
    coefficients = [
        coefficients_of(lamb, lr, wd, clip_gradient, t) for lr, wd, t in zip(lrs, wds, step_count, strict=True)
    ]
    states = zip(mean, var, strict=True)
    return run_updates(lamb, list(zip(weights, grads, states, weights32, coefficients, strict=True)), out)


mp_adamw_update = operator(
    _single_adamw, "mp_adamw_update", **facts_of("mean var weight32", "rescale_grad") | Facts(op="_mp_adamw_update")
)
multi_mp_adamw_update = operator(_adamw, "multi_mp_adamw_update", op=None)
multi_mp_lamb_update = operator(_lamb, "multi_mp_lamb_update", op=None)


@operator.declare(**facts_of("mean var", "rescale_grad") | Facts(op="_adamw_update"))
def adamw_update(
    weight: Array,
    grad: Array,
    mean: Array,
    var: Array,
    rescale_grad: Array | float,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    clip_gradient: float = -1.0,
    out: Array | None = None,
) -> Array:
    settings = lr, eta, beta1, beta2, epsilon, wd, clip_gradient
    return _single_adamw(weight, grad, mean, var, None, rescale_grad, *settings, out)


@operator.declare(op=None)
def multi_adamw_update(
    weights: Arrays, grads: Arrays, mean: Arrays, var: Arrays, *rest: Any, out: Any = None, **options: Any
) -> Any:
    return _adamw(weights, grads, mean, var, [None] * len(weights), *rest, out=out, **options)  # type: ignore[misc]


@operator.declare(op=None)
def multi_lamb_update(
    weights: Arrays, grads: Arrays, mean: Arrays, var: Arrays, *rest: Any, out: Any = None, **options: Any
) -> Any:
    return _lamb(weights, grads, mean, var, [None] * len(weights), *rest, out=out, **options)  # type: ignore[misc]


def _columns(name: str, data: Arrays, count: int, states: str, others: str = "") -> list[Any]:
    """The weights, the gradients, the means, the variances, and the master copies or None for each."""
    rows = [(*row, None)[:5] for row in rows_of(name, data, count, states, others)]
    return list(zip(*rows, strict=True))


def _forms_in_graphs(stem: str, states: str) -> dict[str, AnyFunction]:
    """They take all arrays first, one weight's after the other, and then attributes by name."""
    single, adamw, lamb = f"_{stem}adamw_update", f"_multi_{stem}adamw_update", f"_multi_{stem}lamb_update"

    def many_by_adamw(*data: Array, num_weights: int = 1, out: Any = None, **options: Any) -> Any:
        columns = _columns(adamw, data, num_weights, states, "rescale_grad")
        return _adamw(*columns, rescale_grad=data[-1], out=out, **options)  # type: ignore[misc]

    def many_by_lamb(
        *data: Array, learning_rates: Floats, num_tensors: int = 1, out: Any = None, **options: Any
    ) -> Any:
        return _lamb(*_columns(lamb, data, num_tensors, states), lrs=learning_rates, out=out, **options)  # type: ignore[misc]

    def one_by_adamw(*data: Array, lr: float, eta: float, out: Any = None, **options: Any) -> Any:
        return unwrap(mp_adamw_update if stem else adamw_update)(*data, lr=lr, eta=eta, out=out, **options)

    return {
        single: nd_operator(one_by_adamw, single, **facts_of(states, "rescale_grad")),
        adamw: nd_operator(many_by_adamw, adamw, **facts_of_many("num_weights", states, "rescale_grad")),
        lamb: nd_operator(many_by_lamb, lamb, **facts_of_many("num_tensors", states)),
    }


INTERNAL = _forms_in_graphs("", "mean var") | _forms_in_graphs("mp_", "mean var weight32")
