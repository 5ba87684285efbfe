"""Seeded Numba programs, and a check of our values and derivatives against Numba's values and their differences.

`python tests/tools/numba_programs.py FIRST LAST [--shrink]` checks those seeds, both included.

Every program is `f(x, y, A, s, n)`. Its vectors all have 6 elements and its matrices are 3 x 6, so that any statement
may follow any other. Each draws on a few features only, which keeps it quick to compile and a failure easy to place.
"""

import argparse
import ast
import collections
import faulthandler
import functools
import linecache
import random
import re
import sys
import textwrap
import time
import traceback
import warnings
from dataclasses import dataclass, replace
from types import ModuleType
from typing import NamedTuple

import numba
import numpy as np

import numbagrad as ng

IMPORTS = """\
import math

import numpy as np
from numba import njit, prange
from numba.typed import List

single = np.float32
POINT = np.dtype([("tag", np.int16), ("mass", np.float64), ("speed", np.float64)])
"""

CALLEES = """\
@njit
def relax(target, source, rate):
    for i in range(len(target)):
        target[i] = 0.5 * target[i] + math.sin(rate * source[i - 1])

@njit
def exchange(first, second, i):
    first[i], second[-1] = second[-1], math.tanh(first[i] * second[0])
    return first[0]

@njit
def half_of(values, is_odd):
    return values[1::2] if is_odd else values[4::-2]

@njit
def either(first, second, choice):
    if choice:
        return first
    return second

@njit
def polar(p, q, scale=0.5):
    return scale * math.hypot(p, q + 9.0), math.atan2(p, 2.0 + q * q)

@njit
def nested(value, depth):
    if depth <= 0:
        return value
    return math.sin(value * nested(0.5 * value + 0.25, depth - 1))

@njit
def fold(values, low, high):
    if high - low == 1:
        values[low] = math.cos(values[low])
        return values[low]
    middle = (low + high) // 2
    return fold(values, low, middle) * fold(values, middle, high) + 0.25

@njit(parallel=True)
def spread(values, rate):
    out = np.empty(6)
    for i in prange(6):
        out[i] = math.sin(rate * values[i] + values[5 - i] * values[0])
    return out

@njit(parallel=True)
def energy(values, rate):
    total = 0.0
    for i in prange(6):
        for j in range(i):
            total += math.cos(rate * values[i] - values[j]) ** 2
    return total / 15

@njit(parallel=True)
def sweep_rows(matrix, rate):
    for i in prange(3):
        for j in range(1, 6):
            matrix[i, j] = math.tanh(matrix[i, j] + rate * matrix[i, j - 1])
"""
CALLEE_SOURCES = {re.search(r"def (\w+)", each)[1]: each.strip() for each in CALLEES.split("\n\n")}

# What `{name}` in a template may become. Within one template it is the same throughout, and `{name2}` is drawn anew.
# Products go through a bounded function, so that no loop makes values explode.
CHOICES = {
    "a": "a | b | c",
    "u": "u | v | w",  # these are contiguous
    "c": "0.3 | 0.45 | 0.7 | -0.4 | -0.65",
    "r": "0 | 1 | -1 | k % 3 | {j} % 3",
    "i": "{j} | {j} | {j} | 5 - {j} | -1 - {j} | ({j} + k) % 6 | {j} // 2 | 0 | 3 | -1",
    "E": "{a} | {a} | s | {u}[{i}] | {u}[{i}] | {u}[{i}] | M[{r}, {i}] | y[{i}]",  # an element
    "S": """{E} | {c} * {E} + {c2} * {E2} | math.sin({E} * {E2}) | math.tanh({E} - {c}) | np.cos({E} + {j})
        | {E} / (1.5 + {E2} ** 2) | math.exp(-{E} ** 2) | math.log(1.5 + math.sin({E})) | math.sqrt(1.0 + {E} ** 2)
        | abs({E} - {c}) | max({E}, {c} * {E2}) | min({E}, {c}) | ({E} if {C} else -{E2})
        | (2.0 + math.sin({E})) ** math.cos({E2}) / 2""",
    "C": """{E} > {c} | {E} < {c} * {E2} | {E} * {E2} > 0.11 | {j} % 2 == 0 | {j} > 1 | k < 3
        | {E} > {c} and {j} != 2 | ({j} == 1 or {E} < {c})""",
    "V": "{u} | {u} | {u}[::-1] | M[{r}] | y",  # a vector that is only read
    "W": "{u} | {u}[::-1] | M[{r}] | M.T[:, {r}] | M.reshape(18)[1::3]",  # one that may be written
    "H": "{u}[:3] | {u}[-3:] | {u}[1:4] | {u}[::2] | {u}[::-2] | {u}[4:1:-1] | M[:, {i}] | {u}.reshape(2, 3)[1]",
    "R": "n | 1, n + 1 | n, -1, -1 | 0, 6, 2 | 5, 0, -2 | {j} | {j}, 5 | {j}, 1, -1 | 1, 6, 3",  # a range within 0..5
}


