"""What is known of a Procedure's control flow before it is lowered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from numba.core import types

from numbagrad.user.compiler.lowering.iteration import COLLECTORS, MAKERS, is_countable
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.procedure import BasicBlock, Jump, NaturalLoop, Procedure, Raise, Return, Statement

RETURNED = -1  # the label that a `return` jumps to
RESULT = "result"  # and the variable that it assigns


class DominatorNode(NamedTuple):
    """A block, or a loop with the DominatorNode of its header, in the dominator tree of one loop's body."""

    label: int
    children: list[DominatorNode]
    is_exclusive: bool  # just one jump leads to it
    body: DominatorNode | None
    labels: Sequence[int]


def successors(block: BasicBlock) -> tuple[int, ...]:
    return block.end.labels if isinstance(block.end, Jump) else (RETURNED,) * isinstance(block.end, Return)


def _read_at_end(end: Jump | Return | Raise) -> Sequence[Any]:
    return end.arguments if isinstance(end, Raise) else [end.value if isinstance(end, Return) else end.condition]


def _labels(item: int | NaturalLoop) -> list[int]:
    return [item] if isinstance(item, int) else [label for each in item.items for label in _labels(each)]


class Flow:
    def __init__(self, procedure: Procedure) -> None:
        self._procedure, self._blocks = procedure, procedure.blocks
        self.doomed: set[int] = set()  # blocks from which every path raises
        while (
            found := {k for k, each in self._blocks.items() if self.doomed.issuperset(successors(each))} - self.doomed
        ):
            self.doomed |= found
        self.live = self._liveness()
        order = procedure.in_order()
        self._loops = dict(self._loops_around(order, ()))
        self.entry = self._tree(order)
        # The iterators that only `for` loops use; and of those, the ones that a single loop runs through.
        self.iterators, self.counted = self._iterators(is_single=False), self._iterators(is_single=True)
        self.is_recursive = any(
            each.op is procedure for callee in procedure.with_callees() for each in callee.statements()
        )

    def _liveness(self) -> dict[int, set[str]]:
        live: dict[int, set[str]] = {label: set() for label in self._blocks} | {RETURNED: {RESULT}}
        is_changed = True
        while is_changed:
            is_changed = False
            for label, block in reversed(self._blocks.items()):
                names = set().union(*(live[each] for each in successors(block))) - {RESULT}
                names.update(each for each in _read_at_end(block.end) if isinstance(each, str))
                for statement in reversed(block.statements):
                    names.discard(statement.target)
                    names.update(each for each in statement.arguments if isinstance(each, str))
                is_changed, live[label] = is_changed or names != live[label], names
        return live

    def _loops_around(self, items: list[Any], around: tuple[int, ...]) -> Iterator[tuple[int, tuple[int, ...]]]:
        for item in items:
            is_block = isinstance(item, int)
            yield from [(item, around)] if is_block else self._loops_around(item.items, (*around, item.items[0]))

    def _tree(self, items: list[int | NaturalLoop]) -> DominatorNode:
        nodes: dict[int, DominatorNode] = {}
        dominators: dict[int, list[int]] = {}
        jumps: dict[int, list[int]] = defaultdict(list)
        for item in items:
            labels = _labels(item)
            if (label := labels[0]) in self.doomed and nodes:
                continue
            body = None if isinstance(item, int) else self._tree(item.items)
            nodes[label] = DominatorNode(label, [], len(jumps[label]) == 1, body, labels)
            shared = [k for k in nodes if jumps[label] and all(k in dominators[each] for each in jumps[label])]
            dominators[label] = [*shared, label]
            if shared:
                nodes[shared[-1]].children.append(nodes[label])
            for target in (each for k in labels for each in successors(self._blocks[k])):
                jumps[target].append(label)
        return next(iter(nodes.values()))

    def _iterators(self, is_single: bool) -> set[str]:
        kinds, made = self._procedure.types, defaultdict(list)
        used: dict[Any, list[tuple[Statement | None, tuple[int, ...]]]] = defaultdict(list)
        for label, (statements, end) in self._blocks.items():
            loops = self._loops.get(label, ())
            for each in statements:
                made[each.target].append((each, loops))
                for argument in each.arguments:
                    used[argument].append((each, loops[:-1] if each.op == "next" and label in loops else loops))
            for argument in _read_at_end(end):
                used[argument].append((None, loops))
        found = {name for name in made if isinstance(kinds[name], types.IteratorType) and is_countable(kinds[name])}

        takers = {"next"} if is_single else {"next", *COLLECTORS}

        def is_plain(name: str) -> bool:
            (maker, place), *others = made[name]
            sources = [x for x in maker.arguments if isinstance(self._procedure.type_of(x), types.IteratorType)]
            steps = [
                (each, loops)
                for each, loops in used[name]
                if each is None or name_of(each.op) not in ("getitem", "setitem", "len")
            ]
            return (
                not others
                and (maker.op == "copy" or name_of(maker.op) in MAKERS)
                and found.issuperset(sources)
                and (not is_single or (len(steps) <= 1 and all(at == place for _, at in steps)))
                and all(at[: len(place)] == place for _, at in used[name])
                and all(each and (each.target in found or name_of(each.op) in takers) for each, _ in steps)
            )

        while lost := {name for name in found if not is_plain(name)}:
            found -= lost
        return found


flow_of = cache(Flow)
