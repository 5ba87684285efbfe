"""The forward and the backward pass of `to_torch`, on real tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from traceback import walk_stack
from typing import Any

import numpy as np
import torch

from numbagrad.base import dtypes
from numbagrad.base.frames import module_of
from numbagrad.base.layout import ArraySpec
from numbagrad.base.modes import Switch, modes, mxnet_semantics
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import execute
from numbagrad.ops.copies import copying
from numbagrad.ops.dlpack import imported
from numbagrad.ops.interchange import over_address
from numbagrad.user.bridges import tapes
from numbagrad.user.bridges.calls import BridgedCall
from numbagrad.user.bridges.memory import are_same, given_away, on_loan
from numbagrad.user.bridges.tapes import KeptTape

Tensor = Any
Specs = Sequence[ArraySpec] | None
Outcome = tuple[list[Array], KeptTape | None]


class _Ticket(np.ndarray[Any, Any]):
    """The numbers of some tapes, which it keeps alive. 0 stands for none."""

    tapes: list[KeptTape | None]


def _ticket(numbers: Any) -> Tensor:
    ticket = np.array(numbers, np.int64).view(_Ticket)
    ticket.tapes = [tapes.by_number.get(number) for number in ticket.ravel().tolist()]
    return torch.from_numpy(ticket)


def stacked_tickets(tickets: Sequence[Tensor]) -> Tensor:
    """For `vmap`. Within another transformation they are wrapped, and only `torch.stack` can stack them."""
    return _Stack.apply(*tickets)


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(*tickets: Tensor) -> Tensor:
        return _ticket([each.tolist() for each in tickets])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: Sequence[int], *tickets: Tensor) -> tuple[Tensor, int]:
        return _Stack.apply(*tickets), 1


def _array(tensor: Tensor) -> Array:
    if tensor._is_zerotensor():  # which has no memory
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return on_loan(imported(tensor.detach().resolve_conj().resolve_neg()))


def _tensor(x: Array) -> Tensor:
    """By way of NumPy where that can be, as it is quicker."""
    is_numpys = x.device == "cpu" and x._layout.dtype is not dtypes.bfloat16
    return torch.from_numpy(over_address(x)) if is_numpys else torch.from_dlpack(x)


def _tensors(arrays: list[Array], tape: KeptTape | None) -> list[Tensor]:
    return [*map(_tensor, given_away(arrays)), _ticket(0 if tape is None else tape.number)]


class Forward:
    """The operands at the positions of `numbers` stand for Python's numbers, which are symbols to the compiler."""

    def __init__(self, call: BridgedCall, numbers: Mapping[int, Any], wanted: Sequence[int] | None) -> None:
        self.call, self.numbers, self._wanted = call, numbers, wanted
        self._is_recorded = torch.is_grad_enabled()

    def run(self, tensors: Sequence[Tensor], expected: Specs = None) -> list[Tensor]:
        operands = [x.item() if k in self.numbers else _array(x) for k, x in enumerate(tensors)]
        if expected is not None:  # compiled code uses their memory again, while a tape or the function may hold them
            operands = [execute(*copying(x)) if isinstance(x, Array) else x for x in operands]
        run, met = partial(self.call.run, operands, self._wanted, expected), self.call.bridge.modes_met
        present = {"is_training": modes.is_training, **mxnet_semantics()}
        if self._is_repeated():
            return _tensors(*self._repeat(run, met or [present]))
        if present not in met:
            met.append(present)
        return _tensors(*run())

    def _is_repeated(self) -> bool:
        """By a checkpoint, within a backward pass. Only the stack tells that of a call under `no_grad`."""
        return torch._C._current_graph_task_id() != -1 and (
            self._is_recorded or any(module_of(frame) == "torch.utils.checkpoint" for frame, _ in walk_stack(None))
        )

    def _repeat(self, run: Callable[[], Outcome], candidates: Sequence[dict[str, Any]]) -> Outcome:
        """PyTorch restores neither our modes nor our random state. So runs in all the possible modes must agree."""
        outcomes = []
        for each in candidates if len(candidates) > 1 else [*candidates] * 2:
            with Switch(**each):
                outcomes.append(run())
        if not all(are_same(outcomes[0][0], results) for results, _ in outcomes[1:]):
            remedy = "set the training mode inside the function, and " * (len(candidates) > 1)
            raise RuntimeError(
                f"{self.call.bridge.label} gives other results each time, so torch.utils.checkpoint cannot repeat it; "
                f"call it outside the checkpoint, or {remedy}pass any random numbers as arguments"
            )
        return outcomes[0]


class Backward:
    """It takes the `count` operands of an earlier step, the gradients of its `used` results, and its ticket."""

    def __init__(self, count: int, used: Sequence[int], needed: Sequence[int], wanted: Sequence[int] | None) -> None:
        self._count, self._used, self.needed, self._wanted = count, used, needed, wanted

    def run(self, tensors: Sequence[Tensor], expected: Specs = None) -> list[Tensor]:
        *gradients, ticket = tensors[self._count :]
        if (tape := tapes.by_number.get(ticket.item())) is None:
            raise RuntimeError("to_torch: the tape is gone, as a hook has replaced the saved tensors by copies")
        given = dict(zip(self._used, map(_array, gradients), strict=True))
        return _tensors(*tape.pull(given, self.needed, self._wanted, self._count))


Step = Forward | Backward