class Feature(NamedTuple):
    templates: list[str]  # a line `BODY` stands for statements, and `LOOP` for those of a loop whose counter is `{t}`
    start: str = ""  # lines before all others
    end: str = ""  # and lines that bring its state into the results


BASICS = [
    "{a} = {S}",
    "{a} = 0.5 * {a} + {S}",
    "{a} *= math.cos({E})",
    "{u}[{i}] = {S}",
    "{u}[{i}] += {c} * ({S})",
    "{u}[{i}] *= math.sin({E})",
    "M[{r}, {i}] -= {c} * ({S})",
    "k = (k + {j} + 1) % 6",
    "{a}, {a2} = {E}, {a}",
    "{u}[{i}], {u2}[{i2}] = {u2}[{i2}], {u}[{i}]",
]
CONTROL = [
    "for {t} in range({R}):\n    LOOP",
    "for {t} in range({R}):\n    LOOP",
    "for {t} in range({R}):\n    LOOP\n    if {C}:\n        break\nelse:\n    BODY",
    "for {t}, {t2} in enumerate({H}):\n    {a} = math.sin({a} + {t2})\n    LOOP",
    "for {t2}, {t3} in zip({V}, {V2}):\n    {u}[{i}] = math.tanh({t2} * {t3} + {a})",
    "{t} = 0\nwhile {t} < n and ({C}):\n    {t} += 1\n    LOOP",
    "{t} = 0\nwhile True:\n    {t} += 1\n    if {t} > 3:\n        break\n    LOOP",
    "if {C}:\n    BODY",
    "if {C}:\n    BODY\nelse:\n    BODY",
    "if {C}:\n    {a} = {S}\nelif {C2}:\n    BODY",
]
EXITS = ["if {C}:\n    break", "if {C}:\n    continue"]
EARLY_RETURN = "if {E} > 0.8:\n    return {results}"

