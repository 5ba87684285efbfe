"""Compiles a Procedure with all of Numba, for code that has arrays or lists in it.

The Procedure is written out as Python. Its blocks become `if label == ...`, which LLVM threads into plain jumps.
"""

from __future__ import annotations

import operator
import pickle
import warnings
from collections.abc import Callable
from typing import Any

import numba
from numba.core import compiler, serialize, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from numbagrad.cpu.host import processor
from numbagrad.kernels import cache as disk, specializations
from numbagrad.kernels.source import SourceWriter
from numbagrad.user.compiler import support
from numbagrad.user.compiler.procedure import Atom, Const, Jump, NaturalLoop, Procedure, Raise, Statement

_LOOP_FUNCTIONS = {"iter": iter, "next": support.advance, "item": support.item, "has_item": support.has_item}
# A bad index is an error, not a crash. Division follows NumPy, as everywhere in the library.
_OPTIONS = {"nopython": True, "nogil": True, "boundscheck": True, "error_model": "numpy"}


def _is_plain(kind: Any) -> bool:
    if isinstance(kind, types.Tuple | types.UniTuple):
        return bool(kind.types) and all(map(_is_plain, kind.types))
    return isinstance(kind.dtype if isinstance(kind, types.List) else kind, types.Number | types.Boolean)


class _PythonWriter(SourceWriter):
    def __init__(self, entry: Procedure, key: str) -> None:
        super().__init__()
        # Two functions of one name would be linked to one body, even across the disk cache.
        self.functions = {procedure: f"function{k}_{key}" for k, procedure in enumerate(entry.with_callees())}
        for procedure, name in self.functions.items():
            self._procedure = procedure
            with self.block(f"def {name}({', '.join(procedure.parameters)}):"):
                self.line(f"label = {next(iter(procedure.blocks))}")
                start, self._assigned = len(self.lines), set(procedure.parameters)
                self._loop_carried: dict[str, None] = {}
                self._items(procedure.in_order())
                self.lines[start:start] = [
                    f"    {each} = {self._global(support.zero_value)}({self._global(procedure.types[each])})"
                    for each in self._loop_carried
                ]
                self.line(
                    "return result"
                    if any(not isinstance(b.end, Jump | Raise) for b in procedure.blocks.values())
                    else "return"
                )

    def _global(self, value: Any) -> str:
        self.names[name := f"constant{len(self.names)}"] = value
        return name

    def _operand(self, operand: Atom) -> str:
        if not isinstance(operand, Const):
            if operand not in self._assigned:
                self._loop_carried[operand] = None
            return operand
        value = operand.value
        return repr(value) if value is None or value is ... or type(value) in (bool, int) else self._global(value)

    def _items(self, items: list[int | NaturalLoop], is_loop: bool = False) -> None:
        for item in items:
            if isinstance(item, NaturalLoop):
                with self.block(f"while label == {item.items[0]}:"):
                    self._items(item.items, is_loop=True)
            elif item == items[0] and (is_loop or item == next(iter(self._procedure.blocks))):
                self._block(item)
            else:
                with self.block(f"if label == {item}:"):
                    self._block(item)

    def _block(self, label: int) -> None:
        statements, end = self._procedure.blocks[label]
        for statement in statements:
            self.line(self._statement(statement))
            self._assigned.add(statement.target)
        if isinstance(end, Raise):
            self.line(f"raise {self._global(end.kind)}({', '.join(map(self._operand, end.arguments))})")
        elif not isinstance(end, Jump):
            self.line(f"result, label = {self._operand(end.value)}, -1")
        elif end.condition is None:
            self.line(f"label = {end.labels[0]}")
        else:
            self.line(f"label = {end.labels[0]} if {self._operand(end.condition)} else {end.labels[1]}")

    def _statement(self, statement: Statement) -> str:
        target, op, _, keywords, _ = statement
        operands = list(map(self._operand, statement.arguments))
        names = [""] * (len(operands) - len(keywords)) + [f"{name}=" for name in keywords]
        given = [name + operand for name, operand in zip(names, operands, strict=True)]
        if op is operator.setitem:
            return "{}[{}] = {}; ".format(*operands) + f"{target} = None"
        if op == "list" and _is_plain(kind := self._procedure.types[target]):  # of this type, whatever it starts with
            items = ", ".join(f"{self._global(kind.dtype)}({each})" for each in operands or ["0"])
            return f"{target} = [{items}]" + "[:0]" * (not operands)
        if op == "unpack":
            parts = "".join(f"{target}_{k}, " for k in range(int(operands[1])))
            return f"{parts} = {operands[0]}; {target} = {parts}"
        return f"{target} = {self._expression(_LOOP_FUNCTIONS.get(op, op) if isinstance(op, str) else op, given)}"

    def _expression(self, op: Any, given: list[str]) -> str:
        if op is operator.getitem:
            return "{}[{}]".format(*given)
        if not isinstance(op, str):
            return f"{self.functions[op] if isinstance(op, Procedure) else self._global(op)}({', '.join(given)})"
        if op in ("tuple", "list"):
            return ("({})" if op == "tuple" else "[{}]").format("".join(f"{each}, " for each in given))
        if op == "call" or op.endswith("()"):
            return f"({given[0]}){'' if op == 'call' else op[:-2]}({', '.join(given[1:])})"
        return given[0] if op == "copy" else f"({given[0]}){op}"


def _compiled(procedure: Procedure, entry_source: str, signature: tuple[Any, ...], key: str) -> Any:
    writer = _PythonWriter(procedure, key)
    writer.lines += (
        entry_source.replace("ENTRY", f"entry_{key}").replace("PROCEDURE", writer.functions[procedure]).splitlines()
    )
    namespace = writer.names
    exec(compile("\n".join(writer.lines), "<numbagrad function>", "exec"), namespace)
    for each, name in writer.functions.items():
        # Types that Numba inferred for the user's variables convert here as they did there.
        pinned = {k: kind for k, kind in (each.types | {"result": each.result}).items() if _is_plain(kind)}
        pinned = {k: types.List(kind.dtype) if isinstance(kind, types.List) else kind for k, kind in pinned.items()}
        namespace[name] = numba.jit(namespace[name], locals=pinned, no_cpython_wrapper=True, **_OPTIONS)
    entry = numba.jit(namespace[f"entry_{key}"], **_OPTIONS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)  # they would cite lines of ours
        entry.compile(signature)
    return entry.overloads[signature]


def load_or_compile(
    describe: Callable[[], tuple[Procedure, str]], signature: tuple[Any, ...], key: str, name: str, is_cacheable: bool
) -> Callable[..., Any]:
    """`describe` gives the source of a function `ENTRY` that calls `PROCEDURE`. It is compiled for just `signature`."""
    key = disk.key_of(key, repr(processor()))

    def find() -> tuple[Any, bool]:
        made: list[Any] = []

        def compile_code() -> bytes:
            made.append(_compiled(*describe(), signature, key))
            has_addresses = made[0].library.has_dynamic_globals
            return b"" if has_addresses or not is_cacheable else serialize.dumps(made[0]._reduce())

        with global_compiler_lock:
            code, _ = disk.fetch(key, compile_code)
            if not (made or code):
                compile_code()
            if not made:
                cpu_target.target_context.refresh()
                return compiler.CompileResult._rebuild(cpu_target.target_context, *pickle.loads(code)), False
            return made[0], True

    return specializations.find(key, find, name, "cpu", [], "Numba").entry_point
