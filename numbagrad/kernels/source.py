"""Writes a kernel's Python source. Nothing from outside the library is pasted into it, not even a name."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

from numbagrad.ir.program import Instruction
from numbagrad.ir.tasks import Body, Opcode
from numbagrad.kernels import tile
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.primitive import bind

_INFIX: dict[Body, str] = {operator.add: "+", operator.sub: "-", operator.mul: "*", operator.truediv: "/"}


class Generated(NamedTuple):
    source: str
    kernel: Body


class SourceWriter:
    own_names: ClassVar[str]  # a pattern for the kernel's local variables

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.indent = 0
        self.names: dict[str, Any] = {"least": tile.least, "__name__": __name__}

    def generated(self) -> Generated:
        source = "\n".join(self.lines) + "\n"
        exec(compile(source, "<numbagrad kernel>", "exec"), self.names)  # inherits this file's lazy annotations
        return Generated(source, self.names["kernel"])

    def computed(self, instruction: Instruction, arguments: Sequence[str], count: str) -> str:
        """The expression for an instruction that applies a body or converts."""
        if instruction.opcode is Opcode.CONVERT:
            return f"{self.name(f'to_{instruction.dtype}', bind(convert, dtype=instruction.dtype))}({arguments[0]})"
        return self.apply(instruction.body, *[count] * instruction.is_bundle, *arguments)

    def apply(self, body: Body, *arguments: str) -> str:
        if body in _INFIX:
            return f" {_INFIX[body]} ".join(arguments)
        return f"{self.name(body.__name__, body)}({', '.join(arguments)})"

    def name(self, preferred: str, callee: Body) -> str:
        """A global name for `callee` that hides nothing else."""
        name = (
            preferred
            if preferred.isidentifier() and not re.fullmatch(f"kernel|{self.own_names}", preferred)
            else "body"
        )
        while self.names.setdefault(name, callee) != callee:
            name += "_"
        return name

    def line(self, text: str) -> None:
        self.lines.append("    " * self.indent + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header)
        self.indent += 1
        yield
        self.indent -= 1

    @contextmanager
    def loop(self, variable: str, start: str, stop: str, step: int | str) -> Iterator[None]:
        """Not `range`: Numba's keeps a second counter, and divides to start it."""
        self.line(f"{variable} = {start}")
        with self.block(f"while {variable} < {stop}:"):
            yield
            self.line(f"{variable} += {step}")