FEATURES = {
    "buffers": Feature(
        [
            "u, v = v, u",
            "u, v, w = v, w, u",
            "{u} = {u2}",
            "{u} = {V}.copy()",
            "{t} = np.empty(6)\nfor {t2} in range(6):\n    {t}[{t2}] = math.sin({u}[{t2} - 1] * {E})\n{u} = {t}",
            "{t} = np.zeros_like({u})\n{t}[{i}] = {S}\n{t}[{i2}] += {u}[{i3}]\n{u}, {u2} = {t}, {u}",
            "{u} = np.full(6, {S})",
            "for {t} in range(n):\n    for {t2} in range(1, 5):\n"
            "        w[{t2}] = v[{t2}] - 0.5 * u[{t2}] + 0.3 * math.sin({a} * v[{t2} + 1])\n    u, v, w = v, w, u",
        ]
    ),
    "views": Feature(
        [
            "{t} = {H}\n{t}[{r}] = {S}",
            "{t} = {W}\n{u}[{i}] = {S}\n{a} = {t}[{i2}]",
            "{t} = {H}\nBODY\n{t}[{r}] *= math.cos({t}[1])",
            "M.T[{i}, {r}] = {S}",
            "{a} = M.reshape(2, 9)[1, {i}] * math.sin(M.ravel()[{i2}])",
            "M[1:, ::-2][0, {r}] += {c} * {E}",
            "for {t} in M:\n    {t}[{i}] = math.sin({t}[{i2}] + {a})",
            "{u} = M[{r}]",
        ]
    ),
    "aliases": Feature(
        [
            "p = {W}",
            "p = {u} if {C} else {u2}",
            "if {C}:\n    p = {W}",
            "p[{i}] = {S}",
            "p[{i}] *= math.cos({u}[{i2}])",
            "{u}[{i}] = math.sin(p[{i2}] * {E})",
            "{t} = ({u}, {u2})\n{t}[{j} % 2][{i}] = {S}",
        ],
        "p = u if s > 0 else v",
        "c += p[1]",
    ),
    "overlaps": Feature(
        [
            "{u}[1:] += {u}[:-1]\n{u} *= 0.4",
            "{u}[:-1] -= {c} * {u}[1:]",
            "{u} -= {u}[::-1]\n{u}[{i}] = {S}",
            "{u}[1:] = {u}[:-1]",
            "{u}[:] = {V}",
            "{H} = {H2}",
            "{H} = {S}",
            "{t} = {H}\n{t} *= np.cos({H2})",
            "{u} /= 1.5 + {E} ** 2",
            "M[1:] = M[:-1]",
        ]
    ),
    "broadcasting": Feature(
        [
            "{u} = np.sin({V} * {V2})",
            "{u} = {c} * {V} + np.tanh({E} * {V2})",
            "M = np.tanh(M * {V})",
            "M *= np.cos({H}).reshape(3, 1)",
            "M += {c} * {V}",
            "M[:] = {V}",
            "M = np.sin({H}[:, None] * {V})",
            "{u} = np.where({V} > {c}, {V2}, {E})",
            "{u} = np.maximum({V}, {c} * {V2})",
        ]
    ),
    "fancy indices": Feature(
        [
            "{u} = {u2}[picks]",
            "{u}[picks] = np.sin({V})",
            "{u}[picks[:3]] = {S}",
            "{u}[picks] += {c} * {V}",
            "{u}[{V} > {c}] = {S}",
            "{t} = {V} > {c}\n{u}[{t}] = np.cos({u2}[{t}])",
            "{a} = 0.3 * {u}[{V} < {c}].sum()",
            "{u}[picks[{i}]] += {c} * {E}",
            "picks[{i}] = k",
        ],
        "picks = np.array([4, 0, 4, -1, 2, 0])",
    ),
    "out arguments": Feature(
        [
            "np.sin({V}, {u})",
            "np.multiply({u}, {c}, {u})",
            "np.multiply({V}, np.cos({V2}), {W})",
            "np.subtract({H}, {c}, {H2})",
            "{t} = np.tanh({V}, {u})\n{t}[{i}] = {S}",
            "{t} = np.empty(3)\nnp.dot(M, {u}, {t})\n{a} = math.sin({t}[{r}])",
        ]
    ),
    "reductions": Feature(
        [
            "{a} = 0.2 * {V}.sum()",
            "{a} = np.mean({H})",
            "{a} = math.sin(np.prod({H}))",
            "{a} = {V}.max()",
            "{a} = np.min(M)",
            "{a} = math.tanh(np.var({V}))",
            "{u} = 0.3 * M.sum(axis=0)",
            "{u} = 0.3 * np.cumsum({V})",
            "k = np.argmax({V})",
        ]
    ),
    "products": Feature(
        [
            "{a} = math.sin(np.dot({u}, {u2}))",
            "{u}[:3] = np.tanh(M @ {u2})",
            "{u} = np.sin({u2}[:3] @ M)",
            "M = np.tanh(0.3 * (M @ M.T) @ M)",
            "M = np.sin(np.outer({H}, {V}))",
        ]
    ),
    "lists of floats": Feature(
        [
            "items.append({S})",
            "items[{j} % len(items)] = {S}",
            "{a} = math.sin(items[-1] * items[{j} % len(items)])",
            "if len(items) > 1:\n    {a} = items.pop()",
            "if len(items) > 1:\n    {a} = items.pop(0)",
            "items.insert(1, {E})",
            "items = [math.sin({t} * {E}) for {t} in {H}]",
        ],
        "items = [a, s]",
        "for item in items:\n    b = 0.5 * b + item",
    ),
    "lists of arrays": Feature(
        [
            "rows.append({u})",
            "rows.append({V}.copy())",
            "rows[{j} % len(rows)][{i}] = {S}",
            "{u} = rows[{j} % len(rows)]",
            "rows[0] = {u}",
            "if len(rows) > 1:\n    {u} = rows.pop()",
        ],
        "rows = [u, y.copy()]",
        "for row in rows:\n    c = 0.5 * c + row[2]",
    ),
    "typed lists": Feature(
        [
            "stack.append({S})",
            "stack[{j} % len(stack)] *= math.cos({E})",
            "{u}[{i}] = stack[-1]",
            "if len(stack) > 1:\n    {a} = stack.pop()",
        ],
        "stack = List()\nstack.append(b)",
        "for entry in stack:\n    a = 0.5 * a + entry",
    ),
    "records": Feature(
        [
            "points[{r}].mass = {S}",
            "points[{r}]['speed'] += {c} * {E}",
            "{t} = points[{r}]\n{t}.speed = math.sin({t}.mass * {E})\n{t}.tag += 1",
            "{a} = math.tanh(points[{r}].mass * points[{r2}].speed + points[0].tag)",
            "points[{r}] = points[{r2}]",
            "points['mass'][{r}] = {S}",
        ],
        "points = np.zeros(3, POINT)\npoints[0].mass = a\npoints[1].speed = b",
        "for point in points:\n    c = 0.5 * c + point.mass - point.speed",
    ),
    "callees": Feature(
        [
            "relax({u}, {u2}, {E})",
            "relax({H}, {H2}, {c})",
            "{a} = exchange({u}, {W}, {i})",
            "half_of({u}, {C})[{r}] = {S}",
            "{u} = either({u2}, {u3}, {C})",
            "{a}, {u}[{i}] = polar({E}, {E2})",
            "{a} = polar({E}, scale=0.1 * math.sin({E2}), q={c})[0]",
        ]
    ),
    "recursion": Feature(["{a} = nested({E}, {j})", "{a} = fold({u}, n % 2, n + 2)"]),
    "prange": Feature(["{u} = spread({u2}, {E})", "{a} = energy({u}, {E})", "sweep_rows(M, {E})"]),
    "random draws": Feature(
        [
            "{a} = {E} * np.random.random()",
            "{u}[{i}] = np.random.normal(math.sin({E}), 0.3 + 0.2 * math.cos({E2}))",
            "{a} = np.random.uniform(math.sin({E}) - 1.5, 1.0)",
            "k = np.random.randint(0, 6)",
            "if np.random.random() < 0.6:\n    BODY",
            "{u} = {V} * np.random.rand(6)",
        ],
        "np.random.seed(n)",
    ),
    "small integers": Feature(
        [
            "codes[{r}] = codes[{r2}] * 37 + 101",
            "codes += np.int8(90)",
            "{a} = {E} * codes[{r}] / 128",
            "state = np.uint32(state * np.uint32(1664525) + np.uint32(1013904223))\n{a} *= state / 2**32",
            "{u}[{i}] *= np.uint8(200 + 40 * {j}) / 256",
            "k = int(abs(3.7 * {E} + 0.1)) % 6",
            "{a} = {E} * ({C}) + {c} * ({C2})",
            "{u} = {V} * ({V2} > {c})",
        ],
        "codes = np.full(3, 77, np.int8)\nstate = np.uint32(4000000000)",
    ),
    "float32": Feature(
        [
            "{a} = float(single({S}))",
            "{t} = single({E}) * single(math.sin({E2}))\n{u}[{i}] = {t}",
            "narrow[{i}] = {S}",
            "{a} = math.sin({E}) * narrow[{i}]",
            "{u} = {V}.astype(single).astype(np.float64)",
        ],
        "narrow = y.astype(single)",
        "b += narrow[3]",
    ),
    "complex": Feature(
        [
            "z = 0.5 * z + complex({E}, {S})",
            "z *= np.exp(1j * {E})",
            "z = z.conjugate() / (2.0 + 1j * {E})",
            "{a} = math.sin((z * z).imag)",
            "{u}[{i}] = 0.2 * abs(z + 7j)",
            "{u} = np.sin((({V} + 1j * {V2}) * z).real)",
        ],
        "z = complex(a, s)",
        "a += z.real - 0.5 * z.imag",
    ),
}
RESULTS = ["a + b * c, u, v, w, M", "a - b + c, u, v, M", "a * b + c + u[1] * v[4] + w[2] + M[1, 3], u"]


