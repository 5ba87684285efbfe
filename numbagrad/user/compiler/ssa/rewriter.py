"""Copies a function through a Builder. Each transformation is a Rewriter that copies some instructions otherwise."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from numbagrad.user.compiler.ssa.builder import PURE, Builder
from numbagrad.user.compiler.ssa.ir import INDEX, Operation, Region, SsaValue, Subroutine


class Rewriter:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.values: dict[SsaValue, SsaValue] = {}
        self.functions: dict[Subroutine, Subroutine] = {}

    def __getitem__(self, value: SsaValue) -> SsaValue:
        return value if value.is_constant else self.values[value]

    def all(self, values: Iterable[SsaValue]) -> list[SsaValue]:
        return [self[each] for each in values]

    def function(self, source: Subroutine) -> Subroutine:
        if source not in self.functions:
            copy = self.functions[source] = Subroutine(source.name)
            with self.builder.at(copy.body) as body:
                parameters = source.body.parameters
                self.bind(parameters, [body.add_parameter(each.type) for each in self.widened(parameters, parameters)])
                body.yields = self.body(source.body)
        return self.functions[source]

    def body(self, region: Region) -> list[SsaValue]:
        """Of a function, or of a chunk."""
        self.region(region)
        return self.passed(region.yields, region.yields)

    def region(self, region: Region) -> None:
        for instruction in region.instructions:
            self.builder.location = instruction.location
            self.instruction(instruction)

    def instruction(self, instruction: Operation) -> None:
        getattr(self, f"on_{instruction.kind}", self.copy)(instruction)

    def copy(self, instruction: Operation) -> None:
        copied = self.emitted(instruction, self.all(instruction.arguments))
        self.values.update(zip(instruction.results, copied, strict=True))

    def emitted(self, instruction: Operation, arguments: Sequence[SsaValue]) -> list[SsaValue]:
        """The results of the same instruction on other arguments."""
        builder, kind, kinds = self.builder, instruction.kind, [each.type for each in instruction.results]
        if kind == "apply":
            return [builder.cast(builder.apply(instruction.detail, *arguments), *kinds)]
        if kind in ("select", "wrap", "size"):
            return [getattr(builder, kind)(*arguments)]
        if kind in PURE:
            return [builder.pure(kind, arguments, kinds[0], instruction.detail)]
        return builder.emit(kind, arguments, kinds, instruction.detail)

    # Values pass into and out of regions through these three, so that a subclass can add companions to them.

    def widened(self, values: Sequence[SsaValue], receivers: Sequence[SsaValue]) -> list[SsaValue]:
        """One SsaValue of the right type for each that is passed."""
        return list(values)

    def passed(self, values: Sequence[SsaValue], receivers: Sequence[SsaValue]) -> list[SsaValue]:
        return self.all(values)

    def bind(self, receivers: Sequence[SsaValue], passed: Sequence[SsaValue], like: Sequence[SsaValue] = ()) -> None:
        """`like` are those that it was passed for, if not the receivers."""
        self.values.update(zip(receivers, passed, strict=True))

    def on_if(self, instruction: Operation) -> None:
        def branch(region: Region) -> list[SsaValue]:
            self.region(region)
            return self.passed(region.yields, instruction.results)

        first, second = instruction.regions
        results = self.builder.branch(self[instruction.arguments[0]], lambda: branch(first), lambda: branch(second))
        self.bind(instruction.results, results)

    def iteration(self, region: Region, index: SsaValue, carried: Sequence[SsaValue]) -> list[SsaValue]:
        self.values[region.parameters[0]] = index
        self.bind(region.parameters[1:], carried)
        self.region(region)
        return [self[region.yields[0]], *self.passed(region.yields[1:], region.parameters[1:])]

    def on_loop(self, instruction: Operation) -> None:
        (region,), (count, *initial) = instruction.regions, instruction.arguments
        self.values[instruction.results[0]], *final = self.builder.loop(
            self[count],
            self.passed(initial, region.parameters[1:]),
            lambda index, carried: self.iteration(region, index, carried),
            instruction.detail,
        )
        self.bind(instruction.results[1:], final, like=region.parameters[1:])

    def on_chunks(self, instruction: Operation) -> None:
        (source,) = instruction.regions
        with self.builder.nested(is_loop=True) as region:
            self.values[source.parameters[0]] = region.add_parameter(INDEX)
            self.body(source)
        self.bind(
            instruction.results, self.builder.emit("chunks", self.all(instruction.arguments), [INDEX], None, [region])
        )

    def on_invoke(self, instruction: Operation) -> None:
        callee, results = instruction.detail, instruction.results
        arguments = self.passed(instruction.arguments, callee.body.parameters)
        kinds = [each.type for each in self.widened(results, callee.body.yields)]
        self.bind(results, self.builder.emit("invoke", arguments, kinds, self.function(callee)), callee.body.yields)

    def inline(self, source: Subroutine, arguments: Sequence[SsaValue]) -> list[SsaValue]:
        self.bind(source.body.parameters, arguments)
        return self.body(source.body)
