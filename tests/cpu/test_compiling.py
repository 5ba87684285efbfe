"""The short Numba pipeline, the thread that runs LLVM, and what a start imports."""

import ctypes
import sys
import threading

import numpy as np
import pytest
from support import posix_only, run_python

import numbagrad as ng
from numbagrad.cpu import backend, loader

TABLE = (3, 4, 5)


def swapped(a, b):
    return b, a > b


def carried_around_a_loop(a: "int", b: "int"):
    for _ in range(a):
        a, b = b, a + b
    return a


def assigned_once_in_a_loop(a: "int", b: "int"):
    for k in range(a + 1):
        if k % 3 == 0:
            last = k * b
    return last


def assigned_once_in_a_branch(a: "int", b: "int"):
    if a > b:
        difference = a - b
    return difference if a > b else -a // b + -a % b


def leaving_a_loop(a: "int", b: "int"):
    while a > 0:
        a -= b
        if a == 3:
            break
    else:
        a = np.int64(a * 2.0)
    return a


def with_tuples(a: "int", b: "int"):
    index, is_greater = swapped(a, b)
    return TABLE[index] + divmod(a, b)[1] + is_greater


@pytest.mark.parametrize(
    "function", [carried_around_a_loop, assigned_once_in_a_loop, assigned_once_in_a_branch, leaving_a_loop, with_tuples]
)
def test_native_code_computes_what_python_does(function):
    native = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(loader.load_functions(function)[0])
    pairs = [(7, 2), (8, 2), (1, 2), (0, 1)]
    assert [native(*pair) for pair in pairs] == [function(*pair) for pair in pairs]


def test_compiling_neither_loads_nor_changes_numbas_own_target(tmp_path):
    source = """
        import sys
        import numbagrad as ng

        print(ng.ones(3).tolist(), "numba" in sys.modules, "numba.np.arraymath" in sys.modules)
        import numba

        print(numba.njit(lambda n: min(n, 5) // 2)(7), ng.arange(2).tolist())
    """
    assert run_python(source, NUMBAGRAD_CACHE_DIR=tmp_path).splitlines() == ["[1.0, 1.0, 1.0] True False", "2 [0, 1]"]


@pytest.fixture
def plan(tmp_path, monkeypatch, threads):
    """It asks for three kernels that no process has had, which return 0, 1 and 2. `hook` runs as each is made."""
    monkeypatch.setenv("NUMBAGRAD_CACHE_DIR", str(tmp_path))
    threads(2)

    def run(hook=lambda number: None):
        hooks[:] = [hook]
        addresses = loader.planned(
            lambda: [loader.kernel(returning, (k, str(tmp_path)), "k", [], "") for k in range(3)]
        )
        return [ctypes.CFUNCTYPE(ctypes.c_int64)(address)() for address in addresses]

    interval, hooks = sys.getswitchinterval(), Hooks.current
    yield run
    assert sys.getswitchinterval() == interval


class Hooks:
    current: list = []  # noqa: RUF012 (in a class, so that it is no part of a kernel's key)


def returning(number, _):
    Hooks.current[0](number)
    return lambda: number


def test_a_plans_kernels_are_compiled_once_on_another_thread(plan, tmp_path, monkeypatch):
    compilers, object_code = [], backend.object_code
    monkeypatch.setattr(
        backend, "object_code", lambda unit: compilers.append(threading.get_ident()) or object_code(unit)
    )
    assert plan() == plan() == [0, 1, 2]
    assert len(compilers) == len(list(tmp_path.iterdir())) == 3
    assert threading.get_ident() not in compilers
    assert all(each.compiled and each.seconds > 0 for each in ng.specializations()[-3:])


def refuse(*_):
    raise RuntimeError("refused")


def test_kernels_are_compiled_where_no_thread_can_be_started(plan, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert plan() == [0, 1, 2]


def test_an_error_of_llvm_reaches_the_caller(plan, monkeypatch):
    monkeypatch.setattr(backend, "object_code", refuse)
    with pytest.raises(RuntimeError, match="refused"):
        plan()


def test_ctrl_c_between_a_plans_kernels(plan):
    def interrupt(number):
        if number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        plan(interrupt)
    assert plan() == [0, 1, 2]


def test_a_plan_that_is_made_within_another_gets_real_kernels(plan):
    results = []
    loader.planned(lambda: results.append(plan()))
    assert results == [[0, 1, 2]]


def test_what_is_imported_on_demand_is_found():
    source = """
        import sys
        import numpy as np
        import numbagrad as ng

        parts = "fft graph io linalg nn transforms".split()
        print([part for part in parts if f"numbagrad.{part}" in sys.modules])
        print(ng.grad(np.linalg.norm)(ng.array([0.0, 2.0])).tolist())
        ng.custom_op
        print("numbagrad.nn" in sys.modules, all(hasattr(ng, name) for name in ng.__all__))
    """
    assert run_python(source).splitlines() == ["[]", "[0.0, 1.0]", "True True"]


@posix_only
def test_a_fork_while_another_thread_imports_on_demand():
    source = """
        import os, signal, sys, threading
        import numbagrad as ng

        has_begun = threading.Event()
        sys.addaudithook(lambda event, details: event == "import" and "graph" in details[0] and has_begun.set())
        threading.Thread(target=lambda: ng.jit).start()
        has_begun.wait()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if callable(ng.jit) else 1)
        print(os.wait()[1])
    """
    assert run_python(source) == "0"
