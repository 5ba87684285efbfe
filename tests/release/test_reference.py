"""The API reference has every native public name, each with a docstring, and the docstrings' examples run."""

import ast
import doctest
import inspect
import runpy
import types

import numpy as np
import public_surface
import pytest
from support import ROOT

import numbagrad as ng

reference = types.SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "tools" / "reference.py")))
MET_FIRST = """array grad value_and_grad vjp jvp jit vmap scan differentiable elementwise custom_op autograd.record
    save load gluon.Block gluon.Parameter gluon.Trainer gluon.nn.Dense gluon.data.DataLoader""".split()


@pytest.fixture(scope="module")
def public():
    """The path, the module or class, and the value of each name."""
    paths = [path for path in public_surface.current() if not path.startswith("mxnet")]
    owners = [public_surface.find(path.rpartition(".")[0]) if "." in path else ng for path in paths]
    found = zip(paths, owners, map(public_surface.find, paths), strict=True)
    return [(path, owner, value) for path, owner, value in found if not inspect.ismodule(value)]


def test_each_name_is_on_a_page(public):
    shown = {line for pages in reference.pages().values() for page in pages.values() for line in page.splitlines()}
    names = {f"::: numbagrad.{path}" for path, owner, _ in public if inspect.ismodule(owner)}
    assert names == {line for line in shown if line.startswith(":::")}


def test_each_member_is_shown_with_its_class_or_a_public_base(public):
    classes = {value for _, _, value in public if inspect.isclass(value)}
    for path, owner, _ in public:
        if inspect.isclass(owner):
            shown = {name for kind in classes.intersection(owner.__mro__) for name in reference.members_of(kind)}
            assert path.rpartition(".")[2] in shown, path


def test_each_function_class_method_and_property_has_a_docstring(public):
    def is_described(value):
        return value.__doc__ if inspect.isclass(value) else reference.docstring_of(value)

    named = [(path, value) for path, _, value in public if callable(value) or isinstance(value, property)]
    assert not [path for path, value in named if not is_described(value)]


def test_signatures_are_those_that_callers_meet():
    stubs = {file: ast.parse(source) for file, source in reference.stubs().items()}
    functions = [node for stub in stubs.values() for node in ast.walk(stub) if isinstance(node, ast.FunctionDef)]
    shown = [f"{node.name}({ast.unparse(node.args)})" for node in functions]
    for start in (
        "jit(function=None, /, *, strict=False)",  # loaded on demand
        "atan2(x1, x2, /, out=None",  # made by a decorator
        "sum(self, /, axis=None",  # a method that passes its arguments on
        "__init__(self, learning_rate=None, beta1=None, beta2=None, epsilon=None, *, correct_bias=True",  # Adam's
    ):
        assert any(each.startswith(start) for each in shown), start


@pytest.mark.parametrize("path", MET_FIRST)
def test_what_people_meet_first_has_an_example(path):
    assert ">>>" in public_surface.find(path).__doc__


def test_examples(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False)
    docstrings = {value.__doc__ or "": path for path, _, value in public if reference.is_ours(value)}
    for docstring, path in docstrings.items():
        runner.run(doctest.DocTestParser().get_doctest(docstring, {"ng": ng, "np": np}, path, None, None))
    assert runner.tries
    assert not runner.failures
