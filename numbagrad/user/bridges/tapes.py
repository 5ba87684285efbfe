"""What one run of a function has recorded, kept until the other library asks for its derivatives."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from weakref import WeakValueDictionary

from numbagrad.autograd.forward import push_forward
from numbagrad.autograd.functional import Recording, with_chosen
from numbagrad.autograd.imperative import full_of, gradients_of
from numbagrad.autograd.nodes import Node, ancestry
from numbagrad.base.modes import Switch, modes
from numbagrad.base.storage import PARAMETER_ERA, attachments
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import unintercepted
from numbagrad.user.runs import Run

# A compiler passes on nothing but arrays. So a run has one more result, its ticket, with the number of its tape.
by_number: WeakValueDictionary[int, KeptTape] = WeakValueDictionary()
_next_number = itertools.count(1).__next__


class KeptTape:
    """Its `sources` are the nodes of the operands that were recorded, by position. It serves any number of passes."""

    def __init__(self, sources: dict[int, Node], results: Sequence[Array]) -> None:
        self.sources, self.outputs = sources, [x._node for x in results]
        self._specs = [x._layout.spec for x in results]
        self._modes = Switch(is_training=modes.is_training, device=modes.device)  # a pass may be on another thread
        self.number = _next_number()
        by_number[self.number] = self

    def nbytes(self) -> int:
        """Roughly, what it keeps alive."""
        nodes = ancestry(filter(None, self.outputs), min([node.order for node in self.sources.values()], default=0))
        saved = {x._storage: x.nbytes for node in nodes for x, _ in node.versions if x._storage.era != PARAMETER_ERA}
        runs = [each for storage in saved for each in attachments.get(storage, ()) if isinstance(each, Run)]
        return sum(saved.values()) + sum(run.nbytes for run in runs)

    def pull(
        self, gradients: Mapping[int, Array], needed: Sequence[int], wanted: Sequence[int] | None = None, first: int = 0
    ) -> tuple[list[Array], KeptTape | None]:
        """From the `gradients` of some results, those of the `needed` operands.

        With `wanted`, as `record` takes it, this pass has a tape too. Its operands are this one's, and from the
        position `first` on the gradients.
        """

        def backward(*given: Array) -> list[Array]:
            pairs = [(node, g) for k, g in zip(gradients, given, strict=True) if (node := self.outputs[k]) is not None]
            return gradients_of([self.sources[k] for k in needed], pairs, retain=True)

        with unintercepted(), self._modes:
            found, tape = record(backward, list(gradients.values()), wanted)
        if tape is not None:
            tape.sources = self.sources | {first + k: node for k, node in tape.sources.items()}
        return found, tape

    def push(self, tangents: Mapping[int, Array], needed: Sequence[int]) -> list[Array]:
        """From the `tangents` of some operands, those of the `needed` results."""
        with unintercepted(), self._modes:
            found = push_forward({self.sources[k]: x for k, x in tangents.items()}, [self.outputs[k] for k in needed])
            return [full_of(self._specs[k], 0) if x is None else x for k, x in zip(needed, found, strict=True)]


def record(
    function: Callable[..., list[Array]], operands: Sequence[Array], wanted: Sequence[int] | None
) -> tuple[list[Array], KeptTape | None]:
    """`function(*operands)`, and its tape for the operands at the `wanted` positions, unless that is None."""
    if wanted is None:
        return function(*operands), None
    of_wanted, *chosen = with_chosen(function, wanted, tuple(operands), {}, "vjp")
    recording = Recording(of_wanted, tuple(chosen))
    sources = {k: node for k, node in zip(wanted, recording.nodes, strict=True) if node is not None}
    return recording.result, KeptTape(sources, recording.result)
