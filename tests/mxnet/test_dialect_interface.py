"""MXNet's classes depend on no private member of Gluon's but those in `dialect_interface`."""

import ast
import inspect
import sys
import textwrap
from functools import cache
from pathlib import Path

import pytest

from numbagrad import Array, gluon, mxnet
from numbagrad.gluon.dialect_interface import INTERFACE


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in ("_", "_asdict")


def is_own(node):
    """Whether it is an attribute of `self` or of `super()`."""
    return ast.unparse(node.value) in ("self", "cls", "super()")


def classes_in(package):
    modules = [module for name, module in sys.modules.items() if name.startswith(f"{package.__name__}.")]
    found = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    return {kind for kind in found if kind.__module__.startswith(f"{package.__name__}.")}


@cache
def nodes_in(package):
    paths = Path(package.__file__).parent.rglob("*.py")
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]


@cache
def members(kind):
    """The private names that the class's own body defines, and those that it takes from `self`."""
    defined, used = {*vars(kind), *vars(kind).get("__annotations__", ())}, set()
    for member in vars(kind).values():
        function = inspect.unwrap(getattr(member, "fget", member))
        if inspect.isfunction(function) and function.__qualname__.startswith(f"{kind.__name__}."):
            source = textwrap.dedent(inspect.getsource(function)) if function.__code__.co_filename[0] != "<" else ""
            for node in ast.walk(ast.parse(source)):
                if isinstance(node, ast.Attribute) and is_own(node):
                    (defined if isinstance(node.ctx, ast.Store) else used).add(node.attr)
    return set(filter(is_private, defined)), set(filter(is_private, used))


def members_from(package, kind):
    parts = [members(base) for base in kind.__mro__ if base.__module__.startswith(f"{package.__name__}.")]
    return {name for defined, _ in parts for name in defined}, {name for _, used in parts for name in used}


def listed_for(kind):
    entries = [entry for base, entry in INTERFACE.items() if kind is None or issubclass(kind, base)]
    return {name for entry in entries for name in entry.hooks}, {name for entry in entries for name in entry.helpers}


def test_subclasses_override_only_hooks_and_use_only_what_is_listed():
    subclasses = [kind for kind in classes_in(mxnet) if members_from(gluon, kind)[0]]
    assert {mxnet.gluon.nn.Dense, mxnet.gluon.Parameter, mxnet.optimizer.SGD, mxnet.metric.F1} <= set(subclasses)
    for kind in subclasses:
        native, (defined, used) = members_from(gluon, kind)[0], members_from(mxnet, kind)
        hooks, helpers = listed_for(kind)
        assert defined & native <= hooks, kind
        assert used & native <= hooks | helpers, kind


def test_other_code_uses_only_what_is_listed():
    native = {name for kind in classes_in(gluon) for name in members(kind)[0]} - set(dir(Array))
    native |= {node.name for node in nodes_in(gluon) if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    nodes = nodes_in(mxnet)
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and not is_own(node)}
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("numbagrad.gluon")]
    used |= {each.name for node in imports for each in node.names}
    assert set(filter(is_private, used & native)) <= set.union(*listed_for(None))


def test_only_native_part_skips_to_the_native_methods():
    calls = [ast.unparse(node) for node in nodes_in(mxnet) if isinstance(node, ast.Call) and node.args]
    assert [call for call in calls if call.startswith("super(") and "super()" not in call] == ["super(Block, block)"]


@pytest.mark.parametrize("kind", INTERFACE, ids=lambda kind: kind.__name__)
def test_each_listed_member_exists_is_documented_and_is_needed(kind):
    needed = {node.attr for node in nodes_in(mxnet) if isinstance(node, ast.Attribute)}
    needed |= {name for each in classes_in(mxnet) for name in members(each)[0]}
    for name in (*INTERFACE[kind].hooks, *INTERFACE[kind].helpers):
        assert name in members_from(gluon, kind)[0] & needed
        if inspect.isfunction(member := getattr(kind, name, None)):
            assert inspect.getdoc(member), name
