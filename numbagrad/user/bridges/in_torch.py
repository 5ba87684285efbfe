"""`to_torch`: one `autograd.Function` for a call and for its backward passes of every order.

Its last result is the ticket, whose memory holds the tape. So PyTorch frees that as it frees any saved tensor.
"""

from __future__ import annotations

import inspect
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch

from numbagrad.base import trees
from numbagrad.user.bridges import torch_compile
from numbagrad.user.bridges.calls import Bridge, BridgedCall
from numbagrad.user.bridges.torch_steps import Backward, Forward, Step, Tensor, stacked_tickets
from numbagrad.user.bridges.torch_trees import SYMBOLS, hidden, shown

_bridges: WeakValueDictionary[str, Bridge] = WeakValueDictionary()  # Dynamo can hand on a string, but not an object


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(step: Step, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch_compile.staged(step, tensors) if torch_compile.is_tracing() else step.run(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[1:], output[-1])  # the tape reads the inputs in place, so they must not change

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        *inputs, ticket = ctx.saved_tensors
        given = {k: g for k, g in enumerate(gradients) if g is not None}
        needed = [k for k, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed]
        if not given:
            return (None,) * (1 + len(inputs))
        step = Backward(len(inputs), list(given), needed, _wanted(given.values()) if torch.is_grad_enabled() else None)
        found = dict(zip(needed, _Function.apply(step, *inputs, *given.values(), ticket), strict=False))
        return None, *map(found.get, range(len(inputs)))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], step: Step, *tensors: Tensor) -> tuple[tuple[Tensor, ...], int]:
        if not info.batch_size:
            raise ValueError("to_torch: vmap needs at least one example")
        rows = [
            [x] * info.batch_size if axis is None else x.unbind(axis) for x, axis in zip(tensors, axes[1:], strict=True)
        ]
        *results, tickets = zip(*[_Function.apply(step, *example) for example in zip(*rows, strict=True)], strict=True)
        return (*map(torch.stack, results), stacked_tickets(tickets)), 0


vars(_Function.forward)["__signature__"] = inspect.signature(_Function.forward)  # `apply` asks for it at each call


def _wanted(tensors: Any) -> list[int]:
    """The positions of those whose gradients may be asked for. A tensor of `torch.func` does not tell."""
    if torch._C._are_functorch_transforms_active():
        return [k for k, x in enumerate(tensors) if x.is_floating_point() or x.is_complex()]
    return [k for k, x in enumerate(tensors) if x.requires_grad]


@torch.compiler.disable
def _call(key: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    leaves, structure = trees.flatten((arguments, keywords))
    positions = [k for k, leaf in enumerate(leaves) if isinstance(leaf, (torch.Tensor, *SYMBOLS))]
    call, operands = (
        BridgedCall(_bridges[key], leaves, positions, partial(trees.unflatten, structure)),
        [leaves[k] for k in positions],
    )
    numbers = {k: x for k, x in enumerate(operands) if not isinstance(x, torch.Tensor)}
    tensors = [torch_compile.as_tensor(x) if k in numbers else x for k, x in enumerate(operands)]
    wanted = _wanted(tensors) if torch.is_grad_enabled() else None
    return call.nested(_Function.apply(Forward(call, numbers, wanted or None), *tensors))


@torch._dynamo.nonstrict_trace
def _opaque_call(key: str, given: Any) -> Any:
    """Dynamo does not read this, but runs it on fake tensors. It would hide an error, so that is returned as text."""
    try:
        return hidden((_call(key, *shown(given)), None))
    except Exception as error:
        if not torch_compile.is_tracing():
            raise
        return hidden((None, f"{type(error).__name__}: {error}"))


def wrapped(bridge: Bridge) -> Callable[..., Any]:
    _bridges[key := uuid.uuid4().hex] = bridge  # unique, as PyTorch's caches outlive the process

    def function(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            result, error = shown(_opaque_call(key, hidden((arguments, keywords))))
            if error is None:
                return result
            torch._dynamo.graph_break(msg=error)
        return _call(key, arguments, keywords)

    function.__code__ = function.__code__.replace(co_name=bridge.name)  # Dynamo limits the compilations of each code
    vars(function)["_bridge"] = bridge
    return bridge.named(function)
