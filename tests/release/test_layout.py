"""Rules for the package's source that the import contract cannot state. They are read from its syntax trees."""

import ast
import collections
import graphlib
import importlib.util
import itertools

import public_surface
import pytest
from support import ROOT

LOOKUP = "numbagrad.base.lookup"


def read_package(folder):
    """By each module's name, the package that its relative imports start from, and its syntax tree."""
    modules = {}
    for path in sorted(folder.rglob("*.py")):
        *packages, stem = path.relative_to(folder.parent).with_suffix("").parts
        package = ".".join(packages)
        modules[package if stem == "__init__" else f"{package}.{stem}"] = package, ast.parse(path.read_text("utf-8"))
    return modules


def imports_in(modules):
    """Those in functions and under TYPE_CHECKING count too. `from package import module` imports only the module."""
    imports = {name: set() for name in modules}
    for name, (package, tree) in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                members = [f"{source}.{alias.name}" for alias in node.names]
                imports[name] |= {member if member in modules else source for member in members}
    return {name: sorted(imported & modules.keys()) for name, imported in imports.items()}


def cycles_in(imports):
    """Each is a list in which a module imports the next. They have no import in common."""
    remaining, cycles = {name: list(imported) for name, imported in imports.items()}, []
    while True:
        try:
            graphlib.TopologicalSorter(remaining).prepare()
        except graphlib.CycleError as error:
            cycles.append(cycle := error.args[1][::-1])
            for name, imported in itertools.pairwise(cycle):
                remaining[name].remove(imported)
        else:
            return cycles


def is_within(name, *packages):
    return any(f"{name}.".startswith(f"numbagrad.{package}.") for package in packages)


@pytest.fixture(scope="module")
def modules():
    return read_package(ROOT / "numbagrad")


@pytest.mark.parametrize(
    ("source", "cycle"),
    [
        ("import p.a", {"p.a", "p.b"}),
        ("def f():\n    from p.a import x", {"p.a", "p.b"}),
        ("if TYPE_CHECKING:\n    from . import a", {"p.a", "p.b"}),
        ("from p import x", {"p", "p.a", "p.b"}),
        ("from p import c", set()),
    ],
)
def test_what_counts_as_a_cycle(source, cycle, tmp_path):
    (folder := tmp_path / "p").mkdir()
    for stem, text in {"__init__": "from p.a import x", "a": "from p import b", "b": source, "c": ""}.items():
        (folder / f"{stem}.py").write_text(text)
    assert {name for found in cycles_in(imports_in(read_package(folder))) for name in found} == cycle


def test_no_files_import_each_other(modules):
    cycles = cycles_in(imports_in(modules) | {LOOKUP: []})
    assert not cycles, "\n".join(" -> ".join(cycle) for cycle in cycles)


def test_only_the_layers_below_the_operators_use_lookup(modules):
    users = {name for name, imported in imports_in(modules).items() if LOOKUP in imported}
    assert {name for name in users if not is_within(name, "base", "core", "autograd")} == {"numbagrad.ops"}  # fills it


def test_no_two_classes_share_a_name_unless_both_are_public(modules):
    """MXNet's API has its own `Block`, `Trainer` and so on, so that layer is left out."""
    values = [public_surface.find(path) for path in public_surface.recorded()]
    public = {(value.__module__, value.__name__) for value in values if isinstance(value, type)}
    homes = collections.defaultdict(list)
    for module, (_, tree) in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and not is_within(module, "mxnet"):
                homes[node.name].append((module, node.name))
    clashes = [classes for classes in homes.values() if len(classes) > 1 and not public.issuperset(classes)]
    assert not clashes, "\n".join(", ".join(map(".".join, classes)) for classes in clashes)
