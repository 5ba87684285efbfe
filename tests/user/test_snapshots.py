"""A kernel is compiled from what its key was made from, however late."""

import collections
import ctypes
import enum
import math
import subprocess
import sys
import types

import numba
import numpy as np
import pytest
from numba import extending, float64, njit, objmode
from numba.typed import Dict, List

import numbagrad as ng
from numbagrad.kernels import cache
from numbagrad.user import callees, snapshot
from numbagrad.user.compiler.inference import typed_ir
from numbagrad.user.signatures import NumericType, Style, VariantSignature
from numbagrad.user.snapshot import Snapshot, key_of
from numbagrad.user.variant import FunctionVersion, Variant

# Each defines `f(x)` as `3 * x * x`, and then changes the 3.
CHANGES = {
    "global": ("K = 3.0\ndef f(x): return K * x * x", "K = 5.0"),
    "deleted global": ("K = 3.0\ndef f(x): return K * x * x", "del K"),
    "cell": ("f = (lambda k: lambda x: k * x * x)(3.0)", "f.__closure__[0].cell_contents = 5.0"),
    "emptied cell": ("f = (lambda k: lambda x: k * x * x)(3.0)", "del f.__closure__[0].cell_contents"),
    "default": ("def g(x, k=3.0): return k * x\ndef f(x): return g(x) * x", "g.__defaults__ = (5.0,)"),
    "keyword": ("def g(x, *, k=3.0): return k * x\ndef f(x): return g(x) * x", "g.__kwdefaults__['k'] = 5.0"),
    "code": ("def g(x): return 3 * x\ndef f(x): return g(x) * x", "g.__code__ = (lambda x: x).__code__"),
    "jitted callee": ("K = 3.0\ng = njit(lambda x: K * x)\ndef f(x): return g(x) * x", "K = 5.0"),
    "our callee": ("K = 3.0\ng = ng.elementwise(lambda x: K * x)\ndef f(x): return g(x) * x", "K = 5.0"),
    "tuple of callees": ("K = 3.0\nG = (lambda x: K * x, njit(lambda: 1))\ndef f(x): return G[0](x) * x", "K = 5.0"),
    "inner function": ("K = 3.0\ndef g(h, x): return h(x)\ndef f(x): return g(lambda y: K * y, x) * x", "K = 5.0"),
    "recursion": ("K = 3.0\ndef g(x, n): return x * g(x, n - 1) if n else K\ndef f(x): return g(x, 2)", "K = 5.0"),
    "module": ("m = ModuleType('m'); m.k = 3.0\ndef f(x): return m.k * x * x", "m.k = 5.0"),
    "submodule": ("m = ModuleType('m'); m.n = m; m.k = 3.0\ndef f(x): return m.n.n.k * x * x", "m.k = 5.0"),
    "class": ("class C: k = 3.0\ndef f(x): return C.k * x * x", "C.k = 5.0"),
    "static method": ("K = 3.0\nclass C: g = staticmethod(lambda: K)\ndef f(x): return C.g() * x * x", "K = 5.0"),
    "tuple's class": ("class P(namedtuple('P', 'a')): k = 3.0\ndef f(x): return P.k * P(x).a * x", "P.k = 5.0"),
    "array": ("T = np.array([1.0, 3.0])\ndef f(x): return T[1] * x * x", "T[1] = 5.0"),
    "strided array": ("T = np.arange(6.0)[::3]\ndef f(x): return T[1] * x * x", "T[1] = 5.0"),
    "Fortran array": ("T = np.arange(6.0).reshape(2, 3).T\ndef f(x): return T[0, 1] * x * x", "T[0, 1] = 5.0"),
    "reshaped array": ("T = np.zeros((3, 2))\ndef f(x): return len(T) * x * x", "T.resize((2, 3))"),
    "array in a tuple": ("T = (np.array([3.0]), 1)\ndef f(x): return T[0][0] * x * x", "T[0][0] = 5.0"),
}


def defined(source):
    namespace = {"__name__": "model", "np": np, "ng": ng, "njit": njit, "numba": numba}
    namespace |= {"ModuleType": types.ModuleType, "namedtuple": collections.namedtuple}
    exec(source, namespace)
    return namespace


def reading(value):
    return Snapshot(lambda: value)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBAGRAD_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize("name", CHANGES)
def test_a_derivative_is_of_the_function_that_was_called(name):
    source, change = CHANGES[name]
    namespace = defined(source)
    taken = Snapshot(namespace["f"])
    assert taken.holds
    assert taken.is_portable
    assert taken.digest == Snapshot(defined(source)["f"]).digest

    def loss(x):
        result = ng.elementwise(namespace["f"])(x)
        exec(change, namespace)
        return result

    value, gradient = ng.value_and_grad(loss)(np.float64(2))
    assert (value.item(), gradient.item()) == (12, 12)
    assert not taken.holds
    assert name == "emptied cell" or Snapshot(namespace["f"]).digest != taken.digest


