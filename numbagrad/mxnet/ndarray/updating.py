"""An optimizer's rule as an operator that is given its states and rates as arguments."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.gluon.optimizer import fusing
from numbagrad.gluon.optimizer.fusing import ParameterUpdate, State, as_float, detached
from numbagrad.mxnet.base import _as_list
from numbagrad.mxnet.dialects import AnyFunction, Namespace, write_result
from numbagrad.mxnet.optimizer.optimizer import Optimizer
from numbagrad.mxnet.records import Attributes, DTypes, Facts, PartialShape, Shapes, numbered
from numbagrad.mxnet.shape_rules import same_dtype, same_shape
from numbagrad.ops.writing import is_same_view

__all__ = [
    "REQUIRED",
    "coefficients_of",
    "facts_of",
    "facts_of_many",
    "in_single_precision",
    "limit",
    "rows_of",
    "run_updates",
    "update_operator",
]

REQUIRED = inspect.Parameter.empty
_SPELLINGS = {"rho": "gamma1", "momentum": "gamma2", "clip_gradient": "clip_grad"}  # where an operator has the second
_MAY_BE_HALF = re.compile(r"(weight|grad)(_\d+)?|output\d*")  # beside a master copy of the weight
_MAX_WEIGHTS = 1024  # MXNet takes at most 60 at once


def in_single_precision(known: DTypes, but: Iterable[str]) -> DTypes:
    """All are float32, `but` for some that share a dtype of their own."""
    return {**dict.fromkeys(known, dtypes.float32), **same_dtype({}, {name: known[name] for name in but})}


def _update_dtypes(attributes: Attributes, known: DTypes) -> DTypes:
    if not known.keys() & {"weight32", "weight32_0"}:
        return same_dtype({}, known)
    return in_single_precision(known, filter(_MAY_BE_HALF.fullmatch, known))


def facts_of(states: str, others: str = "") -> Facts:
    """Of an operator that takes a weight, its gradient, `states` of their shape which it writes, and `others`."""
    alike = ["weight", "grad", *states.replace("history", "").split(), "output"]  # which has one number for each row
    return Facts(
        inputs=f"weight grad {states} {others}",
        states=states,
        shapes=lambda attributes, shapes: same_shape(attributes, {name: shapes[name] for name in alike}),
        dtypes=_update_dtypes,
    )


def facts_of_many(count: str, states: str, others: str = "") -> Facts:
    """The same for several weights, whose arrays come one weight after the other. `count` names an attribute."""

    def total(attributes: Attributes) -> int:
        if not 0 < attributes[count] <= _MAX_WEIGHTS:
            raise ValueError(f"{count} must be between 1 and {_MAX_WEIGHTS}, got {attributes[count]}")
        return attributes[count]

    def for_each(names: str, attributes: Attributes) -> list[str]:
        return [f"{name}_{k}" for k in range(total(attributes)) for name in names.split()]

    def shapes(attributes: Attributes, known: Shapes) -> Shapes:
        found: dict[str, PartialShape] = {}
        for k, output in enumerate(numbered(total)(attributes)):
            alike = [output, *(f"{name}_{k}" for name in f"weight grad {states}".split())]
            found |= same_shape(attributes, {name: known[name] for name in alike})
        return found

    return Facts(
        inputs=lambda attributes: [*for_each(f"weight grad {states}", attributes), *others.split()],
        states=lambda attributes: for_each(states, attributes),
        outputs=numbered(total),
        shapes=shapes,
        dtypes=_update_dtypes,
    )


def rows_of(caller: str, data: Sequence[Array], count: int, states: str, others: str = "") -> list[Sequence[Array]]:
    """The arrays of each weight, among the inputs that `facts_of_many` describes."""
    width = 2 + len(states.split())
    if len(data) != (expected := count * width + len(others.split())):
        raise ValueError(f"{caller} takes {expected} arrays for {count} weights, got {len(data)}")
    return [data[k * width : (k + 1) * width] for k in range(count)]


def limit(bound: float | None) -> float | None:
    """Operators take a negative bound for none."""
    return float(bound) if bound is not None and bound >= 0 else None


def coefficients_of(optimizer: Optimizer, lr: Any, wd: Any, clip_gradient: float | None, t: int = 1) -> dict[str, Any]:
    lr, wd = (each if isinstance(each, Array) else as_float(each) for each in (lr, wd))
    return optimizer.coefficients(lr, t, None) | {"wd": wd, "limit": limit(clip_gradient)}


def run_updates(optimizer: Optimizer, rows: Sequence[tuple[Array, Array, State, Array | None, Any]], out: Any) -> Any:
    """Each row is a weight, its gradient, its state, its master copy or None, and the coefficients."""
    outs = [None] * len(rows) if out is None else list(_as_list(out))
    if len(outs) != len(rows):
        raise ValueError(f"`out` must have an array for each of the {len(rows)} weights, got {len(outs)}")
    updates, results = [], []
    for (weight, grad, state, master, coefficients), given in zip(rows, outs, strict=True):
        result = detached(weight) if given is not None and is_same_view(given, weight) else ops.copy(detached(weight))
        exact, rounded = (result, None) if master is None else (detached(master), result)
        updates.append(ParameterUpdate(exact, detached(grad), detached(state), coefficients, rounded))
        results.append(result)
    fusing.run(optimizer, updates)
    for given, result in zip(outs, results, strict=True):
        if given is not None and not is_same_view(given, result):
            write_result(given, result)
    results = results if out is None else outs
    return results[0] if len(results) == 1 else results


def update_operator(
    operator: Namespace,
    name: str,
    kind: type[Optimizer],
    arrays: str,
    parameters: dict[str, Any],
    state_order: str | None = None,
    **fixed: Any,
) -> AnyFunction:
    """An operator of a weight, a gradient, the further `arrays` and `parameters`, by the rule of `kind(**fixed)`."""
    names = ["weight", "grad", *arrays.split()]
    held = [each for each in (state_order or arrays).split() if each != "weight32"]
    defaults = {**dict.fromkeys(names, REQUIRED), **parameters, "out": None}
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [
            inspect.Parameter(key, positional, default=None if value is REQUIRED else value)
            for key, value in defaults.items()
        ]
    )

    def body(*arguments: Any, **options: Any) -> Any:
        options = {_SPELLINGS[key] if _SPELLINGS.get(key) in defaults else key: value for key, value in options.items()}
        given = {
            key: value for key, value in signature.bind(*arguments, **options).arguments.items() if value is not None
        }
        given = defaults | given
        if missing := [key for key, value in given.items() if value is REQUIRED]:
            raise TypeError(f"{name} needs {', '.join(missing)}")
        weight, grad, master, out = (
            given.pop("weight"),
            given.pop("grad"),
            given.pop("weight32", None),
            given.pop("out"),
        )
        states = tuple([given.pop(each) for each in held])
        lr, wd, t = given.pop("lr"), given.pop("wd", 0.0), given.pop("t", 1)
        clip = given.pop("clip_grad" if "clip_grad" in given else "clip_gradient")
        optimizer = kind(**given, **fixed)
        state = states if len(states) > 1 else states[0] if states else None
        return run_updates(optimizer, [(weight, grad, state, master, coefficients_of(optimizer, lr, wd, clip, t))], out)

    body.__signature__ = signature  # type: ignore[attr-defined]
    body.__name__, body.__doc__ = name, f"One step of {kind.__name__}."
    return operator(body, **facts_of(arrays))
