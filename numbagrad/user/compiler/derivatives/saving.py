"""Decides how the reverse sweep gets each value of the forward sweep: it is computed again, loaded again, or saved."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping

from numbagrad.user.compiler.derivatives.linearization import Linearized
from numbagrad.user.compiler.ssa.builder import is_cheap
from numbagrad.user.compiler.ssa.ir import MEMORY, Operation, Region, SsaValue
from numbagrad.user.compiler.ssa.simplify import is_counted

_ASSUMED_ITERATIONS = 8
_LONGEST_CHAIN = 24  # of instructions that are computed again


class Plan:
    """It grows while the reverse sweep is written, which is done again until it stays as it is."""

    def __init__(
        self, linearized: Linearized, restored: Container[SsaValue], checkpointed: Mapping[Operation, SsaValue]
    ) -> None:
        """`restored` are the classes of memory whose stores the reverse sweep undoes."""
        self._aliasing, self._restored, self.checkpointed = linearized.aliasing, restored, checkpointed
        self.saved: dict[Region, dict[SsaValue, None]] = defaultdict(dict)
        self.kept: set[SsaValue] = set()  # the classes of memory that the reverse sweep reads
        self.overwritten: dict[Operation, SsaValue] = {}  # for a store that is undone, what it overwrites
        self._gains: Counter[SsaValue] = Counter()  # by class, what restoring it would spare
        self._stores: dict[SsaValue, set[Operation]] = defaultdict(set)  # and what it would then have to undo

    @property
    def extent(self) -> tuple[int, int, int]:
        return sum(map(len, self.saved.values())), len(self.kept), len(self.overwritten)

    def keep(self, memory: SsaValue) -> None:
        self.kept.add(self._aliasing.class_of(memory))

    def is_kept(self, value: SsaValue) -> bool:
        return value.type == MEMORY and self._aliasing.class_of(value) in self.kept

    def worth_restoring(self) -> set[SsaValue]:
        def cost(stores: set[Operation]) -> float:
            if any(each.kind != "store" or self._aliasing.is_recursive(each) for each in stores):
                return float("inf")
            return sum(_ASSUMED_ITERATIONS ** self._aliasing.loops_around(each) for each in stores)

        return {
            each for each, gain in self._gains.items() if 1.5 * cost(self._stores[each]) < gain
        }  # it also loads more

    def recomputes(
        self, value: SsaValue, known: Callable[[SsaValue], bool], now: Callable[[Region], Operation | None]
    ) -> bool:
        """If not, it is saved from here on. `now` gives the instruction of a region that is being reversed."""
        missing: dict[SsaValue, frozenset[SsaValue]] = {}

        def is_repeatable(x: SsaValue) -> bool:
            made = x.instruction
            if made is None or made.kind != "load":
                return made is not None and is_cheap(made)
            writers, last = self._aliasing.overwriters(made, made.arguments[0]), now(x.region)
            is_restored = self._aliasing.class_of(made.arguments[0]) in self._restored and last is not None
            if writers and (not is_restored or self._aliasing.is_recursive(made)):
                return False
            return x.region.loops > 0 and not any(self._aliasing.lies_between(each, made, last) for each in writers)  # type: ignore[arg-type]

        def lacks(x: SsaValue, depth: int = 0) -> frozenset[SsaValue]:
            if x.is_constant or x.region.loops < value.region.loops or known(x):
                return frozenset()
            if x not in missing and depth < _LONGEST_CHAIN and is_repeatable(x):
                missing[x] = frozenset().union(*[lacks(each, depth + 1) for each in x.instruction.arguments])
            return missing.get(x, frozenset([x]))

        needed = lacks(value)
        if value not in needed and len(needed) <= 1:
            if (made := value.instruction).kind == "load":
                self.keep(made.arguments[0])
                for store in self._aliasing.overwriters(made, made.arguments[0]):
                    self.overwritten.setdefault(
                        store, SsaValue(store.arguments[2].type, self._aliasing.region_of(store))
                    )
            return True
        self.saved[value.region][value] = None
        if all(x.made_by("load") for x in needed):
            classes = {self._aliasing.class_of(x.instruction.arguments[0]) for x in needed}
            for x in needed:
                memory = x.instruction.arguments[0]
                self._stores[self._aliasing.class_of(memory)].update(self._aliasing.overwriters(x.instruction, memory))
            self._gains.update(
                dict.fromkeys(classes if len(classes) == 1 else (), _ASSUMED_ITERATIONS**value.region.loops)
            )
        return False

    def uses_tape(self, instruction: Operation) -> bool:
        if instruction.kind in ("invoke", "chunks", "box") or instruction in self.checkpointed:
            return True
        if instruction.regions:
            return any(self.saved[each] or any(map(self.uses_tape, each.instructions)) for each in instruction.regions)
        return instruction.kind in ("allocate", "call") and any(map(self.is_kept, instruction.results))

    def has_columns(self, loop: Operation) -> bool:
        """Whether each saved value gets a run of its own, for all iterations at once, so that the loop vectorizes."""
        (body,) = loop.regions
        is_leaf = not any(each.regions and each.kind != "if" for each in body.walk())
        return (
            is_counted(loop)
            and is_leaf
            and loop not in self.checkpointed
            and not any(map(self.uses_tape, body.instructions))
        )
