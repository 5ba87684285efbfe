"""`to_jax`: one primitive for a call and for its derivatives. It runs directly, or from XLA as a callback."""

from __future__ import annotations

import itertools
import traceback
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax._src.lax.control_flow import loops
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from numbagrad.base import dtypes, trees
from numbagrad.base.layout import ArraySpec
from numbagrad.user.bridges.calls import Bridge, BridgedCall
from numbagrad.user.bridges.jax_steps import Kind, Site, Step

_RUN = Primitive("numbagrad")
_RUN.multiple_results = True
# With an effect, JAX neither drops a call nor repeats it in a checkpoint. This one is allowed in every transformation.
_EFFECTS = jax.make_jaxpr(lambda: jax.debug.callback(int))().effects
_next_origin = itertools.count(1).__next__
_WITHOUT_X64 = {
    dtypes.float64: dtypes.float32,
    dtypes.complex128: dtypes.complex64,
    dtypes.int64: dtypes.int32,
    dtypes.uint64: dtypes.uint32,
}


@_RUN.def_impl
def _run_now(*operands: Any, step: Step) -> list[Any]:
    given = [np.asarray(x) if isinstance(x, jax.Array) else np.array(x, jax.typeof(x).dtype) for x in operands]
    values, recorded = step.run(given)
    results = jax.device_put(values, may_alias=True)
    if recorded:  # this ticket is an object of Python's, and so can hold them
        weakref.finalize(results[-1], recorded.clear)
    return results


@_RUN.def_effectful_abstract_eval
def _abstract(*operands: Any, step: Step) -> tuple[list[Any], Any]:
    return [jax.core.ShapedArray(shape, dtype) for shape, dtype in step.results()], _EFFECTS


def _called_back(*operands: Any, step: Step, is_cpu: bool) -> Any:
    """`buffer_callback` makes no arrays of JAX's, which could wait for the very threads that it runs on."""
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in step.results()]

    def fill(_: Any, buffers: Sequence[Any], *given: Any) -> None:
        step.run_from_xla(list(map(np.asarray, given)), list(map(np.asarray, buffers)))

    def compute(*given: Any) -> list[Any]:
        fill(None, buffers := [np.empty(each.shape, each.dtype) for each in results], *given)
        return buffers

    if is_cpu:
        return buffer_callback(fill, results, has_side_effect=True)(*operands)
    return io_callback(compute, results, *operands)


def _batched(operands: Sequence[Any], axes: Sequence[int | None], *, step: Step) -> tuple[list[Any], list[int]]:
    """An operand that the examples share gets an axis of size 1."""
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    stacks = [batching.bdim_at_front(x, axis, 1) for x, axis in zip(operands, axes, strict=True)]
    results = _RUN.bind(*stacks, step=replace(step, batch=(size, *step.batch)))
    return results, [0] * len(results)


def _is_inexact(x: Any) -> bool:
    return jax.dtypes.issubdtype(jax.typeof(x).dtype, np.inexact)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, step: Step) -> tuple[list[Any], list[Any]]:
    if step.kind is not Kind.VALUE:
        raise NotImplementedError(
            f"{step.site.call.bridge.label} has first derivatives only; for more, differentiate on our side, "
            "as in ng.to_jax(ng.grad(f)) or ng.to_jax(ng.hessian(f))"
        )
    moving = {k: t for k, t in enumerate(tangents) if type(t) is not ad.Zero and _is_inexact(operands[k])}
    step = replace(step, wanted=tuple(moving), origin=_next_origin())
    *results, ticket = _RUN.bind(*operands, step=replace(step, kind=Kind.RECORD))
    used = tuple([k for k, x in enumerate(results) if _is_inexact(x)])
    pushed = _RUN.bind(*operands, *results, ticket, *moving.values(), step=replace(step, kind=Kind.PUSH, used=used))
    found = dict(zip(used, pushed, strict=True))
    return results, [
        found[k] if k in found else ad.Zero(jax.typeof(x).to_tangent_aval()) for k, x in enumerate(results)
    ]


def _transposed(cotangents: Sequence[Any], *operands: Any, step: Step) -> list[Any]:
    """Made even if all the cotangents are zero, so that the tape is let go."""
    if step.kind is not Kind.PUSH:
        raise NotImplementedError(f"{step.site.call.bridge.label} cannot be transposed; use jax.vjp or jax.jvp")
    first = len(operands) - len(step.wanted)
    given = {k: g for k, g in zip(step.used, cotangents, strict=True) if type(g) is not ad.Zero}
    gradients = _RUN.bind(*operands[:first], *given.values(), step=replace(step, kind=Kind.PULL, used=tuple(given)))

    def summed(g: Any, shape: tuple[int, ...]) -> Any:
        return g if g.shape == shape else g.sum([k for k in range(len(step.batch)) if shape[k] == 1], keepdims=True)

    pairs = zip(gradients, operands[first:], strict=True)
    return [None] * first + [summed(g, x.aval.shape) if ad.is_undefined_primal(x) else None for g, x in pairs]


_HOISTING = loops._scan_known_hoisting.__name__  # by way of the function, so that a JAX without it is an error


def _partially_evaluated(trace: Any, *tracers: Any, step: Step) -> Any:
    """A `scan` that is differentiated moves a call on constants out of its loop, effect or not. This one must stay."""
    if any(frame.f_code.co_name == _HOISTING for frame, _ in traceback.walk_stack(None)):
        tracers = tuple(map(trace.instantiate_const, tracers))
    return trace.default_process_primitive(_RUN, tracers, {"step": step})


for _platform in ("cpu", None):
    _lowering = mlir.lower_fun(partial(_called_back, is_cpu=_platform == "cpu"), multiple_results=True)
    mlir.register_lowering(_RUN, _lowering, platform=_platform, cacheable=False)
batching.primitive_batchers[_RUN] = _batched
ad.primitive_jvps[_RUN] = _jvp
ad.primitive_transposes[_RUN] = _transposed
partial_eval.custom_partial_eval_rules[_RUN] = _partially_evaluated


def _without_weak_floats(operands: Sequence[Any]) -> list[Any]:
    """A Python float that JAX has made an array of takes the precision of the other arrays, as it would have."""
    types = [jax.typeof(x) for x in operands]
    strong = [dtype.real for each in types if not each.weak_type and (dtype := dtypes.as_dtype(each.dtype)).is_inexact]
    return [
        x.astype(dtypes.promote(*strong).numpy) if strong and each.weak_type and each.dtype.kind == "f" else x
        for x, each in zip(operands, types, strict=True)
    ]


def wrapped(bridge: Bridge) -> Callable[..., Any]:
    def function(*arguments: Any, **keywords: Any) -> Any:
        outer, definition = jax.tree.flatten((arguments, keywords))
        leaves, structure = trees.flatten(outer)  # for the classes that only we know
        positions = [k for k, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)]
        if not positions:  # only by an operand can a call be held in a loop. `nest` ignores it
            positions, leaves = [len(leaves)], [*leaves, np.zeros((), bool)]
        operands = _without_weak_floats([leaves[k] for k in positions])

        def nest(leaves: list[Any]) -> Any:
            return jax.tree.unflatten(definition, trees.unflatten(structure, leaves))

        call = BridgedCall(bridge, leaves, positions, nest, {} if jax.config.jax_enable_x64 else _WITHOUT_X64)
        specs = [ArraySpec(each.shape, dtypes.as_dtype(each.dtype), "cpu") for each in map(jax.typeof, operands)]
        return call.nested(_RUN.bind(*operands, step=Step(Site(call, specs))))

    return bridge.named(function)
