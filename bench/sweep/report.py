"""Times the operators, and prints the slowest and those that were left out."""

import inspect
import statistics
from contextlib import ExitStack

import numbagrad as ng
from bench import comparison, tables
from bench.suites import SUITES
from bench.workers import WorkerProcess

_SHOWN = 10


def _uncovered():
    """Public operators without a case. A second name for a function does not count."""
    modules = {"": ng, **{f"{name}.": getattr(ng, name) for name in ("nn", "linalg", "fft", "random", "special")}}
    public = {prefix + name: getattr(module, name) for prefix, module in modules.items() for name in module.__all__}
    covered = {id(public[name]) for name in SUITES["sweep"].cases}
    return [
        name
        for name, value in public.items()
        if getattr(value, "__module__", "").startswith(("numbagrad.ops.", "numbagrad.random"))
        and not inspect.isclass(value)
        and id(value) not in covered
    ]


def run(names, seed):
    if not names:
        raise SystemExit("no operator has such a name")
    suite, rows = SUITES["sweep"], []
    with ExitStack() as stack:
        workers = {each: stack.enter_context(WorkerProcess(each, suite.threads)) for each in suite.implementations}
        for name in names:
            case, taken = suite.case(name, seed), comparison.measure(workers, "sweep", name, seed)
            ours, theirs = taken["numbagrad"], taken[case.peer]
            rows.append((theirs / ours, case.label(name), tables.shown(ours), case.peer, tables.shown(theirs)))
    tables.head(suite.title, "numbagrad", "peer", "its time", *suite.ratios)
    for ratio, *cells in sorted(rows)[:_SHOWN]:
        tables.row(*cells, ratio)
    tables.row(f"geometric mean of all {len(rows)}", "", "", "", statistics.geometric_mean(row[0] for row in rows))
    print(f"\nNot covered: {', '.join(_uncovered())}")
