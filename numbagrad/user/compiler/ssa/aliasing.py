"""Which references may lead to the same memory, and which writes may change what a read has seen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from numbagrad.user.compiler.ssa.aggregates import split
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import MEMORY, Operation, Region, SsaValue, Subroutine, is_reference
from numbagrad.user.compiler.ssa.rewriter import Rewriter

_WRITING = frozenset("store clear copy accumulate move".split())
_ANYWHERE = SsaValue(MEMORY, Region())  # whatever an unknown function can reach by itself


def flows(instruction: Operation) -> Iterator[tuple[SsaValue, SsaValue]]:
    """Pairs of a value and another that it becomes, unchanged."""
    arguments, results = instruction.arguments, instruction.results
    if instruction.kind == "if":
        for region in instruction.regions:
            yield from zip(region.yields, results, strict=True)
    elif instruction.kind == "loop":
        (body,) = instruction.regions
        for sources in (arguments, body.yields):
            yield from zip(sources[1:], body.parameters[1:], strict=True)
        yield from zip(body.parameters[1:], results[1:], strict=True)
    elif instruction.kind == "invoke":
        yield from zip(arguments, instruction.detail.body.parameters, strict=True)
        yield from zip(instruction.detail.body.yields, results, strict=True)
    elif instruction.kind == "select":
        yield from ((each, results[0]) for each in arguments[1:])


def references(values: Iterable[SsaValue]) -> list[SsaValue]:
    return [each for each in values if is_reference(each.type) and not each.is_constant]


def written_by(instruction: Operation) -> list[SsaValue]:
    if instruction.kind in _WRITING:
        return references(instruction.arguments[: 2 if instruction.kind == "move" else 1])
    if instruction.kind != "call" or not instruction.detail.written:
        return []
    groups = split(instruction.detail.kinds, instruction.arguments)
    return references(each for k in instruction.detail.written for each in groups[k])


def is_origin(value: SsaValue) -> bool:
    """Whether it is new memory."""
    made = value.instruction
    return made is not None and (made.kind == "allocate" or (made.kind == "call" and not made.detail.is_aliasing))


class _Place(NamedTuple):
    start: int
    end: int  # after the instructions within it
    loops: tuple[Operation, ...]
    is_recursive: bool
    region: Region


class Aliasing:
    """References fall into classes, of which no two share memory. A container is in the class of what it holds."""

    def __init__(self, function: Subroutine) -> None:
        self._parents: dict[SsaValue, SsaValue] = {}
        self._receivers: dict[SsaValue, list[SsaValue]] = defaultdict(list)
        self._places: dict[Operation, _Place] = {}
        self._starts: dict[Region, int] = {}
        for each in function.with_callees():
            self._visit(each.body, (), each is not function)
        self._writes: dict[SsaValue, list[tuple[Operation, SsaValue]]] = defaultdict(list)
        for instruction in self._places:
            for reference in written_by(instruction):
                self._writes[self.class_of(reference)].append((instruction, reference))
        # We have no copy of what foreign code gives, so its owner may change it before a reverse sweep.
        afterwards, end = Operation("afterwards", [], None, ""), len(self._places)
        self._places[afterwards] = _Place(end, end + 1, (), False, function.body)
        self._writes[self.class_of(_ANYWHERE)].append((afterwards, _ANYWHERE))

    def _visit(self, region: Region, loops: tuple[Operation, ...], is_recursive: bool) -> None:
        self._starts[region] = len(self._places)
        for each in region.instructions:
            self._places[each] = place = _Place(len(self._places), 0, loops, is_recursive, region)
            pairs = [pair for pair in flows(each) if len(references(pair)) == 2]
            if each.kind == "call" and each.detail.is_aliasing:
                given = references(each.arguments) + ([] if each.detail.name else [_ANYWHERE])
                receivers = references(each.results) + [x for x in given if x.type != MEMORY]
                pairs += [(a, b) for a in given for b in receivers]
                pairs += [(b, a) for a, b in pairs if MEMORY not in (a.type, b.type)]
            elif each.kind == "call":  # its results may still share memory with each other
                pairs += [(a, b) for a in references(each.results)[:1] for b in references(each.results)[1:]]
            for source, receiver in pairs:
                self._receivers[source].append(receiver)
                self._parents[self.class_of(receiver)] = self.class_of(source)
            for inner in each.regions:
                self._visit(inner, (*loops, each) if inner.is_loop else loops, is_recursive)
            self._places[each] = place._replace(end=len(self._places))

    def class_of(self, reference: SsaValue) -> SsaValue:
        while (parent := self._parents.get(reference, reference)) is not reference:
            self._parents[reference] = self._parents.get(parent, parent)
            reference = parent
        return reference

    def is_foreign(self, reference: SsaValue) -> bool:
        """Whether it may lead to memory that a function which we do not know has given."""
        return self.class_of(reference) is self.class_of(_ANYWHERE)

    def is_written(self, parameter: SsaValue) -> bool:
        """Finer than the classes: it follows where the parameter goes."""
        reached = [parameter]
        for each in reached:
            reached += [x for x in dict.fromkeys(self._receivers[each]) if x not in reached]
        return any(
            reference in reached and (reference.type == MEMORY or parameter.type != MEMORY or not each.detail.name)
            for each, reference in self._writes[self.class_of(parameter)]
        )

    def overwriters(self, reader: Operation, reference: SsaValue) -> list[Operation]:
        """The instructions that may write to `reference` once `reader` has begun."""
        read, found = self._places[reader], []
        for writer, target in self._writes[self.class_of(reference)]:
            write = self._places[writer]
            if target.type != MEMORY and reference.type == MEMORY and writer.detail.name:  # to its container alone
                continue
            loops = set(write.loops) & set(read.loops)
            if is_origin(target) and not (read.is_recursive or write.is_recursive):
                made = self._places[target.instruction]
                is_other = is_origin(reference) and reference.instruction is not target.instruction
                if is_other or self._defined_at(reference) < made.start:
                    continue
                loops -= set(made.loops)  # their next iteration writes to a new one
            if loops or write.start >= read.start or read.is_recursive or write.is_recursive:
                found.append(writer)
        return found

    def _defined_at(self, value: SsaValue) -> float:
        if value.instruction is None:
            return self._starts[value.region] - 0.5
        return self._places[value.instruction].end - 1

    def lies_between(self, writer: Operation, first: Operation, last: Operation) -> bool:
        """Whether it comes after `first`, and no later than the end of `last`."""
        return self._places[first].start < self._places[writer].start < self._places[last].end

    def is_recursive(self, instruction: Operation) -> bool:
        return self._places[instruction].is_recursive

    def region_of(self, instruction: Operation) -> Region:
        return self._places[instruction].region

    def loops_around(self, instruction: Operation) -> int:
        return len(self._places[instruction].loops)


class Classifying(Rewriter):
    """Copies a function, and names the class of each load's and store's memory, for LLVM."""

    def __init__(self, builder: Builder, aliasing: Aliasing) -> None:
        super().__init__(builder)
        self._aliasing = aliasing

    def on_load(self, instruction: Operation) -> None:
        self.copy(instruction)
        self.builder.region.instructions[-1].detail = self._aliasing.class_of(instruction.arguments[0])

    def on_store(self, instruction: Operation) -> None:
        self.on_load(instruction)
