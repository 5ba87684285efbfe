"""What `explain` prints."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from numbagrad.graph.executable import Executable, HostStep, NativeCall
from numbagrad.graph.passes.named_tasks import NamedTask
from numbagrad.ir.program import linearize
from numbagrad.ir.tasks import Bind, Branch, ControlFlow, Loop, Opcode, Product, Repeat, Step, Task, Tiled


def explain(executable: Executable, name: str) -> str:
    natives = [step for step in executable.steps if isinstance(step, NativeCall)]
    kernels = sum(len(step.named_tasks) for step in natives)
    lines = [
        f"{name}: {kernels} kernels, {len(natives)} native calls, {len(executable.steps) - len(natives)} host steps"
    ]
    sources: dict[str, int] = {}
    for title, steps in (("once, on constants", executable.preludes), ("native call", executable.steps)):
        for step in steps:
            lines += [_host_step(step)] if isinstance(step, HostStep) else _native(step, title, sources)
    for source, number in sources.items():
        lines += ["", f"source {number}:", textwrap.indent(source, "  ").rstrip()]
    return "\n".join(lines)


def _host_step(step: HostStep) -> str:
    return f"host step: {step.equation.operator.label} -> {', '.join(str(ref.layout) for ref in step.equation.made)}"


def _native(step: NativeCall, title: str, sources: dict[str, int]) -> Iterator[str]:
    results = sum(buffer.nbytes for buffer in step.made)
    yield f"{title}: {step.schedule.workspace_bytes} bytes of workspace, {results} bytes of results"
    for number, (name, task) in enumerate(step.schedule.tasks):
        generated = step.schedule.sources(number)
        cited = "".join(f" (source {sources.setdefault(source, len(sources) + 1)})" for source in generated)
        first, *rest = _task(name, task)
        yield f"  {first}{cited}"
        yield from _indented(rest)


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _task(name: str, task: Task) -> list[str]:
    title = name.replace("+", " + ")
    if isinstance(task, Tiled):
        return [f"{title}: in {task.shape} pieces, each of", *_indented(_steps(task.steps))]
    if isinstance(task, ControlFlow):
        return [f"{title}:", *_indented(_steps(task.steps))]
    return [f"{title}: {_kind(NamedTask((), task))}"]


def _steps(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from [
                f"{step.count} times:" if isinstance(step.count, int) else "while:",
                *_indented(_steps(step.steps)),
            ]
        elif isinstance(step, Branch):
            yield from ["if:", *_indented(_steps(step.then)), "else:", *_indented(_steps(step.otherwise))]
        elif not isinstance(step, Bind):
            yield from _task(*step)


def _kind(named: NamedTask) -> str:
    task = named.task
    reads = [node.dtype for node in linearize(named.stores).operands if node.opcode is Opcode.LOAD]
    writes = [store.dtype for store in named.stores]
    if isinstance(task, Product):
        reads, writes = [task.left.dtype, task.right.dtype, *reads[1:]], writes or [task.out.dtype]
        what = f"product of depth {task.depth} over {task.shape}"
    elif isinstance(task, Loop):
        what = f"map over {task.shape}" if named.is_map else f"fold along axes {task.reduced} of {task.shape}"
    else:
        return f"routine over {task.shape}"
    return f"{what}, {', '.join(map(str, reads)) or 'nothing'} -> {', '.join(map(str, writes))}"
