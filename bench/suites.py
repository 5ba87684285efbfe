"""The tables that the benchmarks print."""

from typing import NamedTuple

from bench import (
    applications,
    calls,
    fitting,
    gpu,
    inference,
    loading,
    models,
    operators,
    own_code,
    rewritten,
    steps,
    transforms,
)
from bench.case import Case
from bench.drawing import Draw
from bench.sweep import beside_numpy, beside_torch


class Suite(NamedTuple):
    title: str
    cases: dict
    ratios: dict  # by column: our implementation, and the peers whose best time is divided by its time
    seconds: float  # per implementation and round; 0 for a single call
    rounds: int = 5
    tolerance: float = 1e-3  # of the results' scale
    published: str = ""  # the title of the cases' published figures
    threads: int = 0  # in place of the number that is asked for

    def case(self, name, seed):
        case = self.cases[name]
        return case if isinstance(case, Case) else case(Draw(seed, name))

    @property
    def implementations(self):
        ours, peers = zip(*self.ratios.values(), strict=True)
        return list(dict.fromkeys([*ours, *(name for names in peers for name in names)]))


_ALL = ["torch", "torch.compile", "jax.jit"]
_EAGER, _COMPILED = ("numbagrad", ["torch"]), ("numbagrad.jit", ["torch"])
# Plain Numba computes only the value, so the first ratio says how many of its runs a gradient costs.
_IN_RUNS = {"runs of numba": ("numba", ["numbagrad"])}
_PROGRAMS = {**_IN_RUNS, "vs fastest": ("numbagrad", _ALL)}
_ONE_PEER = {"vs the peer": ("numbagrad", ["numpy", "torch"])}
SUITES = {
    "operators": Suite("Single operators", operators.CASES, {"vs fastest": ("numbagrad", ["torch", "jax.jit"])}, 0.15),
    "steps": Suite(
        "Loss and all gradients",
        steps.CASES,
        {"eager vs torch": _EAGER, "jit vs fastest": ("numbagrad.jit", _ALL)},
        0.2,
    ),
    "applications": Suite("Steps of other kinds", applications.CASES, {"vs fastest": ("numbagrad.jit", _ALL)}, 0.2),
    "inference": Suite("Inference", inference.CASES, {"vs ONNX Runtime": ("numbagrad.jit", ["onnxruntime"])}, 1, 3),
    "calls": Suite(
        "Everyday calls, on one thread", calls.CASES, {"vs NumPy": ("numbagrad", ["numpy"])}, 0.06, threads=1
    ),
    "other calls": Suite("Other calls, on one thread", calls.OTHERS, _ONE_PEER, 0.06, threads=1),
    "sweep": Suite("The slowest operators", beside_numpy.CASES | beside_torch.CASES, _ONE_PEER, 0.04, 3, threads=1),
    "lengths": Suite("First calls", steps.FIRST_CALLS, {"vs jax.jit": ("numbagrad.jit", ["jax.jit"])}, 0, 3),
    "tracing": Suite("Tracing a loop", transforms.FIRST_CALLS, {"vs jax.jit": ("numbagrad.jit", ["jax.jit"])}, 0, 5),
    "transforms": Suite("Transformations", transforms.CASES, {"vs jax.jit": ("numbagrad.jit", ["jax.jit"])}, 0.3),
    "gradients": Suite(
        "Own code, value and gradient",
        own_code.GRADIENTS,
        {"vs torch": _COMPILED, "vs fastest": ("numbagrad.jit", _ALL)},
        0.5,
        3,
    ),
    "values": Suite("Own code, value", own_code.VALUES, {"vs Numba": ("numbagrad", ["numba.vectorize"])}, 0.5, 3),
    "programs": Suite("Array programs, value and gradient", rewritten.PROGRAMS, _PROGRAMS, 0.2, 3, 1e-8),
    "gradbench": Suite("GradBench's programs", rewritten.GRADBENCH, _PROGRAMS, 0.2, 3, 1e-8, "Enzyme's runs of C++"),
    "overhead": Suite(
        "A likelihood of 4 parameters, from Python",
        rewritten.CALLS,
        {**_IN_RUNS, "vs fastest": ("numbagrad", ["torch", "jax.jit"])},
        0.2,
        3,
        1e-8,
    ),
    "models": Suite("Published models", models.CASES, {"vs torch": _COMPILED}, 1.5, 3),
    "module": Suite(
        "An epoch of Module.fit", fitting.CASES, {"vs MXNet": ("numbagrad", ["mxnet", "mxnet, naive engine"])}, 1, 3
    ),
    "loader": Suite(
        "An epoch of a DataLoader with two workers",
        loading.CASES,
        {"vs torch": _EAGER, "vs fastest": ("numbagrad", ["torch", "torch, persistent workers"])},
        0,
        3,
    ),
    "gpu operators": Suite(
        "Single operators",
        gpu.OPERATORS,
        {"vs torch": _EAGER, "vs fastest": ("numbagrad", ["torch", "jax.jit"])},
        0.04,
        3,
    ),
    "gpu steps": Suite(
        "Loss and all gradients",
        gpu.STEPS,
        {"eager vs torch": _EAGER, "jit vs torch": _COMPILED, "jit vs fastest": ("numbagrad.jit", _ALL)},
        0.08,
        3,
    ),
}


def chosen(key, words):
    """The names of a suite's cases that these words ask for. The last word of a suite's key asks for all."""
    if not words or key in words or key.split()[-1] in words:
        return list(SUITES[key].cases)
    parts = [word for word in words if word not in SUITES and word != "start"]
    return [name for name in SUITES[key].cases if any(part in name for part in parts)]