@dataclass(eq=False)
class Statement:
    parts: list  # each a line, or an indentation and the statements of a block


def _lines(block, dropped):
    lines = []
    for part in (part for each in block if each not in dropped for part in each.parts):
        lines += [part] if isinstance(part, str) else [part[0] + line for line in _lines(part[1], dropped)]
    return lines or ["pass"]


def _statements(block, dropped):
    for each in block:
        if each not in dropped:
            yield each
            yield from (x for part in each.parts if not isinstance(part, str) for x in _statements(part[1], dropped))


@dataclass(frozen=True)
class Program:
    seed: int
    features: list
    start: list
    body: list
    end: list
    has_checkpoints: bool
    has_second_order: bool
    dropped: frozenset = frozenset()

    @property
    def function_source(self):
        lines = [*self.start, *_lines(self.body, self.dropped), *self.end]
        return "def f(x, y, A, s, n):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"

    @property
    def source(self):
        """All that it takes to run it elsewhere."""
        used = {node.id for node in ast.walk(ast.parse(self.function_source)) if isinstance(node, ast.Name)}
        return "\n\n".join([IMPORTS, *(text + "\n" for name, text in CALLEE_SOURCES.items() if name in used), ""]) + (
            self.function_source
        )

    def arguments(self, attempt=0):
        """There are others, for when these lie at a kink."""
        rng = np.random.default_rng([self.seed, attempt])
        return *(rng.uniform(-1, 1, shape) for shape in (6, 6, (3, 6))), rng.uniform(-1, 1), int(rng.integers(2, 5))

    def function(self, **changed):
        return _run(self.function_source, f"<program {self.seed}>", _callees() | changed)["f"]


