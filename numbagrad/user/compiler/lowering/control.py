"""Turns the jumps of one call of a Procedure into nested branches and loops.

A block is written within the region of the block that dominates it. Where control may be elsewhere at that point, the
block is guarded by a test of the variable `label`, which every jump assigns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numbagrad.user.compiler.lowering import iteration
from numbagrad.user.compiler.lowering.basic import BasicLowering
from numbagrad.user.compiler.lowering.flow import RESULT, RETURNED, DominatorNode, flow_of
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.procedure import Atom, Const, Jump, Procedure, Raise, Statement
from numbagrad.user.compiler.ssa.aggregates import Aggregate, ArrayView, Compound, assembled, leaves, zeros
from numbagrad.user.compiler.ssa.ir import BOOL, ENDLESS, FALSE, INDEX, TRUE, ZERO, Freedoms, SsaValue, constant

_LABEL = "label"


class Inlining:
    def __init__(self, lowering: BasicLowering, procedure: Procedure, arguments: Sequence[Aggregate]) -> None:
        self._lowering, self._builder, self._procedure = lowering, lowering.builder, procedure
        self._flow = flow_of(procedure)
        self._types = procedure.types | {RESULT: procedure.result, _LABEL: INDEX}
        self._variables: dict[str, Aggregate] = {}
        self._targets: set[int] = set()  # where control may be going
        self._steps: dict[int, SsaValue | None] = {}  # by loop header: the index, or None once it has run out
        for name, argument in zip(procedure.parameters, arguments, strict=True):
            self._assign(name, argument)

    def run(self) -> Aggregate:
        self._go_to(self._flow.entry.label)
        self._nodes([self._flow.entry])
        return self._value(RESULT)

    def _value(self, atom: Atom) -> Aggregate:
        if isinstance(atom, Const):
            return self._lowering.lifted(atom.value, atom.type)
        return self._variables[atom] if atom in self._variables else zeros(self._builder, self._types[atom])

    def _assign(self, name: str, value: Aggregate) -> None:
        self._variables[name] = self._lowering.converted(value, self._types[name])

    def _go_to(self, label: int) -> None:
        if label in self._flow.doomed:
            self._block(label, [])
        else:
            self._variables[_LABEL], self._targets = constant(label), {label}

    def _nodes(self, nodes: Sequence[DominatorNode]) -> None:
        pending = list(nodes)
        while pending:
            node = pending.pop(0)
            if self._targets != {node.label}:
                self._guarded(node.label, partial(self._nodes, [node]))
            elif node.body is None:
                pending[:0] = self._block(node.label, node.children)
            else:
                self._loop(node, node.body)
                pending[:0] = node.children

    def _guarded(self, label: int, write: Callable[[], Any]) -> None:
        targets = self._targets

        def then() -> None:
            self._go_to(label)
            write()

        def otherwise() -> None:
            self._targets = targets - {label}

        if label in targets:
            self._branch(TRUE if len(targets) == 1 else self._is_at(label), then, otherwise)

    def _is_at(self, label: int) -> SsaValue:
        return self._builder.equal(self._variables[_LABEL], label)

    def _block(self, label: int, children: Sequence[DominatorNode]) -> Sequence[DominatorNode]:
        """It returns the children that are still to be written."""
        statements, end = self._procedure.blocks[label]
        for statement in statements:
            self._statement(statement, label)
        if isinstance(end, Raise):
            self._lowering.raise_error(end.kind, list(map(self._value, end.arguments)))
            self._targets = set()
        elif not isinstance(end, Jump):
            self._assign(RESULT, self._value(end.value))
            self._go_to(RETURNED)
        elif end.condition is None:
            self._go_to(end.labels[0])
        else:
            return self._conditional_jump(self._lowering.truth(self._value(end.condition)), end.labels, children)
        return children

    def _conditional_jump(
        self, condition: SsaValue, labels: Sequence[int], children: Sequence[DominatorNode]
    ) -> Sequence[DominatorNode]:
        def follow(label: int) -> None:
            self._go_to(label)
            self._nodes([node for node in children if node.label == label and node.is_exclusive])

        if condition.is_constant:
            self._go_to(labels[not condition.constant])
        elif not self._flow.doomed.isdisjoint(labels):  # what comes after a check need not nest
            failing, variables = labels[0] not in self._flow.doomed, dict(self._variables)
            fail = partial(self._go_to, labels[failing])
            self._builder.branch(condition, list if failing else fail, fail if failing else list)
            self._variables = variables
            self._go_to(labels[not failing])
        else:
            self._branch(condition, partial(follow, labels[0]), partial(follow, labels[1]))
            return [node for node in children if not (node.label in labels and node.is_exclusive)]
        return children

    def _branch(self, condition: SsaValue, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        if condition.is_constant:
            (then if condition.constant else otherwise)()
            return
        before, regions, outcomes, targets = self._variables, [], [], set()
        for write in (then, otherwise):
            self._variables = dict(before)
            with self._builder.nested() as region:
                write()
            regions.append(region)
            outcomes.append(self._variables)
            targets |= self._targets
        live = {_LABEL}.union(*(self._flow.live[label] for label in targets))
        names = sorted(name for name in live if any(each.get(name) is not before.get(name) for each in outcomes))
        for region, self._variables in zip(regions, outcomes, strict=True):
            region.yields = leaves(*map(self._value, names))
        merged = iter(self._builder.close_branch(condition, *regions))
        self._variables = before | {name: assembled(self._builder, self._types[name], merged) for name in names}
        self._targets = targets

    def _loop(self, node: DominatorNode, body: DominatorNode) -> None:
        """What the loop assigns is taken not to change, until it is seen to. So sizes stay known."""
        builder, blocks, header = self._builder, self._procedure.blocks, node.label
        steps = [each.arguments[0] for each in blocks[header].statements if each.op == "next"]
        source = self._value(steps[0]) if steps and steps[0] in self._flow.counted else None
        count = None if source is None or iteration.can_grow(source) else iteration.length(self._lowering, source)
        location, before, names = builder.location, self._variables, self._carried_by(node)
        initial = leaves(*map(self._value, names))
        guess = {k for k, name in enumerate(n for n in names for _ in leaves(self._value(n))) if self._varies(name)}
        varying = self._lowering.varying.setdefault((self._procedure, header), guess)
        while True:
            with builder.nested(is_loop=True) as region:
                self._steps[header], positions = region.add_parameter(INDEX), sorted(varying)
                carried = {k: region.add_parameter(initial[k].type) for k in positions}
                self._restore(before, names, [carried.get(k, each) for k, each in enumerate(initial)])
                self._go_to(header)
                at_start = dict(self._variables)
                self._nodes([body])
                following = leaves(*[(at_start | self._variables)[name] for name in names])
                goes_on = header in self._targets
                proceed = self._is_at(header) if goes_on and len(self._targets) > 1 else constant(goes_on, BOOL)
            changed = {k for k, each in enumerate(initial) if following[k] is not each}
            if changed <= set(positions):
                break
            varying |= changed
        region.yields, builder.location = [proceed, *(following[k] for k in positions)], location
        is_parallel, fastmath = self._procedure.options
        freedoms = Freedoms(
            is_parallel and iteration.is_parallel(source), fastmath is True or "reassoc" in (fastmath or ())
        )
        _, *final = builder.close_loop(count or ENDLESS, [initial[k] for k in positions], region, freedoms)
        results = dict(zip(positions, final, strict=True))
        self._restore(before, names, [results.get(k, each) for k, each in enumerate(initial)])
        self._steps[header], self._targets = None, self._targets - {header}
        if count is not None:
            self._targets.add(header)
            self._guarded(header, partial(self._block, header, []))

    def _carried_by(self, loop: DominatorNode) -> list[str]:
        blocks = [self._procedure.blocks[label] for label in loop.labels]
        reached = {label for block in blocks if isinstance(block.end, Jump) for label in block.end.labels}
        outside = (reached - set(loop.labels) - self._flow.doomed) | {loop.label}
        assigned = {each.target for block in blocks for each in block.statements} - self._flow.iterators
        return [_LABEL, *sorted(assigned & set().union(*(self._flow.live[label] for label in outside)))]

    def _varies(self, name: str) -> bool:
        return name != _LABEL and not isinstance(self._variables.get(name), ArrayView | Compound)

    def _restore(self, others: dict[str, Aggregate], names: Sequence[str], flat: Sequence[SsaValue]) -> None:
        rest = iter(flat)
        self._variables = others | {name: assembled(self._builder, self._types[name], rest) for name in names}

    def _statement(self, statement: Statement, label: int) -> None:
        target, op, operands, keywords, location = statement
        lowering, kind = self._lowering, self._types[target]
        self._builder.location = lowering.location or location
        if op == "copy" and isinstance(operands[0], str) and operands[0] not in self._variables:
            self._variables.pop(target, None)  # it has no value on this path
            return
        arguments = list(map(self._value, operands))
        if target in self._flow.counted:
            self._variables[target] = iteration.iterator(lowering, name_of(op), arguments, kind)
        elif op == "next" and operands[0] in self._flow.counted:
            self._variables[target] = self._next(arguments[0], kind, label)
        elif target in self._flow.iterators:
            self._variables[target] = iteration.resumable(lowering, name_of(op), arguments, kind)
        elif op == "next" and operands[0] in self._flow.iterators:
            self._variables[target] = Compound(kind, iteration.advanced(lowering, arguments[0], kind.first_type))
        else:
            if name_of(op) in iteration.COLLECTORS:
                arguments = [
                    iteration.collected(lowering, x) if type(x) is iteration.Resumable else x for x in arguments
                ]
            self._assign(target, lowering.operation(op, arguments, keywords, kind))

    def _next(self, source: Compound, pair: Any, label: int) -> Compound:
        builder, index, kind = self._builder, self._steps.get(label, ZERO), pair.first_type
        if index is None:
            has_item = FALSE
        elif label in self._steps and not iteration.can_grow(source):
            has_item = TRUE
        else:
            has_item = builder.less(index, iteration.length(self._lowering, source))
        return Compound(pair, (iteration.item_if(self._lowering, has_item, source, index or ZERO, kind), has_item))
