"""What large models need to fit into memory: mixed precision, and gradient checkpointing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from numbagrad import ops
from numbagrad.autograd.engine import ancestry, backpropagate
from numbagrad.autograd.tape import Joint, Mode, Node, Output, Restore, check_versions, is_recording, next_order
from numbagrad.base import dtypes, trees
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, alias, make
from numbagrad.core.dispatch import Interceptor, Run, install, intercepting
from numbagrad.core.operands import Operand, Weak
from numbagrad.core.operators import Operator, Parameters, Precision
from numbagrad.ops.casting import recalled
from numbagrad.ops.random.sampling import key_source


@cache
def _casting(half: DType) -> Interceptor:
    def cast(x: Operand, source: DType, target: DType) -> Operand:
        return ops.astype(x, target) if isinstance(x, Array) and x._layout.dtype is source else x

    def intercept(below: Run) -> Run:
        def run(operator: Operator[Any], operands: tuple[Operand, ...], parameters: Parameters) -> Array:
            if operator.precision is not Precision.AS_GIVEN:
                types = (dtypes.float32, half) if operator.precision is Precision.HALF else (half, dtypes.float32)
                uncast = [operator.inputs.index(name) for name in operator.uncast_inputs]
                operands = tuple([x if k in uncast else cast(x, *types) for k, x in enumerate(operands)])
            return below(operator, operands, parameters)

        return run

    return intercept


def autocast(dtype: DTypeLike = "bfloat16") -> AbstractContextManager[None]:
    """Within this `with`, products, convolutions and attention round float32 operands to `dtype`, a half.

    Sums, exponentials and softmax give float32. Parameters stay as they are, and so do their gradients' dtypes.
    """
    if not (half := dtypes.as_dtype(dtype)).is_half:
        raise ValueError(f"autocast: the dtype must be float16 or bfloat16, got {half}")
    return intercepting(_casting(half))


def _identity(x: Array) -> tuple[Any, ...]:
    return x._storage, x._address, x._layout, x._node


class _Watcher:
    """Tells the arrays that a function makes from those that it finds. On a second run, it replaces the latter."""

    sees_every_call = True

    def __init__(self, stand_ins: dict[Any, Array] | None = None) -> None:
        self.found: dict[Any, Array] = {}
        self.written: set[Any] = set()
        self._made: set[Any] = set()
        self._stand_ins = stand_ins

    def __call__(self, below: Run) -> Run:
        def run(operator: Operator[Any], operands: tuple[Operand, ...], parameters: Parameters) -> Array:
            operands = tuple(map(self._outside, operands))
            if operator.writes and self._stand_ins is None:
                self._keep_before_write(operands[0]._storage)
            out = below(operator, operands, parameters)
            if not any(out._storage is x._storage for x in operands if isinstance(x, Array)):
                self._made.add(out._storage)
            return out

        return run

    def _keep_before_write(self, storage: Any) -> None:
        """A second run gets copies of state such as running statistics, to read and to update again."""
        for key, x in list(self.found.items()):
            if x._storage is storage:
                interceptors = install(modes.interceptors[: modes.tracer is not None])
                try:
                    self.found[key] = ops.copy(x)
                finally:
                    install(interceptors)
                self.written.add(key)

    def _outside(self, x: Operand) -> Operand:
        if isinstance(x, Weak) or x._storage in self._made:
            return x
        if self._stand_ins is None:
            self.found.setdefault(_identity(x), x)
            return x
        return self._stand_ins.get(_identity(x), x)


class _Checkpoint(Joint):
    __slots__ = ("arguments", "found", "interceptors", "is_training", "keys", "run", "versions", "written")

    def __init__(self, run: Callable[[], Any], arguments: Any) -> None:
        self.arguments = {_identity(x) for x in trees.flatten(arguments)[0] if isinstance(x, Array)}
        self.run, self.is_training, self.keys = run, modes.is_training, []  # type: ignore[var-annotated]
        self.interceptors = [
            each for each in modes.interceptors if each in map(_casting, (dtypes.float16, dtypes.bfloat16))
        ]

    def forward(self) -> Any:
        born, watcher, draw = next_order(), _Watcher(), key_source.get()

        def noted() -> Any:
            self.keys.append(draw())
            return self.keys[-1]

        earlier = key_source.set(noted)
        try:
            with intercepting(watcher):
                results, structure = trees.flatten(self.run())
        finally:
            key_source.reset(earlier)
        super().__init__("checkpoint")
        self.found = {key: x for key, x in watcher.found.items() if x._node is None or x._node.order < born}
        self.written = watcher.written
        self.versions = [(x, x._storage.version) for x in self.found.values()]
        for number, x in enumerate(results):
            if isinstance(x, Array) and x._node is not None and x._node.order >= born:
                node = Output(x._layout.spec, self, number, [n for n in ancestry([x._node], born) if n.order < born])
                results[number] = alias(make(x._layout, x._storage, x._address, node), type(x))
        return trees.unflatten(structure, results)

    def saved(self) -> Iterable[Any]:
        return self.found.values()

    def pull(
        self, gradient: Any, wanted: Container[Node] | None, restore: Restore | None
    ) -> Iterable[tuple[Node, Any]]:
        if restore is None:
            check_versions(self.versions, "a checkpoint")
        restored: Any = restore or (lambda value: value)
        is_nested, born, nodes, stand_ins = is_recording(), next_order(), {}, {}
        for key, x in self.found.items():
            x = restored(x)
            if (source := key[-1]) is not None and source not in nodes:
                nodes[source] = Node(x._layout.spec, [x._node] if is_nested and x._node else [])
            with Mode(False, None):  # under `jit`, the two runs must not be merged into one
                is_computed = modes.tracer and (key in self.arguments or (source is not None and source.parents))
                x = recalled(x, next(_recalls) if modes.tracer else 0) if is_computed or key in self.written else x
            stand_ins[key] = make(x._layout, x._storage, x._address, nodes.get(source))
        keys = map(restored, self.keys)
        earlier, interceptors = key_source.set(lambda: next(keys)), modes.interceptors
        try:
            with Mode(True, self.is_training):
                install((*modes.interceptors, *self.interceptors, _Watcher(stand_ins)))
                results = trees.flatten(self.run())[0]
        finally:
            install(interceptors)
            key_source.reset(earlier)
        targets = {
            node: source
            for source, node in nodes.items()
            if source.is_differentiable and (wanted is None or source in wanted)
        }
        seeds = [(results[number]._node, share) for number, share in gradient]
        # An inner checkpoint or Function holds the arrays themselves, and sends to their nodes, not to the stand-ins'.
        sources = list(targets.values())
        seeds += [(source, None) for source in sources]
        shares = backpropagate(seeds, {*targets, *sources}, retain=is_nested, oldest=born) if targets else {}
        direct = [(source, shares.get(source)) for source in sources]
        return direct + [(source, shares.get(node)) for node, source in targets.items() if source not in node.parents]


_recalls = itertools.count()


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which may be a Block, but keeping only its inputs for the backward pass, which runs it again.

    The second run gets the same random numbers, and leaves arrays from outside as the first one left them.
    """

    def checkpointed(*arguments: Any, **keywords: Any) -> Any:
        if not is_recording():
            return function(*arguments, **keywords)
        return _Checkpoint(lambda: function(*arguments, **keywords), (arguments, keywords)).forward()

    return checkpointed