def _run(source, name, namespace):
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name  # so that errors quote the line
    exec(compile(source, name, "exec"), namespace)
    return namespace


@functools.cache
def _callees():
    """All programs share them, so that Numba compiles each once."""
    module = sys.modules["generated"] = ModuleType("generated")  # Numba links a recursive call only within a module
    return _run(f"{IMPORTS}\n{CALLEES}", "<callees>", vars(module))


class _Writer:
    def __init__(self, rng, features, results):
        self._rng, self._results, self._names = rng, results, 0
        self._special = [FEATURES[name].templates for name in features]
        self.budget = rng.randint(7, 13)

    def _expand(self, template, counters, bound):
        def choose(match):
            if (name := match[1]) not in bound:
                kind = name.rstrip("0123456789")
                if kind == "t":
                    self._names += 1
                    bound[name] = f"t{self._names}"
                elif kind == "j":
                    bound[name] = self._rng.choice(counters[-2:] or ["k", "n"])
                else:
                    bound[name] = self._expand(self._rng.choice(CHOICES[kind].split("|")).strip(), counters, {})
            return bound[name]

        return re.sub(r"\{(\w+)\}", choose, template)

    def _template(self, counters, depth):
        rng, draw = self._rng, self._rng.random()
        if draw < (0.45, 0.25, 0.1, 0)[min(depth, 3)] and self.budget > 1:
            return rng.choice([each for each in CONTROL if len(counters) < 2 or each.startswith("if")])
        if draw > 0.9 and counters:
            return rng.choice(EXITS)
        if 0.87 < draw <= 0.9:
            return EARLY_RETURN
        return rng.choice(rng.choice(self._special) if rng.random() < 0.6 else BASICS)

    def statement(self, counters=(), depth=0, template=None):
        self.budget -= 1
        bound, parts = {"results": self._results}, []
        for line in self._expand(template or self._template(counters, depth), counters, bound).splitlines():
            if (word := line.strip()) in ("BODY", "LOOP"):
                inner = (*counters, bound["t"]) if word == "LOOP" else counters
                count = max(1, min(self.budget, self._rng.randint(1, 4 if word == "LOOP" else 2)))
                parts.append((line.removesuffix(word), [self.statement(inner, depth + 1) for _ in range(count)]))
            else:
                parts.append(line)
        return Statement(parts)