@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize("wrap", [ng.elementwise, ng.differentiable])
def test_a_loop_variable_that_moves_on(wrap):
    def series(x):
        total = 0
        for weight in (1.0, 10.0):
            total = total + wrap(lambda a: weight * a * a)(x)  # noqa: B023
        return total.sum()

    x = ng.array([1.0], "float64")
    assert [f(x).item() for f in (ng.jit(series), ng.grad(series), ng.hessian(series))] == [11, 22, 22]


@pytest.mark.usefixtures("empty_cache")
def test_a_function_as_an_argument():
    namespace = defined("K = 3.0\ndef g(x): return K * x")
    apply = ng.elementwise(lambda x, g: g(x) * x)

    def loss(x):
        result = apply(x, namespace["g"])
        exec("K += 1", namespace)
        return result

    assert [ng.grad(loss)(np.float64(1)).item() for _ in range(2)] == [6, 8]


def test_a_failure_is_forgotten_once_its_cause_is():
    namespace = defined("m = ModuleType('m')\ndef f(x): return m.k * x")
    function = ng.elementwise(namespace["f"])
    with pytest.raises(TypeError, match="module m has no `k`"):
        function(np.ones(1))
    namespace["m"].k = 2.0
    assert function(np.ones(1)).item() == 2


def different_values():
    first, second = collections.namedtuple("P", "a b"), collections.namedtuple("P", "b a")
    fields = [("a", "i1"), ("b", "f8")]
    return [
        *(1, 1.0, True, 1 + 0j, np.float32(1), np.float64(1), np.int64(1), "1", b"1", None, ..., 0.0, -0.0, 10**5000),
        *(math.nan, -math.nan, (1, 2), ((1,), 2), ((1, 2),), first(1, 2), second(1, 2), slice(1, 2), slice(1, 2, 1)),
        *(NumericType("float64"), ("float64", 0), np.dtype("f4"), np.float32, np.dtype(fields), np.dtype(fields, True)),
        *(float64, numba.float32, float64[:], float64[::1], numba.types.UniTuple(float64, 2), math.sin, np.sin),
        *(enum.Enum("E", "a b").a, enum.Enum("E", "b a").a, enum.IntEnum("E", "a b").a, np.random.normal, List),
        *(np.zeros((2, 2)), np.zeros((2, 2), order="F"), np.zeros(4), np.zeros(4, int), np.zeros(1, fields)),
        *(np.zeros(1, fields)[0], np.zeros(2000), np.eye(1, 2000, 1000)[0], np.zeros(0), np.zeros(1, "M8[s]")),
    ]


def test_values_are_told_apart_exactly():
    values = different_values()
    taken = list(map(reading, values))
    assert all(each.is_portable and each.holds for each in taken)
    assert len({each.digest for each in taken}) == len({key_of((each,)) for each in values}) == len(values)
    assert [each.digest for each in taken] == [reading(each).digest for each in different_values()]


def test_keys_of_equal_arguments_are_equal():
    def arguments():
        return NumericType("float64", 1), (float("nan"), "a", None), slice(2), np.dtype("f4"), defined, float64

    assert {key_of(arguments())} == {key_of(arguments())}
    assert key_of(collections.namedtuple("P", "a")(1)) != key_of(collections.namedtuple("P", "a")(1))


class Secretive:
    def __repr__(self):
        raise AssertionError("a repr says too little")


def stub(x):
    raise NotImplementedError


@extending.overload(stub)
def _(x):
    return lambda x: 2 * x


@extending.intrinsic
def unchanged(_, x):
    return x(x), lambda context, builder, signature, arguments: arguments[0]


@numba.experimental.jitclass([("a", float64)])
class Box:
    def __init__(self):
        self.a = 1.0


def test_other_objects_stay_themselves_and_in_this_process():
    values = [Secretive(), Secretive(), stub, unchanged, Box, ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0), {}, {}]
    taken = list(map(reading, values))
    for value, each in zip(values, taken, strict=True):
        assert each.frozen.py_func() is value
        assert not each.is_portable
        assert each.digest == reading(value).digest
    assert len({each.digest for each in taken}) == len(values)
    assert len({reading(Secretive()).digest for _ in range(10)}) == 10  # no address is used twice


def test_the_summary_of_what_is_not_portable_is_not_on_disk(monkeypatch):
    monkeypatch.setattr(cache, "fetch", None)
    variant = Variant(
        FunctionVersion(lambda x: x * stub(1.0)), VariantSignature((NumericType("float64"),), Style.ON_COPIES)
    )
    assert not variant.summary.is_cacheable


def test_declarations_are_kept_and_described():
    def f(x):
        return x

    declared = [
        f,
        njit(parallel=True)(f),
        njit(fastmath=True)(f),
        njit(fastmath={"nnan"})(f),
        njit(locals={"x": float64})(f),
        njit("f8(f8)")(f),
        numba.vectorize(f),
        numba.vectorize(fastmath=True)(f),
    ]
    taken = list(map(Snapshot, declared))
    assert len({each.digest for each in taken}) == len(declared)
    assert all(each.is_portable for each in taken)
    for ask in (callees.options, callees.declared_locals, callees.declared_signatures, callees.is_broadcast):
        assert [ask(each.frozen) for each in taken] == list(map(ask, declared))
    assert [callees.options(each) for each in declared[:4]] == [(0, 0), (1, 0), (0, 1), (0, {"nnan"})]