def generate(seed):
    rng = random.Random(seed)
    # Any run of as many seeds as there are features meets each of them.
    first = list(FEATURES)[seed % len(FEATURES)]
    features = [first, *rng.sample([name for name in FEATURES if name != first], rng.randint(0, 2))]
    results = rng.choice(RESULTS)
    writer, body = _Writer(rng, features, results), []
    while writer.budget > 0:
        body.append(writer.statement())
    body.insert(rng.randint(0, len(body)), writer.statement(template=rng.choice(FEATURES[first].templates)))
    start = [
        "u, v, w, M = " + rng.choice(["x.copy(), y.copy(), A[0].copy(), A.copy()"] * 3 + ["x, y, A[0].copy(), A"]),
        "a, b, c, k = s, x[0], y[1], n",
        *(line for name in features for line in FEATURES[name].start.splitlines()),
    ]
    end = [*(line for name in features for line in FEATURES[name].end.splitlines()), f"return {results}"]
    return Program(seed, features, start, body, end, rng.random() < 0.25, rng.random() < 0.2)


def _flat(values):
    return np.concatenate([np.asarray(each).ravel() for each in values])


def _like(flat, examples):
    pieces = np.split(flat, np.cumsum([np.size(each) for each in examples])[:-1])
    return tuple(piece.reshape(np.shape(each)).copy() for piece, each in zip(pieces, examples, strict=True))


def _difference(function, point, direction, step):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def _jacobian(function, point, step):
    return np.stack([_difference(function, point, unit, step) for unit in np.eye(len(point))], axis=-1)


def _error(got, want):
    """Relative to the largest element, as a small one may be a difference of large ones."""
    return np.abs(got - want).max() / max(1.0, np.abs(want).max())


class Reference(NamedTuple):
    """What plain Numba gives. The inputs and the results are each one flat vector."""

    arguments: tuple
    results: tuple
    direction: np.ndarray
    weights: np.ndarray
    jacobian: np.ndarray
    curvature: np.ndarray  # how `weights @ jacobian` changes along the direction


def reference_for(program):
    """None if differences with two step sizes disagree for all the arguments that were tried."""
    plain = numba.njit(program.function())
    # Rounding to float32 would drown the differences, so those are of the same program without it.
    smooth = numba.njit(program.function(single=np.float64)) if "float32" in program.features else plain
    for attempt in range(5):
        if found := _reference_at(program, plain, smooth, attempt):
            return found
    return None


def _reference_at(program, plain, smooth, attempt):
    *inputs, n = arguments = program.arguments(attempt)

    def call(function, point):
        *arrays, s = _like(point, inputs)
        return function(*arrays, float(s), n)

    def run(point):
        return _flat(call(smooth, point))

    point, rng = _flat(inputs), np.random.default_rng(program.seed)
    results = call(plain, point)
    direction, weights = rng.uniform(-1, 1, point.size), rng.uniform(-1, 1, _flat(results).size)

    def curvature(step):
        return _difference(lambda at: weights @ _jacobian(run, at, step), point, direction, step)

    jacobian, second = _jacobian(run, point, 1e-6), curvature(1e-4)
    is_stable = (
        _error(_flat(results), run(point)) < 1e-6
        and np.abs(jacobian).max() < 1e3
        and _error(_jacobian(run, point, 1e-5), jacobian) < 2e-8
        and (not program.has_second_order or _error(curvature(2e-4), second) < 3e-6)
    )
    return Reference(arguments, results, direction, weights, jacobian, second) if is_stable else None


class Mismatch(AssertionError):
    """Its first line says what was compared."""


def _compare(what, got, want, tolerance):
    if got.shape != want.shape or not _error(got, want) <= tolerance:
        raise Mismatch(f"{what}\ngot  {got}\nwant {want}")


def _check_against(program, reference):
    (*inputs, n), results, direction, weights, jacobian, curvature = reference
    options = {"tape_megabytes": 0} if program.has_checkpoints else {}
    ours = ng.differentiable(numba.njit(program.function()), **options)
    given, primals = [np.copy(each) for each in inputs[:3]], [ng.array(each, "float64") for each in inputs]
    tangents = [ng.array(each, "float64") for each in _like(direction, inputs)]
    cotangents = tuple(ng.array(each, "float64") for each in _like(weights, results))
    # With float32 inside, derivatives are taken at rounded values, and the differences were not.
    slack = 1e-5 if "float32" in program.features else 0  # whose derivatives are rounded to float32 too

    def function(*primals):
        return ours(*primals, n)

    def check_value(what, value):
        if [each.shape for each in value] != list(map(np.shape, results)):
            raise Mismatch(f"the shapes of {what}")
        _compare(what, _flat(value), _flat(results), 1e-12)

    check_value("the value", ours(*given, inputs[3], n))
    value, pullback = ng.vjp(function, *primals)
    check_value("the value under vjp", value)
    gradient = _flat(pullback(cotangents))
    _compare("reverse mode and differences", gradient, weights @ jacobian, 1e-6 + slack)
    _compare("a second use of the pullback", _flat(pullback(cotangents)), gradient, 1e-12)
    value, tangent = ng.jvp(function, primals, tangents)
    check_value("the value under jvp", value)
    _compare("forward mode and differences", _flat(tangent), jacobian @ direction, 1e-6 + slack)
    _compare("reverse and forward mode", gradient @ direction, weights @ _flat(tangent), 1e-9 + slack)
    if program.has_second_order:
        _, second = ng.jvp(lambda *primals: ng.vjp(function, *primals)[1](cotangents), primals, tangents)
        _compare("the second derivative and differences", _flat(second), curvature, 1e-5 + slack)
    _compare("the inputs afterwards", _flat([*given, *primals]), _flat([*inputs[:3], *inputs]), 0)


class Outcome(NamedTuple):
    status: str  # "ok", "refused", "failed"; or for want of a reference, "invalid" or "unstable"
    detail: str = ""


def check(program, *, only_numba=False):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)
        warnings.filterwarnings("ignore", ".*in_place")  # some programs write their arguments
        try:
            reference = reference_for(program)
        except Exception as error:
            return Outcome("invalid", f"{type(error).__name__}: {error}")
        if reference is None:
            return Outcome("unstable")
        try:
            if not only_numba:
                _check_against(program, reference)
        except Mismatch as error:
            return Outcome("failed", str(error))
        except Exception as error:
            if isinstance(error, TypeError) and re.search(r"<(program \d+|callees)>:\d+", str(error)):
                return Outcome("refused", str(error))
            return Outcome("failed", f"{type(error).__name__}\n{''.join(traceback.format_exception(error, limit=-6))}")
    return Outcome("ok")


def shrink(program, outcome):
    """Without each statement that it still goes wrong without, in the same way."""

    def symptom(outcome):
        return outcome.status, outcome.detail.partition("\n")[0]

    for statement in list(_statements(program.body, ())):
        if statement in _statements(program.body, program.dropped):
            smaller = replace(program, dropped=program.dropped | {statement})
            if symptom(found := check(smaller)) == symptom(outcome):
                program, outcome = smaller, found
    return program, outcome


def describe(program):
    variants = ["checkpoints"] * program.has_checkpoints + ["second order"] * program.has_second_order
    return f"seed {program.seed} ({', '.join(program.features + variants)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--shrink", action="store_true", help="delete statements from a program that fails")
    parser.add_argument("--show", action="store_true", help="print the programs, and run nothing")
    parser.add_argument("--only-numba", action="store_true", help="check that they run and have stable differences")
    options, counts = parser.parse_args(), collections.Counter()
    faulthandler.enable()
    for program in map(generate, range(options.first, options.last + 1)):
        print(describe(program), end=": ", flush=True)
        if options.show:
            print(f"\n{program.source}")
            continue
        began, outcome = time.perf_counter(), check(program, only_numba=options.only_numba)
        counts[outcome.status] += 1
        print(f"{outcome.status}, {time.perf_counter() - began:.1f} s", flush=True)
        if outcome.status == "failed" and options.shrink:
            program, outcome = shrink(program, outcome)
        if outcome.detail:
            print(textwrap.indent(outcome.detail, "    "), flush=True)
        if outcome.status == "failed":
            print(program.source, flush=True)
    print(", ".join(f"{count} {status}" for status, count in counts.items()))
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