def test_a_vjp_and_a_residual_are_frozen():
    namespace = defined(
        "A = B = 1.0\nf = ng.implicit(lambda y, x: y - A * x)(lambda x: x).defvjp(lambda g, out, x: B * g)"
    )
    for name in "AB":
        taken = Snapshot(namespace["f"])
        namespace[name] = 2.0
        assert not taken.holds
        assert taken.digest != Snapshot(namespace["f"]).digest
    assert taken.frozen._vjp.py_func(1, 1, 1) == 1
    assert taken.frozen._residual.py_func(0, 1) == -2
    taken = Snapshot(namespace["f"])
    namespace["f"].defvjp(lambda g, out, x: g)
    assert not taken.holds


def test_a_vjp_that_only_python_can_run_is_harmless():
    namespace = defined(
        "w, calls, slope = ng.ones(2), [], ng.grad(ng.sin)\n"
        "f = ng.elementwise(lambda x: x).defvjp(lambda g, out, x: calls.append(1) or ng.cumsum(w * g) * slope(x))"
    )
    taken = Snapshot(namespace["f"])
    exec("w = w + 1; calls.append(1)", namespace)
    assert taken.holds
    assert taken.is_portable
    assert taken.digest == Snapshot(namespace["f"]).digest


def test_a_stencil_is_known_by_its_kernel_and_options():
    source = "K = 2.0\nh = njit(lambda: K)\ns = numba.stencil(cval={})(lambda a: h() * a[1])\ndef f(a): return s(a)"
    namespace = defined(source.format(0.0))
    taken, same, other = (Snapshot(each["f"]) for each in (namespace, *(defined(source.format(k)) for k in (0.0, 1.0))))
    assert taken.is_portable
    assert taken.digest == same.digest != other.digest
    namespace["K"] = 5.0
    assert not taken.holds
    assert taken.frozen.py_func(np.ones(2)).tolist() == [2, 0]


def test_keys_are_the_same_in_another_process_which_needs_no_numba():
    source = "T = np.ones(2)\ndef f(x): return np.sin(x) * T[0] if x in {1.5, 'a', 'b'} else 0"
    script = (
        "import sys, numpy as np; from numbagrad.user.snapshot import Snapshot; d = {'np': np, '__name__': 'model'}\n"
        f"exec({source!r}, d); print(Snapshot(d['f']).digest, 'numba' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [Snapshot(defined(source)["f"]).digest, "False"]


@pytest.mark.usefixtures("empty_cache")
def test_no_entry_of_another_release_is_used(monkeypatch):
    def keys_used():
        keys.clear()
        ng.grad(ng.differentiable(f))(np.float64(1))
        return set(keys)

    def f(x):
        return x * x

    keys, fetch = [], cache.fetch
    ng.grad(ng.differentiable(lambda x: x))(np.float64(1))  # the kernels around it
    monkeypatch.setattr(cache, "fetch", lambda key, make: keys.append(key) or fetch(key, make))
    now = keys_used()
    monkeypatch.setattr(snapshot, "_own_source", lambda: "an earlier release")
    earlier = keys_used()
    assert len(now) == len(earlier) > 0
    assert not now & earlier


def test_an_inner_function_that_assigns_a_nonlocal_is_not_passed_on():
    def visit(action, x):
        action(x)

    def total_of(x, is_passed):
        total = 0.0

        def add(value):
            nonlocal total
            total += value

        if is_passed is None:
            add(x)
        else:
            visit(add, x)
        return total

    def inlined(x):
        total = 0.0

        def add(value):
            nonlocal total
            total += value

        add(x)
        add(x)
        return total

    assert ng.elementwise(inlined)(np.ones(1)).item() == 2
    with pytest.raises(TypeError, match=r"(?s)assigns the nonlocal `total`.*test_snapshots.py:\d+ \(`total \+= value"):
        ng.elementwise(total_of)(np.ones(1), True)


def typed(function):
    with numba.core.compiler_lock.global_compiler_lock:
        numba.core.registry.cpu_target.target_context.refresh()
        return typed_ir(Snapshot(function).frozen.py_func, (float64,), {}, None)


def test_typed_containers_are_typed():
    def f(x):
        return List.empty_list(float64), numba.typed.List.empty_list(numba.int8), Dict.empty(numba.int64, float64)

    kinds = numba.types.ListType(float64), numba.types.ListType(numba.int8), numba.types.DictType(numba.int64, float64)
    assert tuple(typed(f)[2]) == kinds


def test_an_objmode_block_is_a_call_that_sees_the_real_objects():
    log = []

    def f(x):
        with objmode(y="float64"):
            log.append(x)
            y = 2 * x
        return y

    taken, (_, typemap, result) = Snapshot(f), typed(f)
    [block] = {kind.dispatcher for kind in typemap.values() if isinstance(kind, numba.types.ObjModeDispatcher)}
    assert result == float64
    assert njit(lambda x: block(x))(1.5) == (3.0,)
    assert log == [1.5]
    assert taken.holds
    assert not taken.is_portable
